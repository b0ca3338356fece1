"""Runs stretches of training steps, and keeps the result of each only if it is sound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import tracing
from engine.compiler.jit import Jit, row_count, row_signatures
from engine.compiler.kernels import threads
from engine.compiler.kernels.layout import NONFINITE, ORDER
from engine.compiler.kernels.rules import RuleCode
from engine.compiler.passes.divide import Team
from engine.compiler.plan import Workspace
from engine.compiler.row_plan import LARGEST_TILE, readable, tile_size
from engine.compiler.traces import Trace
from engine.compiler.training import BATCH, END, FIRST, RATE, SEED, STEP, RuleKey, Training
from engine.compiler.update import Update


class NonFinite(FloatingPointError):
    """Training met a NaN or inf. `step` counts from 0 within the run that raised."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


class Descent:
    """Trains leaves by an Update, on the mean of a compiled loss over each batch of rows."""

    def __init__(self, loss: Jit, update: Update) -> None:
        self.loss, self.update = loss, update

    def run(
        self,
        *columns: ArrayLike,
        order: ArrayLike,
        batch_size: int,
        lr: float,
        report: Callable[[NDArray[Any]], None] | None = None,
    ) -> NDArray[Any]:
        """Take a step for each batch of the rows in `order`, and return the loss of each row.

        `report` is given the new losses several times a second. Whatever is raised, the leaves
        and the Update are left as they were after some whole step, with finite weights. After
        bad data (a NaN, an inf, an index out of range) they are as they were before this run.
        """
        if tracing.is_tracing():
            raise tracing.refusal(tracing.WRITES)
        arrays = [readable(np.asarray(column)) for column in columns]
        order = np.ascontiguousarray(order, dtype=np.int64)
        count = row_count(tuple(arrays))
        if order.ndim != 1 or not order.size or order.min() < 0 or order.max() >= count:
            raise ValueError(f"order must list some of the {count} rows")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        batch_size = min(int(batch_size), order.size)
        plan = self._plan(arrays, batch_size)
        run = _Run(plan, self.update, np.empty(order.size))
        workspace = run.workspace
        plan.point(workspace, plan.columns, arrays)
        padded = np.pad(order, (0, LARGEST_TILE))  # the loads look one tile ahead
        workspace.cells[ORDER] = padded.ctypes.data
        workspace.cells[plan.steering + BATCH] = batch_size
        workspace.reals[plan.steering + RATE] = lr
        undo = self.update.checkpoint()
        run.load()
        if not plan.is_finite(workspace):
            raise NonFinite("a weight was NaN or inf")
        for part in plan.pace.stretches(order.size, batch_size):
            if run.attempt(part) is not None:
                try:
                    run.replay(part, batch_size)
                except (IndexError, ValueError):
                    undo()
                    raise
            if report is not None:
                report(run.losses[part])
        plan.release(workspace)
        return run.losses

    def trace(self, *columns: NDArray[Any]) -> Trace:
        """Trace the loss for rows like these, and refuse one that cannot be trained."""
        trace = self.loss._traces.settled(row_signatures(list(columns)), {}, [])
        if trace.outputs.is_value.size != 1:
            count = trace.outputs.is_value.size
            raise ValueError(f"the loss of one sample must be one number, not {count}")
        if trace.traced.results:
            raise tracing.refusal(
                "trains a loss that uses a Value computed before training, which would go stale "
                "after one step. Compute it inside the model or the loss."
            )
        return trace

    def _plan(self, arrays: list[NDArray[Any]], batch_size: int) -> Training:
        trace = self.trace(*arrays)
        team = Team(threads.get_threads(), keeps_weights=True)
        passes = trace.passes(True, False, min(batch_size, LARGEST_TILE), team)
        tile = tile_size(passes, trace.dtype, batch_size)
        update, dtypes = self.update, tuple(array.dtype for array in arrays)
        rule = RuleKey(RuleCode(update.trace().traced), update.states, tuple(update.places.runs))
        return trace.plan(Training, passes, tile, min(batch_size, tile + 1), rule, dtypes)


class _Run:
    """A workspace in training. The leaves and the Update hold the last state known to be good."""

    def __init__(self, plan: Training, update: Update, losses: NDArray[Any]) -> None:
        self.plan, self.update, self.losses = plan, update, losses
        self.workspace: Workspace = plan.acquire()
        plan.point(self.workspace, plan.out_arrays, [losses])
        self.workspace.cells[plan.seed_arrays[0]] = self.workspace.address + 8 * (
            plan.steering + SEED
        )
        # Arrays outside, positions in their concatenation, and the addresses of those in here.
        self.links = [
            ([state[k] for state in update.state], plan.state_positions, addresses)
            for k, addresses in enumerate(plan.state_addresses)
        ]
        if plan.unused.size:
            weights = [run.data for run in update.places.runs]
            self.links.append((weights, plan.unused, plan.spare[1] + np.arange(plan.unused.size)))

    def load(self) -> None:
        """Copy the good state into the workspace."""
        plan, workspace = self.plan, self.workspace
        plan.run(plan.fetching, workspace)
        workspace.reals[plan.steering + STEP] = self.update.steps
        for arrays, positions, addresses in self.links:
            workspace.numbers[addresses] = np.concatenate(arrays)[positions]

    def _keep(self) -> None:
        plan, workspace = self.plan, self.workspace
        plan.run(plan.putting_back, workspace)
        self.update.steps = int(workspace.reals[plan.steering + STEP])
        for arrays, positions, addresses in self.links:
            flat = np.concatenate(arrays)
            flat[positions] = workspace.numbers[addresses]
            done = 0
            for array in arrays:
                array[:], done = flat[done : done + array.size], done + array.size

    def attempt(self, part: slice) -> Exception | None:
        """Run the steps for some rows. Keep the result, or return what was wrong with it."""
        plan, workspace = self.plan, self.workspace
        workspace.cells[plan.steering + FIRST] = part.start
        workspace.cells[plan.steering + END] = part.stop
        workspace.cells[NONFINITE] = 0
        try:
            plan.run(plan.stepping, workspace)
        except (IndexError, ValueError) as error:
            return error
        if workspace.cells[NONFINITE]:
            return ValueError(f"the data holds a number that is NaN or inf in {plan.layout.dtype}")
        losses = self.losses[part]
        if not np.isfinite(losses).all():
            return NonFinite(f"the loss turned {losses[~np.isfinite(losses)][0]}")
        if not plan.is_finite(workspace):
            return NonFinite("a gradient or a weight turned NaN or inf")
        try:
            self._keep()
        except KeyboardInterrupt:
            self._keep()
            raise
        return None

    def replay(self, part: slice, batch_size: int) -> None:
        """Go through rows that went wrong again, by halves, and raise at the first bad step."""
        start, stop = part.start, part.stop
        while True:
            self.load()
            middle = start + batch_size * max(1, (stop - start) // batch_size // 2)
            error = self.attempt(slice(start, min(middle, part.stop)))
            if error is None and middle >= part.stop:
                return
            if error is None:
                start = middle
            elif middle - start > batch_size:
                stop = middle
            else:
                if isinstance(error, NonFinite):
                    error.step = start // batch_size
                raise error
