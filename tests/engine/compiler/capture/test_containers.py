"""Rows, masks, lists and strings mean under `jit` what they mean in Python, in kept loops."""

import itertools
import math
import statistics

import numpy as np
import pytest

from engine import TraceError, Value, floats, grad, jit, value_and_grad

RNG = np.random.default_rng(0)
POINT, SERIES, SQUARE = RNG.uniform(0.5, 1.5, 4), RNG.normal(size=30), RNG.normal(size=(12, 12))
GAMES = [("abcd"[k % 4], "abcd"[k * k % 3], k % 5 > 1) for k in range(30)]
GAPPY = [None if k % 4 == 0 else x for k, x in enumerate(SERIES.tolist())]


def stores_through_a_row(p):
    A, L = SQUARE @ SQUARE.T + p[0] * np.eye(12), np.zeros((12, 12))
    for i in range(12):
        for j in range(i + 1):
            rest = A[i][j] - sum(L[i][k] * L[j][k] for k in range(j))
            L[i][j] = math.sqrt(rest) if i == j else rest / L[j][j]
    return np.log(np.diag(L)).sum()


def changes_each_row(p):
    A = SQUARE.copy()
    for row in A:
        row *= p[0]
    return (A**2).sum()


def reads_a_row_after_a_store(p):
    A = np.ones((3, 2))
    row = A[int(p[0] > 0)]
    A[1, 0] = 5.0
    return row[0] * p[1]


def pivots(p):
    A = SQUARE + p[0] * np.eye(12)
    for k in range(12):
        best = k + np.argmax(np.abs(A[k:, k]))
        A[[k, best]] = A[[best, k]]
        for i in range(k + 1, 12):
            A[i, k:] -= A[i, k] / A[k, k] * A[k, k:]
    return np.log(np.abs(np.diag(A))).sum()


def selects(p):
    x = SERIES * p[0] - p[1] + 1
    some, rows = x[x > 0], (SQUARE * p[2])[x[:12] > 0, 1:]
    x[:] = 1
    spread = np.sqrt(some).sum() + some.mean() + np.std(some) + some.max() + len(some) + some[-1]
    return spread + sum(v * v for v in some) + ((rows - SERIES[:11]) ** 2).mean(axis=0)[3]


def makes_longer_arrays(p):
    total = 0.0
    for n in range(1, 30):
        weights = np.ones(n)
        weights[0] = p[0]
        total += (weights * np.arange(n, 2 * n) * SERIES[:n]).sum()
    return total


def shrinks(p):
    prices, again = np.maximum(SERIES * p[0], 0), list(SERIES * p[2])
    for n in range(29, 0, -1):
        prices = 0.4 * p[1] * prices[1:] + 0.5 * prices[:-1]
        again = [max(again[j], 0.5 * p[3] * again[j + 1]) for j in range(n)]
    return prices[0] + again[0]


def grows(p):
    path, table, items = np.array([p[0]]), np.empty((0, 2)), [p[1]]
    for x in SERIES:
        path = np.append(path, 0.9 * path[-1] + x * path.mean())
        table = np.vstack([table, p[2:] * x])
        items = items + [math.tanh(sum(items))]  # noqa: RUF005
    return path @ path + (table**2).sum() + items[10] + len(items)


def edits_a_list(p):
    items = [x * p[0] for x in SERIES]
    for k in range(20):
        items.insert(k % 5, items.pop(3) * p[1])
        del items[0]
        items.append(items[2] + k)
    items.remove(max(items))
    return items[1] + items[-1] + items.index(min(items)) + len(items)


def aligns(p):
    a, b = "gattacagatta", "tagcatacatg"
    cost = [[p[0] * (i + j) for j in range(len(b) + 1)] for i in range(len(a) + 1)]
    for i, letter in enumerate(a):
        for j in range(len(b)):
            swap = cost[i][j] + (p[1] if letter != b[j] else 0)
            cost[i + 1][j + 1] = min(swap, cost[i][j + 1] + p[2], cost[i + 1][j] + p[2])
    return cost[-1][-1]


def looks_names_up(p):
    skill, loss = dict(zip("abcd", p, strict=True)), 0.0
    for home, away, won in GAMES:
        lead = skill[home] - skill.get(away) + (0.1 if home.upper() in ("A", "B") else 0)
        loss += math.log1p(math.exp(-lead if won else lead)) * (ord(home) - 96 + len(away))
    return loss


def skips_gaps(p):
    level = 0.0
    for x in GAPPY:
        if x is not None:
            level += 0.1 * p[0] * (x - level)
    return level


def matches(p):
    total = 0.0
    for k in range(30):
        match k % 4:
            case 0 | 3:
                total += p[0]
            case 1 if total > 2:
                continue
            case _:
                total *= 0.5 * p[1]
    return total


def accumulates(p):
    smoothed = itertools.accumulate(SERIES, lambda old, x: 0.5 * p[0] * old + x)
    return max(smoothed) + statistics.fmean(x * p[1] for x in SERIES)


@pytest.mark.parametrize(
    "f",
    [
        *(stores_through_a_row, changes_each_row, reads_a_row_after_a_store, pivots, selects),
        *(makes_longer_arrays, edits_a_list, aligns, looks_names_up, skips_gaps, matches),
        *(accumulates, shrinks, grows),
    ],
)
def test_it_has_its_plain_value_and_slope_with_no_loop_unrolled(f):
    fast, step = jit(value_and_grad(f)), 1e-6 * np.array([1, -2, 3, 0.5])
    for p in (POINT, 1.2 * POINT):
        y, slopes = fast(p)
        assert y == pytest.approx(f(p))
        assert slopes @ step == pytest.approx((f(p + step) - f(p - step)) / 2, rel=1e-5)
    assert "unrolled" not in fast.explain()


def test_a_store_through_a_row_reaches_an_array_from_outside():
    counts = np.zeros((20, 2))

    @jit
    def count(k):
        counts[k][1] += 1

    for k in (3, 3, 7):
        count(k)
    assert (counts[3, 1], counts[7, 1], counts.sum()) == (2, 1, 3)


def test_a_selection_is_not_returned():
    with pytest.raises(TraceError, match="depends on the data"):
        jit(lambda x: x[x > 0])(SERIES)


def test_a_short_comprehension_with_a_long_pass_keeps_each_item_once():
    def long(x):
        for f in [math.sin, math.cos] * 3:
            for g in [math.tanh, math.atan] * 3:
                x = f(x) + 0.1 * g(x) * x - 0.01 * x * x
        return x

    def f(xs):
        return [long(xs[i]) for i in range(3)]

    assert jit(f)([0.1, 0.2, 0.3]) == pytest.approx(f([0.1, 0.2, 0.3]))


@pytest.mark.parametrize(
    "part",
    [
        *(lambda M: M.ravel(), lambda M: M.T.ravel(), lambda M: M[:, :1].ravel()),
        *(lambda M: M.T.reshape(-1), lambda M: M[:, :6].reshape(12, 2, 3), lambda M: M.ravel("F")),
        *(lambda M: np.ascontiguousarray(M.T), lambda M: np.take(M, 0, axis=0)),
        lambda M: np.einsum("ii->i", M),
    ],
)
def test_a_part_is_a_view_or_a_copy_as_in_numpy(part):
    def f(M):
        M = M * 1
        some = part(M)
        M *= 2
        some += 1
        return some.sum(), M.sum()

    assert jit(f)(SQUARE) == pytest.approx(f(SQUARE))


def rest_of_an_iterator(x):
    items = iter(x)
    for item in items:
        if item > 0:
            break
    return sum(items)


def set_in_a_branch(x):
    seen = set()
    if x[0] > 9:
        seen.add("large")
    return len(seen)


@pytest.mark.parametrize("f", [rest_of_an_iterator, set_in_a_branch])
def test_what_a_traced_branch_leaves_uncertain_is_refused(f):
    with pytest.raises(TraceError, match="traced"):
        jit(f)(SERIES)


def test_the_items_of_a_long_list_keep_their_identity_label_and_type():
    weights = [Value(k, label="w" if k % 3 else "b") for k in range(12)]
    frozen, mixed = {weights[1]}, [*range(11), 2.5]

    def pairs(rows):
        return sum(a[0] * b[0] for a in rows for b in rows if a is not b)

    for f in (
        lambda x: sum(a * b * x for a in weights for b in weights if a is not b),
        lambda x: sum(w * x for w in weights if w is not weights[2] and w not in frozen),
        lambda x: sum(w * x for w in weights if w.label == "w"),
        lambda x: sum(n * x for n in mixed if isinstance(n, int)),
        lambda x: pairs([np.array([x + k]) for k in range(12)]),
    ):
        assert floats(jit(f)(2.0)) == floats(f(2.0))
    fast, rows = jit(pairs), SQUARE.tolist()
    assert fast(rows) == pytest.approx(pairs(rows))
    assert "unrolled" not in fast.explain()


def test_a_factorial_or_a_power_of_two_may_be_huge():
    def f(x):
        total, factorial = 0.0, 1
        for n in range(1, 80):
            factorial *= n
            total += x**n / factorial + x / 2**n
        return total

    assert jit(f)(1.5) == pytest.approx(f(1.5))


def key_in_a_branch(x):
    found = {}
    if x[0] > 9:
        found["large"] = 1
    return len(found)


def test_a_key_that_only_one_side_adds_is_refused():
    with pytest.raises(TraceError, match="something or nothing"):
        jit(key_in_a_branch)(SERIES)


def test_a_long_list_can_be_joined_to_anything():
    def f(xs):
        return [*xs, "end"], [None, *xs], xs + [(1.0, 2.0)], [0.5, *xs, *xs[:2], *range(2)]  # noqa: RUF005

    assert jit(f)(SERIES.tolist()) == f(SERIES.tolist())


PANDAS = {
    "columns": lambda table, p: np.sum((table["b"] - p[0] * table.a - p[1]) ** 2),
    "aligned by label": lambda table, p: ((table.a * p[0] - p[1] * table.b[::-1]) ** 2).sum(),
    "matrix": lambda table, p: (np.exp(table @ p)).sum(),
    "by column": lambda table, p: ((table * p) ** 2).sum().sum(),
}


@pytest.mark.parametrize("name", PANDAS)
def test_a_captured_table_computes_as_pandas_would(name):
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2, 3], "b": [2.0, 1, 0.5]})
    slopes, p = grad(lambda p: PANDAS[name](table, p)), np.array([0.3, -0.2])
    np.testing.assert_allclose(jit(slopes)(p), slopes(p))


def test_a_captured_table_with_missing_values_is_refused():
    column = pytest.importorskip("pandas").Series([1.0, None])
    with pytest.raises(TraceError, match="dropna"):
        jit(lambda p: (column * p).sum())(2.0)
    column = column.dropna()
    assert jit(lambda p: (column * p).sum())(2.0) == 2


def test_numpy_finds_traced_numbers_in_deep_lists_and_whole_exponents():
    assert jit(lambda v: np.max(v))([[[1.0, 2]], [[4.0, 3]]]) == 4
    assert jit(lambda v: v ** np.arange(4))(3).tolist() == [1, 3, 9, 27]


def test_a_function_of_scipy_that_wants_floats_is_named():
    linalg = pytest.importorskip("scipy.linalg")
    with pytest.raises(TraceError, match=r"scipy\.linalg\.schur"):
        jit(lambda a: linalg.schur(a)[0])(np.eye(3))
