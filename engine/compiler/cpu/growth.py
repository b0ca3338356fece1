"""Makes room in growing buffers ahead of each use, and ahead of a whole loop where it can.

for i in range(n):              reserve tape[n - 1]
    tape[i] = x          ->     for i in range(n):
                                    tape[i] = x
"""

from __future__ import annotations

from dataclasses import replace

from engine.compiler.cpu.regions import Reserve
from engine.compiler.ir.form import (
    OPEN,
    Block,
    Branch,
    Buffer,
    Index,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Nest

Need = tuple[Buffer, Index]


def reserve(block: Block) -> Block:
    growing = {
        s.buffer: s.fill is not None
        for s in walk(block)
        if isinstance(s, New) and s.buffer.shape[:1] == (OPEN,)
    }
    return _Growth(growing).block(block, set(), hoist=False)[0] if growing else block


def _last(position: Index, index: Var, count: Index) -> Index:
    return position.replace({index: count - 1 if position.stride(index) > 0 else Index()})


class _Growth:
    def __init__(self, filled: dict[Buffer, bool]) -> None:
        self.filled = filled

    def block(self, block: Block, indices: set[Var], hoist: bool) -> tuple[Block, list[Need]]:
        """Return the block, and what it leaves for its region to reserve: positions that depend
        on nothing but the `indices` of loops and the counts of inner ones."""
        result: Block = []
        inner: set[Var | Buffer | None] = set()
        hoisted: dict[Need, None] = {}
        for old in block:
            s, needs = self.statement(old, indices)
            for buffer, last in dict.fromkeys(needs):
                known = all(var in indices and var not in inner for var, _ in last.terms)
                if hoist and known and buffer not in inner:
                    hoisted[buffer, last] = None
                else:
                    result.append(Reserve(buffer, last))
            result.append(s)
            inner.add(s.buffer if isinstance(s, New) else getattr(s, "out", None))
        return result, list(hoisted)

    def statement(self, s: Statement, indices: set[Var]) -> tuple[Statement, list[Need]]:
        if isinstance(s, (Load, Store)):
            # Without a fill, only what was stored can be loaded.
            needed = s.buffer in self.filled and (isinstance(s, Store) or self.filled[s.buffer])
            return s, [(s.buffer, s.index[0])] if needed else []
        if isinstance(s, Nest):
            needs = [(x.buffer, x.index[0]) for x in (s.out, *s.sources) if x.buffer in self.filled]
            for index, n in s.axes:
                needs = [(buffer, _last(at, index, Index.of(n))) for buffer, at in needs]
            return s, needs
        if isinstance(s, Branch):
            (then, a), (otherwise, b) = (self.block(side, indices, True) for side in s.blocks())
            return Branch(s.condition, then, otherwise), a + b
        if isinstance(s, Loop):
            count = Index.of(s.count)
            indices.update([s.index], (var for var, _ in count.terms))
            body, needs = self.block(s.body, indices, hoist=s.running is None)
            return replace(s, body=body), [(it, _last(at, s.index, count)) for it, at in needs]
        return s, []
