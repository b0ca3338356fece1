"""Makes a Call once, where a block would repeat it on the same arrays.

a = factor(m);  b = factor(m)    ->    a = factor(m);  b[:] = a
"""

from __future__ import annotations

from dataclasses import replace

from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import Block, Call, Pause, Program, walk
from engine.compiler.ir.rewriting import with_blocks
from engine.compiler.passes.dependence import touched


def share_calls(program: Program) -> Program:
    if not any(isinstance(it, Call) for it in walk(program.body)):
        return program
    return replace(program, body=_block(program.body))


def _block(block: Block) -> Block:
    builder, made = Builder(), list[Call]()  # those whose inputs and outputs are as they left them
    for it in block:
        written = touched([it])[1]
        made = [x for x in made if written.isdisjoint(x.inputs + x.outputs)]
        if not isinstance(it, Call):
            builder.add(with_blocks(it, _block))
            made = [] if isinstance(it, Pause) else made
        elif same := [x for x in made if (x.function, x.inputs) == (it.function, it.inputs)]:
            for target, source in zip(it.outputs, same[0].outputs, strict=True):
                builder.copy(target, source)
        else:
            builder.add(it)
            made += [it] * written.isdisjoint(it.inputs)
    return builder.block
