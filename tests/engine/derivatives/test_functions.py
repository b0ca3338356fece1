import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize

import engine
import nn
from engine import Params, Value, grad, gradient, hessian, jacobian, value_and_grad, values


def rosenbrock(x):
    return sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_gradient_has_one_float_for_each_number():
    slopes = gradient(lambda x, y, unused: x**2 + y**2, 2, 2, 5)
    assert slopes == (4, 4, 0)
    assert {type(slope) for slope in slopes} == {float}


def test_gradients_of_arrays_have_their_shapes():
    by_x, by_y = gradient(lambda x, y: sum((x**2) @ y), [[1, 2], [3, 4]], [1, 2])
    assert (by_x.dtype, by_x.tolist(), by_y.tolist()) == (float, [[2, 8], [6, 16]], [10, 20])
    assert grad(lambda x: 1.0)(np.empty((0, 3))).shape == (0, 3)


def test_gradient_by_params_touches_no_grad():
    W, b, unused = values([[1, 2], [3, 4]]), Value(1), Value(0)
    b.grad = 9
    slopes = gradient(lambda: (W @ [5, 6]).sum() * b, Params([W, b, unused]))
    assert (slopes[W].tolist(), slopes[b], slopes[unused]) == ([[5, 6], [5, 6]], 56, 0)
    assert slopes[W[0]].tolist() == [5, 6]
    assert (b.grad, W[0, 0].grad) == (9, 0)
    with pytest.raises(KeyError, match="add it to Params"):
        slopes[Value(1)]


def test_gradient_by_a_module_is_what_backward_gives():
    model = nn.MLP(2, [3, 1], seed=0)
    slopes = gradient(lambda: model([1, 2]) ** 2, Params([model]))
    (model([1, 2]) ** 2).backward()
    assert slopes[model].any()
    assert slopes[model] == pytest.approx(model.parameters().grad)


def test_other_arguments_pass_through_undifferentiated():
    assert value_and_grad(lambda x, a, b=0: a * x * x + b)(3, 2, b=1) == (19, 12)


def test_a_jacobian_has_a_row_for_each_output():
    assert jacobian(lambda x: [x[0] * x[1], x[1], 7])([2, 3]).tolist() == [[3, 2], [0, 1], [0, 0]]
    assert jacobian(lambda x: np.outer(x, [1, 2]))([1, 2, 3]).shape == (3, 2, 3)
    assert jacobian(lambda t: [t, t * t])(3).tolist() == [1, 6]


def test_gradient_and_hessian_match_the_known_ones():
    x = np.random.default_rng(0).normal(size=5)
    assert grad(rosenbrock)(x) == pytest.approx(optimize.rosen_der(x), rel=1e-12)
    assert hessian(rosenbrock)(x) == pytest.approx(optimize.rosen_hess(x), rel=1e-12)


def test_derivatives_nest_to_any_depth():
    f = engine.sin
    for order in range(1, 7):
        f = grad(f)
        assert f(0.5) == pytest.approx(math.sin(0.5 + order * math.pi / 2))


def test_an_inner_derivative_does_not_mistake_the_outer_variable_for_its_own():
    assert grad(lambda x: grad(lambda y: x * y * y)(x))(3) == 12
    assert grad(lambda x: x * grad(lambda y: x + y)(1))(1) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(2))(3) == 4


def test_given_values_a_derivative_is_a_value():
    x = Value(2)
    slope = grad(lambda x: x**3)(x)
    slope.backward()
    assert (slope.data, x.grad) == (12, 12)


def test_one_value_passed_twice_is_two_arguments():
    x = Value(3)
    assert [slope.data for slope in gradient(lambda a, b: a * a * b, x, x)] == [18, 9]


def test_a_gradient_of_many_inputs_runs_each_rule_once():
    calls = []
    counted = engine.primitive("counted", lambda x: x, lambda g, out, x: calls.append(x) or g)
    assert grad(lambda x: counted(x.sum()))(np.ones(1000)).tolist() == [1] * 1000
    assert calls == [1000]


def test_scipy_minimizes_with_our_gradient_and_hessian():
    found = optimize.minimize(
        value_and_grad(rosenbrock), [-1, 1], jac=True, hess=hessian(rosenbrock), method="dogleg"
    )
    assert found.x == pytest.approx([1, 1], abs=1e-3)


def test_scipy_fits_a_numpy_model_with_our_jacobian():
    t = np.linspace(0, 4, 9)

    def residuals(p):
        a, k = p
        return a * np.exp(-k * t) - 2.5 * np.exp(-1.3 * t)

    assert optimize.least_squares(residuals, [1, 1], jacobian(residuals)).x == pytest.approx(
        [2.5, 1.3]
    )


def test_an_exception_leaves_no_nesting_behind():
    with pytest.raises(ZeroDivisionError):
        hessian(lambda x: 1 / 0)(1)
    assert type(grad(engine.exp)(0)) is float


def test_a_derivative_in_another_thread_is_not_nested_in_this_one():
    with ThreadPoolExecutor(1) as pool:
        assert grad(lambda x: x * float(pool.submit(grad(engine.exp), 0).result()))(5) == 1


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: grad(lambda x: [x, x])(1), ValueError, "use jacobian"),
        (lambda: grad(lambda x: None)(1), TypeError, "must return numbers"),
        (lambda: grad(lambda x: x)("a"), TypeError, "is taken by numbers"),
        (lambda: grad(3), TypeError, "expected a function"),
        (lambda: gradient(engine.exp), TypeError, "needs the point"),
        (lambda: gradient(lambda: 1, Params([1.0])), TypeError, "Params takes Values"),
    ],
)
def test_misuse_gets_an_error_that_names_the_cause(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_params_takes_the_values_of_a_dict():
    d = {"a": Value(3)}
    assert gradient(lambda: d["a"] ** 2, Params(d))[d["a"]] == 6
