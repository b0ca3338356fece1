"""Update and Descent against the same steps in NumPy."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest

import engine
import nn
from engine import Descent, Leaves, NonFinite, TraceError, Update, Value, batch_mean, jit, values
from engine.compiler.runtime import stretches

X = np.random.default_rng(0).normal(size=(700, 3))
Y = X @ [1.0, -2.0, 0.5]


def plain(weight, gradient, lr, step):
    return weight - lr * gradient


def momentum(weight, gradient, lr, step, velocity):
    velocity = 0.5 * velocity + gradient
    return weight - lr / (1 - 0.5**step) * velocity, velocity


def linear(rule=momentum, dtype="float64", trained=slice(None)):
    w = values([0.1, 0.2, 0.3], dtype=dtype)
    update = Update(rule, w[trained], states=int(rule is momentum))
    return w, Descent(jit(lambda x, y: (w @ x - y) ** 2), update)


def by_hand(order, batch_size, clip=np.inf, moves=1):
    w, velocity, losses = np.array([0.1, 0.2, 0.3]), 0.0, []
    for step, start in enumerate(range(0, len(order), batch_size), 1):
        rows = order[start : start + batch_size]
        errors = X[rows] @ w - Y[rows]
        gradient = 2 * errors @ X[rows] / len(rows) * moves
        gradient *= min(1, clip / (np.linalg.norm(gradient) + 1e-6))
        w, velocity = momentum(w, gradient, 0.01, step, velocity)
        losses += list(errors**2)
    return w, velocity, losses


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-3)])
@pytest.mark.parametrize("batch_size", [1, 7, 32, 300])
def test_descent_takes_the_steps_of_a_loop(batch_size, dtype, tolerance):
    (w, training), order = linear(dtype=dtype), np.random.default_rng(1).permutation(700)[:640]
    assert training.prepare(X, Y) == dtype
    losses = training.run(X, Y, order=order, batch_size=batch_size, lr=0.01)
    found = w.data, training.update.state[0], losses
    for actual, expected in zip(found, by_hand(order, batch_size), strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    assert training.update.steps == -(-640 // batch_size) and not w.grad.any()


def test_clipping_takes_the_norm_of_the_trained_weights_alone():
    (w, training), order = linear(trained=slice(0, 3, 2)), np.arange(100)
    training.run(X, Y, order=order, batch_size=8, lr=0.01, clip_norm=1.5)
    np.testing.assert_allclose(w.data, by_hand(order, 8, 1.5, np.array([1, 0, 1]))[0], rtol=1e-10)


def test_apply_follows_the_rule_with_state_that_can_be_read_set_and_copied():
    W, loose = values([[1.0, 2.0], [3.0, 4.0]], dtype="float32"), Value(5.0)
    leaves = Leaves([W[1, 0], loose, W[0, 1]])
    update = Update(momentum, leaves, states=1)
    leaves.grad = [1, 2, 3]
    update.apply(0.5)
    assert (W.data.tolist(), loose.data) == ([[1, -1], [2, 4]], 3)
    assert (update.state.tolist(), update.steps) == ([[1, 2, 3]], 1)
    update.state, update.steps = [[2, 0, -2]], 0
    twin = copy.deepcopy(update)
    for each in (update, twin):
        each.apply(0.5)
        assert each.leaves.data.tolist() == [0, 1, -3]
    with pytest.raises(ValueError, match=r"\(1, 3\), not \(3,\)"):
        update.state = [1, 2, 3]


def test_what_does_not_vary_by_weight_is_computed_in_double_precision():
    w = values([0.0], dtype="float32")
    w.grad = 1
    Update(lambda w, g, lr, step: w - g * (lr / (1 - (1 - 1e-9) ** step)), w).apply(1e-9)
    assert w.data[0] == pytest.approx(-1, rel=1e-6)


def test_a_step_before_any_gradient_is_refused():
    w = values([1.0, 2.0])
    update = Update(plain, w)
    with pytest.raises(ValueError, match=r"no gradient has reached.*backward\(\)"):
        update.apply(0.1)
    jit(lambda: 0 * w[0])().backward()
    update.apply(0.1)
    with pytest.raises(ValueError, match="no gradient has reached"):
        update.apply(0.1)
    assert update.steps == 1


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda w, g, lr, step: (w, g), ValueError, "must return 1 numbers"),
        (lambda w, g, lr, step, other=Value(1.0): w - other, TraceError, "reads a Value"),  # noqa: B008
    ],
)
def test_a_bad_rule_is_refused(rule, error, message):
    w = values([1.0])
    w.grad = 1
    with pytest.raises(error, match=message):
        Update(rule, w).apply(0.1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_bad_data_undoes_the_whole_run(bad):
    (w, training), spoiled = linear(dtype="float32"), X.copy()
    spoiled[650, 1], before = bad, w.data.tolist()
    with pytest.raises(ValueError, match="NaN or inf in float32"):
        training.run(spoiled, Y, order=np.arange(700), batch_size=4, lr=0.01)
    assert (w.data.tolist(), training.update.steps) == (before, 0)
    assert not training.update.state.any()


def test_a_nan_stops_training_with_the_weights_from_before_its_step():
    w = Value(10.5)
    signs = Update(lambda w, g, lr, step: w - engine.where(g > 0, lr, -lr), [w])
    training = Descent(jit(lambda x: engine.sqrt(w - x)), signs)
    with pytest.raises(NonFinite, match="gradient or a weight") as caught:
        training.run(np.full(50, 0.5), order=np.arange(50), batch_size=1, lr=1.0)
    assert (caught.value.step, w.data, signs.steps) == (10, 0.5, 10)


def test_a_branch_not_taken_spoils_no_step():
    def loss(x):
        root = engine.sqrt(w * x)
        return root if x > 0 else w

    w, x = Value(4.0), np.array([4.0, -1.0])
    Descent(jit(loss), Update(plain, [w])).run(x, order=[0, 1], batch_size=1, lr=1.0)
    assert w.data == 2.5


def test_random_numbers_are_fresh_however_the_run_is_cut(monkeypatch):
    def losses():
        w = Value(0.0)
        training = Descent(jit(lambda x: w * 0 + random.random()), Update(plain, [w]))
        random.seed(0)
        return training.run(np.zeros(1), order=np.zeros(90, int), batch_size=4, lr=0.1).tolist()

    usual = losses()
    monkeypatch.setattr(stretches, "STRETCH_SECONDS", 0)
    assert losses() == usual and len(set(usual)) == 90


@pytest.mark.parametrize("start", [0.0, 0], ids=["float", "int"])
def test_state_from_batch_means_is_carried_from_step_to_step(start):
    w, state = Value(1.0), SimpleNamespace(mean=start)

    def loss(x):
        state.mean = 0.5 * state.mean + batch_mean(x)
        return w * state.mean

    training = Descent(jit(loss), Update(plain, [w]))
    x = np.array([1.0, 3.0, 4.0, 6.0, 1.0])
    training.run(x, order=np.arange(5), batch_size=2, lr=1.0)
    assert (state.mean, w.data) == (4, 1 - 2 - 6 - 4)
    with pytest.raises(ValueError, match="NaN"):
        training.run(np.append(x, [1.0, np.nan]), order=np.arange(7), batch_size=2, lr=1.0)
    assert (state.mean, w.data) == (4, -11)


def test_a_loss_that_cannot_be_trained_is_refused_before_anything_changes():
    w, state = Value(1.0), SimpleNamespace(total=0.0)
    stale = w * 2

    def counting(x):
        state.total += x
        return w * x

    for loss, error, message in [
        (counting, TraceError, "from row to row"),
        (lambda x: stale * w * x, TraceError, "computed before training"),
        (lambda x, other=Value(1.0): other * x, ValueError, "none of the optimizer"),  # noqa: B008
        (lambda x: [w, x], ValueError, "one number, not 2"),
    ]:
        with pytest.raises(error, match=message):
            Descent(jit(loss), Update(plain, [w])).run([1.0], order=[0], batch_size=1, lr=1)
    assert (w.data, state.total) == (1, 0)


def test_an_error_in_the_report_leaves_whole_steps():
    def report(losses):
        raise KeyboardInterrupt

    w, training = linear()
    with pytest.raises(KeyboardInterrupt):
        training.run(X, Y, order=np.arange(700), batch_size=5, lr=0.01, report=report)
    np.testing.assert_allclose(w.data, by_hand(np.arange(5 * training.update.steps), 5)[0])


def test_an_activation_that_is_only_kept_ends_as_the_last_rows():
    class Keeper(nn.Module):
        def __init__(self):
            self.W = values([1.0, 2.0, 3.0])

        def __call__(self, x):
            self.h = self.W * x
            return self.h.sum()

    X, y = np.random.default_rng(0).normal(size=(10, 3)), np.arange(10.0)
    fast, plain = Keeper(), Keeper()
    optimizer = nn.SGD(fast.parameters(), lr=0.1)
    nn.fit(fast, X, y, nn.mse, optimizer, epochs=2, batch_size=4, shuffle=False, progress=False)
    optimizer = nn.SGD(plain.parameters(), lr=0.1)
    for rows in [range(4), range(4, 8), range(8, 10)] * 2:
        (sum(nn.mse(plain(X[k]), y[k]) for k in rows) / len(rows)).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert fast.W.data == pytest.approx(plain.W.data)
    assert fast.h.data == pytest.approx(plain.h.data)
