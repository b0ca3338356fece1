"""Splits what a traced function returned into a flat list of nodes and the way to rebuild it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.compiler.trace import TracedCondition
from engine.derivatives import Gradients
from engine.op import NUMBERS
from engine.value import Constant, Value, constant

_SCALARS = (Value, *NUMBERS)


@dataclass(frozen=True, eq=False)
class Piece:
    """A number, an array or a rectangular list, at some place among the flat outputs."""

    span: slice
    shape: tuple[int, ...]
    is_array: bool
    is_condition: bool

    def finish(self, entries: NDArray[Any], leading: tuple[int, ...] = ()) -> Any:
        """Give its entries the type that the function returns, or stack them behind `leading`."""
        array = entries.reshape(leading + self.shape)
        if self.is_condition:
            array = array != 0
        return array if self.is_array or leading else array.tolist()


Fill = Callable[[Piece], Any]


class Outputs:
    """The result of a traced function. `build(fill)` makes one like it, given each piece."""

    def __init__(self, returned: Any) -> None:
        self.nodes: list[Any] = []
        self.pieces: list[Piece] = []
        self.build = self._split(returned)
        self.is_value = np.array(
            [type(x) is not Constant and not x.stands_for_number for x in self.nodes], bool
        )
        self.seeded = np.flatnonzero(self.is_value)
        self.is_scalar = isinstance(returned, _SCALARS)

    def assemble(self, numbers: Any, entries: Any, leading: tuple[int, ...] = ()) -> Any:
        """Build a result from the flat outputs, as `numbers` and as `entries` with the Values."""

        def fill(piece: Piece) -> Any:
            has_values = entries is not numbers and self.is_value[piece.span].any()
            return piece.finish((entries if has_values else numbers)[..., piece.span], leading)

        return self.build(fill)

    def _split(self, x: Any) -> Callable[[Fill], Any]:
        if isinstance(x, (*_SCALARS, np.ndarray)) or _is_rectangular(x):
            piece = self._piece(x)
            return lambda fill: fill(piece)
        if x is None or isinstance(x, (str, bytes)):
            return lambda fill: x
        make, items = _container(x)
        parts = [self._split(item) for item in items]
        return lambda fill: make([part(fill) for part in parts])

    def _piece(self, x: Any) -> Piece:
        array = np.asarray(x, dtype=object)
        entries = array.ravel().tolist()
        for entry in entries:
            if not isinstance(entry, _SCALARS):
                raise _unreturnable(entry)
        conditions = (TracedCondition, bool, np.bool_)
        piece = Piece(
            slice(len(self.nodes), len(self.nodes) + math.prod(array.shape)),
            array.shape,
            isinstance(x, np.ndarray),
            bool(entries) and all(isinstance(entry, conditions) for entry in entries),
        )
        self.nodes += [x if isinstance(x, Value) else constant(x) for x in entries]
        self.pieces.append(piece)
        return piece


def _is_rectangular(x: Any) -> bool:
    if not isinstance(x, list):
        return False
    if all(isinstance(item, _SCALARS) for item in x):
        return True
    return all(map(_is_rectangular, x)) and len({np.shape(item) for item in x}) == 1


def _container(x: Any) -> tuple[Callable[[list[Any]], Any], list[Any]]:
    """Return a container's items, and the function that makes one like it from others."""
    kind: Any = type(x)
    if isinstance(x, (list, tuple)):
        return getattr(kind, "_make", list if isinstance(x, list) else tuple), list(x)
    if isinstance(x, (dict, Gradients)):
        mapping = x.slopes if isinstance(x, Gradients) else x
        keys, wrap = list(mapping), Gradients if isinstance(x, Gradients) else dict
        return lambda items: wrap(dict(zip(keys, items, strict=True))), list(mapping.values())
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        names = list(vars(x))

        def make(items: list[Any]) -> Any:
            made = object.__new__(kind)
            vars(made).update(zip(names, items, strict=True))
            return made

        return make, list(vars(x).values())
    raise _unreturnable(x)


def _unreturnable(x: Any) -> Exception:
    return tracing.refusal(
        f"compiles a function that returns a {type(x).__name__}. Return numbers, Values, arrays, "
        "or lists, tuples, dicts and dataclasses of them."
    )


def stack(results: list[Any]) -> Any:
    """Stack the results of separate calls as `map` does."""
    return _combine(results, np.array)


def average(results: list[Any]) -> Any:
    """Average the results of separate calls as `mean` does."""

    def mean(pieces: list[Any]) -> Any:
        total = sum(map(np.asarray, pieces) if isinstance(pieces[0], list) else pieces) / len(
            pieces
        )
        return total.tolist() if isinstance(pieces[0], list) else total

    return _combine(results, mean)


def _combine(results: list[Any], merge: Callable[[list[Any]], Any]) -> Any:
    if (
        not results
        or isinstance(results[0], (*_SCALARS, np.ndarray))
        or _is_rectangular(results[0])
    ):
        return merge(results)
    if results[0] is None or isinstance(results[0], (str, bytes)):
        return results[0]
    columns = zip(*(_container(result)[1] for result in results), strict=True)
    return _container(results[0])[0]([_combine(list(column), merge) for column in columns])
