"""Copies or adds numbers from one set of addresses to another, in the largest blocks that fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from engine.compiler.kernels.builder import I64, Register, Source, Type
from engine.compiler.kernels.call import Call, Kernel
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import Slots


@dataclass(frozen=True)
class Memory:
    """What addresses count: elements from the start of the workspace or, if `outside`, from 0."""

    real: Type
    outside: bool = False


def first_steps(addresses: Slots) -> tuple[int, int]:
    """Return the first step down and across a matrix. A side of one has a step of 1."""
    rows, columns = addresses.shape
    first = int(addresses[0, 0])
    down = int(addresses[1, 0]) - first if rows > 1 else 1
    across = int(addresses[0, 1]) - first if columns > 1 else 1
    return down, across


def strides(addresses: Slots) -> tuple[int, int] | None:
    """Return the steps down and across a matrix, if they are the same everywhere."""
    (rows, columns), (down, across) = addresses.shape, first_steps(addresses)
    first = int(addresses[0, 0])
    if addresses[-1, -1] != first + down * (rows - 1) + across * (columns - 1):
        return None
    expected = (first + down * np.arange(rows))[:, None] + across * np.arange(columns)
    return (down, across) if (addresses == expected).all() else None


def _put(pointer: Register, x: Register, target: Type, add: bool) -> None:
    x = x.to(target)
    pointer.store(pointer.load(x.type) + x if add else x)


def _regrouped(vectors: list[Register], lanes: int) -> list[Register]:
    """Join or cut vectors into ones of `lanes`."""
    while (have := vectors[0].type.lanes) < lanes:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [x.shuffle(y, range(2 * have)) for x, y in pairs]
    if have == lanes:
        return vectors
    return [x.shuffle(x, range(at, at + lanes)) for x in vectors for at in range(0, have, lanes)]


def transposed(vectors: list[Register]) -> list[Register]:
    """Transpose rows by interleaving their top and bottom halves, once for each halving."""
    count, width = len(vectors), vectors[0].type.lanes
    if 1 in (count, width):
        return [vectors[0].code.vector([x.lane(i) for x in vectors]) for i in range(width)]
    lanes = max(count, width)
    vectors = _regrouped(vectors, lanes)
    half, low = len(vectors) // 2, [lane // 2 + lanes * (lane % 2) for lane in range(lanes)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [x.shuffle(y, [p + at for p in low]) for x, y in pairs for at in (0, lanes // 2)]
    return _regrouped(vectors, count)


@cache
def _strided(target: Type, source: Type, add: bool, lanes: int, turn: bool) -> Source:
    """Vectors run across the target, and across the source too unless `turn`."""
    k = Kernel()
    rows, columns, to_down, to_across, from_down, from_across = k.arguments(6)
    to, start = k.origin().at(target, k.argument()), k.origin().at(source, k.argument())
    type, height = source.times(lanes), lanes if turn else 1
    with k.loop(rows, height) as row, k.loop(columns, lanes) as column:
        here = start.at(type, row * from_down + column * from_across)
        there = to.at(target, row * to_down + column * to_across)
        vectors = [here.at(type, from_across * i).load(type) for i in range(height)]
        for i, vector in enumerate(transposed(vectors) if turn else vectors):
            _put(there.at(target, to_down * i), vector, target, add)
    return k.finish()


@cache
def _listed(target: Type, source: Type, add: bool, lanes: int) -> Source:
    k = Kernel()
    count, pairs, there, here = k.argument(), k.pointer(), k.origin(), k.origin()
    with k.loop(2 * count, 2) as i:
        to, start = (pairs.at(I64, i + side).load(I64) for side in (0, 1))
        x = here.at(source, start).load(source.times(lanes))
        _put(there.at(target, to), x, target, add)
    return k.finish()


@dataclass(frozen=True)
class Mover:
    """Moves numbers between two kinds of memory."""

    layout: Layout
    target: Memory
    source: Memory
    add: bool = False

    def calls(self, to: Slots, start: Slots) -> list[Call]:
        """Return the calls for `memory[to] = memory[start]`, or for `+=`."""
        to, start = np.atleast_2d(to, start)
        if not to.size:
            return []
        for axis in (None, 1, 0):
            pieces = [(to, start)] if axis is None else _pieces(to, start, axis)
            steps = [(strides(x), strides(y)) for x, y in pieces]
            if pieces and all(x and y for x, y in steps):
                blocks = zip(pieces, steps, strict=True)
                return [call for piece, step in blocks for call in self._block(*piece, *step)]
        return [self._list(to, start)]

    def _block(self, to: Slots, start: Slots, to_steps: Any, from_steps: Any) -> list[Call]:
        if to.shape[1] == 1 or (to_steps[1] != 1 and to_steps[0] == 1 and len(to) > 1):
            to, start, to_steps, from_steps = to.T, start.T, to_steps[::-1], from_steps[::-1]
        rows, columns = to.shape
        turn = from_steps[1] != 1
        lanes = self.layout.widest(min(rows, columns) if turn else columns)
        # Each width is a kernel to compile, which a small move would not repay.
        rare = lanes < self.layout.lanes and (lanes < 4 or to.size < 2048)
        if to_steps[1] != 1 or (turn and from_steps[0] != 1) or rare:
            lanes = 1
        tall, wide = rows - rows % lanes * turn, columns - columns % lanes
        calls = []
        for part, width in (
            (np.s_[:tall, :wide], lanes),
            (np.s_[:tall, wide:], 1),
            (np.s_[tall:, :], 1),
        ):
            if to[part].size:
                kernel = _strided(
                    self.target.real, self.source.real, self.add, width, turn and width > 1
                )
                corners = (
                    self.target.outside,
                    to[part][0, 0],
                    self.source.outside,
                    start[part][0, 0],
                )
                calls.append(Call(kernel, [*to[part].shape, *to_steps, *from_steps, *corners]))
        return calls

    def _list(self, to: Slots, start: Slots) -> Call:
        order = np.argsort(to, axis=None, kind="stable")
        pairs = np.stack([to.ravel()[order], start.ravel()[order]], axis=1)
        lanes = self.layout.lanes
        while lanes > 1:
            if (
                len(pairs) % lanes == 0
                and (np.diff(pairs.reshape(-1, lanes, 2), axis=1) == 1).all()
            ):
                break
            lanes //= 2
        kernel = _listed(self.target.real, self.source.real, self.add, lanes)
        table = np.ascontiguousarray(pairs[::lanes])
        return Call(kernel, [len(table), table, self.target.outside, self.source.outside])


def _pieces(to: Slots, start: Slots, axis: int) -> list[tuple[Slots, Slots]]:
    """Cut two matrices where the step along an axis changes, unless that leaves only crumbs."""
    if to.shape[axis] < 2:
        return []
    odd = np.zeros(to.shape[axis] - 1, bool)
    for addresses in (to, start):
        steps = np.diff(addresses[0] if axis else addresses[:, 0])
        odd |= steps != np.sort(steps)[len(steps) // 2]
    if not odd.any() or to.size < 64 * odd.sum():
        return []
    cuts = pairwise([0, *np.flatnonzero(odd) + 1, to.shape[axis]])
    return [(to[:, a:b], start[:, a:b]) if axis else (to[a:b], start[a:b]) for a, b in cuts]


def inside(layout: Layout, add: bool = False) -> Mover:
    """Return the mover from one part of the workspace to another."""
    return Mover(layout, Memory(layout.real), Memory(layout.real), add)


@cache
def _clear(type: Type) -> Source:
    k = Kernel()
    start = k.place(type)
    with k.loop(k.argument(), type.lanes) as i:
        start.at(type, i).store(k.constant(type, 0))
    return k.finish()


def clear(layout: Layout, start: int, count: int) -> Call:
    """Return the call that zeroes an array in the workspace."""
    return Call(_clear(layout.real.times(layout.lanes if count >= 16 else 1)), [start, count])
