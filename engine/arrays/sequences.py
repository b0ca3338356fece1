"""Functions of sampled sequences: running sums, differences, interpolation and convolution."""

from functools import partial
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.basis import (
    array,
    cast,
    compiled,
    demand,
    numbers,
    real_type,
    scalar,
    windows,
    zeros,
)
from engine.arrays.reductions import running, widened
from engine.arrays.sorting import searchsorted
from engine.arrays.table import axes_of, implements


def accumulate(combine: Any, a: Any, axis: Any = None) -> Any:
    """Return the partial results along an axis, or along all the elements."""
    x = widened(a) if combine in (np.add, np.multiply) else array(a)
    if axis is None:
        return running(combine, x.ravel())
    return np.moveaxis(running(combine, np.moveaxis(x, axis, 0)), 0, axis)


def _cumulative(combine: Any, x: Any, *, axis: Any = None, include_initial: bool = False) -> Any:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("an array with more than one axis needs an `axis`")
    found = accumulate(combine, x, axis)
    widths = [
        (int(include_initial and k == (axis or 0) % found.ndim), 0) for k in range(found.ndim)
    ]
    return np.pad(found, widths, constant_values=combine.identity)


def _skipping_nan(combine: Any, a: Any, axis: Any = None) -> Any:
    x = array(a)
    return accumulate(combine, np.where(x != x, combine.identity, x), axis)


for _name, _ufunc in (("sum", np.add), ("prod", np.multiply)):
    implements(f"cum{_name}")(partial(accumulate, _ufunc))
    implements(f"nancum{_name}")(partial(_skipping_nan, _ufunc))
    implements(f"cumulative_{_name}")(partial(_cumulative, _ufunc))


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x = array(a)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be {n}")
    x = np.moveaxis(x, axis, 0)
    if n and (prepend is not None or append is not None):
        ends = [array(end) for end in (prepend, a, append) if end is not None]
        edge = (1, *x.shape[1:])
        x = np.concatenate(
            [np.moveaxis(end, axis, 0) if end.ndim else np.broadcast_to(end, edge) for end in ends]
        )
    for _ in range(n):
        x = x[1:] != x[:-1] if x.dtype == bool else x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


@implements("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = (to_begin, diff(np.ravel(ary)), to_end)
    return np.concatenate([array(part).ravel() for part in parts if part is not None])


def _slopes(y: Any, spacing: Any, edge_order: int) -> Any:
    """Along the first axis, take the slope of the parabola through each point's neighbours."""
    if len(y) <= edge_order:
        raise ValueError(f"gradient needs at least {edge_order + 1} elements along an axis")
    column = (len(y) - 1, *[1] * (y.ndim - 1))
    gaps = cast(diff(cast(spacing, float)) if np.ndim(spacing) else spacing, real_type(y))
    steps = gaps.reshape(column) if gaps.ndim else np.broadcast_to(gaps, column)
    chords = (y[1:] - y[:-1]) / steps
    bends = (chords[1:] - chords[:-1]) / (steps[1:] + steps[:-1])
    first, last = chords[:1], chords[-1:]
    if edge_order == 2:
        first, last = first - bends[:1] * steps[:1], last + bends[-1:] * steps[-1:]
    return np.concatenate([first, chords[:-1] + bends * steps[:-1], last])


@implements("gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y = cast(f, real_type(f))
    axes = axes_of(axis, y.ndim)
    if len(spacings) <= 1:
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("gradient takes a spacing for each axis, and edge_order 1 or 2")
    found = tuple(
        np.moveaxis(_slopes(np.moveaxis(y, k, 0), spacing, edge_order), 0, k)
        for k, spacing in zip(axes, spacings, strict=True)
    )
    return found[0] if len(found) == 1 else found


def _strips(y: Any, x: Any, dx: Any, axis: int) -> Any:
    heights = np.moveaxis(array(y), axis, -1)
    if x is not None:
        dx = diff(x if np.ndim(x) == 1 else np.moveaxis(array(x), axis, -1))
    return dx * (heights[..., 1:] + heights[..., :-1]) / 2.0


@implements("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_strips(y, x, dx, axis), -1)


def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial not in (None, 0):
        raise ValueError("`initial` must be `None` or `0`.")
    areas = _cumulative(np.add, _strips(y, x, dx, axis), axis=-1, include_initial=initial == 0)
    return np.moveaxis(areas, -1, axis)


@implements("interp")
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """At a knot, the slope is that of the piece to its right."""
    x, xp, fp = cast(x, float), cast(xp, float), cast(fp, float)
    problem = f"interp needs flat xp and fp of one length: {xp.shape}, {fp.shape}"
    demand((xp.ndim, fp.ndim) == (1, 1) and xp.size == fp.size, problem)
    demand(xp.size > 0, "interp needs at least one point in xp")
    if period is not None:
        period, turns = abs(period), np.repeat([-1, 0, 1], [1, len(xp), 1])
        order = np.pad(np.argsort(xp % period), 1, "wrap")
        return interp(x % period, (xp % period)[order] + turns * period, fp[order])
    found = fp[-1] if right is None else np.where(x > xp[-1], right, fp[-1])
    if (xp.size > 1) is not False:
        i = scalar(searchsorted(xp[1:-1], x, "right"))
        start, low, after = xp[i], fp[i], i + (xp.size > 1)
        inside = low + ops.DIV(fp[after] - low, xp[after] - start) * (x - start)
        found = np.where(x >= xp[-1], found, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, found)


@implements("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    long, short = sorted([np.atleast_1d(array(x)) for x in (a, v)], key=len, reverse=True)
    n = len(short)
    widths = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}
    if mode not in widths or long.ndim != 1 or short.ndim != 1 or n == 0:
        raise ValueError(f"convolve takes two flat, filled arrays, and a mode of {list(widths)}")
    rows, weights = windows(np.pad(long, widths[mode]), [n], [0]), short[::-1]
    if mode == "valid" or short.dtype.kind in "biu":
        return rows @ weights
    tame = np.where(np.isfinite(weights), weights, np.copysign(1, numbers(weights)))
    return _with_wild_terms(rows @ tame, long, weights, widths[mode][0])


@compiled
def _with_wild_terms(y: Any, x: Any, weights: Any, margin: int) -> Any:
    """Add the terms of each weight that is inf or NaN, which must not meet the margin's zeros."""
    for k in range(len(weights)):
        if not np.isfinite(weights[k]):
            for i in range(len(x)):
                if 0 <= i + margin - k < len(y):
                    y[i + margin - k] += weights[k] * x[i]
    return y


@implements("correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = array(a), array(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


@compiled
def _horner(coefficients: Any, x: Any) -> Any:
    found = zeros(np.shape(x), x)[()]
    for coefficient in coefficients:
        found = found * x + coefficient
    return found


def _wide(x: Any) -> Any:
    return cast(x, np.promote_types(array(x).dtype, int))


@implements("polyval")
def polyval(p: Any, x: Any) -> Any:
    if type(p) in (list, tuple):
        return _horner(p, scalar(_wide(x)))
    return _horner(array(p), scalar(array(x)))


@implements("vander")
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = _wide(x)
    columns = [x**k for k in range(len(x) if N is None else N)]
    return np.stack(columns if increasing else columns[::-1], 1)


@implements("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    axis: int = 0,
) -> Any:
    demand(num >= 0, "the number of samples must not be negative")
    start, stop = (cast(x, real_type(x)) if hasattr(x, "dtype") else x for x in (start, stop))
    span, steps = array(ops.SUB(stop, start)), num - 1 if endpoint else num
    step = ops.DIV(span, max(steps, 1))
    counts = np.arange(num, dtype=real_type(span)).reshape(-1, *[1] * span.ndim)
    points = array(counts * step + start)
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@implements("logspace")
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return ops.POW(base, linspace(start, stop, num, endpoint))


@implements("geomspace")
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return ops.EXP(linspace(0.0, ops.LOG(ops.DIV(cast(stop, float), start)), num, endpoint)) * start
