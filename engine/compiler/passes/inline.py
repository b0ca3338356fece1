"""Computes an array where it is read, and so never stores it.

for i: t[i] = a[i] * b[i]
for i: c[i] = t[i + 1] - x[i]    ->    for i: c[i] = a[i + 1] * b[i + 1] - x[i]
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence, Set
from dataclasses import dataclass
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    F32,
    INT,
    Block,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Pause,
    Record,
    Statement,
    Store,
    Var,
)  # fmt: skip
from engine.compiler.ir.rewriting import Rewriter
from engine.compiler.passes.dependence import Footprint, passes

QUICK = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.RELU, ops.DETACH, integers.CONVERT)


@dataclass
class _Formula:
    """`body` gives the element whose position the `indices` hold, where an axis has one."""

    indices: list[Var | None]
    body: Block
    store: Store
    passes: int
    size: int = 0  # statements, with the formulas that it reads written out
    cost: int = 0  # the same for instructions, apart from one load
    until: int = 0  # the first statement that changes what it reads


def inline(block: Block, prints: Sequence[Footprint], kept: Set[Buffer]) -> Block | None:
    """Return `block` without the arrays that are not worth storing, or None if there are none."""
    starts = {it.buffer: it for it in block if isinstance(it, New) and it.buffer not in kept}
    writers: dict[Buffer, list[int]] = {}
    users: dict[Buffer, list[int]] = {}
    for at, found in enumerate(prints):
        for buffer in found.written:
            writers.setdefault(buffer, []).append(at)
        for buffer in found.touches:
            users.setdefault(buffer, []).append(at)
    formulas: dict[Buffer, _Formula] = {}
    gone = set()
    pauses = [*(at for at, it in enumerate(block) if isinstance(it, Pause)), len(block)]
    for at, statement in enumerate(block):
        formula = _formula(statement, starts)
        if formula is None or writers[buffer := formula.store.buffer] != [at]:
            continue
        first, *readers = users[buffer]
        if first != at or not readers or len(prints[at].touches[buffer]) > 1:
            continue
        if any(_opaque(buffer, block[k], prints[k]) for k in readers):
            continue
        _measure(formula, formulas, writers, at, pauses[bisect_right(pauses, at)])
        reads = [touch.times for k in readers for touch in prints[k].touches[buffer]]
        if readers[-1] < formula.until and _pays(formula, reads):
            formulas[buffer] = formula
            gone |= {statement, starts[buffer]}
    if not formulas:
        return None
    writer = _Inliner(formulas)
    for statement, found in zip(block, prints, strict=True):
        if statement in gone:
            continue
        if formulas.keys().isdisjoint(found.touches):
            writer.builder.add(statement)
        else:
            writer.statement(statement)
            if isinstance(statement, Load):  # the rest of the block knows it by its Var
                value = writer.atom(statement.out)
                del writer.values[statement.out]
                writer.builder.add(Let(statement.out, integers.CONVERT, (value,)))
    return writer.builder.block


def _opaque(buffer: Buffer, statement: Statement, found: Footprint) -> bool:
    in_a_nest = any(buffer in nest.reads() for nest, _ in found.nests)
    return in_a_nest or buffer in found.whole or isinstance(statement, Record)


def _formula(statement: Statement, starts: dict[Buffer, New]) -> _Formula | None:
    """Recognize a nest that does nothing but set each element of a buffer."""
    loops: dict[Index, Loop] = {}
    body = [statement]
    while body and isinstance(loop := body[-1], Loop) and not loop.running:
        loops[Index.of(loop.index)], body = loop, body[:-1] + loop.body
    if not loops or not body or not isinstance(store := body[-1], Store) or store.combine:
        return None
    if store.buffer not in starts or not all(isinstance(it, (Let, Load)) for it in body[:-1]):
        return None
    times = prod(passes(loop.count) for loop in loops.values())
    indices: list[Var | None] = []
    for axis, length in zip(store.index, store.buffer.shape, strict=True):
        own = loops.pop(axis, None)
        if own is None and length != 1:
            return None
        if own and starts[store.buffer].fill and own.count != Literal(length, INT):
            return None
        indices.append(own.index if own else None)
    return None if loops else _Formula(indices, body[:-1], store, times)


def _measure(
    formula: _Formula,
    known: dict[Buffer, _Formula],
    writers: dict[Buffer, list[int]],
    at: int,
    end: int,
) -> None:
    formula.size, formula.cost, formula.until = len(formula.body) + 1, -1, end
    for it in formula.body:
        if isinstance(it, Let) and it.op is integers.CONVERT and it.inputs[0].dtype == F32:
            continue  # the narrower number is the quicker to load
        if isinstance(it, Let):
            formula.cost += 1 if it.op in QUICK else tuning.CHEAP_FORMULA + 1
        elif isinstance(it, Load) and (other := known.get(it.buffer)):
            formula.size += other.size
            formula.cost += other.cost + 1
            formula.until = min(formula.until, other.until)
        elif isinstance(it, Load):
            formula.cost += 1
            changes = writers.get(it.buffer, [])
            formula.until = min([formula.until, *changes[bisect_right(changes, at) :][:1]])


def _pays(formula: _Formula, reads: list[int]) -> bool:
    if formula.size > tuning.LONGEST_FORMULA:
        return False
    if formula.cost <= 0 or (len(reads) <= 2 and sum(reads) <= formula.passes):
        return True
    return formula.cost <= tuning.CHEAP_FORMULA and sum(reads) <= 3 * formula.passes


class _Inliner(Rewriter):
    def __init__(self, formulas: dict[Buffer, _Formula]) -> None:
        super().__init__(fresh=False)
        self.formulas = formulas

    def statement(self, old: Statement) -> None:
        if not isinstance(old, Load) or old.buffer not in self.formulas:
            super().statement(old)
            return
        formula, (_, place) = self.formulas[old.buffer], self.place(old.buffer, old.index)
        copy = _Inliner(self.formulas)
        copy.fresh, copy.builder = True, self.builder
        copy.values = {i: axis for i, axis in zip(formula.indices, place, strict=True) if i}
        copy.extend(formula.body)
        self.values[old.out] = copy.atom(formula.store.value)
