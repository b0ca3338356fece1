"""Orders straight-line code so that few numbers have to wait in memory.

x1 = f(x0);  x2 = f(x1);  ...  s1 = s0 + x1**2;  s2 = s1 + x2**2;  ...     before
x1 = f(x0);  s1 = s0 + x1**2;  x2 = f(x1);  s2 = s1 + x2**2;  ...          after

A running sum takes each term as soon as it is made. A cheap op of one number waits for its use,
and one that was made long ago is made again.
"""

from collections import Counter
from itertools import chain
from typing import Any

from engine import ops
from engine.compiler.passes.graph import ROUNDED_PRODUCT
from engine.compiler.passes.program import Map, Statement

_SUMS = {ops.ADD, ops.SUB}
_CHEAP = {*_SUMS, ops.MUL, ROUNDED_PRODUCT, ops.NEG}
_LIGHT = {*_CHEAP, ops.POWER}
FAR = 100  # statements. LLVM orders what lies nearer than this.
LONG_AGO = 50  # statements, after which a number has most likely left the registers


def tighten(line: list[Any]) -> list[Statement]:
    """Return the same statements in a better order."""
    if len(line) <= FAR:
        return line
    uses = Counter(chain.from_iterable([s.needs for s in line]))
    turn: dict[Statement, int] = {}
    waiting, firm = set(), []
    for index, s in enumerate(line):
        needs = s.needs
        turn[s] = index
        if s.op in _LIGHT and needs and needs[0] is needs[-1] and s in uses:
            turn[s] = turn.get(needs[0], index)
            waiting.add(s)
            continue
        if len(needs) == 2 and s.op in _SUMS:
            x, y = needs
            ready = max(turn.get(x, -1), turn.get(y, -1))
            if 0 <= ready < index - FAR and 1 in (uses[x], uses[y]):
                turn[s] = ready
        firm.append(s)
    firm.sort(key=turn.__getitem__)
    ordered: list[Statement] = []
    for s in firm:
        for needed in s.needs:
            at = len(ordered)
            while needed in waiting:
                waiting.remove(needed)
                ordered.append(needed)
                needed = needed.needs[0]
            if len(ordered) > at + 1:
                ordered[at:] = reversed(ordered[at:])
        ordered.append(s)
    return ordered


def recomputing(line: list[Any]) -> list[Statement]:
    """Compute again what one cheap op makes of numbers that wait in memory anyway."""
    latest: dict[Statement, int] = {}
    waiting = set()
    for index, s in enumerate(line):
        for needed in s.needs:
            if latest.get(needed, -LONG_AGO) <= index - LONG_AGO:
                waiting.add(needed)
        latest[s] = index
    cheap = {s for s in waiting if isinstance(s, Map) and s.op in _CHEAP and s.size == 1}
    again = {s for s in cheap if s.varies == line[0].varies and waiting.issuperset(s.needs)}
    again = {s for s in again if again.isdisjoint(s.needs)}
    latest, result = {}, []
    for index, s in enumerate(line):
        for needed in s.needs:
            if needed in again and latest.get(needed, -LONG_AGO) <= index - LONG_AGO:
                latest[needed] = index
                needed.op = ROUNDED_PRODUCT if needed.op is ops.MUL else needed.op
                result.append(needed)
        if s in again:
            latest[s] = index
        result.append(s)
    return result
