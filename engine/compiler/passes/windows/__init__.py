"""Brings the ways of writing a sum over sliding windows to one nest, which is then one product.

Each step is a general rewrite of loops. They are tried where windows overlap, and kept if they
end in a product: a stencil does better as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import replace

from engine.compiler.ir.form import Block, Buffer, Program, Record, Sweep, walk
from engine.compiler.ir.rewriting import in_every_block
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.inline import inline
from engine.compiler.passes.names import named_elsewhere
from engine.compiler.passes.products import product_stores
from engine.compiler.passes.windows.overlap import reads_a_window
from engine.compiler.passes.windows.reroll import reroll
from engine.compiler.passes.windows.sums import sum_in_place
from engine.compiler.passes.windows.unflatten import unflatten


def join_windows(program: Program) -> Program:
    if not reads_a_window(program.body):
        return program
    body = _each(program.body, reroll)
    if (unflattened := unflatten(body)) is not None:
        body = _each(unflattened, _inlined)
    body = _each(_each(body, sum_in_place), reroll)
    return replace(program, body=body) if product_stores(body) else program


def _inlined(block: Block, kept: Set[Buffer]) -> Block:
    return inline(block, [Footprint([it]) for it in block], kept) or block


def _each(body: Block, step: Callable[[Block, Set[Buffer]], Block]) -> Block:
    """Take a step in each block that has loops and no derivative, the innermost first."""
    kept = named_elsewhere(body)

    def change(block: Block) -> Block:
        is_plain = not any(type(it) in (Record, Sweep) for it in walk(block))
        return step(block, kept) if any(it.blocks() for it in block) and is_plain else block

    return in_every_block(body, change)
