"""The form: typed statements on numbers and buffers, with regions for loops and branches.

A Var is assigned once, and lives to the end of its block. Whatever changes, or leaves a region,
is in a Buffer; one with no axes is a cell. An operation on whole arrays is a nest of loops, so the
form's size is that of the source and not of the work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.op import Op

DType = np.dtype[Any]
BOOL, INT, F32, F64 = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
LEAST, MOST = -(2**63), 2**63 - 1
OPEN = -1  # the length of a first axis that is known only when the program runs


@dataclass(eq=False, slots=True)
class Var:
    """A number. An integer lies from `low` to `high` wherever it is computed."""

    dtype: DType
    low: int = LEAST
    high: int = MOST
    line: str = ""  # of the user's loop, if this is its index


@dataclass(eq=False, slots=True)
class Literal:
    """A number that is known. Zeros of different signs differ, and a NaN equals itself."""

    value: float
    dtype: DType

    def __eq__(self, other: object) -> bool:
        same_type = isinstance(other, Literal) and self.dtype == other.dtype
        return same_type and repr(self.value) == repr(other.value)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self.value) if self.value == self.value else 0

    @property
    def low(self) -> int:
        return int(self.value)

    high = low


Atom = Var | Literal


@dataclass(slots=True, unsafe_hash=True)  # it never changes, but a frozen one is slow to make
class Index:
    """A position along one axis: `offset` plus each integer Var times its stride."""

    terms: frozenset[tuple[Var, int]] = frozenset()
    offset: int = 0

    @staticmethod
    def of(x: Index | Atom | int) -> Index:
        if isinstance(x, Index):
            return x
        if isinstance(x, Var):
            return Index(frozenset({(x, 1)}))
        return Index(offset=int(x.value if isinstance(x, Literal) else x))

    def __add__(self, other: Index | Atom | int) -> Index:
        other = Index.of(other)
        if not (self.terms and other.terms):
            return Index(self.terms or other.terms, self.offset + other.offset)
        strides = dict(self.terms)
        for var, stride in other.terms:
            strides[var] = strides.get(var, 0) + stride
        terms = frozenset([term for term in strides.items() if term[1]])
        return Index(terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        terms = frozenset([(var, stride * factor) for var, stride in self.terms if factor])
        return Index(terms, self.offset * factor)

    def __sub__(self, other: Index | Atom | int) -> Index:
        return self + Index.of(other) * -1

    def stride(self, var: Var) -> int:
        """Return how far the position moves when `var` grows by one."""
        return dict(self.terms).get(var, 0)

    def replace(self, new: Mapping[Var, Index | Atom]) -> Index:
        """Return this position with other things in place of some Vars."""
        moved = self
        for var, stride in self.terms:
            if var in new:
                if moved is self:
                    moved = Index(
                        frozenset([x for x in self.terms if x[0] not in new]), self.offset
                    )
                moved += Index.of(new[var]) * stride
        return moved

    @property
    def low(self) -> int:
        low = self.offset
        for var, stride in self.terms:
            low += stride * (var.low if stride > 0 else var.high)
        return low

    @property
    def high(self) -> int:
        high = self.offset
        for var, stride in self.terms:
            high += stride * (var.high if stride > 0 else var.low)
        return high


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory. Where the first axis is OPEN, the caller's array sets it or it grows as it fills."""

    shape: tuple[int, ...]
    dtype: DType
    name: str = ""
    dense: bool = False  # the caller has seen that too few of its numbers are zero to skip them


class Statement:
    """Each kind says which Vars it uses, which buffers it touches, and which blocks it holds."""

    __slots__ = ()

    def uses(self) -> Sequence[Atom]:
        return ()

    def reads(self) -> Sequence[Buffer]:
        return ()

    def writes(self) -> Sequence[Buffer]:
        return ()

    def blocks(self) -> Sequence[Block]:
        return ()


Block = list[Statement]


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    """Yield every statement of a block and of its regions, in the order written."""
    waiting: list[Iterator[Statement]] = [iter(block)]
    while waiting:
        for statement in waiting[-1]:
            yield statement
            if inner := statement.blocks():
                waiting += map(iter, reversed(inner))
                break
        else:
            waiting.pop()


def statement_count(block: Sequence[Statement]) -> int:
    """Count the statements of a block, at any depth."""
    return sum(1 for _ in walk(block))


@dataclass(eq=False, slots=True)
class Let(Statement):
    """`out = op(*inputs)`. It is pure, and safe on any numbers."""

    out: Var
    op: Op
    inputs: tuple[Atom, ...]

    def uses(self) -> Sequence[Atom]:
        return self.inputs


@dataclass(eq=False, slots=True)
class New(Statement):
    """Starts a buffer's life, which lasts to the end of the block. Without `fill` it is rubbish."""

    buffer: Buffer
    fill: Literal | None = None

    def writes(self) -> Sequence[Buffer]:
        return (self.buffer,)


@dataclass(eq=False, slots=True)
class Load(Statement):
    """`out = buffer[index]`. Wherever it runs, the index is inside the buffer."""

    out: Var
    buffer: Buffer
    index: tuple[Index, ...]

    def uses(self) -> Sequence[Atom]:
        return [var for axis in self.index for var, _ in axis.terms]

    def reads(self) -> Sequence[Buffer]:
        return (self.buffer,)


@dataclass(eq=False, slots=True)
class Store(Statement):
    """`buffer[index] = value`, or `= combine(buffer[index], value)` in any order of the passes.

    `combine` is ADD, or else MAXIMUM or MINIMUM, through which no gradient flows.
    """

    buffer: Buffer
    index: tuple[Index, ...]
    value: Atom
    combine: Op | None = None

    def uses(self) -> Sequence[Atom]:
        return [self.value, *(var for axis in self.index for var, _ in axis.terms)]

    def writes(self) -> Sequence[Buffer]:
        return (self.buffer,)


@dataclass(eq=False, slots=True)
class Loop(Statement):
    """`for index in range(count)`, or that in reverse. A count below 1 gives no pass.

    With the bool cell `running`, it stops before the first pass at which that is false. A `while`
    is such a loop, with a count of MOST.
    """

    index: Var
    count: Atom
    body: Block
    running: Buffer | None = None
    backwards: bool = False

    def uses(self) -> Sequence[Atom]:
        return (self.count,)

    def reads(self) -> Sequence[Buffer]:
        return (self.running,) if self.running else ()

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Branch(Statement):
    """`if condition: then; else: otherwise`."""

    condition: Atom
    then: Block
    otherwise: Block

    def uses(self) -> Sequence[Atom]:
        return (self.condition,)

    def blocks(self) -> Sequence[Block]:
        return self.then, self.otherwise


@dataclass(eq=False, slots=True)
class Check(Statement):
    """Ends the run with `error(*shown)` unless `condition` holds. It is never dead.

    `out` is the first of `shown` again, an integer with the bounds that were checked. What relies
    on the check uses it, and so cannot be moved ahead of it.
    """

    condition: Atom
    error: Callable[..., BaseException]
    shown: tuple[Atom, ...] = ()
    out: Var | None = None

    def uses(self) -> Sequence[Atom]:
        return (self.condition, *self.shown)


@dataclass(eq=False, slots=True)
class Call(Statement):
    """Fills `outputs` from `function(*inputs)`: pure Python on arrays, such as LAPACK's.

    `transpose(inputs, outputs, seeds)` returns a block that starts and fills a buffer with each
    input's gradient, and those buffers, or None for an input that gets none.
    """

    name: str
    function: Callable[..., Sequence[NDArray[Any]]]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    transpose: Callable[..., tuple[Block, Sequence[Buffer | None]]] | None = None

    def reads(self) -> Sequence[Buffer]:
        return self.inputs

    def writes(self) -> Sequence[Buffer]:
        return self.outputs


@dataclass(eq=False, slots=True)
class Record(Statement):
    """Runs `body`, so that Sweeps can differentiate it. What it defines lives on after it."""

    body: Block

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Sweep(Statement):
    """Adds a derivative of an earlier Record to buffers. It may run any number of times.

    Both lists pair something of the Record with a buffer of its shape and type. Backward, the
    `outputs` bring seeds and the `inputs` get gradients. Forward, the `inputs` bring tangents and
    the `outputs` get theirs. An input is a buffer as the Record found it, and an output as the
    Record left it. A seed of -0.0 is no gradient at all, which no infinite slope turns into NaN.

    Backward, `taps` get the whole gradient of a Var or buffer that the Record defines at its top.
    """

    record: Record
    inputs: Sequence[tuple[Buffer, Buffer]]
    outputs: Sequence[tuple[Buffer, Buffer]]
    forward: bool = False
    taps: Sequence[tuple[Var | Buffer, Buffer]] = ()

    def reads(self) -> Sequence[Buffer]:
        return [buffer for _, buffer in (self.inputs if self.forward else self.outputs)]

    def writes(self) -> Sequence[Buffer]:
        filled = self.outputs if self.forward else [*self.inputs, *self.taps]
        return [buffer for _, buffer in filled]


@dataclass(eq=False, slots=True)
class BatchMean(Statement):
    """Fills `out` with the mean of `source` over the rows. It stands only at a program's top."""

    out: Buffer
    source: Buffer
    counts: bool = False  # if so, `out` is a cell that gets the number of rows instead

    def reads(self) -> Sequence[Buffer]:
        return (self.source,)

    def writes(self) -> Sequence[Buffer]:
        return (self.out,)


@dataclass(eq=False, slots=True)
class Pause(Statement):
    """Hands control back, at a program's top. The caller may change or replace every external,
    and then run the rest any number of times, as `backward()` does."""


@dataclass(eq=False)
class Program:
    """A block, and the buffers that its caller provides as arrays in C order."""

    externals: list[Buffer] = field(default_factory=list)
    body: Block = field(default_factory=list)
