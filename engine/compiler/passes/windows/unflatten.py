"""Undoes the reshaping of a copy of windows, so that they can be read where they are.

for a, b: t[3 * a + b] = x[i + a, j + b]          for a, b: t[a, b] = x[i + a, j + b]
for k in range(9): y += w[k] * t[k]         ->    for a, b: y += w[3 * a + b] * t[a, b]

An axis, or a loop's index, is cut at some of its divisors, as a number is into digits. Whatever is
cut passes that on to the loops that go along it, and they to the axes that they go along.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import pairwise

from engine.compiler.ir.form import (
    OPEN,
    Atom,
    Block,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)
from engine.compiler.ir.integers import CONVERT
from engine.compiler.ir.rewriting import Place, Rewriter
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.names import named_elsewhere
from engine.compiler.passes.windows.overlap import is_window

Axis = tuple[Buffer, int]
Cuts = Mapping[Axis | Var, set[int]]


def unflatten(body: Block) -> Block | None:
    """Return None if no copy of windows is reshaped."""
    copies = _copies_of_windows(body)
    if not copies:
        return None
    found = Footprint(body)
    free = {x for x in found.private - found.whole - named_elsewhere(body) if OPEN not in x.shape}
    lengths: dict[Axis | Var, int] = {
        it.index: it.count.high
        for it in walk(body)
        if type(it) is Loop and type(it.count) is Literal and not it.running
    }
    links: dict[tuple[Axis, Var, int], None] = {}  # in order, so that the outcome repeats
    for buffer, touches in found.touches.items():
        for touch in touches if buffer in free else ():
            for k, position in enumerate(touch.place):
                lengths[buffer, k] = buffer.shape[k]
                terms = sorted(position.terms, key=lambda term: term[1])
                links |= {((buffer, k), var, step): None for var, step in terms if var in lengths}
    cuts: Cuts = defaultdict(set)

    def cut(thing: Axis | Var, at: int) -> bool:
        fits = all(max(at, x) % min(at, x) == 0 and x != at for x in (1, *cuts[thing]))
        fits = fits and 1 < at < lengths[thing] and lengths[thing] % at == 0
        cuts[thing].update([at] * fits)
        return fits

    news = [cut(axis, step) for axis, _, step in links if axis[0] in copies and step > 0]
    if not any(news):
        return None
    while any(news):
        news = []
        for axis, var, step in links:
            if step > 0:
                news += [cut(var, at // step) for at in sorted(cuts[axis]) if at % step == 0]
                news += [cut(axis, at * step) for at in sorted(cuts[var])]
    strides = {thing: [lengths[thing], *sorted(at)[::-1], 1] for thing, at in cuts.items() if at}
    body = _Cutter({var: x for var, x in strides.items() if isinstance(var, Var)}).block(body)
    for buffer, touches in Footprint(body).touches.items():
        for k in range(len(buffer.shape)):
            if (own := strides.get((buffer, k))) and not all(
                _digits(touch.place[k], own) for touch in touches
            ):
                del strides[buffer, k]
    return _Cutter({axis: x for axis, x in strides.items() if type(axis) is tuple}).block(body)


def _copies_of_windows(body: Block) -> set[Buffer]:
    copies: set[Buffer] = set()
    numbers: set[Atom] = set()
    for it in walk(body):
        if type(it) is Load and (it.buffer in copies or is_window(it)):
            numbers.add(it.out)
        elif type(it) is Let and it.op is CONVERT:
            numbers.update([it.out] * (it.inputs[0] in numbers))
        elif type(it) is Store and it.value in numbers and it.combine is None:
            copies.add(it.buffer)
    return copies


def _digits(position: Index, strides: Iterable[int]) -> list[Index] | None:
    """Take a position apart, unless one of its digits may carry over into the next."""
    digits = []
    for limit, stride in pairwise(strides):
        terms = frozenset(
            (var, step // stride) for var, step in position.terms if step % stride == 0
        )
        digits.append(digit := Index(terms, position.offset // stride))
        position -= digit * stride
        if digit.low < 0 or digit.high * stride >= limit:
            return None
    return digits


class _Cutter(Rewriter):
    """Cuts each loop or axis that has `strides`: its length, and then the step of each part."""

    def __init__(self, strides: Mapping[Axis | Var, list[int]]) -> None:
        super().__init__(fresh=False)
        self.strides = strides
        self.cut = {thing[0]: thing[0] for thing in strides if isinstance(thing, tuple)}

    def _axes(self, buffer: Buffer) -> list[list[int]]:
        return [self.strides.get((buffer, k), [n, 1]) for k, n in enumerate(buffer.shape)]

    def start(self, old: New) -> None:
        if (buffer := old.buffer) in self.cut:
            shape = tuple(a // b for axis in self._axes(buffer) for a, b in pairwise(axis))
            buffer = self.cut[old.buffer] = Buffer(shape, buffer.dtype, buffer.name)
        self.builder.add(New(buffer, old.fill))

    def place(self, buffer: Buffer, index: Place) -> tuple[Buffer, Place]:
        buffer, index = super().place(buffer, index)
        if buffer not in self.cut:
            return buffer, index
        parts = [_digits(*pair) or pair[:1] for pair in zip(index, self._axes(buffer), strict=True)]
        return self.cut[buffer], tuple(digit for part in parts for digit in part)

    def statement(self, old: Statement) -> None:
        if type(old) is not Loop or old.index not in self.strides:
            return super().statement(old)
        with ExitStack() as loops:
            position = Index()
            for limit, stride in pairwise(self.strides[old.index]):
                index = loops.enter_context(self.builder.loop(limit // stride, None, old.backwards))
                position += Index.of(index) * stride
            self.values[old.index] = position
            return self.extend(old.body)
