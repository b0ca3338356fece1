"""The standard library's numerical functions give under jit what they give on floats."""

import functools
import math
import operator
import statistics

import numpy as np
import pytest

from engine import grad, jit


@pytest.mark.parametrize("total", [math.fsum, statistics.mean, statistics.fmean])
@pytest.mark.parametrize("repeats", [1, 50])
def test_a_careful_sum_keeps_what_cancellation_would_lose(total, repeats):
    xs = np.tile([1e16, 1.0, -1e16], repeats)
    fast = jit(lambda xs: total(xs))
    assert fast(xs) == fast(xs.tolist()) == fast.map([xs] * 9)[8] == pytest.approx(total(xs))
    assert jit(grad(lambda xs: total(xs)))(xs) == pytest.approx(total(xs * 0 + 1) / len(xs))
    xs[1] = math.inf
    assert fast(xs) == math.inf


def test_remainder_is_exact():
    pairs = [(1e17, 0.1), (5.0, math.inf), (7.5, 5.0), (-1e300, 3.0)]
    fast = jit(lambda x, y: math.remainder(x, y))
    assert [fast(*pair) for pair in pairs] == [math.remainder(*pair) for pair in pairs]


@pytest.mark.skipif(not hasattr(math, "fma"), reason="new in Python 3.13")
def test_fma_rounds_once():
    fast = jit(lambda x, y: math.fma(x, y, -(x * y)))
    assert fast(0.1, 0.3) == math.fma(0.1, 0.3, -(0.1 * 0.3)) != 0


def test_reducing_nothing_is_a_type_error():
    with pytest.raises(TypeError, match="empty iterable"):
        jit(lambda xs: functools.reduce(operator.add, (x for x in xs if x > 0)))(-np.ones(3))
