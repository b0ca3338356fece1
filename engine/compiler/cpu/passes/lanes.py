"""Estimates what a statement costs with each of its loops in the lanes of the vectors.

That depends on which axis of each buffer comes last, as only there do neighbours lie together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from math import prod
from typing import NamedTuple

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs, native
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Atom,
    Block,
    Buffer,
    DType,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Program,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Access, Nest, Product
from engine.compiler.ir.rewriting import defined
from engine.compiler.passes.dependence import Place, passes, touched

Last = Callable[[Buffer], int | None]  # a buffer's last axis, or None while that is open
Around = tuple[Loop, Set[Buffer]]  # a loop around a product, and the buffers that it writes
NOWHERE = -1  # for an access that no layout makes contiguous


class Choice(NamedTuple):
    """A loop for the lanes, its cycles, and more for each axis that is not its buffer's last."""

    lanes: Var | None
    cycles: float
    wishes: list[tuple[Buffer, int, float]]

    def cost(self, last: Last) -> float:
        return self.cycles + sum(
            more
            for buffer, axis, more in self.wishes
            if axis < 0 or last(buffer) not in (axis, None)
        )


def last_axis(buffer: Buffer) -> int:
    return max((k for k, length in enumerate(buffer.shape) if length != 1), default=0)


def padded(shape: Sequence[int], dtype: DType) -> tuple[int, ...]:
    """Make the last axis whole vectors, so that none straddles a cache line or the buffer's end.

    Lengthen too any axis that would put the steps of the one before it in one set of the cache.
    """
    lengths, step = list(shape), dtype.itemsize
    lanes = native.host().lanes(dtype.itemsize)
    for k in reversed(range(len(shape))):
        unit = min(lanes, 1 << (lengths[k] - 1).bit_length()) if k == len(shape) - 1 else 1
        lengths[k] += -lengths[k] % unit
        if (
            k
            and lengths[k] >= 8 * unit
            and step * lengths[k] % tuning.SAME_SET == 0 < step % tuning.SAME_SET
        ):
            lengths[k] += unit
        step *= lengths[k]
    return tuple(lengths)


def _axis_along(place: Place, index: Var) -> int | None:
    """Return the axis along which `index` steps to the next place, or None if it stands still."""
    moves = [(k, step) for k, axis in enumerate(place) if (step := axis.stride(index))]
    return None if not moves else moves[0][0] if moves[0][1] == len(moves) == 1 else NOWHERE


def _vectors(count: Atom, dtype: DType) -> float:
    """Return the vectors that it takes for each pass of a loop."""
    n = max(passes(count), 1)
    return -(-n // native.host().lanes(dtype.itemsize)) / n


def _width(product: Product, index: Var) -> int:
    """Count the results that share each number of the factor which does not move with `index`."""
    others = set[Var]().union(*(x.vars for x in product.sources if index not in x.vars))
    return prod(n.high for i, n in product.axes if i in product.out.vars and i not in others)


def repeats(access: Access, loops: Sequence[Around]) -> int:
    """Count the passes that one copy would serve, made ahead of the loops that leave it alone."""
    count = 1
    for loop, written in reversed(loops):
        if access.buffer in written or loop.index in access.vars:
            break
        count *= max(passes(loop.count), 1)
    return count


def product_choices(
    product: Product, data: Set[Buffer], loops: Sequence[Around], times: float = 1
) -> list[Choice]:
    dtype, work = product.dtype, product.work * times
    sizes = [product.extent(access) for access in product.accesses]
    copying = []
    for access, size in zip(product.accesses, sizes, strict=True):
        cycles = 30 + size * tuning.TRANSPOSING / native.host().lanes(dtype.itemsize)
        copying.append(cycles * times / repeats(access, loops))
    choices = [Choice(None, work * 0.6, [])]
    for index, count in product.axes:
        out, left, right = axes = [_axis_along(access.index, index) for access in product.accesses]
        if NOWHERE in axes:
            continue
        cycles = work * _vectors(count, dtype) / 2
        if left is not None and right is not None:
            cycles *= 1.25  # each step loads whole vectors of both
        elif _width(product, index) <= native.host().lanes(dtype.itemsize):
            cycles *= 1.3  # each multiplication needs a load of its own
        elif any(x.buffer in data and index not in x.vars for x in product.sources):
            cycles *= 0.6  # zeros can be skipped
        cycles += times * sizes[0] * (4 if out is None else _vectors(count, dtype))
        wishes = zip(product.accesses, axes, copying, strict=True)
        choices.append(
            Choice(index, cycles, [(x.buffer, k, c) for x, k, c in wishes if k is not None])
        )
    return choices


class Demand(NamedTuple):
    """The ways to run a statement. The first leaves the lanes to the loops `inside`."""

    choices: list[Choice]
    inside: list[Demand]

    def best(self, last: Last) -> tuple[float, list[Choice]]:
        """Return the least cycles, and the choices that give them."""
        first, *others = self.choices
        cycles, chosen = first.cycles, []
        for demand in self.inside:
            more, choices = demand.best(last)
            cycles += more
            chosen += choices
        for choice in others:
            if choice.cycles < cycles and (cost := choice.cost(last)) < cycles:
                cycles, chosen = cost, [choice]
        return cycles, chosen

    def every_choice(self) -> list[Choice]:
        return self.choices + [choice for each in self.inside for choice in each.every_choice()]


def demands(
    block: Block, data: Set[Buffer], loops: Sequence[Around] = (), times: float = 1
) -> Iterator[Demand]:
    """Yield one for each product, and for each nest of loops that holds none."""
    for it in block:
        if isinstance(it, Product):
            yield Demand(product_choices(it, data, loops, times), [])
        elif not isinstance(it, Loop):
            for inner in it.blocks():
                yield from demands(inner, data, loops, times)
        elif any(isinstance(each, Nest) for each in walk(it.body)):
            around = [*loops, (it, touched(it.body)[1])]
            yield from demands(it.body, data, around, times * passes(it.count))
        else:
            yield _Plain().loop(it, times)


class _Plain:
    """Prices a nest of plain loops."""

    def __init__(self) -> None:
        self.accesses: list[tuple[Load | Store, Set[Atom], float]] = []  # with what it looks up by
        self.started: list[Buffer] = []
        self.sources: dict[Atom, set[Atom]] = {}  # the indices from which an integer is computed
        self.cycles = 0.0

    def loop(self, loop: Loop, times: float) -> Demand:
        first, started, before = len(self.accesses), len(self.started), self.cycles
        inside: list[Demand] = []
        own = self.block(loop.body, times * passes(loop.count), inside)
        accesses, private = self.accesses[first:], set(self.started[started:])
        choices = [Choice(None, own, [])]
        if loop.running or not accesses:
            return Demand(choices, inside)
        wishes: dict[tuple[Buffer, int], float] = defaultdict(float)
        folding = 0.0
        for it, sources, often in accesses:
            axis = NOWHERE if loop.index in sources else _axis_along(it.index, loop.index)
            if it.buffer not in private and axis is not None:
                wishes[it.buffer, axis] += often * (
                    tuning.GATHERING if isinstance(it, Load) else tuning.SCATTERING
                )
            elif it.buffer not in private and isinstance(it, Store):
                folding += times * tuning.FOLD_WORK / tuning.WORK_PER_CYCLE
        types = [it.buffer.dtype for it, _, _ in accesses]
        dtype = max(types, key=lambda t: (t.kind == "f", types.count(t)))
        cycles = folding + (self.cycles - before) * _vectors(loop.count, dtype)
        choices.append(Choice(loop.index, cycles, [(*wish, more) for wish, more in wishes.items()]))
        return Demand(choices, inside)

    def block(self, block: Block, times: float, inside: list[Demand]) -> float:
        """Return the cycles of what stands outside any further loop."""
        own = 0.0
        for it in block:
            if isinstance(it, Loop):
                inside.append(self.loop(it, times))
                continue
            cycles = times * costs.work(it) / tuning.WORK_PER_CYCLE
            self.cycles += cycles
            own += cycles + sum(self.block(inner, times, inside) for inner in it.blocks())
            if isinstance(it, New):
                self.started.append(it.buffer)
            elif isinstance(it, (Load, Store)):
                sources = {
                    x for axis in it.index for v, _ in axis.terms for x in self.sources.get(v, ())
                }
                self.accesses.append((it, sources, times))
            if (out := defined(it)) and out.dtype == INT:
                self.sources[out] = {x for use in it.uses() for x in self.sources.get(use, [use])}
        return own


def callers_data(program: Program, dense: bool = True) -> set[Buffer]:
    """Return the buffers that hold the caller's rows, perhaps scaled. Zeros may be many there.

    Unless `dense`, leave out those in which they are known to be few.
    """
    columns = [x for x in program.externals if OPEN in x.shape and len(x.shape) > 1]
    data: set[object] = {x for x in columns if dense or not x.dense}
    for it in walk(program.body):
        if isinstance(it, Load) and it.buffer in data:
            data.add(it.out)
        elif isinstance(it, Let) and it.op in (integers.CONVERT, ops.MUL, ops.DIV):
            if all(x in data or isinstance(x, Literal) for x in it.inputs):
                data.add(it.out)
        elif isinstance(it, Store) and it.value in data and not it.combine:
            data.add(it.buffer)
    return {x for x in data if isinstance(x, Buffer)}
