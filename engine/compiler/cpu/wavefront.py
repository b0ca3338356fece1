"""Runs the rows of a table that is filled from its neighbours side by side, each a little behind.

for i: for j:                          for each band of rows: for lane: for t:
    d[i + 1, j + 1] = f(d[i, j], …)  ->        i, j = band + lane, t - lane; if j is in range: …
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from math import ceil

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu.memory import assigned
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import INT, Buffer, Index, Literal, Load, Loop, Statement, Store, walk
from engine.compiler.ir.rewriting import Rewriter


def skewed(loop: Loop, carried: set[Buffer], width: int) -> tuple[Loop, Loop] | None:
    """Return a loop over bands, and the loop in it whose passes must keep in step."""
    inner = [s for s in loop.body if isinstance(s, Loop) and any(map(_touches(carried), walk([s])))]
    if len(inner) != 1 or any(
        map(_touches(carried), walk([s for s in loop.body if s not in inner]))
    ):
        return None
    (across,) = inner
    if across.running or not all(isinstance(it.count, Literal) for it in (loop, across)):
        return None
    rows, columns = loop.count.high, across.count.high
    if rows < width or not (lag := _lag(loop, across, carried)) or columns < 2 * lag * width:
        return None

    def counted(it: Loop, done: Index) -> Index:
        return Index.of(it.count) - 1 - done if it.backwards else done

    b = Builder()
    with b.loop(ceil(rows / width)) as band:
        left = b.atom(Index.of(band) * -width + rows)
        with b.loop(b.let(ops.MINIMUM, left, Literal(width, INT))) as lane:
            copy = Rewriter({loop.index: counted(loop, Index.of(band) * width + lane)}, builder=b)
            copy.extend(loop.body[: (at := loop.body.index(across))])
            with b.loop(columns + lag * (width - 1)) as t:
                done = Index.of(t) - Index.of(lane) * lag
                copy.values[across.index], j = counted(across, done), b.atom(done)
                begun = b.let(ops.AT_MOST, Literal(0, INT), j)
                with b.when(b.let(ops.AND, begun, b.let(ops.LESS, j, across.count))):
                    copy.extend(across.body)
            copy.extend(loop.body[at + 1 :])
        lanes = b.block[-1]
    bands = b.block[-1]
    assert isinstance(bands, Loop) and isinstance(lanes, Loop)
    return bands, lanes


def _touches(buffers: set[Buffer]) -> Callable[[Statement], bool]:
    return lambda s: not buffers.isdisjoint([*s.reads(), *s.writes()])


def _lag(down: Loop, across: Loop, carried: set[Buffer]) -> int | None:
    """Return by how many passes each row must trail the one before, if some number will do."""
    inner = {var for s in walk([down]) for var in assigned(s)}
    lag = 1
    for buffer in carried:
        uses = list(filter(_touches({buffer}), walk([across])))
        accesses = [s for s in uses if isinstance(s, (Load, Store))]
        if len(accesses) < len(uses) or len(uses) > tuning.SMALL_BODY:
            return None
        if len({tuple(axis.terms for axis in s.index) for s in accesses}) > 1:
            return None
        moving = [{x for x in axis.terms if x[0] in inner} for axis in accesses[0].index]
        if {(down.index, 1)} not in moving or {(across.index, 1)} not in moving:
            return None
        axes = [(moving.index({(it.index, 1)}), -1 if it.backwards else 1) for it in (down, across)]
        for first, second in product(accesses, accesses):
            # The second meets the first one's place this many rows and columns further on.
            rows, columns = (
                (first.index[k].offset - second.index[k].offset) * sign for k, sign in axes
            )
            if rows > 0 and Store in (type(first), type(second)):
                lag = max(lag, -columns // rows + 1)
    return lag
