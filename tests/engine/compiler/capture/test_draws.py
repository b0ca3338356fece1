"""Random numbers are fresh at each call, row and pass, and repeatable from the user's seed."""

import random

import numpy as np
import pytest
from scipy import stats

from engine import TraceError, grad, jit

RNG, ROWS = np.random.default_rng(0), np.zeros(4000)
DRAWS = {
    "random": (lambda: random.random(), stats.uniform()),
    "gauss": (lambda: random.gauss(1, 2), stats.norm(1, 2)),
    "expovariate": (lambda: random.expovariate(2), stats.expon(scale=0.5)),
    "randn": (lambda: np.random.randn(3)[1], stats.norm()),
    "uniform": (lambda: RNG.uniform(2, 5), stats.uniform(2, 3)),
    "narrow ends": (lambda: RNG.uniform(np.int8(-99), np.int8(99)), stats.uniform(-99, 198)),
    "listed ends": (lambda: RNG.uniform([0, 1], [1, 5])[1], stats.uniform(1, 4)),
    "normal": (lambda: RNG.normal(size=(2, 2)).sum(), stats.norm(0, 2)),
    "gamma": (lambda: RNG.gamma(1 + RNG.uniform(1, 1), 3), stats.gamma(2, scale=3)),
    "dirichlet": (lambda: np.random.dirichlet([1, 3])[0], stats.beta(1, 3)),
    "betavariate": (lambda: random.betavariate(2, 5), stats.beta(2, 5)),
    "passes": (lambda: sum(RNG.standard_normal() for _ in range(25)), stats.norm(0, 5)),
}
CHOICES = {
    "randint": (lambda: random.randint(0, 2), [1, 1, 1]),
    "integers": (lambda: RNG.integers(3), [1, 1, 1]),
    "narrow end": (lambda: RNG.integers(253, np.uint8(255), endpoint=True) - 253, [1, 1, 1]),
    "fractional end": (lambda: RNG.integers(2.5), [1, 1, 0]),
    "choices": (lambda: random.choices(range(3), [1, 0, 3])[0], [1, 0, 3]),
    "strings": (lambda: ["a", "b", "c"].index(RNG.choice(["c", "a"])), [1, 0, 1]),
    "choice": (lambda: RNG.choice(3, p=[0.2, 0.5, 0.3]), [2, 5, 3]),
}


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


@pytest.mark.parametrize("name", DRAWS)
def test_rows_follow_the_distribution(name):
    draw, law = DRAWS[name]
    assert stats.kstest(jit(lambda x: x + draw()).map(ROWS), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", CHOICES)
def test_choices_follow_their_weights(name):
    draw, weights = CHOICES[name]
    counts = np.bincount(jit(lambda x: draw()).map(ROWS), minlength=3)
    assert counts / len(ROWS) == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)


def test_calls_differ_and_a_seed_repeats_them():
    f = jit(lambda x: x * random.random())
    first = [f(1.0) for _ in range(5)]
    random.seed(0)
    assert [f(1.0) for _ in range(5)] == first
    assert (len(set(first)), f.trace_count) == (5, 1)


def test_a_gradient_sees_the_numbers_that_its_value_saw():
    def f(scale):
        y = sum(RNG.normal(0, scale) ** 2 for _ in range(100))
        return y, y

    slope, y = jit(grad(f, has_aux=True))(2.0)
    assert slope == pytest.approx(y)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_made_inside_gives_its_own_numbers(make):
    def f(x):
        rng = make(7)
        x += rng.uniform(0, x)
        for _ in range(30):
            if x > 1:
                x -= rng.random()
            x += rng.uniform(0, 0.8)
        return x

    assert jit(f)(2.0) == pytest.approx(f(2.0), rel=1e-13)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_made_inside_may_mix_its_methods_in_a_long_loop(make):
    def f(x):
        rng = make(7)
        for _ in range(20):
            x += rng.poisson(3) + rng.exponential(abs(x) / 100) + rng.normal(size=3).sum()
            for _ in range(10):
                x += rng.choice([1, -1]) * rng.gamma(2)
        order = np.arange(5)
        rng.shuffle(order)
        return x + rng.random() * order[0] + order[1]

    fast = jit(f)
    assert fast(2.0) == pytest.approx(f(2.0), rel=1e-13)
    assert "unrolled" not in fast.explain()


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, n: RNG.choice(len(x), n, replace=False),
        lambda x, n: RNG.choice(n + 2, size=n, replace=False),
        lambda x, n: RNG.poisson(3, (n, 2)),
        lambda x, n: RNG.gamma(x[:3], size=(n, 3)),
        lambda x, n: np.random.default_rng(1).beta(2, 3, n),
        lambda x, n: random.sample(list(x), n),
    ],
)
def test_an_argument_may_say_how_many_numbers_to_draw(draw):
    x, fast = np.arange(1.0, 7), jit(draw)
    for n in (4, 1, 2):
        assert np.shape(fast(x, n)) == np.shape(draw(x, n))


def test_a_count_of_trials_is_no_size_and_a_size_from_the_data_is_refused():
    fast = jit(lambda n: RNG.binomial(n, 1.0, 2))
    assert (fast(500).tolist(), fast(7).tolist(), fast.trace_count) == ([500] * 2, [7] * 2, 1)
    with pytest.raises(TraceError, match="as a size"):
        jit(lambda x: RNG.poisson(3, int(x)).sum())(4.0)


def test_a_draw_that_would_drop_a_gradient_is_refused_by_name():
    with pytest.raises(TraceError, match=r"`gamma`.*no gradient"):
        jit(grad(lambda x: RNG.gamma(x)))(1.0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: RNG.choice(3, p=[x, 1, 1]),
        lambda x: RNG.integers(int(x), 2),
        lambda x: RNG.poisson(-x),
        lambda x: RNG.choice(3, 4, replace=False),
        lambda x: random.choices([1, 2], [x - 3, 0]),
        lambda x: RNG.choice(3, -1, replace=False),
        lambda x: RNG.choice(2, p=[x, 1 - x]),
        lambda x: random.choices([1, 2, 3], [x, 1]),
        lambda x: RNG.binomial(10, x),
        lambda x: RNG.normal(x, size=-1),
        lambda x: RNG.normal([x, x], size=1),
    ],
)
def test_impossible_arguments_raise_as_in_the_plain_call(draw):
    for f in (draw, jit(draw)):
        with pytest.raises(ValueError):
            f(3.0)


def test_a_slice_may_start_at_an_entry_of_an_array_of_integers():
    x = np.arange(8.0)
    assert jit(lambda x, at: x[at[0] + 1 : at[0] + 4])(x, np.array([2])).tolist() == [3, 4, 5]
    with pytest.raises(TraceError, match="took to be k long"):
        jit(lambda x, at: x[at[0] : at[1] + 4])(x, np.array([2, 1]))


def test_a_range_whose_last_bits_would_not_be_random_is_refused():
    assert set(jit(lambda: RNG.integers(2**53, size=100) % 2)()) == {0, 1}
    with pytest.raises(ValueError, match="at most 2"):
        jit(lambda: RNG.integers(2**62))()
