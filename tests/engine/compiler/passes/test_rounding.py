"""Arithmetic that decides something has Python's bits, though the processor could fuse it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine import grad, jit

GRID = np.linspace(-1, 1, 21)


def passes_after(dt):
    count = 0
    for i in range(100):
        if i * dt - 0.5 > 0:
            count += 1
    return count


def read_in_the_next_pass(dt):
    gap, count = 0.0, 0
    for i in range(100):
        count += gap > 0
        gap = i * dt - 0.5
    return count


def kept_in_an_array(dt):
    gaps = np.arange(60) * dt - 0.5
    return np.concatenate([np.sign(gaps[::-1]), gaps[:7] == 0])


CASES = [
    (passes_after, 0.1),
    (read_in_the_next_pass, 0.1),
    (kept_in_an_array, 0.1),
    (lambda dt: [math.sqrt(1 - i * dt) for i in range(11)], 0.1),
    (lambda dt: (1 - np.arange(11) * dt) ** 0.5, 0.1),
    (lambda dt: np.arccos(np.arange(21) * dt - 1)[15:], 0.1),
    (lambda dt: [(i * dt - 0.5) % 1 for i in range(60)], 0.1),
    (lambda x: np.floor(x * 10 + 10), GRID),
    (lambda x: (x * 10 + 10).astype(int), GRID),
    (lambda x: x**2 - 0.1**2 == 0, np.array([0.1, 0.2])),
]


@pytest.mark.parametrize(("f", "x"), CASES)
def test_a_number_on_the_edge_falls_as_in_python(f, x):
    np.testing.assert_allclose(jit(f)(x), f(x), rtol=1e-14, atol=0)


def decisions(a, b, c):
    gap = a * b - c
    return gap > 0, gap == 0, math.floor(gap), max(gap, -1.0)


FAST = jit(decisions)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.floats(0.01, 100), st.floats(0.01, 100))
def test_a_product_less_its_rounded_self_is_zero(a, b):
    assert FAST(a, b, a * b) == (False, True, 0, 0.0)


def test_the_largest_of_some_products_is_found_again_for_its_gradient():
    x = np.random.default_rng(0).normal(size=(50, 9))
    slopes = jit(grad(lambda x: np.sum(np.max(x * 0.3 + 0.7, axis=1))))(x)
    np.testing.assert_array_equal(slopes, 0.3 * (x == x.max(1, keepdims=True)))


def test_other_products_may_still_be_fused():
    fast = jit(lambda a, b: math.exp(a * b + 1) + (b * b - a > 0))
    fast(1.0, 2.0)
    assert fast.explain(form=True).count("rounded_mul") == 1
