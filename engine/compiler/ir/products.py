"""The two nests of loops that have kernels of their own: a sum of products, and a copy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import prod

from engine import ops
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import F64, Atom, Block, Buffer, DType, Index, Loop, Statement, Var
from engine.op import Op

Axis = tuple[Var, Atom]  # an index, and how many values it takes


@dataclass(frozen=True, slots=True)
class Access:
    """`buffer[index]`"""

    buffer: Buffer
    index: tuple[Index, ...]

    @property
    def vars(self) -> set[Var]:
        return {var for axis in self.index for var, _ in axis.terms}

    def replace(self, new: Mapping[Var, Index | Atom]) -> Access:
        return Access(self.buffer, tuple([axis.replace(new) for axis in self.index]))

    def stride(self, var: Var) -> int:
        """Count the elements by which the place moves in memory when `var` grows by one."""
        shape = self.buffer.shape
        return sum(axis.stride(var) * prod(shape[k + 1 :]) for k, axis in enumerate(self.index))


@dataclass(eq=False, slots=True)
class Nest(Statement):
    """Loops over `axes`, in any order. Their indices mean nothing outside the statement.

    `out` is another buffer than the sources, which are converted to `dtype`.
    """

    axes: tuple[Axis, ...]
    out: Access
    sources: tuple[Access, ...]

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (self.out, *self.sources)

    def uses(self) -> list[Atom]:
        free = {var for access in self.accesses for var in access.vars}
        return [*self.arguments(), *free.difference(dict(self.axes))]

    def arguments(self) -> list[Atom]:
        """Return the numbers that its kernel takes, after the addresses."""
        return [count for _, count in self.axes if isinstance(count, Var)]

    def reads(self) -> list[Buffer]:
        return [source.buffer for source in self.sources]

    def writes(self) -> tuple[Buffer]:
        return (self.out.buffer,)

    @property
    def combine(self) -> Op | None:
        """As that of a Store."""
        return None

    @property
    def dtype(self) -> DType:
        """The type of its arithmetic."""
        return self.out.buffer.dtype

    @property
    def work(self) -> int:
        """The most passes that it makes."""
        return prod(max(count.high, 0) for _, count in self.axes)

    def extent(self, access: Access) -> int:
        """Return the most places that it touches through one of its accesses."""
        counts, places = {index: max(count.high, 1) for index, count in self.axes}, 1
        for axis in access.index:
            spans = [(counts[var], abs(step)) for var, step in axis.terms if var in counts]
            places *= min(prod(n for n, _ in spans), 1 + sum((n - 1) * step for n, step in spans))
        return places

    def loops(self) -> Block:
        """Return plain loops that do the same."""
        builder, out = Builder(), self.out
        numbers = [builder.load(source.buffer, source.index) for source in self.sources]
        first, *rest = [builder.convert(x, self.dtype) for x in numbers]
        value = builder.let(ops.MUL, first, *rest) if rest else first
        value = builder.convert(value, out.buffer.dtype)
        builder.store(out.buffer, out.index, value, ops.ADD if rest else self.combine)
        return around(self.axes, builder.block)

    def faults(self) -> Iterator[str]:
        if self.out.buffer in self.reads():
            yield "it reads what it writes"
        if any(len(it.index) != len(it.buffer.shape) for it in self.accesses):
            yield "an index does not fit its buffer's shape"


@dataclass(eq=False, slots=True)
class Copy(Nest):
    """`out = source`, as when an array is transposed. No place of `out` is met twice."""

    adds: bool = False  # `out += source`

    @property
    def combine(self) -> Op | None:
        return ops.ADD if self.adds else None


@dataclass(eq=False, slots=True)
class Product(Nest):
    """`out += left * right`: a matrix product, a batch of them, or a convolution."""

    fresh: bool = False  # the places of `out` start from zero, whatever they held
    # Given where zeros may be many in the first source: whether their terms may be left out.
    sparse: Atom | None = None
    wide: bool = False  # it multiplies in float64, whatever `out` holds

    @property
    def dtype(self) -> DType:
        return F64 if self.wide else self.out.buffer.dtype

    def arguments(self) -> list[Atom]:
        return [*Nest.arguments(self), *([self.sparse] if self.sparse else [])]

    @property
    def combine(self) -> Op | None:
        return None if self.fresh else ops.ADD

    def loops(self) -> Block:
        return self.clearing() + Nest.loops(self)

    def clearing(self) -> Block:
        """Return the loops that `fresh` stands for."""
        if not self.fresh:
            return []
        builder, moving = Builder(), self.out.vars
        builder.store(self.out.buffer, self.out.index, literal(0, self.out.buffer.dtype))
        return around(tuple(axis for axis in self.axes if axis[0] in moving), builder.block)


@dataclass(eq=False, slots=True)
class Prefetch(Statement):
    """A hint that `length` numbers from `buffer[index]` on will soon be read. It has no effect."""

    buffer: Buffer
    index: tuple[Index, ...]
    length: int
    slot: Var  # which of a batch's rows it is

    def uses(self) -> list[Atom]:
        return [self.slot, *(var for axis in self.index for var, _ in axis.terms)]

    def reads(self) -> tuple[Buffer]:
        return (self.buffer,)


def around(axes: tuple[Axis, ...], body: Block) -> Block:
    """Put `body` in a loop for each axis, the first outermost."""
    for index, count in reversed(axes):
        body = [Loop(index, count, body)]
    return body
