"""What is compiled is as large as the source, whatever the work, and no run is out of control."""

import _thread
import itertools
import math
import threading
from functools import partial

import numpy as np
import pytest

from engine import Value, grad, jit, value_and_grad
from engine.compiler import tuning


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def euler(x):
    y = 1.0
    for k in range(len(x)):
        y += 1e-3 * (x[k] - math.sin(y))
    return y


def comprehensions(x):
    steps = [b - a for a, b in itertools.pairwise(x)]
    return sum(max(step, 0.0) ** 2 for step in steps)


def joined_lists(x):
    state = [0.0] * 40
    for k in range(0, len(x), 40):
        both = list(x[k : k + 40]) + state
        state = [math.tanh(both[i] - both[i + 40]) for i in range(40)]
    return sum(state)


@pytest.mark.parametrize("f", [rosenbrock, euler, comprehensions, joined_lists])
def test_a_hundred_times_the_work_is_no_more_code(f):
    lines = []
    for n in (2_000, 200_000):
        fast, x = jit(value_and_grad(f)), np.linspace(0, 1, n)
        assert fast(x)[0] == pytest.approx(f(x))
        lines.append(fast.explain(form=True).count("\n"))
    assert lines[1] <= 1.2 * lines[0]


def test_tests_of_bounds_keep_no_tape():
    def blur(x):
        y = np.zeros(x.shape)
        for i in range(50):
            for j in range(50):
                for a, b in itertools.product((-1, 1), repeat=2):
                    if 0 <= i + a < 50 and 0 <= j + b < 50:
                        y[i, j] += x[i + a, j + b]
        return y.sum()

    fast, near = jit(grad(blur)), [1, *[2] * 48, 1]
    assert (fast(np.ones((50, 50))) == np.outer(near, near)).all()
    assert "empty(bool" not in fast.explain(form=True).split("for one call")[1]


def endless(x):
    while x > 0:
        x = math.sin(x) + 1
    return x


def test_an_endless_loop_stops_at_ctrl_c():
    fast = jit(endless)
    assert fast(-1.0) == -1
    timer = threading.Timer(0.05, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        fast(1.0)
    assert fast(-2.0) == -2


def test_a_backward_pass_that_outgrows_the_limit_names_its_loop(monkeypatch):
    monkeypatch.setattr(tuning, "GROWTH_LIMIT", 2**20)
    slope = jit(grad(endless))
    with pytest.raises(
        MemoryError, match=rf"test_sizes.py\D+{endless.__code__.co_firstlineno + 1}"
    ):
        slope(1.0)
    assert slope(-1.0) == 1


def test_a_scalar_transformer_with_a_growing_memory_has_its_eager_gradient():
    rng = np.random.default_rng(0)
    shapes = {"letters": (11, 8), "query": (8, 8), "key": (8, 8), "out": (11, 8)}
    weights = {
        name: [[Value(w) for w in row] for row in rng.normal(size=shape).tolist()]
        for name, shape in shapes.items()
    }
    leaves = [w for matrix in weights.values() for row in matrix for w in row]

    def times(name, x):
        return [sum(a * b for a, b in zip(row, x, strict=True)) for row in weights[name]]

    def shares(scores):
        top = max(score.data for score in scores)
        raised = [(score - top).exp() for score in scores]
        return [x / sum(raised) for x in raised]

    def loss(word):
        seen, losses = [], []
        for position in range(len(word) - 1):
            x = weights["letters"][word[position]]
            seen.append(times("key", x))
            query = times("query", x)
            focus = shares([sum(query[j] * key[j] for j in range(8)) / 8 for key in seen])
            mixed = [sum(focus[t] * seen[t][j] for t in range(len(seen))) for j in range(8)]
            losses.append(-shares(times("out", mixed))[word[position + 1]].log())
        return sum(losses) / len(losses)

    def slopes(f, word):
        for w in leaves:
            w.grad = 0.0
        f(word).backward()
        return [w.grad for w in leaves]

    fast = jit(loss)
    for word in ([0, 3, 10, 3], [5, 5, 1, 0]):
        assert slopes(fast, word) == pytest.approx(slopes(loss, word))
    assert fast.trace_count == 1


class Smoother:
    def __init__(self):
        self.level, self.calls = np.ones(3), 0

    def __call__(self, x):
        before = 2 * self.level
        self.level += 0.5 * (x - self.level)
        self.calls += 1
        return before if self.calls % 2 else self.level.copy()


def test_more_places_with_state_take_no_more_runs_to_trace(capsys):
    def through(stages, x):
        print("run")
        for stage in stages:
            x = stage(x)
        return x

    runs = []
    for depth in (2, 20):
        plain, compiled = ([Smoother() for _ in range(depth)] for _ in range(2))
        inputs, fast = np.arange(9.0).reshape(3, 3), jit(partial(through, compiled))
        expected = [through(plain, x) for x in inputs]
        capsys.readouterr()
        np.testing.assert_allclose([fast(x) for x in inputs], expected)
        np.testing.assert_allclose([s.level for s in compiled], [s.level for s in plain])
        runs.append(capsys.readouterr().out.count("run"))
    assert runs[0] == runs[1]


def test_a_list_is_watched_if_it_is_read_only_once_state_has_moved():
    def make():
        log, total = [], np.zeros(1)

        def step(x):
            seen = len(log) if total[0] > 1 else 0
            log.append(x)
            total[0] += x
            return seen

        return step

    plain, fast = make(), jit(make())
    assert [fast(1.0) for _ in range(5)] == [plain(1.0) for _ in range(5)] == [0, 0, 2, 3, 4]
