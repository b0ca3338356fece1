"""Cuts each large product into a piece for every thread, along the first axis of its weights.

    g[k, j] = x[r, k] * d[r, j]            for piece: for block: g[k, j] = x[r, ... + k] * d[r, j]
    for k, j: w[k, j] -= g[k, j]     ->                          for k, j: w[... + k, j] -= g[k, j]

So a thread meets the same weights going forward, going back, and in the optimizer, and they stay in
its cache. A result with one user goes to it in blocks, and never leaves the cache at all.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu.passes.packing import staged
from engine.compiler.cpu.passes.tiles import pieces, size_in_bytes, sliced, with_tile_axes
from engine.compiler.cpu.threads import get_threads
from engine.compiler.ir.builder import Builder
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
    Pause,
    Program,
    Statement,
    Var,
)  # fmt: skip
from engine.compiler.ir.products import Access, Product, around
from engine.compiler.ir.rewriting import View, clone, with_blocks
from engine.compiler.passes.cutting import Body
from engine.compiler.passes.dependence import Footprint, sharing


def divide(program: Program) -> Program:
    if not Footprint(program.body).nests:
        return program
    weights = {buffer for buffer in program.externals if OPEN not in buffer.shape}
    return replace(program, body=_block(program.body, weights))


def _block(block: Block, weights: Set[Buffer]) -> Block:
    prints = [Footprint([it]) for it in block]
    if not any(found.nests for found in prints):
        return block
    users: dict[Buffer, list[int]] = {}
    for at, found in enumerate(prints):
        for buffer in found.touches:
            users.setdefault(buffer, []).append(at)
    starts = {it.buffer: at for at, it in enumerate(block) if isinstance(it, New)}
    new: dict[int, Block] = {}
    for at, it in enumerate(block):
        if isinstance(it, Product):
            out, last = it.out.buffer, users[it.out.buffer][-1]
            alone = out in starts and users[out] == [at, last] and last not in new
            waits = alone and _can_wait(it, block[at + 1 : last + 1], prints[at + 1 : last + 1])
            if waits and (both := _with_user(it, block[last], prints[last])):
                new |= {starts[out]: [], at: [], last: both}
            elif _threads(it) > 1:
                index = _axis_to_cut(it, weights)
                new[at] = _divided(it, index)
                for source in it.sources:  # each thread makes the part that it will read
                    k = users[source.buffer][0]
                    is_large = size_in_bytes(source.buffer) > tuning.FIRST_CACHE
                    if is_large and source.buffer in prints[k].written and k not in new:
                        new[k] = _by_pieces(block[k], it, source, index)
        elif prints[at].nests and not _is_divided(it):
            new[at] = [with_blocks(it, lambda inner: _block(inner, weights))]
    block = [each for at, it in enumerate(block) for each in new.get(at, [it])]
    # Side by side in each row, one thread's numbers would keep being fetched by the other.
    loops = {it.index for each in new.values() for it in each if isinstance(it, Loop)}
    places = (x.place for touches in Footprint(block).touches.values() for x in touches)
    terms = (term for place in places for x in place for term in x.terms)
    tiles = {var: n for var, n in terms if var in loops and n > 1}
    return with_tile_axes(block, tiles, spaced=True)


def _threads(product: Product) -> int:
    """Count the threads that it repays. A number fetched costs as much as several products."""
    work = product.work + 8 * max(product.extent(access) for access in product.accesses)
    return max(min(2 * work // tuning.WORTH_DIVIDING, get_threads()), 1)


def _is_divided(it: Statement) -> bool:
    return isinstance(it, Loop) and it.count.high > 1 and sharing(it).independent


def _piece_size(count: int, product: Product) -> int:
    """Prefer equal pieces, and then whole vectors."""
    size = -(-count // _threads(product))
    if size == count:
        return size
    return size if count % size == 0 and size > 100 else -(-size // 16) * 16 if size > 12 else size


def _axis_to_cut(product: Product, weights: Set[Buffer]) -> Var:
    def weight(access: Access) -> int:  # what changes costs more to share than what is only read
        return product.extent(access) * (
            8 if access is product.out or access.buffer in weights else 1
        )

    counts, heaviest = dict(product.axes), max(product.accesses, key=weight)
    own = sorted(heaviest.vars & counts.keys(), key=lambda index: -abs(heaviest.stride(index)))
    own += [index for index in counts if index not in own]
    return max(own, key=lambda index: min(counts[index].high, 8 * get_threads()))


def _by_pieces(writer: Statement, product: Product, source: Access, index: Var) -> Block:
    """Cut the loops that fill a factor row by row as its product is cut, across the rows."""
    if not isinstance(writer, Loop) or source.index[-1] != Index.of(index):
        return [writer]
    found, count = Footprint(writer.body), dict(product.axes)[index]
    body = Body(writer, found.written.keys())
    inner = [it for it in body.steps if source.buffer in Footprint([it]).touches]
    if (
        len(inner) != 1
        or not isinstance(row := inner[0], Loop)
        or row.count != count
        or found.nests
    ):
        return [writer]
    if not sharing(writer, found).independent or not sharing(row).independent:
        return [writer]
    at = body.steps.index(row)
    parts: list[Block] = [body.steps[:at], [row], body.steps[at + 1 :]]
    if (cut := body.cut(parts, [False, True, False])) is None:
        return [writer]
    (starts, (before, middle, after)), builder = cut, Builder()
    *ahead, row = middle.body
    assert isinstance(row, Loop)
    size = _piece_size(count.high, product)
    with pieces(builder, count, size) as (piece, length):
        with builder.into(ahead), builder.loop(length) as column:
            builder.block += clone(row.body, {row.index: Index.of(piece) * size + column})
        builder.add(replace(middle, body=ahead))
    return [*starts, *[before] * bool(parts[0]), *builder.block, *[after] * bool(parts[2])]


def _divided(product: Product, index: Var) -> Block:
    count, builder = dict(product.axes)[index], Builder()
    size = _piece_size(count.high, product)
    if index in product.out.vars:
        with pieces(builder, count, size) as (piece, length):
            builder.add(sliced(product, index, Index.of(piece) * size, length))
        return builder.block
    # Each piece sums part of the terms, into a result of its own.
    number = -(-count.high // size)
    start, copy, out = staged(product, product.out)
    parts = builder.new((number, *start.buffer.shape), start.buffer.dtype, name="parts")
    if any(len(position.terms) > 1 for position in out.index):
        return [product]
    with builder.loop(number) as piece:
        length = Literal(size, INT)
        if count != Literal(size * number, INT):
            left = builder.let(ops.SUB, count, builder.let(ops.MUL, piece, length))
            length = builder.let(
                ops.MINIMUM, builder.let(ops.MAXIMUM, left, Literal(0, INT)), length
            )
        part = replace(product, out=Access(parts, (Index.of(piece), *out.index)), fresh=True)
        builder.add(sliced(part, index, Index.of(piece) * size, length))
    with builder.into([]) as body:
        total: Atom = builder.load(parts, (0, *copy.out.index))
        for k in range(1, number):
            total = builder.let(ops.ADD, total, builder.load(parts, (k, *copy.out.index)))
        total = builder.convert(total, product.out.buffer.dtype)
        builder.store(product.out.buffer, copy.sources[0].index, total, product.combine)
    return builder.block + clone(around(copy.axes, body))


def _can_wait(product: Product, between: Block, prints: list[Footprint]) -> bool:
    changed = any(buffer in found.written for found in prints for buffer in product.reads())
    return product.fresh and not changed and not any(isinstance(it, Pause) for it in between)


def _with_user(product: Product, user: Statement, found: Footprint) -> Block | None:
    """Return a loop over blocks of the result, each of which is made and then used."""
    out, counts = product.out.buffer, dict(product.axes)
    if (
        not isinstance(user, Loop)
        or out in found.whole
        or size_in_bytes(out) <= tuning.FIRST_CACHE * (1 if _threads(product) > 1 else 2)
    ):
        return None
    index = next((index for index in counts if product.out.index[0] == Index.of(index)), None)
    along = all(touch.place[0] == Index.of(user.index) for touch in found.touches[out])
    if not index or not along or not isinstance(count := counts[index], Literal):
        return None
    # Otherwise the other factor would be read again for each block, and cost more than is saved.
    others = [x for x in product.sources if index not in x.vars]
    if any(product.extent(x) > prod(out.shape) for x in others):
        return None
    if user.count != count or not sharing(user).independent:
        return None
    size = _piece_size(count.high, product)
    most = min(max(tuning.FIRST_CACHE * out.shape[0] // size_in_bytes(out), 30), 64)
    builder = Builder()
    with _blocks(builder, count, size, most) as (start, length):
        small = builder.new((length.high, *out.shape[1:]), out.dtype, name=out.name)
        view = View(small, lambda place: (place[0] - start, *place[1:]))
        builder.block += clone([sliced(product, index, start, length)], buffers={out: view})
        with builder.loop(length) as row:
            builder.block += clone(user.body, {user.index: start + row}, {out: view})
    return builder.block


@contextmanager
def _blocks(builder: Builder, count: Atom, size: int, most: int) -> Iterator[tuple[Index, Atom]]:
    """Loop over pieces of `size`, and over blocks of at `most` in each. Give a block's range."""
    even = [n for n in range(most, most // 2, -1) if size % n == 0 and count.high % size == 0]
    block_size = min(size, max(even, key=lambda n: n % 6 == 0 or n % 7 == 0, default=most // 6 * 6))
    with (
        pieces(builder, count, size) as (piece, length),
        pieces(builder, length, block_size) as (block, rows),
    ):
        yield Index.of(piece) * size + Index.of(block) * block_size, rows
