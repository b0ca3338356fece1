"""Large systems of plain numbers. NumPy would factor the matrix anew for each, and keep nothing.

A covariance matrix needs that only once: its `root` gives solutions, determinant and inverse.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from engine.arrays import triangles


def root_of(a: Any) -> list[Any]:
    """Return a triangle with `root.T @ root == inv(a)`, or zeros unless `a` clearly has one."""
    if np.array_equal(a[0], a[:, 0]) and np.array_equal(a, a.T):
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(a)
            # Near a singular matrix, NumPy's own code must say whether to raise.
            if np.min(np.diag(lower) ** 2 / np.diag(a)) > np.finfo(a.dtype).eps ** 0.5:
                return [triangles.invert_lower(lower)]
    return [np.zeros_like(a)]


def _has(root: Any) -> bool:
    return root is not None and root[0, 0] > 0


def solve(transposed: bool, a: Any, b: Any, root: Any = None) -> Any:
    if _has(root):
        return root.T @ (root @ b)
    a = a.mT if transposed else a
    if root is not None:
        for lower, x in ((True, a), (False, a.T)):
            if not x[0, 1:].any() and not np.any(x, where=~np.tri(len(x), dtype=bool)):
                return triangles.solve(lower, a, b)
    return np.linalg.solve(a, b)


def invert(a: Any, root: Any = None) -> Any:
    return root.T @ root if _has(root) else np.linalg.inv(a)


def slogdet(a: Any, root: Any = None) -> Any:
    return (1.0, -2 * np.log(np.diag(root)).sum()) if _has(root) else np.linalg.slogdet(a)
