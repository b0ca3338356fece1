"""Has memory bring the rows of the next step while this one is still multiplying.

for step:                                   for step:
    for r: batch[r] = x[order[step, r]]         for r: batch[r] = x[order[step, r]]
    for block: product                   ->     for block: prefetch some of x[order[step + 1, r]]
                                                           product
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from engine import ops
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    Index,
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
    """Pair a loop over rows with the last loop over products that the same threads run."""
    found = list(_inside(steps.body))
    hosts = [loops for it, loops in found if isinstance(it, Product) and loops]
    for it, loops in found if hosts and not steps.running and not steps.backwards else ():
        if isinstance(it, Load) and it.buffer in columns and len(loops) > 1:
            *pieces, _, along = loops
            counts = [loop.count for loop in pieces]
            fitting = [x for x in hosts if [loop.count for loop in x[:-1]] == counts]
            if (
                fitting
                and it.index[1].stride(along.index) == 1
                and fitting[-1][-1].count.high < 256
            ):
                try:
                    block = _Ahead(steps).rows(it, loops, fitting[-1])
                except KeyError:  # the address depends on what this step computes
                    continue
                return _insert(steps, fitting[-1][-1], block)
    return steps


def _insert(it: Statement, host: Loop, first: Block) -> Statement:
    if it is host:
        return replace(host, body=first + host.body)
    return with_blocks(it, lambda block: [_insert(each, host, first) for each in block])


class _Ahead(Rewriter):
    """Computes integers as the next step will."""

    def __init__(self, steps: Loop) -> None:
        super().__init__(builder=Builder())
        self.steps, written = steps, touched(steps.body)[1]
        body = list(walk(steps.body))
        self.inner = {getattr(it, "out", None) or getattr(it, "index", None) for it in body}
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

    def rows(self, load: Load, loops: tuple[Loop, ...], host: tuple[Loop, ...]) -> Block:
        (*pieces, rows, along), (*theirs, blocks), builder = loops, host, self.builder
        following = builder.let(ops.ADD, self.steps.index, Literal(1, INT))
        self.values = {self.steps.index: following, along.index: Literal(0, INT)}
        self.values |= {ours.index: it.index for ours, it in zip(pieces, theirs, strict=True)}
        share = -(-rows.count.high // max(blocks.count.high, 1))
        first = Index.of(blocks.index) * share
        with builder.when(builder.let(ops.LESS, following, self.steps.count)):
            left = builder.atom(Index.of(self.need(rows.count)) - first)
            with builder.loop(builder.let(ops.MINIMUM, left, Literal(share, INT))) as row:
                self.values[rows.index] = first + row
                for var in load.uses():
                    self.need(var)
                builder.add(Prefetch(*self.place(load.buffer, load.index), along.count.high))
        return builder.block
