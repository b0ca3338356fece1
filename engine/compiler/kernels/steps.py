"""Lowers a Repeat to a loop over its steps. A table says where each step's numbers are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import I64, Register, Variable
from engine.compiler.kernels.call import Call, Kernel
from engine.compiler.kernels.elementwise import as_words, each_row
from engine.compiler.kernels.instructions import as_number, instruction
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import varies
from engine.compiler.passes.repeats import Feed, Repeat, stays_in_code
from engine.op import Op

NARROW = 250  # statements. A shorter step mostly waits for itself, so two vectors of rows share it.


def lower_repeat(layout: Layout, repeat: Repeat) -> list[Call]:
    """Return the calls for a Repeat: one, unless its step is cut into pieces."""
    places, unwanted = range(repeat.period), layout.allocate(layout.tile)
    pieces = [
        _Piece(layout, repeat, places[start : start + repeat.piece], unwanted)
        for start in places[:: repeat.piece]
    ]
    if len(pieces) == 1:
        return [pieces[0].call(0, repeat.steps)]
    return [piece.call(step, step + 1) for step in range(repeat.steps) for piece in pieces]


class _Piece:
    """The kernel for some of a step's statements."""

    def __init__(self, layout: Layout, repeat: Repeat, places: range, unwanted: int) -> None:
        self.layout, self.repeat, self.unwanted = layout, repeat, unwanted
        self.columns: list[Any] = []
        k = self.k = Kernel()
        first, stop, table, pitch = k.argument(), k.argument(), k.pointer(), k.argument()
        own = len(k.given)
        vectors = 1 + (repeat.period < NARROW)
        with each_row(k, layout, repeat[0].varies, vectors) as self.lanes:
            feeds = (feed for place in places for feed in repeat.feeds[place])
            handed = dict.fromkeys((x.maker, x.operands[0]) for x in feeds if x.carried)
            self.carried: dict[Any, Variable] = {
                (maker, x): Variable(self._read([x])) for maker, x in handed
            }
            with k.loop(stop, start=first) as step:
                self.entries = table.at(I64, step * pitch)
                self._step(places)
            for (maker, _), variable in self.carried.items():
                if (last := repeat[maker - repeat.period]) in layout.stored:
                    self.lanes.at(k.argument(layout.address(last.start)), last.varies).store(
                        variable.value
                    )
        self.source, self.table = k.finish(), np.array(self.columns, np.int64).T.copy()
        self.same_in_all = k.given[own:]

    def call(self, first: int, stop: int) -> Call:
        """Return the call for some of the steps."""
        return Call(self.source, [first, stop, self.table, len(self.columns), *self.same_in_all])

    def _step(self, places: range) -> None:
        layout, repeat = self.layout, self.repeat
        results: dict[Any, Register] = {}
        loaded: dict[Any, Register] = {}
        handed = {maker for maker, _ in self.carried}

        def value(feed: Feed, op: Op) -> Register | float:
            operands, maker, carried = feed
            if maker is not None:
                return self.carried[maker, operands[0]].value if carried else results[maker]
            is_literal = type(operands[0]) is float
            if is_literal and stays_in_code(op, operands[0]):
                return operands[0]  # type: ignore[no-any-return]
            if (key := (is_literal, operands)) not in loaded:
                loaded[key] = self._literal(operands) if is_literal else self._read(operands)
            return loaded[key]

        for place in places:
            twins, op = repeat[place :: repeat.period], repeat[place].op
            inputs = [value(feed, op) for feed in repeat.feeds[place]]
            results[place] = instruction(self.k, self.lanes.type, op, inputs)
            # What is handed on can be stored once, after the loop, if no step reads it from memory.
            later = place in handed and twins[-1].start not in repeat.reads
            if not layout.stored.isdisjoint(twins[:-1] if later else twins):
                addresses = [
                    layout.address(s.start) if s in layout.stored else self.unwanted for s in twins
                ]
                pointer = self.lanes.at(self._word(addresses), twins[0].varies)
                pointer.store(as_number(results[place], self.lanes.type))
        for (maker, _), variable in self.carried.items():
            variable.value = as_number(results[maker], self.lanes.type)

    def _word(self, by_step: Sequence[int]) -> Register:
        """Read this step's entry of a new column of the table."""
        if len(set(by_step)) == 1:
            return self.k.argument(by_step[0])
        self.columns.append(by_step)
        return self.entries.at(I64, len(self.columns) - 1).load(I64)

    def _read(self, slots: Sequence[int]) -> Register:
        addresses = self.layout.address(np.array(slots)).tolist()
        return self.lanes.read(self._word(addresses), varies(slots[0]))

    def _literal(self, numbers: Sequence[float]) -> Register:
        return self.lanes.literal(self._word(as_words(self.layout, numbers)))
