"""Makes NumPy treat an array of stand-ins as it would treat the numbers that they stand for."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from engine import ops
from engine.op import BUILT_IN

# What NumPy says when it meets stand-ins where it needs numbers, and what we say instead.
_NUMPY_ERRORS = {
    "arrays used as indices must be": (
        "indexes an array by traced values. Write take(table, indices) instead of table[indices], "
        "and where(mask, x, 0) instead of x[mask]."
    ),
    r"not supported for the input types|of type Traced|from dtype\('O'\)": (
        "calls a NumPy function that the engine has no op for. Write it with the engine's "
        "functions, or compute it outside and pass the result as an argument."
    ),
}
_ELEMENTWISE: dict[np.ufunc, Callable[..., Any]] = {
    np.less: ops.LESS,
    np.less_equal: ops.AT_MOST,
    np.greater: lambda x, y: ops.LESS(y, x),
    np.greater_equal: lambda x, y: ops.AT_MOST(y, x),
    np.equal: ops.EQUAL,
    np.not_equal: ops.UNEQUAL,
    np.logical_and: ops.AND,
    np.logical_or: ops.OR,
    np.logical_not: lambda x: ops.EQUAL(x, 0),
    np.invert: lambda x: ops.EQUAL(x, 0),
    np.maximum: ops.MAXIMUM,
    np.minimum: ops.MINIMUM,
    np.sign: ops.SIGN,
    np.arctan2: ops.ARCTAN2,
    np.hypot: ops.HYPOT,
    **{getattr(np, name): BUILT_IN[name] for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
}
# Between bools, NumPy's + means `or`, and its diff asks whether they differ.
_ON_MASKS: dict[np.ufunc, np.ufunc] = {np.add: np.logical_or, np.subtract: np.not_equal}


class TracedArray(np.ndarray[Any, Any]):
    """An array of stand-ins. On a plain object array, NumPy would branch on each comparison."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def bare(x: Any) -> Any:
            return x.view(np.ndarray) if isinstance(x, TracedArray) else x

        if "out" in options:
            options["out"] = tuple(map(bare, options["out"]))
        if ufunc in _ON_MASKS and method == "__call__" and all(map(_is_mask, inputs)):
            ufunc = _ON_MASKS[ufunc]
        if ufunc in (np.logical_and, np.logical_or) and method == "reduce":
            options.setdefault("initial", ufunc.identity)  # so that one entry gives a condition too
        if ufunc in _ELEMENTWISE:  # naming an identity lets it reduce several axes at once
            ufunc = np.frompyfunc(_ELEMENTWISE[ufunc], ufunc.nin, 1, identity=None)
        return _traced(getattr(ufunc, method)(*map(bare, inputs), **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return _traced(ops.WHERE(*args))
        if function is np.clip and len(args) == 3 and not any(x is None for x in args):
            return _traced(ops.MINIMUM(ops.MAXIMUM(args[0], args[1]), args[2]))
        return _traced(super().__array_function__(function, types, args, options))


def _traced(x: Any) -> Any:
    return x.view(TracedArray) if type(x) is np.ndarray and x.dtype == object else x


def _is_mask(x: Any) -> bool:
    array = np.asarray(x)
    if array.dtype != object or not array.size:
        return bool(array.dtype == bool)
    return all(getattr(entry, "stands_for_bool", False) for entry in array.flat)


def numpy_problem(error: Exception) -> str | None:
    """Say what is behind an error of NumPy's, if it is that stand-ins are no numbers."""
    return next((ours for text, ours in _NUMPY_ERRORS.items() if re.search(text, str(error))), None)
