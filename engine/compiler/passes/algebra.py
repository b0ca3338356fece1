"""Shorter ways to write an op that give the very same number, for NaN, inf and -0.0 too."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import copysign, frexp

import numpy as np

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import BOOL, F32, F64, Atom, Let, Literal, Var
from engine.op import Op

Formula = Atom | tuple[Op, tuple["Formula", ...]]
Shorter = Formula | None
Makers = Mapping[Atom, Let]


def _inside(op: Op, x: Atom, makers: Makers) -> Atom | None:
    """Return what `x` is `op` of."""
    let = makers.get(x) if type(x) is Var else None
    return let.inputs[0] if let is not None and let.op is op else None


def _is(x: Atom, number: float) -> bool:
    if not isinstance(x, Literal) or x.value != number:
        return False
    return x.dtype.kind != "f" or copysign(1, x.value) == copysign(1, number)


def _add(makers: Makers, x: Atom, y: Atom) -> Shorter:
    for a, b in ((x, y), (y, x)):
        if _is(b, -0.0):
            return a
        if (negated := _inside(ops.NEG, b, makers)) is not None:
            return ops.SUB, (a, negated)
    return None


def _subtract(makers: Makers, x: Atom, y: Atom) -> Shorter:
    if (negated := _inside(ops.NEG, y, makers)) is not None:
        return ops.ADD, (x, negated)
    return x if _is(y, 0.0) else (ops.NEG, (y,)) if _is(x, -0.0) else None


def _multiply(makers: Makers, x: Atom, y: Atom) -> Shorter:
    for a, b in ((x, y), (y, x)):
        if isinstance(b, Literal):
            if (negated := _inside(ops.NEG, a, makers)) is not None and b.dtype.kind == "f":
                return ops.MUL, (negated, Literal(-b.value, b.dtype))
            if b.value == -1:
                return ops.NEG, (a,)
    return None


def _divide(makers: Makers, x: Atom, y: Atom) -> Shorter:
    if isinstance(y, Literal):
        fraction, exponent = frexp(y.value)
        if abs(fraction) == 0.5 and abs(exponent) < 100:
            return ops.MUL, (x, Literal(1 / y.value, y.dtype))
    return None


def _power(makers: Makers, x: Atom, y: Atom) -> Shorter:
    return x if _is(y, 1) else (ops.MUL, (x, x)) if _is(y, 2) else None


def _where(makers: Makers, condition: Atom, x: Atom, y: Atom) -> Shorter:
    if x == y:
        return x
    if (opposite := _inside(integers.NOT, condition, makers)) is not None:
        return ops.WHERE, (opposite, y, x)
    for total, rest in ((x, y), (y, x)):  # so that a total is seen to be only added to
        let = makers.get(total)
        if let and let.op in (ops.ADD, ops.SUB) and rest in let.inputs[: 1 + (let.op is ops.ADD)]:
            term = let.inputs[1] if let.inputs[0] == rest else let.inputs[0]
            sides = term, literal(-0.0 if let.op is ops.ADD else 0.0, x.dtype)
            if x.dtype.kind == "f":  # an integer's bounds would suffer
                return let.op, (rest, (ops.WHERE, (condition, *sides[:: 1 if total is x else -1])))
    if x.dtype == BOOL and _is(y, 0):
        return ops.AND, (condition, x)
    if x.dtype == BOOL and _is(x, 1):
        return ops.OR, (condition, y)
    return (integers.NOT, (condition,)) if x.dtype == BOOL and _is(x, 0) and _is(y, 1) else None


def _convert(makers: Makers, x: Atom) -> Shorter:
    first = _inside(integers.CONVERT, x, makers)
    exact = first is not None and (first.dtype == BOOL or (first.dtype, x.dtype) == (F32, F64))
    return (integers.CONVERT, (first,)) if first is not None and exact else None


def _unequal(makers: Makers, x: Atom, y: Atom) -> Atom | None:
    truth = _inside(integers.CONVERT, x, makers)
    return truth if truth is not None and truth.dtype == BOOL and _is(y, 0) else None


def _equal(makers: Makers, x: Atom, y: Atom) -> Shorter:
    truth = _unequal(makers, x, y)
    return None if truth is None else (integers.NOT, (truth,))


def _same_bits(makers: Makers, x: Atom) -> Shorter:
    if not isinstance(x, Literal) or x.dtype.kind != "f":
        return None
    bits = np.array(x.value, x.dtype).view(f"i{x.dtype.itemsize}")
    return Literal(bits.item(), bits.dtype)


SHORTER: dict[Op, Callable[..., Shorter]] = {
    ops.ADD: _add,
    ops.SUB: _subtract,
    ops.MUL: _multiply,
    ops.DIV: _divide,
    ops.POWER: _power,
    ops.WHERE: _where,
    ops.EQUAL: _equal,
    ops.UNEQUAL: _unequal,
    ops.NEG: lambda makers, x: _inside(ops.NEG, x, makers),
    integers.NOT: lambda makers, x: _inside(integers.NOT, x, makers),
    integers.CONVERT: _convert,
    integers.SAME_BITS: _same_bits,
}
