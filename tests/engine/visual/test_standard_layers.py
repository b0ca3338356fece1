import numpy as np
import pytest

import nn
from engine import draw, relu, walk
from engine.visual.drawing import TALLEST_FOLD, WIDEST


def recurrent(layer):
    return nn.Sequential(layer, lambda result: result[0][-1], nn.Linear(4, 3, seed=0))


def pictures(*layers):
    return nn.Sequential(nn.Conv2d(1, 2, 3, padding=1, seed=0), *layers, np.ravel)


def block(seed):
    first, second, attend = nn.LayerNorm(4), nn.LayerNorm(4), nn.MultiheadAttention(4, 2, seed=seed)
    think = nn.Sequential(nn.Linear(4, 8, seed=seed), relu, nn.Linear(8, 4, seed=seed))

    def run(x):
        normed = first(x)
        x = x + attend(normed, normed, normed, is_causal=True)[0]
        return x + think(second(x))

    return run


MODELS = {
    "linear": ((4,), lambda: nn.Sequential(nn.Linear(4, 5, seed=0), nn.Dropout(0.3, seed=0))),
    "batch norm": ((4,), lambda: nn.Sequential(nn.Linear(4, 5, seed=0), nn.BatchNorm1d(5).eval())),
    "max pool": ((1, 4, 4), lambda: pictures(relu, nn.MaxPool2d(2, padding=1))),
    "mean pool": ((1, 4, 4), lambda: pictures(nn.BatchNorm2d(2).eval(), relu, nn.AvgPool2d(2))),
    "rnn": ((6, 2), lambda: recurrent(nn.RNN(2, 4, num_layers=2, seed=0))),
    "gru": ((6, 2), lambda: recurrent(nn.GRU(2, 2, bidirectional=True, seed=0))),
    "lstm": ((6, 2), lambda: recurrent(nn.LSTM(2, 4, seed=0))),
    "transformer": ((3, 4), lambda: nn.Sequential(block(0), block(1), lambda x: x[-1])),
}


def loss_of(name):
    shape, make = MODELS[name]
    model, samples = make(), np.random.default_rng(0).normal(size=(2, *shape))
    return sum(nn.cross_entropy(model(x), 1) for x in samples) / 2


@pytest.mark.parametrize("name", MODELS)
def test_a_loss_on_each_layer_is_drawn_legibly_and_stepped_through(name, shown):
    loss = loss_of(name)
    steps = walk(loss)
    loss.backward()
    width, height = (picture := draw(loss)).size()
    assert width <= WIDEST
    assert height <= TALLEST_FOLD
    assert len(shown(picture)) >= 5
    assert "holds NaN" not in picture.source
    assert "data-film" in steps._repr_html_()
    last = [step for step in steps if not step.waiting]
    assert [step.total for step in last] == pytest.approx([step.parent.grad for step in last])
