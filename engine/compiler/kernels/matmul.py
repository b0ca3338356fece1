"""The kernels for C = A @ B, where the rows of B and of C are whole vectors.

A block of C stays in registers while each number of A is multiplied into a row of B. Where A may
be mostly zeros, `scan` first notes them as bits, and a block skips the steps that add nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, reduce
from operator import and_, or_
from typing import Any, NamedTuple

from engine.compiler.kernels.builder import (
    BOOL,
    I8,
    I64,
    POINTER,
    Register,
    Source,
    Type,
    Variable,
    kind,
)
from engine.compiler.kernels.call import Kernel
from engine.compiler.kernels.instructions import FiniteCheck

WORD = 64  # steps whose bits share a cell

# Reads its own arguments, and returns what takes each vector of C, with its offset in C.
Sink = Callable[[Kernel, Type], Callable[[Register, Register], None]]


class Arguments(NamedTuple):
    """What these kernels start with: numbers in a call, and registers in a kernel.

    A size is `min(most, live_rows * per_row)`. A fixed one has itself as `per_row`.
    """

    a: Any
    b: Any
    c: Any
    a_down: Any
    a_across: Any
    b_down: Any
    c_down: Any
    vectors: Any
    bits: Any  # for each WORD steps, a cell for each row of A
    bits_down: Any
    upcoming: Any  # for each row of A, a cell that points to what the next call will copy there
    upcoming_size: Any  # of those numbers in bytes, or 0 if there are none
    rows: Any  # the most
    rows_per_row: Any
    depth: Any
    depth_per_row: Any


def _factors(k: Kernel, type: Type) -> Arguments:
    """Read the arguments, with the addresses as pointers and the sizes as they are in this call."""
    f = Arguments(*k.arguments(len(Arguments._fields)))
    return f._replace(
        **{name: k.workspace.at(type, getattr(f, name)) for name in "abc"},
        bits=k.cell(f.bits),
        rows=k.least(f.rows, k.rows * f.rows_per_row),
        depth=k.least(f.depth, k.rows * f.depth_per_row),
    )


@contextmanager
def _words(k: Kernel, f: Arguments) -> Iterator[tuple[Register, Register]]:
    """Loop over the depth, giving the first step of each word and its cell for the first row."""
    with k.loop(f.depth, WORD) as first:
        yield first, f.bits.at(I64, (first >> 6) * f.bits_down)


@contextmanager
def _steps(k: Kernel, f: Arguments, rows: list[Register], skipping: bool) -> Iterator[Register]:
    if not skipping:
        with k.loop(f.depth) as step:
            yield step
        return
    with _words(k, f) as (first, cells):
        with k.loop(f.upcoming_size * WORD, 64) as line:  # memory works while we multiply
            for row in rows:
                start = k.cell(f.upcoming + row).load(POINTER)
                k.prefetch(start.at(I8, first * f.upcoming_size + line))
        left = Variable(reduce(or_, [cells.at(I64, row).load(I64) for row in rows]))
        with k.repeat(lambda: left.value.differs(0)):
            bits = left.value
            left.value = bits & (bits - 1)
            yield first + k.intrinsic("cttz", bits, k.constant(BOOL, 1))


@lru_cache(maxsize=256)
def multiply(type: Type, height: int, width: int, skipping: bool, sink: Sink | None) -> Source:
    """Compute C in blocks of `height` rows by `width` vectors. Store it, or give it to `sink`."""
    k, lanes = Kernel(), type.lanes
    f = _factors(k, type)
    take = sink and sink(k, type)
    with k.loop(f.vectors, width) as panel, k.loop(f.rows, height) as top:
        first = k.least(panel, f.vectors - width)  # the last panel overlaps the one before
        rows = [k.least(top + i, f.rows - 1) for i in range(height)]
        a_rows, b = [f.a.at(type, row * f.a_down) for row in rows], f.b.at(type, first * lanes)
        sums = [[Variable(k.constant(type, 0)) for _ in range(width)] for _ in rows]
        with _steps(k, f, rows, skipping) as step:
            across, b_row = step * f.a_across, b.at(type, step * f.b_down)
            scales = [row.at(type, across).load(type.times(1)).spread(lanes) for row in a_rows]
            for v in range(width):
                vector = b_row.at(type, v * lanes).load(type)
                for scale, line in zip(scales, sums, strict=True):
                    line[v].value += scale * vector
        if take is None:
            places = [f.c.at(type, row * f.c_down + first * lanes) for row in rows]
        else:
            block = k.stack(type, height * width)
            places = [block.at(type, i * width * lanes) for i in range(height)]
        for place, line in zip(places, sums, strict=True):
            for v, total in enumerate(line):
                place.at(type, v * lanes).store(total.value)
        if take is not None:
            with k.loop(k.least(f.rows - top, height)) as i:
                line_start = block.at(type, (i * width - first) * lanes)
                with k.loop((first + width) * lanes, lanes, panel * lanes) as column:
                    take((top + i) * f.c_down + column, line_start.at(type, column).load(type))
    return k.finish()


@cache
def scan(type: Type, by_rows: bool, checked: bool) -> Source:
    """Set the bits where A is not zero. Its rows are contiguous if `by_rows`, else its columns.

    A bit too many does no harm, so where a sample has no zeros, it sets them all unseen. So it
    does if `checked` and B is not all finite, as skipping 0 * inf would hide a NaN.
    """
    k, lanes = Kernel(), type.lanes
    f, seen = _factors(k, type), FiniteCheck(k, type)
    if checked:
        with k.loop(f.depth) as step, k.loop(f.vectors * lanes, lanes) as column:
            seen.add(f.b.at(type, step * f.b_down + column).load(type))
    one, spoilt = k.constant(I64, 1), seen.failed()

    def nonzero(row: Any, step: Any) -> Register:
        numbers: Register = a.at(type, row * f.a_down + step * f.a_across).load(type)
        return numbers.differs(0)

    def steps(samples: list[Register]) -> tuple[Register, Register]:
        """Return the bits to start from, and how many steps need a look."""
        unseen = spoilt | ~(~reduce(and_, samples)).any()
        return unseen.select(live, 0), unseen.select(0, count)

    with _words(k, f) as (first, cells):
        count, a = k.least(f.depth - first, WORD), f.a.at(type, first * f.a_across)
        live = ((one << (count - 1)) << 1) - 1
        if by_rows:
            spots = [((f.rows * n) >> 2, ((count * n) >> 2) & -lanes) for n in range(4)]
            start, stop = steps([nonzero(*spot) for spot in spots])
            with k.loop(f.rows) as row:
                bits = Variable(start)
                with k.loop(stop, lanes) as step:
                    found = nonzero(row, step).bits_as(kind(f"i{lanes}", 1))
                    bits.value |= found.to(I64, signed=False) << step
                cells.at(I64, row).store(bits.value & live)
        else:
            with k.loop(f.rows, lanes) as row:
                start, stop = steps([nonzero(row, (count * n) >> 2) for n in range(4)])
                bits = Variable(start.spread(lanes))
                with k.loop(stop) as step:
                    marked = bits.value | (one << step).spread(lanes)
                    bits.value = nonzero(row, step).select(marked, bits.value)
                cells.at(I64, row).store(bits.value)
    return k.finish()


@cache
def repair(real: Type) -> Source:
    """If the alarm is set, compute C again one number at a time, without the masked terms."""
    k = Kernel()
    k.leave_if(k.place(real).load(real).equals(0))
    rows, depth, columns, a_step, b_step, c_step = k.arguments(6)
    mask, a, b, c = (k.pointer() for _ in range(4))

    def at(table: Register, index: Register, row: Register) -> Register:
        return k.workspace.at(real, k.look_up(table, index) + row)

    with k.loop(rows) as i, k.loop(columns) as j:
        total = Variable(k.constant(real, 0))
        with k.loop(a_step.equals(0).select(1, k.rows)) as row:
            total.value = c_step.equals(0).select(total.value, 0)
            with k.loop(depth) as step:
                left = i * depth + step
                with k.when(at(mask, left, row * a_step).load(real).differs(0)):
                    right = at(b, step * columns + j, row * b_step).load(real)
                    total.value += at(a, left, row * a_step).load(real) * right
            at(c, i * columns + j, row * c_step).store(total.value)
    return k.finish()
