"""Compiles a loss and an update rule together, as native code for a stretch of steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import rows
from engine.compiler.kernels.builder import F64, I64, Source
from engine.compiler.kernels.call import Call, Kernel, Linked, sequence
from engine.compiler.kernels.layout import Layout
from engine.compiler.kernels.moves import clear, inside
from engine.compiler.kernels.product import User
from engine.compiler.kernels.rules import RuleCode
from engine.compiler.kernels.tasks import Task, together
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.program import NOBODY, Given, Product, is_all_of, round_up
from engine.compiler.plan import Workspace
from engine.compiler.row_plan import RowPlan
from engine.compiler.traces import Trace
from engine.storage import Places, Run

RATE, STEP, SEED, FIRST, END, BATCH = range(6)  # cells that steer a stretch


@cache
def _steps() -> Source:
    k = Kernel()
    cells, job, body = k.cell(k.argument()), k.cell(k.argument()), k.callee()
    first, stop, batch = (cells.at(I64, cell).load(I64) for cell in (FIRST, END, BATCH))
    step, next_row = cells.at(F64, STEP), job.at(I64, rows.NEXT_ROW)
    job.at(I64, rows.NEIGHBOUR).store(job)
    job.at(I64, rows.BITE).store(batch)
    with k.loop(stop, batch, first) as start:
        end = k.least(start + batch, stop)
        next_row.store(start)
        job.at(I64, rows.STOP).store(end)
        cells.at(F64, SEED).store(1 / (end - start).to(F64))
        step.store(step.load(F64) + 1)
        k.run(body, k.rows)
    return k.finish()


def _positions(trained: tuple[Run, ...], places: Places) -> NDArray[Any]:
    """Return where each of `places` comes in the runs of `trained`, or -1 if it is not there."""
    by_store = {store: np.full(store.data.size, -1) for store in places.stores}
    done = 0
    for run in trained:
        if run.store in by_store:
            by_store[run.store][run.start : run.stop] = done + np.arange(run.stop - run.start)
        done += run.stop - run.start
    positions = np.empty(places.index.size, np.int64)
    for store, which, index in places.groups:
        positions[which] = by_store[store][index]
    return positions


class Training(RowPlan):
    """A loss and a rule, compiled together. The weights and the state stay in the workspace."""

    def __init__(
        self, trace: Trace, passes: Passes, tile: int, batch: int, rule: RuleKey, dtypes: Any
    ) -> None:
        super().__init__(trace, passes, tile, min(batch, tile), dtypes)
        self.layout.finite.update(self.passes.parameters)  # or no stretch is kept
        layout, tiled = self.layout, batch > tile
        self.steering = layout.cells(6)
        self._state_parts: list[NDArray[Any]] = []
        positions = _positions(rule.runs, self.places)
        if not self.passes.seeds or not (positions >= 0).any():
            raise ValueError("the loss depends on none of the optimizer's parameters")
        blocks = [self._block(given, positions, rule) for given in self.passes.parameters]
        offers = {} if tiled else {b: p for b in blocks if (p := self._sole_product(b))}
        layout.users.update({product: block.user(product) for block, product in offers.items()})
        each_tile = [*self.lower_forward(), self.store, *self.lower_backward()]
        before: list[Task] = []
        after = [Task(NOBODY, self._update_unused(positions, rule))]
        for block in blocks:
            if offers.get(block) in layout.used_up:
                continue
            given, slots = block.given, passes.gradients[block.given]
            found, makers = layout.address(slots), passes.program.owners([slots])
            gradient = int(found[0])
            if tiled or (np.diff(found) != 1).any():  # add up over the tiles, or put in order
                layout.work_for(given.thread)
                gradient = layout.allocate(given.size)
                before += [Task(given.thread, [clear(layout, gradient, given.size)])] * tiled
                moves = inside(layout, add=tiled).calls(gradient + np.arange(given.size), found)
                each_tile.append(Task(given.thread, moves, makers))
            after.append(Task(given.thread, block.calls(gradient), makers, [given]))
        if not tiled:  # a thread goes straight on from its gradients to its weights
            each_tile, after = each_tile + after, []
        tiles = rows.tiles(layout, self.job, together(each_tile))
        step = sequence([together(before), tiles, together(after)])
        self.putting_back = Linked(together(self.transfer("data", outward=True)))
        self.stepping = Linked(Call(_steps(), [self.steering, self.job, step]))
        self.fetching = Linked(together(self.transfer("data")))
        self.state_positions, *self.state_addresses = np.hstack(self._state_parts)

    def _update_unused(self, positions: NDArray[Any], rule: RuleKey) -> list[Call]:
        """Weights that the loss does not read have no gradient, and a rule may still move them."""
        unused = np.ones(sum(run.stop - run.start for run in rule.runs), bool)
        unused[positions[positions >= 0]] = False
        self.unused, count = np.flatnonzero(unused), int(unused.sum())
        self.spare = [self.layout.allocate(count) for _ in range(2 + rule.states)]
        self._keep_state(self.unused, np.arange(count), self.spare[2:])
        real, size = self.layout.real, round_up(count)
        return rule.code.calls(real, False, self.steering, size, self.spare)

    def is_finite(self, workspace: Workspace) -> bool:
        """Say whether all the weights in a workspace are finite. The padding need not be."""
        for given in self.passes.parameters:
            finite = np.isfinite(workspace.numbers[self.span(given)])
            if not finite.all() and not finite[given.places].all():
                return False
        return bool(np.isfinite(workspace.numbers[self.spare[1] :][: self.unused.size]).all())

    def _keep_state(self, positions: Any, offsets: Any, starts: list[int]) -> None:
        self._state_parts.append(np.array([positions, *(start + offsets for start in starts)]))

    def _block(self, given: Given, positions: NDArray[Any], rule: RuleKey) -> _Block:
        positions = positions[given.contents]
        trained = positions >= 0
        self.layout.work_for(given.thread)
        state = [self.layout.allocate(given.size) for _ in range(rule.states)]
        self._keep_state(positions[trained], given.places[trained], state)
        moving = np.ones(round_up(given.size) if given.size > 1 else 1, bool)
        moving[given.places[~trained]] = False
        runs = np.flatnonzero(np.diff(moving, prepend=False, append=False)).reshape(-1, 2)
        return _Block(self.layout, given, rule.code, self.steering, state, runs)

    def _sole_product(self, block: _Block) -> Product | None:
        """Return the product that is all of a block's gradient, if nothing later needs either."""
        passes, given = self.passes, block.given
        if block.runs.tolist() != [[0, round_up(given.size)]]:
            return None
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
    rule: RuleCode
    steering: int
    state: list[int]
    runs: NDArray[Any]  # the starts and stops of those that are trained

    def calls(self, gradient: int) -> list[Call]:
        """Update the weights, whose gradients start at `gradient`."""
        layout, calls = self.layout, []
        starts = [gradient, layout.address(self.given.start), *self.state]
        for low, high in self.runs.tolist():
            at = [start + low for start in starts]
            calls += self.rule.calls(layout.real, False, self.steering, high - low, at)
        return calls

    def user(self, product: Product) -> User:
        """Return the offer to update each weight as soon as it has its gradient."""
        base = self.layout.address(product.start)
        offsets = [start - base for start in (self.layout.address(self.given.start), *self.state)]
        return User(
            self.rule, lambda at: [self.steering, False, *(at + x for x in offsets)], self.given
        )


@dataclass(frozen=True)
class RuleKey:
    """An Update as part of a plan's key: two that differ only in their state share a plan."""

    code: RuleCode
    states: int
    runs: tuple[Run, ...]
