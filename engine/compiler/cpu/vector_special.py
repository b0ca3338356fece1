"""More functions as vector code, built on those of `vector_math`, by their names in the C library.

Each covers the arguments that are usual, and leaves the lanes with any others to that library.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from engine.compiler.cpu.builder import F64, I32, Register, Variable
from engine.compiler.cpu.vector_math import (
    ATANH,
    LN2,
    Series,
    cos,
    exp,
    expm1,
    log,
    log_parts,
    or_libm,
    pieces,
    polynomial,
    sin,
)  # fmt: skip

# In z = r²: (atan(r) / r - 1) / z, and erf(r) / r.
_ATAN = Series(lambda k: -((-1) ** k) / (2 * k + 3), 0, 0.1716, (5, 12))
_ERF = Series(
    lambda k: (-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1), 0, 1, (7, 13)
)
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def _pow(x: Register, y: Register) -> Register:
    """exp(y·log(x)), with the logarithm in two parts, as exp magnifies its rounding."""
    if x.type.bits == 32:
        wide = exp(y.to(F64) * log(x.to(F64))).to(x.type)
        return or_libm((x > 0) & (x < math.inf) & (abs(y) < math.inf), wide, "pow", x, y)
    code, (m, whole) = x.code, log_parts(x)
    f, k, (ln2, rest_of_ln2) = m - 1, whole.to(I32).to(F64), pieces(LN2, 32, 2)
    divisor = f + 2
    r = f / divisor
    z, high = r * r, k * ln2 + 2 * r
    rest_of_2r = (code.intrinsic("fma", -r, divisor, f) - r * (f - (divisor - 2))) * (1 - r)
    low = (k * ln2 - high + 2 * r) + rest_of_2r * (1 + z) + r * z * ATANH(z) + k * rest_of_ln2
    logarithm = high + low
    t = y.unfused_times(logarithm)
    rest_of_t = code.intrinsic("fma", y, logarithm, -t) + y * (high - logarithm + low)
    power = exp(t)
    # Whole powers of whole numbers, and their roots, are expected to be exact.
    may_be_exact = code.intrinsic("floor", y * 4).equals(y * 4) & (
        x.bits_as(whole.type) << 36
    ).equals(0)
    usual = (x > 1e-300) & (x < math.inf) & (abs(t) < 700) & (abs(y) < 128) & ~may_be_exact
    return or_libm(usual, power * rest_of_t + power, "pow", x, y)


@cache
def _scaled_erfc(count: int, low: float, high: float) -> tuple[float, ...]:
    """Return a polynomial for erfc(x)·exp(x²)·(x + 3), in (x - 3) / (x + 3)."""
    first, last = ((x - 3) / (x + 3) for x in (low, high))
    t = first + (last - first) * (np.cos(np.linspace(0, np.pi, 500)) + 1) / 2
    xs = np.float32(3 * (1 + t) / (1 - t)).astype(float)  # so that their squares are exact
    exact = np.array([math.erfc(x) * math.exp(x * x) * (x + 3) for x in xs])
    t, found = (xs - 3) / (xs + 3), np.zeros(count)
    for _ in range(2):  # many points average their rounding away, and a second fit the first's
        found += np.linalg.lstsq(np.vander(t, count), exact - np.polyval(found, t))[0]
    return tuple(found)


def _tail(x: Register, counts: tuple[int, int], low: float, high: float) -> Register:
    """Return erfc(|x|) within those bounds, by that many terms for a float or a double."""
    x = (abs(x) > high).select(high, abs(x))
    r, square = 1 / (x + 3), x.unfused_times(x)
    scaled = polynomial(_scaled_erfc(counts[x.type.bits == 64], low, high), (x - 3) * r) * r
    return (scaled - scaled * x.code.intrinsic("fma", x, x, -square)) * exp(-square)


def _erf(x: Register) -> Register:
    code, small, result = x.code, abs(x) < 1, Variable(x)
    with code.when(small.any()):
        result.value = _ERF(x * x) * x
    with code.when((~small).any()):
        large = code.intrinsic("copysign", 1 - _tail(x, (7, 15), 1, 6), x)
        result.value = small.select(result.value, large)
    return result.value


def _erfc(x: Register) -> Register:
    high = 26 if x.type.bits == 64 else 9  # beyond which it nears the smallest normal number
    tail = _tail(x, (11, 24), 0, high)
    return or_libm(~(x > high) & x.differs(0), (x < 0).select(2 - tail, tail), "erfc", x)


def _lgamma(given: Register) -> Register:
    """Stirling's series, at x + 10 where x is small."""
    x = given.to(F64)
    small, pair = x < 10, x * (x + 9)
    skipped = pair * (pair + 8) * ((pair + 14) * (pair + 18)) * (pair + 20)  # x (x + 1) … (x + 9)
    z = small.select(x + 10, x)
    inverse = 1 / z
    series = polynomial(_STIRLING, inverse * inverse) * inverse + (math.log(2 * math.pi) - 1) / 2
    y = (z - 0.5) * (log(z) - 1) - log(small.select(skipped, 1)) + series
    y = (x.equals(1) | x.equals(2)).select(0, y).to(given.type)
    return or_libm((given > 1e-30) & (given < 1e30), y, "lgamma", given)


def _angle(y: Register, x: Register) -> Register:
    """Return atan(y / x) for numbers that are not negative, from that of at most tan(π / 8)."""
    steep = y > x
    top, bottom = steep.select(x, y), steep.select(y, x)
    middle = top > bottom * math.tan(math.pi / 8)
    r = middle.select(top - bottom, top) / middle.select(top + bottom, bottom)
    angle = _ATAN(r * r) * (r * r) * r + r
    angle = middle.select(angle + math.pi / 4, angle)
    return steep.select(math.pi / 2 - angle, angle)


def _atan(x: Register) -> Register:
    return x.code.intrinsic("copysign", _angle(abs(x), x.like(1)), x)


def _atan2(y: Register, x: Register) -> Register:
    angle, size = _angle(abs(y), abs(x)), abs(x) + abs(y)
    angle = x.code.intrinsic("copysign", (x < 0).select(math.pi - angle, angle), y)
    return or_libm((size > 0) & (size < math.inf), angle, "atan2", y, x)


def _leg(x: Register) -> Register:
    return x.code.intrinsic("sqrt", (1 - x) * (1 + x))


def _asin(x: Register) -> Register:
    return x.code.intrinsic("copysign", _angle(abs(x), _leg(x)), x)


def _acos(x: Register) -> Register:
    angle = _angle(_leg(x), abs(x))
    return (x < 0).select(math.pi - angle, angle)


def _hypot(x: Register, y: Register) -> Register:
    squares, limit = x * x + y * y, 1e290 if x.type.bits == 64 else 1e30
    usual = (squares < limit) & ((squares > 1 / limit) | (x.equals(0) & y.equals(0)))
    return or_libm(usual, x.code.intrinsic("sqrt", squares), "hypot", x, y)


def _sinh(x: Register) -> Register:
    grown = expm1(abs(x))
    y = x.code.intrinsic("copysign", (grown + grown / (grown + 1)) * 0.5, x)
    return or_libm(abs(x) < 80, y, "sinh", x)


def _cosh(x: Register) -> Register:
    grown = exp(abs(x))
    return or_libm(abs(x) < 80, grown * 0.5 + 0.5 / grown, "cosh", x)


IN_LANES: dict[str, Callable[..., Register]] = {
    "pow": _pow, "erf": _erf, "lgamma": _lgamma, "atan": _atan, "atan2": _atan2, "asin": _asin,
    "acos": _acos, "hypot": _hypot, "sinh": _sinh, "cosh": _cosh, "tan": lambda x: sin(x) / cos(x),
    "erfc": _erfc,
}  # fmt: skip
