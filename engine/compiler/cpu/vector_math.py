"""Elementary functions as portable vector code, since LLVM has no vector libm.

Each one splits its argument into a whole number and a small rest, sums a short series in the rest,
and puts the two together again. Results are within a few ulp, with or without fused multiply-add.
On a single lane the C library's exp and log answer sooner, and compile faster.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from engine.compiler.cpu.builder import F64, I32, Register, Variable
from engine.compiler.cpu.symbols import c_function

LN2 = Fraction("0.69314718055994530941723212145817656807550013436026")
HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
LARGEST_MULTIPLIED_POWER = 16  # each multiplication adds up to half an ulp

_FLOAT_TOO = {"exp", "log", "sin", "cos", "nextafter"}  # every C library exports these for floats


@dataclass(frozen=True)
class _Format:
    """The layout of a float, and the limits that follow from it."""

    fraction: int  # bits after the point
    bias: int
    exp_range: tuple[float, float]  # beyond it, exp is 0 or inf
    turns: int  # sin and cos take off up to 2**turns quarter turns themselves


_FORMATS = {32: _Format(23, 127, (-104.0, 89.0), 12), 64: _Format(52, 1023, (-746.0, 710.0), 22)}


@dataclass(frozen=True)
class Series:
    """A power series, where it is used, and how many terms float and double need."""

    term: Callable[[int], float]
    low: float
    high: float
    counts: tuple[int, int]

    def __call__(self, x: Register) -> Register:
        return polynomial(_coefficients(self, self.counts[x.type.bits == 64]), x)


def polynomial(coefficients: Sequence[float], x: Register) -> Register:
    """Horner's rule, highest first. A long one sums even and odd powers apart, to wait less."""
    if len(coefficients) > 6:
        square, odd = x * x, len(coefficients) % 2
        even_part = polynomial(coefficients[1 - odd :: 2], square)
        return polynomial(coefficients[odd::2], square) * x + even_part
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@cache
def _coefficients(series: Series, count: int) -> list[float]:
    """Shorten a series to `count` terms, highest first, that are nearly the best on its interval.

    Its remainder on division by a Chebyshev polynomial agrees with it at that polynomial's roots.
    """
    roots = np.cos(np.pi * (np.arange(count) + 0.5) / count)
    divisor = np.poly(series.low + (series.high - series.low) * (roots + 1) / 2)
    terms = np.array([series.term(k) for k in reversed(range(2 * count + 4))])
    for k in range(len(terms) - count):
        terms[k : k + count + 1] -= terms[k] * divisor
    return [float(term) for term in terms[-count:]]


# (exp(r) - 1 - r) / r² in r. The rest are in z = r²: (2 atanh(r) / r - 2) / z on a short and a long
# interval, (sin(r) / r - 1) / z and (cos(r) - 1) / z.
_EXP = Series(lambda k: 1 / math.factorial(k + 2), -0.347, 0.347, (5, 11))
ATANH = Series(lambda k: 2 / (2 * k + 3), 0, 0.0295, (3, 7))
_ATANH_TO_A_THIRD = Series(ATANH.term, 0, 1 / 9, (5, 10))
_SIN = Series(lambda k: -((-1) ** k) / math.factorial(2 * k + 3), 0, 0.618, (3, 6))
_COS = Series(lambda k: -((-1) ** k) / math.factorial(2 * k + 2), 0, 0.618, (4, 7))


@cache
def pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Split a constant into a sum. All pieces but the last are short, so multiples are exact."""
    if count == 1:
        return [float(constant)]
    unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
    head = constant // unit * unit
    return [float(head), *pieces(constant - head, bits, count - 1)]


def _bits(x: Register) -> Register:
    return x.bits_as(x.type.of(f"i{x.type.bits}"))


def _at_least(x: Register, low: float) -> Register:
    return (x < low).select(low, x)  # keeps NaN


def _at_most(x: Register, high: float) -> Register:
    return (x > high).select(high, x)


def _reduce(x: Register, parts: list[float], offset: int) -> tuple[Register, Register]:
    """Write x as k·sum(parts) + r. Return r, and an integer whose low bits are k + offset."""
    no_fraction = 1.5 * 2.0 ** _FORMATS[x.type.bits].fraction + offset  # adding this rounds
    rounded = x * (1 / sum(parts)) + no_fraction
    k = rounded - no_fraction
    for piece in parts:
        x = x - k * piece
    return x, _bits(rounded)


def _exp_parts(x: Register, offset: int) -> tuple[Register, Register]:
    """Write exp(x) as (1 + q)·2**k. Return q, and an integer whose low bits are k + offset."""
    r, k = _reduce(x, pieces(LN2, x.type.bits // 2, 2), offset)
    return _EXP(r) * (r * r) + r, k


def _with_exponent(field: Register, model: Register) -> Register:
    """Return the power of two whose exponent field is the low bits of `field`."""
    return (field << _FORMATS[model.type.bits].fraction).bits_as(model.type)


def exp(x: Register) -> Register:
    """Return e**x."""
    if x.type.lanes == 1:
        return libm("exp", x)
    form = _FORMATS[x.type.bits]
    low, high = form.exp_range
    q, k = _exp_parts(_at_most(_at_least(x, low), high), 2 * form.bias)
    half = k >> 1  # 2**k itself may be out of range where the result is not
    return (q + 1) * _with_exponent(half, x) * _with_exponent(k - half, x)


def _decay(x: Register) -> Register:
    """Return exp(-|x|), which has only one end of the range to look after."""
    form = _FORMATS[x.type.bits]
    q, k = _exp_parts(_at_least(-abs(x), form.exp_range[0]), form.bias + 64)
    scale = _with_exponent(k, x)
    return (q * scale + scale) * 2.0**-64


def expm1(x: Register) -> Register:
    """Return e**x - 1."""
    form = _FORMATS[x.type.bits]
    q, k = _exp_parts(_at_most(_at_least(x, -40), form.exp_range[1]), form.bias - 1)
    half = _with_exponent(k, x)
    return (abs(x) < 2.0**-60).select(x, (q * half + (half - 0.5)) * 2)


def tanh(x: Register) -> Register:
    """Return the hyperbolic tangent."""
    q, k = _exp_parts(_at_most(abs(x), 20) * 2, _FORMATS[x.type.bits].bias)
    scale = _with_exponent(k, x)
    grown = q * scale + (scale - 1)
    return x.code.intrinsic("copysign", grown / (grown + 2), x)


def sigmoid(x: Register) -> Register:
    """Return 1 / (1 + e**-x)."""
    small = _decay(x)
    return (x >= 0).select(1, small) / (small + 1)


def softplus(x: Register) -> Register:
    """Return log(1 + e**x)."""
    return _at_least(x, 0) + _log_near_one(_decay(x), _ATANH_TO_A_THIRD)


def _log_near_one(f: Register, series: Series = ATANH) -> Register:
    """Return log(1 + f), which is 2 atanh(f / (2 + f))."""
    r = f / (f + 2)
    z = r * r
    return f - r * (f - z * series(z))


def log_parts(x: Register) -> tuple[Register, Register]:
    """Write a normal x as m·2**k with m between √½ and √2. Return m and k."""
    fraction, bits = _FORMATS[x.type.bits].fraction, _bits(x)
    k = (bits - _bits(x.like(math.sqrt(0.5)))) >> fraction
    return (bits - (k << fraction)).bits_as(x.type), k


def _log_from(f: Register, k: Register, x: Register) -> Register:
    """Return log(x), given that x is (1 + f)·2**k if it is positive and finite."""
    y = k.to(I32).to(x.type) * float(LN2) + _log_near_one(f)
    edge = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(y, x), edge)


def log(x: Register) -> Register:
    """Return the natural logarithm."""
    if x.type.lanes == 1:
        return libm("log", x)
    form = _FORMATS[x.type.bits]
    subnormal = x < 2.0 ** (1 - form.bias)
    m, k = log_parts(subnormal.select(x * 2.0**form.fraction, x))
    return _log_from(m - 1, subnormal.select(k - form.fraction, k), x)


def log1p(x: Register) -> Register:
    """Return log(1 + x)."""
    whole = x + 1
    m, k = log_parts(whole)
    scale = _with_exponent(_FORMATS[x.type.bits].bias + 1 - k, x) * 0.5
    rounded_off = x - (whole - 1)
    return x.equals(0).select(x, _log_from(rounded_off * scale + (m - 1), k, whole))


def _wave(name: str, x: Register, quarter_turns: int) -> Register:
    """Return the sine of x plus some quarter turns. `name` is libm's name for that."""
    form = _FORMATS[x.type.bits]
    r, k = _reduce(x, pieces(HALF_PI, form.fraction + 1 - form.turns, 4), 0)
    z, k = r * r, k + quarter_turns  # so that LLVM shares all else between sin(x) and cos(x)
    y = (k & 1).equals(0).select((_SIN(z) * z + 1) * r, _COS(z) * z + 1)
    y = (_bits(y) ^ ((k & 2) << (x.type.bits - 2))).bits_as(x.type)
    return or_libm(~(abs(x) > 1.5 * 2.0**form.turns), y, name, x)


def sin(x: Register) -> Register:
    """Return the sine."""
    return _wave("sin", x, 0)


def cos(x: Register) -> Register:
    """Return the cosine."""
    return _wave("cos", x, 1)


def libm(name: str, *registers: Register) -> Register:
    """Call a function of the C library, by its name for doubles, lane by lane."""
    code, type = registers[0].code, registers[0].type
    if type.lanes == 1:
        if type.bits == 32 and name in _FLOAT_TOO:
            return code.call(type, c_function(name + "f"), *registers)
        return code.call(F64, c_function(name), *(x.to(F64) for x in registers)).to(type)
    # A loop is far less code to compile than a call for each lane.
    slots = [(code.stack(x.type), x) for x in registers]
    for slot, x in slots:
        slot.store(x)
    result = slots[0][0]
    with code.loop(type.lanes) as lane:
        inputs = [slot.at(x.type, lane).load(x.type.times(1)) for slot, x in slots]
        result.at(type, lane).store(libm(name, *inputs))
    return result.load(type)


def or_libm(usual: Register, y: Register, name: str, *inputs: Register) -> Register:
    """Return `y` in the usual lanes, and what the C library says in the others."""
    result = Variable(y)
    with y.code.when((~usual).any(), rarely=True):
        result.value = usual.select(y, libm(name, *inputs))
    return result.value


def is_multiplied(n: float) -> bool:
    return abs(n) <= LARGEST_MULTIPLIED_POWER and n % 0.5 == 0


def power(x: Register, n: float) -> Register:
    """Return x**n by multiplying, with the results of C's pow at zeros, infinities and x < 0."""
    if n % 1 == 0:
        return _whole_power(x, int(n))
    x = x.equals(-math.inf).select(math.inf, x) + 0.0  # unlike sqrt, pow drops these two signs
    whole, root = _whole_power(x, int(n)), x.code.intrinsic("sqrt", x)
    return root if n == 0.5 else whole * root if n > 0 else whole / root


def _whole_power(x: Register, n: int) -> Register:
    if n < 0:
        return _whole_power(1 / x, -n)  # x**-n may overflow where its reciprocal is not yet zero
    if n < 2:
        return x if n else x.like(1)
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half
