"""Runs stretches of training steps, and keeps the result of each only if it is sound."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.collector import collections_put_off
from engine.compiler.ir.form import INT
from engine.compiler.runtime.code import Code
from engine.compiler.runtime.executable import Executable
from engine.compiler.runtime.function import shaped
from engine.compiler.runtime.pieces import numbers
from engine.compiler.runtime.steps import precision, stretch
from engine.compiler.runtime.traces import Traced
from engine.compiler.runtime.update import Rule

STRETCH_SECONDS = 0.1  # between reports, and the most work that an interruption loses


class NonFinite(FloatingPointError):
    """Training met a NaN or inf. `step` counts from 0 within the run that raised."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


class Settings(NamedTuple):
    """What `Descent.run` was asked for."""

    order: NDArray[Any]
    batch_size: int
    lr: float
    clip_norm: float | None
    losses: NDArray[Any]  # to fill


class _Steps(Code):
    """The code of a stretch, and how fast it was found to be."""

    pace = 2  # steps in a stretch


@collections_put_off()
def _compiled(traced: Traced, rule: Rule, how: tuple[int, bool, bool]) -> _Steps:
    return _Steps(stretch(traced, rule, *how), checked=False)


class Run:
    """The steps that one trace can take. They change the weights in place."""

    def __init__(self, traced: Traced, pieces: list[Any], rule: Rule, settings: Settings) -> None:
        trace, rows = traced.trace, traced.key.rows
        order, size, lr, clip_norm, losses = settings
        self.traced, self.update, self.settings = traced, rule.update, settings
        how = size, order.size % size == 0, clip_norm is not None
        key = stretch, rule.key(), how
        self.code: _Steps = traced.made.get(key) or traced.keep(key, _compiled(traced, rule, how))
        self.cells = [np.zeros((), INT) for _ in range(3)]
        self.spoiled = np.zeros(())
        columns = list(map(numbers, traced.slots[:rows], pieces))
        self.state = [numbers(traced.slots[k], pieces[k], True) for k in range(rows, len(pieces))]
        self.effects = [np.empty(x.shape, x.dtype) for x in trace.results[1:]]
        self.pending: list[list[NDArray[Any]]] = []  # the effects of the steps that were kept
        self.is_carried = len(trace.state) == len(self.effects)  # so only the last ones matter
        self.stores = list(dict.fromkeys([*trace.stores, *rule.state]))
        self.arrays = [
            *self.cells, np.array(lr, float), np.array(clip_norm or 0, float), self.spoiled, order,
            losses, *columns, *self.state, *self.effects, *trace.constants.values(),
            *(shaped(store.data, store) for store in self.stores), *rule.arrays(),
        ]  # fmt: skip

    def stretches(self, done: int, undo: Callable[[], None]) -> Iterator[slice]:
        """Take the steps after `done` rows. If one goes wrong, close in on it by halves, and raise.

        After bad data, call `undo` first.
        """
        code, size, end = self.code, self.settings.batch_size, self.settings.order.size
        if not self.is_carried and len(self.traced.trace.state) < len(self.state):
            end = min(end, done + size)  # state changes its type or shape, and so the trace
        if not self._is_finite():
            raise NonFinite("a weight was NaN or inf")
        executable, suspect = code.usual, 0  # something is wrong before this position
        while done < end:
            steps = code.pace if done >= suspect else -((done - suspect) // size) // 2
            stop = min(end, done + size * (max(steps, 1) if self.is_carried else 1))
            restore = self._checkpoint(self.update.checkpoint() if done else undo)
            try:
                error = self._attempt(executable, done, stop)
            except BaseException:
                restore()
                raise
            if error is None:
                code.usual, part, done = executable, slice(done, stop), stop
                yield part
                continue
            restore()
            if stop - done > size:
                suspect = stop
            elif isinstance(error, NonFinite) and executable is not code.version(careful=True):
                executable, suspect = code.version(careful=True), 0
            else:
                if isinstance(error, NonFinite):
                    error.step = done // size
                elif isinstance(error, (IndexError, ValueError)):
                    self.pending = []
                    undo()
                raise error

    def _attempt(self, executable: Executable, first: int, stop: int) -> Exception | None:
        """Run the steps for some rows, and return what was wrong with them."""
        for cell, number in zip(self.cells, (first, stop, self.update.steps), strict=True):
            cell[()] = number
        self.spoiled[()], began = 0, time.perf_counter()
        try:
            executable.run(self.arrays)
        except Exception as error:
            return error
        if self.spoiled != 0:
            dtype = precision(self.traced)
            return ValueError(f"the data holds a number that is NaN or inf in {dtype}")
        losses = self.settings.losses[first:stop]
        if not np.isfinite(losses).all():
            return NonFinite(f"the loss turned {losses[~np.isfinite(losses)][0]}")
        if not self._is_finite():
            return NonFinite("a gradient or a weight turned NaN or inf")
        steps = -((first - stop) // self.settings.batch_size)
        rate = steps / max(time.perf_counter() - began, 1e-6)
        self.code.pace = max(1, min(int(STRETCH_SECONDS * rate), 1024 * self.code.pace))
        self.update.steps += steps
        earlier = [] if self.is_carried else self.pending
        self.pending = [*earlier, [array.copy() for array in self.effects]]
        return None

    def _is_finite(self) -> bool:
        """Say whether all the weights that are read or moved are finite."""
        used, update = self.traced.trace.used, self.update
        for store in self.stores:
            if not (finite := np.isfinite(store.data)).all():
                matters = used.get(store, False) | update.masks.get(store, store in update.kept)
                if (~finite & matters).any():
                    return False
        return True

    def _checkpoint(self, restore_weights: Callable[[], None]) -> Callable[[], None]:
        pending, copies = self.pending, [array.copy() for array in self.state]

        def restore() -> None:
            restore_weights()
            self.pending = pending
            for array, copy in zip(self.state, copies, strict=True):
                array[...] = copy

        return restore

    def commit(self) -> None:
        """Make the assignments of the steps that were kept."""
        for effects in self.pending:
            self.traced.commit(effects)
