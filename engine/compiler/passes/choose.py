"""Turns a branch that only picks between a few cheap numbers into straight-line code.

if c: m = x          ->    m = where(c, x, -x)
else: m = -x
"""

from __future__ import annotations

from dataclasses import replace

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS, LOGIC
from engine.compiler.ir.form import (
    INT,
    Atom,
    Block,
    Branch,
    Buffer,
    Let,
    Load,
    New,
    Program,
    Statement,
    Store,
    Sweep,
    walk,
)
from engine.compiler.ir.rewriting import Rewriter

_CHEAP = {
    *COMPARISONS, *LOGIC, ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.WHERE, ops.MAXIMUM,
    ops.MINIMUM, ops.DETACH, integers.CONVERT,
}  # fmt: skip


def choose(program: Program) -> Program:
    if not any(type(it) is Branch for it in walk(program.body)):
        return program
    return replace(program, body=_Chooser(fresh=False).block(program.body))


def _is_plain(it: Statement) -> bool:
    if isinstance(it, Let):
        return it.op in _CHEAP
    is_set = isinstance(it, Store) and it.combine is None
    return (is_set or isinstance(it, (Load, New))) and not it.buffer.shape  # type: ignore[attr-defined]


class _Chooser(Rewriter):
    def statement(self, old: Statement) -> None:
        if not old.blocks() and type(old) is not Sweep:
            return self.builder.add(old)
        super().statement(old)
        new = self.builder.block[-1]
        if (
            isinstance(new, Branch)
            and len(both := new.then + new.otherwise) <= tuning.TINY_BRANCH
            and all(map(_is_plain, both))
        ):
            self.builder.block.pop()
            sides = self._side(new.then), self._side(new.otherwise)
            for cell in sides[0] | sides[1]:
                x, y = (side[cell] if cell in side else self.builder.load(cell) for side in sides)
                self.builder.store(cell, (), self.builder.let(ops.WHERE, new.condition, x, y))
        return None

    def _side(self, block: Block) -> dict[Buffer, Atom]:
        """Compute a side, and return what it would have stored in cells from outside."""
        stored: dict[Buffer, Atom] = {}
        own = {it.buffer for it in block if isinstance(it, New)}
        for it in block:
            if isinstance(it, Store) and it.buffer not in own:
                stored[it.buffer] = self.atom(it.value)
            elif isinstance(it, Load) and it.buffer in stored:
                self.values[it.out] = stored[it.buffer]
            elif isinstance(it, Let) and it.out.dtype == INT:  # its bounds held only on this side
                self.values[it.out] = self.builder.let(it.op, *map(self.atom, it.inputs), dtype=INT)
            else:
                super().statement(it)
        return stored
