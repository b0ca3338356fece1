"""Long, repetitive programs, against the same programs run eagerly."""

import os
import random

import numpy as np
import pytest
from random_programs import BINARY, UNARY

from engine import Leaves, floats, jit, sin, sqrt, tanh, value_and_grad, values, where

pytestmark = pytest.mark.usefixtures("fenced")
CONSTANTS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0]


def recurrence(choose, w):
    """Steps that are alike but for their data, with now and then an odd one."""
    data = [choose.choice([*CONSTANTS, *[choose.gauss(0, 1)] * 60]) for _ in range(130)]
    f, g, odd = choose.choice(UNARY), choose.choice(BINARY), choose.choice([50, 1000])

    def run(x):
        a, b, error, history = x[0], x[1], 0.0, [x[2]] * 3
        for step, measured in enumerate(data, 1):
            gap = a - b
            a = 0.7 * a + 0.1 * tanh(g(w[0] * gap, history[-3])) + 0.1 * measured
            b = where(gap > measured, 0.6 * b, 0.1 * f(b) + w[1] * 0.1) + 0.01 * sin(step * w[2])
            a = sin(a) if step % odd == 0 else a
            history.append(gap)
            error = error + (a - measured) ** 2 / step
        return error + a * b

    return 3, run


def coupled(choose, w):
    """A step too long for one kernel, with a loss that reads the whole path afterwards."""
    size, rates = choose.choice([3, 11]), [choose.gauss(0, 0.3) for _ in range(11)]
    functions = [choose.choice(UNARY) for _ in rates]

    def run(x):
        x, path = list(x), []
        for step in range(9):
            for _ in range(4):
                for i in range(size):
                    pull = functions[i](x[i - 1] * w[i % 3]) - x[i] * x[i - 2]
                    x[i] = 0.8 * x[i] + rates[i] * tanh(-pull * 0.3) + 0.01 * step
            path += x[:2]
        return sum((a - 0.3) * (a - 0.3) for a in path)

    return size, run


def particles(choose, w):
    count, axes = choose.choice([7, 13, 18]), choose.choice([2, 3])
    pairs = [(i, j) for i in range(count) for j in range(i)]
    choose.shuffle(pairs)

    def energy(x):
        points, total = np.reshape(x, (count, axes)), 0.0
        for i, j in pairs:
            d = points[i] - points[j]
            square = d[0] ** 2 + d[1] ** 2 + (d[2] ** 2 if axes == 3 else 0.1)
            total += w[i % 3] / sqrt(square + 0.1) + d[0] * d[-1]
        return total

    return count * axes, energy


def grid(choose, w):
    """Diffusion with fixed edges, near which each cell is computed in a way of its own."""
    height, width, f = choose.choice([4, 7]), choose.choice([8, 9]), choose.choice(UNARY)
    edge = choose.choice([0.0, 0.3, w[1]])

    def diffuse(x):
        u = {divmod(k, width): cell for k, cell in enumerate(x)}
        for _ in range(4):
            near = {
                (i, j): [u.get(p, edge) for p in [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]]
                for i, j in u
            }
            u = {
                p: u[p] + 0.1 * (n + s + e + west - 4 * u[p]) + 0.1 * w[0] * f(u[p])
                for p, (n, s, e, west) in near.items()
            }
        return sum(tanh(cell) * (i - j) for (i, j), cell in u.items())

    return height * width, diffuse


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_FUZZ", 2))))
@pytest.mark.parametrize("kind", [recurrence, coupled, particles, grid])
def test_results_and_gradients_are_the_eager_ones(kind, seed):
    w = list(values([0.4, -0.7, 0.2]))
    (width, f), leaves = kind(random.Random(seed), w), Leaves(w)
    X = np.random.default_rng(seed).normal(size=([19, 3, 9][seed % 3], width))

    def close(actual, expected):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)

    def gradient_of(y):
        leaves.zero_grad()
        y.backward()
        return np.append(leaves.grad, floats(y))

    if seed % 2:
        both = value_and_grad(f)
        close(floats(np.hstack(jit(both)(X[0]))), floats(np.hstack(both(X[0]))))
        close(gradient_of(sum(jit(f).map(X)[1:])), gradient_of(sum(map(f, X[1:]))))
    else:
        close(gradient_of(jit(f)(X[0])), gradient_of(f(X[0])))
        close(gradient_of(jit(f).mean(X)), gradient_of(sum(map(f, X)) / len(X)))
