"""Seeded random blocks of the form, with loops, branches, early exits and overwritten buffers."""

import random

import numpy as np

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, Term
from engine.compiler.ir.form import (
    BOOL,
    F64,
    INT,
    MOST,
    OPEN,
    Buffer,
    Call,
    Check,
    Index,
    Literal,
    Loop,
    Var,
)

SIZE = 3

FORMULAS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: ops.SIN(a * b),
    lambda a, b: ops.TANH(a) * b,
    lambda a, b: a / (2 + ops.COS(b)),
    lambda a, b: ops.SQRT(1 + a**2) - 0.5 * b,
    lambda a, b: ops.WHERE(a < b + 0.1, ops.SIN(a), -b),
    lambda a, b: 1 / (2 + a * a) + b / 3,
    lambda a, b: ops.WHERE(a > b + 0.05, a + 0.5 * b, a),
    lambda a, b: ops.RELU(a + 0.11) * ops.COS(b),
    lambda a, b: ops.MAXIMUM(a, 0.7 * b + 0.01),
    lambda a, b: ops.WHERE(a > 0.2, ops.SQRT(a - 0.1), b),  # NaN on the side not taken
]


def _sin_transpose(inputs, outputs, seeds):
    builder = Builder()
    gradient = builder.new((SIZE,), F64)
    with builder.loop(SIZE) as i:
        x, g = (Term(builder, builder.load(b, [i])) for b in (inputs[0], seeds[0]))
        builder.store(gradient, [i], (g * ops.COS(x)).atom)
    return builder.block, [gradient]


class Writer:
    """Writes statements that read and overwrite `buffers`. A seed always gives the same ones."""

    def __init__(self, builder, seed, buffers):
        self.builder, self.random = builder, random.Random(seed)
        self.buffers, self.numbers, self.indices = list(buffers), [], []
        self.regions = 4  # that may still be written

    def block(self, depth, stop=None):
        saved = list(self.buffers), list(self.numbers), list(self.indices)
        simple = [self.let, self.let, self.store, self.store, self.add, self.new, self.lookup]
        regions = [self.loop, self.loop, self.map, self.map, self.branch, self.repeat, self.call]
        regions += [self.grow, self.recur]
        for _ in range(self.random.randint(2, 4)):
            if depth and self.regions and self.random.random() < 0.55:
                self.regions -= 1
                self.random.choice(regions)(depth - 1)
            else:
                self.random.choice(simple)()
        if stop is not None:
            with self.builder.when(self.condition()):
                self.builder.store(stop, (), Literal(False, BOOL))
        else:
            self.add()
        self.buffers, self.numbers, self.indices = saved

    def place(self):
        buffer = self.random.choice(self.buffers)
        return buffer, [self.position(n) for n in buffer.shape]

    def position(self, size):
        fitting = [i for i in self.indices if i.high < size]
        if not fitting or self.random.random() < 0.2:
            return self.random.randrange(size)
        i = self.random.choice(fitting[-2:])
        if self.random.random() < 0.15:
            return Index.of(size - 1) - i
        return Index.of(i) + self.random.randint(0, size - 1 - i.high)

    def number(self):
        if self.numbers and self.random.random() < 0.5:
            return self.random.choice(self.numbers[-4:])
        return Term(self.builder, self.builder.load(*self.place()))

    def condition(self):
        return (self.number() < 0.9 * self.number() + 0.05).atom

    def let(self):
        self.numbers.append(self.random.choice(FORMULAS)(self.number(), self.number()))
        return self.numbers[-1]

    def store(self):
        self.builder.store(*self.place(), self.let().atom)

    def add(self):
        place, x = self.place(), 0.3 * self.let()
        if self.random.random() < 0.5:
            self.builder.store(*place, x.atom, ops.ADD)
        else:
            self.builder.store(*place, (Term(self.builder, self.builder.load(*place)) + x).atom)

    def new(self):
        shape = self.random.choice([(), (), (SIZE,), (2, SIZE)])
        self.buffers.append(self.builder.new(shape, F64, self.random.choice([0.0, -0.0, 0.37])))

    def whole(self):
        """Return an integer from 0 to SIZE - 1 that depends on the data."""
        cut = self.builder.convert((self.number() * 2.345 + 0.17).atom, INT)
        return self.builder.let(integers.REMAINDER, cut, Literal(SIZE, INT))

    def lookup(self):
        x, out = self.whole(), Var(INT, 0, SIZE - 1)
        fine = self.builder.let(ops.LESS, self.builder.convert(x, F64), Literal(9.0, F64))
        self.builder.add(Check(fine, IndexError, (x,), out))
        if isinstance(x, Var):
            self.indices.append(out)

    def loop(self, depth):
        counts = [2, SIZE, SIZE, 7, self.whole(), *self.indices[-1:]]
        running = self.builder.new((), BOOL, True) if self.random.random() < 0.2 else None
        with self.builder.loop(
            self.random.choice(counts), running, self.random.random() < 0.2
        ) as i:
            self.indices.append(i)
            self.block(depth, running)
            self.indices.pop()

    def map(self, depth):
        """A loop of independent passes, which fills an array and adds to a total."""
        builder, count = self.builder, self.random.choice([SIZE, 7])
        results, total = builder.new((count,), F64), builder.new((), F64, 0.0)
        outer = self.buffers, self.numbers
        with builder.loop(count) as i:
            self.indices.append(i)
            self.numbers = [self.number(), self.number(), self.number()]
            self.buffers = [builder.new((), F64), builder.new((SIZE,), F64, 0.21)]
            builder.store(self.buffers[0], (), self.numbers[0].atom)
            self.block(depth)
            builder.store(results, [i], self.let().atom)
            builder.store(total, (), (0.2 * self.let()).atom, ops.ADD)
            self.indices.pop()
        self.buffers, self.numbers = outer
        self.buffers += [results, total]

    def branch(self, depth):
        with self.builder.when(self.condition()) as otherwise:
            self.block(depth)
            if self.random.random() < 0.6:
                with self.builder.into(otherwise):
                    self.block(depth)

    def repeat(self, depth):
        builder = self.builder
        running, most = builder.new((), BOOL), self.whole()
        builder.store(running, (), builder.let(ops.LESS, Literal(0, INT), most))
        index = Var(INT, 0, MOST - 1)
        with builder.into([]) as body:
            builder.store(running, (), builder.let(ops.LESS, index, most))
            self.block(depth, running)
        builder.add(Loop(index, Literal(MOST, INT), body, running))

    def grow(self, depth):
        """Append to a list as often as the data says, and read some of it back."""
        builder = self.builder
        items, length = builder.new((OPEN,), F64), builder.new((), INT, 0)
        with builder.loop(builder.let(ops.ADD, self.whole(), Literal(1, INT))):
            n = builder.load(length)
            builder.store(items, [n], self.let().atom)
            builder.store(length, (), builder.let(ops.ADD, n, Literal(1, INT)))
            self.numbers.pop()
        self.numbers.append(Term(builder, builder.load(items, [0])))

    def recur(self, depth):
        """Step a carried array through a new one, or fill a table from its earlier entries."""
        builder, old = self.builder, self.builder.new((9,), F64, 0.4)
        gain, shift = self.number(), self.random.choice([0, 1, 2])
        with builder.loop(self.random.choice([1, 2])):
            new = self.random.choice([old, builder.new((9,), F64, 0.1)])
            with builder.loop(7) as i:
                x = Term(builder, builder.load(old, [Index.of(i) + shift]))
                builder.store(new, [Index.of(i) + 1], ops.SIN(x * gain + x).atom)
            if new is not old:
                builder.copy(old, new)
        self.buffers.append(old)

    def call(self, depth):
        source = self.random.choice([x for x in self.buffers if x.shape == (SIZE,)])
        out = self.builder.new((SIZE,), F64)
        self.builder.add(Call("sin", lambda x: [np.sin(x)], (source,), (out,), _sin_transpose))
        self.buffers.append(out)


def vector(name):
    return Buffer((SIZE,), F64, name)


def function(builder, seed, x, y):
    """Write statements that fill `y` from `x`, and may overwrite `x`."""
    builder.copy(y, x)
    writer = Writer(builder, seed, [x, y])
    if seed % 3:
        return writer.block(3)
    with builder.into([]) as block:  # a sum whose seed is known ahead
        writer.buffers = [x]
        writer.map(2)
        builder.store(y, [0], (Term(builder, builder.load(writer.buffers[-1])) / 3).atom)
    builder.block += block
