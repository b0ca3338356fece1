"""Reads and writes buffers, one number at a time or in lanes, in memory or in registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from engine.compiler import tuning
from engine.compiler.cpu import masks
from engine.compiler.cpu.builder import BOOL, I32, I64, Register, Type, Variable, kind
from engine.compiler.cpu.instructions import identity, instruction, stored, type_of
from engine.compiler.cpu.kernel import Kernel, Plan
from engine.compiler.cpu.varying import step_of
from engine.compiler.ir.form import Atom, Block, Buffer, Index, Var
from engine.op import Op

Mask = Register | None  # the lanes that run, if not all do


@dataclass
class Held:
    """The places of a buffer that are in registers for a while, and the mask from that time."""

    mask: Mask
    places: dict[Index, Variable] = field(default_factory=dict)


class Accessor(Kernel):
    """A kernel that may be in lanes. A register there has one number for all, or `width` numbers.

    A private buffer that varies has the lanes as a further, last axis. Some lane runs wherever
    code can fail, so a place that the lanes share is inside its buffer.
    """

    def __init__(self, plan: Plan, life: tuple[int, int], forked: bool = False) -> None:
        super().__init__(plan, life, forked)
        self.width = 1
        self.mask: Mask = None
        self.held: dict[Buffer, Held] = {}
        self.started: dict[Buffer, Mask] = {}  # no other lanes have anything in a private buffer

    def block(self, block: Block) -> None:
        raise NotImplementedError

    def child(self, life: tuple[int, int] | None = None) -> Self:
        child = super().child(life)
        child.width = self.width
        return child

    def counting(self) -> Register:
        """Return the number of each lane."""
        return self.constant(I64.times(self.width), range(self.width))

    def number(self, x: Atom) -> Register:
        """Like `value`, which has only the first lane of an integer that grows evenly."""
        first = self.value(x)
        if isinstance(x, Var) and (step := self.plan.steps.get(x)):
            return first.spread(self.width) + self.counting() * step
        return first

    def step(self, position: Index) -> int | None:
        return step_of(position, self.plan.lanes.keys(), self.plan.steps)

    def positions(self, position: Index) -> Register:
        """Return a position for each lane."""
        scattered = [(x, n) for x, n in self.ordered(position) if self.step(Index.of(x)) is None]
        even = position - Index(frozenset(scattered))
        total = self.value(even).spread(self.width) + self.counting() * self.step(even)
        for var, stride in scattered:
            total += self.value(var) * stride
        return total

    def only(self, x: Register, otherwise: Register | float, mask: Mask) -> Register:
        return x if mask is None else mask.select(x, otherwise)

    def first_lane(self, condition: Register) -> Register:
        bits = condition.bits_as(kind(f"i{self.width}", 1)).to(I64, signed=False)
        return self.call(I64, "llvm.cttz.i64", bits, self.constant(BOOL, 1))

    def lanes_running(self) -> Register:
        assert self.mask
        bits = self.mask.bits_as(kind(f"i{self.width}", 1)).to(I64, signed=False)
        return self.intrinsic("ctpop", bits)

    def read(self, buffer: Buffer, position: Index) -> Register:
        if buffer in self.held:
            return self.held[buffer].places[position].value
        type, step = stored(type_of(buffer.dtype)), self._step(buffer, position)
        if step == 0:
            x = self.element(buffer, position).load(type)
        elif step is None:
            x = self._gather(buffer, position, type.times(self.width))
        else:
            x = self._load(self.element(buffer, position), type, step, self._mask_for(buffer))
        return x.differs(0) if buffer.dtype.kind == "b" else x

    def write(
        self, buffer: Buffer, position: Index, x: Register, combine: Op | None = None
    ) -> None:
        def combined(old: Register, new: Register) -> Register:
            assert combine
            return instruction(combine, [old, new], buffer.dtype, buffer.dtype)

        step, held = self._step(buffer, position), self.held.get(buffer)
        one_place = held.places[position].type.lanes == 1 if held else step == 0
        if one_place and self.width > 1 and buffer not in self.plan.uniform:
            assert combine, "lanes that store to one place are not independent"
            nothing = self.value(identity(combine, buffer.dtype)).spread(self.width)
            x = self.only(x.spread(self.width), nothing, self.mask).fold(combined)
        if held:
            variable = held.places[position]
            old, x = variable.value, x.spread(variable.type.lanes)
            mask = None if one_place or self.mask is held.mask else self.mask
            variable.value = self.only(combined(old, x) if combine else x, old, mask)
            return
        if step is None:
            self._scatter(buffer, position, x.spread(self.width), combined if combine else None)
            return
        x = x.spread(self.width) if step else x
        if combine:
            x = combined(self.read(buffer, position), x)
        x, pointer = x.to(stored(x.type)), self.element(buffer, position)
        if step == 0:
            pointer.store(x)
        elif (
            buffer in self.plan.lanes
        ):  # the other lanes' places are ours too, and can be rewritten
            mask = None if self.started.get(buffer) is self.mask else self.mask
            pointer.store(x if mask is None else mask.select(x, pointer.load(x.type)))
        else:
            self._store(pointer, x, step, self.mask)

    def _mask_for(self, buffer: Buffer) -> Mask:
        return None if buffer in self.plan.lanes else self.mask

    def _step(self, buffer: Buffer, position: Index) -> int | None:
        """Return the elements from one lane's place to the next, if that is even and short."""
        if self.width == 1:
            return 0
        step = self.step(position)
        if buffer in self.plan.lanes:
            return 1 if step == 0 else None
        return step if step is None or abs(step) <= tuning.LONGEST_SHUFFLE else None

    def element(self, buffer: Buffer, position: Index) -> Register:
        """Return the address of the first lane's place."""
        type, pointer = stored(type_of(buffer.dtype)), self.address(buffer)
        position *= self.plan.lanes.get(buffer, 1)
        for var, stride in self.ordered(position):
            pointer = pointer.at(type, self.value(var) * stride if stride != 1 else self.value(var))
        return pointer.at(type, position.offset) if position.offset else pointer

    def _offsets(self, buffer: Buffer, position: Index) -> Register:
        offsets = self.positions(position)
        return offsets * self.width + self.counting() if buffer in self.plan.lanes else offsets

    def _each_lane(self, buffer: Buffer, position: Index) -> list[Register] | None:
        """Return each lane's address, if all run and they are few enough to write out."""
        if (
            self.mask is not None
            or self.width > tuning.MOST_WRITTEN_OUT
            or buffer in self.plan.lanes
        ):
            return None
        scattered = Index(frozenset(x for x in position.terms if x[0] in self.plan.lanes))
        start, type = self.element(buffer, position - scattered), stored(type_of(buffer.dtype))
        if (step := self.step(scattered)) is not None:
            return [
                start.at(type, self.value(scattered) + lane * step) for lane in range(self.width)
            ]
        offsets = self.positions(scattered)
        return [start.at(type, offsets.lane(lane)) for lane in range(self.width)]

    def _gather(self, buffer: Buffer, position: Index, type: Type) -> Register:
        if places := self._each_lane(buffer, position):
            return self.vector([place.load(type.times(1)) for place in places])
        start, offsets = self.address(buffer), self._offsets(buffer, position)
        where = self.emit(type.of("ptr"), f"getelementptr {type.element}, {start}, {offsets}")
        name = f"llvm.masked.gather.{type.suffix}.v{self.width}p0"
        mask, size = self.mask or self.constant(type.of("i1"), 1), self.constant(I32, type.size)
        return self.call(type, name, where, size, mask, self.constant(type, 0))

    def _span(
        self, start: Register, type: Type, step: int, mask: Mask
    ) -> tuple[Register, list[int], Register]:
        """Return the stretch of memory that holds the lanes: its start, where each lane is in it,
        and a mask for it."""
        width = self.width
        places = [lane * step + (width - 1) * max(-step, 0) for lane in range(width)]
        lanes = [places.index(k) if k in places else width for k in range(width * abs(step))]
        mask = mask or self.constant(BOOL.times(width), 1)
        return start.at(type, -places[0]), places, mask.shuffle(mask.like(0), lanes)

    def _load(self, pointer: Register, type: Type, step: int, mask: Mask) -> Register:
        if step == 1:
            return masks.load(pointer, type.times(self.width), mask)
        start, places, mask = self._span(pointer, type, step, mask)
        span = masks.load(start, type.times(mask.type.lanes), mask)
        return span.shuffle(span, places)

    def _store(self, pointer: Register, x: Register, step: int, mask: Mask) -> None:
        if step != 1:
            pointer, places, mask = self._span(pointer, x.type, step, mask)
            x = x.shuffle(
                x, [places.index(k) if k in places else 0 for k in range(mask.type.lanes)]
            )
        masks.store(pointer, x, mask)

    def _scatter(
        self, buffer: Buffer, position: Index, x: Register,
        combined: Callable[[Register, Register], Register] | None,
    ) -> None:  # fmt: skip
        """Store lane after lane, as two of them may have the same place."""
        x = x.to(stored(x.type))
        one, numbers = x.type.times(1), self.stack(x.type)

        def store(pointer: Register, new: Register) -> None:
            if combined and buffer.dtype.kind == "b":
                new = combined(pointer.load(one).differs(0), new.differs(0)).to(one)
            elif combined:
                new = combined(pointer.load(one), new)
            pointer.store(new)

        if places := self._each_lane(buffer, position):
            for k, place in enumerate(places):
                store(place, x.lane(k))
            return
        offsets, start = self.stack(I64.times(self.width)), self.address(buffer)
        offsets.store(self._offsets(buffer, position))
        numbers.store(x)
        mask = self.mask or self.constant(BOOL.times(self.width), 1)
        left = Variable(mask.bits_as(kind(f"i{self.width}", 1)).to(I64, signed=False))
        with self.repeat(lambda: left.value.differs(0)):
            lane = self.call(I64, "llvm.cttz.i64", left.value, self.constant(BOOL, 1))
            store(start.at(one, offsets.at(I64, lane).load(I64)), numbers.at(one, lane).load(one))
            left.value &= left.value - 1
