"""Hands a number from one pass of a recurrence to the next in a register, besides storing it.

A load that has to wait for the last pass's store adds some ten cycles to every pass.

    for t: x[t + 1] = f(x[t])    ->    last = x[0];  for t: x[t + 1] = last = f(last)
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from engine.compiler.cpu.varying import flat, inside
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    Atom,
    Block,
    Buffer,
    Index,
    Let,
    Load,
    Loop,
    Statement,
    Store,
    walk,
)
from engine.compiler.ir.rewriting import defined

Place = tuple[Buffer, Index]


def carried(loop: Loop) -> tuple[Block, Loop]:
    """Return what starts the cells, and the loop that uses them."""
    b, cells = Builder(), dict[Place, tuple[Buffer, Place]]()
    first = {loop.index: Index.of(loop.count) - 1 if loop.backwards else Index()}
    for buffer, uses in _plain_uses(loop).items():
        places = {flat(buffer, s.index): s for s in reversed(uses)}  # with the first use of each
        written = {flat(buffer, s.index) for s in uses if isinstance(s, Store)}
        for position, s in places.items():
            following = position + position.stride(loop.index) * (-1 if loop.backwards else 1)
            start = tuple(axis.replace(first) for axis in s.index)
            is_read = isinstance(s, Load) or s.combine
            if is_read and following != position and following in written and inside(buffer, start):
                cell = b.new((), buffer.dtype)
                b.store(cell, (), b.load(buffer, start))
                cells[buffer, position] = cell, (buffer, following)
    if not cells:
        return [], loop
    buffers = {buffer for buffer, _ in cells}
    with b.into([]) as body:
        known: dict[Place, Atom] = {place: b.load(cell) for place, (cell, _) in cells.items()}
        for it in loop.body:
            if isinstance(it, (Load, Store)) and it.buffer in buffers:
                _access(b, it, known)
            else:
                b.add(it)
        for cell, place in cells.values():
            b.store(cell, (), known[place])
    return b.block, replace(loop, body=body)


def _access(b: Builder, s: Load | Store, known: dict[Place, Atom]) -> None:
    place = s.buffer, flat(s.buffer, s.index)
    if isinstance(s, Load):
        b.add(Let(s.out, integers.CONVERT, (known[place],)) if place in known else s)
        return
    value = s.value
    if s.combine:
        value = b.let(s.combine, known.get(place) or b.load(s.buffer, s.index), value)
    b.store(s.buffer, s.index, value)
    known[place] = value


def _plain_uses(loop: Loop) -> dict[Buffer, list[Load | Store]]:
    """Find the arrays of floats that every pass uses at the same few distances from its index."""
    uses: dict[Buffer, list[Statement]] = defaultdict(list)
    for s in walk(loop.body):
        for buffer in (*s.reads(), *s.writes()):
            uses[buffer].append(s)
    top, inner, found = set(loop.body), {*map(defined, loop.body)}, {}
    for buffer, all_uses in uses.items():
        plain = [s for s in all_uses if isinstance(s, (Load, Store)) and s in top]
        terms = {flat(buffer, s.index).terms for s in plain}
        is_even = len(terms) == 1 and inner.isdisjoint(dict(terms.pop()))
        if is_even and len(plain) == len(all_uses) and buffer.dtype.kind == "f":
            found[buffer] = plain
    return found
