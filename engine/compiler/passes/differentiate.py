"""Appends a Program's backward pass to it, a whole loop at a time.

y[0:n] = tanh(x[0:n])                        before
dx[0:n] = dy[0:n] * (1 - y[0:n] * y[0:n])    appended, by the rule in the op table

Only the structural statements have transposes of their own. Beside each gradient goes a mask of
where it exists, since a branch that was not taken sends back nothing, not even a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from engine import ops, tracing
from engine.arithmetic import Arithmetic
from engine.compiler.passes.program import (
    ROWS,
    Given,
    Map,
    Operand,
    Product,
    Program,
    Put,
    Reduce,
    Slots,
    Statement,
    Take,
    is_all_of,
    single,
    varies,
)
from engine.op import BUILT_IN, Op
from engine.value import Value


class Loop(Arithmetic):
    """An operand that rules can compute with: each op on it adds a statement."""

    __slots__ = ("operand", "program")

    def __init__(self, program: Program, operand: Operand) -> None:
        self.program, self.operand = program, operand

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Add the statement for `op` of `inputs`."""
        if op is ops.PEAK:
            return reduce(ops.MAXIMUM, inputs)
        if op in (ops.DOT, ops.LOGSUMEXP) or BUILT_IN.get(op.name) is not op:
            return op.forward(*inputs)
        if op is ops.TAKE or any(isinstance(x, Value) for x in inputs):
            raise TypeError("it uses take, or a Value that is not one of its inputs")
        return Loop(self.program, self.program.map(op, *map(_operand, inputs)))

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value. Write where(x > 0, a, b) instead")

    __and__, __or__ = (lambda x, y: ops.AND(x, y)), (lambda x, y: ops.OR(x, y))


def _operand(x: Any) -> Operand:
    return x.operand if isinstance(x, Loop) else float(x)


@dataclass
class Flow:
    """Gradients on their way to some slots. They are zero where the mask is; None is no mask."""

    target: Operand
    gradient: Operand
    mask: Operand | None = None


def differentiate(program: Program, seeds: Flow, wanted: Sequence[Given]) -> list[Operand]:
    """Return the gradient of each of `wanted`, given the gradients of the outputs."""
    sweep = _Sweep(program, wanted)
    forward = list(program.statements)
    for part in (seeds.target < ROWS, seeds.target >= ROWS):
        if part.any():
            sweep.send(Flow(seeds.target[part], seeds.gradient[part], _pick(seeds.mask, part)))
    for statement in reversed(forward):
        if statement in sweep.arrivals and not isinstance(statement, Given):
            sweep.transpose(statement, *sweep.collect(statement))
    return [sweep.collect(given)[0] if given in sweep.arrivals else 0.0 for given in wanted]


def _pick(operand: Operand, index: Any) -> Operand:
    return operand[index] if type(operand) is np.ndarray else operand


class _Sweep:
    def __init__(self, program: Program, wanted: Sequence[Given]) -> None:
        self.program = program
        self.arrivals: dict[Statement, dict[Any, Flow]] = {}
        self.active: set[Statement] = set(wanted)
        for s in program.statements:
            flat = s.op.rule is ops.no_gradient if isinstance(s, Map) else getattr(s, "peak", False)
            if not flat and not self.active.isdisjoint(s.needs):
                self.active.add(s)

    def is_active(self, operand: Operand) -> bool:
        return not self.active.isdisjoint(self.program.owners([operand]))

    def send(self, flow: Flow) -> None:
        """Hand gradients to the statements that fill their targets."""
        program, target = self.program, single(flow.target)
        if type(target) is np.ndarray:
            for owner, part in program.by_owner(target):
                if owner in self.active:
                    piece = Flow(target[part], _pick(flow.gradient, part), _pick(flow.mask, part))
                    if owner.size == 1:
                        self.send(piece)
                    else:
                        self.arrivals.setdefault(owner, {})[id(piece)] = piece
            return
        if program.owner(target) not in self.active:
            return
        count = np.size(flow.target)
        gradient, mask = (self._total(x, count) for x in (flow.gradient, flow.mask))
        # A running total for each scalar keeps straight-line code from hoarding its terms.
        arrivals = self.arrivals.setdefault(program.owner(target), {})
        key = (target, varies(gradient))
        if key in arrivals:
            old = arrivals[key]
            gradient = program.map(ops.ADD, old.gradient, gradient)
            mask = None if mask is None or old.mask is None else program.map(ops.OR, old.mask, mask)
        arrivals[key] = Flow(target, gradient, mask)

    def _total(self, operand: Operand, count: int) -> Operand:
        if operand is None or count == 1:
            return single(operand)
        return self.program.total(self.program.spread(operand, count))

    def collect(self, statement: Statement) -> tuple[Operand, Operand | None]:
        """Return a statement's whole gradient, and where it has one."""
        self.program.thread = statement.thread
        flows = list(self.arrivals.pop(statement).values())
        gradient = self._sum(statement, flows)
        if isinstance(statement, Given):
            return gradient, None
        certain = [flow.target for flow in flows if flow.mask is None]
        if certain and statement.size == 1:
            return gradient, None
        covered = np.zeros(statement.size, bool)
        for target in certain:
            covered[target - statement.start] = True
        if covered.all():
            return gradient, None
        masks = [Flow(flow.target, 1.0 if flow.mask is None else flow.mask) for flow in flows]
        return gradient, self._sum(statement, masks)

    def _sum(self, statement: Statement, flows: list[Flow]) -> Operand:
        program, parts = self.program, []
        for by_row in (False, True):
            whole, scattered = [], []
            for flow in flows:
                if varies(flow.gradient) == by_row:
                    if is_all_of(flow.target, statement):
                        whole.append(flow.gradient)
                    else:
                        scattered.append(flow)
            if scattered:
                whole.append(self._unscatter(statement, scattered))
            if whole:
                part = reduce(lambda x, y: program.map(ops.ADD, x, y), whole)
                parts.append(program.across(part) if by_row and not statement.varies else part)
        return reduce(lambda x, y: program.map(ops.ADD, x, y), parts)

    def _unscatter(self, statement: Statement, flows: list[Flow]) -> Operand:
        """Sort terms by their target, so that adding them up is a sum of runs."""
        targets = np.concatenate([np.atleast_1d(flow.target) for flow in flows]) - statement.start
        terms = np.concatenate([self.program.spread(f.gradient, np.size(f.target)) for f in flows])
        terms = terms[np.argsort(targets, kind="stable")]
        lengths = np.bincount(targets, minlength=statement.size)
        return single(terms) if (lengths == 1).all() else self.program.reduce(terms, lengths)

    def transpose(self, statement: Statement, g: Operand, mask: Operand | None) -> None:
        """Send a statement's gradient on to its operands."""
        if statement.varies:
            g = self.program.varying(g)
        if isinstance(statement, Map):
            self._map(statement, g, mask)
        elif isinstance(statement, Reduce):
            run = np.repeat(np.arange(statement.size), statement.lengths)
            self.send(Flow(statement.terms, _pick(g, run), _pick(mask, run)))
        elif isinstance(statement, Product):
            self._product(statement, g, mask)
        elif isinstance(statement, Take):
            hits = self._put(statement, 1.0 if mask is None else mask)
            self.send(Flow(statement.table.ravel(), self._put(statement, g), hits))

    def _map(self, statement: Map, g: Operand, mask: Operand | None) -> None:
        program, op = self.program, statement.op
        inputs = [x if type(x) is float else Loop(program, x) for x in statement.operands]
        try:
            shares = op.contributions(Loop(program, g), Loop(program, statement.out), *inputs)
            shares = [share if share is None else _operand(share) for share in shares]
        except (TypeError, AttributeError) as error:
            problem = f"uses the primitive {op.name!r}, whose rule cannot be compiled: {error}"
            raise tracing.refusal(problem) from error
        gates = op.gate(*inputs) if op.gate else [True] * len(inputs)
        for target, share, gate in zip(statement.operands, shares, gates, strict=True):
            if share is None or type(target) is float:
                continue
            reached = mask
            if gate is not True:
                gate = _operand(gate)
                reached = gate if mask is None else program.map(ops.AND, mask, gate)
            if reached is not None and (share is not g or reached is not mask):
                share = program.map(ops.WHERE, reached, share, 0.0)
            if statement.varies:
                share = program.varying(share)
            if statement.size > 1:
                target = program.spread(target, statement.size)
            self.send(Flow(target, share, reached))

    def _put(self, take: Take, terms: Operand) -> Operand:
        terms = self.program.spread(terms, take.size)
        put = Put(take, terms)
        return self.program.add(put, take.table.size, varies(take.table), [take.index, terms]).out

    def _product(self, product: Product, g: Operand, mask: Operand | None) -> None:
        program, alarm = self.program, 0
        g = program.spread(g, product.size)[product.places]
        if mask is not None:
            # A masked term is zero times a factor. That matters only if the factor is not finite,
            # and then neither was the forward result.
            finite = abs(Loop(program, product.out)) < math.inf
            harmful = ops.AND(finite == 0, Loop(program, mask) == 0).operand
            alarm = self._total(harmful, product.size)
            alarm = program.across(alarm) if product.varies else alarm
            mask = program.varying(mask) if product.varies else mask
            mask = program.spread(mask, product.size)[product.places]
        self._factor(product.left, g, product.right.T, mask, alarm)
        self._factor(product.right.T, g.T, product.left, None if mask is None else mask.T, alarm)

    def _factor(self, target: Slots, g: Slots, other: Slots, mask: Any, alarm: int) -> None:
        """Send `g @ other` to a factor, laid out as the factor is if that saves a copy."""
        if not self.is_active(target):
            return
        program, owner = self.program, self.program.owner(int(target.flat[0]))
        places, size = target - owner.start, owner.size
        used = owner.places.size if isinstance(owner, Given) else size
        inside = target.size == used and places.min() >= 0 and places.max() < size
        if inside and np.bincount(places.ravel()).max() == 1:
            flow_target = owner.slots
        else:
            places, size = np.arange(target.size).reshape(target.shape), target.size
            flow_target = target.ravel()
        product = Product(g, other, places, mask, alarm)
        reads = [g, other] if mask is None else [g, other, mask, alarm]
        program.add(product, size, varies(target), reads)
        reached = None
        if mask is not None:
            any_in_row = program.reduce(mask.ravel(), np.full(len(mask), mask.shape[1]))
            row_of = np.zeros(size, np.int64)
            row_of[places] = np.arange(len(mask))[:, None]
            reached = _pick(any_in_row, row_of)
        self.send(Flow(flow_target, product.out, reached))
