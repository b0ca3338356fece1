"""A gradient by leaves that live in Stores, with no work for each that a compiled call hides."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.arrays.storage import Parameter
from engine.backward import Shares, sweep, topological
from engine.derivatives.params import Order
from engine.joint import Hub
from engine.value import Value


def stored_slopes(root: Value, order: Order) -> NDArray[Any]:
    """Return the slope of `root` by each leaf of `order`. No `.grad` is touched."""
    sums = {store: np.zeros(store.data.size) for store in order.places.stores}
    on_the_way: set[Value] = set()

    def matters(node: Value) -> bool:
        return node in order.positions if type(node) is Parameter else node in on_the_way

    def send(node: Value, g: Any) -> Shares:
        if type(node) is Hub:
            shares, hidden = node.op.pull_stores(g)
            for store, gradient in hidden:
                if store in sums:
                    sums[store] += gradient
        else:
            shares = node.op.shares(g, *node._saved)  # type: ignore[union-attr]
        pairs = zip(node._parents, shares, strict=True)
        return node._parents, [share if matters(parent) else None for parent, share in pairs]

    nodes = []
    for node in topological(root) if root.op is not None else ():
        hides_some = type(node) is Hub and not sums.keys().isdisjoint(node.op.stores())
        if hides_some or any(map(matters, node._parents)):
            on_the_way.add(node)
            nodes.append(node)
    for leaf, total in sweep(nodes, {root: 1.0} if matters(root) else {}, send).items():
        sums[leaf._store][leaf._index] += total
    slopes = np.empty(len(order.positions))
    for store, which, index in order.places.groups:
        slopes[which] = sums[store].take(index)
    return slopes
