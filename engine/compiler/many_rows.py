"""Runs a trace on many rows, a tile at a time. Vector lanes come from the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import rows, threads
from engine.compiler.kernels.call import Linked, address_of
from engine.compiler.kernels.layout import CURSOR
from engine.compiler.kernels.tasks import together
from engine.compiler.passes.divide import Team
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.program import Given, round_up
from engine.compiler.plan import Workspace
from engine.compiler.results import Compiled, Pullback, with_values
from engine.compiler.row_plan import (
    LARGEST_TILE,
    RowPlan,
    is_readable,
    readable,
    readable_type,
    tile_size,
)
from engine.compiler.traces import Trace
from engine.forking import cached_property

COPY_BYTES = 1 << 24  # of rows that need converting, at a time


def plan_for_rows(trace: Trace, columns: list[NDArray[Any]], mean: bool) -> ManyRows:
    """Return the plan that suits these arrays."""
    count, cores = min(len(columns[0]), LARGEST_TILE + 1), threads.get_threads()
    key = count, mean, cores, *[column.dtype for column in columns]
    if key not in trace.choices:
        seeded = trace.outputs.seeded.size
        by_tiles = count > LARGEST_TILE and not seeded  # then each thread takes whole tiles
        team = Team(1 if by_tiles else cores)
        passes = trace.passes(True, not (mean and seeded == 1), count, team)
        tile = tile_size(passes, trace.dtype, max(count, 1))
        trace.choices[key] = passes, tile, tuple(map(readable_type, columns)), cores
    return trace.plan(ManyRows, *trace.choices[key])


class ManyRows(RowPlan):
    """A trace, compiled for `map` and `mean`."""

    def __init__(self, trace: Trace, passes: Passes, tile: int, dtypes: Any, cores: int) -> None:
        super().__init__(trace, passes, tile, tile, dtypes)
        self.cores = self.spare_workspaces = cores
        self._sizes = [piece.span.stop - piece.span.start for piece in self.outputs.pieces]
        self._forward, self._backward = self.lower_forward(), self.lower_backward()
        self._fetch = self.transfer("data")
        self._pulls: dict[bool, Linked] = {}

    @cached_property
    def _one_tile(self) -> Linked:
        return Linked(together([*self._fetch, *self._forward, self.store]))

    @cached_property
    def _fetching(self) -> Linked:
        return Linked(together(self._fetch))

    @cached_property
    def _mapping(self) -> Linked:
        return Linked(rows.tiles(self.layout, self.job, together([*self._forward, self.store])))

    def pulling(self, again: bool) -> Linked:
        """Return the backward pass of a tile, after its forward pass if that must run `again`."""
        if again not in self._pulls:
            self._pulls[again] = Linked(together(self._forward * again + self._backward))
        return self._pulls[again]

    def __call__(self, columns: list[NDArray[Any]], chunks: list[Any], mean: bool) -> Any:
        """Return the function's results for each row of `columns`, stacked or averaged."""
        count, tile, outputs = len(columns[0]), self.layout.tile, self.outputs
        results = [np.empty((count, size)) for size in self._sizes]
        kept = self.acquire()
        passed = self.write(kept, chunks, skip=len(columns))
        if 0 < count <= tile:
            arrays = [*map(readable, columns), *results]
            self.point(kept, self.columns + self.out_arrays, arrays)
            kept.cells[CURSOR] = 0
            self.run(self._one_tile, kept, count)
        else:
            self._all_tiles(kept, columns, chunks, results)
        if mean:
            with np.errstate(all="ignore"):
                results = [np.add.reduce(result) / count for result in results]
        leading = () if mean else (count,)
        if not outputs.seeded.size:
            self.release(kept)
            by_piece = dict(zip(outputs.pieces, results, strict=True))
            return outputs.build(lambda piece: piece.finish(by_piece[piece], leading, mean))

        saved = [readable(column).copy() for column in columns] if count > tile else []
        pullback = _Pullback(self, kept, passed, count, mean, saved)
        if mean and outputs.is_scalar:
            return Compiled(pullback, results[0].item())
        numbers = np.concatenate(results, axis=-1)
        entries = with_values(pullback, numbers, outputs.is_value)
        return outputs.assemble(numbers, entries, leading, mean)

    def _all_tiles(
        self, first: Workspace, columns: list[Any], chunks: list[Any], results: list[Any]
    ) -> None:
        count, tile = len(columns[0]), self.layout.tile
        others = [self.acquire() for _ in range(min(self.cores, count // tile) - 1)]
        for workspace in others:
            self.write(workspace, chunks, skip=len(columns))
        for workspace in (first, *others) if self._fetch else ():
            self.run(self._fetching, workspace)
        copied = sum(8 * column[:1].size for column in columns if not is_readable(column))
        longest = COPY_BYTES // copied if copied else count + tile
        for part in self.pace.stretches(count, tile, longest):
            arrays = [readable(column[part]) for column in columns]
            self._map([first, *others], arrays, [result[part] for result in results])
        for workspace in others:
            self.release(workspace)

    def _map(self, workspaces: list[Workspace], arrays: list[Any], results: list[Any]) -> None:
        first, count, tile, job = workspaces[0], len(arrays[0]), self.layout.tile, self.job
        bite = round_up(count // (32 * len(workspaces)) + 1, tile)
        share = round_up(-(-count // len(workspaces)), tile)
        for k, workspace in enumerate(workspaces):
            self.point(workspace, self.columns, arrays)
            self.point(workspace, self.out_arrays, results)
            workspace.cells[job + rows.BITE] = bite
            workspace.cells[job + rows.NEIGHBOUR] = workspaces[k - 1].address + 8 * job
            workspace.cells[job + rows.NEXT_ROW] = k * share
            workspace.cells[job + rows.STOP] = min((k + 1) * share, count)
        if len(workspaces) == 1:
            self.run(self._mapping, first)
            return
        threads.run_on_each(self._mapping, [workspace.address for workspace in workspaces])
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
            workspace.cells[cell] = address_of(array)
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
