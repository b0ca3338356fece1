"""Fuses a Program's element-wise statements, so that their results stay in registers.

for i: a[i] = h[i] + b[i];  for i: r[i] = relu(a[i])     before
for i: r[i] = relu(h[i] + b[i])                          after

Scalar statements are loops of one, so the same pass strings them into straight-line code.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine import ops
from engine.compiler.passes.program import Given, Map, Program, Statement, is_all_of
from engine.compiler.passes.repeats import cut_line

_CHEAP = {ops.ADD, ops.SUB, ops.MUL, ops.NEG}
LONGEST_LOOP = 48  # a longer one has more pointers than there are registers

Group = list[Statement]


def schedule(program: Program, statements: Sequence[Statement]) -> list[Group]:
    """Split statements into groups that each become one kernel, in an order that can run."""
    groups: list[Group] = []
    group_of: dict[Statement, int] = {}
    latest: dict[tuple[int, bool, int], int] = {}
    for statement in statements:
        if isinstance(statement, Given):
            continue
        chosen = len(groups)
        if isinstance(statement, Map):
            shape = statement.size, statement.varies, statement.thread
            if shape in latest and _fits(program, statement, groups, latest[shape], group_of):
                chosen = latest[shape]
            latest[shape] = chosen
        if chosen == len(groups):
            groups.append([])
        groups[chosen].append(statement)
        group_of[statement] = chosen
    pieces = [piece for g in groups for piece in (cut_line(g) if is_line(g) else [g])]
    return [_recomputing(piece) if is_line(piece) else piece for piece in pieces]


def _recomputing(line: Any) -> Group:
    """Compute again what one cheap op makes of numbers that a line reads anyway, to save memory."""
    made = set(line)
    read = {needed for statement in line for needed in statement.needs} - made
    cheap = {s for s in read if isinstance(s, Map) and s.op in _CHEAP and s.size == 1}
    again = {s for s in cheap if s.varies == line[0].varies and read.issuperset(s.needs)}
    again = {s for s in again if again.isdisjoint(s.needs)}
    result = type(line)()
    for statement in line:
        for needed in statement.needs:
            if needed in again and needed not in made:
                made.add(needed)
                result.append(needed)
        result.append(statement)
    return result  # type: ignore[no-any-return]


def is_line(group: Group) -> bool:
    """Say whether a group is straight-line code."""
    return isinstance(group[0], Map) and group[0].size == 1


def _fits(
    program: Program, new: Map, groups: list[Group], number: int, group_of: dict[Statement, int]
) -> bool:
    if new.size > 1 and len(groups[number]) >= LONGEST_LOOP:
        return False
    if any(group_of.get(needed, -1) > number for needed in new.needs):
        return False
    if new.size == 1:
        return True
    # Within a loop, element i can read only element i of what the loop makes.
    return all(
        type(operand) is np.ndarray and is_all_of(operand, owner)
        for operand in new.operands
        for owner in program.owners([operand])
        if group_of.get(owner) == number
    )
