"""Ways to group a graph's results, from structure alone: neurons, layers, repeats and depth.

A grouping maps results to the Group that holds them. Each keeps the graph free of cycles.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field

from engine import ops
from engine.op import Op
from engine.value import Value
from engine.visual.graph import Graph, kind
from engine.visual.text import counted, printable

FEWEST = 3  # to fold fewer things than this hides more than it saves
_WEIGHT_RANK = {"parameter": 2, "input": 1}


@dataclass(eq=False)
class Group:
    """Nodes that are drawn as one box."""

    title: str
    members: list[Value]
    detail: str = ""
    weights: dict[Value, None] = field(default_factory=dict)  # in order, each once
    takes_all_leaves: bool = False


Grouping = dict[Value, Group]


def _grouping(groups: list[Group]) -> Grouping:
    return {node: group for group in groups for node in group.members}


def _sums(graph: Graph, parts: Container[Op | None]) -> list[list[Value]]:
    """List each tree of `+` with the `parts` that only it uses, the top of the tree first."""
    trees: list[list[Value]] = []
    tree_of: dict[Value, list[Value]] = {}
    for node in reversed(graph.results):
        if node not in tree_of:
            if node.op is not ops.ADD and node.op is not ops.DOT:
                continue
            trees.append([])
            tree_of[node] = trees[-1]
        tree = tree_of[node]
        tree.append(node)
        if node.op is ops.ADD:
            for parent in node.parents:
                if parent.op in parts and graph.uses[parent] == 1:
                    tree_of[parent] = tree
    return trees[::-1]


def neurons(graph: Graph) -> Grouping:
    """Group each weighted sum, by `dot` or by `+` and `×`, with its bias and its activation."""
    after = {node.parents[0]: node for node in graph.results if len(node.parents) == 1}
    found, claimed = [], set()
    for tree in _sums(graph, (ops.ADD, ops.MUL, ops.DOT)):
        if (parts := _weights_and_bias(graph, tree)) is None:
            continue
        weights, bias = parts
        top, activation = tree[0], "linear"
        if graph.uses[top] == 1 and top in after and after[top] not in claimed:
            top = after[top]
            claimed.add(top)
            tree.insert(0, top)
            activation = printable(top.op)
        detail = f"{activation}, {counted(len(weights), 'input')}"
        title = f"{graph.name(top)} (neuron)" if top.label else "neuron"
        found.append(Group(title, tree, detail, dict.fromkeys(weights + bias)))
    return _grouping(found)


def _weights_and_bias(graph: Graph, tree: list[Value]) -> tuple[list[Value], list[Value]] | None:
    weights: list[Value] = []
    bias: list[Value] = []
    inside = set(tree)
    for node in tree:
        parents = node.parents
        if node.op is ops.ADD:
            bias += [p for p in parents if p not in inside and kind(p) != "constant"]
            continue
        left, right = parents[: len(parents) // 2], parents[len(parents) // 2 :]
        if left[0] is right[0]:
            return None
        weights += max(left, right, key=lambda side: _weightiness(graph, side[0]))
    leaves = all(kind(node) in _WEIGHT_RANK for node in weights + bias)
    return (weights, bias) if leaves and len(bias) <= 1 < len(weights) + len(bias) else None


def _weightiness(graph: Graph, node: Value) -> tuple[int, bool]:
    return _WEIGHT_RANK.get(kind(node), 0), graph.uses[node] == 1


def layers(graph: Graph, neuron_of: Grouping) -> Grouping:
    """Group the neurons that are alike and have equally many neurons before them."""
    depth: dict[Value, int] = {}
    alike: dict[tuple[int, str], list[Group]] = defaultdict(list)
    for node in graph.results if neuron_of else ():
        depth[node] = max([depth.get(parent, 0) for parent in node.parents], default=0)
        if (neuron := neuron_of.get(node)) and neuron.members[0] is node:
            depth[node] += 1
            alike[depth[node], neuron.detail].append(neuron)
    found = []
    for (_, detail), runs in alike.items():
        width = len({frozenset(neuron.weights) for neuron in runs})
        if len(runs) > width:
            detail += f"\nrun {len(runs) / width:,.0f} times"
        members = [node for neuron in runs for node in neuron.members]
        weights = {weight: None for neuron in runs for weight in neuron.weights}
        found.append(Group(f"layer of {counted(width, 'neuron')}", members, detail, weights))
    return _grouping(found)


def repeats(graph: Graph, layer_of: Grouping) -> Grouping:
    """Also group long sums, and results that are made in the same way, as for each sample."""
    sums = [t for t in _sums(graph, (ops.ADD,)) if len(t) >= FEWEST]
    sum_of = {node: tree for tree in sums if not any(n in layer_of for n in tree) for node in tree}
    shape_of: dict[Value, Hashable] = dict(layer_of)
    shapes: dict[Hashable, int] = {}
    alike: dict[int, list[list[Value]]] = defaultdict(list)
    for node in graph.results:
        members = sum_of.get(node) or [node]
        if node in layer_of or members[0] is not node:
            continue
        inputs = frozenset(
            [shape_of.get(p) or kind(p) for member in members for p in member.parents]
        )
        shape_of[node] = shape = shapes.setdefault((node.op, len(members), inputs), len(shapes) + 1)
        alike[shape].append(members)
    found = []
    for copies in alike.values():
        first = copies[0]
        if len(copies) >= FEWEST or len(first) > 1:
            title = f"sum of {len(first) + 1:,} terms" if len(first) > 1 else printable(first[0].op)
            detail = f"{len(copies):,} times" if len(copies) > 1 else ""
            found.append(Group(title, [node for copy in copies for node in copy], detail))
    return layer_of | _grouping(found)


def nearest(graph: Graph, group_of: Grouping, count: int) -> Grouping:
    """Keep the `count` boxes nearest to the root, and group everything before them."""
    waiting = Counter(
        source
        for node in graph.results
        for parent in node.parents
        if parent.op is not None
        and (source := group_of.get(parent, parent)) is not group_of.get(node, node)
    )
    kept: Grouping = {}
    shown = set()
    queue: list[Group | Value] = [group_of.get(graph.root, graph.root)]
    for _, box in zip(range(count), queue, strict=False):
        members = box.members if isinstance(box, Group) else [box]
        shown.update(members)
        if isinstance(box, Group):
            kept |= _grouping([box])
        for parent in (p for node in members for p in node.parents if p.op is not None):
            if (source := group_of.get(parent, parent)) is not box:
                waiting[source] -= 1
                if waiting[source] == 0:
                    queue.append(source)
    rest = [node for node in graph.results if node not in shown]
    common = Counter(node.op for node in rest).most_common(4)
    detail = "\n".join(f"{times:,} {printable(op)}" for op, times in common)
    title = counted(len(rest), "earlier result")
    return kept | _grouping([Group(title, rest, detail, takes_all_leaves=True)])
