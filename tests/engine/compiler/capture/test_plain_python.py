"""Python as people write it gives the same under jit, in value, type and gradient."""

import bisect
import functools
import itertools
import math
from collections import deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from engine import grad, jit, value_and_grad

POINTS = np.random.default_rng(0).uniform(-1, 1, (3, 12))
DATA = np.linspace(0.1, 3, 40)
GROUPS = np.arange(40) * 7 % 12
RECORDS = [(k % 12, 0.1 * k) for k in range(30)]
NEIGHBOURS = [[(k + j) % 12 for j in range(k % 4)] for k in range(12)]
Pair = namedtuple("Pair", "x v")
PROGRAMS = []


def case(f):
    PROGRAMS.append(f)
    return f


@dataclass
class Body:
    x: float
    v: float = 0.0

    @property
    def speed(self):
        return math.sqrt(self.v**2 + 1) if self.v > 0 else 1.0

    def __add__(self, other):
        return Body(self.x + other.x, max(self.v, other.v))

    def move(self, dt):
        self.x += dt * self.v
        if self.x > 0.5:
            self.v = -self.v


BODIES = [Body(0.1 * k, 0.3 - 0.05 * k) for k in range(10)]


@case
def falling(p):
    total = 0.0
    for h in DATA:
        v, t = 0.0, 0.0
        while h > 0:
            drag = p[1] ** 2 * v * v if v > 1 else p[1] ** 2 * v
            v += 0.01 * (9.8 + p[0] - drag)
            h -= 0.01 * v
            t += 0.01
        total += math.log(v) + max(t, 0.5)
    return total


@case
def untaken_side(p):
    root = np.sqrt(np.abs(p[0]) + p[0])
    return math.sqrt(p[0]) + root if p[0] > 0 else p[1] if p[0] < 2 else p[99]


@case
def conditions(p):
    if (p[0] > 0 and not p[1] > 0) or -0.5 < p[2] <= 0.5:
        return p[3] * (p[4] > 0 and p[4])
    elif p[5] < 0:
        y = p[5] ** 2
    else:
        return (p[6] > 2) or p[7]
    return y * 3


@case
def exits(p):
    total = 0
    for i, x in enumerate(p):
        if x < -0.5:
            continue
        if x > 0.85:
            break
        total += i * x
    else:
        total *= 2
    while True:
        total = total / 2 + 0.1
        if abs(total) < 0.3:
            return total * p[0]


@case
def stencil(p):
    u = np.zeros((10, 12))
    u[4, :] = p
    for _ in range(9):
        new = np.zeros((10, 12))
        for i in range(1, 9):
            for j in range(1, 11):
                new[i, j] = u[i, j] + 0.1 * p[0] * (u[i - 1, j] + u[i, j + 1] - 2 * u[i, j])
        u = new
    return (u**2).sum()


@case
def swapped_buffers(p):
    old, new = p.copy(), np.zeros(12)
    for _ in range(11):
        for i in range(12):
            new[i] = 0.5 * old[i] + math.sin(old[i - 1])
        old, new = new, old
    return old @ DATA[:12] + new[3]


@case
def pairs(p):
    x, energy = p.reshape(-1, 1) * np.arange(1, 4), 0.0
    for i in range(len(x)):
        for j in range(i):
            r = math.sqrt(sum((x[i, k] - x[j, k]) ** 2 for k in range(3)))
            if r < 1.5:
                energy += 1 / (r + 1)
        for j in range(i + 1, len(x)):
            energy += np.linalg.norm(x[i] - x[j])
    return energy + sum(np.dot(a, b) ** 2 for a, b in itertools.combinations(x, 2))


@case
def warping(p):
    n, m = len(p), 20
    table = [[math.inf] * (m + 1) for _ in range(n + 1)]
    table[0][0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            best = min(table[i - 1][j], table[i][j - 1], table[i - 1][j - 1])
            table[i][j] = (p[i - 1] - DATA[j - 1]) ** 2 + best
    return table[n][m]


@case
def lookups(p):
    total = sum((p[g] - y) ** 2 for g, y in zip(GROUPS, DATA, strict=True))
    for g, y in RECORDS:
        total += p[g] * y
    for k, others in enumerate(NEIGHBOURS):
        for j in others:
            total += p[k] * p[j]
    k = int(abs(p[0]) * 11)
    return total + p[GROUPS].sum() + [p[1], 2.0, p[2]][k % 3] + p.reshape(3, 4)[:, k % 4].sum()


@case
def paths(p):
    x, path, highs = p[:2], [p[:2]], []
    for t in range(30):
        x = x + 0.1 * np.array([x[1], -x[0] + math.sin(t)])
        path.append(x)
        if x[0] > 0.2:
            highs.append(x[0])
    return np.sum(np.array(path) ** 2) + np.stack(path)[7, 1] + sum(highs) + len(highs)


@case
def objects(p):
    body, state = Body(p[0], p[1]), Pair(p[2], 0)
    for _ in range(20):
        body.move(0.1)
        state = Pair(state.x + 0.1 * state.v, state.v - body.speed * state.x)
        body = body + Body(0.01, p[3] - 1)
    return body.x + state.x + sum(b.x * p[4] + b.speed for b in BODIES)


@case
def none_at_first(p):
    best, h = None, None
    for x in p:
        if best is None or x < best:
            best = x
        h = np.ones(3) * x if h is None else np.tanh(h + x)
    return best + h.sum()


@case
def builtins(p):
    xs = list(p)
    low, *_, high = sorted(xs)
    ranked = sorted(xs, key=abs, reverse=True)
    flags = any(x > 0.9 for x in xs) + all(x > -0.9 for x in xs) + (round(p[0] * 3) in (1, 2))
    whole = int(p[1] * 9) // 2 + math.floor(p[2] * 5) % 3 + bisect.bisect(DATA.tolist(), p[3] + 1)
    folded = functools.reduce(lambda a, b: a * 0.5 + b, map(math.sin, xs)) + math.prod(xs[:4])
    nearest = min(range(12), key=lambda k: abs(p[k] - 0.2))
    return low * high + ranked[1] + flags + whole + folded + p[nearest] + max(p) + p[4] % 0.3


@case
def masks_and_aliases(p):
    a = np.ones(12)
    b, c = a, a[2:8]
    a[p > 0] = 3.0
    c *= p[:6]
    b[p < -0.3] += p[p < -0.3] ** 2
    a[1:] = a[:-1]
    np.add.at(a, GROUPS, p[GROUPS])
    return a @ b + c.sum()


@case
def growing_slices(p):
    m = np.outer(p, p) + 12 * np.eye(12)
    low = np.zeros((12, 12))
    for i in range(12):
        for j in range(i + 1):
            rest = m[i, j] - np.dot(low[i, :j], low[j, :j])
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    return low.sum() + sum(p[i : i + 3].prod() for i in range(10))


@case
def row_swaps(p):
    rows = [[p[(3 * i + j) % 12] + (i == j) for j in range(9)] for i in range(9)]
    for i in range(9):
        k = max(range(i, 9), key=lambda r: abs(rows[r][i]))
        rows[i], rows[k] = rows[k], rows[i]
    return sum(rows[i][i] * i for i in range(9))


@case
def convolution(p):
    image, kernel, out = np.outer(p, DATA[:12]), p[:9].reshape(3, 3), np.zeros((2, 10, 10))
    for c, y, x in itertools.product(range(2), range(10), range(10)):
        for dy in range(3):
            for dx in range(3):
                out[c, y, x] += kernel[dy, dx] * image[y + dy, x + dx] * (c + 1)
    return np.tanh(out.ravel()).sum()


@case
def closures(p):
    total, recent, seen = 0.0, deque([0.0, 0.0], maxlen=2), {"big": 0}

    def note(x):
        nonlocal total
        total += x * recent[0]
        recent.append(x)

    for x in p:
        note(x)
        if (size := abs(x)) > 0.5:
            seen["big"] += size
    return total + seen["big"]


@case
def shapes_from_loops(p):
    sizes = [k % 3 + 1 for k in range(10)]
    names = {f"w{k}": p[k] for k in range(12)}
    total = sum(names[f"w{k}"] * k for k in range(12))
    return np.ones(sum(sizes)).sum() * p[0] + total


@case
def generators(p):
    def halves(x):
        for _ in range(10):
            x = x / 2
            yield x

    pairs = sum(a * b for a, b in itertools.pairwise(p))
    return sum(halves(p[0])) + pairs + sum(x * y for x in p for y in reversed(p) if x < y)


@case
def own_generator(p):
    rng, total = np.random.default_rng(3), 0.0
    for _ in range(50):
        s = 1.0
        for _ in range(20):
            s *= math.exp(0.1 * p[0] * rng.normal())
            if s < 0.95:
                break
        total += s
    return total


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_has_its_plain_value_and_the_slopes_of_its_differences(f):
    fast, slopes = jit(f), jit(value_and_grad(f))
    for p in POINTS:
        expected = f(p)
        assert fast(p) == pytest.approx(expected, rel=1e-11)
        y, gradient = slopes(p)
        steps = 1e-7 * np.eye(12)
        differences = [(f(p + h) - f(p - h)) / 2e-7 for h in steps]
        assert y == pytest.approx(expected, rel=1e-11)
        assert gradient == pytest.approx(differences, rel=1e-5, abs=1e-5)
    assert fast.trace_count == slopes.trace_count == 1
    if f not in (own_generator,):
        assert fast.map(POINTS) == pytest.approx(list(map(f, POINTS)), rel=1e-11)


UNROLLED = (shapes_from_loops,)


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_long_loops_stay_loops_or_explain_says_why_not(f):
    fast = jit(f)
    fast(POINTS[0])
    assert ("is unrolled" in fast.explain()) == (f in UNROLLED)


def test_a_descent_inside_a_branch_inside_a_loop_can_be_differentiated():
    def settled(target):
        x = np.zeros(2)
        slope = x - target
        while slope @ slope > 1e-20:
            if slope[0] != 0:
                x = x - 0.5 * slope
                slope = grad(lambda x: ((x - target) ** 2).sum() / 2)(x)
        return x @ x

    assert jit(grad(settled))(np.array([1.0, 2.0])) == pytest.approx([2, 4])


def test_an_element_takes_new_axes_as_numpys_numbers_do():
    def f(x):
        return np.concatenate([x[0][None], (x @ x)[..., None]]) @ x

    x = np.array([2.0, 3.0])
    y, slopes = jit(value_and_grad(f))(x)
    assert (y, slopes.tolist()) == (f(x), [16.0, 31.0])
