"""Chooses the loops that run in lanes and on threads.

for i in range(n):           fork piece of pieces:
    total += x[i]     ->         lanes:
                                     partial = 0
                                     for i in this piece's range, side by side: partial += x[i]
                                     total += partial
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs, native
from engine.compiler.cpu.carrying import carried
from engine.compiler.cpu.collapsing import collapsed
from engine.compiler.cpu.costs import InLanes
from engine.compiler.cpu.instructions import identity
from engine.compiler.cpu.pieces import divide, fork_for
from engine.compiler.cpu.recurrences import unburden
from engine.compiler.cpu.regions import Lanes, Range
from engine.compiler.cpu.slices import filling, sliced
from engine.compiler.cpu.staging import staged
from engine.compiler.cpu.varying import inside
from engine.compiler.cpu.wavefront import skewed
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    Block,
    Branch,
    Buffer,
    Call,
    Index,
    Literal,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Nest, Prefetch
from engine.compiler.ir.rewriting import with_blocks
from engine.compiler.passes.dependence import Sharing, sharing


@dataclass
class _Choice:
    work: float
    shared: Sharing | None = None  # if the loop is independent
    lanes: InLanes | None = None
    bands: Loop | None = None  # to run in its place


def schedule(block: Block) -> Block:
    scheduler = _Scheduler()
    scheduler.weigh(block)
    return scheduler.block(block, forked=False)


class _Scheduler:
    def __init__(self) -> None:
        self.processor = native.host()
        self.choices: dict[Loop, _Choice] = {}
        self.settled: set[Statement] = set()
        self.spread: set[Buffer] = set()  # written in pieces, and so held by several cores

    def weigh(self, block: Block) -> float:
        """Choose lanes from the innermost loops outwards, and return the work that results."""
        total = 0.0
        for s in block:
            if isinstance(s, Loop):
                self.choices[s] = self.choices.get(s) or self._choose(s)
                total += self.choices[s].work
            else:
                total += costs.work(s) + sum(map(self.weigh, s.blocks())) / 2
        return total

    def _choose(self, loop: Loop) -> _Choice:
        choice = _Choice(costs.passes(loop) * (self.weigh(loop.body) + 2))
        if loop.running or loop.count.high < 2:
            return choice
        kinds = {type(s) for s in walk(loop.body)}
        if Call in kinds:
            return choice
        shared, plain = sharing(loop), not any(issubclass(x, (Nest, Prefetch)) for x in kinds)
        choice.shared = shared if shared.independent else None
        if plain and shared.independent:
            lanes = InLanes(staged(loop), shared.totals, self.processor.lanes(1))
            # A long body is much slower to compile in lanes, which a small gain does not repay.
            if lanes.work * (1 if lanes.size < tuning.LARGE_BODY else 2) < choice.work:
                choice.work, choice.lanes = lanes.work, lanes
        elif plain and (found := skewed(loop, shared.carried, tuning.BAND)):
            bands, rows = found
            lanes = InLanes(rows, shared.totals, self.processor.lanes(1))
            work, lanes.width = lanes.work * bands.count.high, tuning.BAND
            if work < choice.work * tuning.WORTH_SKEWING:
                choice.work, choice.bands = work, bands
                self.choices[bands] = _Choice(work)
                self.choices[rows] = _Choice(lanes.work, shared, lanes)
        return choice

    def block(self, block: Block, forked: bool) -> Block:
        result: Block = []
        for s in block:
            if (instead := self._instead(s, forked)) is None:
                new = self._statement(s, forked)
                if isinstance(s, Loop) and not self.choices[s].shared and isinstance(new, Loop):
                    ahead, new = carried(new)
                    result += ahead
                result.append(new)
            else:
                self.settled.update(instead[-1].blocks()[0])
                self.weigh(instead)
                result += self.block(instead, forked)
        return result

    def _instead(self, s: Statement, forked: bool) -> Block | None:
        """Return a block that ends in a loop, if that is a better way to do the same."""
        if s in self.settled:
            return None
        if isinstance(s, Loop):
            choice = self.choices[s]
            if choice.bands:
                return [choice.bands]
            return collapsed(s, self.processor.lanes(4)) if choice.shared else unburden(s)
        if isinstance(s, Nest):
            return sliced(s)
        return filling(s) if isinstance(s, New) and not forked else None

    def _statement(self, s: Statement, forked: bool) -> Statement:
        if not isinstance(s, Loop):
            return with_blocks(s, lambda inner: self.block(inner, forked))
        choice = self.choices[s]
        lanes, builder = choice.lanes, Builder()
        partials: _Partials = {}
        width = self._width(lanes) if lanes else 1
        fork = None
        if choice.shared and not forked:
            fork = fork_for(s, choice.shared, choice.work, width, self.spread)
            self.spread.update(choice.shared.apart if fork else ())
        if lanes:
            body = _retarget(lanes.loop.body, lanes, partials)
            loop = Range(s.index, s.count, body, side_by_side=True)
            loop.whole = isinstance(s.count, Literal) and s.count.value % width == 0
        else:
            body = self.block(s.body, forked or fork is not None)
            loop = Range(s.index, s.count, body, s.running, s.backwards and not fork)
        if fork:
            divide(builder, loop, fork, width)
        else:
            builder.add(loop)
        result = builder.block
        if lanes:
            assert choice.shared
            result = [_with_partials(result, lanes, partials, choice.shared, width)]
        return replace(fork, body=result) if fork else result[0]

    def _width(self, lanes: InLanes) -> int:
        """Use several vectors at a time where fewer would spend long waiting."""
        times = 1
        small = lanes.size < tuning.WIDEST_BODY
        small &= lanes.work > tuning.WORTH_WIDENING
        most = 1 if lanes.waiting() <= 1 else 4 if small and self.processor.registers >= 32 else 2
        while (
            times < most
            and 4 * times <= lanes.vectors
            and 2 * times * lanes.width * lanes.lane_bytes <= tuning.CACHE_BYTES
        ):
            times *= 2
        return min(lanes.width * times, 64)


_Partials = dict[tuple[Buffer, tuple[Index, ...]], Buffer]


def _retarget(block: Block, lanes: InLanes, partials: _Partials) -> Block:
    """Send the sums over the lanes to buffers that have an entry for each lane."""
    result: Block = []
    for s in block:
        if isinstance(s, Store) and (key := (s.buffer, s.index)) in lanes.partial:
            choosers = lanes.partial[key]
            shape = tuple(var.high - var.low + 1 for var in choosers)
            partial = partials.setdefault(key, Buffer(shape, s.buffer.dtype))
            s = Store(partial, tuple(Index.of(x) - x.low for x in choosers), s.value, s.combine)
        result.append(with_blocks(s, lambda inner: _retarget(inner, lanes, partials)))
    return result


def _with_partials(
    loop: Block, lanes: InLanes, partials: _Partials, shared: Sharing, width: int
) -> Lanes:
    builder, varying = Builder(), lanes.varying | set(partials.values())
    for (total, _), partial in partials.items():
        builder.add(New(partial, identity(shared.totals[total], total.dtype)))
    builder.block += loop
    for (total, index), partial in partials.items():
        combine = shared.totals[total]
        with builder.nest(partial.shape) as entry:
            moved = {
                x: at + x.low for x, at in zip(lanes.partial[total, index], entry, strict=True)
            }
            x = builder.load(partial, entry)
            varying.add(x)
            store = Store(total, tuple(axis.replace(moved) for axis in index), x, combine)
            if inside(total, store.index):
                builder.add(store)
            else:  # an entry that got nothing may stand for a place that does not exist
                whole = np.dtype(f"i{x.dtype.itemsize}") if x.dtype.kind == "f" else x.dtype
                both = (x, identity(combine, x.dtype))
                bits = [builder.let(integers.SAME_BITS, it, dtype=whole) for it in both]
                got = builder.let(ops.UNEQUAL, *bits)
                varying.update(it for it in (bits[0], got) if isinstance(it, Var))
                builder.add(Branch(got, [store], []))
    return Lanes(builder.block, width, varying, lanes.steps)
