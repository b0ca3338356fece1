"""Checks what a layer is given, and makes it an array or a list."""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np

from engine import Array, Value, constant, is_tracing
from nn.tables import require_unmasked

_HAS_ROWS = (
    "a layer takes one flat sample, but this input has rows. Use nn.predict(model, X) "
    "for many samples, or np.ravel(x) to flatten one."
)


def array(x: Any, name: str = "the input") -> Any:
    """Return a number, a Value or a nest of them as an array."""
    if is_tracing():
        return np.asanyarray(x)
    require_unmasked(x, name)
    entries = np.asarray(x)
    if entries.dtype.kind in "biuf":
        return entries
    for entry in np.asarray(x, dtype=object).flat:
        if not isinstance(entry, (Value, Real, np.bool_)):
            raise TypeError(f"{name} must hold numbers or Values, not {entry!r}")
    has_values = any(isinstance(entry, Value) for entry in entries.flat)
    return entries.view(Array) if has_values else entries.astype(float)


def shaped(layer: Any, x: Any, *wanted: Any, name: str = "a sample") -> Any:
    """Return `x` as an array of the shape `wanted`. A name there is any size; `...` any axes."""
    is_pair = isinstance(x, tuple) and len(x) == 2 and np.ndim(x[0]) == 2
    if is_pair and (isinstance(x[1], tuple) or np.shape(x[1]) != np.shape(x[0])):
        raise TypeError(
            f"{type(layer).__name__} was given a pair, such as recurrent and attention layers "
            "return. Pass its first part, [0]."
        )
    x = array(x)
    sizes = wanted[1:] if wanted[0] is ... else wanted
    extra = x.ndim - len(sizes)
    fits = extra == 0 or (extra > 0 and wanted[0] is ...)
    for axis in range(len(sizes) if fits else 0):
        size = x.shape[extra + axis]
        fits = fits and (size > 0 if isinstance(sizes[axis], str) else size == sizes[axis])
    if not fits:
        spelled = ", ".join(["..." if size is ... else str(size) for size in wanted])
        advice = ". Use nn.predict(model, X) for many samples" if x.ndim > len(wanted) else ""
        raise ValueError(
            f"{type(layer).__name__} takes {name} of shape ({spelled}), not {x.shape}{advice}"
        )
    return x


def flat(x: Any) -> Any:
    """Return one flat sample, made of Values once so that all of a layer's neurons share them."""
    if is_tracing():
        rank = np.ndim(x)
        if rank > 1:
            raise ValueError(_HAS_ROWS)
        return x if rank else [x]
    entries = x if type(x) is list else _entries(x)
    return [v if isinstance(v, Value) else _leaf(v) for v in entries]


def _entries(x: Any) -> Iterable[Any]:
    if hasattr(x, "__array__"):
        require_unmasked(x, "the input")
        x = np.asarray(x).tolist()
    if isinstance(x, (Value, Real)):
        return (x,)
    if isinstance(x, (str, bytes, Mapping, Set)) or not isinstance(x, Iterable):
        raise TypeError(f"inputs are a sequence of numbers or Values, not {type(x).__name__}")
    return x


def _leaf(x: Any) -> Value:
    if isinstance(x, (float, int, np.bool_, Real)):
        return constant(x)
    if isinstance(x, (list, tuple, np.ndarray)):
        require_unmasked(x, "the input")
        raise ValueError(_HAS_ROWS)
    raise TypeError(f"an input must be a number or a Value, not {x!r}")
