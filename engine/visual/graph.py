"""The graph behind one Value, read for display: its nodes, their names and their numbers."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, count

from engine import ops, tracing
from engine.arrays.storage import Parameter
from engine.backward import NO_GRADIENT, topological
from engine.derivatives.sweep import shares
from engine.forking import cached_property
from engine.habits import ByHand
from engine.joint import OUTPUT, Joint
from engine.value import Constant, Value
from engine.visual import formulas
from engine.visual.formulas import Term, named
from engine.visual.text import counted, figure, printable

_PREFIXES = {"result": "v", "input": "x", "parameter": "w"}


def kind(node: Value) -> str:
    """Say whether a node is a result, a constant, a parameter or an input."""
    if node.op is not None:
        return "result"
    return {Constant: "constant", Parameter: "parameter"}.get(type(node), "input")


class Graph:
    """Everything that `root` was computed from, with the numbers of that forward pass."""

    def __init__(
        self, root: Value, caller: str, most_edges: float = float("inf"), constants: bool = True
    ) -> None:
        if tracing.is_tracing():
            raise tracing.refusal(
                f"calls {caller} while tracing, when there are no numbers to show. "
                "Call it on the result, outside the compiled function."
            )
        if not isinstance(root, Value):
            raise TypeError(
                f"{caller} takes one Value, such as a loss, not a {type(root).__name__}. "
                "Of several outputs, pick one or take their sum."
            )
        self.root, self._constants = root, constants
        self.results: list[Value] = topological(root) if root.op is not None else []
        self.edge_count = sum(len(node.parents) for node in self.results)
        if self.edge_count > most_edges:
            raise ValueError(
                f"{caller} takes a graph of up to {most_edges:,} edges, and this one has "
                f"{self.edge_count:,}. Give it the loss of one sample, or a part of the expression."
            )
        self._formulas: dict[Value, list[str | None]] = {}

    def shows(self, node: Value) -> bool:
        """Say whether a node belongs in pictures and steps, as constants may be left out."""
        return self._constants or kind(node) != "constant" or node is self.root

    @cached_property
    def shown_size(self) -> tuple[int, int]:
        """How many nodes and edges are shown."""
        absent = [] if self._constants else [x for x in self.data if not self.shows(x)]
        return len(self.data) - len(absent), self.edge_count - sum(self.uses[x] for x in absent)

    @cached_property
    def uses(self) -> Counter[Value]:
        """How many edges leave each node."""
        return Counter(chain.from_iterable(node.parents for node in self.results))

    @cached_property
    def data(self) -> dict[Value, float]:
        """Each node's number as the forward pass saw it, with parents before their results."""
        data: dict[Value, float] = {}
        for node in self.results:
            data.update(zip(node.parents, node._saved[1:], strict=True))
            data[node] = node._saved[0]
        data.update({hub: hub._data for hub in self.hubs})  # its outputs saw no number of its own
        return data or {self.root: self.root._data}

    def grad(self, node: Value) -> float | None:
        """Return the node's `.grad`, or None if no backward pass has reached it."""
        grad = node._grad
        if type(node) is Parameter:  # its buffer has no way to tell the two zeros apart
            return grad if grad != 0 or node in self._reached else None
        return None if grad is NO_GRADIENT else 0.0 if node in self.hubs else grad

    @cached_property
    def _reached(self) -> set[Value]:
        done = (node.parents for node in self.results if node._grad is not NO_GRADIENT)
        return set(chain.from_iterable(done))

    @cached_property
    def hubs(self) -> set[Value]:
        """The nodes that stand for all the outputs of one call, and so have no one number."""
        return {node.parents[0] for node in self.results if node.op is OUTPUT}

    def slopes(self, node: Value) -> dict[int, float | None]:
        """Map each position that gets a gradient to its local derivative, if it has one."""
        unfinished = isinstance(node.op, ByHand) and node.op.closure is None
        if node in self.hubs or node.op is OUTPUT or unfinished:
            return dict.fromkeys(range(len(node.parents)))
        return {position: float(share) for position, share in shares(node, 1.0)}

    def figure(self, node: Value, x: float) -> str:
        """Write a node's data or gradient."""
        return "several" if node in self.hubs else figure(x)

    def name(self, node: Value) -> str:
        """Return the node's label, or else a constant's number, or else a name like `v3`."""
        if node.label != "":
            return printable(node.label)
        return figure(self.data[node]) if kind(node) == "constant" else self._made_up[node]

    @cached_property
    def _made_up(self) -> dict[Value, str]:
        taken = {str(getattr(node, "_label", "")) for node in self.data}

        def unused(prefix: str) -> Iterator[str]:
            return (name for n in count(1) if (name := f"{prefix}{n}") not in taken)

        fresh = {key: unused(prefix) for key, prefix in _PREFIXES.items()}
        names = {} if "out" in taken or not self.results else {self.root: "out"}
        for node in self.data:
            if node not in names and getattr(node, "_label", "") == "" and kind(node) in fresh:
                names[node] = next(fresh[kind(node)])
        return names

    def expression(self, node: Value, numbers: bool = False) -> str:
        """Write what a result computes, from its parents' names or from their numbers."""
        assert node.op is not None
        if node.op is OUTPUT:
            return f"output {node._saved[1]} of {self.name(node.parents[0])}"
        if len(node.parents) <= 6:
            text = formulas.expression(node.op, node._saved[1:] if numbers else self._terms(node))
            if numbers or len(text) <= formulas.LONGEST:
                return printable(text)
        if node.op is ops.DOT:
            return f"dot of {counted(len(node.parents) // 2, 'pair')}"
        return f"{printable(node.op.name)} of {counted(len(node.parents), 'value')}"

    def formula(self, node: Value, position: int) -> str | None:
        """Write the local derivative on one edge, if the op's rule gives a short formula."""
        assert node.op is not None
        numbers_only = isinstance(node.op, (Joint, ByHand)) or node.op is OUTPUT
        if numbers_only or len(node.parents) > formulas.MOST_INPUTS:
            return None
        if node not in self._formulas:
            out = named(self.name(node), node._saved[0])
            self._formulas[node] = formulas.slopes(node.op, out, self._terms(node))
        return self._formulas[node][position]

    def _terms(self, node: Value) -> list[Term | float]:
        pairs = list(zip(node.parents, node._saved[1:], strict=True))
        terms = {p: x if kind(p) == "constant" else named(self.name(p), x) for p, x in pairs}
        return [terms[parent] for parent, _ in pairs]
