"""Writes the form, so that code which makes a loop reads like that loop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from engine import ops
from engine.arithmetic import Arithmetic
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    BOOL,
    F64,
    INT,
    LEAST,
    MOST,
    OPEN,
    Atom,
    Block,
    Branch,
    Buffer,
    DType,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
)
from engine.op import Op

Position = Index | Atom | int
COMPARISONS = (ops.LESS, ops.AT_MOST, ops.EQUAL, ops.UNEQUAL)
LOGIC = (ops.AND, ops.OR, integers.NOT)


def literal(x: Any, dtype: DType) -> Literal:
    """Return `x`, rounded or wrapped to `dtype`."""
    if dtype.kind in "iu":
        if type(x) is float:
            x = 0 if x != x else max(LEAST, min(MOST, x))
        return Literal(np.uint64(int(x) % 2**64).astype(dtype).item(), dtype)
    if dtype == F64:
        return Literal(float(x), dtype)
    with np.errstate(over="ignore"):
        return Literal(dtype.type(x).item(), dtype)


def bounds(op: Op, inputs: Sequence[Atom]) -> tuple[int, int] | None:
    """Return the least and the most that `op` of integers gives before it wraps, if known."""
    x, y = inputs[0], inputs[-1]
    if op is ops.WHERE:
        return min(inputs[1].low, y.low), max(inputs[1].high, y.high)
    if x.dtype.kind == "f" or x.dtype == np.uint64:  # whose upper half becomes negative
        return None
    if op is integers.CONVERT:
        if x.dtype == BOOL:
            return 0, 1
        return max(x.low, int(np.iinfo(x.dtype).min)), min(x.high, int(np.iinfo(x.dtype).max))
    if op is ops.ABS:
        return 0, max(-x.low, x.high)
    if op is ops.NEG:
        return -x.high, -x.low
    if op is integers.REMAINDER and y.low > 0:
        return 0, y.high - 1
    if op is integers.BIT_AND and y.low >= 0:
        return 0, y.high
    monotonic = (ops.ADD, ops.SUB, ops.MUL, ops.MAXIMUM, ops.MINIMUM)
    if op in monotonic or (op is integers.QUOTIENT and y.low > 0):
        corners = [op.forward(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
        return min(corners), max(corners)
    return None


def as_sum(op: Op, inputs: Sequence[Atom], sums: Mapping[Var, Index]) -> Index | None:
    """Return `op` of integers as a sum of multiples, if it is one. `sums` has earlier such."""
    if op not in (ops.ADD, ops.SUB, ops.NEG, ops.MUL):
        return None
    x, y = Index.of(inputs[0]).replace(sums), Index.of(inputs[-1]).replace(sums)
    if op is ops.MUL:
        return None if x.terms and y.terms else x * y.offset if x.terms else y * x.offset
    return x + y if op is ops.ADD else x - y if op is ops.SUB else x * -1


def _settled(op: Op, low: int, high: int) -> bool | None:
    """Compare two integers by the bounds of their difference, where that is enough."""
    verdicts = {bool(op.forward(gap, 0)) for gap in (low, high, max(low, min(high, 0)))}
    return verdicts.pop() if len(verdicts) == 1 else None


class Builder:
    """Appends statements to `block`. It folds what is known, and keeps track of integers."""

    def __init__(self, block: Block | None = None) -> None:
        self.block: Block = [] if block is None else block
        self._sums: dict[Var, Index] = {}  # integers that are sums of multiples of others

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextmanager
    def into(self, block: Block) -> Iterator[Block]:
        """Append to another block for a while."""
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def let(self, op: Op, *inputs: Atom, dtype: DType | None = None) -> Atom:
        """Return `op` of inputs that have one type, apart from the condition of WHERE."""
        if dtype is None:
            dtype = BOOL if op in COMPARISONS else inputs[-1].dtype
        if (known := self._fold(op, inputs, dtype)) is not None:
            return known
        out = Var(dtype)
        if dtype == INT and (span := bounds(op, inputs)) and span[0] >= LEAST and span[1] <= MOST:
            out.low, out.high = span
            if (total := as_sum(op, inputs, self._sums)) is not None:
                if not total.terms:
                    return Literal(total.offset, INT)
                self._sums[out] = total
                out.low, out.high = max(out.low, total.low), min(out.high, total.high)
        self.add(Let(out, op, inputs))
        return out

    def _fold(self, op: Op, inputs: Sequence[Atom], dtype: DType) -> Atom | None:
        x, y = inputs[0], inputs[-1]
        numbers = [atom.value for atom in inputs if isinstance(atom, Literal)]
        if len(numbers) == len(inputs) and op is not integers.SAME_BITS:
            return literal(op.forward(*numbers), dtype)
        if op is ops.WHERE and isinstance(x, Literal):
            return inputs[1] if x.value else y
        if op in (ops.AND, ops.OR) and numbers:
            known, other = (x, y) if isinstance(x, Literal) else (y, x)
            return other if bool(numbers[0]) == (op is ops.AND) else known
        if op in COMPARISONS and x.dtype == INT:
            gap = self.index(x) - self.index(y)
            verdict = _settled(op, max(gap.low, x.low - y.high), min(gap.high, x.high - y.low))
            if verdict is not None:
                return Literal(verdict, BOOL)
        if op is integers.REMAINDER and 0 <= x.low <= x.high < y.low:
            return x
        if op is ops.MUL and numbers == [1]:
            return y if isinstance(x, Literal) else x
        return x if op is integers.CONVERT and x.dtype == dtype else None

    def convert(self, x: Atom, dtype: DType) -> Atom:
        return self.let(integers.CONVERT, x, dtype=dtype)

    def index(self, x: Position) -> Index:
        """Return an integer as a sum of multiples, as far back as those go."""
        return Index.of(x).replace(self._sums)

    def atom(self, x: Position) -> Atom:
        """Compute a position."""
        index = Index.of(x)
        total: Atom = Literal(index.offset, INT)
        for var, stride in sorted(index.terms, key=lambda term: (term[1], term[0].high)):
            term = self.let(ops.MUL, var, Literal(stride, INT))
            total = term if total == Literal(0, INT) else self.let(ops.ADD, total, term)
        return total

    def new(self, shape: Sequence[int], dtype: DType, fill: Any = None, name: str = "") -> Buffer:
        buffer = Buffer(tuple(shape), dtype, name)
        self.add(New(buffer, None if fill is None else literal(fill, dtype)))
        return buffer

    def load(self, buffer: Buffer, index: Sequence[Position] = ()) -> Var:
        out = Var(buffer.dtype)
        self.add(Load(out, buffer, tuple(map(self.index, index))))
        return out

    def store(
        self, buffer: Buffer, index: Sequence[Position], value: Atom, combine: Op | None = None
    ) -> None:
        self.add(Store(buffer, tuple(map(self.index, index)), value, combine))

    @contextmanager
    def loop(
        self, count: Atom | int, running: Buffer | None = None, backwards: bool = False
    ) -> Iterator[Var]:
        """`for i in range(count):`"""
        count = Literal(count, INT) if isinstance(count, int) else count
        index = Var(INT, 0, max(count.high - 1, 0))
        with self.into([]) as body:
            yield index
        self.add(Loop(index, count, body, running, backwards))

    @contextmanager
    def nest(self, shape: Sequence[int]) -> Iterator[list[Index]]:
        """`for index in np.ndindex(shape):`, with no loop for an axis of one."""
        with ExitStack() as stack:
            yield [Index.of(0 if n == 1 else stack.enter_context(self.loop(n))) for n in shape]

    @contextmanager
    def when(self, condition: Atom) -> Iterator[Block]:
        """`if condition:`. It gives the block of the `else`."""
        otherwise: Block = []
        with self.into([]) as then:
            yield otherwise
        self.add(Branch(condition, then, otherwise))

    def copy(self, target: Buffer, source: Buffer, combine: Op | None = None) -> None:
        """`target[...] = source`, or `+=`."""
        assert OPEN not in source.shape, "its length is not known"
        with self.nest(source.shape) as index:
            self.store(target, index, self.convert(self.load(source, index), target.dtype), combine)


class Term(Arithmetic):
    """An Atom that ops apply to. Through it the op table's rules write the form."""

    __slots__ = ("atom", "builder")

    def __init__(self, builder: Builder, atom: Atom) -> None:
        self.builder, self.atom = builder, atom

    def apply(self, op: Op, inputs: Sequence[Any]) -> Term:
        """Compute in the widest float among the inputs. Plain numbers follow the others."""
        builder = self.builder
        conditions = len(inputs) if op in LOGIC else int(op is ops.WHERE)
        types = [x.atom.dtype for x in inputs[conditions:] if isinstance(x, Term)]
        dtype = max(types, key=lambda t: (t.kind == "f", t.itemsize), default=BOOL)
        if dtype == BOOL or (dtype.kind != "f" and float in map(type, inputs)):
            dtype = F64
        atoms = []
        for position, x in enumerate(inputs):
            wanted = BOOL if position < conditions else dtype
            is_term = isinstance(x, Term)
            atoms.append(builder.convert(x.atom, wanted) if is_term else literal(x, wanted))
        return Term(builder, builder.let(op, *atoms))

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a number that is being compiled: use where")
