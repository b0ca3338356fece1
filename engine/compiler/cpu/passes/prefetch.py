"""Has memory bring the rows of the next step while this one is still multiplying.

for step:                                   for step:
    for r: batch[r] = x[order[step, r]]         for r: batch[r] = x[order[step, r]]
    product                              ->     for r: prefetch x[order[step + 1, r]]
                                                product
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    Let,
    Literal,
    Load,
    Loop,
    Program,
    Statement,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Prefetch, Product
from engine.compiler.ir.rewriting import Rewriter, with_blocks
from engine.compiler.passes.dependence import touched


def prefetch(program: Program) -> Program:
    columns = {x for x in program.externals if len(x.shape) == 2 and OPEN in x.shape}
    if not columns:
        return program
    body = [_steps(it, columns) if isinstance(it, Loop) else it for it in program.body]
    return replace(program, body=body)


def _inside(
    block: Block, loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Yield each statement that is in no branch, with the loops around it."""
    for it in block:
        yield it, loops
        if isinstance(it, Loop) and not it.running:
            yield from _inside(it.body, (*loops, it))


def _steps(steps: Loop, columns: set[Buffer]) -> Statement:
    """Follow the first loop over rows with hints for the next step's, from the same thread."""
    found = list(_inside(steps.body))
    if steps.running or steps.backwards or not any(isinstance(it, Product) for it, _ in found):
        return steps
    for it, loops in found:
        if isinstance(it, Load) and it.buffer in columns and len(loops) > 1:
            *pieces, rows, along = loops
            size = along.count.high * it.buffer.dtype.itemsize
            if it.index[1].stride(along.index) == 1 and size >= tuning.HINT / 2:
                with suppress(KeyError):  # the address depends on what this step computes
                    return _insert(steps, rows, _Ahead(steps, pieces).rows(it, rows, along))
    return steps


def _insert(it: Statement, rows: Loop, after: Block) -> Statement:
    def change(block: Block) -> Block:
        return [x for s in block for x in ([s, *after] if s is rows else [_insert(s, rows, after)])]

    return with_blocks(it, change)


class _Ahead(Rewriter):
    """Computes integers as the next step will."""

    def __init__(self, steps: Loop, pieces: list[Loop]) -> None:
        super().__init__(builder=Builder())
        self.steps, written = steps, touched(steps.body)[1]
        body = list(walk(steps.body))
        self.inner = {getattr(it, "out", None) or getattr(it, "index", None) for it in body}
        self.inner -= {loop.index for loop in pieces}
        self.makers = {
            it.out: it
            for it in body
            if isinstance(it, (Let, Load)) and written.isdisjoint(it.reads())
        }

    def need(self, x: Atom) -> Atom:
        if isinstance(x, Var) and x in self.inner and x not in self.values:
            for used in self.makers[x].uses():
                self.need(used)
            self.statement(self.makers[x])
        return self.atom(x)

    def rows(self, load: Load, rows: Loop, along: Loop) -> Block:
        builder = self.builder
        following = builder.let(ops.ADD, self.steps.index, Literal(1, INT))
        self.values = {self.steps.index: following, along.index: Literal(0, INT)}
        is_due = builder.let(ops.LESS, following, self.steps.count)
        with builder.when(is_due), builder.loop(self.need(rows.count)) as row:
            self.values[rows.index] = row
            for var in load.uses():
                self.need(var)
            builder.add(Prefetch(*self.place(load.buffer, load.index), along.count.high, row))
        return builder.block
