"""Shows the form as text that reads like Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.form import (
    MOST,
    OPEN,
    Branch,
    Buffer,
    Check,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Program,
    Record,
    Statement,
    Store,
    Var,
)
from engine.op import Op

_INFIX = {
    ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/", ops.POW: "**", ops.POWER: "**",
    ops.LESS: "<", ops.AT_MOST: "<=", ops.EQUAL: "==", ops.UNEQUAL: "!=", ops.AND: "and",
    ops.OR: "or", integers.QUOTIENT: "//", integers.REMAINDER: "%", integers.BIT_AND: "&",
    integers.BIT_OR: "|", integers.BIT_XOR: "^", integers.SHIFT_LEFT: "<<",
    integers.SHIFT_RIGHT: ">>",
}  # fmt: skip


def show(what: Program | Sequence[Statement]) -> str:
    """Return a program or a block, a statement to a line."""
    printer = Printer()
    if not isinstance(what, Program):
        return "\n".join(printer.block(what))
    head = ", ".join(f"{printer.text(x)}: {printer.type(x)}" for x in what.externals)
    return "\n".join([f"def program({head}):", *printer.region(what.body)])


class Printer:
    """Names things in the order in which it meets them."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._counts: Counter[str] = Counter()
        self._order: dict[object, int] = {}

    def name(self, thing: object, stem: str, bare: bool = False) -> str:
        if thing not in self._names:
            count = self._counts[stem]
            self._counts[stem] += 1
            self._order[thing] = len(self._order)
            self._names[thing] = (
                (f"{stem}_{count}" if count else stem) if bare else f"{stem}{count}"
            )
        return self._names[thing]

    def type(self, buffer: Buffer) -> str:
        axes = ", ".join("?" if n == OPEN else str(n) for n in buffer.shape)
        return f"{buffer.dtype}[{axes}]" if axes else str(buffer.dtype)

    def text(self, x: Any) -> str:
        if isinstance(x, Var):
            return self.name(x, {"f": "v", "b": "c"}.get(x.dtype.kind, "n"))
        if isinstance(x, Literal):
            return repr(x.value)
        if isinstance(x, Buffer):
            word = x.name.partition(" ")[0]
            return self.name(x, word or ("a" if x.shape else "cell"), bare=bool(word))
        if isinstance(x, Record):
            return self.name(x, "record")
        if isinstance(x, Index):
            terms = sorted(x.terms, key=lambda term: self._order.get(term[0], -1))
            parts = [self.text(var) if k == 1 else f"{k}*{self.text(var)}" for var, k in terms]
            parts += [str(x.offset)] if x.offset or not parts else []
            return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")
        if isinstance(x, (tuple, list)):
            return f"({', '.join(map(self.text, x))})"
        if is_dataclass(x) and not isinstance(x, (Op, type)):
            named = [(f.name, getattr(x, f.name)) for f in fields(x)]
            shown = [f"{key}={self.text(part)}" for key, part in named if part not in (None, ())]
            return f"{type(x).__name__.lower()}({', '.join(shown)})"
        return str(getattr(x, "__name__", x))

    def place(self, buffer: Buffer, index: Sequence[Index]) -> str:
        return self.text(buffer) + (f"[{', '.join(map(self.text, index))}]" if index else "")

    def block(self, block: Sequence[Statement]) -> Iterator[str]:
        for statement in block:
            yield from self.lines(statement)

    def region(self, block: Sequence[Statement]) -> list[str]:
        return [f"    {line}" for line in self.block(block)] or ["    pass"]

    def lines(self, it: Statement) -> Iterator[str]:
        text = self.text
        if isinstance(it, Let):
            yield f"{text(it.out)} = {self._formula(it)}"
        elif isinstance(it, New):
            start = "empty" if it.fill is None else "full"
            fill = "" if it.fill is None else f", {text(it.fill)}"
            yield f"{text(it.buffer)} = {start}({self.type(it.buffer)}{fill})"
        elif isinstance(it, Load):
            yield f"{text(it.out)} = {self.place(it.buffer, it.index)}"
        elif isinstance(it, Store):
            sign = "" if it.combine is None else it.combine.symbol
            yield f"{self.place(it.buffer, it.index)} {sign}= {text(it.value)}"
        elif isinstance(it, Loop):
            endless = isinstance(it.count, Literal) and it.count.value == MOST
            passes = "count()" if endless else f"range({text(it.count)})"
            passes = f"reversed({passes})" if it.backwards else passes
            condition = f" while {text(it.running)}" if it.running else ""
            yield f"for {self.name(it.index, 'i')} in {passes}{condition}:"
            yield from self.region(it.body)
        elif isinstance(it, Branch):
            yield f"if {text(it.condition)}:"
            yield from self.region(it.then)
            if it.otherwise:
                yield "else:"
                yield from self.region(it.otherwise)
        elif isinstance(it, Check):
            out = f"{text(it.out)} = " if it.out else ""
            yield f"{out}check({', '.join(map(text, (it.condition, *it.shown)))})"
        elif isinstance(it, Record):
            yield f"with {text(it)}:"
            yield from self.region(it.body)
        else:
            yield text(it)

    def _formula(self, let: Let) -> str:
        inputs = list(map(self.text, let.inputs))
        if let.op in _INFIX:
            return f" {_INFIX[let.op]} ".join(inputs)
        if let.op is ops.WHERE:
            return f"{inputs[1]} if {inputs[0]} else {inputs[2]}"
        if let.op is ops.NEG:
            return f"-{inputs[0]}"
        name = let.out.dtype if let.op is integers.CONVERT else let.op.name
        return f"{name}({', '.join(inputs)})"
