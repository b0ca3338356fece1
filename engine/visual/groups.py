"""Ways to group a graph's results, from structure alone: neurons, arrays and stretches.

Each is coarser than the one before, and keeps the graph free of cycles.
"""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain, pairwise

from engine import ops
from engine.forking import cached_property
from engine.value import Value
from engine.visual.graph import Graph, kind
from engine.visual.text import counted, printable

FEWEST = 3  # to fold fewer things than this hides more than it saves
_WEIGHT_RANK = {"parameter": 2, "input": 1}
_CHAINS = {
    ops.ADD: "sum",
    ops.SUB: "difference",
    ops.MUL: "product",
    ops.MAXIMUM: "maximum",
    ops.MINIMUM: "minimum",
}
Nodes = tuple[Value, ...]
Key = tuple[int, Hashable]  # how far, and what is done


@dataclass(eq=False)
class Group:
    """Nodes that are drawn as one box. `name` says in a word what they compute."""

    title: str
    members: list[Value]
    detail: str = ""
    weights: Nodes = ()
    name: str = ""
    parts: Sequence["Group"] = ()

    @cached_property
    def reads(self) -> Counter[Value]:
        """How many edges come from each parent of a member."""
        reads = Counter(chain.from_iterable(x.parents for x in self.members if not self.parts))
        for part in self.parts:
            reads.update(part.reads)
        return reads


@dataclass(eq=False)
class Neuron(Group):
    """A weighted sum of so many `inputs`. Its `name` is its activation's."""

    inputs: int = 0


def neurons(graph: Graph) -> list[Neuron]:
    """Group each weighted sum, by `dot` or by `+` and `×`, with its bias and its activation."""
    sums = _weighted_sums(graph)
    after = {node.parents[0]: node for node in graph.results if len(node.parents) == 1}
    found = []
    for top, (members, weights, biases) in sums.items():
        if len(weights) + len(biases) < 2:
            continue
        activation = "linear"
        if graph.uses[top] == 1 and top in after:
            top = after[top]
            members.append(top)
            activation = printable(top.op)
        title = f"{graph.name(top)} (neuron)" if top.label else "neuron"
        detail = f"{activation}, {counted(len(weights), 'input')}"
        found.append(Neuron(title, members, detail, (*weights, *biases), activation))
        found[-1].inputs = len(weights)
    return found


def _weighted_sums(graph: Graph) -> dict[Value, tuple[list[Value], list[Value], list[Value]]]:
    """Map the top of each largest weighted sum to its nodes, its weights and its biases."""

    @cache
    def rank(side: Nodes) -> tuple[int, bool]:
        return min(_WEIGHT_RANK.get(kind(x), 0) for x in side), graph.uses[side[0]] == 1

    sums: dict[Value, tuple[list[Value], list[Value], list[Value]]] = {}
    for node in graph.results:
        parents = node.parents
        if node.op is ops.MUL or node.op is ops.DOT:
            left, right = parents[: len(parents) // 2], parents[len(parents) // 2 :]
            weights = max(left, right, key=rank)
            if left[0] is not right[0] and rank(weights)[0]:
                sums[node] = [node], list(weights), []
        elif node.op is ops.ADD:
            inner = [p for p in parents if p.op is not None]
            if inner and all(p in sums and graph.uses[p] == 1 for p in inner):
                largest, *rest = sorted(map(sums.pop, inner), key=lambda parts: -len(parts[0]))
                biases = [p for p in parents if kind(p) in _WEIGHT_RANK]
                for other in (*rest, ([node], [], biases)):
                    for mine, more in zip(largest, other, strict=True):
                        mine += more
                sums[node] = largest
    return sums


def arrays(graph: Graph, found: Sequence[Neuron]) -> list[Group]:
    """Group what does the same thing equally far from the root, or from the leaves.

    A neuron counts as one thing, and so does a chain such as `a + b + c`. What comes out is what
    an array library would call one operation: a layer, or each sample's square.
    """
    neuron_of = {node: neuron for neuron in found for node in neuron.members}
    distance = {graph.root: 0}
    key_of: dict[Value, Key] = {}
    tops: list[Value] = []
    sources: dict[Key, set[Value]] = defaultdict(set)
    for node in reversed(graph.results):
        neuron = neuron_of.get(node)
        if node not in key_of:
            # By name, as each compiled call has an op of its own.
            key: Key = distance[node], neuron.name if neuron else (str(node.op),)
            key_of.update(dict.fromkeys(neuron.members if neuron else [node], key))
            tops.append(node)
        key = key_of[node]
        outside = sources[key]
        for parent in [p for p in node.parents if p.op is not None and p not in key_of]:
            linked = parent.op is node.op and node.op in _CHAINS and graph.uses[parent] == 1
            if linked and not neuron and parent not in neuron_of:
                key_of[parent] = key
            else:
                distance[parent] = max(distance.get(parent, 0), key[0] + 1)
                outside.add(parent)
    place = _places({key: {key_of[p] for p in parents} for key, parents in sources.items()})
    alike: dict[int, tuple[list[Value], list[Value]]] = defaultdict(lambda: ([], []))
    for top in tops:
        alike[place[key_of[top]]][0].append(top)
    for node, key in key_of.items():
        alike[place[key]][1].append(node)
    return [
        _layer([neuron_of[top] for top in tops], members)
        if tops[0] in neuron_of
        else _repeated(len(tops), members)
        for _, (tops, members) in sorted(alike.items())
    ]


def _places(sources: dict[Key, set[Key]]) -> dict[Key, int]:
    """Number groups, parents first and each as late as can be. Those that do the same thing
    equally far from the leaves share a number: a loss may treat one output unlike the rest."""
    joint: dict[Key, Key] = {}
    for key in sorted(sources, key=lambda key: -key[0]):
        joint[key] = max([joint[source][0] + 1 for source in sources[key]], default=0), key[1]
    distance = dict.fromkeys(joint.values(), 0)
    for key in sorted(joint, key=lambda key: -joint[key][0]):
        for source in map(joint.__getitem__, sources[key]):
            distance[source] = max(distance[source], distance[joint[key]] + 1)
    place = {key: k for k, key in enumerate(sorted(distance, key=lambda key: -distance[key]))}
    return {key: place[joint[key]] for key in joint}


def _layer(runs: list[Neuron], members: list[Value]) -> Group:
    inputs = max(neuron.inputs for neuron in runs)  # at an image's border there may be fewer
    distinct = {neuron.weights: neuron.inputs for neuron in reversed(runs)}
    width = list(distinct.values()).count(inputs)
    detail = f"{runs[0].name}, {counted(inputs, 'input')}"
    if (times := round(len(runs) / width)) > 1:
        detail += f"\nrun {times:,} times"
    weights = tuple(dict.fromkeys(chain.from_iterable(distinct)))
    title = runs[0].title if len(runs) == 1 else f"layer of {counted(width, 'neuron')}"
    name = f"{runs[0].name} layer of {inputs:,} to {width:,}"
    return Group(title, members, detail, weights, name)


def _repeated(times: int, members: list[Value]) -> Group:
    op = members[0].op
    title = name = printable(op)
    if len(members) > times and op in _CHAINS:
        title = name = _CHAINS[op]
        zeros = sum(kind(p) == "constant" and p._data == 0 for x in members for p in x.parents)
        count, rest = divmod(len(members) - zeros * (op is ops.ADD), times)  # `sum` starts from 0
        title += "" if rest else f" of {count + 1:,}"
    return Group(title, members, f"{times:,} times" if times > 1 else "", name=name)


def stretches(order: Sequence[Group], count: int) -> list[Group]:
    """Cut groups, listed parents first, into at most `count` stretches where the graph is thin.

    Groups that do the same thing with the same leaves are the passes of a loop, which stays whole.
    """
    place = {node: k for k, group in enumerate(order) for node in group.members}
    last_use: dict[int, int] = {}
    passes: dict[Hashable, list[int]] = defaultdict(list)
    for k, group in enumerate(order):
        last_use.update({place[p]: k for p in group.reads if p in place})
        for leaf in group.weights or [p for p in group.reads if kind(p) in _WEIGHT_RANK]:
            passes[leaf, "" if group.weights else group.name].append(k)
    loops = {tuple(places) for places in passes.values() if len(places) >= FEWEST}
    live = _crossing(list(last_use.items()), len(order))
    looping = _crossing([(places[0], places[-1]) for places in loops], len(order))
    cuts = [k for k in range(1, len(order)) if not looping[k]]
    cuts.sort(key=lambda k: (live[k], not order[k].weights and not order[k - 1].weights, -k))
    found = []
    for start, stop in pairwise([0, *sorted(cuts[: count - 1]), len(order)]):
        times = max([len(places) for places in loops if start <= places[0] < stop], default=0)
        found.append(order[start] if stop == start + 1 else _stretch(order[start:stop], times))
    return found


def _crossing(spans: Sequence[tuple[int, int]], length: int) -> list[int]:
    """Count, for the gap before each place, the spans that pass over it."""
    changes = [0] * (length + 1)
    for first, last in spans:
        changes[first + 1] += 1
        changes[last + 1] -= 1
    return list(accumulate(changes))


def _stretch(parts: Sequence[Group], times: int) -> Group:
    members = [node for part in parts for node in part.members]
    weights = tuple(dict.fromkeys(chain.from_iterable(part.weights for part in parts)))
    names = ", ".join(dict.fromkeys(part.name.replace(" ", "\xa0") for part in parts))
    detail = textwrap.fill(names, 48, max_lines=4, placeholder=" …").replace("\xa0", " ")
    title = f"loop of {times:,} passes" if times else counted(len(members), "result")
    return Group(title, members, detail, weights, parts=parts)
