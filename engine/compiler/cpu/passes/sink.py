"""Moves a short loop inside a long one, where its passes would each repeat the same slow work.

for k in range(6):                             for i in range(n):
    for i in range(n):                  ->         e = exp(x[i])
        y[i, k] = exp(x[i]) * seed[k]              for k in range(6): y[i, k] = e * seed[k]

So the directions of a Jacobian or a Hessian share the function's own numbers.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.ir.form import Block, Let, Literal, Load, Loop, Program, Statement, walk
from engine.compiler.ir.rewriting import defined, with_blocks
from engine.compiler.passes.cutting import Body
from engine.compiler.passes.dependence import Footprint, sharing


def sink(program: Program) -> Program:
    return replace(program, body=_block(program.body))


def _block(block: Block) -> Block:
    inner = (with_blocks(it, _block) for it in block)
    return [each for it in inner for each in (isinstance(it, Loop) and _swapped(it)) or [it]]


def _swapped(loop: Loop) -> Block | None:
    if not isinstance(loop.count, Literal) or not 1 < loop.count.high <= tuning.LONGEST_SUNK:
        return None
    if not any(isinstance(it, Loop) and it.count.high >= tuning.SHORTEST_HOST for it in loop.body):
        return None
    found = Footprint(loop.body)
    own = {loop.index, *found.written, *map(defined, loop.body)}
    hosts = [it for it in loop.body if _repeats_itself(it, own)]
    if not hosts or found.nests or not sharing(loop, found).independent:
        return None
    body, parts = Body(loop, found.written.keys()), list[Block]()
    for it in body.steps:
        if it in hosts or not parts or parts[-1][0] in hosts:
            parts.append([])
        parts[-1].append(it)
    moves = [part[0] in hosts for part in parts]
    if (cut := body.cut(parts, moves)) is None:
        return None
    block, loops = cut
    for part, is_host in zip(loops, moves, strict=True):
        *before, host = part.body
        if is_host and isinstance(host, Loop):
            part = replace(host, body=[replace(part, body=before + host.body)])
        block.append(part)
    return block


def _repeats_itself(it: Statement, given: Set[object]) -> bool:
    """Say whether much of a long loop's work needs nothing that is a pass's `own`."""
    if not isinstance(it, Loop) or it.count in given or it.count.high < tuning.SHORTEST_HOST:
        return False
    own, same, total = set(given), 0.0, 0.0
    for each in it.body:
        times = costs.passes(each) if isinstance(each, Loop) else 1
        total += times * sum(map(costs.work, walk([each])))
        if isinstance(each, (Let, Load)) and own.isdisjoint([*each.uses(), *each.reads()]):
            same += costs.work(each)
        else:
            own.add(defined(each))
    return same >= max(tuning.SLOW_OP, total / 3) and sharing(it).independent
