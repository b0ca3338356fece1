"""Lets a sweep that repeats a statement's work stand in for it, where the seed is known ahead.

for i: total += f(x[i])
mean = total / n                      for i: total += f(x[i]); dx[i] += df(x[i]) / n
for i: dx[i] += df(x[i]) / n    ->    mean = total / n
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine import ops
from engine.compiler.ir.form import (
    Block,
    Call,
    Check,
    Loop,
    Pause,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import defined

MOST_TRIED = 16  # the last of a block. Each try reads all that lies between the two.


@dataclass
class Twin:
    """`both` does the work of two runs of statements: `first`, and `second`, which stands later."""

    first: Block
    second: Block
    both: Callable[[], Block]


def merge(block: Block, twins: Sequence[Twin]) -> Block:
    for twin in twins[:MOST_TRIED]:
        if twin.first and twin.second and twin.first[0] in block and twin.second[0] in block:
            block = _merged(block, twin) or block
    return block


def _merged(block: Block, twin: Twin) -> Block | None:
    """What must follow the first now follows both, so the second may not need any of it."""
    start, end = block.index(twin.first[0]), block.index(twin.second[0])
    after, rest = start + len(twin.first), end + len(twin.second)
    if block[start:after] != twin.first or block[end:rest] != twin.second:
        return None
    waiting, second = _Effects(*twin.first), _Effects(*twin.second)
    second.writes.discard(Check)  # the first would have failed in the same way
    later = _Effects()
    early, late = block[:start], []
    for it in block[after:end]:
        effects = _Effects(it)
        if isinstance(it, Pause):
            return None
        if effects.meet(waiting) or effects.meet(later):
            if effects.meet(second):
                return None
            later.include(effects)
            late.append(it)
        else:
            early.append(it)
    return [*early, *twin.both(), *late, *block[rest:]]


class _Effects:
    """The Vars and buffers that statements touch. All that may end the run writes to `Check`."""

    def __init__(self, *statements: Statement) -> None:
        self.reads: set[object] = set()
        self.writes: set[object] = set()
        self.adds: set[object] = set()
        for it in walk(statements):
            self.reads.update([x for x in it.uses() if isinstance(x, Var)], it.reads())
            adds = isinstance(it, Store) and it.combine is ops.ADD
            (self.adds if adds else self.writes).update(it.writes())
            if (out := defined(it)) is not None:
                self.writes.add(out)
            if isinstance(it, (Check, Call)) or (isinstance(it, Loop) and it.running):
                self.writes.add(Check)
            if isinstance(it, Sweep):
                self.reads.add(it.record)
            elif isinstance(it, Record):
                self.writes.add(it)

    def include(self, other: _Effects) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.adds |= other.adds

    def meet(self, other: _Effects) -> bool:
        """Say whether the order of the two matters."""
        return not (
            all(self.writes.isdisjoint(x) for x in (other.reads, other.writes, other.adds))
            and all(self.adds.isdisjoint(x) for x in (other.reads, other.writes))
            and all(self.reads.isdisjoint(x) for x in (other.writes, other.adds))
        )
