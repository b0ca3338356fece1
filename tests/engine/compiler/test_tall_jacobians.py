"""A tall Jacobian is computed by columns, eager or compiled, and must equal the one by rows."""

import os
import random

import numpy as np
import pytest
from random_programs import BINARY, UNARY

from engine import grad, jacobian, jit, relu, sqrt, take, tanh, where


def by_rows(f, x):
    return np.array([grad(lambda x, k=k: f(x)[k])(x) for k in range(len(f(x)))])


def trajectory(seed):
    def f(x):
        choose, state, outputs = random.Random(seed), x[0], [1.5, x[1]]
        for _ in range(22):
            mixed = choose.choice(BINARY)(choose.choice(UNARY)(state), x[choose.randrange(2)])
            state = 0.5 * state + tanh(take([mixed, state * x[1]], where(state > 0.5, 1, 0)))
            outputs.append(state)
        return [*outputs, state]

    return f


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_FUZZ", 1))))
def test_columns_equal_rows(seed):
    f, X = trajectory(seed), np.random.default_rng(seed).normal(size=(2, 3))
    expected, fast = [by_rows(f, x) for x in X], jit(jacobian(f))
    for actual in ([jacobian(f)(x) for x in X], [fast(x) for x in X], fast.map(X)):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def test_a_jacobian_by_columns_can_be_differentiated_again():
    f, x = trajectory(0), np.array([0.3, -0.8])
    expected = jacobian(grad(lambda x: f(x)[-1]))(x)
    assert np.abs(expected).min() > 1e-9
    last_row = jacobian(lambda x: jacobian(f)(x)[-1])
    np.testing.assert_allclose([last_row(x), jit(last_row)(x)], [expected] * 2, rtol=1e-9)


AWKWARD = {
    "an infinite slope": sqrt,
    "a branch not taken": lambda x: where(x > 0, sqrt(x - 1), x),
    "an infinite slope after a flat one": lambda x: sqrt(relu(x)),
    "a zero slope after an infinite one": lambda x: sqrt(x) ** 2,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_slope_is_that_of_the_gradient_and_spoils_no_other(name):
    def f(x):
        outputs = [x[1]]
        for _ in range(30):
            outputs.append(tanh(outputs[-1] + x[0]))
        return [*outputs, AWKWARD[name](x[0])]

    x = np.array([0.0, 0.4])
    for actual in (jacobian(f)(x), jit(jacobian(f))(x)):
        np.testing.assert_allclose(actual, by_rows(f, x), rtol=1e-12, equal_nan=True)
