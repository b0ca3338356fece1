"""Where some leaves live, and how to read and write them all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby, pairwise
from operator import attrgetter, itemgetter
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.arrays.storage import Parameter, Store
from engine.backward import NO_GRADIENT
from engine.forking import cached_property, lasting_lock
from engine.value import Value

_FEW = 2048  # leaves, for which it does not pay to look for strides
_moving = lasting_lock()


def regularity(positions: NDArray[Any]) -> tuple[int, list[int]] | None:
    """Return the first of some positions and the stride of each axis, if those give them all."""
    first = int(positions.flat[0])
    strides, expected = [], np.array(first)
    for axis, n in enumerate(positions.shape):
        strides.append(int(positions.take(min(1, n - 1), axis).flat[0]) - first)
        expected = np.add.outer(expected, strides[-1] * np.arange(n))
    return (first, strides) if np.array_equal(positions, expected) else None


def even_shape(*positions: NDArray[Any]) -> tuple[int, ...] | None:
    """Return a shape in which each of these flat arrays has `regularity`, if there is one."""
    shape: tuple[int, ...] = ()
    starts = np.stack(positions)
    while (count := starts.shape[1]) > 1:
        steps = np.diff(starts)
        length = int(np.append((steps != steps[:, :1]).any(0), True).argmax()) + 1
        if count % length:
            return None
        shape, starts = (length, *shape), starts[:, ::length]
    return shape if all(regularity(x.reshape(shape)) for x in positions) else None


def _strided(flat: NDArray[Any], shape: tuple[int, ...], first: int, strides: list[int]) -> Any:
    size = flat.itemsize
    return np.ndarray(shape, flat.dtype, flat, first * size, [k * size for k in strides])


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

    @property
    def grad_bytes(self) -> NDArray[np.uint8]:
        """The gradients' memory."""
        return self.store.grad[self.start : self.stop].view(np.uint8)

    @cached_property
    def zero_grad(self) -> Callable[[], None]:
        """Clears it by packing pad bytes, which starts sooner than any of NumPy's ways."""
        return partial(Struct(f"{self.grad_bytes.size}x").pack_into, self.grad_bytes.data, 0)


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
        return {field: _strided(x, shape, *layout) for field, x in self.stores[0].fields()}

    @cached_property
    def _views(self) -> dict[tuple[int, ...], dict[str, NDArray[Any]]]:
        return {}

    def _pairs(self, field: str, flat: NDArray[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
        """For each store, yield an array with an index for its leaves, and the same in `flat`."""
        for (store, which, index), even in zip(self.groups, self._evenness, strict=True):
            if even:
                shape, here, there = even
                own = _strided(getattr(store, field), shape, *here)
                yield own, ..., _strided(flat, shape, *there), ...
            else:
                yield getattr(store, field), index, flat, which

    @cached_property
    def _evenness(self) -> list[Any]:
        """Strides move many numbers several times sooner than an index does."""
        found: list[Any] = []
        for _, which, index in self.groups:
            sides = index, np.r_[which]
            shape = even_shape(*sides) if index.size > _FEW else None
            found.append(shape and (shape, *(regularity(x.reshape(shape)) for x in sides)))
        return found

    def read(self, field: str) -> NDArray[Any]:
        """Return every leaf's "data" or "grad"."""
        kinds = {store.data.dtype for store in self.stores} or {np.dtype(float)}
        numbers = np.empty(self.index.size, np.result_type(*kinds))
        for own, index, flat, which in self._pairs(field, numbers):
            flat[which] = own if index is ... else own.take(index)
        return numbers

    def write(self, field: str, numbers: ArrayLike) -> None:
        """Set every leaf's "data" or "grad"."""
        given = np.asarray(numbers)
        if given.size == self.index.size and (view := self.view(field, given.shape)) is not None:
            view[...] = given
        elif given.size == 1:
            for run in self.runs:
                getattr(run.store, field)[run.start : run.stop] = given.item()
        else:
            if given.size != self.index.size:
                raise ValueError(f"{self.index.size} leaves cannot take {given.size} numbers")
            for own, index, flat, which in self._pairs(field, given.ravel()):
                own[index] = flat[which]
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
