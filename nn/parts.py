"""The one search through a model: its attributes, their containers, and the leaves in them."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cached_property
from itertools import compress
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Array, Leaves, Value, constant, floats, relu, values

Route = tuple[Any, ...]  # attribute names, indices and keys
Named = Iterable[tuple[Any, Any]]

_MOST_AXES = 32
_STORED = type(values([0.0])[0])
_CONSTANT = type(constant(0.0))
_SEQUENCES = (list, tuple, deque)


class Part:
    """What a search knows of a Module: it has parameters, and attributes apart from these slots."""

    __slots__ = ("__dict__", "__weakref__", "_memo", "_training")

    def parameters(self) -> Iterable[Value]:
        """List the leaves to train."""
        raise NotImplementedError


def is_leaf(item: Any) -> bool:
    """Say whether `item` is a Value that can be trained."""
    return isinstance(item, Value) and item.op is None and type(item) is not _CONSTANT


def is_computed(item: Any) -> bool:
    """Say whether `item` is a Value that an op made."""
    return isinstance(item, Value) and item.op is not None


def all_leaves(items: Collection[Any]) -> bool:
    """Say whether every item is a leaf, with no Python loop over those that `values` made."""
    if isinstance(items, Leaves) and items.located:
        return True
    return set(map(type, items)) <= {_STORED} or all(map(is_leaf, items))


def has_attributes(item: Any) -> bool:
    """Say whether a search enters the attributes of `item`."""
    is_record = isinstance(item, SimpleNamespace) or is_dataclass(type(item))
    return isinstance(item, Part) or (is_record and not isinstance(item, type(relu)))


def attributes(owner: Any) -> dict[str, Any]:
    """Return an object's attributes by name, those in `__slots__` too."""
    state: Any = object.__getstate__(owner)
    found = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
    return {name: x for name, x in found.items() if name not in Part.__slots__}


def contents(holder: Any) -> Named:
    """Return what a module, record or container holds, by name. Anything else holds nothing."""
    if has_attributes(holder):
        return attributes(holder).items()
    return holder.items() if isinstance(holder, Mapping) else enumerate(_entries(holder))


def _entries(holder: Any) -> Collection[Any]:
    if type(holder) is Array and holder.dtype == object:
        return Leaves(holder)
    if isinstance(holder, np.ndarray):
        return list(np.asarray(holder).flat) if holder.dtype == object else ()
    return holder if isinstance(holder, _SEQUENCES) else ()


@dataclass(eq=False)
class Tensor:
    """Weights in the order of an array. A layer's may include numbers that a user has fixed."""

    shape: tuple[int, ...]
    entries: list[Any]
    holders: list[Any] = field(default_factory=list)  # what in the model it stands for

    @cached_property
    def _sorted(self) -> tuple[Leaves, list[bool] | None]:
        """The entries that are leaves and, if there are others, which they are."""
        free = None if all_leaves(self.entries) else list(map(is_leaf, self.entries))
        leaves = compress(self.entries, free) if free else self.entries
        return leaves if isinstance(leaves, Leaves) else Leaves(leaves), free

    def read(self) -> NDArray[Any]:
        """Return the numbers."""
        leaves, free = self._sorted
        return np.reshape(floats(self.entries) if free else np.asarray(leaves.data), self.shape)

    def write(self, numbers: NDArray[Any]) -> None:
        """Set the entries that are leaves."""
        leaves, free = self._sorted
        leaves.data = numbers.ravel()[free] if free else numbers


def search(
    root: Any, inside: Callable[[Any], Named] = contents, leaves: bool = True
) -> Iterator[tuple[Route, Any]]:
    """Yield the route to all that is `inside` root, and inside that.

    Leaves come as Tensors. A search that wants no `leaves` passes over their arrays quickly.
    """
    pending: list[tuple[Route, Any]] = [((), root)]
    seen: dict[int, Any] = {}
    while pending:
        route, item = pending.pop()
        if id(item) in seen:
            continue
        if leaves and (tensor := _tensor(item)):
            seen.update((id(holder), holder) for holder in tensor.holders)
            yield route, tensor
            continue
        yield route, item
        if not leaves and isinstance(item, (Leaves, Array, Value)):
            continue
        if parts := [((*route, key), part) for key, part in inside(item)]:
            seen[id(item)] = item
            pending += reversed(parts)


def _tensor(item: Any, axes: int = _MOST_AXES) -> Tensor | None:
    """See a leaf, or a rectangular nest of lists and arrays of leaves, as one Tensor."""
    if isinstance(item, Tensor):
        return item
    if is_leaf(item):
        return Tensor((), [item], [item])
    if not axes or not (entries := _entries(item)):
        return None
    shape = item.shape if isinstance(item, np.ndarray) else (len(entries),)
    if all_leaves(entries):
        return Tensor(shape, entries if isinstance(entries, Leaves) else list(entries), [item])
    rows: list[Tensor] = []
    for entry in entries:
        row = _tensor(entry, axes - 1)
        if row is None or (rows and row.shape != rows[0].shape):
            return None
        rows.append(row)
    leaves = Leaves.joined([row.entries for row in rows])
    return Tensor(shape + rows[0].shape, leaves, [item, *(x for r in rows for x in r.holders)])


def function_name(function: Callable[..., Any] | None) -> str:
    """Name an activation, or a function that is a step of a Sequential."""
    return "none" if function is None else getattr(function, "__name__", None) or repr(function)
