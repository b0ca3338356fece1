"""Set GRADWALK_FUZZ to a number of programs for a longer run."""

import os

import numpy as np
import pytest
from random_programs import RandomProgram

import nn
from engine import Leaves, floats, jit, value_and_grad
from engine.compiler import tuning


def seeds(usual, first=0):
    return range(first, first + int(os.environ.get("GRADWALK_FUZZ", usual)))


def rows_for(program, count):
    generator = np.random.default_rng(program.seed)
    return generator.normal(size=(count, program.width)), generator.integers(0, 3, count)


def close(actual, expected, tolerance=1e-9):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", seeds(5, first=1))
def test_eager_compiled_map_and_finite_differences_agree(seed):
    program, generator = RandomProgram(seed), np.random.default_rng(seed)
    weights = Leaves(program.weights)
    count = generator.choice([1, 2, 3, 9, 17, 40])
    X, index = generator.normal(size=(count, program.width)), generator.integers(0, 3, count)

    def both(x, i):
        return tuple(map(floats, value_and_grad(program)(x, i)))

    eager = [both(x, i) for x, i in zip(X, index, strict=True)]
    results, slopes = (np.array(part) for part in zip(*eager, strict=True))

    direction = generator.normal(size=program.width)
    errors = []
    for step in (1e-5, 1e-7):  # the longer step may cross a kink
        up, down = (floats(program(X[0] + s * direction, index[0])) for s in (step, -step))
        errors.append(abs((up - down) / (2 * step) - slopes[0] @ direction))
    assert min(errors) < 1e-5 * (1 + np.abs(slopes[0]).sum())

    derivative = jit(both)
    for actual, expected in zip(derivative(X[0], index[0]), eager[0], strict=True):
        close(actual, expected)
    for actual, expected in zip(derivative.map(X, index), (results, slopes), strict=True):
        close(actual, expected)

    def gradient_of(result):
        weights.zero_grad()
        if not isinstance(result, float):
            result.backward()
        return np.hstack([weights.grad, floats(result)])

    fast = jit(program)
    rows = [program(x, i) for x, i in zip(X.tolist(), index, strict=True)]
    close(gradient_of(fast(X[0], index[0])), gradient_of(rows[0]))
    close(gradient_of(fast.mean(X, index)), gradient_of(sum(rows) / count))
    close(gradient_of(sum(fast.map(X, index)[::2])), gradient_of(sum(rows[::2])))


@pytest.mark.parametrize("seed", seeds(2, first=100_000))
@pytest.mark.parametrize("processor", ["host", "avx2", "x86-64"], indirect=True)
def test_each_processor_computes_the_eager_gradient_in_both_precisions(seed, processor, fenced):
    dtype, tolerance = [("float32", 1e-3), ("float64", 1e-9)][seed % 2]
    program = RandomProgram(seed, dtype)
    weights, fast = Leaves(program.weights), jit(program)
    X, index = rows_for(program, [2, 5, 11, 19, 35][seed % 5])
    rows = [program(x, i) for x, i in zip(X.tolist(), index, strict=True)]

    def gradient_of(result):
        weights.zero_grad()
        (result + weights[0]).backward()
        return np.hstack([weights.grad, floats(result)])

    close(gradient_of(fast(X[0], index[0])), gradient_of(rows[0]), tolerance)
    close(gradient_of(sum(fast.map(X, index)[::2])), gradient_of(sum(rows[::2])), tolerance)


@pytest.mark.parametrize("seed", seeds(5, first=200_000))
def test_fit_follows_an_eager_loop(seed, fenced, monkeypatch):
    monkeypatch.setattr(tuning, "TILE", 16)  # so that a short batch has several tiles
    program = RandomProgram(seed)
    weights, batch_size = Leaves(program.weights), [1, 3, 8, 16, 19][seed % 5]
    X, index = rows_for(program, 2 * batch_size + 1)
    trained = np.arange(len(weights)) % 50 >= 7 * (seed % 3 == 0)
    start, velocity, losses = weights.data, 0.0, []

    def loss(x, i):
        return program(x, i) + program.weights[-1] ** 2  # some programs use no weight

    for first in range(0, len(X), batch_size):
        batch = slice(first, first + batch_size)
        rows = [loss(x, i) for x, i in zip(X[batch].tolist(), index[batch], strict=True)]
        weights.zero_grad()
        (sum(rows) / len(rows)).backward()
        velocity = 0.5 * velocity + weights.grad + 0.1 * weights.data
        weights.data -= 0.01 * velocity * trained
        losses += list(floats(rows))
    expected, weights.data = weights.data, start

    chosen = [w for w, is_trained in zip(weights, trained, strict=True) if is_trained]
    optimizer = nn.SGD(chosen, lr=0.01, momentum=0.5, weight_decay=0.1)
    options = {"shuffle": False, "progress": False}
    history = nn.fit(list, X, index, loss, optimizer, 1, batch_size, **options)
    close(history.loss[0], np.mean(losses))
    close(weights.data, expected)
