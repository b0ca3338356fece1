"""Runs whole stretches of training steps in native code: forward, backward and update."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import tracing
from engine.compiler.jit import Jit, row_count, row_signatures
from engine.compiler.kernels import rows, threads
from engine.compiler.kernels.builder import F64, I64, Source
from engine.compiler.kernels.call import Call, Kernel, Linked, sequence
from engine.compiler.kernels.layout import NONFINITE, ORDER, Layout, round_up
from engine.compiler.kernels.moves import clear, inside
from engine.compiler.kernels.product import User
from engine.compiler.many_rows import RowPlan, readable, tile_size
from engine.compiler.plan import Workspace
from engine.compiler.program import Given, Product, is_all_of
from engine.compiler.traces import Trace
from engine.compiler.update import Update, rule_calls
from engine.storage import Places

_RATE, _STEP, _SEED, _FIRST, _STOP, _BATCH = range(6)  # cells that steer a stretch


class NonFinite(FloatingPointError):
    """Training met a NaN or inf. `step` counts from 0 within the run that raised."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


@cache
def _steps() -> Source:
    k = Kernel()
    cells, job, body = k.cell(k.argument()), k.cell(k.argument()), k.callee()
    first, stop, batch = (cells.at(I64, cell).load(I64) for cell in (_FIRST, _STOP, _BATCH))
    step, next_row = cells.at(F64, _STEP), job.at(I64, 2)
    job.store(next_row)
    with k.loop(stop, batch, first) as start:
        end = k.least(start + batch, stop)
        next_row.store(start)
        job.at(I64, 1).store(end)
        cells.at(F64, _SEED).store(1 / (end - start).to(F64))
        step.store(step.load(F64) + 1)
        k.run(body, k.rows)
    return k.finish()


def _positions(trained: Places, places: Places) -> NDArray[Any]:
    """Return where each of `places` comes in the runs of `trained`, or -1 if it is not there."""
    by_store = {store: np.full(store.data.size, -1) for store in places.stores}
    done = 0
    for run in trained.runs:
        if run.store in by_store:
            by_store[run.store][run.start : run.stop] = done + np.arange(run.stop - run.start)
        done += run.stop - run.start
    positions = np.empty(places.index.size, np.int64)
    for store, which, index in places.groups:
        positions[which] = by_store[store][index]
    return positions


class _Training(RowPlan):
    """A loss and a rule, compiled together. The weights and the state stay in the workspace."""

    def __init__(self, trace: Trace, tile: int, batch: int, rule: _Rule, *key: Any) -> None:
        super().__init__(trace, tile, key[0], False, key[1], min(batch, tile))
        layout, tiled = self.layout, batch > tile
        self.steering = layout.cells(6)
        self.state_positions: list[NDArray[Any]] = []
        self.state_addresses: list[list[NDArray[Any]]] = [[] for _ in range(rule.states)]
        positions = _positions(rule.places, self.places)
        if not self.passes.seeds or not (positions >= 0).any():
            raise ValueError("the loss depends on none of the optimizer's parameters")
        blocks = [self._block(given, positions, rule) for given in self.passes.parameters]
        offers = {} if tiled else {b: p for b in blocks if (p := self._sole_product(b.given))}
        layout.users.update({product: block.user(product) for block, product in offers.items()})
        backward = self.lower_backward()
        begin, gather, update = [], [], []
        for block in blocks:
            if block in offers and offers[block] not in layout.users:
                continue  # the product took the offer
            given = block.given
            found = layout.address(self.passes.gradients[given])
            gradient = int(found[0])
            if tiled or (np.diff(found) != 1).any():
                gradient = layout.allocate(given.size)
                begin += [clear(layout, gradient, given.size)] * tiled
                gather += inside(layout, add=tiled).calls(gradient + np.arange(given.size), found)
            update.append(block.whole(gradient))
        unused = np.ones(sum(run.stop - run.start for run in rule.places.runs), bool)
        unused[positions[positions >= 0]] = False
        self.unused = np.flatnonzero(
            unused
        )  # they have no gradient, and a rule may still move them
        self.spare = [layout.allocate(self.unused.size) for _ in range(2 + rule.states)]
        self._keep_state(self.unused, np.arange(self.unused.size), self.spare[2:])
        size = round_up(self.unused.size)
        update += rule_calls(rule.trace, layout.real, False, self.steering, size, self.spare)

        tile_body = sequence([self.forward, self.store, backward, *gather])
        step = sequence([*begin, rows.tiles(layout, self.job, tile_body), *update])
        put_back = self.transfer("data", outward=True)
        self.stepping = Linked(Call(_steps(), [self.steering, self.job, step]))
        self.fetching, self.putting_back = Linked(self.fetch), Linked(put_back)

    def is_finite(self, workspace: Workspace) -> bool:
        """Say whether all the weights in a workspace are finite. The padding need not be."""
        for given in self.passes.parameters:
            finite = np.isfinite(workspace.numbers[self.span(given)])
            if not finite.all() and not finite[given.places].all():
                return False
        return bool(np.isfinite(workspace.numbers[self.spare[0] :][: self.unused.size]).all())

    def _keep_state(self, positions: Any, offsets: Any, starts: list[int]) -> None:
        self.state_positions.append(positions)
        for addresses, start in zip(self.state_addresses, starts, strict=True):
            addresses.append(start + offsets)

    def _block(self, given: Given, positions: NDArray[Any], rule: _Rule) -> _Block:
        positions = positions[given.contents]
        trained = positions >= 0
        state = [self.layout.allocate(given.size) for _ in range(rule.states)]
        self._keep_state(positions[trained], given.places[trained], state)
        moving = np.ones(round_up(given.size) if given.size > 1 else 1, bool)
        moving[given.places[~trained]] = False
        runs = np.flatnonzero(np.diff(moving, prepend=False, append=False)).reshape(-1, 2)
        return _Block(self.layout, given, rule.trace, self.steering, state, runs)

    def _sole_product(self, given: Given) -> Product | None:
        """Return the product that is all of a block's gradient, if nothing later needs either."""
        passes = self.passes
        product = passes.program.owner(int(passes.gradients[given][0]))
        if not isinstance(product, Product) or not is_all_of(passes.gradients[given], product):
            return None
        later = passes.backward[passes.backward.index([product]) :]
        needed = {statement for group in later for s in group for statement in s.needs}
        uses = sum(product in passes.program.owners([x]) for x in passes.gradients.values())
        return product if uses == 1 and needed.isdisjoint((given, product)) else None


@dataclass(eq=False)
class _Block:
    """Some weights that lie together, and the calls that update them."""

    layout: Layout
    given: Given
    rule: Trace
    steering: int
    state: list[int]
    runs: NDArray[Any]  # the starts and stops of those that are trained

    def calls(self, first: int, stop: int, gradient: int) -> list[Call]:
        """Update the weights from `first` to `stop`, whose gradients start at `gradient`."""
        layout, calls = self.layout, []
        starts = [layout.address(self.given.start), gradient - first, *self.state]
        for low, high in np.clip(self.runs, first, stop).tolist():
            at = [start + low for start in starts]
            calls += rule_calls(self.rule, layout.real, False, self.steering, high - low, at)
        return calls

    def user(self, product: Product) -> User:
        """Return the offer to update each band of weights as soon as it has its gradient."""
        base = self.layout.address(product.start)
        return lambda place, count, at: self.calls(place - base, place - base + count, at)

    def whole(self, gradient: int) -> Call:
        """Update them all, giving each thread the rows that it had in the products."""
        height, size = len(self.given.places), self.given.size
        cuts = [share.start * (size // height) for share in self.layout.shares(height, size / 4)]
        stretches = pairwise([*cuts, round_up(size)])
        return threads.side_by_side([self.calls(a, b, gradient + a) for a, b in stretches])


class _Rule:
    """An Update as part of a plan's key: two that differ only in their state share a plan."""

    def __init__(self, update: Update) -> None:
        self.trace, self.places, self.states = update.trace(), update.places, update.states
        graph = self.trace.traced.graph
        constants = tuple((node, x.hex()) for node, x in graph.constants.items())
        code = (*graph.op, *graph.inputs, constants, *self.trace.traced.outputs)
        self.key = (code, tuple(self.places.runs))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Rule) and self.key == other.key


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
        workspace.cells[ORDER] = order.ctypes.data
        workspace.cells[plan.steering + _BATCH] = batch_size
        workspace.reals[plan.steering + _RATE] = lr
        undo = self.update.checkpoint()
        run.load()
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
        trace = self.loss.settled(row_signatures(list(columns)), {}, [])
        if trace.outputs.is_value.size != 1:
            count = trace.outputs.is_value.size
            raise ValueError(f"the loss of one sample must be one number, not {count}")
        if trace.traced.results:
            raise tracing.refusal(
                "trains a loss that uses a Value computed before training, which would go stale "
                "after one step. Compute it inside the model or the loss."
            )
        return trace

    def _plan(self, arrays: list[NDArray[Any]], batch_size: int) -> _Training:
        trace = self.trace(*arrays)
        tile = tile_size(trace.passes(True, False), trace.dtype, batch_size)
        rule, dtypes = _Rule(self.update), tuple(array.dtype for array in arrays)
        return trace.plan(
            _Training, tile, min(batch_size, tile + 1), rule, dtypes, threads.get_threads()
        )


class _Run:
    """A workspace in training. The leaves and the Update hold the last state known to be good."""

    def __init__(self, plan: _Training, update: Update, losses: NDArray[Any]) -> None:
        self.plan, self.update, self.losses = plan, update, losses
        self.workspace: Workspace = plan.acquire()
        plan.point(self.workspace, plan.out_arrays, [losses])
        self.workspace.cells[plan.seed_arrays[0]] = self.workspace.address + 8 * (
            plan.steering + _SEED
        )
        runs = update.places.runs
        self.arrays = [[state[k] for state in update.state] for k in range(update.states)]
        self.links = [
            (arrays, plan.state_positions, addresses)
            for arrays, addresses in zip(self.arrays, plan.state_addresses, strict=True)
        ]
        if plan.unused.size:
            weights = [run.store.data[run.start : run.stop] for run in runs]
            self.links.append(
                (weights, [plan.unused], [plan.spare[0] + np.arange(plan.unused.size)])
            )

    def load(self) -> None:
        """Copy the good state into the workspace."""
        plan, workspace = self.plan, self.workspace
        plan.run(plan.fetching, workspace)
        workspace.reals[plan.steering + _STEP] = self.update.steps
        for arrays, positions, addresses in self.links:
            flat = np.concatenate(arrays)
            for these, where in zip(positions, addresses, strict=True):
                workspace.numbers[where] = flat[these]

    def _keep(self) -> None:
        plan, workspace = self.plan, self.workspace
        plan.run(plan.putting_back, workspace)
        self.update.steps = int(workspace.reals[plan.steering + _STEP])
        for arrays, positions, addresses in self.links:
            flat = np.concatenate(arrays)
            for these, where in zip(positions, addresses, strict=True):
                flat[these] = workspace.numbers[where]
            done = 0
            for array in arrays:
                array[:], done = flat[done : done + array.size], done + array.size

    def attempt(self, part: slice) -> Exception | None:
        """Run the steps for some rows. Keep the result, or return what was wrong with it."""
        plan, workspace = self.plan, self.workspace
        workspace.cells[plan.steering + _FIRST] = part.start
        workspace.cells[plan.steering + _STOP] = part.stop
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
