"""Fuses a Program's element-wise statements, so that their results stay in registers.

for i: a[i] = h[i] + b[i];  for i: r[i] = relu(a[i])     before
for i: r[i] = relu(h[i] + b[i])                          after

Scalar statements are loops of one, so the same pass strings them into straight-line code.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from engine.compiler.passes.lines import recomputing, tighten
from engine.compiler.passes.program import Given, Map, Program, Statement, is_all_of
from engine.compiler.passes.repeats import Repeat, cut_line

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
    cut = (cut_line(recomputing(tighten(g))) if is_line(g) else [g] for g in groups)
    return list(chain.from_iterable(cut))


def reads(program: Program, group: Group) -> set[Statement]:
    """Return the statements whose results a group takes from memory."""
    if isinstance(group, Repeat):
        return set(map(program.owner, group.reads))
    found, made = set(), set()
    for statement in group:
        for needed in statement.needs:
            if needed not in made:
                found.add(needed)
        made.add(statement)
    return found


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
