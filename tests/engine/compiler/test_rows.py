"""`map` and `mean` give what a loop over the function gives."""

import numpy as np
import pandas as pd
import pytest

import engine
from engine import Leaves, Value, floats, jit, values


def close(actual, expected):
    np.testing.assert_allclose(floats(actual), floats(expected), rtol=1e-12)


def test_keywords_are_shared_by_all_rows_and_their_numbers_cause_no_new_trace():
    f = jit(lambda x, *, shift, scale, mode: (x @ scale + shift) * (-1 if mode == "flip" else 1))
    X = np.arange(6.0).reshape(3, 2)
    close(f.map(X, shift=1, scale=np.array([1, 10]), mode=None), [11, 33, 55])
    close(f.map(X, shift=2, scale=np.array([1, 0]), mode=None), [2, 4, 6])
    assert f.trace_count == 1
    assert f.mean(X, scale=np.ones(2), shift=0, mode="flip") == -5


@pytest.mark.parametrize("count", [1, 5, 700])
def test_gradients_reach_shared_and_captured_values(count):
    w, p, x = Value(2), values([3, 4]), np.linspace(1, 2, count)
    f = jit(lambda x, p: w * p[0] * x + p[1])
    loss = f.mean(x, p=p * 1)
    expected = np.array([3 * x.mean(), 2 * x.mean(), 1])
    x[:] = 0  # the caller's array is free to change once the call has returned
    loss.backward()
    close([w.grad, *Leaves(p).grad], expected)


def test_rows_may_be_values():
    X = values([[1, 2], [3, 4]])
    f = jit(lambda x: x[0] * x[1])
    (f.mean(X) + f.map(X)[0]).backward()
    assert Leaves(X.flat).grad.tolist() == [3, 1.5, 2, 1.5]


def several(x):
    return x[0], {"pair": [x[0], x[-1]], "scaled": np.array([2, 3]) * x[-1]}, None


@pytest.mark.parametrize("rows", [[[1, 2], [3, 6]], [[1, 2], [3, 0, 6]]], ids=["even", "ragged"])
def test_several_outputs_are_stacked_or_averaged_each_in_its_place(rows):
    first, rest, nothing = jit(several).map(rows)
    assert (first.tolist(), rest["pair"].tolist(), nothing) == ([1, 3], [[1, 2], [3, 6]], None)
    assert rest["scaled"].tolist() == [[4, 6], [12, 18]]
    first, rest, nothing = jit(several).mean(rows)
    assert (first, rest["pair"], rest["scaled"].tolist(), nothing) == (2, [2, 4], [8, 12], None)
    assert type(first) is float


@pytest.mark.parametrize("rows", [[[1], [-1], [2], [3]], [[1], [-1, 0], [2], [3]]])
def test_the_mean_of_a_condition_is_the_share_of_rows_where_it_holds(rows):
    f = jit(lambda x: x[0] > 0)
    assert f.map(rows).dtype == bool
    assert f.mean(rows) == 0.75


def test_an_output_that_is_not_used_sends_nothing_back():
    w = Value(0)
    f = jit(lambda x: (w * x, engine.sqrt(w + x)))
    f.mean([0, 4])[0].backward()
    f.map([0, 4])[1][1].backward()
    assert w.grad == 2 + 0.25


def test_ragged_rows_have_a_gradient_and_a_trace_for_each_length():
    w = Value(2)
    f = jit(lambda xs, y: w * sum(xs) * y)
    f.mean([[1], [2, 3], [4], []], [1, 2, 3, 4]).backward()
    assert (w.grad, f.trace_count) == ((1 + 10 + 12) / 4, 3)


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


def test_rows_of_any_real_type_and_stride_are_read_rightly():
    f = jit(lambda x: x[0] + 2 * x[1] - x[2] / 4)
    X = np.random.default_rng(0).integers(0, 250, (37, 3)).astype(float)
    kinds = ["?", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "g", ">f8", ">i4", "O"]
    tables = [X.astype(kind) for kind in kinds]
    tables += [(X - 125).astype("i1"), X.astype("u8") << 56, unaligned(X), X[::-3], X.tolist()]
    tables += [np.broadcast_to(X[0], X.shape), np.broadcast_to(X[:, :1], X.shape), pd.DataFrame(X)]
    for table in tables:
        close(f.map(table), np.asarray(table, dtype=float) @ [1, 2, -0.25])


def test_rows_may_be_matrices():
    X = np.arange(30.0).reshape(2, 3, 5).transpose(2, 1, 0)
    close(jit(lambda x: x.T @ x).map(X), [x.T @ x for x in X])


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_number_of_threads_changes_no_result(threads):
    x = np.linspace(0, 1, 3001)
    engine.set_threads(threads)
    try:
        assert engine.get_threads() == threads
        close(jit(engine.exp).map(x), np.exp(x))
    finally:
        engine.set_threads(None)


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda f: f.map([1, 2], [1]), ValueError, r"as many rows.*\[2, 1\]"),
        (lambda f: f.map([1, 2], 3), TypeError, "argument 2 has no rows"),
        (lambda f: f.map(x=[1], y=[1]), TypeError, "positional argument"),
        (lambda f: f.mean([], []), ValueError, "at least one row"),
        (lambda f: f.mean([np.ones(1), np.ones(2)], [1, 1]), ValueError, "one shape"),
        (lambda f: f.map([1j], [1]), TypeError, "real numbers"),
    ],
)
def test_misuse_gets_an_error_that_names_the_cause(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(jit(lambda x, y: x * y))
