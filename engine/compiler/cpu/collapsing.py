"""Goes through short rows that lie end to end as one long row, which fills whole vectors.

for i in range(200): for j in range(27): w[i, j] -= g[i, j]    ->    for j in range(5400): ...
"""

from __future__ import annotations

from engine.compiler.cpu.varying import flat
from engine.compiler.ir.form import INT, Block, Index, Let, Literal, Load, Loop, Store, Var
from engine.compiler.ir.rewriting import clone
from engine.compiler.passes.dependence import Footprint


def collapsed(outer: Loop, lanes: int) -> Block | None:
    """Return one loop for a nest of two. Its index runs on past the end of the last axis."""
    if len(outer.body) != 1 or not isinstance(inner := outer.body[0], Loop) or inner.running:
        return None
    if not isinstance(outer.count, Literal) or not isinstance(inner.count, Literal):
        return None
    length, body = inner.count.high, Footprint(inner.body)
    totals = {buffer for buffer in body.written if not buffer.shape and body.combine(buffer)}
    if not all(isinstance(s, (Let, Load, Store)) for s in inner.body):
        return None
    if length % lanes == 0 and not totals:  # whose lanes would be added up after each row
        return None
    if min(length, outer.count.high) < 2 or outer.index in body.used or inner.index in body.used:
        return None
    for buffer in body.touches.keys() - totals:
        places = {touch.place for touch in body.touches[buffer]}
        for position in (flat(buffer, place) for place in places):
            steps = position.stride(outer.index), position.stride(inner.index)
            if steps != (length, 1) or (len(places) > 1 and buffer in body.written):
                return None
    index = Var(INT, 0, outer.count.high * length - 1)
    statements = clone(inner.body, {outer.index: Index(), inner.index: index}, fresh=False)
    return [Loop(index, Literal(index.high + 1, INT), statements)]
