"""Runs a trace on many rows, a tile at a time. Vector lanes come from the rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import rows, threads
from engine.compiler.kernels.call import Linked
from engine.compiler.kernels.layout import CURSOR
from engine.compiler.kernels.tasks import together
from engine.compiler.passes.program import Given, round_up
from engine.compiler.plan import Passes, Workspace
from engine.compiler.results import Compiled, Pullback, with_values
from engine.compiler.row_plan import RowPlan, is_readable, readable
from engine.compiler.traces import Trace

COPY_BYTES = 1 << 24  # of rows that need converting, at a time


class ManyRows(RowPlan):
    """A trace, compiled for `map` and `mean`."""

    def __init__(self, trace: Trace, passes: Passes, tile: int, dtypes: Any, cores: int) -> None:
        super().__init__(trace, passes, tile, tile, dtypes)
        self.cores = self.spare_workspaces = cores
        self._forward, self._backward = self.lower_forward(), self.lower_backward()
        each = rows.tiles(self.layout, self.job, together([*self._forward, self.store]))
        self.fetching, self.mapping = Linked(together(self.transfer("data"))), Linked(each)
        self._pulls: dict[bool, Linked] = {}

    def pulling(self, again: bool) -> Linked:
        """Return the backward pass of a tile, after its forward pass if that must run `again`."""
        if again not in self._pulls:
            self._pulls[again] = Linked(together(self._forward * again + self._backward))
        return self._pulls[again]

    @cached_property
    def _sizes(self) -> list[int]:
        return [piece.span.stop - piece.span.start for piece in self.outputs.pieces]

    def __call__(self, columns: list[NDArray[Any]], chunks: list[Any], mean: bool) -> Any:
        """Return the function's results for each row of `columns`, stacked or averaged."""
        count, tile, outputs = len(columns[0]), self.layout.tile, self.outputs
        workspaces = [self.acquire() for _ in range(max(1, min(self.cores, count // tile)))]
        for workspace in workspaces:
            passed = self.write(workspace, chunks, skip=len(columns))
            self.run(self.fetching, workspace)
        results = [np.empty((count, size)) for size in self._sizes]
        copied = sum(8 * column[:1].size for column in columns if not is_readable(column))
        longest = COPY_BYTES // copied if copied else count + tile
        for part in self.pace.stretches(count, tile, longest):
            arrays = [readable(column[part]) for column in columns]
            self._map(workspaces, arrays, [result[part] for result in results])
        if mean:
            with np.errstate(all="ignore"):
                results = [np.add.reduce(result) / count for result in results]
        leading = () if mean else (count,)
        kept = workspaces.pop() if outputs.seeded.size else None
        for workspace in workspaces:
            self.release(workspace)
        if kept is None:
            by_piece = dict(zip(outputs.pieces, results, strict=True))
            return outputs.build(lambda piece: piece.finish(by_piece[piece], leading, mean))

        saved = [readable(column).copy() for column in columns] if count > tile else []
        pullback = _Pullback(self, kept, passed, count, mean, saved)
        if mean and outputs.is_scalar:
            return Compiled(pullback, results[0].item())
        numbers = np.concatenate(results, axis=-1)
        entries = with_values(pullback, numbers, outputs.is_value)
        return outputs.assemble(numbers, entries, leading, mean)

    def _map(self, workspaces: list[Workspace], arrays: list[Any], results: list[Any]) -> None:
        first = workspaces[0]
        count, counter = len(arrays[0]), self.job + rows.NEXT_ROW
        bite = round_up(count // (32 * len(workspaces)) + 1, self.layout.tile)
        first.cells[counter] = 0
        for workspace in workspaces:
            self.point(workspace, self.columns, arrays)
            self.point(workspace, self.out_arrays, results)
            workspace.cells[self.job + rows.COUNTER] = first.address + 8 * counter
            workspace.cells[self.job + rows.STOP] = count
            workspace.cells[self.job + rows.BITE] = bite
        if len(workspaces) == 1:
            self.run(self.mapping, first)
            return
        threads.run_on_each(self.mapping, [workspace.address for workspace in workspaces])
        for workspace in workspaces:
            workspace.check()


class _Pullback(Pullback):
    def __init__(
        self, plan: ManyRows, workspace: Workspace, passed: Any, rows: int, mean: bool, columns: Any
    ) -> None:
        """`columns` is empty if the workspace still holds the whole forward pass."""
        super().__init__(plan, workspace, passed)
        self.rows, self.mean, self.columns = rows, mean, columns

    def sweep(self, seeds: Any, mask: Any, deliver: bool, wanted: list[Given]) -> list[Any]:
        plan, workspace, count = self.plan, self.workspace, self.rows
        arrays = np.empty((2, self.count))
        arrays[0], arrays[1] = seeds / count if self.mean else seeds, mask
        plan.point(workspace, plan.columns, self.columns)
        for cell, array in zip(plan.seed_arrays, arrays, strict=False):
            workspace.cells[cell] = array.ctypes.data
            workspace.cells[cell + 1] = 0 if self.mean else array.nbytes // max(count, 1)
        totals = [np.zeros(given.size) for given in wanted]
        linked = plan.pulling(bool(self.columns))
        for start in range(0, count, plan.layout.tile):
            workspace.cells[CURSOR] = start
            plan.run(linked, workspace, min(plan.layout.tile, count - start))
            if deliver:
                plan.deliver(workspace)
            for total, part in zip(totals, plan.read(workspace, wanted), strict=True):
                with np.errstate(all="ignore"):
                    total += part
        return totals
