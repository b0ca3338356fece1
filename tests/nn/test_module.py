import copy
import pickle
from collections import deque

import cloudpickle
import numpy as np
import pytest

import nn
from engine import Leaves, Value, constant, floats, values


class Bag(nn.Module):
    def __init__(self, **attributes):
        vars(self).update(attributes)


def same(found, expected):
    return list(map(id, found)) == list(map(id, expected))


def test_parameters_are_found_in_every_container_in_order():
    v = [Value(k) for k in range(6)]
    array = values(np.ones((2, 2)))
    model = Bag(a=v[0], b=[v[1], (v[2], {"k": v[3]})], c=array, d=Bag(e=deque([v[4]])), f=v[5])
    assert same(model.parameters(), [*v[:4], *array.flat, *v[4:]])


def test_parameters_go_by_layer_then_neuron_with_the_bias_last():
    model = nn.MLP(2, [3, 2])
    expected = [p for layer in model.layers for n in layer.neurons for p in [*n.w, n.b]]
    assert same(model.parameters(), expected)


def test_a_shared_leaf_is_listed_once_and_equal_leaves_are_all_listed():
    a, b = Value(1), Value(1)
    assert same(Bag(x=[a, b, a], y=b).parameters(), [a, b])


def test_results_constants_and_plain_data_are_no_parameters():
    w = Value(2)
    model = Bag(last=w * 3, mixed=[w * w, 1.0, w], one=constant(1), name="w", data=np.ones(3))
    assert same(model.parameters(), [w])


def test_each_call_returns_a_new_list():
    neuron = nn.Neuron(2)
    first = neuron.parameters()
    first.clear()
    assert type(first) is Leaves
    assert len(neuron.parameters()) == 3


def test_cycles_end():
    parent, loop = Bag(w=Value(1)), [Value(3)]
    loop.append(loop)
    parent.child = Bag(w=Value(2), parent=parent, loop=loop)
    assert parent.parameters().data.tolist() == [1, 2, 3]


def test_a_cycle_through_overriding_modules_ends():
    class Own(Bag):
        def parameters(self):
            return list(super().parameters())

    parent = Own(w=Value(1))
    parent.child = Own(w=Value(2), parent=parent)
    assert floats(parent.parameters()).tolist() == [1, 2]


def test_nesting_deeper_than_the_recursion_limit_is_searched():
    model = Bag()
    for _ in range(3000):
        model = Bag(w=Value(1), inner=model)
    assert len(model.parameters()) == 3000


def test_an_inner_modules_override_is_obeyed():
    class Frozen(nn.Layer):
        def parameters(self):
            return []

    last = nn.Layer(2, 1)
    assert same(nn.Sequential(Frozen(2, 2), last).parameters(), last.parameters())


def test_slots_are_searched():
    class Slotted(nn.Module):
        __slots__ = ("unset", "w")

    model = Slotted()
    model.w = Value(1)
    assert same(model.parameters(), [model.w])


def test_reassigned_weights_replace_the_old_ones():
    neuron = nn.Neuron(2, nonlin=False)
    neuron.parameters()
    neuron.w[0], neuron.w[1], neuron.b = Value(2), 3.0, Value(1)
    assert neuron([10, 100]).data == 321
    assert same(neuron.parameters(), [neuron.w[0], neuron.b])
    neuron.w = [Value(5)]
    assert neuron([10]).data == 51
    assert neuron.parameters().data.tolist() == [5, 1]


def test_zero_grad_clears_what_an_override_lists_and_nothing_else():
    class Half(Bag):
        def parameters(self):
            yield self.a

    model = Half(a=Value(2), b=Value(3))
    (model.a * model.b).backward()
    model.zero_grad()
    assert (model.a.grad, model.b.grad) == (0, 2)


def test_zero_grad_accepts_a_module_without_parameters():
    model = nn.Module()
    model.zero_grad()
    assert model.parameters() == []


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: pickle.loads(cloudpickle.dumps(model)),
    ],
)
def test_a_copy_computes_the_same_and_shares_nothing(clone):
    model = nn.Sequential(nn.Embedding(3, 2), nn.MLP(2, [3, 1], "tanh", dtype="float32"))
    twin = clone(model)
    assert twin(1).data == model(1).data
    assert twin[1].parameters().data.dtype == np.float32
    twin(1).backward()
    assert twin.parameters().grad.any()
    assert not model.parameters().grad.any()


def test_cloudpickle_carries_a_local_class_and_a_lambda():
    class Local(Bag):
        def __call__(self, x):
            return self.layer(x)

    model = Local(layer=nn.Layer(2, 1, activation=lambda v: v * v))
    assert pickle.loads(cloudpickle.dumps(model))([1, 2]).data == model([1, 2]).data
