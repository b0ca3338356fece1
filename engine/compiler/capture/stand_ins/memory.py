"""The memory behind stand-in arrays, and views of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from engine.compiler.capture.signature import EXACT, readable
from engine.compiler.capture.stand_ins.scalars import Traced, atom_of, causes_of, kind_of, wrap
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, Causes, Kind, joined
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir import integers
from engine.compiler.ir.form import F64, INT, OPEN, Buffer, DType, Index, Literal, Var
from engine.op import Op

Extent = int | Traced  # a length may depend on a loop's index, as that of x[:i] does
Shape = tuple[Any, ...]
# Why a Storage is frozen, if it only stands in for a copy that was not made.
COPY = "stores into an array that jit reads from a copy. Work on a .copy() of your own."
_DROPS = "stores a Value in an array of integers, which drops its gradient. Use an array of floats."


def most(extent: Extent) -> int:
    """Return the length to make room for."""
    if type(extent) is not Traced:
        return int(extent)
    return extent.atom.high if extent.atom.high < 2**31 else OPEN


def index_of(x: Any) -> Index:
    """Return an integer, plain or traced, as a position."""
    return current().builder.index(atom_of(x, INT))


def require_native(dtype: DType) -> None:
    """Refuse an array of a type that compiled code has no instructions for, such as float16."""
    if dtype.kind not in "biuf" or readable(dtype) != dtype:
        problem = f"makes an array of {dtype}. Use float32, float64, integers or bools."
        current().refuse(problem, FROM_DATA)


@contextmanager
def nest(shape: Shape) -> Iterator[list[Index]]:
    """Write a loop for each axis."""
    builder = current().builder
    counts = [atom_of(n, INT) for n in shape]
    with ExitStack() as stack:
        yield [
            Index() if n == Literal(1, INT) else Index.of(stack.enter_context(builder.loop(n)))
            for n in counts
        ]


class Storage:
    """A Buffer, with what the trace knows of its numbers."""

    def __init__(
        self, buffer: Buffer, kind: Kind, causes: Causes = NO_CAUSES, frozen: str = ""
    ) -> None:
        self.buffer, self.kind, self.causes = buffer, kind, causes
        self.frozen = frozen  # the problem with a store, if there is one
        self.before_change: Callable[[], None] | None = None  # if it stands for a real array
        self.is_changed = False  # in place, since it was filled
        self.region = current().region
        self.identity: Any = self  # or the real array that it has taken over from
        self.adapts = kind.dtype == F64 or kind.is_value  # or else converts what it is given
        self.made_by: tuple[Op | None, Sequence[Any]] | None = None  # if all were by one op
        self.in_use: Callable[[], Extent] | None = None  # the rows of a list that grows
        self.span: tuple[int, int] | None = None  # of integers that never change
        self.order: list[int] | None = None  # of its axes in NumPy's memory, if not surely C's

    @classmethod
    def new(cls, shape: Shape, kind: Kind, fill: Any = None) -> Storage:
        require_native(kind.dtype)
        lengths = [most(n) for n in shape]
        if OPEN in lengths[1:] or (OPEN in lengths and fill is not None):
            problem = "makes an array whose shape depends on the data, which compiled code cannot."
            current().refuse(problem, causes_of(*shape) or FROM_DATA)
        return cls(current().builder.new(lengths, kind.dtype, fill), kind)

    @property
    def storage(self) -> Storage:
        return self

    def reach(self) -> None:
        tape = current()
        tape.reach(self.region, bool(tape.sealed) and self.kind.is_value and not self.frozen)
        tape.used(self.identity)

    def load(self, index: Sequence[Index]) -> Traced:
        self.reach()
        out = current().builder.load(self.buffer, index)
        if out.dtype == INT and (self.span or self.kind.weak):
            out.low, out.high = self.span or (-EXACT, EXACT)
        x = Traced(out, self.kind, self.causes)
        x.op, x.parents = self.made_by or (None, ())
        return x

    def store(self, index: Sequence[Index], x: Any, combine: Op | None = None) -> None:
        """Write a number, once `admit` has made room for its kind."""
        tape = current()
        self.causes |= causes_of(x) | tape.causes(self.region.home())
        made_by = (x.op, x.parents) if type(x) is Traced and not combine else (None, ())
        self.made_by = made_by if (self.made_by or made_by)[0] is made_by[0] else (None, ())
        tape.builder.store(self.buffer, index, atom_of(x, self.buffer.dtype), combine)

    def admit(self, new: Kind) -> None:
        """Get ready for a change in place. A wider kind holds from the array's birth on."""
        tape, old = current(), self.kind
        if self.before_change:
            self.before_change()
        if self.frozen is COPY and not tape.lessons.copies:
            tape.lessons.copies = True
            tape.restart(tape.root)
        if self.frozen:
            tape.refuse(self.frozen, self.causes or FROM_DATA)
        self.reach()
        kind, self.is_changed = self.wider(new), True
        if (kind.dtype, kind.weak, kind.open_levels) == (old.dtype, old.weak, old.open_levels):
            self.kind = kind
        else:
            tape.ahead(self.region.home(), lambda: self._widen(kind))

    def wider(self, new: Kind) -> Kind:
        old = self.kind
        if not self.adapts:
            if new.is_value and old.dtype.kind != "f":
                current().refuse(_DROPS, FROM_DATA)
            return old._replace(levels=new.open_levels | old.levels, known=0)
        return joined(old, new)

    def _widen(self, kind: Kind) -> None:
        if kind.dtype != self.buffer.dtype:
            builder, shape = current().builder, self.buffer.shape
            old, self.buffer = self.buffer, builder.new(shape, kind.dtype)
            with nest((self.in_use(), *shape[1:]) if self.in_use else shape) as index:
                builder.store(
                    self.buffer, index, builder.convert(builder.load(old, index), kind.dtype)
                )
        self.kind = kind


def birth(thing: Any) -> Region:
    """Return the open region in which a Storage, or a thing of Python's, was made."""
    return thing.region.home() if isinstance(thing, Storage) else current().birth(thing)


class Flat:
    """A view's elements in C order, as memory with one axis. Every reshape is a view of one."""

    def __init__(self, view: View) -> None:
        self.view = view

    @property
    def storage(self) -> Storage:
        return self.view.memory.storage

    def split(self, flat: Index) -> list[Index] | None:
        """Return the position on each axis, if no division is needed to find it."""
        index = []
        for n in self.view.shape[:0:-1]:
            rows = Index(frozenset((v, int(k / n)) for v, k in flat.terms if abs(k) >= n))
            rest = flat - rows * n
            carry = rest.low // n
            if rest.high - carry * n >= n:
                return None
            index.append(rest - carry * n)
            flat = rows + carry
        return [flat, *index[::-1]] if self.view.shape else []

    def _unravel(self, flat: Index) -> list[Index]:
        if (index := self.split(flat)) is not None:
            return index
        builder, shape, index = current().builder, self.view.shape, []
        position = builder.atom(flat)
        for axis, n in enumerate(shape):
            size = Literal(math.prod(shape[axis + 1 :]), INT)
            rows = builder.let(integers.QUOTIENT, position, size)
            if type(n) is not Traced:  # as only the first can be, which needs no remainder
                rows = builder.let(integers.REMAINDER, rows, Literal(n, INT))
            index.append(Index.of(rows))
        return index

    def load(self, index: Sequence[Index]) -> Traced:
        return self.view.load(self._unravel(index[0]))

    def store(self, index: Sequence[Index], x: Any, combine: Op | None = None) -> None:
        self.view.store(self._unravel(index[0]), x, combine)


class View:
    """Element `index` is at `origin` plus each position times its axis's `steps`."""

    def __init__(
        self,
        memory: Storage | Flat,
        shape: Shape,
        origin: Sequence[Index] | None = None,
        steps: Sequence[Sequence[int]] | None = None,
        causes: Causes = NO_CAUSES,
    ) -> None:
        axes = range(len(shape))
        self.memory, self.shape, self._causes = memory, tuple(shape), causes
        self.origin = tuple([Index()] * len(shape) if origin is None else origin)
        self.steps = [[int(a == b) for b in axes] for a in axes] if steps is None else list(steps)
        self.region = current().region

    @classmethod
    def new(cls, shape: Sequence[Any], kind: Kind, fill: Any = None) -> View:
        return cls(Storage.new(tuple(shape), kind, fill), tuple(shape))

    @property
    def storage(self) -> Storage:
        return self.memory.storage

    @property
    def kind(self) -> Kind:
        return self.storage.kind.element

    def part(self, at: Sequence[Index], causes: Causes) -> View:
        """Return what is at a position on the first axes."""
        rank = len(at)
        return View(self.memory, self.shape[rank:], self.locate(at), self.steps[rank:], causes)

    def first(self, rows: Extent, causes: Causes, start: Index | None = None) -> View:
        """Return so many rows."""
        origin = self.locate([start]) if start else self.origin
        return View(self.memory, (rows, *self.shape[1:]), origin, self.steps, causes)

    @property
    def causes(self) -> Causes:
        return self._causes | self.storage.causes

    def locate(self, index: Sequence[Index]) -> list[Index]:
        """Return where an element is in the memory."""
        if any(axis.terms for axis in self.origin):
            current().reach(self.region, False)
        position = list(self.origin)
        for i, steps in zip(index, self.steps, strict=False):
            for axis, step in enumerate(steps):
                if step:
                    position[axis] += i * step
        return position

    def load(self, index: Sequence[Index]) -> Traced:
        x = self.memory.load(self.locate(index))
        x.causes |= self._causes
        return x

    def store(self, index: Sequence[Index], x: Any, combine: Op | None = None) -> None:
        self.memory.store(self.locate(index), x, combine)

    def is_regular(self) -> bool:
        """Say whether a loop over it can find each element without dividing."""
        if not isinstance(self.memory, Flat):
            return True
        probe = [Index.of(Var(INT, 0, most(n) - 1) if most(n) > 1 else 0) for n in self.shape]
        return self.memory.split(self.locate(probe)[0]) is not None

    def is_same(self, other: View) -> bool:
        """Say whether both are the same elements in the same order."""
        a, b = self.memory, other.memory
        same = a is b or (isinstance(a, Flat) and isinstance(b, Flat) and a.view.is_same(b.view))
        places = (self.origin, self.steps) == (other.origin, other.steps)
        return same and places and alike(self.shape, other.shape)

    def is_whole(self) -> bool:
        """Say whether it is all of a buffer that the trace has made."""
        storage = self.storage
        return not storage.frozen and self.is_same(View(storage, storage.buffer.shape))


def flat_index(index: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return an element's position in C order."""
    return sum((i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index)), Index())


def alike(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Say whether two shapes are surely equal."""
    if len(first) != len(second) or Traced not in map(type, (*first, *second)):
        return len(first) == len(second) and tuple(first) == tuple(second)
    return all(index_of(a) == index_of(b) for a, b in zip(first, second, strict=True))


def integer(index: Index, causes: Causes, high: int | None = None) -> Any:
    """Return a position as a Python integer, plain or traced, known to be at most `high`."""
    atom = current().builder.atom(index)
    if isinstance(atom, Var) and high is not None and index != Index.of(atom):
        atom.high = min(atom.high, high)
    return wrap(atom, kind_of(0), causes)
