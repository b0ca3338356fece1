import math

import numpy as np
import pytest

import engine
from engine import Leaves, TraceError, Value, grad, hessian, jit, primitive, values

cube = primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)


def test_a_primitive_compiles_in_calls_loops_and_rows():
    w = values(np.arange(20.0))
    jit(lambda: sum(cube(w)))().backward()
    assert Leaves(w).grad.tolist() == [3 * k * k for k in range(20)]
    assert jit(cube)(2) == 8
    assert jit(grad(cube)).map([1, 2, 3]).tolist() == [3, 12, 27]
    assert jit(hessian(cube))(2) == hessian(jit(cube))(2) == 12


def test_the_primitives_own_rule_is_used_and_not_the_slope_of_its_forward():
    through = primitive("through", lambda x: engine.where(x > 0, 1, -1), lambda g, out, x: 7 * g)
    w = Value(2)
    f = jit(lambda x: through(w * x))
    (f(3) + f.mean([-1, -3])).backward()
    assert w.grad == 7 * (3 - 2)
    assert jit(grad(through))(5) == 7


def test_a_rule_may_use_the_result_and_leave_out_an_input():
    scale = primitive("scale", lambda x, k: k * engine.exp(x), lambda g, out, x, k: (g * out, None))
    x, k = Value(0), Value(3)
    jit(scale)(x, k).backward()
    assert (x.grad, k.grad) == (3, 0)


@pytest.mark.parametrize("forward", [math.gamma, lambda x: x if x > 0 else 0, np.cbrt])
def test_a_forward_may_be_plain_python(forward):
    op = primitive("plain", forward, lambda g, out, x: g)
    assert jit(op).map([-0.5, 2.5]) == pytest.approx([op(-0.5), op(2.5)], rel=1e-12)


def test_a_forward_that_cannot_be_compiled_is_refused():
    with pytest.raises(TraceError, match=r"test_primitives\.py:\d+ "):
        jit(primitive("opaque", lambda x: len({x, 1.0}), lambda g, out, x: g))(1.0)


@pytest.mark.parametrize(
    "rule",
    [lambda g, out, x: 3 * g if x > 0 else 0.0, lambda g, out, x: g * math.cos(x)],
    ids=["branch", "math"],
)
def test_a_rule_may_be_plain_python(rule):
    op = primitive("plain", lambda x: x, rule)
    assert jit(grad(op)).map([-1.0, 2.0]) == pytest.approx([rule(1, x, x) for x in (-1, 2)])


@pytest.mark.parametrize(
    "rule",
    [lambda g, out, x: g * np.random.rand(), lambda g, out, x: g * len({x, 1.0})],
    ids=["random", "set"],
)
def test_a_rule_that_cannot_be_compiled_is_refused(rule):
    with pytest.raises(TraceError, match=r"test_primitives\.py:\d+ "):
        jit(primitive("odd", lambda x: x, rule))(Value(-1.0)).backward()


def test_a_change_to_what_a_rule_reads_takes_effect():
    settings = {"gain": 2}
    f = jit(primitive("gain", lambda x: x, lambda g, out, x: settings["gain"] * g))
    assert grad(f)(1) == 2
    settings["gain"] = 5
    assert grad(f)(1) == 5


def test_a_jacobian_applies_a_rule_that_clips_as_the_plain_one_does():
    clipped = primitive("clipped", lambda x: x, lambda g, out, x: engine.minimum(g, 1.0))
    slopes = engine.jacobian(lambda x: np.array([5 * clipped(0.1 * x), x]))
    assert jit(slopes)(2.0).tolist() == slopes(2.0).tolist() == [0.1, 1]


def test_a_forward_that_draws_does_so_for_each_element():
    rng, x = np.random.default_rng(0), np.full((20, 20), 0.3)
    coin = primitive("coin", lambda p: float(rng.random() < p), lambda g, out, p: g)
    assert jit(lambda x: coin(x))(x).mean() == pytest.approx(0.3, abs=0.1)
    assert (jit(grad(lambda x: 2 * coin(x).sum()))(x) == 2).all()
