import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
import nn
from engine import Value, floats

IN_NUMPY = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "none": lambda z: z,
}


def weights(layer):
    return np.array([floats(neuron.w) for neuron in layer.neurons])


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.sampled_from(list(IN_NUMPY)))
def test_an_mlp_computes_what_matrices_do(sizes, activation):
    generator = np.random.default_rng(sizes)
    model = nn.MLP(sizes[0], sizes[1:], activation=activation)
    model.parameters().data = generator.normal(size=len(model.parameters()))
    x = h = generator.normal(size=sizes[0])
    for layer in model.layers:
        z = weights(layer) @ h + floats([neuron.b for neuron in layer.neurons])
        h = IN_NUMPY[activation](z)
    out = model(x)
    assert isinstance(out, Value if sizes[-1] == 1 else list)
    np.testing.assert_allclose(np.ravel(floats(out)), z, atol=1e-12)


def test_a_weights_gradient_is_its_input_and_the_reverse():
    neuron, x = nn.Neuron(2, nonlin=False), [Value(3), Value(-4)]
    neuron(x).backward()
    assert neuron.parameters().grad.tolist() == [3, -4, 1]
    assert [v.grad for v in x] == neuron.w.data.tolist()


def test_a_hidden_layer_may_have_one_neuron():
    assert len(nn.MLP(3, [1, 2])([1, 2, 3])) == 2


@pytest.mark.parametrize("form", [tuple, iter, np.array, np.float32, np.uint8, pd.Series])
def test_inputs_come_in_any_flat_form(form):
    model = nn.MLP(2, [2, 1], "tanh")
    assert model(form([1, 200])).data == model([1.0, 200.0]).data


def test_neurons_of_a_layer_share_their_input_leaves():
    first, second = nn.Layer(1, 2, nonlin=False)([5.0])
    assert first.parents[0].parents[1] is second.parents[0].parents[1]


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([1.0], ValueError, "3 weights was given 1 inputs"),
        (np.ones((3, 3)), ValueError, "nn.predict"),
        (["1", 2, 3], TypeError, "not '1'"),
        ([None, 2, 3], TypeError, "not None"),
        ({0: 5, 1: 6, 2: 7}, TypeError, "not dict"),
        ({5, 6, 7}, TypeError, "not set"),
        (pd.DataFrame(np.ones((3, 3))), ValueError, "nn.predict"),
    ],
)
def test_bad_inputs_are_refused(x, error, message):
    for model in (nn.Neuron(3), nn.MLP(3, [2, 1])):
        with pytest.raises(error, match=message):
            model(x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MLP(2, 3), "such as"),
        (lambda: nn.MLP(2, []), "such as"),
        (lambda: nn.MLP(2, [0, 1]), "nout must be a whole number"),
        (lambda: nn.Neuron(2.5), "nin must be a whole number"),
        (lambda: nn.Layer(10**5, 10**5), "at most 20,000,000"),
        (lambda: nn.MLP(2, [1], activation="rleu"), "one of relu, tanh"),
        (lambda: nn.MLP(2, [2], output="softmax"), "cross_entropy applies it"),
        (lambda: nn.MLP(2, [2], output=nn.softmax), "cross_entropy applies it"),
        (lambda: nn.Layer(2, 2, "tanh"), "Write activation='tanh'"),
        (lambda: nn.Layer(2, 2, init="zeros"), "he, xavier, uniform or micrograd"),
        (lambda: nn.Layer(2, 2, dtype="int32"), "float32 or float64"),
        (lambda: nn.Sequential(nn.Layer(2, 2), "relu"), "modules and functions"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({}, 2 / 200),
        ({"activation": engine.relu}, 2 / 200),
        ({"activation": "tanh"}, 2 / 250),
        ({"nonlin": False}, 2 / 250),
        ({"init": "xavier"}, 2 / 250),
        ({"activation": "tanh", "init": "He"}, 2 / 200),
        ({"init": "uniform"}, 1 / 600),
    ],
)
def test_first_weights_have_their_schemes_variance(options, variance):
    layer = nn.Layer(200, 50, seed=0, **options)
    assert np.mean(weights(layer) ** 2) == pytest.approx(variance, rel=0.05)
    assert all(neuron.b.data == 0 for neuron in layer.neurons)


def test_a_seed_or_the_random_module_repeats_the_weights():
    def drawn(**options):
        return nn.MLP(3, [3, 3, 1], **options).parameters().data.tolist()

    assert drawn(seed=0) == drawn(seed=0) != drawn(seed=1)
    assert drawn(seed=0)[:12] != drawn(seed=0)[12:24]
    random.seed(5)
    first, second = drawn(), drawn()
    random.seed(5)
    assert drawn() == first != second


def test_any_function_is_an_activation_and_the_output_has_its_own():
    model = nn.MLP(1, [1, 1], activation=lambda v: v * v, output=engine.exp)
    model.parameters().data = [3, 0, 0.5, 0]
    assert model(2).data == pytest.approx(np.exp(18))


def test_nonlin_can_be_read_and_switched():
    neuron = nn.Neuron(1)
    neuron.w[0].data = -1
    assert (neuron.nonlin, neuron([2]).data) == (True, 0)
    neuron.nonlin = False
    assert (neuron.nonlin, neuron([2]).data) == (False, -2)


def test_a_subclass_may_set_the_public_attributes_itself():
    class Fixed(nn.Neuron):
        def __init__(self):
            self.w, self.b, self.nonlin = [Value(2)], Value(-1), True

    layer = nn.Layer(1, 1)
    layer.neurons.append(Fixed())
    assert layer([3])[1].data == 5
    assert len(layer.parameters()) == 4


def test_an_embedding_sends_gradient_to_the_rows_that_were_picked():
    table = nn.Embedding(4, 2)
    assert floats(table(Value(3))).tolist() == floats(table.weight[3]).tolist()
    table([1, 1, 2]).sum().backward()
    assert table.parameters().grad.tolist() == [0, 0, 2, 2, 1, 1, 0, 0]
    with pytest.raises(IndexError, match="outside 0 to 3"):
        table(-1)


def test_sequential_chains_modules_and_functions():
    table, layer = nn.Embedding(4, 2), nn.Layer(4, 3, nonlin=False)
    model = nn.Sequential(table, np.ravel, layer, engine.tanh)
    expected = np.tanh(weights(layer) @ floats(table.weight)[[2, 0]].ravel())
    np.testing.assert_allclose(floats(model([2, 0])), expected)


def test_a_plain_loop_learns_xor():
    model = nn.MLP(2, [8, 1], seed=0)
    rows = [([0, 0], -1), ([0, 1], 1), ([1, 0], 1), ([1, 1], -1)]
    for _ in range(200):
        model.zero_grad()
        sum(nn.mse(model(x), y) for x, y in rows).backward()
        for p in model.parameters():
            p.data -= 0.03 * p.grad
    assert [round(model(x).data) for x, _ in rows] == [-1, 1, 1, -1]


def test_micrograds_first_weights_are_uniform_and_unscaled():
    weights = nn.Neuron(4000, init="micrograd", seed=0).w.data
    assert 0.99 < abs(weights).max() <= 1
    assert weights.std() == pytest.approx(3**-0.5, rel=0.03)
