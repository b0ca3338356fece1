"""Leaves whose numbers live in shared buffers, where NumPy and compiled code can reach them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise, repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from engine import tracing
from engine.backward import NO_GRADIENT
from engine.forking import cached_property, lasting_lock
from engine.value import Value, births

SLACK = 64  # vector loads may run this many numbers past the last leaf
_moving = lasting_lock()


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that start on a cache line and have slack behind them."""
    raw = np.zeros(count + 2 * SLACK, dtype)
    start = -raw.ctypes.data % 64 // raw.itemsize
    return raw[start : start + count]


def regularity(positions: NDArray[Any]) -> tuple[int, list[int]] | None:
    """Return the first of some positions and the stride of each axis, if those give them all."""
    first = int(positions.flat[0])
    strides, expected = [], np.array(first)
    for axis, n in enumerate(positions.shape):
        strides.append(int(positions.take(min(1, n - 1), axis).flat[0]) - first)
        expected = np.add.outer(expected, strides[-1] * np.arange(n))
    return (first, strides) if np.array_equal(positions, expected) else None


class Store:
    """The data and the gradients of many leaves, as two flat arrays that never move.

    A matrix is stored by columns. That is how compiled code reads one whose rows are neurons.
    """

    reached = False  # by a backward pass, or by an assignment to a gradient
    was_read = False  # through a leaf, since its Seal last looked

    def __init__(self, data: NDArray[Any], label: str = "", grad: ArrayLike = 0.0) -> None:
        self.shape, self.label = data.shape, label
        self.born = next(births)
        self.data = aligned_zeros(data.size, data.dtype)
        self.grad = aligned_zeros(data.size, data.dtype)
        self.data[:], self.grad[:] = data.ravel("F"), grad
        # A memoryview hands out Python floats, several times faster than an array does.
        self.data_view: Any = self.data.data
        self.grad_view: Any = self.grad.data

    def fields(self) -> list[tuple[str, NDArray[Any]]]:
        return [("data", self.data), ("grad", self.grad)]

    def leaves(self, index: NDArray[Any]) -> NDArray[Any]:
        """Make the leaves for some places. `Parameter(self, k)` for each would take longer."""
        made = list(map(object.__new__, repeat(Parameter, index.size)))
        for leaf, k in zip(made, index.data, strict=True):
            leaf._store, leaf._index = self, k
        return np.fromiter(made, object, index.size)

    def __reduce__(self) -> tuple[Any, ...]:
        marks = {"reached": self.reached}
        return Store, (self.data.reshape(self.shape, order="F"), self.label, self.grad), marks


class Parameter(Value):
    """A leaf that keeps its data and gradient in a Store."""

    __slots__ = ()
    op = None
    _parents = ()
    _store = vars(Value)["_saved"]  # a slot that no leaf needs, and so 16 bytes fewer
    _born = property(attrgetter("_store.born"))

    def __init__(self, store: Store, index: int) -> None:
        self._store = store
        self._index = index

    @property
    def _data(self) -> Any:
        store = self._store
        store.was_read = True
        return store.data_view[self._index]

    @_data.setter
    def _data(self, x: float) -> None:
        self._store.data_view[self._index] = x

    @property
    def _grad(self) -> Any:
        return self._store.grad_view[self._index]

    @_grad.setter
    def _grad(self, x: float) -> None:
        store = self._store
        store.grad_view[self._index] = x
        store.reached = True

    @property
    def label(self) -> str:
        """The leaf's own label, or else its array's label and its place there."""
        if hasattr(self, "_label") or not self._store.label:
            return getattr(self, "_label", "")
        place = ",".join(map(str, np.unravel_index(self._index, self._store.shape, "F")))
        return f"{self._store.label}[{place}]" if place else self._store.label

    @label.setter
    def label(self, text: str) -> None:
        self._label = text

    def __reduce__(self) -> tuple[Any, ...]:
        if tracing.is_tracing():
            raise tracing.refusal(tracing.READS)
        label = {"_label": self._label} if hasattr(self, "_label") else {}
        return Parameter, (self._store, self._index), (vars(self) or None, label)

    def __copy__(self) -> Value:
        twin = Value(self.data, self.label)
        twin._grad = self._grad
        vars(twin).update(vars(self))
        return twin


@dataclass(frozen=True)
class Run:
    """Neighbouring places in one store."""

    store: Store
    start: int
    stop: int

    @property
    def data(self) -> NDArray[Any]:
        """The leaves' numbers, in place."""
        return self.store.data[self.start : self.stop]

    @cached_property
    def grad_bytes(self) -> NDArray[np.uint8]:
        """The gradients' memory. NumPy fills bytes several times faster than floats."""
        return self.store.grad[self.start : self.stop].view(np.uint8)


class Places:
    """Where each of some leaves lives. Leaves that had no store are moved into a new one."""

    def __init__(self, leaves: Sequence[Value], shape: tuple[int, ...] | None = None) -> None:
        if set(map(type, leaves)) - {Parameter}:
            _move_in(leaves, shape)
        homes = groupby(map(attrgetter("_store"), leaves))
        self.stretches = [(store, len(list(same))) for store, same in homes]
        self.index = np.fromiter(map(attrgetter("_index"), leaves), np.intp, len(leaves))

    @classmethod
    def known(cls, stretches: list[tuple[Store, int]], index: NDArray[Any]) -> Places:
        """Return the places of so many leaves in each Store in turn, with no look at any."""
        places = cls.__new__(cls)
        places.stretches, places.index = stretches, index
        return places

    @classmethod
    def whole(cls, store: Store, index: NDArray[Any]) -> Places:
        """Return the places of all of a Store's leaves, in C order for its shape."""
        places, flats = cls.known([(store, index.size)], index), store.fields()
        places._views[store.shape] = {k: x.reshape(store.shape, order="F") for k, x in flats}
        return places

    @classmethod
    def joined(cls, parts: Sequence[Places]) -> Places:
        """Return the places of each part in turn."""
        homes = groupby((x for part in parts for x in part.stretches), itemgetter(0))
        stretches = [(store, sum(count for _, count in same)) for store, same in homes]
        return cls.known(stretches, np.concatenate([part.index for part in parts]))

    @cached_property
    def stores(self) -> list[Store]:
        return list(dict.fromkeys(store for store, _ in self.stretches))

    @cached_property
    def groups(self) -> list[tuple[Store, slice | NDArray[Any], NDArray[Any]]]:
        """For each store: which of the leaves live there, and at which places."""
        counts = [count for _, count in self.stretches]
        parts: list[Any] = [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]
        if len(parts) > len(self.stores):
            numbers = {store: k for k, store in enumerate(self.stores)}
            homes = [numbers[store] for store, _ in self.stretches]
            each = np.repeat(np.array(homes, np.min_scalar_type(len(numbers))), counts)
            ends = np.bincount(homes, counts).cumsum().astype(int)
            parts = np.split(np.argsort(each, kind="stable"), ends[:-1])
        return [(s, part, self.index[part]) for s, part in zip(self.stores, parts, strict=True)]

    @cached_property
    def runs(self) -> list[Run]:
        """The places, each once, as few runs as cover them."""
        runs = []
        for store, _, index in self.groups:
            used = np.zeros(store.data.size + 2, bool)
            used[index + 1] = True
            edges = np.flatnonzero(np.diff(used)).reshape(-1, 2)
            runs += [Run(store, start, stop) for start, stop in edges.tolist()]
        return runs

    def view(self, field: str, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """Return "data" or "grad" in place as a `shape` array, if the leaves lie evenly."""
        if shape not in self._views:
            self._views[shape] = self._even(shape)
        views = self._views[shape]
        return views[field].view() if views else None

    def _even(self, shape: tuple[int, ...]) -> dict[str, NDArray[Any]]:
        if len(self.stores) != 1 or (layout := regularity(self.index.reshape(shape))) is None:
            return {}
        (store,), dtype = self.stores, self.stores[0].data.dtype
        start, strides = layout[0] * dtype.itemsize, [k * dtype.itemsize for k in layout[1]]
        return {field: np.ndarray(shape, dtype, x, start, strides) for field, x in store.fields()}

    @cached_property
    def _views(self) -> dict[tuple[int, ...], dict[str, NDArray[Any]]]:
        return {}

    def read(self, field: str) -> NDArray[Any]:
        """Return every leaf's "data" or "grad"."""
        kinds = {store.data.dtype for store in self.stores} or {np.dtype(float)}
        numbers = np.empty(self.index.size, np.result_type(*kinds))
        for store, which, index in self.groups:
            numbers[which] = getattr(store, field).take(index)
        return numbers

    def write(self, field: str, numbers: ArrayLike) -> None:
        """Set every leaf's "data" or "grad"."""
        given = np.asarray(numbers)
        if given.size == self.index.size and (view := self.view(field, given.shape)) is not None:
            view[...] = given
        elif not given.ndim:
            for run in self.runs:
                getattr(run.store, field)[run.start : run.stop] = given
        else:
            flat = np.broadcast_to(given.ravel(), self.index.shape)
            for store, which, index in self.groups:
                getattr(store, field)[index] = flat[which]
        for store in self.stores:
            store.reached |= field == "grad"


def _move_in(leaves: Sequence[Any], shape: tuple[int, ...] | None) -> None:
    with _moving:
        loose = [leaf for leaf in leaves if type(leaf) is not Parameter]
        for leaf in loose:
            if type(leaf) is not Value or leaf.op is not None:
                what = f"the result of {leaf.op}" if getattr(leaf, "op", None) else repr(leaf)
                raise TypeError(f"a parameter must be a leaf made by Value or values, not {what}")
        loose = list(dict.fromkeys(loose))
        if shape is None or len(loose) != len(leaves):
            shape = (len(loose),)
        loose = np.fromiter(loose, object, len(loose)).reshape(shape).ravel("F").tolist()
        data = np.reshape([leaf._data for leaf in loose], shape, order="F")
        store = Store(data, grad=[leaf._grad for leaf in loose])
        store.reached = any(leaf._grad is not NO_GRADIENT for leaf in loose)
        store.born = min((leaf._born for leaf in loose), default=store.born)
        for index, leaf in enumerate(loose):
            leaf._saved, leaf._index = store, index  # its `_store` from the next line on
            leaf.__class__ = Parameter
