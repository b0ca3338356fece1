import copy
import os
import random
import signal
from dataclasses import dataclass

import numpy as np
import pytest

import engine
import nn
from engine import Value, values

RNG = np.random.default_rng(0)
X, LABELS, TARGETS = RNG.normal(size=(23, 3)), RNG.integers(0, 3, 23), RNG.normal(size=23)
OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.01}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
]


def classifier(**options):
    return nn.MLP(3, [5, 3], seed=0, **options)


def fit(*args, **options):
    return nn.fit(*args, **{"progress": False, "shuffle": False, **options})


def eager(model, X, y, loss, optimizer, epochs, batch_size):
    means = []
    for _ in range(epochs):
        total = 0.0
        for start in range(0, len(X), batch_size):
            rows = range(start, min(start + batch_size, len(X)))
            batch = sum(loss(model(X[row]), y[row]) for row in rows)
            optimizer.zero_grad()
            (batch / len(rows)).backward()
            optimizer.step()
            total += batch.data
        means.append(total / len(X))
    return means


def decaying(params):
    return nn.Adam(params, lr=0.02, weight_decay=0.1)


def follows_eager(build, X, y, loss, optimizer=decaying, batch_size=7, epochs=2):
    """Train one model by fit and its twin by a plain loop, compare them, and return the first."""
    ours, twin = build(), build()
    before = ours.parameters().data
    history = fit(ours, X, y, loss, optimizer(ours), epochs, batch_size)
    expected = eager(twin, X, y, loss, optimizer(twin), epochs, batch_size)
    assert history.loss == pytest.approx(expected, abs=1e-10)
    assert ours.parameters().data == pytest.approx(twin.parameters().data, abs=1e-10)
    assert np.abs(ours.parameters().data - before).max() > 1e-3
    return ours


class Line(nn.Module):
    def __init__(self):
        self.w, self.b = [Value(0.1 * k) for k in range(3)], Value(0.5)

    def __call__(self, x):
        return sum(w * x for w, x in zip(self.w, x, strict=True)) + self.b


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows whenever a pass of the compiler runs."""
    from engine.compiler import pipeline

    made = []
    monkeypatch.setattr(pipeline, "observers", [lambda name, program: made.append(name)])
    return made


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_fit_follows_pytorch_step_for_step(name, options):
    torch = pytest.importorskip("torch")
    model = classifier()
    layers = [torch.nn.Linear(3, 5), torch.nn.ReLU(), torch.nn.Linear(5, 3)]
    peer = torch.nn.Sequential(*layers).double()
    for layer, linear in zip(model.layers, peer[::2], strict=True):
        rows = torch.tensor(layer.parameters().data.reshape(len(layer.neurons), -1))
        linear.weight.data, linear.bias.data = rows[:, :-1].clone(), rows[:, -1].clone()
    ours = getattr(nn, name)(model.parameters(), **options)
    theirs = getattr(torch.optim, name)(peer.parameters(), **options)

    def peer_step(rows):
        theirs.zero_grad()
        logits = peer(torch.tensor(X[rows]))
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS[rows]))
        loss.backward()
        theirs.step()
        return loss.item()

    def assert_same_weights():
        parts = [torch.column_stack([x.weight, x.bias]).ravel() for x in peer[::2]]
        assert model.parameters().data == pytest.approx(torch.cat(parts).tolist(), abs=1e-8)

    batches = [slice(start, start + 7) for start in range(0, len(X), 7)]
    for rows in batches * 2:
        history = fit(model, X[rows], LABELS[rows], nn.cross_entropy, ours, 1, 7)
        assert history.loss == pytest.approx([peer_step(rows)], abs=1e-8)
        assert_same_weights()
    fit(model, X, LABELS, nn.cross_entropy, ours, 10, 7)
    for rows in batches * 10:
        peer_step(rows)
    assert_same_weights()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_fit_follows_the_eager_loop_with_each_optimizer(name, options):
    def optimizer(model):
        return getattr(nn, name)(model.parameters(), **options)

    follows_eager(classifier, X, LABELS, nn.cross_entropy, optimizer)


@pytest.mark.parametrize(("rows", "batch_size"), [(23, 1), (23, 1000), (1, 7), (1003, 1000)])
def test_each_batch_is_averaged_over_its_own_rows(rows, batch_size):
    rng = np.random.default_rng(rows)
    data = rng.normal(size=(rows, 3)), rng.integers(0, 3, rows)
    follows_eager(classifier, *data, nn.cross_entropy, lambda m: nn.SGD(m, 0.1), batch_size)


@pytest.mark.parametrize(
    ("loss", "outputs", "y"),
    [
        (nn.mse, 1, TARGETS[:, None]),
        (nn.mse, 3, X[::-1]),
        (nn.hinge, 1, np.sign(TARGETS)),
        (nn.binary_cross_entropy, 1, TARGETS > 0),
        (nn.cross_entropy, 3, np.eye(3)[LABELS] * 0.7 + 0.1),
        (lambda out, t: engine.where(abs(out - t) < 1, (out - t) ** 2, abs(out - t)), 1, TARGETS),
    ],
)
def test_fit_follows_the_eager_loop_with_each_loss(loss, outputs, y):
    follows_eager(lambda: nn.MLP(3, [4, outputs], "tanh", seed=0), X, y, loss)


def test_a_users_module_of_plain_values_trains():
    follows_eager(Line, X, TARGETS, nn.mse)


def test_a_plain_function_trains_with_an_optimizer_of_its_values():
    a, b = Value(0), Value(0)
    x = np.linspace(-1, 1, 9)
    fit(lambda x: a * x + b, x, 2 * x - 1, optimizer=nn.SGD([a, b], 0.5), epochs=60)
    assert (a.data, b.data) == pytest.approx((2, -1))


@pytest.mark.parametrize("trained", [slice(20, None), slice(0, None, 3)])
def test_parameters_left_out_of_the_optimizer_stay_frozen(trained):
    def optimizer(model):
        return decaying(model.parameters()[trained])

    model = follows_eager(classifier, X, LABELS, nn.cross_entropy, optimizer)
    moved = model.parameters().data != classifier().parameters().data
    assert not np.delete(moved, trained).any()


def test_unused_parameters_have_no_gradient_but_still_decay():
    def build():
        model = classifier()
        model.spare = [Value(1.0), values([2.0, 3.0])]
        return model

    assert follows_eager(build, X, LABELS, nn.cross_entropy).spare[0].data < 1


def test_tied_weights_get_one_step_from_the_sum_of_their_gradients():
    class Tied(nn.Module):
        def __init__(self):
            self.W = values(np.random.default_rng(0).normal(size=(4, 3)))
            self.twice = nn.Layer(4, 4, activation="tanh", seed=0)
            self.twice.neurons[1].w[0] = self.twice.neurons[0].w[2]

        def __call__(self, x):
            return self.W.T @ self.twice(self.twice(self.W @ x))

    follows_eager(Tied, X, X, nn.mse)


def embedded():
    return nn.Sequential(nn.Embedding(6, 3, seed=0), np.ravel, nn.MLP(6, [3], seed=0))


TOKENS = RNG.integers(0, 5, (23, 2))


def test_an_embedding_trains():
    follows_eager(embedded, TOKENS, LABELS, nn.cross_entropy)


def test_a_users_optimizer_trains():
    class RMSProp(nn.Optimizer):
        state = ("square",)

        def update(self, weight, gradient, lr, step, square):
            square = 0.9 * square + 0.1 * gradient**2
            return weight - lr / step * gradient / (engine.sqrt(square) + 1e-6), square

    follows_eager(classifier, X, LABELS, nn.cross_entropy, lambda model: RMSProp(model, 0.01))


def test_a_penalty_over_all_parameters_is_right_and_is_compiled_once(compilations):
    def penalised(model):
        def loss(output, label):
            return nn.cross_entropy(output, label) + 0.1 * sum(p * p for p in model.parameters())

        return loss

    def between_epochs(epoch, history):
        model.zero_grad()
        counts.append((len(compilations), len(model.parameters())))

    model, twin, counts = classifier(), classifier(), []
    loss, optimizer = penalised(model), decaying(model)
    for _ in range(2):
        fit(model, X, LABELS, loss, optimizer, 3, 7, callback=between_epochs)
    assert len(counts) == 6 and len(set(counts)) == 1
    eager(twin, X, LABELS, penalised(twin), decaying(twin), 6, 7)
    assert model.parameters().data == pytest.approx(twin.parameters().data, abs=1e-10)


def test_state_carries_over_between_step_and_fit():
    model, twin = classifier(), classifier()
    optimizer = decaying(model)
    for train in (eager, fit, eager, fit):
        train(model, X, LABELS, nn.cross_entropy, optimizer, 1, 7)
    eager(twin, X, LABELS, nn.cross_entropy, decaying(twin), 4, 7)
    assert model.parameters().data == pytest.approx(twin.parameters().data, abs=1e-10)


def test_a_schedule_sets_each_epochs_rate_and_compiles_nothing(compilations):
    class Trainer(Line):
        def loss(self, output, target):
            return nn.mse(output, target)

    model, twin, rates = Trainer(), Line(), [0.1, 0.0, 0.03]
    model.optimizer, theirs = nn.SGD(model, 0.0), nn.SGD(twin)
    fit(model, X, TARGETS, model.loss, model.optimizer, 1, 7)
    assert compilations
    compilations.clear()
    method = model.loss
    history = fit(model, X, TARGETS, method, model.optimizer, 3, 7, schedule=rates.__getitem__)
    assert not compilations
    for theirs.lr in rates:
        eager(twin, X, TARGETS, nn.mse, theirs, 1, 7)
    assert history.lr == rates
    assert model.parameters().data == pytest.approx(twin.parameters().data, abs=1e-12)


def test_a_changed_model_or_loss_takes_effect_at_the_next_call():
    @dataclass
    class Scaled:
        factor: float

        def __call__(self, output, target):
            return self.factor * nn.mse(output, target)

    model, loss = Line(), Scaled(1.0)
    for _ in range(2):
        outputs = engine.floats([model(x) for x in X])
        assert nn.predict(model, X) == pytest.approx(outputs[:, None])
        history = fit(model, X, TARGETS, loss, nn.SGD(model, 0.0), 1)
        assert history.loss == pytest.approx([loss.factor * np.mean((outputs - TARGETS) ** 2)])
        model.b, loss.factor = Value(7.0), 3.0


def test_the_default_loss_suits_the_targets():
    model = classifier()
    for y, loss in ((LABELS, nn.cross_entropy), (LABELS[:, None], nn.cross_entropy), (X, nn.mse)):
        each = [loss(model(x), np.squeeze(t)).data for x, t in zip(X, y, strict=True)]
        history = fit(model, X, y, None, nn.SGD(model, 0.0), 1, validation=(X, y))
        assert history.loss + history.val_loss == pytest.approx([np.mean(each)] * 2)


def test_float32_follows_float64_and_stays_float32():
    small, large = classifier(dtype="float32"), classifier()
    for model in (small, large):
        fit(model, X, LABELS, epochs=5, batch_size=7)
    assert small.parameters().data.dtype == np.float32
    assert small.parameters().data == pytest.approx(large.parameters().data, abs=1e-5)


def test_a_loaded_model_trains_and_predicts(tmp_path):
    nn.save(classifier(), tmp_path / "model.safetensors")
    model = follows_eager(lambda: nn.load(tmp_path / "model.safetensors"), X, X, nn.mse)
    assert nn.predict(model, X[:1])[0] == pytest.approx(engine.floats(model(X[0])))
    assert nn.predict(model, X[:0]).shape == (0, 3)


def test_predict_says_how_to_pass_one_sample():
    with pytest.raises(ValueError, match=r"For one sample, pass \[x\]"):
        nn.predict(classifier(), X[0])


def test_validation_figures_are_those_of_the_weights_after_each_epoch():
    def measure(epoch, history):
        outputs = nn.predict(model, X[15:])
        losses.append(np.mean(list(map(nn.cross_entropy, outputs, LABELS[15:]))))
        accuracies.append(np.mean(outputs.argmax(axis=1) == LABELS[15:]))

    model, losses, accuracies = classifier(), [], []
    options = {"validation": (X[15:], LABELS[15:]), "callback": measure}
    history = fit(model, X[:15], LABELS[:15], None, nn.SGD(model, 0.5), 6, **options)
    assert history.val_loss == pytest.approx(losses)
    assert history.val_accuracy == accuracies
    assert history.best_epoch == np.argmin(losses) + 1


@pytest.mark.parametrize(("epochs", "run"), [(50, 7), (5, 5)])
def test_early_stopping_brings_back_the_best_weights(epochs, run):
    w = Value(0.0)  # goes 1 - 0.8**epoch, and so is nearest to 0.6 after four epochs
    options = {"validation": ([1.0], [0.6]), "patience": 3}
    history = fit(lambda x: w * x, [1.0], [1.0], nn.mse, nn.SGD([w], 0.1), epochs, **options)
    assert (len(history.loss), history.best_epoch, history.val_accuracy) == (run, 4, [])
    assert w.data == pytest.approx(1 - 0.8**4)


def test_a_callback_sees_each_epoch_and_may_change_the_rate_or_stop():
    def callback(epoch, history):
        seen.append((epoch, len(history.loss)))
        optimizer.lr /= 2
        return epoch == 2

    model, seen = Line(), []
    optimizer = nn.SGD(model, 0.4)
    assert fit(model, X, TARGETS, None, optimizer, callback=callback).lr == [0.4, 0.2, 0.1]
    assert seen == [(0, 1), (1, 2), (2, 3)]


def test_the_same_seed_gives_the_same_weights():
    model = Line()
    start = model.parameters().data

    def weights(seed, global_seed):
        random.seed(global_seed)
        model.parameters().data = start
        fit(model, X, TARGETS, batch_size=7, shuffle=True, seed=seed)
        return model.parameters().data.tolist()

    assert weights(1, 0) == weights(1, 1) != weights(2, 0)
    assert weights(None, 0) == weights(None, 0) != weights(None, 1)


def test_shuffling_keeps_rows_with_their_targets_and_uses_each_once():
    model = Line()
    history = fit(model, X, TARGETS, None, nn.SGD(model, 0.0), 2, 7, shuffle=True)
    loss = np.mean((nn.predict(model, X)[:, 0] - TARGETS) ** 2)
    assert history.loss == pytest.approx([loss, loss])


def test_one_bar_shows_the_loss_and_the_time_left(capsys):
    nn.fit(classifier(), X, LABELS, epochs=3, batch_size=7, validation=(X, LABELS))
    shown = capsys.readouterr().err
    assert shown.count("\n") == 1
    for part in ("epoch 3/3", "12/12", "<00:00", " loss=", "val_accuracy="):
        assert part in shown.split("\r")[-1]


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
    try:
        for delay in np.linspace(0.001, 0.02, 12):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                fit(model, *data, None, optimizer, 10_000, 1)
            (steps,) = set(model.parameters().data)
            model.parameters().grad = 0
            optimizer.step()
            assert set(model.parameters().data) == {steps + 1}
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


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
