"""Says which statements of a block can reach the same memory, and in what order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import inf

from engine.compiler.ir.builder import as_sum
from engine.compiler.ir.form import (
    LEAST,
    Block,
    Buffer,
    Index,
    Let,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
)
from engine.compiler.passes.dependence import Footprint, apart

MOST_COMPARED = 24  # writes to one buffer. With more, comparing all pairs would take too long.


class Overwrites:
    """Knows that `x[t + 1] = f(x[t])` overwrites nothing, and that `x[t] = f(x[t + 1])` does."""

    def __init__(self, block: Block) -> None:
        self.order: dict[Statement, int] = {}
        self.loops: dict[Statement, tuple[Loop, ...]] = {}  # around each, the outermost first
        self.depths: dict[Buffer, int] = {}  # how many loops are around its New
        self.writers: dict[Buffer, list[Statement]] = defaultdict(list)  # all but its New
        self.counts: dict[Var, Index] = {}  # by the index of each loop
        self._sums: dict[Var, Index] = {}  # integers that are sums of others
        self._inner: dict[Loop, set[Var]] = {}
        self._visit(block, ())

    def _visit(self, block: Block, loops: tuple[Loop, ...]) -> None:
        for it in block:
            self.order[it], self.loops[it] = len(self.order), loops
            if isinstance(it, New):
                self.depths[it.buffer] = len(loops)
                continue
            if isinstance(it, Loop):
                self.counts[it.index] = Index.of(it.count).replace(self._sums)
            elif isinstance(it, Let) and it.out.low > LEAST:  # an integer that does not wrap
                total = as_sum(it.op, it.inputs, self._sums)
                self._sums.update({it.out: total} if total else {})
            for buffer in it.writes():
                self.writers[buffer].append(it)
            for inner in it.blocks():
                self._visit(inner, (*loops, it) if isinstance(it, Loop) else loops)

    def after(self, buffer: Buffer, it: Statement) -> bool:
        """Say whether what `it` touches of a buffer may be written later."""
        writers = self.writers[buffer]
        if it not in self.order:
            return True
        if len(writers) > MOST_COMPARED:
            last = writers[-1]
            return self.order[last] > self.order[it] or bool(self._shared(buffer, it, last))
        return any(self._may_follow(buffer, it, writer) for writer in writers)

    def before(self, buffer: Buffer, it: Statement, writers: Sequence[Statement]) -> bool:
        """Say whether one of `writers` may have written what `it` touches."""
        if len(writers) > MOST_COMPARED:
            return True
        return any(self._may_follow(buffer, writer, it) for writer in writers)

    def _shared(self, buffer: Buffer, first: Statement, second: Statement) -> list[Loop]:
        """List the loops that go round both statements within one life of the buffer."""
        pairs = list(zip(self.loops[first], self.loops[second], strict=False))
        return [a for a, b in pairs[self.depths.get(buffer, 0) :] if a is b]

    def _may_follow(self, buffer: Buffer, first: Statement, second: Statement) -> bool:
        """Say whether `second` may touch a place of the buffer later than `first` does."""
        loops, later = self._shared(buffer, first, second), self.order[second] > self.order[first]
        if not isinstance(first, (Load, Store)) or not isinstance(second, (Load, Store)):
            return later or bool(loops)
        axes = list(zip(first.index, second.index, strict=True))
        if any(a.high < b.low or b.high < a.low for a, b in axes):
            return False
        for loop in loops:
            if apart({first.index, second.index}, loop.index, self._inner_vars(loop)):
                continue
            gap = self._gap(axes, loop)
            if not 0 <= gap < 1:
                return gap > 0
        return later

    def _gap(self, axes: list[tuple[Index, Index]], loop: Loop) -> float:
        """Count the most passes from one position's visit to a place until the other's."""
        inner, gaps = self._inner_vars(loop), [inf]
        for (a, b), sign in product(axes, (1, -1)):
            ahead = self._most(a * sign, inner)
            pace = ahead.stride(loop.index) * (-1 if loop.backwards else 1)
            if pace > 0 and inner.isdisjoint(dict(ahead.terms)):
                lead = ahead + self._most(b * -sign, inner)
                gaps.append(inf if lead.terms else lead.offset / pace)
        return min(gaps)

    def _most(self, position: Index, inner: set[Var]) -> Index:
        """Move a position as far on as the `inner` loops can take it: `k` is below `j` in
        `for k in range(j)`."""
        for var, stride in position.terms:
            if var in inner and var in self.counts:
                end = self.counts[var] - 1 if stride > 0 else Index()
                return self._most(position.replace({var: end}), inner)
        return position

    def _inner_vars(self, loop: Loop) -> set[Var]:
        if loop not in self._inner:
            self._inner[loop] = Footprint(loop.body).inner
        return self._inner[loop]
