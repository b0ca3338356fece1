"""One line of lowering for each op, on one number or on a vector of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from engine import ops
from engine.compiler.cpu import vector_math
from engine.compiler.cpu.builder import Register, Type, kind
from engine.compiler.cpu.vector_special import IN_LANES
from engine.compiler.ir import integers
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import DType, Literal
from engine.op import Op


def type_of(dtype: DType, lanes: int = 1) -> Type:
    """Return the type of a register that holds `dtype`. A bool is one bit there."""
    if dtype.kind == "f":
        return kind("float" if dtype.itemsize == 4 else "double", lanes)
    return kind("i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}", lanes)


def stored(type: Type) -> Type:
    """Return the type that a register has in memory, where a bool is a byte."""
    return type.of("i8") if type.bits == 1 else type


def identity(op: Op, dtype: DType) -> Literal:
    """Return the number that `op` combines with any other to give that other."""
    if op is ops.ADD:
        return literal(-0.0, dtype)
    if dtype.kind == "b":
        return Literal(op is ops.MINIMUM, dtype)
    low, high = (-inf, inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(low if op is ops.MAXIMUM else high, dtype)


class _Product(Register):
    """A product, which a sum may take up without rounding it."""

    __slots__ = ()


class _Negated(Register):
    """-x. Products pass the sign on and sums absorb it, so it mostly costs no instruction."""

    __slots__ = ("positive",)

    def __init__(self, x: Register) -> None:
        super().__init__(x.code, x.type, (-x).name)
        self.positive = x


def as_product(x: Register) -> Register:
    """Mark a product again that has been through memory, or spread over the lanes."""
    return x if isinstance(x, _Negated) else _Product(x.code, x.type, x.name)


def _negate(x: Register) -> Register:
    return x.positive if isinstance(x, _Negated) else _Negated(x)


def _multiply(x: Register, y: Register) -> Register:
    if isinstance(x, _Negated):
        return _negate(_multiply(y, x.positive))
    if isinstance(y, _Negated):
        return _negate(_multiply(x, y.positive))
    return _Product(x.code, x.type, (x * y).name)


def _add(x: Register, y: Register) -> Register:
    if isinstance(x, _Negated) == isinstance(y, _Negated):
        return x + y
    return y - _negate(x) if isinstance(x, _Negated) else x - _negate(y)


def _subtract(x: Register, y: Register) -> Register:
    """Rounding only one of two products would make a*a - b*b differ from 0 where a equals b."""
    return x.unfused_minus(y) if isinstance(x, _Product) and isinstance(y, _Product) else x - y


def c_maths(name: str, *inputs: Register) -> Register:
    """Return what a function of the C library does, by its name for doubles."""
    if name in _INTRINSICS:
        return inputs[0].code.intrinsic(name, *inputs)
    if name in IN_LANES and inputs[0].type.lanes > 1:
        return IN_LANES[name](*inputs)
    return vector_math.libm(name, *inputs)


def power(x: Register, n: float) -> Register:
    """Return x**n for a constant n."""
    if not vector_math.is_multiplied(n):
        return c_maths("pow", x, x.like(n))
    return vector_math.power(x, n)


def _divide(x: Register, y: Register) -> tuple[Register, Register]:
    """Return Python's divmod. The processor would trap on 0 and -1, so it never sees them."""
    if (known := y.known) is not None and known > 0:  # LLVM then multiplies instead
        below = x >> x.type.bits - 1
        quotient = x.code.emit(x.type, f"udiv {x ^ below}, {y.name}") ^ below
        return quotient, x - quotient * y
    trap = y.equals(0) | y.equals(-1)
    safe = trap.select(1, y)
    quotient = x.code.emit(x.type, f"sdiv {x}, {safe.name}")
    rest = x - quotient * safe
    low = rest.differs(0) & ((rest ^ y) < 0)
    return trap.select(x * y, quotient - low.to(x.type)), low.select(rest + y, rest)


def _shift(how: str) -> Callable[[Register, Register], Register]:
    return lambda x, y: x.code.emit(x.type, f"{how} {x}, {(y & x.type.bits - 1).name}")


_ANY: dict[Op, Callable[..., Register]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.NEG: operator.neg,
    ops.ABS: lambda x: (x < 0).select(-x, x),
    ops.MAXIMUM: lambda x, y: (x > y).select(x, y),
    ops.MINIMUM: lambda x, y: (x < y).select(x, y),
    ops.RELU: lambda x: (x <= 0).select(0, x),
    ops.SIGN: lambda x: (x > 0).select(x.like(1), (x < 0).select(-1, x)),
    ops.WHERE: Register.select,
    ops.DETACH: lambda x: x,
    ops.LESS: operator.lt,
    ops.AT_MOST: operator.le,
    ops.EQUAL: Register.equals,
    ops.UNEQUAL: Register.differs,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    integers.NOT: operator.invert,
    integers.QUOTIENT: lambda x, y: _divide(x, y)[0],
    integers.REMAINDER: lambda x, y: _divide(x, y)[1],
    integers.BIT_AND: operator.and_,
    integers.BIT_OR: operator.or_,
    integers.BIT_XOR: operator.xor,
    integers.SHIFT_LEFT: _shift("shl"),
    integers.SHIFT_RIGHT: _shift("ashr"),
    integers.SHIFT_IN_ZEROS: _shift("lshr"),
}
_REAL: dict[Op, Callable[..., Register]] = {
    ops.ADD: _add,
    ops.SUB: _subtract,
    ops.MUL: _multiply,
    integers.ROUNDED_MUL: Register.unfused_times,
    ops.NEG: _negate,
    ops.DIV: operator.truediv,
    ops.ABS: abs,
    ops.MAXIMUM: lambda x, y: x.differs(x).select(x, (x > y).select(x, y)),
    ops.MINIMUM: lambda x, y: x.differs(x).select(x, (x < y).select(x, y)),
    ops.POWER: power,
    ops.SQRT: lambda x: c_maths("sqrt", x),
    ops.EXP: vector_math.exp,
    ops.EXPM1: vector_math.expm1,
    ops.LOG: vector_math.log,
    ops.LOG1P: vector_math.log1p,
    ops.SIN: vector_math.sin,
    ops.COS: vector_math.cos,
    ops.TANH: vector_math.tanh,
    ops.SIGMOID: vector_math.sigmoid,
    ops.SOFTPLUS: vector_math.softplus,
}
_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
_ORDERED = (ops.LESS, ops.AT_MOST, ops.MAXIMUM, ops.MINIMUM)


def is_called(op: Op) -> bool:
    """Say whether `op` goes to the C library, which takes one lane at a time."""
    return op not in _REAL and op not in _ANY and op.native not in (None, *_INTRINSICS, *IN_LANES)


def convert(x: Register, old: DType, new: DType) -> Register:
    type = type_of(new, x.type.lanes)
    if new.kind == "b":
        return x.differs(0)
    if old.kind == "f" and new.kind != "f":
        how = f"llvm.fpto{'us'[new.kind == 'i']}i.sat.{type.suffix}.{x.type.suffix}"
        return x.code.call(type, how, x)
    return x.to(type, signed=old.kind != "u")


def instruction(op: Op, inputs: Sequence[Register], old: DType, new: DType) -> Register:
    """Emit `op` of registers with equal lanes. `old` is the last one's type, `new` the result's."""
    x = inputs[-1]
    if op is integers.CONVERT:
        return convert(x, old, new)
    if op is integers.SAME_BITS:
        return x.bits_as(type_of(new, x.type.lanes))
    if old.kind in "ub" and op in _ORDERED:  # with the top bit flipped, signed order is theirs
        top = -(2 ** (x.type.bits - 1))
        y = _ANY[op](*(x ^ top for x in inputs))
        return y if op in _ORDERED[:2] else y ^ top
    if old.kind == "b" and op is ops.ADD:
        return inputs[0] | x
    if lower := (old.kind == "f" and _REAL.get(op)) or _ANY.get(op):
        return lower(*inputs)
    if old.kind != "f" or not (name := op.native):
        raise NotImplementedError(f"there is no instruction for {op} of {old}")
    return c_maths(name, *inputs)
