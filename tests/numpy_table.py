"""Every function in the table, in use. Each line is an expression of the arrays in `INPUTS`."""

import numpy as np

_rng = np.random.default_rng(0)
INPUTS = {
    "s": 0.7,
    "p": np.array([0.62, 0.15, 0.87, 0.33, 0.46]),
    "v": np.array([1.3, -0.4, 2.2, -1.7, 0.6]),
    "A": _rng.normal(size=(3, 4)),
    "B": _rng.normal(size=(4, 3)),
    "S": _rng.normal(size=(3, 3)),
    "T": _rng.normal(size=(2, 3, 4)),
}
PRELUDE = """
import numpy as np
from numpy import linalg as la, nan, inf
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg as sla, signal, special as sp
from scipy.spatial import distance

mask = np.array([True, False, True, True, False])
holes = np.where(np.arange(12).reshape(3, 4) % 5 == 1, nan, 0.0)
wide = np.random.default_rng(1).normal(size=(14, 3))
long = np.random.default_rng(2).normal(size=(60, 5))

def definite(x):
    return x @ x.mT + np.eye(x.shape[-2])
"""

UFUNCS = """
np.exp(v), np.exp2(v), np.expm1(v), np.log(p), np.log2(p), np.log10(p), np.log1p(p)
np.sqrt(p), np.cbrt(v), np.square(v), np.reciprocal(v), np.exp(s), np.log10(s)
np.sin(v), np.cos(v), np.tan(v), np.arcsin(p), np.arccos(p), np.arctan(v), np.arctan2(v, p)
np.sinh(v), np.cosh(v), np.tanh(v), np.arcsinh(v), np.arccosh(1 + p), np.arctanh(p)
np.add(v, p), np.subtract(1, p), np.multiply(s, [1, 2]), np.divide(v, p), np.hypot(v, p)
np.negative(v), np.positive(v), np.absolute(v), np.fabs(v), np.conjugate(v), np.sign(v)
np.power(p, v), np.power(v, 3), 2 ** v, v ** np.arange(5), np.float_power(p, 2), s ** p
np.remainder(v, p), np.fmod(v, p), np.floor_divide(v, p), np.divmod(v, -p), s % 0.3, 2 // s
np.floor(v), np.ceil(v), np.trunc(v), np.rint(v), np.modf(v), np.frexp(v), np.ldexp(v, 3)
np.maximum(v, p), np.minimum(v, 0), np.fmax(A + holes, s), np.fmin(s, A + holes), np.maximum(s, 0)
np.logaddexp(v, p), np.logaddexp2(v, s), np.heaviside(v, 0.5), np.copysign(p, v)
np.deg2rad(v), np.radians(v), np.rad2deg(v), np.degrees(v), np.nextafter(v, 0), np.spacing(v)
np.less(v, p), np.less_equal(v, p), np.greater(s, p), np.greater_equal(v, 0), np.signbit(v)
np.equal(v, v), np.not_equal(v, p), np.isnan(A + holes), np.isinf(v), np.isfinite(A + holes)
np.logical_and(v > 0, p), np.logical_or(v, 0), np.logical_xor(v, mask), np.logical_not(v)
np.bitwise_and(v > 0, mask), np.bitwise_or(mask, v > 1), np.bitwise_xor(v > 0, mask)
np.invert(v > 0), np.left_shift(np.argmax(v), 2), np.right_shift(np.argsort(v), 1)
np.add.reduce(A), np.maximum.reduce(A, 1), np.logaddexp.reduce(v), np.hypot.reduce(v)
np.maximum.accumulate(v), np.subtract.outer(v, p), np.add(v, p, out=v.copy(), where=mask)
"""
ELEMENTWISE = """
np.where(v > 0, v, p), np.where(mask, s, 0), np.select([v > 1, v > 0], [v, p], -s)
np.clip(v, -1, s), v.clip(min=0), np.clip(s, 0, 1), np.round(v * 1.01, 1), np.around(v), np.fix(v)
np.nan_to_num(A + holes, nan=2), np.nan_to_num(v + [inf, 0, 0, -inf, 0], posinf=0, neginf=-s)
np.sinc(v), np.sinc(p - 0.15), np.real(v), np.imag(v), np.isposinf(v), np.isneginf(v)
np.isclose(v, p, atol=0.5), np.allclose(v, v), np.array_equal(v, p)
np.array_equal(A + holes, A + holes, True), np.iscomplexobj(v), np.isrealobj(v)
np.isin(np.arange(5), np.argsort(v)[:2]), np.isin(A, A[0])
"""
REDUCTIONS = """
np.sum(T), T.sum((0, 2), keepdims=True), np.sum(v, where=v > 0, initial=1), np.sum(s), v[:0].sum()
np.sum(A, 0, float, None, True), np.max(A, 1, None, True)
np.prod(A, 1), v.prod(), np.prod(v, where=mask), np.prod(v * [1, 0, 1, 1, 1]), np.sum(v > 0)
np.max(A), np.min(A, 0), np.amax(T, (1, 2), keepdims=True), np.amin(v), np.ptp(A, 1)
np.max(v, where=v < 0, initial=-9), np.mean(A, -1), v.mean(where=v > 0), np.mean(v, dtype=float)
np.var(A, 0), v.var(ddof=1), np.std(T, (0, 1)), np.std(v, where=mask), np.mean(v > 0)
np.any(A > 1, 0), np.all(A, 1), np.count_nonzero(v > 0), (v > 0).any(), np.all(v > 0, where=mask)
np.nansum(A + holes), np.nanprod(A + holes, 0), np.nanmean(A + holes, 1), np.nanvar(A + holes)
np.nanstd(A + holes, 1, ddof=1), np.nanmax(A + holes, 0), np.nanmin(A + holes)
np.average(v), np.average(v, weights=p), np.average(A, 0, p[:3], True)
np.cov(A), np.cov(v, p), np.cov(A, rowvar=False, bias=True), np.corrcoef(v, p)
np.cov(v, p, fweights=[1, 2, 1, 3, 1], aweights=np.arange(1, 6))
"""
ORDER = """
np.argmax(A), A.argmin(0), np.argmax(A + holes, 1), np.nanargmax(A + holes, 1), np.nanargmin(v)
np.sort(v), np.sort(A, 0), np.argsort(A, None), np.sort(A + holes), np.sort(long @ v)
np.partition(v, 2)[2], np.argpartition(v, 2)[2], np.searchsorted(np.sort(v), p, "right")
np.digitize(v, [-1, 0, 2]), np.digitize(v, [2, 0, -1], right=True), np.median(v), np.median(A, 1)
np.median(A + holes, 0), np.nanmedian(A + holes, 1, keepdims=True), np.quantile(A, [0.1, 1], 1)
np.quantile(v, 0.3, method="midpoint"), np.percentile(A, [10, 45], method="nearest")
np.nonzero(A > 0)[1].sum(), np.flatnonzero(v > 0)[1], np.argwhere(A > 0).sum(0)
np.percentile(v, 30), np.nanquantile(A + holes, 0.4), np.nanpercentile(A + holes, 80, 0)
"""
SEQUENCES = """
np.cumsum(v), A.cumsum(1), np.cumprod(A, 0), np.nancumsum(A + holes), np.nancumprod(A + holes, 1)
np.diff(v), np.diff(A, 2), np.diff(A, axis=0, prepend=0, append=B.T), np.ediff1d(v, to_begin=s)
np.gradient(v), np.gradient(A, s), np.gradient(v, np.cumsum(p), edge_order=2)
np.trapezoid(v), np.trapezoid(v, p), np.trapezoid(A, dx=s, axis=0)
np.interp(v, np.cumsum(p) - 1, v), np.interp(s, [0, 1, 2], [3, 1, 4])
np.interp(v, [0, 1], p[:2], 7)
np.convolve(v, p[:2]), np.convolve(p[:4], v, "same"), np.convolve(v, [1, 2], "valid")
np.correlate(v, p[:3]), np.correlate(p[:2], v, "same"), np.correlate(v, p[:2], "full")
np.interp(v, [2, 0.5, 1], p[:3], period=1.9)
np.polyval(v, p), np.polyval([1, 2, 3], s), np.vander(v, 3), np.linspace(0, s, 4)
np.linspace(v, p, 3, False, True), np.logspace(0, s, 3), np.geomspace(s, 10, 4)
"""
PRODUCTS = """
A @ B, v @ p, np.matmul(T, B), [1, 2, 3] @ A, A @ np.ones(4), T[:1] @ T.mT, (v > 0) @ (p > 0)
np.dot(A, B), v.dot(p), np.dot(T, B), np.dot(s, v), np.vdot(A, B), np.inner(A, T), np.outer(v, p)
np.einsum("ij,jk", A, B), np.einsum("ii", S), np.einsum("ii->i", S), np.einsum("ijk->kj", T)
np.einsum("...j,jk,kl->...l", T, B, S), np.einsum("i,j->", v, p)
np.einsum(A, [0, 1], B, [1, 0], [1])
np.tensordot(T, A), np.tensordot(T, B, ([1, 2], [1, 0])), np.kron(S, v), np.vecdot(A, B.T)
np.cross(S[0], B), np.trace(S), np.trace(T, 1, 1, 2), la.multi_dot([S[0], A, B])
la.matmul(A, B), la.vecdot(v, p), la.outer(v, p), la.tensordot(A, B, axes=1), la.cross(S, S.T)
"""
VIEWS = """
np.shape(A), np.ndim(s), np.size(T, 1), np.copy(v), np.reshape(A, (2, -1), order="F"), np.ravel(A.T)
np.transpose(T, (1, 0, 2)), np.moveaxis(T, 0, -1), T.swapaxes(0, 2), np.swapaxes(A, 0, 1)
np.rollaxis(T, 2), np.matrix_transpose(T), np.squeeze(T[:1]), np.expand_dims(v, (0, 2)), A.flatten()
np.atleast_1d(s), np.atleast_2d(v, s), np.atleast_3d(A), np.split(v, [1, 3])
np.array_split(A, 3, 1)
np.hsplit(A, 2), np.vsplit(B, 2), np.dsplit(T, 2), np.flip(T, 1), np.flipud(A), np.fliplr(A)
np.rot90(A), np.rot90(T, -1, (2, 0)), np.broadcast_to(v, (2, 5)), np.broadcast_arrays(v, s)
np.meshgrid(v, p[:2]), np.meshgrid(v, [1, 2], indexing="ij", sparse=True)
sliding_window_view(A, (2, 2)), sliding_window_view(T, 3, -1), np.take(A, [3, -1], 1), v.take(2)
np.take(v, [7], mode="wrap"), np.take_along_axis(A, np.argsort(B.T), 1), np.diagonal(T, 1, 2, 1)
la.diagonal(T), la.trace(T), np.choose([0, 1, 0, 1, 1], [v, s]), np.compress(mask, v)
S[np.tril_indices_from(S)], S[np.triu_indices_from(S, 1)], S[np.diag_indices_from(S)]
np.zeros(2, np.result_type(v > 0, int)), A[np.ix_(np.argsort(S[0]), [1, 3])]
T[np.unravel_index(np.argmax(T), T.shape)], np.unravel_index(np.argsort(v), (3, 2))
"""
ASSEMBLY = """
np.zeros_like(A), np.ones_like(v, shape=2), np.full_like(v, s), np.empty_like(v).shape
np.zeros_like(v, dtype=int), np.concatenate([v, [1], p]), np.concatenate([A, S], 1)
np.concatenate(T, 1)
np.stack([v, p], 1), np.stack([s, 1]), np.hstack([s, v]), np.vstack([v, p]), np.dstack([v, p])
np.column_stack([S[0], A]), np.append(A, s), np.block([[S, A], [B, np.eye(4)]])
np.pad(A, 1), np.pad(v, (2, 1), constant_values=(3, 4)), np.pad(A, ((0, 1), (2, 0)), "edge")
np.pad(v, 7, "reflect"), np.pad(A, 1, "wrap"), np.pad(v, 2, "symmetric"), np.roll(A, 5)
np.roll(A, (1, -1), (0, 1)), np.roll(v, np.argmax(p)), np.tile(v, 2), np.tile(A, (2, 1, 2))
np.repeat(v, 2), A.repeat([2, 0, 1], 0), np.tril(A), np.triu(T, 1), np.diag(v), np.diag(v, -2)
np.diag(A, 1), np.diagflat(S[:2, :2]), np.delete(A, 1, 1), np.insert(v, [1, 3], s)
np.resize(v, (2, 4))
np.bincount([0, 2, 2, 1, 0], v, 4), np.apply_along_axis(np.cumsum, 1, T)
"""
LINEAR_ALGEBRA = """
la.solve(S, v[:3]), la.solve(S[::-1] * [[0, 1, 1], [1, 1, 1], [1, 1, 1]], A), la.inv(S)
la.solve(definite(T), A), la.inv(S[:1, :1])
la.det(S), la.det(S[:2, :2]), la.det(B @ A + np.eye(4)), la.det(B @ A), la.det(T[..., 1:])
la.slogdet(S), la.slogdet(T[..., 1:]), la.cholesky(definite(A) + 0.1 * S)
la.cholesky(definite(T), upper=True)
la.eigvalsh(S), la.eigvalsh(S, "U"), abs(la.eigh(S).eigenvectors), la.eigh(definite(T))[0]
la.norm(v), la.norm(A, axis=1, keepdims=True), la.norm(v, 1), la.norm(v, inf), la.norm(v, 3)
la.norm(A, "fro"), la.norm(A, 1), la.norm(A, -inf), la.norm(A, 2), la.vector_norm(A)
la.matrix_norm(T)
la.matrix_power(S, 3), la.matrix_power(S, -2), la.matrix_power(S, 0)
la.solve(wide @ S @ wide.T + np.eye(14), wide @ v[:3]), la.slogdet(wide @ S @ wide.T + np.eye(14))
la.inv(np.eye(14) + s * wide @ wide.T)[0], la.cholesky(np.eye(14) + s * wide @ wide.T)[-1]
la.svd(A), la.svd(B), la.svd(S, compute_uv=False), la.svd(T, full_matrices=False)
la.svd(wide * v[:3], False), la.svdvals(A), la.cond(B), la.norm(A, "nuc"), la.norm(B, -2)
la.pinv(A), la.pinv(T.mT), la.pinv(np.outer(v, p), 1e-9), la.qr(B), la.qr(S), la.qr(T.mT)
la.lstsq(B, v[:4])[::2], la.lstsq(A, S), la.lstsq(B, A.T + 1)[1][2], la.lstsq(B, v[:4])[3]
la.lstsq(np.outer(v, p[:2]), p)[1].sum(), np.polyfit(v, p, 2), np.polyfit(v[:4], B, 1, w=p[:4])
"""
SPECIAL = """
sp.gammaln(v), sp.gamma(v), sp.digamma(v), sp.digamma(40 * p), sp.gammaln(s)
sp.betaln(p, s), sp.betaln(30 * p, 20 * s)
sp.entr(p), sp.erf(v), sp.erfc(v), sp.erfcx(6 * p * v), sp.ndtr(v), sp.log_ndtr(9 * v)
sp.expit(v), sp.log_expit(v), sp.logit(p), sp.xlogy(v, p), sp.xlogy(mask, p * mask)
sp.xlog1py(v, p)
"""
ONLY_COMPILED = """
sp.logsumexp(v), sp.logsumexp(A, 1, keepdims=True), sp.logsumexp(v, b=p), sp.softmax(A)
sp.softmax(A, axis=0), sp.log_softmax(A, axis=1), sp.polygamma(1, p)
sla.solve_triangular(S, A), sla.solve_triangular(S, v[:3], "T", True, True, check_finite=False)
sla.cho_solve(sla.cho_factor(definite(A)), v[:3]), sla.cholesky(definite(A), lower=True)
sla.cho_solve((la.cholesky(definite(long[:40] * v)), True), long[:40] @ p)
sla.solve(S, A), sla.inv(S), sla.det(S), sla.norm(v), sla.expm(S), sla.expm(T[..., 1:])
sla.eigh(definite(A))[0], sla.svd(A)[1], distance.cdist(S, B), distance.cdist(S, B, "sqeuclidean")
distance.cdist(S, S), distance.pdist(B, "cityblock"), distance.pdist(A, "chebyshev")
distance.squareform(distance.pdist(B)), distance.squareform(distance.cdist(B, B))
signal.convolve(v, p[:2]), signal.convolve(p[:2], v, "same"), signal.fftconvolve(A, S, "valid")
signal.correlate(v, p[:2], "same"), signal.correlate(S[:2], A, "valid"), signal.correlate(A, B)
signal.convolve2d(A, B, "same"), signal.convolve2d(A, S[:2, :2], "same", "wrap")
signal.correlate2d(A, S[:2], "same", "symm"), signal.correlate2d(S[:2], A, "valid")
signal.lfilter(v[:3], p[:2], long @ v), signal.lfilter([s], [2, -s, 0.1], A, 0)
signal.lfilter(p, 1, v), np.r_[0, v, s], np.c_[v, p], np.r_[A, B.T]
"""
# By heading in docs/arrays.md.
GROUPS = {
    "ufuncs": UFUNCS,
    "element by element": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "order": ORDER,
    "sequences": SEQUENCES,
    "products": PRODUCTS,
    "views": VIEWS,
    "new arrays": ASSEMBLY,
    "linear algebra": LINEAR_ALGEBRA,
    "SciPy's ufuncs": SPECIAL,
    "SciPy, under `jit` only": ONLY_COMPILED,
}
