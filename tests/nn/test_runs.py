import random
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import engine
import nn

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(22, 2, 5, 5)), RNG.integers(0, 3, 22)


def network(library, relu, flatten, *dropout):
    return library.Sequential(
        library.Conv2d(2, 3, 3, padding=1, bias=False), library.BatchNorm2d(3), relu,
        library.MaxPool2d(2), flatten, *dropout, library.Linear(12, 3),
    )  # fmt: skip


def test_batch_norm_adamw_clipping_and_class_weights_follow_pytorch_step_for_step(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    theirs, weight = network(torch.nn, torch.nn.ReLU(), torch.nn.Flatten()).double(), [1.0, 3, 0.5]
    save_file(theirs.state_dict(), path := tmp_path / "model")
    ours = nn.load(path, into=network(nn, engine.relu, np.ravel))
    loss = partial(nn.cross_entropy, weight=weight, label_smoothing=0.1)
    options = {"shuffle": False, "progress": False, "clip_norm": 1.5}
    nn.fit(ours, X, Y, loss, nn.AdamW(ours, 0.02, weight_decay=0.1), 3, 8, **options)

    optimizer = torch.optim.AdamW(theirs.parameters(), 0.02, weight_decay=0.1)
    criterion = torch.nn.CrossEntropyLoss(torch.tensor(weight).double(), label_smoothing=0.1)
    norms = []
    for rows in [slice(0, 8), slice(8, 16), slice(16, 22)] * 3:
        optimizer.zero_grad()
        criterion(theirs(torch.tensor(X[rows])), torch.tensor(Y[rows])).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.5))
        optimizer.step()
    assert max(norms) > 1.5
    nn.save(ours, path)
    for name, array in load_file(path).items():
        np.testing.assert_allclose(array, theirs.state_dict()[name], atol=1e-9, err_msg=name)


def start(lr=0.001):
    model = network(nn, engine.relu, np.ravel, nn.Dropout(0.2))
    return model, nn.AdamW(model, lr)


def train(model, optimizer, epochs):
    nn.fit(model, X, Y, optimizer=optimizer, epochs=epochs, batch_size=8, progress=False)


def resume(path):
    model, optimizer = start()
    nn.load(path, into=model, optimizer=optimizer)
    train(model, optimizer, 2)
    nn.save(model, path, optimizer=optimizer)


def test_a_run_resumed_in_a_new_process_ends_exactly_where_an_unbroken_one_does(tmp_path):
    for name, epochs in (("unbroken", 4), ("resumed", 2)):
        random.seed(0)
        train(*(run := start(0.02)), epochs)
        nn.save(run[0], tmp_path / name, optimizer=run[1])
    code = f"import runpy, sys; runpy.run_path({__file__!r})['resume'](sys.argv[1])"
    root = Path(nn.__file__).parents[1]
    subprocess.run([sys.executable, "-c", code, tmp_path / "resumed"], cwd=root, check=True)
    unbroken, resumed = load_file(tmp_path / "unbroken"), load_file(tmp_path / "resumed")
    assert "optimizer.state" in unbroken
    np.testing.assert_equal(resumed, unbroken)
    assert not nn.load(tmp_path / "resumed").training


def test_into_takes_the_saved_modes(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.1), nn.Dropout())
    model[2].eval()
    nn.save(model, tmp_path / "model")
    other = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.3), nn.Dropout()).eval()
    nn.load(tmp_path / "model", into=other)
    assert ([layer.training for layer in other], other[1].p) == ([True, True, False], 0.3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (nn.SGD, r"is Adam \(mean, square\), but this one is SGD"),
        (lambda model: nn.Adam(model[0]), "other weights"),
        (lambda model: nn.Adam(nn.MLP(2, [2, 1])), "not in the model"),
    ],
)
def test_another_optimizer_is_refused_and_nothing_changes(make, message, tmp_path):
    saved, model, path = nn.MLP(2, [2, 1]), nn.MLP(2, [2, 1]), tmp_path / "model"
    nn.save(saved, path, optimizer=nn.Adam(saved))
    before = model.parameters().data
    with pytest.raises(ValueError, match=message):
        nn.load(path, into=model, optimizer=make(model))
    nn.save(saved, path)
    with pytest.raises(ValueError, match="holds no optimizer"):
        nn.load(path, into=model, optimizer=nn.Adam(model))
    assert np.array_equal(model.parameters().data, before)
