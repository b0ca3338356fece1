"""Replaces each Record and its Sweeps by plain statements, the innermost first.

record: y = x * x              ->    y = x * x
sweep: dx += dy by y                 dx += dy * x + dy * x
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Let,
    Literal,
    Loop,
    Pause,
    Program,
    Record,
    Statement,
    Sweep,
    walk,
)
from engine.compiler.ir.rewriting import Rewriter, with_blocks
from engine.compiler.passes.careful import is_watch
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.differentiate.backward import Backward
from engine.compiler.passes.differentiate.forward import Forward
from engine.compiler.passes.differentiate.merging import Twin, merge
from engine.compiler.passes.differentiate.rules import only_scales
from engine.compiler.passes.products import product_stores


def differentiate(program: Program, careful: bool, tidy: Callable[[Program], Program]) -> Program:
    """`tidy` runs between one order of derivative and the next."""
    for order in count():
        if not any(type(it) is Record for it in walk(program.body)):
            break
        program = tidy(program) if order else program
        program = replace(program, body=_Expander(program, careful).block(program.body))
    return program


class _Expander(Rewriter):
    """Differentiates the Records that hold no other derivative."""

    def __init__(self, program: Program, careful: bool) -> None:
        super().__init__(fresh=False)
        self.careful, self.externals = careful, program.externals
        self.sweeps: dict[Record, list[Sweep]] = defaultdict(list)
        self.order: list[Statement] = []
        self.spans: dict[Statement, range] = {}
        self.loops: dict[Statement, list[Loop]] = {}
        self._index(program.body, [])
        self.ways: dict[tuple[Record, bool], Forward | Backward] = {}
        self.twins: list[Twin] = []

    def _index(self, block: Block, loops: list[Loop]) -> None:
        for it in block:
            start = len(self.order)
            self.order.append(it)
            for inner in it.blocks():
                self._index(inner, [*loops, it] if isinstance(it, Loop) else loops)
            if it.blocks() or isinstance(it, Sweep):
                self.spans[it], self.loops[it] = range(start, len(self.order)), loops
            if isinstance(it, Sweep):
                self.sweeps[it.record].append(it)

    def _later(self, record: Record) -> set[Buffer]:
        """Return the buffers that may change between a Record's end and a Sweep's."""
        depth = len(self.loops[record])
        end = max(self.spans[[*self.loops[it], it][depth]].stop for it in self.sweeps[record])
        start = self.spans[record].stop
        if any(type(it) is Pause for it in self.order[start:end]):  # all the rest may run again
            end = len(self.order)
        return {b for it in self.order[start:end] for b in it.writes()}

    def _holds_derivatives(self, it: Statement) -> bool:
        span = self.spans[it]
        return any(type(x) in (Record, Sweep) for x in self.order[span.start + 1 : span.stop])

    def block(self, block: Sequence[Statement]) -> Block:
        outer, self.twins = self.twins, []
        merged = merge(super().block(block), self.twins)
        self.twins = outer
        return merged

    def statement(self, old: Statement) -> None:
        if old.blocks() and self._holds_derivatives(old):
            super().statement(old)
        elif isinstance(old, Record):
            self._record(old)
        elif not isinstance(old, Sweep):
            self.builder.add(old)
        elif way := self.ways.get((old.record, old.forward)):
            twins = way.sweep(self.builder, old)
            self.twins += twins if len(self.sweeps[old.record]) == 1 else []
        else:
            super().statement(old)

    def _only_swept(self, record: Record) -> bool:
        """Say whether nothing but its Sweeps uses what a Record computes."""
        span, inside = self.spans[record], Footprint(record.body)
        made = {*inside.inner, *inside.written}
        rest = self.order[: span.start] + self.order[span.stop :]
        used = [x for it in rest for x in (*it.uses(), *it.reads())]
        others = (it for it in rest if isinstance(it, Sweep) and it.record is not record)
        used += [x for it in others for x, _ in it.outputs]
        return made.isdisjoint(self.externals) and made.isdisjoint(used)

    def _is_worth_keeping(self, record: Record) -> bool:
        """Say whether it multiplies matrices that many forward Sweeps would multiply again."""
        loops = [x for it in self.sweeps[record] for x in self.loops[it][len(self.loops[record]) :]]
        is_often = any(loop.count.high >= tuning.MANY_DIRECTIONS for loop in loops)
        return is_often and bool(product_stores(record.body))

    def _record(self, record: Record) -> None:
        body, sweeps = _counting_up(record.body), self.sweeps[record]
        later = self._later(record) if sweeps else set()
        careful = self.careful or not only_scales(body, sweeps)
        reuses = all(it.forward for it in sweeps) and self._is_worth_keeping(record)
        if any(it.forward for it in sweeps):
            again = _unwatched(body) if reuses else body
            forward = self.ways[record, True] = Forward(again, later, careful, reuses)
            self.builder.block += forward.before
        if back := [it for it in sweeps if not it.forward]:
            backward = self.ways[record, False] = Backward(body, back, later, careful)
            body = backward.forward
        elif not reuses and any(map(is_watch, walk(body))) and self._only_swept(record):
            body = _unwatched(body)
        self.builder.block += body


def _counting_up(block: Block) -> Block:
    """Have every loop that may stop early count up, so that the passes it made start at 0."""
    if not any(type(it) is Loop and it.running and it.backwards for it in walk(block)):
        return block
    builder = Builder()
    for it in block:
        it = with_blocks(it, _counting_up)
        if isinstance(it, Loop) and it.running and it.backwards:
            with builder.loop(it.count, it.running) as index:
                last = builder.let(ops.SUB, it.count, Literal(1, INT))
                builder.block += [Let(it.index, ops.SUB, (last, index)), *it.body]
        else:
            builder.add(it)
    return builder.block


def _unwatched(block: Block) -> Block:
    """Leave the look for NaN to the Record or its Sweeps, lest it keep a whole gradient alive."""
    return [with_blocks(it, _unwatched) for it in block if not is_watch(it)]
