"""Spells out short loops over tiny arrays, and makes cells of those, so they live in registers.

for i in range(2): v[i] += a[i]    ->    v0 += a[0];  v1 += a[1]
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from engine.compiler import tuning
from engine.compiler.ir.form import (
    INT,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Program,
    Statement,
    Store,
    Sweep,
    statement_count,
    walk,
)
from engine.compiler.ir.products import Nest
from engine.compiler.ir.rewriting import Place, Rewriter, clone
from engine.compiler.passes.names import pinned
from engine.compiler.passes.products import product_stores


def unroll(program: Program) -> Program:
    if not any(
        type(it) is Loop and it.count.high <= tuning.SHORT_LOOP for it in walk(program.body)
    ):
        return program
    unroller = _Unroller(fresh=False)
    unroller.products = set(product_stores(program.body))
    body = unroller.block(program.body)
    if not unroller.has_unrolled:
        return program
    added = statement_count(body) - statement_count(program.body)
    return replace(program, body=body) if added <= tuning.MOST_UNROLLED else program


def _is_tiny(buffer: Buffer) -> bool:
    return min(buffer.shape, default=1) > 0 and math.prod(buffer.shape) <= tuning.TINY_ARRAY


class _Unroller(Rewriter):
    has_unrolled = False
    products: set[Store]  # their loops are axes

    def statement(self, old: Statement) -> None:
        if not old.blocks() and type(old) is not Sweep:
            return self.builder.add(old)
        super().statement(old)
        loop = self.builder.block[-1]
        if (
            isinstance(loop, Loop)
            and isinstance(loop.count, Literal)
            and not loop.running
            and self._pays(loop)
            and self.products.isdisjoint(walk([old]))
        ):
            self.builder.block.pop()
            self.has_unrolled = True
            for i in range(loop.count.high)[:: -1 if loop.backwards else 1]:
                self.builder.block += clone(loop.body, {loop.index: Literal(i, INT)})
        return None

    def _pays(self, loop: Loop) -> bool:
        """A short loop stays if it only adds up parts of large arrays, as a convolution's does."""
        if loop.count.high > tuning.SHORT_LOOP or any(
            isinstance(it, (Loop, Nest, Sweep)) for it in walk(loop.body)
        ):
            return False
        body = list(walk(loop.body))
        moving = [
            it
            for it in body
            if isinstance(it, (Load, Store)) and any(axis.stride(loop.index) for axis in it.index)
        ]
        if loop.count.high > 3 and moving and not any(_is_tiny(it.buffer) for it in moving):
            return False  # nothing would move to registers
        stores_tiny = any(isinstance(it, Store) and _is_tiny(it.buffer) for it in moving)
        is_large = not all(_is_tiny(it.buffer) for it in moving)
        is_product = len(moving) == 2 < len(body) <= 6 and is_large
        return len(body) * loop.count.high <= tuning.LONGEST_UNROLLED and (
            stores_tiny or not is_product
        )


def split(program: Program) -> Program:
    """Make a cell of each element of a tiny array that is only ever indexed by constants."""
    tiny: set[Buffer] = set()
    for it in walk(program.body):
        if isinstance(it, New):
            if it.buffer.shape and _is_tiny(it.buffer):
                tiny.add(it.buffer)
        elif isinstance(it, (Load, Store)):
            if it.buffer in tiny and any(axis.terms for axis in it.index):
                tiny.remove(it.buffer)
        elif tiny and type(it) is not Let:
            tiny.difference_update(it.reads(), it.writes())
    if tiny:
        tiny -= pinned(program)
    return replace(program, body=_Splitter(tiny).block(program.body)) if tiny else program


class _Splitter(Rewriter):
    def __init__(self, tiny: set[Buffer]) -> None:
        super().__init__(fresh=False)
        self.cells = {
            buffer: {
                tuple(map(Index.of, index)): Buffer((), buffer.dtype, buffer.name)
                for index in np.ndindex(buffer.shape)
            }
            for buffer in tiny
        }

    def place(self, buffer: Buffer, index: Place) -> tuple[Buffer, Place]:
        return (self.cells[buffer][index], ()) if buffer in self.cells else (buffer, index)

    def start(self, old: New) -> None:
        for cell in self.cells[old.buffer].values() if old.buffer in self.cells else [old.buffer]:
            self.builder.add(New(cell, old.fill))
