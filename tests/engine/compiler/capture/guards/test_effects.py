import gc
import random
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import nn
from engine import TraceError
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.guards.effects import checked

PRELUDE = (
    "import csv, datetime, functools, itertools, logging, os, pathlib, random, secrets, sys, time,"
    " uuid, numpy as np, nn"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.txt").write_text("1\n2\n3\n")
    return tmp_path


@pytest.fixture(params=["alone", "beside a thread"])
def company(request):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    if request.param != "alone":
        thread.start()
    yield
    done.set()
    if request.param != "alone":
        thread.join()


def run(setup, line):
    """Check a function that has `line` at model.py:5."""
    namespace = {"__name__": "__main__"}
    source = f"{PRELUDE}\n{setup}\ndef f():\n y = 1\n {line}\n y += 1\n return y"
    Path("model.py").write_text(source)
    exec(compile(source, str(Path("model.py").resolve()), "exec"), namespace)
    return checked(Captures(namespace["f"]), namespace["f"])


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    ("setup", "line", "cause"),
    [
        ("", "random.random()", "the global `random`"),
        ("", "return random.gauss(0, 1)", "the global `random`"),
        ("from random import choice", "choice([1, 2])", "the global `random`"),
        ("g = functools.partial(random.random)", "g()", "the global `random`"),
        ("", "nn.Neuron(2)", "the global `random`"),
        ("", "np.random.normal(size=2)", "the global `numpy.random`"),
        ("", "from numpy.random import rand; rand()", "the global `numpy.random`"),
        ("gs = [np.random.rand]", "gs[0]()", "the global `numpy.random`"),
        ("r = random.Random(0)", "r.uniform(0, 1)", "the generator `r`"),
        ("r = random.Random(0); r.gauss(0, 1)", "r.gauss(0, 1)", "the generator `r`"),
        ("r = np.random.RandomState(0)", "r.randn()", "the generator `r`"),
        ("rs = [np.random.default_rng(0)]", "rs[0].normal()", r"the generator `rs\[0\]`"),
        ("g = np.random.default_rng(0).normal", "g()", "the generator `g`"),
        ("r = np.random.default_rng(0)", "r.spawn(1)[0].normal()", "the generator `r`"),
        ("", "np.random.default_rng().normal()", "system's randomness"),
        ("", "np.random.RandomState().rand()", "system's randomness"),
        ("seed = None", "np.random.RandomState(seed).rand()", "system's randomness"),
        ("", "random.Random().random()", "system's randomness"),
        ("r = random.SystemRandom()", "r.random()", "system's randomness"),
        ("", "os.urandom(1)", "system's randomness"),
        ("", "secrets.randbelow(5)", "system's randomness"),
        ("", "uuid.uuid4()", "system's randomness"),
        ("it = iter([1, 1, 1])", "next(it)", "iterator `it`"),
        ("it = iter([1])", "next(it)", "iterator `it`"),
        ("it = iter({1: 1, 2: 2}.items())", "next(it)", "iterator `it`"),
        ("it = itertools.count()", "next(it)", "iterator `it`"),
        ("it = itertools.cycle([1, 2]); [next(it) for _ in 'abc']", "next(it)", "iterator `it`"),
        ("it = zip(range(3), 'abc')", "list(it)", "iterator `it"),
        ("it = np.arange(3).flat", "next(it)", "iterator `it`"),
        ("it = (1 for _ in range(5))", "next(it)", "iterator `it`"),
        ("it = map(abs, (1 for _ in range(5)))", "sum(it)", "iterator `it"),
        ("it = open('k.txt')", "next(it)", "iterator `it`"),
        ("it = csv.reader(open('k.txt'))", "next(it)", "iterator `it`"),
        ("", "time.time()", "the clock"),
        ("from time import perf_counter as t", "t()", "the clock"),
        ("", "datetime.datetime.now()", "the clock"),
        ("from datetime import date", "date.today()", "the clock"),
        ("", "input()", r"input\(\)"),
        ("", "[*open('k.txt')]", "a file"),
        ("p = pathlib.Path('k.txt')", "p.read_text()", "a file"),
        ("p = pathlib.Path('k.txt')", "p.exists()", "a file"),
        ("", "os.path.isfile('k.txt')", "a file"),
        ("", "os.path.getsize('k.txt')", "a file"),
        ("", "pathlib.Path('log.txt').write_text('y')", "a file"),
        ("import sqlite3; c = sqlite3.connect(':memory:')", "c.execute('select 1')", "connection"),
        ("import scipy.stats", "scipy.stats.norm.rvs()", "the global `numpy.random`"),
        ("file = open('k.txt')", "file.readline()", "a file"),
        ("", "np.loadtxt('k.txt')", "a file"),
        ("from numpy import fromfile", "fromfile('k.txt', sep=' ')", "a file"),
    ],
)
def test_new_input_is_refused_at_the_users_line(setup, line, cause, company):
    with pytest.raises(TraceError, match=f"^model.py:5 .*{cause}.*as an argument"):
        run(setup, line)
    assert sys.getprofile() is None


@pytest.mark.parametrize(
    ("setup", "line"),
    [
        ("", "random.Random(0).random()"),
        ("", "np.random.default_rng(0).normal()"),
        ("seed = 3", "np.random.RandomState(seed).rand()"),
        ("", "nn.Neuron(2, seed=0)"),
        ("r, it = np.random.default_rng(0), iter([1])", "r, it"),
        ("", "sum(next(iter([k])) for k in range(3))"),
        ("", "time.sleep(0); print(y); logging.getLogger('effects').error('y')"),
        ("log = sys.stderr", "print(y, file=log); log.write('y')"),
    ],
)
def test_repeatable_code_and_output_are_allowed(setup, line):
    assert run(setup, line) == 2


def test_a_first_import_may_do_anything(folder, monkeypatch):
    (folder / "noisy.py").write_text("import random, time\nk = random.random() + time.time()")
    monkeypatch.syspath_prepend(folder)
    assert run("", "import noisy; time.sleep(0)") == 2
    del sys.modules["noisy"]


def test_a_function_cannot_catch_its_refusal():
    with pytest.raises(TraceError, match="the clock"):
        run("def g():\n try: time.time()\n except TypeError: pass", "g()")


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        run("", "time.sleep(0); 1 / 0")


def test_plain_code_runs_once_with_no_hook():
    hooks = []

    def trace():
        hooks.append(sys.getprofile())
        return 7

    assert checked(Captures(lambda x: np.exp(x) + sum(x)), trace) == 7
    assert hooks == [None]


def test_another_threads_draws_are_not_blamed_on_the_function():
    def f():
        return np.random.default_rng(0).integers(1)

    asked, drawn = threading.Semaphore(0), threading.Semaphore(0)

    def draw():
        asked.acquire()
        random.random(), np.random.rand()
        drawn.release()

    def trace():
        asked.release()
        drawn.acquire()
        return f()

    threading.Thread(target=draw, daemon=True).start()
    assert checked(Captures(f), trace) == 0


def test_a_network_is_traced_with_no_hook():
    model = nn.Sequential(nn.MLP(2, [2, 2]), nn.Dropout(0.5))
    captures = Captures(lambda x, y: nn.cross_entropy(model(x), y) + sum(model.parameters()))
    assert checked(captures, lambda: [sys.getprofile()]) == [None]


def test_a_clock_that_the_collector_reads_is_not_blamed_on_the_function():
    readings = []

    def timed(*_):
        readings.append(time.perf_counter())

    class Garbage:
        def __del__(self):
            readings.append(time.perf_counter())

    def f(x):
        gc.collect()
        return x if x is not None else time.time()

    garbage = Garbage()
    garbage.cycle, captures = garbage, Captures(f)
    weakref.finalize(garbage, time.perf_counter)
    gc.callbacks.append(timed)
    try:
        del garbage
        assert checked(captures, lambda: f(1.0)) == 1.0
        assert len(readings) >= 3
        with pytest.raises(TraceError, match="reads the clock"):
            checked(captures, lambda: f(None))
    finally:
        gc.callbacks.remove(timed)
