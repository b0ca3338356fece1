import copy
import pickle

import numpy as np
import pytest

from engine import Leaves, Value, values


def test_values_makes_labelled_leaves_from_a_copy_of_the_numbers():
    numbers = np.array([[1.0, 2.0], [3.0, 4.0]]).T
    W = values(numbers, label="W")
    W[0, 1].data = 9
    assert (W.shape, W.dtype, W[1, 0].data, numbers[0, 1]) == ((2, 2), object, 2, 3)
    assert (W[1, 0].label, W[1, 0].op, W[1, 0].parents) == ("W[1,0]", None, ())
    assert values([]).shape == (0,)


def test_float32_leaves_round_what_they_store_and_hand_out_floats():
    (w,) = values([0.1], dtype="float32")
    assert type(w.data) is float
    assert w.data == float(np.float32(0.1))


@pytest.mark.parametrize("data", [["1"], [1j], [None], [Value(1)]])
def test_values_takes_only_real_numbers(data):
    with pytest.raises(TypeError, match="real number"):
        values(data)


def test_values_takes_only_float32_and_float64():
    with pytest.raises(ValueError, match="float32 or float64"):
        values([1], dtype=int)


def test_leaves_read_and_write_in_their_own_order_across_buffers():
    rng = np.random.default_rng(0)
    pool = [*values(np.zeros(9)), *values(np.zeros(5), dtype="float32"), Value(0), Value(0)]
    for _ in range(20):
        leaves = Leaves(pool[k] for k in rng.permutation(16)[: rng.integers(17)])
        numbers = rng.integers(1, 99, len(leaves)).tolist()
        for leaf in pool:
            leaf.grad = -1
        leaves.data = leaves.grad = numbers
        assert [leaf.data for leaf in leaves] == leaves.data.tolist() == numbers
        assert [leaf.grad for leaf in leaves] == leaves.grad.tolist() == numbers
        leaves.zero_grad()
        assert [leaf.grad for leaf in pool] == [0 if x in set(leaves) else -1 for x in pool]


def test_a_leaf_that_moves_into_a_buffer_keeps_its_numbers_label_and_graph():
    w = Value(2, label="w")
    w.grad = 1
    y = w * w
    leaves = Leaves([w])
    assert leaves.data.tolist() == [2]
    y.backward()
    assert (leaves.grad.tolist(), w.label) == ([5], "w")


def test_leaves_follow_edits_to_the_list():
    leaves = Leaves(values([1, 2]))
    assert leaves.data.tolist() == [1, 2]
    leaves.append(Value(3))
    assert leaves.data.tolist() == [1, 2, 3]
    leaves[0] = Value(4)
    leaves.reverse()
    assert leaves.data.tolist() == [3, 2, 4]


def test_only_a_leaf_can_be_a_parameter():
    with pytest.raises(TypeError, match="not the result of mul"):
        Leaves([Value(1) * 2]).zero_grad()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_buffer_and_keeps_what_was_shared(clone):
    W = values([[1, 2]], label="W", dtype="float32")
    W[0, 1].grad = 7
    twin, leaves = clone((W, Leaves(W.flat)))
    leaves.data = [5, 6]
    assert (twin[0, 1].data, twin[0, 1].grad, twin[0, 1].label) == (6, 7, "W[0,1]")
    assert (leaves.data.dtype, W[0, 1].data) == (np.float32, 2)


def test_a_shallow_copy_of_a_leaf_is_independent():
    (w,) = values([1])
    copy.copy(w).data = 5
    assert w.data == 1


@pytest.mark.parametrize(
    "view", [lambda W: W, np.transpose, lambda W: W[1], lambda W: W[::-1, 1:], lambda W: W[:, 2]]
)
def test_leaves_of_a_view_are_those_that_it_holds_now(view):
    W = values(np.arange(12).reshape(3, 4))
    for _ in range(2):
        part = view(W)
        assert Leaves(part).located
        assert Leaves(part).data.tolist() == [leaf.data for leaf in part.flat]
        np.asarray(W)[1, 2] = values([-1])[0]


def test_joined_leaves_keep_their_order_and_can_drop_repeats():
    W, b, loose = values([[1, 2], [3, 4]]), values([5, 6]), Value(7)
    parts = [Leaves(W[0]), [b[0]], Leaves(W[1]), [], [b[1]]]
    whole = Leaves.joined(parts)
    assert whole.located and whole.distinct() is whole
    assert whole.data.tolist() == [1, 2, 5, 3, 4, 6]
    assert Leaves.joined([*parts, Leaves(W.T)]).distinct().data.tolist() == [1, 2, 5, 3, 4, 6]
    mixed = Leaves.joined([[loose], whole, [loose]])
    assert not mixed.located and type(loose) is Value
    assert mixed.distinct().data.tolist() == [7, 1, 2, 5, 3, 4, 6]


def test_a_write_in_the_expression_that_reads_the_numbers_reaches_the_leaves():
    p = Leaves([*values([1.0, 2.0]), Value(3.0)])
    p.data[0] = 5
    p.data[1:] += 1
    p.data.reshape(3, 1)[2][0] *= 2
    assert [leaf.data for leaf in p] == [5, 3, 8]
    p.grad.fill(4)
    p.grad[:1] = -9
    np.clip(p.grad, -1, 2, out=p.grad)
    assert [leaf.grad for leaf in p] == [-1, 2, 2]
    np.copyto(p.grad, p.data)
    np.dot(2 * np.eye(3), p.grad, out=p.data)
    assert [leaf.data for leaf in p] == [10, 6, 16]


def test_a_helper_changes_the_numbers_that_it_is_given_but_not_those_that_it_kept():
    p, kept = Leaves([*values([1.0, 2.0]), Value(3.0)]), []

    def halve(numbers):
        numbers *= 0.5
        for earlier in kept:
            earlier += 100
        kept.append(numbers)

    for _ in range(2):
        halve(p.data)
    assert p.data.tolist() == [0.25, 0.5, 0.75]


def test_numbers_that_are_kept_are_a_copy():
    p = Leaves(values([1.0, 2.0]))
    average, kept = p.data, [p.data]
    average *= 0.5
    average[0] += p.data[1]
    np.add(kept[0], p.data, out=kept[0])
    assert (p.data.tolist(), average.tolist(), kept[0].tolist()) == ([1, 2], [2.5, 1], [2, 4])


@pytest.mark.parametrize("view", [lambda W: W.T, lambda W: W[::-1, ::2], lambda W: W[[2, 0, 1]]])
def test_assigning_data_may_read_the_numbers_that_it_overwrites(view):
    numbers = np.arange(9.0).reshape(3, 3)
    W = values(numbers)
    part = view(W)
    part.data = part.data[::-1]
    assert part.data.tolist() == view(numbers)[::-1].tolist()
    assert [leaf.data for leaf in part.flat] == view(numbers)[::-1].ravel().tolist()
