import math
import random

import numpy as np
import pytest

import engine
import nn
from engine import Leaves, Params, Value, grad, primitive, relu, values, where
from engine.derivatives.gradcheck import gradcheck


def cube(factor):
    return primitive("cube", lambda x: x * x * x, lambda g, out, x: factor * 3 * g * x * x)


def scaled(op, factor):
    return primitive("off", op.forward, lambda g, out, x: factor * op.rule(g, out, x)[0])


def verdicts(report):
    return [row.verdict for row in report.rows]


def network(dtype="float64", activation=engine.tanh, width=3):
    rng = np.random.default_rng(0)
    W = values(rng.normal(size=(width, 4)), "W", dtype)
    v = values(rng.normal(size=width) / width, "v", dtype)
    x = rng.normal(size=4)
    return lambda: (engine.dot(v, [activation(engine.dot(w, x)) for w in W]) - 1) ** 2, [W, v]


def test_a_right_function_passes_with_a_row_for_each_first_and_second_derivative():
    report = gradcheck(lambda x, y: x * x * y, 2, 3)
    assert report
    assert {row.name: row.analytic for row in report.rows} == {
        **{"∂f/∂x": 12, "∂f/∂y": 4},
        **{"∂²f/∂x ∂x": 6, "∂²f/∂x ∂y": 4, "∂²f/∂y ∂x": 4, "∂²f/∂y ∂y": 0},
    }
    assert all(row.error < 1e-8 and row.verdict == "ok" for row in report.rows)


@pytest.mark.parametrize("x", [1e-12, 1e-3, -0.7, 2, 30, 1e12, 1e90])
@pytest.mark.parametrize("factor", [1.001, 0.999, 0, -1, math.nan, math.inf])
def test_a_wrong_rule_fails_at_any_scale(factor, x):
    assert verdicts(gradcheck(cube(factor), x)) == ["wrong"]


@pytest.mark.parametrize(
    ("op", "x"),
    [
        *[(engine.exp, 0), (engine.exp, 1e-30), (engine.exp, 700), (engine.exp, -600)],
        *[(engine.log, 1e-100), (engine.log, 1e100), (engine.sin, 1e12), (engine.tanh, 8)],
    ],
)
def test_the_step_suits_the_function_as_well_as_the_input(op, x):
    assert verdicts(gradcheck(op, x, order=1)) == ["ok"]
    assert not gradcheck(scaled(op, 1.001), x)
    assert not gradcheck(scaled(op, 0), x)


def test_a_failure_shows_both_numbers():
    assert str(gradcheck(cube(1.001), 2)).splitlines()[:3] == [
        "gradcheck failed: 1 wrong",
        "derivative  analytic  numeric    error  verdict",
        "∂f/∂x         12.012       12  1.2e-02  wrong",
    ]


def test_a_rule_that_is_wrong_only_at_second_order_fails():
    square = primitive("square", lambda x: x * x, lambda g, out, x: g * (x + engine.floats(x)))
    assert gradcheck(square, 3, order=1)
    (row,) = gradcheck(square, 3).failures
    assert (row.order, row.analytic, row.numeric) == (2, 1, pytest.approx(2))


def test_a_rule_for_floats_only_fails_at_second_order_and_says_why():
    sine = primitive("sine", math.sin, lambda g, out, x: g * math.cos(x))
    assert gradcheck(sine, 1, order=1)
    report = gradcheck(sine, 1)
    assert not report
    assert "order=1" in str(report)


SMOOTH = {
    "square": lambda x: x * x,
    "fifth power": lambda x: x**5,
    "constant": lambda x: 3.0,
    "sin": engine.sin,
    "fast wave": lambda x: engine.cos(1e6 * x),
    "tanh": engine.tanh,
    "sigmoid": engine.sigmoid,
    "softplus": engine.softplus,
    "erf": engine.erf,
    "arctan": engine.arctan,
    "bell": lambda x: engine.exp(-x * x),
    "offset": lambda x: 1e15 + x,
    "lost offset": lambda x: (x + 1e12) - 1e12,
    "versine": lambda x: 1 - engine.cos(x),
    "one": lambda x: engine.sin(x) ** 2 + engine.cos(x) ** 2,
    "hyperbola": lambda x: engine.sqrt(1 + x * x) - x,
    "tiny": lambda x: 1e-200 * x**3,
    "sinc": lambda x: engine.sin(2 * x) / x if x else 2.0,
    "inner derivative": grad(lambda x: x * engine.tanh(x)),
    "opaque versine": primitive("v", lambda x: 1 - math.cos(x), lambda g, out, x: g * np.sin(x)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions_raise_no_false_alarm(name):
    rng = np.random.default_rng(0)
    drawn = rng.choice([-1, 1], 6) * 10 ** rng.uniform(-14, 8, 6)
    for x in [0, 1e-30, 1e-8, 1, -18, 1e12, *drawn]:
        if x == 0 and name == "sinc":
            continue
        report = gradcheck(SMOOTH[name], x)
        assert report, (x, report)


def test_a_slope_lost_in_rounding_is_not_called_confirmed():
    assert verdicts(gradcheck(lambda x: 1e20 + x, 1, order=1)) == ["unclear"]


@pytest.mark.parametrize(
    ("f", "point"),
    [
        *[(relu, [0]), (abs, [0]), (engine.sqrt, [0]), (engine.arcsin, [1])],
        *[(engine.maximum, [2, 2]), (engine.hypot, [0, 0]), (lambda x: 1000 + abs(x - 5), [5])],
        *[(lambda x: where(x > 0, 1.0, x), [0]), (lambda x: relu(x) ** 2, [0])],
    ],
)
def test_a_kink_is_reported_and_is_no_failure(f, point):
    report = gradcheck(f, *point)
    assert report, report
    assert report.kinks
    assert "kink" in str(report)
    assert "wrong" not in str(report)


@pytest.mark.parametrize("x", [1e-7, -1e-7])
def test_a_point_near_a_kink_is_checked_on_its_own_side(x):
    assert verdicts(gradcheck(relu, x)) == ["ok", "ok"]


def test_a_kink_does_not_hide_a_wrong_rule():
    (row,) = gradcheck(scaled(relu, 2), 0).failures
    assert (row.name, row.analytic) == ("∂f/∂x, above the kink", 2)
    leaky = primitive("leaky", relu.forward, lambda g, out, x: g)
    assert not gradcheck(leaky, 0)
    assert not gradcheck(leaky, -1e-3)


def test_a_smooth_function_whose_inner_kinks_spoil_its_slope_fails_and_says_so():
    report = gradcheck(lambda x: relu(x) - relu(-x), 0)
    assert not report
    assert "relu met a kink" in str(report)


def test_a_point_where_the_function_is_nan_does_not_pass():
    report = gradcheck(engine.log, -1)
    assert not report
    assert verdicts(report) == ["undefined"]


def test_a_step_out_of_a_primitives_domain_is_passed_over():
    log = primitive("log", math.log, lambda g, out, x: g / x)
    assert verdicts(gradcheck(log, 1e-9)) == ["ok", "ok"]


def test_each_output_is_judged_on_its_own_scale():
    report = gradcheck(lambda x: [1e12 * x[0, 0], cube(1.001)(x[0, 1]), 5], [[1, 2]])
    assert [row.name for row in report.failures] == ["∂f[1]/∂x[0,1]"]
    assert gradcheck(engine.softmax, [1, 2, 3])


def test_values_given_as_arguments_are_left_alone():
    x = Value(2.0)
    assert gradcheck(lambda x, y: x * y[0], x, values([3.0]))
    assert (x.data, x.grad) == (2, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_parameters_are_judged_sharply_in_either_precision(dtype):
    f, parameters = network(dtype)
    assert set(verdicts(gradcheck(f, Params(parameters)))) == {"ok"}
    f, parameters = network(dtype, scaled(engine.tanh, 1.001))
    failures = gradcheck(f, Params(parameters)).failures
    assert {row.name for row in failures} == {f"∂f/∂W[{i},{j}]" for i, j in np.ndindex(3, 4)}


@pytest.mark.parametrize("factor", [1, 1.02])
def test_a_function_that_computes_in_float32_is_judged_by_that_precision(factor):
    tanh = primitive(
        "tanh", lambda x: np.tanh(np.float32(x)), lambda g, out, x: factor * g * (1 - out * out)
    )
    f, parameters = network("float32", tanh)
    assert bool(gradcheck(f, Params(parameters))) == (factor == 1)


def test_a_module_or_its_leaves_can_be_checked():
    model = nn.MLP(2, [3, 2], activation="relu", seed=0)
    for by in (model, Params([model]), Params(model.parameters())):
        report = gradcheck(lambda: nn.cross_entropy(model([0.5, -1.0]), 1), by, order=1)
        assert verdicts(report) == ["ok"] * 17


@pytest.mark.parametrize("error", [None, RuntimeError, ValueError, KeyboardInterrupt])
def test_parameters_and_gradients_are_restored_whatever_happens(error):
    leaves = Leaves([*values([0.1, 0.0], dtype="float32"), Value(0.3)])
    leaves.grad = [1, 2, 3]
    before = leaves.data

    def f():
        y = leaves[0] * relu(leaves[1]) + leaves[2]
        y.backward()
        if error and leaves[1].data != 0:
            raise error("stop")
        return y

    if error:
        with pytest.raises(error, match="stop"):
            gradcheck(f, Params(leaves))
    else:
        assert gradcheck(f, Params(leaves))
    assert (leaves.data.tolist(), leaves.grad.tolist()) == (before.tolist(), [1, 2, 3])


def test_many_parameters_are_sampled_and_the_report_says_so():
    w, calls = values(np.linspace(-1, 1, 3000)), []

    def f():
        calls.append(None)
        return engine.tanh(engine.dot(w, np.cos(np.arange(3000)) / 50))

    report = gradcheck(f, Params([w]), samples=3)
    assert report
    assert "Sampled 3 of 3,000 inputs" in str(report)
    assert len(calls) < 100


def test_one_wrong_slope_among_those_not_sampled_is_still_found():
    x = np.linspace(1, 2, 200)
    report = gradcheck(lambda x: x.sum() + cube(1.001)(x[77]), x, samples=2)
    assert [row.name for row in report.failures] == ["∂f/∂(all inputs)"]
    report = gradcheck(lambda t: [*(t * x), cube(1.001)(t), *(t * x)], 2, samples=2)
    assert [row.name for row in report.failures] == ["∂(all outputs)/∂t"]


def test_a_long_table_is_cut_short_with_its_failures_first():
    lines = str(gradcheck(lambda x: x.sum() + cube(2)(x[39]), np.ones(40))).splitlines()
    assert len(lines) < 30
    assert lines[2].startswith("∂f/∂x[39]")


def test_labels_stay_text_in_a_notebook():
    w = Value(1.0, label="</script><b>")
    html = gradcheck(lambda: w * w, Params([w]))._repr_html_()
    assert "<td>∂f/∂&lt;/script&gt;&lt;b&gt;</td><td>2</td>" in html


def test_misuse_gets_an_error_that_names_the_cause():
    w = Value(2.0)
    stale = w * w
    with pytest.raises(ValueError, match="computed before it was called"):
        gradcheck(lambda: stale, Params([w]))
    with pytest.raises(ValueError, match="random numbers"):
        gradcheck(lambda x: x * random.random(), 1)
    with pytest.raises(ValueError, match="needs a point"):
        gradcheck(engine.exp)
    with pytest.raises(ValueError, match="at least one number"):
        gradcheck(lambda x: [], 1)
    with pytest.raises(ValueError, match="order 1 or 2"):
        gradcheck(engine.exp, 1, order=3)
    with pytest.raises(ValueError, match="whole number"):
        gradcheck(engine.take, [1, 2], 0)
