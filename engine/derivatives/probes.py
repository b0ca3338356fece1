"""What gradcheck asks of a graph: the slopes that `backward()` gives, its rounding and kinks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.storage import Parameter
from engine.backward import backward, topological
from engine.derivatives.sweep import Paths
from engine.op import BUILT_IN
from engine.value import Value


@contextmanager
def restoring(nodes: Iterable[Value]) -> Iterator[None]:
    """Put the nodes' numbers and gradients back as they were."""
    before = [(node, node._data, node._grad) for node in nodes]
    marks = {x._store: x._store.reached for x, _, _ in before if type(x) is Parameter}
    try:
        yield
    finally:
        for node, data, grad in before:
            node._data, node._grad = data, grad
        for store, reached in marks.items():
            store.reached = reached


def by_backward(roots: Sequence[Any], leaves: Sequence[Value]) -> list[list[float]]:
    """Return the gradients that each root's `backward()` would leave on the leaves."""
    rows = []
    with restoring({*leaves, *Paths(roots, []).found}):
        for root in roots:
            for leaf in leaves:
                leaf._grad = 0.0
            if isinstance(root, Value):
                backward(root)
            rows.append([leaf._grad for leaf in leaves])
    return rows


def by_sweep(root: Any, leaves: Sequence[Value], symbolic: bool) -> list[Any]:
    """Return the root's slopes as `grad` finds them: if `symbolic`, as Values."""
    paths = Paths([root], leaves)
    if symbolic:
        paths.enliven()
    return paths.slopes([(root, 1.0)])


def is_single(leaf: Value) -> bool:
    """Say whether a leaf is stored in float32."""
    return type(leaf) is Parameter and leaf._store.data.dtype == np.float32


def rounding(root: Any, single: bool) -> float:
    """Estimate the rounding error of `root`: each node's last bit, times the slope by that node."""
    if not isinstance(root, Value) or root.op is None:
        return 0.0
    nodes, errors = topological(root), []
    for node, slope in zip(nodes, Paths([root], nodes).slopes([(root, 1.0)]), strict=True):
        error, x = math.ulp(node._data), node._data
        # Compiled code and primitives may work in float32, and many steps hide in their one node.
        opaque = node.op is not BUILT_IN.get(node.op.name)
        if opaque and (single or float(np.float16(x)) != x == float(np.float32(x))):
            error *= 2**30
        if not isinstance(slope, list):  # which is that of a call with several outputs
            errors.append(error * slope)
    return math.hypot(*filter(math.isfinite, errors))


def on_a_kink(node: Value) -> bool:
    """Say whether a convention stands in for a node's slope."""
    if node.op in (ops.MAXIMUM, ops.MINIMUM, ops.LARGEST, ops.SMALLEST):
        return node._saved[1:].count(node._saved[0]) > 1
    return node.op in (ops.RELU, ops.ABS, ops.HYPOT) and not any(node._saved)
