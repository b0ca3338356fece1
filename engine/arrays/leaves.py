"""Leaves: a list of parameters that can be read and written all at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

from engine import tracing
from engine.arrays.storage import Places
from engine.value import Value

Table = tuple[Sequence[Value], tuple[int, ...]]
LARGE = 2048  # leaves. Smaller tables share a buffer, as each one adds to the cost of a call.


class Leaves(list[Value]):
    """A list of leaves with their `data` and `grad` as arrays.

    It notes each change to its own entries in `edits[0]`, a count that all such lists share. So
    whoever relies on a million weights staying in place has one number to check.

    `tables` pairs some of the leaves with the shape of the array that they form. Plain Values in a
    large one get a buffer of that shape, as if `values` had made them.
    """

    edits = [0]  # noqa: RUF012

    def __init__(self, leaves: Iterable[Value] = (), tables: Iterable[Table] = ()) -> None:
        super().__init__(leaves)
        # Copies share this until they are edited, so the places are worked out only once.
        self._places: list[Places] = leaves._places if isinstance(leaves, Leaves) else []
        self._tables: list[Table] = [*(leaves._tables if isinstance(leaves, Leaves) else ())]
        self._tables += [table for table in tables if len(table[0]) >= LARGE]

    @property
    def places(self) -> Places:
        """Where the leaves' numbers live."""
        if tracing.is_tracing():
            raise tracing.refusal(tracing.READS)
        if not self._places:
            for entries, shape in self._tables:
                if type(entries[0]) is Value:
                    Places(entries, shape)
            self._places.append(Places(self))
        return self._places[0]

    @property
    def data(self) -> NDArray[Any]:
        """A copy of every leaf's data. Assign to it to set them all."""
        return self.places.read("data")

    @data.setter
    def data(self, numbers: ArrayLike) -> None:
        self.places.write("data", numbers)

    @property
    def grad(self) -> NDArray[Any]:
        """A copy of every leaf's gradient. Assign to it to set them all."""
        return self.places.read("grad")

    @grad.setter
    def grad(self, numbers: ArrayLike) -> None:
        self.places.write("grad", numbers)

    def zero_grad(self) -> None:
        """Set every leaf's gradient to zero."""
        for run in self.places.runs:
            run.grad_bytes.fill(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Leaves, (list(self),)


def _noting(edit: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Leaves, *args: Any, **kwargs: Any) -> Any:
        try:
            return edit(self, *args, **kwargs)
        finally:
            self._places, self._tables = [], []
            Leaves.edits[0] += 1

    return method


for _name in (
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
    *("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse"),
):
    setattr(Leaves, _name, _noting(getattr(list, _name)))
