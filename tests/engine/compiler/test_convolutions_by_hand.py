"""However a convolution is spelled, it is one product, and gives what plain Python does."""

import itertools
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from engine import grad, jit
from engine.compiler import pipeline
from engine.compiler.ir.form import walk
from engine.compiler.ir.products import Product

OUT, IN, K, N = 6, 3, 3, 8


def padded(x):
    return np.pad(x, ((0, 0), (1, 1), (1, 1)))


def checking_each_term(w, x):
    y = np.zeros((OUT, N, N), dtype=object)
    for o in range(OUT):
        for i in range(N):
            for j in range(N):
                for c in range(IN):
                    for a in range(K):
                        for b in range(K):
                            if 0 <= i + a - 1 < N and 0 <= j + b - 1 < N:
                                y[o, i, j] += w[o, c, a, b] * x[c, i + a - 1, j + b - 1]
    return y


def skipping_rows(w, x):
    y = np.zeros((OUT, N, N), dtype=object)
    for i in range(N):
        for j in range(N):
            for a in range(K):
                if (row := i + a - 1) < 0 or row >= N:
                    continue
                for b in range(K):
                    if (column := j + b - 1) < 0 or column > N - 1:
                        continue
                    for o in range(OUT):
                        for c in range(IN):
                            y[o, i, j] += x[c, row, column] * w[o, c, a, b]
    return y


def reading_zeros(w, x):
    def at(c, i, j):
        return x[c, i, j] if 0 <= i < N and 0 <= j < N else 0.0

    def pixel(o, i, j):
        return sum(
            w[o, c, a, b] * at(c, i + a - 1, j + b - 1)
            for c in range(IN)
            for a in range(K)
            for b in range(K)
        )

    return np.array([[[pixel(o, i, j) for j in range(N)] for i in range(N)] for o in range(OUT)])


def adding_shifts(w, x):
    x, y = padded(x), 0
    for a in range(K):
        for b in range(K):
            y = y + np.einsum("oc,chw->ohw", w[:, :, a, b], x[:, a : a + N, b : b + N])
    return y


def adding_flat_shifts(w, x):
    x, y = padded(x), np.zeros((OUT, N * N), dtype=object)
    for a in range(K):
        for b in range(K):
            y += w[:, :, a, b] @ x[:, a : a + N, b : b + N].reshape(IN, -1)
    return y.reshape(OUT, N, N)


def stacking_shifts(w, x):
    x = padded(x)
    columns = np.stack([x[:, a : a + N, b : b + N] for a in range(K) for b in range(K)], axis=1)
    return (w.reshape(OUT, -1) @ columns.reshape(-1, N * N)).reshape(OUT, N, N)


def filling_columns(w, x):
    x, columns = padded(x), np.zeros((IN, K, K, N, N), dtype=object)
    for a in range(K):
        for b in range(K):
            columns[:, a, b] = x[:, a : a + N, b : b + N]
    return (w.reshape(OUT, -1) @ columns.reshape(-1, N * N)).reshape(OUT, N, N)


def listing_patches(w, x):
    x = padded(x)
    rows = np.array([x[:, i : i + K, j : j + K].ravel() for i in range(N) for j in range(N)])
    return (rows @ w.reshape(OUT, -1).T).T.reshape(OUT, N, N)


def reshaping_a_view(w, x):
    rows = sliding_window_view(padded(x), (K, K), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    return (rows.reshape(N * N, -1) @ w.reshape(OUT, -1).T).T.reshape(OUT, N, N)


SPELLINGS = [
    checking_each_term, skipping_rows, reading_zeros, adding_shifts, adding_flat_shifts,
    stacking_shifts, filling_columns, listing_patches, reshaping_a_view,
]  # fmt: skip


@pytest.fixture
def products():
    """The lengths of the axes of each product that the compiler makes."""
    found = []

    def note(name, program):
        if name == "distribute":
            nests = [it for it in walk(program.body) if isinstance(it, Product)]
            found.extend(sorted(count.high for _, count in it.axes) for it in nests)

    pipeline.observers.append(note)
    return found


@pytest.mark.parametrize("convolve", SPELLINGS)
def test_each_spelling_is_one_product_each_way(convolve, products):
    rng = np.random.default_rng(0)
    w, x, seeds = (rng.normal(size=s) for s in ((OUT, IN, K, K), (IN, N, N), (OUT, N, N)))
    windows = sliding_window_view(padded(x), (K, K), axis=(1, 2))
    np.testing.assert_allclose(jit(convolve)(w, x), np.einsum("ocab,cijab->oij", w, windows))

    by_w, by_x = jit(grad(lambda w, x: np.sum(convolve(w, x) * seeds), argnums=(0, 1)))(w, x)
    np.testing.assert_allclose(by_w, np.einsum("oij,cijab->ocab", seeds, windows))
    spread = sliding_window_view(padded(seeds), (K, K), axis=(1, 2))
    np.testing.assert_allclose(by_x, np.einsum("ocab,oijab->cij", w[:, :, ::-1, ::-1], spread))
    assert products == [sorted([OUT, IN, K, K, N, N])] * 3


def test_an_infinite_weight_stays_out_of_the_terms_that_are_left_out():
    w, x = np.ones((OUT, IN, K, K)), np.ones((IN, N, N))
    w[0, 0, 0, 0] = np.inf
    expected = checking_each_term(w, x).astype(float)
    assert np.isfinite(expected[0, 0]).all()
    np.testing.assert_array_equal(jit(checking_each_term)(w, x), expected)


@pytest.mark.parametrize("seed", range(40))
def test_any_test_of_an_index_means_what_it_does_in_python(seed):
    """Only some of these bounds are the array's. Others cut it short, wrap round, or overrun."""
    choose = random.Random(seed).choice
    shift, stride, other = choose([0, 1, 3]), choose([1, 1, 2]), choose([0.0, 0.0, 1.0])
    low, high = choose([0, 0, 0, -1, 1]), 12 + choose([0, 0, 0, -1, 1])
    way = choose(["add", "read", "count", "set", "else"])

    def f(w, x):
        y = np.zeros(12, dtype=object)
        for i in range(12):
            for k in range(9):
                inside = low <= (at := stride * i + k - shift) < high
                if way == "read":
                    y[i] += w[k] * (x[at] if inside else other)
                elif inside:
                    term = w[k] * x[at] + 1 if way == "count" else w[k] * x[at]
                    y[i] = term if way == "set" else y[i] + term
                elif way == "else":
                    y[i] += other
        return np.sum(y * y)

    rng = np.random.default_rng(seed)
    w, x = rng.normal(size=9), rng.normal(size=12)
    slopes = grad(f, argnums=(0, 1))
    if high > 12:
        with pytest.raises(IndexError):
            jit(slopes)(w, x)
    else:
        np.testing.assert_allclose(np.hstack(jit(slopes)(w, x)), np.hstack(slopes(w, x)))


@pytest.mark.parametrize("seed", range(30))
def test_sums_of_shifts_in_any_order_mean_what_they_do_in_numpy(seed):
    """Some sums are read on the way, some windows repeat, and some of the input is overwritten."""
    chance = random.Random(seed)
    shifts = list(itertools.product(range(K), repeat=2))
    shifts = chance.choice([shifts, shifts[::-1], chance.choices(shifts, k=7)])
    reads, writes, is_flat = chance.randrange(12), chance.randrange(12), chance.random() < 0.5

    def f(w, x):
        x, y, seen = padded(x), np.ones((OUT, N, N)), 0
        for k, (a, b) in enumerate(shifts):
            window = x[:, a : a + N, b : b + N]
            term = np.tensordot(w[:, :, a, b], window.reshape(IN, -1) if is_flat else window, 1)
            if k == writes:
                x[:, 2] = 0.5
            before, y = y, y + term.reshape(OUT, N, N)
            if k == reads:
                seen = np.sum(before * before)
        return y + seen

    rng = np.random.default_rng(seed)
    w, x = rng.normal(size=(OUT, IN, K, K)), rng.normal(size=(IN, N, N))
    np.testing.assert_allclose(jit(f)(w, x), f(w, x))
    direction, h = rng.normal(size=x.shape), 1e-6
    slope = (np.sum(f(w, x + h * direction)) - np.sum(f(w, x - h * direction))) / (2 * h)
    found = jit(grad(lambda x: np.sum(f(w, x))))(x)
    assert np.sum(found * direction) == pytest.approx(slope, rel=1e-5)
