"""The backward derivative: each block in reverse, where loads and stores change places.

t = a[i];  y = t * w;  c += y    ->    g = dc;  dw += g * t;  da[i] += g * w

Each buffer has a shadow for its gradient. The reverse is written with the forward pass's own
Vars, which `Frame.supply` then defines again, and each Sweep gets a fresh copy of the whole.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from engine import ops
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    OPEN,
    Atom,
    Block,
    Branch,
    Buffer,
    Call,
    Check,
    Let,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import Rewriter, defined, with_blocks
from engine.compiler.passes.dependence import Footprint, Sharing, sharing
from engine.compiler.passes.differentiate.merging import Twin, merge
from engine.compiler.passes.differentiate.overwrites import Overwrites
from engine.compiler.passes.differentiate.rules import Sums, Thing, active, nothing, shares
from engine.compiler.passes.differentiate.tapes import Frame, Tape
from engine.compiler.passes.names import reached
from engine.compiler.passes.products import product_stores


class Backward:
    """`forward` is the body with all that it must keep, for `sweep` to use."""

    def __init__(
        self,
        body: Block,
        sweeps: Sequence[Sweep],
        later: set[Buffer],
        careful: bool,
    ) -> None:
        self.careful, self.sums = careful, Sums()
        self.inputs = {x: None for it in sweeps for x, _ in it.inputs}
        self.outputs = {x: None for it in sweeps for x, _ in it.outputs}
        self.taps = {
            x: Buffer(getattr(x, "shape", ()), x.dtype, "tap") for it in sweeps for x, _ in it.taps
        }
        self.flowing = active(body, [*self.inputs, *self.taps], self.outputs)
        self.shadows = {
            x: Buffer(getattr(x, "shape", ()), x.dtype, f"d{getattr(x, 'name', '')}")
            for x in self.flowing
        }
        self.whole = {b for it in walk(body) if type(it) is Call for b in (*it.inputs, *it.outputs)}
        self.overwrites = Overwrites(body)
        self.senders: dict[Buffer, list[Statement]] = {}
        self.cells: set[Var] = set()  # the Vars whose gradients come from inner blocks too
        self.products = product_stores(body)
        self.replays: dict[Statement, tuple[Loop, Loop]] = {}  # a loop, and it with its reverse
        frame = Frame(body, Tape(self.whole, self.overwrites), later)
        self.reverse = self._block(frame)
        self.keeper = _Keeper(frame.tape)
        self.forward = frame.tape.starts + self.keeper.block(body)
        # What only the Record's own statements start, and what it finds.
        started = {it.buffer for it in walk(self.reverse) if type(it) is New}
        self.outer = {
            x: s for x, s in self.shadows.items() if isinstance(x, Buffer) and s not in started
        }

    def sweep(self, builder: Builder, sweep: Sweep) -> list[Twin]:
        """Write one backward pass."""
        targets = [(self.outer[x], target) for x, target in sweep.inputs if x in self.outer]
        targets += [(self.taps[x], target) for x, target in sweep.taps]
        # What is only added to, and has one target, can be that target.
        named = Counter(own for own, _ in targets)
        named.update(self.outer[x] for x in self.outer if self.overwrites.writers[x])
        named.update(self.outer[x] for x in self.outer if x in self.outputs or x in self.taps)
        bound = {own: target for own, target in targets if named[own] == 1}
        for own in (*self.outer.values(), *self.taps.values()):
            if own not in bound:
                bound[own] = builder.new(own.shape, own.dtype, -0.0, own.name)
        for x, seed in sweep.outputs:
            if x in self.outer:
                builder.copy(bound[self.outer[x]], seed, ops.ADD)
        copier, twins = Rewriter(buffers=bound, builder=builder), []
        for it in self.reverse:
            copier.statement(it)
            if it in self.replays:
                loop, both = self.replays[it]
                first = [self.keeper.loops[loop]]
                twins.append(Twin(first, builder.block[-1:], partial(copier.block, [both])))
        for own, target in targets:
            if bound[own] is not target:
                builder.copy(target, bound[own], ops.ADD)
        return twins

    def _block(self, frame: Frame) -> Block:
        """Return the reverse of a block."""
        builder, terms = Builder(), defaultdict[Atom, list[Atom]](list)
        moments = {} if frame.owner else self._tap_moments(frame)
        for k in range(len(frame.block) - 1, -2, -1):
            for tapped in moments.get(k, ()):
                builder.copy(self.taps[tapped], self.shadows[tapped], ops.ADD)
            if k >= 0:
                start = len(builder.block)
                self._statement(builder, frame, frame.block[k], terms)
                self.sums.note(builder.block[start:])
        for x, found in terms.items():  # those of outer blocks
            assert isinstance(x, Var)
            self.cells.add(x)
            builder.store(self.shadows[x], (), self.sums.total(builder, found), ops.ADD)
        own: list[Thing] = [
            it.buffer for it in frame.block if type(it) is New and it.buffer in self.flowing
        ]
        own = [x for x in own if x not in self.outputs and x not in self.inputs]
        own += [x for x in frame.makers if x in self.cells]
        body = _without_unused(builder.block)
        supply = frame.supply(Footprint(body).needs()) if frame.parent else []
        return [New(self.shadows[x], nothing(x.dtype)) for x in own] + _in_time(supply, body)

    def _statement(
        self, builder: Builder, frame: Frame, it: Statement, terms: dict[Atom, list[Atom]]
    ) -> None:
        if isinstance(it, (Let, Load)) and it.out in self.flowing:
            found = terms.pop(it.out, [])
            if it.out in self.cells:
                found.insert(0, builder.load(self.shadows[it.out]))
            if not found:
                return
            g = self.sums.total(builder, found)
            if it.out in self.taps:
                builder.store(self.taps[it.out], (), g, ops.ADD)
            if isinstance(it, Load):
                if it.buffer in self.flowing:
                    builder.store(self.shadows[it.buffer], it.index, g, ops.ADD)
            elif it.op.rule is not ops.no_gradient and not self.flowing.isdisjoint(it.inputs):
                wanted = [k for k, x in enumerate(it.inputs) if x in self.flowing]
                if it.op is ops.MUL and it.inputs[0] is it.inputs[1]:
                    g, wanted = builder.let(ops.ADD, g, g), [0]
                start, steady = len(builder.block), frame.is_steady(it.inputs[-1])
                for k, share in shares(builder, it, g, wanted, self.careful, steady).items():
                    x = it.inputs[k]
                    terms[x].append(builder.convert(share, x.dtype))
                    if frame.is_steady(x):  # no later pass waits for it, so free a register now
                        terms[x] = [self.sums.total(builder, terms[x])]
                builder.block[start:] = [
                    x for x in builder.block[start:] if not frame.keeps_beside(it, x)
                ]
        elif isinstance(it, Store) and it.buffer in self.flowing:
            shadow, none = self.shadows[it.buffer], nothing(it.buffer.dtype)
            if it.value in self.flowing and it.combine in (None, ops.ADD):
                if OPEN in shadow.shape and it.buffer not in self.outputs:  # a store grows it
                    builder.store(shadow, it.index, none, ops.ADD)
                terms[it.value].append(builder.load(shadow, it.index))
            if self._replaces(it, it.buffer):
                builder.store(shadow, it.index, none)
        elif isinstance(it, Call) and not self.flowing.isdisjoint(it.outputs):
            self._call(builder, frame, it)
        elif isinstance(it, Branch) and self._matters(it):
            sides = [
                Frame(side, frame.tape, frame.later, frame, it, frame.axes) for side in it.blocks()
            ]
            builder.add(Branch(it.condition, *map(self._block, sides)))
        elif isinstance(it, Loop) and self._matters(it):
            builder.add(self._loop(frame, it))

    def _matters(self, it: Statement) -> bool:
        return any(not self.flowing.isdisjoint(inner.writes()) for inner in walk([it]))

    def _replaces(self, it: Statement, buffer: Buffer) -> bool:
        """Say whether `it` may overwrite a number whose gradient is wanted, which starts anew."""
        if isinstance(it, Store) and it.combine is ops.ADD:
            return False
        if buffer not in self.senders:
            self.senders[buffer] = [
                x
                for x in self.overwrites.writers[buffer]
                if not isinstance(x, Store) or x.value in self.flowing or buffer in self.taps
            ]
        return buffer in self.inputs or self.overwrites.before(buffer, it, self.senders[buffer])

    def _tap_moments(self, frame: Frame) -> dict[int, list[Buffer]]:
        """A buffer's gradient is whole at the start, unless its last numbers replace others."""
        moments = defaultdict(list)
        for x in self.taps:
            if isinstance(x, Buffer) and x in self.flowing:
                is_reused = any(self._replaces(it, x) for it in self.overwrites.writers[x])
                moments[frame.last_write[x] if is_reused else -1].append(x)
        return moments

    def _loop(self, frame: Frame, loop: Loop) -> Loop:
        found = sharing(loop)
        if found.independent and self._is_better_replayed(frame, loop, found):
            return self._replay(frame, loop, {*found.apart, *found.totals})
        axes, count = frame.enter(loop)
        body = self._block(Frame(loop.body, frame.tape, frame.later, frame, loop, axes))
        return Loop(loop.index, count, body, backwards=not found.independent and not loop.backwards)

    def _is_better_replayed(self, frame: Frame, loop: Loop, found: Sharing) -> bool:
        """Say whether a pass has no matrix product, would keep something, and finds its data."""
        inner = list(walk(loop.body))
        if any(type(it) is Call or it in self.products for it in inner):
            return False
        is_sum = frame.parent is None and any(not buffer.shape for buffer in found.totals)
        if not is_sum and not (found.private and any(it.blocks() for it in inner)):
            return False
        read = {buffer for it in inner for buffer in it.reads()} - found.private
        homes = [frame.lasts(buffer, loop) for buffer in read]
        return all(home is not None and home.parent is None for home in homes)

    def _replay(self, frame: Frame, loop: Loop, results: set[Buffer]) -> Loop:
        """Run each pass again just ahead of its reverse, so that its tape is its own."""
        inner = Frame(loop.body, Tape(self.whole, self.overwrites), results, owner=loop)
        reverse, keeper = self._block(inner), _Keeper(inner.tape)
        body = inner.tape.starts + keeper.block(loop.body) + reverse
        found = [(it, *self.replays[it]) for it in reverse if it in self.replays]
        twins = [Twin([keeper.loops[old]], [it], partial(list, [both])) for it, old, both in found]
        both = Loop(loop.index, loop.count, merge(body, twins))
        again = _without_effects(both, results)
        self.replays[again] = loop, both
        return again

    def _call(self, builder: Builder, frame: Frame, call: Call) -> None:
        def again(buffer: Buffer) -> Buffer:
            if frame.parent is None and frame.lasts(buffer, call):
                return buffer
            view, copy = frame.snapshot(buffer, call), builder.new(buffer.shape, buffer.dtype)
            with builder.nest(buffer.shape) as index:
                builder.store(copy, index, builder.load(view.buffer, view.locate(tuple(index))))
            return copy

        seeds = [
            self.shadows[b] if b in self.flowing else builder.new(b.shape, b.dtype, 0.0)
            for b in call.outputs
        ]
        if call.transpose and not self.flowing.isdisjoint(call.inputs):
            inputs, outputs = (list(map(again, side)) for side in (call.inputs, call.outputs))
            block, gradients = call.transpose(inputs, outputs, seeds)
            builder.block += block
            for buffer, gradient in zip(call.inputs, gradients, strict=True):
                if gradient and buffer in self.flowing:
                    builder.copy(self.shadows[buffer], gradient, ops.ADD)
        for buffer, seed in zip(call.outputs, seeds, strict=True):
            if self._replaces(call, buffer):
                with builder.nest(seed.shape) as index:
                    builder.store(seed, index, nothing(seed.dtype))


def _without_unused(block: Block) -> Block:
    """Drop the shares that nobody wants, or their numbers would be kept for nothing."""
    used: set[Atom] = set()
    kept = []
    for it in reversed(block):
        if not isinstance(it, (Let, Load)) or it.out in used:
            kept.append(it)
            for inner in walk([it]):
                used.update(inner.uses())
    return kept[::-1]


def _in_time(supply: Block, body: Block) -> Block:
    """Put each statement of `supply` off until it is needed, so that few wait in registers."""
    makers: dict[Atom | None, Statement] = {defined(it): it for it in supply}
    order = {it: k for k, it in enumerate(supply)}

    def due(it: Statement) -> list[Statement]:
        return [makers.pop(x) for each in walk([it]) for x in each.uses() if x in makers]

    block: Block = []
    for it in body:
        block += [*sorted(reached(due(it), due), key=order.__getitem__), it] if makers else [it]
    return block


def _without_effects(loop: Loop, results: set[Buffer]) -> Loop:
    """Leave out what a loop that has run once need not do again."""

    def is_done(it: Statement) -> bool:
        return (type(it) is Store and it.buffer in results) or (type(it) is Check and not it.out)

    def strip(block: Block) -> Block:
        return [with_blocks(it, strip) for it in block if not is_done(it)]

    return replace(loop, body=strip(loop.body))


class _Keeper(Rewriter):
    """Copies the forward pass with a Tape's additions."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(buffers=tape.widened, fresh=False)
        self.tape = tape
        self.loops: dict[Statement, Statement] = {}  # the copy of each

    def statement(self, old: Statement) -> None:
        self.extend(self.tape.before.get(old, ()))
        super().statement(old)
        if isinstance(old, Loop):
            self.loops[old] = self.builder.block[-1]
        self.extend(self.tape.after.get(old, ()))
