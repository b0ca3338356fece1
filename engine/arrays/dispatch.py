"""The ways into the table: what NumPy calls when it meets a Value, an Array or a stand-in."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any

import numpy as np

from engine.arrays import assembly, elementwise, products, rectangles, sorting, views  # noqa: F401
from engine.arrays.array import Array, anywhere, as_array, floats, holds_values
from engine.arrays.basis import add_at, array, cast, demand, each, require_castable, scalar
from engine.arrays.reductions import kept, logsumexp, running
from engine.arrays.replacements import replacement
from engine.arrays.seal import unsealed
from engine.arrays.sequences import accumulate
from engine.arrays.table import FUNCTIONS, UFUNCS, unsupported
from engine.op import NUMBERS, Arrays, Operand, accepts
from engine.tracing import recorder
from engine.unordered import UnorderedError

__all__ = ["apply_function", "apply_ufunc", "replacement"]

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min, "fmax": np.nanmax,
    "fmin": np.nanmin, "logical_and": np.all, "logical_or": np.any, "logaddexp": logsumexp,
}  # fmt: skip


def apply_ufunc(ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """Return `getattr(ufunc, method)(*inputs, **options)`."""
    name = ufunc.__name__
    if name not in UFUNCS:
        if set(ufunc.types) == {f"{'O' * ufunc.nin}->{'O' * ufunc.nout}"} and not recorder():
            return _on_objects(getattr(ufunc, method), name, inputs, options)  # from frompyfunc
        raise unsupported(f"np.{name}" if hasattr(np, name) else name)
    function = UFUNCS[name]
    if method != "at" and recorder():
        inputs = _operands(ufunc, inputs)
    if method == "__call__" and not options:
        return _finished(function(*inputs))
    out, dtype = options.pop("out", None), options.pop("dtype", None)
    out = out if out is None or type(out) is tuple else (out,)
    if dtype is not None:
        inputs = tuple(cast(x, dtype) for x in inputs)
    casting = options.pop("casting", "same_kind")
    options.pop("subok", None)
    if method == "__call__":
        mask = options.pop("where", True)
        found = _call(function, f"np.{name}", inputs, options)
        if out and len(out) == 1:
            require_castable(found, out[0], casting)
        if mask is not True:
            found = np.where(mask, found, 0 if out is None else out[0])
    elif method in _METHODS:
        found = _call(_METHODS[method], f"np.{name}.{method}", (ufunc, *inputs), options)
    else:
        raise unsupported(f"np.{name}.{method}")
    return _finished(found) if out is None else _stored(found, out if len(out) > 1 else out[0])


def _operands(ufunc: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Gather lists into arrays. Integers become floats where NumPy has no loop for them."""
    inputs = [array(x) if isinstance(x, (list, tuple, np.ndarray)) else x for x in inputs]
    kinds = {x.dtype.kind for x in inputs if hasattr(x, "dtype")}
    if "f" in kinds or any(loop[0] in "lq" for loop in ufunc.types):
        return tuple(inputs)
    return tuple(scalar(cast(x, float)) if hasattr(x, "dtype") else x for x in inputs)


def _reduce(ufunc: Any, a: Any, axis: Any = 0, *, keepdims: bool = False, **options: Any) -> Any:
    x = array(a)
    if ufunc.__name__ in _REDUCTIONS:
        return _REDUCTIONS[ufunc.__name__](x, axis, keepdims=keepdims, **options)
    if options or not isinstance(axis, int):
        raise unsupported(f"np.{ufunc.__name__}.reduce with more than an axis")
    demand(x.shape[axis] > 0, f"np.{ufunc.__name__}.reduce needs at least one element here")
    return kept(running(ufunc, np.moveaxis(x, axis, 0))[-1], x.shape, [axis % x.ndim], keepdims)


def _outer(ufunc: Any, a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    return ufunc(x.reshape(x.shape + (1,) * y.ndim), y)


def _at(ufunc: Any, target: Any, index: Any, x: Any = None) -> None:
    if ufunc not in (np.add, np.subtract):
        raise unsupported(f"np.{ufunc.__name__}.at")
    add_at(target, index, x if ufunc is np.add else np.negative(x))


_METHODS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "accumulate": lambda ufunc, a, axis=0: accumulate(ufunc, a, axis),
    "outer": _outer,
    "at": _at,
}


def apply_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return `function(*args, **kwargs)`, for one of NumPy's functions."""
    name = f"{function.__module__}.{function.__name__}".replace("numpy", "np", 1)
    ours = FUNCTIONS.get(function)
    if ours is None:
        if recorder():
            raise unsupported(name)
        return _on_objects(function, name, args, kwargs)
    options = dict(kwargs)
    if len(args) > 2:
        first, names = _late_options(function)
        options.update(zip(names, args[first:], strict=False))
        args = args[:first]
    out = options.pop("out", None)
    dtype = None if name.endswith("_like") else options.pop("dtype", None)
    if dtype is not None and args and isinstance(args[0], np.ndarray):
        args = (cast(args[0], dtype), *args[1:])
    found = _call(ours, name, args, options)
    if dtype is not None:
        found = cast(found, dtype)
    return _finished(found) if out is None else _stored(found, out)


@cache
def _late_options(function: Any) -> tuple[int | None, list[str]]:
    """Return where `dtype` or `out` comes among the arguments, and the names from there on."""
    try:
        parameters = signature(function).parameters.values()
    except ValueError:  # some of those written in C have none
        return None, []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    first = next((k for k, name in enumerate(names) if name in ("dtype", "out")), None)
    return first, [] if first is None else names[first:]


def _call(function: Any, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Call one of ours. If it lacks an argument that NumPy's has, say so by NumPy's name."""
    try:
        return function(*args, **options)
    except TypeError as error:
        if not accepts(function, len(args), options) or "unexpected keyword" in str(error):
            given = [f"{len(args)} positional arguments", *(f"{key}=" for key in options)]
            raise unsupported(f"{name} with {', '.join(given)}") from error
        error.add_note(f"This happened in {name}.")
        raise


def _finished(found: Any) -> Any:
    if issubclass(type(found), tuple):
        return getattr(type(found), "_make", tuple)(map(scalar, found))
    return scalar(found)


def _stored(found: Any, out: Any) -> Any:
    if isinstance(out, tuple):
        return tuple(map(_stored, found, out))
    if np.broadcast_shapes(np.shape(found), out.shape) != out.shape:
        raise ValueError(f"cannot store a result of shape {np.shape(found)} in {out.shape}")
    out[...] = found
    return out


def _on_objects(function: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Let NumPy's own code run on the Values, which cannot lose a gradient but can lose a NaN."""

    def bare(x: Any) -> Any:
        if type(x) in (list, tuple):
            is_row = all(isinstance(item, (Operand, *NUMBERS)) for item in x) and holds_values(x)
            return np.fromiter(x, object) if is_row else type(x)(map(bare, x))
        if isinstance(x, Array):
            return unsealed(x)  # NumPy may store into it
        return np.asarray(x) if isinstance(x, Operand) else x

    def wrapped(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(wrapped, x))
        return scalar(as_array(x)) if isinstance(x, np.ndarray) and holds_values(x) else x

    try:
        found = function(*map(bare, args), **{key: bare(x) for key, x in kwargs.items()})
    except UnorderedError:
        raise unsupported(f"{name}, given a NaN,") from None
    except (TypeError, AttributeError) as error:
        raise unsupported(name) from error
    computed = not isinstance(found, (str, bool, np.dtype))
    if computed and anywhere(lambda x: holds_values(x) and np.isnan(floats(x)).any(), tuple(args)):
        raise unsupported(f"{name}, given a NaN,")
    return wrapped(found)


Arrays.each, Arrays.ufunc, Arrays.function = each, apply_ufunc, apply_function
