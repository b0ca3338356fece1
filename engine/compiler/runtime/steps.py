"""Writes a stretch of training as one program.

for each step:  gather the batch;  record its mean loss;  sweep;  clip;  update
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from engine import ops
from engine.arrays.storage import Store
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, Term, literal
from engine.compiler.ir.form import (
    F32,
    F64,
    INT,
    OPEN,
    Atom,
    Buffer,
    DType,
    Index,
    Literal,
    Program,
    Record,
    Sweep,
)  # fmt: skip
from engine.compiler.ir.rewriting import Place, View
from engine.compiler.passes.rows import Batch, RowWriter, copy, load, part
from engine.compiler.runtime.batch import MOST_ROWS, bounded, each_row, row_cell, rows_of
from engine.compiler.runtime.traces import Traced
from engine.compiler.runtime.update import Rule


class Controls(NamedTuple):
    """The first externals of the program."""

    first: Buffer  # the stretch, as positions in `order`
    stop: Buffer
    taken: Buffer  # steps before it
    lr: Buffer
    clip: Buffer
    spoiled: Buffer  # turns NaN if the data is not finite
    order: Buffer
    losses: Buffer


def precision(traced: Traced) -> DType:
    """Return the type that the data has to fit: float32 if all the weights are."""
    return F32 if {store.data.dtype for store in traced.trace.stores} == {F32} else F64


def stretch(traced: Traced, rule: Rule, batch_size: int, even: bool, clips: bool) -> Program:
    """Return the program. If `even`, no batch is short.

    After the Controls come the arguments (with whole columns), the effects, the constants, the
    weights that the loss reads, any others that the rule moves, and the rule's externals.
    """
    trace, builder = traced.trace, Builder()
    types = [INT, INT, INT, F64, F64, F64, INT, F64]
    at = Controls(*map(Buffer, [()] * 6 + [(OPEN,)] * 2, types, Controls._fields))
    taken, shared = trace.arguments[: traced.key.rows], trace.arguments[traced.key.rows :]
    columns = dict(zip(taken, traced.columns(OPEN), strict=True))
    weights = dict(trace.stores)
    weights |= {s: Buffer(s.shape[::-1], s.data.dtype) for s in rule.state if s not in weights}
    first, stop, before = (bounded(builder, cell, 0, MOST_ROWS) for cell in at[:3])
    size = Literal(batch_size, INT)
    length = builder.atom(Index.of(stop) - first + (batch_size - 1))

    with builder.loop(builder.let(integers.QUOTIENT, length, size)) as step:
        start = Index.of(step) * batch_size + first
        left = builder.atom(Index.of(stop) - start)
        count = size if even else builder.let(ops.MINIMUM, left, size)
        batch = _gather(builder, at, columns, start, count, precision(traced))
        trained = {store: weights[store] for store in rule.state}
        gradients = _gradients(builder, traced, at, batch, start, count, trained)
        read = _clipping(builder, rule, gradients, at.clip) if clips else lambda g: g
        number = builder.atom(Index.of(step) + before + 1)
        rule.emit(builder, weights, gradients, builder.load(at.lr), number, read)
        for argument, result in trace.state:
            builder.copy(argument, result)

    externals = [*at, *columns.values(), *shared, *trace.results[1:], *trace.constants]
    return Program([*externals, *weights.values(), *rule.externals()], builder.block)


def _gather(
    builder: Builder, at: Controls, columns: Mapping[Buffer, Buffer], start: Index, count: Atom,
    dtype: DType,
) -> dict[Buffer, Buffer]:  # fmt: skip
    """Copy a batch's rows together, and note any number among them that is not finite."""
    batch = {x: builder.new((count.high, *x.shape), x.dtype, name="batch") for x in columns}
    spoiled = builder.new((), dtype, 0.0)
    with builder.loop(count) as row:
        which = bounded(builder, at.order, 0, MOST_ROWS, start + row)
        for x, column in columns.items():
            with builder.nest(x.shape) as index:
                number = builder.load(column, (which, *index))
                builder.store(batch[x], (row, *index), number)
                if x.dtype.kind == "f":
                    rounded = builder.convert(number, dtype)
                    builder.store(spoiled, (), builder.let(ops.SUB, rounded, rounded), ops.ADD)
    builder.store(at.spoiled, (), builder.convert(builder.load(spoiled), F64), ops.ADD)
    return batch


def _gradients(
    builder: Builder, traced: Traced, at: Controls, batch: Mapping[Buffer, Buffer], start: Index,
    count: Atom, trained: Mapping[Store, Buffer],
) -> dict[Store, Buffer]:  # fmt: skip
    """Find the loss of each row and the gradient of their mean, and fill the effects."""
    trace, rows = traced.trace, traced.make(rows_of)
    loss = trace.results[0]
    losses = builder.new((count.high,), loss.dtype, name="losses")
    total = builder.new((), loss.dtype, 0.0, "total")

    def enter(row: Place) -> dict[Buffer, Buffer | View]:
        views = {x: part(column, *row) for x, column in batch.items()}
        return row_cell(builder, traced, start + row[0]) | views

    def leave(row: Place, results: Sequence[View]) -> None:
        number = load(builder, results[0], [0] * len(loss.shape))
        builder.store(losses, row, builder.let(ops.DETACH, number))
        builder.store(total, (), number, ops.ADD)

    with builder.into([]) as body:
        each = Batch(lambda: each_row(builder, count, count.high), enter, leave, count)
        names = RowWriter(rows, builder, each)
    builder.add(record := Record(body))
    seed = builder.new((), loss.dtype, name="seed")
    share = builder.let(ops.DIV, literal(1, loss.dtype), builder.convert(count, loss.dtype))
    builder.store(seed, (), share)
    found = {s: builder.new(w.shape, w.dtype, 0.0, "gradient") for s, w in trained.items()}
    inputs = [(w, found[store]) for store, w in trained.items() if store in trace.stores]
    builder.add(Sweep(record, inputs, [(total, seed)]))
    with builder.loop(count) as row:
        builder.store(at.losses, (start + row,), builder.convert(builder.load(losses, (row,)), F64))
    for effect in trace.results[1:]:
        copy(builder, effect, names.buffer(effect), effect)
    return found


def _clipping(
    builder: Builder, rule: Rule, gradients: Mapping[Store, Buffer], limit: Buffer
) -> Callable[[Atom], Atom]:
    """Return what scales each gradient down, so that the norm of them all is within `limit`."""
    squares = builder.new((), F64, 0.0, "squares")
    for store, gradient in gradients.items():
        with builder.nest(gradient.shape) as index:
            g = builder.convert(builder.load(gradient, index), F64)
            if store in rule.masks:
                trained = builder.load(rule.masks[store], index)
                g = builder.let(ops.WHERE, trained, g, Literal(0.0, F64))
            builder.store(squares, (), builder.let(ops.MUL, g, g), ops.ADD)
    most, total = (Term(builder, builder.load(cell)) for cell in (limit, squares))
    scale = ops.MINIMUM(most / (ops.SQRT(total) + 1e-6), 1.0).atom
    scales = {g.dtype: builder.convert(scale, g.dtype) for g in gradients.values()}
    return lambda g: builder.let(ops.MUL, g, scales[g.dtype])
