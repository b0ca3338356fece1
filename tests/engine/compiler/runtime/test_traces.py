"""Which calls share a trace, and what is said when few do."""

import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import engine
from engine import jit, values
from engine.compiler.runtime import traces


def test_a_flag_switched_back_and_forth_makes_two_traces():
    settings = SimpleNamespace(double=True)
    f = jit(lambda x: 2 * x if settings.double else x)
    for _ in range(6):
        assert f(1.5) == (3 if settings.double else 1.5)
        settings.double = not settings.double
    assert f.trace_count == 2


def test_an_integer_makes_a_new_trace_only_where_it_sets_a_shape():
    scaled, shaped = jit(lambda n: 0.5 * n), jit(lambda n: np.ones(n))
    for n in [*range(1, 13)] * 2:
        assert (scaled(n), shaped(n).shape) == (n / 2, (n,))
    assert (scaled.trace_count, shaped.trace_count) == (1, 12)


def test_state_that_keeps_changing_is_named_in_one_warning():
    settings = SimpleNamespace(gain=0.0)
    f = jit(lambda x: settings.gain * x)
    with pytest.warns(RuntimeWarning, match=r"traced \d+ times.*gain") as caught:
        for k in range(15):
            settings.gain = k + 0.5
            assert f(2.0) == 2 * k + 1
    assert [warning.filename for warning in caught] == [__file__]


def test_shapes_that_keep_changing_are_named_and_old_traces_go(monkeypatch):
    monkeypatch.setattr(traces, "WARN_AT_ARGUMENTS", 4)
    monkeypatch.setattr(traces, "MOST_TRACES", 3)
    f = jit(np.sum)
    with pytest.warns(RuntimeWarning, match=r"from \(1, 4\) to \(1, 5\)") as caught:
        assert [f(np.ones((1, n))) for n in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    assert (len(caught), f.explain().count("tracing took")) == (1, 3)


def test_a_few_traces_bring_no_warning():
    with warnings.catch_warnings(action="error"):
        f = jit(np.sum)
        assert [f(np.ones(n)) for n in range(1, 6)] == [1, 2, 3, 4, 5]


def test_state_that_changes_its_type_is_traced_again():
    state = SimpleNamespace(total=0)

    def add(x):
        state.total = state.total + x

    f = jit(add)
    for x in (0.25, 0.25, 0.5):
        f(x)
    assert state.total == 1


def test_explain_lists_the_loops_and_products_and_can_print_the_whole_form():
    W = values(np.ones((16, 24)))

    @jit
    def layer(x):
        return np.tanh(W @ x)

    layer(np.ones(24))
    text = layer.explain()
    assert text.startswith("jit(layer): 1 trace made") and "384 parameters" in text
    assert "matrix product: 1×24 by 24×16" in text and "loop of 16: tanh" in text
    assert "as traced" in layer.explain(form=True) and "as traced" not in text


def test_lengths_that_keep_changing_share_a_trace():
    w = engine.values([0.5, 2.0])

    def f(word, weights):
        total = 0.0
        for k, weight in zip(word, weights, strict=True):
            total = 0.9 * total + w[k] * weight
        return total / len(word) + weights[-1] + weights.mean()

    fast = jit(f)
    for n in range(1, 33):
        word, weights = [k % 2 for k in range(n)], np.linspace(1, 2, n)
        found, wanted = (
            engine.gradient(partial(g, word, weights), engine.Params(w)) for g in (fast, f)
        )
        assert fast(word, weights).data == pytest.approx(f(word, weights).data)
        assert found[w[1]] == pytest.approx(wanted[w[1]])
    assert fast.trace_count <= 6


def test_a_length_that_is_a_shape_gets_its_own_trace():
    fast = jit(lambda x: np.cumsum(x[::-1]))
    for n in range(1, 8):
        assert fast(np.arange(n)).tolist() == np.cumsum(np.arange(n)[::-1]).tolist()
