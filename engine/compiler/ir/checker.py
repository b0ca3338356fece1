"""Checks that a program is well formed: its scopes, its types and its ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS
from engine.compiler.ir.form import (
    BOOL,
    INT,
    OPEN,
    BatchMean,
    Branch,
    Buffer,
    Check,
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
)
from engine.compiler.ir.printer import Printer
from engine.compiler.ir.rewriting import defined


class Malformed(AssertionError):
    """A fault of the compiler's own."""


def check(program: Program) -> None:
    """Raise Malformed at the first fault. A new kind of statement may list its own `faults()`."""
    _Checker(program).block(program.body, top=True)


class _Checker:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.visible: set[object] = set(program.externals)
        self.seen = set(self.visible)

    def block(self, block: Sequence[Statement], *given: Var, top: bool = False) -> None:
        own: list[object] = list(given)
        self.visible.update(given)
        self.statements(block, own, top)
        self.visible.difference_update(own)

    def statements(self, block: Sequence[Statement], own: list[object], top: bool) -> None:
        for it in block:
            if isinstance(it, New):
                self.define(it, it.buffer, own)
            needed: list[object] = [x for x in it.uses() if not isinstance(x, Literal)]
            needed += [*it.reads(), *it.writes()]
            if isinstance(it, Sweep):
                needed += [it.record, *(x for x, _ in (*it.inputs, *it.outputs, *it.taps))]
            for x in needed:
                if x not in self.visible:
                    self.fail(it, "{} is not in scope", x)
            for fault in _faults(it):
                self.fail(it, fault)
            if isinstance(it, (Pause, BatchMean)) and not top:
                self.fail(it, "it must stand at the top")
            if isinstance(it, Record):
                self.statements(it.body, own, top)
                self.define(it, it, own)
            elif isinstance(it, Loop):
                self.define(it, it.index, [])
                self.block(it.body, it.index)
            else:
                for inner in it.blocks():
                    self.block(inner)
            if (out := defined(it)) is not None:
                self.define(it, out, own)

    def define(self, statement: Statement, thing: object, own: list[object]) -> None:
        if thing in self.seen:
            self.fail(statement, "{} is defined twice", thing)
        self.seen.add(thing)
        self.visible.add(thing)
        own.append(thing)

    def fail(self, statement: Statement, fault: str, *things: object) -> None:
        printer = Printer()
        lines = list(printer.block(self.program.body))
        line = next(printer.lines(statement))
        at = [each.strip() for each in lines].index(line)
        near = "\n".join(lines[max(at - 25, 0) : at + 5])
        raise Malformed(f"`{line}`: {fault.format(*map(printer.text, things))}, in\n{near}")


def _faults(it: Statement) -> Iterator[str]:
    if isinstance(it, Let):
        yield from _let_faults(it)
    elif isinstance(it, (Load, Store)):
        yield from _access_faults(it)
    elif isinstance(it, New):
        if it.fill is not None and it.fill.dtype != it.buffer.dtype:
            yield "the fill has another type"
        if OPEN in it.buffer.shape[1:]:
            yield "only the first axis may be open"
    elif isinstance(it, Loop):
        if it.count.dtype != INT or it.index.dtype != INT:
            yield "a loop counts in int64"
        if it.running and (it.running.shape, it.running.dtype) != ((), BOOL):
            yield "`running` is a bool cell"
    elif isinstance(it, (Branch, Check)):
        if it.condition.dtype != BOOL:
            yield "a condition is a bool"
    elif isinstance(it, Sweep):
        for thing, buffer in (*it.inputs, *it.outputs, *it.taps):
            shape = thing.shape if isinstance(thing, Buffer) else ()
            if (shape, thing.dtype) != (buffer.shape, buffer.dtype):
                yield "a pair differs in shape or type"
    else:
        yield from getattr(it, "faults", tuple)()


def _let_faults(it: Let) -> Iterator[str]:
    types = [x.dtype for x in it.inputs]
    if it.op in (integers.CONVERT, integers.SAME_BITS):
        return
    if it.op is ops.WHERE and types.pop(0) != BOOL:
        yield "a condition is a bool"
    if it.op is ops.POWER and not isinstance(it.inputs[1], Literal):
        yield "the exponent of POWER is a literal"
    if len(set(types)) > 1:
        yield f"the inputs differ in type: {', '.join(map(str, types))}"
    if it.out.dtype != (BOOL if it.op in COMPARISONS else types[0]):
        yield f"the result cannot be {it.out.dtype}"


def _access_faults(it: Load | Store) -> Iterator[str]:
    number = it.out if isinstance(it, Load) else it.value
    if number.dtype != it.buffer.dtype:
        yield f"the buffer holds {it.buffer.dtype}, not {number.dtype}"
    if len(it.index) != len(it.buffer.shape):
        yield f"the buffer's shape is {it.buffer.shape}"
    if any(var.dtype != INT for axis in it.index for var, _ in axis.terms):
        yield "an index is an int64"
