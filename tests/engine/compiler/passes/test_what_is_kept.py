"""What a backward pass keeps, finds again or moves out of a loop, in plain Python's loops."""

import math
import os
import random
import re

import numpy as np
import pytest

from engine import grad, hessian, jit, primitive

N = 40


def by_complex_steps(f, x):
    return np.array([f(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))])


def forwards(passes):
    return passes


def check_as_loops(f, x):
    fast, direction = jit(grad(f)), np.random.default_rng(0).uniform(1, 2, len(x))
    assert fast(x) @ direction == pytest.approx(f(x + 1e-30j * direction).imag * 1e30, rel=1e-9)
    assert "unrolled" not in fast.explain()


def compiled_form(fast):
    return fast.explain(form=True).partition("for one call:")[2]


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_SEEDS", 24))))
def test_a_triangular_loop_may_or_may_not_overwrite_what_it_has_read(seed):
    choose = random.Random(seed)
    reach, read, written = (choose.randrange(3) for _ in range(3))
    outer, inner = (choose.choice([forwards, reversed]) for _ in range(2))
    sign, start = choose.choice([(1, 0), (1, 0), (-1, N + 3)])

    def f(x):
        a = x * 1.0
        for i in outer(range(N)):
            total = 0.0
            for k in inner(range(i + reach)):
                total += a[start + sign * (k + read)] ** 2 * x[k]
            a[start + sign * (i + written)] = 0.5 + 0.01 * total
        return (a * a * x).sum()

    x = np.random.default_rng(seed).uniform(0.2, 1, N + 4)
    check_as_loops(f, x)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_SEEDS", 12))))
def test_a_pass_sees_what_earlier_ones_stored_near_it(seed):
    choose = random.Random(seed)
    a, b, c, d, e = (choose.randrange(4) for _ in range(5))
    order, step, last = (
        choose.choice([forwards, reversed]),
        choose.choice([1, 1, 2]),
        choose.random(),
    )

    def f(x):
        y = x * 1.0
        for t in order(range(0, N, step)):
            y[t + a] = 0.3 * y[t + b] * y[t + c] + 0.5
            y[t + d] += 0.1 * x[t]
            if last < 0.3 and t % 3 == 0:
                y[t + e] *= 0.9
        return (y * y * x).sum()

    x = np.random.default_rng(seed).uniform(0.2, 1, N + 4)
    check_as_loops(f, x)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_SEEDS", 16))))
def test_a_triangular_loop_may_store_in_its_inner_loop(seed):
    choose = random.Random(seed)
    outer, inner = (choose.choice([forwards, reversed]) for _ in range(2))
    rates = [(1, -1), (1, -1), (0, 1), (1, 0), (0, 0), (1, 1), (-1, 1), (0, -1)]
    spots = [(*choose.choice(rates), N + choose.randrange(2)) for _ in range(3)]

    def f(x):
        a, total = x * 1.0, 0.0
        for i in outer(range(N)):
            for k in inner(range(i)):
                stored, read = (p * i + q * k + start for p, q, start in spots[:2])
                a[stored] = 0.9 * a[stored] + 0.05 * a[read] ** 2
            total += a[spots[2][0] * i + spots[2][2]] ** 2
        return total

    x = np.random.default_rng(seed).uniform(0.2, 1, 3 * N + 2)
    check_as_loops(f, x)


def test_an_inner_loop_that_counts_down_comes_back_to_one_place():
    def f(x):
        a, total = x * 1.0, 0.0
        for i in range(40):
            for k in range(i, 0, -1):
                a[k] += 0.1 * a[k - 1]
            total += a[1] ** 2
        return total

    x = np.linspace(0.2, 1, 40)
    np.testing.assert_allclose(jit(grad(f))(x), by_complex_steps(f, x))


def test_a_loop_that_a_check_guards_stays_behind_it():
    def reach(h):
        t = 0.0
        while t < 1:
            t += h
        return t

    def f(x, h):
        for _ in range(20):
            if h <= 0:
                raise ValueError("no way forward")
            x = x * reach(h)
        return x

    with pytest.raises(ValueError, match="no way forward"):
        jit(f)(np.ones(50), 0.0)


def test_the_gradient_of_a_factorization_by_hand_keeps_no_cube():
    def logarithm_of_determinant(a):
        lower = np.zeros(a.shape)
        for i in range(len(a)):
            for j in range(i + 1):
                rest = a[i, j]
                for k in range(j):
                    rest -= lower[i, k] * lower[j, k]
                lower[i, j] = math.sqrt(rest) if i == j else rest / lower[j, j]
        return 2 * np.log(np.diag(lower)).sum()

    a, fast = np.eye(40) + 0.1, jit(grad(logarithm_of_determinant))
    inverse = np.linalg.inv(a)
    np.testing.assert_allclose(fast(a), np.tril(inverse) + np.tril(inverse, -1), atol=1e-12)
    assert not re.search(r"\[\d+, \d+, \d+\]", compiled_form(fast))


@pytest.mark.parametrize("divisor", [3.0, 1e-310, 1e308, math.inf])
def test_a_steady_divisor_may_have_no_reciprocal(divisor):
    def f(xs, y):
        total = 0.0
        for x in xs:
            total += x / y * scale
        return total

    scale = 1e-10 if divisor < 1 else 1e10
    slopes = jit(grad(f))(np.full(50, 1e-300), divisor)
    np.testing.assert_allclose(slopes, np.full(50, scale / divisor), rtol=1e-12)


def test_a_recurrence_finds_each_sine_and_cosine_once():
    def swing(x):
        angle, speed = x
        for _ in range(50):
            speed -= 0.1 * np.sin(angle) + 0.01 * np.cos(speed)
            angle += 0.1 * speed
        return angle

    x, fast = np.array([1.0, 0.3]), jit(grad(swing))
    np.testing.assert_allclose(fast(x), by_complex_steps(swing, x))
    np.testing.assert_allclose(jit(hessian(swing))(x), hessian(swing)(x))
    assert not re.search(r"sin\(|cos\(", compiled_form(fast).partition("reversed")[2])


def test_an_array_that_each_pass_makes_alike_is_made_once():
    def f(p):
        x = p * 1.0
        for _ in range(30):
            rates = np.exp(-p)
            x = x * rates + rates[::-1]
        return x.sum()

    p, fast = np.linspace(0.1, 1, 50), jit(grad(f))
    np.testing.assert_allclose(fast(p), by_complex_steps(f, p))
    assert "exp(" not in compiled_form(fast).partition("range(30)")[2]


def test_a_rule_of_ones_own_still_runs_for_each_pass():
    clipped = primitive("clipped", lambda x: x * 1.0, lambda g, out, x: (np.minimum(g, 1.0),))

    def f(p):
        x = p * 1.0
        for _ in range(30):
            x = x + clipped(p)[::-1]
        return 2 * x.sum()

    assert jit(grad(f))(np.ones(50)).tolist() == [32.0] * 50
