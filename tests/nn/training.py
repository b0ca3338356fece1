"""Small models and data for the tests of `fit`, and the plain loop that it must follow."""

import numpy as np
import pytest

import nn
from engine import Value

RNG = np.random.default_rng(0)
X, LABELS, TARGETS = RNG.normal(size=(23, 3)), RNG.integers(0, 3, 23), RNG.normal(size=23)
TOKENS = RNG.integers(0, 5, (23, 2))


def classifier(**options):
    return nn.MLP(3, [5, 3], seed=0, **options)


def fit(*args, **options):
    return nn.fit(*args, **{"progress": False, "shuffle": False, **options})


def eager(model, X, y, loss, optimizer, epochs, batch_size):
    means = []
    for _ in range(epochs):
        total = 0.0
        for start in range(0, len(X), batch_size):
            rows = range(start, min(start + batch_size, len(X)))
            batch = sum(loss(model(X[row]), y[row]) for row in rows)
            optimizer.zero_grad()
            (batch / len(rows)).backward()
            optimizer.step()
            total += batch.data
        means.append(total / len(X))
    return means


def decaying(params):
    return nn.Adam(params, lr=0.02, weight_decay=0.1)


def follows_eager(build, X, y, loss, optimizer=decaying, batch_size=7, epochs=2):
    """Train one model by fit and its twin by a plain loop, compare them, and return the first."""
    ours, twin = build(), build()
    before = ours.parameters().data
    history = fit(ours, X, y, loss, optimizer(ours), epochs, batch_size)
    expected = eager(twin, X, y, loss, optimizer(twin), epochs, batch_size)
    assert history.loss == pytest.approx(expected, abs=1e-10)
    assert ours.parameters().data == pytest.approx(twin.parameters().data, abs=1e-10)
    assert np.abs(ours.parameters().data - before).max() > 1e-3
    return ours


class Line(nn.Module):
    def __init__(self):
        self.w, self.b = [Value(0.1 * k) for k in range(3)], Value(0.5)

    def __call__(self, x):
        return sum(w * x for w, x in zip(self.w, x, strict=True)) + self.b


def embedded():
    return nn.Sequential(nn.Embedding(6, 3, seed=0), np.ravel, nn.MLP(6, [3], seed=0))
