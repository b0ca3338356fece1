"""Adds the terms of a sum straight to the array that the sum would be added to.

t = full(0);  for i, k: t[i] += w[k] * x[i + k]          for i: y[i] = b[i]
for i: y[i] = b[i] + t[i]                          ->    for i, k: y[i] += w[k] * x[i + k]
"""

from __future__ import annotations

from collections.abc import Set

from engine import ops
from engine.compiler.ir.form import INT, Block, Buffer, Index, Let, Literal, Load, Loop, New, Store
from engine.compiler.ir.products import around
from engine.compiler.ir.rewriting import View, clone
from engine.compiler.passes.copies import share_buffers
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.windows.overlap import reads_a_window


def sum_in_place(block: Block, kept: Set[Buffer]) -> Block:
    prints = [Footprint([it]) for it in block]
    users: dict[Buffer, list[int]] = {}
    for at, found in enumerate(prints):
        for buffer in found.touches:
            users.setdefault(buffer, []).append(at)
    changed: dict[int, Block] = {}
    for start, new in enumerate(block):
        if type(new) is not New or new.buffer in kept or not new.fill or new.fill.value != 0:
            continue
        if len(used := users.get(new.buffer, [])) != 2 or not changed.keys().isdisjoint(used):
            continue
        (made, read), terms = used, prints[used[0]]
        if list(terms.written) != [new.buffer] or terms.combine(new.buffer) is not ops.ADD:
            continue
        if terms.checks or not reads_a_window([block[made]]):
            continue
        meanwhile = {buffer for found in prints[made + 1 : read + 1] for buffer in found.written}
        if meanwhile.isdisjoint(terms.touches) and (parts := _without(new.buffer, block[read])):
            rest, target = parts
            moved = clone([block[made]], buffers={new.buffer: target})
            changed |= {start: [], made: [], read: rest + moved}
    if not changed:
        return block
    return share_buffers([x for at, it in enumerate(block) for x in changed.get(at, [it])], kept)


def _without(total: Buffer, nest: object) -> tuple[Block, View] | None:
    """For a nest that adds all of `total` to something, return its other work, and its places."""
    loops: list[Loop] = []
    ahead: Block = []
    while type(nest) is Loop and nest.body and not nest.running:
        loops.append(nest)
        *lines, nest = nest.body
        ahead += lines
    reads = [it for it in ahead if type(it) is Load and it.buffer is total]
    if type(store := nest) is not Store or len(reads) != 1 or not loops:
        return None
    (read,), counts = reads, {Index.of(loop.index): loop.count for loop in loops}
    long = [(at, Literal(n, INT)) for at, n in zip(read.index, total.shape, strict=True) if n > 1]
    if len(long) != len(loops) or dict(long) != counts or not counts.keys() <= set(store.index):
        return None
    if not all(type(it) is Let or type(it) is Load for it in ahead):
        return None
    if any(at not in counts and at.terms for at in store.index):
        return None
    if any(type(it) is Load and it.buffer is store.buffer for it in ahead):
        return None

    def locate(place: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple([place[read.index.index(at)] if at in counts else at for at in store.index])

    target, users = View(store.buffer, locate), [it for it in ahead if read.out in it.uses()]
    if store.value is read.out and store.combine is ops.ADD:
        return [], target
    if len(users) != 1 or type(last := users[0]) is not Let or last.out is not store.value:
        return None
    others = [x for x in last.inputs if x is not read.out]
    if last.op is not ops.ADD or len(others) != 1 or store.combine not in (None, ops.ADD):
        return None
    body = [it for it in ahead if it is not read and it is not last]
    body.append(Store(store.buffer, store.index, others[0], store.combine))
    return around(tuple((loop.index, loop.count) for loop in loops), body), target
