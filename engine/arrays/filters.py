"""SciPy's convolutions, recursive filters and distances, in terms of NumPy's functions."""

import math
from typing import Any

import numpy as np

from engine.arrays.basis import array, cast, compiled, demand, real_type, windows, zeros
from engine.arrays.table import unsupported

_BORDERS = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}
_NO_DISTANCES = "a matrix of distances must be symmetric, with zeros on its diagonal"


def convolve(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill") -> Any:
    x, kernel = array(in1), array(in2)
    if x.ndim != kernel.ndim or mode not in ("full", "same", "valid") or boundary not in _BORDERS:
        raise ValueError(f"cannot convolve {x.shape} with {kernel.shape}: {mode!r}, {boundary!r}")
    if mode == "valid" and x.size < kernel.size:
        x, kernel = kernel, x
    if x.ndim == 1 and (mode != "same" or len(x) >= len(kernel)):
        return np.convolve(x, kernel, mode)  # type: ignore[call-overload]
    widths = [
        {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
        for n in kernel.shape
    ]
    padded = np.pad(x, widths, _BORDERS[boundary])  # type: ignore[call-overload]
    return np.tensordot(windows(padded, kernel.shape, range(x.ndim)), np.flip(kernel), x.ndim)


def fftconvolve(in1: Any, in2: Any, mode: str = "full") -> Any:
    return convolve(cast(in1, real_type(in1)), cast(in2, real_type(in2)), mode)


def correlate(in1: Any, in2: Any, mode: str = "full") -> Any:
    return convolve(in1, np.flip(array(in2)), mode)


def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill") -> Any:
    """Unlike `correlate`, it leans the other way for a kernel with no middle."""
    return np.flip(convolve(np.flip(array(in1)), in2, mode, boundary))


@compiled
def _feed_back(y: Any, x: Any, b: Any, a: Any) -> None:
    """The first outputs have fewer terms: zeros in their place would turn an inf into NaN."""
    for t in range(min(len(b) - 1, len(y))):
        y[t] = b[0] * x[t]
        for k in range(1, t + 1):
            y[t] += b[k] * x[t - k] - (a[k] * y[t - k] if len(a) > 1 else 0)
    for t in range(len(b) - 1, len(y)):
        for k in range(1, len(a)):
            y[t] -= a[k] * y[t - k]


def lfilter(b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    b, a = (np.atleast_1d(cast(z, real_type(b, a, x))) for z in (b, a))
    if len(a) > 1:  # SciPy fills the shorter up with zeros, which an inf then meets
        demand(a[0] != 0, "lfilter's first coefficient a[0] cannot be 0")
        b, a = (np.pad(z, (0, max(len(a), len(b)) - len(z))) for z in (b, a))
    rows, b, a = np.moveaxis(array(x), axis, 0), b / a[0], a / a[0]
    padded = np.pad(rows, [(len(b) - 1, 0)] + [(0, 0)] * (rows.ndim - 1))
    y = windows(padded, [len(b)], [0]) @ b[::-1]
    _feed_back(y, rows, b, a)
    return np.moveaxis(y, 0, axis)


def _lengths(gaps: Any, metric: Any) -> Any:
    if metric == "sqeuclidean":
        return np.sum(gaps * gaps, -1)
    if metric not in _ORDERS:
        raise unsupported(f"a distance with metric={metric!r}")
    if metric == "chebyshev":  # SciPy's maximum skips a NaN
        gaps = np.where(gaps == gaps, gaps, 0.0)
    return np.linalg.norm(gaps, _ORDERS[metric], -1)


def cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    x, y = cast(XA, float), cast(XB, float)
    if (x.ndim, y.ndim) != (2, 2) or x.shape[1] != y.shape[1]:
        raise ValueError(f"cdist takes rows of one length, not shapes {x.shape} and {y.shape}")
    return _lengths(x[:, None] - y, metric)


def pdist(X: Any, metric: Any = "euclidean") -> Any:
    if (x := cast(X, float)).ndim != 2:
        raise ValueError(f"pdist takes a matrix, not an array of shape {x.shape}")
    first, second = np.triu_indices(len(x), 1)
    return _lengths(x[first] - x[second], metric)


def squareform(X: Any, *, checks: bool = True) -> Any:
    """SciPy's own copies objects without counting the references, and so ends the process."""
    x = array(X)
    n = len(x) if x.ndim == 2 else math.isqrt(2 * x.size) + 1
    if x.shape not in ((n, n), (n * (n - 1) // 2,)):
        raise ValueError(f"squareform takes a distance for each pair, not shape {x.shape}")
    first, second = np.triu_indices(n, 1)
    if x.ndim == 1:
        square = zeros((n, n), x)
        square[first, second] = square[second, first] = x
        return square
    if checks:
        demand(np.all(x == x.T) & np.all(np.diag(x) == 0), _NO_DISTANCES)
    return x[first, second]
