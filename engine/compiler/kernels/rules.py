"""Lowers an optimizer's scalar rule to code that updates a vector of weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from engine.compiler.kernels import native
from engine.compiler.kernels.builder import F64, Register, Source, Type
from engine.compiler.kernels.call import Call, Kernel
from engine.compiler.kernels.instructions import as_number, instruction
from engine.compiler.passes.graph import Kind
from engine.compiler.passes.simplify import Simplified


class RuleCode:
    """A traced rule. Two with the same ops are equal, and so share their kernels."""

    def __init__(self, traced: Simplified) -> None:
        self.traced, graph = traced, traced.graph
        constants = tuple((node, x.hex()) for node, x in graph.constants.items())
        self._key = (*graph.op, *graph.inputs, constants, *traced.outputs)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RuleCode) and self._key == other._key

    def __call__(self, k: Kernel, type: Type) -> Callable[[Register, Register], None]:
        """Return what updates the weights at an offset by their gradients.

        It reads these arguments: the cell of the rate and step, an origin, weights and state.
        """
        graph, outputs = self.traced.graph, self.traced.outputs
        weight, slope, *state, rate, step = (x.nodes[0] for x in self.traced.arguments)
        cell, origin = k.cell(k.argument()), k.origin()
        arrays = {node: origin.at(type, k.argument()) for node in (weight, *state)}
        known: dict[int, Any] = {
            **graph.constants,
            rate: cell.load(F64),
            step: cell.at(F64, 1).load(F64),
        }
        nodes = sorted(node for family in graph.live_families(outputs) for node in family)

        def compute(kind: Kind, type: Type) -> None:
            for node in nodes:
                if graph.kind(node) is kind:
                    op = graph.op[node]
                    assert op is not None
                    known[node] = instruction(k, type, op, [known[x] for x in graph.inputs[node]])

        def update(offset: Register, gradient: Register) -> None:
            here = {node: array.at(type, offset) for node, array in arrays.items()}
            known.update({node: pointer.load(type) for node, pointer in here.items()})
            known[slope] = gradient
            compute(Kind.ROW, type)
            for pointer, node in zip(here.values(), outputs, strict=True):
                pointer.store(as_number(k.constant(type, 0).like(known[node]), type))

        compute(Kind.SHARED, F64)  # once, and in full precision: 1 - 0.999**step needs it
        for node, x in known.items():
            if isinstance(x, Register):
                known[node] = as_number(x, F64).to(type).spread(type.lanes)
        return update

    def calls(
        self, real: Type, outside: bool, cell: int, count: int, starts: Sequence[int]
    ) -> list[Call]:
        """Update `count` weights and not one more. `starts`: gradients, weights and state."""
        lanes = native.host().lanes(real.size)
        whole, calls = count - count % lanes, []
        for first, size, width in ((0, whole, lanes), (whole, count - whole, 1)):
            if size:
                gradients, *arrays = (start + first for start in starts)
                arguments = [size, outside, gradients, cell, outside, *arrays]
                calls.append(Call(_loop(self, real.times(width)), arguments))
        return calls


@lru_cache(maxsize=64)
def _loop(rule: RuleCode, type: Type) -> Source:
    k = Kernel()
    count, gradients = k.argument(), k.origin().at(type, k.argument())
    update = rule(k, type)
    with k.loop(count, type.lanes) as i:
        update(i, gradients.at(type, i).load(type))
    return k.finish()
