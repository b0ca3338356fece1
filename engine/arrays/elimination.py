"""Small matrices, as loops that compile inline. Any axes of a stack of matrices come last."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from engine.arrays.basis import compiled, zeros


@compiled
def eliminate(m: Any) -> Any:
    """Make the rows of `m` upper triangular, in place. Return the sign of the row exchanges."""
    sign: Any = 1.0
    for j in range(len(m) - 1):
        for i in range(j + 1, len(m)):
            swap = abs(m[i, j]) > abs(m[j, j])
            upper = np.where(swap, m[i], m[j])
            m[i] = np.where(swap, m[j], m[i])
            m[j] = upper
            sign = np.where(swap, -sign, sign)
        pivot = np.where(m[j, j] == 0, 1.0, m[j, j])
        for i in range(j + 1, len(m)):
            m[i] = m[i] - m[i, j] / pivot * m[j]
    return sign


@compiled
def determinant(m: Any, near_singular: Callable[[], Any]) -> Any:
    """Multiply the pivots, unless one is so small that the slopes through it would be wrong."""
    sign = eliminate(m)
    pivots = np.diagonal(m)
    if np.all(np.min(abs(pivots), -1) > 1e-5 * np.max(abs(pivots), -1)):
        return sign * np.prod(pivots, -1)
    return near_singular()[()]


@compiled
def substitute(lower: Any, b: Any) -> Any:
    """Solve `lower @ x == b`, reading only the lower triangle."""
    x = zeros(b.shape, lower, b)
    for i in range(len(b)):
        if np.any(lower[i, i] == 0):
            raise LinAlgError("Singular matrix")
        rest = b[i]
        for j in range(i):
            rest = rest - lower[i, j] * x[j]
        x[i] = rest / lower[i, i]
    return x


@compiled
def factor(a: Any) -> Any:
    """Return the lower triangular matrix that gives `a` when multiplied by its transpose."""
    lower = zeros(a.shape, a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest = rest - lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest / lower[j, j]
            elif np.any(rest <= 0):
                raise LinAlgError("Matrix is not positive definite")
            else:
                lower[i, j] = np.sqrt(rest)
    return lower
