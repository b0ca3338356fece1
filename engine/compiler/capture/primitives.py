"""Users' ops, whose forward function and rule are traced like any other code."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from engine import ops
from engine.compiler.capture.stand_ins.scalars import (
    Traced,
    atom_of,
    cast,
    causes_of,
    kind_of,
    lifted,
)
from engine.compiler.capture.tape.kinds import FROM_DATA, Kind, promoted
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import Tape
from engine.compiler.ir.builder import Term, literal
from engine.compiler.ir.form import Block, Buffer, Let, Var
from engine.compiler.ir.rewriting import clone
from engine.op import Op
from engine.tracing import TraceError, refusal


class _Rule:
    """A rule as a block of the form, of which each use gets a copy."""

    def __init__(self, kind: Kind, count: int) -> None:
        self.given = [Var(kind.dtype) for _ in range(2 + count)]  # g, out and the inputs
        self.cells: list[Buffer | None] = []  # where the block leaves each input's share
        self.block: Block = []
        self.fault: Exception | None = None  # which counts only if a gradient is needed

    def trace(self, tape: Tape, op: Op, kind: Kind) -> None:
        def body() -> None:
            numbers = [Traced(var, kind, FROM_DATA) for var in self.given]
            rule: Any = copy.copy(op.rule)
            if hasattr(rule, "function"):
                rule.function = tape.callee(rule.function)
            shares = rule(*numbers)
            self.cells = [None if x is None else Buffer((), kind.dtype) for x in shares]
            for cell, x in zip(self.cells, shares, strict=True):
                if cell:
                    tape.builder.store(cell, (), atom_of(lifted(x), kind.dtype))

        region, sites = Region(tape.region, fence=True), tape.draws.count
        try:
            with tape.inside(region):
                tape.attempt(body)
                if tape.draws.count != sites or region.changes():
                    raise refusal(f"uses {op.name!r}, whose rule draws numbers or changes state.")
        except Exception as error:
            self.fault, tape.refused = error, None
        self.block, region.open = region.block, False

    def __call__(self, g: Any, out: Any, _: Any, *inputs: Any) -> Sequence[Any]:
        if self.fault:
            raise self.fault
        terms = (g, out, *inputs)
        builder, dtype = next(x.builder for x in terms if isinstance(x, Term)), self.given[0].dtype
        atoms = [
            builder.convert(x.atom, dtype) if isinstance(x, Term) else literal(x, dtype)
            for x in terms
        ]
        cells = {cell: builder.new((), dtype) for cell in self.cells if cell}
        builder.block += clone(self.block, dict(zip(self.given, atoms, strict=True)), cells)
        return [None, *(cell and Term(builder, builder.load(cells[cell])) for cell in self.cells)]


class Primitives:
    """Each becomes an op that passes its traced result on, and has the user's rule."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.known: dict[Any, Op] = {}

    def apply(self, op: Op, *inputs: Any) -> Traced:
        tape, kind = self.tape, promoted([kind_of(x) for x in inputs]).real
        plain = Kind(kind.dtype, kind.dtype.itemsize == 8)
        numbers = [cast(tape.number(x), plain) for x in inputs]
        try:
            out = lifted(tape.call(getattr(op.forward, "function", op.forward), *numbers))
        except TraceError as error:
            problem = f"uses the primitive {op.name!r}, which cannot be compiled: {error}"
            raise refusal(problem) from error
        key = op, kind.dtype, len(inputs)
        if key not in self.known:
            rule = _Rule(kind, len(inputs))
            self.known[key] = Op(op.name, op.symbol, lambda out, *inputs: out, rule)
            rule.trace(tape, op, plain)
        result, var = tape.builder.let(ops.DETACH, atom_of(out, kind.dtype)), Var(kind.dtype)
        atoms = result, *(atom_of(x, kind.dtype) for x in inputs)
        tape.builder.add(Let(var, self.known[key], atoms))
        return Traced(var, kind, causes_of(*inputs))
