"""Functions that show the same elements in another shape, or pick some of them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine.arrays.array import is_stand_in
from engine.arrays.basis import (
    array,
    broadcast,
    compiled,
    demand,
    numbers,
    positions,
    scalar,
    untraced,
    windows,
)
from engine.arrays.table import axes_of, implements, unsupported, whole_numbers
from engine.op import Operand
from engine.tracing import recorder


@implements("shape")
def shape_of(a: Any) -> tuple[int, ...]:
    return tuple(a.shape if hasattr(a, "shape") else array(a).shape)


implements("ndim")(lambda a: len(shape_of(a)))
implements("size")(lambda a, axis=None: math.prod(shape_of(a)) if axis is None else a.shape[axis])
implements("copy")(lambda a, order="K", subok=False: array(a).copy(order))


@implements("reshape")
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    if order not in ("C", "F"):
        raise unsupported(f"np.reshape or np.ravel with order={order!r}", "Write 'C' or 'F'.")
    x, shape = array(a), whole_numbers(shape)
    return x.reshape(shape) if order == "C" else x.T.reshape(shape[::-1]).T


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Any:
    x = array(a)
    return reshape(x.T.ravel() if order == "F" else x.ravel(), -1, order)


@implements("transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    x = array(a)
    return x.T if axes is None else x.transpose(axes_of(axes, x.ndim))


def _reordering(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Let NumPy move the axes of an empty array whose lengths tell them apart."""
    x = array(a)
    return x.transpose(getattr(np, name)(np.empty(range(x.ndim)), *args, **kwargs).shape)


def _reshaping(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    """Let NumPy find the new shape, on an array that takes no memory."""
    x = array(a)
    return x.reshape(getattr(np, name)(np.broadcast_to(0, x.shape), *args, **kwargs).shape)


def _is_plain(x: Any) -> bool:
    """Say whether NumPy itself must make a view of `x`. While tracing, `array` would copy it."""
    return type(x) is np.ndarray and x.dtype != object


def _at_least(name: str, *arrays: Any) -> Any:
    found = tuple(getattr(np, name)(x) if _is_plain(x) else _reshaping(name, x) for x in arrays)
    return found[0] if len(found) == 1 else found


def _splitting(name: str, usual: int, ary: Any, indices_or_sections: Any, axis: Any = None) -> Any:
    x = array(ary)
    axis = min(usual, x.ndim - 1) if axis is None else axes_of(axis, x.ndim)[0]
    parts = getattr(np, name)(np.arange(x.shape[axis]), untraced(indices_or_sections))
    cuts = [slice(int(part[0]), int(part[-1]) + 1) if part.size else slice(0) for part in parts]
    return [x[(*[slice(None)] * axis, cut)] for cut in cuts]


def _each(how: Callable[..., Any], *names: str) -> None:
    for name in names:
        implements(name)(partial(how, name))


_each(_reordering, "moveaxis", "swapaxes", "rollaxis", "matrix_transpose")
_each(_reshaping, "squeeze", "expand_dims")
_each(_at_least, "atleast_1d", "atleast_2d", "atleast_3d")
implements("array_split")(partial(_splitting, "array_split", 0))
implements("split", "vsplit")(partial(_splitting, "split", 0))
implements("hsplit")(partial(_splitting, "split", 1))
implements("dsplit")(partial(_splitting, "split", 2))
implements("unstack")(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))


@implements("flip")
def flip(m: Any, axis: Any = None) -> Any:
    x = array(m)
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim))]


implements("flipud")(lambda m: flip(m, 0))
implements("fliplr")(lambda m: flip(m, 1))


@implements("rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    is_real = is_stand_in(k) and isinstance(m, np.ndarray)  # a copy would miss later changes to it
    return _turned(m if is_real else array(m), k % 4, axes)


@compiled
def _turned(x: Any, turns: int, axes: Any) -> Any:
    for _ in range(turns):
        x = np.swapaxes(flip(x, axes[1]), *axes)
    return x


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return broadcast(array, whole_numbers(shape))


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    shape = np.broadcast_shapes(*map(shape_of, args))
    model = np.broadcast_to(0, shape)
    return tuple(
        np.broadcast_arrays(x, model)[0] if _is_plain(x) else broadcast(x, shape) for x in args
    )


@implements("meshgrid")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    models = np.meshgrid(*[np.empty(np.size(x)) for x in xi], sparse=True, indexing=indexing)  # type: ignore[call-overload]
    axes = [x if _is_plain(x) and not copy else array(x) for x in xi]
    grids = [x.reshape(model.shape) for x, model in zip(axes, models, strict=True)]
    return tuple(x.copy() if copy else x for x in (grids if sparse else broadcast_arrays(*grids)))


@implements("ix_")
def open_grid(*args: Any) -> tuple[Any, ...]:
    axes = [np.flatnonzero(x) if x.dtype == bool else x for x in map(numbers, args)]
    return tuple(
        x[(slice(None), *[None] * (len(axes) - 1 - k))][(None,) * k] for k, x in enumerate(axes)
    )


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, shape = array(x), whole_numbers(window_shape)
    np.lib.stride_tricks.sliding_window_view(np.broadcast_to(0, x.shape), shape, axis)  # checks
    axes = range(x.ndim) if axis is None else [k % x.ndim for k in whole_numbers(axis)]
    return windows(x, shape, axes)


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    x, index = array(a), positions(indices)
    if axis is None:
        x, axis = x.ravel(), 0
    (axis,) = axes_of(axis, x.ndim)
    if mode != "raise":
        length = x.shape[axis]
        index = {"wrap": index % length, "clip": np.clip(index, 0, length - 1)}[mode]
    found = x[(*[slice(None)] * axis, scalar(index))]
    return found.copy() if isinstance(found, np.ndarray) and not index.ndim else found


def _along(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if np.ndim(indices) != x.ndim:
        raise ValueError("the indices along an axis need as many axes as the array has")
    grids = [1 if k == axis % x.ndim else n for k, n in enumerate(x.shape)]
    index = list(np.indices(grids, sparse=True))
    index[axis] = indices
    return tuple(index)


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x = array(arr).ravel() if axis is None else array(arr)
    return x[_along(x, indices, axis or 0)]


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x = arr.flat if axis is None else arr
    x[indices if axis is None else _along(x, indices, axis)] = values


@implements("unravel_index")
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, shape = positions(indices), whole_numbers(shape)
    demand(np.all((flat >= 0) & (flat < math.prod(shape))), f"an index is outside shape {shape}")
    return tuple(flat // math.prod(shape[k + 1 :]) % n for k, n in enumerate(shape))


@implements("choose")
def choose(a: Any, choices: Any) -> Any:
    index, *options = broadcast_arrays(positions(a), *choices)
    beyond = np.where(index < 0, len(options), index)
    return take_along_axis(np.stack(options), array(beyond)[None], 0)[0]


implements("compress")(lambda condition, a, axis=None: take(a, np.flatnonzero(condition), axis))


def _by_shape(name: str, arr: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(np, name)(np.broadcast_to(0, arr.shape), *args, **kwargs)


_each(_by_shape, "tril_indices_from", "triu_indices_from", "diag_indices_from")


@implements("result_type")
def result_type(*things: Any) -> Any:
    kinds = [array(x).dtype if isinstance(x, (Operand, np.ndarray)) else x for x in things]
    return np.result_type(*kinds)


@implements("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = np.moveaxis(array(a), (axis1, axis2), (-2, -1))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    length = min(x.shape[-2:])
    if tracer := recorder():
        return tracer.diagonal(x[..., :length, :length], [*range(x.ndim - 1), x.ndim - 2])
    return np.ndarray.diagonal(x, 0, -2, -1)


implements("linalg.diagonal")(lambda x, offset=0: diagonal(x, offset, -2, -1))
