import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as strategies

from engine import Array, Leaves, Value, floats, grad, jit, values
from engine.arrays import basis


def test_leaves_and_what_is_computed_from_them_are_arrays_of_values():
    W = values([[1, 2], [3, 4]])
    for x in (W, W.T, W[0], W * 2, np.ones(2) * W[0, 0], np.clip(W, 2, 3), np.zeros_like(W)):
        assert type(x) is Array and all(isinstance(item, Value) for item in x.flat)
    W[0] = [5, 6]
    assert isinstance(W[0, 1], Value) and repr(W[0]) == "Array([5., 6.])"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_step_through_data_and_grad(dtype):
    W = values([[1, 2], [3, 4]], dtype=dtype)
    (W * W).sum().backward()
    W.data -= 0.25 * W.grad
    assert (W.data.dtype, floats(W).tolist()) == (dtype, [[0.5, 1], [1.5, 2]])
    W.grad[0] = 0
    assert Leaves(W.flat).grad.tolist() == [0, 0, 6, 8]


@pytest.mark.parametrize(
    "pick",
    [
        lambda W: W[::-1, 1:],
        lambda W: W[[2, 0, 1]][:, 1:],
        lambda W: np.stack([W[0], W[1] + 0, [Value(k) for k in range(3)]])[:, :2],
    ],
)
def test_every_way_of_writing_to_data_reaches_the_values(pick):
    x = pick(values(np.arange(9).reshape(3, 3)))
    expected, held = floats(x), x.data
    for numbers in (expected, held):
        numbers += 1
        numbers[0][1] = 9
        numbers[1].fill(7)
        np.copyto(numbers[2, :1], -1)
        numbers.copy()[0] = numbers[[0]][0] = 100
    assert floats(x).tolist() == expected.tolist()


@pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])
def test_values_that_numpy_hides_get_advice_that_works(run):
    def f(x, gather):
        return np.linalg.inv(gather([[x, 1], [0, 2]]))[0, 0]

    with pytest.raises(TypeError, match=r"engine\.Array\(.*jit"):
        grad(f)(2.0, np.array)
    assert run(grad(f))(2.0, Array) == jit(grad(f))(2.0, np.array) == -0.25


def test_data_follows_a_replaced_element():
    W = values([1, 2])
    assert W.data.tolist() == [1, 2]
    np.asarray(W)[0] = W[1]
    assert W.data.tolist() == [2, 2]


def test_data_takes_no_values():
    W = values([1, 2])
    with pytest.raises(TypeError, match=r"\.data"):
        W.data = W * 2


def test_detach_cuts_the_gradient():
    assert grad(lambda x: x @ x.detach())([1, 2]).tolist() == [1, 2]
    assert jit(grad(lambda x: x @ x.detach()))([1.0, 2.0]).tolist() == [1, 2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_numbers_of_its_own(clone):
    W = values([1, 2])
    W.data += 1
    twin = clone(W)
    twin.data += 1
    assert (type(twin), W.data.tolist(), floats(twin).tolist()) == (Array, [2, 3], [3, 4])


@pytest.mark.parametrize("make", [jit(lambda x: x * x), lambda x: np.linalg.inv(np.diag(x))[0]])
def test_the_result_of_a_joint_node_can_be_copied_but_no_gradient_is_lost_through_it(make):
    y = make(values([1, 2]))
    twin = pickle.loads(pickle.dumps(y))
    assert twin.data.tolist() == y.data.tolist()
    with pytest.raises(TypeError, match="copy of a compiled"):
        twin.sum().backward()


def test_a_store_knows_whether_a_gradient_has_reached_it():
    W, V = values([1]), values([1])
    assert not W[0]._store.reached
    (0 * W).sum().backward()
    V.grad = 0
    assert W[0]._store.reached and V[0]._store.reached


def test_a_large_product_is_one_node_with_the_same_derivatives(monkeypatch):
    def bends(x):
        return grad(lambda x: np.sum(grad(lambda x: np.sum((x @ x) ** 2))(x) ** 2))(x)

    x = np.random.default_rng(0).normal(size=(3, 3))
    expected = bends(x)
    monkeypatch.setattr(basis, "MOST_EDGES", 0)
    assert (values(x) @ x)[0, 0].op.name == "output"
    np.testing.assert_allclose(bends(x), expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(strategies.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0))
def test_matmul_of_any_shapes_is_numpys(shapes):
    x, y = (np.random.default_rng(0).normal(size=shape) for shape in shapes.input_shapes)
    np.testing.assert_allclose(floats(values(x) @ y), x @ y)


@pytest.mark.parametrize(
    "name",
    [
        "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
        "sinh", "cosh", "tanh", "erf", "sigmoid", "softplus", "relu", "abs",
    ],
)  # fmt: skip
def test_an_array_has_the_methods_of_its_values(name):
    def f(x):
        return getattr(x, name)().sum()

    x = np.array([0.25, 0.5])
    each = [grad(lambda v: getattr(v, name)())(v) for v in x]
    np.testing.assert_allclose([grad(f)(x), jit(grad(f))(x)], [each, each])


def test_an_array_gives_integers_for_a_lookup_as_it_does_compiled():
    def interpolated(x):
        below, table = np.floor(x).astype(int), np.array([0.0, 1, 4, 9])
        return np.sum(table[below] + (x - below) * (table[below + 1] - table[below]))

    for slopes in (grad(interpolated), jit(grad(interpolated))):
        assert slopes(np.array([0.5, 2.25])).tolist() == [1, 5]
    with pytest.raises(TypeError, match="drop its gradient"):
        values([0.5]).astype(float)
