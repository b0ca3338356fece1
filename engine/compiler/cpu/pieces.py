"""Decides whether a loop repays threads, and which of its passes each piece takes."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, inf, prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.cpu.regions import Fork, Range
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Branch,
    Buffer,
    Index,
    Literal,
    Loop,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Access, Nest
from engine.compiler.ir.rewriting import defined
from engine.compiler.passes.dependence import Footprint, Sharing
from engine.op import Op


def fork_for(
    loop: Loop, shared: Sharing, work: float, width: int, spread: set[Buffer]
) -> Fork | None:
    """Return the fork for a loop with enough work to repay one, as yet without a body."""
    if loop.count.high < 2 * width:
        return None
    body = Footprint(loop.body)
    work += _gathered(loop, body, spread) * tuning.MERGE_WORK / 2  # the other cores' half
    each = max(work / max(costs.passes(loop), 1), _streamed(loop, body) * tuning.FETCH_WORK)
    products = any(isinstance(s, Nest) for s in walk(loop.body))
    least = tuning.LEAST_PIECE * (1 if products else tuning.MOVING)
    if each * loop.count.high < 2 * least:
        return None
    reach, totals = _reach(loop, shared)
    if any(OPEN in total.shape for total in totals):
        return None
    merging = sum(prod(x.shape) * x.dtype.itemsize for x in totals) * tuning.MERGE_WORK
    share = max(ceil((least + merging) / each), width, 8 * reach)
    if loop.count.high < 2 * share:
        return None
    piece, pieces = Var(INT, 0, 2 * tuning.MOST_THREADS), Var(INT, 1, tuning.MOST_THREADS)
    return Fork([], piece, pieces, loop.count, share, totals, reach)


def _gathered(loop: Loop, body: Footprint, spread: set[Buffer]) -> float:
    """Count the bytes that a loop goes through of buffers that other cores have written."""
    return sum(
        min(abs(prod(x.shape)), costs.passes(loop) * sum(t.times for t in found)) * x.dtype.itemsize
        for x, found in body.touches.items()
        if x in spread
    )


def _streamed(loop: Loop, body: Footprint) -> int:
    """Count the bytes of each pass's own rows. However slight its work, it waits for those."""
    return sum(
        prod(x.shape[1:]) * x.dtype.itemsize
        for x, found in body.touches.items()
        if sum(t.times for t in found if t.place and t.place[0].stride(loop.index))
        >= prod(x.shape[1:])
    )


def _reach(loop: Loop, shared: Sharing) -> tuple[int, dict[Buffer, Op]]:
    """Return how far apart passes can be and still add to one place, as a stencil's do, and the
    totals where there is no such limit."""
    inner = {s.index if isinstance(s, Loop) else defined(s) for s in walk(loop.body)}
    places: dict[Buffer, list[tuple[Index, ...]]] = {total: [] for total in shared.totals}
    for s in walk(loop.body):
        target = s.out if isinstance(s, Nest) else s
        if isinstance(target, (Store, Access)) and target.buffer in places:
            places[target.buffer].append(target.index)
        inner.update(dict(s.axes) if isinstance(s, Nest) else ())

    def along(positions: tuple[Index, ...]) -> float:
        outer = {frozenset(t for t in at.terms if t[0] not in inner) for at in positions}
        if len(outer) > 1 or not (step := abs(positions[0].stride(loop.index))):
            return inf
        rests = [at - Index(next(iter(outer))) for at in positions]
        return (max(at.high for at in rests) - min(at.low for at in rests)) // step

    reaches = {x: min(map(along, zip(*places[x], strict=True)), default=inf) for x in places}
    near = {x: int(n) for x, n in reaches.items() if n <= costs.likely(loop.count) / 16}
    return max(near.values(), default=0), {x: shared.totals[x] for x in places if x not in near}


def _is_uneven(loop: Loop) -> bool:
    """Say whether some passes may take much longer than others."""
    inner: set[object] = {loop.index, *map(defined, walk(loop.body))}
    return any(
        (isinstance(s, Loop) and (s.running or s.count in inner))
        or (isinstance(s, Branch) and any(isinstance(t, Loop) for t in walk([s])))
        for s in walk(loop.body)
    )


def divide(b: Builder, loop: Range, fork: Fork, width: int) -> None:
    """Run a piece's part of the loop. Where passes are uneven, the pieces take turns."""

    def let(op: Op, *inputs: Atom | int) -> Atom:
        return b.let(op, *(Literal(x, INT) if isinstance(x, int) else x for x in inputs))

    def over(x: Atom, y: Atom | int) -> Atom:
        return let(ops.ADD, let(integers.QUOTIENT, let(ops.SUB, x, 1), y), 1)

    reach, count = fork.seam, let(ops.MAXIMUM, loop.count, 0)
    turns = tuning.TURNS if _is_uneven(loop) and not reach else 1
    length = let(ops.MUL, over(over(count, width), let(ops.MUL, fork.pieces, turns)), width)
    piece = let(integers.REMAINDER, fork.piece, fork.pieces) if reach else fork.piece
    with b.nest([turns]) as (turn,):
        number = let(ops.ADD, let(ops.MUL, b.atom(turn), fork.pieces), piece)
        first = let(ops.MINIMUM, let(ops.MUL, number, length), count)
        stop = let(ops.ADD, first, let(ops.MINIMUM, length, let(ops.SUB, count, first)))
        if reach:  # the last passes of a piece meet the next one's first, so they wait
            seam = let(ops.MAXIMUM, let(ops.SUB, stop, ceil(reach / width) * width), first)
            later = let(ops.AT_MOST, fork.pieces, fork.piece)
            first, stop = let(ops.WHERE, later, seam, first), let(ops.WHERE, later, stop, seam)
        b.add(replace(loop, first=first, count=stop))
