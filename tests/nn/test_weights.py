import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import engine
import nn
from engine import Value, floats, values


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def shaken(model):
    parameters = engine.Leaves(model.parameters())
    parameters.data = np.random.default_rng(0).normal(size=len(parameters))
    return model


def numbers(model):
    return floats(model.parameters()).tolist()


class Own(nn.Module):
    def __init__(self):
        self.gain = Value(0)
        self.table = values(np.zeros((2, 3))).T
        self.grid = [[Value(0) for _ in range(2)] for _ in range(3)]
        self.ragged = [[Value(0)], [Value(0), Value(0)]]
        self.blocks = {"first": nn.Layer(2, 3), "me": self}
        self.tied = self.gain


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "make",
    [
        lambda **o: nn.Neuron(2, activation="tanh", **o),
        lambda **o: nn.Layer(2, 3, nonlin=False, **o),
        lambda **o: nn.MLP(2, [1, *[2] * 6], activation=engine.sin, output="sigmoid", **o),
        lambda **o: nn.Sequential(
            nn.Embedding(3, 2, **o), np.ravel, nn.MLP(4, [3], **o), nn.softmax
        ),
    ],
)
def test_built_in_models_come_back_exactly(make, dtype, path):
    model = shaken(make(dtype=dtype))
    nn.save(model, path)
    loaded = nn.load(str(path))
    assert (type(loaded), repr(loaded), numbers(loaded)) == (
        type(model),
        repr(model),
        numbers(model),
    )
    assert loaded.parameters().data.dtype == dtype
    assert np.array_equal(floats(loaded([1, 2])), floats(model([1, 2])))


def test_a_version_1_file_opens():
    model = nn.load(Path(__file__).parent / "data" / "version-1.safetensors")
    assert repr(model) == (
        "Sequential(Embedding(3 × 2), ravel, MLP(Layer(4 -> 2, relu), Layer(2 -> 2, none)), "
        "tanh, Neuron(2, sigmoid))"
    )
    assert numbers(model) == [(k - 8) / 16 for k in range(25)]


def test_a_users_module_loads_into_its_own_leaves_by_attribute_names(path):
    nn.save(saved := shaken(Own()), path)
    assert {name: array.shape for name, array in load_file(path).items()} == {
        "gain": (),
        "table": (3, 2),
        "grid": (3, 2),
        "ragged.0": (1,),
        "ragged.1": (2,),
        "blocks.first.weight": (3, 2),
        "blocks.first.bias": (3,),
    }
    model = Own()
    held = model.parameters()
    assert nn.load(path, into=model) is model
    assert held.data.tolist() == numbers(saved)


def test_frozen_weights_and_those_only_an_override_knows_are_saved(path):
    class Odd(nn.Module):
        def __init__(self, x):
            hidden = Value(x)
            self.frozen, self.get = Value(2 * x), lambda: hidden

        def parameters(self):
            return [self.get()]

    nn.save(Odd(3), path)
    model = nn.load(path, into=Odd(0))
    assert (model.get().data, model.frozen.data) == (3, 6)


def with_extra_weight():
    model = nn.MLP(2, [2, 1])
    model.temperature = Value(1)
    return model


def with_learned_activation():
    return nn.MLP(2, [2, 1], activation=nn.Neuron(1))


@pytest.mark.parametrize(
    "make",
    [Own, with_extra_weight, with_learned_activation, lambda: nn.Layer(2, 1, activation=abs)],
)
def test_a_model_with_the_users_code_asks_for_into(make, path):
    nn.save(saved := shaken(make()), path)
    with pytest.raises(ValueError, match=r"of your own.*into=model"):
        nn.load(path)
    assert numbers(nn.load(path, into=make())) == numbers(saved)


def test_a_weight_fixed_to_a_number_is_saved_and_never_overwritten(path):
    model = nn.Layer(2, 2)
    model.neurons[1].w[0] = 0.0
    nn.save(model, path)
    assert (
        floats(nn.load(path, into=model)([1, 2])).tolist() == floats(nn.load(path)([1, 2])).tolist()
    )
    nn.save(nn.Layer(2, 2), path)
    refused(path, model, "fixed numbers")


def test_loading_leaves_the_random_module_alone(path):
    nn.save(nn.MLP(2, [2, 1]), path)
    state = random.getstate()
    nn.load(path)
    assert random.getstate() == state


@pytest.mark.parametrize("activation", ["relu", "none"])
def test_pytorch_loads_our_file_strictly(activation, path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    between = [torch.nn.ReLU()] if activation == "relu" else []
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 4), *between, torch.nn.Linear(4, 2))
    nn.save(ours := shaken(nn.MLP(3, [4, 2], activation, dtype="float32")), path)
    theirs.load_state_dict(load_file(path), strict=True)
    expected = theirs(torch.tensor([1.0, -2, 3])).tolist()
    np.testing.assert_allclose(floats(ours([1, -2, 3])), expected, atol=1e-5)


@pytest.mark.parametrize("padded", [False, True])
def test_we_load_pytorchs_file(padded, path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    steps = [torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)]
    theirs = torch.nn.Sequential(*[torch.nn.Flatten(0)] * 9 * padded, *steps)
    save_file(theirs.state_dict(), path)
    ours = nn.load(path, into=nn.MLP(3, [4, 2]))
    expected = theirs(torch.tensor([1.0, -2, 3])).tolist()
    np.testing.assert_allclose(floats(ours([1, -2, 3])), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"not written by nn\.save.*weight \(4, 3\)"):
        nn.load(path)


def refused(path, model, message):
    before = numbers(model)
    with pytest.raises(ValueError, match=f"cannot load .*{path.name}: .*{message}"):
        nn.load(path, into=model)
    assert numbers(model) == before


def tied():
    model = nn.MLP(2, [3, 1])
    model[1].neurons[0].w[0] = model[0].neurons[0].w[0]
    return model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MLP(2, [3, 2]), r"2.weight has shape \(1, 3\) in the file but \(2, 3\)"),
        (lambda: nn.MLP(2, [3, 1, 1]), "the file lacks 4.weight, 4.bias"),
        (lambda: nn.MLP(2, [3]), "the model has no 2.bias, 2.weight"),
        (lambda: nn.MLP(2, [3, 1], "tanh"), "applies relu, but this one applies tanh"),
        (tied, "tied"),
    ],
)
def test_a_file_of_another_model_is_refused(make, message, path):
    nn.save(nn.MLP(2, [3, 1]), path)
    refused(path, make(), message)


def test_weights_too_large_for_float32_are_refused(path):
    model = nn.Neuron(2)
    model.b.data = 1e300
    nn.save(model, path)
    refused(path, nn.Neuron(2, dtype="float32"), "too large for float32")


def test_a_file_cut_off_anywhere_is_refused(path):
    nn.save(nn.MLP(2, [3, 1]), path)
    content, model = path.read_bytes(), nn.MLP(2, [3, 1])
    for length in [*range(0, len(content), 7), len(content) - 1]:
        path.write_bytes(content[:length])
        refused(path, model, "cut off")


def test_foreign_files_are_refused(path):
    path.write_text("label,pixel0\n1,0\n")
    refused(path, nn.Neuron(1), "not a safetensors file")
    save_file({"w": np.ones(1, np.int64), "b": np.zeros(())}, path)
    refused(path, nn.Neuron(1), "w has dtype int64")
    with pytest.raises(FileNotFoundError, match="absent"):
        nn.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("version", "3", "format version 3.*Upgrade"),
        ("architecture", "{", "damaged"),
        ("architecture", json.dumps({"module": "Conv"}), "damaged"),
        ("architecture", json.dumps({"module": "Layer", "nin": 1, "nout": 1}), "damaged"),
        ("architecture", json.dumps({"module": "Layer", "nin": 999, "nout": 9999}), "holds 2"),
    ],
)
def test_bad_metadata_is_refused(key, text, message, path):
    nn.save(nn.Layer(1, 1), path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()
    save_file(load_file(path), path, {**metadata, f"gradwalk.{key}": text})
    with pytest.raises(ValueError, match=message):
        nn.load(path)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(place=st.integers(0, 900), byte=st.sampled_from(b'019-.,"{[e \xff'))
def test_a_damaged_byte_gives_a_model_or_a_value_error(tmp_path_factory, place, byte):
    content = bytearray((Path(__file__).parent / "data" / "version-1.safetensors").read_bytes())
    content[place] = byte
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content)
    try:
        assert len(nn.load(path).parameters()) == 25
    except ValueError as error:
        assert "cannot load" in str(error)


def test_a_failed_save_keeps_the_earlier_file_and_leaves_no_other(path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    nn.save(first := nn.Neuron(2), path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        nn.save(nn.Neuron(2), path)
    assert numbers(nn.load(path)) == numbers(first)
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_a_link_and_the_files_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    nn.save(model := nn.Neuron(2), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert numbers(nn.load(path)) == numbers(model)


def test_mistakes_in_saving_are_named(path):
    clashing = nn.Module()
    clashing.table = {1: Value(1), "1": Value(2)}
    for model, place, message in [
        (path, nn.Neuron(1), "a Module and then a path"),
        (nn.Module(), path, "no weights"),
        (clashing, path, "both named 'table.1'"),
        (nn.Neuron(1), path / "inner", "no folder"),
        (nn.Neuron(1), path.parent, "is a folder"),
    ]:
        with pytest.raises((TypeError, ValueError, OSError), match=message):
            nn.save(model, place)


def test_saving_again_follows_every_change_to_the_model(tmp_path):
    model, path = nn.MLP(2, [3, 1], seed=0), tmp_path / "model.safetensors"
    changes = [
        lambda: setattr(model.layers[0].neurons[0].b, "data", 5.0),
        lambda: model.layers[0].neurons[1].w.reverse(),
        lambda: model.layers[0].neurons.reverse(),
        lambda: setattr(model.layers[1].neurons[0], "b", Value(7.0)),
        lambda: model.layers.append(nn.Layer(1, 2, seed=1)),
    ]
    for change in changes:
        model.parameters(), model.parameters()
        nn.save(model, path)
        change()
        nn.save(model, path)
        assert nn.load(path).parameters().data.tolist() == model.parameters().data.tolist()


def test_saving_again_follows_fixed_numbers_and_whatever_an_override_lists(tmp_path):
    class Extended(nn.Module):
        def __init__(self):
            self.layer, self.extra = nn.Layer(3, 2), SimpleNamespace(leaves=[])

        def parameters(self):
            return [*super().parameters(), *self.extra.leaves]

    extended, fixed, path = Extended(), nn.Layer(3, 2), tmp_path / "model.safetensors"
    fixed.neurons[0].w = np.ones(3)
    for model in (extended, fixed):
        model.parameters()
        nn.save(model, path)
    extended.extra.leaves.append(Value(5.0))
    fixed.neurons[0].w *= 3
    nn.save(extended, path)
    assert load_file(path)["extra.leaves"].tolist() == [5.0]
    nn.save(fixed, path)
    assert load_file(path)["weight"][0].tolist() == [3.0] * 3
