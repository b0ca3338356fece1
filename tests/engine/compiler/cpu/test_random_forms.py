"""Random programs must do in machine code what they do in the interpreter.

Their numbers are whole and small, so that every order of summing gives the same bits.
"""

import os
import random

import numpy as np
import pytest
from interpreter import run

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import BOOL, F32, F64, INT, OPEN, Buffer, Check, Index, New, Program
from engine.compiler.ir.printer import show
from engine.compiler.runtime.executable import Executable

SEEDS = int(os.environ.get("GRADWALK_SEEDS", 12))
LENGTH = 400


class Maker:
    """Writes a program. Most loops are independent, as those are the ones with choices."""

    def __init__(self, seed):
        self.random, self.b = random.Random(seed), Builder()
        self.real = self.random.choice([F32, F64])
        self.inputs = [Buffer((LENGTH,), np.dtype(t)) for t in (self.real, "u1", "i4", BOOL)]
        self.externals = list(self.inputs)
        self.indices, self.numbers, self.scratch, self.owned = [], [], [], []
        self.totals = [
            (self.output((LENGTH,), self.real), ops.ADD),
            (self.output((LENGTH,), INT), self.random.choice([ops.MAXIMUM, ops.MINIMUM])),
            (self.output((), self.real), self.random.choice([ops.ADD, ops.MAXIMUM])),
            (self.output((LENGTH,), BOOL), ops.MAXIMUM),
        ]
        self.passes, self.start, self.ends = 1, [], []
        if seed % 3 == 0:  # so that the outermost loops are recurrences too
            self.scratch.append(self.output(self.random.choice([(), (LENGTH,)]), self.real))
        for _ in range(2):
            self.loop()
        for buffer in self.ends[::2]:
            self.b.copy(self.output(buffer.shape, buffer.dtype), buffer)

    def output(self, shape, dtype):
        self.externals.append(Buffer(shape, dtype))
        return self.externals[-1]

    def whole(self, below):
        x = self.b.convert(self.number(), INT)
        return self.b.let(integers.REMAINDER, x, literal(below, INT))

    def position(self, length):
        at = Index()
        for index in self.indices:
            if self.random.random() < 0.6:
                at += Index.of(index) * self.random.choice([1, 1, 1, 1, -1, 2, 3, -2, 7])
        at += self.random.randrange(3) - at.low
        if at.high < length and self.random.random() < 0.85:
            return at
        return self.whole(length) if self.random.random() < 0.6 else self.random.randrange(length)

    def place(self, buffer):
        return [self.position(20 if n == OPEN else n) for n in buffer.shape]

    def number(self):
        choice = self.random.random()
        if self.numbers and choice < 0.5:
            return self.random.choice(self.numbers[-6:])
        if self.indices and choice < 0.6:
            return self.b.convert(self.random.choice(self.indices), self.real)
        if choice < 0.65:
            return literal(self.random.randrange(-3, 4), self.real)
        buffer = self.random.choice(self.inputs + self.scratch * 3)
        return self.b.convert(self.b.load(buffer, self.place(buffer)), self.real)

    def small(self, x):
        x = self.b.let(ops.MINIMUM, x, literal(9, self.real))
        return self.b.let(ops.MAXIMUM, x, literal(-9, self.real))

    def condition(self):
        return self.b.let(self.random.choice([ops.LESS, ops.UNEQUAL]), self.number(), self.number())

    def block(self, end=lambda: None):
        lists = self.indices, self.numbers, self.scratch, self.owned
        lengths = [len(x) for x in lists]
        kinds = [self.let, self.total, self.new, self.store, self.own, self.branch, self.loop]
        kinds.append(self.row)
        for kind in self.random.choices(
            kinds, [3, 3, 2, 3, 2, 1, 1.5, 0.7], k=self.random.randint(2, 6)
        ):
            kind()
        end()
        for x, length in zip(lists, lengths, strict=True):
            del x[length:]

    def let(self):
        op = self.random.choice([ops.ADD, ops.SUB, ops.MUL, ops.MAXIMUM])
        self.numbers.append(self.small(self.b.let(op, self.number(), self.number())))
        if self.random.random() < 0.3:  # a slow function, with a whole result
            wave = self.b.let(ops.MUL, self.b.let(ops.SIN, self.numbers[-1]), literal(5, self.real))
            self.numbers.append(self.b.convert(self.b.convert(wave, INT), self.real))
        if self.random.random() < 0.2:
            holds = self.b.let(ops.LESS, self.numbers[-1], literal(10, self.real))
            self.b.add(Check(holds, AssertionError, (self.numbers[-1],)))

    def total(self):
        buffer, combine = self.random.choice(self.totals + self.totals[:1] * 2)
        place = self.place(buffer)
        for shift in range(self.random.choice([1, 1, 3])):
            at = [Index.of(x) + shift * (Index.of(x).high + shift < LENGTH) for x in place]
            self.b.store(
                buffer, at, self.b.convert(self.small(self.number()), buffer.dtype), combine
            )

    def new(self):
        shape = self.random.choice([(), (), (3,), (2, 12), (OPEN,)])
        dtype = self.random.choice([self.real, self.real, INT, BOOL])
        self.scratch.append(self.b.new(shape, dtype, self.random.randrange(2)))

    def store(self):
        if self.scratch:
            buffer = self.random.choice(self.scratch[-3:])
            x = self.b.convert(self.small(self.number()), buffer.dtype)
            self.b.store(
                buffer, self.place(buffer), x, self.random.choice([None, None, ops.MAXIMUM])
            )

    def own(self):
        """Store where no other pass does."""
        if self.indices:
            order = self.random.sample(self.indices, len(self.indices))
            stride = self.random.choice([1, 1, 1, 2, -1])
            place = [Index.of(index) for index in order]
            place[-1] = place[-1] * stride - min(stride, 0) * order[-1].high
            buffer = self.output(tuple(at.high + 1 for at in place), self.real)
            self.b.store(buffer, place, self.number(), self.random.choice([None, ops.ADD]))

    def row(self):
        """Go through a row that belongs to this pass."""
        if len(self.indices) == 1:
            length, (index,) = self.random.choice([2, 3, 6, 13, 21]), self.indices
            buffer = self.output((index.high + 1, length), self.real)
            if self.random.random() < 0.3:  # the program's own, from its start
                self.start.append(New(buffer := self.externals.pop(), literal(2, self.real)))
                self.ends.append(buffer)
            reads = self.random.random() < 0.5
            with self.b.loop(length - self.random.randrange(2), backwards=True) as k:
                x = self.b.load(buffer, [index, self.whole(length)]) if reads else self.number()
                self.b.store(buffer, [index, k], self.b.let(ops.MAXIMUM, x, self.number()))

    def branch(self):
        if len(self.indices) + len(self.scratch) < 6 and self.passes < 300:
            self.passes *= 2
            with self.b.when(self.condition()) as otherwise:
                self.block()
            with self.b.into(otherwise):
                self.block()
            self.passes //= 2

    def loop(self):
        most = self.random.choice([3, 5, 8, 16, 37, 64, 131])
        if self.passes * most > 700 or len(self.indices) > 2:
            return
        count = self.whole(most + 1) if self.random.random() < 0.3 else most
        if self.indices and self.indices[-1].high <= most and self.random.random() < 0.3:
            count = self.indices[-1]
        running = (
            self.b.new((), BOOL, True) if self.indices and self.random.random() < 0.3 else None
        )
        self.passes *= most
        with self.b.loop(count, running, backwards=self.random.random() < 0.3) as index:
            self.indices.append(index)
            self.block(lambda: running and self.b.store(running, (), self.condition()))
            self.indices.pop()
        self.passes //= most


def agree(seed):
    maker, numbers = Maker(seed), np.random.default_rng(seed)
    program = Program(maker.externals, maker.start + maker.b.block)
    expected = [np.array(numbers.integers(-4, 5, x.shape)).astype(x.dtype) for x in maker.externals]
    found = [array.copy() for array in expected]
    run(program, expected)
    Executable(program).run(found)
    for position, (ours, right) in enumerate(zip(found, expected, strict=True)):
        assert np.array_equal(ours, right), f"seed {seed}, external {position}\n{show(program)}"


@pytest.mark.parametrize("processor", ["host", "avx2", "x86-64"], indirect=True)
def test_in_lanes(processor, request):
    first = 100_000 * len(request.node.name)
    for seed in range(first, first + SEEDS):
        agree(seed)


@pytest.mark.parametrize("threads", [2, 3], indirect=True)
@pytest.mark.parametrize("longest", [600, 12])
def test_on_threads_and_cut_into_kernels(threads, longest, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_PIECE", 1)
    monkeypatch.setattr(tuning, "MERGE_WORK", 0)
    monkeypatch.setattr(tuning, "LONGEST_KERNEL", longest)
    monkeypatch.setattr(tuning, "UNWATCHED", 1000)
    monkeypatch.setattr(tuning, "BRIEF", 30)
    monkeypatch.setattr(tuning, "FUEL", 1000)
    monkeypatch.setattr(tuning, "STRIP", 24)
    first = 10_000 * (threads + longest)
    for seed in range(first, first + SEEDS):
        agree(seed)
