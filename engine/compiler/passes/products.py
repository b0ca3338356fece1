"""Finds each `c += a * b` whose loops make it a matrix product, whatever their order.

It becomes a Product with no axes yet. `distribute` then hands it the loops around it.

    x = a[i, k]; y = tanh(b[k, j])          t = tanh(b[k, j])
    c[i, j] += x * y                 ->     c[i, j] += a[i, k] * t       (a Product)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    Atom,
    Block,
    Branch,
    Buffer,
    Index,
    Let,
    Load,
    Loop,
    New,
    Program,
    Record,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Access, Product
from engine.compiler.ir.rewriting import defined, with_blocks
from engine.compiler.passes.dependence import passes, touched


@dataclass
class _Found:
    factors: list[Access | Var]
    negated: Let | None  # where the product is subtracted, this makes the first factor
    wide: bool  # whether float64 terms go into a float32 sum
    work: int
    matrices: bool  # as against a matrix and a vector


def find_products(program: Program) -> Program:
    found = product_stores(program.body)
    if not found:
        return program
    computed = [x for each in found.values() for x in each.factors if isinstance(x, Var)]
    cells = {var: Access(Buffer((), var.dtype), ()) for var in computed}

    def rewrite(block: Block) -> Block:
        new: Block = []
        for it in block:
            if isinstance(it, Store) and it in found:
                factors = tuple(cells[x] if isinstance(x, Var) else x for x in found[it].factors)
                new += rewrite([negated] if (negated := found[it].negated) else [])
                new.append(Product((), Access(it.buffer, it.index), factors, wide=found[it].wide))
                continue
            new.append(with_blocks(it, rewrite))
            if (out := defined(it)) in cells:
                assert out
                new += [New(cells[out].buffer), Store(cells[out].buffer, (), out)]
        return new

    return replace(program, body=_without_dead(rewrite(program.body), set()))


def _without_dead(block: Block, needed: set[Atom]) -> Block:
    kept: Block = []
    for it in reversed(block):
        if not isinstance(it, (Let, Load)) or it.out in needed:
            needed.update(it.uses())
            kept.append(with_blocks(it, lambda inner: _without_dead(inner, needed)))
    return kept[::-1]


def product_stores(block: Block) -> dict[Store, _Found]:
    """Return each Store that is part of a product."""
    search = _Search(block)
    search.block(block)
    # Beside true products, a small one with a vector does better in the loop that holds it.
    most = max((x.work for x in search.found.values() if x.matrices), default=0)
    return {s: x for s, x in search.found.items() if x.matrices or 20 * x.work > most}


class _Search:
    """Follows which loops each number varies with, as a bit for each loop that is open."""

    def __init__(self, block: Block) -> None:
        self.last_writes = {buffer: it for it in walk(block) for buffer in it.writes()}
        self.contents: dict[Buffer, int] = {}  # the loops that what was stored varies with
        self.finished: set[Buffer] = set()
        self.found: dict[Store, _Found] = {}
        self.lengths: list[int] = []  # of the open loops; 1 for one that cannot be an axis
        self.varies: dict[Atom | Buffer, int] = {}
        self.made: dict[Atom, Let | Load] = {}
        self.clock, self.when = 0, dict[Atom | Buffer, int]()  # of each load, and last write
        self.loaded_in: dict[Atom, int] = {}  # how many loops were open
        self.loops: list[Loop] = []
        self.writes: dict[Loop, set[Buffer]] = {}

    def block(self, block: Block) -> None:
        varies = self.varies
        for it in block:
            self.clock += 1
            if isinstance(it, Let):
                self.made[it.out], varies[it.out] = it, self._bits(it.inputs)
            elif isinstance(it, Load):
                self.made[it.out], varies[it.out] = it, self._place(it.buffer, it.index)
                if it.buffer in self.finished:  # a pass may have filled it as the last one did
                    same = varies.get(it.buffer, 0) & ~self.contents[it.buffer]
                    varies[it.out] &= ~same | self._bits(it.uses())
                self.when[it.out], self.loaded_in[it.out] = self.clock, len(self.loops)
            elif isinstance(it, New):
                varies[it.buffer] = (1 << len(self.lengths)) - 1
            elif isinstance(it, Loop):
                self._loop(it)
            elif isinstance(it, Branch):
                lengths, self.lengths = self.lengths, [1] * len(self.lengths)
                self.block(it.then)
                self.block(it.otherwise)
                self.lengths = lengths
            elif isinstance(it, Record):
                self.block(it.body)
            else:
                if isinstance(it, Store) and it.combine is ops.ADD and self.lengths:
                    self._consider(it)
                for buffer in it.writes():
                    bits = self._bits(it.uses()) if isinstance(it, Store) else -1
                    self.contents[buffer] = self.contents.get(buffer, 0) | bits
                    self.finished.update([buffer] * (self.last_writes[buffer] is it))
                self.when.update(dict.fromkeys(it.writes(), self.clock))
                if (out := defined(it)) is not None:
                    varies[out] = self._bits(it.uses())

    def _loop(self, loop: Loop) -> None:
        outer, uneven = self.lengths, self.varies.get(loop.count, 0)
        self.lengths = [1 if loop.running or uneven >> k & 1 else n for k, n in enumerate(outer)]
        self.varies[loop.index] = 1 << len(outer)
        self.lengths.append(1 if loop.running else passes(loop.count))
        self.loops.append(loop)
        self.block(loop.body)
        self.loops.pop()
        self.lengths = outer

    def _bits(self, things: Sequence[Atom]) -> int:
        bits = 0
        for thing in things:
            bits |= self.varies.get(thing, 0)
        return bits

    def _place(self, buffer: Buffer, index: tuple[Index, ...]) -> int:
        return self.varies.get(buffer, 0) | self._bits([v for x in index for v, _ in x.terms])

    def _consider(self, store: Store) -> None:
        term = self.made.get(store.value)
        if (
            isinstance(term, Let)
            and term.op is integers.CONVERT
            and term.inputs[0].dtype.kind == "f"
        ):
            term = self.made.get(term.inputs[0])
        if subtracts := isinstance(term, Let) and term.op is ops.NEG:
            term = self.made.get(term.uses()[0]) if term else None
        if not isinstance(term, Let) or term.op is not ops.MUL or store.value.dtype.kind != "f":
            return
        a, b = sorted(term.inputs, key=lambda x: self._size(self.varies.get(x, 0)))
        if not isinstance(a, Var) or not isinstance(b, Var):
            return
        left, right, out = (
            self.varies.get(a, 0),
            self.varies.get(b, 0),
            self._place(store.buffer, store.index),
        )
        rows, columns, depth = out & left & ~right, out & right & ~left, left & right & ~out
        least, middle, _ = sorted(map(self._size, (rows, columns, depth)))
        matrices = least > 1 and least * middle >= tuning.SMALLEST_PRODUCT
        if not matrices and middle * middle < 2 * tuning.SMALLEST_PRODUCT:
            return
        factors = [self._factor(x, store) for x in (a, b)]
        if any(isinstance(x, Access) and x.buffer is store.buffer for x in factors):
            return
        inner = 1 << len(self.lengths) - 1
        computed = [x for x in factors if isinstance(x, Var) and self.varies.get(x, 0) & inner]
        if matrices or not computed:
            negated = Let(Var(a.dtype), ops.NEG, (a,)) if subtracts else None
            factors[0] = negated.out if negated else factors[0]
            self.found[store] = _Found(
                factors,
                negated,
                a.dtype.itemsize > store.value.dtype.itemsize,
                prod(self.lengths),
                matrices,
            )

    def _size(self, bits: int) -> int:
        return prod(n for k, n in enumerate(self.lengths) if bits >> k & 1)

    def _factor(self, x: Var, store: Store) -> Access | Var:
        """Return the place that `x` was read from, if it still holds that."""
        source = self.made.get(x)
        if (
            isinstance(source, Let)
            and source.op is integers.CONVERT
            and x.dtype.itemsize >= store.value.dtype.itemsize
        ):
            source = self.made.get(source.inputs[0])
        if not isinstance(source, Load) or self.when.get(source.buffer, 0) > self.when[source.out]:
            return x
        for loop in self.loops[self.loaded_in[source.out] :][:1]:
            if loop not in self.writes:
                self.writes[loop] = touched(loop.body)[1]
            if source.buffer in self.writes[loop]:
                return x
        return Access(source.buffer, source.index)
