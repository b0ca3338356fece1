"""Runs a trace on many rows, a tile at a time. Vector lanes come from the rows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import native, rows, threads
from engine.compiler.kernels.call import Call, Linked, sequence
from engine.compiler.kernels.layout import CURSOR, round_up
from engine.compiler.kernels.threads import joined
from engine.compiler.one_call import TracePlan
from engine.compiler.plan import Passes, Workspace
from engine.compiler.program import Given
from engine.compiler.results import Compiled, Pullback, with_values
from engine.compiler.traces import Trace

LARGEST_TILE = 256
CACHE_BYTES = 400_000  # a tile should stay in the second-level cache
COPY_BYTES = 1 << 24  # of rows that need converting, at a time


def tile_size(passes: Passes, dtype: np.dtype[Any], count: int) -> int:
    """Choose how many of `count` rows to work on at once."""
    lanes = native.host().vector_bytes // dtype.itemsize
    if count < lanes:
        return 1 << (count - 1).bit_length()
    fitting = CACHE_BYTES // max(passes.row_size * dtype.itemsize, 1)
    if (
        passes.weights > passes.row_size
    ):  # each tile reads all the weights, which is the greater cost
        fitting = max(fitting, min(128, 64 * fitting))
    most = min(LARGEST_TILE, max(lanes, fitting - fitting % lanes))
    if count <= most:
        return round_up(count, lanes)
    if not passes.parameters:  # nothing is gained from long tiles, so aim at the first level
        most = min(most, max(2 * lanes, fitting // 12))
    return 1 << most.bit_length() - 1


def readable_type(column: NDArray[Any]) -> np.dtype[Any]:
    """Return the type in which compiled code reads an array."""
    return column.dtype if column.dtype in rows.READABLE else np.dtype(float)


def is_readable(column: NDArray[Any]) -> bool:
    """Say whether compiled code can read an array where it is."""
    flags = column[:1].flags
    return column.dtype in rows.READABLE and flags.c_contiguous and column.flags.aligned


def readable(column: NDArray[Any]) -> NDArray[Any]:
    """Return an array that compiled code can read: this one, or else a copy."""
    return column if is_readable(column) else column.astype(readable_type(column), order="C")


class Pace:
    """Cuts long work into stretches of about 0.1 s, between which Python can handle Ctrl-C."""

    def __init__(self) -> None:
        self.units: dict[int, int] = {}  # for each size of unit, how many to do at once

    def stretches(self, count: int, unit: int, most: int = 1 << 62) -> Iterator[slice]:
        """Cover `range(count)` with slices of whole units."""
        start = 0
        while start < count:
            units = max(1, min(self.units.get(unit, 2), most // unit))
            stop, began = min(count, start + units * unit), time.perf_counter()
            yield slice(start, stop)
            rate = -(-(stop - start) // unit) / max(time.perf_counter() - began, 1e-6)
            self.units[unit], start = (
                max(1, min(int(0.1 * rate), 1024 * self.units.get(unit, 2))),
                stop,
            )


class RowPlan(TracePlan):
    """The calls for one tile of rows. Cells of the workspace say where the caller's arrays are."""

    def __init__(
        self,
        trace: Trace,
        tile: int,
        dtypes: Sequence[np.dtype[Any]],
        masked: bool,
        threads: int,
        most_rows: int = 0,
    ) -> None:
        super().__init__(trace, tile, masked, threads)
        layout, passes = self.layout, self.passes
        layout.rows = most_rows or tile
        self.job = layout.cells(rows.NEXT_ROW + 1)
        self.columns = [layout.cells(2) for _ in dtypes]
        self.seed_arrays = [layout.cells(2) for _ in passes.seeds]
        self.out_arrays = [layout.cells(2) for _ in self.outputs.pieces]
        loads = self._loads(passes.arguments, self.columns, dtypes)
        stores = [
            rows.store(layout, passes.outputs[piece.span], array)
            for piece, array in zip(self.outputs.pieces, self.out_arrays, strict=True)
        ]
        self.fetch = self.transfer("data")
        self.forward = joined(sequence([loads, self.lower(passes.forward)]))
        self.store = sequence(stores)
        self.pace = Pace()

    def lower_backward(self) -> Call:
        """Return the call that loads the outputs' gradients and runs the backward pass."""
        seeds = self._loads(self.passes.seeds, self.seed_arrays, [np.dtype(float)] * 2)
        return sequence([seeds, self.lower(self.passes.backward)])

    def _loads(self, givens: Sequence[Any], arrays: list[int], dtypes: Sequence[Any]) -> Call:
        loads = [load for load in zip(givens, arrays, dtypes, strict=False) if load[0] is not None]
        loads.sort(key=lambda load: load[0].size)  # the widest next to the product that reads it
        return sequence([rows.load(self.layout, *load) for load in loads])

    @staticmethod
    def point(workspace: Workspace, cells: list[int], arrays: Sequence[NDArray[Any]]) -> None:
        """Tell a workspace where some arrays are."""
        for cell, array in zip(cells, arrays, strict=False):
            workspace.cells[cell] = array.ctypes.data
            workspace.cells[cell + 1] = array.strides[0]


class ManyRows(RowPlan):
    """A trace, compiled for `map` and `mean`."""

    def __init__(self, trace: Trace, *key: Any) -> None:
        super().__init__(trace, *key)
        self._backward = self.lower_backward()
        self._deliver = self.transfer("grad", outward=True) if self.passes.seeds else sequence([])
        each = rows.tiles(self.layout, self.job, sequence([self.forward, self.store]))
        self.fetching, self.mapping = Linked(self.fetch), Linked(each)
        self._pulls: dict[tuple[bool, bool], Linked] = {}

    def pulling(self, again: bool, deliver: bool) -> Linked:
        """Return the backward pass of a tile, after its forward pass if that must run `again`."""
        if (again, deliver) not in self._pulls:
            calls = [self.forward] * again + [self._backward] + [self._deliver] * deliver
            self._pulls[again, deliver] = Linked(sequence(calls))
        return self._pulls[again, deliver]

    @cached_property
    def _sizes(self) -> list[int]:
        return [piece.span.stop - piece.span.start for piece in self.outputs.pieces]

    def __call__(self, columns: list[NDArray[Any]], chunks: list[Any], mean: bool) -> Any:
        """Return the function's results for each row of `columns`, stacked or averaged."""
        count, tile, outputs = len(columns[0]), self.layout.tile, self.outputs
        workspaces = [
            self.acquire() for _ in range(max(1, min(self.layout.threads, count // tile)))
        ]
        for workspace in workspaces:
            passed = self.write(workspace, chunks, skip=len(columns))
            self.run(self.fetching, workspace)
        results = [np.empty((count, size)) for size in self._sizes]
        copied = sum(8 * column[:1].size for column in columns if not is_readable(column))
        for part in self.pace.stretches(
            count, tile, COPY_BYTES // copied if copied else count + tile
        ):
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

        pullback = _Pullback(self, kept, passed)
        saved = [readable(column).copy() for column in columns] if count > tile else []
        vars(pullback).update(rows=count, mean=mean, columns=saved)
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
    rows: int
    mean: bool
    columns: list[NDArray[Any]]  # empty if the workspace still holds the whole forward pass

    def sweep(self, seeds: Any, mask: Any, deliver: bool, wanted: list[Given]) -> list[Any]:
        plan, workspace, count = self.plan, self.workspace, self.rows
        arrays = np.empty((2, self.count))
        arrays[0], arrays[1] = seeds / count if self.mean else seeds, mask
        plan.point(workspace, plan.columns, self.columns)
        for cell, array in zip(plan.seed_arrays, arrays, strict=False):
            workspace.cells[cell] = array.ctypes.data
            workspace.cells[cell + 1] = 0 if self.mean else array.nbytes // max(count, 1)
        totals = [np.zeros(given.size) for given in wanted]
        linked = plan.pulling(bool(self.columns), deliver)
        for start in range(0, count, plan.layout.tile):
            workspace.cells[CURSOR] = start
            plan.run(linked, workspace, min(plan.layout.tile, count - start))
            for total, part in zip(totals, plan.read(workspace, wanted), strict=True):
                with np.errstate(all="ignore"):
                    total += part
        return totals
