"""Lowers a Product: picks its orientation, copies factors that need it, and shares out the work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product as product_of

import numpy as np

from engine.compiler.kernels import matmul, native
from engine.compiler.kernels.call import Call, address_table
from engine.compiler.kernels.layout import ZERO, Layout, Staged
from engine.compiler.kernels.moves import first_steps, inside, strides
from engine.compiler.kernels.threads import side_by_side
from engine.compiler.passes.program import Given, Product, Slots, is_all_of, round_up, varies

BAND = 4096  # elements of a result that fit the first-level cache beside their user's

# Given where a stretch of the result belongs, its length and where it is, the calls that use it up.
User = Callable[[int, int, int], list[Call]]


@dataclass
class _Problem:
    """`c = a @ b` as matrices of addresses, with the rows of the batch spelled out."""

    a: Slots
    b: Slots
    c: Slots
    rows_per_row: int = 0  # how a's height or depth grows with the rows in the batch, if it does
    depth_per_row: int = 0
    may_be_sparse: bool = False
    staged: Staged | None = None  # if a is one


def lower_product(layout: Layout, product: Product) -> list[Call]:
    """Return the calls for a Product."""
    out = product.start + product.places
    options = [
        _problem(layout, product.left, product.right, out),
        _problem(layout, product.right.T, product.left.T, out.T),
    ]
    best = min(options, key=lambda problem: _cost(layout, problem))
    in_bands = len(best.c) > 1 and product.size == len(best.c) * first_steps(best.c)[0]
    in_bands = in_bands and _in_place(layout, best)[2] and product.mask is None
    user = layout.users.get(product) if in_bands else None
    if user is not None:
        layout.used_up.add(product)
    calls = _lower(layout, best, user)
    if product.mask is not None:
        arrays = product.mask, product.left, product.right, out
        steps = [int(varies(slots)) for slots in arrays[1:]]
        tables = [address_table(layout.address(slots)) for slots in arrays]
        sizes = [*product.left.shape, out.shape[1]]
        alarm = layout.address(product.alarm)
        calls.append(Call(matmul.repair(layout.real), [alarm, *sizes, *steps, *tables]))
    return calls


def _problem(layout: Layout, left: Slots, right: Slots, out: Slots) -> _Problem:
    a, b, c = map(layout.address, (left, right, out))
    row = np.arange(layout.tile)
    owner = layout.program.owner(int(left[0, 0]))
    is_data = owner.varies and isinstance(owner, Given)  # which may be mostly zeros
    if not varies(left) and not varies(right):
        return _Problem(a, b, c)
    if not varies(out):  # the sum runs over the rows too
        a = (a[:, None, :] + row[:, None]).reshape(len(a), -1)
        b = (b + row[:, None, None]).reshape(-1, b.shape[1])
        return _Problem(a, b, c, depth_per_row=len(right), may_be_sparse=is_data)
    if varies(right):
        b, c = ((x[:, :, None] + row).reshape(len(x), -1) for x in (b, c))
        return _Problem(a, b, c)
    a, c = ((x[:, None, :] + row[:, None]).reshape(-1, x.shape[1]) for x in (a, c))
    staged = layout.row_major.get(owner) if len(left) == 1 and is_all_of(left[0], owner) else None
    a = a if staged is None else staged.addresses
    return _Problem(a, b, c, int(len(left) == 1), may_be_sparse=is_data, staged=staged)


def _lanes(layout: Layout, columns: int) -> int:
    return min(layout.lanes, 1 << (columns - 1).bit_length())


def _in_place(layout: Layout, p: _Problem) -> tuple[bool, bool, bool]:
    """Say which of a, b and c the kernel can use where they are."""
    a, b, c = strides(p.a), strides(p.b), strides(p.c)
    padded = round_up(p.c.shape[1], _lanes(layout, p.c.shape[1]))
    c_fits = c is not None and c[1] == 1 and (len(p.c) == 1 or c[0] >= padded)
    return a is not None or p.staged is not None, b is not None and b[1] == 1, c_fits


def _cost(layout: Layout, p: _Problem) -> float:
    """Estimate cycles: two multiply-adds of vectors in each, and the copies."""
    cycles = p.a.size * -(-p.c.shape[1] // layout.lanes) * (0.4 if p.may_be_sparse else 0.5)
    if p.rows_per_row or p.depth_per_row:
        cycles *= layout.rows / layout.tile
    for addresses, in_place in zip((p.a, p.b, p.c), _in_place(layout, p), strict=True):
        if not in_place:
            in_blocks = min(addresses.shape) >= 4 and 1 in (strides(addresses) or ())
            cycles += 20 + addresses.size * (2 / layout.lanes if in_blocks else 1)
    return float(cycles)


def _lower(layout: Layout, p: _Problem, user: User | None) -> list[Call]:
    before, after = [], []
    a, b, c = p.a, p.b, p.c
    a_in_place, b_in_place, c_in_place = _in_place(layout, p)
    if not a_in_place:
        a = layout.matrix(*a.shape)
        before.append(inside(layout).shared(a, p.a))
    if not b_in_place:
        b = layout.matrix(*b.shape)
        before.append(inside(layout).shared(b, p.b))
    if not c_in_place:
        c = layout.matrix(*c.shape)
        after.append(inside(layout).shared(p.c, c))

    (rows, depth), columns = a.shape, c.shape[1]
    cycles = a.size * -(-columns // layout.lanes) / 2 + max(b.size, c.size) / layout.lanes
    jobs, sums = [], []
    staged = p.staged if p.staged and len(p.staged.shares) > 1 else None
    if staged or (depth > 2 * rows and not p.depth_per_row and user is None):
        # B is the large one, so each thread keeps its own rows of B in its own cache.
        for share in staged.shares if staged else layout.shares(depth, cycles):
            partial = layout.matrix(rows, columns) if share.start else c
            jobs.append(_kernels(layout, replace(p, a=a[:, share], b=b[share], c=partial), 0, None))
            if share.start:
                sums += inside(layout, add=True).calls(c, partial)
    else:
        for share in layout.shares(rows, cycles):
            part = replace(p, a=a[share], b=b, c=c[share])
            jobs.append(_kernels(layout, part, share.start, user))
    return [*before, side_by_side(jobs, staged), *sums, *after]


def _even(count: int, most: int) -> int:
    """Return the size of the fewest equal parts, each at most `most`, that cover `count`."""
    return -(-count // -(-count // most))


def _block_shape(rows: int, vectors: int) -> tuple[int, int]:
    """Return the rows and vectors of the block of registers that covers a result soonest."""

    def cycles(shape: tuple[int, int]) -> float:
        height, width = shape
        step = max(height * width, height + width, 8) + (height + width) / 4
        return -(-rows // height) * -(-vectors // width) * step

    shapes = product_of(range(1, min(rows, 8) + 1), range(1, min(vectors, 8) + 1))
    registers = native.host().registers
    return min((s for s in shapes if s[0] * s[1] + s[1] + 1 <= registers), key=cycles)


def _kernels(layout: Layout, p: _Problem, first_row: int, user: User | None) -> list[Call]:
    """Return one thread's calls. For a user, it makes one band of rows at a time, in one place."""
    (rows, depth), columns = p.a.shape, p.c.shape[1]
    type = layout.real.times(_lanes(layout, columns))
    vectors = -(-columns // type.lanes)
    live = min(rows, layout.rows - first_row) if p.rows_per_row else rows
    height, width = _block_shape(max(live, 1), vectors)
    (a_down, a_across), (b_down, _), (pitch, _) = map(first_steps, (p.a, p.b, p.c))
    worthwhile = vectors > 1 and rows >= 4 and 16 <= depth <= matmul.DEEPEST_SPARSE
    sparse = p.may_be_sparse and worthwhile and a_across == 1
    verdict = layout.cells(1) if sparse else ZERO

    def arguments(top: int, count: int) -> matmul.Arguments:
        return matmul.Arguments(
            a=p.a[top, 0], b=p.b[0, 0], c=p.c[0, 0], vectors=vectors, sparse=verdict,
            a_down=a_down, a_across=a_across, b_down=b_down, c_down=pitch,
            rows=count, rows_per_row=p.rows_per_row,
            rows_skipped=first_row if p.rows_per_row else -count,
            depth=depth, depth_per_row=p.depth_per_row,
            depth_skipped=0 if p.depth_per_row else -depth,
        )  # fmt: skip

    calls, lists = [], []
    if sparse:
        lists = [layout.allocate(rows + 1), layout.allocate(p.a.size * 2 // layout.real.size + 32)]
        calls.append(Call(matmul.scan(type), [*arguments(0, rows), *lists, matmul.SET_BITS]))
    band = rows if user is None else round_up(max(min(depth, 64), BAND // pitch), height)
    for top in range(0, rows, band):
        count = min(band, rows - top)
        if sparse:
            kernel = matmul.sparse(type, _even(vectors, 8))
            calls.append(Call(kernel, [*arguments(top, count), *lists, top]))
        calls.append(Call(matmul.dense(type, height, width), arguments(top, count)))
        if user is not None:
            calls += user(int(p.c[top, 0]), count * pitch, int(p.c[0, 0]))
    return calls
