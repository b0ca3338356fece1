"""Kernels that carry rows between the caller's arrays and a tile of the workspace."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import (
    BOOL,
    F64,
    I8,
    I64,
    POINTER,
    Register,
    Source,
    Type,
    Variable,
    kind,
)
from engine.compiler.kernels.call import Call, Kernel, address_table, sequence
from engine.compiler.kernels.instructions import FiniteCheck
from engine.compiler.kernels.layout import CURSOR, NONFINITE, ORDER, Layout, real_type
from engine.compiler.kernels.moves import first_steps, transposed
from engine.compiler.passes.program import ROWS, Given, Slots

READABLE = frozenset(map(np.dtype, ("float64", "float32", "int64", "uint8")))
# A job's cells: how many rows to claim at once, and a pointer to another thread's job or to itself.
# A cache line further on are the next of its own rows, and their end.
BITE, NEIGHBOUR, NEXT_ROW, STOP = 0, 1, 8, 9


@cache
def _load(dtype: np.dtype[Any], real: Type, height: int, width: int) -> Source:
    """Copy blocks of `height` rows by `width` numbers, turned if `height` is more than 1."""
    k = Kernel()
    array = k.cell(k.argument())
    data, row_bytes = array.load(POINTER), array.at(I64, 1).load(I64)
    out, (out_down, out_across, first, stop, upcoming) = k.place(real), k.arguments(5)
    element = real_type(dtype) if dtype.kind == "f" else kind(f"i{8 * dtype.itemsize}", 1)
    cursor, order = k.cell(CURSOR).load(I64), k.cell(ORDER).load(I64)

    def find(row: Register, later: Any = 0) -> Register:
        index = Variable(cursor + later + k.least(row, k.rows - 1))
        with k.when(order.differs(0)):
            index.value = order.to(POINTER).at(I64, index.value).load(I64)
        return data.at(I8, index.value * row_bytes)

    seen = FiniteCheck(k, real.times(height if height > 1 else width))
    with k.loop(k.rows, height) as top:
        sources = [find(top + i) for i in range(height)]
        with k.when(upcoming.differs(0)):
            k.cell(upcoming + top).store(find(top, k.rows).at(element, first))
        with k.loop(stop, width, first) as start:
            column = k.least(start, stop - width)  # the last block overlaps the one before
            block = [source.at(element, column).load(element.times(width)) for source in sources]
            block = [x.to(real, dtype.kind == "i") for x in block]
            for i, x in enumerate(transposed(block) if height > 1 else block):
                out.at(real, top * out_down + (column + i) * out_across).store(x)
                seen.add(x)
    with k.when(seen.failed()):
        k.cell(NONFINITE).store(k.constant(I64, 1))
    return k.finish()


def load(layout: Layout, given: Given, array: int, dtype: np.dtype[Any], first: int = 0) -> Call:
    """Return the call that fills `given` from the array whose address and stride are in cells.

    It starts at the array's column `first`.
    """
    by_row = layout.by_row(given.slots)
    across, down = first_steps(by_row)
    height = layout.row_lanes if across > 1 else 1
    kernel = _load(dtype, layout.real, height, layout.widest(given.size))
    upcoming = 0
    if given.role == "columns":
        upcoming = layout.cells(layout.tile)
        layout.upcoming[given] = upcoming, dtype.itemsize
    corner = by_row[0, 0] - first
    return Call(kernel, [array, corner, down, across, first, first + given.size, upcoming])


@cache
def _store(type: Type, width: int) -> Source:
    """Turn blocks of `width` slots into rows of the array. The last block overlaps another."""
    k = Kernel()
    out, count = k.cell(k.argument()).load(POINTER), k.argument()
    addresses, steps = k.pointer(), k.pointer()
    out = out.at(F64, k.cell(CURSOR).load(I64) * count)
    with k.loop(k.rows, type.lanes) as top, k.loop(count, width) as start:
        first = k.least(start, count - width)
        sources = [k.workspace.at(type, k.look_up(addresses, first + i)) for i in range(width)]
        step = k.look_up(steps, first)
        block = transposed([source.at(type, top * step).load(type) for source in sources])
        # Lanes past the last row land on it, and then it overwrites them.
        for i, row in reversed(list(enumerate(block))):
            out.at(F64, k.least(top + i, k.rows - 1) * count + first).store(row.to(F64))
    return k.finish()


def store(layout: Layout, slots: Slots, array: int) -> Call:
    """Return the call that writes `slots` to the float64 array whose address is in a cell."""
    if not slots.size:
        return sequence([])
    addresses = [layout.address(slot) for slot in slots.tolist()]
    steps = slots >= ROWS
    turned = steps.all() and slots.size > 1
    lanes, width = (layout.row_lanes, layout.widest(slots.size)) if turned else (1, 1)
    tables = address_table(addresses), address_table(steps)
    return Call(_store(layout.real.times(lanes), width), [array, len(slots), *tables])


@cache
def _tiles() -> Source:
    k = Kernel()
    own, tile, body = k.cell(k.argument()), k.argument(), k.callee()
    bite, job = own.at(I64, BITE).load(I64), Variable(own)
    first, more = Variable(tile), Variable(k.constant(BOOL, 1))

    def claim() -> Register:
        first.value = k.emit(I64, f"atomicrmw add {job.value.at(I64, NEXT_ROW)}, {bite} monotonic")
        return first.value < stop

    with k.repeat(lambda: more.value):
        stop = job.value.at(I64, STOP).load(I64)
        with k.repeat(claim):
            end = k.least(first.value + bite, stop)
            with k.loop(end, tile, first.value) as start:
                k.cell(CURSOR).store(start)
                k.run(body, k.least(tile, end - start))
        job.value = job.value.at(I64, NEIGHBOUR).load(POINTER)
        more.value = job.value.differs(own)
    return k.finish()


def tiles(layout: Layout, job: int, body: Call) -> Call:
    """Return the call that runs `body` on one tile after another, as the cells at `job` say.

    A thread takes its own rows first, which may still be in its cache, and then helps the others.
    """
    return Call(_tiles(), [job, layout.tile, body])
