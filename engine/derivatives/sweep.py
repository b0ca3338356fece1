"""The backward pass as a pure function: it returns gradients and leaves every `.grad` alone."""

from collections.abc import Container, Iterable, Sequence
from operator import attrgetter
from typing import Any

from engine import ops
from engine.backward import Shares, sweep, topological
from engine.joint import OUTPUT
from engine.value import Constant, Value, result


def shares(node: Value, g: Any, live: Container[Value] = ()) -> list[tuple[int, Any]]:
    """List the position and the share of each parent that a gradient `g` reaches.

    The rule is given the `live` nodes themselves, so that its results can be differentiated by
    whatever those depend on. Of the others it is given the numbers.
    """
    return [(k, x) for k, x in enumerate(_all_shares(node, g, live)) if x is not None]


def _all_shares(node: Any, g: Any, live: Container[Value]) -> Sequence[Any]:
    given = node._saved
    if node in live and node.op is not OUTPUT:
        pairs = zip((node, *node.parents), given, strict=True)
        given = [_as_it_was(x, saved) if x in live else saved for x, saved in pairs]
    return node.op.shares(g, *given)  # type: ignore[no-any-return]


def _as_it_was(node: Value, saved: float) -> Value:
    is_same = node._data == saved or saved != saved
    return node if is_same else result(ops.COPY, (node,), (saved, saved))


class Paths:
    """The nodes on the ways from some inputs to some roots.

    A node born before `start` is from outside. The search does not enter it, so it takes no longer
    for all that came before. That node, and each that depends on it, is `live`.
    """

    def __init__(self, roots: Iterable[Any], inputs: Sequence[Value], start: int = 0) -> None:
        self.inputs, self.live = inputs, set[Value]()
        found = list(dict.fromkeys(x for x in roots if isinstance(x, Value)))
        seen, inner = set(found), []
        for node in found:
            if type(node) is Constant:
                continue
            if start and node._born < start:
                self.live.add(node)
            elif node.op is not None:
                inner.append(node)
                for parent in node.parents:
                    if parent not in seen:
                        seen.add(parent)
                        found.append(parent)
        self.found, self.on_the_way, self.nodes = found, set(inputs), list[Value]()
        for node in sorted(inner, key=attrgetter("_born")):
            if not self.on_the_way.isdisjoint(parents := node.parents):
                self.on_the_way.add(node)
                self.nodes.append(node)
            if self.live and not self.live.isdisjoint(parents):
                self.live.add(node)

    def enliven(self) -> None:
        """Count every node as live, so that slopes can be differentiated by any of them."""
        self.live = {node for node in self.found if type(node) is not Constant}

    def slopes(self, seeds: Iterable[tuple[Any, Any]]) -> list[Any]:
        """Return each input's gradient, given some roots and theirs."""
        totals: dict[Any, Any] = {}
        on_the_way, live, passed = self.on_the_way, self.live, {}
        for root, g in seeds:
            if isinstance(root, Value) and root in on_the_way:
                totals[root] = totals[root] + g if root in totals else g

        def send(node: Value, g: Any) -> Shares:
            passed[node], parents = g, node.parents
            pairs = zip(parents, _all_shares(node, g, live), strict=True)
            return parents, [share if parent in on_the_way else None for parent, share in pairs]

        passed.update(sweep(self.nodes, totals, send))
        return [passed.get(x, 0.0) for x in self.inputs]


def edges(root: Value) -> list[tuple[Value, int, Any, Any, Any]]:
    """List (node, position of a parent, upstream, share, total) in the order of `backward`."""
    found: list[tuple[Value, int, Any, Any, Any]] = []
    shown = {root: 1.0}  # A call with several outputs shows the sum of their gradients.

    def send(node: Value, g: Any) -> Shares:
        parents, parts = node.parents, _all_shares(node, g, ())
        for k, share in enumerate([g] if node.op is OUTPUT else parts):
            if share is not None:
                shown[parents[k]] = total = shown.get(parents[k], 0.0) + share
                found.append((node, k, shown[node], share, total))
        return parents, parts

    sweep(topological(root) if root.op is not None else [], {root: 1.0}, send)
    return found
