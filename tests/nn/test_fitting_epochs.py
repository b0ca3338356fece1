"""What `fit` does around its steps: validation, stopping, shuffling and the bar."""

import random

import numpy as np
import pytest

import nn
from engine import Value

from .training import LABELS, TARGETS, Line, X, classifier, fit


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
