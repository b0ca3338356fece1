"""The special functions that statistics needs, as ops and as formulas of ops.

In a formula, each side of a `WHERE` is given an input at which it and its slope are finite.
"""

import math
from functools import cache, partial
from typing import Any

from engine import ops
from engine.op import BUILT_IN, Op
from engine.ops import DIV, EXP, LOG, LOG1P, MAXIMUM, MINIMUM, WHERE, define, total

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_FAR = 10  # from here on, the series in 1/x are exact to rounding
_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)

# Beside a root, only its Taylor series keeps all the digits.
_BESIDE = 0.02
_EULER = 0.5772156649015329
_ZETA = (  # of 2 to 9
    1.6449340668482264, 1.2020569031595942, 1.0823232337111381, 1.03692775514337,
    1.0173430619844492, 1.008349277381923, 1.0040773561979444, 1.0020083928260821,
)  # fmt: skip
_DIGAMMA_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # as a sum
_DIGAMMA_TAYLOR = (
    0.9676722454476212, -0.4427631689835921, 0.258499760955651, -0.16394270544240652,
    0.10782405069126237, -0.07219956125645471, 0.04880428816414311, -0.03316112647484736,
)  # fmt: skip


def series(coefficients: Any, x: Any) -> Any:
    """Return c[0] + c[1] x + c[2] x² + ..."""
    *others, result = coefficients
    for coefficient in reversed(others):
        result = result * x + coefficient
    return result


def _raised(x: Any, n: int) -> Any:
    return math.prod([x] * (n - 1), start=x) if n else 1.0


def _polygamma(n: int, x: Any) -> Any:
    """Mirror x to the positive side, step it up to where the series holds, and take steps back."""
    mirrored, steps = x <= 0, _FAR + 2 * n
    y = WHERE(mirrored, 1 - x, x)
    near = sum(_raised(DIV(1.0, y + k), n + 1) for k in range(steps)) if n else _harmonic(y)
    r = DIV(1.0, y + steps)
    terms = [
        b * math.factorial(2 * k + n - 1) / math.factorial(2 * k)
        for k, b in enumerate(_BERNOULLI, 1)
    ]
    first = math.factorial(n - 1) * _raised(r, n) if n else -LOG(y + steps)
    rest = _raised(r, n + 1) * (math.factorial(n) / 2 + r * series(terms, r * r))
    direct = (first + rest + math.factorial(n) * near) * (-1.0) ** (n + 1)
    if n == 0:
        gap = y - _DIGAMMA_ROOT[0] - _DIGAMMA_ROOT[1]
        direct = WHERE(abs(gap) < _BESIDE, gap * series(_DIGAMMA_TAYLOR, gap), direct)
    # The n-th derivative of π cot(πx) is a polynomial in the cotangent.
    polynomial = [0.0, math.pi]
    for _ in range(n):
        slope = [-math.pi * k * c for k, c in enumerate(polynomial)][1:]
        polynomial = [a + b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    offset = x - ops.RINT(x)
    reflected = direct * (-1.0) ** n - series(polynomial, DIV(1.0, ops.TAN(math.pi * offset)))
    pole = math.inf if n % 2 else WHERE(x == 0, -ops.COPYSIGN(math.inf, x), math.nan)
    return WHERE(mirrored, WHERE(offset == 0, pole, reflected), direct)


def _harmonic(y: Any) -> Any:
    """Return 1/y + 1/(y + 1) + ... for `_FAR` terms. Paired from both ends, they divide less."""
    y, last = MINIMUM(y, 1e18), _FAR - 1
    ends = y * (y + last)
    return (2 * y + last) * sum(DIV(1.0, ends + k * (last - k)) for k in range(_FAR // 2))


def _polygamma_rule(n: int, g: Any, out: Any, x: Any) -> tuple[Any]:
    return (g * polygamma(n + 1)(x),)


@cache
def polygamma(n: int) -> Op:
    """Return the op for the n-th derivative of digamma."""
    name = {0: "digamma", 1: "trigamma"}.get(n, f"polygamma{n}")
    return Op(name, name, partial(_polygamma, n), partial(_polygamma_rule, n))


def _gammaln(x: Any) -> Any:
    second, gap = WHERE(x > 1.5, 1.0, 0.0), x - WHERE(x > 1.5, 2.0, 1.0)
    terms = [(zeta - second) * ((-1) ** k / k) for k, zeta in enumerate(_ZETA, 2)]
    return WHERE(abs(gap) < _BESIDE, gap * series([second - _EULER, *terms], gap), LGAMMA(x))


def _erfcx(x: Any) -> Any:
    """Return exp(x²) erfc(x). Far out, where one overflows and one vanishes, by a series."""
    near, r = MINIMUM(x, 8.0), DIV(1.0, MAXIMUM(x, 8.0))
    terms = [math.prod(range(1, 2 * k, 2)) * (-0.5) ** k for k in range(17)]
    return WHERE(x < 8, EXP(near * near) * ERFC(near), r / _ROOT_PI * series(terms, r * r))


def _log_ndtr(x: Any) -> Any:
    z = x * _ROOT_HALF
    return WHERE(x < -1, LOG(ERFCX(-z) / 2) - x * (x / 2), LOG1P(-ERFC(z) / 2))


def _gamma_at_edges(x: float) -> float:
    return math.copysign(math.inf, x) if x > -1e-300 else math.nan


# fmt: off
DIGAMMA = BUILT_IN["digamma"] = polygamma(0)
BUILT_IN["trigamma"] = polygamma(1)
LGAMMA = define("lgamma", "lgamma", total(math.lgamma, lambda x: math.inf),
                lambda g, out, x: (g * DIGAMMA(x),), native="lgamma")
GAMMALN = define("gammaln", "gammaln", _gammaln, LGAMMA.rule)
EXPIT = define("expit", "expit", ops.SIGMOID, lambda g, out, x: (g * out * ops.SIGMOID(-x),))
GAMMA = define("gamma", "gamma", total(math.gamma, _gamma_at_edges),
               lambda g, out, x: (g * out * DIGAMMA(x),), native="tgamma")
ERFC = define("erfc", "erfc", math.erfc,
              lambda g, out, x: (-g * (2 / _ROOT_PI) * EXP(-x * x),), native="erfc")
ERFCX = define("erfcx", "erfcx", _erfcx, lambda g, out, x: (2 * g * (x * out - 1 / _ROOT_PI),))
LOG_NDTR = define("log_ndtr", "log_ndtr", _log_ndtr,
                  lambda g, out, x: (g * math.sqrt(2 / math.pi) / ERFCX(-x * _ROOT_HALF),))
# fmt: on


def ndtr(x: Any) -> Any:
    """Return the share of a standard normal distribution that lies below `x`."""
    return ERFC(x * -_ROOT_HALF) / 2


def logit(p: Any) -> Any:
    """Return log(p / (1 - p)), with no cancellation near a half."""
    middle = abs(p - 0.5) < 0.25
    return WHERE(middle, 2 * ops.ARCTANH(WHERE(middle, 2 * p - 1, 0.0)), LOG(DIV(p, 1 - p)))


def times(function: Op, zero: float, x: Any, y: Any) -> Any:
    """Return x * function(y), and 0 where x is 0, although `function` has a pole or no value."""
    undefined = WHERE(x == 0, WHERE(y <= zero, 1.0, y == math.inf), 0.0)
    return x * function(WHERE(undefined, zero + 1, y))


def _stirling(x: Any) -> Any:
    """Return what gammaln(x) has beyond (x - 1/2) log x - x + log(2π) / 2."""
    r = DIV(1.0, x)
    return r * series([b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], r * r)


def betaln(a: Any, b: Any) -> Any:
    """Return gammaln(a) + gammaln(b) - gammaln(a + b), in a form where large terms never cancel."""
    small, large = WHERE(a < b, a, b), WHERE(a < b, b, a)
    plain = WHERE(large < _FAR, 1.0, small <= 0)
    p, q = WHERE(plain, 1.0, small), WHERE(plain, _FAR, large)
    shared = _stirling(q) - _stirling(p + q) - (q - 0.5) * LOG1P(p / q)
    one_large = LGAMMA(p) + p - p * LOG(p + q)
    r = WHERE(p < _FAR, _FAR, p)
    both_large = _stirling(r) + (math.log(2 * math.pi) - LOG(r)) / 2 - r * LOG1P(q / r)
    far = shared + WHERE(p < _FAR, one_large, both_large)
    return WHERE(plain, LGAMMA(a) + LGAMMA(b) - LGAMMA(a + b), far)
