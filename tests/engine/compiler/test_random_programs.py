"""Set GRADWALK_FUZZ to a number of programs for a longer run."""

import os

import numpy as np
import pytest
from random_programs import RandomProgram

from engine import Leaves, floats, jit, value_and_grad


def close(actual, expected, tolerance=1e-9):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_FUZZ", 60))))
def test_eager_compiled_map_and_finite_differences_agree(seed):
    program, generator = RandomProgram(seed), np.random.default_rng(seed)
    weights = Leaves(program.weights)
    count = generator.choice([1, 2, 3, 9, 17, 40])
    X, index = generator.normal(size=(count, program.width)), generator.integers(0, 3, count)
    eager = [value_and_grad(program)(x, i) for x, i in zip(X, index, strict=True)]
    results, slopes = (np.array(part) for part in zip(*eager, strict=True))

    direction = generator.normal(size=program.width)
    errors = []
    for step in (1e-5, 1e-7):  # the longer step may cross a kink
        up, down = (floats(program(X[0] + s * direction, index[0])) for s in (step, -step))
        errors.append(abs((up - down) / (2 * step) - slopes[0] @ direction))
    assert min(errors) < 1e-5 * (1 + np.abs(slopes[0]).sum())

    derivative = jit(value_and_grad(program))
    for actual, expected in zip(derivative(X[0], index[0]), eager[0], strict=True):
        close(actual, expected)
    for actual, expected in zip(derivative.map(X, index), (results, slopes), strict=True):
        close(actual, expected)

    def gradient_of(result):
        weights.zero_grad()
        if not isinstance(result, float):
            result.backward()
        return np.append(weights.grad, floats(result))

    fast = jit(program)
    rows = [program(x, i) for x, i in zip(X.tolist(), index, strict=True)]
    close(gradient_of(fast(X[0], index[0])), gradient_of(rows[0]))
    close(gradient_of(fast.mean(X, index)), gradient_of(sum(rows) / count))
    close(gradient_of(sum(fast.map(X, index)[::2])), gradient_of(sum(rows[::2])))
