"""Weights to differentiate by, and their gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.arrays.array import is_traced
from engine.value import Value


class Params:
    """The things to differentiate by: Values, lists or arrays of them, or modules."""

    def __init__(self, items: Any) -> None:
        alone = isinstance(items, (Value, np.ndarray)) or hasattr(items, "parameters")
        items = items.values() if isinstance(items, dict) else items
        self.items: list[Any] = [items] if alone else list(items)

    def leaves(self) -> list[Value]:
        """List every Value, each once."""
        return list(dict.fromkeys(x for item in self.items for x in _members(item).flat))


def _members(item: Any) -> NDArray[Any]:
    """Return the Values of one item of Params, as an array of the item's shape."""
    if is_traced(item):
        raise tracing.refusal(
            "puts what was passed to a compiled function into Params. Write gradient(f, x) instead."
        )
    if hasattr(item, "parameters"):
        item = list(item.parameters())
    array = np.asarray(item, dtype=object)
    for x in array.flat:
        if not isinstance(x, Value):
            raise TypeError(
                "Params takes Values, rectangular lists or arrays of them, or modules, not a "
                f"{type(x).__name__}. values(...) makes Values from numbers"
            )
    return array


class Order:
    """Where each Value comes among the gradients."""

    def __init__(self, leaves: list[Value]) -> None:
        self.positions = {leaf: k for k, leaf in enumerate(leaves)}


@dataclass(eq=False, repr=False)
class Gradients:
    """The result of `gradient(f, Params(...))`: index it by what you put into Params."""

    order: Order
    slopes: Any

    def __getitem__(self, item: Any) -> Any:
        members, positions = _members(item), self.order.positions
        if any(x not in positions for x in members.flat):
            raise KeyError("this gradient was not taken by that Value: add it to Params")
        index = np.array([positions[x] for x in members.flat], int)
        found = self.slopes[index.reshape(members.shape)]
        return found if members.ndim or isinstance(found, Value) else found.item()

    def __repr__(self) -> str:
        return f"Gradients(of {len(self.order.positions)} values)"
