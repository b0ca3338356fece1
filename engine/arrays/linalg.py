"""Linear algebra. LAPACK does the work and a rule gives the gradient, or small ones run inline.

Like NumPy's, `cholesky` and `eigh` read one triangle, so only that triangle has a gradient.
"""

import math
import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from engine import ops
from engine.arrays import cofactors, definite, elimination, triangles
from engine.arrays.basis import array, broadcast, cast, numbers, real_type
from engine.arrays.reductions import kept, root
from engine.arrays.routines import Rule, routine
from engine.arrays.table import axes_of, implements, unsupported
from engine.tracing import recorder

MOST_INLINE = 20  # rows, up to which compiled loops finish before a call of LAPACK would
MOST_FACTORED = 1000  # and for `cholesky`, whose loops reverse in a ninth of its rule's work


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def _square(a: Any) -> Any:
    x = array(a)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"expected square matrices, not an array of shape {x.shape}")
    return cast(x, real_type(x))


def _is_small(x: Any, most: int = MOST_INLINE) -> bool:
    return recorder() is not None and x.shape[-1] <= most


def _stack_last(x: Any) -> Any:
    return np.moveaxis(x, (-2, -1), (0, 1))


def _stack_first(x: Any) -> Any:
    return np.moveaxis(x, (0, 1), (-2, -1))


def lapack(name: str, function: Any, inputs: list[Any], shapes: list[Any], rule: Rule) -> Any:
    """Run a function that returns one array for one shape, and a tuple for several."""
    dtype = real_type(*inputs)

    def run(*arrays: Any) -> list[Any]:
        found = function(*arrays)
        return [np.asarray(x, dtype) for x in (found if len(shapes) > 1 else [found])]

    found = routine(name, run, inputs, [(tuple(shape), dtype) for shape in shapes], rule)
    return found if len(shapes) > 1 else found[0]


def _with_root(name: str, function: Any, inputs: list[Any], shapes: list[Any], rule: Rule) -> Any:
    """Also hand `function` the root of a large first input. Compiled code finds that only once."""
    a = inputs[0]
    if a.ndim > 2 or len(a) <= triangles.BLOCK:
        return lapack(name, function, inputs, shapes, rule)
    root = routine("root", definite.root_of, [a], [(a.shape, real_type(a))])
    return lapack(name, function, inputs + root, shapes, lambda *given: [*rule(*given), None])


def _system(solver: Any, a: Any, b: Any) -> Any:
    """Hand `solver` matrices on both sides, in stacks of one shape."""
    x, y = _square(a), array(b)
    columns = y[:, None] if y.ndim == 1 else y
    if y.ndim == 0 or columns.shape[-2] != x.shape[-1]:
        raise ValueError(f"cannot solve a matrix of shape {x.shape} for one of shape {y.shape}")
    stack = np.broadcast_shapes(x.shape[:-2], columns.shape[:-2])
    dtype = real_type(x, y)
    found = solver(*[cast(broadcast(z, stack + z.shape[-2:]), dtype) for z in (x, columns)])
    return found[..., 0] if y.ndim == 1 else found


def _solve(a: Any, b: Any, transposed: bool = False) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        back = _solve(inputs[0], seeds[0], not transposed)
        return [-outputs[0] @ back.mT if transposed else -back @ outputs[0].mT, back]

    if not _is_small(a) and (tracer := recorder()) and tracer.is_repeated():
        # The inverse of a matrix that stays the same leaves the loop. Its error is then corrected.
        a, back = (x.mT if transposed else x for x in (a, inv(a)))
        first = back @ b
        return first + back @ (b - a @ first)
    if not _is_small(a):
        return _with_root("solve", partial(definite.solve, transposed), [a, b], [b.shape], rule)
    rows, n = np.concatenate([a, b], -1), a.shape[-1]
    elimination.eliminate(_stack_last(rows))
    return _solve_triangle(False, rows[..., :n], rows[..., n:])


implements("linalg.solve")(lambda a, b: _system(_solve, a, b))


def _solve_triangle(lower: bool, a: Any, b: Any) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        back = _solve_triangle(not lower, inputs[0].mT, seeds[0])
        return [(np.tril if lower else np.triu)(-back @ outputs[0].mT), back]

    if not (_is_small(a) or _is_small(b, 1)):
        return lapack("solve_triangular", partial(triangles.solve, lower), [a, b], [b.shape], rule)
    order = slice(None, None, 1 if lower else -1)
    found = elimination.substitute(_stack_last(a)[order, order], _stack_last(b)[order])
    return _stack_first(found[order])


def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    """SciPy's function of that name."""
    x = _square(a)
    if unit_diagonal:
        x = np.where(np.eye(x.shape[-1], dtype=bool), 1.0, x)
    if trans not in (0, "N"):
        x, lower = x.mT, not lower
    return _system(partial(_solve_triangle, lower), x, b)


def cho_solve(c_and_lower: Any, b: Any) -> Any:
    """SciPy's function of that name."""
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, int(not lower), lower)
    return solve_triangular(factor, half, int(lower), lower)


def _inverse_rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
    return [-outputs[0].mT @ seeds[0] @ outputs[0].mT]


@implements("linalg.inv")
def inv(a: Any) -> Any:
    x = _square(a)
    if _is_small(x):
        return _system(_solve, x, np.eye(x.shape[-1], dtype=real_type(x)))
    return _with_root("inv", definite.invert, [x], [x.shape], _inverse_rule)


def _inverse_or_nan(a: Any) -> Any:
    """For rules: where a slope is infinite, the function itself has raised nothing."""

    def invert(x: Any, *root: Any) -> Any:
        try:
            return definite.invert(x, *root)
        except LinAlgError:
            return np.array([invert(one) for one in x]) if x.ndim > 2 else x * math.nan

    return _with_root("inv", invert, [a], [a.shape], _inverse_rule)


def _cofactors(a: Any) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        return [_bends(inputs[0], seeds[0])]

    return lapack("cofactors", cofactors.slopes, [a], [a.shape], rule)


def _bends(a: Any, direction: Any) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        # A determinant is linear in each row, so a further derivative replaces one row at a time.
        row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
        x, along, seed = (z[..., None, :, :] for z in (*inputs, seeds[0]))
        parts = _bends(np.where(row, along, x), np.where(row, 0.0, seed))
        return [np.sum(np.where(row, 0.0, parts), -3), _bends(inputs[0], seeds[0])]

    return lapack("bends", cofactors.bends, [a, direction], [a.shape], rule)


def _det(a: Any) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        return [seeds[0][..., None, None] * _cofactors(inputs[0])]

    return lapack("det", np.linalg.det, [a], [a.shape[:-2]], rule)


@implements("linalg.det")
def det(a: Any) -> Any:
    x = _square(a)
    m = _stack_last(x)
    if len(m) == 2:
        return m[0, 0] * m[1, 1] - m[0, 1] * m[1, 0]
    if len(m) == 3:
        return np.sum(m[0] * np.cross(m[1], m[2], axis=0), 0)
    if len(m) and _is_small(x):
        return elimination.determinant(m.copy(), partial(_det, x))
    return _det(x)


@implements("linalg.slogdet")
def slogdet(a: Any) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        return [seeds[1][..., None, None] * _inverse_or_nan(inputs[0]).mT]

    x = _square(a)
    if _is_small(x):
        rows = _stack_last(x).copy()
        exchanges, pivots = elimination.eliminate(rows), np.diagonal(rows)
        sign, size = exchanges * np.prod(np.sign(pivots), -1), np.sum(np.log(abs(pivots)), -1)
    else:
        sign, size = _with_root("slogdet", definite.slogdet, [x], [x.shape[:-2]] * 2, rule)
    return SlogdetResult(cast(numbers(sign), real_type(x)), size)


def _lower_half(x: Any) -> Any:
    """Return the lower triangle, with half of the diagonal."""
    steps = array(np.arange(x.shape[-1]))
    return np.where(steps[:, None] > steps, x, np.where(steps[:, None] == steps, x / 2, 0.0))


def _invert_lower(a: Any) -> Any:
    def rule(*given: Any) -> list[Any]:
        return [np.tril(_inverse_rule(*given)[0])]

    return lapack("inv", triangles.invert_lower, [a], [a.shape], rule)


@implements("linalg.cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        back = _invert_lower(outputs[0])
        slopes = back.mT @ _lower_half(outputs[0].mT @ np.tril(seeds[0])) @ back
        return [_lower_half(slopes + slopes.mT)]

    x = _square(a)
    if upper:
        return cholesky(x.mT).mT
    if _is_small(x, MOST_FACTORED):
        return _stack_first(elimination.factor(_stack_last(x)))
    return lapack("cholesky", np.linalg.cholesky, [x], [x.shape], rule)


def quotient(turns: Any, gaps: Any) -> Any:
    """The vectors of equal eigenvalues have no slope, which matters only if they are used."""
    return turns / np.where((gaps == 0) & (turns == 0), 1.0, gaps)


@implements("linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> Any:
    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        roots, vectors = outputs
        gaps, turns = roots[..., None, :] - roots[..., None], vectors.mT @ seeds[1]
        own = np.eye(gaps.shape[-1], dtype=bool)
        middle = quotient(turns, np.where(own, 1.0, gaps))
        slopes = vectors @ np.where(own, seeds[0][..., None], middle) @ vectors.mT
        return [_lower_half(slopes + slopes.mT)]

    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO must be 'L' or 'U'")
    x = _square(a) if UPLO.upper() == "L" else _square(a).mT
    return EighResult(*lapack("eigh", np.linalg.eigh, [x], [x.shape[:-1], x.shape], rule))


implements("linalg.eigvalsh")(lambda a, UPLO="L": eigh(a, UPLO).eigenvalues)


def expm(A: Any) -> Any:
    """SciPy's function of that name. Its slope is a corner of a larger one."""

    def rule(seeds: Any, outputs: Any, inputs: Any) -> list[Any]:
        turned, n = inputs[0].mT, x.shape[-1]
        size = np.max(abs(numbers(seeds[0])), initial=1e-30)
        whole = np.block([[turned, seeds[0] / size], [np.zeros_like(turned), turned]])
        return [expm(whole)[..., :n, n:] * size]

    x = _square(A)
    return lapack("expm", sys.modules["scipy.linalg"].expm, [x], [x.shape], rule)


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Any:
    x = _square(a) if n < 0 else array(a)
    if n <= 1:
        identity = np.eye(_square(x).shape[-1], dtype=np.uint8)
        return matrix_power(inv(x), -n) if n < 0 else x if n else np.zeros_like(x) + identity
    half = matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half


@implements("linalg.vector_norm")
def vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = cast(x, real_type(x))
    if ord == 2:
        return root(np.sum(x * x, axis, keepdims=keepdims))
    if ord == math.inf:
        return np.max(abs(x), axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return np.min(abs(x), axis, keepdims=keepdims)
    if ord in (0, 1):
        return np.sum(abs(x) if ord else abs(np.sign(x)), axis, keepdims=keepdims)
    whole = np.sum(abs(x) ** ord, axis, keepdims=keepdims)
    return ops.WHERE(whole == 0, 0.0, ops.WHERE(whole == 0, 1.0, whole) ** (1 / ord))


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = cast(x, real_type(x))
    axes = axes_of(axis, x.ndim)
    if ord is None or (ord == "fro" and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, "nuc", math.inf, -math.inf):
        raise unsupported(f"np.linalg.norm with ord={ord!r} over {len(axes)} axes")
    m = np.moveaxis(x, axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(m)
        found = np.sum(sizes, -1) if ord == "nuc" else sizes[..., 0 if ord == 2 else -1]
    else:
        found = (np.max if ord > 0 else np.min)(np.sum(abs(m), -2 if abs(ord) == 1 else -1), -1)
    return kept(found, x.shape, axes, keepdims)


implements("linalg.matrix_norm")(
    lambda x, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
)
