"""Least squares, filters and empty rows give NumPy's answers where the obvious formula does not."""

import mpmath
import numpy as np
import pytest
from scipy import signal, special
from scipy.spatial import distance

from engine import floats, grad, jit, values

WAYS = pytest.mark.parametrize("run", [jit, lambda f: lambda x: floats(f(values(x)))])


@WAYS
@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf])
def test_a_gap_in_a_series_spoils_only_the_lags_that_it_is_part_of(run, mode, wild):
    def f(x):
        return np.correlate(x, x, mode)

    x = np.array([1.0, wild, -2, 3, 5, 4, 7])
    assert np.isfinite(f(x)).any() or mode == "same"
    np.testing.assert_array_equal(run(f)(x), f(x))


def fitted(t, degree):
    powers = np.vander(t, degree + 1)
    return powers @ np.linalg.lstsq(powers, np.exp(t))[0]


@WAYS
def test_an_ill_conditioned_fit_keeps_its_digits(run):
    t = np.linspace(0, 1, 30)
    np.testing.assert_allclose(run(lambda t: fitted(t, 16))(t), np.exp(t), rtol=2e-14)


def test_an_ill_conditioned_fit_keeps_its_slope():
    t = np.linspace(0, 1, 30)
    np.testing.assert_allclose(jit(grad(lambda t: fitted(t, 12).sum()))(t), np.exp(t), rtol=1e-4)


def test_polyfit_has_the_right_slope_with_too_few_points():
    def f(x):
        return np.polyfit(x, [1.0, 3.0], 3)[0]

    x, step = np.array([0.5, 2.0]), np.array([1e-6, 0])
    with pytest.warns(np.exceptions.RankWarning):
        slope = (f(x + step) - f(x - step)) / 2e-6
    assert jit(grad(f))(x)[0] == pytest.approx(slope, rel=1e-6)


@WAYS
def test_a_matrix_of_zeros_has_an_infinite_condition_number(run):
    assert run(lambda a: np.linalg.cond(a))(np.zeros((2, 2))) == np.inf


def test_the_slope_of_fitted_values_is_as_good_as_the_matrix_allows():
    rng = np.random.default_rng(0)
    u, _, vh = np.linalg.svd(rng.normal(size=(10, 4)), full_matrices=False)
    matrix, (y, seed) = u * np.logspace(0, -12, 4) @ vh, rng.normal(size=(2, 10))
    with mpmath.workdps(60):
        a, b, g = (mpmath.matrix(x.tolist()) for x in (matrix, y, seed))
        x, z = ((a.T * a) ** -1 * a.T * side for side in (b, g))
        exact = np.array(((b - a * x) * z.T + (g - a * z) * x.T).tolist(), float)
    slopes = grad(lambda a: seed @ (a @ np.linalg.lstsq(a, y)[0]))
    for found in (slopes(matrix), jit(slopes)(matrix)):
        assert np.linalg.norm(found - exact) < 2e-3 * np.linalg.norm(exact)


@pytest.mark.filterwarnings("error")
def test_the_fits_of_np_polynomial_have_the_slopes_of_polyfit():
    x, y, fit = np.linspace(0, 1, 7), np.arange(7.0) ** 3, np.polynomial.polynomial.polyfit
    found = jit(grad(lambda xy: fit(xy[0], xy[1], 2)[0]))(np.stack([x, y]))
    wanted = grad(lambda xy: np.polyfit(xy[0], xy[1], 2)[-1])(np.stack([x, y]))
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(jit(lambda y: fit(x, y, 2))(y), fit(x, y, 2), rtol=1e-10)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("wild", [np.nan, np.inf])
@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: signal.lfilter(w, 1, x),
        lambda w, x: signal.lfilter(w, [2, 1], x),
        lambda w, x: signal.lfilter([2], w, np.stack([x, -x], 1), 0),
        lambda w, x: signal.lfilter(x[:2], x[2:], w),
        lambda w, x: signal.lfilter([1], [1, -0.5], w),
        lambda w, x: signal.convolve(w, x),
        lambda w, x: distance.cdist(np.stack([w, w[2] * w]), x[None, :4], "chebyshev"),
        lambda w, x: distance.pdist(np.stack([w, w, x[:4]]), "chebyshev"),
    ],
)
def test_an_inf_or_a_nan_spreads_as_far_as_in_scipy(f, wild):
    w, x = np.array([1, 2, wild, 3]), np.arange(1.0, 8)
    np.testing.assert_allclose(jit(f)(w, x), f(w, x), rtol=1e-14)


def test_a_filter_needs_a_first_coefficient():
    with pytest.raises(ValueError, match=r"a\[0\] cannot be 0"):
        jit(lambda a: signal.lfilter([1], a, np.ones(3)))(np.array([0.0, 1]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@WAYS
@pytest.mark.parametrize(
    "f",
    [
        np.median,
        np.nanmedian,
        lambda x: np.nanpercentile(x, 30),
        lambda x: np.median(x[:, None] * np.ones(2), 0),
        lambda x: np.digitize(1.5, x),
    ],
)
def test_order_statistics_take_an_empty_row(run, f):
    def each(x):
        return np.array([f(x[:n]) for n in range(20)])

    np.testing.assert_allclose(run(each)(np.arange(20.0)), each(np.arange(20.0)), rtol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.max(x, initial=-5),
        lambda x: np.max(x.astype(np.int8), initial=-5),
        lambda x: np.min(x > 0, initial=True),
        lambda x: np.searchsorted(x, [1.5, 9]),
        special.logsumexp,
        np.logaddexp.reduce,
    ],
)
def test_a_mask_may_select_nothing(f):
    x, fast = np.arange(4.0), jit(lambda x, limit: f(x[x < limit]))
    for limit in (0.0, 3.0):
        np.testing.assert_allclose(fast(x, limit), f(x[x < limit]), rtol=1e-14)


def test_nothing_selected_has_a_norm_of_zero_and_no_slope():
    def f(x):
        return np.linalg.norm(x[x < 0], np.inf)

    x = np.arange(4.0)
    assert (jit(f)(x), jit(grad(f))(x).tolist()) == (0, [0] * 4)
    assert jit(grad(f))(x - 2).tolist() == [-1, 0, 0, 0]


@pytest.mark.parametrize(
    ("f", "kind", "problem"),
    [
        (lambda x: np.max(x[x < 0]), ValueError, "maximum of no elements"),
        (lambda x: np.interp(1.0, x[x < 0], x[x < 0]), ValueError, "at least one point"),
        (lambda x: np.subtract.reduce(x[x < 0]), ValueError, "at least one element"),
        (lambda x: np.percentile(x[:0], 30), IndexError, "no quantile of no numbers"),
    ],
)
def test_what_needs_a_number_says_so(f, kind, problem):
    with pytest.raises(kind, match=problem):
        jit(f)(np.arange(4.0))
