"""However a layer is spelled, the compiler finds its matrix product."""

import functools
import operator
import re

import numpy as np
import pytest

from engine import Leaves, Value, dot, floats, grad, jit, values

INPUTS, OUTPUTS = 24, 16


def accumulate(ws, xs, total):
    for i in range(len(xs)):
        total += ws[i] * xs[i]
    return total


def by_input(W, xs, bs):
    totals = list(bs)
    for i, x in enumerate(xs):
        for j in range(len(totals)):
            totals[j] = totals[j] + x * W[j][i]
    return totals


def each(neuron):
    return lambda W, xs, bs: [neuron(ws, xs, b) for ws, b in zip(W, bs, strict=True)]


def products(ws, xs):
    return [w * x for w, x in zip(ws, xs, strict=True)]


SPELLINGS = {
    "sum then bias": each(lambda ws, xs, b: sum(products(ws, xs)) + b),
    "bias then sum": each(lambda ws, xs, b: b + sum(products(xs, ws))),
    "sum from the bias": each(lambda ws, xs, b: sum(products(ws, xs), b)),
    "sum from a Value": each(lambda ws, xs, b: sum(products(ws, xs), Value(0)) + b),
    "reduce": each(lambda ws, xs, b: functools.reduce(operator.add, products(ws, xs)) + b),
    "prepending": each(lambda ws, xs, b: functools.reduce(lambda t, p: p + t, products(ws, xs), b)),
    "subtracting": each(lambda ws, xs, b: functools.reduce(operator.sub, products(ws, xs), b)),
    "loop from the bias": each(accumulate),
    "loop from zero": each(lambda ws, xs, b: accumulate(ws, xs, 0.0) + b),
    "loop over inputs": by_input,
    "dot": each(lambda ws, xs, b: dot(ws, xs) + b),
    "bias as a weight": each(lambda ws, xs, b: dot([*ws, b], [*xs, 1.0])),
    "matmul": lambda W, xs, bs: np.array(W) @ xs + bs,
    "transposed": lambda W, xs, bs: np.dot(xs, np.array(W).T) + bs,
    "broadcast": lambda W, xs, bs: (np.array(W) * xs).sum(axis=1) + bs,
    "einsum": lambda W, xs, bs: np.einsum("ji,i->j", np.array(W), xs) + bs,
}


@pytest.mark.parametrize("loose", [False, True], ids=["values", "Value"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_layer_is_a_matrix_product_with_the_eager_gradient(name, loose):
    generator = np.random.default_rng(0)
    numbers = generator.normal(size=(OUTPUTS, INPUTS + 1)) / 4
    table = [[Value(x) for x in row] for row in numbers] if loose else values(numbers).tolist()
    W, bs = [row[:-1] for row in table], [row[-1] for row in table]
    leaves, X = Leaves(x for row in table for x in row), generator.normal(size=(3, INPUTS))

    def loss(xs):
        return sum(h.tanh() for h in SPELLINGS[name](W, xs, bs))

    def outcome(y):
        leaves.zero_grad()
        y.backward()
        return np.append(leaves.grad, floats(y))

    fast = jit(loss)
    actual, expected = (fast.mean(X), sum(map(loss, X)) / 3) if loose else (fast(X[0]), loss(X[0]))
    np.testing.assert_allclose(outcome(actual), outcome(expected), rtol=1e-10)
    forward = fast.explain().partition("backward")[0]
    assert re.search(r"matrix product: \S+×(\d+) by \1×", forward)


@pytest.mark.parametrize("tied", [False, True])
def test_rows_of_leaves_keep_their_identities_and_edits_under_a_traced_index(tied):
    W = values(np.arange(80.0).reshape(20, 4))
    rows = [Leaves(row) for row in W]
    if tied:
        rows[3] = Leaves(W[5])

    def f(i):
        return rows[i][1] * rows[i][2]

    fast = jit(f)
    assert [fast(i).data for i in range(20)] == [f(i).data for i in range(20)]
    rows[7].reverse()
    rows[8][1] = W[0, 3]
    assert [fast(i).data for i in range(20)] == [f(i).data for i in range(20)]


def test_the_mean_over_many_rows_lays_out_its_tapes():
    rng = np.random.default_rng(0)
    U, V = (values(rng.normal(size=(16, 16)) / 4) for _ in range(2))
    fast, X = jit(lambda x: np.sum(np.sin(np.sin(x @ U) @ V) ** 2)), rng.normal(size=(700, 16))
    fast.mean(X).backward()
    slopes = np.sin(2 * np.sin(X @ U.data) @ V.data) @ V.data.T * np.cos(X @ U.data)
    np.testing.assert_allclose(U.grad, X.T @ slopes / len(X), atol=1e-12)
    assert "empty(float64[?" not in fast.explain(form=True)


def until(W, X, n):
    while n > 0:
        X, n = np.tanh(X @ W), n - 1
    return np.sum(X * X)


def counted(W, X, n):
    for _ in range(int(n)):
        X = np.tanh(X @ W)
    return np.sum(X * X)


def independent(W, X, n):
    return sum(np.sum(np.tanh(np.tanh((X + k) @ W) @ W)) for k in range(int(n)))


def listed(W, X, n):
    layers = []
    while len(layers) < n:
        layers.append((X + len(layers)) @ W)
    return sum(np.sum(np.sin(layer)) for layer in layers)


@pytest.mark.parametrize("rows", [(), (3,), (300,)])
@pytest.mark.parametrize("f", [until, counted, independent, listed])
def test_products_fill_tapes_that_grow(fenced, f, rows):
    rng = np.random.default_rng(0)
    W, X, v = (rng.normal(size=(*shape, 50)) / 8 for shape in ((50,), rows, (50,)))
    fast = jit(grad(f))
    for n in (0.0, 1.0, 70.0, 5.0):
        change = (f(W + 1e-7 * v, X, n) - f(W - 1e-7 * v, X, n)) / 2e-7
        assert np.sum(fast(W, X, n) * v) == pytest.approx(change, rel=1e-4, abs=1e-6)
