"""Cuts one loop into several over the same range. What passes between them gets an axis.

for i: t = f(x[i]); y[i] = g(t)    ->    for i: t[i] = f(x[i])
                                         for i: y[i] = g(t[i])
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace

from engine.compiler.ir.form import (
    OPEN,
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
)  # fmt: skip
from engine.compiler.ir.rewriting import Rewriter, View, defined
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.names import reached


class Body:
    """A loop's body, as the `steps` that must run once and what can be computed again."""

    def __init__(self, loop: Loop, written: Set[Buffer]) -> None:
        self.loop = loop
        self.starts: dict[Buffer, New] = {}
        self.free: dict[Var, Statement] = {}
        self.steps: Block = []
        self.tied: dict[Var, Statement] = {}  # by the step that defines it
        for it in loop.body:
            out = defined(it)
            if isinstance(it, New):
                self.starts[it.buffer] = it
            elif (
                isinstance(it, (Let, Load))
                and written.isdisjoint(it.reads())
                and not any(atom in self.tied for atom in it.uses())
            ):
                self.free[it.out] = it
            else:
                self.steps.append(it)
                self.tied.update({out: it} if out else {})
        self._order = {it: at for at, it in enumerate(loop.body)}

    def defines(self, x: object) -> bool:
        return x in self.free or x in self.tied

    def cut(
        self, parts: Sequence[Block], shared: Sequence[bool]
    ) -> tuple[Block, list[Loop]] | None:
        """Return the buffers to start, and a loop for each part, unless a Call is in the way.

        A part that is `shared` keeps no buffer to itself.
        """
        prints = [Footprint(part) for part in parts]
        homes: Counter[Buffer] = Counter()
        for found, gives_all in zip(prints, shared, strict=True):
            homes.update([*found.touches] * (1 + gives_all))
        crossing = [new for buffer, new in self.starts.items() if homes[buffer] > 1]
        if any(new.buffer in found.whole for found in prints for new in crossing):
            return None
        needs = [found.needs() for found in prints]
        wanted = set[Var]().union(*needs)
        cells = {var: Buffer((), var.dtype) for var in self.tied if var in wanted}
        crossing += map(New, cells.values())
        wide = {new.buffer: _widened(new.buffer, self.loop.count.high) for new in crossing}
        loops = []
        for part, found, needed in zip(parts, prints, needs, strict=True):
            body: Block = [
                self.starts[b] for b in found.touches if b in self.starts and b not in wide
            ]
            body += [Load(var, cells[var], ()) for var in cells if var in needed]
            for it in sorted([*self._again(needed), *part], key=self._order.__getitem__):
                body.append(it)
                if (out := defined(it)) in cells:
                    assert out
                    body.append(Store(cells[out], (), out))
            old = self.loop.index
            index = Var(old.dtype, old.low, old.high)
            views = {x: View(wide[x], _at(index, x)) for x in Footprint(body).touches if x in wide}
            body = Rewriter({old: index}, views).block(body)
            loops.append(replace(self.loop, index=index, body=body))
        return [New(wide[new.buffer], new.fill) for new in crossing], loops

    def _again(self, needed: Set[Var]) -> set[Statement]:
        def makers(used: Iterable[object]) -> list[Statement]:
            return [self.free[x] for x in used if isinstance(x, Var) and x in self.free]

        return reached(makers(needed), lambda it: makers(it.uses()))


def _widened(buffer: Buffer, length: int) -> Buffer:
    at = OPEN in buffer.shape
    return replace(buffer, shape=(*buffer.shape[:at], max(length, 1), *buffer.shape[at:]))


def _at(index: Var, buffer: Buffer) -> Callable[[tuple[Index, ...]], tuple[Index, ...]]:
    at, own = OPEN in buffer.shape, Index.of(index)
    return lambda place: (*place[:at], own, *place[at:])
