"""Random programs of loops over small arrays, rich in products, copies and recurrences."""

import random
from contextlib import ExitStack

import numpy as np

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import F32, F64, INT, Buffer, Index, Literal, Program

SIZES = (2, 3, 5)


class Writer:
    """An array here is a buffer and the positions of its leading axes."""

    def __init__(self, seed):
        self.rng, self.builder, self.externals = random.Random(seed), Builder(), []
        self.open = []  # the loops around, as (index, most passes)

    def external(self, shape, dtype=F64):
        self.externals.append(Buffer(tuple(shape), dtype))
        return self.externals[-1]

    def given(self, shape, dtype=F64):
        """Return a new external array, which may differ from pass to pass of the open loops."""
        own = [loop for loop in self.open if self.rng.random() < 0.4]
        leading = [Index.of(index) for index, _ in own]
        if own and self.rng.random() < 0.2:  # looked up
            index = self.builder.let(ops.MUL, own[0][0], own[0][0])
            leading[0] = Index.of(
                self.builder.let(integers.REMAINDER, index, Literal(own[0][1], INT))
            )
        return self.external([*(n for _, n in own), *shape], dtype), tuple(leading)

    def new(self, shape, fill=0.0):
        return self.builder.new(shape, F64, fill), ()

    def pick(self, arrays, shape):
        fitting = [x for x in arrays if x[0].shape[len(x[1]) :] == tuple(shape)]
        if fitting and self.rng.random() < 0.8:
            return self.rng.choice(fitting[-3:])
        return self.given(shape, self.rng.choice([F64, F64, F32]))

    def read(self, array, *index):
        return self.builder.convert(self.builder.load(array[0], (*array[1], *index)), F64)

    def write(self, array, index, value, combine=None):
        value = self.builder.convert(value, array[0].dtype)
        self.builder.store(array[0], (*array[1], *index), value, combine)

    def target(self, arrays, shape):
        fitting = [x for x in arrays if x[0].shape[len(x[1]) :] == tuple(shape)]
        roll = self.rng.random()
        if fitting and roll < 0.25:
            return self.rng.choice(fitting)
        if roll < 0.4:
            return self.given(shape, self.rng.choice([F64, F64, F32]))
        arrays.append(self.new(shape, self.rng.choice([0.0, 0.0, 0.5])))
        return arrays[-1]

    def loops(self, stack, lengths):
        order = self.rng.sample(range(len(lengths)), len(lengths))
        indices = {k: stack.enter_context(self.builder.loop(lengths[k])) for k in order}
        return [Index.of(indices[k]) for k in range(len(lengths))]

    def product(self, arrays):
        rng, let = self.rng, self.builder.let
        lengths = [rng.choice(SIZES) for _ in range(3)]
        left, right, out = rng.choice([("ik", "kj", "ij"), ("k", "jk", "j"), ("i", "j", "ij")])
        shape = lambda names: [lengths["ijk".index(name)] for name in names]  # noqa: E731
        a, b = self.pick(arrays, shape(left)), self.pick(arrays, shape(right))
        targets = [self.target(arrays, shape(out)) for _ in range(rng.choice([1, 1, 2]))]
        names = sorted({*left, *right})
        with ExitStack() as stack:
            at = dict(zip(names, self.loops(stack, shape(names)), strict=True))
            x, y = self.read(a, *map(at.get, left)), self.read(b, *map(at.get, right))
            x = let(ops.TANH, x) if rng.random() < 0.3 else x
            for target in targets:
                self.write(target, map(at.get, out), let(ops.MUL, x, y), ops.ADD)

    def window(self, arrays):
        wide, narrow, weights = (self.pick(arrays, s) for s in ((2, 5), (3, 3), (3, 2, 3)))
        backward = self.rng.random() < 0.5
        out = self.target(arrays, (2, 5) if backward else (3, 3))
        with ExitStack() as stack:
            o, c, x, k = self.loops(stack, (3, 2, 3, 3))
            factor = self.read(narrow, o, x) if backward else self.read(wide, c, x + k)
            term = self.builder.let(ops.MUL, factor, self.read(weights, o, c, k))
            self.write(out, (c, x + k) if backward else (o, x), term, ops.ADD)

    def formula(self, arrays):
        rng, let = self.rng, self.builder.let
        like = rng.choice(arrays) if arrays else self.given([3])
        shape = like[0].shape[len(like[1]) :]
        other, kind = self.pick(arrays, shape), rng.choice(["copy", "sum", "map", "map", "shift"])
        out = self.target(arrays, shape[1:] if kind == "sum" and len(shape) > 1 else shape)
        with ExitStack() as stack:
            index = self.loops(stack, shape)
            x = self.read(like, *index)
            if kind == "shift":
                x = self.read(like, index[0] * -1 + (shape[0] - 1), *index[1:])
            if kind == "map":
                x = let(ops.TANH, let(ops.SUB, x, self.read(other, *index)))
            own = index[len(index) + len(out[1]) - len(out[0].shape) :]
            self.write(out, own, x, ops.ADD if kind == "sum" or rng.random() < 0.3 else None)

    def block(self, arrays, depth):
        rng, builder = self.rng, self.builder
        for _ in range(rng.randint(2, 5)):
            kind = rng.choice(
                [self.product] * 3 + [self.formula] * 4 + [self.window, "loop", "loop"]
            )
            if kind != "loop":
                kind(arrays)
            elif depth < 2:
                self.loop(arrays, depth)
        for array in arrays[-2:]:
            shape = array[0].shape[len(array[1]) :]
            out = self.given(shape)
            with builder.nest(shape) as index:
                self.write(out, index, self.read(array, *index), ops.ADD)

    def loop(self, arrays, depth):
        rng, builder = self.rng, self.builder
        most = rng.choice([2, 3, 35] if depth == 0 else [2, 3])
        count, roll = Literal(most, INT), rng.random()
        if roll < 0.4:
            count = builder.load(self.external((), INT))
            count = builder.let(integers.REMAINDER, count, Literal(most + 1, INT))
        elif roll < 0.5 and self.open:
            count, most = self.open[-1]
        for _ in range(rng.choice([1, 1, 2])):
            with builder.loop(count, backwards=rng.random() < 0.2) as index:
                self.open.append((index, most))
                self.block(list(arrays) if rng.random() < 0.5 else [], depth + 1)
                self.open.pop()


def random_program(seed):
    """Return a program, and arrays for it."""
    writer, rng = Writer(seed), np.random.default_rng(seed)
    arrays = []
    writer.block(arrays, 2)
    writer.loop(arrays, 0)
    writer.block(arrays, 2)
    numbers = [
        np.array(
            rng.integers(0, 99, x.shape) if x.dtype == INT else rng.normal(0, 0.3, x.shape), x.dtype
        )
        for x in writer.externals
    ]
    return Program(writer.externals, writer.builder.block), numbers
