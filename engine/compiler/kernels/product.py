"""Lowers a Product: picks its orientation, copies factors that need it, and shares out the work."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.compiler.kernels import matmul, native
from engine.compiler.kernels.call import Call, address_table
from engine.compiler.kernels.layout import ZERO, Layout, round_up
from engine.compiler.kernels.moves import inside, strides
from engine.compiler.kernels.threads import side_by_side
from engine.compiler.program import Product, Slots, varies


@dataclass
class _Problem:
    """`c = a @ b` as matrices of addresses, with the rows of the batch spelled out."""

    a: Slots
    b: Slots
    c: Slots
    rows_per_row: int = 0  # how a's height or depth grows with the rows in the batch, if it does
    depth_per_row: int = 0
    may_be_sparse: bool = False


def lower_product(layout: Layout, product: Product) -> list[Call]:
    """Return the calls for a Product."""
    out = product.start + product.places
    options = [
        _problem(layout, product.left, product.right, out),
        _problem(layout, product.right.T, product.left.T, out.T),
    ]
    calls = _lower(layout, min(options, key=lambda problem: _cost(layout, problem)))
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
    is_data = varies(left) and layout.program.owner(int(left[0, 0])).needs == []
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
    owner = layout.program.owner(int(left[0, 0]))
    if owner in layout.row_major and layout.program.owners([left]) == [owner]:
        a = layout.row_major[owner][:, left - owner.start].swapaxes(0, 1).reshape(a.shape)
    return _Problem(a, b, c, rows_per_row=int(len(left) == 1), may_be_sparse=is_data)


def _lanes(layout: Layout, columns: int) -> int:
    return min(layout.lanes, 1 << (columns - 1).bit_length())


def _in_place(layout: Layout, p: _Problem) -> tuple[bool, bool, bool]:
    """Say which of a, b and c the kernel can use where they are."""
    a, b, c = strides(p.a), strides(p.b), strides(p.c)
    padded = round_up(p.c.shape[1], _lanes(layout, p.c.shape[1]))
    c_fits = c is not None and c[1] == 1 and (len(p.c) == 1 or c[0] >= padded)
    return a is not None, b is not None and b[1] == 1, c_fits


def _cost(layout: Layout, p: _Problem) -> float:
    """Estimate cycles: two multiply-adds of vectors in each, and the copies."""
    cycles = p.a.size * -(-p.c.shape[1] // layout.lanes) * (0.4 if p.may_be_sparse else 0.5)
    for addresses, in_place in zip((p.a, p.b, p.c), _in_place(layout, p), strict=True):
        if not in_place:
            in_blocks = min(addresses.shape) >= 4 and 1 in (strides(addresses) or ())
            cycles += 20 + addresses.size * (2 / layout.lanes if in_blocks else 1)
    return float(cycles)


def _lower(layout: Layout, p: _Problem) -> list[Call]:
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
    cycles = a.size * -(-columns // layout.lanes) / 2
    jobs, sums = [], []
    if depth > 2 * rows and not p.depth_per_row:
        # B is the large one, so each thread keeps its own rows of B in its own cache.
        for share in layout.shares(depth, cycles):
            partial = layout.matrix(rows, columns) if share.start else c
            part = _Problem(a[:, share], b[share], partial, p.rows_per_row, 0, p.may_be_sparse)
            jobs.append(_kernels(layout, part, 0))
            if share.start:
                sums += inside(layout, add=True).calls(c, partial)
    else:
        for share in layout.shares(rows, cycles):
            part = _Problem(a[share], b, c[share], p.rows_per_row, p.depth_per_row, p.may_be_sparse)
            jobs.append(_kernels(layout, part, share.start))
    return [*before, side_by_side(jobs), *sums, *after]


def _steps(addresses: Slots) -> list[int]:
    corner = addresses[:2, :2] - addresses[0, 0]
    return [int(corner[-1, 0]), int(corner[0, -1])]


def _even(count: int, most: int) -> int:
    """Return the size of the fewest equal parts, each at most `most`, that cover `count`."""
    return -(-count // -(-count // most))


def _kernels(layout: Layout, p: _Problem, first_row: int) -> list[Call]:
    (rows, depth), columns = p.a.shape, p.c.shape[1]
    type = layout.real.times(_lanes(layout, columns))
    vectors, registers = -(-columns // type.lanes), native.host().registers
    width = _even(vectors, 8 if (rows <= 2 and registers > 16) or rows == 1 else registers // 8)
    height = _even(rows, min(8, (registers - width - 1) // width))
    arguments: list[Any] = [
        *(int(x[0, 0]) for x in (p.a, p.b, p.c)),
        *(*_steps(p.a), _steps(p.b)[0], _steps(p.c)[0], vectors),
        *((rows, p.rows_per_row, first_row) if p.rows_per_row else (rows, 0, -rows)),
        *((depth, p.depth_per_row, 0) if p.depth_per_row else (depth, 0, -depth)),
    ]
    worthwhile = vectors > 1 and rows >= 4 and 16 <= depth <= matmul.DEEPEST_SPARSE
    if not (p.may_be_sparse and worthwhile and _steps(p.a)[1] == 1):
        return [Call(matmul.dense(type, height, width), [*arguments, ZERO])]
    verdict, starts = layout.cells(1), layout.allocate(rows + 1)
    arguments += [verdict, starts, layout.allocate(p.a.size * 2 // layout.real.size + 32)]
    return [
        Call(matmul.scan(type), [*arguments, matmul.SET_BITS]),
        Call(matmul.sparse(type, _even(vectors, 8)), arguments),
        Call(matmul.dense(type, height, width), arguments),
    ]
