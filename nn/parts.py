"""Looks inside a model of any kind: at its attributes, its containers and their leaves."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Leaves, Value, constant, floats, values

Route = tuple[Any, ...]  # attribute names, indices and keys
Named = Iterable[tuple[Any, Any]]

_MOST_AXES = 32
_STORED = type(values([0.0])[0])
_CONSTANT = type(constant(0.0))
_SEQUENCES = (list, tuple, deque)


class Part:
    """What a search knows of a Module: it has parameters, and attributes apart from its memo."""

    __slots__ = ("__dict__", "__weakref__", "_memo")

    def parameters(self) -> Iterable[Value]:
        """List the leaves to train."""
        raise NotImplementedError

    def __getstate__(self) -> Any:
        state: Any = object.__getstate__(self)
        if not isinstance(state, tuple):
            return state
        slots = {name: x for name, x in state[1].items() if name != "_memo"}
        return (state[0], slots) if slots else state[0]


HOLDERS = (*_SEQUENCES, Part, np.ndarray, Mapping)


def is_leaf(item: Any) -> bool:
    """Say whether `item` is a Value that can be trained."""
    return isinstance(item, Value) and item.op is None and type(item) is not _CONSTANT


def all_leaves(items: Collection[Any]) -> bool:
    """Say whether every item is a leaf, with no Python loop over those that `values` made."""
    return set(map(type, items)) <= {_STORED} or all(map(is_leaf, items))


def attributes(module: Part) -> dict[str, Any]:
    """Return a module's attributes by name, those in `__slots__` too."""
    state = Part.__getstate__(module)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def contents(holder: Any) -> Any:
    """Return what a module or container holds, as a sequence. Anything else holds nothing."""
    if isinstance(holder, _SEQUENCES):
        return holder
    if isinstance(holder, Part):
        return list(attributes(holder).values())
    if isinstance(holder, np.ndarray):
        return list(holder.flat) if holder.dtype == object else []
    return list(holder.values()) if isinstance(holder, Mapping) else []


@dataclass(eq=False)
class Tensor:
    """Weights in the order of an array. A layer's may include numbers that a user has fixed."""

    shape: tuple[int, ...]
    entries: list[Any]
    _sorted: tuple[Leaves, list[bool] | None] | None = None

    def _leaves(self) -> tuple[Leaves, list[bool] | None]:
        """Return the entries that are leaves and, if there are others, which they are."""
        if self._sorted is None:
            free = None if all_leaves(self.entries) else list(map(is_leaf, self.entries))
            self._sorted = Leaves(compress(self.entries, free) if free else self.entries), free
        return self._sorted

    def read(self) -> NDArray[Any]:
        """Return the numbers."""
        leaves, free = self._leaves()
        return np.reshape(floats(self.entries) if free else leaves.data, self.shape)

    def write(self, numbers: NDArray[Any]) -> None:
        """Set the entries that are leaves."""
        leaves, free = self._leaves()
        leaves.data = numbers.ravel()[free] if free else numbers


def search(model: Part, inside: Callable[[Part], Named]) -> Iterator[tuple[Route, Any]]:
    """Yield the route to each Tensor, module and function, given what is `inside` a module."""
    pending: list[tuple[Route, Any]] = [((), model)]
    seen: dict[int, Any] = {}
    while pending:
        route, item = pending.pop()
        if id(item) in seen:
            continue
        named: Named = ()
        if isinstance(item, Part):
            yield route, item
            named = inside(item)
        elif found := item if callable(item) else _tensor(item):
            yield route, found
        elif isinstance(item, Mapping):
            named = item.items()
        else:
            named = enumerate(contents(item))
        if not callable(item) or isinstance(item, Part):
            seen[id(item)] = item
        pending += reversed([((*route, key), part) for key, part in named])


def _tensor(item: Any, axes: int = _MOST_AXES) -> Tensor | None:
    """See a leaf, or a rectangular nest of lists and arrays of leaves, as one Tensor."""
    if isinstance(item, Tensor):
        return item
    if is_leaf(item):
        return Tensor((), [item])
    if isinstance(item, (Part, Mapping)) or not axes or not (entries := contents(item)):
        return None
    shape = item.shape if isinstance(item, np.ndarray) else (len(entries),)
    if all_leaves(entries):
        return Tensor(shape, list(entries))
    rows: list[Tensor] = []
    for entry in entries:
        row = _tensor(entry, axes - 1)
        if row is None or (rows and row.shape != rows[0].shape):
            return None
        rows.append(row)
    return Tensor(shape + rows[0].shape, list(chain.from_iterable(row.entries for row in rows)))


def function_name(function: Callable[..., Any] | None) -> str:
    """Name an activation, or a function that is a step of a Sequential."""
    return "none" if function is None else getattr(function, "__name__", None) or repr(function)
