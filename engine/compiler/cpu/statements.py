"""Writes each statement of a scheduled program as LLVM."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs, hints, instructions
from engine.compiler.cpu.access import Accessor, Held
from engine.compiler.cpu.builder import I8, I64, POINTER, VOID, Variable
from engine.compiler.cpu.callbacks import write_call, write_failure
from engine.compiler.cpu.forks import fill, write_fork
from engine.compiler.cpu.instructions import as_product, instruction
from engine.compiler.cpu.kernel import CAPACITY, LENGTH
from engine.compiler.cpu.loops import masked, write_loop
from engine.compiler.cpu.products import kernel
from engine.compiler.cpu.regions import Fork, Lanes, Part, Range, Reserve, Turn
from engine.compiler.cpu.turning import write_turn
from engine.compiler.cpu.varying import flat
from engine.compiler.ir import integers
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import (
    Block,
    Branch,
    Call,
    Check,
    Index,
    Let,
    Literal,
    Load,
    New,
    Store,
)  # fmt: skip
from engine.compiler.ir.products import Copy, Nest, Prefetch, Product


class Writer(Accessor):
    def block(self, block: Block) -> None:
        for are_parts, run in groupby(block, lambda s: isinstance(s, Part)):
            if are_parts:
                self._parts([s for s in run if isinstance(s, Part)])
            else:
                for s in run:
                    _WRITE[type(s)](self, s)

    def _parts(self, parts: list[Part]) -> None:
        lives, calls = self.plan.lives.of, []
        huge = sum(len(part.body) for part in parts) > tuning.HUGE_BLOCK
        if self.mask is not None:
            life = lives[parts[0]][0], lives[parts[-1]][1]
            mask = self.plan.place(self.width, self.forked, life)
            self.pointer(mask).store(self.mask.to(I8))
        for part in parts:
            child = self.child(lives[part])
            if self.mask is not None:
                child.mask = child.pointer(mask).load(I8.times(self.width)).differs(0)
            child.block(part.body)
            straight = not any(s.blocks() for s in part.body)
            calls.append(child.invocation(hasty=straight and huge and self.width == 1))
        self.run(calls)


def _let(k: Writer, s: Let) -> None:
    last, products = s.inputs[-1], k.plan.products
    if s.op in (ops.MUL, ops.POWER, integers.ROUNDED_MUL):
        products.add(s.out)
    if s.op is ops.POWER and isinstance(last, Literal):
        k.define(s.out, instructions.power(k.number(s.inputs[0]), last.value))
        return
    if s.out in k.plan.steps or s.out not in k.plan.lanes:
        inputs = [k.value(x) for x in s.inputs]
    else:
        inputs = [k.number(x).spread(k.width) for x in s.inputs]
    inputs = [
        as_product(x) if var in products else x for var, x in zip(s.inputs, inputs, strict=True)
    ]
    k.define(s.out, instruction(s.op, inputs, last.dtype, s.out.dtype))


def _new(k: Writer, s: New) -> None:
    buffer, plan = s.buffer, k.plan
    k.started[buffer] = k.mask
    if k.width > 1 and buffer not in plan.lanes:
        plan.uniform.add(buffer)
    if buffer in plan.registers:
        first = k.value(s.fill or literal(0, buffer.dtype)).spread(plan.lanes.get(buffer, 1))
        k.held[buffer] = Held(k.mask, {at: Variable(first) for at in plan.registers[buffer]})
        return
    home = plan.homes.get(buffer) or plan.house(buffer, k.forked)  # a short loop is written twice
    if s.fill is None:
        return
    if plan.grows(buffer):
        k.pointer(home).at(I64, LENGTH).store(k.constant(I64, 0))
    else:
        fill(k, buffer, k.address(buffer), k.value(s.fill))


def _reserve(k: Writer, s: Reserve) -> None:
    """Python finds the memory. A buffer with a fill is filled only as far as this run uses it."""
    buffer, start = s.buffer, k.plan.fills[s.buffer]
    if k.width == 1 or k.step(s.last) == 0:
        last = k.value(s.last)
    else:
        last = k.only(k.positions(s.last), -1, k.mask).fold(lambda x, y: (x > y).select(x, y))
    record = k.pointer(k.plan.homes[buffer])
    length, capacity = record.at(I64, LENGTH), record.at(I64, CAPACITY)
    with k.when(last >= capacity.load(I64), rarely=True):
        entry = k.plan.row_bytes(buffer), start is not None
        k.ask(lambda workspace, words: workspace.grow(buffer, *entry, words), record, last)
    if start is not None:
        with k.repeat(lambda: length.load(I64) <= last):
            row = length.load(I64)
            fill(
                k, buffer, k.address(buffer).at(I8, row * k.plan.row_bytes(buffer)), k.value(start)
            )
            length.store(row + 1)


def _load(k: Writer, s: Load) -> None:
    x = k.read(s.buffer, flat(s.buffer, s.index))
    k.define(s.out, x.spread(k.plan.lanes.get(s.out, 1)))


def _store(k: Writer, s: Store) -> None:
    k.write(s.buffer, flat(s.buffer, s.index), k.number(s.value), s.combine)


def _branch(k: Writer, s: Branch) -> None:
    condition = k.value(s.condition)
    if s.condition not in k.plan.lanes:
        k.choose(condition, lambda: k.block(s.then), lambda: k.block(s.otherwise))
        return
    for side, taken in ((s.then, condition), (s.otherwise, ~condition)):
        mask = taken if k.mask is None else taken & k.mask
        with masked(k, mask):
            if _is_slight(k, side):
                k.block(side)
            else:
                with k.when(mask.any()):
                    k.block(side)


def _is_slight(k: Writer, block: Block) -> bool:
    """Say whether a block is safe with no lane running, and cheaper than a branch that misleads."""
    for s in block:
        if isinstance(s, (Load, Store)):
            shared = s.buffer not in k.plan.lanes and k.step(flat(s.buffer, s.index)) != 0
            if not (shared or s.buffer in k.held or not s.index):
                return False
        elif not isinstance(s, Let):
            return False
    return sum(map(costs.work, block)) <= tuning.SLIGHT_BRANCH


def _check(k: Writer, s: Check) -> None:
    failed = ~k.value(s.condition)
    if k.width == 1 or not any(x in k.plan.lanes for x in s.uses()):
        with k.when(failed, rarely=True):
            write_failure(k, s, [k.value(x) for x in s.shown])
    else:
        failed = failed.spread(k.width) & (k.mask or 1)
        with k.when(failed.any(), rarely=True):
            lane = k.first_lane(failed)
            write_failure(k, s, [k.number(x).lane(lane) for x in s.shown])
    if s.out:
        k.define(s.out, k.value(s.shown[0]))


def _lanes(k: Writer, s: Lanes) -> None:
    k.width = s.width
    k.block(s.body)
    k.width = 1


def _prefetch(k: Writer, s: Prefetch) -> None:
    start = k.element(s.buffer, flat(s.buffer, s.index))
    hints.note(k.private, k.value(s.slot), start, s.length * s.buffer.dtype.itemsize)


def _nest(k: Writer, s: Nest) -> None:
    at_first = dict.fromkeys(dict(s.axes), Index())
    starts = [
        k.element(it.buffer, flat(it.buffer, it.index).replace(at_first))
        for it in (s.out, *s.sources)
    ]
    counts = [k.value(x).to(I64) for x in s.arguments()]
    fetches = k.plan.has_hints and hints.can_fetch(s)
    code = k.argument(kernel(s, fetches)).to(POINTER)
    k.call(VOID, code, *starts, *counts, *[k.private] * fetches)
    if (work := costs.work(s)) > tuning.UNWATCHED / 10:
        k.burn(int(min(work, tuning.FUEL)))


_WRITE: dict[type, Callable[[Writer, Any], None]] = {
    Let: _let, New: _new, Reserve: _reserve, Load: _load, Store: _store, Branch: _branch,
    Check: _check, Range: write_loop, Lanes: _lanes, Fork: write_fork, Call: write_call,
    Prefetch: _prefetch, Product: _nest, Copy: _nest, Turn: write_turn,
}  # fmt: skip
