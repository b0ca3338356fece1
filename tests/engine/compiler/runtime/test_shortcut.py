"""From its third call on, a small function takes a shortcut. Nothing may show that it does."""

import gc
import weakref

import numpy as np
import pytest

from engine import TraceError, Value, floats, grad, jit, take, values
from engine.compiler.runtime import dispatch


def warmed(f, *arguments):
    fast = jit(f)
    fast(*arguments), fast(*arguments)
    assert fast.__call__.__name__ == "shortcut"
    return fast


RESULTS = {
    "number": lambda a, x: a * x[0, 1],
    "array": lambda a, x: a * x,
    "list": lambda a, x: [[a, x[1, 0]], [2.5, a * a]],
    "tuple of one": lambda a, x: (a + x[1, 2],),
    "tuple": lambda a, x: (a, x.T, [x[0, 0]], np.array(a * 2), x[:0]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_shortcut_returns_what_the_first_call_would(name, monkeypatch):
    fast, x = warmed(RESULTS[name], 9.0, np.ones((2, 3))), np.arange(6.0).reshape(2, 3)
    cases = [(2.0, x), (-3.5, x + 1)]
    expected = [repr(jit(RESULTS[name])(*arguments)) for arguments in cases]
    monkeypatch.delattr(dispatch, "pack")
    assert [repr(fast(*arguments)) for arguments in cases] == expected


@pytest.mark.parametrize(
    "x", [[3, np.float32(4)], [True, 2.0], [Value(3.0), 4.0], (3.0, 4.0), [1.0], [[1.0], [2.0]]]
)
def test_a_list_of_numbers_is_told_from_whatever_resembles_one(x):
    def f(x):
        return (x + x)[:3]

    assert repr(warmed(f, [1.0, 2.0])(x)) == repr(jit(f)(x))


def test_a_call_that_has_no_shortcut_is_asked_for_one_only_once(monkeypatch):
    asked, fast = [], jit(lambda x: 2 * x)
    monkeypatch.setattr(dispatch, "shortcut", lambda *how: asked.append(how))
    assert [fast(1.0) for _ in range(5)] == [2.0] * 5
    assert len(asked) == 1


def test_a_refusal_after_a_shortcut_names_the_users_line():
    fast = warmed(lambda x: x[0], np.ones(2))
    with pytest.raises(TraceError, match=r"test_shortcut\.py:\d+ .*to_numpy"):
        fast(pytest.importorskip("pandas").Series([1.0, 2.0]))


def test_a_compiled_function_is_freed_at_once_and_its_call_may_outlive_it():
    fast = warmed(lambda x: 2 * x, 1.0)
    call, gone = fast.__call__, weakref.ref(fast)
    del fast
    assert gone() is None
    assert (call(2.0), call(np.ones(2)).tolist()) == (4.0, [2.0, 2.0])


@pytest.mark.parametrize(
    "arguments",
    [
        (True, np.ones(2)),
        (2.0, np.array([True, False])),
        (2.0, np.ones(1)),
        (2, np.ones(2)),
        (2.0, np.arange(2)),
        (2.0, np.arange(4.0)[::2]),
        (2.0, np.arange(2.0).astype(">f8")),
        (2.0, np.ones((1, 2))),
        (2.0, [1.0, 2.0]),
        (2.0, 3.0),
        (np.ones(2), np.ones(2)),
        (Value(2.0), np.ones(2)),
        (2.0, values([1.0, 2.0])),
    ],
)
def test_other_arguments_take_the_general_path(arguments):
    def f(a, x):
        return x + x, a + a

    assert repr(warmed(f, 2.0, np.ones(2))(*arguments)) == repr(jit(f)(*arguments))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_reads_weights_afresh_and_leaves_earlier_results_alone(dtype):
    w = values([1.0, 2.0], dtype=dtype)
    fast = warmed(lambda x: floats(w * x), np.ones(2))
    first = fast(np.array([3.0, 4.0]))
    w[0].data = 5.0
    assert fast(np.array([1.0, 1.0])).tolist() == [5.0, 2.0]
    assert (first.tolist(), first.dtype) == ([3.0, 8.0], float)


def test_it_sees_a_rebound_variable():
    scale = 2.0
    fast = warmed(lambda x: scale * x, 1.0)
    scale = 3.0
    assert fast(1.0) == 3.0


def test_it_reports_a_bad_index_and_works_afterwards():
    fast = warmed(lambda x, i: take(x, i), np.arange(3.0), 1)
    with pytest.raises(IndexError, match="outside 0 to 2"):
        fast(np.arange(3.0), 3)
    assert fast(np.arange(3.0), 2) == 2.0


def test_it_steps_aside_inside_a_derivative_or_a_trace():
    fast = warmed(lambda x: x * x, 2.0)
    assert grad(lambda x: fast(x) + fast(2.0) * x)(3.0) == 10.0
    assert jit(lambda x: fast(x) + fast(2.0))(3.0) == 13.0


def test_it_keeps_the_weights_that_it_reads_when_its_trace_is_replaced():
    scale = 1.0
    fast = warmed(lambda x: floats(sum(values(np.full(20_000, 2.0))[::1000] * x) * scale), 1.0)
    scale = 2.0
    fast.map([1.0, 2.0])
    scale = 1.0
    gc.collect()
    rubbish = [np.full(20_000 + k, 7.0) for k in range(200)]
    assert (fast(1.0), len(rubbish)) == (40.0, 200)


@pytest.mark.parametrize("way", ["map", "mean"])
def test_rows_and_keywords_take_it_too(way, monkeypatch):
    def f(x, i, *, shift, mode):
        return x[i] + shift, {"all": x * len(mode), "big": [x[0] > 3, i]}

    X, index = np.arange(12.0).reshape(4, 3), np.array([0, 2, 1, 1])
    fast, expected = getattr(jit(f), way), repr(getattr(jit(f), way)(X, index, shift=2, mode="ab"))
    for _ in range(2):
        fast(np.tile(X, (2, 1)), np.tile(index, 2), shift=1, mode="ab")
    with pytest.raises(ValueError, match="as many rows"):
        fast(X, index[:3], shift=1, mode="ab")
    monkeypatch.delattr(dispatch, "pack")
    assert repr(fast(X, index, shift=2, mode="ab")) == expected


def test_structures_take_it_if_they_are_alike():
    def f(p):
        return p.get("a", 7.0) * p["b"][0] + p["b"][1]

    fast = warmed(f, {"a": 2.0, "b": (np.ones(1), 1)})
    for p in ({"a": 3.0, "b": (np.ones(1), 5)}, {"c": 3.0, "b": [2.0, 1.0]}):
        assert fast(p) == f(p)


def test_it_holds_only_for_the_integer_that_set_a_shape():
    fast = warmed(lambda n, x: np.ones(n) * x, 2, 1.0)
    assert fast(3, 2.0).tolist() == [2, 2, 2]


def test_a_loss_takes_a_shortcut_that_sees_new_weights_and_keeps_old_ones(monkeypatch):
    w = values([1.0, 2.0])
    fast = warmed(lambda x, k: (w[k] * w).sum() * x[0], [1.0], 0)
    monkeypatch.delattr(dispatch, "pack")
    first = fast([2.0], 1)
    w.data = [3.0, 4.0]
    second = fast([1.0], 0)
    first.backward()
    assert (first.data, second.data, w.grad.tolist()) == (12.0, 21.0, [4.0, 10.0])


def test_a_function_with_state_or_chance_takes_a_shortcut_too(monkeypatch):
    generator, seen = np.random.default_rng(0), {"total": 0.0}

    def f(x):
        seen["total"] += x
        return generator.random()

    fast = warmed(f, 1.0)
    monkeypatch.delattr(dispatch, "pack")
    assert fast(2.0) != fast(3.0)
    assert seen == {"total": 7.0}


@pytest.mark.parametrize("make", [list, np.array, lambda x: np.array([x, x]).T.copy()])
@pytest.mark.parametrize("gain", [2.0, Value(2.0)])
def test_padded_arguments_take_it_only_while_their_lengths_agree(make, gain):
    def f(a, xs, ys):
        return sum(np.sum(x) for x in xs) * a * gain + sum(np.sum(y) for y in ys)

    fast = jit(f)
    for n, m in [*((n, n) for n in (1, 2, 3, 4, 5, 32, 33, 40, 64, 6, 7)), (7, 5), (5, 7), (0, 0)]:
        xs, ys = make([1.0 + k for k in range(n)]), make([0.5 * k for k in range(m)])
        assert fast(3.0, xs, ys) == f(3.0, xs, ys)


def test_lists_of_changing_length_share_a_shortcut(monkeypatch):
    fast = jit(lambda tokens: sum(token * token for token in tokens))
    assert [fast([2] * n) for n in range(1, 7)] == [4, 8, 12, 16, 20, 24]
    monkeypatch.delattr(dispatch, "pack")
    assert [fast([3] * n) for n in (9, 20)] == [81, 180]
    assert fast.trace_count == 2
