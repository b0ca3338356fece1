"""The determinant's derivatives, against those of its definition as a sum of products."""

import math
from itertools import combinations, permutations

import numpy as np
import pytest

from engine import grad, hessian, jit

both = pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])


def by_definition(a):
    return sum(
        (-1) ** sum(i > j for i, j in combinations(order, 2)) * math.prod(a[range(len(a)), order])
        for order in permutations(range(len(a)))
    )


def of_rank(rank):
    random = np.random.default_rng(rank)
    return random.integers(-3, 4, (4, rank)) @ random.integers(-3, 4, (rank, 4)) * 1.0


def third(det):
    u, v = np.random.default_rng(9).normal(size=(2, 4, 4))
    second = grad(lambda a: np.sum(grad(det)(a) * (u + a)))
    return grad(lambda a: np.sum(second(a) * v))


@both
@pytest.mark.parametrize("derivative", [grad, hessian, third])
def test_derivatives_are_right_at_every_rank(run, derivative):
    ours, exact = run(derivative(np.linalg.det)), derivative(by_definition)
    near = [of_rank(rank) + gap * of_rank(4) for rank in (2, 3) for gap in (1e-12, 1e-7, 1e-3)]
    for a in [*map(of_rank, range(5)), *near]:
        np.testing.assert_allclose(ours(a), exact(a), 1e-10, 1e-9)


@both
def test_a_nan_stays_in_its_own_matrix_of_a_stack(run):
    stack = np.array([np.eye(4), np.full((4, 4), math.nan)])
    with np.errstate(invalid="ignore"):
        slopes = run(grad(lambda a: np.linalg.det(a).sum()))(stack)
    np.testing.assert_allclose(slopes, stack)
