"""What a stand-in knows of its number: its type, and what it was computed from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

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
    known: int = 0  # 1 for a constant, which any float holds well enough, or TINY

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
        return self if self.dtype.kind == "f" else self._replace(dtype=F64)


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
    if all(kind.weak for kind in kinds):
        return Kind(np.result_type(*(kind.dtype for kind in kinds)), weak=True)
    dtype = np.result_type(*(k.dtype.type(0).item() if k.weak else k.dtype for k in kinds))
    return Kind(dtype)


def joined(old: Kind, new: Kind) -> Kind:
    """Return a kind that holds the numbers of both, with no loss."""
    kind = promoted([old, new])._replace(levels=old.open_levels | new.open_levels)
    if kind.dtype == F32 and any(k.dtype != F32 and not k.known for k in (old, new)):
        return Kind(F64, True, kind.levels)
    is_narrow = kind.dtype.kind in "iu" and kind.dtype != INT
    if is_narrow and any(k.weak and k.dtype == INT and k.known < TINY for k in (old, new)):
        return PYTHON[int]
    return kind._replace(known=min(old.known, new.known))
