"""Folding: the boxes and arrows that stand for a graph, from the most detailed to the least."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from engine.value import Value
from engine.visual import groups
from engine.visual.graph import Graph, kind
from engine.visual.groups import Group
from engine.visual.text import counted

ARROWS_PER_BOX = 2
BOXES_PER_STRETCH = 5  # its leaves take some, and a row of boxes looks longer than a cluster
_LITERAL = ("constant", 1)  # a kind of leaf, and how often it is used
Box = Value | Group


@dataclass(frozen=True, eq=False)
class Arrow:
    """One edge, into `position` among a node's parents, or else a bundle of `count` edges."""

    source: Box
    target: Box
    position: int | None = None
    count: int = 1


@dataclass
class Diagram:
    """Each shown node's box, and the arrows. A group's `outputs` are members that others use."""

    box_of: dict[Value, Box]
    arrows: list[Arrow]
    outputs: dict[Box, dict[Value, None]] = field(default_factory=dict)
    folded_by: str = ""

    @property
    def boxes(self) -> list[Box]:
        """Each box once, in the order of the forward pass."""
        return list(dict.fromkeys(self.box_of.values()))


def room(boxes: int, arrows: int) -> int:
    """Return the least `max_nodes` that allows so many boxes and arrows."""
    return max(boxes, -(-arrows // ARROWS_PER_BOX))


def diagrams(graph: Graph, most: int) -> Iterator[Diagram]:
    """Yield ever coarser diagrams of at most `most` boxes, and at the end the smallest of all."""
    if room(*graph.shown_size) <= most:
        edges = ((p, node, k) for node in graph.results for k, p in enumerate(node.parents))
        arrows = [Arrow(parent, node, k) for parent, node, k in edges if graph.shows(parent)]
        yield Diagram({node: node for node in graph.data if graph.shows(node)}, arrows)
    if not graph.results:
        return
    for folded_by, found in _ever_coarser(graph, most):
        count = len(graph.results) - sum(len(group.members) - 1 for group in found)
        if count <= most:
            diagram = _diagram(graph, found, folded_by)
            if count == 1 or room(len(diagram.boxes), len(diagram.arrows)) <= most:
                yield diagram


def _ever_coarser(graph: Graph, most: int) -> Iterator[tuple[str, Sequence[Group]]]:
    neurons = groups.neurons(graph)
    yield "neuron" if neurons else "kind of leaf", neurons
    order = groups.arrays(graph, neurons)
    yield "layer and repetition" if neurons else "repetition", order
    count = max(most // BOXES_PER_STRETCH, 1)
    while count:
        yield "stretch", groups.stretches(order, count)
        count = count * 2 // 3


def _diagram(graph: Graph, found: Sequence[Group], folded_by: str) -> Diagram:
    box_of: dict[Value, Box] = {node: node for node in graph.results}
    for group in found:
        if len(group.members) > 1 or group.weights:
            box_of.update(dict.fromkeys(group.members, group))
    inputs: dict[Box, dict[Value, int]] = {}
    for box in dict.fromkeys(box_of.values()):
        reads = box.reads if isinstance(box, Group) else Counter(box.parents)
        inputs[box] = {parent: count for parent, count in reads.items() if graph.shows(parent)}
    box_of |= _leaf_boxes(inputs)
    outputs: dict[Box, dict[Value, None]] = defaultdict(dict)
    outputs[box_of[graph.root]][graph.root] = None
    arrows = []
    for box, parents in inputs.items():
        edges = Counter[Box]()
        for parent, count in parents.items():
            if (source := box_of[parent]) is not box:
                edges[source] += count
                outputs[source][parent] = None
        if isinstance(box, Value):
            for position, parent in enumerate(box.parents):
                if parent in parents and edges[box_of[parent]] < groups.FEWEST:
                    arrows.append(Arrow(box_of[parent], box, position))
        for source, count in edges.items():
            if isinstance(box, Group) or count >= groups.FEWEST:
                arrows.append(Arrow(source, box, count=count))
    in_order = {node: box_of[node] for node in graph.data if node in box_of}
    return Diagram(in_order, arrows, outputs, folded_by)


def _leaf_boxes(inputs: dict[Box, dict[Value, int]]) -> dict[Value, Box]:
    """Put a leaf in the group that owns it, or with the leaves that go where it goes."""
    boxes = list(inputs)
    weights = [set(box.weights) if isinstance(box, Group) else None for box in boxes]
    users: dict[Value, list[int]] = defaultdict(list)
    for k, parents in enumerate(inputs.values()):
        for parent in parents:
            if parent.op is None:
                users[parent].append(k)
    box_of: dict[Value, Box] = {}
    bundles: dict[tuple[object, ...], list[Value]] = defaultdict(list)
    for leaf, (k, *others) in users.items():
        own = None if others else weights[k]
        if own is not None and (leaf in own or (kind(leaf), inputs[boxes[k]][leaf]) == _LITERAL):
            box_of[leaf] = boxes[k]
        else:
            bundles[kind(leaf), k, *others].append(leaf)
    for leaves in bundles.values():
        bundle = Group(counted(len(leaves), kind(leaves[0])), leaves)
        box_of |= {leaf: bundle if len(leaves) > groups.FEWEST else leaf for leaf in leaves}
    return box_of
