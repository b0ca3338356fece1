"""Has compiled arithmetic raise where Python's or NumPy's would, or where it would not be exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from engine import ops
from engine.compiler.capture.signature import EXACT
from engine.compiler.capture.tape.kinds import DATA, FROM_DATA, Causes
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir import integers
from engine.compiler.ir.builder import bounds, literal
from engine.compiler.ir.form import F64, INT, MOST, Atom, DType, Literal
from engine.op import Op
from engine.tracing import TraceError

# No loop lives to count from EXACT to an overflow in such steps, so they need no check.
SMALL_STEP = 2**16
_FEW_PASSES = 1000
DIVISIONS = {ops.MOD: integers.REMAINDER, ops.FLOOR_DIVIDE: integers.QUOTIENT}


def require_within(x: Atom, dtype: DType, kind: type[BaseException], problem: str) -> None:
    let, limits = current().builder.let, np.iinfo(dtype)
    low, high = Literal(limits.min, INT), Literal(min(limits.max, MOST), INT)
    fits = let(ops.AND, let(ops.AT_MOST, low, x), let(ops.AT_MOST, x, high))
    current().check(fits, kind, problem, (x,))


def raise_as_python(op: Op, atoms: Sequence[Atom], causes: Causes) -> None:
    """Keep integers exact. Floats follow IEEE, unless a `try` would notice."""
    tape, x, y = current(), atoms[0], atoms[-1]
    let, whole = tape.builder.let, x.dtype == INT
    if op in (ops.DIV, *DIVISIONS, *DIVISIONS.values()):
        if whole or tape.catcher(ZeroDivisionError):
            nonzero = let(ops.UNEQUAL, y, literal(0, y.dtype))
            tape.check(nonzero, ZeroDivisionError, "division by zero")
    elif op in (ops.POW, ops.POWER):
        for kind in filter(tape.catcher, (ZeroDivisionError, OverflowError)):
            size = let(ops.ABS, let(op, x, y))
            tape.check(let(ops.UNEQUAL, size, literal(np.inf, F64)), kind, "a power is infinite")
    elif whole and op in (ops.ADD, ops.SUB, ops.MUL):
        low, high = bounds(op, atoms) or (0, 0)
        creeps = op is not ops.MUL and min(max(-z.low, z.high) for z in atoms) <= SMALL_STEP
        if max(-low, high) > EXACT and not creeps:
            require_exact(
                let(op, *(tape.builder.convert(z, F64) for z in atoms)),
                EXACT,
                causes if op is ops.MUL else FROM_DATA,
            )


def raise_as_numpy(out: Atom, atoms: Sequence[Atom]) -> None:
    """Under `np.errstate(all="raise")`, a `try` would notice where an inf or a NaN arises."""
    tape = current()
    if "raise" in np.geterr().values() and tape.catcher(FloatingPointError):
        let, reals = tape.builder.let, [x for x in (out, *atoms) if x.dtype.kind == "f"]
        fine, *given = (let(ops.LESS, let(ops.ABS, x), literal(np.inf, x.dtype)) for x in reals)
        for is_finite in given:
            fine = let(ops.OR, fine, let(integers.NOT, is_finite))
        tape.check(fine, FloatingPointError, "an inf or a NaN arose")


def require_exact(estimate: Atom, most: int, causes: Causes = FROM_DATA) -> None:
    """A short loop is unrolled instead, where a factorial or a power of two may be of any size."""
    tape = current()
    passes = math.prod(region.index.high + 1 for region in tape.region.stack() if region.index)
    is_counted = DATA not in causes and causes <= tape.causes()
    if causes and is_counted and passes <= _FEW_PASSES:
        tape.refuse("computes an integer that may grow past 2**62.", causes)
    fits = tape.builder.let(ops.AT_MOST, tape.builder.let(ops.ABS, estimate), literal(most, F64))
    problem = f"computes an integer past 2**{most.bit_length() - 1}. Compute it as a float."
    tape.check(fits, TraceError, problem)
