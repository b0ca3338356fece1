"""Jacobians with few inputs and many outputs, at the cost of one sweep for each input.

The gradient of `dot(v, outputs)` is linear in `v`. So the slopes of its j-th entry with respect to
`v` are the Jacobian's j-th column, and the same rules serve with no forward form of their own.
"""

from collections.abc import Sequence
from typing import Any

from engine import ops
from engine.backward import topological
from engine.op import BUILT_IN
from engine.sweep import sweep, sweeps
from engine.value import Value


def slopes_of(roots: Sequence[Any], inputs: Sequence[Value], symbolic: bool) -> list[list[Any]]:
    """Return each root's slopes, by whichever direction takes less work."""
    if len(roots) <= 2 * (len(inputs) + 1) or not inputs:
        return sweeps(roots, inputs, symbolic)
    weights = [Value(1.0) for _ in roots]
    total = ops.DOT(*weights, *roots)
    nodes = topological(total)
    sample = [x for x in roots[len(roots) // 8 :: len(roots) // 4] if isinstance(x, Value)]
    by_rows = sum(len(topological(x)) for x in sample) * len(roots) / max(len(sample), 1)
    # A user's rule may take only floats.
    if by_rows < (len(inputs) + 2) * len(nodes) or {n.op for n in nodes} - set(BUILT_IN.values()):
        return sweeps(roots, inputs, symbolic)
    columns = sweeps(sweep(total, inputs, symbolic=True), weights, symbolic)
    return [list(row) for row in zip(*columns, strict=True)]
