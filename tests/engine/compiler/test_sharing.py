import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import Leaves, collector, dot, jit, values


def test_threads_that_call_backward_lose_no_gradient():
    weights = values(np.zeros(3000))
    f = jit(lambda x: dot(weights, x))

    def work(_):
        for _ in range(300):
            f(np.ones(3000)).backward()

    work(None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert set(Leaves(weights).grad) == {1500}


def test_a_decorated_function_of_a_module_survives_plain_pickle(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("import engine\n@engine.jit\ndef f(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    saved = pickle.dumps(__import__("doubling").f)
    del sys.modules["doubling"]
    assert pickle.loads(saved)(4.0) == 8.0


def test_making_many_leaves_does_not_run_a_collector_that_is_off():
    runs = []
    gc.disable()
    gc.callbacks.append(lambda phase, about: runs.append(phase))
    try:
        values(np.zeros(20_000))
    finally:
        gc.callbacks.pop()
        gc.enable()
    assert not runs


def test_making_many_leaves_neither_freezes_nor_thaws_anything(monkeypatch):
    monkeypatch.setattr(collector, "_spared", 0)
    before = gc.get_freeze_count()
    values(np.zeros(20_000))
    assert gc.get_freeze_count() == before
    gc.freeze()
    try:
        values(np.zeros(20_000))
        assert gc.get_freeze_count() > before + 10_000
    finally:
        gc.unfreeze()


def test_cycles_of_many_leaves_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(collector, "_spared", collector.RARELY - 30_000)
    cycles = []
    for _ in range(3):
        cycle = values(np.zeros(20_000))
        cycle.me = cycle
        cycles.append(weakref.ref(cycle))
        del cycle
    assert cycles[1]() is None


def test_compiling_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    assert jit(lambda x: x + gc.isenabled())(1.0) == 2
    with pytest.raises(ZeroDivisionError):
        jit(lambda x: x + 1 / 0)(1.0)
    assert gc.get_threshold() == before
