"""Writes a huge fill or product as a loop, which threads can share and Ctrl-C can stop."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    Block,
    Index,
    Literal,
    New,
    Var,
)  # fmt: skip
from engine.compiler.ir.products import Nest


def filling(s: New) -> Block | None:
    """Fill a large buffer by a loop, so that each thread starts the part that it will use."""
    size = prod(s.buffer.shape)
    if s.fill is None or size * s.buffer.dtype.itemsize <= tuning.SECOND_CACHE:
        return None
    builder = Builder([New(s.buffer)])
    with builder.loop(size) as i:  # the last axis runs on into the rows after the first
        builder.store(s.buffer, [*(0 for _ in s.buffer.shape[1:]), i], s.fill)
    return builder.block


def sliced(s: Nest) -> Block | None:
    """Do a huge product a slice at a time, as Ctrl-C is heard only between kernels."""
    known = [
        (n.high, index) for index, n in s.axes if isinstance(n, Literal) and index in s.out.vars
    ]
    if costs.work(s) <= tuning.LONGEST_CALL or not known:
        return None
    count, index = max(known, key=lambda axis: axis[0])
    length = ceil(count * tuning.LONGEST_CALL / costs.work(s) / 64) * 64
    b, within = Builder(), Var(INT, 0, length - 1)
    with b.loop(ceil(count / length)) as number:
        start = Index.of(number) * length
        left = b.let(ops.MINIMUM, b.atom(Index.of(count) - start), Literal(length, INT))
        out, *sources = (it.replace({index: start + within}) for it in (s.out, *s.sources))
        axes = tuple((within, left) if axis[0] is index else axis for axis in s.axes)
        b.add(replace(s, axes=axes, out=out, sources=tuple(sources)))
    return b.block
