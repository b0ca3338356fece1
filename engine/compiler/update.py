"""Compiles an optimizer's scalar rule into a loop over weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from engine import ops, tracing
from engine.compiler.arguments import NUMBER
from engine.compiler.kernels import threads
from engine.compiler.kernels.call import Linked, sequence
from engine.compiler.kernels.layout import real_type
from engine.compiler.kernels.rules import RuleCode
from engine.compiler.passes.divide import LEAST_JOB
from engine.compiler.passes.program import cut, round_up
from engine.compiler.trace_cache import TraceCache
from engine.compiler.traces import Trace
from engine.forking import cached_property
from engine.leaves import Leaves
from engine.storage import aligned_zeros
from engine.value import Value

Rule = Callable[..., Any]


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
    def _traces(self) -> TraceCache:
        rule = self.rule
        return TraceCache(
            lambda weight, gradient, *state, lr, step: rule(weight, gradient, lr, step, *state)
        )

    def trace(self) -> Trace:
        """Return the rule's trace, which is made again if anything that it read has changed."""
        trace = self._traces.settled((NUMBER,) * (2 + self.states), {"lr": 0.0, "step": 0.0}, [])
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
        code, stages, most = RuleCode(trace.traced), [], 1
        for run, state in zip(self.places.runs, self.state, strict=True):
            store, count = run.store, run.stop - run.start
            if run.stop == store.data.size:
                count = round_up(count)  # into the store's slack
            arrays = [store.grad[run.start :], run.data, *state]
            starts = [array.ctypes.data // array.itemsize for array in arrays]
            real = real_type(store.data.dtype)
            shares = cut(count, min(threads.get_threads(), count // (4 * LEAST_JOB)))
            jobs = [
                code.calls(real, True, 0, s.stop - s.start, [x + s.start for x in starts])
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
