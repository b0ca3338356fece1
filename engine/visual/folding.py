"""Folding: the boxes and arrows that stand for a graph, as detailed as will fit."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from engine.value import Value
from engine.visual import groups
from engine.visual.graph import Graph, kind
from engine.visual.groups import Group, Grouping
from engine.visual.text import counted

ARROWS_PER_BOX = 2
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
    """Boxes and arrows. For a group, `outputs` are the members that other boxes use."""

    boxes: list[Box]
    arrows: list[Arrow]
    outputs: dict[Box, dict[Value, None]] = field(default_factory=dict)
    folded_by: str = ""
    folded: int = 0  # how many nodes are inside groups


def fits(boxes: int, arrows: int, most: int) -> bool:
    """Say whether so many boxes and arrows make a picture of at most `most` nodes."""
    return boxes <= most and arrows <= ARROWS_PER_BOX * most


def unfolded(graph: Graph) -> Diagram:
    """Give each node its own box and each edge its own arrow."""
    edges = ((parent, node, k) for node in graph.results for k, parent in enumerate(node.parents))
    arrows = [Arrow(parent, node, k) for parent, node, k in edges if graph.shows(parent)]
    return Diagram([node for node in graph.data if graph.shows(node)], arrows)


def fold(graph: Graph, most: int) -> Diagram:
    """Return the most detailed diagram that has at most `most` boxes, or else the smallest."""
    if fits(*graph.shown_size, most):
        return unfolded(graph)
    for folded_by, group_of in _ever_coarser(graph, most):
        if len(graph.results) - len(group_of) + len(set(group_of.values())) <= max(most, 2):
            diagram = _diagram(graph, group_of, folded_by if group_of else "kind of leaf")
            if fits(len(diagram.boxes), len(diagram.arrows), most):
                break
    return diagram


def _ever_coarser(graph: Graph, most: int) -> Iterator[tuple[str, Grouping]]:
    neuron_of = groups.neurons(graph)
    yield "neuron", neuron_of
    layer_of = groups.layers(graph, neuron_of)
    if layer_of:
        yield "layer", layer_of
    repeat_of = groups.repeats(graph, layer_of)
    yield "layer and repetition" if layer_of else "repetition", repeat_of
    count = max(most // 10, 1)
    while count:
        yield "depth", groups.nearest(graph, repeat_of, count)
        count //= 2


def _diagram(graph: Graph, group_of: Grouping, folded_by: str) -> Diagram:
    box_of: dict[Value, Box] = {node: group_of.get(node, node) for node in graph.results}
    inputs = {
        box: Counter(filter(graph.shows, chain.from_iterable(x.parents for x in members(box))))
        for box in dict.fromkeys(box_of.values())
    }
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
    boxes = list(dict.fromkeys(box_of[node] for node in graph.data if node in box_of))
    folded = len(box_of) - sum(isinstance(box, Value) for box in boxes)
    return Diagram(boxes, arrows, outputs, folded_by, folded)


def _leaf_boxes(inputs: dict[Box, Counter[Value]]) -> dict[Value, Box]:
    """Put a leaf in the group that owns it, or with the leaves that go where it goes."""
    users: dict[Value, list[Box]] = defaultdict(list)
    for box, parents in inputs.items():
        for parent in parents:
            if parent.op is None:
                users[parent].append(box)
    box_of: dict[Value, Box] = {}
    places = {box: place for place, box in enumerate(inputs)}
    bundles: dict[tuple[object, ...], list[Value]] = defaultdict(list)
    for leaf, boxes in users.items():
        if len(boxes) == 1 and _owns(boxes[0], leaf, inputs[boxes[0]][leaf]):
            box_of[leaf] = boxes[0]
        else:
            bundles[kind(leaf), *map(places.get, boxes)].append(leaf)
    for leaves in bundles.values():
        bundle = Group(counted(len(leaves), kind(leaves[0])), leaves)
        box_of |= {leaf: bundle if len(leaves) > groups.FEWEST else leaf for leaf in leaves}
    return box_of


def _owns(box: Box, leaf: Value, uses: int) -> bool:
    if isinstance(box, Value):
        return False
    return box.takes_all_leaves or leaf in box.weights or (uses == 1 and kind(leaf) == "constant")


def members(box: Box) -> list[Value]:
    """List the nodes that a box stands for."""
    return box.members if isinstance(box, Group) else [box]
