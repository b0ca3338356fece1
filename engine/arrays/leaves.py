"""Leaves: a list of parameters that can be read and written all at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import tracing
from engine.arrays.array import Array, assigned, places_of
from engine.arrays.mirror import Mirror
from engine.arrays.places import Places
from engine.arrays.storage import Parameter
from engine.expressions import Expression, is_being_used, running_expression
from engine.value import Value

Table = tuple[Sequence[Value], tuple[int, ...]]
LARGE = 2048  # leaves. Smaller tables share a buffer, as each one adds to the cost of a call.


def _field(name: str, doc: str) -> Any:
    """Make `data` or `grad`: a copy, except to the expression that reads it: `clip(p.grad)`."""
    reads: Counter[Expression] = Counter()  # what an earlier pass of a loop has kept is a copy

    def read(self: Leaves) -> NDArray[Any]:
        reading = running_expression()
        reads[reading] = count = reads[reading] + 1

        def changed(numbers: NDArray[Any]) -> None:
            if reads[reading] == count and is_being_used(reading):
                write(self, numbers)

        return Mirror.of(self.places.read(name), changed)

    def write(self: Leaves, numbers: ArrayLike) -> None:
        self.places.write(name, assigned(name, numbers))

    return property(read, write, doc=doc)


class Leaves(list[Value]):
    """A list of leaves with their `data` and `grad` as arrays.

    It notes each change to its own entries in `edits[0]`, a count that all such lists share. So
    whoever relies on a million weights staying in place has one number to check.

    An Array of any shape gives its elements, in C order.

    `tables` pairs some of the leaves with the shape of the array that they form. Plain Values in a
    large one get a buffer of that shape, as if `values` had made them.
    """

    edits = [0]  # noqa: RUF012

    def __init__(self, leaves: Iterable[Value] = (), tables: Iterable[Table] = ()) -> None:
        # Copies share this until they are edited, so the places are worked out only once.
        self._places: list[Places] = leaves._places if isinstance(leaves, Leaves) else []
        self._tables: list[Table] = [*(leaves._tables if isinstance(leaves, Leaves) else ())]
        self._tables += [x for x in tables if len(x[0]) >= LARGE and type(x[0][0]) is Value]
        if type(leaves) is Array:
            self._places += filter(None, [places_of(leaves)])
            leaves = leaves.view(np.ndarray).flat
        super().__init__(leaves)

    @classmethod
    def joined(cls, parts: Sequence[Sequence[Value]], tables: Iterable[Table] = ()) -> Leaves:
        """Put lists end to end. Where their leaves live is not worked out again."""
        whole, places = cls((), tables), []
        for part in parts:
            list.extend(whole, part)
            if isinstance(part, Leaves) and part._places:
                places += part._places[:1]
            elif set(map(type, part)) <= {Parameter}:
                places.append(Places(part))
        if whole and len(places) == len(parts):
            whole._places.append(Places.joined(places))
        return whole

    @property
    def located(self) -> bool:
        """Whether it is already known that each entry is a leaf in a buffer, and where."""
        return bool(self._places)

    def distinct(self) -> Leaves:
        """Return the first of each leaf: this very list, if it has none twice."""
        if self._places and sum(x.stop - x.start for x in self._places[0].runs) == len(self):
            return self
        return Leaves(dict.fromkeys(self), self._tables)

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

    data: Any = _field("data", "A copy of every leaf's data. Assign to it to set them all.")
    grad: Any = _field("grad", "A copy of every leaf's gradient. Assign to it to set them all.")

    def zero_grad(self) -> None:
        """Set every leaf's gradient to zero."""
        for run in self.places.runs:
            run.zero_grad()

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
