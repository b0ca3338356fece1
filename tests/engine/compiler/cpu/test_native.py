import ctypes
import itertools
import os
import threading

import pytest

from engine.compiler.cpu import native
from engine.compiler.cpu.builder import I64, Code, Source

_new = itertools.count(1)  # so that no source has been compiled before


def adder(amount):
    code = Code(I64)
    (x,) = code.parameters
    for _ in range(200):
        x = x + amount
    return code.finish(x)


def check_adders():
    sources = {k: adder(k) for k in itertools.islice(_new, 24)}
    functions = native.compiled(sources.values())
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
    for k, source in sources.items():
        assert signature(functions[source].address)(1) == 1 + 200 * k


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)


def test_each_source_gets_its_own_code_and_no_thread_stays():
    before = set(threading.enumerate())
    check_adders()
    assert set(threading.enumerate()) <= before


def test_the_caller_compiles_it_all_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    check_adders()


def test_an_error_in_any_thread_reaches_the_caller():
    wrong = Source("() { nonsense }", (), "void")
    with pytest.raises(RuntimeError, match="nonsense"):
        native.compiled([*(adder(next(_new)) for _ in range(24)), wrong])
    check_adders()
