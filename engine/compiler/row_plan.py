"""What `map`, `mean` and training share: the calls for one tile of rows, and its size."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import native, rows
from engine.compiler.kernels.call import address_of
from engine.compiler.kernels.tasks import Task
from engine.compiler.one_call import TracePlan
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.program import NOBODY, Given, round_up
from engine.compiler.plan import Workspace
from engine.compiler.traces import Trace

LARGEST_TILE = 256
CACHE_BYTES = 400_000  # a tile should stay in the second-level cache


def tile_size(passes: Passes, dtype: np.dtype[Any], count: int) -> int:
    """Choose how many of `count` rows to work on at once."""
    lanes = native.host().lanes(dtype.itemsize)
    if count < lanes:
        return 1 << (count - 1).bit_length()
    fitting = CACHE_BYTES // max(passes.row_size * dtype.itemsize, 1)
    if (
        passes.weights > passes.row_size
    ):  # each tile reads all the weights, which is the greater cost
        fitting = max(fitting, min(128, 64 * fitting))  # up to 128 rows, in 64 times the cache
    most = min(LARGEST_TILE, max(lanes, fitting - fitting % lanes))
    if count <= most:
        return round_up(count, lanes)
    if not passes.parameters:  # long tiles gain nothing, so aim at the first level, a twelfth
        most = min(most, max(2 * lanes, fitting // 12))
    return 1 << most.bit_length() - 1


def readable_type(column: NDArray[Any]) -> np.dtype[Any]:
    """Return the type in which compiled code reads an array."""
    return column.dtype if column.dtype in rows.READABLE else np.dtype(float)


def is_readable(column: NDArray[Any]) -> bool:
    """Say whether compiled code can read an array where it is."""
    flags = column.flags
    in_order = flags.c_contiguous or column[:1].flags.c_contiguous
    return in_order and flags.aligned and column.dtype in rows.READABLE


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
        self, trace: Trace, passes: Passes, tile: int, most_rows: int, dtypes: Sequence[Any]
    ) -> None:
        super().__init__(trace, passes, tile, most_rows)
        layout = self.layout
        self.job, self.dtypes = layout.cells(rows.STOP + 1), dtypes
        self.columns = [layout.cells(2) for _ in dtypes]
        self.seed_arrays = [layout.cells(2) for _ in passes.seeds]
        self.out_arrays = [layout.cells(2) for _ in self.outputs.pieces]
        stores = [
            rows.store(layout, passes.outputs[piece.span], array)
            for piece, array in zip(self.outputs.pieces, self.out_arrays, strict=True)
        ]
        self.store = Task(NOBODY, stores, passes.program.owners([passes.outputs]))
        self.pace = Pace()

    def lower_forward(self) -> list[Task]:
        """Return the tasks that load the arguments and run the forward pass."""
        passes, loads = self.passes, []
        for argument, array, dtype in zip(
            passes.arguments, self.columns, self.dtypes, strict=False
        ):
            if argument is not None and argument in self.layout.stored:
                loads.append(self._load(argument, array, dtype))
            for copy in passes.copies:
                if argument is passes.program.owner(copy.contents):
                    loads.append(self._load(copy, array, dtype, copy.contents - argument.start))
        return loads + self.lower(passes.forward)

    def lower_backward(self) -> list[Task]:
        """Return the tasks that load the outputs' gradients and run the backward pass."""
        seeds = zip(self.passes.seeds, self.seed_arrays, strict=True)
        return [self._load(*seed, np.dtype(float)) for seed in seeds] + self.lower(
            self.passes.backward
        )

    def _load(self, given: Given, array: int, dtype: np.dtype[Any], first: int = 0) -> Task:
        call = rows.load(self.layout, given, array, dtype, first)
        return Task(given.thread, [call], writes=[given])

    @staticmethod
    def point(workspace: Workspace, cells: list[int], arrays: Sequence[NDArray[Any]]) -> None:
        """Tell a workspace where some arrays are."""
        for cell, array in zip(cells, arrays, strict=False):
            workspace.cells[cell] = address_of(array)
            workspace.cells[cell + 1] = array.strides[0]
