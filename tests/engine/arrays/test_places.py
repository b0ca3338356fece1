"""Many leaves are read and written at once as they would be one by one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import Leaves, jit, values
from engine.arrays.places import even_shape


def rows_with_biases(W, b):
    return [x for row, bias in zip(W.tolist(), b.tolist(), strict=True) for x in (*row, bias)]


MIXES = {
    "in turn": lambda W, b: [*W.ravel(), *b],
    "a bias after each row": rows_with_biases,
    "backwards": lambda W, b: rows_with_biases(W, b)[::-1],
    "by columns": lambda W, b: [*b, *W.T.ravel()],
    "part": lambda W, b: [*W[3:, 1:].ravel(), *b[::2]],
    "uneven": lambda W, b: [*W.ravel()[1:], *b],
}


@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
def test_leaves_from_several_stores(mix):
    rng = np.random.default_rng(0)
    W, b = values(rng.normal(size=(60, 50))), values(rng.normal(size=60))
    leaves = Leaves(mix(W, b))
    assert leaves.data.tolist() == [x.data for x in leaves]
    leaves.data = new = rng.normal(size=len(leaves))
    assert [x.data for x in leaves] == new.tolist()
    weights = np.arange(len(leaves))
    y = jit(lambda: sum(k * x * x for k, x in zip(weights, leaves, strict=True)))()
    y.backward()
    assert y.data == pytest.approx(weights @ new**2)
    assert leaves.grad == pytest.approx(2 * weights * new)
    leaves.grad = 3
    assert W.grad.sum() + b.grad.sum() == 3 * len(leaves)


def test_a_wrong_count_of_numbers_is_named():
    with pytest.raises(ValueError, match="3 leaves cannot take 2 numbers"):
        Leaves([*values([1, 2]), *values([3])]).data = [1, 2]


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.tuples(st.integers(2, 4), st.integers(-9, 9)), min_size=1, max_size=4))
def test_the_shape_of_strided_positions_is_found(axes):
    shape, strides = zip(*axes, strict=True)
    positions = np.tensordot(strides, np.indices(shape), 1).ravel()
    folded = positions.reshape(even_shape(positions))
    assert all(np.ptp(np.diff(folded, axis=k)) == 0 for k in range(folded.ndim))


@pytest.mark.parametrize("make", [lambda W: W, lambda W: W[[1, 0]], Leaves, lambda W: W[0]])
def test_a_gradient_of_none_starts_afresh_and_other_non_numbers_are_refused(make):
    W = values([1.0, 2.0])
    (W * W).sum().backward()
    x = make(W)
    x.grad = None
    assert not np.any(x.grad)
    for field, bad in [("data", None), ("data", "1.5"), ("grad", [None, 1]), ("data", 1j)]:
        with pytest.raises(TypeError, match="real number"):
            setattr(x, field, bad)
    assert W.data.tolist() == [1, 2]
