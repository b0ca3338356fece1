import gc
import linecache
import sys
import types
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import nn
from engine import Leaves, Value
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.runtime.checker import checker
from engine.watching.watched import reader

PRELUDE = """
import collections, contextlib, contextvars, dataclasses, functools, logging, operator, os
import ctypes, math, threading, types, weakref
import numpy as np
import engine, nn
from engine import Value
class Box:
    def __init__(self, **fields): self.__dict__.update(fields)
"""

# A program that defines f, and after "=>" an edit that changes what f(2.0) gives.
INPUTS = [
    "a = 1\nf = lambda x: a * x => a = 2",
    "f = lambda x: abs(x) => abs = lambda x: -x",
    "a = 1\ng = lambda: [a for _ in 'x']\nf = lambda x: g() => a = 2",
    "g = lambda: 1\nf = lambda x: g() => g.__code__ = (lambda: 2).__code__",
    "def g(): return g.k\ng.k = 1\nf = lambda x: g() => g.k = 2",
    "def make(a):\n def put(b):\n  nonlocal a; a = b\n return (lambda x: (lambda: a)()), put\n"
    "f, put = make(1) => put(2)",
    "a = [1]\nf = lambda x, a=a: a[0] => a[0] = 2",
    "f = lambda x, a=1: a => f.__defaults__ = (2,)",
    "f = lambda x, *, a=1: a => f.__kwdefaults__['a'] = 2",
    "a = 1\ndef f(x):\n class C: b = a\n return C.b => a = 2",
    "a = 1\nf = lambda x: globals()['a'] => a = 2",
    "b = Box(k=1)\nf = lambda x: eval('b.k') => b.k = 2",
    "b = Box(k=Box(j=1))\nf = lambda x: b.k.j => b.k.j = 2",
    "b = Box()\nf = lambda x: getattr(b, 'k', 1) => b.k = 2",
    "b = Box()\nf = lambda x: hasattr(b, 'k') => Box.k = 2",
    "b = Box(k=1)\nn = 'k'\nf = lambda x: getattr(b, n) => b.k = 2",
    "b = Box(k1=1)\nn = '1'\nf = lambda x: getattr(b, 'k' + n) => b.k1 = 2",
    "b = Box(k=1)\nf = lambda x: getattr(b, 'j' if x < 0 else 'k') => b.k = 2",
    "b = Box(k=1)\nf = lambda x: sum(vars(b).values()) => b.j = 2",
    "a = 1\nclass C:\n p = property(lambda s: a, lambda s, x: None)\nc = C()\n"
    "def f(x):\n c.p = x\n return c.p => a = 2",
    "class C:\n def __getattr__(s, n): return 1\nc = C()\nf = lambda x: c.k => c.k = 2",
    "d = {'a': 1}\nf = lambda x: [*map(d.get, 'ab')] => d['a'] = 2",
    "m = nn.MLP(1, [1])\nf = lambda x: len(m.parameters()) => m.extra = Value(1)",
    "m = nn.MLP(1, [1]); m.t = 1\nf = lambda x: len(m.parameters()) => m.t = Value(1)",
    "m = nn.MLP(1, [1]); m.t = []\nf = lambda x: len(m.parameters()) => m.t.append(Value(1))",
    "b = Box()\ndef f(x):\n try: return b.k\n except AttributeError: return 0 => b.k = 2",
    "b = Box(k=1)\nget = operator.attrgetter('k')\nf = lambda x: get(b) => b.k = 2",
    "b = Box(k=1)\ndef f(x):\n match b:\n  case Box(k=k): return k => b.k = 2",
    "class C:\n k = 1\n def __call__(s, x): return s.k\nf = C() => C.k = 2",
    "class C:\n k = 1\n def __call__(s, x): return s.k\nf = C() => f.k = 2",
    "class C:\n def m(s): return 1\nc = C()\nf = lambda x: c.m() => c.m = lambda: 2",
    "class C:\n def m(s): return 1\nclass D(C): pass\nc = D()\nf = lambda x: c.m()"
    " => D.m = lambda s: 2",
    "class C:\n k = 1\nclass D: k = 2\nc = C()\nf = lambda x: c.k => c.__class__ = D",
    "class C:\n def m(s): return s.k\nclass D(C):\n def m(s, x): return super().m()\n"
    "d = D(); d.k = 1\nf = d.m => d.k = 2",
    "class C:\n __slots__ = ('k',)\nc = C(); c.k = 1\nf = lambda x: c.k => c.k = 2",
    "class C:\n p = property(lambda s: s.k)\nc = C(); c.k = 1\nf = lambda x: c.p => c.k = 2",
    "class C:\n k = 1\n m = classmethod(lambda c: c.k)\nf = lambda x: C.m() => C.k = 2",
    "a = 1\nclass C:\n def __init__(s): s.k = a\nf = lambda x: C().k => a = 2",
    "a = 1\nclass C:\n def __init__(s): s.k = a\nc = C()\nf = lambda x: type(c)().k => a = 2",
    "d = {'k': 1}\nclass C:\n def __getattr__(s, n): return d[n]\nc = C()\nf = lambda x: c.k"
    " => d['k'] = 2",
    "class C(dict): __getattr__ = dict.get\nc = C(k=1)\nf = lambda x: c.k => c['k'] = 2",
    "class C(dict): pass\nc = C(k=1); c.__dict__ = c\nf = lambda x: c.k => c['k'] = 2",
    "class C:\n def append(s, x): return s.k\nc = C(); c.k = 1\nf = lambda x: c.append(x)"
    " => c.k = 2",
    "C = dataclasses.make_dataclass('C', ['k'])\nc = C(1)\nf = lambda x: dataclasses.astuple(c)"
    " => c.k = 2",
    "C = dataclasses.make_dataclass('C', ['k'])\nc, d = C(1), C(1)\nf = lambda x: c == d"
    " => c.k = 2",
    "t = collections.namedtuple('T', 'k')([1])\nf = lambda x: t.k[0] => t.k[0] = 2",
    "s = types.SimpleNamespace(k=1)\nf = lambda x: s.k => s.k = 2",
    "s = threading.local(); s.k = 1\nf = lambda x: s.k => s.k = 2",
    "s = contextvars.ContextVar('s')\nf = lambda x: s.get(1) => s.set(2)",
    "b = Box(k=1); r = weakref.ref(b)\nf = lambda x: r().k => b.k = 2",
    "b = Box(k=1); r = weakref.proxy(b)\nf = lambda x: r.k => b.k = 2",
    "b = Box(k=1); d = weakref.WeakValueDictionary(b=b)\nf = lambda x: d['b'].k => b.k = 2",
    "d = {'a': {'b': [1]}}\nf = lambda x: d['a']['b'][0] => d['a']['b'][0] = 2",
    "class C: k = 1\nc = C()\nf = lambda x: c.k => c.__dict__ = {'k': 2}",
    "d = {}\nf = lambda x: d.get('a', 1) => d['a'] = 2",
    "d = {'a': 1, 'b': 1}\nf = lambda x: d['a' if x < 0 else 'b'] => d['b'] = 2",
    "d = {'a': 1, 'b': 1}\nf = lambda x: d.get('a' if x < 0 else 'b') => d['b'] = 2",
    "d = {'ab': 1}\nn = 'b'\nf = lambda x: d.get('a' + n) => d['ab'] = 2",
    "d = {2.0: 1}\nf = d.get => d[2.0] = 2",
    "d = {'a': 1}\nv = d.values()\nf = lambda x: sum(v) => d['a'] = 2",
    "d = {'a': 1}\nv = types.MappingProxyType(d)\nf = lambda x: v['a'] => d['a'] = 2",
    "d = {'a': 1}\nv = collections.ChainMap(d)\nf = lambda x: v['a'] => d['a'] = 2",
    "d = collections.UserDict(a=1)\nf = lambda x: d['a'] => d['a'] = 2",
    "A = np.ones(3); B = A[1:]\nf = lambda x: B.sum() => A *= 2",
    "A = np.ma.array([1, 2], mask=[0, 0])\nf = lambda x: A.sum() => A[0] = np.ma.masked",
    "A = np.array([Box(k=1)])\nf = lambda x: A[0].k => A[0].k = 2",
    "f = np.poly1d([1.0, 2.0]) => f.coeffs[0] = 3",
    "a = 1\nf = np.vectorize(lambda x: a) => a = 2",
    "a = 1\nf = np.frompyfunc(lambda x: a, 1, 1) => a = 2",
    "a = [1]\nf = functools.partial(lambda x, a: a[0], a=a) => a[0] = 2",
    "a = 1\nf = functools.singledispatch(lambda x: a) => a = 2",
    "a = 1\nf = np.errstate(all='ignore')(lambda x: a) => a = 2",
    "a = 1\n@contextlib.contextmanager\ndef c(): yield a\ndef f(x):\n with c() as k: return k"
    " => a = 2",
    "g = functools.cache(lambda: Box(k=1))\nf = lambda x: g().k => g().k = 2",
    "g = functools.lru_cache(lambda: {'k': 1})\nf = lambda x: g()['k'] => g()['k'] = 2",
    "a = [1]\ng = functools.cache(lambda: a.pop())\nf = lambda x: g()\nf(0); a.append(2)"
    " => g.cache_clear()",
    "f = lambda x: os.environ.get('GRADWALK_K') => os.environ['GRADWALK_K'] = '2'",
    "f = lambda x: os.getenv('GRADWALK_K') => os.environ['GRADWALK_K'] = '2'",
    "a = 1\nf = engine.hessian(lambda x: a * x * x) => a = 2",
    "a = 1\np = engine.primitive('p', lambda x: x, lambda g, out, x: a * g)\nf = engine.grad(p)"
    " => a = 2",
    "a = 1\nf = engine.primitive('p', lambda x: a * x, lambda g, out, x: g) => a = 2",
    "w = [Value(1), Value(2)]\nb = Box(parameters=lambda: w[:1])\nv = w[0]\n"
    "f = lambda x: engine.gradient(lambda: v * x, engine.Params(b))[b] => w.reverse()",
    "m = nn.MLP(1, [1], seed=0)\nf = lambda x: m([x]).data => m.layers[0].neurons[0].b = Value(5)",
    "m = nn.Neuron(1, seed=0)\nf = lambda x: m([x]).data => m.w[0] = Value(5)",
    "class M(nn.Module):\n def __init__(s): s.v = [Value(1)]\nm = M()\n"
    "f = lambda x: isinstance(m, M) and len(m.parameters()) => m.v.append(Value(1))",
    "b = Box(k1=1)\nf = lambda x: getattr(b, f'k{x:.0f}', 0) + b.k1 => b.k2 = 2",
    "b = Box(k2=1)\nf = lambda x: getattr(b, f'k{x:.0f}') => b.k2 = 2",
    "n = ctypes.c_double(1)\nf = lambda x: n.value => n.value = 2",
    "class C:\n __k = 1\n def __call__(s, x): return s.__k\nf = C() => C._C__k = 2",
    "w = [1]\nf = lambda x: [w for w in 'ab'] + w => w = [2]",
    "a = [1]\ng = engine.watched(lambda: eval('a[0]'))\nf = lambda x: g() => a[0] = 2",
    "b = Box(k=1)\ng = engine.watched(lambda: b)\nf = lambda x: g().k => b.k = 2",
    "n = 0\ndef f(x):\n global n\n y = n\n y += 1\n return y => n = 2",
    "log = []\ndef f(x):\n n = len(log)\n if x < 0: log.append(1)\n return n => log.append(1)",
    "d = {}; k = [1]\ndef f(x):\n d[0] = k\n return d[0][0] => k[0] = 2",
    "a = [1]\ndef f(x, b=a):\n b += []\n return b[0] => a[0] = 2",
    "b = Box(k=1)\ndef f(x):\n if x < 0: b.k = 0\n return b.k => b.k = 2",
    "b = Box(k=1)\ndef f(x):\n for _ in (): b.k = 0\n return b.k => b.k = 2",
    "b = Box(k=1)\ndef f(x):\n c = Box(); c.k = 0; c = b\n return c.k => b.k = 2",
]

# Neither calling f nor the edit calls for a new trace.
BYSTANDERS = [
    "a = b = 1\nf = lambda x: a * x => b = 2; c = 3",
    "a = 0.5\nf = lambda x: a * x => a = float('0.5')",
    "w = Value(1)\nf = lambda x: w * x => w.data = 2; (w * w).backward()",
    "b = Box(k=1, j=1)\nf = lambda x: b.k => b.j = 2; b.i = 3",
    "b = Box(k=1, j=1)\nf = lambda x: getattr(b, 'k', None) => b.j = 2",
    "c = dataclasses.make_dataclass('C', 'kj')(1, 1)\nf = lambda x: c.k => c.j = 2",
    "a = 1\nclass C:\n def m(s, x): return x\n def other(s): return a\nf = C().m => a = 2",
    "d = {'k': 1, 'step': 0}\nf = lambda x: d['k'] + d.get('j', 0) => d['step'] += 1",
    "log = logging.getLogger('captures')\ndef f(x): log.info('x'); print(x) => log.debug('y')",
    "m = nn.MLP(1, [2, 1])\nf = lambda x: m([x]) => nn.Neuron(2).w.pop(); m.zero_grad(); m.k = 1",
    "m = nn.MLP(1, [2, 1]); m.parameters()\nf = lambda x: m([x]) + sum(m.parameters())"
    " => m.zero_grad()",
    "m = nn.Neuron(1); m.epoch = 0; m.log = []\nf = lambda x: m([x])"
    " => m.epoch = 1; m.log.append(1)",
    "b = Box(k2=1, j=1)\nf = lambda x: getattr(b, f'k{x:.0f}') => b.j = 2",
    "b = Box(k=1); k = 1\nf = lambda x: b.k => k = 2",
    "k = 1; b = Box(k=1, j=1)\nf = lambda x: b.j * k => b.k = 2",
    "w = 1; b = Box(w=[1])\nf = lambda x: [w * x for w in b.w] => w = 2",
    "P = dataclasses.make_dataclass('P', 'k'); k = 1\nf = lambda x: P(x) == P(1) => k = 2",
    "a = 1\nclass C:\n def __init__(s): s.k = a\nf = lambda x: isinstance(x, C) => a = 2",
    "P = dataclasses.make_dataclass('P', 'k'); p = P(1)\n"
    "f = lambda x: dataclasses.replace(p, k=x).k => pass",
]

# A program that defines f and changes outside state, and after "=>" the places that it writes to.
WRITERS = [
    "calls = []\nf = lambda x: calls.append(x) => [(calls, None)]",
    "n = 0\ndef f(x):\n global n\n n += 1 => [(globals(), 'n')]",
    "def f(x):\n global n\n n = x => [(globals(), 'n')]",
    "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()"
    " => [(f.__closure__[0], None)]",
    "A = np.zeros((40, 40), order='F')\ndef f(x): A[1, 2] += x => [(A, None)]",
    "n = collections.Counter(); k = 'a'\ndef f(x): n[k] += 1 => [(n, 'a')]",
    "d = dict.fromkeys(range(20), 1.0); k = 3\ndef f(x): d[k] += 1 => [(d, 3)]",
    "d = {'n': 0, 'log': []}\ndef f(x):\n d['n'] += 1; d['log'].append(x); d['x'] = x"
    " => [(d, 'n'), (d['log'], None), (d, 'x')]",
    "class C:\n n = 0\n def __call__(s, x):\n  s.n += 1; C.n += 1; s.last = [x]\nf = C()"
    " => [(f, 'n'), (C, 'n'), (f, 'last')]",
    "b = Box(k=1)\ndef f(x): b.j = len(vars(b)) => [(b, 'j')]",
    "def f(x): f.n += 1\nf.n = 0 => [(f, 'n')]",
    "def f(x): f.n = x => [(f, 'n')]",
]


def load(case, source=True):
    program, edit = case.split(" => ")
    namespace, text, name = {"__name__": "__main__"}, PRELUDE + program + "\n", "<string>"
    if source:  # as a notebook keeps a cell's
        name = f"<cell {hash(text)}>"
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    exec(compile(text, name, "exec"), namespace)
    mode = "eval" if edit.startswith("[") else "exec"
    return namespace["f"], lambda: eval(compile(edit, "<edit>", mode), namespace)


def traced(f):
    """Return what guards a trace of f, in which `watched` functions speak for themselves."""
    captures = Captures(f)
    token = reader.set(captures.read)
    with mock.patch("engine.watching.watched.tracing", is_tracing=reader.get):
        f(2.0)
    reader.reset(token)
    return captures


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("case", INPUTS)
def test_an_edit_that_changes_the_result_is_noticed(case, source, monkeypatch):
    monkeypatch.setenv("GRADWALK_K", "1")
    f, edit = load(case, source)
    before = repr(f(2.0))
    captures = traced(f)
    unchanged = checker(captures.facts())
    assert unchanged(), captures.change()
    edit()
    assert not unchanged() and captures.change()
    assert repr(f(2.0)) != before


@pytest.mark.parametrize("case", BYSTANDERS)
def test_unrelated_state_is_ignored(case):
    f, edit = load(case)
    captures = traced(f)
    edit()
    assert checker(captures.facts())(), captures.change()


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("case", WRITERS)
def test_what_a_function_writes_is_outside_and_listed_and_can_be_released(case, source):
    f, places = load(case, source)
    captures = traced(f)
    assert not checker(captures.facts())()
    found = {(id(owner), key) for owner, key, _ in captures.writes()}
    assert found == {(id(owner), key) for owner, key in places()}
    for owner, key in places():
        assert captures.is_outside(owner)
        captures.release(owner, key)
    f(3.0)
    assert checker(captures.facts())() and not captures.writes(), captures.change()


def test_releasing_a_place_releases_only_what_nothing_else_leads_to():
    lone, shared = np.zeros(2), np.zeros(2)
    box = SimpleNamespace(state=[lone, shared], other=shared)
    captures = Captures(lambda: (box.state, box.other))
    assert captures.is_outside(lone[1:]) and not captures.is_outside(np.zeros(2))
    captures.release(box, "state")
    lone += 1
    assert checker(captures.facts())()
    shared += 1
    assert not checker(captures.facts())()


def test_a_file_that_was_edited_after_it_ran_does_not_mislead(tmp_path):
    namespace, path = {"a": 1, "b": SimpleNamespace(k=1)}, tmp_path / "edited.py"
    exec(compile("f = lambda: b.k * a", str(path), "exec"), namespace)
    path.write_text("f = lambda: b.k.a")
    unchanged = checker(Captures(namespace["f"]).facts())
    namespace["a"] = 2
    assert not unchanged()


def test_a_change_is_described_by_its_path():
    f, edit = load("m = Box(ls=[Box(scale=1)])\nf = lambda x: m.ls[0].scale => m.ls[0].scale = 2")
    captures = Captures(f)
    edit()
    assert captures.change() == "m.ls[0].scale changed"


def test_extras_are_searched_for_the_names_that_the_function_mentions():
    settings = SimpleNamespace(scale=1, other=1)
    captures = Captures(lambda x, s: x * s.scale, [settings])
    settings.other = 2
    assert checker(captures.facts())()
    settings.scale = 2
    assert not checker(captures.facts())()


@pytest.mark.parametrize("folder", ["project", "site-packages"])
@pytest.mark.parametrize(
    "body", ["import rates.table; return rates.table.get()", "from rates import g; return g()"]
)
def test_a_users_package_is_followed_wherever_it_lives(folder, body, tmp_path, monkeypatch):
    (package := tmp_path / folder / "rates").mkdir(parents=True)
    (package / "__init__.py").write_text("def g():\n from .table import get\n return get()")
    (package / "table.py").write_text("rate = 1\ndef get(): return rate")
    monkeypatch.syspath_prepend(package.parent)
    f, _ = load(f"def f(x): {body} => pass")
    try:
        captures = Captures(f)
        f(0)
        assert not checker(captures.facts())()  # there is new code to read
        captures = Captures(f)
        assert checker(captures.facts())()
        sys.modules["rates.table"].rate = 2
        assert captures.change() == "rate changed"
    finally:
        del sys.modules["rates"], sys.modules["rates.table"]


@pytest.mark.parametrize(
    "edit",
    [
        "t.loc[0, 'a'] = 9.0",
        "t['a'] *= 2",
        "t['c'] = 1",
        "t.loc[1, 'name'] = 'z'",
        "t.loc[1, 'maybe'] = None",
        "t.columns = ['b', 'a', 'name', 'maybe']",
        "t.index = [1, 0]",
        "t.loc[2] = t.loc[0]",
        "s.iloc[0] = 5",
    ],
)
def test_an_edit_to_a_pandas_object_is_noticed(edit):
    pytest.importorskip("pandas")
    f, edit = load(
        "import pandas as pd\ns = pd.Series([1, 2])\n"
        "t = pd.DataFrame(dict(a=[1.0, 2], b=[3, 4], name=['x', 'y'], maybe=pd.array([1, 2])))\n"
        f"f = lambda x: t['a'].sum() + t.b.values[0] + t.loc[0, 'b'] + s[0] => {edit}"
    )
    captures = Captures(f)
    f(0)
    assert checker(captures.facts())(), captures.change()
    edit()
    assert not checker(captures.facts())()


def test_deep_and_circular_structures_are_searched_to_the_end():
    chain = last = SimpleNamespace(rest=None)
    for _ in range(3000):
        chain = SimpleNamespace(rest=[chain])
    last.rest = [chain]
    captures = Captures(lambda: chain.rest)
    assert checker(captures.facts())()
    last.rest.pop()
    assert not checker(captures.facts())()


def test_captures_hold_no_cycle():
    model, weights = nn.MLP(2, [2, 1]), Leaves([Value(1)])

    def f(x):
        return model(x) * weights[0]

    Captures(f)
    gc.collect()
    assert checker(Captures(f).facts())()
    assert gc.collect() == 0


def test_code_with_no_source_does_not_lead_into_its_whole_package(monkeypatch):
    package = types.ModuleType("their_package")
    package.unrelated = []
    monkeypatch.setitem(sys.modules, package.__name__, package)
    namespace = {"__package__": package.__name__, "__name__": "their_package.part"}
    captures = Captures(eval("lambda x, name: getattr(x, name).scale", namespace))
    assert not captures.is_outside(package.unrelated)
