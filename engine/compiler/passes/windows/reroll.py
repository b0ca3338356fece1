"""Makes a loop of nests that differ only in where their windows start.

for i: y[i] += w[0] * x[i]
for i: y[i] += w[1] * x[i + 1]    ->    for k: for i: y[i] += w[k] * x[i + k]
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Set
from itertools import count

from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    Statement,
    Store,
    Var,
    walk,
)
from engine.compiler.ir.rewriting import Place, Rewriter, clone
from engine.compiler.passes.windows.overlap import reads_a_window


def reroll(block: Block, kept: Set[Buffer]) -> Block:
    done: Block = []  # from the end
    for it in reversed(block):
        while done and (both := _joined(it, done[-1])):
            it = both
            done.pop()
        done.append(it)
    return done[::-1]


def _joined(first: Statement, second: Statement) -> Loop | None:
    if type(first) is not Loop or type(second) is not Loop or not reads_a_window([first]):
        return None
    (form, starts), (other, ends) = _outline([first]), _outline([second])
    if form == other and starts != ends:
        index = Var(INT, 0, 1)
        steps = (Index.of(index) * (end - start) for start, end in zip(starts, ends, strict=True))
        return Loop(index, Literal(2, INT), _Slider(steps).block([first]))
    if type(second.count) is not Literal or second.running or second.backwards:
        return None
    if _outline(clone(second.body, {second.index: Literal(-1, INT)})) != (form, starts):
        return None
    index = Var(INT, 0, second.count.high)
    body = clone(second.body, {second.index: Index.of(index) - 1})
    return Loop(index, Literal(second.count.high + 1, INT), body)


def _outline(block: Block) -> tuple[list[Hashable], list[int]]:
    """Return what is equal for nests that differ only in their offsets, and those offsets."""
    names: dict[Hashable, Hashable] = {}
    form: list[Hashable] = []
    offsets: list[int] = []
    for number, it in zip(count(), walk(block)):
        if type(it) is Loop and not it.running:
            names[it.index] = number
            form.append((names.get(it.count, it.count), len(it.body), it.backwards))
        elif type(it) is Let and it.out.dtype.kind == "f":  # an integer's bounds would move
            names[it.out] = number
            form.append((it.op, it.out.dtype, *(names.get(x, x) for x in it.inputs)))
        elif isinstance(it, (Load, Store)) and it.buffer.dtype.kind == "f":
            terms = [{(names.get(var, var), step) for var, step in at.terms} for at in it.index]
            form.append((it.buffer, *map(frozenset, terms)))
            offsets += [at.offset for at in it.index]
            if isinstance(it, Load):
                names[it.out] = number
            else:
                form.append((names.get(it.value, it.value), it.combine))
        else:
            form.append(it)
    return form, offsets


class _Slider(Rewriter):
    """Adds to each position of a block, in the order written, the next of `steps`."""

    def __init__(self, steps: Iterator[Index]) -> None:
        super().__init__()
        self.steps = steps

    def place(self, buffer: Buffer, index: Place) -> tuple[Buffer, Place]:
        return buffer, tuple([at.replace(self.values) + next(self.steps) for at in index])
