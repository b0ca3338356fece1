import math

import numpy as np
import pytest

from engine import grad, hessian, jacobian, jit, value_and_grad
from engine.compiler import pipeline
from engine.compiler.ir.form import Let, Loop

ROWS = np.random.default_rng(0).uniform(0.5, 1.5, (256, 2))
T = np.linspace(0.1, 3, 50)


def forced(p):
    y = 0.0
    for i in range(50):
        y += math.cos(0.1 * i) * p[0] - 0.1 * p[1] * y
    return y


def measured(p):
    y = 0.0
    for t in T:
        y += math.cos(t) * p[0] - 0.1 * p[1] * y
    return y


def cosines(block, times=1):
    loops = (cosines(it.body, times * it.count.high) for it in block if isinstance(it, Loop))
    return sum(loops) + times * sum(isinstance(it, Let) and it.op.name == "cos" for it in block)


@pytest.mark.parametrize("f", [forced, measured])
def test_rows_share_what_only_the_step_changes(f):
    programs = []
    pipeline.observers.append(lambda name, program: programs.append(program))
    values, slopes = jit(value_and_grad(f)).map(ROWS)
    np.testing.assert_allclose(values, [f(p) for p in ROWS], 1e-12, 1e-14)
    np.testing.assert_allclose(slopes[:3], [grad(f)(p) for p in ROWS[:3]], 1e-12)
    assert 0 < cosines(programs[-1].body) <= 2 * 50


def drifting(phases):
    """The outer loop changes the array that the cosine reads."""
    phases, y = phases.copy(), 0.0
    for k in range(200):
        for i in range(50):
            y = 0.9 * y + math.cos(phases[i])
        phases[k % 50] += y
    return y


def guarded(xs):
    """The inner loop would read past its array, but never runs that far."""
    y = 0.0
    for _ in range(200):
        for i in range(60):
            if i >= len(xs):
                break
            y = 0.9 * y + math.log(xs[i])
    return y


@pytest.mark.parametrize("f", [drifting, guarded])
def test_no_table_is_stale_or_reads_too_far(f):
    assert jit(f)(T / 10) == pytest.approx(f(T / 10), rel=1e-9)


def test_a_table_follows_its_data_between_calls():
    def f(ts):
        y = 0.0
        for _ in range(200):
            for t in ts:
                y = 0.9 * y + math.exp(t)
        return y

    fast = jit(f)
    for ts in (T, -T):
        assert fast(ts) == pytest.approx(f(ts), rel=1e-12)


@pytest.mark.parametrize("inputs", [5, 12, 20])
def test_directions_share_the_products_of_the_function(inputs):
    rng = np.random.default_rng(inputs)
    A, B = rng.normal(size=(40, inputs)) / 3, rng.normal(size=(40, 40)) / 6
    C, x = rng.normal(size=(40, 33)), rng.normal(size=inputs)

    def f(x):
        M = np.tanh(A @ x)[:, None] * C
        M = B @ M
        M[0] *= 2
        return np.sin(M).sum(axis=1)

    steps = 1e-6 * np.eye(inputs)
    slopes = np.array([f(x + h) - f(x - h) for h in steps]).T / 2e-6
    np.testing.assert_allclose(jit(jacobian(f))(x), slopes, 1e-5, 1e-7)
    slope = jit(grad(lambda x: f(x).sum()))
    curves = np.array([slope(x + h) - slope(x - h) for h in steps]) / 2e-6
    np.testing.assert_allclose(jit(hessian(lambda x: f(x).sum()))(x), curves, 1e-5, 1e-6)
