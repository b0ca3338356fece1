"""A thread's list of memory that it will soon read. Products fetch from it as they multiply.

The processor drops most prefetches of a burst, so they must come no faster than memory answers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engine.compiler import tuning
from engine.compiler.cpu import masks
from engine.compiler.cpu.builder import I8, I64, POINTER, Register, Variable
from engine.compiler.ir.products import Nest, Product

# The words of private memory: how many cache lines wait, and the address of each hint's first.
WAITING, FIRST = 1, 2
_LINES = tuning.HINT // tuning.ALIGNMENT


def note(private: Register, slot: Register, start: Register, size: int) -> None:
    """List `size` bytes as row `slot`, and forget any later rows."""
    code, steps = private.code, range(0, size + tuning.ALIGNMENT, tuning.HINT)
    first, last = slot * len(steps), max(size + tuning.ALIGNMENT - tuning.HINT, 0)
    with code.when(first <= tuning.MOST_HINTS - len(steps)):
        with code.loop(len(steps)) as k:
            at = start.at(I8, masks.least(k * tuning.HINT, last))
            private.at(I64, first + k + FIRST).store(at)
        private.at(I64, WAITING).store((first + len(steps)) * _LINES)


def can_fetch(nest: Nest) -> bool:
    """A product whose factors are large keeps the way to memory busy itself."""
    size = sum(map(nest.extent, nest.sources)) * nest.dtype.itemsize
    return isinstance(nest, Product) and size <= tuning.MOST_FETCHING


@contextmanager
def fetching(private: Register) -> Iterator[Callable[[], None]]:
    """Yield what prefetches one more line. With none left, it asks for the last again."""
    waiting = private.at(I64, WAITING)
    left = Variable(waiting.load(I64))

    def fetch() -> None:
        left.value = line = left.value - masks.least(left.value, 1)
        start = private.at(I64, (line >> _LINES.bit_length() - 1) + FIRST).load(POINTER)
        masks.prefetch(start.at(I8, (~line & _LINES - 1) * tuning.ALIGNMENT))

    yield fetch
    waiting.store(left.value)
