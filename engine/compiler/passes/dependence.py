"""Says what the passes of a loop have to do with each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import gcd

from engine.compiler.ir.form import (
    Atom,
    Buffer,
    Check,
    Index,
    Let,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Nest
from engine.op import Op

Place = tuple[Index, ...]
MANY = 4096  # the passes expected of a loop whose count has no useful bound


def passes(count: Atom) -> int:
    """Guess how often a loop runs."""
    return max(count.high, 0) if count.high < 2**31 else MANY


@dataclass(slots=True)
class Touch:
    """A read or a write of one place, and about how often it is made."""

    place: Place
    writes: bool
    combine: Op | None
    times: int


class Footprint:
    """All that some statements use and touch, at any depth."""

    def __init__(self, block: Sequence[Statement]) -> None:
        self.touches: dict[Buffer, list[Touch]] = {}
        self.written: dict[Buffer, None] = {}
        self.whole: set[Buffer] = set()  # named otherwise than by an index
        self.private: set[Buffer] = set()
        self.inner: set[Var] = set()
        self.counts: dict[Var, Atom] = {}  # by the index of each loop
        self.used: list[Atom] = []  # apart from those in places
        self.nests: list[tuple[Nest, int]] = []  # and how often each runs
        self.checks, self.size = False, 0
        self._add(block, 1)

    def _add(self, block: Sequence[Statement], times: int) -> None:
        self.size += len(block)
        for it in block:
            if isinstance(it, Let):
                self.inner.add(it.out)
                self.used += it.inputs
            elif isinstance(it, Load):
                self.inner.add(it.out)
                self._touch(it.buffer, Touch(it.index, False, None, times))
            elif isinstance(it, Store):
                self.used.append(it.value)
                self._touch(it.buffer, Touch(it.index, True, it.combine, times))
            elif isinstance(it, New):
                self.private.add(it.buffer)
            elif isinstance(it, Loop):
                self._count(it.index, it.count)
                if it.running:
                    self._whole(it)
                self._add(it.body, times * passes(it.count))
            elif isinstance(it, Nest):
                self.nests.append((it, times))
                self.used += it.arguments()
                for index, count in it.axes:
                    self._count(index, count)
                often = times * it.work
                for source in it.sources:
                    self._touch(source.buffer, Touch(source.index, False, None, often))
                self._touch(it.out.buffer, Touch(it.out.index, True, it.combine, often))
            else:
                self.used += it.uses()
                self._whole(it)
                if isinstance(it, Check):
                    self.checks = True
                    self.inner.update([it.out] if it.out else [])
                for inner in it.blocks():
                    self._add(inner, times)

    def _touch(self, buffer: Buffer, touch: Touch) -> None:
        self.touches.setdefault(buffer, []).append(touch)
        if touch.writes:
            self.written[buffer] = None

    def _count(self, index: Var, count: Atom) -> None:
        self.inner.add(index)
        self.counts[index] = count
        self.used.append(count)

    def _whole(self, statement: Statement) -> None:
        for buffer in (*statement.reads(), *statement.writes()):
            self.whole.add(buffer)
            self.touches.setdefault(buffer, [])
        for buffer in statement.writes():
            self.written[buffer] = None

    def needs(self) -> set[Var]:
        """Return the Vars that come from outside."""
        places = [touch.place for touches in self.touches.values() for touch in touches]
        found = {var for place in places for axis in place for var, _ in axis.terms}
        return found.union([x for x in self.used if isinstance(x, Var)]) - self.inner

    def combine(self, buffer: Buffer) -> Op | None:
        """Return the op with which numbers are combined into a buffer, if that is all its use."""
        combines = {touch.combine for touch in self.touches[buffer]}
        return combines.pop() if len(combines) == 1 and buffer not in self.whole else None


class Footprints(dict[Statement, Footprint]):
    """That of each statement, found when it is first asked for."""

    def __missing__(self, statement: Statement) -> Footprint:
        found = self[statement] = Footprint([statement])
        return found


@dataclass
class Sharing:
    """Each buffer that a loop writes is in one of the first four. The rest it only reads."""

    private: set[Buffer] = field(default_factory=set)  # started in the body
    apart: set[Buffer] = field(default_factory=set)  # no two passes touch the same place
    totals: dict[Buffer, Op] = field(default_factory=dict)  # only combined into; passes may meet
    carried: set[Buffer] = field(default_factory=set)  # a pass may see what another wrote
    same: set[Buffer] = field(default_factory=set)  # totals where all passes have the same places
    stops: bool = False  # it has a `running` cell
    checks: bool = False  # a Check in it may end the run

    @property
    def independent(self) -> bool:
        """Whether the passes may run in any order, or at once but for the totals."""
        return not self.carried and not self.stops


def sharing(loop: Loop, body: Footprint | None = None) -> Sharing:
    """Sort the buffers that `loop` writes. It takes time in proportion to the body."""
    body = body or Footprint(loop.body)
    found = Sharing(body.private, stops=loop.running is not None, checks=body.checks)
    changing = body.inner | {loop.index}
    changing -= {index for index, count in body.counts.items() if count not in changing}
    for buffer in body.written:
        if buffer in body.private:
            continue
        places = {touch.place for touch in body.touches[buffer]}
        if buffer not in body.whole and apart(places, loop.index, body.inner):
            found.apart.add(buffer)
        elif combine := body.combine(buffer):
            found.totals[buffer] = combine
            if not any(v in changing for place in places for axis in place for v, _ in axis.terms):
                found.same.add(buffer)
        else:
            found.carried.add(buffer)
    return found


def apart(places: Iterable[Place], index: Var, inner: set[Var]) -> bool:
    """Say whether places of one buffer never meet for two values of `index`.

    The Vars in `inner` may take any values within their bounds, and all others stand still.
    """
    return any(_separates(axis, index, inner) for axis in zip(*places, strict=True))


def _separates(positions: Sequence[Index], index: Var, inner: set[Var]) -> bool:
    """Like a digit of a number, `index` must step over all that is finer, and not reach what is
    coarser. Nor may it reach from one position to the next, as from `i` to `i + n`."""
    step = abs(positions[0].stride(index))
    outer = {frozenset(t for t in position.terms if t[0] not in inner) for position in positions}
    if not step or len(outer) > 1:
        return False
    spans, coarse, reach = [], 0, step * (index.high - index.low)
    for position in positions:
        terms = [term for term in position.terms if term[0] in inner]
        fine = Index(frozenset(term for term in terms if abs(term[1]) <= step), position.offset)
        coarse = gcd(coarse, *(stride for _, stride in terms if abs(stride) > step))
        spans.append((fine.low, fine.high))
    spans.sort()
    first = start = end = spans[0][0]
    for low, high in spans:
        start, end = low if low > end + reach else start, max(end, high)
        if end - start >= step:
            return False
    return not coarse or reach + end - first < coarse


def touched(block: Sequence[Statement]) -> tuple[set[Buffer], set[Buffer]]:
    """Return the buffers that a block reads, and those that it writes."""
    reads: set[Buffer] = set()
    writes: set[Buffer] = set()
    for statement in walk(block):
        reads.update(statement.reads())
        writes.update(statement.writes())
    return reads, writes
