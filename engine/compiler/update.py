"""Compiles an optimizer's scalar rule into a loop over weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from engine import ops, tracing
from engine.compiler.arguments import NUMBER
from engine.compiler.jit import Jit
from engine.compiler.kernels import native, threads
from engine.compiler.kernels.builder import F64, Register, Source, Type
from engine.compiler.kernels.call import Call, Kernel, Linked, sequence
from engine.compiler.kernels.instructions import as_number, instruction
from engine.compiler.kernels.layout import LEAST_JOB, cut, real_type
from engine.compiler.passes.graph import Kind
from engine.compiler.passes.program import round_up
from engine.compiler.traces import Trace
from engine.leaves import Leaves
from engine.storage import aligned_zeros
from engine.value import Value

Rule = Callable[..., Any]


def rule_kernel(trace: Trace, type: Type) -> Source:
    """Arguments: the cell of the rate and step, a count, then weights, gradients and state."""
    k, graph = Kernel(), trace.traced.graph
    *arrays, rate, step = (argument.nodes[0] for argument in trace.traced.arguments)
    cell, count, origin = k.cell(k.argument()), k.argument(), k.origin()
    pointers = [origin.at(type, k.argument()) for _ in arrays]
    known: dict[int, Any] = {
        **graph.constants,
        rate: cell.load(F64),
        step: cell.at(F64, 1).load(F64),
    }
    nodes = sorted(node for family in graph.live_families(trace.traced.outputs) for node in family)

    def compute(kind: Kind, type: Type) -> None:
        for node in nodes:
            if graph.kind(node) is kind:
                op = graph.op[node]
                assert op is not None
                known[node] = instruction(k, type, op, [known[x] for x in graph.inputs[node]])

    compute(Kind.SHARED, F64)  # once, and in full precision: 1 - 0.999**step needs it
    for node, x in known.items():
        if isinstance(x, Register):
            known[node] = as_number(x, F64).to(type).spread(type.lanes)
    with k.loop(count, type.lanes) as i:
        here = [pointer.at(type, i) for pointer in pointers]
        known.update((node, pointer.load(type)) for node, pointer in zip(arrays, here, strict=True))
        compute(Kind.ROW, type)
        for pointer, node in zip([here[0], *here[2:]], trace.traced.outputs, strict=True):
            pointer.store(as_number(k.constant(type, 0).like(known[node]), type))
    return k.finish()


def rule_calls(
    trace: Trace, real: Type, outside: bool, cell: int, count: int, starts: Sequence[int]
) -> list[Call]:
    """Return the calls that apply a rule to `count` weights, and to not one more."""
    lanes = native.host().vector_bytes // real.size
    whole, calls = count - count % lanes, []
    for first, size, width in ((0, whole, lanes), (whole, count - whole, 1)):
        if size:
            source = trace.plan(rule_kernel, real.times(width))
            calls.append(Call(source, [cell, size, outside, *(start + first for start in starts)]))
    return calls


class Update:
    """Applies `rule(weight, gradient, lr, step, *state)` to each of some leaves.

    The rule is scalar code that returns the new weight, followed by the new state if it has any.
    `step` counts from 1, and `states` numbers for each leaf start at 0.
    """

    def __init__(self, rule: Rule, leaves: Iterable[Value], states: int = 0) -> None:
        self.rule, self.leaves = rule, Leaves(leaves)
        self.places = self.leaves.places
        self.steps = 0
        self.state = [  # for each run of leaves
            [aligned_zeros(run.data.size, run.data.dtype) for _ in range(states)]
            for run in self.places.runs
        ]
        self.states = states
        self._linked: tuple[Trace, int, Linked] | None = None

    @cached_property
    def _compiled(self) -> Jit:
        rule = self.rule
        return Jit(
            lambda weight, gradient, *state, lr, step: rule(weight, gradient, lr, step, *state)
        )

    def trace(self) -> Trace:
        """Return the rule's trace, which is made again if anything that it read has changed."""
        trace: Trace = self._compiled.settled(
            (NUMBER,) * (2 + self.states), {"lr": 0.0, "step": 0.0}, []
        )
        if trace.outputs.is_value.size != 1 + self.states:
            raise ValueError(
                f"an update rule with {self.states} numbers of state must return "
                f"{1 + self.states} numbers, the weight first, not {trace.outputs.is_value.size}"
            )
        traced = trace.traced
        if traced.parameters or traced.results or {ops.TAKE, ops.PEAK} & set(traced.graph.op):
            raise tracing.refusal(
                "uses an update rule that reads a Value or a whole sequence. A rule sees one "
                "weight at a time, and may read only its arguments and plain numbers."
            )
        return trace

    def apply(self, lr: float) -> None:
        """Take one step with the gradients that the leaves hold."""
        if tracing.is_tracing():
            raise tracing.refusal(tracing.WRITES)
        if self._linked is None or not self._still_holds(*self._linked[:2]):
            self._linked = self._link(self.trace())
        _, count, linked = self._linked
        cells, address = self._cells
        cells[0] = lr
        cells[1] = self.steps = self.steps + 1
        if count > 1:
            threads.wake(count)
        linked.holding(address, linked.table, 1)

    @staticmethod
    def _still_holds(trace: Trace, count: int) -> bool:
        return trace.unchanged() and (count == 1 or count <= threads.get_threads())

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that puts the weights and the state back as they are now."""
        arrays = [run.data for run in self.places.runs]
        arrays += [array for state in self.state for array in state]
        copies, steps = [array.copy() for array in arrays], self.steps

        def restore() -> None:
            self.steps = steps
            for array, copy in zip(arrays, copies, strict=True):
                array[:] = copy

        return restore

    @cached_property
    def _cells(self) -> tuple[Any, int]:
        cells = np.zeros(2)
        return cells.data, cells.ctypes.data

    def _link(self, trace: Trace) -> tuple[Trace, int, Linked]:
        stages, most = [], 1
        for run, state in zip(self.places.runs, self.state, strict=True):
            store, count = run.store, run.stop - run.start
            if run.stop == store.data.size:
                count = round_up(count)  # into the store's slack
            arrays = [run.data, store.grad[run.start :], *state]
            starts = [array.ctypes.data // array.itemsize for array in arrays]
            real = real_type(store.data.dtype)
            shares = cut(count, min(threads.get_threads(), count // (4 * LEAST_JOB)))
            jobs = [
                rule_calls(trace, real, True, 0, s.stop - s.start, [x + s.start for x in starts])
                for s in shares
            ]
            stages.append(threads.side_by_side(jobs))
            most = max(most, len(shares))
        return trace, most, Linked(sequence(stages))

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("rule", "leaves", "states", "steps", "state")}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Update.__init__(self, saved["rule"], saved["leaves"], saved["states"])
        self.steps = saved["steps"]
        for arrays, numbers in zip(self.state, saved["state"], strict=True):
            for array, kept in zip(arrays, numbers, strict=True):
                array[:] = kept
