"""Tells a window of an array from the whole, and from one of its separate parts."""

from __future__ import annotations

from math import prod

from engine.compiler.ir.form import Block, Index, Load, walk


def slides(position: Index) -> bool:
    """Say whether a position, like `i + k`, comes to the same place in several ways."""
    return prod(var.high - var.low + 1 for var, _ in position.terms) > _span(position)


def is_window(load: Load) -> bool:
    """Say whether it slides, or takes so much of an axis that a second such part must overlap."""
    return any(
        slides(position) or length / 2 < _span(position) < length
        for position, length in zip(load.index, load.buffer.shape, strict=True)
        if position.terms
    )


def reads_a_window(block: Block) -> bool:
    return any(type(it) is Load and is_window(it) for it in walk(block))


def _span(position: Index) -> int:
    return position.high - position.low + 1
