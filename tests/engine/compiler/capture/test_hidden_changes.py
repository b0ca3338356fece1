"""What an iterator, a generator or a library changes is neither lost nor done twice."""

import contextlib
import copy
import itertools
import json
import math
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import integrate, stats

from engine import TraceError, jit

from .samples import POINTS, M, X, Y

PROGRAMS = []


def case(f):
    PROGRAMS.append(f)
    return f


def long(x):
    """Enough work that a short loop around it is tried, undone and traced again."""
    for k in (1, 2, 3, 4, 5, 6, 7):
        for shift in (1, 2, 3, 4, 5, 6):
            x = x + 0.01 * math.sin(x * k + shift)
    return x


@dataclass
class Body:
    x: float = 0.0
    h: list = field(default_factory=list)
    v: np.ndarray = field(default_factory=lambda: np.zeros(2))


@case
def draws_in_a_long_pass(p):
    rng = np.random.default_rng(1)
    s = 0
    for _i in range(4):
        s += long(rng.normal() * p[0])
    return s


@case
def advances_in_a_long_pass(p):
    it = iter([1.0, 2, 3, 4, 5, 6])
    s = 0
    for _i in range(4):
        s += long(next(it) * p[0])
    return s


@case
def advances_a_comprehension(p):
    it = (x for x in X if x > 0)
    s = 0
    for i in range(40):
        s += next(it) * p[0] * i
    return s


@case
def stores_draws(p):
    rng = np.random.default_rng(1)
    a = np.zeros(4)
    for i in range(4):
        a[i] = rng.normal() * p[0]
    return a @ X[:4]


@case
def stores_items(p):
    it = iter(range(9))
    a = np.zeros(4)
    for i in range(4):
        a[i] = next(it) * p[0]
    return a @ X[:4]


@case
def shuffles_in_a_long_pass(p):
    rng = np.random.default_rng(1)
    order = np.arange(6)
    s = 0
    for _ep in range(4):
        s += rng.normal()
        rng.shuffle(order)
        s += long(p[order[0]] * 2 + p[order[1]])
    return s


@case
def shuffles_after_a_loop(p):
    rng = np.random.default_rng(1)
    order = np.arange(6)
    s = 0
    for _ep in range(20):
        s += rng.normal() * p[0]
    rng.shuffle(order)
    return s + p[order] @ X[:6]


@case
def steps_a_solver(p):
    r = integrate.RK45(lambda t, y: -y, 0, [1.0], 100)
    s = 0
    for _i in range(20):
        r.step()
        s += r.y[0] * p[0]
    return s


@case
def draws_through_a_library(p):
    d = stats.norm()
    d.random_state = np.random.default_rng(0)
    s = 0
    for _i in range(20):
        s += d.rvs() * p[0]
    return s


@case
def grows_a_bytearray(p):
    a = bytearray(3)
    s = 0
    for _i in range(20):
        a.append(1)
        s += len(a) * p[0]
    return s


@case
def gives_out_by_position(p):
    a = X[:9].copy()
    s = 0
    for _i in range(20):
        np.add(a, 1, a)
        s += a[0] * p[0]
    return s


@case
def changes_the_dict_that_it_goes_over(p):
    V = dict(a=p[0], b=p[1], c=p[2])
    s = 0
    for v in V.values():
        V["c"] *= 2
        s += v
    return s


@case
def changes_a_deep_copy(p):
    d = copy.deepcopy({(0, 1): np.zeros(2)})
    for _x in X[:20]:
        d[0, 1][0] += 1
    return d[0, 1][0] * p[0]


@case
def changes_a_default_through_a_view(p):
    b = Body()
    for _x in X[:20]:
        b.v[:1] += 1
    return b.v @ p[:2]


@case
def changes_what_a_library_made(p):
    d = json.loads('{"a":{"n":1}}')
    for _x in X[:20]:
        d.get("a")["n"] += 1
    return d["a"]["n"] * p[0]


@case
def changes_a_librarys_result(p):
    r = integrate.solve_ivp(lambda t, y: -y, (0, 1), [1.0])
    y = r.y
    for _x in X[:20]:
        y[0, :] += 1
    return y.sum() * p[0]


@case
def changes_what_product_has_read(p):
    a = [p[0], p[1], p[2]]
    s = 0
    for x, y in itertools.product(a, a):
        a[2] = a[2] + 1
        s += x * y
    return s


@case
def changes_what_combinations_has_read(p):
    a = [p[0], p[1], p[2]]
    s = 0
    for x, y in itertools.combinations(a, 2):
        a[2] = a[2] + 1
        s += x * y
    return s


@case
def changes_what_pairwise_has_read(p):
    a = list(X[:12] * p[0])
    for i, (x, y) in enumerate(itertools.pairwise(a)):
        a[i + 1] = x + y
    return a[-1]


@case
def appends_to_a_starred_list(p):
    s = 0
    for x in X[:20]:
        _a, *rest = [1.0, 2.0, 3.0]
        rest.append(x)
        s += sum(rest) * p[0]
    _a, *rest = [1.0, 2.0]
    for x in X[:20]:
        [rest][0].append(x)
    return s + len(rest)


@case
def counts_in_a_class(p):

    class A:
        n = 0

        def __init__(self):
            A.n += 1
            self.id = A.n

    return sum(A().id * x * p[0] for x in X[:20])


@case
def sorts_by_text_and_bools(p):
    w = [f"w{i * 7 % 40}" for i in range(40)]
    a = sorted(w, key=str.upper, reverse=True)
    b = sorted(range(40), key=lambda i: i % 2 == 0, reverse=True)
    c = sorted(X[:40] * p[0], key=lambda v: v > 0, reverse=True)
    return len(a[3]) * p[0] + b[3] + c[3]


@case
def stores_by_its_own_entries(p):
    a = np.arange(10)[::-1].copy()
    b = np.argsort(Y[:10] * p[0])
    if np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("NumPy 2.0 itself overwrites the indices as it goes")
    a[a] = np.argsort(X[:10] * p[0])
    b[b] = np.arange(10)
    return (a + 2 * b) @ X[:10] * p[0]


@case
def changes_what_a_generator_reads_later(p):
    y = p[0]
    g = enumerate(y * z for z in Y[:10])
    if p[1] > 0.7:
        y = p[2]
    return sum((v for _, v in g))


@case
def changes_a_matrix_under_its_diagonal(p):
    a = M[:3] * p[0]
    d = np.diag(a)
    d2 = a.diagonal()
    a[0, 0] = 5
    f = a.ravel()
    f[4] = 7
    a.flat[::4] += 1
    np.einsum("ii->i", a)[:] += 1
    return d[0] + d2[1] + a.sum()


@case
def changes_what_was_copied(p):
    a, counts = M[:4] * p[0], (X[:4] > p[0]) * 3
    column, row, rounded = np.ravel(a[:, 0]), a[np.array(1)], np.round(counts)
    a += 1
    counts += 1
    return column.sum() + row.sum() + rounded.sum()


class Tally:
    def __init__(self):
        self.n = 0

    def __enter__(self):
        self.n += 1

    def __exit__(self, *error):
        pass


@contextlib.contextmanager
def counting(tally):
    tally.n += 1
    yield


CALLS = [0]


def integrand(x):
    CALLS[0] += 1
    return x


@case
def counts_in_context_managers(p):
    tally, total = Tally(), 0
    for x in X[:20]:
        with tally, counting(tally):
            total += tally.n * p[0] * x
    return total


@case
def counts_in_a_librarys_callback(p):
    CALLS[0] = 0
    for _ in range(20):
        integrate.quad(integrand, 0, 1)
    return CALLS[0] * p[0]


@case
def moves_a_dicts_keys(p):
    d = dict(a=1.0, b=2.0, c=3.0)
    s = 0
    for i in range(20):
        k = next(iter(d))
        s += d[k] * p[0] * i
        d[k] = d.pop(k)
    return s


@case
def gives_out_to_a_method(p):
    a, b = X[:9].copy(), M[:3] * p[0]
    same = b
    for _ in range(10):
        a.cumsum(out=a)
        b @= M[3:6]
    return a[-1] * p[0] + same.sum()


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_has_its_plain_value(f):
    assert jit(f)(POINTS[0]) == pytest.approx(f(POINTS[0]), rel=1e-10)


def test_a_list_of_traced_length_that_grows_under_its_loop_is_refused():
    def f(xs):
        queue = [x for x in xs if x > 0]
        for x in queue:
            if x > 1:
                queue.append(x / 2)
        return sum(queue)

    with pytest.raises(TraceError, match="changes the length"):
        jit(f)(X)


def test_an_iterator_that_would_act_after_a_traced_break_is_refused():
    def f(limit):
        tally = Tally()

        def counted(x):
            tally.n += 1
            return x

        for x in itertools.compress(map(counted, X[:20]), Y):
            if x > limit:
                break
        return tally.n

    with pytest.raises(TraceError, match="its iterator changes something"):
        jit(f)(0.5)


@pytest.mark.parametrize(
    "views", [np.atleast_2d, np.broadcast_arrays, lambda y, x: np.meshgrid(y, x, copy=False)]
)
def test_a_view_of_a_plain_array_that_was_made_beside_a_traced_one_follows_it(views):
    def f(x):
        y = np.ones(3)
        a, b = views(y, x)
        y[0] = 50 * x[1, 0]
        return np.sum(a) + np.sum(b)

    x = np.arange(6.0).reshape(2, 3)
    assert jit(f)(x) == f(x)
