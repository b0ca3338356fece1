"""What all loops and straight-line code share: their statements as instructions, and their rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import Register, Type
from engine.compiler.kernels.call import Kernel
from engine.compiler.kernels.instructions import instruction
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import Map, Operand, single
from engine.compiler.passes.repeats import stays_in_code


def key_of(operand: Operand) -> Any:
    """Return what an operand can be looked up by."""
    return operand.tobytes() if type(operand) is np.ndarray else operand


def outside(group: Sequence[Map]) -> dict[Any, Operand]:
    """Return the operands that some statements do not make themselves, by their keys."""
    made = {key_of(statement.out) for statement in group}
    operands = (x for statement in group for x in statement.operands if type(x) is not float)
    return {key: single(x) for x in operands if (key := key_of(x)) not in made}


def results(
    k: Kernel,
    group: Sequence[Map],
    type: Type,
    read: Callable[[Any], Register],
    read_literals: bool = False,
) -> Iterator[tuple[Map, Register]]:
    """Emit each statement in turn. `read` is given the keys of other operands, once each.

    If `read_literals`, it is also given most literals, in hexadecimal.
    """
    registers: dict[Any, Register] = {}
    for statement in group:
        inputs: list[Register | float] = []
        for operand in statement.operands:
            if isinstance(operand, float):
                if not read_literals or stays_in_code(statement.op, operand):
                    inputs.append(operand)
                    continue
                operand = operand.hex()
            key = key_of(operand)
            if key not in registers:
                registers[key] = read(key)
            inputs.append(registers[key])
        result = registers[key_of(statement.out)] = instruction(k, type, statement.op, inputs)
        yield statement, result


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
