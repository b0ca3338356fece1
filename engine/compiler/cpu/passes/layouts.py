"""Chooses the order of each internal buffer's axes, and above all which lies along the lanes.

    h: float32[32, 6, 24, 24]    ->    h: float32[6, 24, 24, 32]

With the rows of a batch last, a convolution, a pooling or a softmax is plain vector code. With few
rows, the features do better. Each statement states what it would cost either way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace

from engine.compiler.cpu.passes.lanes import Demand, callers_data, demands, last_axis, padded
from engine.compiler.cpu.passes.tiles import Mover
from engine.compiler.ir.form import OPEN, Buffer, DType, Loop, Program, Var, walk
from engine.compiler.ir.products import Nest
from engine.compiler.ir.rewriting import View
from engine.compiler.passes.dependence import Footprint

Layout = dict[Buffer, int]  # the last axis
Axis = tuple[Buffer, int]


def choose_layouts(program: Program) -> Program:
    everything = Footprint(program.body)
    if not everything.nests:
        return program
    free = {x for x in everything.private - everything.whole if x.shape and OPEN not in x.shape}
    wanted = sorted(
        demands(program.body, callers_data(program)), key=lambda x: -x.best(lambda _: None)[0]
    )
    fixed = {x: last_axis(x) for x in everything.touches if x not in free}
    drafts = [_complete(fixed | start, wanted) for start in _starts(wanted, free)]
    layout = min(drafts, key=lambda draft: _cost(wanted, draft))
    _improve(layout, wanted, free)

    multiplied = {x.buffer for nest, _ in everything.nests for x in nest.accesses}
    # A gradient keeps the shape of its weights, so that a loop can go through both as one row.
    factors = {buffer for nest, _ in everything.nests for buffer in nest.reads()}
    shapes = {buffer.shape for buffer in program.externals}
    multiplied = {x for x in multiplied if x in factors or x.shape not in shapes}
    outer = [it.index for it in walk(program.body) if isinstance(it, Loop) and _has_nest(it)]
    views = {}
    for buffer in free & everything.touches.keys():
        order = _order(buffer, layout.get(buffer, last_axis(buffer)), outer, everything)
        views[buffer] = _view(buffer, order, _dtype(buffer, everything), buffer in multiplied)
    return replace(program, body=Mover(views).block(program.body))


def _has_nest(loop: Loop) -> bool:
    return any(isinstance(it, Nest) for it in walk(loop.body))


def _starts(wanted: list[Demand], free: Set[Buffer]) -> Iterator[Layout]:
    """Yield no layout at all, and then one for each of the main kinds of axis, such as the rows.

    Axes are of one kind if some loop goes along them together.
    """
    yield {}
    leaders: dict[Axis, Axis] = {}

    def leader(axis: Axis) -> Axis:
        while (above := leaders.setdefault(axis, axis)) != axis:
            leaders[axis] = axis = leaders[above]
        return axis

    wishes = [
        (weight, [(x, axis) for x, axis, _ in choice.wishes if axis >= 0])
        for demand, weight in ((demand, demand.best(lambda _: None)[0]) for demand in wanted)
        for choice in demand.every_choice()
    ]
    for _, axes in wishes:
        for axis in axes[1:]:
            leaders[leader(axis)] = leader(axes[0])
    weights: dict[Axis, float] = defaultdict(float)
    for weight, axes in wishes:
        for axis in axes[:1]:
            weights[leader(axis)] += weight
    for kind in sorted(weights, key=lambda kind: -weights[kind])[:3]:
        yield {x: axis for x, axis in list(leaders) if x in free and leader((x, axis)) == kind}


def _complete(layout: Layout, wanted: list[Demand]) -> Layout:
    """Let each statement, the dearest first, settle the buffers that are still open."""
    for demand in wanted:
        for choice in demand.best(layout.get)[1]:
            for buffer, axis, _ in choice.wishes:
                if axis >= 0:
                    layout.setdefault(buffer, axis)
    return layout


def _cost(wanted: list[Demand], layout: Layout) -> float:
    return sum(demand.best(layout.get)[0] for demand in wanted)


def _improve(layout: Layout, wanted: list[Demand], free: Set[Buffer]) -> None:
    """Change one buffer at a time, where that helps."""
    users: dict[Buffer, list[Demand]] = defaultdict(list)
    for demand in wanted:
        for buffer in dict.fromkeys(x for each in demand.every_choice() for x, _, _ in each.wishes):
            users[buffer].append(demand)
    for buffer, using in users.items():
        if buffer in free and buffer in layout and len(buffer.shape) > 1:
            costs = {}
            for axis in dict.fromkeys([layout[buffer], *range(len(buffer.shape))]):
                layout[buffer] = axis
                costs[axis] = _cost(using, layout)
            layout[buffer] = min(costs, key=costs.__getitem__)


def _order(buffer: Buffer, last: int, outer: list[Var], everything: Footprint) -> list[int]:
    """Put first the axes of the `outer` loops, such as time, to keep a pass's places together."""

    def rank(axis: int) -> tuple[bool, int]:
        used = {var for touch in everything.touches[buffer] for var, _ in touch.place[axis].terms}
        return axis == last, next((k for k, index in enumerate(outer) if index in used), len(outer))

    return sorted(range(len(buffer.shape)), key=rank)


def _dtype(buffer: Buffer, everything: Footprint) -> DType:
    """Convert numbers as they are stored, if only products read them, and in one type."""
    touches = everything.touches[buffer]
    types = [nest.dtype for nest, _ in everything.nests for x in nest.reads() if x is buffer]
    if len(set(types)) != 1 or len(types) != sum(not touch.writes for touch in touches):
        return buffer.dtype
    summed = any(touch.combine for touch in touches)
    made = any(nest.out.buffer is buffer for nest, _ in everything.nests)
    return buffer.dtype if summed or made else types[0]


def _view(buffer: Buffer, order: list[int], dtype: DType, pad: bool) -> View:
    shape = tuple(buffer.shape[axis] for axis in order)
    moved = Buffer(padded(shape, dtype) if pad else shape, dtype, buffer.name)
    return View(moved, lambda place: tuple([place[axis] for axis in order]))
