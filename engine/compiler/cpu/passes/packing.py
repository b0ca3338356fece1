"""Chooses the axis of each product that goes in the lanes, and copies what does not lie along it.

                                        t[k, j] = w[j, k]                  (a Copy)
c[i, j] += a[i, k] * w[j, k]     ->     c[i, j] += a[i, k] * t[k, j]       (j is the last axis)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, replace
from math import prod

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu.blocking import plan
from engine.compiler.cpu.passes.lanes import (
    Around,
    callers_data,
    last_axis,
    padded,
    product_choices,
    repeats,
)
from engine.compiler.cpu.passes.tiles import pieces, sliced
from engine.compiler.cpu.threads import get_threads
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    BOOL,
    INT,
    Atom,
    Block,
    Buffer,
    Index,
    Literal,
    Loop,
    New,
    Program,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Access, Axis, Copy, Product, around
from engine.compiler.ir.rewriting import clone, with_blocks
from engine.compiler.passes.dependence import touched
from engine.compiler.passes.hoist import hoist


def pack(program: Program, watched: bool = False) -> Program:
    """If `watched`, the caller rejects a run that leaves a NaN or inf in what it changes."""
    if not any(isinstance(it, Product) for it in walk(program.body)):
        return program
    finite = touched(program.body)[1].intersection(program.externals) if watched else set()
    packer = _Packer(callers_data(program), callers_data(program, dense=False), finite)
    return replace(program, body=packer.block(program.body, []))


_Copies = dict[Buffer, dict[object, Buffer]]  # by source, those that are still right


@dataclass
class _Packer:
    data: Set[Buffer]
    sparse: Set[Buffer]
    finite: Set[Buffer]

    def block(self, block: Block, loops: list[Around]) -> Block:
        builder, copies = Builder(), _Copies()
        for it in block:
            if isinstance(it, Product):
                self._product(builder, it, loops, copies)
            elif not isinstance(it, Loop):
                builder.add(with_blocks(it, lambda inner: self.block(inner, [])))
            elif any(isinstance(each, Product) for each in walk(it.body)):
                body = self.block(it.body, [*loops, (it, touched(it.body)[1])])
                ahead, loop = Block(), replace(it, body=body)
                if it.count.high > get_threads():  # a thread's one pass does better to copy its own
                    ahead, loop = hoist(loop)
                builder.block += [*ahead, loop]
            else:
                builder.add(it)
            for buffer in touched([it])[1] if copies else ():
                copies.pop(buffer, None)
        return builder.block

    def _product(
        self, builder: Builder, product: Product, loops: list[Around], copies: _Copies
    ) -> None:
        if product.sources[1].buffer in self.data:
            product = replace(product, sources=product.sources[::-1])
        choices = product_choices(product, self.data, loops)
        lanes, dtype = min(choices, key=lambda x: x.cost(last_axis)).lanes, product.dtype

        def misplaced(access: Access) -> bool:
            return lanes is not None and access.stride(lanes) not in (0, 1)

        sources = list(product.sources)
        for k, source in enumerate(sources):
            crowded = _is_crowded(product, source, loops)
            if crowded or misplaced(source) or source.buffer.dtype != dtype:
                along = (
                    lanes if lanes in source.vars else _depth(product, source) if crowded else None
                )
                new, copy, access = staged(product, source, along)
                buffer = copies.setdefault(source.buffer, {}).setdefault(_what(copy), new.buffer)
                builder.block += [new, copy] if buffer is new.buffer else []
                sources[k] = Access(buffer, access.index)
        axes = tuple(sorted(product.axes, key=lambda axis: axis[0] is lanes))
        packed, after = replace(product, axes=axes, sources=tuple(sources)), []
        if misplaced(product.out) or product.out.buffer.dtype != dtype:
            new, copy, out = staged(product, product.out, lanes)
            after.append(Copy(copy.axes, copy.sources[0], (copy.out,), adds=not product.fresh))
            overlaps = any(len(axis.terms) > 1 for axis in out.index)
            builder.add(New(new.buffer, Literal(0.0, dtype) if overlaps else None))
            packed = replace(packed, out=out, fresh=not overlaps)
        skipping = replace(packed, sparse=Literal(True, BOOL))
        if product.sources[0].buffer not in self.data or not plan(skipping).sparse:
            builder.block += [*_in_stretches(packed), *after]
            return
        # With skipping or without, the terms are added in one order, and so round alike.
        if product.sources[0].buffer in self.sparse:
            packed = skipping
            if product.sources[1].buffer not in self.finite:
                packed.sparse = _is_finite(builder, packed, sources[1])
        builder.block += [packed, *after]


def _depth(product: Product, source: Access) -> Var | None:
    """Return the longest axis of a factor that is summed over."""
    summed = [axis for axis in product.axes if axis[0] in source.vars - product.out.vars]
    return max(summed, key=lambda axis: axis[1].high)[0] if summed else None


def _is_crowded(product: Product, source: Access, loops: list[Around]) -> bool:
    """Say whether a factor's rows share a few sets of the cache, and one copy would serve often."""
    size = source.buffer.dtype.itemsize
    steps = [source.stride(index) * size for index, count in product.axes if count.high > 8]
    return (
        any(step and step % tuning.SAME_SET == 0 for step in steps)
        and product.extent(source) * size > tuning.FIRST_CACHE
        and repeats(source, loops) >= tuning.OFTEN
    )


def _in_stretches(product: Product) -> Block:
    """Sum a long depth a stretch at a time, as every block of results goes through all of it."""
    sizes = [product.extent(x) * x.buffer.dtype.itemsize for x in product.sources]
    summed = [axis for axis in product.axes if axis[0] not in product.out.vars]
    if not summed or sum(sizes) <= tuning.SECOND_CACHE:
        return [product]
    if min(sizes) <= 4 * tuning.FIRST_CACHE:  # the other is gone through only once
        return [product]
    index, count = max(summed, key=lambda x: sum(abs(s.stride(x[0])) for s in product.sources))
    least = tuning.SHORTEST_STRETCH * (16 if product.axes[-1] in summed else 1)
    others = prod(n.high for i, n in summed if i is not index)
    length = max(count.high * tuning.SECOND_CACHE // (4 * sum(sizes)), -(-least // others))
    if 2 * length > count.high or index is product.axes[-1][0]:
        return [product]
    builder = Builder(clone(product.clearing()))
    with pieces(builder, count, length) as (piece, part):
        builder.add(sliced(replace(product, fresh=False), index, Index.of(piece) * length, part))
    return builder.block


def _is_finite(builder: Builder, product: Product, access: Access) -> Atom:
    """Look through a factor, as leaving out 0 * inf would hide a NaN."""
    axes = [axis for axis in product.axes if axis[0] in access.vars]
    total = builder.new((), access.buffer.dtype, 0.0)
    with builder.into([]) as body:
        x = builder.load(access.buffer, access.index)
        builder.store(total, (), builder.let(ops.SUB, x, x), ops.ADD)
    builder.block += clone(around(tuple(axes), body))
    return builder.let(ops.EQUAL, builder.load(total), Literal(0.0, total.dtype))


_NAMES = [Var(INT) for _ in range(64)]


def _what(copy: Copy) -> object:
    """Return something that is equal for copies of the same places to the same shape."""
    names = {index: name for (index, _), name in zip(copy.axes, _NAMES, strict=False)}
    counts = tuple(count for _, count in copy.axes)
    return counts, copy.sources[0].replace(names), copy.out.buffer.dtype


def staged(product: Product, access: Access, last: Var | None = None) -> tuple[New, Copy, Access]:
    """Copy the places of `access` to a buffer of the product's type, with `last` along its end.

    Returns its start, the copy, and where the product then finds each number.
    """
    counts = dict(product.axes)
    uses = Counter(var for position in access.index for var, _ in position.terms)
    axes: dict[Axis, Index] = {}  # those of the copy, and the product's position along each
    source = []
    for position in access.index:
        terms = sorted((t for t in position.terms if t[0] in counts), key=lambda t: -abs(t[1]))
        window = Index(frozenset(terms))
        length = window.high - window.low + 1
        simple = all(isinstance(counts[var], Literal) and uses[var] == 1 for var, _ in terms)
        if simple and length < prod(counts[var].high for var, _ in terms):  # places are met again
            index = Var(INT, 0, length - 1)
            axes[index, Literal(length, INT)] = window - window.low
            source.append(position - window + window.low + index)
        else:
            axes |= {(var, counts[var]): Index.of(var) for var, _ in terms}
            source.append(position)
    order = sorted(axes, key=lambda axis: last is not None and axes[axis].stride(last) != 0)
    dtype = product.dtype
    buffer = Buffer(padded([count.high for _, count in order], dtype), dtype, "packed")
    target = Access(buffer, tuple(Index.of(index) for index, _ in order))
    copy = Copy(tuple(order), target, (Access(access.buffer, tuple(source)),))
    return New(buffer), copy, Access(buffer, tuple(axes[axis] for axis in order))
