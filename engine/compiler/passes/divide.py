"""Divides large products among threads, together with the loops that follow them.

h = relu(x @ W);  y = h @ V                                                    before
h0 = relu(x @ W0);  y0 = h0 @ V0  |  h1 = relu(x @ W1);  y1 = h1 @ V1;  y = y0 + y1     after

Each thread keeps its own weights and its own results in its own cache. The backward pass is made
from the pieces, so it is divided in the same way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.compiler.passes.graph import LEAST_LOOP, Graph
from engine.compiler.passes.outline import Item
from engine.compiler.passes.products import Block
from engine.compiler.passes.program import NOBODY, Slots, cut

LEAST_JOB = 5000  # cycles that a job must take to repay handing it to another core
LEAST_SUM = 48  # partial results for each thread, below which the caller adds them all up
REMOTE = 12  # how much dearer a partial result from another core is than an input from memory
BY_ROWS, BY_DEPTH, BY_COLUMNS = range(3)


class Team(NamedTuple):
    """How many threads share a call, and whether the weights stay with them between calls.

    Weights that do not are fetched from their stores, where a thread's share should be one stretch.
    """

    threads: int
    keeps_weights: bool = False


ALONE = Team(1)


@dataclass
class Total:
    """Some of the nodes, `out.flat[share]`, for which each of `parts` makes a partial result."""

    parts: list[Block]
    share: slice


Job = tuple[int, Item | Total]  # a thread, and its work


def useful_threads(work: Sequence[Item], rows: int, lanes: int) -> int:
    """Say how many threads the largest product could keep busy, for that many rows at a time."""
    blocks = (item for item in work if isinstance(item, Block))
    cycles = (
        rows * b.left.size * -(-b.out.shape[1] // lanes) / 2 + b.right.size / lanes for b in blocks
    )
    return max(1, int(max(cycles, default=0) // LEAST_JOB))


def divide(graph: Graph, work: Sequence[Item], team: Team) -> list[Job]:
    """Return `work` with some items cut into a piece for each thread."""
    if team.threads == 1:
        return [(NOBODY, item) for item in work]
    return list(_Divider(graph, work, team).jobs())


def _effort(block: Block) -> int:
    return block.left.size * block.out.shape[1]  # type: ignore[no-any-return]


class _Divider:
    def __init__(self, graph: Graph, work: Sequence[Item], team: Team) -> None:
        self.graph, self.work, self.team = graph, work, team
        self.maker = np.full(len(graph.op), NOBODY)  # the thread of each node
        self.large = max(_effort(item) for item in work if isinstance(item, Block)) / 4
        self.cuts: dict[tuple[int, ...], tuple[int, list[Any]]] = {}

    def jobs(self) -> Iterator[Job]:
        for item in self.work:
            if isinstance(item, Block):
                yield from self._block(item)
            elif isinstance(item, list) and (shares := self._loop_shares(item)):
                for thread, share in enumerate(shares):
                    self.maker[members := np.array(item)[share]] = thread
                    yield thread, members.tolist()
            else:
                yield NOBODY, item

    def _as_made(self, makers: Slots, least: int) -> list[Any]:
        """Return each thread's positions, if every thread has enough and they have them all."""
        shares = [np.flatnonzero(makers == thread) for thread in range(int(makers.max()) + 1)]
        fair = len(shares) > 1 and makers.min() != NOBODY and min(map(len, shares)) >= least
        return shares if fair else []

    def _loop_shares(self, members: list[int]) -> list[Any]:
        if not self.graph.is_elementwise(members):
            return []
        inputs = np.array([self.graph.inputs[node] for node in members])
        return self._as_made(self.maker[inputs].max(axis=1), LEAST_LOOP)

    def _choose(self, block: Block) -> tuple[int, list[Any]]:
        """Return the axis along which to cut a product, and the shares."""
        makers, (rows, depth), columns = (
            self.maker[block.left],
            block.left.shape,
            block.out.shape[1],
        )
        if (makers == makers[0]).all() and (shares := self._as_made(makers[0], LEAST_LOOP)):
            return BY_DEPTH, shares
        if shares := self._as_made(makers.max(axis=1), 1):
            return BY_ROWS, shares
        threads = self.team.threads if _effort(block) >= self.large else 1
        if rows > max(depth, columns):
            return BY_ROWS, cut(rows, threads)
        wide = columns * REMOTE * threads >= 2 * depth and len(cut(columns, threads)) == threads
        if wide and (self.team.keeps_weights or len(cut(depth, threads)) < threads):
            return BY_COLUMNS, cut(columns, threads)
        return BY_DEPTH, cut(depth, threads)

    def _block(self, block: Block) -> Iterator[Job]:
        left, right, out = block.left, block.right, block.out
        axis, shares = self._choose(block)
        if axis != BY_ROWS:  # weights are laid out once, so all their uses are cut alike
            axis, shares = self.cuts.setdefault((right.item(0), *right.shape), (axis, shares))
        if len(shares) == 1:
            yield NOBODY, block
        elif axis == BY_DEPTH:
            parts = [Block(left[:, share], right[share], out) for share in shares]
            yield from enumerate(parts)
            sums = cut(out.size, len(parts) if out.size >= LEAST_SUM * len(parts) else 1)
            for thread, share in enumerate(sums) if len(sums) > 1 else [(NOBODY, sums[0])]:
                self.maker[out.ravel()[share]] = thread
                yield thread, Total(parts, share)
        else:
            for thread, share in enumerate(shares):
                rows, columns = (share, slice(None)) if axis == BY_ROWS else (slice(None), share)
                piece = Block(left[rows], right[:, columns], out[rows][:, columns])
                self.maker[piece.out] = thread
                yield thread, piece
