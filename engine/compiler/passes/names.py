"""Questions about a program that several passes ask."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from engine.compiler.ir.form import Block, Buffer, New, Program, Record, Statement, Sweep, Var, walk
from engine.compiler.ir.integers import CONVERT
from engine.op import BUILT_IN, Op
from engine.ops import no_gradient

T = TypeVar("T")


def is_built_in(op: Op) -> bool:
    """Say whether an op is ours. A user's rule need not be linear, so its uses stay apart."""
    return BUILT_IN.get(op.name) is op or op.rule is no_gradient or op is CONVERT


def pinned(program: Program) -> set[Var | Buffer]:
    """Return all that Sweeps name in their Records. No number may take a way round these."""
    sweeps = (it for it in walk(program.body) if isinstance(it, Sweep))
    return {x for it in sweeps for x, _ in (*it.inputs, *it.outputs, *it.taps)}


def named_elsewhere(block: Block) -> set[Buffer]:
    """Return the buffers that a Sweep names, or that outlive the Record which starts them."""
    kept: set[Buffer] = set()
    ended: set[Buffer] = set()

    def visit(block: Block) -> None:
        for it in block:
            if isinstance(it, Sweep):
                named = [x for pair in (*it.inputs, *it.outputs, *it.taps) for x in pair]
                kept.update(x for x in named if isinstance(x, Buffer))
            if ended:
                kept.update(ended.intersection([*it.reads(), *it.writes()]))
            for inner in it.blocks():
                visit(inner)
            if isinstance(it, Record):
                ended.update(each.buffer for each in it.body if isinstance(each, New))

    visit(block)
    return kept


def reached(start: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """Return `start`, and all that is `following` from it in any number of steps."""
    found = set(start)
    waiting = list(found)
    while waiting:
        new = set(following(waiting.pop())) - found
        found |= new
        waiting += new
    return found


class Writes:
    """The buffers that a statement writes, at any depth. Each region is searched once."""

    def __init__(self) -> None:
        self.found: dict[Statement, set[Buffer]] = {}

    def of(self, statement: Statement) -> set[Buffer]:
        if statement not in self.found:
            found = set(statement.writes())
            for block in statement.blocks():
                for it in block:
                    found.update(self.of(it) if it.blocks() else it.writes())
            self.found[statement] = found
        return self.found[statement]
