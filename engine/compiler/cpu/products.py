"""The kernel of a Product. A block of results stays in registers while the factors stream past.

One axis lies along the lanes. A factor that does not move along it is read a number at a time, and
spread over them. If the result does not, the lanes are summed at the end.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from operator import add

from engine.compiler.cpu import copies, hints, masks
from engine.compiler.cpu.blocking import LEFT, OUT, RIGHT, Block, Dimension, Plan, block_shape, plan
from engine.compiler.cpu.builder import I64, POINTER, Code, Register, Source, Variable
from engine.compiler.cpu.instructions import type_of
from engine.compiler.cpu.zeros import Nonzeros
from engine.compiler.ir.products import Nest, Product


def kernel(nest: Nest, fetches: bool = False) -> Source:
    """Return a function of the address of each access, and of the nest's arguments.

    If it `fetches` what a thread's hints name, it takes that thread's private memory last.
    """
    if isinstance(nest, Product):
        return _multiply(plan(nest), fetches)
    return copies.kernel(nest)


@lru_cache(maxsize=256)
def _multiply(p: Plan, fetches: bool) -> Source:
    return _Kernel(p, fetches).write()


@dataclass
class _Step:
    """One of the positions that a block has along a dimension."""

    position: Register  # in passes, of which each lane has one
    ahead: Register | int  # of the block's first
    new: Register | None  # whether no other block, and no earlier position, has dealt with it


class _Kernel:
    def __init__(self, p: Plan, fetches: bool) -> None:
        self.plan, self.fetches = p, fetches
        self.code = Code(*[POINTER] * 3, *[I64] * p.arguments, *[POINTER] * fetches)
        self.type = type_of(p.dtype, p.lanes)
        self.lane_axis = len(p.dimensions) - 1
        self.left, self.right = block_shape(p)

    def count(self, x: Dimension) -> Register:
        if x.argument is None:
            return self.code.constant(I64, x.most)
        return self.code.parameters[3 + x.argument]

    def moved(self, pointers: Sequence[Register], x: Dimension, at: Register) -> list[Register]:
        return [
            pointer.at(self.type, at * step) if step else pointer
            for pointer, step in zip(pointers, x.steps, strict=True)
        ]

    def write(self) -> Source:
        code, dimensions = self.code, self.plan.dimensions
        pointers, shape = code.parameters[:3], self.left | self.right
        self.nonzeros = None
        if self.plan.sparse:
            self.nonzeros = Nonzeros(code, self.plan, pointers, self.count)
        # The larger factor is gone through once, in order.
        large = max((LEFT, RIGHT), key=lambda k: prod(x.most for x in dimensions if x.steps[k]))
        outer = [k for k, x in enumerate(dimensions) if x.steps[OUT]]
        outer.sort(key=lambda k: -max(abs(dimensions[k].steps[large]), 2 * self.plan.overlaps(k)))
        steps: dict[int, list[_Step]] = {}
        with ExitStack() as loops:
            self.fetch = self.fetches and loops.enter_context(hints.fetching(code.parameters[-1]))
            for k in outer:
                steps[k] = loops.enter_context(self._blocks(dimensions[k], shape.get(k, 1)))
                pointers = self.moved(pointers, dimensions[k], steps[k][0].position)
            self._block(pointers, steps)
        return code.finish()

    @contextmanager
    def _blocks(self, x: Dimension, taken: int) -> Iterator[list[_Step]]:
        """Loop over a dimension. The last block overlaps the one before, or repeats a row."""
        code, count, lanes = self.code, self.count(x), x.lanes
        is_one = x.argument is None and x.length == taken
        with nullcontext(count.like(0)) if is_one else code.loop(count, taken * lanes) as top:
            if x.argument is not None and lanes == 1 and taken > 1:
                rows = [masks.least(top + i, count - 1) for i in range(taken)]
                yield [_Step(row, row - top, top + i < count) for i, row in enumerate(rows)]
                return
            overlaps = x.length % taken
            first = masks.least(top, (x.length - taken) * lanes) if overlaps else top
            aheads = range(0, taken * lanes, lanes)
            steps = [_Step(first + i, i, first + i >= top if overlaps else None) for i in aheads]
            if x.ends_flush:
                due = steps[-1].position
                at = masks.least(due, x.most - lanes)
                steps[-1] = _Step(at, at - first, ~masks.below(due - at, lanes))
                if taken == 1:
                    steps[0].ahead = 0
            yield steps

    def _block(self, pointers: list[Register], steps: dict[int, list[_Step]]) -> None:
        code, dimensions = self.code, self.plan.dimensions
        lanes = dimensions[-1]
        live: dict[int, Register] = {}  # for each step along the lanes, those that are in use
        if lanes.ragged and not lanes.ends_flush:
            for k, step in enumerate(steps.get(self.lane_axis, [])):
                only_last = lanes.argument is None and len(steps[self.lane_axis]) == lanes.length
                if not only_last or k == lanes.length - 1:
                    live[k] = masks.below(self.count(lanes) - step.position, lanes.lanes)
        rows, columns = (_corners(side) for side in (self.left, self.right))
        sums = [[Variable(code.constant(self.type, 0)) for _ in columns] for _ in rows]

        def offset(corner: Block, operand: int) -> Register | int:
            parts = [steps[k][i].ahead * dimensions[k].steps[operand] for k, i in corner.items()]
            return sum(parts[1:], parts[0]) if parts else 0

        offsets = {
            LEFT: [offset(x, LEFT) for x in rows],
            RIGHT: [offset(x, RIGHT) for x in columns],
        }
        if self.plan.is_vector(OUT) and self.plan.is_deep:  # another core may hold these lines
            for row in rows:
                for column in columns[:: 64 // (self.type.size * self.type.lanes) or 1]:
                    masks.prefetch(pointers[OUT].at(self.type, offset(row | column, OUT)), True)
        with self._depth(pointers, steps) as (at, summed):

            def factor(operand: int, k: int) -> Register:
                place = at[operand].at(self.type, offsets[operand][k])
                if not self.plan.is_vector(operand):
                    return place.load(self.type.times(1)).spread(self.type.lanes)
                corner = (rows if operand == LEFT else columns)[k]
                mask = summed or live.get(corner.get(self.lane_axis, 0))
                return masks.load(place, self.type, None if self.plan.roomy[operand] else mask)

            # The shorter side waits in registers, while the longer is read a number at a time.
            held, passing = (LEFT, RIGHT) if len(rows) < len(columns) else (RIGHT, LEFT)
            waiting = [factor(held, k) for k in range(len(offsets[held]))]
            for j in range(len(offsets[passing])):
                x = factor(passing, j)
                for k, y in enumerate(waiting):
                    total = sums[k][j] if held == LEFT else sums[j][k]
                    old = total.value
                    total.value = summed.select(old + x * y, old) if summed else old + x * y
        for row, line in zip(rows, sums, strict=True):
            for column, total in zip(columns, line, strict=True):
                corner = row | column
                new = [flag for k in steps if (flag := steps[k][corner.get(k, 0)].new)]
                place = pointers[OUT].at(self.type, offset(corner, OUT))
                self._store(place, total.value, new, live.get(corner.get(self.lane_axis, 0)))

    @contextmanager
    def _depth(
        self, pointers: list[Register], steps: dict[int, list[_Step]]
    ) -> Iterator[tuple[list[Register], Register | None]]:
        """Loop over what is summed. It gives the addresses, and a mask if some lanes are idle."""
        depth = [x for x in self.plan.dimensions if not x.steps[OUT]]
        depth.sort(
            key=lambda x: -abs(x.steps[LEFT] if self.plan.is_vector(LEFT) else x.steps[RIGHT])
        )
        summed = None
        with ExitStack() as loops:
            for x in depth:
                if self.nonzeros:
                    rows = [step.position for step in steps[self.nonzeros.row_axis]]
                    at = loops.enter_context(self.nonzeros.steps(rows))
                elif x.length == 1 and (x.argument is None or x.lanes > 1):
                    at = self.code.constant(I64, 0)
                else:
                    at = loops.enter_context(self.code.loop(self.count(x), x.lanes))
                pointers = self.moved(pointers, x, at)
                if x.ragged:
                    summed = masks.below(self.count(x) - at, x.lanes)
            if self.fetch:
                self.fetch()
            yield pointers, summed

    def _store(
        self, place: Register, total: Register, new: list[Register], live: Register | None
    ) -> None:
        if not self.plan.is_vector(OUT):
            total = total.fold(add)
        if not self.plan.fresh:
            old = masks.load(place, total.type, live)
            total = old + total
            for flag in new:
                total = flag.select(total, old)
        masks.store(place, total, live)


def _corners(side: Block) -> list[Block]:
    """List the positions in one side of a block."""
    return [dict(zip(side, at, strict=True)) for at in product(*map(range, side.values()))]
