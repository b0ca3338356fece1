"""Runs a traced function on many rows at once: `map` and `mean`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from engine import ops
from engine.compiler import tuning
from engine.compiler.capture.signature import Fixed, Nest, Signature, Slot, slots
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import F64, INT, OPEN, Atom, Buffer, DType, Index, Literal, Var
from engine.compiler.ir.rewriting import Place, View
from engine.compiler.passes.rows import Batch, Rows, RowWriter, copy, divide, part
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.lengths import padded
from engine.compiler.runtime.node import record, run
from engine.compiler.runtime.pieces import result, stacked
from engine.compiler.runtime.traces import Traced

MOST_ROWS = 2**40
_COUNT = Slot(int, INT)


def rows_of(traced: Traced, *tapped: Var | Buffer) -> Rows:
    """Find out what varies from row to row."""
    trace = traced.trace
    given = [*trace.arguments[: traced.key.rows], *([trace.row] if trace.row else [])]
    return Rows(trace.body, given, trace.results, set(tapped))


def must_take_turns(traced: Traced) -> bool:
    """Say whether each row assigns to something that outlives it."""
    trace = traced.trace
    if trace.commit is None:
        return False
    effects = trace.results[len(trace.results) - trace.effects :]
    return not effects or not all(map(traced.make(rows_of).is_once, effects))


def tile_size(rows: Rows) -> int:
    """Return how many rows to work on at once."""
    fitting = tuning.TILE_BYTES // max(rows.row_bytes, 1)
    return max(1, min(tuning.TILE, 1 << fitting.bit_length() >> 1))


def bounded(builder: Builder, cell: Buffer, low: int, high: int, *index: Index) -> Var:
    """Load an integer whose bounds the driver answers for."""
    var = builder.load(cell, index)
    var.low, var.high = low, high
    return var


@contextmanager
def each_row(builder: Builder, count: Atom, tile: int) -> Iterator[Place]:
    """`for row in range(count):`, a tile at a time, so that no pass needs memory for all rows."""
    if count == Literal(1, INT):
        yield (Index(),)
        return
    if count.high <= tile:
        with builder.loop(count) as row:
            yield (Index.of(row),)
        return
    size = Literal(tile, INT)
    tiles = builder.let(integers.QUOTIENT, builder.atom(Index.of(count) + (tile - 1)), size)
    with builder.loop(tiles) as which:
        first = Index.of(which) * tile
        left = builder.let(ops.MINIMUM, builder.atom(Index.of(count) - first), size)
        with builder.loop(left) as row:
            yield (first + row,)


def row_cell(builder: Builder, traced: Traced, number: Index) -> dict[Buffer, Buffer | View]:
    """Give a row the number that makes its random numbers its own."""
    if traced.trace.row is None:
        return {}
    cell = builder.new((), INT, name="row")
    builder.store(cell, (), builder.atom(number))
    return {traced.trace.row: cell}


class Plan:
    """What `map`, or `mean`, needs to know of a trace for any number of rows."""

    def __init__(self, traced: Traced, mean: bool) -> None:
        self.mean, self.sources = mean, {} if mean else traced.sources
        self.rows = traced.make(rows_of, *self.sources.values())
        self.slots = [*traced.slots, _COUNT]
        self.result = _averaged(traced.result) if mean else traced.result
        self.tile = tile_size(self.rows)
        # A tape for any number of rows would grow, and could not be laid out for products.
        self.is_bounded = self.rows.has_means or bool(traced.seeded)
        self.sizes: list[int] = []  # the most rows of each function for few of them
        takes_values = any(slot.is_value for slot in traced.slots[: traced.key.rows])
        self.is_exact = bool(traced.seeded) and (takes_values or not mean)  # a gradient a row
        has_effects = traced.trace.commit or traced.trace.warns
        keeps_count = mean or takes_values or traced.has_batch or has_effects
        self.may_pad = self.is_exact and not keeps_count

    def function(self, traced: Traced, count: int) -> Function:
        """Return the function that serves `count` rows."""
        if self.may_pad and count > 1 and count not in self.sizes:
            if len(self.sizes) < tuning.FEW_COUNTS:
                self.sizes.append(count)
            else:
                count = 1 << (count - 1).bit_length()
        if self.is_exact or count <= 1:
            fewest = most = max(count, 1)
        elif count > tuning.TILE and not self.is_bounded:
            fewest, most = tuning.TILE + 1, MOST_ROWS
        else:
            # Threads divide the most rows between them, so that should be near the usual count.
            fewest, most = 1, next((size for size in self.sizes if size >= count), 0)
            if not most:
                most = 1 << (count - 1).bit_length() if self.sizes else count
                self.sizes.append(most)
        return traced.make(_function, self.mean, fewest, most)

    def run(self, traced: Traced, function: Function, pieces: list[Any], count: int) -> Any:
        """Return the results for all the rows. The columns lead the pieces."""
        if not count:
            empty = (np.empty((0, *x.shape[1:]), x.dtype) for x in function.outputs)
            return stacked(self.result, empty)
        if self.mean and traced.is_loss:
            return record(function, self.slots, [*pieces, count])[1][0]
        if (room := function.rows[0]) > count:  # the last row fills it, and is then dropped
            columns = [padded(x, room - count) for x in pieces[: traced.key.rows]]
            arrays = run(function, self.slots, [*columns, *pieces[len(columns) :], count], room)
            return stacked(self.result, (x[:count] for x in arrays))
        outputs = iter(run(function, self.slots, [*pieces, count], count))
        returned = result(self.result, outputs) if self.mean else stacked(self.result, outputs)
        traced.commit(outputs)
        return returned


def _function(traced: Traced, mean: bool, fewest: int, most: int) -> Function:
    trace, plan, builder = traced.trace, traced.make(Plan, mean), Builder()
    length, counter = most if fewest == most else OPEN, Buffer((), INT, "count")
    count = Literal(most, INT) if fewest == most else bounded(builder, counter, fewest, most)
    taken, shared = trace.arguments[: traced.key.rows], trace.arguments[traced.key.rows :]
    columns = traced.columns(length)
    leading, returned = () if mean else (length,), slots(plan.result)
    outputs = [Buffer((*leading, *slot.shape), _dtype(slot), "result") for slot in returned]
    totals = [builder.new(x.shape, F64, 0.0, "total") for x in outputs] if mean else []

    def enter(row: Place) -> dict[Buffer, Buffer | View]:
        views = {x: part(column, *row) for x, column in zip(taken, columns, strict=True)}
        (number,) = row
        if trace.row and plan.may_pad:  # padding draws what the last row does
            last = builder.atom(Index.of(bounded(builder, counter, 1, most)) - 1)
            number = Index.of(builder.let(ops.MINIMUM, builder.atom(number), last))
        return row_cell(builder, traced, number) | views

    def leave(row: Place, results: Sequence[View]) -> None:
        for k, output in enumerate(outputs):
            target = totals[k] if mean else part(output, *row)
            copy(builder, target, results[k], trace.results[k], mean)

    tile = plan.tile if most == MOST_ROWS else most
    batch = Batch(lambda: each_row(builder, count, tile), enter, leave, count)
    names = RowWriter(plan.rows, builder, batch)
    for output, total in zip(outputs, totals, strict=False):
        divide(builder, output, total, count)
    for effect in (effects := trace.results[len(returned) :]):
        builder.copy(effect, names.buffer(effect))
    sources = {k: names.zeros[x] for k, x in plan.sources.items() if x in names.zeros}
    how = "one row" if most == 1 else "rows" if most == MOST_ROWS else f"up to {most:,} rows"
    return Function(
        trace.name, f"{'the mean of' if mean else 'a map over'} {how}", builder.block,
        [*columns, *shared, counter], [*outputs, *effects], trace.stores, traced.constants,
        trace.leaves, traced.passed, traced.seeded, sources, (fewest, most),
    )  # fmt: skip


def _dtype(slot: Slot) -> DType:
    return F64 if slot.element is float else slot.dtype


def _averaged(signature: Signature) -> Signature:
    """The mean of integers, or of conditions, is a float."""
    if isinstance(signature, Nest):
        return signature._replace(items=tuple(map(_averaged, signature.items)))
    if isinstance(signature, Fixed) or signature.dtype.kind == "f":
        return signature
    element = np.ndarray if signature.element is np.ndarray else float
    return signature._replace(element=element, dtype=F64)
