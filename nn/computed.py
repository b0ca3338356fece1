"""Computed Values in a model's attributes: kept activations are fine, scaled weights are not."""

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from engine import Value
from nn.parts import Part, Route, contents, is_computed, is_leaf, search

_FEW = 12  # nodes between a first weight and its leaf, at most


def computed_in(holder: Any) -> list[Value]:
    """List the computed Values in a module or container, but not in the modules that it holds."""
    found = search(holder, lambda x: () if isinstance(x, Part) and x is not holder else contents(x))
    return [item for _, item in found if is_computed(item)]


def require_trainable(items: dict[Route, Any], held: Callable[[], Container[Value]]) -> None:
    """Refuse weights that are no leaves. `items` is what a search found beside the `held` ones."""
    for route, item in items.items():
        if not isinstance(item, Value):
            continue
        depths = (k for k in reversed(range(len(route))) if isinstance(items.get(route[:k]), Part))
        if (depth := next(depths, None)) is None:
            continue
        owner, name = items[route[:depth]], route[depth]
        if item in owner._memo.computed_once or _is_rescaled(item, held()):
            raise TypeError(
                f"self.{name} of {type(owner).__name__} was computed from other Values, so it is "
                "no parameter and training would never move it. Compute with numbers and make the "
                "leaves last: values(a * 0.1), not values(a) * 0.1. To change a weight, assign to "
                "its .data. To derive one weight from another, compute it in __call__."
            )
        is_ours = type(owner).__module__.startswith("nn.") and ("weight" in name or "bias" in name)
        if is_ours and route[depth + 1 :] == (0,) and _is_cut_off(items[route[: depth + 1]]):
            raise TypeError(
                f"self.{name} of {type(owner).__name__} holds fixed numbers, which are neither "
                f"trained nor saved. To set weights, write {name}.data = numbers, not {name}[:] = "
                "numbers. To freeze them, leave them out of the optimizer."
            )


def _sources(value: Value) -> set[Value] | None:
    """Return the leaves that `value` comes from, if it is a few ops away from them."""
    nodes = [value]
    for node in nodes:
        nodes += node.parents
        if len(nodes) > _FEW:
            return None
    return set(filter(is_leaf, nodes))


def _is_rescaled(value: Value, held: Container[Value]) -> bool:
    """Say whether `value` is a few ops on one leaf that is not `held`, as `w *= 0.1` leaves it."""
    sources = _sources(value) or set()
    return len(sources) == 1 and sources.pop() not in held


def _is_cut_off(weights: Any) -> bool:
    return all(isinstance(x, Value) and _sources(x) == set() for x in np.asarray(weights).flat)
