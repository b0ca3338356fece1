"""Lowers `take` and its transpose. A bad index is noted in the workspace and never followed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from engine.compiler.kernels.builder import F64, I64, Register, Source, Type
from engine.compiler.kernels.call import Call, Kernel, address_table
from engine.compiler.kernels.layout import FAULT, FAULT_INDEX, Layout
from engine.compiler.kernels.moves import clear
from engine.compiler.passes.program import Put, Slots, Take, varies


@contextmanager
def _picks(k: Kernel, real: Type, batched: bool) -> Iterator[tuple[Register, Register]]:
    """Loop over the picks, giving pointers to each one's table entry and to its own number."""
    count, entries = k.arguments(2)
    columns = k.pointer()
    index, table, own = ((k.pointer(), k.argument()) for _ in range(3))

    def at(array: tuple[Register, Register], i: Register) -> Register:
        addresses, row_step = array
        return k.workspace.at(real, k.look_up(addresses, i) + row * row_step)

    with k.loop(count) as i, k.loop(k.rows if batched else 1) as row:
        wanted = at(index, i).load(real).to(F64)
        position = ((wanted >= 0) & (wanted < entries.to(F64))).select(wanted, 0).to(I64)
        with k.when(position.to(F64).differs(wanted)):
            k.cell(FAULT).store(entries)
            k.cell(FAULT_INDEX).store(wanted)
        yield at(table, k.look_up(columns, i) * entries + position), at(own, i)


@cache
def _kernel(real: Type, batched: bool, transposed: bool) -> Source:
    k = Kernel()
    with _picks(k, real, batched) as (entry, own):
        if transposed:
            entry.store(entry.load(real) + own.load(real))
        else:
            own.store(entry.load(real))
    return k.finish()


def _call(layout: Layout, take: Take, table: Slots, own: Slots, transposed: bool) -> Call:
    arguments = [take.size, take.table.shape[1], address_table(take.columns)]
    for slots in (take.index, table, own):
        arguments += [address_table(layout.address(slots)), int(varies(slots))]
    return Call(_kernel(layout.real, take.varies, transposed), arguments)


def lower_take(layout: Layout, take: Take) -> list[Call]:
    """Return the calls for a Take."""
    return [_call(layout, take, take.table, take.slots, transposed=False)]


def lower_put(layout: Layout, put: Put) -> list[Call]:
    """Return the calls for a Put."""
    size = put.size * (layout.tile if put.varies else 1)
    return [
        clear(layout, layout.address(put.start), size),
        _call(layout, put.take, put.slots, put.terms, transposed=True),
    ]
