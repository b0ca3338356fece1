"""Computed Values in a model's attributes: kept activations are fine, scaled weights are not."""

from collections.abc import Container
from typing import Any

import numpy as np

from engine import Value, constant
from nn.parts import Part, contents, is_computed, is_leaf, search

_FEW = 12  # nodes between a first weight and its leaf, at most


def computed_in(holder: Any) -> list[Value]:
    """List the computed Values in a module or container, but not in the modules that it holds."""
    found = search(holder, lambda x: () if isinstance(x, Part) and x is not holder else contents(x))
    return [item for _, item in found if is_computed(item)]


def is_rescaled(value: Value, held: Container[Value]) -> bool:
    """Say whether `value` is a few ops on one leaf that is not `held`, as `w *= 0.1` leaves it."""
    nodes = [value]
    for node in nodes:
        nodes += node.parents
        if len(nodes) > _FEW:
            return False
    sources = set(filter(is_leaf, nodes))
    return len(sources) == 1 and sources.pop() not in held


def never_trained(owner: Any, name: str) -> TypeError:
    """Make the error for weights that an op made."""
    return TypeError(
        f"self.{name} of {type(owner).__name__} was computed from other Values, so it is no "
        "parameter and training would never move it. Compute with numbers and make the leaves "
        "last: values(a * 0.1), not values(a) * 0.1. To change a weight, assign to its .data. "
        "To derive one weight from another, compute it in __call__."
    )


def copyable(item: Any) -> Any:
    """Return `item` with constants in the place of Values whose graph cannot be copied."""
    if isinstance(item, Part) or _can_copy(computed_in(item)):
        return item
    if isinstance(item, Value):
        return constant(item.data)
    if isinstance(item, np.ndarray):
        return np.frompyfunc(copyable, 1, 1)(item)
    if type(item) is dict:
        return {key: copyable(entry) for key, entry in item.items()}
    return type(item)(map(copyable, item)) if type(item) in (list, tuple) else item


def _can_copy(pending: list[Value]) -> bool:
    """A compiled call has an op of its own, which holds native memory and refuses a copy."""
    seen, ops = set(pending), set()
    while pending:
        node = pending.pop()
        if id(node.op) not in ops:
            ops.add(id(node.op))
            try:
                node.op.__reduce_ex__(2)
            except TypeError:
                return False
        parents = set(filter(is_computed, node.parents)) - seen
        seen |= parents
        pending += parents
    return True
