"""Seeded random programs, with the shapes that the compiler's passes look for and near misses."""

import random

import numpy as np

import engine
from engine import dot, logsumexp, maximum, softmax, take, tanh, where

UNARY = [
    tanh,
    engine.sin,
    engine.cos,
    engine.sigmoid,
    engine.softplus,
    engine.relu,
    engine.arctan,
    abs,
    lambda x: -x,
    lambda x: x**2,
    lambda x: engine.exp(-x * x),
    lambda x: engine.log(1 + x * x),
    lambda x: (2 + x * x) ** -0.5,
    lambda x: where(x > 0.1, engine.sqrt(x - 0.09), 0.3 * x),  # NaN in the branch not taken
    lambda x: x * 0.5 + 1,
]
BINARY = [
    lambda x, y: x + y,
    lambda x, y: x - y,
    lambda x, y: x * y,
    lambda x, y: x / (2 + y * y),
    lambda x, y: maximum(x, y + 0.01),
    lambda x, y: where(x > y + 0.01, x, 2 * y),
]
SIZES = [1, 2, 3, 5, 8, 13, 16, 17, 33]


def _nested(xs, ws):
    total = 0.0
    for x, w in zip(xs, ws, strict=True):
        total += x * w
    return total


DOTS = [
    dot,
    lambda xs, ws: sum(w * x for x, w in zip(xs, ws, strict=True)),
    _nested,
    lambda xs, ws: np.array(ws, dtype=object) @ np.array(xs, dtype=object),
]


class RandomProgram:
    """`program(x, index)` is a scalar function of `width` inputs, an index and `weights`."""

    def __init__(self, seed, dtype="float64"):
        self.seed = seed
        choose = random.Random(seed)
        self.width, self.length = choose.choice(SIZES), choose.randint(1, 7)
        numbers = np.random.default_rng(seed).normal(0, 0.4, 900)
        self.weights = list(engine.values(numbers, dtype=dtype))
        if choose.random() < 0.3 and dtype == "float64":
            self.weights = [engine.Value(w.data) for w in self.weights]

    def __call__(self, x, index):
        choose, weights = random.Random(self.seed), self.weights
        vectors = [list(x)]

        def some_weights(count):
            if choose.random() < 0.15:
                return [choose.choice([0.0, 1.0, choose.random()]) for _ in range(count)]
            start, step = choose.randrange(len(weights)), choose.choice([1, 1, 1, 7])
            return [weights[(start + step * k) % len(weights)] for k in range(count)]

        def matrix(rows, columns):
            flat = some_weights(rows * columns)
            return [flat[row * columns : (row + 1) * columns] for row in range(rows)]

        for _ in range(self.length):
            v = vectors[-1] if choose.random() < 0.7 else choose.choice(vectors)
            u, n = choose.choice([*vectors, some_weights(len(v))]), choose.choice(SIZES)
            f, g, product = choose.choice(UNARY), choose.choice(BINARY), choose.choice(DOTS)
            match choose.randrange(12):
                case 0:
                    new = [f(a) for a in v]
                case 1:
                    new = [g(a, u[k % len(u)]) for k, a in enumerate(v)]
                case 2 | 3:
                    rows = zip(matrix(n, len(v)), some_weights(n), strict=True)
                    new = [f(product(v, row) + bias) for row, bias in rows]
                case 4:  # a convolution
                    size = min(len(v), choose.choice([2, 3, 5]))
                    windows = [v[k : k + size] for k in range(len(v) - size + 1)]
                    new = [product(w, row) for row in matrix(2, size) for w in windows][:40]
                case 5:  # ragged sums of products of activations
                    pairs = min(len(v), len(u))
                    new = [tanh(product(v[: k + 1], u[: k + 1])) for k in range(pairs)]
                case 6:  # a loop with a few odd members
                    new = [(choose.choice(UNARY) if choose.random() < 0.2 else f)(a) for a in v]
                case 7:
                    new = softmax(v + u[:2]) if n % 2 else [a - logsumexp(v) for a in v]
                case 8:
                    table = matrix(3, n) if n % 2 else [v, v[::-1], [f(a) for a in v]]
                    new = take(table, index)
                case 9:
                    new = choose.sample(v + u, min(len(v + u), n))
                case 10:  # whole products in a branch that may not be taken
                    roots = [engine.sqrt(v[0] - 0.1), *v[1:]]
                    new = [where(v[0] > 0.2, product(roots, row), 0.5) for row in matrix(n, len(v))]
                case _:  # a recurrence
                    state, new = v[0], []
                    for a in v:
                        state = tanh(g(state, a))
                        new.append(state)
            vectors.append(new)
        return sum(tanh(a) * (k % 3 + 1) for k, a in enumerate(vectors[-1])) - vectors[-2][0] ** 2
