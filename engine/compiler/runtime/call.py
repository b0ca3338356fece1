"""One call of a traced function."""

from __future__ import annotations

from typing import Any

import numpy as np

from engine import tracing
from engine.collector import making
from engine.compiler.ir.form import F64, BatchMean, Literal, Statement, Store
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.node import record, run
from engine.compiler.runtime.pieces import result
from engine.compiler.runtime.traces import Traced


def call(traced: Traced, function: Function, pieces: list[Any]) -> Any:
    """Return what the function returns, and change what it changes."""
    if traced.is_loss:
        return record(function, traced.slots, pieces)[1][0]
    with making(function.value_count):  # those that it assigns replace the last call's
        outputs = iter(run(function, traced.slots, pieces))
        returned = result(traced.result, outputs)
        traced.commit(outputs)
    return returned


def alone(traced: Traced) -> Function:
    """Return the trace as it is, for a row that belongs to no batch."""
    trace = traced.trace
    constants = traced.constants | ({trace.row: np.zeros((), np.int64)} if trace.row else {})
    return Function(
        trace.name, "one call", list(map(_unbatched, trace.body)), trace.arguments, trace.results,
        trace.stores, constants, trace.leaves, traced.passed, traced.seeded, traced.sources,
    )  # fmt: skip


def _unbatched(statement: Statement) -> Statement:
    if not isinstance(statement, BatchMean):
        return statement
    if statement.counts:
        return Store(statement.out, (), Literal(1.0, F64))
    raise ValueError(
        f"{tracing.users_line()} takes a mean over the batch, as batch norm does in training "
        "mode, of one sample alone. Call model.eval() first, or run a batch of rows of one "
        "shape through map, mean or fit."
    )
