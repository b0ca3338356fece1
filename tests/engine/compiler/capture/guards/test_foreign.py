"""The objects of libraries: one trace while they stay as they are, and a new one when not."""

import contextlib
import decimal
import importlib
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine
import nn
from engine import Value, jit, maximum, watched
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.guards.origins import is_library
from engine.compiler.runtime.checker import checker


def follows(f, edit):
    fast = jit(f)
    before = fast(2.0)
    assert before == fast(2.0) == pytest.approx(f(2.0)) and fast.trace_count == 1
    edit()
    assert before != fast(2.0) == pytest.approx(f(2.0))
    fast(2.0)
    assert fast.trace_count == 2


@pytest.mark.parametrize("use", ["attribute", "method", "pipeline"])
def test_a_refit_of_a_scaler_is_noticed(use):
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler().fit([[0.0], [2.0]])
    steps = importlib.import_module("sklearn.pipeline").make_pipeline(scaler)
    f = {
        "attribute": lambda x: x - scaler.mean_[0],
        "method": lambda x: x * scaler.transform([[5.0]])[0, 0],
        "pipeline": lambda x: x * steps.transform([[5.0]])[0, 0],
    }[use]
    assert Captures(f).functions == [f]
    follows(f, lambda: scaler.fit([[0.0], [8.0]]))


def test_torchs_constants_and_tensors_are_watched_and_its_code_is_not_read():
    torch = pytest.importorskip("torch")
    t = torch.ones(2, requires_grad=True)

    def f(x):
        return x * torch.pi * t[0].item()

    assert Captures(f).functions == [f]
    follows(f, lambda: t.data.fill_(3))


@pytest.mark.parametrize("listed", [False, True])
def test_a_slider_is_followed_and_its_figure_is_not(listed):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    widgets = importlib.import_module("matplotlib.widgets")
    slider = widgets.Slider(figure.add_subplot(211), "k", 0, 9, valinit=1)
    sliders, (line,) = [slider], figure.add_subplot(212).plot([1, 2])
    f = (lambda x: sum(s.val * x for s in sliders)) if listed else (lambda x: slider.val * x)
    unchanged = checker(Captures(f).facts())
    line.set_ydata([3, 4])
    assert unchanged()
    follows(f, lambda: slider.set_val(3))


def test_a_method_added_to_value_is_followed(monkeypatch):
    slope, w = 0.1, Value(-1.0)
    monkeypatch.setattr(Value, "leaky", lambda v: maximum(v, slope * v), raising=False)
    fast = jit(lambda v: v.leaky())
    assert fast(w).data == -0.1
    slope = 0.5
    assert fast(w).data == -0.5
    Value.leaky = lambda v: 3 * v
    assert fast(w).data == -3


def test_a_patched_library_function_is_noticed(monkeypatch):
    follows(lambda x: x * math.gcd(4, 6), lambda: monkeypatch.setattr(math, "gcd", min))


def test_a_watched_function_is_called_again_for_each_call(tmp_path):
    flag = tmp_path / "flag"
    exists = watched(lambda: flag.exists())
    follows(lambda x: x if exists() else -x, flag.touch)


def test_libraries_are_told_from_users_code():
    assert all(map(is_library, [np, np.ndarray, np.interp, os.getenv, Path, math.exp, engine.grad]))
    assert not any(map(is_library, [nn, nn.MLP, nn.cross_entropy, follows]))


@pytest.mark.parametrize(
    ("first", "large"), [("from typing import Any", True), ("from engine import Value", False)]
)
def test_a_large_package_is_a_library_unless_it_uses_the_engine(
    first, large, tmp_path, monkeypatch
):
    (package := tmp_path / "site-packages" / "bulky").mkdir(parents=True)
    for k in range(70):
        (package / f"part{k}.py").touch()
    (package / "__init__.py").write_text(first)
    monkeypatch.syspath_prepend(package.parent)
    module = importlib.import_module("bulky")
    try:
        assert is_library(module) is large
    finally:
        del sys.modules["bulky"]


def python(code, **environment):
    root = str(Path(engine.__file__).parents[1])
    paths = os.pathsep.join([environment.pop("PYTHONPATH", root), root, *sys.path])
    environment = {**os.environ, **environment, "PYTHONPATH": paths}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.split()


@pytest.mark.skipif(os.name == "nt", reason="makes a symbolic link")
def test_the_standard_library_is_known_through_a_link(tmp_path):
    (tmp_path / "prefix").symlink_to(sys.base_prefix)
    code = (
        "import dataclasses, os, sysconfig\n"
        "from engine.compiler.capture.guards.origins import is_library\n"
        "print(os.__file__.startswith(os.path.dirname(dataclasses.__file__)))\n"
        "print(is_library(dataclasses.replace), is_library(os.getenv))"
    )
    assert python(code, PYTHONHOME=str(tmp_path / "prefix")) == [b"False", b"True", b"True"]


def test_a_renamed_copy_of_nn_is_guarded_alike(tmp_path):
    for path in (root := Path(nn.__file__).parent).rglob("*.py"):
        text = path.read_text("utf-8").replace("from nn", "from other")
        (copy := tmp_path / "other" / path.relative_to(root)).parent.mkdir(
            parents=True, exist_ok=True
        )
        copy.write_text(text.replace("import nn", "import other as nn"), "utf-8")
    code = (
        "import nn, other\n"
        "from engine.compiler.capture.guards.captures import Captures\n"
        "for m in nn.MLP(2, [3, 1]), other.MLP(2, [3, 1]):\n"
        "    found = Captures(lambda x: m(x) + sum(m.parameters()))\n"
        "    print(sorted(f.__qualname__ for f in found.functions).__repr__().replace(' ', ''))"
    )
    ours, theirs = python(code, PYTHONPATH=str(tmp_path))
    assert ours == theirs and b"Neuron.__call__" in ours


def test_decimals_precision_is_read_at_each_call():
    with decimal.localcontext() as context:
        follows(lambda x: x * decimal.getcontext().prec, lambda: setattr(context, "prec", 5))


SETTINGS = {
    "sklearn": (
        lambda library: library.get_config()["working_memory"],
        lambda library: library.config_context(working_memory=7),
    ),
    "pandas": (
        lambda library: library.get_option("display.precision"),
        lambda library: library.option_context("display.precision", 2),
    ),
    "torch": (lambda library: library.is_grad_enabled() + 1, lambda library: library.no_grad()),
    "numpy": (
        lambda library: library.get_printoptions()["precision"],
        lambda library: library.printoptions(precision=2),
    ),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_that_a_library_keeps_is_read_at_each_call(name):
    library, (read, changed) = pytest.importorskip(name), SETTINGS[name]
    with contextlib.ExitStack() as stack:
        follows(lambda x: x * read(library), lambda: stack.enter_context(changed(library)))
