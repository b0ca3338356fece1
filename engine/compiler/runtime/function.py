"""A block of the form as a function of arrays, which `backward()` can run through."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import ops
from engine.arrays.array import elements
from engine.arrays.storage import Store
from engine.compiler import tuning
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import OPEN, Block, Buffer, Pause, Program, Record, Sweep, Var
from engine.compiler.ir.rewriting import clone
from engine.compiler.runtime.code import Code
from engine.forking import cached_property
from engine.value import Value


def like(buffer: Buffer, name: str) -> Buffer:
    """Return another buffer of the same shape and type."""
    return Buffer(buffer.shape, buffer.dtype, name)


def shaped(flat: NDArray[Any], store: Store) -> NDArray[Any]:
    """Return a number for each leaf of a Store, in place, as compiled code sees the Store."""
    return flat.reshape(store.shape[::-1])


@dataclass(eq=False)
class Function:
    """`body` fills `outputs` from `inputs`, the weights in `stores` and `constants`."""

    name: str
    how: str  # for explain
    body: Block
    inputs: list[Buffer]
    outputs: list[Buffer]
    stores: Mapping[Store, Buffer]
    constants: Mapping[Buffer, NDArray[Any]]
    captured: Sequence[Iterable[Value]]  # the leaves that it reads in `stores`
    passed: list[int]  # which inputs are Values
    seeded: list[int]  # and which outputs
    sources: Mapping[int, Var | Buffer] = field(default_factory=dict)  # to tap, by output
    rows: tuple[int, int] = (0, 0)  # the fewest and the most that it takes
    calls: int = 0

    def __post_init__(self) -> None:
        self.title = f"jit({self.name})"
        self.weights = [shaped(store.data, store) for store in self.stores]
        self.gradients = [shaped(store.grad, store) for store in self.stores]
        # An array for each external between the inputs and the outputs.
        self.captured_arrays = [*self.weights, *self.constants.values()]
        self.spare: list[Any] = []  # the arrays of calls that have been dropped
        self.value_count = sum(math.prod(self.outputs[k].shape) for k in self.seeded)
        self.is_one_value = [self.outputs[k].shape for k in self.seeded] == [()]
        # Whether a call keeps what a backward pass needs, rather than run again for one.
        # One number is taken for a loss, unless it is of so many rows as to be a score.
        self.expects_backward = self.is_one_value and self.rows[1] <= tuning.TILE

    @cached_property
    def externals(self) -> list[Buffer]:
        return [*self.inputs, *self.stores.values(), *self.constants, *self.outputs]

    @cached_property
    def code(self) -> Code:
        """The body alone."""
        return Code(Program(self.externals, self.body))

    @cached_property
    def both_ways(self) -> Code:
        """The body, a pause, and the backward pass.

        That takes more arrays: the weights to copy into `stores` first, the seeds, one to fill
        for each passed input, one to add to for each Store, and the taps.
        """
        record, seeds, builder = Record(self.body), self._seeds(), Builder()
        live = [like(buffer, buffer.name) for buffer in self.stores.values()]
        for copy, weights in zip(self.stores.values(), live, strict=True):
            builder.copy(copy, weights)  # here each thread copies those that it will use
        builder.block += [record, Pause()]
        targets = [like(buffer, "gradient") for buffer in self.wanted]
        taps = [(self.sources[k], tap) for k, tap in self.taps.items()]
        # The leaves get nothing until the sweep has succeeded.
        sums = [builder.new(target.shape, target.dtype, -0.0, "gradient") for target in targets]
        builder.add(Sweep(record, list(zip(self.wanted, sums, strict=True)), seeds, taps=taps))
        for k, (target, total) in enumerate(zip(targets, sums, strict=True)):
            builder.copy(target, total, None if k < len(self.passed) else ops.ADD)
        more = [*live, *(seed for _, seed in seeds), *targets, *self.taps.values()]
        return Code(Program([*self.externals, *more], builder.block))

    @cached_property
    def derivative(self) -> Function:
        """The function from the inputs and the seeds to the gradient of each of `wanted`."""
        builder, seeds = Builder(), self._seeds()
        outputs = [like(buffer, "gradient") for buffer in self.wanted]
        own = {x: builder.new(x.shape, x.dtype, name=x.name) for x in self.outputs}
        builder.add(record := Record(clone(self.body, buffers=own)))
        sums = [builder.new(x.shape, x.dtype, 0.0, "gradient") for x in outputs]
        pairs = [(own[output], seed) for output, seed in seeds]
        builder.add(Sweep(record, list(zip(self.wanted, sums, strict=True)), pairs))
        for output, total in zip(outputs, sums, strict=True):
            builder.copy(output, total)
        count = len(self.inputs)
        return replace(
            self, body=builder.block, inputs=[*self.inputs, *(seed for _, seed in seeds)],
            outputs=outputs, passed=[*self.passed, *range(count, count + len(seeds))],
            seeded=list(range(len(outputs))), sources={},
        )  # fmt: skip

    @cached_property
    def taps(self) -> dict[int, Buffer]:
        """For some outputs, a buffer to get the whole gradient."""
        return {k: Buffer(self.outputs[k].shape, x.dtype, "tap") for k, x in self.sources.items()}

    @cached_property
    def wanted(self) -> list[Buffer]:
        """What gets a gradient."""
        return [*(self.inputs[k] for k in self.passed), *self.stores.values()]

    @cached_property
    def leaves(self) -> tuple[Value, ...]:
        """The captured leaves, each once."""
        groups = (elements(x) if isinstance(x, np.ndarray) else x for x in self.captured)
        return tuple(dict.fromkeys(chain.from_iterable(groups)))

    @cached_property
    def positions(self) -> NDArray[Any]:
        """Where each of `leaves` is, with the Stores laid end to end."""
        sizes = [store.data.size for store in self.stores]
        starts = dict(zip(self.stores, np.cumsum([0, *sizes]).tolist(), strict=False))
        return np.array([starts[leaf._store] + leaf._index for leaf in self.leaves], np.intp)

    @cached_property
    def unused(self) -> list[NDArray[Any]]:
        """Arrays to stand, before the pause, for those that only the backward pass touches."""
        more = self.both_ways.program.externals[len(self.externals) + len(self.stores) :]
        return [np.empty(x.shape, x.dtype) for x in more]

    def blanks(self, rows: int = 0) -> list[NDArray[Any]]:
        """Return new arrays for the outputs."""
        return [
            np.empty((rows, *x.shape[1:]) if OPEN in x.shape else x.shape, x.dtype)
            for x in self.outputs
        ]

    def _seeds(self) -> list[tuple[Buffer, Buffer]]:
        return [(self.outputs[k], like(self.outputs[k], "seed")) for k in self.seeded]
