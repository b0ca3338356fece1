"""Training steps large enough to be tiled, divided and prefetched, against NumPy."""

import numpy as np
import pytest

import nn
from engine import Value, floats, jit, relu, values


def descend(weights, X, y, order, batch, lr):
    w1, b1, w2, b2 = (w.astype(float) for w in weights)
    for start in range(0, len(order), batch):
        rows = order[start : start + batch]
        x = X[rows].astype(float)
        h = np.maximum(x @ w1.T + b1, 0)
        d = 2 * (h @ w2.T + b2 - y[rows]) / y[rows].size
        dh = (d @ w2) * (h > 0)
        for w, g in [(w1, dh.T @ x), (b1, dh.sum(0)), (w2, d.T @ h), (b2, d.sum(0))]:
            w -= lr * g
    return w1, b1, w2, b2


@pytest.mark.parametrize(
    ("threads", "batch", "hidden", "dtype"),
    [
        (1, 20, 64, "f4"),
        (2, 1, 130, "f4"),
        (2, 33, 70, "u1"),
        (3, 50, 37, "f8"),
        (2, 700, 40, "f4"),
    ],
    indirect=["threads"],
)
def test_fit_on_sparse_rows_takes_the_steps_of_numpy(fenced, threads, batch, hidden, dtype):
    rng, rows = np.random.default_rng(batch), 3 * batch + batch // 3
    X = (rng.integers(1, 3, (rows, 611)) * (rng.random((rows, 611)) < 0.2)).astype(dtype)
    y = rng.normal(size=(rows, 11))
    first, second = (nn.Linear(*n, seed=0, dtype="f4") for n in [(611, hidden), (hidden, 11)])
    tensors = [first.weight, first.bias, second.weight, second.bias]
    expected = descend([floats(w) for w in tensors], X, y, np.arange(rows), batch, 0.01)
    model = nn.Sequential(first, relu, second)
    optimizer = nn.SGD(model.parameters(), 0.01)
    nn.fit(model, X, y, nn.mse, optimizer, 1, batch, shuffle=False, progress=False)
    for tensor, wanted in zip(tensors, expected, strict=True):
        np.testing.assert_allclose(floats(tensor), wanted, atol=2e-6)


def test_an_infinite_weight_meets_the_zeros_of_the_data():
    numbers, X = np.ones((40, 32)), np.zeros((30, 40))
    numbers[7, 3], X[0, 7] = np.inf, 1
    weights = values(numbers)
    with np.errstate(invalid="ignore"):
        expected = (X[:, :, None] * numbers).sum(axis=1)
    np.testing.assert_array_equal(floats(jit(lambda x: x @ weights).map(X)), expected)


@pytest.mark.parametrize("shape", [(7, 3), (40, 27), (3, 5, 9)])
def test_short_rows_give_what_numpy_does(fenced, shape):
    x, y = np.random.default_rng(0).normal(size=(2, *shape))

    def f(x, y):
        return x * y + 1, x[1:] - y[:-1], x[..., 1:] * y[..., :-1]

    for actual, expected in zip(jit(f)(x, y), f(x, y), strict=True):
        np.testing.assert_allclose(floats(actual), expected, rtol=1e-14, atol=1e-15)


def test_a_large_table_of_plain_values_is_stored_as_a_matrix():
    model, numbers = nn.Module(), np.random.default_rng(0).normal(size=(50, 60))
    model.table = [[Value(x) for x in row] for row in numbers]
    model.bias = [Value(1.0), Value(2.0)]
    parameters = model.parameters()
    np.testing.assert_array_equal(parameters.data, [*numbers.ravel(), 1, 2])
    assert [store.shape for store in parameters.places.stores] == [(50, 60), (2,)]
