"""Where each slot lives in the workspace, the one flat array that a compiled call works in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine.compiler.kernels import native
from engine.compiler.kernels.builder import F32, F64, Type
from engine.compiler.passes.program import (
    ALIGNMENT,
    ROWS,
    Program,
    Slots,
    Statement,
    round_up,
    row_pitch,
    varies,
)

LARGEST = 2**31 - 1  # address tables hold 32-bit entries

# The first 64-bit cells of every workspace. ZERO is always that, as an integer and as a float.
ZERO, CURSOR, ORDER, FAULT, FAULT_INDEX, NONFINITE = range(6)

# A job must save this many cycles to repay handing it to another core.
LEAST_JOB = 5000


def real_type(dtype: Any) -> Type:
    """Return LLVM's name for float32 or float64."""
    return F32 if np.dtype(dtype) == np.float32 else F64


def cut(count: int, parts: int) -> list[slice]:
    """Cut `range(count)` into at most `parts` slices, each starting on a whole vector."""
    parts = max(1, min(parts, count // ALIGNMENT))
    cuts = [round_up(count * k // parts - ALIGNMENT // 2 + 1) for k in range(parts)]
    return [slice(start, stop) for start, stop in pairwise([*cuts, count])]


@dataclass(eq=False)
class Staged:
    """A second copy of a wide argument, row by row. Each thread keeps its own columns apart."""

    addresses: Slots
    shares: list[slice]


class Layout:
    """Addresses count elements. A slot that varies has `tile` neighbours, one for each row."""

    def __init__(self, program: Program, dtype: Any, tile: int, rows: int, threads: int) -> None:
        self.program, self.tile, self.threads = program, tile, threads
        self.dtype, self.real = np.dtype(dtype), real_type(dtype)
        self.lanes = native.host().vector_bytes // self.real.size
        self.row_lanes = min(self.lanes, tile)
        self.size = 2 * ALIGNMENT
        self.forks = False
        self.rows = rows  # the most that a tile will really hold
        self.stored: set[Statement] = set()
        self.row_major: dict[Statement, Staged] = {}
        self.users: dict[Statement, Any] = {}  # offers to use up a product while it is in cache
        self.used_up: set[Statement] = set()  # the products whose lowering took the offer
        self._addresses = [np.zeros(count, np.int64) for count in program.slot_counts]

    def store(self, statements: Iterable[Statement]) -> None:
        """Give memory to statements whose results outlive their kernel."""
        for s in statements:
            step = self.tile if s.varies else 1
            start = self.allocate(s.size * step, ALIGNMENT if s.size > 1 else min(step, ALIGNMENT))
            addresses, first = self._addresses[s.varies], s.start % ROWS
            if s.size == 1:
                addresses[first] = start
            else:
                addresses[first : first + s.size] = start + step * np.arange(s.size)
            self.stored.add(s)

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

    def along_rows(self, varying: bool) -> bool:
        """Say whether vector lanes are rows, rather than neighbouring elements of one row."""
        return varying and self.tile > 1

    def shares(self, count: int, cycles: float) -> list[slice]:
        """Cut `count` items into a share for each thread that `cycles` of work can keep busy."""
        shares = cut(count, min(self.threads, int(cycles // LEAST_JOB)))
        self.forks |= len(shares) > 1
        return shares
