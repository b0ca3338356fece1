"""A compiled function gives the eager answer or refuses. It never gives an old or a wrong one."""

import linecache

import numpy as np
import pytest

import nn
from engine import TraceError, floats, jit

PRELUDE = """
import collections, copy, dataclasses, functools, itertools, pathlib, pickle, random, time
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
    "b = Box()\ndef f(x):\n if not hasattr(b, 'w'): b.w = Value(1)\n return b.w * x"
    " => b.w.data = 5",
]


def load(program, source=True):
    namespace, name = {"__name__": "__main__"}, f"cell {hash(program)} {source}/model.py"
    if source:
        linecache.cache[name] = (0, None, (program + "\n").splitlines(keepends=True), name)
    exec(PRELUDE, namespace)
    exec(compile(program, name, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("case", EDITS)
def test_an_edit_takes_effect_at_the_next_call(case, source):
    program, edit = case.split(" => ")
    namespace = load(program, source)
    fast = jit(namespace["f"])
    before = floats(fast(namespace["x"]))
    exec(edit, namespace)
    actual, expected = (floats(f(namespace["x"])) for f in (fast, namespace["f"]))
    assert not np.array_equal(before, expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


# A program that defines f, and after "=>" words from its refusal.
REFUSALS = [
    "f = lambda x: w.grad * x => gradient",
    "f = lambda x: copy.copy(w) * x => copies",
    "m = nn.Neuron(1)\nf = lambda x: copy.deepcopy(m)([x]) => copies",
    "f = lambda x: (w * x).backward() => changes the data",
    "f = lambda x: x * np.random.default_rng().normal() => system's randomness",
    "f = lambda x: x * random.Random().random() => system's randomness",
    "h = w * w\nf = lambda x: gradient(lambda: h * w * x, Params(w))[w] => Params",
    "f = lambda x: x * time.time() => clock",
    "f = lambda x: x * pathlib.Path('flag').exists() => file",
    "steps = itertools.count(1)\nf = lambda x: x * next(steps) => iterator",
    "steps = itertools.cycle([1, 2])\nf = lambda x: x * next(steps) => iterator",
    "steps = iter([1, 2])\nf = lambda x: x * next(steps) => iterator",
    "steps = (k for k in range(9))\nf = lambda x: x * sum(steps) => iterator",
    "f = lambda x: elsewhere(lambda: w * 2) * x => another thread",
    "f = lambda x: elsewhere(lambda: w * 2) => another thread",
    "f = lambda x: elsewhere(lambda: w.data) * x => another thread",
]


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("case", REFUSALS)
def test_what_compiled_code_could_not_repeat_is_refused_at_the_users_line(case, source):
    program, words = case.split(" => ")
    namespace = load(program, source)
    place = r"<string>" if words == "another thread" else r"model\.py"
    with pytest.raises(TraceError, match=rf"^{place}:\d+ .*{words}"):
        jit(namespace["f"])(namespace["x"])


# Programs whose calls affect each other.
STATEFUL = [
    "n = 0\ndef f(x):\n global n\n n += 1\n return n * x",
    "b = Box(h=0.0)\ndef f(x):\n b.h = 0.5 * x + b.h\n return b.h",
    "d = {'n': 1.0}\ndef f(x):\n d['n'] *= x\n return d['n']",
    "A = np.ones(3)\ndef f(x):\n A[1] += x\n return A.sum()",
    "A = np.ones(3); B = A[1:]\ndef f(x):\n A[1] += x\n return B.sum()",
    "log = []\ndef f(x):\n log.append(x)\n return len(log)",
    "left = [1, 2, 3, 4]\nf = lambda x: x * left.pop()",
    "seen = set()\ndef f(x):\n seen.add(len(seen))\n return x * len(seen)",
    "q = collections.deque([1, 2, 3])\ndef f(x):\n q.rotate()\n return x * q[0]",
    "import heapq; h = [1, 2, 3, 4]\nf = lambda x: x * heapq.heappop(h)",
    "import queue; q = queue.Queue(); [q.put(k) for k in range(9)]\nf = lambda x: x * q.get()",
    "import queue; q = queue.SimpleQueue(); q.put(1); q.put(2); q.put(3)\nf = lambda x: q.get()",
    "import io; s = io.StringIO('123')\nf = lambda x: x * int(s.read(1))",
    "def f(x):\n np.random.seed(0)\n return x * np.random.rand()",
    "def f(x):\n random.seed(0)\n return x * random.random()",
    "f = lambda x: x * np.random.RandomState(0).rand()",
    "g = functools.cache(lambda k: k + 1)\nf = lambda x: x * g(2)",
    "class C:\n @functools.cached_property\n def k(s): return 3\nc = C()\nf = lambda x: x * c.k",
]


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("program", STATEFUL)
def test_a_series_of_calls_gives_the_plain_results_until_it_is_refused(program, source):
    fast, plain = jit(load(program, source)["f"]), load(program)["f"]
    for x in (2.0, 3.0, 2.0):
        try:
            actual = fast(x)
        except TraceError:
            return
        assert actual == pytest.approx(plain(x), rel=1e-13)


def test_a_flag_that_is_switched_back_and_forth_makes_two_traces():
    namespace = load("flag = True\nf = lambda x: x if flag else -x")
    fast = jit(namespace["f"])
    for namespace["flag"] in [True, False] * 3:
        assert fast(2.0) == namespace["f"](2.0)
    assert fast.trace_count == 2


def test_the_numbers_of_a_models_parameters_are_read_at_each_call():
    model = nn.Linear(2, 1, seed=0)
    f = jit(lambda x: x * floats(model.parameters()).sum())
    f(1.0)
    model.parameters().data = [1, 2, 3]
    assert f(1.0) == 6


def test_fit_refuses_a_kept_view_of_the_weights_that_it_moves():
    model, X = nn.Linear(2, 1, seed=0), np.eye(2)
    start = model.weight.data

    def loss(output, y):
        return nn.mse(output, y) + ((model.weight - start) ** 2).sum()

    with pytest.raises(TraceError, match=r"W\.data\.copy\(\)"):
        nn.fit(model, X, X[0], loss, progress=False)
    start = start.copy()
    assert len(nn.fit(model, X, X[0], loss, epochs=2, progress=False).loss) == 2
