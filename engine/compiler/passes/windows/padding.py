"""Reads a sliding window from a copy with a margin of zeros, in place of testing each index.

                                                   t = pad(x, 1)
for i, k: if 0 <= i + k - 1 < n:             ->    for i, k: y[i] += w[k] * t[i + k]
    y[i] += w[k] * x[i + k - 1]

That would turn an infinite weight into NaN, so such a run goes to the careful version.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, as_sum, literal
from engine.compiler.ir.form import (
    INT,
    LEAST,
    OPEN,
    Atom,
    Block,
    Branch,
    Buffer,
    Check,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    Program,
    Statement,
    Store,
    Var,
    walk,
)
from engine.compiler.ir.rewriting import Place, Rewriter, clone, defined
from engine.compiler.passes.careful import Careful
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.windows.overlap import slides

Facts = frozenset[Index]  # none of these is negative
_MOST_TESTS = 8  # levels of `and` and `or` in a condition


class _Needed(Exception):
    """The branch does more than to leave out terms beyond an edge."""


def pad(program: Program, checked: bool) -> Program:
    """Unless `checked`, the caller looks for NaN itself."""
    if not any(type(it) is Branch for it in walk(program.body)):
        return program
    padder = _Padder(_Integers(program.body), checked)
    body = padder.block(program.body)
    return replace(program, body=body) if padder.has_padded else program


class _Integers:
    """Reads integers as sums of multiples, and conditions as facts about those."""

    def __init__(self, body: Block) -> None:
        self.makers: dict[Atom | None, Statement] = {defined(it): it for it in walk(body)}
        self.sums: dict[Var, Index] = {}
        for it in self.makers.values():
            is_bounded = type(it) is Let and it.out.dtype == INT and it.out.low > LEAST
            if is_bounded and type(it) is Let and (total := as_sum(it.op, it.inputs, self.sums)):
                self.sums[it.out] = total

    def facts(self, condition: Atom, holds: bool, known: dict[Var, Index], depth: int = 0) -> Facts:
        """Return what says just as much as that a condition `holds`, or does not."""
        it = self.makers.get(condition)
        if type(it) is not Let or depth > _MOST_TESTS:
            raise _Needed
        if it.op in (integers.NOT, ops.AND if holds else ops.OR):
            holds ^= it.op is integers.NOT
            return frozenset().union(*(self.facts(x, holds, known, depth + 1) for x in it.inputs))
        if it.op not in (ops.LESS, ops.AT_MOST) or it.inputs[0].dtype != INT:
            raise _Needed
        x, y = (Index.of(x).replace(self.sums).replace(known) for x in it.inputs)
        fact = y - x - int(it.op is ops.LESS)
        fact = fact if holds else fact * -1 - 1
        return frozenset([fact] if fact.low < 0 else [])


class _Padder(Rewriter):
    def __init__(self, numbers: _Integers, checked: bool) -> None:
        super().__init__(fresh=False)
        self.numbers, self.checked, self.has_padded = numbers, checked, False
        self.loops: list[tuple[Loop, Block]] = []  # around here, each with the block that gets it

    def statement(self, old: Statement) -> None:
        outer = self.loops
        if type(old) is Branch and outer:
            try:
                return self._open(old)
            except _Needed:
                pass
        if old.blocks():
            self.loops = [*outer, (old, self.builder.block)] if type(old) is Loop else []
        super().statement(old)
        self.loops = outer
        return None

    def _open(self, branch: Branch) -> None:
        side = _Side(self.numbers, {loop.index for loop, _ in self.loops})
        body = side.branch(branch, frozenset())
        if not any(slides(at) for it in side.windows for at in it.index):
            raise _Needed
        used = {var for fact in side.tested for var, _ in fact.terms}
        depth = next((k for k, (loop, _) in enumerate(self.loops) if loop.index in used), -1)
        found, copies = Footprint([self.loops[depth][0]]), Builder()
        for it in side.windows:
            if not _is_steady(it, found):
                raise _Needed
            it.buffer, it.index = _padded(copies, it, found.inner)
        checks = [(self._outermost(it), it.buffer) for it in side.factors]
        self.loops[depth][1].extend(copies.block)
        for ahead, buffer in checks if self.checked else ():
            _check_finite(Builder(ahead), buffer)
        self.builder.block += clone(body, side.known, fresh=False)
        self.has_padded = True

    def _outermost(self, load: Load) -> Block:
        """Return the earliest block in which a buffer holds what `load` will find."""
        for loop, ahead in self.loops if OPEN not in load.buffer.shape else ():
            if _is_steady(load, Footprint([loop])):
                return ahead
        raise _Needed


def _is_steady(load: Load, loop: Footprint) -> bool:
    return load.out in loop.inner and load.buffer not in {*loop.written, *loop.private}


def _check_finite(builder: Builder, buffer: Buffer) -> None:
    total = builder.new((), buffer.dtype, 0.0)
    with builder.nest(buffer.shape) as index:
        x = builder.load(buffer, index)
        builder.store(total, (), builder.let(ops.SUB, x, x), ops.ADD)
    x = builder.load(total)
    builder.add(Check(builder.let(ops.EQUAL, x, x), Careful))


def _padded(builder: Builder, load: Load, moving: set[Var]) -> tuple[Buffer, Place]:
    """Copy all that `load` may reach as the `moving` Vars change. Return where it then reads."""
    old = load.buffer
    axes = [k for k, at in enumerate(load.index) if any(var in moving for var, _ in at.terms)]
    if any(old.shape[k] == OPEN for k in axes) or _beyond(load).keys() - axes:
        raise _Needed
    starts = [min(load.index[k].low, 0) for k in axes]
    ends = [max(load.index[k].high + 1, old.shape[k]) for k in axes]
    if any(b - a > 3 * old.shape[k] for k, a, b in zip(axes, starts, ends, strict=True)):
        raise _Needed
    new = builder.new([b - a for a, b in zip(starts, ends, strict=True)], old.dtype, 0, "padded")
    with builder.nest([old.shape[k] for k in axes]) as index:
        place = [index[axes.index(k)] if k in axes else at for k, at in enumerate(load.index)]
        x = builder.load(old, place)
        builder.store(new, [at - start for at, start in zip(index, starts, strict=True)], x)
    return new, tuple(load.index[k] - start for k, start in zip(axes, starts, strict=True))


def _beyond(it: Load | Store) -> dict[int, Facts]:
    """Return the axes whose ends a position may pass, each with what says that it does not."""
    limits = [(at, at * -1 + n - 1) for at, n in zip(it.index, it.buffer.shape, strict=True)]
    return {
        k: facts
        for k, (pair, n) in enumerate(zip(limits, it.buffer.shape, strict=True))
        if n != OPEN and (facts := frozenset(x for x in pair if x.low < 0))
    }


@dataclass
class _Side:
    """Rewrites the side of a branch on which some facts hold, so that it can run anyway."""

    numbers: _Integers
    indices: set[Var]  # of loops. No other integer's bounds hold on both sides.
    known: dict[Var, Index] = field(default_factory=dict)
    tested: Facts = frozenset()
    zeros: dict[Atom, Facts] = field(default_factory=dict)  # each is 0 where one of those fails
    windows: list[Load] = field(default_factory=list)
    factors: list[Load] = field(default_factory=list)  # which must be finite

    def branch(self, it: Branch, facts: Facts) -> Block:
        holds = not all(map(_clears, it.then))
        inside, outside = (it.then, it.otherwise) if holds else (it.otherwise, it.then)
        if _sets(outside) != _sets(inside) or not all(map(_clears, outside)):
            raise _Needed
        if facts and outside:
            raise _Needed
        facts |= self.numbers.facts(it.condition, holds, self.known)
        self.tested |= facts
        return self.block(inside, facts, _sets(outside))

    def block(self, block: Block, facts: Facts, cleared: set[Buffer]) -> Block:
        new: Block = []
        for it in block:
            if type(it) is Branch:
                new += self.branch(it, facts)
            elif type(it) is Loop and type(it.count) is Literal and not it.running:
                self.indices.add(it.index)
                new.append(replace(it, body=self.block(it.body, facts, set())))
            elif type(it) is Check and self._follows(it.condition, True, facts):
                self.known |= {it.out: self._index(it.shown[0])} if it.out else {}
            elif type(it) is Let:
                new += self._let(it, facts)
            elif isinstance(it, (Load, Store)):
                new.append(self._access(replace(it, index=tuple(map(self._index, it.index)))))
                if type(it) is Store and not facts <= self.zeros.get(it.value, frozenset()):
                    raise _Needed
                if type(it) is Store and it.combine is not (
                    None if it.buffer in cleared else ops.ADD
                ):
                    raise _Needed
            else:
                raise _Needed
        return new

    def _index(self, x: Atom | Index) -> Index:
        return Index.of(x).replace(self.numbers.sums).replace(self.known)

    def _follows(self, condition: Atom, holds: bool, facts: Facts) -> bool:
        try:
            claims = self.numbers.facts(condition, holds, self.known)
        except _Needed:
            return False
        return all(any((claim - fact).low >= 0 for fact in facts) for claim in claims)

    def _access(self, it: Load | Store) -> Statement:
        if any(var not in self.indices for at in it.index for var, _ in at.terms):
            raise _Needed
        if beyond := _beyond(it):
            if type(it) is not Load:
                raise _Needed
            self.zeros[it.out] = frozenset().union(*beyond.values())
            self.windows.append(it)
        return it

    def _let(self, it: Let, facts: Facts) -> Block:
        if it.op is ops.WHERE and it.out.dtype == INT:  # as a negative index counts from the end
            for holds, x in zip((True, False), it.inputs[1:], strict=True):
                if self._follows(it.inputs[0], holds, facts):
                    self.known[it.out] = self._index(x)
                    return []
        zero, *others = sorted(it.inputs, key=lambda x: x not in self.zeros)
        if zero in self.zeros and it.op in (ops.MUL, ops.NEG, integers.CONVERT):
            self.zeros[it.out] = self.zeros[zero]
            self.factors += map(self._source, others)
        return [it]

    def _source(self, x: Atom) -> Load:
        it = self.numbers.makers.get(x)
        if type(it) is Let and it.op is integers.CONVERT and x.dtype.itemsize == 8:
            it = self.numbers.makers.get(it.inputs[0])
        if type(it) is not Load or x in self.zeros:
            raise _Needed
        return it


def _clears(it: Statement) -> bool:
    """Say whether it sets a cell to zero."""
    if type(it) is not Store or it.index or it.combine:
        return False
    return it.value == literal(0, it.buffer.dtype)


def _sets(block: Block) -> set[Buffer]:
    return {it.buffer for it in block if type(it) is Store and not it.combine}
