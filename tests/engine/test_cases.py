"""Points at which autodiff engines are known to go wrong, run eager and compiled."""

import gc
import math
import traceback
import weakref
from math import inf, nan

import numpy as np
import pytest

import engine
import nn
from engine import Value, grad, gradcheck, jit, primitive, take, value_and_grad, values

both = pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


def polynomial(x):
    return 4 * x**0 + 3 * x**1 + 2 * x**2


def guarded_root(x):
    return engine.where(x > 1, engine.sqrt(x - 1), 3 * x)


# name: function, point, result, gradient
NUMBERS = {
    "shared node": (lambda x: (h := 3 * x) * h + h, [1], 12, [21]),
    "zeroth power at 0": (polynomial, [0], 4, [3]),
    "variable exponent": (lambda a, b: a**b, [3, 4], 81, [108, 88.98759538211688]),
    "negative base": (lambda x: x**2, [-3], 9, [-6]),
    "zero base": (lambda y: 0.0**y, [2.5], 0, [0]),
    "root of a negative": (lambda x: x ** (1 / 3), [-8], nan, [nan]),
    "log of 0": (engine.log, [0], -inf, [inf]),
    "1 over 0": (lambda x: 1 / x, [0], inf, [-inf]),
    "exp overflows": (engine.exp, [1000], inf, [inf]),
    "tanh saturates": (engine.tanh, [400], 1, [0]),
    "sigmoid saturates": (engine.sigmoid, [-1000], 0, [0]),
    "softplus far out": (engine.softplus, [1000], 1000, [1]),
    "softplus at 0": (engine.softplus, [0], math.log(2), [0.5]),
    "relu of NaN": (engine.relu, [nan], nan, [1]),
    "maximum of NaN": (lambda x: engine.maximum(x, 1), [nan], nan, [0.5]),
    "relu at 0": (engine.relu, [0], 0, [0]),
    "abs at 0": (abs, [0], 0, [0]),
    "hypot at the origin": (engine.hypot, [0, 0], 0, [0, 0]),
    "maximum at a tie": (engine.maximum, [2, 2], 2, [0.5, 0.5]),
    "maximum with itself": (lambda x: engine.maximum(x, x), [2], 2, [1]),
    "large logsumexp": (lambda *x: engine.logsumexp(x), [1e3, 1e3], 1e3 + math.log(2), [0.5, 0.5]),
    "logsumexp with -inf": (lambda *x: engine.logsumexp(x), [-inf, 2], 2, [0, 1]),
    "confidently wrong": (lambda *x: nn.cross_entropy(x, 0), [0, 800], 800, [-1, 1]),
    "branch not taken": (guarded_root, [0], 0, [3]),
    "zero times an infinite slope": (lambda x: engine.sqrt(x) ** 2, [0], 0, [nan]),
    "inf times 0": (lambda x: x * 0, [inf], nan, [0]),
}


@both
@pytest.mark.parametrize("name", NUMBERS)
def test_results_and_backward_at_awkward_points(run, name):
    f, point, result, slopes = NUMBERS[name]
    leaves = [Value(x) for x in point]
    y = run(f)(*leaves)
    y.backward()
    close([y.data, *(x.grad for x in leaves)], [result, *slopes])


@both
@pytest.mark.parametrize("name", NUMBERS)
def test_value_and_grad_at_awkward_points(run, name):
    f, point, result, slopes = NUMBERS[name]
    close(np.append(*run(value_and_grad(lambda x: f(*x)))(point)), [result, *slopes])


@both
def test_division_is_not_multiplication_by_a_reciprocal(run):
    assert run(lambda x: x / 49)(Value(49)).data == 1
    assert run(lambda x: x / 49)(np.full(40, 49.0)).tolist() == [1] * 40


@both
def test_second_derivatives_at_awkward_points(run):
    assert run(grad(grad(polynomial)))(0) == 4
    assert run(grad(grad(guarded_root)))(0) == 0
    assert run(grad(lambda x: grad(lambda y: x * y * y)(x)))(3) == 12


@both
def test_gradcheck_scales_its_step_and_tells_a_kink_from_a_wrong_rule(run):
    assert gradcheck(run(lambda x: x * x), 1e12)
    report = gradcheck(run(engine.relu), 0)
    assert report and report.kinks


@both
def test_gradcheck_shows_both_numbers_of_a_rule_that_is_slightly_off(run):
    square = primitive("square", lambda x: x * x, lambda g, out, x: 2.002 * g * x)
    report = gradcheck(run(square), 3)
    assert not report
    assert (report.failures[0].analytic, report.failures[0].numeric) == pytest.approx((6.006, 6))
    assert "6.006" in str(report)


@both
def test_gradcheck_finds_a_rule_that_is_wrong_only_at_second_order(run):
    square = primitive("square", lambda x: x * x, lambda g, out, x: 2 * g * engine.floats(x))
    assert gradcheck(run(square), 3, order=1)
    assert [row.order for row in gradcheck(run(square), 3).failures] == [2]


def test_compiled_backward_twice_adds_up_in_the_leaves():
    x = Value(1)
    y = jit(lambda x: (x * 3) * 5)(x)
    y.backward()
    assert x.grad == 15
    y.backward()
    assert x.grad == 30


def test_two_results_that_share_a_compiled_node_count_it_once_each():
    x, times = Value(1), jit(lambda x, k: x * k)
    h = times(x, 3)
    times(h, 5).backward()
    times(h, 7).backward()
    assert x.grad == 36


@pytest.mark.parametrize("how", ["passed", "captured", "mean"])
def test_a_compiled_gradient_belongs_to_its_forward_pass(how):
    a, b = Value(2), Value(5)
    if how == "passed":
        y = jit(lambda a, b: a * b)(a, b)
    else:
        f = jit(lambda x: a * b * x)
        y = f(1) if how == "captured" else f.mean(np.ones(1024))
    b.data = 100
    y.backward()
    assert a.grad == 5


def test_a_compiled_chain_needs_no_recursion():
    def chain(x):
        y = x
        for _ in range(5000):
            y = y + x
        return y

    x = Value(3.0)
    y = jit(chain)(x)
    y.backward()
    assert (repr(y), x.grad) == ("Value(data=15003.0, grad=1.0)", 5001)


def test_a_dropped_compiled_graph_is_freed_without_the_collector():
    w = Value(2)
    f = jit(lambda x: [w * x, w + x])
    gc.disable()
    try:
        y = sum(f(3.0))
        y.backward()
        call = weakref.ref(y.parents[1].parents[0].op)
        del y
        assert call() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("data", ["a", 1j])
def test_a_value_made_while_tracing_holds_only_a_real_number(data):
    with pytest.raises(TypeError, match="real number"):
        jit(lambda x: Value(x))(data)


def test_numpy_numbers_and_arrays_mix_with_traced_values():
    assert jit(lambda x, k: Value(x) * k)(np.uint8(200), np.uint8(2)).data == 400
    assert jit(lambda v: np.float32(2) * v)(Value(3)).data == 6
    products = jit(lambda v: np.array([1, 2]) * v)(Value(3))
    assert (type(products), [y.data for y in products]) == (engine.Array, [3, 6])


def test_compiled_layers_keep_their_lengths():
    assert len(jit(nn.MLP(3, [1, 2]))([1, 2, 3])) == 2
    with pytest.raises(ValueError, match=r"3.*1|1.*3"):
        jit(nn.Neuron(3))([1.0])


@both
def test_a_captured_value_is_read_at_each_call(run):
    w = Value(2)
    f = run(lambda x: w * x)
    f(3)
    w.data = 5
    y = f(3)
    y.backward()
    assert (y.data, w.grad) == (15, 3)


alpha = 2


@both
def test_a_rebound_global_takes_effect(run, monkeypatch):
    f = run(lambda x: alpha * x)
    assert f(3) == 6
    monkeypatch.setitem(globals(), "alpha", 5)
    assert f(3) == 15


@both
def test_equal_arguments_at_the_first_call_stay_two_arguments(run):
    f = run(lambda a, b: engine.gradient(lambda a, b: (a - b) ** 2, a, b))
    assert (f(4, 4), f(3, 1)) == ((0, 0), (4, -4))


def test_only_a_new_type_of_number_causes_a_new_trace():
    f = jit(lambda x: x * 2)
    kinds = [int, float, np.float32, np.int16]
    assert [f(kinds[k % 4](k)) for k in range(1000)] == list(range(0, 2000, 2))
    assert "4 traces made" in f.explain()


@pytest.mark.parametrize("index", [3, -1, 1.5, 1e18, inf, nan])
@pytest.mark.parametrize("f", [take, nn.cross_entropy])
def test_an_index_outside_the_table_is_an_error(f, index):
    table = values([1, 2, 3])
    fast = jit(lambda i: f(table, i))
    for call in (lambda i: f(table, i), fast, lambda i: fast.map([0] * 20 + [i])):
        with pytest.raises((IndexError, ValueError), match="class label"):
            call(index)
    close(fast(2).data, f(table, 2).data)


def read_only(X):
    X.flags.writeable = False
    return X


LAYOUTS = {
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "integer": lambda X: X.astype(int),
}


@pytest.mark.parametrize("count", [0, 1, 3, 17])
def test_any_array_gives_what_a_loop_gives(count):
    def f(x):
        return x[0] - 2 * x[1] * x[2]

    fast, whole = jit(f), jit(lambda X: f(X.T))
    for layout in LAYOUTS.values():
        X = layout(np.arange(3.0 * count).reshape(count, 3))
        expected = [f(x) for x in X]
        assert fast.map(X).tolist() == whole(X).tolist() == [fast(x) for x in X] == expected


def test_an_exception_keeps_the_users_traceback_and_the_next_call_works():
    def second(x):
        return x[1]

    f = jit(second)
    with pytest.raises(IndexError) as caught:
        f([1.0])
    assert "second" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert f([1.0, 2.0]) == 2
    assert (Value(2) * 3).data == 6


def test_a_masked_array_or_a_relabelled_series_never_misleads_a_gradient():
    import pandas as pd

    with pytest.raises(TypeError, match="filled"):
        np.ma.masked_array([1.0, 2e10], mask=[0, 1]) * Value(1.0)
    with pytest.raises(TypeError, match="to_numpy"):
        grad(lambda s: s[0] ** 2)(pd.Series([1.0, 2.0], index=[1, 0]))
