"""Results that a pass could easily change, and must not."""

import math
import random
from itertools import combinations

import numpy as np
import pytest

from engine import (
    Leaves,
    Value,
    arctan2,
    dot,
    floats,
    jit,
    maximum,
    minimum,
    primitive,
    relu,
    sin,
    softmax,
    tanh,
    value_and_grad,
    values,
)


def test_a_step_may_depend_on_its_number():
    def simulate(x):
        for step in range(1000):
            x = x + (0.01 + step / 1e6) * tanh(x)
        return x

    assert jit(simulate)(0.5) == pytest.approx(simulate(0.5), rel=1e-12)


def test_a_step_may_be_too_long_for_one_kernel():
    functions = random.Random(0).choices(
        [sin, tanh, abs, lambda x: 0.9 * x, lambda x: x + 0.1], k=700
    )

    def simulate(x):
        for _ in range(2):
            y = x
            for f in functions:
                y = f(y)
            x = x + y
        return x

    assert jit(simulate).map([0.5, -2.0]) == pytest.approx(
        [simulate(0.5), simulate(-2.0)], rel=1e-9
    )


def test_the_last_step_may_read_its_own_state_where_the_others_read_data():
    def simulate(x, y, measured):
        x = sin(x)
        for step in range(10):
            z = x = sin(x + y)
            for _ in range(18):
                z = sin(z) + 0.1
            y = z - (measured[step] if step < 9 else x)
        return y

    arguments = 0.3, 0.2, np.linspace(1, 2, 10)
    assert jit(simulate)(*arguments) == pytest.approx(simulate(*arguments), rel=1e-12)


def test_a_product_that_is_computed_again_has_one_value():
    def shortfall(a, b):
        z = best = maximum(a * b, a)
        for _ in range(200):
            z = sin(z) + 0.1
        return z, best - a * b

    _, gaps = jit(shortfall).map(*np.random.default_rng(0).random((2, 50)) + 1)
    assert not gaps.any()


def test_a_path_is_added_up_after_it_is_made():
    def loss(x):
        path = [x := tanh(x) + 0.1 for _ in range(300)]
        return sum((y - 1) ** 2 for y in path)

    assert jit(loss)(0.5) == pytest.approx(loss(0.5), rel=1e-12)


def test_the_forces_between_all_pairs_add_up():
    def energy(x):
        return sum(1 / (1 + (a - b) ** 2) ** 3 for a, b in combinations(x, 2))

    f, X = value_and_grad(energy), np.random.default_rng(0).normal(size=(19, 20))
    expected = np.array([np.hstack(f(x)) for x in X])
    np.testing.assert_allclose(np.column_stack(jit(f).map(X)), expected, atol=1e-12)


SIGNED_ZEROS = {
    "a difference from zero": lambda x: arctan2(0 - x, -1),
    "a sum of negated terms": lambda x: 1 / sum(-term for term in [x, x * x]),
}


@pytest.mark.parametrize("name", SIGNED_ZEROS)
def test_a_zero_keeps_its_sign_where_the_result_depends_on_it(name):
    f = SIGNED_ZEROS[name]
    assert f(Value(0.0)).data in (math.pi, math.inf)
    assert jit(f)(Value(0.0)).data == f(Value(0.0)).data


clipped = primitive("clipped", lambda x: x, lambda g, out, x: maximum(minimum(g, 1), -1))


@pytest.mark.parametrize("uses", ["two in one call", "one in each row"])
def test_a_rule_that_clips_its_gradient_clips_each_use_on_its_own(uses):
    w, xs = Value(1.0), np.array([30.0, 50.0])

    def f(x):
        return clipped(w) * x

    if uses == "two in one call":
        jit(lambda xs: f(xs[0]) + f(xs[1]))(xs).backward()
    else:
        jit(f).mean(xs).backward()
    compiled, w.grad = w.grad, 0.0
    (f(xs[0]) + f(xs[1])).backward()
    assert compiled == w.grad == 2.0


def test_a_layer_used_twice_gets_the_gradient_of_both_uses():
    generator = np.random.default_rng(0)
    W, X = values(generator.normal(size=(20, 20)) / 4), generator.normal(size=(5, 20))
    leaves = Leaves(W.flat)

    def f(x):
        hidden = [relu(dot(row, x)) for row in W]
        return sum(tanh(dot(column, hidden)) for column in W.T)

    outcomes = []
    for y in (jit(f).mean(X), sum(map(f, X)) / 5):
        leaves.zero_grad()
        y.backward()
        outcomes.append(np.append(leaves.grad, floats(y)))
    np.testing.assert_allclose(*outcomes, rtol=1e-11)


@pytest.mark.parametrize("f", [lambda a, b: a * a - b * b, lambda a, b: a**2 - b**2])
def test_a_difference_of_equal_products_is_exactly_zero(f):
    x = np.linspace(0.1, 0.9, 20)
    assert jit(f)(0.1, 0.1) == 0
    assert not jit(f)(x, x).any()
    assert not jit(f).map(x, x).any()


def attention(xs, spare=0):
    keys, held, total = [], [0.5] * spare, 0.0
    for x in xs:
        keys.append(sin(x))
        held.append(x * x)
        total += dot(softmax([x * key for key in keys]), held)
    return total


def test_softmax_and_dot_of_lists_that_grow_leave_their_loop_a_loop():
    x, fast = np.linspace(-1, 2, 40), jit(value_and_grad(attention))
    np.testing.assert_allclose(np.hstack(fast(x)), np.hstack(value_and_grad(attention)(x)))
    assert "unrolled" not in fast.explain()
    with pytest.raises(ValueError, match="equal lengths, not 1 and 2"):
        jit(lambda x: attention(x, 1))(x)
