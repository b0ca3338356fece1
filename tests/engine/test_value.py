import copy
import gc
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest

import engine
import nn
from engine import Value, values


def test_the_gradient_of_a_line_predicts_it():
    x = Value(7.0, label="x")
    y = (x + 2) * 6 / 2
    y.backward()
    assert (y.data, x.grad) == (27, 3)
    assert y.data + x.grad * (10 - 7) == 36


def test_a_node_used_twice_gets_both_shares():
    x = Value(1)
    h = 3 * x
    y = h * h + h
    y.backward()
    assert (y.data, x.grad, h.grad) == (12, 21, 7)


def test_parents_are_ordered_and_may_repeat():
    x, y = Value(1), Value(1)
    assert list(map(id, (x * x).parents)) == [id(x), id(x)]
    assert list(map(id, (y - x).parents)) == [id(y), id(x)]
    assert [parent.data for parent in (5 - x).parents] == [5, 1]
    assert (x.op, x.parents, (x * y).op.name) == (None, (), "mul")


def test_leaves_add_up_gradients_and_interior_nodes_start_afresh():
    x = Value(1)
    h = x * 3
    y = h * 5
    y.backward()
    assert (x.grad, h.grad) == (15, 5)
    y.backward()
    assert (x.grad, h.grad) == (30, 5)


def test_two_results_that_share_a_node_count_it_once_each():
    x = Value(1)
    h = x * 3
    (h * 5).backward()
    (h * 7).backward()
    assert x.grad == 36


@pytest.mark.parametrize("multiply", [operator.mul, lambda a, b: engine.dot([a], [b])])
def test_a_gradient_belongs_to_the_forward_pass_that_built_the_graph(multiply):
    a, b = Value(2), Value(5)
    y = multiply(a, b)
    b.data = 100
    y.backward()
    assert a.grad == 5


def test_backward_visits_each_node_once_however_many_paths_reach_it():
    x = y = Value(1)
    for _ in range(200):
        y = y + y
    y.backward()
    assert x.grad == 2.0**200


def test_a_chain_of_a_million_operations_needs_no_recursion():
    x = y = Value(3.0)
    for _ in range(1_000_000):
        y = y + x
    y.backward()
    assert x.grad == 1_000_001
    assert repr(y) == "Value(data=3000003.0, grad=1.0)"
    del y


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_deep_graph_is_a_graph_of_its_own(clone):
    x = y = Value(3.0, label="x")
    for _ in range(5000):
        y = y * 1 + x
    new_y, new_x = clone((y, x))
    new_y.backward()
    assert (new_y.data, new_x.grad, new_x.label, x.grad) == (y.data, 5001, "x", 0)


def test_a_deep_graph_pickles_while_another_pickler_still_remembers_it(tmp_path):
    y = Value(3.0)
    for _ in range(5000):
        y = y + 1
    with (tmp_path / "graph").open("wb") as file:
        pickler = pickle.Pickler(file)
        pickler.dump(y)
        assert pickle.loads(pickle.dumps(y + 1)).data == 5004
        assert pickle.loads(pickle.dumps(y)).data == 5003


def test_a_dropped_graph_is_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        x = Value(2.0)
        y = engine.logsumexp([x * x, x.tanh(), engine.where(x > 0, x, 1) ** 2])
        y.backward()
        engine.hessian(lambda v: v[0] * v[1].exp())([1, 2])
        del x, y
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("data", ["a", "1", Value(1), 1j, np.complex64(1), None, [1], np.ones(2)])
def test_a_value_holds_only_a_real_number(data):
    with pytest.raises(TypeError, match="one real number"):
        Value(data)
    with pytest.raises(TypeError, match="one real number"):
        Value(0).data = data


@pytest.mark.parametrize("data", [1, True, np.True_, np.float32(1), Fraction(1), np.array(1.0)])
def test_data_and_grad_are_always_python_floats(data):
    x = Value(data)
    x.grad = data
    assert (type(x.data), type(x.grad), x.data, x.grad) == (float, float, 1, 1)


def test_numpy_numbers_and_arrays_mix_with_values():
    assert (Value(np.uint8(200)) * np.uint8(2)).data == 400
    v = Value(3)
    assert isinstance(np.float32(2) * v, Value)
    for products in (np.array([1, 2]) * v, v * np.array([1, 2])):
        assert [product.data for product in products] == [3, 6]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_operators_take_a_number_on_either_side_and_nothing_else(name):
    apply = getattr(operator, name)
    for left, right in [(Value(3), 2), (3, Value(2)), (Value(3), Value(2))]:
        assert apply(left, right).data == apply(3, 2)
    with pytest.raises(TypeError):
        apply(Value(3), "2")


def test_nothing_drops_a_gradient_silently():
    x = Value(1)
    with pytest.raises(TypeError, match=r"test_value\.py:\d+ .*v\.exp\(\)"):
        x * math.exp(x)
    with pytest.raises(TypeError, match=r"v\.data"):
        float(x)
    with pytest.raises(TypeError, match=r"test_value\.py:\d+ .*int\(v\.data\)"):
        int(x)


def test_detach_stops_the_gradient():
    x = Value(3)
    (x * x.detach()).backward()
    assert x.grad == 3


def test_comparisons_go_by_value_and_hashing_by_identity():
    a, b = Value(1), Value(1)
    assert [a == b, a != b, a < 2, a <= 1, a > b, a >= 2] == [True, False, True, True, False, False]
    assert len({a, b}) == 2
    assert max(a, Value(4), 2).data == 4
    assert a != "a"
    assert not Value(0)


def test_values_print_like_numbers_when_given_a_format():
    assert f"{Value(1 / 3):.3f}" == "0.333"
    assert f"{Value(2, label='x')}" == "Value(data=2.0, grad=0.0, label='x')"


def test_numpy_functions_build_the_graph():
    x = values([1.0, 2.0, 6.0])
    (np.var(x) + np.exp(x[0])).backward()
    assert [leaf.grad for leaf in x] == pytest.approx([math.e - 4 / 3, -2 / 3, 2])


def test_a_layer_of_one_neuron_can_feed_another_layer():
    assert len(nn.MLP(3, [1, 2])([1, 2, 3])) == 2


def test_a_neuron_given_too_few_inputs_names_both_lengths():
    with pytest.raises(ValueError, match=r"3.*1|1.*3"):
        nn.Neuron(3)([1.0])


def test_a_label_is_a_string():
    with pytest.raises(TypeError, match="a label is a string"):
        Value(4.0, 2.0)


@pytest.mark.parametrize("wrap", [lambda f: f, engine.jit])
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: x.abs(), -2, (2, -1)),
        (lambda x: np.clip(x, -1, 1), 0.5, (0.5, 1)),
        (lambda x: np.clip(x, None, 1), 3, (1, 0)),
        (lambda x: x.clip(min=1), 1, (1, 0.5)),
        (lambda x: np.log(np.clip(x, 1, 2)), 0, (0, 0)),
    ],
)
def test_abs_and_clip_are_the_same_eager_and_compiled(wrap, f, x, expected):
    assert wrap(engine.value_and_grad(f))(x) == expected
