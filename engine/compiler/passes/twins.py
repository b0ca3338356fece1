"""Keeps one of several buffers that always hold the same numbers, as the gradients of a sum's do.

a[i] = x;  b[i] = x;  ...  f(a, b)    ->    a[i] = x;  ...  f(a, a)
"""

from __future__ import annotations

from collections.abc import Hashable, Set
from dataclasses import replace

from engine.compiler.ir.form import Block, Buffer, Let, New, Program, Store
from engine.compiler.ir.rewriting import clone, with_blocks


def merge_twins(program: Program) -> Program:
    histories: dict[Buffer, list[Hashable]] = {}
    _note(program.body, histories)
    first: dict[Hashable, Buffer] = {}
    names = {}
    for buffer, history in histories.items():
        if buffer.shape and (twin := first.setdefault(tuple(history), buffer)) is not buffer:
            names[buffer] = twin
    if not names:
        return program
    body = clone(_without(program.body, names.keys()), buffers=names, fresh=False)
    return replace(program, body=body)


def _note(block: Block, histories: dict[Buffer, list[Hashable]]) -> None:
    """List how each buffer starts and changes. Stores with no read between are at one moment."""
    here = moment = object()
    for it in block:
        if type(it) is New:
            histories[it.buffer] = [(here, it.buffer.shape, it.buffer.dtype, it.fill)]
        elif type(it) is Store:
            histories.get(it.buffer, []).append((moment, it.index, it.value, it.combine))
        elif type(it) is not Let:
            for buffer in it.writes():
                histories.get(buffer, []).append(object())
            for inner in it.blocks():
                _note(inner, histories)
        if type(it) not in (Let, Store):
            moment = object()


def _without(block: Block, gone: Set[Buffer]) -> Block:
    kept = [it for it in block if not (isinstance(it, (New, Store)) and it.buffer in gone)]
    return [with_blocks(it, lambda inner: _without(inner, gone)) for it in kept]
