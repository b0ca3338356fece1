"""`fit` takes the steps of the plain loop, and of PyTorch."""

from dataclasses import dataclass

import numpy as np
import pytest

import engine
import nn
from engine import Value, values

from .training import (
    LABELS,
    TARGETS,
    TOKENS,
    Line,
    X,
    classifier,
    decaying,
    eager,
    embedded,
    fit,
    follows_eager,
)

OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.01}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
]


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


@pytest.mark.parametrize("model", [lambda x: (x, x[0]), lambda x: [x, x[:1]], lambda x: {"y": x}])
def test_predict_says_to_pick_one_of_unlike_outputs(model):
    with pytest.raises(TypeError, match="Pick a part"):
        nn.predict(model, np.ones((3, 2)))


def test_predict_says_how_to_pass_one_sample():
    with pytest.raises(ValueError, match=r"For one sample, pass \[x\]"):
        nn.predict(classifier(), X[0])
