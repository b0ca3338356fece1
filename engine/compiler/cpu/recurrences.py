"""Takes slow functions out of a recurrence, so that they can run in lanes a strip at a time.

for i: x = f(x, cos(i))           for each strip: for i: before[i] = cos(i)
       total += log(x)      ->                    for i: after[i] = x = f(x, before[i])
                                                  for i: total += log(after[i])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from math import inf

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.cpu.varying import inside
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Check,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import Rewriter, defined
from engine.compiler.passes.dependence import sharing


def unburden(loop: Loop) -> Block | None:
    """Return loops that do the same, unless there is nothing to gain."""
    body = loop.body
    if loop.running or costs.passes(loop) < tuning.SHORTEST_STRIP or not any(map(_is_slow, body)):
        return None
    makers = {out: s for s in body if (out := defined(s))}

    def without(elsewhere: Set[object]) -> dict[Var, Statement]:
        return {out: s for out, s in makers.items() if out not in elsewhere}

    clocks = _clocks(loop, makers)
    free = _free(loop, clocks.keys())
    ticks = {s.out for s in body if isinstance(s, Load) and s.buffer in clocks}
    ahead = _needed([s for s in free if _is_slow(s)], without(ticks))
    first = _needed([s for touches in clocks.values() for s in touches], makers)
    given = ticks | {s.out for s in ahead if isinstance(s, Let) and _is_slow(s)}

    totals = sharing(loop).totals
    effects = [s for s in body if not isinstance(s, (Let, Load)) and s not in first]
    sinks = {s for s in effects if isinstance(s, Store) and s.buffer in totals and not s.index}
    core = _needed([s for s in effects if s not in sinks], makers)
    slow: set[object] = set()  # what only the totals need, and a slow function leads to
    for out, s in without(given).items():
        if isinstance(s, Let) and s not in core and (_is_slow(s) or not slow.isdisjoint(s.uses())):
            slow.add(out)
    after = _needed([s for s in sinks if s.value in slow], without(makers.keys() - slow))
    if not ahead and not after:
        return None
    used = {x for s in after for x in s.uses()}
    roots = [s for out, s in without(slow | given).items() if out in used]
    middle = _needed([*roots, *(s for s in effects if s not in after)], without(given))
    return _in_strips(loop, [[s for s in body if s in it] for it in (first, ahead, middle, after)])


def _clocks(loop: Loop, makers: dict[Var, Statement]) -> dict[Buffer, Block]:
    """Find the cells like `t` in `t += dt`, which can run on ahead. Give their loads and stores."""
    touches: dict[Buffer, Block] = defaultdict(list)
    for s in walk(loop.body):
        for buffer in (*s.reads(), *s.writes()):
            touches[buffer].append(s)
    found, top = {}, set(loop.body)
    for cell, uses in touches.items():
        if not cell.shape and {*map(type, uses)} == {Load, Store} and top.issuperset(uses):
            rest = _needed(uses, makers, most=tuning.LONGEST_CLOCK) - {*uses}
            quick = all(isinstance(s, Let) and not _is_slow(s) for s in rest)
            if quick and len(rest) + len(uses) <= tuning.LONGEST_CLOCK:
                found[cell] = uses
    return found


def _is_slow(s: Statement) -> bool:
    return isinstance(s, Let) and costs.work(s) >= tuning.SLOW_OP


def _free(loop: Loop, clocks: Set[Buffer]) -> set[Statement]:
    """Return the statements that need nothing from earlier passes, nor any Check of this one."""
    written = {buffer for s in walk(loop.body) for buffer in s.writes()} - clocks
    inner: set[object] = set()
    tied: set[object] = set()
    free: set[Statement] = set()
    checks = any(isinstance(s, Check) for s in walk(loop.body))
    for s in loop.body:
        if isinstance(s, Load) and checks and not inner.isdisjoint(s.uses()):
            possible = inside(s.buffer, s.index)
        else:
            possible = isinstance(s, (Let, Load))
        if possible and written.isdisjoint(s.reads()) and tied.isdisjoint(s.uses()):
            free.add(s)
        else:
            tied.add(defined(s))
        inner.add(defined(s))
    return free


def _needed(
    roots: Iterable[Statement], makers: dict[Var, Statement], most: float = inf
) -> set[Statement]:
    found = set(roots)
    waiting = list(found)
    while waiting and len(found) <= most:
        used = (x for s in walk([waiting.pop()]) for x in s.uses() if isinstance(x, Var))
        new = {makers[x] for x in used if x in makers} - found
        found |= new
        waiting += new
    return found


def _in_strips(loop: Loop, stages: list[Block]) -> Block:
    """Run each stage through a strip of passes, with buffers for what a later stage needs."""
    b, length = Builder(), Literal(min(tuning.STRIP, loop.count.high), INT)
    count = b.let(ops.MAXIMUM, loop.count, Literal(0, INT))
    strips = b.let(integers.QUOTIENT, b.atom(Index.of(count) - 1), length)
    made = [{defined(s) for s in stage} for stage in stages]
    inner = {defined(s) for s in loop.body}
    wanted = [
        [
            x
            for s in walk(stage)
            for x in s.uses()
            if isinstance(x, Var) and x in inner and x not in own
        ]
        for stage, own in zip(stages, made, strict=True)
    ]
    with b.loop(b.atom(Index.of(strips) + 1), backwards=loop.backwards) as strip:
        start = Index.of(strip) * length.high
        passes = b.let(ops.MINIMUM, b.atom(Index.of(count) - start), length)
        handed: dict[Var, Buffer] = {}
        for var in dict.fromkeys(x for needs in wanted for x in needs):
            handed[var] = b.new([length.high], var.dtype)
        for stage, needs in zip(stages, wanted, strict=True):
            if not stage:
                continue
            with b.loop(passes, backwards=loop.backwards) as i:
                copy = Rewriter({loop.index: start + i}, builder=b)
                for var in dict.fromkeys(needs):
                    b.add(Load(copy.define(var), handed[var], (Index.of(i),)))
                for s in stage:
                    copy.statement(s)
                    if (out := defined(s)) in handed:
                        assert out
                        b.store(handed[out], [i], copy.atom(out))
    return b.block
