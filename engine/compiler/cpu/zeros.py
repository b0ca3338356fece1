"""Lets a product skip the steps at which its left factor is zero, as images mostly are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_

from engine.compiler.cpu import masks
from engine.compiler.cpu.blocking import LEFT, OUT, Dimension, Plan
from engine.compiler.cpu.builder import BOOL, I64, Code, Register, Variable, kind
from engine.compiler.cpu.instructions import type_of

WORD = 64  # steps whose bits share a cell


class Nonzeros:
    """For each row of the left factor, a bit for each step that it cannot skip.

    A bit too many does no harm. So all are set, unseen, where a sample of the factor has no zero.
    So they are if the kernel's last argument forbids skipping.
    """

    def __init__(
        self,
        code: Code,
        p: Plan,
        pointers: Sequence[Register],
        count: Callable[[Dimension], Register],
    ) -> None:
        self.code, self.pointers, self.count = code, pointers, count
        self.row_axis = int(not p.dimensions[0].steps[OUT])
        self.rows, self.depth = p.dimensions[self.row_axis], p.dimensions[1 - self.row_axis]
        self.streams = p.streams and self.depth.steps[LEFT] == 1
        self.type = type_of(p.dtype, p.lanes if p.lanes > 8 else 8)
        self.pitch = -(-self.rows.most // 16) * 16
        self.bits = code.stack(I64, self.pitch * -(-self.depth.most // WORD))
        self.unseen = ~self._sample_has_zeros() | code.parameters[2 + p.arguments].equals(0)
        if self.depth.steps[LEFT] == 1:
            self._along_steps()
        else:
            self._along_rows()

    @contextmanager
    def _words(self) -> Iterator[tuple[Register, Register]]:
        with self.code.loop(self.count(self.depth), WORD) as first:
            yield first, self.bits.at(I64, (first >> 6) * self.pitch)

    def _sample_has_zeros(self) -> Register:
        code, one = self.code, self.type.times(1)
        rows, depth = self.count(self.rows), self.count(self.depth)
        found = Variable(code.constant(BOOL, 0))
        with code.when((rows > 0) & (depth > 0)), code.loop(16) as k:
            row, step = (rows * k) >> 4, (depth * (k * 7 & 15)) >> 4
            at = row * self.rows.steps[LEFT] + step * self.depth.steps[LEFT]
            found.value |= self.pointers[LEFT].at(one, at).load(one).equals(0)
        return found.value

    def _start(self, first: Register) -> tuple[Register, Register, Register]:
        """Return a word's bits before any look, how many of its steps need one, and where."""
        steps = masks.least(self.count(self.depth) - first, WORD)
        every = ((steps.like(1) << steps - 1) << 1) - 1
        left = self.pointers[LEFT].at(self.type, first * self.depth.steps[LEFT])
        return self.unseen.select(every, 0), self.unseen.select(0, steps), left

    def _along_steps(self) -> None:
        code, lanes = self.code, self.type.lanes

        def look(start: Register, step: Register | int, mask: Register | None = None) -> Register:
            found = masks.load(start.at(self.type, step), self.type, mask).differs(0)
            return found.bits_as(kind(f"i{lanes}", 1)).to(I64, signed=False) << step

        with code.loop(self.count(self.rows)) as row, self._words() as (first, cells):
            start, steps, left = self._start(first)
            row_start, bits = left.at(self.type, row * self.rows.steps[LEFT]), Variable(start)
            with code.when(steps.equals(WORD)):  # which needs neither a loop nor a mask
                bits.value = reduce(or_, [look(row_start, at) for at in range(0, WORD, lanes)])
            with code.loop(steps & WORD - 1, lanes) as step:
                bits.value |= look(row_start, step, masks.below(steps - step, lanes))
            cells.at(I64, row).store(bits.value)

    def _along_rows(self) -> None:
        code, lanes = self.code, self.type.lanes
        with self._words() as (first, cells), code.loop(self.count(self.rows), lanes) as row:
            start, steps, left = self._start(first)
            live = masks.below(self.count(self.rows) - row, lanes)
            bits, size = Variable(start.spread(lanes)), self.type.bits
            with code.loop(steps, size) as low:  # in integers as wide as the numbers, from the top
                part, top = Variable(code.constant(self.type.of(f"i{size}"), 0)), low + size
                top = masks.least(top, steps) - 1
                with code.loop(top + 1 - low) as k:
                    place = left.at(self.type, (top - k) * self.depth.steps[LEFT] + row)
                    found = masks.load(place, self.type, live).differs(0)
                    part.value = part.value * 2 + found.to(part.type)
                bits.value |= part.value.to(I64, signed=False) << low.spread(lanes)
            cells.at(I64, row).store(bits.value)

    @contextmanager
    def steps(self, rows: Sequence[Register]) -> Iterator[Register]:
        """Loop over the steps at which any of these rows is not zero."""
        code = self.code
        with self._words() as (first, cells):
            for row in rows if self.streams else ():  # memory works while we multiply
                at = (row + self.rows.most) * self.rows.steps[LEFT] + first
                for line in range(0, WORD, 64 // self.type.size):
                    masks.prefetch(self.pointers[LEFT].at(self.type, at + line))
            left = Variable(reduce(or_, [cells.at(I64, row).load(I64) for row in rows]))
            with code.repeat(lambda: left.value.differs(0)):
                bits = left.value
                left.value = bits & (bits - 1)
                yield first + code.intrinsic("cttz", bits, code.constant(BOOL, 1))
