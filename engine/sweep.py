"""The backward pass as a pure function: it returns gradients and leaves every `.grad` alone."""

import heapq
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from engine import ops, tracing
from engine.backward import topological
from engine.value import Constant, Value, result

TOGETHER = 4  # sweeps

# Each node's gradient, and the condition under which it has one.
Totals = dict[Any, tuple[Any, Any]]


def shares(node: Value, g: Any, symbolic: bool = False) -> Iterator[tuple[int, Any, Any]]:
    """Yield (position of a parent, its contribution, whether it was chosen) for a gradient `g`.

    With `symbolic` the rule runs on Values, so that its results can be differentiated again.
    Whether a parent was chosen is then True or, while tracing, a traced condition.
    """
    assert node.op is not None
    out, *inputs = _as_values(node) if symbolic else node._saved
    gates = node.op.gate(*inputs) if node.op.gate else None
    for position, share in enumerate(node.op.contributions(g, out, *inputs)):
        chosen = True if gates is None else gates[position]
        if share is not None and chosen is not False:
            yield position, share, chosen


def _as_values(node: Value) -> list[Any]:
    nodes = (node, *node.parents)
    if tracing.is_tracing() and not hasattr(node, "_saved"):  # a stand-in has no numbers
        return [x._data if type(x) is Constant else x for x in nodes]
    return [_as_it_was(x, saved) for x, saved in zip(nodes, node._saved, strict=True)]


def _as_it_was(node: Value, saved: float) -> Any:
    if type(node) is Constant:
        return saved
    if tracing.is_tracing():  # its data may be assigned between any two calls
        return node - node.detach() + saved
    return node if node._data == saved else result(ops.COPY, (node,), (saved, saved))


def sweep(root: Any, inputs: Sequence[Value], symbolic: bool = False) -> list[Any]:
    """Return the slope of `root` with respect to each of `inputs`, from one backward pass."""
    return sweeps([root], inputs, symbolic)[0]


def sweeps(roots: Sequence[Any], inputs: Sequence[Value], symbolic: bool) -> list[list[Any]]:
    """Return the slopes of each root, in time that grows only with that root's own graph.

    A few sweeps go along together. Compiled, each then fills the time that the others wait.
    """
    wanted, slopes = set(inputs), []
    for start in range(0, len(roots), TOGETHER):
        totals: list[Totals] = [{root: (1.0, True)} for root in roots[start : start + TOGETHER]]
        runs = [_steps(own, wanted, symbolic) for own in totals]
        for _ in heapq.merge(*runs, reverse=True):
            pass
        slopes += [[_masked(*own[x]) if x in own else 0.0 for x in inputs] for own in totals]
    return slopes


def _steps(totals: Totals, wanted: set[Value], symbolic: bool) -> Iterator[int]:
    """Fill in `totals` from the root that it holds. Yield each node's birth before its turn."""
    (root,) = totals
    between: dict[Value, None] = {}
    for node in topological(root) if getattr(root, "op", None) is not None else ():
        for parent in node.parents:
            if parent in between or parent in wanted:
                between[node] = None
                break
    for node in reversed(between):
        if node not in totals:
            continue
        yield node._born
        g, reached = totals[node]
        parents = node.parents
        for position, share, chosen in shares(node, g, symbolic):
            parent = parents[position]
            if parent in between or parent in wanted:
                arrival = (share, _both(reached, chosen))
                totals[parent] = _merge(totals[parent], arrival) if parent in totals else arrival


def _both(*conditions: Any) -> Any:
    uncertain = [condition for condition in conditions if condition is not True]
    return reduce(ops.AND, uncertain) if uncertain else True


def _masked(g: Any, reached: Any) -> Any:
    return g if reached is True else ops.WHERE(reached, g, 0.0)


def _merge(old: tuple[Any, Any], new: tuple[Any, Any]) -> tuple[Any, Any]:
    if old[1] is new[1]:
        return old[0] + new[0], old[1]
    either = True if old[1] is True or new[1] is True else ops.OR(old[1], new[1])
    return _masked(*old) + _masked(*new), either
