"""Tells no gradient from a gradient of zero, at no cost to programs where it makes no difference.

`y = sqrt(x); return y if x > 0 else 0` has the slope 0 at x < 0. Ordinary derivative code sends y
a zero there, multiplies it by sqrt's slope, and gets NaN. So each Sweep's results are checked, and
a NaN has the call run again in a careful version, where -0.0 means no gradient and skips each rule.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import dropwhile

from engine import ops
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import (
    OPEN,
    Block,
    Buffer,
    Call,
    Check,
    DType,
    Loop,
    New,
    Program,
    Record,
    Statement,
    Sweep,
    walk,
)
from engine.compiler.ir.rewriting import with_blocks
from engine.compiler.passes.dependence import sharing, touched


class Careful(Exception):
    """A derivative came out as NaN, so the program must run again in its careful version."""


def is_watch(it: Statement) -> bool:
    return isinstance(it, Check) and it.error is Careful


def watch_for_nan(program: Program) -> Program:
    """Check what each Sweep fills, after any loop that only goes on adding to it."""
    if not any(isinstance(it, Sweep) for it in walk(program.body)):
        return program
    return replace(program, body=_Watcher().block(program.body, None, None)[0])


Sums = dict[DType, Buffer]  # A sum is the quickest thing that a NaN shows in.


class _Watcher:
    def __init__(self) -> None:
        self.records: dict[Record, Record] = {}

    def block(
        self, block: Block, read: set[Buffer] | None, later: Sums | None
    ) -> tuple[Block, list[Buffer]]:
        """Return the buffers, too, that are left to check: those from outside and not `read`.

        The others go into the sums that are checked `later`, if there are such.
        """
        builder, left = Builder(), list[Buffer]()
        own = {it.buffer for it in block if isinstance(it, New)}
        for it in block:
            filled: list[Buffer] = []
            sums = {} if later is None else later
            if isinstance(it, Sweep):
                filled = list(it.writes())
                it = replace(it, record=self.records.get(it.record, it.record))
            elif it.blocks() and any(isinstance(each, Sweep) for each in walk([it])):
                waits = isinstance(it, Loop) and _can_wait(it)
                it, filled = self._region(it, sums if waits else None)
            else:
                builder.add(it)
                continue
            with builder.into([it]) as checked:
                for buffer in dict.fromkeys(filled):
                    if read is not None and buffer not in read and buffer not in own:
                        left.append(buffer)
                    elif buffer.dtype.kind == "f" and OPEN not in buffer.shape:
                        total = sums.setdefault(buffer.dtype, Buffer((), buffer.dtype, "any_nan"))
                        with builder.nest(buffer.shape) as index:
                            builder.store(total, (), builder.load(buffer, index), ops.ADD)
            due = list(sums.values()) if later is None else []
            builder.block += [*(New(total, literal(-0.0, total.dtype)) for total in due), *checked]
            for x in map(builder.load, due):
                builder.add(Check(builder.let(ops.EQUAL, x, x), Careful))
        return builder.block, left

    def _region(self, it: Statement, later: Sums | None) -> tuple[Statement, list[Buffer]]:
        read, left = touched([it])[0], list[Buffer]()

        def watched(block: Block) -> Block:
            new, buffers = self.block(block, read, later)
            left.extend(buffers)
            return new

        if isinstance(it, Record):
            return self.records.setdefault(it, Record(watched(it.body))), left
        return with_blocks(it, watched), left


def _can_wait(loop: Loop) -> bool:
    """Say whether a false NaN could neither fail nor hang a loop, outside what comes before it."""
    after = dropwhile(lambda it: not any(type(x) is Sweep for x in walk([it])), loop.body)
    risks = (isinstance(it, (Check, Call)) or getattr(it, "running", 0) for it in walk(list(after)))
    return not any(risks) and sharing(loop).independent
