"""Leaves whose numbers live in shared buffers, where NumPy and compiled code can reach them."""

from __future__ import annotations

from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from engine import tracing
from engine.value import Value, births

SLACK = 64  # vector loads may run this many numbers past the last leaf


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that start on a cache line and have slack behind them."""
    raw = np.zeros(count + 2 * SLACK, dtype)
    start = -raw.ctypes.data % 64 // raw.itemsize
    return raw[start : start + count]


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
