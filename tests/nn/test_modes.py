import copy
import pickle

import numpy as np
import pytest

import engine
import nn

RNG = np.random.default_rng(0)
X, Y = RNG.normal(2, 3, size=(22, 3)), RNG.integers(0, 3, 22)


def noisy():
    return nn.Sequential(
        nn.Linear(3, 50, seed=0), nn.Dropout(0.3, seed=0), nn.Linear(50, 3, seed=1)
    )


def test_a_mode_reaches_every_module_and_survives_a_copy():
    model = nn.Sequential(noisy())
    assert model.training and model[0][1].training
    assert model.eval() is model
    assert not (model.training or copy.deepcopy(model)[0][1].training)
    assert model.train()[0][1].training


def test_an_override_of_train_is_obeyed_inside_another_module():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Frozen(nn.Dropout()), nn.Dropout()).train()
    assert (model[0][0].training, model[1].training) == (False, True)


def test_dropout_is_fresh_at_each_call_and_keeps_the_mean():
    layer, ones = nn.Dropout(0.25, seed=0), np.ones(4000)
    for route in (layer, engine.jit(layer)):
        layer.train()
        first, second = route(ones), route(ones)
        assert set(first) == {0, 4 / 3} and (first != second).any()
        assert first.mean() == pytest.approx(1, abs=0.04)
        layer.eval()
        assert (route(ones) == 1).all()
    assert not nn.Dropout(1)(ones).any()


def test_fit_trains_with_dropout_and_predict_and_validation_never_use_it():
    model = noisy()
    plain = engine.floats([model[2](model[0](x)) for x in X])
    for predictor in (model, lambda x: model(x)):
        np.testing.assert_allclose(nn.predict(predictor, X), plain)
        assert model.training
    exact = np.mean([nn.cross_entropy(z, y) for z, y in zip(plain, Y, strict=True)])
    for trained in (model.eval(), lambda x: model(x)):
        options = {"epochs": 1, "validation": (X, Y), "progress": False}
        history = nn.fit(trained, X, Y, optimizer=nn.SGD(model, 0), **options)
        assert history.val_loss == [pytest.approx(exact)]
        assert history.loss != [pytest.approx(exact)]
        assert not model[1].training


def test_batch_norm_in_training_mode_refuses_a_lone_sample():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3))
    for call in (
        lambda: model(X[0]),
        lambda: engine.jit(model)(X[0]),
        lambda: nn.fit(model, X, Y, batch_size=21, progress=False),
    ):
        with pytest.raises(ValueError, match=r"batch norm.*model\.eval\(\)"):
            call()
    assert not model[0].running_mean.any()
    assert model.eval()(X[0]).shape == (3,)


def test_batch_norm_under_map_normalises_over_the_rows():
    layer = nn.BatchNorm1d(3, momentum=None)
    fast = engine.jit(layer)
    fast.map(X[:11])
    expected = (X[11:] - X[11:].mean(0)) / np.sqrt(X[11:].var(0) + 1e-5)
    np.testing.assert_allclose(engine.floats(fast.map(X[11:])), expected)
    np.testing.assert_allclose(layer.running_mean, X.mean(0))


@pytest.mark.filterwarnings("error")
def test_patience_brings_back_the_running_statistics_of_the_best_epoch():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3, seed=0))
    validation = X, (Y + 1) % 3
    options = {"validation": validation, "patience": 2, "epochs": 50, "progress": False}
    history = nn.fit(model, X, Y, optimizer=nn.Adam(model, 0.05), **options)
    losses = map(nn.cross_entropy, nn.predict(model, X), validation[1])
    assert history.stopped and np.mean(list(losses)) == pytest.approx(min(history.val_loss))


def test_rows_that_are_lists_stay_lists():
    layer = nn.Layer(3, 1, nonlin=False, seed=0)
    rows, optimizer = [[1.0, 2.0], [3.0, 5.0]], nn.SGD(layer, 0)

    def model(x):
        return layer(x + [1.0])  # noqa: RUF005

    outputs = [model(x).data for x in rows]
    assert nn.predict(model, rows).ravel() == pytest.approx(outputs)
    history = nn.fit(model, rows, [0, 0], optimizer=optimizer, epochs=1, progress=False)
    assert history.loss == [pytest.approx(np.mean(np.square(outputs)))]


@pytest.mark.parametrize("seed", [None, 0])
def test_deep_copies_of_a_layer_drop_out_apart_unless_it_has_a_seed(seed):
    block, x = nn.Sequential(nn.Dropout(0.5, seed=seed)), np.ones(64)
    copies = [copy.deepcopy(block) for _ in range(3)]
    copies.append(copy.deepcopy(copies[0]))
    twin = pickle.loads(pickle.dumps(block))
    masks = [engine.jit(layer)(x).tobytes() for layer in (block, *copies)]
    assert len(set(masks)) == (5 if seed is None else 1)
    assert engine.jit(twin)(x).tobytes() == masks[0]


def test_a_loop_of_your_own_validates_batch_norm_with_no_new_trace_for_each_epoch():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 3, seed=0))
    loss = engine.jit(lambda x, y: nn.cross_entropy(model(x), y))
    for epoch in range(3):
        model.train()
        loss.mean(X + epoch, Y)
        model.eval()
        exact = np.mean([nn.cross_entropy(model(x), y).data for x, y in zip(X, Y, strict=True)])
        assert loss.mean(X, Y).data == pytest.approx(exact)
    assert loss.trace_count == 2


def test_fit_moves_the_statistics_of_one_batch_norm_beside_a_frozen_one():
    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Frozen(3, eps=0), nn.BatchNorm1d(3, momentum=None))
    model[0].running_mean[:] = [1, 2, 3]
    nn.fit(model, X, Y, optimizer=nn.SGD(model, 0), epochs=2, batch_size=len(X), progress=False)
    assert model[0].running_mean.tolist() == [1, 2, 3]
    np.testing.assert_allclose(model[1].running_mean, X.mean(0) - [1, 2, 3])


def test_a_loss_may_ask_predict_for_the_outputs_of_a_teacher():
    teacher = nn.Sequential(nn.Dropout(0.5, seed=0), nn.BatchNorm1d(3), nn.Linear(3, 3, seed=0))
    student = nn.Sequential(nn.Linear(3, 3, seed=1), nn.Dropout(1.0))

    def loss(output, x):
        return nn.mse(output, nn.predict(teacher, [x])[0])

    history = nn.fit(student, X, X, loss, epochs=1, progress=False)
    assert history.loss == [pytest.approx(np.mean(nn.predict(teacher, X) ** 2))]
