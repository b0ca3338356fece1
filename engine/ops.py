"""The op table: every built-in function and its derivative, each stated once."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.op import BUILT_IN, Op


def define(
    name: str, symbol: str, forward: Any, rule: Any, gate: Any = None, native: str | None = None
) -> Op:
    """Add an op to the table."""
    BUILT_IN[name] = Op(name, symbol, forward, rule, gate, native)
    return BUILT_IN[name]


def total(fast: Callable[..., float], careful: Callable[..., Any]) -> Callable[..., float]:
    """Python's `math` raises where IEEE gives inf or NaN, so there `careful` gives the answer."""

    def forward(*inputs: float) -> float:
        try:
            return fast(*inputs)
        except (ArithmeticError, ValueError):
            with np.errstate(all="ignore"):
                return float(careful(*inputs))

    return forward


def _math(name: str, rule: Any) -> Op:
    native = name.replace("arc", "a")
    return define(name, name, total(getattr(math, native), getattr(np, name)), rule, native=native)


def no_gradient(g: Any, out: Any, *inputs: Any) -> tuple[None, ...]:
    """The rule of ops that send nothing back."""
    return (None,) * len(inputs)


def _flat(name: str, symbol: str, forward: Any) -> Op:
    return define(name, symbol, forward, no_gradient)


def _rounding(name: str) -> Op:
    return define(name, name, lambda x: float(getattr(np, name)(x)), no_gradient, native=name)


_divide = total(operator.truediv, np.divide)
_power = total(math.pow, np.power)


def _sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (1 if x >= 0 else small) / (1 + small)


def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def _power_of(x: Any, n: float) -> Any:
    return x if n == 1 else POWER(x, n)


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
    whole = sum(powers)
    return [DIV(power, whole) for power in powers]


def _logsumexp_rule(g: Any, out: Any, *xs: Any) -> list[Any]:
    return [0.0] * len(xs) if (out == -math.inf) is True else [g * p for p in probabilities(xs)]


def _extreme(name: str, pick: Callable[..., float], loses: Callable[..., Any]) -> Op:
    """Make the largest or the smallest of many. Those that tie for it share its gradient."""

    def forward(*xs: float) -> float:
        return math.nan if any(map(math.isnan, xs)) else pick(xs)

    def rule(g: Any, out: Any, *xs: Any) -> list[Any]:
        return [g / sum(WHERE(loses(x, out), 0.0, 1.0) for x in xs)] * len(xs)

    def gate(*xs: Any) -> list[Any]:
        out = op(*xs)
        return [loses(x, out) == 0 for x in xs]

    op = define(name, pick.__name__, forward, rule, gate)
    return op


def _mod(x: Any, y: Any) -> Any:
    rest = FMOD(x, y)
    return WHERE(rest == 0, COPYSIGN(0.0, y), WHERE(SIGN(rest) == SIGN(y), rest, rest + y))


def _fma(x: float, y: float, z: float) -> float:
    (a, b), (c, d), (e, f) = x.as_integer_ratio(), y.as_integer_ratio(), z.as_integer_ratio()
    exact = a * c * f + e * b * d
    return exact / (b * d * f) if exact else x * y + z


def _floor_divide(x: Any, y: Any) -> Any:
    rest, ratio = FMOD(x, y), DIV(x, y)
    whole = RINT(DIV(x - rest, y)) - WHERE(SIGN(rest) == -SIGN(y), 1.0, 0.0)
    return WHERE(y == 0, ratio, COPYSIGN(whole, ratio))


def position(index: float, count: int) -> int:
    """Return `index` as a position among `count` entries, or say why it is none."""
    if not index.is_integer():
        raise ValueError(f"an index or class label must be a whole number, not {index}")
    if not 0 <= index < count:
        raise IndexError(f"index or class label {index:.0f} is outside 0 to {count - 1}")
    return int(index)


# fmt: off
ADD = define("add", "+", operator.add, lambda g, out, x, y: (g, g))
SUB = define("sub", "−", operator.sub, lambda g, out, x, y: (g, -g))
MUL = define("mul", "×", operator.mul, lambda g, out, x, y: (g * y, g * x))
DIV = define("div", "÷", _divide, lambda g, out, x, y: (g / y, -(g / y) * out))
NEG = define("neg", "−", operator.neg, lambda g, out, x: (-g,))
ABS = define("abs", "abs", abs, lambda g, out, x: (g * SIGN(x),))
POW = define("pow", "**", _power, _pow_rule, native="pow")
# The exponent of POWER is a constant, never data, so its rule may branch on it.
POWER: Op = define("power", "**", _power,
                   lambda g, out, x, n: (g * (n * _power_of(x, n - 1)) if n else 0.0, None),
                   native="pow")
FMOD = _math("fmod", lambda g, out, x, y: (g, -g * RINT((x - out) / y)))
MOD = define("mod", "%", _mod, lambda g, out, x, y: (g, -g * FLOOR_DIVIDE(x, y)))
NEAREST_REST = define("nearest_rest", "remainder", total(math.remainder, np.fmod), FMOD.rule,
                      native="remainder")
FMA = define("fma", "fma", total(_fma, lambda x, y, z: x * y + z),
             lambda g, out, x, y, z: (g * y, g * x, g), native="fma")
COPYSIGN: Op = _math("copysign", lambda g, out, x, y: (g * SIGN(x) * SIGN(out), None))
NEXTAFTER = _math("nextafter", lambda g, out, x, y: (g, None))

EXP = _math("exp", lambda g, out, x: (g * out,))
EXPM1 = _math("expm1", lambda g, out, x: (g * EXP(x),))
LOG = _math("log", lambda g, out, x: (g / x,))
LOG1P = _math("log1p", lambda g, out, x: (g / (1 + x),))
EXP2 = _math("exp2", lambda g, out, x: (g * out * math.log(2),))
LOG2 = _math("log2", lambda g, out, x: (g / (x * math.log(2)),))
LOG10 = _math("log10", lambda g, out, x: (g / (x * math.log(10)),))
CBRT = _math("cbrt", lambda g, out, x: (g / (3 * out * out),))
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
ARCSINH = _math("arcsinh", lambda g, out, x: (g / HYPOT(x, 1.0),))
ARCCOSH = _math("arccosh", lambda g, out, x: (g / (SQRT(x - 1) * SQRT(x + 1)),))
ARCTANH = _math("arctanh", lambda g, out, x: (g / ((1 - x) * (1 + x)),))
HYPOT: Op = _math("hypot", lambda g, out, x, y: (WHERE(out == 0, 0.0, g * x / out),
                                                 WHERE(out == 0, 0.0, g * y / out)))
TANH = define("tanh", "tanh", math.tanh, lambda g, out, x: (g * (1 - out * out),), native="tanh")
ERF = define("erf", "erf", math.erf,
             lambda g, out, x: (g * (2 / math.sqrt(math.pi)) * EXP(-x * x),), native="erf")
SIGMOID = define("sigmoid", "sigmoid", _sigmoid, lambda g, out, x: (g * out * (1 - out),))
SOFTPLUS = define("softplus", "softplus", _softplus, lambda g, out, x: (g * SIGMOID(x),))

RELU = define("relu", "relu", lambda x: 0.0 if x <= 0 else x,
              lambda g, out, x: (WHERE(out <= 0, 0.0, g),))
MAXIMUM = define("maximum", "max", lambda x, y: x if x > y or x != x else y,
                 lambda g, out, x, y: (_share(g, x > y, x < y), _share(g, x < y, x > y)))
MINIMUM = define("minimum", "min", lambda x, y: x if x < y or x != x else y,
                 lambda g, out, x, y: (_share(g, x < y, x > y), _share(g, x > y, x < y)))
WHERE: Op = define("where", "where", lambda condition, x, y: x if condition else y,
                   lambda g, out, condition, x, y: (None, g, g),
                   gate=lambda condition, x, y: (False, condition != 0, condition == 0))
COPY = define("copy", "=", lambda x: x, lambda g, out, x: (g,))
# The number x, with the gradient of y: another way to compute it, which may round or overflow.
LIKE = define("like", "like", lambda x, y: x, lambda g, out, x, y: (None, g))

# These take any number of inputs. Compiled code has loops in their place.
DOT = define("dot", "dot", _dot, _dot_rule)
LOGSUMEXP = define("logsumexp", "logsumexp", _logsumexp, _logsumexp_rule)
LARGEST, SMALLEST = _extreme("largest", max, operator.lt), _extreme("smallest", min, operator.gt)
TAKE = define("take", "take", lambda i, *table: table[position(i, len(table))],
              lambda g, out, i, *table: (None, *[g] * len(table)),
              gate=lambda i, *table: (False, *[i == k for k in range(len(table))]))

FLOOR, CEIL, TRUNC = map(_rounding, ("floor", "ceil", "trunc"))
RINT: Op = _rounding("rint")
FLOOR_DIVIDE: Op = _flat("floor_divide", "//", _floor_divide)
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
