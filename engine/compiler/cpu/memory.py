"""Plans where things go in a workspace, so that those which are never alive together share room."""

from __future__ import annotations

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from engine.compiler import tuning
from engine.compiler.cpu.regions import Fork
from engine.compiler.ir.form import Block, Buffer, Loop, New, Statement, Var
from engine.compiler.ir.rewriting import defined

FOREVER = (-1, 2**62)


@dataclass(eq=False, slots=True)
class Place:
    """Some bytes, from one moment to another. Each thread has its own of a private one."""

    size: int
    private: bool
    life: tuple[int, int]
    offset: int = 0


def assigned(s: Statement) -> Sequence[Var]:
    """Return the Vars that a statement assigns, for its block or for its own body."""
    if isinstance(s, Fork):
        return s.piece, s.pieces
    out = s.index if isinstance(s, Loop) else defined(s)
    return [out] if out else []


class Lifetimes:
    """Numbers the statements as written, and finds the first and last that need each thing."""

    def __init__(self, block: Block) -> None:
        self.of: dict[Var | Buffer | Statement, tuple[int, int]] = {}
        self.born: dict[Var, int] = {}
        self._now = 0
        self._depth: dict[Var | Buffer, int] = {}  # how many loops are around its definition
        self._needed: list[set[Var | Buffer]] = []  # by each pass of the loops that are open
        self._visit(block)

    def _visit(self, block: Block) -> None:
        for statement in block:
            start = self._now = self._now + 1
            loop = isinstance(statement, (Loop, Fork))  # a fork's pieces are at different points
            if loop:
                self._needed.append(set())
            if isinstance(statement, New):
                self._depth[statement.buffer] = len(self._needed)
            for out in assigned(statement):
                self._depth[out], self.born[out] = len(self._needed), start
                self._touch(out, start)
            if not (isinstance(statement, New) and statement.fill is None):
                for thing in (*statement.uses(), *statement.reads(), *statement.writes()):
                    if isinstance(thing, (Var, Buffer)):
                        self._touch(thing, start)
            for inner in statement.blocks():
                self._visit(inner)
            if loop:
                for thing in self._needed.pop():
                    self.of[thing] = min(self.of[thing][0], start), self._now
            self.of[statement] = start, self._now

    def _touch(self, thing: Var | Buffer, now: int) -> None:
        self.of[thing] = self.of.get(thing, (now,))[0], now
        if (depth := self._depth.get(thing, 0)) < len(self._needed):
            self._needed[depth].add(thing)


def aligned(size: int) -> int:
    return -(-size // tuning.ALIGNMENT) * tuning.ALIGNMENT


def arrange(places: Iterable[Place], start: int, apart: int = 0) -> int:
    """Give each place an offset from `start` on, and return where the last one ends.

    Arrays are so many bytes `apart`, from each other and from the numbers.
    """
    places = sorted(places, key=lambda place: place.life[0])
    start = aligned(_pack([x for x in places if x.size <= 8], start, 8, 0) + apart)
    return _pack([x for x in places if x.size > 8], start, tuning.ALIGNMENT, apart)


def _pack(places: Sequence[Place], end: int, unit: int, apart: int) -> int:
    alive: list[tuple[int, int, int]] = []  # last moment, start, stop
    gaps: list[tuple[int, int]] = []  # in order, and never touching
    for place in places:
        while alive and alive[0][0] < place.life[0]:
            _release(gaps, *heapq.heappop(alive)[1:])
        size = max(-(-(place.size + apart) // unit), 1) * unit
        fitting = (gap for gap in gaps[:256] if gap[1] - gap[0] >= size or gap[1] == end)
        gap = min(fitting, key=lambda gap: (gap[1] == end, gap[1] - gap[0]), default=(end, end))
        if gap[0] < gap[1]:
            gaps.remove(gap)
        place.offset, stop = gap[0], gap[0] + size
        if stop < gap[1]:
            insort(gaps, (stop, gap[1]))
        end = max(end, stop)
        heapq.heappush(alive, (place.life[1], place.offset, stop))
    return end


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    at = bisect_left(gaps, (start, stop))
    if at < len(gaps) and gaps[at][0] == stop:
        stop = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, stop))
