"""Where each slot lives in the workspace, the one flat array that a compiled call works in."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from engine.compiler.kernels import native
from engine.compiler.kernels.builder import F32, F64, Type
from engine.compiler.passes.program import (
    ALIGNMENT,
    ROWS,
    Given,
    Program,
    Slots,
    Statement,
    round_up,
    row_pitch,
    varies,
)
from engine.compiler.passes.scatter import Scatters

LARGEST = 2**31 - 1  # address tables hold 32-bit entries
GAP = 4096 + 256  # bytes

# The first 64-bit cells of every workspace. ZERO is always that, as an integer and as a float.
ZERO, CURSOR, ORDER, FAULT, FAULT_INDEX, NONFINITE = range(6)


def real_type(dtype: Any) -> Type:
    """Return LLVM's name for float32 or float64."""
    return F32 if np.dtype(dtype) == np.float32 else F64


class Layout:
    """Addresses count elements. A slot that varies has `tile` neighbours, one for each row."""

    def __init__(self, program: Program, dtype: Any, tile: int, rows: int) -> None:
        self.program, self.tile = program, tile
        self.dtype, self.real = np.dtype(dtype), real_type(dtype)
        self.lanes = native.host().lanes(self.real.size)
        self.row_lanes = min(self.lanes, tile)
        self.size = 2 * ALIGNMENT
        self._thread = 0
        self.rows = rows  # the most that a tile will really hold
        self.stored: set[Statement] = set()
        # For a copy of columns: cells that point to the next tile's rows, and their numbers' size.
        self.upcoming: dict[Statement, tuple[int, int]] = {}
        self.scatters = Scatters()
        self.finite: set[Statement] = set()  # known to hold no NaN or inf
        self.users: dict[Statement, Any] = {}  # offers to use up a product while it is in cache
        self.used_up: dict[Statement, list[Statement]] = {}  # where taken: what the user changes
        self._addresses = [np.zeros(count, np.int64) for count in program.slot_counts]

    def _steps(self, s: Statement) -> tuple[int, int]:
        """Return the distances from one of a statement's slots to the next, and between rows."""
        if isinstance(s, Given) and s.role == "columns":
            return 1, row_pitch(s.size)
        return (self.tile, 1) if s.varies else (1, 0)

    def store(self, statements: Iterable[Statement]) -> None:
        """Give memory to statements whose results outlive their kernel."""
        for s in sorted(statements, key=attrgetter("thread")):
            self.work_for(s.thread)
            step, row_step = self._steps(s)
            unit = ALIGNMENT if s.size > 1 else min(step, ALIGNMENT)
            start = self.allocate(max(s.size * step, self.tile * row_step), unit)
            addresses, first = self._addresses[s.varies], s.start % ROWS
            if s.size == 1:
                addresses[first] = start
            else:
                addresses[first : first + s.size] = start + step * np.arange(s.size)
            self.stored.add(s)

    def work_for(self, thread: int) -> None:
        """Leave a gap between threads' memory, as a core also fetches what lies just ahead."""
        if max(thread, 0) != self._thread:
            self._thread = max(thread, 0)
            self.size += GAP // self.real.size

    def allocate(self, count: int, unit: int = ALIGNMENT) -> int:
        """Reserve elements, and return the address of the first."""
        start = round_up(self.size, unit)
        self.size = start + round_up(count, unit)
        if self.size > LARGEST:
            raise MemoryError(f"one call would need more than {LARGEST:,} numbers of workspace")
        return start

    def cells(self, count: int) -> int:
        """Reserve 64-bit cells, on cache lines of their own, and return the index of the first."""
        per_cell = 8 // self.real.size
        return self.allocate(count * per_cell) // per_cell

    def matrix(self, rows: int, columns: int) -> Slots:
        """Reserve a matrix whose rows start on whole vectors, and return its addresses."""
        pitch = row_pitch(columns)
        return self.allocate(rows * pitch) + np.arange(rows)[:, None] * pitch + np.arange(columns)

    def address(self, slots: Any) -> Any:
        """Return the address of a slot, or of each in an array. If it varies, of its first row."""
        if type(slots) is int:
            return self._addresses[slots >= ROWS].item(slots % ROWS)
        if slots.size and varies(slots):
            return self._addresses[1][slots - ROWS]
        return self._addresses[0][slots]

    def row_step(self, slots: Slots) -> int:
        """Return how far apart the rows of some slots lie, which is 0 if they do not vary."""
        return self._steps(self.program.owner(int(slots.flat[0])))[1]

    def by_row(self, slots: Slots) -> Slots:
        """Return the addresses of some slots, with one more axis for the rows if they vary."""
        first: Slots = self.address(slots)
        step = self.row_step(slots)
        return first[..., None] + step * np.arange(self.tile) if step else first

    def widest(self, count: int) -> int:
        """Return the lanes of the widest vector that `count` numbers can fill."""
        return min(self.lanes, 1 << count.bit_length() - 1)

    def along_rows(self, varying: bool) -> bool:
        """Say whether vector lanes are rows, rather than neighbouring elements of one row."""
        return varying and self.tile > 1
