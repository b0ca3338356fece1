"""Derivatives inside a traced function: a Record of the function, and Sweeps over that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from engine import ops
from engine.arrays.array import elements
from engine.arrays.places import Places
from engine.compiler.capture.stand_ins import indexing, whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.memory import COPY, View, flat_index
from engine.compiler.capture.stand_ins.scalars import Operators
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, OUTSIDE, Kind, Level
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import HIDDEN, Tape
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import F64, Buffer, DType, Index, Record, Sweep
from engine.derivatives import is_nested


def _forward(outputs: int) -> int:
    """Return the most inputs to sweep forward from. That keeps no tape, so it repays a few more."""
    return outputs + min(outputs, 16)


class _Input(NamedTuple):
    """Something to differentiate by: parts of some buffers. `pick` finds it in their like."""

    shape: tuple[int, ...]
    buffers: Sequence[Buffer]
    pick: Callable[..., View]


def _own(view: View) -> _Input:
    return _Input(view.shape, [view.storage.buffer], lambda view: view)


def _leaves(tape: Tape, leaves: Any) -> _Input:
    """Return weights that the function reads from their Stores."""
    is_traced = isinstance(leaves, Operators)
    if is_traced or any(isinstance(x, Operators) or x.op for x in elements(leaves)):
        tape.refuse(HIDDEN, FROM_DATA)
    shape, places = np.shape(leaves), Places(np.asarray(leaves).ravel().tolist())

    def pick(*views: View) -> View:
        if len(views) == 1:
            return tape.externals.at(views[0], places.index.reshape(shape))  # type: ignore[no-any-return]
        out = View.new((places.index.size,), views[0].storage.kind)
        for view, (_, which, index) in zip(views, places.groups, strict=True):
            where = view_of(np.arange(places.index.size)[which])
            indexing.scatter(out, [where], tape.externals.at(view, index))
        return whole.reshaped(out, shape)

    return _Input(shape, [tape.externals.store(s).storage.buffer for s in places.stores], pick)


def _fresh(x: Any, level: Level | None = None) -> View:
    """Return an array as floats in a buffer of their own. With a `level`, they are its Values."""
    view = view_of(x)
    kind = view.kind.real
    if level:
        is_weak = kind.weak or (not kind.is_value and kind.dtype == F64)
        kind = Kind(kind.dtype, is_weak, kind.levels | {level})
    out = whole.duplicate(view, kind)
    out.shape, out.storage.causes = tuple(map(int, out.shape)), FROM_DATA
    return out


def linearize(
    tape: Tape, run: Callable[..., tuple[Sequence[Any], Any]], inputs: Sequence[Any], own: bool
) -> tuple[list[Any], Any, Derivative]:
    """Record `run`. See `Recorder.linearize`."""

    def attempt() -> tuple[list[Any], Any, Derivative]:
        level, sealed = Level(), tape.sealed
        if own:
            views = [_fresh(x, level) for x in inputs]
            wanted, given = list(map(_own, views)), list(map(TracedArray, views))
        else:
            wanted, given = [_leaves(tape, x) for x in inputs], list(inputs)
        region = Region(tape.region, fence=True)
        tape.sealed = sealed if own else region.depth
        try:
            with tape.inside(region):
                outputs, aux = run(*given)
                results = list(map(_fresh, outputs))
        finally:
            level.open, tape.sealed = False, sealed
        record, region.joined = Record(region.block), True
        tape.builder.add(record)
        for storage in (view.storage for view in results):
            if not own and not is_nested():  # such a gradient is plain numbers
                storage.kind = storage.kind._replace(levels=storage.kind.levels - OUTSIDE)
            storage.frozen = "" if tape.lessons.copies else COPY
        return list(map(TracedArray, results)), aux, Derivative(tape, record, wanted, results)

    return tape.attempt(attempt)


class Derivative:
    """A Record, from its inputs to its outputs. It is a `tracing.Linearized`."""

    def __init__(
        self, tape: Tape, record: Record, inputs: list[_Input], outputs: list[View]
    ) -> None:
        self.tape, self.record, self.inputs, self.outputs = tape, record, inputs, outputs
        self.region = tape.region
        self.sources = list(dict.fromkeys(buffer for x in inputs for buffer in x.buffers))
        self.targets = [view.storage.buffer for view in outputs]
        self.levels = frozenset().union(*(view.storage.kind.levels for view in outputs))

    def _new(
        self, shape: Sequence[int], dtype: DType, fill: Any, levels: frozenset[Level] = frozenset()
    ) -> View:
        view = View.new(shape, Kind(dtype, dtype == F64, self.levels | levels), fill)
        view.storage.causes = FROM_DATA
        return view

    def _sweep(self, seeds: Sequence[View], forward: bool) -> list[View]:
        """Return each output's tangent or each input's gradient."""
        self.tape.reach(self.region, False)
        levels = frozenset().union(*(seed.storage.kind.levels for seed in seeds))
        given, sought = (self.sources, self.targets) if forward else (self.targets, self.sources)
        found = {buffer: self._new(buffer.shape, buffer.dtype, 0.0, levels) for buffer in sought}
        known = [(buffer, seed.storage.buffer) for buffer, seed in zip(given, seeds, strict=True)]
        filled = [(buffer, view.storage.buffer) for buffer, view in found.items()]
        pairs = (known, filled) if forward else (filled, known)
        self.tape.builder.add(Sweep(self.record, *pairs, forward))
        if forward:
            return list(found.values())
        return [x.pick(*(found[buffer] for buffer in x.buffers)) for x in self.inputs]

    def _seeded(self, buffers: Sequence[Buffer], seeds: Sequence[Any]) -> list[View]:
        views = []
        for buffer, seed in zip(buffers, seeds, strict=True):
            source = view_of(-0.0 if seed is None else seed)
            views.append(self._new(buffer.shape, buffer.dtype, 0.0, source.kind.levels))
            whole.assign(views[-1], source)
        return views

    def pull(self, seeds: Sequence[Any]) -> list[Any]:
        return list(map(TracedArray, self._sweep(self._seeded(self.targets, seeds), False)))

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        return list(map(TracedArray, self._sweep(self._seeded(self.sources, tangents), True)))

    def jacobians(self) -> list[list[Any]]:
        """Sweep once for each input or for each output, in a loop."""
        sizes = [sum(math.prod(b.shape) for b in side) for side in (self.sources, self.targets)]
        is_own = all(x.shape == x.buffers[0].shape for x in self.inputs)
        # A user's rule need not be linear, as one that clips is not, and so only runs backward.
        is_linear = not self.tape.primitives.known
        forward = is_own and is_linear and sizes[1] > 1 and sizes[0] <= _forward(sizes[1])
        blocks = [
            [self._new((*y.shape, *x.shape), x.buffers[0].dtype, None) for x in self.inputs]
            for y in self.outputs
        ]
        given = self.sources if forward else self.targets
        for k, buffer in enumerate(given):
            size = math.prod(buffer.shape)
            with self.tape.builder.nest((size,)) as (j,):
                seeds = [self._new(other.shape, other.dtype, -0.0) for other in given]
                self._point(seeds[k], j)
                for other, slopes in enumerate(self._sweep(seeds, forward)):
                    block = blocks[other][k] if forward else blocks[k][other]
                    shape = (*slopes.shape, size) if forward else (size, *slopes.shape)
                    flat = TracedArray(whole.reshaped(block, shape))
                    lines = flat.transpose(-1, *range(len(shape) - 1)) if forward else flat
                    whole.assign(lines.view_.part([j], NO_CAUSES), slopes)
        return [list(map(TracedArray, row)) for row in blocks]

    def _point(self, seed: View, j: Index) -> None:
        """Set element `j` of a seed to 1, with no store whose place depends on `j`."""
        builder, dtype = self.tape.builder, seed.storage.buffer.dtype
        with builder.nest(seed.shape) as index:
            flat = flat_index(index, seed.shape)
            is_it = builder.let(ops.EQUAL, builder.atom(flat), builder.atom(j))
            one = builder.let(ops.WHERE, is_it, literal(1.0, dtype), literal(-0.0, dtype))
            builder.store(seed.storage.buffer, index, one)
