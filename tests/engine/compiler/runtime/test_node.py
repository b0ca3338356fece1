"""`backward()` through a compiled call."""

import math

import numpy as np
import pytest

import engine
from engine import Value, grad, jit, sqrt, values


def test_a_result_that_others_were_computed_from_gets_its_whole_gradient():
    w = Value(2)

    def f(x):
        h = w * x
        return h, h * h

    h, loss = jit(f)(3.0)
    loss.backward()
    assert (h.grad, w.grad) == (12, 36)
    (loss + h).backward()
    assert h.grad == 13


def test_so_do_arrays_and_the_rows_of_a_map():
    W = values([1.0, 2.0])

    def f(x):
        h = W * x
        return h, (h * h).sum()

    h, loss = jit(f)(3.0)
    loss.backward()
    assert h.grad.tolist() == [6, 12]
    h, losses = jit(f).map([3.0, 1.0])
    losses.sum().backward()
    assert h.grad.tolist() == [[6, 12], [2, 4]]


def test_a_leaf_made_inside_and_returned_gets_its_gradient():
    def f(x):
        leaf = Value(x)
        return leaf, leaf * leaf

    leaf, square = jit(f)(3.0)
    square.backward()
    assert leaf.grad == 6


def test_backward_uses_the_numbers_that_the_call_saw_and_may_run_twice():
    w, x = values([2.0, 3.0]), np.array([1.0, 5.0])
    y, plain = jit(lambda x: ((w * w * np.exp(x - x)) @ x, np.exp(x - x)))(x)
    w.data, x[:], plain[:] = 0, 0, 0
    y.backward()
    y.backward()
    assert w.grad.tolist() == [8, 60]


def test_a_call_keeps_its_numbers_while_later_ones_reuse_dropped_memory():
    w = values([2.0, 3.0])
    fast = jit(lambda x: ((w * w * x).sum(), x * np.ones(2)))
    first, plain = fast(1.0)
    for k in range(5):
        w.data = [k, k]
        assert fast(2.0)[0].data == 4 * k * k
    first.backward()
    assert (first.data, plain.tolist(), w.grad.tolist()) == (13, [1, 1], [4, 6])


def root(x):
    y = sqrt(x)
    return y if x > 0 else 0 * x


@pytest.mark.parametrize("route", ["backward", "inside", "mean"])
def test_no_gradient_is_not_a_gradient_of_zero(route):
    w = Value(1.0)
    f, inside = jit(lambda x: root(w * x) + w), jit(grad(root))
    for x, slope in [(4.0, 2), (-4.0, 1), (-1.0, 1), (16.0, 3)]:
        if route == "inside":
            assert inside(x) == (slope - 1) / x
            continue
        w.grad, y = 0, f(x) if route == "backward" else f.mean([x, x])
        w.data = 7.0  # a second attempt must not see this
        y.backward()
        w.data = 1.0
        assert w.grad == slope


def test_a_gradient_that_is_nan_stays_nan():
    x = Value(0.0)
    jit(lambda x: sqrt(x) ** 2)(x).backward()
    assert math.isnan(x.grad) and math.isnan(jit(grad(lambda x: sqrt(x) ** 2))(0.0))


def test_a_passed_value_that_is_not_used_gets_no_gradient():
    x = Value(0.0)
    jit(lambda a, b: 2 * a)(x, engine.sqrt(x)).backward()
    assert x.grad == 2


def test_passed_weights_keep_their_precision():
    W = values([[1.0, 2.0], [3.0, 4.0]], dtype="float32")
    y = jit(lambda W: (W[0] * (1 + 2.0**-30)).sum() + W[1, 0] * W[0, 0])(W)
    y.backward()
    assert (y.data, W.grad.tolist()) == (6, [[4, 1], [1, 0]])


def test_a_large_array_of_leaves_may_be_passed_beside_other_values_and_captured_too():
    W, gain = values(np.arange(80.0).reshape(8, 10) / 80), Value(2.0)
    twice = W[[0, 0, 1, 2, 3, 4, 5]]

    def f(a, M, b):
        return a * (M * M).sum() * b + (M[0] * W[0]).sum() * gain

    found = []
    for g in (f, jit(f)):
        W.grad, gain.grad = 0, 0
        g(gain * 1, twice, gain).backward()
        slopes = grad(g, argnums=(0, 1))(gain, twice, 3.0)
        (slopes[0] * slopes[1][1, 3]).backward()
        found.append(np.append(W.grad, gain.grad))
    np.testing.assert_allclose(*found, rtol=1e-12)


PASSED = {
    "whole": lambda W: W,
    "transposed": lambda W: W.T,
    "some rows": lambda W: W[2:],
    "reversed": lambda W: W[::-1],
    "reshaped": lambda W: W.reshape(-1, 3),
    "a leaf twice": lambda W: W[[0, 1, 1, 2, 0, 5, 5, 7]],
    "one row many times": lambda W: np.broadcast_to(W[0], (8, 9)),
    "three axes": lambda W: W.reshape(2, 5, 9).transpose(1, 0, 2),
}


@pytest.mark.parametrize("view", PASSED.values(), ids=PASSED)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_passed_leaves_get_eager_gradients_however_they_lie(view, dtype):
    W = values(np.random.default_rng(0).normal(size=(10, 9)), dtype=dtype)

    def f(A, again):
        shares = np.arange(A.size).reshape(A.shape) / A.size
        return (np.sin(A) * shares).sum() + A.ravel()[4] * again["same"].T.ravel()[1] * W[1, 1]

    def results(f):
        W.grad = 0
        (y := f(A := view(W), {"same": A})).backward()
        return [y.data, *W.grad.flat]

    fast = jit(f)
    for _ in range(3):  # the last through the shortcut
        W.data += 0.25
        assert results(fast) == pytest.approx(results(f), rel=1e-4, abs=1e-5)
    assert fast.trace_count == 1


def test_a_passed_matrix_has_the_eager_second_derivative():
    W = values(np.arange(6.0).reshape(2, 3) / 5)

    def f(A):
        return (A[0] * A[1] ** 2 * [1, 2, 3]).sum()

    def bend(f):
        W.grad = 0
        slope = grad(lambda k: f(W) ** 2 * k * k)(1.5)
        slope.backward()
        return [slope.data, *W.grad.flat, *engine.gradient(lambda: f(W), engine.Params(W))[W].flat]

    assert bend(jit(f)) == pytest.approx(bend(f))


def test_a_call_keeps_the_leaves_and_the_numbers_that_it_was_passed():
    W = values([[1.0, 2.0], [3.0, 4.0]])
    leaf, y = W[0, 1], jit(lambda A: (A * A).sum())(W)
    W.data *= 10
    W[0, 1] = Value(7.0)
    y.backward()
    assert (leaf.grad, W[0, 1].grad, W[1, 0].grad) == (4, 0, 6)
    assert any(x is leaf for x in y.parents)


def test_compiled_gradients_are_found_by_the_leaves_that_an_item_holds_now():
    W, b = values([[1.0, 2.0], [3.0, 4.0]]), values([5.0])
    leaves = engine.Leaves.joined([engine.Leaves(b), engine.Leaves(W)])
    f = jit(lambda: engine.gradient(lambda: (W * W).sum() * b[0], engine.Params([W, b])))
    for _ in range(2):
        assert f()[W].tolist() == [[10, 20], [30, 40]]
        assert f()[leaves].tolist() == [30, 10, 20, 30, 40]
    found = f()
    W[0] = W[0, ::-1].copy()
    leaves.reverse()
    assert found[W].tolist() == [[20, 10], [30, 40]]
    assert found[leaves].tolist() == [40, 30, 20, 10, 30]


@pytest.mark.parametrize("way", ["call", "map", "mean"])
def test_a_gradient_is_that_of_the_captured_numbers_that_the_call_saw(way):
    w, batch, picks = values(np.ones(40)), np.zeros(40), np.arange(40)
    fast, losses = jit(lambda x: x * np.sum(np.sin(w)[picks] * batch)), []
    for k in (1, 2, 3):
        batch[:] = k * np.arange(40)
        losses.append(fast(1.0) if way == "call" else np.sum(getattr(fast, way)([1.0])))
    picks[:] = 0
    sum(losses).backward()
    np.testing.assert_allclose(w.grad, 6 * np.arange(40) * np.cos(1))
