"""A thread's list of memory that it will soon read. Products fetch from it as they multiply.

The processor drops most prefetches of a burst, so they must come no faster than memory answers.
"""

from __future__ import annotations

from engine.compiler import tuning
from engine.compiler.cpu import masks
from engine.compiler.cpu.builder import I8, I64, POINTER, Register
from engine.compiler.ir.products import Nest, Product

# The words of private memory: how many hints wait, and the address in each.
WAITING, FIRST = 1, 2


def note(private: Register, slot: Register, start: Register, size: int) -> None:
    """List `size` bytes as row `slot`, and forget any later rows."""
    code, steps = private.code, range(0, size + tuning.ALIGNMENT, tuning.HINT)
    first, last = slot * len(steps), max(size + tuning.ALIGNMENT - tuning.HINT, 0)
    with code.when(first <= tuning.MOST_HINTS - len(steps)):
        with code.loop(len(steps)) as k:
            at = start.at(I8, masks.least(k * tuning.HINT, last))
            private.at(I64, first + k + FIRST).store(at)
        private.at(I64, WAITING).store(first + len(steps))


def can_fetch(nest: Nest) -> bool:
    """A product whose factors outgrow the first cache keeps the way to memory busy itself."""
    size = sum(map(nest.extent, nest.sources)) * nest.dtype.itemsize
    return isinstance(nest, Product) and size <= 2 * tuning.FIRST_CACHE


def fetch(private: Register, cycles: float) -> None:
    """Prefetch what memory can bring in so many cycles."""
    code, waiting = private.code, private.at(I64, WAITING)
    count = waiting.load(I64)
    taken = masks.least(count, min(-int(-cycles // tuning.HINT_CYCLES), tuning.HINTS_AT_ONCE))
    with code.loop(count, start=count - taken) as k:
        start = private.at(I64, k + FIRST).load(POINTER)
        for line in range(0, tuning.HINT, tuning.ALIGNMENT):
            masks.prefetch(start.at(I8, line))
    waiting.store(count - taken)
