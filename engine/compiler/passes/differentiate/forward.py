"""The forward derivative: run the body again, with a tangent beside each number.

y = x * w    ->    y = x * w;  dy = dx * w + dw * x
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial, reduce

from engine import ops
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import (
    Atom,
    Block,
    Buffer,
    Call,
    Check,
    Let,
    Load,
    New,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import Rewriter
from engine.compiler.passes.careful import is_watch
from engine.compiler.passes.dependence import touched
from engine.compiler.passes.differentiate.merging import Twin
from engine.compiler.passes.differentiate.rules import active, nothing, shares


def like(builder: Builder, buffer: Buffer, fill: float | None = -0.0) -> Buffer:
    return builder.new(buffer.shape, buffer.dtype, fill, f"d{buffer.name}")


class Forward:
    """`before` keeps what the body finds, where that changes before a Sweep comes to it.

    If it `reuses`, each Sweep reads the Record's arrays once they are finished, not its own.
    """

    def __init__(self, body: Block, later: set[Buffer], careful: bool, reuses: bool) -> None:
        self.body, self.careful = body, careful
        self.finished: dict[Statement, list[Buffer]] = defaultdict(list)
        if reuses:
            inner = {x.buffer for it in body for x in list(walk([it]))[1:] if isinstance(x, New)}
            last = {buffer: it for it in body for buffer in touched([it])[1] - inner - later}
            for buffer, it in last.items():
                self.finished[it].append(buffer)
        reads, writes = touched(body)
        own = {it.buffer for it in walk(body) if isinstance(it, New)}
        named = dict.fromkeys(b for it in walk(body) for b in (*it.reads(), *it.writes()))
        self.changed = [b for b in named if b in writes and b not in own]
        builder = Builder()
        lost = (reads - own) & (writes | later)
        self.saved = {b: like(builder, b, None) for b in named if b in lost}
        for buffer, copy in self.saved.items():
            builder.copy(copy, buffer)
        self.before = builder.block

    def sweep(self, builder: Builder, sweep: Sweep) -> list[Twin]:
        """Write one forward pass, on copies of what the body changes."""
        flowing = active(self.body, dict(sweep.inputs), dict(sweep.outputs))
        start, buffers = len(builder.block), dict(self.saved)
        for buffer in self.changed:
            buffers[buffer] = like(builder, buffer, None)
            if buffer in self.saved:
                builder.copy(buffers[buffer], self.saved[buffer])
        self._write(_Tangents(builder, buffers, flowing, self.careful, again=True), sweep)

        def both() -> Block:
            writer = _Tangents(Builder(), {}, flowing, self.careful, again=False)
            self._write(writer, sweep)
            return writer.builder.block

        return [Twin(self.body, builder.block[start:], both)]

    def _write(self, writer: _Tangents, sweep: Sweep) -> None:
        builder, flowing = writer.builder, writer.flowing
        for buffer in self.changed:
            writer.shadows[buffer] = like(builder, buffer)
        named = Counter(buffer for buffer, _ in sweep.inputs)
        for buffer, tangent in sweep.inputs:
            if named[buffer] > 1 and buffer not in writer.shadows:
                writer.shadows[buffer] = like(builder, buffer)
            if buffer in writer.shadows:
                builder.copy(writer.shadows[buffer], tangent, ops.ADD)
            writer.shadows.setdefault(buffer, tangent)
        for it in self.body:
            writer.statement(it)
            writer.buffers.update({buffer: buffer for buffer in self.finished.get(it, ())})
        for buffer, target in sweep.outputs:
            if buffer in flowing:
                builder.copy(target, writer.shadows[buffer], ops.ADD)


class _Tangents(Rewriter):
    def __init__(
        self,
        builder: Builder,
        buffers: dict[Buffer, Buffer],
        flowing: set[Var | Buffer],
        careful: bool,
        again: bool,
    ) -> None:
        super().__init__(buffers=buffers, fresh=again, builder=builder)
        self.flowing, self.careful = flowing, careful
        self.shadows: dict[Buffer, Buffer] = {}
        self.tangents: dict[Atom, Atom] = {}

    def statement(self, old: Statement) -> None:
        builder = self.builder
        if self.fresh and type(old) is Check and old.out is None and not is_watch(old):
            return  # the Record has passed it
        super().statement(old)
        new = builder.block[-1]
        if type(old) is Let and old.out in self.flowing:
            assert isinstance(new, Let)
            given = [(k, self.tangents[x]) for k, x in enumerate(old.inputs) if x in self.tangents]
            found = [share for k, t in given for share in self._scaled(new, k, t)]
            shares = [nothing(old.out.dtype), *found]
            self.tangents[old.out] = reduce(partial(builder.let, ops.ADD), shares)
        elif type(old) is Load and old.out in self.flowing:
            assert isinstance(new, Load)
            self.tangents[old.out] = builder.load(self.shadows[old.buffer], new.index)
        elif type(old) is Store and old.buffer in self.flowing:
            assert isinstance(new, Store)
            shadow, none = self.shadows[old.buffer], nothing(old.buffer.dtype)
            if old.combine in (None, ops.ADD):
                builder.store(shadow, new.index, self.tangents.get(old.value, none), old.combine)
            else:
                builder.store(shadow, new.index, none)
        elif type(old) is New and old.buffer in self.flowing:
            self.shadows[old.buffer] = like(builder, old.buffer, None if old.fill is None else -0.0)
        elif type(old) is Call and not self.flowing.isdisjoint(old.outputs):
            assert isinstance(new, Call)
            self._call(old, new)

    def _scaled(self, let: Let, k: int, tangent: Atom) -> Iterator[Atom]:
        """A rule scales a gradient by a slope, so it scales a tangent just as well."""
        builder, dtype = self.builder, let.out.dtype
        for share in shares(
            builder, let, builder.convert(tangent, dtype), [k], self.careful
        ).values():
            if self.careful and let.op.gate is None:
                # Where relu drops even a NaN, no later slope would have come back through it.
                probe = shares(builder, let, literal(math.nan, dtype), [k], careful=False)[k]
                drops = builder.let(ops.EQUAL, probe, probe)
                share = builder.let(ops.WHERE, drops, nothing(dtype), share)
            yield share

    def _call(self, old: Call, new: Call) -> None:
        """Its transpose is linear in the seeds, so the transpose of that is what is wanted."""
        builder, shadows = self.builder, self.shadows
        pairs = [(like(builder, x, 0.0), like(builder, x)) for x in old.outputs]
        if old.transpose:
            body, gradients = old.transpose(new.inputs, new.outputs, [seed for seed, _ in pairs])
            found = zip(gradients, old.inputs, strict=True)
            outputs = [(g, shadows[x]) for g, x in found if g and x in self.flowing]
            builder.add(record := Record(body))
            builder.add(Sweep(record, pairs, outputs))
        for x, (_, tangent) in zip(old.outputs, pairs, strict=True):
            if x in self.flowing:
                builder.copy(shadows[x], tangent)
