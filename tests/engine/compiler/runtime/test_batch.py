"""`map` and `mean` give what a loop over the function gives."""

import random
import re
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import engine
from engine import Leaves, Value, batch_mean, floats, jit, values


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
    f = jit(lambda x: x[0] / 1 + x[1] / 0.5 - x[2] / 4)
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


ROWS = {
    "lists": [[1.0, 2.0], [3.0, 4.0]],
    "tuples": [(1.0, 2.0), (3.0, 4.0)],
    "ints": [[2**60 + 1, 2], [3, 4]],
    "bools": [[True, True], [False, True]],
    "bool arrays": np.array([[True, True], [False, True]]),
    "bytes": np.array([[200, 2], [3, 4]], np.uint8),
    "arrays": [np.array([1.0, 2.0]), np.array([3.0, 4.0])],
}


@pytest.mark.parametrize("name", ROWS)
def test_a_row_is_what_iterating_gives(name):
    f, rows = jit(lambda x: x + x), ROWS[name]
    mapped, expected = np.array(f.map(rows)), np.array([x + x for x in rows])
    assert (mapped.T if name == "tuples" else mapped).tolist() == expected.tolist()
    assert (mapped.dtype, f.trace_count) == (expected.dtype, 1)


def test_the_parts_of_a_row_keep_their_own_types():
    table = np.array([10.0, 20.0, 30.0])
    assert jit(lambda r: table[r[0]] * r[1]).map([[2, 0.5], [0, 2.0]]).tolist() == [15, 20]
    rows = [{"x": np.ones(2), "flip": True}, {"x": np.arange(2.0), "flip": False}]
    f = jit(lambda row: -row["x"].sum() if row["flip"] else row["x"].sum())
    assert (f.map(rows).tolist(), f.trace_count) == ([-2, 1], 1)


def test_no_rows_give_no_results():
    assert jit(lambda x: 2 * x).map(np.zeros((0, 3))).shape == (0, 3)
    assert jit(lambda x: 2 * x).map([]).shape == (0,)


def test_one_piece_of_code_serves_any_large_number_of_rows():
    f = jit(lambda x: x * x)
    for count in (300, 512, 513, 5000):
        close(f.map(np.arange(count) / 2), np.arange(count) ** 2 / 4)
    assert f.explain().count("for a map") == 1


@pytest.mark.parametrize("route", ["map", "mean"])
def test_masked_arrays_are_refused(route):
    hidden = np.ma.masked_array([1.0, 2e10], mask=[0, 1])
    for rows in (hidden, [hidden, hidden]):
        with pytest.raises(TypeError, match=r"(?i)masked"):
            getattr(jit(lambda x: x), route)(rows)


def test_rows_whose_integers_set_a_shape_take_turns():
    assert jit(lambda n: np.ones(n).sum()).map([2, 3, 2]).tolist() == [2, 3, 2]


def test_each_row_and_each_call_draws_its_own_random_numbers():
    f = jit(lambda x: x + random.random())
    random.seed(0)
    first, second = f.map(np.zeros(600)), f.map(np.zeros(600))
    assert len({*first, *second}) == 1200
    random.seed(0)
    assert f.map(np.zeros(600)).tolist() == first.tolist()


def test_an_assignment_happens_for_each_row_in_turn():
    state = SimpleNamespace(total=0.0, calls=0)

    def running(x):
        state.total += x
        return state.total

    def counting(x):
        state.calls += 1
        return x

    assert jit(running).map([1.0, 2.0, 4.0]).tolist() == [1, 3, 7]
    assert (jit(counting).mean([1.0, 2.0, 6.0]), state.calls, state.total) == (3, 3, 7)


def test_map_and_mean_compile_inside_another_compiled_function():
    w = Value(2)
    inner = jit(lambda x, shift: (w * x[0] + shift, [x[1], 1.0]))
    X = np.arange(1000.0).reshape(500, 2)
    for route in (inner.map, inner.mean):
        outer = jit(lambda X, route=route: route(X, shift=1.0))
        for actual, expected in zip(outer(X), route(X, shift=1.0), strict=True):
            close(actual, expected)
        assert int(re.search(r"(\d+) statements", outer.explain().replace(",", ""))[1]) < 200


def standardized(x, gain):
    centred = gain * x - batch_mean(gain * x)
    return np.tanh(centred / np.sqrt(batch_mean(centred * centred) + 0.1)) * x


@pytest.mark.parametrize("count", [1, 5, 300])
def test_a_mean_over_the_batch_has_the_value_and_gradient_of_the_whole_array(count):
    X, gain = np.random.default_rng(0).normal(size=(count, 3)), values([1.0, -2.0, 0.5])

    def whole(gain):
        centred = gain * X - (gain * X).mean(axis=0)
        return np.tanh(centred / np.sqrt((centred * centred).mean(axis=0) + 0.1)) * X

    expected = whole(gain.data)
    np.testing.assert_allclose(
        jit(standardized).map(X, gain=gain.data.copy()), expected, atol=1e-12
    )
    loss = jit(lambda x: standardized(x, gain).sum()).mean(X)
    loss.backward()
    slopes = engine.grad(lambda gain: whole(gain).sum() / count)(gain.data.copy())
    np.testing.assert_allclose(
        [loss.data, *gain.grad], [expected.sum() / count, *slopes], atol=1e-12
    )


def test_state_computed_from_a_batch_mean_is_written_once():
    state = SimpleNamespace(mean=np.zeros(2))

    def centre(x):
        mean = batch_mean(x)
        state.mean = 0.5 * state.mean + 0.5 * mean
        return x - mean

    f = jit(centre)
    assert f.map(np.array([[1.0, 2], [3, 6]])).tolist() == [[-1, -2], [1, 2]]
    f.mean(np.array([[4.0, 4], [4, 4], [4, 4]]))
    assert (state.mean.tolist(), f.trace_count) == ([2.5, 3], 1)


def test_a_mean_over_the_batch_of_one_sample_alone_says_what_to_do():
    with pytest.raises(ValueError, match=r"test_batch\.py:\d+ .*model\.eval\(\).*map, mean or fit"):
        jit(lambda x: x - batch_mean(x))(1.0)


def test_what_rows_share_may_be_overwritten_between_their_reads():
    def f(x, p):
        scratch = p * 2
        first = scratch[0] * x
        scratch[0] = 100.0
        return first + scratch[0]

    assert jit(f).map([1.0, 2.0], p=np.ones(40)).tolist() == [102, 104]


def test_a_batch_inside_a_row_is_refused():
    inner = jit(lambda x: x - batch_mean(x))
    with pytest.raises(engine.TraceError, match="inside another compiled"):
        jit(lambda X: inner.map(X)).map(np.ones((2, 3)))


def test_a_map_that_gives_values_is_not_compiled_for_each_new_count_of_rows():
    w, X = values([2.0, 3.0]), np.arange(1.0, 33)
    f = jit(lambda x, shift: (w[0] * x, np.sqrt(w[1] * x) + shift, x > 4))
    for count in [*range(17, 33), 23, 17]:
        x, w.grad = X[:count], 0
        scaled, roots, is_large = f.map(x, shift=1.0)
        (scaled.sum() + roots[-1]).backward()
        close(roots, np.sqrt(3 * x) + 1)
        close(w.grad, [x.sum(), np.sqrt(count / 12)])
        assert is_large.tolist() == (x > 4).tolist()
    assert f.explain().count("forward, for a map") == 5


def test_batch_mean_sees_only_the_given_rows_however_their_count_changes():
    w = Value(2.0)
    f = jit(lambda x: w * x - batch_mean(w * x))
    for count in range(9, 15):
        close(f.map(np.arange(count)), 2 * np.arange(count) - (count - 1))


def test_rows_that_pad_a_map_raise_nothing_by_their_own_draws():
    w, rng = Value(2.0), np.random.default_rng(0)

    @jit
    def gamble(risk):
        if (u := rng.random()) < risk:
            raise ValueError("lost")
        return w * u

    for count in range(18, 23):
        assert len(set(gamble.map(np.zeros(count)).data)) == count
    losses = 0
    for _ in range(400):
        try:
            gamble.map([0.0] * 16 + [0.1])
        except ValueError:
            losses += 1
    assert 20 < losses < 60


def test_a_row_warns_once_however_the_count_of_rows_changes():
    w = Value(2.0)

    @jit
    def f(x):
        if x > 0:
            warnings.warn("positive", stacklevel=1)
        return w * x

    for count in range(9, 15):
        with pytest.warns(UserWarning, match="positive") as seen:
            f.map([0.0] * (count - 1) + [1.0])
        assert len(seen) == 1
