"""Lowers the result of the passes for one tile size, and keeps the workspaces that it runs in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.compiler.kernels import threads
from engine.compiler.kernels.call import Call, Linked
from engine.compiler.kernels.layout import FAULT, FAULT_INDEX, Layout, real_type
from engine.compiler.kernels.loops import lower_line, lower_loop
from engine.compiler.kernels.moves import Memory, Mover
from engine.compiler.kernels.product import lower_product
from engine.compiler.kernels.row_loops import lower_row_loop
from engine.compiler.kernels.steps import lower_repeat
from engine.compiler.kernels.sums import lower_across, lower_reduce
from engine.compiler.kernels.tables import lower_put, lower_take
from engine.compiler.kernels.tasks import Task
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.program import (
    Across,
    Given,
    Map,
    Product,
    Reduce,
    Slots,
    Take,
)
from engine.compiler.passes.repeats import Repeat
from engine.compiler.passes.scatter import Scatters
from engine.compiler.passes.schedule import Group, reads
from engine.forking import cached_property
from engine.ops import position
from engine.storage import Places, aligned_zeros


class Workspace:
    """The memory for one call at a time, seen as numbers and as 64-bit cells."""

    def __init__(self, layout: Layout, constants: Sequence[tuple[Slots, Any]]) -> None:
        self.numbers = aligned_zeros(layout.size + layout.size % 2, layout.dtype)
        self.cells: Any = self.numbers.view(np.int64).data
        self.reals: Any = self.numbers.view(np.float64).data
        self.address: int = self.numbers.ctypes.data
        with np.errstate(over="ignore"):
            for addresses, numbers in constants:
                self.numbers[addresses] = numbers

    def check(self) -> None:
        """Raise the error for a bad index, if the last run met one."""
        if entries := self.cells[FAULT]:
            self.cells[FAULT] = 0
            position(self.reals[FAULT_INDEX], entries)


class Plan:
    """The calls that compute a function in a workspace, and the workspaces that are free."""

    spare_workspaces = 2

    def __init__(self, passes: Passes, places: Places, dtype: Any, tile: int, rows: int) -> None:
        self.passes, self.places = passes, places
        self.layout = Layout(passes.program, dtype, tile, rows)
        self.layout.scatters, stored = (
            passes.scattering if tile > 1 else (Scatters(), passes.stored)
        )
        self.layout.store(stored)
        self.free: list[Any] = []

    def lower(self, groups: Sequence[Group]) -> list[Task]:
        """Return the tasks that run some of the passes' groups."""
        layout, tasks = self.layout, []
        for group in groups:
            layout.work_for(group[0].thread)
            calls = _lower(layout, group)
            task = Task(group[0].thread, calls)
            if self.passes.threads > 1:
                changed = layout.used_up.get(group[0], ())
                task = task._replace(reads=reads(layout.program, group), writes=[*group, *changed])
            tasks.append(task)
        return tasks

    def transfer(self, field: str, outward: bool = False) -> list[Task]:
        """Return the tasks that fetch the parameters' "data", store it, or add to "grad"."""
        layout, places, tasks = self.layout, self.places, []
        arrays = [getattr(store, field) for store in places.stores]
        firsts = np.array([array.ctypes.data // array.itemsize for array in arrays], np.int64)
        sizes = np.array([array.itemsize for array in arrays])
        for given in self.passes.parameters:
            slots = given.slots if field == "data" else self.passes.gradients[given]
            here, store = layout.address(slots[given.places]), places.store[given.contents]
            there = firsts[store] + places.index[given.contents]
            for size in (4, 8):
                these = sizes[store] == size
                if these.any():
                    part: Any = ... if these.all() else (these, None)
                    sides = (Memory(layout.real), here[part])
                    other = (Memory(real_type(f"f{size}"), outside=True), there[part])
                    (target, to), (source, start) = (other, sides) if outward else (sides, other)
                    calls = Mover(layout, target, source, field == "grad").calls(to, start)
                    tasks.append(Task(given.thread, calls, writes=[given]))
        return tasks

    @cached_property
    def _constants(self) -> list[tuple[Slots, Any]]:
        givens = (s for s in self.passes.stored if isinstance(s, Given) and s.role == "constant")
        return [(self.layout.address(s.start + s.places), s.contents) for s in givens]

    def new_workspace(self) -> Workspace:
        """Make a workspace. Everything must have been lowered, as that reserves memory."""
        return Workspace(self.layout, self._constants)

    def acquire(self) -> Any:
        """Take a workspace for this thread's use."""
        try:
            return self.free.pop()
        except IndexError:
            return self.new_workspace()

    def release(self, workspace: Workspace) -> None:
        """Give a workspace back."""
        if len(self.free) <= self.spare_workspaces:
            self.free.append(workspace)

    def run(self, linked: Linked, workspace: Workspace, rows: int = 1) -> None:
        """Run some of this plan's calls."""
        if self.passes.threads > 1:
            threads.wake(self.passes.threads)
        linked.releasing(workspace.address, linked.table, rows)
        workspace.check()


def _lower(layout: Layout, group: Any) -> list[Call]:
    first = group[0]
    if isinstance(group, Repeat):
        return lower_repeat(layout, group)
    if isinstance(first, Map):
        if first.size == 1:
            return [lower_line(layout, group)]
        if layout.along_rows(first.varies):
            return lower_row_loop(layout, group)
        return [lower_loop(layout, group)]
    if isinstance(first, Reduce):
        return [] if first in layout.scatters.sums else [lower_reduce(layout, first)]
    if isinstance(first, Across):
        return [lower_across(layout, first)]
    if isinstance(first, Product):
        return lower_product(layout, first)
    return lower_take(layout, first) if isinstance(first, Take) else lower_put(layout, first)
