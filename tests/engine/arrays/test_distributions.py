"""SciPy's distributions give under jit what they give on floats, inside their support and out."""

import numpy as np
import pytest
from scipy import stats

from engine import TraceError, grad, jit

X = np.array([-1.0, 0, 0.3, 0.5, 1, 2, 3, 7, np.nan, np.inf])
ALL, DENSITIES = ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"], ["pdf", "logpdf"]
LAWS = {
    **{name: ((), ALL) for name in ("norm", "expon", "laplace", "logistic")},
    "weibull_min": ((1.5,), ALL),
    "gamma": ((2.5,), DENSITIES),
    "beta": ((2.0, 3.0), DENSITIES),
    "chi2": ((3.0,), DENSITIES),
    "t": ((4.5,), DENSITIES),
    "lognorm": ((0.7,), DENSITIES),
    "poisson": ((2.5,), ["pmf", "logpmf"]),
    "binom": ((5, 0.3), ["pmf", "logpmf"]),
    "nbinom": ((3.0, 0.4), ["pmf", "logpmf"]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", LAWS)
def test_results_and_slopes_are_scipys(name):
    law, (shapes, methods) = getattr(stats, name), LAWS[name]

    def f(t, x):
        given = [s if type(s) is int else s + t for s in shapes]
        options = {"loc": t - 0.1, "scale": 1.3 + t} if "pdf" in methods else {}
        found = [getattr(law, method)(x, *given, **options) for method in methods]
        return np.array([*found, getattr(law(*given, **options), methods[0])(x)])

    def total(t):
        found = f(t, X[:-2])
        return np.where(np.isfinite(found), found, 0).sum()

    for t in (0.0, -9.0):  # at which the parameters are impossible
        np.testing.assert_allclose(jit(f)(t, X), f(t, X), 1e-10)
    assert jit(grad(total))(0.0) == pytest.approx((total(1e-6) - total(-1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("shape", [(2,), (1, 2), (5, 2), (3, 4, 2)])
def test_the_multivariate_normal_density_is_scipys(shape):
    law, x = stats.multivariate_normal, np.random.default_rng(0).normal(size=shape)

    def f(t):
        cov = np.array([[2 + t, t], [t, 1]])
        return [
            law.logpdf(x, [t, 1], cov),
            law.pdf(x, [0, 0], [t, 2]),
            law.logpdf(x, np.ones(2), t),
            law.logpdf(x.ravel(), t),
        ]

    def total(t):
        return sum(map(np.sum, f(t)))

    for ours, theirs in zip(jit(f)(0.3), f(0.3), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-12, strict=True)
    assert jit(grad(total))(0.3) == pytest.approx((total(0.300001) - total(0.299999)) / 2e-6, 1e-6)


def test_a_formula_that_cannot_be_compiled_is_refused():
    with pytest.raises(TraceError, match="gammainc"):
        jit(lambda x: stats.gamma.cdf(x, 2))(1.0)
