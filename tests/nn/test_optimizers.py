import copy
import pickle

import cloudpickle
import numpy as np
import pytest

import nn
from engine import Value, values

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 2)), RNG.normal(size=20)


@pytest.mark.parametrize("count", [1, 13, 300])
def test_sgd_and_adam_follow_their_formulas(count):
    start, gradients = RNG.normal(size=count), RNG.normal(size=(4, count))
    sgd = nn.SGD(values(start), 0.1, momentum=0.9, weight_decay=0.2)
    adam = nn.Adam([Value(x) for x in start], 0.1, (0.8, 0.9), eps=0.01, weight_decay=0.2)
    w, u, velocity, mean, square = start, start, 0, 0, 0
    for step, gradient in enumerate(gradients, start=1):
        lr = 0.1 / step
        for optimizer in (sgd, adam):
            optimizer.params.grad, optimizer.lr = gradient, lr
            optimizer.step()
        velocity = 0.9 * velocity + gradient + 0.2 * w
        w = w - lr * velocity
        mean = 0.8 * mean + 0.2 * (gradient + 0.2 * u)
        square = 0.9 * square + 0.1 * (gradient + 0.2 * u) ** 2
        u = u - lr * mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.9**step)) + 0.01)
        assert sgd.params.data == pytest.approx(w, abs=1e-13)
        assert adam.params.data == pytest.approx(u, abs=1e-13)


def test_only_the_given_leaves_are_stepped_and_cleared_and_each_once():
    w = values(np.zeros(5))
    sum(w).backward()
    optimizer = nn.SGD((x for x in [w[1], [w[3], w[1]]]), lr=1)
    optimizer.step()
    optimizer.zero_grad()
    assert [(x.data, x.grad) for x in w] == [(0, 1), (-1, 0), (0, 1), (-1, 0), (0, 1)]


def test_a_new_rate_traces_nothing_and_a_new_setting_takes_effect(capsys):
    class Noting(nn.SGD):
        def update(self, *arguments):
            print("traced")
            return super().update(*arguments)

    w = Value(8.0)
    w.grad, optimizer = 1.0, Noting([w])
    for optimizer.lr in (1, 2, 3):
        optimizer.step()
    assert (w.data, capsys.readouterr().out.count("traced")) == (2, 1)
    optimizer.weight_decay = 0.5
    optimizer.step()
    assert w.data == -4


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda w: nn.SGD([]), "at least one parameter"),
        (lambda w: nn.SGD([w * 2]), "must be a leaf"),
        (lambda w: nn.SGD([1.0]), "takes Values.*not a float"),
        (lambda w: nn.SGD(nn.Neuron(1).parameters), r"parameters\(\), not a method"),
        (lambda w: nn.SGD([w], lr=-1), "lr must be"),
        (lambda w: nn.SGD([w], lr=float("nan")), "lr must be"),
        (lambda w: nn.Adam([w], betas=(0.9, 1)), "below 1"),
        (lambda w: nn.Optimizer([w], 0.1), "must define update"),
        (lambda w: type("Own", (nn.Optimizer,), {"state": "mean"})([w], 0.1), "tuple of names"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=cause):
        make(Value(1.0))


def test_a_rule_may_branch_in_python():
    class Sign(nn.Optimizer):
        def update(self, weight, gradient, lr, step):
            return weight - lr if gradient > 0 else weight + lr

    a, b = Value(1.0), Value(1.0)
    (a - b).backward()
    Sign([a, b], 0.25).step()
    assert (a.data, b.data) == (0.75, 1.25)


def train(model, optimizer):
    nn.fit(model, X, Y, None, optimizer, 2, 7, seed=0, progress=False)
    model(X[0]).backward()
    optimizer.step()
    return model.parameters().data.tolist()


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: pickle.loads(pickle.dumps(x, protocol=0)),
        lambda x: pickle.loads(cloudpickle.dumps(x)),
    ],
)
def test_a_copied_model_and_optimizer_go_on_as_the_originals_do(clone):
    model = nn.MLP(2, [3, 1], "tanh", seed=0)
    model.layers[0].neurons[0].b = model.layers[1].neurons[0].b = Value(0.3)
    model.optimizer = optimizer = nn.Adam(model.parameters(), lr=0.05)
    before = train(model, optimizer)
    theirs, twin = clone((optimizer, model))
    after = train(twin, theirs)
    assert twin.optimizer is theirs
    assert model.parameters().data.tolist() == before != after
    assert train(model, optimizer) == after


def test_a_sweep_on_dask_gives_what_it_gives_here():
    distributed = pytest.importorskip("dask.distributed")

    class Halved(nn.SGD):
        def update(self, weight, gradient, lr, step):
            return weight - lr * gradient / 2

    def trial(lr, model, optimizer, X, Y):
        model, optimizer = copy.deepcopy((model, optimizer))
        optimizer.lr = lr
        return nn.fit(model, X, Y, None, optimizer, 3, seed=0, progress=False).loss, model

    model, rates = nn.MLP(2, [3, 1], lambda v: v.tanh(), seed=0), [0.01, 0.1, 0.2, 0.3]
    shared = {"model": model, "optimizer": Halved(model), "X": X, "Y": Y}
    expected = [trial(lr, **shared) for lr in rates]
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = client.gather(client.map(lambda lr: trial(lr, **shared), rates))
    for (losses, fitted), (local_losses, local) in zip(results, expected, strict=True):
        assert losses == pytest.approx(local_losses, abs=1e-12)
        assert fitted(X[0]).data == pytest.approx(local(X[0]).data, abs=1e-12)


def test_an_update_with_the_wrong_arguments_is_shown_the_right_ones():
    class Heavy(nn.Optimizer):
        state = ("speed",)

        def update(self, weight, gradient, lr, speed):
            return weight - lr * gradient, speed

    with pytest.raises(TypeError, match=r"update\(self, weight, gradient, lr, step, speed\)"):
        Heavy([Value(1)], 0.1)


def test_fit_names_a_missing_call_of_the_base_constructor():
    class Forgetful(nn.SGD):
        def __init__(self):
            self.decay = 0.9

    with pytest.raises(TypeError, match=r"Forgetful.__init__ must call super"):
        nn.fit(nn.Neuron(2), X, Y, optimizer=Forgetful())
