"""Makes a table, ahead of a loop, of slow functions that only an inner loop's index changes.

                                                for i in range(n): t[i] = cos(0.1 * i)
for row in rows:                         ->     for row in rows:
    for i in range(n): y += cos(0.1 * i)            for i in range(n): y += t[i]
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.cpu.memory import assigned
from engine.compiler.cpu.varying import inside
from engine.compiler.ir.form import (
    Block,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Program,
    Statement,
    Store,
    walk,
)
from engine.compiler.ir.rewriting import clone, with_blocks
from engine.compiler.passes.names import is_built_in


def tabulate(program: Program) -> Program:
    return replace(program, body=_block(program.body)) if _has_slow_loop(program.body) else program


def _block(block: Block) -> Block:
    new: Block = []
    for it in block:
        if isinstance(it, Loop) and costs.passes(it) >= tuning.OFTEN and _has_slow_loop(it.body):
            changing = {x for s in walk([it]) for x in (*assigned(s), *s.writes())}
            it = _looking_up(it, changing, new)
        new.append(with_blocks(it, _block))
    return new


def _has_slow_loop(block: Block) -> bool:
    inner = (s for loop in walk(block) if isinstance(loop, Loop) for s in loop.body)
    return any(isinstance(s, Let) and costs.work(s) >= tuning.WORTH_A_TABLE for s in inner)


def _looking_up(outer: Loop, changing: Set[object], ahead: Block) -> Loop:
    """Return a loop whose inner loops read from tables, and add to `ahead` what fills those."""
    body: Block = []
    for it in outer.body:
        if isinstance(it, Loop):
            it = _looking_up(it, changing, ahead)
            if isinstance(it.count, Literal) and not it.running:
                it = _tabulated(it, changing, ahead) if 0 < it.count.high <= tuning.TABLE else it
        body.append(it)
    return replace(outer, body=body)


def _tabulated(loop: Loop, changing: Set[object], ahead: Block) -> Loop:
    work: dict[object, float] = {loop.index: 0}  # of each number that depends on the index alone
    steady: dict[Statement, Let | Load] = {}
    for s in loop.body:
        is_safe = isinstance(s, Load) and inside(s.buffer, s.index)
        if isinstance(s, (Let, Load)) and (is_safe or (isinstance(s, Let) and is_built_in(s.op))):
            needs = [x for x in (*s.uses(), *s.reads()) if x in changing]
            if all(x in work for x in needs):
                steady[s] = s
                work[s.out] = costs.work(s) + max((work[x] for x in needs), default=0)
    wanted = {x for s in walk(loop.body) if s not in steady for x in s.uses()}
    tables = {
        s.out: Buffer((loop.count.high,), s.out.dtype, "table")
        for s in steady.values()
        if s.out in wanted and work[s.out] >= tuning.WORTH_A_TABLE and s.out.dtype.kind != "i"
    }
    if not tables:
        return loop
    at = (Index.of(loop.index),)
    filling = [*steady, *(Store(table, at, x) for x, table in tables.items())]
    ahead += [*map(New, tables.values()), *clone([Loop(loop.index, loop.count, filling)])]
    loads: dict[Statement, Statement] = {
        s: Load(s.out, tables[s.out], at) for s in steady.values() if s.out in tables
    }
    return replace(loop, body=[loads.get(s, s) for s in loop.body])
