"""Runs a trace on one set of arguments. Vector lanes come from the loops inside it."""

from __future__ import annotations

from typing import Any

import numpy as np

from engine.compiler.arguments import Values
from engine.compiler.kernels.call import Linked, sequence
from engine.compiler.kernels.moves import inside
from engine.compiler.kernels.tasks import together
from engine.compiler.passes.divide import Team
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.program import Given
from engine.compiler.plan import Plan, Workspace
from engine.compiler.results import Compiled, Pullback, with_values
from engine.compiler.shortcut import Shortcut, shortcut
from engine.compiler.traces import Trace
from engine.forking import cached_property


class TracePlan(Plan):
    """What the plans for one call and for rows have in common."""

    def __init__(self, trace: Trace, passes: Passes, tile: int, rows: int) -> None:
        """`rows` is the most that a tile will hold."""
        super().__init__(passes, trace.places, trace.dtype, tile, rows)
        self.name, self.outputs, self.parameters = trace.name, trace.outputs, trace.parameters
        self.results = [Values(trace.traced.results)] if trace.traced.results else []

    def span(self, given: Given) -> slice:
        """Return where an argument that does not vary is in the workspace."""
        first = self.layout.address(given.start)
        return slice(first, first + given.size)

    def write(self, workspace: Workspace, chunks: list[Any], skip: int = 0) -> list[Any]:
        """Copy the arguments after the first `skip` into a workspace, and return the Values."""
        passed = []
        for given, chunk in zip(self.passes.arguments[skip:], chunks + self.results, strict=True):
            if type(chunk) is Values:
                passed.append((given, chunk))
                chunk = [x._data for x in chunk]
            if given is not None:
                flat = chunk.ravel() if type(chunk) is np.ndarray else chunk
                workspace.numbers[self.span(given)] = flat
        return passed

    @cached_property
    def _delivering(self) -> Linked:
        return Linked(together(self.transfer("grad", outward=True)))

    def deliver(self, workspace: Workspace) -> None:
        """Add to the parameters' gradients. It holds the GIL, so no thread's share is lost."""
        self._delivering.holding(workspace.address, self._delivering.table, 1)

    def read(self, workspace: Workspace, wanted: list[Given]) -> list[Any]:
        """Return the gradients that a backward pass left in a workspace."""
        addresses = (self.layout.address(self.passes.gradients[given]) for given in wanted)
        return [workspace.numbers[where].astype(float) for where in addresses]


class OneCall(TracePlan):
    """A trace, compiled for single calls."""

    def __init__(self, trace: Trace, cores: int) -> None:
        super().__init__(
            trace, trace.passes(False, trace.outputs.seeded.size > 1, 1, Team(cores)), 1, 1
        )
        layout, passes = self.layout, self.passes
        first = layout.allocate(passes.outputs.size)
        self.returned = slice(first, first + passes.outputs.size)
        collect = inside(layout).calls(
            np.arange(first, self.returned.stop), layout.address(passes.outputs)
        )
        forward = [together(self.transfer("data") + self.lower(passes.forward)), *collect]
        if passes.seeds:
            self._backward = together(self.lower(passes.backward))
            self.seeds = [self.span(given) for given in passes.seeds]
        self.forward = Linked(sequence(forward))
        self.key, self.unchanged, self.unsettled = trace.key, trace.unchanged, trace.unsettled
        self.is_used = False

    @cached_property
    def shortcut(self) -> Shortcut | None:
        """The quick way in. It is worth making only for a second call."""
        return shortcut(self)

    @cached_property
    def backward(self) -> Linked:
        """The backward pass, compiled when it is first needed."""
        return Linked(self._backward)

    def __call__(self, chunks: list[Any]) -> Any:
        """Return what the function returns for these arguments."""
        outputs, workspace, self.is_used = self.outputs, self.acquire(), True
        passed = self.write(workspace, chunks)
        self.run(self.forward, workspace)
        if outputs.is_scalar and outputs.seeded.size:
            data = workspace.numbers.item(self.returned.start)
            return Compiled(_Pullback(self, workspace, passed), data)
        numbers = entries = workspace.numbers[self.returned].astype(float)
        if outputs.seeded.size:
            entries = with_values(_Pullback(self, workspace, passed), numbers, outputs.is_value)
        else:
            self.release(workspace)
        return outputs.assemble(numbers, entries)


class _Pullback(Pullback):
    def sweep(self, seeds: Any, mask: Any, deliver: bool, wanted: list[Given]) -> list[Any]:
        plan, workspace = self.plan, self.workspace
        for span, numbers in zip(plan.seeds, (seeds, mask), strict=False):
            workspace.numbers[span] = numbers
        plan.run(plan.backward, workspace)
        if deliver:
            plan.deliver(workspace)
        return plan.read(workspace, wanted) if wanted else []
