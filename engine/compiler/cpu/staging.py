"""Copies each pass's row of a shared buffer to a private one, where the lanes lie side by side.

for r: for j: for k: f(x[r, j], x[r, k])    ->    for r: row = x[r]
                                                         for j: for k: f(row[j], row[k])
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import product
from math import prod
from operator import itemgetter

from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.cpu.memory import assigned
from engine.compiler.cpu.regions import Turn
from engine.compiler.cpu.varying import flat
from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Index,
    Literal,
    Load,
    Loop,
    New,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import View, clone


def staged(loop: Loop) -> Loop:
    """Return an independent loop with copies of the rows that it uses much of."""
    inner: set[object] = {var for s in walk(loop.body) for var in assigned(s)}
    rows: dict[Buffer, set[tuple[Index, ...]]] = defaultdict(set)
    times: dict[Buffer, float] = defaultdict(float)
    certain: set[Buffer] = set()  # so that the row exists
    written: set[Buffer] = set()
    needed: set[Buffer] = set()  # as they were before the pass
    places: dict[Buffer, list[tuple[Index, ...]]] = defaultdict(list)  # that every pass stores to
    counters: set[Var] = set()
    barred: set[Buffer] = set()

    def visit(block: Block, passes: float, surely: bool) -> None:
        for s in block:
            if isinstance(s, (Load, Store)):
                own = [k + 1 for k, axis in enumerate(s.index) if axis.stride(loop.index)]
                rows[s.buffer].add(s.index[: max(own, default=0)])
                times[s.buffer] += passes
                certain.update([s.buffer] * surely)
                written.update(s.writes())
                moving = {var for axis in s.index[max(own, default=0) :] for var, _ in axis.terms}
                if isinstance(s, Store) and surely and moving <= counters:
                    places[s.buffer].append(s.index)
                if isinstance(s, Load) or s.combine:
                    needed.add(s.buffer)
            elif isinstance(s, Loop):
                counters.update([s.index] * (s.count == Literal(s.index.high + 1, INT)))
                visit(
                    s.body, passes * costs.passes(s), surely and s.count.low > 0 and not s.running
                )
            else:
                barred.update(s.reads(), s.writes())
                for side in s.blocks():
                    visit(side, passes / 2, False)

    visit(loop.body, 1, True)
    before: Block = []
    after: Block = []
    views: dict[Buffer, View] = {}
    for buffer in [buffer for buffer in rows if buffer in certain and buffer not in barred]:
        row, *others = rows[buffer]
        shape = buffer.shape[len(row) :]
        if others or not row or any(var in inner for axis in row for var, _ in axis.terms):
            continue
        size = prod(shape)
        if size > tuning.LONGEST_ROW:
            continue
        if buffer in written and not _covers([at[len(row) :] for at in places[buffer]], shape):
            continue  # the rest of the row may be another thread's
        step = flat(buffer, [*row, *(Index() for _ in shape)]).stride(loop.index)
        is_short = step == size <= tuning.SHORT_ROW and buffer.dtype.kind == "f"
        enough = size / 2 if is_short else max(size, tuning.FEWEST_GATHERS)
        if size > 1 and times[buffer] >= enough:
            copy = Buffer(shape, buffer.dtype)
            views[buffer] = View(copy, itemgetter(slice(len(row), None)))
            before.append(New(copy))
            before += [Turn(copy, buffer, row, is_short)] * (buffer in needed)
            after += [Turn(copy, buffer, row, is_short, back=True)] * (buffer in written)
    if not views:
        return loop
    return replace(loop, body=before + clone(loop.body, buffers=views, fresh=False) + after)


def _covers(places: list[tuple[Index, ...]], shape: tuple[int, ...]) -> bool:
    """Say whether places, with every value of the counters in them, leave none of a row out."""
    row, found = Buffer(shape, INT), set[int]()
    for place in places:
        position = flat(row, place)
        steps = [range(0, stride * (var.high + 1), stride) for var, stride in position.terms]
        if prod(map(len, steps)) <= prod(shape):
            found.update(position.offset + sum(moves) for moves in product(*steps))
    return found == set(range(prod(shape)))
