from functools import partial

import numpy as np
import pytest

import nn
from engine import Value, jit, relu

X = np.random.default_rng(0).normal(size=(8, 2))
GLOBAL = nn.Linear(2, 2, seed=0)


def helper(x):
    return GLOBAL(x)


class Plain:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return self.layer(x)


@pytest.mark.parametrize(
    "hide",
    [
        lambda layer: lambda x: x + layer(x),
        lambda layer: lambda x, layers=(layer,): layers[0](x),
        lambda layer: lambda x: [helper(x) for _ in range(1)][0],  # noqa: RUF015
        lambda layer: lambda x: x * layer.bias,
        lambda layer: partial(nn.Linear.__call__, layer),
        lambda layer: layer.__call__,
        jit,
        Plain,
    ],
)
def test_a_layer_that_only_a_function_knows_is_refused_until_it_is_kept(hide, tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), hide(GLOBAL))
    for use in (nn.SGD, lambda m: nn.fit(m, X, X), lambda m: nn.save(m, tmp_path / "model")):
        with pytest.raises(TypeError, match=r"Sequential\.layers\.1 uses .* model\.extra"):
            use(model)
    model.extra = GLOBAL
    assert len(model.parameters()) == 12


def test_dropout_that_eval_would_miss_is_refused_and_pooling_is_not():
    drop, pool = nn.Dropout(), nn.MaxPool2d(2)
    assert nn.Sequential(lambda x: pool(relu(x))).parameters() == []
    with pytest.raises(TypeError, match="uses `drop`"):
        nn.Sequential(lambda x: x + drop(x)).parameters()


def test_a_function_may_use_any_part_of_its_model():
    class Model(nn.Module):
        def __init__(self):
            self.GLOBAL = self.gain = gain = Value(2.0)
            self.first = nn.Sequential(nn.Linear(2, 2), lambda x: self.GLOBAL * x)
            self.second = nn.Sequential(lambda x: gain * x)

    model = Model()
    model.optimizer = nn.SGD([model, Value(0.0)])
    assert (len(model.parameters()), len(model.first.parameters())) == (7, 6)
    assert str(model).split()[-1] == "7"


def test_fit_sets_the_mode_of_modules_that_a_function_reaches_in_a_list():
    steps = [nn.BatchNorm1d(2).eval(), nn.Dropout(1.0).eval()]
    history = nn.fit(lambda x: steps[1](steps[0](x)), X, X, None, nn.SGD(steps), 1, progress=False)
    assert history.loss == pytest.approx([np.mean(X**2)])
    assert steps[0].num_batches_tracked == 1 and not steps[1].training


def test_a_layer_made_during_a_call_is_refused():
    model = nn.Sequential(nn.Linear(2, 2), lambda x: nn.Dropout()(x))
    with pytest.raises(TypeError, match="Make it in __init__"):
        nn.predict(model, X)


def test_layers_in_a_set_or_in_the_class_are_refused():
    class Shared(nn.Module):
        layer = GLOBAL

    in_set = nn.Module()
    in_set.layers = {GLOBAL}
    for model in (Shared(), in_set):
        with pytest.raises(TypeError, match="no part of the model"):
            model.parameters()
        model.extra = GLOBAL
        assert len(model.parameters()) == 6
