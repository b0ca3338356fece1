"""Numbers a tape's nodes, and sees its chains of `+` as sums and dot products.

t = 0 + w0*x0;  u = t + x1*w1;  y = u + b     before
y = dot([w0, w1], [x0, x1]) + b               after
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from engine import ops, tracing
from engine.compiler.passes.graph import SUM, Graph, Kind
from engine.compiler.trace import ESCAPED, Tape, Traced
from engine.storage import Parameter
from engine.value import Constant, Value

SHORT_CHAIN = 32
_LINKS = (ops.ADD, ops.SUB)


@dataclass
class Argument:
    """Some numbers or Values that are passed together, such as one array."""

    nodes: Sequence[int]
    kind: Kind
    is_value: bool


@dataclass
class Simplified:
    """A traced function, with nothing left of the tape."""

    graph: Graph = field(default_factory=Graph)
    arguments: list[Argument] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)  # captured leaves
    parameter_nodes: list[int] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)  # other captured Values: the last argument


Term = tuple[tuple[int, ...], bool]  # a node or two to multiply, and whether to subtract that


def simplify(
    tape: Tape, arguments: list[tuple[list[Any], Kind]], outputs: list[Any], keep_new: bool
) -> Simplified:
    """Turn a tape into a Graph. Leaves made during the trace are constants, unless `keep_new`."""
    return _Simplifier(tape, keep_new).run(arguments, outputs)


class _Simplifier:
    def __init__(self, tape: Tape, keep_new: bool) -> None:
        self.tape, self.keep_new = tape, keep_new
        self.out = Simplified()
        self.graph = self.out.graph
        self.number: dict[Value, int] = {}
        self.uses: Counter[Value] = Counter()
        self.result_nodes: list[int] = []

    def run(self, arguments: list[tuple[list[Any], Kind]], outputs: list[Any]) -> Simplified:
        for stand_ins, kind in arguments:
            nodes = self.graph.leaves(kind, len(stand_ins))
            self.number.update(zip(stand_ins, nodes, strict=True))
            is_value = any(not x.stands_for_number for x in stand_ins[:1])
            self.out.arguments.append(Argument(nodes, kind, is_value))
        live, linked = self._live(outputs)
        any_gradient = any(type(x) is not Constant and not x.stands_for_number for x in outputs)
        for node in live:
            op, inputs = node.op, self._numbers(node._parents)
            if op is ops.COPY or (op is ops.DETACH and not any_gradient):
                self.number[node] = inputs[0]
            elif op is ops.DOT:
                self.number[node] = self._dot(inputs)
            else:
                self.number[node] = self.graph.add(op, inputs)
                if op in _LINKS and not (node in linked and self.uses[node] == 1):
                    self._flatten(node)
        self.out.outputs = list(self._numbers(outputs))
        if self.result_nodes:
            self.out.arguments.append(Argument(self.result_nodes, Kind.SHARED, is_value=True))
        return self.out

    def _live(self, outputs: list[Any]) -> tuple[list[Any], set[Value]]:
        """Return the nodes that matter, in order, and those that a `+` or `-` uses."""
        uses, live, linked = self.uses, [], set()
        uses.update(outputs)
        for node in reversed(self.tape.nodes):
            if node.op is not None and node in uses:
                live.append(node)
                if node.op in _LINKS:
                    linked.update(node._parents)
                if len(node._parents) > 4:
                    uses.update(node._parents)
                    continue
                for parent in node._parents:
                    uses[parent] = uses.get(parent, 0) + 1
        return live[::-1], linked

    def _numbers(self, nodes: Sequence[Any]) -> tuple[int, ...]:
        numbers: Any = tuple(map(self.number.get, nodes))
        if None in numbers:
            self._capture([x for x, known in zip(nodes, numbers, strict=True) if known is None])
            numbers = tuple(map(self.number.get, nodes))
        return numbers  # type: ignore[no-any-return]

    def _capture(self, strangers: list[Any]) -> None:
        """Number Values that the tape did not make."""
        strangers, leaves = list(dict.fromkeys(strangers)), []
        if len(strangers) > 2 and set(map(type, strangers)) == {Parameter}:
            strangers, leaves = [], strangers  # a row of weights, with no loop in Python
        for x in strangers:
            kind = type(x)
            if kind is Parameter:
                leaves.append(x)
            elif isinstance(x, Traced):
                raise tracing.refusal(ESCAPED)
            elif kind is Constant or (x._born > self.tape.started and not self.keep_new):
                self.number[x] = self.graph.constant(x._data)
            elif kind is Value and x.op is None:
                leaves.append(x)
            else:
                (self.number[x],) = self.graph.leaves(Kind.SHARED, 1)
                self.out.results.append(x)
                self.result_nodes.append(self.number[x])
        if leaves:
            nodes = self.graph.leaves(Kind.PARAMETER, len(leaves))
            self.number.update(zip(leaves, nodes, strict=True))
            self.out.parameters += leaves
            self.out.parameter_nodes += nodes

    def _flatten(self, root: Any) -> None:
        """Replace the chain that ends in `root` by reductions, if its terms repeat a pattern."""
        addends, stack = [], [(root, False)]
        while stack:
            node, negative = stack.pop()
            if node is root or self._is_own(node, _LINKS):
                left, right = node._parents
                stack += [(right, negative ^ (node.op is ops.SUB)), (left, negative)]
            elif self._is_own(node, (ops.NEG,)):
                addends.append((node._parents[0], not negative))
            else:
                addends.append((node, negative))
        # Python's `sum` starts from 0, which marks a loop however short it is this time.
        from_zero = self.graph.constants.get(self.number[addends[0][0]]) == 0
        if from_zero:
            del addends[0]
        elif len(addends) < 3:
            return
        nodes = [self.number[node] for node, _ in addends]
        varied = len(self.graph.families(nodes)) > max(2, len(nodes) // 2)
        if varied or (len(nodes) < 4 and not from_zero):
            products = sum(self.graph.op[node] is ops.MUL for node in nodes)
            if 3 <= len(nodes) <= SHORT_CHAIN and products >= 2 and not from_zero:
                self.number[root] = self._soonest_first(nodes, [sign for _, sign in addends])
            return
        terms = []
        for (addend, negative), node in zip(addends, nodes, strict=True):
            product = self._is_own(addend, (ops.MUL,)) and self.graph.op[node] is ops.MUL
            terms.append((self.graph.inputs[node] if product else (node,), negative))
        if from_zero and all(negative for _, negative in terms):  # at 0, 0 - x is not -x
            total = self._total([(factors, False) for factors, _ in terms])
            self.number[root] = self.graph.add(ops.SUB, (self.graph.constant(0.0), total))
        else:
            self.number[root] = self._total(terms)

    def _soonest_first(self, nodes: list[int], signs: list[bool]) -> int:
        """Add up terms in the order in which they are ready, so the last waits for no other."""
        graph = self.graph
        parts = sorted(
            zip(signs, nodes, strict=True), key=lambda p: graph.depths[graph.family[p[1]]]
        )
        return self._signed_sum(parts)

    def _signed_sum(self, parts: list[tuple[bool, int]]) -> int:
        (negative, total), *rest = parts
        total = self.graph.add(ops.NEG, (total,)) if negative else total
        for negative, part in rest:
            total = self.graph.add(ops.SUB if negative else ops.ADD, (total, part))
        return total

    def _is_own(self, node: Any, kinds: Sequence[Any]) -> bool:
        """Say whether the tape made `node` by one of these ops, for a single use."""
        return node.op in kinds and self.uses[node] == 1 and isinstance(node, Traced)

    def _dot(self, inputs: tuple[int, ...]) -> int:
        half = len(inputs) // 2
        sides = inputs[:half], inputs[half:]
        left, right = ({self.graph.kinds[f] for f in self.graph.families(side)} for side in sides)
        if len(left) > 1 or len(right) > 1:
            return self._total([(pair, False) for pair in zip(*sides, strict=True)])
        return self.graph.add(ops.DOT, sides[1] + sides[0] if min(left) > min(right) else inputs)

    def _total(self, terms: list[Term]) -> int:
        """Add up terms, with one reduction for those of each sign and kind."""
        graph = self.graph
        groups: dict[tuple[bool, tuple[Kind, ...]], list[Sequence[int]]] = {}
        for factors, negative in terms:
            kinds = tuple(map(graph.kind, factors))
            if kinds[0] > kinds[-1]:
                factors, kinds = factors[::-1], kinds[::-1]
            groups.setdefault((negative, kinds), []).append(factors)
        # A lone term is still a sum if its like are summed with the other sign.
        plain = [graph.family[group[0][0]] for group in groups.values() if len(group[0]) == 1]
        parts = []
        for (negative, kinds), group in groups.items():
            inputs = tuple(node for side in zip(*group, strict=True) for node in side)
            if len(inputs) == 1 and len(groups) > 1 and plain.count(graph.family[inputs[0]]) == 1:
                part = inputs[0]
            else:
                part = graph.add(ops.DOT if len(kinds) == 2 else SUM, inputs)
            parts.append((negative, part))
        return self._signed_sum(sorted(parts, key=lambda part: part[0]))
