"""Lowers a group of element-wise statements to straight-line code, or to a loop over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import Register, Type
from engine.compiler.kernels.call import Call, Kernel, address_table
from engine.compiler.kernels.elementwise import as_words, each_row, outside, results
from engine.compiler.kernels.instructions import as_number
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import Map, Slots, round_up, varies

SHORT_LINE = 32  # shorter code takes its addresses as arguments, so other programs can share it


def lower_line(layout: Layout, group: Sequence[Map]) -> Call:
    """Return the call that runs scalar statements."""
    k, shared = Kernel(), len(group) < SHORT_LINE

    def address(slot: int) -> Any:
        return k.argument(layout.address(slot)) if shared else layout.address(slot)

    def read(slot: int | str) -> Register:
        if isinstance(slot, str):
            return lanes.literal(k.argument(*as_words(layout, [float.fromhex(slot)])))
        return lanes.read(address(slot), varies(slot))

    with each_row(k, layout, group[0].varies) as lanes:
        for s, x in results(k, group, lanes.type, read, shared):
            if s in layout.stored:
                lanes.at(address(s.start), s.varies).store(as_number(x, lanes.type))
    return k.as_call()


def gather(k: Kernel, type: Type, table: Register, first: Register) -> Register:
    """Read a vector from the addresses that start at `table[first]`."""
    entries = table.at(type.of("i32"), first)
    lanes = [k.workspace.at(type, k.look_up(entries, lane)) for lane in range(type.lanes)]
    return k.vector([lane.load(type.times(1)) for lane in lanes])


def _vectors(k: Kernel, type: Type, addresses: int | Slots) -> Callable[[Register], Register]:
    """Return the cheapest way from `i` to the vector of `addresses[i : i + lanes]`."""
    real, lanes = type.times(1), type.lanes
    if isinstance(addresses, int):
        everywhere = k.place(real, addresses).load(real).spread(lanes)
        return lambda i: everywhere
    if (np.diff(addresses) == 1).all():
        first = k.place(real, int(addresses[0]))
        return lambda i: first.at(real, i).load(type)
    index = np.arange(round_up(len(addresses), lanes))
    padded = addresses[np.minimum(index, len(addresses) - 1)]
    table = k.pointer(address_table(padded))
    offsets = addresses - padded[index - index % lanes][: len(addresses)]
    if (offsets == index[: len(addresses)] % lanes).all():
        return lambda i: k.workspace.at(real, k.look_up(table, i)).load(type)
    if not offsets.any():
        return lambda i: k.workspace.at(real, k.look_up(table, i)).load(real).spread(lanes)
    return lambda i: gather(k, type, table, i)


def lower_loop(layout: Layout, group: Sequence[Map]) -> Call:
    """Return the call that runs statements of one size, with their elements in the lanes."""
    k, type = Kernel(), layout.real.times(layout.lanes)
    ways = {key: _vectors(k, type, layout.address(x)) for key, x in outside(group).items()}
    at = {s: k.place(type, layout.address(s.start)) for s in group if s in layout.stored}
    with k.loop(k.argument(group[0].size), type.lanes) as i:
        for statement, x in results(k, group, type, lambda key: ways[key](i)):
            if statement in at:
                at[statement].at(type, i).store(as_number(x, type))
    return k.as_call()
