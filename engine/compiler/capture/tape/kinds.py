"""What a stand-in knows of its number: its type, and what it was computed from."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from engine.compiler.ir.form import BOOL, F32, F64, INT, DType

# Why a number is not known while tracing. Anything but DATA can be made known by tracing again:
# a loop can be unrolled, and an integer argument fixed.
Causes = frozenset[Hashable]
NO_CAUSES: Causes = frozenset()
DATA = "data"
FROM_DATA: Causes = frozenset({DATA})


class Level:
    """A derivative that is being taken. What depends on its inputs is a Value until it ends."""

    open = True


OUTSIDE = frozenset({Level()})  # of the Values that `backward()` may reach after the call


TINY = 2  # a constant that any integer holds too


class Kind(NamedTuple):
    """A type of number."""

    dtype: DType
    weak: bool = False  # it follows float32: a Python number, or a Value that is no weight
    levels: frozenset[Level] = frozenset()
    known: int = 0  # 1 for a constant that any float holds well enough, or TINY
    others: frozenset[Kind] = frozenset()  # what it is instead in some calls, or in some passes

    @property
    def is_value(self) -> bool:
        return any(level.open for level in self.levels)

    @property
    def open_levels(self) -> frozenset[Level]:
        """Only these may widen what a loop carries: each trace of its body makes new levels."""
        return frozenset(level for level in self.levels if level.open)

    @property
    def real(self) -> Kind:
        """The kind of a quotient or a sine of these."""
        if self.dtype.kind == "f" and not self.others:
            return self
        dtype = self.dtype if self.dtype.kind == "f" else F64
        return self._replace(dtype=dtype).or_else([kind.real for kind in self.others])

    @property
    def python(self) -> Kind:
        """The kind of what `item` makes of these."""
        return Kind({"b": BOOL, "f": F64}.get(self.dtype.kind, INT), weak=True)

    @property
    def element(self) -> Kind:
        """The kind of these in an array, which never holds Python's own numbers."""
        return Kind(self.dtype, self.weak and self.is_value, self.levels)

    @property
    def ways(self) -> list[Kind]:
        """List the types that the plain run may have here."""
        return [Kind(self.dtype, self.weak), *self.others]

    @property
    def type(self) -> Any:
        """The class of such a number, if it is no Value."""
        return type(self.dtype.type(0).item()) if self.weak else self.dtype.type

    def or_else(self, ways: Iterable[Kind]) -> Kind:
        """Return this kind for a number that may really have any of those. A Value is a Value."""
        others = frozenset(() if self.is_value else ways) - {Kind(self.dtype, self.weak)}
        return self._replace(others=others)


PYTHON: dict[type, Kind] = {
    kind: Kind(dtype, weak=True) for kind, dtype in ((bool, BOOL), (int, INT), (float, F64))
}


def promoted(kinds: Sequence[Kind]) -> Kind:
    """Return the kind to compute in: NumPy's, except that float32 weights draw data down."""
    first = kinds[0]
    if not first.known and all(kind == first for kind in kinds):
        return first
    values = [kind for kind in kinds if kind.is_value]
    if values:
        strong = {kind.dtype for kind in values if not kind.weak}
        levels = frozenset().union(*(kind.levels for kind in values))
        return Kind(F32 if strong == {F32} else F64, not strong, levels)
    if any(kind.others for kind in kinds):
        first, *ways = map(promoted, product(*(kind.ways for kind in kinds)))
        return first.or_else(ways)
    if all(kind.weak for kind in kinds):
        return Kind(np.result_type(*(kind.dtype for kind in kinds)), weak=True)
    dtype = np.result_type(*(k.dtype.type(0).item() if k.weak else k.dtype for k in kinds))
    return Kind(dtype)


def is_modest(x: Any) -> bool:
    """Say whether float32 holds a constant exactly, or else to a fraction of 1 and of itself."""
    with np.errstate(over="ignore"):
        return bool(x != x or 1e-30 < abs(x) < 2**16 or float(np.float32(x)) == x)


def joined(old: Kind, new: Kind) -> Kind:
    """Return a kind that holds the numbers of both, with no loss."""
    kind = promoted([old, new])._replace(levels=old.open_levels | new.open_levels)
    if kind.dtype == F32 and any(k.dtype != F32 and not k.known for k in (old, new)):
        kind = Kind(F64, True, kind.levels)
    is_narrow = kind.dtype.kind in "iu" and kind.dtype != INT
    if is_narrow and any(k.weak and k.dtype == INT and k.known < TINY for k in (old, new)):
        kind = PYTHON[int]
    kind = kind._replace(known=min(old.known, new.known))
    return kind if old == new else kind.or_else(old.ways + new.ways)
