"""The special functions and their slopes over their whole range, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from engine import floats, grad, jit, values

WIDE, NEAR = np.geomspace(1e-300, 1e300, 25), np.linspace(0.07, 27, 30)
POSITIVE = np.concatenate([WIDE, NEAR, [1 + 1e-9, 1.019, 1.4616321, 1.48, 1.981, 2 - 1e-9]])
SIGNED = np.concatenate([NEAR, -NEAR, [1e-200, 37, -37]])
SHARES = np.concatenate([WIDE[:12], NEAR / 28, 1 - NEAR * 1e-15, 0.5 + NEAR * 1e-12])


def log_ndtr(x):
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def betaln(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def betaln_with(b):
    return (
        lambda x: special.betaln(x, b),
        lambda x: betaln(x, mp.mpf(b)),
        lambda x: mp.digamma(x) - mp.digamma(x + b),
        np.geomspace(1e-30, 1e30, 41),
    )


# name: the function, mpmath's, its slope, and where to compare them
FUNCTIONS = {
    "gammaln": (
        special.gammaln,
        lambda x: mp.loggamma(x).real,
        mp.digamma,
        [*POSITIVE, *-NEAR[:-1]],
    ),
    "digamma": (special.digamma, mp.digamma, lambda x: mp.psi(1, x), [*POSITIVE[7:], *-NEAR[:-1]]),
    "erf": (special.erf, mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi), SIGNED),
    "erfc": (special.erfc, mp.erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi), SIGNED),
    "ndtr": (special.ndtr, mp.ncdf, mp.npdf, SIGNED),
    "log_ndtr": (
        special.log_ndtr,
        log_ndtr,
        lambda x: mp.npdf(x) / mp.ncdf(x),
        [*SIGNED, -1e3, -1e9],
    ),
    "expit": (special.expit, mp.sigmoid, lambda x: mp.sigmoid(x) * mp.sigmoid(-x), 19 * SIGNED),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), lambda p: 1 / (p - p * p), SHARES),
    "xlogy": (lambda y: special.xlogy(3, y), lambda y: 3 * mp.log(y), lambda y: 3 / y, POSITIVE),
    **{f"betaln {b}": betaln_with(b) for b in (0.01, 0.5, 12.0, 1e12)},
}


@pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_twelve_digits_are_right(run, name):
    f, *references, points = FUNCTIONS[name]
    slopes, results = run(grad(lambda x: ((y := f(x)).sum(), y), has_aux=True))(np.array(points))
    for found, reference in zip((results, slopes), references, strict=True):
        with mp.workdps(80):
            expected = [float(reference(mp.mpf(x))) for x in points]
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if hasattr(special, name)])
def test_edges_are_scipys(name):
    f, x = FUNCTIONS[name][0], np.array([0.0, -0.0, 1.0, -1.0, -2.0, np.inf, np.nan, 1e308])
    np.testing.assert_allclose(floats(f(values(x))), f(x), rtol=1e-14)
