"""`gradient(f, Params(...))` by leaves in Stores must agree with the sweep over every leaf."""

import gc
import weakref

import numpy as np
import pytest

import nn
from engine import Params, Value, gradient, jit, primitive, relu, sqrt, values
from engine.compiler.runtime.node import CompiledCall

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))
LOSSES = [
    lambda c, W, b, m: c(lambda x: np.tanh(x @ W + b).sum())(X),
    lambda c, W, b, m: c(lambda x: m(x @ W)[0] ** 2).mean(X) + (b * b).sum(),
    lambda c, W, b, m: (c(lambda A, v: np.sin(A @ v))(W, b) * b).sum(),
    lambda c, W, b, m: c(lambda A, v: (A**3).sum() * v.sum())(W.T[::-1], b[[0, 0, 2]]),
    lambda c, W, b, m: c(lambda h: sum(m(h)))(c(lambda x: x @ W)(X[0]) * b),
    lambda c, W, b, m: np.linalg.solve(W, b)[0] * c(lambda: W[0, 1] * b[2])(),
    lambda c, W, b, m: c(lambda: relu(-(W[0, 0] ** 2)))() + relu(-sqrt(b[0] - b[0]) - 1),
    lambda c, W, b, m: W[1, 2],
    lambda c, W, b, m: Value(2.0) * 3,
    lambda c, W, b, m: 3.0,
    lambda c, W, b, m: (W[:1] @ b) ** 2,
]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("loss", LOSSES)
def test_it_agrees_with_the_sweep_over_every_leaf(loss, dtype):
    rng = np.random.default_rng(1)
    W, b = (values(rng.normal(size=shape), dtype=dtype) for shape in ((3, 3), 3))
    model = nn.MLP(3, [4, 2], seed=0, dtype=dtype)
    for items in ([W, b, model], [W[1:], W[:, 0]], [model]):
        assert Params(items).stored_order() and not Params([*items, Value(0)]).stored_order()
        found = gradient(lambda: loss(jit, W, b, model), Params(items))
        wanted = gradient(lambda: loss(jit, W, b, model), Params([*items, Value(0)]))
        for item in items:
            np.testing.assert_allclose(found[item], wanted[item], rtol=1e-6, atol=1e-12)
    assert not (W.grad.any() or b.grad.any() or model.parameters().grad.any())
    with pytest.raises(KeyError, match="add it to Params"):
        found[W]


def test_the_leaves_that_a_call_hides_are_not_listed(monkeypatch):
    W = values([1.0, 2.0])
    monkeypatch.delattr(CompiledCall, "_hidden")
    assert gradient(jit(lambda: W @ W), Params(W))[W].tolist() == [2, 4]


def test_a_rule_that_leads_to_none_of_the_leaves_is_not_run():
    W, other = values([1.0, 2.0]), values([3.0])
    stuck = primitive("stuck", abs, lambda g, out, x: {}["no rule"])
    assert gradient(lambda: stuck(other[0]) * W.sum(), Params(W))[W].tolist() == [3, 3]


def test_the_order_follows_a_change_to_an_array_and_goes_with_it():
    W, other = values([1.0, 2.0]), values([5.0])
    assert Params(W).stored_order() is Params([W]).stored_order()
    W[0] = other[0]
    assert gradient(lambda: W @ W, Params(W))[W].tolist() == [10, 4]
    order = weakref.ref(Params(W).stored_order())
    W = None
    gc.collect()
    assert order() is None
