"""Lowers a group of element-wise statements to one loop, or to straight-line code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from engine import ops
from engine.compiler.kernels.builder import F64, Register, Type
from engine.compiler.kernels.call import Call, Kernel, address_table
from engine.compiler.kernels.instructions import as_number, instruction
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import Map, Operand, Slots, round_up, single, varies
from engine.compiler.passes.repeats import ROUND

SHORT_LINE = 32  # shorter code takes its addresses as arguments, so other programs can share it


def lower_maps(layout: Layout, group: Sequence[Map]) -> Call:
    """Return the call that runs statements of one size."""
    k = Kernel()
    if group[0].size == 1:
        _line(k, layout, group)
    elif layout.along_rows(group[0].varies):
        _loop_along_rows(k, layout, group)
    else:
        _loop_along_elements(k, layout, group)
    return k.as_call()


def _key(operand: Operand) -> Any:
    return operand.tobytes() if type(operand) is np.ndarray else operand


def _outside(group: Sequence[Map]) -> dict[Any, Operand]:
    """Return the operands that a loop reads from memory."""
    made = {_key(statement.out) for statement in group}
    operands = (x for statement in group for x in statement.operands if type(x) is not float)
    return {key: single(x) for x in operands if (key := _key(x)) not in made}


def _body(
    k: Kernel,
    layout: Layout,
    group: Sequence[Map],
    type: Type,
    read: Callable[[Any], Register],
    target: Callable[[Map], Register],
    read_literals: bool = False,
) -> None:
    registers: dict[Any, Register] = {}
    for statement in group:
        inputs: list[Register | float] = []
        for operand in statement.operands:
            if isinstance(operand, float):
                if not read_literals or operand in ROUND or statement.op is ops.POWER:
                    inputs.append(operand)
                    continue
                operand = operand.hex()
            key = _key(operand)
            if key not in registers:
                registers[key] = read(key)
            inputs.append(registers[key])
        result = registers[_key(statement.out)] = instruction(k, type, statement.op, inputs)
        if statement in layout.stored:
            target(statement).store(as_number(result, type))


def _load(pointer: Register, type: Type, varying: bool, row: Any) -> Register:
    """Read some rows of a slot, or its one number into every lane."""
    if varying:
        return pointer.at(type, row).load(type)
    return pointer.load(type.times(1)).spread(type.lanes)


def _line(k: Kernel, layout: Layout, group: Sequence[Map]) -> None:
    shared = len(group) < SHORT_LINE

    def emit(type: Type, first_row: Register) -> None:
        def pointer(slot: int) -> Register:
            address = layout.address(slot)
            base = first_row if varies(slot) else k.workspace
            return base.at(type, k.argument(address) if shared else address)

        def read(slot: int | str) -> Register:
            if isinstance(slot, str):
                bits = int(np.array(float.fromhex(slot)).view(np.int64))
                return k.argument(bits).bits_as(F64).to(layout.real).spread(type.lanes)
            x = pointer(slot).load(type if varies(slot) else layout.real)
            return x.spread(type.lanes)

        _body(k, layout, group, type, read, lambda statement: pointer(statement.start), shared)

    with each_row(k, layout, group[0].varies) as (type, first_row):
        emit(type, first_row)


@contextmanager
def each_row(
    k: Kernel, layout: Layout, varying: bool, vectors: int = 1
) -> Iterator[tuple[Type, Register]]:
    """Loop over the rows, if they matter. Give the type that holds some, and where they start."""
    if not layout.along_rows(varying):
        yield layout.real, k.workspace
        return
    lanes = math.gcd(layout.tile, layout.row_lanes * vectors)
    with k.loop(k.rows, lanes) as row:
        yield layout.real.times(lanes), k.workspace.at(layout.real, row)


def pointers(k: Kernel, real: Type, addresses: Any) -> Callable[[Register], Register]:
    """Return the way from `i` to a pointer to `addresses[i]`: by a stride, if there is one."""
    addresses = np.atleast_1d(addresses)
    step = int(addresses[1] - addresses[0]) if len(addresses) > 1 else 0
    if (np.diff(addresses) == step).all():
        first, stride = k.place(real, int(addresses[0])), k.argument(step)
        return lambda i: first.at(real, i * stride)
    table = k.pointer(address_table(addresses))
    return lambda i: k.workspace.at(real, k.look_up(table, i))


def _loop_along_rows(k: Kernel, layout: Layout, group: Sequence[Map]) -> None:
    type, operands = layout.real.times(layout.row_lanes), _outside(group)
    arrays: dict[Any, Any] = operands | {s: s.slots for s in group if s in layout.stored}
    ways = {key: pointers(k, layout.real, layout.address(x)) for key, x in arrays.items()}
    with k.loop(k.argument(group[0].size)) as i:
        at = {key: way(i) for key, way in ways.items()}
        with k.loop(k.rows, type.lanes) as row:
            _body(
                k,
                layout,
                group,
                type,
                lambda key: _load(at[key], type, varies(operands[key]), row),
                lambda statement: at[statement].at(type, row),
            )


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


def _loop_along_elements(k: Kernel, layout: Layout, group: Sequence[Map]) -> None:
    type = layout.real.times(layout.lanes)
    ways = {key: _vectors(k, type, layout.address(x)) for key, x in _outside(group).items()}
    at = {s: k.place(type, layout.address(s.start)) for s in group if s in layout.stored}
    with k.loop(k.argument(group[0].size), type.lanes) as i:
        _body(k, layout, group, type, lambda key: ways[key](i), lambda s: at[s].at(type, i))
