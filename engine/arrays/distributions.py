"""What `jit` calls in place of the methods of SciPy's distributions, such as `norm.logpdf`.

Each distribution states its formula in a method such as `_logpdf`, in NumPy's functions and SciPy's
ufuncs. Only the code around that, which shifts, scales and masks, needs plain numbers.
"""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from engine.arrays.basis import array, scalar
from engine.arrays.linalg import solve_triangular
from engine.special import betaln

_OUTSIDE = {  # each method's results below the support and above it
    "pdf": (0.0, 0.0),
    "pmf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "logpmf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-math.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -math.inf),
}


def _states(law: Any, name: str) -> bool:
    """Say whether a distribution has a formula of its own, and not SciPy's general one."""
    return not getattr(law, f"_{name}").__qualname__.startswith("rv_")


def _student(x: Any, df: Any) -> Any:
    n = np.minimum(df, 1e300)
    return -betaln(n / 2, 0.5) - np.log(n) / 2 - (n + 1) / 2 * np.log1p(x * x / n)


def _lognormal(x: Any, s: Any) -> Any:
    return -((np.log(x) / s) ** 2) / 2 - np.log(s * x * math.sqrt(2 * math.pi))


_LOG_DENSITIES = {"t": _student, "lognorm": _lognormal}  # where SciPy's own need plain numbers


def _normal(name: str, x: Any, mean: Any = None, cov: Any = 1) -> Any:
    """The density of `multivariate_normal`, whose covariance must be positive definite."""
    points, cov = array(x), array(cov)
    n = np.size(mean) if mean is not None else len(cov) if cov.ndim else 1
    root = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(n))
    gaps = (points[..., None] if n == 1 and points.ndim < 2 else points) - (
        0 if mean is None else array(mean)
    )
    steps = solve_triangular(root, gaps.reshape(-1, n).T, lower=True)
    found = -np.sum(steps * steps + math.log(2 * math.pi), 0) / 2 - np.sum(
        np.log(np.diagonal(root))
    )
    found = np.squeeze(found.reshape(gaps.shape[:-1]))
    return scalar(found if name == "logpdf" else np.exp(found))


def _formula(law: Any, name: str, *inputs: Any) -> Any:
    if name == "logpdf" and law.name in _LOG_DENSITIES:
        return _LOG_DENSITIES[law.name](*inputs)
    if name in ("pdf", "pmf") and _states(law, f"log{name}"):  # the other may be compiled C
        return np.exp(_formula(law, f"log{name}", *inputs))
    if name.startswith("log") and not _states(law, name):
        return np.log(_formula(law, name.removeprefix("log"), *inputs))
    return getattr(law, f"_{name}")(*inputs)


def _evaluate(law: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    x, *args = args or [kwargs.pop("x" if "x" in kwargs else "k")]  # type: ignore[assignment]
    if hasattr(law, "dist"):  # it is frozen
        law, args, kwargs = law.dist, law.args, law.kwds
    shapes, loc, scale = law._parse_args(*args, **kwargs)
    x, loc, scale, *shapes = (array(z) for z in (x, loc, scale, *shapes))
    z, (low, high) = array((x - loc) / scale), law._get_support(*shapes)
    is_discrete, is_density = hasattr(law, "pmf"), name.endswith(("pdf", "pmf"))
    if is_discrete:
        below, above = z < low, (z > high) | (z != np.floor(z)) if is_density else z >= high
    elif is_density:
        below, above = np.logical_not(law._support_mask(z, *shapes)), False
    else:
        below, above = z <= low, z >= high
    found = _formula(law, name, z, *shapes)
    if is_density and not is_discrete:
        found = found - np.log(scale) if name == "logpdf" else found / scale
    found = np.where(below, _OUTSIDE[name][0], np.where(above, _OUTSIDE[name][1], found))
    rules = [law._argcheck(*shapes)] if _states(law, "argcheck") else [s > 0 for s in shapes]
    return scalar(np.where(reduce(np.logical_and, rules, (scale > 0) & (z == z)), found, math.nan))


def distribution_method(method: Any) -> Callable[..., Any] | None:
    """Return what does the work of `method` on stand-ins, if it is one of a distribution's."""
    stats, law = sys.modules.get("scipy.stats"), getattr(method, "__self__", None)
    if stats is None or getattr(method, "__name__", None) not in _OUTSIDE:
        return None
    if law is stats.multivariate_normal and method.__name__.endswith("pdf"):
        return partial(_normal, method.__name__)
    is_law = isinstance(getattr(law, "dist", law), (stats.rv_continuous, stats.rv_discrete))
    return partial(_evaluate, law, method.__name__) if is_law else None
