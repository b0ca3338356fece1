"""Weights to differentiate by, and their gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.arrays.array import Array, is_traced, places_of
from engine.arrays.leaves import Leaves
from engine.arrays.places import Places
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
        self._found: WeakKeyDictionary[Places, NDArray[Any]] = WeakKeyDictionary()

    def index(self, item: Any) -> NDArray[Any]:
        """Return the positions of an item's Values. A compiled function has one Order for good."""
        if hasattr(item, "parameters") and not is_traced(item):
            item = item.parameters()
            item = item if isinstance(item, list) else list(item)
        if type(item) is Array:
            places, shape = places_of(item), item.shape
        else:
            is_located = type(item) is Leaves and item.located
            places, shape = item._places[0] if is_located else None, (-1,)
        if places and places in self._found:
            return self._found[places].reshape(shape)
        members = _members(item)
        if any(x not in self.positions for x in members.flat):
            raise KeyError("this gradient was not taken by that Value: add it to Params")
        index = np.array([self.positions[x] for x in members.flat], int).reshape(members.shape)
        if places:
            self._found[places] = index
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (list(self.positions),)


@dataclass(eq=False, repr=False)
class Gradients:
    """The result of `gradient(f, Params(...))`: index it by what you put into Params."""

    order: Order
    slopes: Any

    def __getitem__(self, item: Any) -> Any:
        found = self.slopes[index := self.order.index(item)]
        return found if index.ndim or isinstance(found, Value) else found.item()

    def __repr__(self) -> str:
        return f"Gradients(of {len(self.order.positions)} values)"
