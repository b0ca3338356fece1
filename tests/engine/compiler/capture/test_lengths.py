"""Slices, masks, lists and dicts whose lengths or keys are traced."""

import itertools
from collections import defaultdict, deque
from enum import IntEnum

import numpy as np
import pandas as pd
import pytest
from scipy import special

from engine import TraceError, jit, value_and_grad

from .samples import POINTS, K, M, X, Y

PROGRAMS = []


def case(f):
    PROGRAMS.append(f)
    return f


class Mode(IntEnum):
    OFF = 0
    ON = 2


RATE = {0: 0.1, 1: 0.5, 2: 0.7}
CURVES = [np.sin, np.cos, lambda x: x * x]


@case
def the_last_ten(p):
    h = []
    s = 0
    for x in X[:30]:
        h.append(x * p[0])
        s += sum(h[-10:]) ** 2
    return s


@case
def slices_of_slices(p):
    y = X[:30] * p[0]
    return sum(y[:i][-10:].sum() ** 2 + y[:i][:-4].sum() for i in range(30))


@case
def more_than_there_are(p):
    y = X[:12] * p[0]
    return sum(y[-k:].sum() ** 2 for k in range(1, 30))


@case
def a_binomial_tree(p):
    V = X[:61] * p[0]
    for i in range(59, -1, -1):
        S = p[1] ** np.arange(i + 1) * p[2] ** np.arange(i, -1, -1)
        V = np.maximum((V[1:] + V[:-1]) / 2, p[2] - S)
    return V[0]


@case
def a_list_that_starts_with_integers(p):
    t = 0
    ts = []
    y = 1
    ys = []
    while t < 3:
        ts.append(t)
        ys.append(y)
        t += p[0] * 0.1
        y = y * (1 - 0.1 * p[1])
    return sum(ts) + ys[-1]


@case
def a_dict_by_traced_keys(p):
    return sum(RATE[k % 3] * p[0] + RATE.get(k, 2.0) * p[1] for k in K) + RATE[int(p[2] * 2)]


@case
def positions_of_a_mask(p):
    y = X * p[0] + p[1]
    i = np.where(y > 2)[0]
    return y[i].sum() + y[np.where(y < 0)].sum()


@case
def products_of_the_rows_that_a_mask_picks(p):
    rows, chosen = M[:20] * p[:3], X[:20] * p[3] > 0
    shares = special.softmax(rows[chosen] @ p[3:])
    pooled = shares @ rows[chosen] + np.dot(shares, rows[chosen] ** 2)
    gram = rows[chosen].T @ rows[chosen] + np.einsum("ti,tj->ij", rows[chosen], M[:20][chosen])
    return pooled @ gram @ p[:3]


@case
def rows_joined_and_reshaped(p):
    rows, n = M[:20] * p[:3], np.count_nonzero(X[:20] * p[3] > 0)
    joined = np.concatenate([rows[:n], np.sin(rows[-n:])], axis=1)
    cubes = joined.reshape(len(joined), 2, -1)
    flat = joined[:, ::-1].ravel()
    return (cubes[:, 1] @ p[3:]).sum() + flat[7] * flat[-2] + (flat.reshape(-1, 2) ** 2)[:, 1].sum()


@case
def rows_of_a_while_loop_flattened(p):
    rows = [p[:3]]
    while rows[-1][0] < 20:
        rows.append(rows[-1] * (1 + p[3:]))
    flat = np.array(rows).ravel()
    return flat @ np.sin(flat) + flat[4]


@case
def a_first_crossing(p):
    y = np.cumsum(np.abs(X) * p[0])
    i = np.nonzero(y > 10)[0][0]
    j = np.argmax(y > 20)
    return y[i] + y[j] + y[:j].sum()


@case
def adaptive_steps_interpolated(p):

    def f(t, y):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], -p[2] * y[1] + p[3] * y[0] * y[1]])

    t, y, h = (0.0, np.array([1.0, 0.5]), 0.1)
    ts, ys = ([t], [y])
    while t < 3:
        h = min(h, 3 - t)
        k1 = f(t, y)
        k2 = f(t + h, y + h * k1)
        err = np.linalg.norm(h * (k2 - k1) / 2)
        if err < 0.001:
            t += h
            y = y + h * (k1 + k2) / 2
            ts.append(t)
            ys.append(y)
        h *= min(2, max(0.2, 0.9 * (0.001 / (err + 1e-16)) ** 0.5))
    ys = np.array(ys)
    return np.trapezoid(ys[:, 0], ts) + np.interp(1.5, ts, ys[:, 1])


@case
def a_thermostat(p):
    m = Mode.OFF
    t = p[0]
    s = 0.0
    for _k in range(100):
        if t < 0.5:
            m = Mode.ON
        elif t > 0.8:
            m = Mode.OFF
        t += 0.03 * m.value * p[1] - 0.02
        s += t
    return s


@case
def a_queue(p):
    free = [0.0, 0.0, 0.0]
    t = w = 0
    for a, s in zip(abs(X), abs(Y), strict=False):
        t += a * p[0]
        k = free.index(min(free))
        st = max(t, free[k])
        w += st - t
        free[k] = st + 3 * s * p[1]
    return w


@case
def finite_elements(p):
    n = 20
    x = np.linspace(0, 1, n + 1) ** p[0]
    Kk = np.zeros((n + 1, n + 1))
    F = np.zeros(n + 1)
    for e in range(n):
        idx = [e, e + 1]
        h = x[e + 1] - x[e]
        Kk[np.ix_(idx, idx)] += p[1] / h * np.array([[1, -1], [-1, 1]])
        F[idx] += h / 2
    free = np.setdiff1d(np.arange(n + 1), [0, n])
    u = np.zeros(n + 1)
    u[free] = np.linalg.solve(Kk[np.ix_(free, free)], F[free])
    return F @ u


@case
def stores_through_a_mask(p):
    y = X * p[0]
    y[y < 0] = np.expm1(y[y < 0])
    y[y > 1] += np.cumsum(y[y > 1])
    return y @ Y + CURVES[int(p[1] * 2)](p[2]) + special.logsumexp(y[y > 0])


@case
def fills_a_window_and_a_dict(p):
    window, totals = deque(maxlen=6), defaultdict(float)
    for x in X:
        window.append(x * p[0])
        totals["largest"] += max(window)
    return totals["largest"]


@case
def masks_on_any_axis(p):
    x = M[:20] * p[:3]
    m = x[:, 0] > 0
    y = x[m]
    x[m, 1] = 0
    x[m] = x[m][:, ::-1]
    x[x[:, 2] < 0] = [1, 2, 3]
    z = x[:, x[0] > 0]
    return (y - y.mean(0)).var() + x.sum() + z.sum()


@case
def stores_by_a_mask_and_a_column(p):
    x = M[:20] * p[:3]
    m = x[:, 0] > 0
    x[m, 1] = 0
    x[m, 2] *= -1
    x[m] = x[m][:, ::-1]
    return (x * M[20:40]).sum()


@case
def a_selection_changed_in_place(p):
    x = X[:20] * p[0]
    y = x[x > 0]
    x[:] = 1
    y2 = y
    y2 += 1
    return y.sum()


@case
def groups_by_offsets(p):
    ptr = np.concatenate([[0], np.cumsum(K[:30])])
    y = X * p[0]
    return sum(
        y[ptr[i] : ptr[i + 1]].sum() ** 2 + special.logsumexp(np.append(y[ptr[i] : ptr[i + 1]], 0))
        for i in range(30)
    )


@case
def selects_from_a_selection(p):
    y = X * p[0]
    y = y[y > 0]
    return y[y < 1].sum()


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_keeps_its_loops_its_value_and_its_slopes(f):
    fast = jit(value_and_grad(f))
    for p in POINTS:
        y, slopes = fast(p)
        differences = [(f(p + h) - f(p - h)) / 2e-7 for h in 1e-7 * np.eye(6)]
        assert y == pytest.approx(f(p), rel=1e-10)
        assert slopes == pytest.approx(differences, rel=1e-5, abs=1e-5)
    assert "unrolled" not in fast.explain()


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_by_traced_ends_are_pythons(step):
    def f(x, n, a, b):
        parts = x[a:b:step], x[:n][a::step], x[:n][:b:step]
        return [sum(v * (k + 1) for k, v in enumerate(part)) for part in parts]

    x, ends = X[:7], [-9, -7, -2, 0, 3, 7, 9]
    rows = np.array(list(itertools.product([0, 3, 7], ends, ends)))
    fast = jit(lambda row: f(x, *row))
    np.testing.assert_allclose(
        [fast(row) for row in rows], [f(x, *row) for row in rows], atol=1e-12
    )


def test_a_key_that_a_dict_lacks_is_a_key_error():
    with pytest.raises(KeyError):
        jit(lambda x: RATE[int(x)])(7.0)


@pytest.mark.parametrize("make", [np.array, list, pd.Series, None])
@pytest.mark.parametrize(
    "key", [lambda m: m, lambda m: (slice(None), m), lambda m: (..., m), lambda m: (None, 0, m)]
)
def test_a_mask_must_be_as_long_as_its_axis(make, key):
    def f(x, length):
        mask = make([True, False, True, False][:length]) if make else x.ravel()[:length] != 1
        y = x.copy()
        y[key(mask)] = 7
        return y, x[key(mask)].sum()

    x, fast = np.arange(9.0).reshape(3, 3), jit(f)
    np.testing.assert_equal(fast(x, 3), f(x, 3))
    for length in (2, 4):
        with pytest.raises(IndexError, match="mask"):
            fast(x, length)


@pytest.mark.parametrize("flag", [True, np.False_])
def test_a_bool_is_a_mask_and_no_position(flag):
    assert jit(lambda x: x[flag].sum())(np.array([1.0, 10])) == 11 * flag


def test_a_pandas_column_picks_entries_by_position():
    groups = pd.Series([2, 0, 2], index=[5, 1, 0])
    y, slopes = jit(value_and_grad(lambda x: x[groups].sum()))(np.array([1.0, 10, 100]))
    assert (y, slopes.tolist()) == (201, [1, 0, 2])


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: np.full(n, x[0]),
        lambda x, n: np.broadcast_to(x, (n, 4)).sum(),
        lambda x, n: np.repeat(x, n).sum(),
        lambda x, n: np.tile(x, n).sum(),
        lambda x, n: np.linspace(x[0], 9, n),
        lambda x, n: np.interp(1.5, x, x[:n]),
        lambda x, n: np.interp(1.5, x[: n + 1], x[: n + 1] ** 2),
        lambda x, n: np.interp(1.5, x[: max(n - 3, 0)], x[: max(n - 3, 0)]),
        lambda x, n: np.bincount((x > 1) * 1, x[: max(n, 1)], 2),
        lambda x, n: np.fromiter((2 * y for y in x), float, count=7 - n),
        lambda x, n: np.digitize(2.5, x * [1, 1, 1, n]),
    ],
)
def test_lengths_and_bins_that_numpy_refuses_are_refused(f):
    x, fast = np.arange(1.0, 5), jit(f)
    np.testing.assert_allclose(fast(x, 4), f(x, 4))
    for run in (f, fast):
        with pytest.raises(ValueError):
            run(x, -1)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a.T @ b,
        lambda a, b: np.tensordot(a, b, (0, 0)),
        lambda a, b: np.hstack([a, b]).sum(axis=0),
        lambda a, b: a.reshape(len(b), 3, 1).sum(axis=0),
    ],
)
def test_each_call_checks_that_two_traced_lengths_agree(f):
    fast = jit(lambda x, ends: f(x[: ends[0]], x[: ends[1]]))
    for n in (0, 1, 4):
        np.testing.assert_allclose(fast(M[:5], np.array([n, n])), f(M[:n], M[:n]))
    for ends in ([2, 3], [3, 1]):
        with pytest.raises(ValueError, match="cannot"):
            fast(M[:5], np.array(ends))


@pytest.mark.parametrize("changes_source", [False, True])
def test_a_change_that_a_reshape_of_traced_rows_would_miss_is_refused(changes_source):
    def f(x):
        rows = x * 2
        flat = rows[: np.count_nonzero(x[:, 0])].reshape(-1)
        (rows if changes_source else flat)[0] = 7
        return flat.sum() + rows.sum()

    with pytest.raises(TraceError, match=r"Work on a \.copy"):
        jit(f)(M[:5])


@pytest.mark.parametrize(
    "window",
    [
        lambda i: slice(max(0, i - 2), i + 3),
        lambda i: slice(np.maximum(i - 2, 0), i + 3),
        lambda i: slice(i - 2 if i > 2 else 0, i + 3),
        lambda i: slice(i - 2, min(i + 3, 7)),
        lambda i: slice(max(0, i - 2), min(7, i + 3)),
    ],
)
def test_a_window_may_be_cut_short_at_either_end(window):
    def f(i):
        x = X[:7].copy()
        x[window(i)] *= 2
        return x, x[window(i)].sum()

    plain = zip(*map(f, range(7)), strict=True)
    for found, wanted in zip(jit(f).map(np.arange(7)), plain, strict=True):
        np.testing.assert_allclose(found, wanted)


def test_a_square_picture_turns_by_a_traced_count():
    def f(x, k):
        return (np.rot90(x, k, axes=(1, 2)) * M[:3]).sum()

    x, turns = M[3:9].reshape(2, 3, 3), np.arange(-1, 6)
    found, slopes = jit(lambda k: value_and_grad(f)(x, k)).map(turns)
    np.testing.assert_allclose(found, [f(x, k) for k in turns])
    np.testing.assert_allclose(slopes[:, 0], [np.rot90(M[:3], -k) for k in turns])
    np.testing.assert_array_equal(jit(np.rot90)(M[:2], 3), np.rot90(M[:2], 3))


def chosen_rows(picks, start):
    total = start()
    for k in range(3):
        if k in picks:
            total = total + M[k]
    return total


def rows_by_group(picks, start):
    totals = [start() for _ in range(3)]
    for k, group in enumerate(picks):
        totals[group] = totals[group] + M[k]
    return totals[2]


@pytest.mark.parametrize(("f", "rows"), [(chosen_rows, [0, 2]), (rows_by_group, [1])])
def test_a_sum_of_arrays_from_0_is_refused_with_advice_that_works(f, rows):
    picks = np.array([0, 2])
    with pytest.raises(TraceError, match=r"from np\.zeros"):
        jit(f)(picks, lambda: 0)
    np.testing.assert_allclose(jit(f)(picks, lambda: np.zeros(3)), M[rows].sum(axis=0))


@pytest.mark.parametrize("view", [lambda x, n: x[:n].reshape(-1), np.rot90])
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_change_that_a_traced_view_of_a_plain_array_would_miss_is_refused(view, is_captured):
    captured = np.ones((3, 3))

    def f(n):
        plain = captured if is_captured else np.ones((3, 3))
        seen = view(plain, n[0])
        plain[0, 0] = 7
        return seen.sum()

    with pytest.raises(TraceError):
        jit(f)(np.array([2]))
    assert captured.sum() == 9


@pytest.mark.parametrize("view", [lambda x: x.reshape(-1), lambda x: x.T, np.ravel, np.flip])
def test_a_change_that_a_view_of_masked_rows_would_miss_is_refused(view):
    def f(x):
        picked = x[x[:, 0] > 0]
        seen = view(picked)
        picked += 1
        return seen.sum()

    with pytest.raises(TraceError, match=r"Work on a \.copy"):
        jit(f)(M[:5])


def test_masked_rows_may_be_changed_after_a_product_or_a_copy_of_them():
    def f(x):
        picked, total = x[x[:, 0] > 0], 0.0
        first = picked.flatten()
        for _ in range(50):
            total += (picked.T @ picked).sum()
            picked *= 0.9
        return total + first.sum()

    assert jit(f)(M[:5]) == pytest.approx(f(M[:5]))
