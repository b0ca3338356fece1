"""Models of many shapes, divided among threads, against the same models undivided.

Set GRADWALK_FUZZ to a number of seeds for a longer run.
"""

import os
import random

import numpy as np
import pytest

import engine
import nn
from engine import Leaves, dot, floats, jit, maximum, relu, tanh, values, where
from engine.compiler import tuning


def layer(W, x, f=tanh):
    return [f(dot(row, x)) for row in W]


def plain(matrix, n, m):
    A, B, C, (b,) = matrix(m, n), matrix(3 * m, m), matrix(3, 3 * m), matrix(1, m)
    return lambda x: layer(C, layer(B, [relu(dot(w, x) + c) for w, c in zip(A, b, strict=True)]))


def tied(matrix, n, m):
    W = matrix(m, n)
    return lambda x: layer(W.T, layer(W, x))


def recurrent(matrix, n, m):
    W = matrix(m, n // 3 + m)

    def run(x):
        h = [0.0] * m
        for step in range(3):
            h = layer(W, [*x[step::3][: n // 3], *h])
        return h

    return run


def residual(matrix, n, m):
    A, B = matrix(m, n), matrix(m, m)

    def run(x):
        h = layer(A, x)
        return [a + b * x[0] for a, b in zip(h[::-1], layer(B, h), strict=True)]

    return run


def convolution(matrix, n, m):
    kernels, out = matrix(4, 6), matrix(3, 4 * ((n - 5) // 2))

    def run(x):
        maps = [[tanh(dot(k, x[i : i + 6])) for i in range(n - 5)] for k in kernels]
        return layer(
            out, [maximum(a, b) for c in maps for a, b in zip(c[::2], c[1::2], strict=False)]
        )

    return run


def gated(matrix, n, m):
    A, B, C = matrix(m, n), matrix(m, n // 2), matrix(2, m)

    def run(x):
        pairs = zip(layer(A, x), layer(B, x[n - n // 2 :]), strict=True)
        return [where(x[1] > 0, y, 0.5) for y in layer(C, [a * b for a, b in pairs])]

    return run


def everything(kind, seed, threads):
    """Return the results of a call, of predict, of mean and map with gradients, and of fit."""
    choose, generator, weights = random.Random(seed), np.random.default_rng(seed), []

    def matrix(rows, columns):
        W = values(generator.normal(size=(rows, columns)) / columns**0.5)
        weights.extend(W.flat)
        return W

    n, m, count = (
        choose.choice([54, 75, 130]),
        choose.choice([33, 48, 70]),
        choose.choice([7, 40, 300]),
    )
    model, leaves = kind(matrix, n, m), Leaves(weights)
    X, y = relu(generator.normal(-0.5, size=(count, n))), generator.normal(size=count)

    def error(outputs, y):
        return sum((out - y) ** 2 for out in outputs) / len(outputs)

    loss, found = jit(lambda x, y: error(model(x), y)), []
    engine.set_threads(threads)
    for result in (loss(X[0], y[0]), loss.mean(X, y), sum(loss.map(X, y)[::2])):
        leaves.zero_grad()
        result.backward()
        found += [floats(result), leaves.grad]
    optimizer = nn.SGD(choose.choice([leaves, leaves, leaves[5:]]), 0.01, momentum=0.5)
    nn.fit(model, X, y, error, optimizer, 2, choose.choice([1, 20, 290]), seed=0, progress=False)
    return [*found, nn.predict(model, X), leaves.data]


@pytest.mark.usefixtures("fenced")
@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_FUZZ", 1))))
@pytest.mark.parametrize("kind", [plain, tied, recurrent, residual, convolution, gated])
@pytest.mark.parametrize("threads", [1], indirect=True)
def test_dividing_the_work_changes_no_result(kind, seed, threads, monkeypatch):
    expected = everything(kind, seed, threads)
    for limit in ("LEAST_PIECE", "WORTH_DIVIDING"):
        monkeypatch.setattr(tuning, limit, 1)
    actual = everything(kind, seed, 2 + seed % 2)
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)
