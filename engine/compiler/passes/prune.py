"""Drops all that no result depends on, and stores that are overwritten or never read.

t = exp(x);  c = 1;  c = 2;  y = c    ->    c = 2;  y = c
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from engine.compiler.ir.form import (
    MOST,
    Block,
    Branch,
    Buffer,
    Check,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Pause,
    Program,
    Record,
    Statement,
    Store,
    Sweep,
)
from engine.compiler.ir.rewriting import Place


def prune(program: Program) -> Program:
    pruner = _Pruner()
    pruner.scan(program.body, None)
    pruner.mark([*program.externals, *pruner.roots])
    return replace(program, body=pruner.keep(program.body))


class _Pruner:
    def __init__(self) -> None:
        self.needs: dict[object, list[object]] = defaultdict(list)  # by Var, buffer or statement
        self.roots: list[object] = []
        self.live: set[object] = set()
        self.records: dict[Record, Record] = {}

    def scan(self, block: Block, region: Statement | None) -> set[Buffer]:
        """Note what each thing needs, from the end. Return the buffers that the block reads."""
        needs, read = self.needs, set[Buffer]()
        doomed: dict[Buffer, set[Place]] = {}  # places that are written before they are next read
        ends = type(region) is not Record and not any(type(it) is Pause for it in block)
        own = {it.buffer for it in block if type(it) is New} if ends else ()
        for it in reversed(block):
            if type(it) is Let:
                needs[it.out] = [region, *it.inputs]
            elif type(it) is Load:
                needs[it.out] = [region, it.buffer, *it.uses()]
                read.add(it.buffer)
                doomed.pop(it.buffer, None)
            elif type(it) is Store:
                buffer = it.buffer
                if (buffer in own and buffer not in read) or it.index in doomed.get(buffer, ()):
                    continue
                if it.combine is None:
                    doomed.setdefault(buffer, set()).add(it.index)
                needs[buffer] += [it, region, *it.uses()]
            elif type(it) is New:
                needs[it.buffer].append(region)
            else:
                reads = self._other(it, region)
                read |= reads
                for buffer in list(doomed) if type(it) in (Pause, Record) else reads:
                    doomed.pop(buffer, None)
        return read

    def _other(self, it: Statement, region: Statement | None) -> set[Buffer]:
        needs, reads = self.needs, set(it.reads())
        needs[it] += [region, *it.uses(), *reads, *it.writes()]
        for buffer in it.writes():
            needs[buffer].append(it)
        if isinstance(it, Sweep):
            named = [x for x, _ in (*it.inputs, *it.outputs, *it.taps)]
            needs[it] += [it.record, *named]
            reads.update(x for x in named if isinstance(x, Buffer))
        may_never_end = isinstance(it, Loop) and it.count.high == MOST and it.running
        if may_never_end or isinstance(it, (Check, Pause)):
            self.roots.append(it)
        return reads.union(*[self.scan(inner, it) for inner in it.blocks()])

    def mark(self, queue: list[object]) -> None:
        live, needs = self.live, self.needs
        for thing in queue:
            if type(thing) is not Literal and thing not in live:
                live.add(thing)
                queue += needs.get(thing, ())

    def keep(self, block: Block) -> Block:
        live, kept = self.live, list[Statement]()
        for it in block:
            if type(it) is Let or type(it) is Load:
                if it.out in live:
                    kept.append(it)
            elif (it.buffer if type(it) is New else it) not in live:
                continue
            elif type(it) is Loop:
                kept.append(Loop(it.index, it.count, self.keep(it.body), it.running, it.backwards))
            elif type(it) is Branch:
                kept.append(Branch(it.condition, self.keep(it.then), self.keep(it.otherwise)))
            elif type(it) is Record:
                kept.append(self.records.setdefault(it, Record(self.keep(it.body))))
            elif type(it) is Sweep:
                kept.append(replace(it, record=self.records[it.record]))
            else:
                kept.append(it)
        return kept
