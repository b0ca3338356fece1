"""The trace as numbered nodes, with equal nodes shared and nodes of one shape in one family.

a = x0 * w0;  b = w1 * x1;  c = w0 * x0     before
a = w0 * x0;  b = w1 * x1                   after: c is a, and a and b are one family

Members of a family apply one op to inputs from the same families. So none depends on another,
and one loop can compute them all.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

from engine import ops
from engine.op import Op

SUM = Op("sum", "sum", lambda *xs: sum(xs), lambda g, out, *xs: (g,) * len(xs))
# Fusing one of its two like products into it would make a*a - b*b nonzero where a equals b.
DIFFERENCE = replace(ops.SUB)
# A product that is computed twice must round alike, so neither copy may fuse with a sum.
ROUNDED_PRODUCT = replace(ops.MUL)
REDUCTIONS = (SUM, ops.PEAK, ops.DOT)
_IRREGULAR = {*REDUCTIONS, ops.POWER, ops.TAKE}  # whose shape is not just their inputs' families
_PRODUCTS = (ops.MUL, ops.POWER)
SHORT_SUM = 4
LEAST_LOOP = 12  # a smaller family runs faster in registers


class Nonlinear(Op):
    """A primitive whose rule is not linear in its gradient, so no two uses may share a node."""


class Kind(IntEnum):
    """How often a node changes. Each kind of leaf is also the family with that number."""

    CONSTANT = 0
    PARAMETER = 1
    SHARED = 2  # from call to call, but not from row to row
    ROW = 3


class Graph:
    """Nodes are numbers from 0 up, each after its inputs."""

    def __init__(self) -> None:
        self.op: list[Op | None] = []
        self.inputs: list[tuple[int, ...]] = []
        self.family: list[int] = []
        self.kinds: list[Kind] = list(Kind)  # by family
        self.depths = [0] * len(Kind)  # by family: the longest chain of ops that leads to it
        self._firsts = [0] * len(Kind)  # by family: its first member, which `_nodes` leaves out
        self.constants: dict[int, float] = {}
        # By op, so that the keys hold only ints and the cycle collector can ignore them.
        self._nodes: dict[Op | None, dict[Hashable, int]] = defaultdict(dict)
        self._families: dict[Op, dict[Hashable, int]] = defaultdict(dict)

    def kind(self, node: int) -> Kind:
        """Return how often a node changes."""
        return self.kinds[self.family[node]]

    def leaves(self, kind: Kind, count: int) -> range:
        """Add nodes that are given rather than computed."""
        first = len(self.op)
        self.op += [None] * count
        self.inputs += [()] * count
        self.family += [kind.value] * count
        return range(first, first + count)

    def constant(self, x: float) -> int:
        """Return the node for a number."""
        key, known = x.hex(), self._nodes[None]  # hex tells 0.0 from -0.0
        if key not in known:
            (known[key],) = self.leaves(Kind.CONSTANT, 1)
            self.constants[known[key]] = x
        return known[key]

    def add(self, op: Op, inputs: tuple[int, ...]) -> int:
        """Return the node for `op` of `inputs`, which may exist already."""
        family = self.family
        if op is ops.ADD or op is ops.MUL:
            x, y = inputs
            if (family[x], x) > (family[y], y):
                inputs = (y, x)
        elif op is ops.SUB:
            x, y = inputs
            products = self.op[x] in _PRODUCTS and self.op[y] in _PRODUCTS
            if products and self.depths[family[x]] == self.depths[family[y]]:
                op = DIFFERENCE
        elif op is ops.WHERE and inputs[0] in self.constants:
            return inputs[1] if self.constants[inputs[0]] else inputs[2]
        elif op is ops.POWER and self.constants[inputs[1]] == 1:
            return inputs[0]
        node, new = len(family), len(self.kinds)
        families, shape = self._families[op], self._shape(op, inputs)
        number = families.setdefault(shape, new)
        if number == new:
            kind, depth = Kind.CONSTANT, 0
            for source in shape if op not in _IRREGULAR else self.families(inputs):
                if self.kinds[source] > kind:
                    kind = self.kinds[source]
                if self.depths[source] > depth:
                    depth = self.depths[source]
            if not kind:
                del families[shape]
                return self.constant(float(op.forward(*map(self.constants.__getitem__, inputs))))
            self.kinds.append(Kind.ROW if type(op) is Nonlinear else max(kind, Kind.SHARED))
            self.depths.append(depth + 1)
            self._firsts.append(node)
        elif self.inputs[first := self._firsts[number]] == inputs:
            return first
        elif (known := self._nodes[op].setdefault(inputs, node)) != node:
            return known
        self.op.append(op)
        self.inputs.append(inputs)
        family.append(number)
        return node

    def families(self, nodes: Sequence[int]) -> frozenset[int]:
        """Return the families that some nodes belong to."""
        return frozenset(map(self.family.__getitem__, nodes))

    def is_elementwise(self, members: Sequence[int]) -> bool:
        """Say whether a loop can spell out each member's inputs, as it can those of a short sum."""
        op, count = self.op[members[0]], len(self.inputs[members[0]])
        if op not in REDUCTIONS:
            return op is not ops.TAKE
        short = count <= SHORT_SUM * (1 + (op is ops.DOT))
        return short and all(len(self.inputs[node]) == count for node in members)

    def _shape(self, op: Op, inputs: tuple[int, ...]) -> Any:
        if op not in _IRREGULAR:
            return tuple(map(self.family.__getitem__, inputs))
        if op is ops.POWER:
            return self.family[inputs[0]], inputs[1]
        if op is ops.DOT:
            half = len(inputs) // 2
            return self.families(inputs[:half]), self.families(inputs[half:])
        if op is ops.TAKE:
            return self.family[inputs[0]], self.families(inputs[1:]), len(inputs)
        return self.families(inputs)  # whatever its length, so that ragged sums stay together

    def live_families(self, outputs: Sequence[int]) -> list[list[int]]:
        """List the members that `outputs` need of each computed family, inputs' families first."""
        live = set(outputs)
        members: dict[int, list[int]] = {}
        for node in range(len(self.op) - 1, -1, -1):
            if self.inputs[node] and node in live:
                live.update(self.inputs[node])
                members.setdefault(self.family[node], []).append(node)
        return [members[family][::-1] for family in sorted(members)]
