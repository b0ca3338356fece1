"""Functions that make a new array, mostly of other arrays' elements.

What is regular is done by slices, which compile in the same time at any size.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from engine.arrays.array import as_array, holds_values, is_stand_in
from engine.arrays.basis import (
    add_at,
    array,
    broadcast,
    cast,
    compiled,
    demand,
    positions,
    require_castable,
    require_equal,
    untraced,
    zeros,
)
from engine.arrays.table import axes_of, implements, unsupported, whole_numbers
from engine.op import Operand
from engine.tracing import recorder


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    x = array(a)
    shape = x.shape if shape is None else whole_numbers(shape)
    dtype = np.dtype(x.dtype if dtype is None else dtype)
    if dtype.kind == "O":
        out = tracer.zeros(shape, dtype) if (tracer := recorder()) else as_array(np.zeros(shape))
    else:
        out = zeros(shape, np.zeros((), dtype), *[fill_value] * holds_values(fill_value))
    if not (type(fill_value) is int and fill_value == 0):
        out[...] = fill_value
    return out


def _filled(fill: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return full_like(a, fill, dtype, shape=shape)


implements("zeros_like", "empty_like")(partial(_filled, 0))
implements("ones_like")(partial(_filled, 1))


def _within(axis: int, start: Any, stop: Any) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


@implements("concatenate")
def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if isinstance(arrays, np.ndarray) or is_stand_in(arrays):  # alike, and there may be many
        x = array(arrays)
        if axis is None:
            return x.ravel().copy()
        (axis,) = axes_of(axis, x.ndim - 1)
        shape = [n * len(x) if k == axis else n for k, n in enumerate(x.shape[1:])]
        return np.moveaxis(x, 0, axis).copy().reshape(shape)
    parts = [array(x) if axis is not None else array(x).ravel() for x in arrays]
    (axis,) = axes_of(axis or 0, parts[0].ndim)
    others = [x.shape[:axis] + x.shape[axis + 1 :] + (x.ndim,) for x in parts]
    problem = f"cannot join arrays of shapes {{}} along axis {axis}"
    for x, lengths in zip(parts[1:], others[1:], strict=True):
        require_equal(others[0], lengths, problem, [parts[0], x])
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    out, start = zeros(shape, *parts, filled=False), 0
    for x in parts:
        out[_within(axis, start, start := start + x.shape[axis])] = x
    return out


@implements("stack")
def stack(arrays: Any, axis: int = 0) -> Any:
    return np.moveaxis(array(arrays), 0, axis).copy()


def _at_least(ndim: int, arrays: Any) -> Any:
    """Give the parts axes in front. Those of a traced list stay together."""
    if is_stand_in(arrays):
        x = array(arrays)
        return x.reshape((len(x), *[1] * (ndim + 1 - x.ndim), *x.shape[1:]))
    return [x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in map(array, arrays)]


@implements("hstack")
def hstack(tup: Any) -> Any:
    parts = _at_least(1, tup)
    return concatenate(parts, min(parts[0].ndim - 1, 1))


@implements("column_stack")
def column_stack(tup: Any) -> Any:
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(array, tup)], 1)


implements("vstack")(lambda tup: concatenate(_at_least(2, tup)))
implements("dstack")(lambda tup: concatenate([np.atleast_3d(array(x)) for x in tup], 2))
implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements("block")
def block(arrays: Any) -> Any:
    def joined(x: Any) -> tuple[Any, int]:
        if type(x) is not list:
            return array(x), 0
        parts, depths = zip(*map(joined, x), strict=True)
        ndim = max(depths[0] + 1, *[part.ndim for part in parts])
        padded = [part.reshape((1,) * (ndim - part.ndim) + part.shape) for part in parts]
        return concatenate(padded, -depths[0] - 1), depths[0] + 1

    return joined(arrays)[0]


@implements("pad")
def pad(a: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    x, fill = array(a), constant_values
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError("pad takes no negative width")
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, (before, after) in enumerate(widths):
            index = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            ends = [
                np.take(x, part, axis) for part in (index[:before], index[len(index) - after :])
            ]
            x = concatenate([ends[0], x, ends[1]], axis) if before or after else x
        return x.copy()
    if mode != "constant":
        raise unsupported(f"np.pad with mode={mode!r}")
    shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
    out = zeros(shape, x, *[fill] * holds_values(fill))
    out[tuple(slice(k, k + n) for n, (k, _) in zip(x.shape, widths, strict=True))] = x
    if not (type(fill) is int and fill == 0):
        fills = broadcast(fill, (x.ndim, 2))
        for axis, (before, _) in enumerate(widths):
            out[_within(axis, 0, before)] = fills[axis, 0]
            out[_within(axis, before + x.shape[axis], None)] = fills[axis, 1]
    return out


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = array(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    axes = whole_numbers(axis)
    shifts = list(shift) if np.ndim(shift) else [shift] * len(axes)
    for steps, k in zip(shifts, axes * len(shifts) if len(axes) == 1 else axes, strict=True):
        (k,) = axes_of(k, x.ndim)
        if tracer := recorder():
            x = tracer.roll(x, steps if isinstance(steps, Operand) else int(steps), k)
        else:
            x = np.take(x, np.roll(np.arange(x.shape[k]), int(steps)), k)
    return x


@implements("tile")
def tile(A: Any, reps: Any) -> Any:
    x, counts = array(A), whole_numbers(reps)
    ndim = max(x.ndim, len(counts))
    pairs = list(zip((*[1] * ndim, *counts)[-ndim:], (*[1] * ndim, *x.shape)[-ndim:], strict=True))
    single = x.reshape([k for _, n in pairs for k in (1, n)])
    many = broadcast(single, [k for pair in pairs for k in pair])
    return many.copy().reshape([math.prod(pair) for pair in pairs])


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x, counts = array(a), whole_numbers(repeats)
    if axis is None:
        x, axis = x.ravel(), 0
    (axis,) = axes_of(axis, x.ndim)
    if len(counts) != 1:
        return np.take(x, np.repeat(np.arange(x.shape[axis]), counts), axis)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    many = broadcast(np.expand_dims(x, axis + 1), (*before, length, *counts, *after))
    return many.copy().reshape((*before, length * counts[0], *after))


def _triangle(lower: bool, m: Any, k: int = 0) -> Any:
    x = array(m)
    rows, columns = np.indices((x.shape[-min(x.ndim, 2)], x.shape[-1]), sparse=True)
    gaps = array(columns) - array(rows)
    return np.where(gaps <= k if lower else gaps >= k, x, False)


implements("tril")(partial(_triangle, True))
implements("triu")(partial(_triangle, False))


@implements("diag")
def diag(v: Any, k: int = 0) -> Any:
    x = array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, not an array of shape {x.shape}")
    if x.ndim == 2:
        return np.diagonal(x, k)
    length = len(x) + abs(k)
    out = zeros([length * length], x)
    out[k if k >= 0 else -k * length :: length + 1][: len(x)] = x
    return out.reshape(length, length)


implements("diagflat")(lambda v, k=0: diag(array(v).ravel(), k))


@implements("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    steps = np.arange(min(a.shape))
    a[(steps,) * a.ndim] = np.resize(val, len(steps)) if np.ndim(val) else val


@implements("copyto")
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    require_castable(src, dst, casting)
    dst[...] = src if where is True else np.where(where, src, dst)


@implements("bincount")
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """Compiled code needs a `minlength` that covers every bin."""
    bins = positions(x)
    if recorder() and not minlength:
        raise unsupported("np.bincount without minlength", "Give it the number of bins.")
    length = minlength if recorder() else len(np.bincount(bins, minlength=minlength))
    amounts = 1 if weights is None else cast(weights, float)
    demand(weights is None or np.size(amounts) == bins.size, "bincount needs a weight for each x")
    out = zeros([length], amounts)
    add_at(out, np.where(bins < 0, length, bins), amounts)
    return out


def _gathered(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Let NumPy rearrange the positions, and fetch the element at each."""
    x = array(a)
    return x.ravel()[getattr(np, name)(np.arange(x.size).reshape(x.shape), *args, **kwargs)]


implements("resize")(partial(_gathered, "resize"))


@implements("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    if not is_stand_in(obj):
        return _gathered("delete", arr, obj, axis)
    x, axis = (array(arr).ravel(), 0) if axis is None else (array(arr), axis)
    places, gone = array(np.arange(x.shape[axis])), array(obj)
    if gone.dtype == bool:
        if gone.shape != places.shape:
            raise ValueError(f"delete needs a mask of shape {places.shape}, not {gone.shape}")
        return np.compress(~gone, x, axis)
    if gone.ndim:
        return _gathered("delete", x, untraced(gone), axis)
    return np.take(x, places[:-1] + (places[:-1] >= places[obj]), axis)


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x = array(arr)
    new = cast(values, None if holds_values(values) else x.dtype)
    old, added = np.arange(x.size).reshape(x.shape), np.arange(new.size).reshape(new.shape)
    return concatenate([x, new], None)[np.insert(old, untraced(obj), added + x.size, axis)]


@compiled
def _for_each(function: Any, rows: Any, args: Any, kwargs: Any) -> Any:
    return [function(row, *args, **kwargs) for row in rows]


@implements("apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x = array(arr)
    (axis,) = axes_of(axis, x.ndim)
    rows = np.moveaxis(x, axis, -1)
    found = array(_for_each(func1d, rows.reshape(-1, x.shape[axis]), args, kwargs))
    new = range(1 - found.ndim, 0)
    found = found.reshape(rows.shape[:-1] + found.shape[1:])
    return np.moveaxis(found, new, range(axis, axis + len(new)))
