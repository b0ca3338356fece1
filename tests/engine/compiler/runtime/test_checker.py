"""Probes in machine code must say what the facts say in Python."""

import gc
import weakref
from types import ModuleType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Watch
from engine.compiler.runtime.checker import checker


def resized(a):
    shape, kept = a.shape, a.copy()
    a.resize(100_000, refcheck=False)
    a.resize(shape, refcheck=False)
    a[...] = kept


def reshaped_and_back(a):
    shape = a.shape
    a.resize(a.size, refcheck=False)
    a.resize(shape, refcheck=False)


EDITS = [
    lambda a: None,
    lambda a: a.fill(1),
    lambda a: a.flat.__setitem__(slice(-1, None), 7),
    lambda a: a.resize(a.shape[::-1], refcheck=False),
    lambda a: a.resize(0, refcheck=False),
    lambda a: a.setflags(write=False),
    lambda a: a.__setstate__(a.astype(">f8").__reduce__()[2]),
    resized,
    reshaped_and_back,
]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    shape=st.lists(st.sampled_from([0, 1, 2, 3, 40]), max_size=3),
    dtype=st.sampled_from([float, np.float32, np.uint8, object]),
    order=st.sampled_from("CF"),
    edit=st.sampled_from(EDITS),
    is_late=st.booleans(),
)
def test_an_array_is_judged_as_python_judges_it(shape, dtype, order, edit, is_late):
    live = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype, order=order)
    (watch := Watch()).contents(live)
    unchanged = checker(watch.facts())
    assert unchanged()
    edit(live)
    if is_late:
        unchanged = checker(watch.facts())
    assert unchanged() is (watch.change() is None)


def test_each_of_many_names_is_looked_at_and_none_in_python():
    module, kind, names = ModuleType("m"), type("Kind", (), {}), [f"n{k}" for k in range(20)]
    watch = Watch()
    for owner in (module, kind):
        for name in names[::2]:
            setattr(owner, name, print)
        for name in names:
            watch.attribute(owner, name)
    assert all(fact.probes() for fact in watch.facts())
    unchanged = checker(watch.facts())
    for owner in (module, kind):
        for k, name in enumerate(names):
            setattr(owner, name, len)
            assert not unchanged()
            delattr(owner, name) if k % 2 else setattr(owner, name, print)
            assert unchanged()


def test_an_array_that_has_only_moved_hides_no_later_change():
    first, namespace, watch = np.ones(3), {"f": print}, Watch()
    watch.contents(first)
    watch.item(namespace, "f")
    unchanged = checker(watch.facts())
    resized(first)
    assert unchanged()
    namespace["f"] = len
    assert not unchanged()


@pytest.mark.parametrize("namespace", [{}, {"name": print}])
def test_a_key_that_cannot_be_compared_is_a_change(namespace):
    class Touchy:
        def __hash__(self):
            return hash("name")

        def __eq__(self, other):
            raise RuntimeError

    (watch := Watch()).item(namespace, "name")
    unchanged = checker(watch.facts())
    namespace.clear()
    namespace[Touchy()] = 1
    assert unchanged() is False


def test_what_a_probe_reads_lives_as_long_as_the_checker_and_no_longer():
    live, watch = np.ones(5), Watch()
    watch.contents(live)
    unchanged, seen = checker(watch.facts()), weakref.ref(live)
    del live, watch
    gc.collect()
    assert seen() is not None and unchanged()
    del unchanged
    assert seen() is None
