"""A loop over a generator function stays a loop, and means what it does in Python."""

import contextlib
import itertools
import math

import numpy as np
import pytest

from engine import TraceError, jit, value_and_grad

from .samples import POINTS, M, X, Y

PROGRAMS = []


def case(f):
    PROGRAMS.append(f)
    return f


def euler(f, y, dt):
    t = 0.0
    while True:
        yield (t, y)
        y = y + dt * f(y)
        t += dt


def chosen(xs, s):
    for x in xs:
        if x * s > 0.3:
            yield (x * s)
        elif x < -1:
            yield s
            yield (-x)


def ema(xs, a, *, m=None):
    for x in xs:
        m = x if m is None else a * m + (1 - a) * x
        yield m


def leaves(t):
    if isinstance(t, list):
        for c in t:
            yield from leaves(c)
    else:
        yield t


class Loader:
    def __init__(self, X, Y):
        self.X, self.Y = (X, Y)

    def __iter__(self):
        for i in range(0, len(self.X), 8):
            yield (self.X[i : i + 8], self.Y[i : i + 8])


@case
def newton_until_it_settles(p):

    def newton(a):
        x = a
        while True:
            yield x
            x = (x + a / x) / 2

    for x in newton(p[0] + 2):
        if abs(x * x - p[0] - 2) < 1e-13:
            break
    return x


@case
def batches(p):

    def batches(X, y, n):
        for i in range(0, len(X), n):
            yield (X[i : i + n], y[i : i + n])

    return sum((np.mean((xb @ p[:3] - yb) ** 2) for xb, yb in batches(M, Y, 10)))


def decay(p):
    return euler(lambda y: -p[0] * y, p[1], 0.01)


@case
def a_slice_of_an_endless_one(p):
    return sum(y * t for t, y in itertools.islice(decay(p), 5, 1000, 3))


@case
def zipped_second(p):
    return sum(((y - o) ** 2 for o, (t, y) in zip(Y, decay(p), strict=False)))


@case
def zipped_first(p):
    return sum(((y - o) ** 2 * w for (t, y), o, w in zip(decay(p), Y, X, strict=False)))


@case
def taken_while(p):
    return np.mean([y for t, y in itertools.takewhile(lambda s: s[1] > 0.1, decay(p))])


@case
def searched(p):
    return next((y for t, y in decay(p) if y < 0.1))


@case
def counted_to_a_break(p):
    for k, (t, y) in enumerate(decay(p)):
        last = t * y
        if k == 300:
            break
    return last * k


@case
def branches_around_yields(p):
    return sum(x * x for x in chosen(X, p[0])) + max(chosen(X, p[1])) + len(list(chosen(Y, p[2])))


@case
def a_pipeline(p):
    return sum(ema(ema(chosen(X, p[2]), p[0] / 2), p[1] / 2, m=0.0))


@case
def recursive(p):
    return sum((i * x for i, x in enumerate(leaves([p[0], [p[1], [p[2], 1.0]], []]))))


@case
def an_iter_method(p):
    w = p[:3]
    L = Loader(M, Y)
    for _ep in range(20):
        for xb, yb in L:
            w = w - 0.01 * p[3] * xb.T @ (xb @ w - yb)
    return w.sum()


@case
def returned_from(p):
    for i in range(20):
        for v in ema(X * (i + 1), p[0] / 2):
            if v < 0:
                continue
            if v > 9:
                return v + i
    return 0.0


@case
def unpacked(p):
    a, b, c = ema(X[:3], p[0])
    d = dict(zip("abc", ema(X, p[1]), strict=False))
    return a + b * c + d["c"]


@case
def stores_on_both_sides(p):

    def it(u):
        for _ in range(50):
            u[1:-1] += 0.2 * p[0] * np.diff(u, 2)
            yield u

    hist = [u.copy() for u in it(X[:10].copy())]
    s = 0
    for u in it(X[:10].copy()):
        u[0] = u[1]
        s += u[3]
    return hist[7][3] + s


@case
def assignment_expressions(p):
    def f(x):
        return (y := (x * x)) + y if (z := 1) else z

    zs = [y for x in X if (y := f(x * p[0])) > 0.5]
    t = 0
    run = [(t := (t + x * p[1])) for x in X]
    if p[0] > 0 and (q := (p[2] * 2)) > 1:
        t += q
    return sum(zs) + y + run[50] + t


@case
def a_context_manager(p):

    @contextlib.contextmanager
    def c():
        yield 2

    with c() as k:
        return k * p[0]


@case
def a_shared_variable(p):
    n = 0

    def g():
        nonlocal n
        for x in X:
            n += 1
            yield (x * p[0])

    s = 0
    for v in g():
        s += v * n
        if n > 100:
            break
        n += v > 0
    return s + n


@case
def running_and_neighbouring_items(p):
    return (
        sum((a * b for a, b in zip(itertools.accumulate(X * p[0]), Y, strict=False)))
        + list(itertools.accumulate(X * p[1], max))[100]
        + np.array(
            list(itertools.accumulate(X, lambda s, x: 0.5 * s * p[0] + x, initial=0.0))
        ).sum()
        + sum((np.linalg.norm(a - b) for a, b in itertools.pairwise(M * p[:3])))
    )


@case
def chained(p):
    return sum(x * p[0] for x in itertools.chain(X, Y)) + sum(
        itertools.chain.from_iterable(M * p[:3])
    )


@case
def repeated_and_starmapped(p):
    s = p[0]
    for _ in itertools.repeat(None, 200):
        s = math.sin(s)
    return s + sum(itertools.starmap(lambda a, b: a * b * p[1], enumerate(X)))


@case
def a_slice_of_an_array(p):
    return sum(x * p[0] for x in itertools.islice(X, 10, None))


@case
def a_set(p):
    return sum(p[0] * k * k for k in set(range(100)))


@case
def positions_and_entries(p):
    return sum((i * j * v * p[0] for (i, j), v in np.ndenumerate(M)))


@case
def a_dicts_keys(p):
    d = {i: x * p[0] for i, x in enumerate(X)}
    return sum(v * v for v in d.values()) + sum(d[k] for k in d)


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_keeps_its_loops_its_value_and_its_slopes(f):
    fast = jit(value_and_grad(f))
    for p in POINTS:
        y, slopes = fast(p)
        differences = [(f(p + h) - f(p - h)) / 2e-7 for h in 1e-7 * np.eye(6)]
        assert y == pytest.approx(f(p), rel=1e-10)
        assert slopes == pytest.approx(differences, rel=1e-5, abs=1e-5)
    assert "unrolled" not in fast.explain()


def used_again(p):
    g = decay(p)
    a = list(itertools.islice(g, 10))
    b = list(itertools.islice(g, 12))
    return a[-1][1] + 2 * b[-1][1] + next(g)[1]


def advanced_inside_its_loop(p):
    g = ema(X[:20], p[0] / 2)
    s = 0
    for a in g:
        s += a * next(g)
    return s


def a_comprehension_advanced_inside(p):
    g = (x * p[0] for x in X[:20] for _ in range(2))
    s = 0
    for a in g:
        s += a * next(g)
    return s


def yields_one_array(p):

    def it(u):
        for _ in range(50):
            u[1:-1] += 0.2 * p[0] * np.diff(u, 2)
            yield u

    return list(it(X[:10].copy()))[7][3]


@pytest.mark.parametrize(
    "f", [used_again, advanced_inside_its_loop, a_comprehension_advanced_inside, yields_one_array]
)
def test_a_generator_that_no_loop_can_take_whole_still_gives_its_items(f):
    assert jit(f)(POINTS[0]) == pytest.approx(f(POINTS[0]))


def test_an_endless_iterator_that_only_the_data_stops_is_refused():
    def f(x):
        for factor in itertools.cycle([0.9, 0.99]):
            x *= factor
            if x < 0.01:
                break
        return x

    with pytest.raises(TraceError, match="Loop over a range"):
        jit(f)(1.0)


def test_loops_over_a_dataframe_stay_loops():
    table = pytest.importorskip("pandas").DataFrame({"x": X, "y": Y, "group": np.arange(200) % 6})

    def f(p):
        by_rows = sum((p[row.group] * row.x - row.y) ** 2 for row in table.itertuples())
        return by_rows + sum(p[0] * x * y for x, y in zip(table.x, table.y, strict=True))

    fast = jit(f)
    assert fast(POINTS[0]) == pytest.approx(f(POINTS[0]))
    assert "unrolled" not in fast.explain()
    table.loc[3, "x"] = 9
    assert fast(POINTS[0]) == pytest.approx(f(POINTS[0]))
