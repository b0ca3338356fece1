"""The op table: every built-in function and its derivative, each stated once."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.op import BUILT_IN, Op


def _op(name: str, symbol: str, forward: Any, rule: Any, gate: Any = None) -> Op:
    BUILT_IN[name] = Op(name, symbol, forward, rule, gate)
    return BUILT_IN[name]


def _total(fast: Callable[..., float], careful: np.ufunc) -> Callable[..., float]:
    """Python's `math` raises where IEEE gives inf or NaN, so there NumPy gives the answer."""

    def forward(*inputs: float) -> float:
        try:
            return fast(*inputs)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(careful(*inputs))

    return forward


def _math(name: str, rule: Any) -> Op:
    fast = getattr(math, name.replace("arc", "a"))
    return _op(name, name, _total(fast, getattr(np, name)), rule)


def no_gradient(g: Any, out: Any, *inputs: Any) -> tuple[None, ...]:
    """The rule of ops that send nothing back."""
    return (None,) * len(inputs)


def _flat(name: str, symbol: str, forward: Any) -> Op:
    return _op(name, symbol, forward, no_gradient)


_divide = _total(operator.truediv, np.divide)
_power = _total(math.pow, np.power)


def _sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (1 if x >= 0 else small) / (1 + small)


def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def _pow_rule(g: Any, out: Any, x: Any, y: Any) -> tuple[Any, Any]:
    by_base = WHERE(AND(x == 0, y == 0), 0.0, y * POW(x, y - 1))
    by_exponent = WHERE(AND(x == 0, y >= 0), 0.0, out * LOG(x))
    return g * by_base, g * by_exponent


def _share(g: Any, wins: Any, loses: Any) -> Any:
    return WHERE(wins, g, WHERE(loses, 0.0, g / 2))


def _dot(*both: Any) -> Any:
    return sum(map(operator.mul, both, both[len(both) // 2 :]))


def _dot_rule(g: Any, out: Any, *both: Any) -> list[Any]:
    half = len(both) // 2
    return [g * other for other in both[half:] + both[:half]]


def _shifted(xs: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return a shift and each exp(x - shift), so that no exponential overflows."""
    peak = PEAK(*xs)
    shift = WHERE(abs(peak) < math.inf, peak, 0.0)
    return shift, [EXP(x - shift) for x in xs]


def _logsumexp(*xs: Any) -> Any:
    shift, powers = _shifted(xs)
    return shift + LOG(sum(powers))


def probabilities(xs: Sequence[Any]) -> list[Any]:
    """Return the softmax of `xs`, which is also the slope of their logsumexp."""
    _, powers = _shifted(xs)
    total = sum(powers)
    return [DIV(power, total) for power in powers]


def position(index: float, count: int) -> int:
    """Return `index` as a position among `count` entries, or say why it is none."""
    if not index.is_integer():
        raise ValueError(f"an index or class label must be a whole number, not {index}")
    if not 0 <= index < count:
        raise IndexError(f"index or class label {index:.0f} is outside 0 to {count - 1}")
    return int(index)


# fmt: off
ADD = _op("add", "+", operator.add, lambda g, out, x, y: (g, g))
SUB = _op("sub", "−", operator.sub, lambda g, out, x, y: (g, -g))
MUL = _op("mul", "×", operator.mul, lambda g, out, x, y: (g * y, g * x))
DIV = _op("div", "÷", _divide, lambda g, out, x, y: (g / y, -(g / y) * out))
NEG = _op("neg", "−", operator.neg, lambda g, out, x: (-g,))
ABS = _op("abs", "abs", abs, lambda g, out, x: (g * SIGN(x),))
POW = _op("pow", "**", _power, _pow_rule)
# The exponent of POWER is a constant, never data, so its rule may branch on it.
POWER: Op = _op("power", "**", _power,
                lambda g, out, x, n: (g * (n * POWER(x, n - 1)) if n else 0.0, None))

EXP = _math("exp", lambda g, out, x: (g * out,))
EXPM1 = _math("expm1", lambda g, out, x: (g * EXP(x),))
LOG = _math("log", lambda g, out, x: (g / x,))
LOG1P = _math("log1p", lambda g, out, x: (g / (1 + x),))
SQRT = _math("sqrt", lambda g, out, x: (g / (2 * out),))
SIN = _math("sin", lambda g, out, x: (g * COS(x),))
COS: Op = _math("cos", lambda g, out, x: (-g * SIN(x),))
TAN = _math("tan", lambda g, out, x: (g * (1 + out * out),))
ARCSIN = _math("arcsin", lambda g, out, x: (g / SQRT((1 - x) * (1 + x)),))
ARCCOS = _math("arccos", lambda g, out, x: (-g / SQRT((1 - x) * (1 + x)),))
ARCTAN = _math("arctan", lambda g, out, x: (g / (1 + x * x),))
ARCTAN2 = _math("arctan2", lambda g, out, y, x: (g * x / HYPOT(x, y) / HYPOT(x, y),
                                                 -g * y / HYPOT(x, y) / HYPOT(x, y)))
SINH = _math("sinh", lambda g, out, x: (g * COSH(x),))
COSH: Op = _math("cosh", lambda g, out, x: (g * SINH(x),))
HYPOT: Op = _math("hypot", lambda g, out, x, y: (WHERE(out == 0, 0.0, g * x / out),
                                                 WHERE(out == 0, 0.0, g * y / out)))
TANH = _op("tanh", "tanh", math.tanh, lambda g, out, x: (g * (1 - out * out),))
ERF = _op("erf", "erf", math.erf, lambda g, out, x: (g * (2 / math.sqrt(math.pi)) * EXP(-x * x),))
SIGMOID = _op("sigmoid", "sigmoid", _sigmoid, lambda g, out, x: (g * out * (1 - out),))
SOFTPLUS = _op("softplus", "softplus", _softplus, lambda g, out, x: (g * SIGMOID(x),))

RELU = _op("relu", "relu", lambda x: 0.0 if x <= 0 else x,
           lambda g, out, x: (WHERE(out <= 0, 0.0, g),))
MAXIMUM = _op("maximum", "max", lambda x, y: x if x > y or x != x else y,
              lambda g, out, x, y: (_share(g, x > y, x < y), _share(g, x < y, x > y)))
MINIMUM = _op("minimum", "min", lambda x, y: x if x < y or x != x else y,
              lambda g, out, x, y: (_share(g, x < y, x > y), _share(g, x > y, x < y)))
WHERE: Op = _op("where", "where", lambda condition, x, y: x if condition else y,
                lambda g, out, condition, x, y: (None, g, g),
                gate=lambda condition, x, y: (False, condition != 0, condition == 0))
TAKE = _op("take", "take", lambda i, *table: table[position(i, len(table))],
           lambda g, out, i, *table: (None, *[g] * len(table)),
           gate=lambda i, *table: (False, *[i == k for k in range(len(table))]))

DOT = _op("dot", "dot", _dot, _dot_rule)
LOGSUMEXP = _op("logsumexp", "logsumexp", _logsumexp,
                lambda g, out, *xs: [g * p for p in probabilities(xs)])
COPY = _op("copy", "=", lambda x: x, lambda g, out, x: (g,))

DETACH = _flat("detach", "detach", lambda x: x)
SIGN: Op = _flat("sign", "sign", lambda x: 1.0 if x > 0 else -1.0 if x < 0 else x)
PEAK = _flat("peak", "max", lambda *xs: math.nan if any(map(math.isnan, xs)) else max(xs))
LESS = _flat("less", "<", lambda x, y: float(x < y))
AT_MOST = _flat("at_most", "≤", lambda x, y: float(x <= y))
EQUAL = _flat("equal", "=", lambda x, y: float(x == y))
UNEQUAL = _flat("unequal", "≠", lambda x, y: float(x != y))
AND = _flat("and", "and", lambda x, y: float(bool(x and y)))
OR = _flat("or", "or", lambda x, y: float(bool(x or y)))
# fmt: on
