"""Derivatives and jit in either order, on NumPy-style models, and inside SciPy."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

import engine
import nn
from engine import Params, Value, floats, grad, gradient, hessian, jacobian, jit, value_and_grad

POINT = np.array([0.3, -1.2, 0.8, 2.0])
T = np.linspace(0.5, 4, 9)


def close(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13)


def called(f):
    """Hide that `f` is compiled, so that a derivative goes through its node in the graph."""
    return lambda *args: f(*args)


def rosenbrock(x):
    return sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("derivative", [grad, jacobian, hessian, lambda f: jacobian(hessian(f))])
def test_derivatives_compose_with_jit_in_either_order(derivative):
    expected = derivative(rosenbrock)(POINT)
    close(jit(derivative(rosenbrock))(POINT), expected)
    close(derivative(jit(rosenbrock))(POINT), expected)
    close(jit(derivative(jit(rosenbrock)))(POINT), expected)
    close(derivative(called(jit(rosenbrock)))(POINT), expected)


def test_a_derivative_of_a_compiled_function_is_compiled_once():
    fast = jit(lambda x, y: np.sum(x**2) * y)
    for y in range(1, 4):
        close(grad(fast)(POINT, 1.0 * y), 2 * y * POINT)
        close(grad(fast, 1)(POINT, 1.0 * y), grad(fast.__wrapped__, 1)(POINT, 1.0 * y))
        close(grad(fast, [0])(POINT, 1.0 * y)[0], 2 * y * POINT)
        close(hessian(fast)(POINT, 1.0 * y), 2 * y * np.eye(4))
        assert value_and_grad(fast, 1)(POINT, 1.0 * y)[0] == pytest.approx(POINT @ POINT * y)
    assert grad(fast).trace_count == hessian(fast).trace_count == 1
    close(grad(fast).map(np.eye(4), np.ones(4)), 2 * np.eye(4))


def test_each_object_has_its_own_derivative_of_a_compiled_method():
    class Spring:
        def __init__(self, k):
            self.k = k

        @jit
        def energy(self, x):
            return self.k * x * x / 2

    soft, stiff = Spring(1.0), Spring(5.0)
    assert [grad(spring.energy)(2.0) for spring in (soft, stiff) * 2] == [2, 10, 2, 10]
    assert grad(soft.energy).trace_count == 1
    soft.k = 3.0
    assert grad(soft.energy)(2.0) == 6


@pytest.mark.parametrize("order", ["gjg", "jgjg", "ggj", "gjgjgj", "jggg", "gjgg"])
@pytest.mark.parametrize("compiled", [jit, lambda f: called(jit(f))])
def test_jit_may_stand_anywhere_among_nested_derivatives(order, compiled):
    def f(x):
        return x**5

    for letter in reversed(order):
        f = {"g": grad, "j": compiled}[letter](f)
    close(f(2), {2: 160.0, 3: 240.0}[order.count("g")])


def test_an_inner_compiled_derivative_keeps_its_variable_apart_from_the_outer_one():
    assert grad(lambda x: jit(grad(lambda y: x * y * y))(x))(3) == 12
    assert grad(lambda x: jit(grad(lambda y: x * y * y))(2))(3) == 4
    assert grad(lambda x: x * jit(grad(lambda y: x + y))(1))(1) == 1


def test_a_compiled_derivative_of_values_is_a_value():
    x = Value(2)
    slope = jit(grad(lambda x: x**3))(x)
    slope.backward()
    assert (slope.data, x.grad) == (12, 12)


def test_a_jacobian_runs_through_several_compiled_outputs_and_through_map():
    def f(x):
        return [x[0] * x[1], engine.sqrt(x[2]), 7.0]

    assert jacobian(called(jit(f)))([2, 3, 0])[0].tolist() == [3, 2, 0]
    line = jit(lambda t, p: p[0] * t + p[1] ** 2)
    close(jacobian(lambda p: line.map(T, p=p))([1, 3]), np.stack([T, 6 + 0 * T], 1))
    close(hessian(lambda p: line.mean(T, p=p))([1, 3]), np.array([[0.0, 0], [0, 2]]))


def test_gradients_by_params_compose_with_jit_and_touch_no_grad():
    model = nn.MLP(4, [3, 1], activation="tanh", seed=0)

    def slopes(f, x):
        return gradient(lambda: f(x) ** 2, Params(model))

    expected = slopes(model, POINT)[model]
    close(slopes(jit(model), POINT)[model], expected)
    close(jit(lambda x: slopes(model, x))(POINT)[model], expected)
    assert expected.any() and not model.parameters().grad.any()


def test_a_result_compiled_earlier_has_a_second_derivative_at_the_weights_that_it_saw():
    w = Value(2)
    y = jit(lambda: w**3)()
    w.data = 10
    assert gradient(lambda: gradient(lambda: y, Params(w))[w], Params(w))[w] == 12


def test_a_function_that_runs_only_compiled_has_derivatives_of_any_order():
    f = called(jit(lambda x: math.exp(2 * x[0]) * x[1]))
    close(hessian(f)([0.0, 3.0]), np.array([[12.0, 2], [2, 0]]))
    close(jacobian(hessian(f))([0.0, 3.0])[0], np.array([[24.0, 4], [4, 0]]))
    x = engine.values([0.0, 3.0])
    grad(f)(x)[0].backward()
    assert x.grad.tolist() == [12, 2]


def test_a_slope_by_the_input_of_a_compiled_model_trains_its_weights():
    w = Value(2)
    (grad(jit(lambda t: w * t * t))(1.0) ** 2 + w).backward()
    assert w.grad == 17
    (grad(called(jit(lambda t: w * t * t)))(1.0) ** 2 + w).backward()
    assert w.grad == 34


MODELS = {
    "decay": lambda p: p[0] * np.exp(-p[2] * T),
    "wave": lambda p: p[0] * np.sin(p[3] * T + p[1]) / np.sqrt(T + p[2]),
    "powers": lambda p: T ** p[0] + np.power(p[2], T) + np.square(p[1]),
    "polyval": lambda p: np.polyval(p, T),
    "matrices": lambda p: np.tanh(p.reshape(2, 2) @ p.reshape(2, 2).T).ravel(),
    "statistics": lambda p: np.array([p.mean(), p.var(), np.std(p), np.prod(p), np.linalg.norm(p)]),
    "running": lambda p: np.cumsum(p) * np.cumprod(p) + np.diff(p, prepend=0),
    "outer": lambda p: np.outer(p, T).sum(axis=0) + np.einsum("i,i", p, p),
    "where": lambda p: np.where(p > 0.5, p * p, -p) + (p < 0) * p,
    "masks": lambda p: p * ((p > 0) & ~(p > 1)) + p * ((p > 0) + (p > 1)),
    "crossings": lambda p: p[1:] * np.diff(p > 0),
    "kinks": lambda p: np.maximum(p, 0) + np.abs(p) + np.clip(p, -1, 1) + p.clip(0, None),
    "extremes": lambda p: p - p.max() + np.min(p.reshape(2, 2)),
    "joined": lambda p: np.maximum(np.concatenate([p, -p]), 0) * np.stack([p, p]).ravel(),
    "all and any": lambda p: p * np.all(p > 0) + p * p * (p > 0).any() + p * p[:1].any(),
    "buffer": lambda p: np.add(np.zeros_like(p), p, out=np.empty_like(p))[::-1],
}


@pytest.mark.parametrize("name", MODELS)
def test_numpy_models_run_unchanged(name):
    f = MODELS[name]
    close(jit(f)(POINT), f(POINT))
    close(jit(jacobian(f))(POINT), jacobian(f)(POINT))
    close(floats(jit(f)(engine.values(POINT))), f(POINT))


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "trust-exact", "Newton-CG"])
def test_scipy_minimizes_a_compiled_function(method):
    f = jit(value_and_grad(rosenbrock))
    second = {} if "BFGS" in method else {"hess": jit(hessian(rosenbrock))}
    found = optimize.minimize(f, [0.5, 0.8, 1.2], jac=True, method=method, tol=1e-12, **second)
    assert found.x == pytest.approx([1, 1, 1], abs=1e-5)
    assert f.trace_count == 1


def test_scipy_passes_extra_arguments_to_compiled_residuals():
    def residuals(p, t, y):
        a, k = p
        return a * np.exp(-k * t) - y

    data = T, 2.5 * np.exp(-1.3 * T)
    found = optimize.least_squares(jit(residuals), [1, 1], jit(jacobian(residuals)), args=data)
    assert found.x == pytest.approx([2.5, 1.3])


def chwirut(b, x):
    return np.exp(-b[0] * x) / (b[1] + b[2] * x)


def gauss(b, x):
    peaks = (b[k] * np.exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))
    return b[0] * np.exp(-b[1] * x) + sum(peaks)


NIST = {
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Lanczos3": lambda b, x: sum(b[k] * np.exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
}


@pytest.mark.skipif("GRADWALK_DATA" not in os.environ, reason="needs NIST's regression problems")
@pytest.mark.parametrize("name", NIST)
def test_least_squares_reaches_nists_certified_values_from_both_starts(name):
    text = Path(os.environ["GRADWALK_DATA"], "nist", f"{name}.dat").read_text()
    *starts, certified, deviations = np.loadtxt(re.findall(r"(?m)^ +b\d =(.*)", text)).T
    y, x = np.loadtxt(text.splitlines()[60:]).T

    def residuals(b):
        return NIST[name](b, x) - y

    f, slopes = jit(residuals), jit(jacobian(residuals))
    for start in starts:
        found = optimize.least_squares(f, start, slopes, xtol=1e-15, ftol=1e-15, gtol=1e-15)
        inverse = np.linalg.pinv(found.jac)
        variances = (inverse**2).sum(axis=1) * 2 * found.cost / (len(x) - len(start))
        np.testing.assert_allclose(found.x, certified, rtol=1e-6)
        np.testing.assert_allclose(np.sqrt(variances), deviations, rtol=1e-6)
