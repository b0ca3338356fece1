"""Decides how many passes of a loop go through its products together.

for r in range(256): ...    ->    for tile in range(8): for r in range(32): ...

More passes use each weight more often once it is loaded. Fewer keep their numbers in the cache, and
leave tiles for the other threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu.threads import get_threads
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    Index,
    Literal,
    Loop,
    New,
    Statement,
    Store,
    Var,
)
from engine.compiler.ir.products import Product
from engine.compiler.ir.rewriting import Rewriter, View, clone
from engine.compiler.passes.dependence import Footprint, Sharing, passes
from engine.compiler.passes.fills import settle_fills

ROWS = 16  # large tiles are multiples of the most lanes that a vector has


def size_in_bytes(buffer: Buffer) -> int:
    return abs(prod(buffer.shape)) * buffer.dtype.itemsize


def private_bytes(body: Footprint) -> int:
    return sum(map(size_in_bytes, body.private))


def tile_size(loop: Loop, body: Footprint, shared: Sharing, outermost: bool) -> int:
    """Return how many passes to take at once."""
    own = [(nest, x) for nest, _ in body.nests for x in nest.sources if loop.index in x.vars]
    read = {
        x.buffer: nest.extent(x) * x.buffer.dtype.itemsize
        for nest, x in own
        if OPEN in x.buffer.shape
    }
    count, held = loop.count.high, private_bytes(body) + sum(read.values()) + 1
    work = sum(nest.work * times for nest, times in body.nests)
    weights = {
        access.buffer: nest.extent(access)
        for nest, _ in body.nests
        for access in nest.accesses
        if access.buffer not in body.private and loop.index not in access.vars
    }
    fetched = sum(
        times * weights.get(access.buffer, 0)
        for nest, times in body.nests
        for access in nest.accesses
    )
    large = held * ROWS > 4 * tuning.SECOND_CACHE
    if large and fetched * tuning.ENOUGH_REUSE <= work:
        return 1
    room = max(tuning.SECOND_CACHE, 2 * sum(map(size_in_bytes, weights)))
    size = min(room // held, 1024)
    size = max(1 << max(size, 1).bit_length() - 1, min(ROWS, tuning.LARGEST_TILE // held), 1)
    if held * count <= room:
        size = count
    # Every thread reads all the weights, and keeps all the totals.
    totals = max(sum(prod(buffer.shape) for buffer in shared.totals), sum(weights.values()) // 2)
    threads = get_threads()
    total_work = work * passes(loop.count)
    if outermost and total_work >= max(tuning.WORTH_DIVIDING, totals * tuning.WORK_PER_TOTAL):
        even = -(-count // (threads * -(-count // (size * threads))))  # as many tiles for each
        size = min(size, max(even + -even % ROWS * (even >= 4 * ROWS), 2))
    return size


@contextmanager
def pieces(builder: Builder, count: Atom, size: int) -> Iterator[tuple[Var, Atom]]:
    """`for piece in range(ceil(count / size)):`. It gives the piece, and how long that is."""
    width = Literal(size, INT)
    before = builder.let(ops.SUB, builder.let(ops.MAXIMUM, count, Literal(0, INT)), Literal(1, INT))
    number = builder.let(ops.ADD, builder.let(integers.QUOTIENT, before, width), Literal(1, INT))
    with builder.loop(number) as piece:
        if isinstance(count, Literal) and count.value % size == 0:
            yield piece, width
        else:
            left = builder.let(ops.SUB, count, builder.let(ops.MUL, piece, width))
            length = builder.let(ops.MINIMUM, left, width)
            if isinstance(length, Var):
                length.low, length.high = 1, size
            yield piece, length


def sliced(product: Product, index: Var, start: Index, length: Atom) -> Product:
    """Return a product over `length` values of `index`, from `start` on."""
    part = Var(INT, 0, length.high - 1)
    out, *sources = [access.replace({index: start + part}) for access in product.accesses]
    axes = tuple((part, length) if axis[0] is index else axis for axis in product.axes)
    return replace(product, axes=axes, out=out, sources=tuple(sources))


def tiled(loop: Loop, size: int, then: Callable[[Loop], Block]) -> Block:
    """Return a loop over tiles, each of which runs `then` of the loop over its own passes."""
    builder, index = Builder(), Var(INT, 0, size - 1)
    with pieces(builder, loop.count, size) as (tile, length):
        body = clone(loop.body, {loop.index: Index.of(tile) * size + index}, fresh=False)
        builder.block += settle_fills(then(Loop(index, length, body)))
    return builder.block


def with_tile_axes(block: Block, tiles: Mapping[Var, int], spaced: bool = False) -> Block:
    """Keep each tile's part of a buffer together, if only loops over such `tiles` go along it.

    `a[16 * tile + r]` becomes `a[tile, r]`. If `spaced`, some rows after each tile stay unused.
    """
    found, views = Footprint(block), {}
    for new in block:
        if not isinstance(new, New) or new.buffer in found.whole or OPEN in new.buffer.shape:
            continue
        places = [touch.place for touch in found.touches.get(new.buffer, [])]
        for axis, positions in enumerate(zip(*places, strict=True)):
            sizes = {_tile_and_row(position, tiles)[2] for position in positions}
            if len(sizes) == 1 and (size := sizes.pop()):
                views[new.buffer] = _by_tiles(new.buffer, axis, size, tiles, spaced)
                break
    return Mover(views).block(block) if views else block


def _tile_and_row(position: Index, tiles: Mapping[Var, int]) -> tuple[Index, Index, int]:
    """Take a position apart. The size of its tiles is 0 if it has none."""
    for tile, size in position.terms:
        row = position - Index.of(tile) * size
        if tiles.get(tile) == size and row.low >= 0 and row.high < size:
            return Index.of(tile), row, size
    return Index(), position, 0


def _by_tiles(buffer: Buffer, axis: int, size: int, tiles: Mapping[Var, int], spaced: bool) -> View:
    shape = (-(-buffer.shape[axis] // size), *buffer.shape[:axis], size, *buffer.shape[axis + 1 :])
    row = max(prod(shape[2:]), 1) * buffer.dtype.itemsize
    spare = spaced * min(tuning.GAP_ROWS, tuning.GAP_ROWS * tuning.GAP // row)
    shape = (shape[0], shape[1] + spare, *shape[2:])

    def locate(place: tuple[Index, ...]) -> tuple[Index, ...]:
        tile, row, _ = _tile_and_row(place[axis], tiles)
        return (tile, *place[:axis], row, *place[axis + 1 :])

    return View(replace(buffer, shape=shape), locate)


class Mover(Rewriter):
    """Copies a block, in which some of the buffers that it starts get another shape or type."""

    def __init__(self, views: Mapping[Buffer, View]) -> None:
        super().__init__(buffers=views, fresh=False)
        self.views = views

    def start(self, old: New) -> None:
        buffer = self.views[old.buffer].buffer if old.buffer in self.views else old.buffer
        self.builder.add(New(buffer, old.fill and literal(old.fill.value, buffer.dtype)))

    def statement(self, old: Statement) -> None:
        if isinstance(old, Store) and old.buffer in self.views:
            value = self.builder.convert(old.value, self.views[old.buffer].buffer.dtype)
            old = old if value is old.value else replace(old, value=value)
        super().statement(old)
