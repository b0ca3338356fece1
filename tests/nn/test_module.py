import copy
import pickle
import random
import weakref
from collections import OrderedDict, UserDict, deque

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
    model = Bag(one=constant(1), name="w", data=np.ones(3))
    model.last, model.mixed = w * 3, [w * w, 1.0, w]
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


def test_a_slot_filled_after_a_search_is_found():
    class Slotted(nn.Module):
        __slots__ = ("w",)

    model = Bag(inner=Slotted())
    assert model.parameters() == []
    model.inner.w = Value(1)
    assert same(model.parameters(), [model.inner.w])


def test_an_override_that_comes_after_a_search_is_obeyed():
    class Own(Bag):
        pass

    model = Bag(inner=Own(w=Value(1)))
    assert len(model.parameters()) == 1
    Own.parameters = lambda self: []
    assert len(model.parameters()) == 0
    model.inner.__class__ = Bag
    assert [len(model.parameters()) for _ in range(4)] == [1] * 4
    model.inner.__class__ = Own
    assert len(model.parameters()) == 0


@pytest.mark.parametrize("seed", range(12))
def test_parameters_never_go_stale_under_random_edits(seed):
    rng = random.Random(seed)

    def entry():
        # All are equal to 1, so that only their identity tells them apart.
        return rng.choice([Value(1), Value(1), values([1])[0], 1.0, constant(1)])

    def holder():
        entries = [entry() for _ in range(rng.choice([1, 3, 12]))]
        entries = rng.choice([entries, [1.0] * len(entries), [Value(1) for _ in entries]])
        named = {f"k{k}": x for k, x in enumerate(entries)}
        options = [kind(entries) for kind in (list, Leaves, deque)]
        options += [named, OrderedDict(named), Bag(**named), np.array(entries, dtype=object)]
        holders.append(rng.choice(options + [UserDict(named)] * (seed == 0)))
        return holders[-1]

    holders = []
    model = Bag(a=holder(), b=(holder(), [holder()]), c=holder())
    for _ in range(40):
        target = rng.choice(holders)
        target = vars(target) if isinstance(target, Bag) else target
        new = holder() if rng.random() < 0.2 and not isinstance(target, Leaves) else entry()
        keys = list(target if hasattr(target, "keys") else range(len(target)))
        key, move = rng.choice(keys), rng.randrange(3)
        if move == 0 or isinstance(target, np.ndarray):
            target[key] = new
        elif hasattr(target, "keys"):
            target[key if move == 1 else f"n{len(keys)}"] = target.pop(key) if move == 1 else new
        elif move == 1:
            target.reverse()
        else:
            target.append(new)
        for _ in range(2):
            assert same(model.parameters(), copy.copy(model).parameters())


def test_a_module_with_only_forward_is_told_what_to_define():
    class Habit(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="must define __call__"):
        Habit()(1.0)


def test_a_dropped_model_is_freed_without_the_collector():
    model = nn.MLP(2, [3, 1])
    model.parameters()
    gone = weakref.ref(model)
    del model
    assert gone() is None


def test_a_module_that_is_given_another_dict_lists_its_new_leaves():
    model, other = nn.Linear(2, 1), nn.Linear(2, 1)
    model.parameters()
    model.__dict__ = dict(vars(other))
    assert list(map(id, model.parameters())) == list(map(id, other.parameters()))
