"""A Sequential can be cut and given a new head, as for transfer learning."""

import numpy as np
import pytest

import nn
from engine import floats, jit, tanh

X = np.random.default_rng(0).normal(size=(4, 3))


def network():
    return nn.Sequential(nn.Linear(3, 5, seed=0), tanh, nn.Linear(5, 2, seed=1))


def features(model):
    return np.tanh(X @ model[0].weight.data.T + model[0].bias.data)


def test_a_slice_is_a_model_that_shares_its_weights():
    model = network()
    body, fast = model[:-1], jit(lambda x: model[:2](x))
    for _ in range(2):
        np.testing.assert_allclose(nn.predict(body, X), features(model))
        np.testing.assert_allclose(floats(fast.map(X)), features(model))
        model[0].weight.data *= 2
    assert fast.trace_count == 1


def test_compiled_code_sees_a_new_head_and_a_further_step():
    model, head = network(), nn.Linear(5, 4, bias=False, seed=2)
    nn.predict(model, X)
    model[-1] = head
    np.testing.assert_allclose(nn.predict(model, X), features(model) @ head.weight.data.T)
    model.append(np.sin)
    np.testing.assert_allclose(nn.predict(model, X), np.sin(features(model) @ head.weight.data.T))
    assert len(model.parameters()) == 40
    with pytest.raises(TypeError, match="modules and functions"):
        model[0] = nn.Linear
