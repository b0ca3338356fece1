"""What a compiled function returns, and how it lives among threads, pickles and pictures."""

import collections
import contextlib
import copy
import dataclasses
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import engine
import nn
from engine import Params, TraceError, Value, draw, first_nonfinite, gradcheck, jit, values, walk

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    a: float


@dataclasses.dataclass
class Plain:
    a: list


RESULTS = {
    "number": lambda x: x,
    "nothing": lambda x: None,
    "conditions": lambda x: (x > 0, True, [x < 0, x > 0]),
    "counts": lambda x: (x, len("abc"), [1, 2], np.arange(2)),
    "mixed list": lambda x: [x, x > 0, 3],
    "nested": lambda x: {"a": [[x, x], [x, 1.0]], "b": ([x], [], "text"), 3: [[x], [x, x]]},
    "arrays": lambda x: (np.array([[x, 1.0]]), np.array(x), np.zeros((0, 2))),
    "named tuple": lambda x: Pair(x, [x]),
    "dataclasses": lambda x: (Plain([x]), Slotted(x)),
    "dicts": lambda x: (collections.OrderedDict(a=x), collections.defaultdict(list, a=x)),
    "values": lambda x: [Value(x) * 2, x],
}


@pytest.mark.parametrize("name", RESULTS)
def test_results_have_the_types_that_the_function_returns(name):
    fast = jit(RESULTS[name])
    assert repr(fast(2.5)) == repr(fast(2.5)) == repr(RESULTS[name](2.5))


@pytest.mark.parametrize(
    ("f", "x"),
    [(lambda x: x.var(), pd.Series([1.0, 2, 4])), (lambda x: (x + x).sum(), np.ones(2, bool))],
    ids=["series", "bools"],
)
def test_an_argument_keeps_its_own_arithmetic_or_is_refused(f, x):
    with contextlib.suppress(TraceError):
        assert jit(f)(x) == pytest.approx(f(x))


def test_a_result_that_cannot_be_rebuilt_is_refused():
    with pytest.raises(TraceError, match="returns a function"):
        jit(lambda x: lambda: x)(1)


def test_results_of_earlier_calls_stay_as_they_were():
    w = Value(2)
    f = jit(lambda x: (w * w * x[0], x * 2))
    (first, array), (second, _) = f(np.ones(2)), f(np.full(2, 5.0))
    first.backward()
    assert (first.data, array.tolist(), w.grad, second.data) == (4, [2, 2], 4, 20)


def test_a_compiled_method_belongs_to_its_object():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @jit
        def apply(self, x):
            return self.scale * x

    a, b = Scaler(2), Scaler(3)
    assert (a.apply(1), b.apply(1), b.apply.mean([1, 3])) == (2, 3, 6)
    a.scale = 5
    assert a.apply.map([1, 2]).tolist() == [5, 10]


def test_several_threads_trace_and_call_one_function():
    w, start = Value(2), threading.Barrier(4)
    f = jit(lambda x: sum(w * x * x))

    def work(k):
        start.wait()
        for step in range(30):
            x = np.full(1 + k % 2, k + step)
            assert f(x).data == (w * int(x @ x)).data
            assert engine.grad(f)(x).tolist() == (4 * x).tolist()
            assert f.mean(np.tile(x, (1024, 1))).data == 2 * x @ x

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_eager_code_in_one_thread_is_untouched_by_a_trace_in_another():
    w, turns = Value(2), threading.Barrier(2, timeout=60)

    @engine.watched
    def let_the_other_run():
        if not turns.broken:
            turns.wait(), turns.wait(), turns.abort()

    def eager():
        turns.wait()
        data = (w * 3).data
        with contextlib.suppress(threading.BrokenBarrierError):
            turns.wait()
        return data

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(eager)
        assert (jit(lambda x: let_the_other_run() or w * x)(5).data, other.result()) == (10, 6)


@pytest.mark.parametrize("used", [False, True])
def test_cloudpickle_carries_a_compiled_function_with_its_own_weights(used):
    model = nn.MLP(2, [3, 1], activation="tanh", seed=0)
    f = jit(lambda x: model(x) ** 2)
    if used:
        f([1, 2]).backward()
    new_f, new_model = pickle.loads(cloudpickle.dumps((f, model)))
    assert new_f([1, 2]).data == f([1, 2]).data != 0
    new_model.parameters().data = 0
    assert new_f([1, 2]).data == 0 != f([1, 2]).data
    assert pickle.loads(cloudpickle.dumps(jit(engine.hessian(lambda x: x**3))))(2) == 12


def test_a_copy_of_a_compiled_result_has_its_number_and_says_that_it_has_no_graph():
    y = jit(lambda x: x * 2)(Value(1))
    assert copy.deepcopy(y).data == pickle.loads(pickle.dumps(y)).data == 2
    with pytest.raises(TypeError, match="detach"):
        copy.deepcopy(y).backward()
    assert copy.deepcopy(y.detach()).data == 2


def test_gradcheck_passes_on_one_output_on_several_and_on_a_mean():
    assert gradcheck(jit(lambda x, y: x * engine.exp(y)), 2, 3)
    assert gradcheck(jit(lambda x: np.sin(x) * x[0]), [1, 2, 3])
    model = nn.MLP(2, [3, 2], activation="tanh", seed=0)
    loss = jit(lambda x, y: nn.cross_entropy(model(x), y))
    assert gradcheck(lambda: loss.mean([[1, 2], [3, -1]], [0, 1]), Params(model))


def compiled_graph(outputs, at=3.0):
    x, w = Value(at, label="x"), Value(2, label="w")

    def layer(x):
        return w * x if outputs == 1 else [w * x, engine.sqrt(x - 2) + w]

    y = jit(layer)(x)
    return x, w, y * 5 if outputs == 1 else y[0] * y[1]


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_walk_through_a_compiled_call_ends_at_the_gradients(outputs, tmp_path):
    x, w, y = compiled_graph(outputs)
    steps = walk(y)
    totals = {step.parent: step.total for step in steps}
    assert (x.grad, w.grad) == (0, 0)
    y.backward()
    assert (totals[x], totals[w]) == (x.grad, w.grad) == {1: (10, 15), 2: (9, 15)}[outputs]
    for step in steps:
        assert step.local is None or step.upstream * step.local == step.contribution
    assert ("several" in str(steps)) == (outputs == 2)
    steps.save_as(tmp_path / "walk.html")
    assert "jit(layer)" in (tmp_path / "walk.html").read_text("utf-8")


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_drawing_shows_a_compiled_call_with_what_it_was_passed_and_captured(outputs):
    _, _, y = compiled_graph(outputs)
    y.backward()
    source = draw(y).source
    assert all(text in source for text in ("jit(layer)", ">x <", ">w <"))
    assert ("several" in source) == (outputs == 2)
    assert ", now" not in source


def test_first_nonfinite_names_the_compiled_call():
    assert first_nonfinite(compiled_graph(1)[2]) is first_nonfinite(compiled_graph(2)[2]) is None
    forward = first_nonfinite(compiled_graph(2, at=1)[2])
    assert forward.phase == "forward" and "jit(layer)" in str(forward)
    x, _, y = compiled_graph(2, at=2)
    backward = first_nonfinite(y)
    assert backward.phase == "backward" and backward.parent is x and "jit(layer)" in str(backward)
    assert first_nonfinite(jit(engine.log)(Value(0))).value == -np.inf


def test_a_mean_over_a_model_can_be_walked():
    W = values([[1, 2], [3, 4]], label="W")
    steps = walk(jit(lambda x: sum(W @ x)).mean([[1, 2], [3, 6]]))
    assert [step.total for step in steps] == [2, 4, 2, 4]
