"""How the backward pass comes by the numbers of the forward one: it recomputes or keeps them.

A Frame is one block of the forward pass. What it keeps has an axis for each loop around it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    Check,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import Place, View, defined
from engine.compiler.passes.dependence import Footprint, Sharing, sharing
from engine.compiler.passes.differentiate.overwrites import Overwrites

_COSTLY = {ops.TANH, ops.SIGMOID, ops.SOFTPLUS, ops.POW}
_SLIGHT = {ops.ADD, ops.SUB, ops.MUL, ops.NEG}
_QUICK = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign"}
Axes = tuple[tuple[Index, int], ...]


@dataclass(eq=False)
class Tape:
    """What is added to the forward pass."""

    whole: set[Buffer]  # those that a Call takes, which cannot be part of another
    overwrites: Overwrites
    starts: Block = field(default_factory=list)  # ahead of all
    before: dict[Statement, Block] = field(default_factory=lambda: defaultdict(list))
    after: dict[Statement, Block] = field(default_factory=lambda: defaultdict(list))
    widened: dict[Buffer, View] = field(default_factory=dict)  # those that keep every pass

    def new(self, axes: Axes, like: Var | Buffer) -> View:
        shape = (*(n for _, n in axes), *getattr(like, "shape", ()))
        line = next((var.line for at, _ in axes for var, _ in at.terms if var.line), "")
        buffer = Buffer(shape, like.dtype, f"tape of the loop at {line}" if line else "tape")
        self.starts.append(New(buffer))
        return View(buffer, lambda index: (*(position for position, _ in axes), *index))


class Frame:
    """`later` holds the buffers that may change between the block's end and its reverse."""

    def __init__(
        self,
        block: Block,
        tape: Tape,
        later: set[Buffer],
        parent: Frame | None = None,
        owner: Statement | None = None,
        axes: Axes = (),
    ) -> None:
        """Without a `parent`, what the block defines is still there when its reverse runs."""
        self.block, self.tape, self.parent, self.owner, self.axes = block, tape, parent, owner, axes
        self.later = later
        self.own = {it.buffer for it in block if type(it) is New}
        self.position = {it: k for k, it in enumerate(block)}
        self.makers: dict[Var, Statement] = {}
        self.last_write: dict[Buffer, int] = {}
        self.stored: dict[Var, Store] = {}
        for k, it in enumerate(block):
            if (out := defined(it)) is not None:
                self.makers[out] = it
            for inner in walk([it]):
                self.last_write.update(dict.fromkeys(inner.writes(), k))
            if type(it) is Store and it.combine is None and isinstance(it.value, Var):
                self.stored[it.value] = it
        self.snapshots: dict[tuple[Statement, Buffer], View] = {}
        self.sharing: Sharing | None = sharing(owner) if isinstance(owner, Loop) else None
        self.prints: dict[Statement, Footprint] = {}

    def footprint(self, it: Statement) -> Footprint:
        if it not in self.prints:
            self.prints[it] = Footprint([it])
        return self.prints[it]

    def lasts(self, buffer: Buffer, at: Statement) -> Frame | None:
        """If what `at` touches of a buffer never changes again, return the Frame that starts it."""
        home = self
        while home.parent and buffer not in home.own:
            home = home.parent
        keeps = (
            buffer.shape and OPEN not in buffer.shape if home.parent else buffer not in self.later
        )
        return home if keeps and not self.tape.overwrites.after(buffer, at) else None

    def source(self, buffer: Buffer, at: Statement) -> Callable[[], View] | None:
        """Return where the reverse can read what `at` finds in a buffer, with no copy."""
        home = self.lasts(buffer, at)
        if home is None or (home.parent and buffer in self.tape.whole):
            return None
        return lambda: home.widen(buffer) if home.parent else View(buffer, lambda index: index)

    def widen(self, buffer: Buffer) -> View:
        """Give one of this block's buffers a place of its own in each pass."""
        if buffer not in self.tape.widened:
            self.tape.widened[buffer] = self.tape.new(self.axes, buffer)
        return self.tape.widened[buffer]

    def snapshot(self, buffer: Buffer, at: Statement) -> View:
        """Keep a copy of a buffer that a loop only reads, or as a Call leaves it."""
        if (at, buffer) not in self.snapshots:
            view = self.snapshots[at, buffer] = self.tape.new(self.axes, buffer)
            builder = Builder(self.tape.after[at])
            with builder.nest(buffer.shape) as index:
                builder.store(view.buffer, view.locate(tuple(index)), builder.load(buffer, index))
        return self.snapshots[at, buffer]

    def copy_point(self, buffer: Buffer) -> tuple[Frame, Statement] | None:
        """Return the outermost loop that only reads a buffer, if that reads enough to copy it."""
        frame, found = self, None
        while frame.parent and frame.owner and buffer not in frame.last_write:
            if isinstance(frame.owner, Loop):
                found = frame.parent, frame.owner
            frame = frame.parent
        if found is None or OPEN in buffer.shape:
            return None
        reads = sum(touch.times for touch in found[0].footprint(found[1]).touches[buffer])
        return found if reads > math.prod(buffer.shape) else None

    def is_steady(self, x: Atom) -> bool:
        """Say whether a number is the same in each pass of the loop that this is the body of."""
        is_own = x in self.makers or (isinstance(self.owner, Loop) and x is self.owner.index)
        return isinstance(self.owner, Loop) and isinstance(x, Var) and not is_own

    def keeps_beside(self, let: Let, slope: Statement) -> bool:
        """Move a sine's cosine, or the reverse, to the forward pass, where it is nearly free."""
        if not isinstance(slope, Let) or {let.op, slope.op} != {ops.SIN, ops.COS}:
            return False
        if not (self.parent and self._is_sequential()):
            return False
        self.tape.after[let].append(slope)
        self.makers[slope.out], self.position[slope] = slope, self.position[let]
        return True

    def supply(self, needed: Iterable[Var]) -> Block:
        """Return what gives the reverse of this block the Vars that it needs of it."""
        wanted = [x for x in needed if x in self.makers]
        ways = self._ways(wanted)
        roots = {x for x, way in ways.items() if way is None}
        tainted = set(roots)
        for x, way in ways.items():
            if way and not tainted.isdisjoint(way[1]):
                tainted.add(x)
        direct = tainted.intersection(wanted)
        is_small = 0 < _bytes(direct) * math.prod(n for _, n in self.axes) <= tuning.SMALL_TAPE
        saves_work = len(tainted - roots) >= 2 * len(direct) > 0
        kept = direct if (is_small and saves_work) or _bytes(direct) <= _bytes(roots) else roots
        for x, way in ways.items():  # one instruction costs less than a store and a load
            if way and getattr(self.makers[x], "op", None) in _SLIGHT:
                kept -= {x} if all(y in kept or y not in ways for y in way[1]) else set()
        builder, used = Builder(), set(wanted)
        for x, way in reversed(ways.items()):
            if x in used and x not in kept and way:
                used.update(way[1])
        for x, way in ways.items():
            if x in used and (x in kept or way is None):
                view = self.tape.new(self.axes, x)
                self.tape.after[self.makers[x]].append(Store(view.buffer, view.locate(()), x))
                builder.add(Load(x, view.buffer, view.locate(())))
            elif x in used and way:
                builder.add(way[0]())
        return builder.block

    def _ways(self, wanted: list[Var]) -> dict[Var, Way | None]:
        """For each Var that may be needed, in order: how to have it again without a tape."""
        ways: dict[Var, Way | None] = {}
        pending = list(wanted)
        while pending:
            if (x := pending.pop()) in self.makers and x not in ways:
                way = ways[x] = self._way(x, self.makers[x])
                pending += way[1] if way else ()
        order = {x: k for k, x in enumerate(self.makers)}
        return dict(sorted(ways.items(), key=lambda pair: order[pair[0]]))

    def _way(self, x: Var, it: Statement) -> Way | None:
        if isinstance(it, Check):
            return (lambda: Let(x, integers.CONVERT, it.shown[:1])), _vars(it.shown[:1])
        store = self.stored.get(x)
        if (
            store
            and store.index
            and self._is_ready(store, it)
            and (view := self.source(store.buffer, store))
        ):
            return _reading(x, view, store.index)
        if isinstance(it, Load):
            if view := self.source(it.buffer, it):
                return _reading(x, view, it.index)
            point = self.copy_point(it.buffer)
            return point and _reading(x, lambda: point[0].snapshot(it.buffer, point[1]), it.index)
        assert isinstance(it, Let)
        if _is_costly(it) and self._is_sequential():
            return None
        return (lambda: it), _vars(it.inputs)

    def _is_ready(self, store: Store, it: Statement) -> bool:
        """Say whether a store's place is known by the time of `it`."""
        makers = (self.makers.get(var) for axis in store.index for var, _ in axis.terms)
        return all(
            maker is None or self.position.get(maker, math.inf) < self.position[it]
            for maker in makers
        )

    def _is_sequential(self) -> bool:
        """Say whether the nearest loop cannot run in lanes, where costly ops are cheap."""
        frame: Frame | None = self
        while frame and frame.sharing is None:
            frame = frame.parent
        return bool(frame and frame.sharing and not frame.sharing.independent)

    def enter(self, loop: Loop) -> tuple[Axes, Var | Literal]:
        """Return the axes of a loop's body, and how many passes it has made."""
        count, size = loop.count, max(loop.count.high, 1)
        tape, made = self.tape, loop.count
        if loop.running:
            cell, made = (
                Buffer((), INT, "passes"),
                Var(INT, 0, min(count.high, loop.index.high + 1)),
            )
            tape.before[loop].append(New(cell, Literal(0, INT)))
            builder = Builder(tape.before[loop.body[0]])
            builder.store(cell, (), builder.atom(Index.of(loop.index) + 1))
            self._define(loop, tape.after[loop], Load(made, cell, ()))
        static = math.prod(abs(n) for _, n in self.axes) * size
        is_wasteful = loop.running and (size > tuning.EARLY_END or static > tuning.SPARSEST_TAPE)
        if static <= tuning.LONGEST_TAPE and not is_wasteful:
            return (*self.axes, (Index.of(loop.index), size)), made
        if not self.axes:
            return ((Index.of(loop.index), OPEN),), made
        # Each run of the loop goes on where the last one ended.
        cell, first = Buffer((), INT, "passes"), Var(INT, 0, 2**42)
        tape.starts.append(New(cell, Literal(0, INT)))
        self._define(loop, tape.before[loop], Load(first, cell, ()))
        builder = Builder(tape.after[loop])
        builder.store(cell, (), builder.let(ops.MAXIMUM, made, Literal(0, INT)), ops.ADD)
        return ((Index.of(first) + loop.index, OPEN),), made

    def _define(self, loop: Loop, block: Block, load: Load) -> None:
        block.append(load)
        self.makers[load.out], self.position[load] = load, self.position[loop]
        self.last_write[load.buffer] = len(self.block)


Way = tuple[Callable[[], Statement], list[Var]]  # what makes a Var again, and what that needs


def _is_costly(it: Let) -> bool:
    return it.op in _COSTLY or (it.op.native is not None and it.op.native not in _QUICK)


def _vars(atoms: Iterable[object]) -> list[Var]:
    return [x for x in atoms if isinstance(x, Var)]


def _bytes(kept: set[Var]) -> int:
    return sum(x.dtype.itemsize for x in kept)


def _reading(x: Var, view: Callable[[], View], index: Place) -> Way:
    def load() -> Statement:
        found = view()
        return Load(x, found.buffer, found.locate(index))

    return load, [var for axis in index for var, _ in axis.terms]
