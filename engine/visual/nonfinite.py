"""first_nonfinite: the place where a NaN or an infinity first arose."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import isfinite
from operator import attrgetter

from engine import ops
from engine.derivatives.sweep import edges
from engine.joint import OUTPUT, Joint
from engine.op import Op
from engine.value import Value
from engine.visual.graph import Graph, kind
from engine.visual.text import figure, in_terminal

MOST_LABELS = 4


@dataclass(frozen=True, eq=False, repr=False)
class NonFinite:
    """Where a NaN or an infinity arose. Print it for the story."""

    phase: str  # "forward" or "backward"
    node: Value
    op: Op | None  # None if a leaf held it from the start
    inputs: tuple[float, ...]
    value: float
    parent: Value | None  # going backward, the parent whose gradient it became
    labels: tuple[str, ...]  # the nearest before and after the node, and its own
    message: str

    def __repr__(self) -> str:
        return in_terminal(self.message)


def first_nonfinite(y: Value) -> NonFinite | None:
    """Find the first NaN or inf in the forward pass of `y`, or else in a backward pass from it.

    >>> first_nonfinite((Value(2.0, label="x") - 2).log())
    -inf arose in the forward pass, in log: out = log(v1) = log(0).
    It comes from x.
    """
    graph = Graph(y, "first_nonfinite")
    node = _first_forward(graph)
    return _first_backward(graph) if node is None else _forward(graph, node, graph.data[node])


def origin(graph: Graph, grad: Callable[[Value], float | None]) -> dict[Value, str]:
    """Say, for a picture, at which node a NaN or inf in the result or in a gradient starts."""
    if not isfinite(graph.data[graph.root]) and (node := _first_forward(graph)) is not None:
        text = f"{figure(graph.data[node])} starts here"
        if node.op is not None or node is graph.root:
            return {node: text}
        user, position = _first_use(graph, node)
        if user.op is ops.DOT:
            text += f",\nat entry {position % (len(user.parents) // 2)}"
        return {node if graph.shows(node) else user: text}
    grads = (grad(node) or 0.0 for node in graph.data if kind(node) != "constant")
    if not all(map(isfinite, grads)) and (found := _first_backward(graph)):
        return {found.node: f"a gradient of {figure(found.value)}\nstarts here"}
    return {}


def _first_forward(graph: Graph) -> Value | None:
    """Find the first NaN or inf that reached the result, or else the first of all.

    A mask of -inf that a softmax has turned into zeros is not to blame for a later NaN.
    """
    bad = [node for node, data in graph.data.items() if not isfinite(data)]
    guilty = {graph.root}
    for node in reversed(graph.results):
        if node in guilty and (node in graph.hubs or not isfinite(graph.data[node])):
            guilty.update(node.parents)
    bad = [node for node in bad if node not in graph.hubs]
    return min(bad, key=lambda node: node not in guilty, default=None)


def _first_use(graph: Graph, leaf: Value) -> tuple[Value, int]:
    edges = ((node, k, p) for node in graph.results for k, p in enumerate(node.parents))
    return next((node, position) for node, position, parent in edges if parent is leaf)


def _leaf_story(graph: Graph, leaf: Value) -> str:
    plain = kind(leaf) == "constant" and not leaf.label
    name = "a plain number" if plain else f"the {kind(leaf)} {graph.name(leaf)}"
    if leaf is graph.root:
        return f"{name}."
    user, position = _first_use(graph, leaf)
    use = f"It is first used in {_computation(graph, user)}"
    if user.op is ops.DOT:
        half = len(user.parents) // 2
        name = f"input {position % half} (counting from 0)" if plain else name
        use += f", as entry {position % half}, times {graph.name(user.parents[position - half])}"
    elif len(user.parents) > 2:
        use += f", as input {position} (counting from 0)"
    return f"{name}.\n{use}."


def _first_backward(graph: Graph) -> NonFinite | None:
    for node, position, upstream, share, total in edges(graph.root):
        if not isfinite(total):
            parent = node.parents[position]
            if kind(parent) != "constant" and parent not in graph.hubs:
                return _backward(graph, node, position, upstream, share, total)
    return None


def _forward(graph: Graph, node: Value, data: float) -> NonFinite:
    if node.op is None:
        story = f"{figure(data)} was there before the forward pass, in {_leaf_story(graph, node)}"
    else:
        story = f"{figure(data)} arose in the forward pass, in {_computation(graph, node)}."
    report = _report(graph, "forward", node, data, None, story)
    if not isfinite(result := graph.data[graph.root]):
        return report
    later = _first_backward(graph)
    outcome = f"But {later}" if later else "So is every gradient."
    ending = f"\nThe result, {figure(result)}, is finite all the same. {outcome}"
    return replace(report, message=report.message + ending)


def _backward(
    graph: Graph, node: Value, position: int, upstream: float, share: float, total: float
) -> NonFinite:
    parent, local = node.parents[position], graph.slopes(node).get(position)
    product = "" if local is None else f": upstream {figure(upstream)} × local {figure(local)}"
    formula = graph.formula(node, position)
    story = (
        f"{figure(total)} arose in the backward pass, in {_computation(graph, node)}.\n"
        f"It sends {figure(share)} to {graph.name(parent)}{product}"
        f"{', which makes the total overflow' if isfinite(share) else ''}."
        + (f" The local derivative is {formula}." if formula else "")
    )
    return _report(graph, "backward", node, float(total), parent, story)


def _computation(graph: Graph, node: Value) -> str:
    forms = graph.name(node), graph.expression(node), graph.expression(node, numbers=True)
    op = node.parents[0].op if node.op is OUTPUT else node.op
    return f"{op}: {' = '.join(dict.fromkeys(forms))}"


def _report(
    graph: Graph, phase: str, node: Value, value: float, parent: Value | None, story: str
) -> NonFinite:
    users = defaultdict(list)
    for result in graph.results:
        for used in result.parents:
            users[used].append(result)
    before = [graph.name(n) for n in _labelled(node, attrgetter("parents"))]
    after = [graph.name(n) for n in _labelled(node, users.__getitem__)]
    for verb, names in (("comes from", before), ("goes into", after)):
        if names:
            story += f"\nIt {verb} {', '.join(names)}."
    own = [graph.name(node)] if node.label else []
    made = node.parents[0] if node.op is OUTPUT else node
    if isinstance(made.op, Joint):
        story += "\nThat call is one node. If it is compiled, run it without jit to look inside."
    inputs = () if made.op is None else tuple(made._saved[1:])
    return NonFinite(phase, node, made.op, inputs, value, parent, (*before, *own, *after), story)


def _labelled(start: Value, neighbours: Callable[[Value], Iterable[Value]]) -> list[Value]:
    """List the nearest labelled nodes in one direction, without looking past any of them."""
    queue, seen = [start], {start}
    found: list[Value] = []
    for node in queue:
        for other in neighbours(node):
            if other not in seen:
                seen.add(other)
                (found if other.label else queue).append(other)
                if len(found) == MOST_LABELS:
                    return found
    return found
