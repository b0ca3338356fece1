"""Reads and writes only some lanes of a vector, as at the end of a row."""

from __future__ import annotations

from engine.compiler.cpu import native
from engine.compiler.cpu.builder import I32, VOID, Register, Type


def least(x: Register, y: Register | int) -> Register:
    return x.code.intrinsic("smin", x, y)


def below(count: Register, lanes: int) -> Register:
    """Return the mask of the first `count` lanes. Any count will do that fits in 32 bits."""
    return count.code.constant(I32.times(lanes), range(lanes)) < count.to(I32).spread(lanes)


def load(place: Register, type: Type, mask: Register | None) -> Register:
    """Read the lanes in `mask`, or all. The others are zero, and their memory is not touched."""
    if mask is None:
        return place.load(type)
    code = place.code
    alignment, zeros = code.constant(I32, type.size), code.constant(type, 0)
    return code.call(type, f"llvm.masked.load.{type.suffix}.p0", place, alignment, mask, zeros)


def store(place: Register, x: Register, mask: Register | None) -> None:
    """Write the lanes in `mask`, or all."""
    code, name = place.code, f"llvm.masked.store.{x.type.suffix}.p0"

    def some() -> None:
        assert mask
        code.call(VOID, name, x, place, code.constant(I32, x.type.size), mask)

    if mask is None:
        place.store(x)
    elif native.host().has_quick_masks or mask.name[0] != "%":
        some()
    else:
        code.choose((~mask).any(), some, lambda: place.store(x))


def prefetch(place: Register, writing: bool = False) -> None:
    """Start to bring a line of memory into the second-level cache. Any address will do."""
    hints = (place.code.constant(I32, x) for x in (writing, 2, 1))
    place.code.call(VOID, "llvm.prefetch.p0", place, *hints)
