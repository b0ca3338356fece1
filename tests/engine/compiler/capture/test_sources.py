"""Functions are rewritten wherever they were typed, and debuggers may look at their variables."""

import bdb
import linecache
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

from engine import TraceError, Value, grad, jit

CELL = """
import engine

def halvings(x):
    while x > 1:
        x = x / 2
    return x

slope = engine.jit(engine.grad(lambda x: halvings(x) if x > 0 else -x))
"""


def run_cell(text, name, monkeypatch):
    """Run code as a notebook does: its lines are in linecache, and in no file."""
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    namespace = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), namespace)
    return namespace


def test_a_notebook_cell_may_branch_and_loop(monkeypatch):
    slope = run_cell(CELL, "<cell 1>", monkeypatch)["slope"]
    assert [slope(x) for x in (-1.0, 0.5, 7.0)] == [-1, 1, 1 / 8]


def test_cloudpickle_takes_a_cells_source_to_another_process(monkeypatch):
    pickled = cloudpickle.dumps(run_cell(CELL, "<cell 2>", monkeypatch)["slope"])
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(7.0))"
    done = subprocess.run([sys.executable, "-c", worker], input=pickled, capture_output=True)
    assert done.stdout.strip() == b"0.125", done.stderr


def test_a_branch_with_no_source_is_refused():
    with pytest.raises(TraceError, match="source"):
        jit(eval("lambda x: x if x > 0 else -x"))(1.0)


def test_a_debugger_may_expand_every_variable():
    def expand(thing):
        for name in dir(thing):
            try:
                repr(getattr(thing, name))
            except Exception as error:
                repr(error)

    class Debugger(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code.co_name == "f" and frame.f_code.co_filename == __file__:
                lines.add(frame.f_lineno - f.__code__.co_firstlineno)
                for thing in [w, *frame.f_locals.values()]:
                    expand(thing)

    def f(x):
        squares = [v * v for v in x]
        total = x[0]
        for square in squares:
            if square > 1:
                total = total + square
        return total

    lines, w, x = set(), Value(1.0), np.arange(20.0)
    slopes = Debugger().runcall(jit(grad(f)), x)
    assert slopes.tolist() == [1, 0, *(2 * x[2:])]
    assert lines >= {1, 2, 3, 4, 5, 6}
