"""Linear algebra for matrices of any shape: singular values, QR and least squares."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from engine.arrays.basis import array, cast, numbers, real_type
from engine.arrays.linalg import lapack, quotient, solve_triangular
from engine.arrays.table import implements, unsupported


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


def _matrices(a: Any) -> Any:
    if (x := array(a)).ndim < 2:
        raise np.linalg.LinAlgError(f"expected matrices, not an array of shape {x.shape}")
    return cast(x, real_type(x))


def _turning(u: Any, seed: Any, s: Any, vh: Any) -> Any:
    """Return the gradient that comes through the singular vectors `u`."""
    (rows, columns), k = u.shape[-2:], s.shape[-1]
    squares = np.pad(s * s, [(0, 0)] * (s.ndim - 1) + [(0, columns - k)])
    turns = u.mT @ seed
    twists = quotient((turns - turns.mT)[..., :k], squares[..., None, :k] - squares[..., None])
    found = u @ (twists * s[..., None, :])
    if columns < rows:
        found = found + quotient(seed - u @ turns, s[..., None, :])
    return found @ vh[..., :k, :]


@implements("linalg.svd")
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        u, s, vh = outputs
        slopes = u[..., :k] * seeds[1][..., None, :] @ vh[..., :k, :]
        return [slopes + _turning(u, seeds[0], s, vh) + _turning(vh.mT, seeds[2].mT, s, u.mT).mT]

    x, is_full = _matrices(a), full_matrices and compute_uv
    (*stack, m, n), k = x.shape, min(x.shape[-2:])
    shapes = [(*stack, m, m if is_full else k), (*stack, k), (*stack, n if is_full else k, n)]
    found = lapack("svd", partial(np.linalg.svd, full_matrices=is_full), [x], shapes, rule)
    return SVDResult(*found) if compute_uv else found[1]


@implements("linalg.svdvals")
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


@implements("linalg.cond")
def cond(x: Any) -> Any:
    s = svdvals(x)
    return np.where(s[..., -1] == 0, np.inf, s[..., 0] / s[..., -1])


@implements("linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        q, r = outputs
        middle = r @ seeds[1].mT - seeds[0].mT @ q
        return [
            solve_triangular(r, (seeds[0] + q @ (np.tril(middle) + np.tril(middle, -1).mT)).mT).mT
        ]

    x = _matrices(a)
    *stack, m, n = x.shape
    if mode != "reduced":
        raise unsupported(f"np.linalg.qr with mode={mode!r}")
    if m < n:
        raise unsupported("np.linalg.qr of a matrix with more columns than rows")
    return QRResult(*lapack("qr", np.linalg.qr, [x], [x.shape, (*stack, n, n)], rule))


@implements("linalg.pinv")
def pinv(a: Any, rcond: Any = None) -> Any:
    """The gradient is for changes that keep the rank."""

    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        (g,), (p,), (x,) = seeds, outputs, inputs
        left, right = g.mT @ (p @ p.mT), p.mT @ (p @ g.mT)
        # At full rank nothing lies outside the rows' span but rounding, hugely magnified.
        onto_rows = p @ x
        is_full = np.trace(onto_rows, axis1=-2, axis2=-1) > x.shape[-1] - 0.5
        outside = np.where(array(is_full)[..., None, None], 0.0, right - right @ onto_rows)
        return [left - x @ (p @ left) + outside - p.mT @ (g @ p.mT)]

    x = _matrices(a)
    if x.shape[-2] < x.shape[-1]:  # so that the rule's square matrices are the small ones
        return pinv(x.mT, rcond).mT
    return lapack("pinv", partial(np.linalg.pinv, rcond=rcond), [x], [x.mT.shape], rule)


@implements("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    x, y = cast(_matrices(a), np.result_type(real_type(a), real_type(b))), array(b)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise np.linalg.LinAlgError(f"cannot fit a matrix of shape {x.shape} to shape {y.shape}")
    (m, n), tiny = x.shape, float(np.finfo(float).eps)
    rcond = tiny * max(m, n) if rcond is None else tiny if rcond < 0 else rcond
    inverse, factors = pinv(x, rcond), svd(x, full_matrices=False)
    u, s, vh = map(numbers, factors)
    rank = np.sum(counts := s > rcond * s[0], dtype=np.int32)
    # A product with the inverse loses as many digits as the condition number has, so it only
    # corrects a start that is right already. At full rank the answer does not depend on that start.
    rough, start = inverse @ y, (vh.T / np.where(counts, s, np.inf)) @ (u.T @ numbers(y))
    start = start + np.where(rank < n, rough - numbers(rough), 0)
    found = start + inverse @ (y - x @ start)
    squares = np.atleast_1d(np.sum((x @ found - y) ** 2, 0))
    return (
        found,
        squares[np.broadcast_to(rank == n, squares.shape)] if m > n else squares[:0],
        rank,
        factors.S,
    )


@implements("polyfit")
def polyfit(x: Any, y: Any, deg: int, *, w: Any = None) -> Any:
    powers, y = np.vander(cast(x, float), deg + 1), array(y)
    if w is not None:
        powers, y = powers * array(w)[:, None], (y.T * array(w)).T
    scales = np.linalg.norm(powers, axis=0)
    return (lstsq(powers / scales, y)[0].T / scales).T
