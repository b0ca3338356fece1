import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import nn
from engine import Value, floats, jit, values

A = np.array([[1.0, 2], [3, 4]])


class Holding(nn.Module):
    def __init__(self, make):
        self.b = Value(1.0)
        self.W = make(self)


@pytest.mark.parametrize(
    "make",
    [
        lambda self: values(A) * 0.1,
        lambda self: Value(1.0) / 3,
        lambda self: {"rows": [[Value(1.0) * 0.1]]},
        lambda self: values(A) @ values(A),
        lambda self: self.b * 2,
    ],
)
def test_weights_computed_in_init_are_refused_by_name(make, tmp_path):
    model = nn.Sequential(Holding(make))
    for use in (nn.Module.parameters, nn.Module.zero_grad, nn.SGD, lambda m: nn.save(m, tmp_path)):
        with pytest.raises(TypeError, match=r"self\.W of Holding.*values\(a \* 0\.1\)"):
            use(model)


def test_weights_rescaled_later_are_refused():
    table, network = nn.Embedding(3, 2), nn.MLP(2, [1])
    table.parameters(), network.parameters()
    table.weight *= 0.1
    network[0].neurons[0].b -= 0.5
    for model, name in ((table, "weight"), (network, "b")):
        with pytest.raises(TypeError, match=rf"self\.{name} .*\.data"):
            model.parameters()


def test_the_advice_works():
    assert len(Holding(lambda self: values(A * 0.1)).parameters()) == 5


class Keeping(nn.Module):
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        self.h = self.inner(x)
        return self.h


def test_kept_activations_are_legal_even_in_a_module_without_weights():
    model = nn.Sequential(Keeping(nn.Layer(2, 3)), Keeping(np.tanh))
    model(values([1, 2]))
    assert [len(part.parameters()) for part in (model, *model)] == [9, 9, 0]


def test_leaves_in_a_dataclass_are_parameters():
    @dataclass(slots=True)
    class Pair:
        slope: Value
        offset: Value

    model = Holding(lambda self: Pair(Value(2), Value(3)))
    assert model.parameters().data.tolist() == [1, 2, 3]
    model.W.slope = Value(5)
    assert model.parameters().data.tolist() == [1, 5, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_that_keeps_compiled_results_can_be_copied(clone):
    model = Keeping(nn.Layer(2, 3, activation="tanh"))
    outputs = jit(model.inner)([1.0, 2.0])
    model.h, model.log = outputs, {"losses": [2 * outputs[0]], "all": np.array(outputs)}
    twin = clone(model)
    assert floats(twin.h).tolist() == floats(twin.log["all"]).tolist() == floats(outputs).tolist()
    assert twin.log["losses"][0].data == 2 * outputs[0].data
    assert len(twin.parameters()) == 9


@pytest.mark.parametrize("overwrite", [lambda W: W.fill(0), lambda W: W.__setitem__(..., A)])
def test_weights_overwritten_by_numbers_are_refused(overwrite):
    layer = nn.Linear(2, 2)
    layer.parameters()
    overwrite(layer.weight)
    with pytest.raises(TypeError, match=r"self\.weight of Linear .* weight\.data = numbers"):
        layer.parameters()


def test_some_weights_of_a_layer_may_be_fixed():
    table = nn.Embedding(3, 2)
    table.weight[0] = 0
    assert len(table.parameters()) == 4


def test_weights_kept_as_plain_numbers_load_into_a_new_model(tmp_path):
    frozen = nn.Linear(2, 2)
    frozen.weight = A
    nn.save(frozen, tmp_path / "frozen")
    assert (nn.load(tmp_path / "frozen", into=nn.Linear(2, 2)).weight.data == A).all()


def test_a_detached_activation_is_no_parameter():
    layer = nn.Linear(2, 2)
    for model in (Keeping(lambda x: x.detach()), Keeping(lambda x: x[0].detach())):
        model(layer([1, 2]))
        assert model.parameters() == []


def test_freezing_by_pytorchs_habits_is_refused():
    layer = nn.Linear(2, 2)
    for weights in (layer.weight, layer.weight[0, 0]):
        with pytest.raises(TypeError, match="out of the optimizer"):
            weights.requires_grad = False
    layer.weight = layer.weight.detach()
    with pytest.raises(TypeError, match="out of the optimizer"):
        layer.parameters()
