"""Plans a product's kernel: which axes form the block of results that stays in registers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

from engine.compiler.cpu import native
from engine.compiler.ir.form import OPEN, DType, Literal
from engine.compiler.ir.products import Access, Nest, Product

OUT, LEFT, RIGHT = range(3)


class Dimension(NamedTuple):
    """An axis as a kernel sees it."""

    most: int
    steps: tuple[int, ...]  # in elements, for `out` and each source
    argument: int | None = None  # which of the counts gives its length, if that is not `most`
    lanes: int = 1  # how many passes one vector covers

    @property
    def length(self) -> int:
        """The most steps, each of a vector if it lies along the lanes."""
        return -(-self.most // self.lanes)

    @property
    def ragged(self) -> bool:
        """Whether some lanes may be idle."""
        return self.lanes > 1 and (self.argument is not None or self.most % self.lanes != 0)

    @property
    def ends_flush(self) -> bool:
        """Whether the last vector of results can overlap the one before, and so need no mask."""
        is_long = self.argument is None and self.most > self.lanes
        return self.ragged and is_long and self.steps[OUT] != 0


def dimensions(nest: Nest) -> list[Dimension]:
    """Return the axes of a nest, in their order, as few as will do."""
    found: list[Dimension] = []
    given = 0
    for index, count in nest.axes:
        steps = tuple(access.stride(index) for access in nest.accesses)
        if not isinstance(count, Literal):
            found.append(Dimension(max(count.high, 1), steps, given))
            given += 1
        elif count.high != 1:
            found.append(Dimension(max(count.high, 0), steps))
    for outer in list(found):
        for k, inner in enumerate(found):
            fits = outer.steps == tuple(step * inner.most for step in inner.steps)
            if fits and inner is not outer and outer.argument is inner.argument is None:
                if any(each is outer for each in found):
                    found[k] = inner._replace(most=inner.most * outer.most)
                    found = [each for each in found if each is not outer]
                break
    return found


def has_room(nest: Nest, access: Access, lanes: int) -> bool:
    """Say whether whole vectors along the last axis stay inside a buffer, whatever the counts."""
    index, count = nest.axes[-1]
    spare = -count.high % lanes
    return all(
        length != OPEN and position.high + spare * position.stride(index) < length
        for position, length in zip(access.index, access.buffer.shape, strict=True)
        if position.stride(index)
    )


@dataclass(frozen=True)
class Plan:
    """All that a kernel depends on. Equal plans share their code."""

    dtype: DType
    dimensions: tuple[Dimension, ...]
    arguments: int
    fresh: bool
    sparse: bool
    roomy: tuple[bool, ...]
    registers: int
    streams: bool = False  # the left factor is some of the caller's rows, and more will follow

    @property
    def lanes(self) -> int:
        return self.dimensions[-1].lanes

    @property
    def is_deep(self) -> bool:
        """Whether a block's sums take long enough to fetch the places of its results meanwhile."""
        return prod(x.length for x in self.dimensions if not x.steps[OUT]) >= 100

    def is_vector(self, operand: int) -> bool:
        return self.lanes > 1 and self.dimensions[-1].steps[operand] != 0

    def overlaps(self, k: int) -> bool:
        """Say whether a step along a dimension comes to results that partly overlap the last.

        Such a load waits until the store has reached the cache, so other work must come between.
        """
        x, last = self.dimensions[k], self.dimensions[-1]
        return self.is_vector(OUT) and x.lanes == 1 and 0 < abs(x.steps[OUT]) < last.most


Block = dict[int, int]  # by the position of a dimension, how many of its steps are taken at once


def plan(nest: Product) -> Plan:
    """The last axis goes in the lanes, if each buffer lies along it or stands still."""
    found, dtype = dimensions(nest), nest.out.buffer.dtype
    last = found[-1] if found else None
    along = (
        nest.axes
        and last
        and last.steps == tuple(x.stride(nest.axes[-1][0]) for x in nest.accesses)
    )
    lanes = 1
    if last and along and set(last.steps) <= {0, 1} and last.most > 1:
        lanes = min(native.host().lanes(dtype.itemsize), 1 << (last.most - 1).bit_length())
        found[-1] = last._replace(lanes=lanes)
    else:
        found.append(Dimension(1, (0, 0, 0)))
    whole = lanes == 1 or not found[-1].ragged
    merged = not whole and found[-1].most != nest.axes[-1][1].high
    roomy = tuple(whole or (not merged and has_room(nest, x, lanes)) for x in nest.accesses)
    made = Plan(
        dtype,
        tuple(found),
        len(nest.arguments()),
        nest.fresh,
        False,
        roomy,
        native.host().registers,
    )
    if nest.sparse is None or not _can_skip(made):
        return made
    return replace(made, sparse=True, streams=OPEN in nest.sources[0].buffer.shape)


def _can_skip(p: Plan) -> bool:
    """Zeros are looked for in a plain matrix of some size, which is read a number at a time."""
    if len(p.dimensions) > 3 or p.is_vector(LEFT) or not p.is_vector(OUT):
        return False
    *others, columns = p.dimensions
    depth = [x for x in others if not x.steps[OUT] and x.steps[LEFT] and x.steps[RIGHT]]
    rows = [x for x in others if x.steps[OUT] and x.steps[LEFT] and not x.steps[RIGHT]]
    if len(depth) != 1 or len(rows) != 1 or not columns.steps[RIGHT]:
        return False
    small = rows[0].most * depth[0].most <= 2**19  # its bits go on the stack
    contiguous = 1 in (rows[0].steps[LEFT], depth[0].steps[LEFT])
    return small and contiguous and columns.most > 4 and rows[0].most >= 4 and depth[0].most >= 16


def _sides(p: Plan, operand: int, other: int) -> Iterator[Block]:
    """Yield the ways to take several numbers of one factor that meet the same one of the other."""
    yield {}
    own = [k for k, x in enumerate(p.dimensions) if x.steps[OUT] and x.steps[operand]]
    own = [k for k in own if not p.dimensions[k].steps[other] and not p.overlaps(k)]
    for k in own:
        x = p.dimensions[k]
        most = (
            4
            if p.sparse and operand == LEFT and p.dimensions[-1].length > 3
            else 8
            if p.sparse or (x.argument is not None and x.lanes == 1)
            else 16
        )
        for taken in range(2, min(x.length, most) + 1):
            yield {k: taken}
            for small in own:
                y = p.dimensions[small]
                if small != k and 1 < y.length <= 4 and (y.argument is None or y.lanes > 1):
                    yield {k: taken, small: y.length}


@lru_cache(maxsize=256)
def block_shape(p: Plan) -> tuple[Block, Block]:
    """Return the block, along the left factor and along the right, that is soonest done."""

    def summary(side: Block, operand: int) -> tuple[int, float, float]:
        """Return its size, the blocks for each step, and the cache lines that each brings."""
        size = prod(side.values())
        blocks = prod(
            -(-p.dimensions[k].length // n) / p.dimensions[k].length for k, n in side.items()
        )
        return size, blocks, size * (1.0 if p.is_vector(operand) else 0.1)

    def best(operand: int, other: int) -> list[tuple[tuple[int, float, float], Block]]:
        found: dict[int, tuple[tuple[int, float, float], Block]] = {}
        for side in sorted(_sides(p, operand, other), key=lambda side: _spread(p, side, operand)):
            facts = summary(side, operand)
            if facts[0] not in found or facts[1] < found[facts[0]][0][1] * 0.999:
                found[facts[0]] = facts, side
        return list(found.values())

    def cycles(left: tuple[int, float, float], right: tuple[int, float, float]) -> float:
        height, width = left[0], right[0]
        if height * width + min(height, width) + 1 > p.registers:
            return float("inf")
        step = max(height * width, height + width, 8) / 2 + (height + width) / 8
        step += (left[2] + right[2]) / 4
        if p.sparse:  # the more rows a block has, the fewer steps are zero in all of them
            step = (step + 3) * (1 + height / 10)
        return step * left[1] * right[1]

    pairs = [(a, b) for a in best(LEFT, RIGHT) for b in best(RIGHT, LEFT)]
    (_, left), (_, right) = min(pairs, key=lambda pair: cycles(pair[0][0], pair[1][0]))
    return left, right


def _spread(p: Plan, side: Block, operand: int) -> int:
    """Measure how far apart the numbers of a block lie."""
    return sum(abs(p.dimensions[k].steps[operand]) * (n - 1) for k, n in side.items())
