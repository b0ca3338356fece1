"""What `jit` calls in place of functions that offer no hook: math's, and some of SciPy's."""

import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from engine import ops, special
from engine.arrays import filters, linalg, rectangles, reductions, sequences
from engine.arrays.basis import array, cast, scalar
from engine.arrays.table import UFUNCS, unsupported
from engine.op import BUILT_IN, accepts


def _log(x: Any, base: Any = None) -> Any:
    return ops.LOG(x) if base is None else ops.DIV(ops.LOG(x), ops.LOG(base))


def _hypot(*xs: Any) -> Any:
    return reduce(ops.HYPOT, xs) if len(xs) > 1 else ops.HYPOT(*xs, 0.0)


def _listed(xs: Any) -> Any:
    return array(xs if hasattr(xs, "__len__") else list(xs))


_MATH: dict[str, Callable[..., Any]] = {
    **{op.native: op for op in BUILT_IN.values() if op.native},
    **{name: UFUNCS[name] for name in ("fabs", "degrees", "radians", "ldexp", "frexp", "modf")},
    **{name: UFUNCS[name] for name in ("isnan", "isinf", "isfinite")},
    "pow": UFUNCS["float_power"],
    "gamma": special.GAMMA,
    "log": _log,
    "hypot": _hypot,
    "dist": lambda p, q: linalg.norm(cast(_listed(p), float) - _listed(q)),
    "sumprod": lambda p, q: _listed(p) @ _listed(q),
}

SCIPY: dict[str, dict[str, Callable[..., Any]]] = {
    "scipy.special": {
        "logsumexp": reductions.logsumexp,
        "softmax": reductions.softmax,
        "log_softmax": reductions.log_softmax,
        "polygamma": lambda n, x: special.polygamma(int(n))(x),
    },
    "scipy.integrate": {
        name: getattr(sequences, name) for name in ("trapezoid", "cumulative_trapezoid")
    },
    "scipy.linalg": {
        "solve_triangular": linalg.solve_triangular,
        "cho_solve": linalg.cho_solve,
        "cho_factor": lambda a, lower=False: (linalg.cholesky(a, upper=not lower), lower),
        "cholesky": lambda a, lower=False: linalg.cholesky(a, upper=not lower),
        "solve": lambda a, b: np.linalg.solve(array(a), b),
        "inv": linalg.inv,
        "det": linalg.det,
        "norm": linalg.norm,
        "expm": linalg.expm,
        "eigh": lambda a: tuple(linalg.eigh(a)),
        "svd": rectangles.svd,
    },
    "scipy.signal": {
        "convolve": lambda in1, in2, mode="full", method=None: filters.convolve(in1, in2, mode),
        "fftconvolve": filters.fftconvolve,
        "convolve2d": filters.convolve,
        "correlate": filters.correlate,
        "correlate2d": filters.correlate2d,
        "lfilter": filters.lfilter,
    },
    "scipy.spatial.distance": {
        name: getattr(filters, name) for name in ("cdist", "pdist", "squareform")
    },
}
_WITHOUT_EFFECT = ("check_finite", "overwrite_a", "overwrite_b")


def _run(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    options = {key: x for key, x in kwargs.items() if key not in _WITHOUT_EFFECT}
    if not accepts(function, len(args), options):
        raise unsupported(f"{name} with these arguments")
    return scalar(function(*args, **options))


def replacement(function: Any) -> Callable[..., Any] | None:
    """Return what does the work of `function` on stand-ins, if we have that."""
    name = getattr(function, "__name__", None)
    if not isinstance(name, str):
        return None
    for module, table in ({"math": _MATH} | SCIPY).items():
        if name in table and getattr(sys.modules.get(module), name, None) is function:
            return partial(_run, f"{module}.{name}", table[name])
    return None
