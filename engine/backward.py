"""The backward pass: sort the graph, then let each node hand its gradient to its parents."""

from collections.abc import Callable, Container
from operator import attrgetter
from typing import Any

from engine.op import Op

# A zero told from every other zero by identity: the gradient of a node that none has reached.
NO_GRADIENT = float("0")

Closure = Callable[[Any], None]
_birth = attrgetter("_born")


def topological(root: Any, stop: Container[Any] = ()) -> list[Any]:
    """List `root` and the results that it was computed from, each after its parents.

    A node is always made after its parents, so the order of birth is a topological order.
    Leaves are left out, and the search does not enter the nodes in `stop`.
    """
    nodes, seen = [root], {root}
    for node in nodes:
        for parent in node._parents:
            if parent.op is not None and parent not in seen and parent not in stop:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=_birth)
    return nodes


def backward(root: Any) -> None:
    """Add the slope of `root` to each leaf's gradient. Interior nodes start afresh."""
    if root.op is None:
        root._grad += 1.0
        return
    nodes = topological(root)
    for node in nodes:
        node._grad = NO_GRADIENT
    root._grad = 1.0
    for node in reversed(nodes):
        if node._grad is not NO_GRADIENT:
            node._backward(node)


def closure(op: Op) -> Closure:
    """Make the local backward closure that all nodes of `op` share.

    It is given its node. If it held the node, each graph would be a reference cycle.
    """

    def send_back(node: Any) -> None:
        parents, saved = node._parents, node._saved
        try:
            shares = op.rule(node._grad, *saved)
        except ArithmeticError:  # where IEEE has inf or NaN
            shares = op.contributions(node._grad, *saved)
        if op.gate is not None:
            chosen = op.gate(*saved[1:])
            shares = [share if chosen[k] else None for k, share in enumerate(shares)]
        for k, share in enumerate(shares):
            if share is not None:
                parents[k]._grad += share

    return send_back


def pair_closure(op: Op) -> Closure:
    """The same for `+ - * /`, without the loop: most nodes are one of these."""
    rule = op.rule

    def send_back(node: Any) -> None:
        out, x, y = node._saved
        try:
            to_left, to_right = rule(node._grad, out, x, y)
        except ZeroDivisionError:
            to_left, to_right = op.contributions(node._grad, out, x, y)
        left, right = node._parents
        left._grad += to_left
        right._grad += to_right

    return send_back
