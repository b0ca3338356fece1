"""Lowers sums and maximums: over runs of terms, and over the rows of a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from engine.compiler.kernels.builder import I32, Register, Source, Type, Variable
from engine.compiler.kernels.call import Call, Kernel, address_table
from engine.compiler.kernels.layout import Layout
from engine.compiler.kernels.loops import gather
from engine.compiler.kernels.row_loops import ways
from engine.compiler.passes.program import Across, Reduce, Slots, round_up


def _combine(peak: bool) -> tuple[float, Callable[[Register, Register], Register]]:
    if peak:
        return -math.inf, lambda x, y: x.code.intrinsic("maximum", x, y)
    return 0.0, lambda x, y: x + y


def _starts(lengths: Slots) -> Slots:
    return np.concatenate([[0], np.cumsum(lengths)])


@cache
def _reduce_rows(type: Type, vectors: int, peak: bool) -> Source:
    k, (identity, combine) = Kernel(), _combine(peak)
    count, tile = k.arguments(2)
    out, starts, terms = k.place(type), k.pointer(), k.pointer()
    with k.loop(count) as i, k.loop(k.rows, vectors * type.lanes) as row:
        totals = [Variable(k.constant(type, identity)) for _ in range(vectors)]
        with k.loop(k.look_up(starts, i + 1), start=k.look_up(starts, i)) as t:
            term = k.workspace.at(type, k.look_up(terms, t) + row)
            for v, total in enumerate(totals):
                total.value = combine(total.value, term.at(type, v * type.lanes).load(type))
        for v, total in enumerate(totals):
            out.at(type, i * tile + row + v * type.lanes).store(total.value)
    return k.finish()


@cache
def _reduce_elements(type: Type, peak: bool, folded: bool) -> Source:
    """Each result is a sum of vectors, some contiguous and some gathered, and may be folded."""
    k, (identity, combine) = Kernel(), _combine(peak)
    count, out, spare = k.argument(), k.place(type), k.place(type)
    run_starts, runs, gather_starts, gathers = (k.pointer() for _ in range(4))
    spare.store(k.constant(type.times(1), identity))
    with k.loop(count) as i:
        total = Variable(k.constant(type, identity))
        with k.loop(k.look_up(run_starts, i + 1), start=k.look_up(run_starts, i)) as t:
            total.value = combine(total.value, k.workspace.at(type, k.look_up(runs, t)).load(type))
        with k.loop(k.look_up(gather_starts, i + 1), start=k.look_up(gather_starts, i)) as t:
            total.value = combine(total.value, gather(k, type, gathers, t * type.lanes))
        if folded:
            out.at(type, i).store(total.value.fold(combine))
        else:
            out.at(type, i * type.lanes).store(total.value)
    return k.finish()


def lower_reduce(layout: Layout, statement: Reduce) -> Call:
    """Return the call for a Reduce."""
    terms, lengths = layout.address(statement.terms), statement.lengths
    out = layout.address(statement.start)
    if layout.along_rows(statement.varies):
        type = layout.real.times(layout.row_lanes)
        source = _reduce_rows(type, math.gcd(layout.tile // type.lanes, 4), statement.peak)
        tables = address_table(_starts(lengths)), address_table(terms)
        return Call(source, [statement.size, layout.tile, out, *tables])

    spare = layout.allocate(1, 1)
    options = []
    for folded in (True, False) if statement.size > 1 else (True,):
        owner, reads = _vector_reads(terms, lengths, layout.lanes, spare, folded)
        whole = (np.diff(reads) == 1).all(axis=1) & (reads != spare).all(axis=1)
        cost = whole.sum() + layout.lanes * (~whole).sum() + 4 * statement.size * folded
        options.append((cost, folded, owner, reads, whole))
    _, folded, owner, reads, whole = min(options, key=lambda option: option[:2])
    count = statement.size if folded else round_up(statement.size, layout.lanes) // layout.lanes
    parts = [
        _starts(np.bincount(owner[whole], minlength=count)),
        reads[whole, 0],
        _starts(np.bincount(owner[~whole], minlength=count)),
        reads[~whole],
    ]
    source = _reduce_elements(layout.real.times(layout.lanes), statement.peak, folded)
    return Call(source, [count, out, spare, *map(address_table, parts)])


def _vector_reads(
    terms: Slots, lengths: Slots, lanes: int, spare: int, folded: bool
) -> tuple[Slots, Slots]:
    """Deal terms into vectors: whose each vector is, and its addresses, with `spare` in the gaps.

    If `folded`, a vector holds terms of one result. If not, one term of each of `lanes` results.
    """
    result = np.repeat(np.arange(len(lengths)), lengths)
    rank = np.arange(len(terms)) - _starts(lengths)[result]
    if folded:
        counts, owner, vector, lane = -(-lengths // lanes), result, rank // lanes, rank % lanes
    else:
        counts = np.maximum.reduceat(lengths, np.arange(0, len(lengths), lanes))
        owner, vector, lane = result // lanes, rank, result % lanes
    reads = np.full((counts.sum(), lanes), spare)
    reads[_starts(counts)[owner] + vector, lane] = terms
    return np.repeat(np.arange(len(counts)), counts), reads


def lower_across(layout: Layout, statement: Across) -> Call:
    """Return the call for an Across. Lanes past the last row hold rubbish, and are left out."""
    k, type = Kernel(), layout.real.times(layout.row_lanes)
    terms = ways(k, [layout.address(statement.terms)])
    out = k.place(type, layout.address(statement.start))
    last = (k.rows - 1) & -type.lanes
    lane = k.constant(I32.times(type.lanes), range(type.lanes))
    live = lane < (k.rows - last).to(I32).spread(type.lanes)
    with k.loop(k.argument(statement.size)) as i:
        rows = k.workspace.at(type, *terms(i))
        total = Variable(live.select(rows.at(type, last).load(type), 0))
        with k.loop(last, type.lanes) as row:
            total.value += rows.at(type, row).load(type)
        out.at(type, i).store(total.value.fold(lambda x, y: x + y))
    return k.as_call()
