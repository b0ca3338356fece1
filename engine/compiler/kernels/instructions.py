"""One line of lowering for each op. Conditions stay single bits until they are used as numbers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from engine import ops
from engine.compiler.kernels import vector_math
from engine.compiler.kernels.builder import Code, Register, Type, Variable
from engine.compiler.kernels.vector_math import libm
from engine.compiler.passes.graph import DIFFERENCE, ROUNDED_PRODUCT
from engine.op import Op


class _Negated(Register):
    """-x. Products pass the sign on and sums absorb it, so it mostly costs no instruction."""

    __slots__ = ("positive",)

    def __init__(self, x: Register) -> None:
        super().__init__(x.code, x.type, (-x).name)
        self.positive = x


def _negate(x: Register) -> Register:
    return x.positive if isinstance(x, _Negated) else _Negated(x)


def _multiply(x: Register, y: Register) -> Register:
    if isinstance(x, _Negated):
        return _negate(_multiply(y, x.positive))
    return _negate(x * y.positive) if isinstance(y, _Negated) else x * y


_LOWERING: dict[Op, Callable[..., Register]] = {
    ops.NEG: _negate,
    ops.MUL: _multiply,
    DIFFERENCE: Register.unfused_minus,
    ROUNDED_PRODUCT: Register.unfused_times,
    ops.DIV: lambda x, y: x / y,
    ops.POW: partial(libm, "pow"),
    ops.POWER: vector_math.power,
    ops.EXP: vector_math.exp,
    ops.EXPM1: vector_math.expm1,
    ops.LOG: vector_math.log,
    ops.LOG1P: vector_math.log1p,
    ops.SQRT: lambda x: x.code.intrinsic("sqrt", x),
    ops.SIN: vector_math.sin,
    ops.COS: vector_math.cos,
    ops.TAN: partial(libm, "tan"),
    ops.ARCSIN: partial(libm, "asin"),
    ops.ARCCOS: partial(libm, "acos"),
    ops.ARCTAN: partial(libm, "atan"),
    ops.ARCTAN2: partial(libm, "atan2"),
    ops.SINH: partial(libm, "sinh"),
    ops.COSH: partial(libm, "cosh"),
    ops.HYPOT: partial(libm, "hypot"),
    ops.TANH: vector_math.tanh,
    ops.ERF: partial(libm, "erf"),
    ops.SIGMOID: vector_math.sigmoid,
    ops.SOFTPLUS: vector_math.softplus,
    ops.RELU: lambda x: (x <= 0).select(0, x),
    ops.MAXIMUM: lambda x, y: ((x > y) | x.differs(x)).select(x, y),
    ops.MINIMUM: lambda x, y: ((x < y) | x.differs(x)).select(x, y),
    ops.WHERE: Register.select,
    ops.SIGN: lambda x: (x > 0).select(x.like(1), (x < 0).select(-1, x)),
    ops.LESS: lambda x, y: x < y,
    ops.AT_MOST: lambda x, y: x <= y,
    ops.EQUAL: Register.equals,
    ops.UNEQUAL: Register.differs,
    ops.AND: lambda x, y: x & y,
    ops.OR: lambda x, y: x | y,
}
_CONDITIONS = {ops.WHERE: 1, ops.AND: 2, ops.OR: 2}  # how many of the first inputs are conditions


def as_number(x: Register, type: Type) -> Register:
    """Return a condition as 0 or 1, and a number as it is."""
    return x if x.type.real else x.select(x.code.constant(type, 1), 0)


def instruction(code: Code, type: Type, op: Op, inputs: Sequence[Register | float]) -> Register:
    """Emit `op`. One with no line above, such as `+`, runs its forward function on registers."""
    ready: list[Any] = []
    conditions = _CONDITIONS.get(op, 0)
    for position, x in enumerate(inputs):
        if not isinstance(x, Register):
            if op is ops.POWER and position == 1:
                ready.append(x)
                continue
            x = code.constant(type, x)
        if position < conditions:
            ready.append(x.differs(0) if x.type.real else x)
        else:
            ready.append(as_number(x, type))
    lower: Callable[..., Register] = _LOWERING.get(op) or op.forward
    return lower(*ready)


class FiniteCheck:
    """Notes whether any of the numbers that it is shown is NaN or inf."""

    def __init__(self, code: Code, type: Type) -> None:
        self.whole = type.of(f"i{type.bits}")
        self.bits = Variable(code.constant(self.whole, 0))

    def add(self, x: Register) -> None:
        """Show it some numbers: x - x has no bit set unless it is NaN."""
        self.bits.value |= (x - x).bits_as(self.whole)

    def failed(self) -> Register:
        """Return the condition that one was not finite."""
        return self.bits.value.differs(0).any()
