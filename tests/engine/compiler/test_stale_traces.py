"""A compiled function gives the eager answer or refuses. It never gives an old or a wrong one."""

import numpy as np
import pytest

from engine import TraceError, Value, floats, jit
from engine.compiler import trace

PRELUDE = """
import collections, copy, dataclasses, functools, itertools, pickle, random, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import engine, nn
from engine import Params, Value, floats, grad, gradient, jit, values
class Box:
    def __init__(self, **fields): self.__dict__.update(fields)
def elsewhere(job):
    with ThreadPoolExecutor(1) as pool: return pool.submit(job).result()
w, x = Value(3), 2.0
"""

# A program that defines f, and after "=>" an edit that changes what f(x) gives.
EDITS = [
    "b = Box(scale=1)\nf = lambda x: b.scale * x => b.scale = 2",
    "A = np.ones(3000)\nf = lambda x: A[-1] * x => A[-1] = 2",
    "a = [1, 2]\nf = lambda x: sum(a) * x => a.append(3)",
    "a = 0.0\nf = lambda x: engine.arctan2(a, -x) => a = -0.0",
    "g = lambda x: x\nf = lambda x: g(x) => g = lambda x: -x",
    "a = 1\ng = jit(lambda x: a * x); g(1)\nf = lambda x: g(x) => a = 2",
    "a = 1\nclass C:\n @jit\n def m(s, x): return a * x\nc = C()\nf = lambda x: c.m(x) => a = 2",
    "f = lambda x: w * x => w = Value(4)",
    "ws = [w, Value(1)]\nf = lambda x: ws[0] * x => ws.reverse()",
    "ws = [Value(3)]\nf = lambda x: grad(lambda x: ws[0] * x)(x) => ws[0].data = 5",
    "W = values([1, 2])\nf = lambda x: W[0] * x => W[0] = w",
    "W = values([1, 2])\nf = lambda x: W[0] * x => W -= 0.5",
    "h = w * 2\nf = lambda x: h * x => h.data = 1",
    "f = lambda x: w.detach() * x => w.data = 4",
    "f = lambda x: floats(w) * x => w.data = 4",
    "f = lambda x: (w > 0) * x => w.data = -1",
    "f = lambda x: w => w.data = 4",
    "m = nn.MLP(1, [2, 1], seed=0)\nf = lambda x: m([x]) => m = nn.MLP(1, [2, 1], seed=1)",
    "m = nn.MLP(1, [2, 2], seed=0)\nf = lambda x: m([x]) => m.layers.pop()",
    "m = nn.Neuron(1)\nf = lambda x: m([x]) + sum(m.parameters()) => m.parameters().data = 9",
    "f = lambda b: b.k * 2\nx = Box(k=1) => x.k = 2",
    "f = lambda d: d['b'][0].k\nx = {'b': [Box(k=1)]} => x['b'][0].k = 2",
    "f = lambda d: sum(b.k * v for b, v in d.items())\nb = Box(k=1); x = {b: 2.0} => b.k = 2",
    "f = lambda d: d['k']\nx = collections.OrderedDict(k=1) => x['k'] = 2",
    "f = lambda d: [*d.values()][0]\nx = {'a': 1, 'b': 2} => x = {'b': 2, 'a': 1}",
    "f = lambda g: g(2)\na = 1; x = lambda t: a * t => a = 2",
    "f = lambda p: p[0] - 2 * p[1]\nx = [w, w] => x = [w, Value(1)]",
    "h = w * w\nf = lambda x: gradient(lambda: h * w * x, Params(w))[w] => w.data = 5",
    "b = Box()\ndef f(x):\n if not hasattr(b, 'w'): b.w = Value(1)\n return b.w * x"
    " => b.w.data = 5",
]


def load(program):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE, namespace)
    exec(compile(program, "model.py", "exec"), namespace)
    return namespace


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_takes_effect_at_the_next_call(case):
    program, edit = case.split(" => ")
    namespace = load(program)
    fast = jit(namespace["f"])
    before = floats(fast(namespace["x"]))
    exec(edit, namespace)
    actual, expected = (floats(f(namespace["x"])) for f in (fast, namespace["f"]))
    assert not np.array_equal(before, expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


# A program that defines f, and after "=>" words from its refusal.
REFUSALS = [
    "f = lambda x: max(x, 0) => branches",
    "f = lambda x: x in [1, 2] => branches",
    "f = lambda x: sorted([x, 1])[0] => branches",
    "f = lambda x: x if w > 0 else 0 => branches",
    "f = lambda x: np.argmax(x)\nx = np.ones(3) => branches",
    "def f(x):\n try: return max(x, 0)\n except Exception: return 0 => branches",
    "f = lambda x: w.data * x => reads the data",
    "f = lambda x: w.grad * x => reads the data",
    "m = nn.Neuron(1)\nf = lambda x: m.parameters().data[0] * x => reads the data",
    "f = lambda x: copy.copy(w) * x => reads the data",
    "m = nn.Neuron(1)\nf = lambda x: copy.deepcopy(m)([x]) => reads the data",
    "f = lambda x: (w * x).backward() => changes the data",
    "f = lambda x: [1, 2, 3][x] => take",
    "f = lambda x: np.arange(3)[x] => take",
    "f = lambda x: np.arange(3)[x]\nx = np.array([0, 1]) => take",
    "f = lambda x: x[x > 0].sum()\nx = np.ones(3) => where",
    "f = lambda x: {2: 5.0}.get(x, 1.0) => dict or set",
    "f = lambda x: 5.0 if x + 1 in {1, 3} else 1.0 => dict or set",
    "f = lambda x: len(set(x))\nx = [1, 1] => dict or set",
    "f = lambda x: {x: 1} => dict or set",
    "f = lambda x: x % 2 => whole number",
    "f = lambda x: int(x) => index or a count",
    "f = lambda x: np.isnan(x)\nx = np.ones(3) => NumPy",
    "f = lambda x: np.nan_to_num(x)\nx = np.ones(3) => nan_to_num",
    "f = lambda x: np.nan_to_num(x * np.ones(3)) => nan_to_num",
    "f = lambda x: x if np.isscalar(x) else -x => isscalar",
    "f = lambda x: np.log10(x) => NumPy",
    "f = lambda x: np.linalg.solve(x, x[0])\nx = np.eye(2) => NumPy",
    "f = lambda x: x * np.random.rand() => draws",
    "rng = np.random.default_rng(0)\nf = lambda x: x * rng.normal() => draws",
    "f = lambda x: x * np.random.default_rng().normal() => draws",
    "f = lambda x: x * time.time() => clock",
    "steps = itertools.count()\nf = lambda x: x * next(steps) => iterator",
    "f = lambda x: elsewhere(lambda: w * 2) * x => another thread",
    "f = lambda x: elsewhere(lambda: w * 2) => another thread",
    "f = lambda v: gradient(lambda: v * w, Params(w))[w]\nx = w => Params",
    "f = lambda p: gradient(lambda: p[0] * p[1], Params(p))[p]\nx = [w, w] => Params",
]


@pytest.mark.parametrize("case", REFUSALS)
def test_what_compiled_code_could_not_repeat_is_refused_at_the_users_line(case):
    program, words = case.split(" => ")
    namespace = load(program)
    place = r"\w+\.py" if words == "another thread" else r"model\.py"
    with pytest.raises(TraceError, match=rf"^{place}:\d+ .*{words}"):
        jit(namespace["f"])(namespace["x"])


def test_a_function_that_counts_its_calls_is_right_until_it_is_refused():
    f = jit(load("n = 0\ndef f(x):\n global n\n n += 1\n return n * x")["f"])
    assert [f(1), f(1)] == [1, 2]
    with pytest.raises(TraceError, match="n changed"):
        f(1)


def test_changing_an_argument_in_place_is_refused():
    def step(x):
        x += 1
        return x

    assert jit(step)(1) == 2
    with pytest.raises(TraceError, match="in place"):
        jit(step)(np.ones(2))


def test_a_value_stored_away_while_tracing_cannot_be_used_later():
    kept, w = [], Value(2)
    jit(lambda x: kept.append(w * x) or x)(3)
    (h,) = kept
    for use in (lambda: h.data, lambda: h + 1, h.backward, lambda: jit(lambda x: h * x)(1)):
        with pytest.raises(TraceError, match="stored away"):
            use()


def test_a_state_carried_from_call_to_call_is_refused():
    f = jit(load("b = Box(h=0.0)\ndef f(x):\n b.h = w * x + b.h\n return b.h")["f"])
    assert f(1).data == 3
    with pytest.raises(TraceError, match="stored away"):
        f(1)


def test_side_effects_run_only_while_tracing():
    log = []
    f = jit(lambda x: log.append("ran") or x)
    assert ([f(1), f(2), f(3)], log) == ([1, 2, 3], ["ran"])


def test_a_trace_past_the_size_limit_is_refused_and_the_next_call_works(monkeypatch):
    assert trace.NODE_LIMIT >= 10_000_000
    monkeypatch.setattr(trace, "NODE_LIMIT", 1000)
    f = jit(lambda x: sum(x * x))
    for size in (400, 1_000_000):
        with pytest.raises(TraceError, match=r"test_stale_traces\.py:\d+ .*1,000 operations.*map"):
            f(np.ones(size))
    assert f(np.ones(300)) == 300
