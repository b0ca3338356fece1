"""Lowers a loop whose vector lanes are the rows of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import I32, I64, Register, Variable
from engine.compiler.kernels.call import Call, Kernel, address_table
from engine.compiler.kernels.elementwise import Lanes, each_row, key_of, outside, results
from engine.compiler.kernels.instructions import as_number
from engine.compiler.kernels.layout import Layout
from engine.compiler.kernels.moves import clear
from engine.compiler.passes.program import Map, varies
from engine.compiler.passes.scatter import UNWANTED


def ways(k: Kernel, arrays: Sequence[Any]) -> Callable[[Register], list[Register]]:
    """Return the way from `i` to entry `i` of each array: by a stride, or through one table."""
    strided, listed = {}, {}
    for number, addresses in enumerate(map(np.atleast_1d, arrays)):
        step = int(addresses[1] - addresses[0]) if len(addresses) > 1 else 0
        if (np.diff(addresses) == step).all():
            strided[number] = k.argument(int(addresses[0])), k.argument(step)
        else:
            listed[number] = addresses
    table = k.pointer(address_table(np.transpose([*listed.values()])))

    def entries(i: Register) -> list[Register]:
        line = table.at(I32, i * len(listed))
        found = {number: k.look_up(line, column) for column, number in enumerate(listed)}
        found |= {number: first + i * step for number, (first, step) in strided.items()}
        return [found[number] for number in range(len(arrays))]

    return entries


def lower_row_loop(layout: Layout, group: Sequence[Map]) -> list[Call]:
    """Return the calls that run statements of one size, and clear the sums that they start."""
    loop = _Loop(layout, group)
    if loop.sums:
        loop.staggered()
    else:
        loop.plain()
    started = [total for total, maker in layout.scatters.sums.items() if maker in group]
    clears = [clear(layout, layout.address(s.start), s.size * layout.tile) for s in started]
    return [*clears, loop.k.as_call()]


class _Loop:
    lanes: Lanes
    at: dict[Any, Register]  # this element's address in each array

    def __init__(self, layout: Layout, group: Sequence[Map]) -> None:
        self.k, self.layout, self.group, self.operands = Kernel(), layout, group, outside(group)
        self.sums = {s: layout.scatters.targets[s] for s in group if s in layout.scatters.targets}
        slots: dict[Any, Any] = self.operands | {s: s.slots for s in group if s in layout.stored}
        self.arrays = {key: layout.address(x) for key, x in slots.items()}
        unwanted = layout.allocate(layout.tile) if self.sums else 0
        for s, ranks in self.sums.items():
            for rank, targets in enumerate(ranks):
                addresses = self.arrays[s, rank] = np.full(s.size, unwanted)
                addresses[targets != UNWANTED] = layout.address(targets[targets != UNWANTED])
        self.entries = ways(self.k, list(self.arrays.values()))
        self.count = self.k.argument(group[0].size)

    def plain(self) -> None:
        """Go through the rows of one element after another."""
        k = self.k
        with k.loop(self.count) as i:
            self._go_to(i)
            with each_row(k, self.layout, True) as self.lanes:
                for statement, x in results(k, self.group, self.lanes.type, self._read):
                    self._write(statement, x)

    def staggered(self) -> None:
        """Start each element during the one before. The processor cannot see that far ahead."""
        k, size = self.k, len(self.group)
        # Cut in the second quarter, where the fewest numbers have to be handed on.
        cut = min(range(size // 4, size // 2), key=lambda cut: len(outside(self.group[cut:])))
        early, late = self.group[:cut], self.group[cut:]
        wanted = outside(late)

        def start(i: Register) -> dict[Map, Register]:
            self._go_to(i)
            made = dict(results(k, early, self.lanes.type, self._read))
            kept = (
                s for s in early if s in self.arrays or s in self.sums or key_of(s.out) in wanted
            )
            return {s: made[s] for s in kept}

        with each_row(k, self.layout, True, vectors=2) as self.lanes:
            waiting = {s: Variable(x) for s, x in start(k.constant(I64, 0)).items()}
            with k.loop(self.count) as i:
                ready = {s: variable.value for s, variable in waiting.items()}
                for statement, x in start(k.least(i + 1, self.count - 1)).items():
                    waiting[statement].value = x
                self._go_to(i)
                known = {key_of(s.out): x for s, x in ready.items()}
                rest = results(
                    k, late, self.lanes.type, lambda key: known.get(key) or self._read(key)
                )
                for statement, x in (*ready.items(), *rest):
                    self._write(statement, x)

    def _go_to(self, i: Register) -> None:
        self.at = dict(zip(self.arrays, self.entries(i), strict=True))

    def _read(self, key: Any) -> Register:
        return self.lanes.read(self.at[key], varies(self.operands[key]))

    def _write(self, statement: Map, x: Register) -> None:
        lanes = self.lanes
        if statement in self.at:
            lanes.at(self.at[statement]).store(as_number(x, lanes.type))
        for rank in range(len(self.sums.get(statement, ()))):
            total = lanes.at(self.at[statement, rank])
            total.store(total.load(lanes.type) + as_number(x, lanes.type))
