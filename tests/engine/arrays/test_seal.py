"""A large array of leaves is not looked through at each use, yet no store into it goes unseen."""

import copy
import operator
import random

import numpy as np
import pytest

import nn
from engine import Params, Value, floats, grad, gradient, jit, values
from engine.arrays.array import SEALED
from engine.arrays.seal import seal_of

SIDE = int(SEALED**0.5) + 1
NUMBERS = np.arange(SIDE * SIDE, dtype=float).reshape(SIDE, SIDE)
put = operator.setitem

STORES = {
    "item": lambda W: put(W, (1, 2), Value(-5.0)),
    "row": lambda W: put(W[1], 2, -5.0),
    "transpose": lambda W: put(W.T, (2, 1), -5.0),
    "ravel": lambda W: put(W.ravel(), 7, -5.0),
    "new axis": lambda W: put(W[None], (0, 1, 2), -5.0),
    "flat": lambda W: put(W.flat, 7, Value(-5.0)),
    "all of flat": lambda W: setattr(W, "flat", [Value(-5.0), Value(1.0)]),
    "swap": lambda W: put(W, [0, 1], W[[1, 0]]),
    "in place": lambda W: operator.imul(W, 2),
    "out": lambda W: np.negative(W, out=W),
    "fill": lambda W: W.fill(Value(-5.0)),
    "sort": lambda W: W[:, ::-1].sort(),
    "put": lambda W: W.put([3], Value(-5.0)),
    "np.put": lambda W: np.put(W, [3], Value(-5.0)),
    "putmask": lambda W: np.putmask(W, NUMBERS == 3, [Value(-5.0)]),
    "copyto": lambda W: np.copyto(W, -NUMBERS),
    "fill_diagonal": lambda W: np.fill_diagonal(W, -5.0),
    "put_along_axis": lambda W: np.put_along_axis(W, np.array([3]), Value(-5.0), None),
    "add.at": lambda W: np.add.at(W, (1, 2), 5.0),
    "shuffle": lambda W: random.Random(0).shuffle(W[3]),
}


def weighted(W):
    return (W * np.sqrt(NUMBERS)).sum()


def seen(W):
    """Return the numbers of the elements that are there now, found one by one."""
    return np.array([[x.data for x in row] for row in W.tolist()])


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_each_way_to_store_works_as_on_a_copy_and_is_seen(store):
    W, twin = values(NUMBERS), values(NUMBERS).copy()
    turned = W.T
    captured = jit(lambda: W.data[:3].sum(0))
    through_a_view = jit(lambda: turned.data[:, :3].sum(1))
    for _ in range(3):
        assert captured().tolist() == through_a_view().tolist() == NUMBERS[:3].sum(0).tolist()
    store(W), store(twin)
    assert seen(W).tolist() == seen(twin).tolist() == W.data.tolist() != NUMBERS.tolist()
    assert captured().tolist() == through_a_view().tolist() == seen(twin)[:3].sum(0).tolist()


def test_a_store_that_ignores_the_flag_is_seen_too():
    W = values(NUMBERS)
    f = jit(lambda: W[1].sum())
    before = f().data
    try:
        np.add.at(np.asarray(W), (1, 2), 5.0)
    except ValueError:
        pytest.skip("this NumPy heeds the flag")
    assert f().data == before + 5
    assert W.data[1, 2] == NUMBERS[1, 2] + 5


def test_a_view_from_before_a_store_can_still_be_stored_into():
    W = values(NUMBERS)
    row = W[1]
    W[0, 0] = 1.0
    row[0] = 2.0
    assert W.data[:2, 0].tolist() == [1, 2]


def test_a_plain_view_and_a_broadcast_are_read_only():
    W = values(NUMBERS)
    for view in (np.asarray(W), np.broadcast_to(W[0], (2, SIDE))):
        with pytest.raises(ValueError, match="read-only"):
            view[0, 0] = Value(1.0)
    assert seen(W).tolist() == NUMBERS.tolist()


def test_what_a_derivative_is_given_can_be_stored_into_like_its_argument():
    def f(x):
        x = np.asarray(x)
        x[0, 0] = 3 * x[0, 1]
        return x[0, 0]

    assert grad(f)(NUMBERS.copy())[0, :3].tolist() == [0, 3, 0]


def test_so_can_leaves_made_while_tracing():
    def f(x):
        W = values(NUMBERS)
        W[0, 0] = 2 * x
        return floats(W[0].sum())

    assert jit(f)(3.0) == f(3.0)


def test_ordinary_use_leaves_the_seal_whole(tmp_path):
    layer, X = nn.Linear(SIDE, SIDE, seed=0), NUMBERS[:4] / NUMBERS.max()
    W, optimizer = layer.weight, nn.SGD(layer.parameters(), 0.01)
    nn.fit(layer, X, X, nn.mse, optimizer, epochs=1, progress=False)
    nn.predict(layer, X)
    nn.save(layer, tmp_path / "layer.safetensors")
    nn.load(tmp_path / "layer.safetensors", into=layer)
    for loss in (lambda: layer(X[0]).sum(), jit(lambda: weighted(W)), lambda: jit(weighted)(W)):
        W.grad = 0
        loss().backward()
        W.data -= 0.01 * W.grad
        gradient(loss, Params([W]))
    repr(W), copy.deepcopy(layer), grad(weighted)(W)
    assert seal_of(W).holds()
