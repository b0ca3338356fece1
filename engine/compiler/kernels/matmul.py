"""The kernels for C = A @ B, where the rows of B and of C are whole vectors.

A block of C stays in registers while each number of A is multiplied into a row of B. The sparse
kernel is the same code, run over a list of the places where A is not zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from engine.compiler.kernels.builder import (
    I8,
    I16,
    I32,
    I64,
    Register,
    Source,
    Type,
    Variable,
    kind,
)
from engine.compiler.kernels.call import Kernel
from engine.compiler.kernels.instructions import FiniteCheck

# For each byte, the positions of its set bits.
SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.int16
)
DEEPEST_SPARSE = 2**15 - 64  # lists hold 16-bit positions
SPARSE_SHARE = 0.36  # with more nonzeros than this, the dense kernel is faster


class Arguments(NamedTuple):
    """What all these kernels start with: numbers in a call, and registers in a kernel.

    A size that depends on the batch is `min(most, live_rows * per_row - skipped)`. A fixed one has
    `per_row` 0 and `skipped` minus the size.
    """

    a: Any
    b: Any
    c: Any
    a_down: Any
    a_across: Any
    b_down: Any
    c_down: Any
    vectors: Any
    sparse: Any  # the cell with the verdict of `scan`
    rows: Any  # the most
    rows_per_row: Any
    rows_skipped: Any
    depth: Any
    depth_per_row: Any
    depth_skipped: Any


def _factors(k: Kernel, type: Type) -> Arguments:
    """Read the arguments, with the addresses as pointers and the sizes as they are in this call."""
    f = Arguments(*k.arguments(len(Arguments._fields)))
    return f._replace(
        **{name: k.workspace.at(type, getattr(f, name)) for name in "abc"},
        sparse=k.cell(f.sparse),
        rows=k.least(f.rows, k.rows * f.rows_per_row - f.rows_skipped),
        depth=k.least(f.depth, k.rows * f.depth_per_row - f.depth_skipped),
    )


@contextmanager
def _panels(k: Kernel, f: Arguments, type: Type, width: int) -> Iterator[Register]:
    """Loop over the columns. The last panel overlaps the one before, rather than being short."""
    with k.loop(f.vectors, width) as vector:
        yield k.least(vector, f.vectors - width) * type.lanes


class _Block:
    """Some rows of a panel of C, in registers."""

    def __init__(self, k: Kernel, type: Type, height: int, width: int) -> None:
        self.type, zero = type, k.constant(type, 0)
        self.sums = [[Variable(zero) for _ in range(width)] for _ in range(height)]

    def add(self, scales: list[Register], b_row: Register) -> None:
        type = self.type
        b = [b_row.at(type, v * type.lanes).load(type) for v in range(len(self.sums[0]))]
        for scale, sums in zip(scales, self.sums, strict=True):
            a = scale.load(type.times(1)).spread(type.lanes)
            for vector, total in zip(b, sums, strict=True):
                total.value += a * vector

    def store(self, c_rows: list[Register]) -> None:
        for c_row, sums in zip(c_rows, self.sums, strict=True):
            for v, total in enumerate(sums):
                c_row.at(self.type, v * self.type.lanes).store(total.value)


@cache
def dense(type: Type, height: int, width: int) -> Source:
    """Compute C in blocks of `height` rows by `width` vectors, unless `scan` chose sparse."""
    k = Kernel()
    f = _factors(k, type)
    k.leave_if(f.sparse.load(I64).differs(0))
    with _panels(k, f, type, width) as column, k.loop(f.rows, height) as top:
        rows = [k.least(top + i, f.rows - 1) for i in range(height)]
        a_rows = [f.a.at(type, row * f.a_down) for row in rows]
        block = _Block(k, type, height, width)
        with k.loop(f.depth) as step:
            scales = [a_row.at(type, step * f.a_across) for a_row in a_rows]
            block.add(scales, f.b.at(type, step * f.b_down + column))
        block.store([f.c.at(type, row * f.c_down + column) for row in rows])
    return k.finish()


@cache
def sparse(type: Type, width: int) -> Source:
    """Compute C row by row from the lists that `scan` made, if it chose sparse."""
    k = Kernel()
    f, starts, positions = _factors(k, type), k.place(type), k.place(type)
    starts = starts.at(I32, k.argument())
    k.leave_if(f.sparse.load(I64).equals(0))
    with _panels(k, f, type, width) as column, k.loop(f.rows) as row:
        a_row, b = f.a.at(type, row * f.a_down), f.b.at(type, column)
        block = _Block(k, type, 1, width)
        with k.loop(k.look_up(starts, row + 1), start=k.look_up(starts, row)) as entry:
            step = positions.at(I16, entry).load(I16).to(I64, signed=False)
            block.add([a_row.at(type, step)], b.at(type, step * f.b_down))
        block.store([f.c.at(type, row * f.c_down + column)])
    return k.finish()


@cache
def scan(type: Type) -> Source:
    """List the nonzeros of A, and choose sparse if they are few and all of B is finite."""
    k = Kernel()
    f, starts, positions = _factors(k, type), k.place(type), k.place(type)
    set_bits, wide = k.pointer(), type.times(max(type.lanes, 8))
    word, eight = kind(f"i{wide.lanes}", 1), I16.times(8)
    count = Variable(k.constant(I64, 0))

    def nonzeros(row: Register, step: Register) -> Register:
        a: Register = f.a.at(type, row * f.a_down + step).load(wide)
        return a.differs(0).bits_as(word).to(I64, signed=False)

    def note(bits: Register, step: Register) -> None:
        for shift in range(0, wide.lanes, 8):
            byte = (bits >> shift) & 255
            found = set_bits.at(I8, byte * 16).load(eight) + (step + shift).to(I16).spread(8)
            positions.at(I16, count.value).store(found)
            count.value += k.intrinsic("ctpop", byte)

    f.sparse.store(k.constant(I64, 0))
    starts.store(k.constant(I32, 0))
    last = (f.depth - 1) & -wide.lanes
    live = (k.constant(I64, 1) << (f.depth - last)) - 1
    excess, allowance = Variable(count.value), (f.depth * round(256 * SPARSE_SHARE)) >> 8
    with k.loop(f.rows, (f.rows >> 4) | 3) as row:  # a sample of the rows decides
        with k.loop(last, wide.lanes) as step:
            excess.value += k.intrinsic("ctpop", nonzeros(row, step))
        excess.value += k.intrinsic("ctpop", nonzeros(row, last) & live) - allowance
    k.leave_if(excess.value > 0)
    with k.loop(f.rows) as row:
        with k.loop(last, wide.lanes) as step:
            note(nonzeros(row, step), step)
        note(nonzeros(row, last) & live, last)
        starts.at(I32, row + 1).store(count.value.to(I32))

    # Skipping 0 * inf would hide a NaN.
    seen = FiniteCheck(k, type)
    with k.loop(f.depth) as step, k.loop(f.vectors * type.lanes, type.lanes) as column:
        seen.add(f.b.at(type, step * f.b_down + column).load(type))
    f.sparse.store((~seen.failed()).to(I64))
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
