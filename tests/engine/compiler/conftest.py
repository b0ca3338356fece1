"""Fixtures that change where and how compiled code runs, and the checker after every pass."""

import platform
import weakref

import pytest

import engine
from engine.compiler import pipeline
from engine.compiler.cpu import native, workspace
from engine.compiler.ir.checker import check

OLDER = {"avx2": ("haswell", "+avx2,+fma"), "x86-64": ("x86-64", "+sse2")}
_code = {name: weakref.WeakValueDictionary() for name in OLDER}


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setattr(pipeline, "observers", [lambda name, program: check(program)])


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
def fenced(request, monkeypatch):
    """Start all working memory as NaN, and follow it with a fence that nothing may write to."""
    if "processor" in request.fixturenames:
        request.getfixturevalue("processor")  # first, as it may skip the test
    room, fences = workspace.room, []

    def with_fence(size):
        memory = room(size + 256)
        memory[:] = 0xFF
        fences.append(memory[size:])
        return memory[:size]

    monkeypatch.setattr(workspace, "room", with_fence)
    yield
    assert fences
    assert all((fence == 0xFF).all() for fence in fences), "compiled code wrote past its memory"
