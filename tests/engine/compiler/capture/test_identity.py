"""Under `jit` a thing keeps its class and its other names, whichever one a branch picks."""

import copy
import enum
import heapq
import math
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from engine import TraceError, floats, grad, jit, value_and_grad, values

SERIES = np.random.default_rng(0).normal(size=20)
POINTS = np.array([0.71, 0.33]), np.array([0.43, 0.62])


@dataclass
class Body:
    x: object


class Phase(enum.Enum):
    UP = 1
    DOWN = 2


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


def moves_objects(p):
    bodies, total = [Body(k * p[1]) for k in range(10)], 0
    for _ in range(200):
        for body in bodies:
            total += body.x
            body.x += p[0]
    return total


def changes_picked_dicts(p):
    rows, total = [{"x": 1.0}, {"x": 2.0}, {"x": p[1]}], 0
    for t in range(9):
        total += rows[t % 3]["x"]
        rows[t % 3]["x"] += p[0]
    return total


def passes_a_name_along(p):
    a, b, kept = [0.0], [1.0], [p[0]]
    for _ in range(9):
        a, b = b, kept
    kept[0] += p[1]
    return a[0]


def replaces_a_row_that_has_a_name(p):
    first, total = [p[0], 1.0], 0
    rows = [first, [2.0, 3.0]]
    for t in range(9):
        total += first[0]
        rows[t % 2] = [p[1], 0.0]
    return total


def repeats_a_row(p):
    table = [[0.0] * 9 for _ in range(9)]
    for i in range(1, 9):
        table[i] = table[i - 1]
        table[i][0] += p[0]
    return table[1][0]


def multiplies_a_row(p):
    lists, arrays = [[0.0] * 3] * 9, [np.zeros(3)] * 9
    for i in range(9):
        lists[i][0] += p[0]
        arrays[i][0] += p[1]
    return lists[1][0] * arrays[2][0]


def resamples(p):
    swarm = [np.ones(2) * k * p[0] for k in range(9)]
    swarm = [swarm[k * k % 9] for k in range(9)]
    swarm[0][0] += p[1]
    return swarm[3][0]


def stores_into_an_objects_array(p):
    bodies = [Body(np.array([k, 1.0])) for k in range(9)]
    bodies[1].x = np.ones(2)
    for t in range(9):
        bodies[t % 3].x[0] += p[0]
    return bodies[2].x[0]


def rotates_objects(p):
    bodies, total = [Body(np.ones(2) * k * p[0]) for k in range(9)], 0
    for t in range(9):
        bodies[0], bodies[t] = bodies[t], bodies[0]
        total += t * bodies[t].x[0]
    return total


def drains_a_generator(p):
    some, total = (x for x in SERIES if x > 0), 0
    for _ in range(9):
        total += sum(x * p[0] for x in some)
    return total


def copies_deeply(p):
    body, grid = Body(np.zeros(2)), [[p[1] * i * j for j in range(9)] for i in range(9)]
    body.x[0] = p[0]
    twin = copy.deepcopy(grid)
    twin[2][2] += 1
    return copy.deepcopy(body).x[0] + grid[2][2] * twin[2][2]


def swaps_rows_and_buffers(p):
    rows = [[x * p[0], 1.0] for x in SERIES]
    a, b, c = np.sin(SERIES), SERIES * p[1], np.zeros(20)
    for k in range(19):
        if rows[k][0] > rows[k + 1][0]:
            rows[k], rows[k + 1] = rows[k + 1], rows[k]
        rows[k][1] += k
        for _ in range(9):
            c[:] = (a + b) / 2
            a, b, c = b, c, a
        b[5] += 1
    return rows[3][0] * rows[3][1] + b @ b


def switches_modes(p):
    mode, phase, level, x, spent = "on", Phase.UP, Level.LOW, 0.0, {"on": 0.0, "off": 0.0}
    for push in SERIES:
        x += p[0] * phase.value if mode == "on" else -p[1] * (1 + (level is Level.HIGH))
        spent[mode] += p[0]
        if push > p[1]:
            mode, level = {"on": "off", "off": "on"}[mode], Level.HIGH
            phase = Phase.DOWN if phase is Phase.UP else Phase.UP
    return x + spent["off"] + isinstance(phase, Phase)


def picks_functions(p):
    total = 0
    for x in SERIES:
        f = math.sin if x > p[0] else abs
        total += f(x * p[1])
    return total


def may_find_nothing(p):
    best = None
    for x in SERIES:
        best = x if x > p[0] + 9 else best
    found = next((x * p[1] for x in SERIES if x > p[0]), 0.0)
    return (best or p[0]) + (not best) + found + sum(filter(lambda x: x > 0, SERIES * p[0]))


def combines_selections(p):
    x = SERIES * p[0]
    some, path = x[x > p[1] - 0.5], []
    for step in x:
        path.insert(0, step)
    ends = max({"a": path[0], "b": path[1]}.values())
    return np.dot(some, some) + some.dot(SERIES[x > p[1] - 0.5]) + np.diff(some).max() + ends


KEPT = [
    swaps_rows_and_buffers,
    switches_modes,
    picks_functions,
    may_find_nothing,
    combines_selections,
]
UNROLLED = [
    moves_objects, changes_picked_dicts, passes_a_name_along, replaces_a_row_that_has_a_name,
    repeats_a_row, resamples, stores_into_an_objects_array, drains_a_generator, copies_deeply,
    rotates_objects, multiplies_a_row,
]  # fmt: skip


@pytest.mark.parametrize("f", KEPT + UNROLLED)
def test_value_and_gradient_are_those_of_plain_floats(f):
    fast = jit(value_and_grad(f))
    for p in POINTS:
        y, slopes = fast(p)
        assert y == pytest.approx(f(p))
        differences = [(f(p + step) - f(p - step)) / 2e-6 for step in np.eye(2) * 1e-6]
        assert slopes == pytest.approx(differences, rel=1e-5, abs=1e-6)
    assert f in UNROLLED or "unrolled" not in fast.explain()


def test_the_loop_around_an_unrolled_one_stays_a_loop():
    fast = jit(moves_objects)
    fast(POINTS[0])
    assert "range(200)" in fast.explain(form=True)


@pytest.mark.parametrize("make", [lambda: np.ones(1), lambda: [1.0], lambda: {0: 1.0}])
def test_a_change_through_a_name_that_the_data_picks_is_refused(make):
    def f(p):
        a, b, total = make(), make(), 0
        for x in SERIES:
            picked = a if x > p[0] else b
            picked[0] += 1
            total += picked[0]
        return total

    with pytest.raises(TraceError, match="inside the branch that picks it"):
        jit(f)(POINTS[0])


def test_a_branch_can_pick_a_model():
    class Model:
        def __init__(self, size):
            self.weights = values(np.ones(size))

        def __call__(self, x):
            return (self.weights * x).sum()

    small, large = Model(2), Model(3)

    @jit
    def f(x):
        model = small if x > 0 else large
        return model(x)

    f(2.0).backward()
    assert (small.weights.grad.tolist(), large.weights.grad.tolist()) == ([2, 2], [0, 0, 0])
    assert (f(-1.0).data, f.trace_count) == (-3, 1)


def test_a_subclass_keeps_its_methods_and_its_type():
    class Halved(float):
        def __mul__(self, other):
            return float(self) * other / 2

    class Series(list):
        def last(self):
            return self[-1]

    fast = jit(lambda x, xs, counts, level: (x * xs.last() + counts["absent"], level))
    xs = Series([1.0, 2.0])
    for last in (3.0, 5.0):
        xs[-1] = last
        y, level = fast(Halved(4), xs, Counter(a=1), Level.HIGH)
        assert y == 2 * last
        assert level is Level.HIGH


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("make", [lambda x: np.array([x]), lambda x: [x], Body])
def test_arguments_are_told_apart_only_by_their_numbers(make, count):
    def others(one, items):
        return sum(item is not one for item in items)

    fast, items = jit(others), [make(float(k)) for k in range(count)]
    assert fast(make(0.5), items) == count
    with pytest.raises(TraceError, match="same numbers"):
        fast(items[1], items)


def test_a_warning_comes_at_the_call_where_it_applies():
    @jit
    def f(xs):
        for x in xs:
            if x < 0:
                warnings.warn(f"{x:.1f} is negative", RuntimeWarning, stacklevel=1)
        return xs.sum()

    xs = np.ones(20)
    with warnings.catch_warnings(action="error"):
        assert f(xs) == 20
    xs[3] = -2
    with pytest.warns(RuntimeWarning, match="-2.0 is negative") as caught:
        assert f(xs) == 17
    assert [warning.filename for warning in caught] == [__file__]


def test_a_store_out_of_a_derivative_is_refused_with_advice_that_works():
    def f(x, keep):
        seen = np.zeros(1)

        def inner(y):
            seen[0] = keep(y)
            return y * y

        return grad(inner)(x) + seen[0]

    with pytest.raises(TraceError, match="older than the derivative"):
        jit(f)(2.0, abs)
    assert jit(f)(2.0, floats) == 6


def test_a_library_that_needs_plain_numbers_is_named():
    with pytest.raises(TraceError, match=r"heapify, which needs the plain numbers"):
        jit(lambda x: heapq.heapify([x, 1.0]))(2.0)
