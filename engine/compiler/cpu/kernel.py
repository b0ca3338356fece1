"""Kernels, and the tree of calls that a program becomes.

Every kernel is `kernel(shared, private, table, piece, pieces)`. The first two are the workspace's
memory for all threads and for this one. Offsets into them, and the kernels that it calls in turn,
come from the table and are no part of the code. So one compiled kernel serves many statements.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Self

from engine.compiler import tuning
from engine.compiler.cpu.builder import I8, I64, POINTER, VOID, Code, Register, Source, Type
from engine.compiler.cpu.instructions import stored, type_of
from engine.compiler.cpu.memory import FOREVER, Lifetimes, Place
from engine.compiler.ir.form import OPEN, Atom, Buffer, Index, Literal, Var

if TYPE_CHECKING:
    from engine.compiler.cpu.workspace import Workspace

SIGNATURE = (POINTER, POINTER, POINTER, I64, I64)
# The first words of shared memory. The address of each external follows them.
Word = IntEnum(
    "Word",
    "STOPPED THREADS PRIVATE STRIDE ASK SERVE CODE TABLE LONG ERROR DETAIL TRACEBACK EXTERNALS",
    start=0,
)
# The first word of private memory is its fuel. A growing buffer is three words of either.
ADDRESS, LENGTH, CAPACITY = range(3)
# Python that a kernel asks for. It gets the workspace and the address of some words.
Handler = Callable[["Workspace", int], None]


@dataclass(eq=False, slots=True)
class Invocation:
    """A kernel and its table. A Place stands for its offset, and the others for their addresses."""

    source: Source
    table: Sequence[int | Place | Source | list[Invocation]]


@dataclass(eq=False)
class Plan:
    """What the kernels of one program have agreed on."""

    lives: Lifetimes
    externals: dict[Buffer, int]
    places: list[Place] = field(default_factory=list)
    homes: dict[Var | Buffer, Place] = field(default_factory=dict)
    lanes: dict[Var | Buffer, int] = field(default_factory=dict)  # of what differs between them
    steps: dict[Var, int] = field(default_factory=dict)  # of integers that grow evenly across them
    uniform: set[Buffer] = field(default_factory=set)  # private to the lanes, but one for them all
    registers: dict[Buffer, dict[Index, None]] = field(default_factory=dict)  # in place of a home
    products: set[Var] = field(default_factory=set)
    fills: dict[Buffer, Literal | None] = field(default_factory=dict)
    handlers: list[Handler] = field(default_factory=list)
    sharing_out: Invocation | None = None
    forks: bool = False
    has_hints: bool = False

    def place(self, size: int, private: bool, life: tuple[int, int]) -> Place:
        self.places.append(Place(size, private, life))
        return self.places[-1]

    def row_bytes(self, buffer: Buffer) -> int:
        """Return the size of a buffer, or of one entry along its first axis if that is OPEN."""
        return abs(math.prod(buffer.shape)) * buffer.dtype.itemsize * self.lanes.get(buffer, 1)

    def width_of(self, var: Var) -> int:
        """Count the numbers that are kept of a Var. One that grows evenly needs only its first."""
        return 1 if var in self.steps else self.lanes.get(var, 1)

    def grows(self, buffer: Buffer) -> bool:
        return buffer.shape[:1] == (OPEN,) and buffer not in self.externals

    def house(self, thing: Var | Buffer, private: bool) -> Place:
        """Find room for a Var or a buffer."""
        life = self.lives.of.get(thing, (0, 0))
        if isinstance(thing, Var):
            size = thing.dtype.itemsize * self.width_of(thing)
        else:
            size, life = (24, FOREVER) if self.grows(thing) else (self.row_bytes(thing), life)
        self.homes[thing] = self.place(size, private, life)
        return self.homes[thing]


class Kernel(Code):
    """A function that is being written, with the table for one call of it."""

    def __init__(self, plan: Plan, life: tuple[int, int], forked: bool = False) -> None:
        super().__init__(*SIGNATURE)
        self.shared, self.private, self._table, self.piece, self.pieces = self.parameters
        self.plan, self.life, self.forked = plan, life, forked
        self.table: list[int | Place | Source | list[Invocation]] = []
        self.values: dict[Var, Register] = {}
        self.moved: dict[Buffer, Place] = {}  # where to find the address of a piece's own total
        self._numbers = 0
        self._pointers: dict[Place | Buffer, Register] = {}

    def child(self, life: tuple[int, int] | None = None) -> Self:
        """Start a kernel for this one to call."""
        child = type(self)(self.plan, life or self.life, self.forked)
        child.moved = dict(self.moved)
        return child

    def invocation(self, hasty: bool = False) -> Invocation:
        return Invocation(replace(self.finish(), hasty=hasty), self.table)

    def argument(self, value: int | Place | Source | list[Invocation]) -> Register:
        """Return an integer that comes from the table, so that the code does not depend on it."""
        self.table.append(value)
        return self._table.at(I64, len(self.table) - 1).load(I64)

    def word(self, word: int, type: Type = I64) -> Register:
        return self.shared.at(I64, int(word)).load(type)

    def pointer(self, place: Place) -> Register:
        if place not in self._pointers:
            with self.at_entry():
                base = self.private if place.private else self.shared
                self._pointers[place] = base.at(I8, self.argument(place))
        return self._pointers[place]

    def define(self, var: Var, x: Register) -> None:
        self.values[var] = x
        if var in self.plan.homes:
            self._slot(var).store(x.to(stored(x.type)))

    def _slot(self, var: Var) -> Register:
        home = self.plan.homes[var]
        self._numbers += 1
        if self._numbers <= tuning.FEW_NUMBERS:
            return self.pointer(home)
        return (self.private if home.private else self.shared).at(I8, home.offset)

    def value(self, x: Atom | Index) -> Register:
        """Return a number, from a register if this kernel made it and otherwise from memory."""
        if isinstance(x, Literal):
            return self.constant(type_of(x.dtype), x.value)
        if isinstance(x, Index):
            total = self.constant(I64, x.offset)
            for var, stride in self.ordered(x):
                total += self.value(var) * stride
            return total
        if x in self.values:
            return self.values[x]
        type = type_of(x.dtype, self.plan.width_of(x))
        if self._numbers < tuning.FEW_NUMBERS and self.plan.lives.born[x] < self.life[0]:
            self._slot(x)
            with self.at_entry():
                self.values[x] = self.pointer(self.plan.homes[x]).load(stored(type)).to(type)
            return self.values[x]
        return self._slot(x).load(stored(type)).to(type)

    def ordered(self, index: Index) -> list[tuple[Var, int]]:
        """Return the terms, oldest first: equal nests get equal code, and loops hoist the most."""
        return sorted(index.terms, key=lambda term: self.plan.lives.born[term[0]])

    def move(self, buffer: Buffer, start: Register) -> None:
        """Have this kernel, and those that it calls, find a buffer at `start`."""
        self.moved[buffer] = self.plan.place(8, True, self.life)
        self.pointer(self.moved[buffer]).store(start)
        self._pointers[buffer] = start

    def address(self, buffer: Buffer) -> Register:
        if self.plan.grows(buffer):
            return self.pointer(self.plan.homes[buffer]).load(POINTER)
        if buffer not in self._pointers:
            with self.at_entry():
                if buffer in self.moved:
                    start = self.pointer(self.moved[buffer]).load(POINTER)
                elif buffer in self.plan.externals:
                    word = self.argument(Word.EXTERNALS + self.plan.externals[buffer])
                    start = self.shared.at(I64, word).load(POINTER)
                else:
                    start = self.pointer(self.plan.homes[buffer])
            self._pointers[buffer] = start
        return self._pointers[buffer]

    def ask(self, handler: Handler, *words: Register, leave: bool = True) -> None:
        """Have Python run `handler`. If that raises, every thread ends the run when it can."""
        self.plan.handlers.append(handler)
        given = self.stack(I64, len(words) + 1)
        for position, word in enumerate(words):
            given.at(I64, position).store(word)
        number = self.argument(len(self.plan.handlers) - 1)
        self.call(VOID, self.word(Word.ASK, POINTER), self.shared, number, given)
        if leave:
            self.leave_if_stopped()

    def leave_if_stopped(self) -> None:
        self.leave_if(self.emit(I64, f"load volatile i64, {self.shared}").differs(0))

    def burn(self, work: Register | int, leave: bool = True) -> None:
        """Count work, and now and then let Python look for Ctrl-C."""
        fuel = self.private.load(I64) - work
        self.private.store(fuel)
        with self.when(fuel < 0, rarely=True):
            self.private.store(fuel.like(tuning.FUEL))
            self.ask(lambda workspace, words: None, leave=leave)

    def invoke(self, entry: Register, piece: Register, pieces: Register) -> None:
        """Call the kernel whose code and table are at `entry`."""
        code, table = entry.load(POINTER), entry.at(I64, 1).load(POINTER)
        self.call(VOID, code, self.shared, self.private, table, piece, pieces)
        self.leave_if_stopped()

    def run(self, calls: list[Invocation]) -> None:
        """Call kernels one after another."""
        entries = self.argument(calls).to(POINTER)
        with self.loop(self.argument(2 * len(calls)), 2) as i:
            self.invoke(entries.at(I64, i), self.piece, self.pieces)
