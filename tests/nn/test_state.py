import random
from collections import Counter, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import nn
from engine import Value, floats

Range = namedtuple("Range", "low high")


class Scaler:
    def __init__(self, **fitted):
        vars(self).update(with_mean=True, **fitted)


class Model(nn.Module):
    def __init__(self, **state):
        self.layer = nn.Layer(2, 1, nonlin=False)
        vars(self).update(state)

    def __call__(self, x):
        return self.layer(x - self.mean) * self.gain


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("fresh", [{"mean": np.zeros(2), "gain": 1}, {"mean": None}, {}])
def test_a_loaded_model_predicts_what_the_saved_one_did(fresh, path):
    nn.save(saved := Model(mean=np.array([3.0, 4]), gain=0.25), path)
    loaded, X = nn.load(path, into=Model(**fresh)), np.eye(2)
    assert np.array_equal(nn.predict(loaded, X), nn.predict(saved, X))
    assert fresh.get("mean") is None or loaded.mean is fresh["mean"]


@pytest.mark.parametrize(
    ("state", "fresh"),
    [
        ((np.ones(2, np.float32), np.arange(3)), None),
        ({"a": 0, 1: [np.float32(0.1), np.inf], (1, 2): {"b"}}, {}),
        (np.array(["cat", "dog"]), None),
        (np.array([True, False]), np.zeros(5)),
        (Range(1.0, 2.0), Range(0, 0)),
        (Counter("aab"), Counter()),
        (deque([1.0], 3), deque(maxlen=3)),
        (pd.Series([1.5, 2.5], ["a", "b"]), pd.Series([0, 0], ["a", "b"])),
        (SimpleNamespace(scale=2.0, f=abs), SimpleNamespace(scale=1.0, f=abs)),
        ([nn.Neuron(1), 2.0], [nn.Neuron(1), 1.0]),
    ],
)
def test_state_of_every_kind_comes_back(state, fresh, path):
    nn.save(Model(kept=state), path)
    assert repr(nn.load(path, into=Model(kept=fresh)).kept) == repr(state)


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.integers() | st.text(), x),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(PLAIN)
def test_any_plain_data_comes_back(tmp_path_factory, state):
    nn.save(Model(kept=state), path := tmp_path_factory.getbasetemp() / "plain")
    assert repr(nn.load(path, into=Model()).kept) == repr(state)


def test_a_fitted_scaler_comes_back_and_needs_its_place(path):
    nn.save(Model(scaler=Scaler(mean_=np.array([1.0, 2]))), path)
    assert nn.load(path, into=Model(scaler=Scaler())).scaler.mean_.tolist() == [1, 2]
    model = Model(scaler=None)
    before = model.parameters().data
    with pytest.raises(ValueError, match=r"no place for the file's scaler\."):
        nn.load(path, into=model)
    assert np.array_equal(model.parameters().data, before)


@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_generator_goes_on_where_it_was(make, path):
    saved = Model(rng=make(1))
    saved.rng.random()
    nn.save(saved, path)
    assert nn.load(path, into=Model(rng=make(2))).rng.random() == saved.rng.random()


def test_a_built_in_model_keeps_state_that_was_added_to_it(path):
    model = nn.MLP(2, [2, 1])
    model.mean, model[0].neurons[1].note = np.array([1.0, 2]), "dead"
    nn.save(model, path)
    loaded = nn.load(path)
    assert (loaded.mean.tolist(), loaded[0].neurons[1].note) == ([1, 2], "dead")


def test_tied_and_fixed_weights_stay_so(path):
    model = nn.Sequential(nn.Embedding(2, 2), nn.Layer(2, 2))
    first, second = model[1].neurons
    first.w[0], second.w[1], second.b = model[0].weight[1, 0], 0.5, first.b
    nn.save(model, path)
    loaded = nn.load(path)
    assert loaded.parameters().data.tolist() == model.parameters().data.tolist()
    assert floats(loaded(1)).tolist() == floats(model(1)).tolist()


def test_files_of_version_1_and_of_pytorch_need_not_hold_the_state(path):
    weights = {"layer.weight": np.ones((1, 2)), "layer.bias": np.ones(1)}
    save_file(weights, path, {"gradwalk.version": "1"})
    model = Model(mean=np.ones(2), gain=2, extra=SimpleNamespace(w=Value(1)))
    assert nn.load(path, into=model)(np.array([2, 3])).data == 8
    save_file({**weights, "mean": np.float32([2, 2])}, path)
    assert nn.load(path, into=Model(mean=np.ones(2), gain=2))(np.array([2, 3])).data == 4


def test_a_changed_byte_in_a_weight_or_the_state_is_noticed(path):
    nn.save(Model(mean=np.ones(2), gain=0.25), path)
    content = path.read_bytes()
    assert "mean" in load_file(path)
    for damaged in (content[:-3] + b"\x07" + content[-2:], content.replace(b"0.25", b"0.35")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            nn.load(path, into=Model())


@pytest.mark.parametrize("extra", [{}, {"scaler": Scaler()}])
def test_saving_again_follows_every_change_to_the_state(extra, path):
    model = Model(mean=np.ones(2), gain=1.0, log=[1], **extra)
    holder = extra.get("scaler", model)
    changes = [
        lambda: model.mean.fill(2),
        lambda: model.log.append(2),
        lambda: setattr(model, "gain", 2.0),
        lambda: setattr(holder, "count", 3),
    ]
    for change in changes:
        for step in (model.parameters, model.parameters, change):
            step()
            nn.save(model, path)
    loaded = nn.load(path, into=Model(**{name: Scaler() for name in extra}))
    assert (loaded.mean.tolist(), loaded.log, loaded.gain) == ([2, 2], [1, 2], 2)
    assert getattr(loaded, "scaler", loaded).count == 3


def test_tied_weights_load_under_either_name_or_both(path):
    table, head = nn.Embedding(3, 2), nn.Linear(2, 3, bias=False)
    head.weight, model = table.weight, nn.Module()
    model.table, model.head = table, head
    for k, names in enumerate([["table"], ["head"], ["table", "head"]]):
        save_file({f"{name}.weight": np.full((3, 2), k + 1.0) for name in names}, path)
        assert nn.load(path, into=model).parameters().data.tolist() == [k + 1] * 6
    save_file({"table.weight": np.ones((3, 2)), "head.weight": np.zeros((3, 2))}, path)
    with pytest.raises(ValueError, match=r"head\.weight"):
        nn.load(path, into=model)
