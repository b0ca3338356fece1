"""Least squares and convolutions give NumPy's answers where the obvious formula does not."""

import numpy as np
import pytest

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
