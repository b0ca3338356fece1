"""The standard library's numerical functions give under jit what they give on floats."""

import dataclasses
import functools
import math
import operator
import statistics

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, ndimage, signal
from scipy.spatial.distance import squareform

from engine import TraceError, grad, jit


@pytest.mark.parametrize("total", [math.fsum, statistics.mean, statistics.fmean])
@pytest.mark.parametrize("repeats", [1, 50])
def test_a_careful_sum_keeps_what_cancellation_would_lose(total, repeats):
    xs = np.tile([1e16, 1.0, -1e16], repeats)
    fast = jit(lambda xs: total(xs))
    assert fast(xs) == fast(xs.tolist()) == fast.map([xs] * 9)[8] == pytest.approx(total(xs))
    assert jit(grad(lambda xs: total(xs)))(xs) == pytest.approx(total(xs * 0 + 1) / len(xs))
    xs[1] = math.inf
    assert fast(xs) == math.inf


def test_a_careful_sum_of_float32_has_all_of_a_floats_digits():
    xs = np.array([1, 1e-9], np.float32)
    assert jit(lambda xs: math.fsum(xs) - 1)(xs) == math.fsum(xs) - 1 > 0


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


def test_match_compares_traced_bools_and_tuples_of_them():
    def f(x, y):
        match x > 0, y:
            case True, 1 | 2:
                return 1
            case False, _:
                return 2
        match y > 4:
            case True:
                return 3
        return 4

    def nested(x):
        match [x > 0]:
            case [True]:
                return 1
        return 0

    pairs = [(1.0, 2), (-1.0, 2), (1.0, 5), (1.0, 3)]
    assert [jit(f)(*pair) for pair in pairs] == [1, 2, 3, 4]
    with pytest.raises(TraceError, match="branches"):
        jit(nested)(1.0)


@pytest.mark.parametrize("name", ["median", "variance", "pvariance", "stdev", "pstdev"])
def test_statistics_are_the_standard_librarys(name):
    function, xs = getattr(statistics, name), [0.3, -1.0, 2.5, 0.9]
    assert jit(lambda xs: function(x * x for x in xs))(xs) == pytest.approx(
        function(x * x for x in xs)
    )
    with pytest.raises(statistics.StatisticsError):
        jit(lambda xs: function(x for x in xs[:0]))(xs)


def test_vectorize_calls_its_function_once_for_each_element():
    rng, xs = np.random.default_rng(0), np.linspace(-1, 1, 24).reshape(4, 6)
    noisy = jit(lambda xs: np.vectorize(lambda x: x + rng.random())(xs) - xs)
    assert len(np.unique(noisy(xs).round(9))) == xs.size

    def f(xs):
        last = [0.0]

        def step(x, gain):
            last[0] = gain * last[0] + x if x > 0 else 1.0
            return last[0], -x

        return np.vectorize(step, otypes=[float, int])(xs, np.arange(6))

    np.testing.assert_allclose(jit(f)(xs), f(xs))


def test_an_order_that_follows_the_memory_is_refused():
    with pytest.raises(TraceError, match="order='K'"):
        jit(lambda x: x.T.ravel("K"))(np.eye(2))


def test_a_handler_of_numpys_errors_is_never_skipped_in_silence():
    def f(x):
        try:
            with np.errstate(all="raise"):
                return np.log(x).sum()
        except FloatingPointError:
            return -1.0

    assert jit(f)(np.ones(3)) == 0
    with pytest.raises(TraceError, match="FloatingPointError"):
        jit(f)(-np.ones(3))


def test_a_dataclass_may_branch_in_its_post_init():
    @dataclasses.dataclass(frozen=True)
    class Rate:
        k: float

        def __post_init__(self):
            if self.k < 0:
                raise ValueError("a rate is never negative")

    fast = jit(lambda x: Rate(2 * x))
    assert vars(fast(1.0)) == {"k": 2}
    with pytest.raises(ValueError, match="never negative"):
        fast(-1.0)


def test_polynomials_and_integrals_of_libraries_stay_whole_arrays():
    def f(p, t):
        curve = np.polynomial.chebyshev.chebval(t, p) + np.polynomial.polynomial.polyval(
            t * p[0], p
        )
        return (
            integrate.trapezoid(curve, t) + integrate.cumulative_trapezoid(curve, t, initial=0)[9]
        )

    p, t, fast = np.array([0.5, -1, 2]), np.linspace(0, 1, 2000), jit(f)
    assert fast(p, t) == pytest.approx(f(p, t))
    assert len(fast.explain(form=True).splitlines()) < len(t)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_python_integer_beside_narrow_ones_keeps_its_value(dtype):
    def f(xs):
        least, found, kept, wrapping = 10**12, -1, [0, 10**12], 0
        for x in xs:
            least = min(least, x) if x > 10 else least
            found = x if x > 250 else found
            kept.append(x)
            wrapping += x
        return least, found, kept[1], wrapping

    xs = np.linspace(240, 250, 20).astype(dtype)
    with np.errstate(over="ignore"):
        assert jit(f)(xs) == f(xs)


def test_an_error_shows_the_string_that_a_branch_picked():
    def f(x):
        mode = "hot" if x > 1 else "cold" if x > 0 else "broken"
        return ["cold", "hot"].index(mode)

    assert [jit(f)(x) for x in (2.0, 0.5)] == [1, 0]
    with pytest.raises(ValueError, match="broken is not in"):
        jit(f)(-1.0)


def test_a_solver_of_scipys_is_refused_by_name():
    with pytest.raises(TraceError, match=r"scipy\.integrate\.quad.*in plain Python"):
        jit(lambda k: integrate.quad(lambda x: k * x, 0, 1)[0])(1.0)


def test_a_librarys_complaint_about_objects_becomes_a_refusal():
    with pytest.raises(
        TraceError, match=r"test_library.py:\d+ calls scipy.ndimage.gaussian_filter"
    ):
        jit(lambda x: ndimage.gaussian_filter(x, 1.5))(np.ones(4))


@pytest.mark.parametrize("kind", ["edt", "cdt"])
def test_a_distance_transform_is_refused_before_it_reads_stand_ins_as_bytes(kind):
    transform = getattr(ndimage, f"distance_transform_{kind}")
    with pytest.raises(TraceError, match=f"distance_transform_{kind}, which needs the plain"):
        jit(lambda x: transform(x > 0))(np.eye(4))


def test_a_convolution_by_fft_does_not_wrap_round():
    image = np.full((4, 4), 200, np.uint8)
    assert jit(lambda x: signal.fftconvolve(x, x, "valid"))(image).tolist() == [[640_000.0]]


def test_squareform_is_not_handed_objects_by_code_with_no_source():
    with pytest.raises(TraceError, match="plain number"):
        jit(eval("lambda x: squareform(x)"))(np.ones(3))


def test_squareform_checks_its_matrix_at_each_call():
    f = jit(lambda x: squareform(x))
    assert f(np.array([[0.0, 2], [2, 0]])).tolist() == [2]
    with pytest.raises(ValueError, match="symmetric"):
        f(np.array([[0.0, 2], [3, 0]]))


def test_a_polynomial_object_is_evaluated_on_whole_arrays():
    points = np.linspace(0, 1, 5000)
    f = jit(lambda p: np.polynomial.Polynomial(p)(points))
    np.testing.assert_allclose(f(np.array([1.0, 2, 3])), 1 + 2 * points + 3 * points**2)
    assert len(f.explain(form=True)) < 20_000


def test_a_computed_pandas_column_has_a_mean_and_a_spread():
    column = pd.Series([1.0, 4.0, 9.0])

    def f(p):
        gaps = (column - p) ** 2
        by_numpy = np.mean(gaps) * np.std(gaps) + np.var(gaps, ddof=2)
        return gaps.mean() + gaps.std() + gaps.var() + by_numpy

    assert jit(f)(2.0) == pytest.approx(f(2.0), 1e-12)
    assert jit(grad(f))(2.0) == pytest.approx((f(2.00001) - f(1.99999)) / 2e-5, 1e-7)


def test_a_refusal_from_inside_a_library_gives_its_advice_once():
    with pytest.raises(TraceError, match="poly1d") as caught:
        jit(lambda p: np.poly1d(p)(1.0))(np.ones(3))
    assert str(caught.value).count("docs/arrays.md") == 1
