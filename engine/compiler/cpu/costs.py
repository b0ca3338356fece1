"""Guesses how much work some statements are, one number at a time or in lanes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu.instructions import is_called
from engine.compiler.cpu.regions import Turn
from engine.compiler.cpu.varying import flat, step_of, steps_in, varying_in
from engine.compiler.ir.form import (
    Atom,
    Block,
    Branch,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    statement_count,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Nest, Product
from engine.compiler.ir.rewriting import defined


def likely(count: Atom) -> float:
    """Return the number of passes to expect."""
    if isinstance(count, Literal):
        return max(count.value, 0)
    return max(count.high, 0) * 0.7 if count.high < tuning.UNBOUNDED else tuning.OPEN_COUNT


def passes(loop: Loop) -> float:
    return min(likely(loop.count), tuning.USUAL_COUNT) if loop.running else likely(loop.count)


def work(s: Statement) -> float:
    """Return the work of a statement on single numbers, without that of its blocks."""
    if isinstance(s, Let):
        if s.op is ops.POWER and s.inputs[1] == Literal(2.0, s.out.dtype):
            return 1
        return tuning.OP_WORK.get(s.op.name) or (tuning.CALL_WORK if is_called(s.op) else 1)
    if isinstance(s, New):
        return 0 if s.fill is None else 1 + abs(prod(s.buffer.shape)) * s.buffer.dtype.itemsize / 32
    if isinstance(s, Nest):
        each = tuning.PRODUCT_WORK * s.out.buffer.dtype.itemsize if isinstance(s, Product) else 1
        fetched = max(map(s.extent, s.accesses)) * s.dtype.itemsize * tuning.FETCH_WORK
        return 20 + max(
            each * prod(likely(count) for _, count in s.axes), min(fetched, tuning.BRIEF)
        )
    if isinstance(s, Turn):
        return 20 * (not s.is_short) + 5 * prod(s.copy.shape)
    if isinstance(s, (Load, Store)):
        return 0 if not s.index else 2 if isinstance(s, Store) and s.combine else 1
    return 2


class InLanes:
    """An independent loop as it would run in lanes."""

    def __init__(self, loop: Loop, totals: Mapping[Buffer, object], vector_bytes: int) -> None:
        self.loop, self.totals = loop, totals
        self.varying = varying_in(loop)
        self.steps = steps_in(loop, self.varying)
        stored = [s.buffer for s in loop.body if isinstance(s, Store)]
        sizes = [x.dtype.itemsize for x in (*self.varying, *stored) if x.dtype.kind == "f"]
        self.width = vector_bytes // (4 if 2 * sizes.count(4) > len(sizes) else 8)
        while self.width > 2 and self.width // 2 >= loop.count.high:
            self.width //= 2
        self.inner = {s.index if isinstance(s, Loop) else defined(s) for s in walk(loop.body)}
        self.size = statement_count(loop.body)
        self.private = {x for x in self.varying if isinstance(x, Buffer)}
        self.lane_bytes = sum(abs(prod(x.shape)) * x.dtype.itemsize for x in self.private)
        self.vectors = max(-(-likely(loop.count) // self.width), 1)
        # The sums that get a vector of their own, with the Vars that choose among its entries.
        self.partial: dict[tuple[Buffer, tuple[Index, ...]], Sequence[Var]] = {}
        self._once = 0.0
        self._room = tuning.PARTIAL_BYTES // self.width
        self.pass_work = self._block(loop.body) + 2
        if self.lane_bytes * self.width > tuning.CACHE_BYTES:
            self.pass_work *= 2 if self.lane_bytes * self.width < tuning.MOST_LANE_BYTES else 1000
        self.work = self.vectors * self.pass_work + self._once

    def _block(self, block: Block) -> float:
        return sum(map(self._statement, block))

    def _statement(self, s: Statement) -> float:
        if isinstance(s, Loop):
            apart = s.count in self.varying or s.running in self.varying
            return passes(s) * (self._block(s.body) + (6 if apart else 2)) * (1.3 if apart else 1)
        if isinstance(s, Branch):
            sides = self._block(s.then) + self._block(s.otherwise)
            return 4 + (sides if s.condition in self.varying else sides / 2)
        if isinstance(s, (Load, Store)):
            return self._access(s)
        if isinstance(s, Let) and s.out in self.varying:
            return work(s) * (self.width if is_called(s.op) else 1.3)
        return work(s) * (self.width if isinstance(s, New) and s.buffer in self.varying else 1)

    def _access(self, s: Load | Store) -> float:
        step = step_of(flat(s.buffer, s.index), self.varying, self.steps)
        if (
            step is None
            or abs(step) > tuning.LONGEST_SHUFFLE
            or (step and s.buffer in self.private)
        ):
            return work(s) * self.width * 2.5
        if step == 0 and isinstance(s, Store) and s.buffer in self.totals:
            return self._total(s)
        return work(s) * (1.3 if step in (0, 1) else 3 * abs(step))

    def _total(self, s: Store) -> float:
        """Adding up the lanes is slow. It is put off to the end, if there is room for them."""
        if (s.buffer, s.index) in self.partial:
            return 2
        choosers = [*{var for axis in s.index for var, _ in axis.terms if var in self.inner}]
        entries = prod(var.high - var.low + 1 for var in choosers)
        size = entries * s.buffer.dtype.itemsize
        if size > self._room or (choosers and self.vectors < 3):
            return tuning.FOLD_WORK
        self._room -= size
        self._once += entries * (tuning.FOLD_WORK + 2)
        self.partial[s.buffer, s.index] = choosers
        return 3 if choosers else 1

    def waiting(self) -> float:
        """Return how many times longer a pass waits for its own results than it computes."""
        summing = 2 * any(not choosers for choosers in self.partial.values())
        cycles = max(self._overlapped(self.loop.body, self.pass_work), summing)
        return cycles * tuning.WORK_PER_CYCLE / self.pass_work

    def _overlapped(self, body: Block, its_work: float) -> float:
        """The processor starts on later passes by itself, as far as it can look ahead."""
        return self._chain(body) * min(its_work / tuning.OVERLAPPED, 1)

    def _chain(self, block: Block) -> float:
        """Count the cycles along the longest chain of statements that need each other."""
        ready: dict[object, float] = {}
        loops = slow = 0.0
        for s in block:
            start = max((ready.get(x, 0) for x in (*s.uses(), *s.reads())), default=0)
            if isinstance(s, Let) and s.out in self.varying:
                if work(s) >= tuning.SLOW_OP:  # two such fill the processor's window
                    start = max(start, slow)
                    slow = start + 1.5 * work(s)
                ready[s.out] = start + 3 * work(s)
            elif isinstance(s, Load):
                ready[s.out] = start
            elif isinstance(s, Store):
                ready[s.buffer] = start + 3 * bool(s.combine)
            elif isinstance(s, Branch):
                loops += self._chain(s.then) + self._chain(s.otherwise)
            elif isinstance(s, Loop):
                fresh = {t.buffer for t in s.body if isinstance(t, New)}
                stores = (t for t in walk(s.body) if isinstance(t, Store) and t.buffer not in fresh)
                carries = [t for t in stores if not any(axis.terms for axis in t.index)]
                if all(t.combine for t in carries) and not any(t.blocks() for t in s.body):
                    each = self._overlapped(s.body, sum(map(work, s.body)))
                    loops += passes(s) * max(each, 3 * bool(carries))
                else:
                    loops += passes(s) * self._chain(s.body)
        return loops + max(ready.values(), default=0)
