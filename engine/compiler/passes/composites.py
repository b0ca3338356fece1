"""Opens the ops that are made of others, now that their own rules have been used.

y = mod(x, n)    ->    r = fmod(x, n);  y = where(...)
"""

from __future__ import annotations

from dataclasses import replace

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS, LOGIC, Term, literal
from engine.compiler.ir.form import Let, Program, Statement, walk
from engine.compiler.ir.rewriting import Rewriter
from engine.op import Op

BASIC = {
    *COMPARISONS, *LOGIC, *(op for op in vars(integers).values() if isinstance(op, Op)),
    ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.SIGN, ops.POW, ops.POWER, ops.TANH,
    ops.SIGMOID, ops.SOFTPLUS, ops.RELU, ops.MAXIMUM, ops.MINIMUM, ops.WHERE,
}  # fmt: skip


def _is_composite(it: Statement) -> bool:
    return isinstance(it, Let) and it.op not in BASIC and not it.op.native


def open_composites(program: Program) -> Program:
    while any(map(_is_composite, walk(program.body))):
        program = replace(program, body=_Opener(fresh=False).block(program.body))
    return program


class _Opener(Rewriter):
    def statement(self, old: Statement) -> None:
        if not _is_composite(old):
            return super().statement(old)
        assert isinstance(old, Let)
        out, dtype = (
            old.op.forward(*(Term(self.builder, self.atom(x)) for x in old.inputs)),
            old.out.dtype,
        )
        self.values[old.out] = (
            self.builder.convert(out.atom, dtype) if isinstance(out, Term) else literal(out, dtype)
        )
        return None
