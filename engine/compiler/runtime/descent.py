"""`Descent`: trains leaves on a compiled loss, many steps at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import tracing
from engine.compiler.capture.signature import slots
from engine.compiler.ir.form import INT, DType
from engine.compiler.runtime.batch import must_take_turns
from engine.compiler.runtime.columns import Uneven, iterable, row_count
from engine.compiler.runtime.dispatch import Dispatcher
from engine.compiler.runtime.steps import precision
from engine.compiler.runtime.stretches import Run, Settings
from engine.compiler.runtime.traces import Traced
from engine.compiler.runtime.update import Rule, Update


class Loss(Protocol):
    """What `jit` returns."""

    _general: Dispatcher


class Descent:
    """Trains leaves by an Update, on the mean of a compiled loss over each batch of rows."""

    def __init__(self, loss: Loss, update: Update) -> None:
        self.loss, self.update = loss, update

    def prepare(self, *columns: ArrayLike) -> DType:
        """Trace the loss for rows like these, and refuse one that cannot be trained.

        Return the type of the arithmetic: float32 if all the weights are, or else float64.
        """
        return precision(self._traced(columns, implicit=False)[0])

    def run(
        self,
        *columns: ArrayLike,
        order: ArrayLike,
        batch_size: int,
        lr: float,
        report: Callable[[NDArray[Any]], None] | None = None,
        clip_norm: float | None = None,
    ) -> NDArray[Any]:
        """Take a step for each batch of the rows in `order`, and return the loss of each row.

        Gradients whose joint norm is above `clip_norm` are scaled down to it. `report` is given
        the new losses several times a second. Whatever is raised, the leaves and the Update are
        left as they were after some whole step, with finite weights. After bad data (a NaN, an
        inf, an index out of range) they are as they were before this run.
        """
        order, count = np.array(order, dtype=INT), row_count(columns)
        if order.ndim != 1 or not order.size or order.min() < 0 or order.max() >= count:
            raise ValueError(f"order must list some of the {count} rows")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(f"clip_norm must be above 0, not {clip_norm}")
        losses, done = np.empty(order.size), 0
        settings = Settings(order, min(int(batch_size), order.size), lr, clip_norm, losses)
        undo, last = None, (order.size - 1) // settings.batch_size * settings.batch_size
        while done < order.size:
            traced, pieces, keeps_notes = self._traced(columns)
            end = last if keeps_notes and done < last else order.size
            if keeps_notes and done == last:  # the last row's are the ones that stay
                self.loss._general.call(*(iterable(column)[order[-1]] for column in columns))
            run = Run(traced, pieces, Rule(self.update), settings._replace(order=order[:end]))
            undo = undo or self.update.checkpoint()
            try:
                for part in run.stretches(done, undo):
                    done = part.stop
                    if report is not None:
                        report(losses[part])
            finally:
                run.commit()
        return losses

    def _traced(self, columns: Sequence[Any], implicit: bool = True) -> tuple[Traced, Any, bool]:
        """Return the trace, its pieces, and whether it has left out notes such as `self.h = h`."""
        if tracing.is_tracing():
            raise tracing.refusal(tracing.WRITES)
        row_count(columns)
        try:
            traced, pieces = self.loss._general.for_rows(columns, {}, implicit)
        except Uneven:
            raise ValueError("training needs rows of one shape and type: pad them") from None
        trace = traced.trace
        if keeps_notes := bool(trace.commit and trace.only_notes and not traced.has_batch):
            traced = traced.make(Traced.without_effects)
        returned = slots(traced.result)
        if not returned:  # it may be that every call raises, and that error is the one to show
            self.loss._general.map(*(column[:2] for column in columns))
        if (count := sum(math.prod(slot.shape) for slot in returned)) != 1 or len(returned) > 1:
            raise ValueError(f"the loss of one sample must be one number, not {count}")
        self._require_trainable(traced)
        return traced, pieces, keeps_notes

    def _require_trainable(self, traced: Traced) -> None:
        if any(slot.is_value for slot in traced.slots[traced.key.rows :]):
            raise tracing.refusal(
                "trains a loss that uses a Value computed before training, which would go stale "
                "after one step. Compute it inside the model or the loss."
            )
        if any(slot.is_value for slot in traced.slots):
            raise TypeError("the rows to train on must be numbers, not Values: pass floats(X)")
        if must_take_turns(traced) or traced.seeded[1:]:
            raise tracing.refusal(
                "trains a loss that carries state from row to row, or keeps a row's numbers beside "
                "batch_mean, which a batch of rows at once cannot do. "
                "Leave the assignment out, or write a training loop of your own."
            )
        update, used = self.update, traced.trace.used
        if any(store in update.kept for store in traced.trace.viewed):
            raise tracing.refusal(
                "trains a loss that reads a weight's .data from a variable, which would go stale "
                "after one step. Read W.data inside the loss, or keep W.data.copy()."
            )
        masks = update.masks
        trained = (used[s] & masks[s] if s in masks else used[s] for s in update.kept if s in used)
        if not slots(traced.result)[0].is_value or not any(mask.any() for mask in trained):
            raise ValueError("the loss depends on none of the optimizer's parameters")
