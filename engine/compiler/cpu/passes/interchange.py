"""Orders the loops of a nest as its buffers lie in memory, the largest steps outermost.

for j: for i: b[i, j] = a[i, j]    ->    for i: for j: b[i, j] = a[i, j]
"""

from __future__ import annotations

from dataclasses import replace
from math import log2

from engine.compiler.ir.form import Block, Index, Loop, Program, Statement
from engine.compiler.ir.products import Access, around
from engine.compiler.ir.rewriting import with_blocks
from engine.compiler.passes.dependence import Footprint


def interchange(program: Program) -> Program:
    return replace(program, body=_block(program.body))


def _block(block: Block) -> Block:
    return [_statement(it) for it in block]


def _statement(it: Statement) -> Statement:
    loops: list[Loop] = []
    body = [it]
    while len(body) == 1 and isinstance(loop := body[0], Loop) and not loop.running:
        if any(loop.count is outer.index for outer in loops):
            break
        loops.append(loop)
        body = loop.body
    if len(loops) < 2 or any(isinstance(each, Loop) for each in body):
        return with_blocks(it, _block)
    found = Footprint(body)
    if found.nests or found.checks or not _any_order(loops, found):
        return with_blocks(it, _block)
    accesses = [Access(x, touch.place) for x, touches in found.touches.items() for touch in touches]

    def reach(loop: Loop) -> float:
        steps = [abs(step) for access in accesses if (step := access.stride(loop.index))]
        return sum(map(log2, steps)) / len(steps) if steps else 0.5

    loops.sort(key=reach, reverse=True)
    return around(tuple((loop.index, loop.count) for loop in loops), body)[0]


def _any_order(loops: list[Loop], body: Footprint) -> bool:
    """Say whether each pass either adds to totals, or has places of its own."""
    own = {Index.of(loop.index) for loop in loops}
    for buffer in body.written.keys() - body.private:
        places = {touch.place for touch in body.touches[buffer]}
        if not body.combine(buffer) and (
            buffer in body.whole or len(places) > 1 or not own.issubset(places.pop())
        ):
            return False
    return True
