"""Loops over lists and arrays of different lengths stay loops."""

import numpy as np
import pytest

from engine import TraceError, jit, value_and_grad

RNG = np.random.default_rng(0)
POINTS, DIRECTION = RNG.normal(size=(2, 30, 3))
NEIGHBOURS = [RNG.integers(0, 30, RNG.integers(1, 9)).tolist() for _ in POINTS]
INDICES = [np.array(row[1:], int) for row in NEIGHBOURS]  # of which some are empty
SETS, TUPLES = [set(row[1:]) for row in NEIGHBOURS], [tuple(row[:7]) for row in NEIGHBOURS]
DICTS = [{j: 1 / (k + 1) for k, j in enumerate(row)} for row in NEIGHBOURS]
SERIES = [RNG.normal(size=(len(row) + 1, 3)) for row in NEIGHBOURS]
WORDS = ["".join("abcde"[k % 5] for k in row) for row in NEIGHBOURS]
CODES = {letter: k for k, letter in enumerate("abcde", 1)}


def neighbours(p):
    return sum(p[i] @ sum(p[j] for j in row) ** 2 for i, row in enumerate(NEIGHBOURS))


def prefixes(p):
    return sum(np.sum(sum(p[j] for j in range(i)) ** 2) for i in range(1, len(p)))


def gathered(p):
    return sum(np.sum(p[row].sum(0) ** 2) for row in INDICES)


def autoregression(p):
    return sum(np.mean((s[1:] - s[:-1] @ p[:3]) ** 2) + s[-1] @ p[3] for s in SERIES)


def recurrent(p):
    total = 0
    for s, row in zip(SERIES, NEIGHBOURS, strict=True):
        h = np.zeros(3)
        for x in s:
            h = np.tanh(p[:3] @ h + x)
        total += h @ p[row[0]]
    return total


def bigrams(p):
    total = 0
    for word in WORDS:
        codes = [0] + [CODES[letter] for letter in list(word)] + [0]
        total += sum(p[a] @ p[b] for a, b in zip(codes, codes[1:], strict=False))  # noqa: RUF007
    return total


def graphs(p):
    pairs = sum(p[i] @ p[j] * len(row) for i, row in enumerate(SETS) for j in row)
    pairs += sum(p[row[0], 1] * p[j, 0] for row in TUPLES if isinstance(row, tuple) for j in row)
    return pairs + sum(w * p[i, 0] * p[j, 2] for i, row in enumerate(DICTS) for j, w in row.items())


def left_out(p):
    return sum(np.sum(np.delete(p, i - 9, axis=0) ** 2 * p[1:] * p[i]) for i in range(len(p)))


def check(f):
    fast = jit(value_and_grad(f))
    y, slopes = fast(POINTS)
    rise = f(POINTS + 1e-6 * DIRECTION) - f(POINTS - 1e-6 * DIRECTION)
    assert y == pytest.approx(f(POINTS), rel=1e-12)
    assert np.sum(slopes * DIRECTION) == pytest.approx(rise / 2e-6, rel=1e-6)
    return fast


@pytest.mark.parametrize(
    "f", [neighbours, prefixes, gathered, autoregression, recurrent, bigrams, graphs, left_out]
)
def test_it_stays_a_loop(f):
    assert "unrolled" not in check(f).explain()


def test_a_sum_of_no_arrays_is_still_a_number():
    check(lambda p: sum(np.sum(sum(p[j] for j in row) + 1) for row in INDICES))


def test_arrays_that_are_passed_or_changed_are_read_anew():
    series = [s.copy() for s in SERIES]

    def f(given):
        return sum(a[-1, 0] * b.sum() for a, b in zip(given, series, strict=True))

    fast = jit(f)
    for _ in range(2):
        assert fast(SERIES) == pytest.approx(f(SERIES))
        series[7] *= 3


def test_a_store_into_one_of_them_is_kept():
    def f(x):
        series = [s * x for s in SERIES]
        for s in series:
            s[0] += 1
        for k in range(len(series)):
            series[0][0] += series[k][-1] + series[0][0].sum() / 9
        return sum(s.sum() for s in series)

    assert jit(f)(2.0) == pytest.approx(f(2.0))


@pytest.mark.parametrize("extra", [1, 3])
def test_a_pass_sees_its_own_store_into_a_captured_array(extra):
    def results(wrap):
        whole = np.arange(40.0)
        arrays = [np.ones(2 + k % extra) for k in range(20)]
        views = [whole[k : k + 2 + k % extra] for k in range(20)]

        def f(x):
            total = 0.0
            for array, view in zip(arrays, views, strict=True):
                arrays[3][0] += x
                whole[5] += x
                total += array[0] + view.sum()
            return total

        return [*map(wrap(f), (1.5, 0.5))]

    assert results(jit) == pytest.approx(results(lambda f: f))


def test_the_data_may_pick_one_but_not_read_past_it():
    fast = jit(lambda x: SERIES[int(x[0])][int(x[1])].sum())
    for k in (0, 5, 29):
        assert fast(np.array([k, -1.0])) == pytest.approx(SERIES[k][-1].sum())
        with pytest.raises(IndexError):
            fast(np.array([k, len(SERIES[k])], float))
    with pytest.raises(TraceError, match="different shapes"):
        jit(lambda x: [np.ones((2, 2)), np.ones((2, 3))][int(x)].sum())(1.0)


def test_masks_are_not_dropped():
    masked = [np.ma.masked_less(s, 0) for s in SERIES]
    assert jit(lambda x: sum(x * s.sum() for s in masked[1:]))(1.0) == pytest.approx(
        sum(s[s >= 0].sum() for s in SERIES[1:])
    )


def test_extend_returns_nothing():
    assert jit(lambda x: ([].extend([]), [x].extend([x])))(1.0) == (None, None)


def test_captured_sets_and_dicts_are_read_anew():
    sets, dicts = [set(row) for row in SETS], [dict(row) for row in DICTS]

    def f(x):
        return sum(x * sum(s) * sum(dicts[k].values()) for k, s in enumerate(sets))

    fast = jit(f)
    for k in range(3):
        assert fast(2.0) == pytest.approx(f(2.0))
        sets[k].add(99)
        dicts[-k][99] = 5.0


@pytest.mark.parametrize(
    "part",
    [
        lambda p, i: np.delete(p, np.argmax(p[:, i % 3]), 0),
        lambda p, i: np.delete(p[:, 0], p[:, i % 3] > 0),
        lambda p, i: np.delete(p, np.arange(2) + i),
        lambda p, i: np.insert(p, i, 1.0, 0),
        lambda p, i: np.array_split(p, i + 1)[0],
    ],
)
def test_a_traced_integer_may_say_where_to_cut(part):
    check(lambda p: sum(np.sum(np.cumsum(part(p, i)) ** 2) for i in range(9)))


def test_deleting_what_does_not_fit_raises():
    with pytest.raises(IndexError):
        jit(lambda p, k: np.delete(p, int(k), 0))(POINTS, 30.0)
    with pytest.raises(ValueError, match="mask of shape"):
        jit(lambda p: np.delete(p[:, 0], p[:5, 1] > 0).sum())(POINTS)
