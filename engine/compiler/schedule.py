"""Fuses a Program's element-wise statements, so that their results stay in registers.

for i: a[i] = h[i] + b[i];  for i: r[i] = relu(a[i])     before
for i: r[i] = relu(h[i] + b[i])                          after

Scalar statements are loops of one, so the same pass strings them into straight-line code.
"""

from collections.abc import Sequence

import numpy as np

from engine.compiler.program import Given, Map, Program, Statement, is_all_of

# LLVM's time grows faster than a block's length, so blocks have a limit.
LONGEST_LOOP = 48
LONGEST_LINE = 400

Group = list[Statement]


def schedule(program: Program, statements: Sequence[Statement]) -> list[Group]:
    """Split statements into groups that each become one kernel, in an order that can run."""
    groups: list[Group] = []
    group_of: dict[Statement, int] = {}
    latest: dict[tuple[int, bool], int] = {}
    for statement in statements:
        if isinstance(statement, Given):
            continue
        chosen = len(groups)
        if isinstance(statement, Map):
            shape = statement.size, statement.varies
            if shape in latest and _fits(program, statement, groups, latest[shape], group_of):
                chosen = latest[shape]
            latest[shape] = chosen
        if chosen == len(groups):
            groups.append([])
        groups[chosen].append(statement)
        group_of[statement] = chosen
    return groups


def _fits(
    program: Program, new: Map, groups: list[Group], number: int, group_of: dict[Statement, int]
) -> bool:
    if len(groups[number]) >= (LONGEST_LINE if new.size == 1 else LONGEST_LOOP):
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
