"""Writes loops: plain ones, those whose passes run side by side, and those inside the lanes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import masks, native
from engine.compiler.cpu.access import Accessor, Held, Mask
from engine.compiler.cpu.builder import Register, Variable
from engine.compiler.cpu.instructions import identity
from engine.compiler.cpu.regions import Fork, Part, Range
from engine.compiler.cpu.varying import flat, inside
from engine.compiler.ir.form import (
    Block,
    Buffer,
    Index,
    Load,
    Loop,
    Store,
    statement_count,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import defined
from engine.op import Op


def write_loop(k: Accessor, loop: Range) -> None:
    if loop.prepays:
        passes = k.value(loop.count) - k.value(loop.first)
        k.burn((passes > 0).select(passes, 0) * loop.prepays)
    with _holding(k, loop):
        if loop.side_by_side:
            _side_by_side(k, loop)
        elif loop.count in k.plan.lanes or loop.running in k.plan.lanes:
            _until_all_are_done(k, loop)
        else:
            _plain(k, loop)


@contextmanager
def masked(k: Accessor, mask: Mask) -> Iterator[None]:
    outer, k.mask = k.mask, mask
    yield
    k.mask = outer


def _pass(k: Accessor, loop: Range, index: Register, body: Block) -> None:
    if loop.burns:
        k.burn(loop.burns)
    k.define(loop.index, index)
    k.block(body)


def _plain(k: Accessor, loop: Range) -> None:
    first, count = k.value(loop.first), k.value(loop.count)
    start = (count > 0).select(count, 0) - 1 if loop.backwards else first
    index = Variable(start)

    def more() -> Register:
        within = index.value >= first if loop.backwards else index.value < count
        return within & k.read(loop.running, Index()) if loop.running else within

    with k.repeat(more):
        now = index.value
        _pass(k, loop, now, loop.body)
        index.value = now + (-1 if loop.backwards else 1)


def _until_all_are_done(k: Accessor, loop: Range) -> None:
    """Each lane has its own count, or stops when it likes."""
    counts = k.number(loop.count).spread(k.width)
    alive = Variable(k.mask or (counts < 0).like(1))
    most = k.value(loop.count)
    if loop.count in k.plan.lanes:
        most = k.only(counts, 0, k.mask).fold(lambda x, y: (x > y).select(x, y))
    done, active = Variable(most.like(0)), Variable(alive.value)

    def index() -> Register:
        return most - 1 - done.value if loop.backwards else done.value

    def more() -> Register:
        has_pass = index().spread(k.width) < counts
        if loop.running:
            alive.value &= k.read(loop.running, Index()).spread(k.width) | ~has_pass
        active.value = alive.value & has_pass
        return (
            (done.value < most) & active.value.any()
            if loop.running and not loop.backwards
            else done.value < most
        )

    with k.repeat(more), masked(k, active.value):
        if loop.running and loop.backwards:
            with k.when(active.value.any()):
                _pass(k, loop, index(), loop.body)
        else:
            _pass(k, loop, index(), loop.body)
        done.value += 1


def _side_by_side(k: Accessor, loop: Range) -> None:
    width, first, stop = k.width, k.value(loop.first), k.value(loop.count)
    index = Variable(first)
    windows, body = _windows(k, loop)

    def below(end: Register) -> Register:
        return masks.below(masks.least(end - index.value, width), width)

    def one_pass(partly: bool) -> None:
        now = index.value
        with masked(k, below(stop) if partly else None):
            _pass(k, loop, now, body)
            for window in windows:
                window.add(below(stop + window.reach) if partly else None)
        index.value = now + width

    # Where masks are slow, as on ARM, longer bodies repay a second version that needs none.
    most = tuning.SMALL_BODY if native.host().has_masks else tuning.LONGEST_KERNEL
    twice = statement_count(body) <= most and not any(isinstance(s, Part) for s in walk(body))
    twice &= not (native.host().has_masks and any(isinstance(s, Loop) for s in walk(body)))
    if loop.whole or (twice and loop.count.high >= tuning.FEWEST_VECTORS * width):
        with k.repeat(lambda: index.value <= stop - width):
            one_pass(partly=False)
        if not loop.whole:
            with k.when(index.value < stop):
                one_pass(partly=True)
    else:
        with k.repeat(lambda: index.value < stop):
            one_pass(partly=True)
    if windows:
        with k.when(first < stop):
            k.define(loop.index, index.value)
            for window in windows:
                window.add(below(stop + window.reach), last=True)


class _Window:
    """`g[i] += a; g[i + 1] += b` as `g[i] += a + (b of the lane before)`.

    A load that overlaps only part of a recent store waits until that has reached the cache.
    """

    def __init__(self, k: Accessor, stores: list[Store]) -> None:
        self.k, self.buffer, self.stores = k, stores[0].buffer, stores
        self.start = min((flat(s.buffer, s.index) for s in stores), key=lambda at: at.offset)
        self.shifts = [flat(s.buffer, s.index).offset - self.start.offset for s in stores]
        self.reach = max(self.shifts)
        self.nothing = k.value(identity(ops.ADD, self.buffer.dtype)).spread(k.width)
        self.before = {shift: Variable(self.nothing) for shift in self.shifts}

    def add(self, mask: Mask, last: bool = False) -> None:
        k, total = self.k, self.nothing
        for shift, before in self.before.items():
            now = self.nothing
            for s, its_shift in zip(self.stores, self.shifts, strict=True):
                if its_shift == shift and not last:
                    now += k.only(k.number(s.value).spread(k.width), self.nothing, k.mask)
            total += before.value.shuffle(now, range(k.width - shift, 2 * k.width - shift))
            before.value = now
        with masked(k, mask):
            k.write(self.buffer, self.start, total, ops.ADD)


def _windows(k: Accessor, loop: Range) -> tuple[list[_Window], Block]:
    """Find the sums into neighbouring places. Return them, and the body without them."""
    inner = {*map(defined, loop.body)}
    groups: dict[object, list[Store]] = defaultdict(list)
    for s in loop.body:
        if isinstance(s, Store) and s.combine is ops.ADD and s.index and s.buffer.dtype.kind == "f":
            *rows, last = s.index
            still = not any(var in inner or var in k.plan.lanes for x in rows for var, _ in x.terms)
            if still and last.stride(loop.index) == 1 and not inner & dict(last.terms).keys():
                groups[s.buffer, *rows, last.terms].append(s)
    read = {buffer for s in walk(loop.body) for buffer in s.reads()}
    read |= {s.buffer for s in walk(loop.body) if isinstance(s, Store) and s.combine is not ops.ADD}
    windows = []
    for stores in groups.values():
        offsets = [s.index[-1].offset for s in stores]
        buffer = stores[0].buffer
        if 0 < max(offsets) - min(offsets) < k.width and buffer not in read | k.plan.lanes.keys():
            windows.append(_Window(k, stores))
    gone = {s for window in windows for s in window.stores}
    return windows, [s for s in loop.body if s not in gone]


@contextmanager
def _holding(k: Accessor, loop: Range) -> Iterator[None]:
    """Keep in registers the places that every pass comes back to."""
    holds = _holdable(k, loop)
    for buffer, uses in holds.items():
        held, combine = Held(k.mask), _only_combine(uses)
        for position in dict.fromkeys(flat(buffer, s.index) for s in uses):
            if combine:
                lanes = 1 if buffer in k.plan.uniform else k.width
                held.places[position] = Variable(
                    k.value(identity(combine, buffer.dtype)).spread(lanes)
                )
            else:
                held.places[position] = Variable(k.read(buffer, position))
        k.held[buffer] = held
    yield
    for buffer, uses in holds.items():
        held = k.held.pop(buffer)
        for position in dict.fromkeys(flat(buffer, s.index) for s in uses if isinstance(s, Store)):
            k.write(buffer, position, held.places[position].value, _only_combine(uses))


def _only_combine(uses: list[Load | Store]) -> Op | None:
    combines = {s.combine if isinstance(s, Store) else None for s in uses}
    return combines.pop() if len(combines) == 1 else None


def _holdable(k: Accessor, loop: Range) -> dict[Buffer, list[Load | Store]]:
    inner: set[object] = {loop.index}
    uses: dict[Buffer, list[Load | Store]] = defaultdict(list)
    barred: set[Buffer] = set()
    sure = set(loop.body if loop.count.low > 0 and not (loop.running or loop.first.high) else ())
    exists: set[tuple[Buffer, tuple[Index, ...]]] = set()
    for s in walk([loop]):
        inner.add(s.index if isinstance(s, Loop) else defined(s))
        if isinstance(s, (Part, Fork)):
            return {}
        if isinstance(s, (Load, Store)):
            uses[s.buffer].append(s)
            if any(var in inner for axis in s.index for var, _ in axis.terms):
                barred.add(s.buffer)
            elif s in sure or inside(s.buffer, s.index):
                exists.add((s.buffer, s.index))
        elif isinstance(s, Loop) and s.running:
            uses[s.running].append(Load(s.index, s.running, ()))
            exists.add((s.running, ()))
        else:
            barred.update(s.reads(), s.writes())
    found, room = {}, tuning.MOST_HELD
    written_first = sorted(uses, key=lambda x: not any(isinstance(s, Store) for s in uses[x]))
    for buffer in written_first:
        if buffer in barred or buffer in k.held:
            continue
        if not all((buffer, s.index) in exists for s in uses[buffer]):
            continue
        positions = {flat(buffer, s.index) for s in uses[buffer]}
        distinct = len({position.terms for position in positions}) == 1
        if distinct and len(positions) <= room:
            found[buffer] = uses[buffer]
            room -= len(positions)
    return found
