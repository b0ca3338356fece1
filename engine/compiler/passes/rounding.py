"""Rounds each product as Python does, where its last bit could decide something.

A processor adds to a product without rounding it first, so with dt = 0.1, `5 * dt - 0.5` is 3e-17
and not 0. That would turn a comparison, a `floor` or a root at the edge of its domain.

t = i * dt;  u = t - 0.5;  c = u > 0    ->    t = rounded_mul(i, dt);  u = t - 0.5;  c = u > 0
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS
from engine.compiler.ir.form import Block, Let, Load, Program, Statement, Store, walk
from engine.compiler.ir.products import Copy
from engine.compiler.ir.rewriting import in_every_block

_EXTREMES = {ops.MAXIMUM, ops.MINIMUM}  # a gradient looks for the numbers that equal their result
_DECIDING = {
    *COMPARISONS, *_EXTREMES, ops.SIGN, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT, ops.FMOD,
    ops.SQRT, ops.POW, ops.LOG, ops.ARCSIN, ops.ARCCOS, ops.ARCCOSH,
}  # fmt: skip
# These give Python's very bits. Behind other functions, and sums in any order, nothing is gained.
_EXACT = {
    ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.POWER, ops.RELU, ops.WHERE,
    integers.CONVERT,
}  # fmt: skip


def keep_rounding(program: Program) -> Program:
    makers: defaultdict[object, list[Statement]] = defaultdict(list)
    pending: list[object] = []
    for s in walk(program.body):
        if _decides(s):
            pending += s.uses()
        elif isinstance(s, Load) or (isinstance(s, Let) and s.op in _EXACT):
            makers[s.out].append(s)
        elif isinstance(s, Copy) or (isinstance(s, Store) and s.combine is None):
            makers[s.writes()[0]].append(s)
    found: set[Statement] = set()
    while pending:
        for s in makers.pop(pending.pop(), ()):
            found.add(s)
            pending += *s.uses(), *s.reads()
    rounded = dict(_products(found))

    def changed(block: Block) -> Block:
        return [rounded.get(s, s) for s in block]

    return replace(program, body=in_every_block(program.body, changed)) if rounded else program


def _decides(s: Statement) -> bool:
    if isinstance(s, Store):
        return s.combine in _EXTREMES
    if not isinstance(s, Let) or not any(x.dtype.kind == "f" for x in s.inputs):
        return False
    if s.op is integers.CONVERT:
        return s.out.dtype.kind != "f"
    if s.op is ops.POWER:
        return s.inputs[1].value % 1 != 0  # type: ignore[union-attr]
    is_nan_test = len(s.inputs) == 2 and s.inputs[0] is s.inputs[1]
    return s.op in _DECIDING and not is_nan_test


def _products(statements: Iterable[Statement]) -> Iterable[tuple[Statement, Statement]]:
    for s in statements:
        if isinstance(s, Let) and s.out.dtype.kind == "f":
            if s.op is ops.MUL:
                yield s, Let(s.out, integers.ROUNDED_MUL, s.inputs)
            elif s.op is ops.POWER and s.inputs[1].value == 2:  # type: ignore[union-attr]
                yield s, Let(s.out, integers.ROUNDED_MUL, s.inputs[:1] * 2)
