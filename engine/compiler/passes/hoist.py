"""Moves out of a loop the statements, and the buffers they fill, that every pass would repeat.

for r: t = transpose(w); y[r] = x[r] @ t    ->    t = transpose(w); for r: y[r] = x[r] @ t
"""

from __future__ import annotations

from dataclasses import replace

from engine.compiler.ir.form import (
    OPEN,
    Block,
    Buffer,
    Let,
    Loop,
    New,
    Program,
    Record,
    Statement,
    Sweep,
    Var,
    walk,
)
from engine.compiler.ir.rewriting import defined, in_every_block
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.names import is_built_in


def hoist_arrays(program: Program) -> Program:
    """Make once, ahead of each loop, the arrays that all its passes would make alike."""

    def block(old: Block) -> Block:
        new: Block = []
        for it in old:
            if isinstance(it, Loop) and _may_repeat_itself(it):
                ahead, it = hoist(it)
                new += ahead
            new.append(it)
        return new

    return replace(program, body=in_every_block(program.body, block))


def _may_repeat_itself(loop: Loop) -> bool:
    """Say whether a loop makes arrays, and holds no derivative and no rule of the user's."""
    return any(isinstance(it, New) and it.buffer.shape for it in loop.body) and not any(
        isinstance(it, (Record, Sweep)) or (isinstance(it, Let) and not is_built_in(it.op))
        for it in walk(loop.body)
    )


def hoist(loop: Loop) -> tuple[Block, Loop]:
    """Return what can run once ahead of `loop`, and the loop without it."""
    steps = [(it, Footprint([it])) for it in loop.body if not isinstance(it, New)]
    private = {it.buffer for it in loop.body if isinstance(it, New)}
    last_write = {
        buffer: at
        for at, (_, found) in enumerate(steps)
        for buffer in found.written.keys() - found.private
    }
    needs = [found.needs() for _, found in steps]
    varying: set[Var | Buffer | Statement] = {loop.index, *(last_write.keys() - private)}
    is_sure = loop.count.low > 0 and not loop.running
    checked = False  # after which a `while` or LAPACK may rely on the check
    for it, found in steps:
        if found.checks or (checked and found.whole) or not (is_sure or _safe(found)):
            varying.add(it)
        checked |= found.checks
    known = -1
    while known < len(varying):
        known = len(varying)
        for at, (it, found) in enumerate(steps):
            if it in varying or not varying.isdisjoint([*needs[at], *found.touches]):
                varying.add(it)
                varying.update(b for b in found.touches if last_write.get(b, -1) >= at)
                if (out := defined(it)) is not None:
                    varying.add(out)
    ahead: Block = []
    body: Block = []
    for it in loop.body:
        (body if (it.buffer if isinstance(it, New) else it) in varying else ahead).append(it)
    return ahead, replace(loop, body=body)


def _safe(found: Footprint) -> bool:
    """Say whether it does no harm to run something that the loop might not have run at all."""
    return not found.whole and all(
        length != OPEN and position.low >= 0 and position.high < length
        for buffer, touches in found.touches.items()
        for touch in touches
        for position, length in zip(touch.place, buffer.shape, strict=True)
    )
