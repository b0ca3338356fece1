"""The backward pass taken one edge at a time, into totals of its own."""

from collections import Counter
from dataclasses import dataclass

from engine.derivatives.sweep import edges
from engine.value import Value
from engine.visual.formulas import operand
from engine.visual.graph import Graph
from engine.visual.text import figure, in_terminal


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One edge of the backward pass: `upstream` × `local` = `contribution`, added into `total`."""

    node: Value
    parent: Value
    position: int  # of the parent among the node's parents
    upstream: float  # the node's gradient
    local: float | None  # None beside a call with several outputs
    contribution: float
    total: float  # the parent's gradient so far, from this pass alone
    waiting: int  # how many contributions the parent has still to get
    _graph: Graph

    @property
    def formula(self) -> str:
        """The local derivative in terms of the nodes' names."""
        node, parent = (operand(self._graph.name(x)) for x in (self.node, self.parent))
        formula = self._graph.formula(self.node, self.position)
        return formula or f"∂{node}/∂{parent}"

    def figures(self) -> tuple[str, str, str, str]:
        """Write `upstream`, `local`, `contribution` and `total` to four significant digits."""
        written = self._graph.figure
        return (
            written(self.node, self.upstream),
            "several" if self.local is None else figure(self.local),
            written(self.parent, self.contribution),
            written(self.parent, self.total),
        )

    def __repr__(self) -> str:
        names = map(self._graph.name, (self.node, self.parent))
        return in_terminal("{} → {}: {} × {} = {}, total {}".format(*names, *self.figures()))


def steps_of(graph: Graph) -> list[Step]:
    """List a step for each edge that carries a gradient."""
    steps: list[Step] = []
    slopes: dict[int, float | None] = {}
    parents: tuple[Value, ...] = ()
    for node, position, upstream, share, total in edges(graph.root):
        if not steps or steps[-1].node is not node:
            slopes, parents = graph.slopes(node), node.parents
        numbers = float(upstream), slopes.get(position, 0.0), float(share), float(total)
        steps.append(Step(node, parents[position], position, *numbers, 0, graph))
    later = Counter[Value]()
    for step in reversed(steps):
        step.waiting = later[step.parent]
        later[step.parent] += 1
    return steps
