"""The ufuncs of NumPy and SciPy, and the other functions that work element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine import ops, special
from engine.arrays.array import floats, holds_values, is_traced
from engine.arrays.basis import array, cast, compiled, numbers, real_type, scalar
from engine.arrays.table import UFUNCS, implements
from engine.op import BUILT_IN, NUMBERS, Op, Operand
from engine.ops import COPYSIGN, LOG, WHERE
from engine.tracing import recorder


def _comparison(op: Op, plain: Any, flipped: bool = False) -> Callable[[Any, Any], Any]:
    def compare(*both: Any) -> Any:
        if recorder() or is_traced(both):
            return op(*(both[::-1] if flipped else both))
        return plain(*[floats(x) if holds_values(x) or _is_empty(x) else x for x in both])

    return compare


def _is_empty(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.size == 0


def _bitwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*inputs: Any) -> Any:
        if any(map(holds_values, inputs)):
            raise TypeError(f"{function.__name__.strip('_')} takes integers or bools, not Values")
        return function(*map(array, inputs))

    return apply


def _logic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(np.not_equal(x, 0), np.not_equal(y, 0))


def power(x: Any, y: Any) -> Any:
    """An exponent that is one plain number needs no logarithm in the rule."""
    y = y if isinstance(y, Operand) else scalar(y)
    if isinstance(y, Operand) or not isinstance(y, NUMBERS):
        return ops.POW(x, y)
    return ops.POWER(x, int(y) if isinstance(y, np.integer) else y)


def _isnan(x: Any) -> Any:
    return np.not_equal(x, x)


def _isinf(x: Any) -> Any:
    return np.equal(ops.ABS(x), math.inf)


def _isfinite(x: Any) -> Any:
    return np.less(ops.ABS(x), math.inf)


def _ignoring_nan(op: Op, x: Any, y: Any) -> Any:
    return WHERE(_isnan(x), y, WHERE(_isnan(y), x, op(x, y)))


def _logaddexp(unit: float, x: Any, y: Any) -> Any:
    first = np.greater(x, y)
    high, low = WHERE(first, x, y), WHERE(first, y, x)
    gap = WHERE(np.equal(x, y) & _isinf(x), 0.0, low - high)
    total = high + ops.SOFTPLUS(gap * unit) / unit
    return WHERE(total == -math.inf, -math.inf, total)


def _heaviside(x: Any, middle: Any) -> Any:
    return WHERE(np.equal(x, 0), middle, (ops.SIGN(x) + 1) / 2)


def _ldexp(x: Any, n: Any) -> Any:
    half = ops.FLOOR(ops.DIV(n, 2))  # 2**n itself may overflow
    return ops.MUL(x, ops.EXP2(half)) * ops.EXP2(ops.SUB(n, half))


def _frexp(x: Any) -> tuple[Any, Any]:
    size = abs(numbers(x))
    size = np.where((size > 0) & (size < math.inf), size, 0.5)
    guess = np.floor(np.log2(size))
    exponent = guess + (_ldexp(size, -guess) >= 1)
    return _ldexp(x, -exponent), scalar(cast(exponent, np.int32))


def _modf(x: Any) -> tuple[Any, Any]:
    return WHERE(_isinf(x), COPYSIGN(0.0, x), ops.FMOD(x, 1.0)), ops.TRUNC(x)


def _spacing(x: Any) -> Any:
    x = ops.DETACH(x)
    return ops.NEXTAFTER(x, WHERE(x == 0, math.inf, x * math.inf)) - x


def _reciprocal(x: Any) -> Any:
    dtype = array(x).dtype
    return cast(ops.DIV(1.0, x), dtype if dtype.kind in "iu" else None)


def _fmod(x: Any, y: Any) -> Any:
    if any(array(z).dtype.kind not in "iu" for z in (x, y)):
        return ops.FMOD(x, y)
    rest = np.remainder(x, y)
    return np.where((rest != 0) & (np.less(x, 0) != np.less(y, 0)), rest - y, rest)


def _square(x: Any) -> Any:
    x = scalar(cast(x, np.int8)) if getattr(x, "dtype", None) == np.bool_ else x
    return ops.MUL(x, x)


def _fabs(x: Any) -> Any:
    return ops.ABS(ops.MUL(x, 1.0))


def _formula(function: Callable[..., Any], *first: Any) -> Callable[..., Any]:
    """Adapt a formula that uses operators, which a list would misread."""
    return lambda *inputs: function(*first, *[_operand(x) for x in inputs])


def _operand(x: Any) -> Any:
    return x if isinstance(x, NUMBERS) else scalar(array(x))


_SAME_NAME = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "sin", "cos", "tan",
    "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh",
    "arctanh", "hypot", "maximum", "minimum", "floor", "ceil", "trunc", "rint", "sign",
    "floor_divide", "copysign", "nextafter", "add",
)  # fmt: skip
UFUNCS.update({name: BUILT_IN[name] for name in _SAME_NAME})
UFUNCS.update(
    subtract=ops.SUB,
    multiply=ops.MUL,
    divide=ops.DIV,
    remainder=ops.MOD,
    fmod=_fmod,
    divmod=lambda x, y: (ops.FLOOR_DIVIDE(x, y), ops.MOD(x, y)),
    negative=ops.NEG,
    positive=ops.COPY,
    conjugate=ops.COPY,
    absolute=ops.ABS,
    fabs=_fabs,
    power=power,
    float_power=lambda x, y: power(scalar(cast(x, float)), y),
    square=_square,
    reciprocal=_reciprocal,
    fmax=partial(_ignoring_nan, ops.MAXIMUM),
    fmin=partial(_ignoring_nan, ops.MINIMUM),
    logaddexp=partial(_logaddexp, 1.0),
    logaddexp2=partial(_logaddexp, math.log(2)),
    heaviside=_heaviside,
    ldexp=_ldexp,
    frexp=_frexp,
    modf=_modf,
    spacing=_spacing,
    isnan=_isnan,
    isinf=_isinf,
    isfinite=_isfinite,
    signbit=lambda x: np.less(COPYSIGN(1.0, x), 0),
    less=_comparison(ops.LESS, np.less),
    greater=_comparison(ops.LESS, np.greater, flipped=True),
    less_equal=_comparison(ops.AT_MOST, np.less_equal),
    greater_equal=_comparison(ops.AT_MOST, np.greater_equal, flipped=True),
    equal=_comparison(ops.EQUAL, np.equal),
    not_equal=_comparison(ops.UNEQUAL, np.not_equal),
    logical_and=_logic(operator.and_),
    logical_or=_logic(operator.or_),
    logical_xor=_logic(operator.xor),
    logical_not=lambda x: np.equal(x, 0),
    bitwise_and=_bitwise(operator.and_),
    bitwise_or=_bitwise(operator.or_),
    bitwise_xor=_bitwise(operator.xor),
    invert=_bitwise(operator.invert),
    left_shift=_bitwise(operator.lshift),
    right_shift=_bitwise(operator.rshift),
)
UFUNCS["deg2rad"] = UFUNCS["radians"] = partial(ops.MUL, math.pi / 180)
UFUNCS["rad2deg"] = UFUNCS["degrees"] = partial(ops.MUL, 180 / math.pi)

SCIPY: dict[str, Callable[..., Any]] = {
    "gammaln": special.GAMMALN,
    "gamma": special.GAMMA,
    "psi": special.DIGAMMA,
    "betaln": _formula(special.betaln),
    "entr": _formula(lambda x: WHERE(x < 0, -math.inf, -special.times(LOG, 0.0, x, x))),
    "erf": ops.ERF,
    "erfc": special.ERFC,
    "erfcx": special.ERFCX,
    "ndtr": _formula(special.ndtr),
    "log_ndtr": special.LOG_NDTR,
    "expit": special.EXPIT,
    "log_expit": lambda x: -ops.SOFTPLUS(ops.NEG(x)),
    "logit": _formula(special.logit),
    "xlogy": _formula(special.times, LOG, 0.0),
    "xlog1py": _formula(special.times, ops.LOG1P, -1.0),
}
UFUNCS.update(SCIPY)


@implements("where")
def where(condition: Any, *sides: Any) -> Any:
    if not sides:
        return np.nonzero(condition)
    if not recorder() and not any(map(holds_values, sides)) and not is_traced(condition):
        return np.where(numbers(condition), *[numbers(x) for x in sides])
    return WHERE(condition, *sides)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


@compiled
def _narrowed(low: Any, high: Any, limits: Any) -> tuple[Any, Any]:
    """Python's integers may lie outside a type, where as bounds they do nothing."""
    low = max(low, limits.min) if isinstance(low, int) else low
    return low, min(high, min(limits.max, 2**62)) if isinstance(high, int) else high


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    x = array(a)
    if x.dtype.kind in "iu" and x.dtype != np.int64:
        low, high = _narrowed(low, high, np.iinfo(x.dtype))
    raised = x.copy() if low is None else np.maximum(x, low)
    return raised if high is None else ops.MINIMUM(raised, high)


@implements("round", "around")
def rounded(a: Any, decimals: int = 0) -> Any:
    a, scale = array(a), 10.0 ** abs(decimals)
    if a.dtype.kind in "iub":
        if decimals < 0:
            return cast(ops.RINT(a / scale) * scale, a.dtype)
        whole = np.zeros(1, int)
        return a if np.round(whole) is whole else a.copy()  # NumPy's releases differ
    return ops.RINT(a * scale) / scale if decimals >= 0 else ops.RINT(a / scale) * scale


@implements("nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = array(x)
    if x.dtype.kind in "iub":
        return x.copy() if copy else x
    most = float(np.finfo(real_type(x)).max)
    clean = WHERE(x == -math.inf, -most if neginf is None else neginf, x)
    clean = WHERE(x == math.inf, most if posinf is None else posinf, WHERE(x != x, nan, clean))
    if not copy:
        x[...] = clean
    return clean if copy else x


@implements("sinc")
def sinc(x: Any) -> Any:
    y = ops.MUL(x, math.pi)
    near = abs(y) < 0.5  # where the quotient's slopes would cancel
    far, square = WHERE(near, 1.0, y), WHERE(near, y * y, 0.0)
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(9)]
    return WHERE(near, special.series(terms, square), ops.SIN(far) / far)


@implements("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = numbers(a) * 1.0, numbers(b) * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


@implements("isin")
def isin(element: Any, test_elements: Any) -> Any:
    return np.any(numbers(element)[..., None] == numbers(test_elements).ravel(), -1)


@implements("real")
def real(val: Any) -> Any:
    return val


implements("fix")(ops.TRUNC)
implements("imag")(lambda val: np.zeros_like(array(val)))
implements("isposinf")(lambda x: array(x) == math.inf)
implements("isneginf")(lambda x: array(x) == -math.inf)
implements("iscomplexobj")(lambda x: False)
implements("isrealobj")(lambda x: True)
implements("allclose")(lambda *args, **kwargs: np.all(isclose(*args, **kwargs)))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a1, a2 = array(a1), array(a2)
    if a1.shape != a2.shape:
        return False
    return np.all(np.equal(a1, a2) | (_isnan(a1) & _isnan(a2) & equal_nan))
