"""The determinant's derivatives on plain arrays, which a singular matrix has too.

Both turn the matrix into the diagonal one of its singular values, where they are simple products.
"""

from typing import Any

import numpy as np


def slopes(a: Any) -> Any:
    """Return the cofactors, which are the determinant's gradient."""
    sign, u, s, v = _decomposed(a)
    return sign * (u * _product_of_others(s)[..., None, :] @ v)


def bends(a: Any, direction: Any) -> Any:
    """Return how fast the cofactors change along `direction`."""
    sign, u, s, v = _decomposed(a)
    own, turned = np.eye(a.shape[-1], dtype=bool), u.mT @ direction @ v.mT
    without_two = np.where(own, 0, _product_of_others(np.where(own, 1, s[..., None, :])))
    diagonal = without_two @ np.diagonal(turned, 0, -2, -1)[..., None]
    return sign * (u @ np.where(own, diagonal, -without_two * turned.mT) @ v)


def _decomposed(a: Any) -> tuple[Any, Any, Any, Any]:
    """Return a sign and the SVD. The sign is NaN for each matrix that is not finite."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, v = np.linalg.svd(np.where(finite, a, 0))
    return np.where(finite, np.linalg.det(u @ v)[..., None, None], np.nan), u, s, v


def _product_of_others(x: Any) -> Any:
    before, after = np.ones_like(x), np.ones_like(x)
    before[..., 1:] = np.cumprod(x[..., :-1], -1)
    after[..., :-1] = np.cumprod(x[..., :0:-1], -1)[..., ::-1]
    return before * after
