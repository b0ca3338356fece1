"""Sees where a place is only added to, which lets a loop's passes run in any order.

t = c[i];  u = t + x;  c[i] = u - y    ->    c[i] += x - y
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from engine import ops
from engine.compiler.ir.form import (
    Atom,
    Buffer,
    Let,
    Load,
    Program,
    Statement,
    Store,
    Sweep,
    walk,
)
from engine.compiler.ir.rewriting import Place, Rewriter
from engine.compiler.passes.names import Writes, pinned

Spot = tuple[Buffer, Place]


def accumulate(program: Program) -> Program:
    links = _links(program)
    adder = _Adder(links)
    body = adder.block(program.body) if links else []
    return replace(program, body=body) if adder.has_added else program


def _links(program: Program) -> dict[Atom, Let | None]:
    """Return the Loads that only lead, through sums, back to their own place, and those sums."""
    statements, named = list(walk(program.body)), pinned(program)
    sinks: dict[Atom, set[Spot | None]] = defaultdict(set)
    for it in reversed(statements):
        others = it.uses()
        if type(it) is Store and it.combine is None:
            sinks[it.value].add((it.buffer, it.index))
            others = others[1:]
        elif type(it) is Let and it.op in (ops.ADD, ops.SUB) and it.inputs[0] != it.inputs[1]:
            others = it.inputs[1:] if it.op is ops.SUB else ()
            for x in it.inputs[: 2 - len(others)]:
                sinks[x] |= (
                    sinks[it.out] if len(sinks[it.out]) == 1 and it.out not in named else {None}
                )
        for x in others:
            sinks[x].add(None)
    links: dict[Atom, Let | None] = {}
    for it in statements:
        if type(it) is Load and sinks[it.out] == {(it.buffer, it.index)} and it.out not in named:
            links[it.out] = None
        elif type(it) is Let and sum(x in links for x in it.inputs) == 1:
            links[it.out] = it
    return links


class _Adder(Rewriter):
    def __init__(self, links: dict[Atom, Let | None]) -> None:
        super().__init__(fresh=False)
        self.links, self.writes, self.has_added = links, Writes(), False
        self.holds: dict[Buffer, dict[Place, Atom]] = {}

    def block(self, block: Any) -> Any:
        outer = dict(self.holds)
        copy = super().block(block)
        self.holds = outer
        return copy

    def statement(self, old: Statement) -> None:
        if type(old) is Load and old.out in self.links:
            self.holds[old.buffer] = self.holds.get(old.buffer, {}) | {old.index: old.out}
        if type(old) is Store and old.combine is None and old.value in self.links:
            return self._store(old)
        if type(old) in (Let, Load):
            return self.builder.add(old)
        written = self.writes.of(old)
        for buffer in written if hasattr(old, "count") else ():
            self.holds.pop(buffer, None)
        super().statement(old) if old.blocks() or type(old) is Sweep else self.builder.add(old)
        for buffer in written:
            self.holds.pop(buffer, None)
        return None

    def _store(self, old: Store) -> None:
        known = self.holds.get(old.buffer, {})
        held, terms, x = known.get(old.index), [], old.value
        while x != held and (link := self.links[x]):
            x, term = link.inputs if link.inputs[0] in self.links else link.inputs[::-1]
            terms.append((link.op, term))
        if x != held:
            self.builder.add(old)
        for op, term in reversed(terms) if x == held else ():
            added = term if op is ops.ADD else self.builder.let(ops.NEG, term)
            self.builder.store(old.buffer, old.index, added, ops.ADD)
            self.has_added = True
        apart = {
            place: y
            for place, y in known.items()
            if any(a.terms == b.terms and a != b for a, b in zip(place, old.index, strict=True))
        }
        self.holds[old.buffer] = apart | {old.index: old.value}
