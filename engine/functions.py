"""The engine's functions of whole sequences."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from engine import ops
from engine.arrays import reductions
from engine.arrays.array import floats, is_traced, require_plain
from engine.arrays.basis import array, cast, compiled, numbers, scalar
from engine.op import Op, Operand
from engine.plain import number
from engine.primitives import primitive
from engine.tracing import recorder
from engine.value import Value

__all__ = [
    "batch_mean", "batch_size", "dot", "floats", "logsumexp", "maximum", "minimum", "primitive",
    "softmax", "take",
]  # fmt: skip


def _sequence(xs: Any) -> Any:
    return xs if isinstance(xs, (Operand, list, np.ndarray)) else list(xs)


def _flat(xs: Iterable[Any], name: str) -> Any:
    """Return a list or, while tracing, an array."""
    found = array(_sequence(xs)) if recorder() else _sequence(xs)
    if isinstance(found, np.ndarray):
        if found.ndim != 1:
            raise ValueError(f"{name} takes a flat sequence, not an array of shape {found.shape}")
        require_plain(found)
        return found if recorder() else found.tolist()
    return found


def dot(xs: Iterable[Any], ys: Iterable[Any]) -> Any:
    """Return the sum of the products of two equally long sequences, as a single node."""
    left, right = _flat(xs, "dot"), _flat(ys, "dot")
    if recorder() and {type(left.shape[0]), type(right.shape[0])} != {int}:
        return _dot_of_any_length(left, right)
    if len(left) != len(right):
        raise ValueError(f"dot needs equal lengths, not {len(left)} and {len(right)}")
    if len(left) == 0:
        return 0.0
    if recorder():
        return (cast(left, float) if left.dtype == right.dtype == bool else left) @ right
    both = [*left, *right]
    if all(map(isinstance, both, repeat(Value))):
        return both[0].apply(ops.DOT, both)  # the usual case, with no loop in Python
    return ops.DOT(*both)


@compiled
def _dot_of_any_length(xs: Any, ys: Any) -> Any:
    """The same for lists that grow in a compiled loop, whose lengths each call compares."""
    if len(xs) != len(ys):
        raise ValueError(f"dot needs equal lengths, not {len(xs)} and {len(ys)}")
    return sum((xs[i] * ys[i] for i in range(len(xs))), 0.0)


def logsumexp(xs: Iterable[Any], axis: Any = None, keepdims: bool = False) -> Any:
    """Return log(sum(exp(x))) without overflow, along `axis` or of everything."""
    terms = _sequence(xs)
    if axis is None and not keepdims and _are_scalars(terms):
        return ops.LOGSUMEXP(*terms)
    return _bare(reductions.logsumexp(terms, axis, keepdims=keepdims))


def _are_scalars(terms: Any) -> bool:
    """Say whether this is a short cut's case: an eager list of numbers and Values."""
    if type(terms) is not list or not terms or recorder():
        return False
    return all(map(isinstance, terms, repeat((Operand, float, int))))


def _bare(x: Any) -> Any:
    return x.item() if type(x) is np.ndarray and x.ndim == 0 else scalar(x)


def softmax(xs: Iterable[Any], axis: Any = None) -> Any:
    """Return each exp(x) as a share of their sum along `axis`: a list, or an array for an array."""
    terms = _sequence(xs)
    if axis is None and _are_scalars(terms):
        return ops.probabilities(terms)
    x = array(terms)
    if axis is None and x.ndim > 1:
        raise ValueError(f"softmax of shape {x.shape} needs an axis: axis=-1 makes rows sum to 1")
    shares = reductions.softmax(x, axis)
    return shares if isinstance(terms, np.ndarray) else shares.tolist()


def _extreme(pair: Op, reduction: Any, operands: tuple[Any, ...]) -> Any:
    if len(operands) == 2:
        return pair(*operands)
    if not operands or (len(operands) == 1 and np.ndim(operands[0])):
        raise TypeError(f"{pair} compares its operands: write {pair}(*xs), or np.{pair.symbol}(xs)")
    stacked = np.stack(np.broadcast_arrays(*map(array, operands)))
    return _bare(reduction(stacked if stacked.dtype == object else stacked * 1.0, 0))


def maximum(*operands: Any) -> Any:
    """Return the largest operand, element by element. Those that tie share the gradient."""
    return _extreme(ops.MAXIMUM, reductions.largest, operands)


def minimum(*operands: Any) -> Any:
    """Return the smallest operand, element by element. Those that tie share the gradient."""
    return _extreme(ops.MINIMUM, reductions.smallest, operands)


@compiled
def _positions(index: Any, count: int) -> Any:
    """Return an array of numbers as positions among `count` entries."""
    if index.dtype.kind == "f" and np.any(index != np.floor(index)):
        raise ValueError("an index or class label must be a whole number")
    if np.any((index < 0) | (index >= count)):
        raise IndexError(f"an index or class label is outside 0 to {count - 1}")
    return index.astype(np.intp)


def take(table: Any, index: Any) -> Any:
    """Return the element or row `table[index]`, for an index from 0 up that may be traced."""
    require_plain(table if isinstance(table, np.ndarray) else None)
    count = table.shape[0] if isinstance(table, np.ndarray) and table.ndim else len(table)
    traced = recorder() and (is_traced(index) or is_traced(count) or isinstance(index, Value))
    if not traced and not isinstance(index, (list, tuple, np.ndarray)):
        if is_traced(index):  # in a primitive's rule that is being compiled
            return ops.TAKE(index, *table)
        return table[ops.position(number(floats(index)), count)]
    if (count == 0) is True:
        raise IndexError("take cannot pick from an empty table")
    places = numbers(index)
    if not recorder():
        for place in np.unique(places).tolist():
            ops.position(float(place), count)
    found = array(table)[scalar(_positions(places, count))]
    row = table[0] if places.ndim == 0 and not isinstance(table, np.ndarray) else None
    if isinstance(row, (list, tuple)):
        return tuple(found.tolist()) if isinstance(row, tuple) else found.tolist()
    return found


def batch_mean(x: Any) -> Any:
    """Return the mean of `x` over the rows of the enclosing `map`, `mean` or `fit` batch."""
    if tracer := recorder():
        return tracer.batch_mean(x)
    raise ValueError(
        "batch_mean needs a batch, and this call has one sample. Run the function over rows with "
        "jit(f).map, jit(f).mean or fit. To use a model with batch norm on one sample, call "
        "model.eval() first."
    )


def batch_size() -> Any:
    """Return the number of rows in the enclosing `map`, `mean` or `fit` batch, or else 1."""
    return tracer.batch_size() if (tracer := recorder()) else 1.0
