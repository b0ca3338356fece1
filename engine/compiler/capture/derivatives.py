"""Derivatives inside a traced function: a Record of the function, and Sweeps over that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.storage import Places
from engine.compiler.capture.stand_ins import indexing, whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.memory import COPY, Storage, View
from engine.compiler.capture.stand_ins.scalars import Operators
from engine.compiler.capture.tape.kinds import FROM_DATA, OUTSIDE, Kind, Level
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import HIDDEN, Tape
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import Buffer, Index, Record, Sweep
from engine.derivatives import is_nested


def _forward(outputs: int) -> int:
    """Return the most inputs to sweep forward from. That keeps no tape, so it repays a few more."""
    return outputs + min(outputs, 16)


class _Input:
    """Something to differentiate by: parts of some buffers. `pick` finds it in their like."""

    def __init__(
        self, shape: tuple[int, ...], buffers: Sequence[Buffer], pick: Callable[..., View]
    ):
        self.shape, self.buffers, self.pick = shape, buffers, pick


def _own(view: View) -> _Input:
    return _Input(view.shape, [view.storage.buffer], lambda view: view)


def _leaves(tape: Tape, leaves: Any) -> _Input:
    """Return weights that the function reads from their Stores."""
    if isinstance(leaves, Operators) or any(
        isinstance(x, Operators) or x.op for x in np.ravel(leaves)
    ):
        tape.refuse(HIDDEN, FROM_DATA)
    shape, places = np.shape(leaves), Places(np.asarray(leaves).ravel().tolist())

    def pick(*views: View) -> View:
        if len(views) == 1:
            return tape.externals.at(views[0], places.index.reshape(shape))  # type: ignore[no-any-return]
        out = View(Storage.new((places.index.size,), views[0].storage.kind), (places.index.size,))
        for view, (_, which, index) in zip(views, places.groups, strict=True):
            where = view_of(np.arange(places.index.size)[which])
            indexing.scatter(out, [where], tape.externals.at(view, index))
        return whole.reshaped(out, shape)

    return _Input(shape, [tape.externals.store(s).storage.buffer for s in places.stores], pick)


def _fresh(view: View, kind: Kind) -> View:
    """Return a copy that has a buffer to itself."""
    out = View(Storage.new([int(n) for n in view.shape], kind), view.shape)  # type: ignore[arg-type]
    whole.assign(out, view)
    out.storage.causes = FROM_DATA
    return out


def linearize(
    tape: Tape, run: Callable[..., tuple[Sequence[Any], Any]], inputs: Sequence[Any], own: bool
) -> tuple[list[Any], Any, Derivative]:
    """Record `run`. See `Recorder.linearize`."""

    def attempt() -> tuple[list[Any], Any, Derivative]:
        level, sealed = Level(), tape.sealed
        if own:
            views = [view_of(x) for x in inputs]
            kinds = [whole.element_kind(view).real for view in views]
            weak = [
                k._replace(weak=k.weak or (not k.is_value and k.dtype.itemsize == 8)) for k in kinds
            ]
            views = [
                _fresh(v, k._replace(levels=k.levels | {level}))
                for v, k in zip(views, weak, strict=True)
            ]
            wanted, given = list(map(_own, views)), list(map(TracedArray, views))
        else:
            wanted, given = [_leaves(tape, x) for x in inputs], list(inputs)
        region = Region(tape.region, fence=True)
        tape.sealed = sealed if own else region.depth
        try:
            with tape.inside(region):
                outputs, aux = run(*given)
                results = [
                    _fresh(view, whole.element_kind(view).real) for view in map(view_of, outputs)
                ]
        finally:
            level.open, tape.sealed = False, sealed
        record, region.joined = Record(region.block), True
        tape.builder.add(record)
        if not own and not is_nested():  # such a gradient is plain numbers
            for view in results:
                view.storage.kind = view.storage.kind._replace(
                    levels=view.storage.kind.levels - OUTSIDE
                )
        for view in results:
            view.storage.frozen = COPY if not tape.lessons.copies else ""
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

    def _like(self, buffer: Buffer, fill: float, levels: frozenset[Level]) -> View:
        kind = Kind(buffer.dtype, buffer.dtype.itemsize == 8, self.levels | levels)
        view = View(Storage.new(buffer.shape, kind, fill), buffer.shape)
        view.storage.causes = FROM_DATA
        return view

    def _sweep(self, seeds: Sequence[View], forward: bool) -> list[View]:
        """Return each output's tangent or each input's gradient."""
        self.tape.reach(self.region, False)
        levels = frozenset().union(*(seed.storage.kind.levels for seed in seeds))
        given, sought = (self.sources, self.targets) if forward else (self.targets, self.sources)
        found = {buffer: self._like(buffer, 0.0, levels) for buffer in sought}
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
            views.append(self._like(buffer, 0.0, source.storage.kind.levels))
            whole.assign(views[-1], source)
        return views

    def pull(self, seeds: Sequence[Any]) -> list[Any]:
        return list(map(TracedArray, self._sweep(self._seeded(self.targets, seeds), False)))

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        return list(map(TracedArray, self._sweep(self._seeded(self.sources, tangents), True)))

    def jacobians(self) -> list[list[Any]]:
        """Sweep once for each input or for each output, in a loop."""
        sizes = [sum(int(np.prod(b.shape)) for b in side) for side in (self.sources, self.targets)]
        is_own = all(x.shape == x.buffers[0].shape for x in self.inputs)
        # A user's rule need not be linear, as one that clips is not, and so only runs backward.
        is_linear = not self.tape.primitives.known  # type: ignore[attr-defined]
        forward = is_own and is_linear and sizes[1] > 1 and sizes[0] <= _forward(sizes[1])
        kinds = [
            self._like(Buffer((), x.buffers[0].dtype), 0.0, frozenset()).storage.kind
            for x in self.inputs
        ]
        blocks = [
            [
                View(Storage.new((*y.shape, *x.shape), kind), (*y.shape, *x.shape))
                for x, kind in zip(self.inputs, kinds, strict=True)
            ]
            for y in self.outputs
        ]
        given = self.sources if forward else self.targets
        for k, buffer in enumerate(given):
            size = int(np.prod(buffer.shape))
            with self.tape.builder.nest((size,)) as (j,):
                seeds = [self._like(other, -0.0, frozenset()) for other in given]
                self._point(seeds[k], j)
                for other, slopes in enumerate(self._sweep(seeds, forward)):
                    block = blocks[other][k] if forward else blocks[k][other]
                    block.storage.causes = FROM_DATA
                    shape = (*slopes.shape, size) if forward else (size, *slopes.shape)
                    flat = whole.reshaped(block, shape)
                    axis = len(shape) - 1 if forward else 0
                    origin = flat.locate([j if a == axis else Index() for a in range(len(shape))])
                    steps = [step for a, step in enumerate(flat.steps) if a != axis]
                    whole.assign(View(flat.memory, slopes.shape, origin, steps), slopes)
        return [list(map(TracedArray, row)) for row in blocks]

    def _point(self, seed: View, j: Index) -> None:
        """Set element `j` of a seed to 1, with no store whose place depends on `j`."""
        builder, dtype = self.tape.builder, seed.storage.buffer.dtype
        with builder.nest(seed.shape) as index:
            flat = Index()
            for i, n in zip(index, seed.shape, strict=True):
                flat = flat * n + i
            is_it = builder.let(ops.EQUAL, builder.atom(flat), builder.atom(j))
            one = builder.let(ops.WHERE, is_it, literal(1.0, dtype), literal(-0.0, dtype))
            builder.store(seed.storage.buffer, index, one)
