"""Computes each number once, as far out of loops as it can, and reads no memory that it knows.

a = x * y;  c[0] = a;  b = x * y;  d = c[0] + b    ->    a = x * y;  c[0] = a;  d = a + a
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass, field, replace

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    BOOL,
    INT,
    LEAST,
    MOST,
    OPEN,
    Atom,
    Block,
    Branch,
    Buffer,
    Check,
    DType,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Pause,
    Program,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)
from engine.compiler.ir.rewriting import Place, Rewriter
from engine.compiler.passes.algebra import SHORTER, Formula
from engine.compiler.passes.contents import Contents
from engine.compiler.passes.names import Writes, is_built_in
from engine.op import Op

_SYMMETRIC = {ops.ADD, ops.MUL, ops.EQUAL, ops.UNEQUAL, ops.AND, ops.OR}


def share(program: Program) -> Program:
    sharer = _Sharer(program.body)
    sharer.extend(program.body)
    return replace(program, body=sharer.builder.block)


@dataclass(slots=True)
class _Scope:
    block: Block
    writes: Set[Buffer] | None = None  # if it is a loop's
    sure: bool = True  # to run
    keys: list[Hashable] = field(default_factory=list)  # of what it has added to `lets`
    memory: dict[Buffer, Contents] = field(default_factory=dict)


class _Sharer(Rewriter):
    def __init__(self, body: Block) -> None:
        super().__init__(fresh=False)
        self.scopes, self.writes = [_Scope(self.builder.block)], Writes()
        self.floor = 0  # the scope of the innermost Record, which no Load may leave
        self.depths: dict[Atom | Buffer, int] = {}
        self.lets: dict[Hashable, Atom] = {}
        self.makers: dict[Atom, Let] = {}
        self.read_from: dict[Atom, Buffer] = {}
        self.tapped: set[Var | Buffer] = set()  # their gradients must stay their own
        self.inputs: dict[Record, list[Buffer]] = {}
        for it in walk(body):
            if type(it) is Sweep:
                self.tapped.update(x for x, _ in it.taps)
                self.inputs.setdefault(it.record, []).extend(x for x, _ in it.inputs)

    def place(self, buffer: Buffer, index: Place) -> tuple[Buffer, Place]:
        expand, values = self.builder.index, self.values
        return buffer, tuple([expand(at.replace(values)) if at.terms else at for at in index])

    def statement(self, old: Statement) -> None:
        if type(old) is Let:
            inputs = tuple([self.atom(x) for x in old.inputs])
            if old.out in self.tapped or not is_built_in(old.op):
                self._define(Let(old.out, old.op, inputs), old.out, len(self.scopes) - 1)
            elif (new := self.let(old.op, inputs, old.out.dtype, old)) is not old.out:
                self.values[old.out] = new
        elif type(old) is Load:
            if (new := self.load(old.out, *self.place(old.buffer, old.index))) is not old.out:
                self.values[old.out] = new
        elif type(old) is Store:
            self.store(*self.place(old.buffer, old.index), self.atom(old.value), old.combine)
        elif type(old) is New:
            self._define(old, old.buffer, len(self.scopes) - 1)
            fill = None if old.buffer in self.tapped else old.fill
            self.scopes[-1].memory[old.buffer] = Contents(True, fill)
        elif type(old) is Loop:
            self.loop(old)
        elif type(old) is Branch:
            self.branch(old)
        elif type(old) is Check:
            self.check(old)
        elif type(old) is Record:
            self.record(old)
        else:
            super().statement(old)
            self._forget(self.scopes[-1].memory if type(old) is Pause else old.writes())

    def _forget(self, buffers: Iterable[Buffer]) -> None:
        self.scopes[-1].memory.update({buffer: Contents(True) for buffer in buffers})

    def _define(self, it: Statement, thing: Var | Buffer, depth: int) -> None:
        self.scopes[depth].block.append(it)
        self.depths[thing] = depth

    def let(self, op: Op, inputs: tuple[Atom, ...], dtype: DType, old: Let | None = None) -> Atom:
        if op in SHORTER and (shorter := SHORTER[op](self.makers, *inputs)) is not None:
            return self._formula(shorter, dtype)
        key = op, frozenset(inputs) if op in _SYMMETRIC else inputs, dtype
        if (same := self.lets.get(key)) is not None:
            return same
        scopes, depths, builder = self.scopes, self.depths, self.builder
        depth = here = len(scopes) - 1
        if depth:
            least = max([depths.get(x, 0) for x in inputs if type(x) is Var], default=0)
            while depth > least and scopes[depth].writes is not None:
                depth -= 1
        block = scopes[depth].block
        if old is not None and _cannot_fold(op, inputs, dtype):  # most, so it is made quick
            out: Atom = old.out
            block.append(Let(old.out, op, inputs))
        else:
            size, builder.block = len(block), block
            out = builder.let(op, *inputs, dtype=dtype)
            builder.block = scopes[here].block
            if len(block) == size:
                return out
        new = block[-1]
        assert isinstance(out, Var) and isinstance(new, Let)
        if old is not None and dtype.kind == "i":
            out.low, out.high = max(out.low, old.out.low), min(out.high, old.out.high)
        depths[out], self.makers[out], self.lets[key] = depth, new, out
        scopes[depth].keys.append(key)
        return out

    def _formula(self, formula: Formula, dtype: DType) -> Atom:
        if not isinstance(formula, tuple):
            return formula
        return self.let(formula[0], tuple([self._formula(x, dtype) for x in formula[1]]), dtype)

    def recall(self, buffer: Buffer, index: Place) -> Atom | None:
        for scope in reversed(self.scopes):
            if (contents := scope.memory.get(buffer)) is not None:
                x = contents.get(index)
                if x is not None or contents.changed:
                    return x
            if scope.writes and buffer in scope.writes:
                break
        return None

    def load(self, out: Var, buffer: Buffer, index: Place) -> Atom:
        scopes, depths, depth = self.scopes, self.depths, len(self.scopes) - 1
        if out in self.tapped:
            self._define(Load(out, buffer, index), out, depth)
            return out
        if (x := self.recall(buffer, index)) is not None:
            return x
        needs = [depths.get(var, 0) for at in index for var, _ in at.terms]
        least = max(self.floor, depths.get(buffer, 0), *needs)
        while depth > least and (writes := scopes[depth].writes) is not None:
            if buffer in writes or not (scopes[depth].sure or _is_inside(out, buffer, index)):
                break
            depth -= 1
        self._define(Load(out, buffer, index), out, depth)
        self.read_from[out] = buffer
        scopes[depth].memory.setdefault(buffer, Contents(False)).note(index, out)
        return out

    def store(self, buffer: Buffer, index: Place, value: Atom, combine: Op | None) -> None:
        before, grows = self.recall(buffer, index), OPEN in buffer.shape
        if combine is ops.ADD:
            if isinstance(value, Literal) and repr(value.value) == "-0.0" and not grows:
                return
            if before is not None and self.read_from.get(before) is not buffer:
                value, combine = self.let(ops.ADD, (before, value), value.dtype), None
        if combine is None and before == value and not grows and buffer not in self.tapped:
            return
        self.builder.add(Store(buffer, index, value, combine))
        known = None if combine or buffer in self.tapped else value
        self.scopes[-1].memory.setdefault(buffer, Contents(True)).write(index, known)

    def _region(self, block: Block, scope: _Scope) -> Block:
        self.scopes.append(scope)
        self.builder.block = scope.block
        self.extend(block)
        for key in self.scopes.pop().keys:
            self.lets.pop(key, None)
        self.builder.block = self.scopes[-1].block
        return scope.block

    def loop(self, old: Loop) -> None:
        count = self.atom(old.count)
        if count.high < 1:
            return
        if count == Literal(1, INT) and old.running is None:
            self.values[old.index] = Literal(0, INT)
            return self.extend(old.body)
        self.depths[old.index] = len(self.scopes)
        written, sure = self.writes.of(old), count.low > 0 and old.running is None
        body = self._region(old.body, _Scope([], written, sure))
        self.builder.add(Loop(old.index, count, body, old.running, old.backwards))
        self._forget(written)

    def branch(self, old: Branch) -> None:
        condition = self.atom(old.condition)
        if isinstance(condition, Literal):
            return self.extend(old.then if condition.value else old.otherwise)
        assert isinstance(old.condition, Var)
        sides = []
        for side, holds in ((old.then, True), (old.otherwise, False)):
            self.values[old.condition] = Literal(holds, BOOL)
            sides.append(self._region(side, _Scope([], sure=False)))
        self.values[old.condition] = condition
        self.builder.add(Branch(condition, *sides))
        self._forget(self.writes.of(old))

    def check(self, old: Check) -> None:
        condition, shown = self.atom(old.condition), tuple([self.atom(x) for x in old.shown])
        out = old.out
        key = (Check, condition, *([shown[0], out.low, out.high] if out else []))
        if condition == Literal(True, BOOL):
            same = shown[0] if out else condition
        elif key in self.lets:
            same = self.lets[key]
        else:
            same = self.lets[key] = out or condition
            self.scopes[-1].keys.append(key)
            self.builder.add(Check(condition, old.error, shown, out))
            if out is not None:
                self.depths[out] = len(self.scopes) - 1
        if out is not None and same is not out:
            self.values[out] = same

    def record(self, old: Record) -> None:
        """Its inputs must be loaded inside it, or its Sweeps would take them for constants."""
        scope, floor = self.scopes[-1], self.floor
        outer, new = scope.block, Record([])
        self._forget(self.inputs.get(old, ()))
        scope.block = self.builder.block = new.body
        self.floor = len(self.scopes) - 1
        self.extend(old.body)
        scope.block = self.builder.block = outer
        self.floor, self.records[old] = floor, new
        outer.append(new)


def _cannot_fold(op: Op, inputs: tuple[Atom, ...], dtype: DType) -> bool:
    x, y = inputs[0], inputs[-1]
    if dtype.kind != "f" or op is integers.CONVERT:
        return False
    return type(x) is type(y) is Var


def _is_inside(out: Var, buffer: Buffer, index: Place) -> bool:
    """Say whether a Load is safe even where the program would not have reached it."""
    inside = all(0 <= at.low <= at.high < n for at, n in zip(index, buffer.shape, strict=True))
    return inside and (out.low, out.high) == (LEAST, MOST)
