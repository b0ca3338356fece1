"""What `fit` raises, and the weights that it leaves."""

import copy
import gc
import inspect
import itertools
import os
import signal
import sys

import numpy as np
import pytest

import engine
import nn
from engine import Value

from .training import (
    LABELS,
    TARGETS,
    TOKENS,
    Line,
    X,
    classifier,
    decaying,
    embedded,
    fit,
)


@pytest.mark.skipif(os.name != "posix", reason="needs an interval timer")
def test_ctrl_c_keeps_the_weights_of_a_whole_step():
    class Counting(nn.Optimizer):
        state = ("count",)

        def update(self, weight, gradient, lr, step, count):
            return (step + count + 1) / 2, count + 1

    model = Line()
    optimizer, data = Counting(model, 0.0), (np.ones((20_000, 3)), np.ones(20_000))
    fit(model, *data, None, optimizer, 1, 1)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    try:
        for delay in np.linspace(0.001, 0.02, 12):
            with pytest.raises(KeyboardInterrupt):
                # It repeats, as Python drops one that comes in a finalizer of some garbage.
                signal.setitimer(signal.ITIMER_REAL, delay, 2)
                fit(model, *data, None, optimizer, 100_000, 1)
            signal.setitimer(signal.ITIMER_REAL, 0)
            (steps,) = set(model.parameters().data)
            model.parameters().grad = 0
            optimizer.step()
            assert set(model.parameters().data) == {steps + 1}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        signal.signal(signal.SIGALRM, before)


def test_ctrl_c_stops_fit_in_whichever_call_it_comes():
    """NumPy calls some Python from C and drops what that raises, as when a class is a dtype."""
    model = classifier()
    optimizer, calls, stops = nn.Adam(model), itertools.count(), 0

    def interrupt(frame, event, arg):
        is_entry = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_entry and next(calls) == stops:
            raise KeyboardInterrupt

    fit(model, X, LABELS, None, optimizer, 1)
    gc.disable()
    try:
        while True:
            calls = itertools.count()
            try:
                sys.setprofile(interrupt)
                fit(model, X, LABELS, None, optimizer, 1)
                break
            except KeyboardInterrupt:
                stops += 1
            finally:
                sys.setprofile(None)
    finally:
        gc.enable()
    assert 50 < next(calls) <= stops  # the one that ended ran out of calls to interrupt


def test_a_nan_loss_names_its_step_and_leaves_the_weights_from_before_it():
    w = Value(5.5)  # falls by 1 at each step, so the seventh takes the root of -0.5
    with pytest.raises(FloatingPointError, match="loss turned nan in step 3 of epoch 2"):
        fit(
            lambda x: w + engine.sqrt(w.detach()),
            [0] * 4,
            [0] * 4,
            output_itself,
            nn.SGD([w], 1),
            5,
            1,
        )
    assert w.data == -0.5


def output_itself(output, target):
    return output


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divergence_leaves_finite_weights(dtype):
    model = nn.MLP(3, [4, 1], "none", seed=0, dtype=dtype)
    with pytest.raises(FloatingPointError, match="lower learning rate"):
        fit(model, X, TARGETS, None, nn.SGD(model, 1e3, momentum=0.9), 100, 7)
    assert np.isfinite(model.parameters().data).all()


def spoilt(array, entry):
    array = array.astype(float)
    array.flat[-1] = entry
    return array


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": LABELS[1:]}, "X has 23 rows but y has 22"),
        ({"X": X[:0], "y": LABELS[:0]}, "X has no rows"),
        ({"X": X[:, :2]}, "3 weights was given 2 inputs"),
        ({"X": spoilt(X, np.nan)}, "X holds NaN in row 22, column 2"),
        ({"X": spoilt(X, -np.inf)}, "X holds -inf in row 22"),
        ({"X": spoilt(X, 1e39)}, "too large for float32"),
        ({"y": spoilt(LABELS, np.nan)}, "y holds NaN in row 22"),
        ({"y": spoilt(LABELS, 3)}, r"from 0 to 2, not 3 \(row 22\)"),
        ({"y": spoilt(LABELS, -1)}, "from 0 to 2, not -1"),
        ({"y": TARGETS}, "whole number"),
        ({"y": None}, "y must have a row for each sample"),
        ({"loss": nn.mse}, r"output has shape \(3,\) but the target has shape \(\)"),
        ({"loss": lambda output, label: output}, "one number, not 3"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"validation": (spoilt(X, np.nan), LABELS)}, "validation X holds NaN"),
        ({"validation": (spoilt(X, 1e39), LABELS)}, "validation X .* too large"),
        ({"validation": (X, spoilt(LABELS, 3))}, "in the validation data"),
        ({"validation": (X[:, :2], LABELS)}, "validation X have shape"),
        ({"validation": 0.1}, "a pair"),
        ({"patience": 2}, "needs validation"),
        ({"epochs": 1.5}, "epochs must be a whole number"),
        ({"seed": -1, "shuffle": True}, "seed must be a whole number"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"schedule": lambda epoch: -1}, "lr must be"),
        ({"callback": []}, "callback must be a function"),
        ({"optimizer": nn.SGD}, "optimizer must be like"),
        ({"optimizer": nn.SGD([Value(0)])}, "none of the optimizer's parameters"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(change, cause, trained):
    model, optimizer = trained
    twin, theirs = copy.deepcopy(trained)
    with pytest.raises((ValueError, TypeError), match=cause):
        fit(model, **{"X": X, "y": LABELS, "optimizer": optimizer, "batch_size": 2, **change})
    assert (model.parameters().data == twin.parameters().data).all()
    assert optimizer.compiled.steps == theirs.compiled.steps
    assert np.array_equal(*(np.hstack(x.compiled.state) for x in (optimizer, theirs)))


@pytest.fixture(scope="module")
def trained():
    model = classifier(dtype="float32")
    optimizer = decaying(model)
    fit(model, X, LABELS, None, optimizer, 1, 2)
    return model, optimizer


@pytest.mark.parametrize("index", [6, -1, 0.5])
def test_an_index_outside_an_embedding_changes_nothing(index):
    model, bad = embedded(), spoilt(TOKENS, index)
    for training, validation in ((bad, None), (TOKENS, (bad, LABELS))):
        with pytest.raises((IndexError, ValueError), match="index"):
            fit(model, training, LABELS, batch_size=2, validation=validation)
        assert (model.parameters().data == embedded().parameters().data).all()


def test_an_optimizer_whose_own_step_would_be_skipped_is_refused():
    class Clipped(nn.SGD):
        def step(self):
            self.params.grad = self.params.grad.clip(-1, 1)
            super().step()

    model = Line()
    with pytest.raises(TypeError, match=r"Clipped overrides step\(\)"):
        fit(model, X, TARGETS, optimizer=Clipped(model))
