"""Weights to differentiate by, and their gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.arrays.array import Array, is_traced, places_of
from engine.arrays.leaves import Leaves
from engine.arrays.places import Places
from engine.forking import cached_property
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

    def stored_order(self) -> Order | None:
        """Return the Order of leaves that all live in Stores. It is kept while their lists last."""
        found = [_located(_listed(item)) for item in self.items]
        if not (parts := [places for places in found if places]) or len(parts) < len(found):
            return None
        key = [*map(ref, parts)]
        if (known := _orders.get(parts[0])) is None or known[0] != key:
            known = _orders[parts[0]] = key, Order(self.leaves())
        return known[1]


_orders: WeakKeyDictionary[Places, tuple[list[Any], Order]] = WeakKeyDictionary()


def _listed(item: Any) -> Any:
    """Put a module's parameters in its place."""
    if hasattr(item, "parameters") and not is_traced(item):
        item = item.parameters()
        return item if isinstance(item, list) else list(item)
    return item


def _located(item: Any) -> Places | None:
    """Return where an item's leaves live, if that takes no look at each."""
    if type(item) is Array:
        return places_of(item)
    return item._places[0] if type(item) is Leaves and item.located else None


def _members(item: Any) -> NDArray[Any]:
    """Return the Values of one item of Params, as an array of the item's shape."""
    if is_traced(item):
        raise tracing.refusal(
            "puts what was passed to a compiled function into Params. Write gradient(f, x) instead."
        )
    array = np.asarray(_listed(item), dtype=object)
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

    @cached_property
    def places(self) -> Places:
        """Where the Values live, if they are all in Stores."""
        return Places(list(self.positions))

    def index(self, item: Any) -> NDArray[Any]:
        """Return the positions of an item's Values. A compiled function has one Order for good."""
        places = _located(item := _listed(item))
        if places and places in self._found:
            return self._found[places].reshape(item.shape if type(item) is Array else -1)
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
