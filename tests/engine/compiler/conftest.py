"""Fixtures that change where and how compiled code runs."""

import platform
import weakref

import numpy as np
import pytest

import engine
from engine.compiler import plan
from engine.compiler.kernels import native
from engine.compiler.kernels.layout import Layout
from engine.compiler.passes.program import ALIGNMENT, Given

OLDER = {"avx2": ("haswell", "+avx2,+fma"), "x86-64": ("x86-64", "+sse2")}
_code = {name: weakref.WeakValueDictionary() for name in OLDER}


@pytest.fixture
def processor(request, monkeypatch):
    """Generate and run code for "avx2" or plain "x86-64", or for the "host" as usual."""
    if request.param == "host":
        return
    host, (name, features) = native.host(), OLDER[request.param]
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not is_x86 or not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"this processor cannot run code for {request.param}")
    monkeypatch.setattr(native, "host", lambda: native.Processor(host.triple, name, features))
    monkeypatch.setattr(native, "_alive", _code[request.param])


@pytest.fixture
def threads(request):
    engine.set_threads(request.param)
    yield request.param
    engine.set_threads(None)


@pytest.fixture
def fenced(monkeypatch):
    """Start every result as NaN, and follow each array with a fence that nothing may write to."""
    allocate, start, workspaces = Layout.allocate, plan.Workspace.__init__, []
    mark = -(2.0**100)

    def allocate_with_fence(layout, count, unit=ALIGNMENT):
        address = allocate(layout, count, unit)
        if unit == ALIGNMENT:
            vars(layout).setdefault("fences", []).append(allocate(layout, ALIGNMENT))
        return address

    def start_with_rubbish(workspace, layout, constants):
        start(workspace, layout, constants)
        for statement in layout.stored:
            if statement.varies or not isinstance(statement, Given):
                first = layout.address(statement.start)
                size = statement.size * (layout.tile if statement.varies else 1)
                workspace.numbers[first : first + size] = np.nan
        fences = np.array(vars(layout).get("fences", []), int)[:, None] + np.arange(ALIGNMENT)
        workspace.numbers[fences] = mark
        workspaces.append((workspace, fences))

    monkeypatch.setattr(Layout, "allocate", allocate_with_fence)
    monkeypatch.setattr(plan.Workspace, "__init__", start_with_rubbish)
    yield
    assert workspaces
    for workspace, fences in workspaces:
        assert (workspace.numbers[fences] == mark).all(), "a kernel wrote past its array"
