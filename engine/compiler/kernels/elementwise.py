"""What all loops and straight-line code share: their statements as instructions, and their rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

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


class Lanes(NamedTuple):
    """The rows that code is working on: the type that holds them, and where they start."""

    type: Type
    first_row: Register
    workspace: Register

    def at(self, address: Any, varying: bool = True) -> Register:
        """Point to these rows of the slot at `address`, or to its one number."""
        return (self.first_row if varying else self.workspace).at(self.type, address)

    def read(self, address: Any, varying: bool) -> Register:
        """Read these rows of a slot, or its one number into every lane."""
        type = self.type if varying else self.type.times(1)
        return self.at(address, varying).load(type).spread(self.type.lanes)

    def literal(self, word: Register) -> Register:
        """Put a number that `as_words` packed into every lane."""
        real = self.type.times(1)
        return word.to(real.of(f"i{real.bits}")).bits_as(real).spread(self.type.lanes)


def as_words(layout: Layout, numbers: Sequence[float]) -> list[int]:
    """Pack literals as a kernel's arguments, in the type that it computes in."""
    with np.errstate(over="ignore"):
        words: list[int] = np.array(numbers, layout.dtype).view(f"i{layout.real.size}").tolist()
    return words


@contextmanager
def each_row(k: Kernel, layout: Layout, varying: bool, vectors: int = 1) -> Iterator[Lanes]:
    """Loop over the rows, if they matter, that many vectors of them at a time."""
    if not layout.along_rows(varying):
        yield Lanes(layout.real, k.workspace, k.workspace)
        return
    count = math.gcd(layout.tile, layout.row_lanes * vectors)
    with k.loop(k.rows, count) as row:
        yield Lanes(layout.real.times(count), k.workspace.at(layout.real, row), k.workspace)
