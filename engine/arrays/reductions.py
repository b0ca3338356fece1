"""Sums, extremes and statistics along axes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.basis import (
    Axes,
    along,
    array,
    broadcast,
    cast,
    compiled,
    demand,
    lanes,
    numbers,
    real_type,
    reduce,
    zeros,
)  # fmt: skip
from engine.arrays.table import axes_of, implements
from engine.op import Op
from engine.tracing import recorder


def kept(result: Any, shape: tuple[int, ...], axes: Axes, keepdims: bool = True) -> Any:
    """Give a reduction of an array of `shape` its axes back, each of length 1."""
    if not keepdims:
        return result
    return array(result).reshape(tuple(1 if k in axes else n for k, n in enumerate(shape)))


def widened(x: Any) -> Any:
    """Return `x` as an array, with bools and small integers as NumPy sums them."""
    x = array(x)
    is_small = x.dtype.kind in "biu" and x.dtype.itemsize < 8
    return x.astype(np.uint64 if x.dtype.kind == "u" else np.int64) if is_small else x


def root(x: Any) -> Any:
    """Return the square root of a sum of squares. At 0 its slope is 0, as that of `hypot` is."""
    zero = np.equal(x, 0)
    return ops.WHERE(zero, 0.0, ops.SQRT(ops.WHERE(zero, 1.0, x)))


@compiled
def running(combine: Callable[[Any, Any], Any], x: Any) -> Any:
    """Return each partial result of combining the rows of `x`."""
    out = zeros(x.shape, x)
    if len(x) > 0:
        so_far = x[0]
        out[0] = so_far
        for i in range(1, len(x)):
            so_far = combine(so_far, x[i])
            out[i] = so_far
    return out


def _masked(x: Any, where: Any, neutral: Any) -> Any:
    return x if where is True else array(np.where(broadcast(where, x.shape), x, neutral))


@implements("sum")
def total(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    x = widened(a)
    axes = axes_of(axis, x.ndim)
    found = kept(reduce(ops.ADD, _masked(x, where, 0), axes), x.shape, axes, keepdims)
    return found if initial is None else found + initial


@implements("prod")
def product(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    x = widened(a)
    axes = axes_of(axis, x.ndim)
    rows = np.moveaxis(lanes(_masked(x, where, 1), axes), -1, 0)
    found = running(np.multiply, rows)[-1] if len(rows) else zeros(rows.shape[1:], x) + 1
    found = kept(found, x.shape, axes, keepdims)
    return found if initial is None else found * initial


def _extreme(
    op: Op,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Those that tie for the result share its gradient. All tie with a NaN."""
    x = array(a)
    shape, axes = x.shape, axes_of(axis, x.ndim)
    if initial is None:
        problem = f"the {op} of no elements, or with `where`, needs an `initial`"
        demand(where is True, problem)
        for k in axes:
            demand(shape[k] > 0, problem)
    if any((shape[k] == 0) is True for k in axes):  # a traced length may be anything
        return total(x, axes, keepdims=keepdims, initial=initial)
    x = _masked(x, where, initial)
    if x.dtype != object and not (recorder() and x.dtype.kind == "f"):
        found = reduce(op, x, axes)
    elif not recorder():
        found = along(ops.LARGEST if op is ops.MAXIMUM else ops.SMALLEST, x, axes)
    else:
        found = reduce(op, numbers(x), axes)
        best = kept(found, shape, axes)
        loses = x < best if op is ops.MAXIMUM else x > best
        ties = reduce(ops.ADD, array(cast(~array(loses), found.dtype)), axes)
        found = ops.LIKE(found, reduce(ops.ADD, array(ops.WHERE(loses, 0.0, x)), axes) / ties)
    return kept(found if initial is None else op(found, initial), shape, axes, keepdims)


largest = implements("max", "amax")(partial(_extreme, ops.MAXIMUM))
smallest = implements("min", "amin")(partial(_extreme, ops.MINIMUM))


@implements("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@implements("count_nonzero")
def count(a: Any, axis: Any = None, **options: Any) -> Any:
    return total(numbers(a) != 0, axis, **options)


implements("any")(lambda a, axis=None, **options: count(a, axis, **options) > 0)
implements("all")(lambda a, axis=None, **options: total(numbers(a) == 0, axis, **options) == 0)


def _size(x: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[k] for k in axes_of(axis, x.ndim))
    return cast(count(broadcast(where, x.shape), axis, keepdims=keepdims), real_type(x))


@implements("mean")
def mean(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    x = array(a)
    x = cast(x, float) if x.dtype.kind in "iu" else x  # whose sum could wrap round
    return ops.DIV(total(x, axis, keepdims=keepdims, where=where), _size(x, axis, keepdims, where))


@implements("var")
def variance(
    a: Any,
    axis: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float = 0,
) -> Any:
    x = array(a)
    gaps = _masked(array(x - mean(x, axis, keepdims=True, where=where)), where, 0)
    freedom = ops.MAXIMUM(_size(x, axis, keepdims, where) - (ddof + correction), 0)
    return ops.DIV(total(gaps * gaps, axis, keepdims=keepdims), freedom)


@implements("std")
def deviation(a: Any, axis: Any = None, **options: Any) -> Any:
    return root(variance(a, axis, **options))


def _skipping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    def skipping(a: Any, axis: Any = None, *, where: Any = True, **options: Any) -> Any:
        x = array(a)
        return function(x, axis, where=np.logical_and(x == x, where), **options)

    return skipping


def _nan_extreme(function: Any, worst: float, a: Any, axis: Any = None, **options: Any) -> Any:
    x = array(a)
    if x.dtype.kind in "biu":
        return function(x, axis, **options)
    found = function(np.where(x == x, x, worst), axis, **options)
    some = np.any(x == x, axis, keepdims=options.get("keepdims", False))
    return found if "initial" in options else ops.WHERE(some, found, math.nan)


implements("nansum")(_skipping_nan(total))
implements("nanprod")(_skipping_nan(product))
implements("nanmean")(_skipping_nan(mean))
implements("nanvar")(_skipping_nan(variance))
implements("nanstd")(_skipping_nan(deviation))
implements("nanmax")(partial(_nan_extreme, largest, -math.inf))
implements("nanmin")(partial(_nan_extreme, smallest, math.inf))


@implements("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = array(a)
    if weights is None:
        found, weight = mean(x, axis, keepdims=keepdims), 1.0 * _size(x, axis, keepdims, True)
    else:
        w, axes = cast(weights, real_type(x, weights)), axes_of(axis, x.ndim)
        pairs = zip(w.shape, x.shape, strict=False)
        if w.ndim != x.ndim or any((a != b) is True for a, b in pairs):
            if axis is None or w.shape != tuple(x.shape[k] for k in axes):
                raise ValueError(f"weights of shape {w.shape} do not fit axis {axis} of {x.shape}")
            others = [k for k in range(x.ndim) if k not in axes]
            w = kept(w.transpose(np.argsort(axes).tolist()), x.shape, others)
        weight = total(w, axes, keepdims=keepdims)
        demand(np.all(weight != 0), "Weights sum to zero, can't be normalized", ZeroDivisionError)
        found = total(x * w, axes, keepdims=keepdims) / weight
    return (found, broadcast(weight * 1.0, np.shape(found)).copy()) if returned else found


@implements("cov")
def covariance(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    parts = [cast(x, float) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in parts):
        raise ValueError("cov takes arrays of one or two axes")
    rows = np.concatenate([np.atleast_2d(x if rowvar else x.T) for x in parts])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        gaps = rows - np.mean(rows, 1, keepdims=True)
        return np.squeeze(ops.DIV(gaps @ gaps.T, max(rows.shape[1] - ddof, 0)))
    w = math.prod(array(x) for x in (fweights, aweights) if x is not None)
    gaps, weight = rows - average(rows, 1, w, keepdims=True), np.sum(w)
    lost = ddof if aweights is None else ddof * np.sum(w * array(aweights)) / weight
    return np.squeeze(gaps * w @ gaps.T / (weight - lost))


@implements("corrcoef")
def correlation(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    table = array(covariance(x, y, rowvar))
    if table.ndim == 0:
        return table / table
    spread = np.sqrt(np.diagonal(table))
    ratios = table / spread[:, None] / spread
    return ops.LIKE(np.clip(numbers(ratios), -1, 1), ratios)


def _shifted(x: Any, axes: Axes) -> tuple[Any, Any]:
    """Return `x` less a shift for each lane that lets no exponential overflow, and the shifts."""
    peak = reduce(ops.MAXIMUM, array(numbers(x) * 1.0), axes)
    shift = np.where(abs(peak) < math.inf, peak, 0.0)
    return x - kept(shift, x.shape, axes), shift


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """Return log(sum(b * exp(a))). Where that is -inf, nothing has a gradient."""
    x = array(a)
    if b is not None:
        x, b = np.broadcast_arrays(x, b)
    axes = axes_of(axis, x.ndim)
    if any((x.shape[k] == 0) is True for k in axes):
        return total(x, axes, keepdims=keepdims) - math.inf
    if x.dtype == object and b is None and not recorder():
        return kept(along(ops.LOGSUMEXP, x, axes), x.shape, axes, keepdims)
    if b is None:
        gaps, shift = _shifted(x, axes)
        powers = ops.EXP(gaps)
    else:  # an entry with no weight has no say in the shift, and may then overflow
        shift = _shifted(array(np.where(b == 0, -math.inf, x)), axes)[1]
        gaps = x - kept(shift, x.shape, axes)
        powers = b * ops.EXP(np.where((b == 0) & np.logical_not(gaps < 80), 0.0, gaps))
    whole = total(powers, axes)
    none = whole == 0
    found = ops.WHERE(none, -math.inf, shift + ops.LOG(ops.WHERE(none, 1.0, whole)))
    return kept(found, x.shape, axes, keepdims)


def softmax(x: Any, axis: Any = None) -> Any:
    """Return each exp(x) as a share of their sum."""
    x = array(x)
    empty = (x.size == 0) is True  # a traced length may be anything
    powers = x * 1.0 if empty else ops.EXP(_shifted(x, axes_of(axis, x.ndim))[0])
    return ops.DIV(powers, total(powers, axis, keepdims=True))


def log_softmax(x: Any, axis: Any = None) -> Any:
    """Return the logarithm of each such share."""
    x = array(x)
    gaps = _shifted(x, axes_of(axis, x.ndim))[0]
    return gaps - ops.LOG(total(ops.EXP(gaps), axis, keepdims=True))
