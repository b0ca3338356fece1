"""Kernels that carry rows between the caller's arrays and a tile of the workspace."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import (
    F64,
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Source,
    Type,
    Variable,
    kind,
)
from engine.compiler.kernels.call import Call, Kernel, address_table, sequence
from engine.compiler.kernels.instructions import FiniteCheck
from engine.compiler.kernels.layout import CURSOR, NONFINITE, ORDER, Layout, Staged, real_type
from engine.compiler.kernels.moves import inside, transposed
from engine.compiler.kernels.threads import side_by_side
from engine.compiler.passes.program import ROWS, Given, Slots

READABLE = tuple(map(np.dtype, ("float64", "float32", "int64", "uint8")))
# A job's cells: a pointer to the next row, which threads may share; the end; how many rows to
# claim at once; and, a cache line further on, room for that next row.
COUNTER, STOP, BITE, NEXT_ROW = 0, 1, 2, 8
_AHEAD = 4  # rows. Shuffled rows come from main memory, and nothing else can foresee which.


@cache
def _load(dtype: np.dtype[Any], real: Type, lanes: int) -> Source:
    k = Kernel()
    array = k.cell(k.argument())
    data, row_bytes = array.load(POINTER), array.at(I64, 1).load(I64)
    out, (out_down, out_across, first, stop) = k.place(real), k.arguments(4)
    element = real_type(dtype) if dtype.kind == "f" else kind(f"i{8 * dtype.itemsize}", 1)
    cursor, order = k.cell(CURSOR).load(I64), k.cell(ORDER).load(I64)

    def find(row: Any) -> Any:
        index = Variable(cursor + row)
        with k.when(order.differs(0)):
            index.value = order.to(POINTER).at(I64, index.value).load(I64)
        return data.at(I8, index.value * row_bytes)

    seen = FiniteCheck(k, real.times(lanes))
    with k.loop(k.rows) as row:
        source = find(row)
        later = find(k.least(row + _AHEAD, k.rows - 1)) if lanes > 1 else None
        with k.loop(stop, lanes, first) as start:
            column = k.least(start, stop - lanes)
            if later is not None:
                hints = (k.constant(I32, hint) for hint in (0, 3, 1))
                k.call(VOID, "llvm.prefetch.p0", later.at(element, column), *hints)
            x = source.at(element, column).load(element.times(lanes)).to(real, dtype.kind == "i")
            out.at(real, row * out_down + column * out_across).store(x)
            seen.add(x)
    with k.when(seen.failed()):
        k.cell(NONFINITE).store(k.constant(I64, 1))
    return k.finish()


def load(layout: Layout, given: Given, array: int, dtype: np.dtype[Any]) -> Call:
    """Return the call that fills `given` from the array whose address and stride are in cells."""
    real, tile, first = layout.real, layout.tile, layout.address(given.start)
    if given.size < layout.lanes or tile == 1:
        lanes = layout.lanes if given.size >= layout.lanes else 1
        return Call(_load(dtype, real, lanes), [array, first, 1, tile, 0, given.size])
    # A wide argument is copied row by row, where products can read it, and then turned.
    shares = layout.shares(given.size, given.size * tile / 2 * (given.size > 2 * tile))
    by_slot = layout.address(given.slots)[:, None] + np.arange(tile)
    parts, jobs = [], []
    for share in shares:
        part = layout.matrix(tile, share.stop - share.start)
        corner, pitch = part[0, 0] - share.start, part[1, 0] - part[0, 0]
        lanes = layout.lanes if part.shape[1] >= layout.lanes else 1
        copy = Call(_load(dtype, real, lanes), [array, corner, pitch, 1, share.start, share.stop])
        jobs.append([copy, *inside(layout).calls(by_slot[share], part.T)])
        parts.append(part)
    staged = layout.row_major[given] = Staged(np.hstack(parts), shares)
    return side_by_side(jobs, about=staged)


@cache
def _store(type: Type) -> Source:
    """Turn squares of slots by rows into rows of the array. The last square overlaps another."""
    k, lanes = Kernel(), type.lanes
    out, count = k.cell(k.argument()).load(POINTER), k.argument()
    addresses, steps = k.pointer(), k.pointer()
    out = out.at(F64, k.cell(CURSOR).load(I64) * count)
    with k.loop(k.rows, lanes) as top, k.loop(count, lanes) as start:
        first = k.least(start, count - lanes)
        sources = [k.workspace.at(type, k.look_up(addresses, first + i)) for i in range(lanes)]
        step = k.look_up(steps, first)
        square = transposed([source.at(type, top * step).load(type) for source in sources])
        for i, row in enumerate(square):
            with k.when(top + i < k.rows):
                out.at(F64, (top + i) * count + first).store(row.to(F64))
    return k.finish()


def store(layout: Layout, slots: Slots, array: int) -> Call:
    """Return the call that writes `slots` to the float64 array whose address is in a cell."""
    if not slots.size:
        return sequence([])
    addresses = [layout.address(slot) for slot in slots.tolist()]
    steps = slots >= ROWS
    lanes = layout.lanes if steps.all() and min(slots.size, layout.tile) >= layout.lanes else 1
    tables = address_table(addresses), address_table(steps)
    return Call(_store(layout.real.times(lanes)), [array, len(slots), *tables])


@cache
def _tiles() -> Source:
    k = Kernel()
    job, tile, body = k.cell(k.argument()), k.argument(), k.callee()
    counter = job.at(I64, COUNTER).load(POINTER)
    stop, bite = (job.at(I64, cell).load(I64) for cell in (STOP, BITE))
    first = Variable(tile)

    def claim() -> Any:
        first.value = k.emit(I64, f"atomicrmw add {counter}, {bite} monotonic")
        return first.value < stop

    with k.repeat(claim):
        end = k.least(first.value + bite, stop)
        with k.loop(end, tile, first.value) as start:
            k.cell(CURSOR).store(start)
            k.run(body, k.least(tile, end - start))
    return k.finish()


def tiles(layout: Layout, job: int, body: Call) -> Call:
    """Return the call that runs `body` on one tile after another, as the cells at `job` say."""
    return Call(_tiles(), [job, layout.tile, body])
