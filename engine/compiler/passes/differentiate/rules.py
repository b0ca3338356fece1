"""Applies the op table's rules to the form, and finds what a derivative flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import nan
from typing import Any

import numpy as np

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, Term, literal
from engine.compiler.ir.form import (
    BOOL,
    Atom,
    Block,
    Buffer,
    Call,
    DType,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Store,
    Sweep,
    Var,
    walk,
)
from engine.compiler.passes.names import is_built_in, reached

Thing = Var | Buffer


def nothing(dtype: DType) -> Literal:
    """No gradient at all. Adding it changes nothing, not even the sign of a zero."""
    return literal(-0.0, dtype)


def active(body: Block, inputs: Iterable[Thing], outputs: Iterable[Thing]) -> set[Thing]:
    """Return the floats that depend on `inputs` and that `outputs` depend on."""
    onward: dict[Thing, list[Thing]] = defaultdict(list)
    back: dict[Thing, list[Thing]] = defaultdict(list)
    for it in walk(body):
        sources: Sequence[Atom | Buffer] = ()
        targets: Sequence[Thing] = ()
        if type(it) is Let and it.op.rule is not ops.no_gradient:
            sources, targets = it.inputs, [it.out]
        elif type(it) is Load:
            sources, targets = [it.buffer], [it.out]
        elif type(it) is Store and it.combine in (None, ops.ADD):
            sources, targets = [it.value], [it.buffer]
        elif type(it) is Call and it.transpose:
            sources, targets = it.inputs, it.outputs
        for source in sources:
            for target in targets:
                if (
                    not isinstance(source, Literal)
                    and source.dtype.kind == target.dtype.kind == "f"
                ):
                    onward[source].append(target)
                    back[target].append(source)
    return reached(inputs, onward.__getitem__) & reached(outputs, back.__getitem__)


def shares(
    builder: Builder, let: Let, g: Atom, wanted: Iterable[int], careful: bool, steady: bool = False
) -> dict[int, Atom]:
    """Return `g` times the slope by each wanted input that has one, in the type of `g`.

    If `careful`, nothing comes of nothing, whatever the slope. `steady` says that a loop keeps
    the last input as it is.
    """
    inputs: list[Any] = [Term(builder, x) for x in let.inputs]
    if let.op is ops.POWER:
        inputs[1] = float(inputs[1].atom.value)
    elif let.op is ops.DIV and (any(map(_is_moderate, let.inputs)) or (steady and not careful)):
        inputs[1] = _Divisor(builder, let)
    results = let.op.rule(Term(builder, g), Term(builder, let.out), *inputs)
    gates = let.op.gate(*inputs) if let.op.gate else None
    found = {}
    for position in wanted:
        if results[position] is None:
            continue
        share = _atom(builder, results[position], g.dtype)
        if careful and share is not g:
            share = _guarded(builder, g, share)
        if gates is not None:
            chosen = _atom(builder, gates[position], BOOL)
            share = builder.let(ops.WHERE, chosen, share, nothing(g.dtype))
        found[position] = share
    return found


def _is_moderate(x: Atom) -> bool:
    return isinstance(x, Literal) and 1e-6 <= abs(x.value) <= 1e6


class _Divisor(Term):
    """The `y` of `c / y` or `x / c`, or a steady one. Its reciprocal saves a second division."""

    def __init__(self, builder: Builder, let: Let) -> None:
        x, y = (Term(builder, atom) for atom in let.inputs)
        super().__init__(builder, y.atom)
        if _is_moderate(y.atom):
            self.inverse = 1 / y
        elif _is_moderate(x.atom):
            self.inverse = Term(builder, let.out) * (1 / x)
        else:  # A NaN has the careful version divide, where the reciprocal is out of range.
            tiny = float(np.finfo(y.atom.dtype).tiny)
            self.inverse = ops.WHERE(ops.LESS(ops.MINIMUM(abs(y), abs(1 / y)), tiny), nan, 1 / y)

    def __rtruediv__(self, g: Any) -> Any:
        return g * self.inverse


def _atom(builder: Builder, x: Any, dtype: DType) -> Atom:
    return builder.convert(x.atom, dtype) if isinstance(x, Term) else literal(x, dtype)


def _guarded(builder: Builder, g: Atom, share: Atom) -> Atom:
    """Give nothing where `g` is nothing, and only there."""
    whole = np.dtype(f"int{8 * g.dtype.itemsize}")
    bits = builder.let(integers.SAME_BITS, g, dtype=whole)
    absent = builder.let(ops.EQUAL, bits, Literal(np.iinfo(whole).min, whole))
    present = builder.let(ops.ADD, share, Literal(0.0, g.dtype))
    return builder.let(ops.WHERE, absent, nothing(g.dtype), present)


def only_scales(body: Block, sweeps: Sequence[Sweep]) -> bool:
    """Say whether every rule in use is linear. One that clips, say, must never see a false zero."""
    theirs = [it for it in walk(body) if isinstance(it, Let) and not is_built_in(it.op)]
    if not theirs:
        return True
    inputs = [x for it in sweeps for x, _ in (*it.inputs, *it.taps)]
    flowing = active(body, inputs, [x for it in sweeps for x, _ in it.outputs])
    return all(map(_is_linear, {it.op: it for it in theirs if it.out in flowing}.values()))


def _is_linear(let: Let) -> bool:
    builder, g = Builder(), Var(let.out.dtype)
    results = shares(builder, let, g, range(len(let.inputs)), careful=False)
    scaled: set[Atom | Buffer] = {g}

    def linear(x: Atom) -> bool:
        return x in scaled or (isinstance(x, Literal) and x.value == 0)

    statements = list(walk(builder.block))
    for it in statements:
        count = sum(x in scaled for x in (*it.uses(), *it.reads()))
        if not count:
            continue
        if isinstance(it, Let) and it.op in (ops.MUL, ops.DIV):
            fine = count == 1 and (it.op is ops.MUL or it.inputs[0] in scaled)
        elif isinstance(it, Let):
            sums = (ops.ADD, ops.SUB, ops.NEG, ops.WHERE, integers.CONVERT)
            fine = it.op in sums and it.out.dtype.kind == "f" and all(map(linear, it.inputs[-2:]))
        else:  # through a cell. With no loop, that is always stored before it is loaded.
            fine = isinstance(it, Load) or (isinstance(it, Store) and it.combine is None)
        if not fine:
            return False
        scaled.add(it.buffer if isinstance(it, Store) else it.out)  # type: ignore[attr-defined]
    for it in statements:
        if isinstance(it, Loop) or (isinstance(it, (Store, New)) and it.buffer in scaled):
            given = it.value if isinstance(it, Store) else getattr(it, "fill", None)
            if isinstance(it, Loop) or (given is not None and not linear(given)):
                return False
    return all(map(linear, results.values()))


class Sums:
    """Adds the terms that are ready first, which shortens the chain that a recurrence waits on."""

    def __init__(self) -> None:
        self.depths: dict[Atom, int] = {}

    def note(self, block: Block) -> None:
        for it in block:
            if isinstance(it, Let):
                before = max(self.depths.get(x, 0) for x in it.inputs)
                self.depths[it.out] = before + (it.op is not ops.NEG)

    def total(self, builder: Builder, terms: Sequence[Atom]) -> Atom:
        found, *rest = sorted(terms, key=lambda x: self.depths.get(x, 0))
        for term in rest:
            found = builder.let(ops.ADD, found, term)
        return found
