"""Splits what a traced function returned into a flat list of nodes and the way to rebuild it."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.compiler.trace import TracedCondition, check_origin
from engine.derivatives import Gradients
from engine.op import NUMBERS
from engine.value import Constant, Value, constant

_SCALARS = (Value, *NUMBERS)
_EXACT = 2**53  # a float holds every whole number up to here


@dataclass(frozen=True, eq=False)
class Piece:
    """A number, an array or a rectangular list, at some place among the flat outputs."""

    span: slice
    shape: tuple[int, ...]
    is_array: bool
    whole: dict[int, type]  # bool or int, for each entry that is one

    def finish(
        self, entries: NDArray[Any], leading: tuple[int, ...] = (), averaged: bool = False
    ) -> Any:
        """Give its entries the type that the function returns, or stack them behind `leading`."""
        as_array = self.is_array or leading
        if self.whole and not averaged:
            if not as_array:
                entries = entries.astype(object)
                for k, kind in self.whole.items():
                    entries[k] = kind(entries[k])
            elif len(self.whole) == entries.shape[-1]:
                entries = entries.astype(int if int in self.whole.values() else bool)
        array = entries.reshape(leading + self.shape)
        return array if as_array else array.tolist()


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

    def assemble(
        self, numbers: Any, entries: Any, leading: tuple[int, ...] = (), averaged: bool = False
    ) -> Any:
        """Build a result from the flat outputs, as `numbers` and as `entries` with the Values."""

        def fill(piece: Piece) -> Any:
            has_values = entries is not numbers and self.is_value[piece.span].any()
            chosen = entries if has_values else numbers
            return piece.finish(chosen[..., piece.span], leading, averaged)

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
        # In an object array, as from zeros_like, an int stands where the eager run has a float.
        keeps_ints = getattr(x, "dtype", None) != np.dtype(object)
        whole: dict[int, type] = {}
        for k, entry in enumerate(entries):
            if isinstance(entry, (TracedCondition, bool, np.bool_)):
                whole[k] = bool
            elif isinstance(entry, Value):
                check_origin(entry)
            elif keeps_ints and isinstance(entry, (int, np.integer)) and abs(int(entry)) <= _EXACT:
                whole[k] = int
            elif not isinstance(entry, NUMBERS):
                raise _unreturnable(entry)
        piece = Piece(
            slice(len(self.nodes), len(self.nodes) + math.prod(array.shape)),
            array.shape,
            isinstance(x, np.ndarray),
            whole,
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
    if isinstance(x, Gradients):
        make_slopes, slopes = _container(x.slopes)
        return lambda items: Gradients(make_slopes(items)), slopes
    if isinstance(x, dict):
        keys, empty = list(x), copy.copy(x)
        empty.clear()

        def make_dict(items: list[Any]) -> Any:
            made = copy.copy(empty)
            for key, item in zip(keys, items, strict=True):
                made[key] = item
            return made

        return make_dict, list(x.values())
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        fields = [field.name for field in dataclasses.fields(x) if hasattr(x, field.name)]
        names = list(dict.fromkeys([*fields, *getattr(x, "__dict__", ())]))

        def make(items: list[Any]) -> Any:
            made = object.__new__(kind)
            for name, item in zip(names, items, strict=True):
                object.__setattr__(made, name, item)  # as it may be frozen
            return made

        return make, [getattr(x, name) for name in names]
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
        if isinstance(pieces[0], list):
            return mean([np.asarray(piece) for piece in pieces]).tolist()
        if len(shapes := {np.shape(piece) for piece in pieces}) > 1:
            raise ValueError(f"mean needs results of one shape, not {sorted(shapes)}")
        return sum(pieces) / len(pieces)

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
