"""The backward pass: sort the graph, then let each node hand its gradient to its parents."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

# A zero told from every other zero by identity: the gradient of a node that none has reached.
NO_GRADIENT = float("0")

# Given a node and its gradient, returns its parents and the share of each, or None for no share.
Shares = tuple[Sequence[Any], Sequence[Any]]
Send = Callable[[Any, Any], Shares]


def topological(root: Any, seen: set[Any] | None = None) -> list[Any]:
    """List `root` and the results that it was computed from, each after its parents.

    A node is always made after its parents, so the order of birth is a topological order.
    Leaves are left out, and so is what an earlier search has put into `seen`.
    """
    nodes, seen = [root], set() if seen is None else seen
    for node in nodes:
        for parent in node._parents:
            if parent.op is not None and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=attrgetter("_born"))
    return nodes


def sweep(nodes: Sequence[Any], totals: dict[Any, Any], send: Send) -> dict[Any, Any]:
    """The chain rule. From last to first, each node passes on the total that it has been sent.

    `totals` starts with the gradients of the results, and ends with those of the leaves.
    """
    for node in reversed(nodes):
        if (g := totals.pop(node, None)) is None:
            continue
        parents, shares = send(node, g)
        k = 0
        for share in shares:  # `zip` would add a fifth to the time
            if share is not None:
                parent = parents[k]
                if parent in totals:
                    totals[parent] += share
                else:
                    totals[parent] = share
            k += 1  # noqa: SIM113
    return totals


def backward(root: Any) -> None:
    """Add the slope of `root` to each leaf's gradient. Interior nodes start afresh."""
    nodes = topological(root) if root.op is not None else []
    for node in nodes:
        node._grad = NO_GRADIENT
    for leaf, total in sweep(nodes, {root: 1.0}, _send).items():
        leaf._grad += total


def _send(node: Any, g: Any) -> Shares:
    """`Op.send`, with a short cut for an op that makes no choice and meets no inf or NaN."""
    op = node.op
    if op.gate is None:
        node._grad, saved = g, node._saved
        try:
            if len(saved) == 3:  # most nodes, and a call without `*` is quicker
                out, x, y = saved
                return node._parents, op.rule(g, out, x, y)
            return node._parents, op.rule(g, *saved)
        except ArithmeticError:
            pass
    return op.send(node, g)  # type: ignore[no-any-return]
