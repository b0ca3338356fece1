"""Triangular matrices of plain numbers. NumPy has no notion of them, so these go by halves.

Nearly all the work is then in matrix products. Only the named triangle is read.
"""

from typing import Any

import numpy as np

BLOCK = 40  # rows that LAPACK takes at once: about where its cost equals that of halving again


def solve(lower: bool, a: Any, b: Any) -> Any:
    """Return `x` with `a @ x == b`."""
    x = np.array(b)

    def within(start: int, stop: int) -> None:
        if stop - start <= BLOCK:
            # An upper triangle needs no row exchanges, so a lower one is taken from its far end.
            rows = (
                slice(stop - 1, start - 1 if start else None, -1) if lower else slice(start, stop)
            )
            x[..., rows, :] = np.linalg.solve(np.triu(a[..., rows, rows]), x[..., rows, :])
            return
        middle = (start + stop) // 2
        first, second = ((start, middle), (middle, stop))[:: 1 if lower else -1]
        within(*first)
        known, rest = slice(*first), slice(*second)
        x[..., rest, :] -= a[..., rest, known] @ x[..., known, :]
        within(*second)

    within(0, a.shape[-1])
    return x


def invert_lower(a: Any, out: Any = None) -> Any:
    """Return the inverse of a lower triangle."""
    out = np.zeros_like(a) if out is None else out
    if a.shape[-1] <= BLOCK:
        out[...] = np.linalg.inv(np.triu(a.mT)).mT
        return out
    half = a.shape[-1] // 2
    top = invert_lower(a[..., :half, :half], out[..., :half, :half])
    bottom = invert_lower(a[..., half:, half:], out[..., half:, half:])
    np.matmul(bottom, -a[..., half:, :half] @ top, out=out[..., half:, :half])
    return out
