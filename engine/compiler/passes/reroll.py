"""Finds the loops again: each large family of a Graph becomes one statement of a Program.

a0 = h0 + b0;  a1 = h1 + b1;  ...  a127 = h127 + b127     before
a[0:128] = h[0:128] + b[0:128]                            after

Small families stay scalar. Parameters get their slots in the order in which the loops read them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

import numpy as np

from engine import ops
from engine.compiler.passes.divide import Job, Total
from engine.compiler.passes.graph import REDUCTIONS, Kind, Nonlinear
from engine.compiler.passes.products import Block
from engine.compiler.passes.program import (
    ALIGNMENT,
    NOBODY,
    Given,
    Operand,
    Product,
    Program,
    Slots,
    Take,
    row_pitch,
    single,
    varies,
)
from engine.compiler.passes.simplify import Simplified
from engine.op import Op


@dataclass
class Rolled:
    """A Program, with the slots that it shares with the outside."""

    program: Program
    arguments: list[Given | None]  # None for an empty one
    parameters: list[Given]
    outputs: Slots


def reroll(traced: Simplified, batched: bool, jobs: list[Job]) -> Rolled:
    """Build the Program for one call or, if `batched`, for a batch of rows."""
    return _Roller(traced, batched).run(jobs)


class _Roller:
    def __init__(self, traced: Simplified, batched: bool) -> None:
        self.traced, self.graph, self.batched = traced, traced.graph, batched
        self.program = Program()
        self.parameters: list[Given] = []
        self.products: dict[Block, Slots] = {}
        self.columns: dict[tuple[int, ...], Given] = {}
        count = len(self.graph.op)
        self.slot = np.full(count, -1)
        self.family = np.array(self.graph.family, dtype=np.int64)
        self.contents = np.zeros(count)  # a constant's number, or which parameter it is
        self.contents[list(self.graph.constants)] = list(self.graph.constants.values())
        self.contents[traced.parameter_nodes] = np.arange(len(traced.parameter_nodes))

    def run(self, jobs: list[Job]) -> Rolled:
        arguments: list[Given | None] = []
        for argument in self.traced.arguments:
            given = None
            if argument.nodes:
                varying = self.batched and argument.kind is Kind.ROW
                given = self.program.given("argument", len(argument.nodes), varying)
                self.slot[argument.nodes] = given.slots
            arguments.append(given)
        self._place_parameters(jobs)
        for thread, item in jobs:
            self.program.thread = thread
            if isinstance(item, Block):
                self._product(item)
            elif isinstance(item, Total):
                terms = [single(self.products[part].ravel()[item.share]) for part in item.parts]
                total = reduce(partial(self.program.map, ops.ADD), terms)
                self.slot[item.parts[0].out.ravel()[item.share]] = total
            elif isinstance(item, list):
                self._loop(item)
            else:
                op, inputs = self.graph.op[item], tuple(map(self._one, self.graph.inputs[item]))
                if type(op) is Op and op not in REDUCTIONS:
                    self.slot[item] = self.program.scalar(op, inputs)
                else:
                    self.slot[item] = self._spelled_out(item, list(inputs))
        self.program.thread = NOBODY
        outputs = self._slots(np.array(self.traced.outputs, dtype=np.int64))
        return Rolled(self.program, arguments, self.parameters, outputs)

    def _place_parameters(self, jobs: list[Job]) -> None:
        blocks = [(thread, item) for thread, item in jobs if isinstance(item, Block)]
        for thread, block in sorted(blocks, key=lambda job: -job[1].right.size):
            self.program.thread = thread
            for nodes in (block.right, block.left):
                if self._are_unplaced(nodes).all() and _are_distinct(nodes):
                    self._place(nodes)
        for thread, item in jobs:
            self.program.thread = thread
            if isinstance(item, list):
                for nodes in self._columns(item):
                    self._place_any(nodes)
        self.program.thread = NOBODY
        self._place_any(np.array(self.traced.parameter_nodes, dtype=np.int64))

    def _are_unplaced(self, nodes: Slots) -> Slots:
        return (self.family[nodes] == Kind.PARAMETER) & (self.slot[nodes] < 0)  # type: ignore[no-any-return]

    def _place_any(self, nodes: Slots) -> None:
        nodes = nodes[self._are_unplaced(nodes)]
        if nodes.size:
            self._place(nodes[np.sort(np.unique(nodes, return_index=True)[1])])

    def _place(self, nodes: Slots) -> Slots:
        """Give parameters or constants new slots. Each row of a matrix starts on a whole vector."""
        grid = np.atleast_2d(nodes)
        rows, pitch = grid.shape
        if rows > 1 and pitch > ALIGNMENT // 2:
            pitch = row_pitch(pitch)
        places = np.arange(rows)[:, None] * pitch + np.arange(grid.shape[1])
        if self.family[grid.flat[0]] == Kind.CONSTANT:
            given = Given("constant", places, self.contents[grid])
            self.program.add(given, rows * pitch, False)
        else:
            given = Given("parameter", places, self.contents[grid].astype(np.int64))
            self.parameters.append(self.program.add(given, rows * pitch, False))
            self.slot[grid] = given.start + places
        slots: Slots = given.start + places
        return slots.reshape(nodes.shape)

    def _columns(self, members: list[int]) -> list[Slots]:
        """Return a loop's inputs as the arrays that it reads."""
        op = self.graph.op[members[0]]
        inputs = [self.graph.inputs[node] for node in members]
        if self.graph.is_elementwise(members):
            return list(np.array(inputs).T)
        if op is ops.TAKE:
            table = dict.fromkeys(nodes[1:] for nodes in inputs)
            return [np.array([nodes[0] for nodes in inputs]), np.array(list(table))]
        if op is ops.DOT:
            halves = [(nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) for nodes in inputs]
            return [np.fromiter(chain(*side), np.int64) for side in zip(*halves, strict=True)]
        return [np.fromiter(chain(*inputs), np.int64)]

    def _slots(self, nodes: Slots) -> Slots:
        slots = self.slot[nodes]
        constant = slots < 0
        if constant.any():
            if constant.all():
                return self._place(nodes)
            slots[constant] = self._place(nodes[constant])
        return slots

    def _operand(self, nodes: Slots) -> Operand:
        node = single(nodes)
        return self._one(node) if type(node) is int else self.program.level(self._slots(nodes))

    def _one(self, node: int) -> Operand:
        slot = self.slot.item(node)
        return slot if slot >= 0 else self.graph.constants[node]

    def _product(self, block: Block) -> None:
        left, right = self._own_columns(self._slots(block.left)), self._slots(block.right)
        places = np.arange(block.out.size).reshape(block.out.shape)
        product = Product(left, right, places)
        self.program.add(product, places.size, varies(left), [left, right])
        self.slot[block.out] = self.products[block] = product.start + places

    def _own_columns(self, left: Slots) -> Slots:
        """Give this thread its own copy of a factor that is a stretch of a row's argument."""
        program, first, count = self.program, left.item(0), left.size
        owner = program.owner(first)
        fits = isinstance(owner, Given) and first + count <= owner.start + owner.size
        if not (fits and owner.varies and len(left) == 1 and count >= ALIGNMENT):
            return left
        if (np.diff(left) != 1).any():
            return left
        key = first, count, program.thread
        if key not in self.columns:
            self.columns[key] = program.given("columns", count, True, first)
        return self.columns[key].slots[None]

    def _loop(self, members: list[int]) -> None:
        op, columns = self.graph.op[members[0]], self._columns(members)
        program = self.program
        if self.graph.is_elementwise(members):
            out = self._spelled_out(members[0], list(map(self._operand, columns)))
        elif op is ops.TAKE:
            index, table = self._slots(columns[0]), program.level(self._slots(columns[1]))
            numbers: dict[tuple[int, ...], int] = {}
            picks = [numbers.setdefault(self.graph.inputs[m][1:], len(numbers)) for m in members]
            take = Take(index, table, np.array(picks))
            out = program.add(
                take, len(members), varies(index) or varies(table), [index, table]
            ).out
        else:
            lengths = np.array([len(self.graph.inputs[node]) for node in members]) // len(columns)
            if len(members) == 1:  # any order will do, so take that of memory
                order = np.argsort(self.slot[columns[0]], kind="stable")
                columns = [column[order] for column in columns]
            if op is ops.DOT:
                terms = program.map(ops.MUL, *map(self._operand, columns))
                terms = program.spread(terms, len(columns[0]))
            else:
                terms = self._slots(columns[0])
            out = program.reduce(terms, lengths, peak=op is ops.PEAK)
        self.slot[members] = out

    def _spelled_out(self, node: int, inputs: list[Operand]) -> Operand:
        """Apply a node's op to operands, writing a reduction as a chain."""
        op, emit = self.graph.op[node], self.program.map
        assert op is not None
        if op not in REDUCTIONS:
            return emit(op, *inputs, varying=self.batched and isinstance(op, Nonlinear))
        if op is ops.PEAK:
            return emit(ops.DETACH, reduce(lambda x, y: emit(ops.MAXIMUM, x, y), inputs))
        if op is ops.DOT:
            pairs = zip(inputs, inputs[len(inputs) // 2 :], strict=False)
            inputs = [emit(ops.MUL, x, y) for x, y in pairs]
        return reduce(lambda x, y: emit(ops.ADD, x, y), inputs, 0.0)


def _are_distinct(nodes: Slots) -> bool:
    return bool(np.bincount(nodes.ravel()).max() == 1)
