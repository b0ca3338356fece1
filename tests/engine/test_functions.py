import math

import numpy as np
import pytest

from engine import (
    Value,
    arctan2,
    dot,
    floats,
    grad,
    hessian,
    logsumexp,
    primitive,
    softmax,
    take,
    values,
)


def test_dot_is_one_node_over_any_two_sequences():
    w = values([1, 2, 3])
    y = dot(w, (x for x in [4, 5, 6]))
    y.backward()
    assert (y.data, y.op.name, [leaf.grad for leaf in w]) == (32, "dot", [4, 5, 6])
    assert grad(lambda x: dot(x, x))([1, 2]).tolist() == [2, 4]
    assert (dot([1, 2], np.array([3, 4])), dot([], [])) == (11, 0)


def test_dot_names_lengths_and_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match="not 2 and 1"):
        dot([1, 2], [1])
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        dot(np.eye(2), [1, 2])


def test_logsumexp_and_softmax_do_not_overflow():
    assert logsumexp([1000, 1000]) == 1000 + math.log(2)
    assert logsumexp([]) == logsumexp([-math.inf]) == -math.inf
    assert softmax([1000, 1000, -math.inf]) == [0.5, 0.5, 0]


def test_softmax_is_the_gradient_of_logsumexp():
    x = np.random.default_rng(0).normal(size=5)
    expected = pytest.approx(np.exp(x) / np.exp(x).sum())
    assert floats(softmax(values(x))) == expected
    assert grad(logsumexp)(x) == expected


def test_take_picks_elements_and_rows():
    table = values([[1, 2], [3, 4]])
    assert take(table[0], 1.0) is table[0, 1]
    assert floats(take(table, Value(1))).tolist() == [3, 4]
    assert floats(take(table, [1, 0, 1])).tolist() == [[3, 4], [1, 2], [3, 4]]
    assert grad(lambda x: take(x, [2, 2, 0]).sum())([5, 6, 7]).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("index", "error"), [(2, IndexError), (-1, IndexError), (0.5, ValueError), (np.nan, ValueError)]
)
def test_take_refuses_an_index_that_names_no_entry(index, error):
    with pytest.raises(error, match="index or class label"):
        take([1, 2], index)


def test_floats_gives_plain_numbers():
    assert type(floats(Value(2))) is float
    array = floats([[Value(1), 2]])
    assert (array.dtype, array.tolist()) == (float, [[1, 2]])


def test_a_primitive_is_differentiated_like_a_built_in():
    cube = primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    x = Value(2)
    y = cube(x)
    y.backward()
    assert (y.data, y.op.name, x.grad, hessian(cube)(2)) == (8, "cube", 12, 12)
    assert cube([1, 2]).tolist() == [1, 8]


def test_a_rule_may_give_an_input_nothing():
    scale = primitive("scale", lambda x, k: x * k, lambda g, out, x, k: (g * k, None))
    assert grad(lambda v: scale(*v))([2, 3]).tolist() == [3, 0]


def test_a_primitive_has_ieee_arithmetic():
    root = primitive("root", lambda x: x**0.5, lambda g, out, x: g / (2 * out))
    assert math.isnan(root(-1))
    assert grad(root)(0) == math.inf


def test_a_malformed_primitive_is_named():
    product = primitive("product", lambda x, y: x * y, lambda g, out, x, y: g * y)
    with pytest.raises(ValueError, match=r"rule of product .* 2 inputs, not 1"):
        product(Value(1), 2).backward()
    with pytest.raises(TypeError, match="a name, a forward function and a rule"):
        primitive(abs, abs, "abs")


@pytest.mark.parametrize("x", [1.0, Value(1), [Value(1), Value(2)]])
def test_an_op_given_too_few_inputs_names_those_it_takes(x):
    with pytest.raises(TypeError, match=r"inputs of arctan2 are \(y, x\): got 1"):
        arctan2(x)


def test_a_rule_that_leaves_out_an_argument_is_told_what_it_gets():
    cube = primitive("cube", lambda x: x**3, lambda g, x: 3 * g * x * x)
    with pytest.raises(TypeError, match="rule of cube must take 3 arguments"):
        cube(Value(2)).backward()


def test_a_rule_that_forgets_to_return_is_an_error_not_a_zero_gradient():
    forgetful = primitive("forgetful", lambda x: x, lambda g, out, x: None)
    with pytest.raises(ValueError, match="returned nothing"):
        forgetful(Value(1.0)).backward()
