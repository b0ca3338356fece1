"""What notebooks written for micrograd do."""

import copy
import math

import pytest

from engine import TraceError, Value, draw, grad, hessian, jit, walk


def tanh(x):
    out = Value(math.tanh(x.data), (x,), "tanh")

    def _backward():
        x.grad += (1 - out.data**2) * out.grad

    out._backward = _backward
    return out


def test_prev_and_op_read_as_in_micrograd():
    a, b = Value(2.0, label="a"), Value(-3.0, "b")
    assert (a._prev, a._op, b.label) == (set(), "", "b")
    assert [y._op for y in (a + b, a * b, a**2, a.relu(), a.exp())] == [
        "+",
        "*",
        "**2",
        "ReLU",
        "exp",
    ]
    assert ((a * b)._prev, (a * a)._prev, (a**2)._prev) == ({a, b}, {a}, {a})


def test_backward_by_hand_goes_one_node_at_a_time():
    x, w = Value(2.0), Value(-3.0)
    n = x * w
    o = tanh(n + 6)
    o.grad = 1.0
    o._backward()
    (total,) = o._prev
    assert (total.grad, n.grad) == (1, 0)
    for node in (total, n, x):
        node._backward()
    assert (x.grad, w.grad) == (-3, 2)


def test_a_value_keeps_attributes_of_ones_own():
    p = Value(1.0)
    p.m = 0.5
    assert copy.deepcopy(p).m == 0.5


def test_an_op_made_by_hand_runs_draws_and_has_a_gradient():
    x, w = Value(0.5), Value(3.0)
    y = tanh(x) * tanh(x)
    y.backward()
    y.backward()
    slope = 2 * math.tanh(0.5) / math.cosh(0.5) ** 2
    assert x.grad == pytest.approx(2 * slope)
    assert walk(y)[-1].total == pytest.approx(slope) and "<img" in draw(y)._repr_html_()
    assert grad(lambda t: w * tanh(t) ** 2)(0.5).data == pytest.approx(3 * slope)


def test_a_parent_named_twice_gets_what_the_closure_gives_it():
    x = Value(3.0)
    out = Value(9.0, _children=(x, x), _op="square", label="y")
    out._backward = lambda: setattr(x, "grad", x.grad + 6 * out.grad)
    out.backward()
    assert (x.grad, out.label) == (6, "y")


def test_where_it_cannot_serve_the_error_points_to_primitive():
    with pytest.raises(TypeError, match="primitive"):
        hessian(tanh)(0.5)
    with pytest.raises(TraceError, match="primitive"):
        jit(tanh)(Value(0.5))
    with pytest.raises(TypeError, match=r"never given its _backward.*primitive"):
        Value(1.0, (Value(2.0),), "op").backward()
