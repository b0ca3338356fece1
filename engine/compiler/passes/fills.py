"""Saves the pass over memory that fills a new buffer, where what comes next covers it anyway.

g = full(n, 0.0)                 g = empty(n)
for i: g[i] += x[i]      ->      for i: g[i] = 0.0 + x[i]
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    Index,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
)  # fmt: skip
from engine.compiler.ir.products import Copy, Nest, Product
from engine.compiler.passes.dependence import Footprint, Footprints, Place


def settle_fills(block: Block, spared: Set[Buffer] = frozenset()) -> Block:
    """Hand the fill of each buffer that starts in `block` to the first statement that uses it."""
    block = _without_clearing(block)
    waiting = {
        it.buffer: at
        for at, it in enumerate(block)
        if isinstance(it, New)
        and it.fill
        and it.buffer not in spared
        and OPEN not in it.buffer.shape
    }
    if not waiting or not any(isinstance(it, (Loop, Nest)) for it in block):
        return block
    block, known = list(block), Footprints()
    prints = [known[it] for it in block]
    users: dict[Buffer, list[int]] = {}
    for at, found in enumerate(prints):
        for buffer in waiting.keys() & found.touches.keys():
            users.setdefault(buffer, []).append(at)
    for buffer, (first, *rest) in users.items():
        new, using = block[waiting[buffer]], [prints[at] for at in (first, *rest)]
        assert isinstance(new, New) and new.fill
        if isinstance(block[first], (Loop, Nest)) and not any(buffer in x.whole for x in using):
            extents = [_extent(buffer, axis, using) for axis in range(len(buffer.shape))]
            if filled := _Filler(buffer, new.fill, extents, known).statement(block[first], {}):
                block[waiting[buffer]], (block[first],) = New(buffer), filled
    return block


def _without_clearing(block: Block) -> Block:
    """Drop each nest that only sets to zero the places which a product then adds to."""
    if not any(isinstance(it, Product) for it in block):
        return block
    kept: dict[Statement, Statement] = {}
    cleared: dict[Buffer, tuple[Statement, object]] = {}
    for it in block:
        kept[it] = it
        if isinstance(it, Product) and it.out.buffer in cleared:
            clearing, region = cleared[it.out.buffer]
            if region is not None and region == _region(it.out.index, dict(it.axes)):
                kept[it] = replace(it, fresh=True)
                del kept[clearing]
        for buffer in Footprint([it]).touches if cleared else ():
            cleared.pop(buffer, None)
        counts, body = {}, [it]
        while len(body) == 1 and isinstance(loop := body[0], Loop) and not loop.running:
            counts[loop.index], body = loop.count, loop.body
        match body:
            case [Store(buffer, place, Literal(0), None)] if counts.keys() <= set(
                map(_alone, place)
            ):
                cleared[buffer] = it, _region(place, counts)
    return list(kept.values())


def _region(place: Place, counts: dict[Var, Atom]) -> list[Atom | Index] | None:
    """For each axis, say how far one of these loops goes along it, or where they all stay."""
    moving = [_alone(axis) for axis in place if any(var in counts for var, _ in axis.terms)]
    if None in moving or len(set(moving)) < len(moving):
        return None
    return [
        counts[index] if (index := _alone(axis)) in counts and index else axis for axis in place
    ]


def restore_fills(block: Block) -> Block:
    """Undo that for products, so that sums into one buffer may change places again."""
    block = list(block)
    unused: dict[Buffer, int] = {}
    for at, it in enumerate(block):
        if isinstance(it, New):
            unused |= {} if it.fill else {it.buffer: at}
            continue
        if isinstance(it, Product) and it.fresh and (out := it.out.buffer) in unused:
            block[unused[out]] = New(out, Literal(0.0, out.dtype))
            block[at] = replace(it, fresh=False)
        for buffer in Footprint([it]).touches:
            unused.pop(buffer, None)
    return block


def _extent(buffer: Buffer, axis: int, users: list[Footprint]) -> Atom:
    """Return how much of an axis is used: all, unless loops of one count go along it."""
    counts = set()
    for user in users:
        for touch in user.touches[buffer]:
            index = _alone(touch.place[axis])
            counts.add(user.counts.get(index) if index else None)
    count = counts.pop()
    return count if count and not counts else Literal(buffer.shape[axis], INT)


def _alone(position: Index) -> Var | None:
    (var, stride), *more = position.terms or [(None, 0)]
    return var if stride == 1 and not more and not position.offset else None


class _Filler:
    def __init__(
        self, buffer: Buffer, fill: Literal, extents: list[Atom], prints: Footprints
    ) -> None:
        self.buffer, self.fill, self.extents, self.prints = buffer, fill, extents, prints
        self.fixed = {k: Index() for k, length in enumerate(buffer.shape) if length == 1}

    def statement(self, it: Statement, bound: dict[int, Index]) -> Block | None:
        """Return statements that start by filling the part which the axes in `bound` select."""
        free = [k for k in range(len(self.extents)) if k not in bound and k not in self.fixed]
        if isinstance(it, Nest) and it.out.buffer is self.buffer:
            counts = dict(it.axes)
            indices = [_alone(it.out.index[k]) for k in free]
            if len(set(indices)) < len(free) or not all(
                index in counts and self.extents[k] == counts[index]
                for k, index in zip(free, indices, strict=True)
            ):
                return None
            if isinstance(it, Product) and self.fill.value == 0:
                return [replace(it, fresh=True)]
            return [it] if isinstance(it, Copy) and not it.adds else None
        if not free and bound:
            return self._element(it, bound)
        if not isinstance(it, Loop) or it.running:
            return None
        own, prints = Index.of(it.index), self.prints
        for axis in range(len(self.extents)):
            if axis in bound or self.extents[axis] != it.count:
                continue
            if all(touch.place[axis] == own for touch in prints[it].touches[self.buffer]):
                at = next(k for k, x in enumerate(it.body) if self.buffer in prints[x].touches)
                if not (filled := self.statement(it.body[at], bound | {axis: own})):
                    return None
                loop = replace(it, body=it.body[:at] + filled + it.body[at + 1 :])
                prints[loop] = prints[it]  # it touches the same places
                return [loop]
        return self._sections(it, bound, free[0]) if len(free) == 1 else None

    def _sections(self, loop: Loop, bound: dict[int, Index], axis: int) -> Block | None:
        """Fill an axis that a loop goes along at several places, as it does an LSTM's gates."""
        length, count = self.buffer.shape[axis], loop.count
        if not isinstance(count, Literal) or not 0 < count.high < length <= 8 * count.high:
            return None
        waiting = {Index.of(loop.index) + start for start in range(0, length, count.high)}
        touches = self.prints[loop].touches[self.buffer]
        if length % count.high or waiting != {touch.place[axis] for touch in touches}:
            return None
        body: Block = []
        for it in loop.body:
            if (
                isinstance(it, (Load, Store))
                and it.buffer is self.buffer
                and it.index[axis] in waiting
            ):
                waiting.remove(it.index[axis])
                body += self._element(it, bound | {axis: it.index[axis]})
            elif it.blocks() or isinstance(it, Nest):
                return None
            else:
                body.append(it)
        return [replace(loop, body=body)]

    def _element(self, it: Statement, bound: dict[int, Index]) -> Block:
        builder, known = Builder(), self.fixed | bound
        if not isinstance(it, Store):
            builder.store(self.buffer, [known[k] for k in range(len(known))], self.fill)
            return [*builder.block, it]
        value = builder.let(it.combine, self.fill, it.value) if it.combine else it.value
        return [*builder.block, Store(self.buffer, it.index, value)]
