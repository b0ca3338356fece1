"""The few operations that the table is written in. Each builds nodes, or asks the recorder.

So one function serves eager Arrays, plain arrays and traced ones.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from engine import ops
from engine.arrays.array import Array, as_array, floats, holds_values, is_stand_in, require_plain
from engine.arrays.routines import routine
from engine.arrays.seal import unsealed
from engine.arrays.table import whole_numbers
from engine.op import BUILT_IN, NUMBERS, Op, Operand
from engine.tracing import recorder
from engine.value import constant, result

Axes = Sequence[int]
MOST_EDGES = 4_000_000  # of an eager product's dot nodes. A larger one is a single node

_OPERATORS = {
    ops.ADD: operator.add, ops.SUB: operator.sub, ops.MUL: operator.mul, ops.DIV: operator.truediv,
}  # fmt: skip
_ON_FLOATS: dict[Op, Callable[..., Any]] = {  # the same ops on whole arrays that hold no Value
    **{op: f for name, op in BUILT_IN.items() if isinstance(f := vars(np).get(name), np.ufunc)},
    ops.SUB: np.subtract, ops.MUL: np.multiply, ops.DIV: np.divide, ops.NEG: np.negative,
    ops.WHERE: np.where,
    ops.RELU: lambda x: np.where(x <= 0, 0.0, x),
    ops.SIGMOID: lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    ops.SOFTPLUS: lambda x: np.logaddexp(x, 0),
}  # fmt: skip
_FOLDS: dict[Op, Any] = {ops.ADD: np.add, ops.MAXIMUM: np.maximum, ops.MINIMUM: np.minimum}


def array(x: Any, taker: str = "this function") -> Any:
    """Return `x` as a traced array while tracing, and else as an Array or a plain array."""
    if tracer := recorder():
        return tracer.array(x)
    if type(x) is Array:
        return x
    require_plain(x)
    found = np.asarray(x)
    if found.dtype == object and any(isinstance(item, Operand) for item in found.flat):
        return as_array(found)
    if found.dtype == object and all(isinstance(item, NUMBERS) for item in found.flat):
        return found.astype(float)
    if found.dtype.kind == "c":
        raise TypeError(
            f"{taker} takes numbers that are real, not {x!r:.80}. If this is inside SciPy's "
            "logsumexp, write engine.logsumexp instead, or wrap the function in jit"
        )
    if found.dtype.kind not in "biuf":
        raise TypeError(f"{taker} takes numbers, Values or arrays of them, not {x!r:.80}")
    return found


def scalar(x: Any) -> Any:
    """Return the element of an array with no axes, and anything else as it is."""
    return x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x


def numbers(x: Any) -> Any:
    """Return an array of the plain numbers in `x`. Integers and bools stay what they are."""
    x = array(x)
    if x.dtype != object:
        return x
    return tracer.number(x) if (tracer := recorder()) else np.asarray(floats(x))


def positions(x: Any) -> Any:
    """Return indices as an array of integers that are wide enough for any length."""
    x = numbers(x)
    return cast(x, np.intp) if x.dtype.kind in "biu" else x


def real_type(*arrays: Any) -> np.dtype[Any]:
    """Return the float type in which these are computed together."""
    if not recorder():
        return np.dtype(float)
    single = np.result_type(*[numbers(x).dtype for x in arrays]) == np.float32
    return np.dtype(np.float32 if single else float)


def cast(x: Any, dtype: Any) -> Any:
    """Return `x` as an array of `dtype`. Values count as floats of any size."""
    x = array(x)
    if dtype is None or x.dtype == dtype or np.dtype(dtype) == object:
        return x
    return x if x.dtype == object and np.dtype(dtype).kind == "f" else numbers(x).astype(dtype)


def require_castable(x: Any, out: Any, casting: str) -> None:
    """Raise, as NumPy does, where storing `x` in `out` would silently drop its fractions."""
    if casting != "unsafe" and out.dtype.kind in "biu" and array(x).dtype.kind == "f":
        raise TypeError(f"cannot cast {array(x).dtype} into an array of {out.dtype} in place")


def each(op: Op, inputs: Sequence[Any]) -> Any:
    """Apply an op element by element."""
    if tracer := recorder():
        return tracer.apply(op, inputs)
    arrays = [array(x, op.name) for x in inputs]
    nodes = any(x.dtype == object for x in arrays)
    with np.errstate(all="ignore"):
        if not nodes and op in _ON_FLOATS:
            found = np.asarray(_ON_FLOATS[op](*[np.asarray(x, float) for x in arrays]), float)
            return found if found.ndim else found.item()
        function = np.frompyfunc(_OPERATORS.get(op, op) if nodes else op, len(arrays), 1)
        found = function(*[x.view(np.ndarray) for x in arrays])
    if not isinstance(found, np.ndarray):
        return found
    return found.view(Array) if nodes else found.astype(float)


def zeros(shape: Sequence[int], *likes: Any, filled: bool = True) -> Any:
    """Return an array to store into, wide enough for the elements of `likes`.

    One that is about to be overwritten whole need not be `filled`.
    """
    if tracer := recorder():
        kinds = [x if type(x) in (int, float, bool) else numbers(x).dtype for x in likes]
        return tracer.zeros(tuple(shape), np.result_type(*kinds), filled)
    dtype = np.result_type(*[array(x) for x in likes])
    if dtype.kind == "O":
        return np.full(shape, np.asarray(constant(0.0))).view(Array)
    return np.zeros(shape, dtype)


def reduce(op: Op, x: Any, axes: Axes) -> Any:
    """Combine an array along axes by ADD, or one of plain numbers by MAXIMUM or MINIMUM."""
    if tracer := recorder():
        return tracer.array(tracer.reduce(op, x, tuple(axes)))
    found = _FOLDS[op].reduce(x.view(np.ndarray), tuple(axes))
    return as_array(found) if x.dtype == object else np.asarray(found)


def lanes(x: Any, axes: Axes) -> Any:
    """Return an array with `axes` joined into one, which comes last."""
    kept = [k for k in range(x.ndim) if k not in axes]
    length = math.prod(x.shape[k] for k in axes)
    return x.transpose((*kept, *axes)).reshape((*[x.shape[k] for k in kept], length))


def along(op: Op, x: Array, axes: Axes) -> Any:
    """Make one eager node of an op with many inputs for each lane."""
    rows = lanes(x, axes)
    nodes = [op(*row) for row in rows.reshape(-1, rows.shape[-1]).tolist()]
    return as_array(nodes).reshape(rows.shape[:-1])


def contract(x: Any, y: Any, labels: Sequence[Sequence[int]]) -> Any:
    """Return the einsum of two arrays, where each label occurs in two or three of the lists."""
    if tracer := recorder():
        return tracer.array(tracer.contract(x, y, labels))
    first, second, out = map(list, labels)
    sizes = dict(zip(first + second, x.shape + y.shape, strict=True))
    batch = [k for k in out if k in first and k in second]
    summed = [k for k in first if k not in out]
    rows, columns = [k for k in out if k not in second], [k for k in out if k not in first]

    def matrices(a: Any, own: list[int], free: list[int]) -> Any:
        groups = (batch, free, summed)
        moved = a.transpose([own.index(k) for group in groups for k in group])
        return moved.reshape([math.prod(sizes[k] for k in group) for group in groups])

    order = batch + rows + columns
    product = _dots(matrices(x, first, rows), matrices(y, second, columns))
    return product.reshape([sizes[k] for k in order]).transpose([order.index(k) for k in out])


def _dots(x: Any, y: Any) -> Any:
    """Multiply each matrix of `x` by the transpose of that of `y`."""
    if x.dtype != object and y.dtype != object:
        return x @ y.mT
    if x.shape[-1] <= 1:
        return x * y.mT if x.shape[-1] else zeros((*x.shape[:2], y.shape[1]), x, y)
    left, right = floats(x), floats(y)
    with np.errstate(all="ignore"):
        products = left @ right.mT
    if 2 * products.size * x.shape[-1] > MOST_EDGES and np.isfinite(products).all():
        return routine("matmul", lambda x, y: [x @ y.mT], [x, y], [], _product_rule)[0]

    def listed(nodes: Any, data: Any) -> list[tuple[Any, Any]]:
        return list(zip(map(tuple, nodes), map(tuple, data), strict=True))

    stacks = [as_array(x), left, as_array(y), right, products]
    nodes = []
    for xs, x_data, ys, y_data, table in zip(*[a.tolist() for a in stacks], strict=True):
        columns = listed(ys, y_data)
        for (row, row_data), outs in zip(listed(xs, x_data), table, strict=True):
            for (column, column_data), out in zip(columns, outs, strict=True):
                nodes.append(result(ops.DOT, row + column, (out, *row_data, *column_data)))
    return np.fromiter(nodes, object, len(nodes)).reshape(products.shape).view(Array)


def _product_rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
    return [seeds[0] @ inputs[1], seeds[0].mT @ inputs[0]]


def add_at(target: Any, index: Any, x: Any) -> None:
    """Do `np.add.at(target, index, x)`."""
    if tracer := recorder():
        return tracer.add_at(target, index, x)
    if target.dtype != object and holds_values(x):
        float(array(x).item(0))  # raises, and says what to write
    np.add.at(unsealed(target), index, array(x).view(np.ndarray))


def windows(x: Any, shape: Sequence[int], axes: Axes) -> Any:
    """Return `sliding_window_view(x, shape, axes)`."""
    if tracer := recorder():
        return tracer.windows(x, tuple(shape), tuple(axes))
    return sliding_window_view(x.view(np.ndarray), tuple(shape), tuple(axes)).view(type(x))


def broadcast(x: Any, shape: Sequence[int]) -> Any:
    """Return `np.broadcast_to(x, shape)`."""
    x = array(x)
    if tracer := recorder():
        return tracer.broadcast(x, tuple(shape))
    return np.broadcast_to(x.view(np.ndarray), shape).view(type(x))


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function whose own loops and branches are to be compiled."""

    @wraps(function)
    def call(*args: Any) -> Any:
        return tracer.call(function, *args) if (tracer := recorder()) else function(*args)

    return call


@compiled
def demand(holds: Any, problem: str, kind: type[Exception] = ValueError) -> None:
    """Raise an error unless a condition holds. If it is traced, each call checks it."""
    if not holds:
        raise kind(problem)


def require_equal(a: Sequence[Any], b: Sequence[Any], problem: str, arrays: Sequence[Any]) -> None:
    """Raise `problem`, with the shapes of `arrays`, unless lengths agree. They may be traced."""
    for m, n in zip_longest(a, b, fillvalue=-1):
        if (is_equal := m == n) is not True:
            demand(is_equal, problem.format(" and ".join(str(x.shape) for x in arrays)))


def untraced(x: Any) -> Any:
    """Return integers that set a shape. NumPy would only hand a traced one back to us."""
    if not is_stand_in(x):
        return x
    return list(whole_numbers(x)) if array(x).ndim else operator.index(x)
