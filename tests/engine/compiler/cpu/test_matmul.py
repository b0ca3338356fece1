"""Matrix products against NumPy, as the eager engine would take minutes on shapes like these.

Set GRADWALK_FUZZ to a number of random networks for a longer run.
"""

import os
import random
from itertools import pairwise

import numpy as np
import pytest

import nn
from engine import Leaves, dot, floats, jit, minimum, tanh, values, where

pytestmark = pytest.mark.usefixtures("fenced")
TOLERANCE = {"float32": 2e-4, "float64": 1e-11}


class Network:
    """Layers of tanh with a squared error, as scalar code and as NumPy."""

    def __init__(self, sizes, dtype):
        generator = np.random.default_rng(sizes)
        self.shapes, self.dtype = [(n, m) for m, n in pairwise(sizes)], dtype
        self.layers = [
            values(generator.normal(size=shape) / shape[1] ** 0.5, dtype=dtype).tolist()
            for shape in self.shapes
        ]
        self.leaves = Leaves(w for layer in self.layers for row in layer for w in row)

    def model(self):
        layers = self.layers

        def model(x):
            x = list(x)
            for layer in layers:
                x = [tanh(dot(row, x)) for row in layer]
            return x

        return model

    def expected(self, X, y, seeds, weights=None):
        """Return each row's loss, and the gradient of `seeds @ losses`."""
        weights = self.leaves.data.astype(float) if weights is None else weights
        parts = np.split(weights, np.cumsum([m * n for m, n in self.shapes])[:-1])
        matrices = [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]
        activations, gradients = [X], []
        for W in matrices:
            activations.append(np.tanh(activations[-1] @ W.T))
        errors = activations[-1] - y[:, None]
        g = 2 * errors * seeds[:, None]
        for W, (x, out) in zip(matrices[::-1], list(pairwise(activations))[::-1], strict=True):
            g = g * (1 - out * out)
            gradients.insert(0, (g.T @ x).ravel())
            g = g @ W
        return (errors**2).sum(axis=1), np.concatenate(gradients)

    def close(self, actual, expected):
        assert np.isfinite(expected).all()
        tolerance = TOLERANCE[self.dtype] * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def squared_error(outputs, y):
    return sum((out - y) ** 2 for out in outputs)


def data(count, width, density):
    generator = np.random.default_rng([count, width])
    X = generator.normal(size=(count, width)) * (generator.random((count, width)) < density)
    X[:, -1] += X.any(axis=1) == 0
    return X, generator.normal(size=count)


def check_calls(network, X, y):
    model, leaves, count = network.model(), network.leaves, len(X)
    loss = jit(lambda x, y: squared_error(model(x), y))

    def check(result, rows, seeds):
        losses, gradient = network.expected(X[rows], y[rows], seeds)
        leaves.zero_grad()
        result.backward()
        network.close(result.data, seeds @ losses)
        network.close(leaves.grad, gradient)

    seeds = np.linspace(1, 2, count)
    check(loss(X[0], y[0]), [0], np.ones(1))
    check(loss.mean(X, y), slice(None), np.full(count, 1 / count))
    mapped = loss.map(X, y)
    network.close(floats(mapped), network.expected(X, y, seeds)[0])
    check(dot(mapped[::2], seeds[::2]), slice(None, None, 2), seeds[::2])


def check_training(network, X, y, batch_size):
    weights, velocity, losses = network.leaves.data.astype(float), 0.0, []
    lr = 0.1 / network.shapes[-1][0]
    for start in range(0, len(X), batch_size):
        rows = slice(start, start + batch_size)
        count = len(X[rows])
        found, gradient = network.expected(X[rows], y[rows], np.full(count, 1 / count), weights)
        velocity = 0.5 * velocity + gradient
        weights = weights - lr * velocity
        losses += list(found)
    optimizer = nn.SGD(network.leaves, lr=lr, momentum=0.5)
    options = {"shuffle": False, "progress": False}
    history = nn.fit(network.model(), X, y, squared_error, optimizer, 1, batch_size, **options)
    network.close(history.loss[0], np.mean(losses))
    network.close(network.leaves.data, weights)


# The sizes of the layers, the rows, a batch, the share of nonzeros, the type, threads, processor.
CASES = [
    ((1, 9, 1), 3, 2, 1.0, "float64", 1, "host"),
    ((17, 3, 5), 21, 9, 1.0, "float32", 1, "host"),
    ((33, 17, 15), 530, 300, 0.1, "float64", 2, "host"),
    ((784, 40, 10), 150, 64, 0.15, "float32", 2, "host"),
    ((401, 67, 3), 300, 290, 0.05, "float64", 3, "host"),
    ((70, 256, 33), 100, 47, 1.0, "float32", 3, "host"),
    ((530, 47, 7), 130, 60, 0.1, "float32", 3, "avx2"),
    ((19, 6, 13), 280, 270, 0.2, "float64", 1, "avx2"),
    ((300, 35, 2), 45, 20, 0.1, "float64", 2, "x86-64"),
    ((23, 9, 5), 40, 17, 0.2, "float32", 1, "x86-64"),
]


def random_case(seed):
    choose = random.Random(seed)
    widths = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 65, 100, 129, 256]
    sizes = (
        choose.choice([*widths, 300, 513, 784]),
        *choose.choices(widths, k=choose.randint(1, 3)),
    )
    count = choose.choice([1, 2, 3, 5, 9, 12, 17, 33, 64, 100, 257, 600])
    batch_size = max(choose.choice([1, 2, 5, 12, 20, 32, 64, 100, 300]), count // 6)
    options = [0.02, 0.2, 0.4, 1.0], list(TOLERANCE), [1, 2, 3, 5], ["host", "avx2", "x86-64"]
    return sizes, count, batch_size, *map(choose.choice, options)


@pytest.mark.parametrize(
    ("sizes", "count", "batch_size", "density", "dtype", "threads", "processor"),
    CASES + [random_case(seed) for seed in range(int(os.environ.get("GRADWALK_FUZZ", 0)))],
    indirect=["threads", "processor"],
    ids=str,
)
def test_a_call_map_mean_and_fit_agree_with_numpy(
    sizes, count, batch_size, density, dtype, threads, processor
):
    network, (X, y) = Network(sizes, dtype), data(count, sizes[0], density)
    check_calls(network, X, y)
    check_training(network, X, y, batch_size)


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_one_compiled_function_follows_data_that_turns_dense_and_sparse_again(threads):
    network = Network((200, 40), "float64")
    X = np.concatenate([data(64, 200, density)[0] for density in (0.05, 1, 0.05, 0.36, 0)])
    X[1] = X[70]  # a dense row among sparse ones
    y = np.cos(np.arange(len(X)))
    check_calls(network, X, y)
    check_training(network, X, y, 64)


@pytest.mark.parametrize("sizes", [(40, 24), (700, 300, 5)])
def test_the_first_rows_decide_whether_zeros_are_skipped_and_no_digit_of_a_result(sizes):
    network, found = Network(sizes, "float64"), []
    model, (X, y) = network.model(), data(200, sizes[0], 0.3)
    for first, skips in ((X, True), (X + 1, False)):
        loss = jit(lambda x, y: squared_error(model(x), y))
        loss.mean(first, y)
        assert ("sparse=" in loss.explain(form=True)) == skips
        network.leaves.zero_grad()
        (result := loss.mean(X, y)).backward()
        found.append([result.data, *network.leaves.grad])
    assert found[0] == found[1]


@pytest.mark.parametrize("width", [2**16 + 5])
@pytest.mark.parametrize("threads", [1], indirect=True)
@pytest.mark.parametrize("processor", ["avx2"], indirect=True)
def test_the_last_of_very_many_inputs_count(width, threads, processor):
    generator, X = np.random.default_rng(0), np.zeros((8, width))
    numbers, X[:, -9:] = generator.normal(size=(8, width)), generator.normal(size=(8, 9))
    fast = jit(lambda x: [dot(row, x) for row in numbers])
    np.testing.assert_allclose(fast.map(X), X @ numbers.T, rtol=1e-12)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("threads", [1, 3], indirect=True)
def test_skipping_zeros_hides_no_nan_or_inf(dtype, threads):
    network = Network((300, 35), dtype)
    (W,), leaves, (X, y) = network.layers, network.leaves, data(64, 300, 0.05)
    X[:, [0, 150, 299]] = 0
    layer = jit(lambda x, scale: [dot(row, x) * scale for row in W])

    def same(actual, expected):
        assert not np.isfinite(expected).all()
        np.testing.assert_allclose(actual, expected, atol=100 * TOLERANCE[dtype], equal_nan=True)

    with np.errstate(invalid="ignore"):
        for bad, row, column in [(np.nan, 0, 0), (np.inf, 34, 299), (-np.inf, 17, 150)]:
            old, W[row][column].data = W[row][column].data, bad
            products = (X[:, None, :] * leaves.data.reshape(35, 300)).sum(axis=2)
            same(floats(layer.map(X, y)), products * y[:, None])
            W[row][column].data = old

            scales = np.where(np.arange(64) == 63 - row, bad, y)
            leaves.zero_grad()
            layer.mean(X, scales)[row].backward()
            gradient = np.zeros((35, 300))
            gradient[row] = (X * scales[:, None]).mean(axis=0)
            same(leaves.grad, gradient.ravel())

            spoilt = X.copy()
            spoilt[63 - row, column] = bad
            products = (spoilt[:, None, :] * leaves.data.reshape(35, 300)).sum(axis=2)
            same(floats(layer.map(spoilt, y)), products * y[:, None])


def test_fit_reports_an_infinite_gradient_that_meets_only_zeros():
    network, (X, y) = Network((64, 40), "float64"), data(32, 64, 0.05)
    X[5], before, model = 0, network.leaves.data, network.model()

    def length(outputs, y):
        return sum(out * out for out in outputs) ** 0.5

    with pytest.raises(FloatingPointError, match="a gradient or a weight"):
        nn.fit(model, X, y, length, nn.SGD(network.leaves), 1, 32, progress=False)
    assert (network.leaves.data == before).all()


def test_fit_reports_an_infinite_weight_that_meets_only_zeros_even_if_the_rule_would_mend_it():
    class Clipped(nn.Optimizer):
        def update(self, weight, gradient, lr, step):
            return minimum(weight - lr * gradient, 1)

    network, (X, y) = Network((64, 40), "float64"), data(32, 64, 0.05)
    assert np.isfinite(nn.predict(network.model(), X)).all()
    X[:, 3], network.layers[0][0][3].data = 0, np.inf
    with pytest.raises(FloatingPointError, match="a weight was NaN or inf"):
        nn.fit(network.model(), X, y, squared_error, Clipped(network.leaves, 0.1), progress=False)


def test_a_product_in_a_branch_not_taken_sends_nothing_back_from_sparse_rows():
    network, (X, y) = Network((64, 40), "float64"), data(300, 64, 0.05)
    model, used = network.model(), y > 0
    spoilt = np.where(used[:, None] | (X == 0), X, np.nan)
    jit(lambda x, y: where(y > 0, squared_error(model(x), y), 0)).mean(spoilt, y).backward()
    network.close(network.leaves.grad, network.expected(X, y, used / len(X))[1])


def test_fit_moves_neither_factor_of_a_product_before_both_have_their_gradients():
    generator = np.random.default_rng(0)
    a, b, x = (generator.normal(size=(32, 32)) / 6 for _ in range(3))
    A, B = values(a), values(b)

    def loss(x, y):
        return y * dot([dot(row, column) for row in A for column in B.T], x)

    optimizer = nn.SGD([A, B], lr=0.5)
    nn.fit(list, x.reshape(1, -1), [1.0], loss, optimizer, 1, progress=False)
    np.testing.assert_allclose(floats(A), a - 0.5 * x @ b.T, atol=1e-13)
    np.testing.assert_allclose(floats(B), b - 0.5 * a.T @ x, atol=1e-13)
