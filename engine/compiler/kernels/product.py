"""Lowers a Product: picks its orientation and its kernels, and copies factors that need it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product as product_of
from typing import NamedTuple

from engine.compiler.kernels import matmul, native
from engine.compiler.kernels.call import Call, address_table
from engine.compiler.kernels.layout import ZERO, Layout
from engine.compiler.kernels.moves import first_steps, inside, strides
from engine.compiler.passes.program import Given, Product, Slots, Statement, round_up, varies


class User(NamedTuple):
    """Code that uses up a product's result while it is in the cache, in place of storing it."""

    sink: matmul.Sink
    arguments: Callable[[int], list[int]]  # given where the result would have started
    changes: Statement


@dataclass
class _Problem:
    """`c = a @ b` as matrices of addresses, with the rows of the batch spelled out."""

    a: Slots
    b: Slots
    c: Slots
    rows_per_row: int = 0  # how a's height or depth grows with the rows in the batch, if it does
    depth_per_row: int = 0
    may_be_sparse: bool = False
    b_is_finite: bool = False
    upcoming: tuple[int, int] = (ZERO, 0)


def lower_product(layout: Layout, product: Product) -> list[Call]:
    """Return the calls for a Product."""
    out = product.start + product.places
    options = [
        _problem(layout, product.left, product.right, out),
        _problem(layout, product.right.T, product.left.T, out.T),
    ]
    best = min(options, key=lambda problem: _cost(layout, problem))
    is_final = _in_place(layout, best)[2] and product.mask is None
    user = layout.users.get(product) if is_final else None
    if user is not None:
        layout.used_up[product] = [user.changes]
    calls = _lower(layout, best, user)
    if product.mask is not None:
        arrays = product.mask, product.left, product.right, out
        steps = [layout.row_step(slots) for slots in arrays[1:]]
        tables = [address_table(layout.address(slots)) for slots in arrays]
        sizes = [*product.left.shape, out.shape[1]]
        alarm = layout.address(product.alarm)
        calls.append(Call(matmul.repair(layout.real), [alarm, *sizes, *steps, *tables]))
    return calls


def _problem(layout: Layout, left: Slots, right: Slots, out: Slots) -> _Problem:
    a, b, c = map(layout.by_row, (left, right, out))
    owner = layout.program.owner(int(left[0, 0]))
    if not varies(left) and not varies(right):
        return _Problem(a, b, c)
    if varies(out) and varies(right):
        return _Problem(a, b.reshape(len(b), -1), c.reshape(len(c), -1))
    if varies(out):
        a, c = (x.transpose(0, 2, 1).reshape(-1, x.shape[1]) for x in (a, c))
        p = _Problem(a, b, c, rows_per_row=int(len(left) == 1))
        p.upcoming = layout.upcoming.get(owner, p.upcoming)
    else:  # the sum runs over the rows too
        a = a.transpose(0, 2, 1).reshape(len(a), -1)
        p = _Problem(a, b.transpose(2, 0, 1).reshape(-1, b.shape[1]), c, depth_per_row=len(right))
    p.may_be_sparse = isinstance(owner, Given)  # the caller's data
    p.b_is_finite = layout.finite.issuperset(layout.program.owners([right]))
    return p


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
    if p.rows_per_row or p.depth_per_row:
        cycles *= layout.rows / layout.tile
    for addresses, in_place in zip((p.a, p.b, p.c), _in_place(layout, p), strict=True):
        if not in_place:
            in_blocks = min(addresses.shape) >= 4 and 1 in (strides(addresses) or ())
            cycles += 20 + addresses.size * (2 / layout.lanes if in_blocks else 1)
    return float(cycles)


def _lower(layout: Layout, p: _Problem, user: User | None) -> list[Call]:
    before: list[Call] = []
    after: list[Call] = []
    a, b, c = p.a, p.b, p.c
    a_in_place, b_in_place, c_in_place = _in_place(layout, p)
    if not a_in_place:
        a = layout.matrix(*a.shape)
        before += inside(layout).calls(a, p.a)
    if not b_in_place:
        b = layout.matrix(*b.shape)
        before += inside(layout).calls(b, p.b)
    if not c_in_place:
        c = layout.matrix(*c.shape)
        after += inside(layout).calls(p.c, c)
    return [*before, *_kernels(layout, replace(p, a=a, b=b, c=c), user), *after]


def _block_shape(rows: int, vectors: int, skipping: bool) -> tuple[int, int]:
    """Return the rows and vectors of the block of registers that covers a result soonest."""

    def cycles(shape: tuple[int, int]) -> float:
        height, width = shape
        from_afar = 4 * width if skipping and rows > 3 else 0  # B is then read out of order
        step = max(height * width, height + width, 8, from_afar) + (height + width) / 4
        if skipping:  # the more rows a block has, the fewer steps are zero in all of them
            step = (step + 6) * (1 + height / 10)
        return -(-rows // height) * -(-vectors // width) * step

    shapes = product_of(range(1, min(rows, 8) + 1), range(1, min(vectors, 8) + 1))
    registers = native.host().registers
    return min((s for s in shapes if s[0] * s[1] + s[0] + 1 <= registers), key=cycles)


def _kernels(layout: Layout, p: _Problem, user: User | None) -> list[Call]:
    (rows, depth), columns = p.a.shape, p.c.shape[1]
    type = layout.real.times(_lanes(layout, columns))
    vectors = -(-columns // type.lanes)
    live = min(rows, layout.rows) if p.rows_per_row else rows
    (a_down, a_across), (b_down, _), (c_down, _) = map(first_steps, (p.a, p.b, p.c))
    worthwhile = columns > 4 and (rows >= 4 or p.b_is_finite) and depth >= 16
    skipping = p.may_be_sparse and worthwhile and 1 in (a_down, a_across)
    bits_down = round_up(rows)
    arguments = matmul.Arguments(
        a=p.a[0, 0], b=p.b[0, 0], c=p.c[0, 0], vectors=vectors,
        a_down=a_down, a_across=a_across, b_down=b_down, c_down=c_down,
        bits=layout.cells(bits_down * -(-depth // matmul.WORD)) if skipping else 0,
        bits_down=bits_down, upcoming=p.upcoming[0], upcoming_size=p.upcoming[1],
        rows=rows, rows_per_row=p.rows_per_row or rows,
        depth=depth, depth_per_row=p.depth_per_row or depth,
    )  # fmt: skip
    sink, more = (user.sink, user.arguments(int(p.c[0, 0]))) if user else (None, [])
    shape = _block_shape(max(live, 1), vectors, skipping)
    calls = [Call(matmul.multiply(type, *shape, skipping, sink), [*arguments, *more])]
    if skipping:
        calls.insert(0, Call(matmul.scan(type, a_across == 1, not p.b_is_finite), arguments))
    return calls
