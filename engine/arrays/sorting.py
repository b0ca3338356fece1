"""Order: positions of extremes, sorting, searching and quantiles. As in NumPy, NaN sorts last."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.array import is_stand_in
from engine.arrays.basis import (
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
)
from engine.arrays.reductions import kept
from engine.arrays.routines import routine
from engine.arrays.table import axes_of, implements, unsupported
from engine.op import Op
from engine.tracing import recorder

MOST_RANKED = 48  # a longer lane is sorted sooner by calling NumPy than by comparing all pairs


def _before(x: Any, y: Any) -> Any:
    return (x < y) | ((y != y) & (x == x))


@compiled
def _count_to(length: Any) -> Any:
    return np.arange(length)


def _position(op: Op, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = numbers(a)
    axes = axes_of(axis, x.ndim)
    rows = lanes(x, axes)
    last, length = [rows.ndim - 1], rows.shape[-1]
    demand(length > 0, f"an empty sequence has no {op}")
    places = _count_to(length)
    hits = (rows == reduce(op, rows, last)[..., None]) | (rows != rows)
    first = reduce(ops.MINIMUM, np.where(hits, places, length - 1), last)
    return kept(first, x.shape, axes, keepdims)


def _nan_position(op: Op, worst: float, a: Any, axis: Any = None, **options: Any) -> Any:
    x = numbers(a)
    demand(np.all(np.any(x == x, axis)), "All-NaN slice encountered")
    return _position(op, np.where(x != x, worst, x), axis, **options)


implements("argmax")(partial(_position, ops.MAXIMUM))
implements("argmin")(partial(_position, ops.MINIMUM))
implements("nanargmax")(partial(_nan_position, ops.MAXIMUM, -math.inf))
implements("nanargmin")(partial(_nan_position, ops.MINIMUM, math.inf))


def _order(rows: Any) -> list[Any]:
    return [np.argsort(rows, stable=True)]


@implements("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """The order is always the stable one."""
    x = numbers(a)
    if axis is None:
        x, axis = x.ravel(), 0
    rows = np.moveaxis(x, axis, -1)
    if recorder() and rows.shape[-1] <= MOST_RANKED:
        k, own, other = np.arange(rows.shape[-1]), rows[..., None], rows[..., None, :]
        ahead = np.where(k < k[:, None], ~_before(own, other), _before(other, own))
        order = np.sum(np.where(np.sum(ahead, -1)[..., None, :] == k[:, None], k, 0), -1)
    else:
        (order,) = routine("argsort", _order, [rows], [(rows.shape, np.dtype(np.intp))])
    return np.moveaxis(order, -1, axis)


@implements("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(array(a), argsort(a, axis), axis)


implements("partition")(lambda a, kth, axis=-1: sort(a, axis))
implements("argpartition")(lambda a, kth, axis=-1: argsort(a, axis))


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    table, x = numbers(a), numbers(v)
    if side not in ("left", "right") or table.ndim != 1:
        raise ValueError("searchsorted takes a flat array, and side 'left' or 'right'")
    return _search(table, x, side) if is_stand_in(table.shape[0]) else _bisect(table, x, side)


@compiled
def _search(table: Any, x: Any, side: str) -> Any:
    """A table whose length is traced may have no entry to compare with."""
    found = zeros(x.shape, 0)
    if len(table) > 0:
        found[...] = _bisect(table, x, side)
    return found


def _bisect(table: Any, x: Any, side: str) -> Any:
    """Bisect for all of `x` at once."""
    found, (length,) = zeros(x.shape, 0), table.shape
    for bit in reversed(range(32 if is_stand_in(length) else length.bit_length())):
        further = np.minimum(found + 2**bit, length)
        probe = table[further - 1]
        passed = _before(probe, x) if side == "left" else np.logical_not(_before(x, probe))
        found = np.where(passed, further, found)
    return found


@implements("digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = numbers(bins), "left" if right else "right"
    turns = np.any(edges[1:] > edges[:-1]) & np.any(edges[1:] < edges[:-1])
    demand(~turns, "bins must be monotonically increasing or decreasing")
    falling = len(edges) - searchsorted(edges[::-1], x, side)
    return np.where(np.any(edges[:1] > edges[-1:]), falling, searchsorted(edges, x, side))


_PLACES: dict[str, Callable[[Any], Any]] = {  # by method, where between two numbers to look
    "linear": lambda place: place,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(
    skip: bool,
    whole: float,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Interpolate between the sorted numbers. NaNs are skipped, or else spread."""
    if method not in _PLACES:
        raise unsupported(f"np.quantile or np.percentile with method={method!r}")
    x, share = array(a), array(array(q) / whole)
    axes = axes_of(axis, x.ndim)
    rows = sort(lanes(x, axes))
    if not rows.shape[-1]:
        demand(skip, "there is no quantile of no numbers", IndexError)
        rows = zeros((*rows.shape[:-1], 1), x) + math.nan
    problem = "Quantiles must be in the range [0, 1], and percentiles in [0, 100]"
    demand(np.all((share >= 0) & (share <= 1)), problem)
    size = np.sum(rows == rows, -1, keepdims=True)
    last = np.maximum(size - 1, 0)
    place = _PLACES[method](share.ravel() * last)
    below = cast(np.floor(numbers(place)), np.intp)
    low = np.take_along_axis(rows, below, -1)
    high = np.take_along_axis(rows, np.minimum(below + 1, last), -1)
    part = place - below
    between = np.where(part == 0, low, (1 - part) * low + part * high)
    found = np.where(size == 0 if skip else size < rows.shape[-1], math.nan, between)
    found = found if share.ndim else cast(found, real_type(x))
    found = cast(found, x.dtype) if method in ("lower", "higher", "nearest") else found
    shape = kept(rows[..., 0], x.shape, axes).shape if keepdims else rows.shape[:-1]
    return np.moveaxis(found, -1, 0).reshape((*share.shape, *shape))


implements("quantile")(partial(_quantile, False, 1))
implements("nanquantile")(partial(_quantile, True, 1))
implements("percentile")(partial(_quantile, False, 100))
implements("nanpercentile")(partial(_quantile, True, 100))
implements("nanmedian")(lambda a, axis=None, **options: _quantile(True, 1, a, 0.5, axis, **options))


@implements("median")
def median(a: Any, axis: Any = None, **options: Any) -> Any:
    """Unlike a quantile, that of no numbers is NaN, as if they had all been skipped."""
    x = array(a)
    return _quantile((x.size == 0) is True, 1, x, 0.5, axis, **options)


@implements("nonzero")
def nonzero(a: Any) -> tuple[Any, ...]:
    x = numbers(a)
    if not recorder():
        return np.nonzero(x)
    grids = np.ix_(*[array(_count_to(n)) for n in x.shape])
    return tuple(array(broadcast(grid, x.shape)[x != 0]) for grid in grids)


implements("flatnonzero")(lambda a: nonzero(array(a).ravel())[0])
implements("argwhere")(lambda a: np.stack(nonzero(a), 1))
