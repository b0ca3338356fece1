"""Joins loops over the same range, so that numbers are used while they are in registers.

t = empty(n)
for i: t[i] = exp(x[i])          for i: t = exp(x[i])
for i: y[i] = t[i] * t[i]   ->          y[i] = t * t
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from engine.compiler import tuning
from engine.compiler.ir.form import (
    Block,
    Branch,
    Buffer,
    Check,
    Index,
    Let,
    Load,
    Loop,
    New,
    Program,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Nest
from engine.compiler.ir.rewriting import View, clone, defined, with_blocks
from engine.compiler.passes.dependence import MANY, Footprint, Place, apart, sharing
from engine.compiler.passes.fills import settle_fills
from engine.compiler.passes.inline import inline
from engine.compiler.passes.names import named_elsewhere
from engine.compiler.passes.products import product_stores
from engine.op import Op


def fuse(program: Program) -> Program:
    """Fuse all that holds no product. Of loops that do, only the outermost are joined."""
    fuser = _Fuser(program)
    return replace(program, body=fuser.with_sweeps(fuser.block(program.body, outermost=True)))


def fuse_records(program: Program) -> Program:
    """Fuse what is about to be differentiated, so that its derivative has less to remember."""
    if not any(isinstance(it, Record) for it in walk(program.body)):
        return program
    fuser = _Fuser(program)

    def search(block: Block) -> Block:
        return [fuser.region(it) if type(it) is Record else with_blocks(it, search) for it in block]

    return replace(program, body=fuser.with_sweeps(search(program.body)))


@dataclass(eq=False)
class _Group:
    """A region, the loops that have joined it, and the plain statements that follow."""

    head: Statement | None = None
    tail: Block = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    size: int = 0
    inner: set[Var] = field(default_factory=set)
    uses: dict[Buffer, set[tuple[Place, Op | None]]] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    whole: set[Buffer] = field(default_factory=set)

    def take(self, loop: Loop, body: Footprint) -> bool:
        """Add a loop, unless one of its passes would then run ahead of one that it needs."""
        index = (self.loops[0] if self.loops else loop).index
        rename, inner = {loop.index: index} if self.loops else {}, self.inner | body.inner
        uses = {
            buffer: {(tuple([x.replace(rename) for x in t.place]), t.combine) for t in touches}
            for buffer, touches in body.touches.items()
            if buffer not in body.private
        }
        for buffer in uses.keys() & self.uses.keys():
            if buffer in self.written or buffer in body.written:
                if buffer in self.whole or buffer in body.whole:
                    return False
                places, combines = zip(*uses[buffer], *self.uses[buffer], strict=True)
                if not ((combines[0] and len(set(combines)) == 1) or apart(places, index, inner)):
                    return False
        for buffer, found in uses.items():
            self.uses.setdefault(buffer, set()).update(found)
        self.written.update(body.written)
        self.whole.update(body.whole)
        self.loops.append(loop)
        self.inner, self.size = inner, self.size + body.size
        return True


class _Fuser:
    def __init__(self, program: Program) -> None:
        self.externals, self.kept = set(program.externals), named_elsewhere(program.body)
        self.results = {store.buffer for store in product_stores(program.body)}
        self.records: dict[Record, Record] = {}

    def region(self, it: Statement, outermost: bool = False) -> Statement:
        if isinstance(it, Record):
            self.records[it] = Record(self.block(it.body, False))
            return self.records[it]
        return with_blocks(it, lambda block: self.block(block, outermost))

    def with_sweeps(self, block: Block) -> Block:
        """Have each Sweep name the fused form of its Record."""
        if not self.records:
            return block
        renamed: Block = []
        for it in block:
            if isinstance(it, Sweep):
                it = replace(it, record=self.records.get(it.record, it.record))
            elif isinstance(it, Record):  # one of our own
                it.body = self.with_sweeps(it.body)
            renamed.append(with_blocks(it, self.with_sweeps))
        return renamed

    def block(self, block: Block, outermost: bool) -> Block:
        if not any(it.blocks() for it in block):
            return block
        prints = [Footprint([it]) for it in block]
        if (inlined := inline(block, prints, self.kept)) is not None:
            old = dict(zip(block, prints, strict=True))
            block, prints = inlined, [old.get(it) or Footprint([it]) for it in inlined]
        starts = {it.buffer: it for it in block if type(it) is New and it.buffer not in self.kept}
        groups = self._groups(block, prints, outermost)
        touches = {it: found.touches for it, found in zip(block, prints, strict=True)}
        homes = Counter(buffer for group in groups for buffer in group.uses)
        for group in groups:
            for it in [*group.tail, *([group.head] if group.head and not group.loops else [])]:
                homes.update(touches[it].keys())
        fused: Block = []

        def start(buffers: Iterable[Buffer]) -> Block:
            return [starts.pop(buffer) for buffer in buffers if buffer in starts]

        for group in groups:
            if group.loops:
                own = {b: axis for b in group.uses if b in starts and homes[b] == 1
                       if (axis := _own_axis(b, group)) is not None}  # fmt: skip
                inside = {starts.pop(buffer): axis for buffer, axis in own.items()}
                fused += [*start(group.uses), self._join(group, inside, outermost)]
            elif group.head:
                fused += [*start(touches[group.head]), self.region(group.head, outermost)]
            for it in group.tail:
                fused += [*start(touches[it]), it]
        return settle_fills(fused, self.kept | self.results)

    def _groups(self, block: Block, prints: list[Footprint], outermost: bool) -> list[_Group]:
        """Move each loop and plain statement up as far as it has a reason to go.

        Group k has its head at position 2k and its tail at 2k + 1.
        """
        groups, floor, checked = [_Group()], 1, 0
        written: dict[Buffer, int] = {}
        touched: dict[Buffer, int] = {}
        made: dict[Var, int] = {}
        for it, found in zip(block, prints, strict=True):
            if isinstance(it, New):
                if it.buffer in self.kept:
                    groups[floor // 2].tail.append(it)
                continue
            needs = [written.get(buffer, 0) for buffer in found.touches]
            needs += [touched.get(buffer, 0) for buffer in found.written]
            if not self.externals.isdisjoint(found.written):  # a run that fails leaves them alone
                needs.append(checked)
            at = max([floor, *needs, *(made.get(var, 0) for var in found.needs())])
            if isinstance(it, (Let, Load, Store, Check)):
                at = 2 * len(groups) - 1 if isinstance(it, Check) else at | 1
                groups[at // 2].tail.append(it)
            elif (joined := self._place(it, found, groups, at, outermost)) is not None:
                at = 2 * joined
            else:
                at = 2 * len(groups)
                groups.append(_Group(it))
                if isinstance(it, Loop) and sharing(it, found).independent:
                    groups[-1].take(it, found)
                elif not isinstance(it, (Loop, Branch, Nest)):
                    floor = at + 1
            checked = max(checked, at | 1) if found.checks else checked
            for buffer in found.touches:
                touched[buffer] = max(touched.get(buffer, 0), at)
            written.update(dict.fromkeys(found.written, at))
            if (out := defined(it)) is not None:
                made[out] = at
        return groups

    def _place(
        self, it: Statement, found: Footprint, groups: list[_Group], at: int, outermost: bool
    ) -> int | None:
        """Join a loop to the first group from position `at` on that shares a buffer with it."""
        if not isinstance(it, Loop):
            return None
        found.inner.discard(it.index)
        if not sharing(it, found).independent:
            return None
        heavy = bool(found.nests) or not self.results.isdisjoint(found.written)
        for k in range(max((at + 1) // 2, len(groups) - 16), len(groups)):
            group = groups[k]
            if not group.loops or group.loops[0].count != it.count:
                continue
            if heavy or not self.results.isdisjoint(group.written) or _has_nests(group):
                wanted = outermost
            else:
                wanted = group.size + found.size <= tuning.LONGEST_FORMULA
            if wanted and not group.uses.keys().isdisjoint(found.touches) and group.take(it, found):
                return k
        return None

    def _join(self, group: _Group, inside: dict[New, int], outermost: bool) -> Loop:
        """Make one loop, in which each buffer of `inside` starts anew and has one axis fewer."""
        first = group.loops[0]
        body: Block = []
        views: dict[Buffer, Buffer | View] = {}
        for new, axis in inside.items():
            old = new.buffer
            small = Buffer(old.shape[:axis] + old.shape[axis + 1 :], old.dtype, old.name)
            views[old] = _without(small, axis)
            body.append(New(small, new.fill))
            if old in self.results:
                self.results.add(small)
        for loop in group.loops:
            rename = {} if loop is first else {loop.index: first.index}
            body += clone(loop.body, rename, views, fresh=False) if rename or views else loop.body
        return Loop(
            first.index, first.count, self.block(body, outermost and first.count.high > MANY)
        )


def _has_nests(group: _Group) -> bool:
    return any(isinstance(it, Nest) for loop in group.loops for it in loop.body)


def _without(buffer: Buffer, axis: int) -> View:
    return View(buffer, lambda place: place[:axis] + place[axis + 1 :])


def _own_axis(buffer: Buffer, group: _Group) -> int | None:
    """Find an axis of a buffer along which each pass keeps to its own index."""
    if buffer in group.whole:
        return None
    own = {Index.of(group.loops[0].index)}
    axes = zip(*(place for place, _ in group.uses[buffer]), strict=True)
    return next((k for k, positions in enumerate(axes) if set(positions) == own), None)
