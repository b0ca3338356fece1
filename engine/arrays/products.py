"""Products of arrays. Each is an einsum, and an einsum is a chain of products of two."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.basis import array, cast, contract, reduce, require_equal
from engine.arrays.reductions import widened
from engine.arrays.table import UFUNCS, axes_of, implements
from engine.tracing import recorder

Labelled = tuple[Any, list[Any]]  # an array, and a label for each axis
_MISMATCH = "cannot multiply shapes {}"


def _is_one(n: Any) -> bool:
    return (n == 1) is True  # a length may be traced


def _tidy(x: Any, labels: list[Any], sizes: dict[Any, int], needed: set[Any]) -> Labelled:
    """Drop the axes that broadcast, take diagonals, and sum over what nothing else needs."""
    own = [k for k, label in enumerate(labels) if _is_one(sizes[label]) or not _is_one(x.shape[k])]
    if len(own) < len(labels):
        x, labels = x.reshape(tuple(x.shape[k] for k in own)), [labels[k] for k in own]
    if len(once := list(dict.fromkeys(labels))) < len(labels):
        grids = dict(zip(once, np.ix_(*[np.arange(sizes[k]) for k in once]), strict=True))
        x, labels = x[tuple(grids[label] for label in labels)], once
    if alone := [k for k, label in enumerate(labels) if label not in needed]:
        x = cast(reduce(ops.ADD, x, alone), x.dtype)
        labels = [label for label in labels if label in needed]
    return x, labels


def summed(operands: Sequence[Labelled], out: Sequence[Hashable]) -> Any:
    """Multiply the arrays, and sum over each label that `out` lacks."""
    sizes: dict[Any, int] = {}
    for x, labels in operands:
        for label, n in zip(labels, x.shape, strict=True):
            if _is_one(sizes.get(label, 1)):
                sizes[label] = n
            elif not _is_one(n):
                require_equal([n], [sizes[label]], _MISMATCH, [x for x, _ in operands])
    if all(x.dtype == bool for x, _ in operands):
        return summed([(widened(x), labels) for x, labels in operands], out) != 0

    def needed(rest: Sequence[Labelled], *skipped: int) -> set[Any]:
        others = [labels for k, (_, labels) in enumerate(rest) if k not in skipped]
        return set(out).union(*others)

    def left_by(pair: tuple[int, int]) -> list[Any]:
        wanted = needed(rest, *pair)
        return [k for k in dict.fromkeys(rest[pair[0]][1] + rest[pair[1]][1]) if k in wanted]

    rest = [_tidy(*operand, sizes, set(sizes)) for operand in operands]
    rest = [_tidy(*operand, sizes, needed(rest, k)) for k, operand in enumerate(rest)]
    while len(rest) > 1:  # the pair with the smallest product goes first
        pairs = combinations(range(len(rest)), 2)
        i, j = min(pairs, key=lambda pair: math.prod(sizes[k] for k in left_by(pair)))
        labels = left_by((i, j)) if len(rest) > 2 else list(out)
        lists = [[list(sizes).index(k) for k in ks] for ks in (rest[i][1], rest[j][1], labels)]
        product = contract(rest[i][0], rest[j][0], lists)
        rest = [*(x for k, x in enumerate(rest) if k not in (i, j)), (product, labels)]
    x, labels = rest[0]
    return x if labels == list(out) else x.transpose([labels.index(label) for label in out])


def _mismatch(*arrays: Any) -> ValueError:
    return ValueError(_MISMATCH.format(" and ".join(str(x.shape) for x in arrays)))


def _letters(text: str) -> list[Any]:
    return [... if letter == "*" else letter for letter in text.replace("...", "*")]


@implements("einsum")
def einsum(*arguments: Any, optimize: Any = None) -> Any:
    if isinstance(arguments[0], str):
        given, arrow, wanted = arguments[0].replace(" ", "").partition("->")
        arrays, lists = arguments[1:], [_letters(text) for text in given.split(",")]
        out = _letters(wanted) if arrow else None
    else:
        pairs = len(arguments) // 2 * 2
        arrays, lists = arguments[:pairs:2], [list(x) for x in arguments[1:pairs:2]]
        out = list(arguments[-1]) if len(arguments) % 2 else None
    if len(arrays) != len(lists):
        raise ValueError(f"einsum has subscripts for {len(lists)} operands, and got {len(arrays)}")
    counts = Counter(label for labels in lists for label in labels if label is not ...)
    if out is None:
        out = [..., *sorted(label for label, n in counts.items() if n == 1)]
    if len(set(out)) < len(out) or not set(out) <= {..., *counts}:
        raise ValueError("each of einsum's output subscripts must occur once, and in an input")

    def spelled(labels: list[Any], ndim: int) -> list[Any]:
        """Put labels that count from the right in place of an ellipsis."""
        extra = [(k,) for k in range(len(labels) - 1 - ndim, 0)]
        labels = [k for label in labels for k in (extra if label is ... else [label])]
        if len(labels) != ndim:
            raise ValueError(f"einsum has {len(labels)} subscripts for an array of {ndim} axes")
        return labels

    operands = [(x, spelled(ks, x.ndim)) for x, ks in zip(map(array, arrays), lists, strict=True)]
    spread = {k for _, labels in operands for k in labels if isinstance(k, tuple)}
    out = spelled(out, len(out) - (... in out) + len(spread))
    if len(operands) == 1 and out and set(out) == set(operands[0][1]):
        x, axes = operands[0][0], [out.index(label) for label in operands[0][1]]
        if tracer := recorder():  # as in NumPy it is a view, which people store through
            return tracer.diagonal(x, axes)
        return np.einsum(np.asarray(x), axes, list(range(len(out)))).view(type(x))
    return summed(operands, out)


def matmul(a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    if not x.ndim or not y.ndim:
        raise _mismatch(x, y)
    require_equal(x.shape[-1:], y.shape[-2:][:1], _MISMATCH, [x, y])
    rows, columns = ["row"] * (x.ndim > 1), ["column"] * (y.ndim > 1)
    first, second = [*range(2 - x.ndim, 0), *rows, "k"], [*range(2 - y.ndim, 0), "k", *columns]
    return summed([(x, first), (y, second)], [*range(2 - max(x.ndim, y.ndim), 0), *rows, *columns])


@implements("linalg.vecdot")
def vecdot(a: Any, b: Any, axis: int = -1) -> Any:
    x, y = np.moveaxis(array(a), axis, -1), np.moveaxis(array(b), axis, -1)
    return matmul(x[..., None, :], y[..., None])[..., 0, 0]


UFUNCS.update(
    matmul=implements("linalg.matmul")(matmul),
    vecdot=vecdot,
    matvec=lambda a, b: matmul(a, array(b)[..., None])[..., 0],
    vecmat=lambda a, b: matmul(array(a)[..., None, :], b)[..., 0, :],
)


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = array(a), array(b)
    if not isinstance(axes, (list, tuple)):
        axes = range(-axes, 0), range(axes)
    ours, theirs = axes_of(axes[0], x.ndim), axes_of(axes[1], y.ndim)
    require_equal([x.shape[k] for k in ours], [y.shape[k] for k in theirs], _MISMATCH, [x, y])
    first = list(range(x.ndim))
    second = [ours[theirs.index(k)] if k in theirs else x.ndim + k for k in range(y.ndim)]
    return summed([(x, first), (y, second)], [k for k in first + second if k not in ours])


@implements("dot")
def dot(a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    return tensordot(x, y, (-1, -min(y.ndim, 2))) if x.ndim and y.ndim else x * y


@implements("inner")
def inner(a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@implements("kron")
def kron(a: Any, b: Any) -> Any:
    x, y = array(a), array(b)
    ndim = max(x.ndim, y.ndim)
    outer, within = ((1,) * (ndim - z.ndim) + z.shape for z in (x, y))
    blocks = x.reshape([k for n in outer for k in (n, 1)])
    blocks = array(blocks * y.reshape([k for n in within for k in (1, n)]))
    return blocks.reshape([m * n for m, n in zip(outer, within, strict=True)])


@implements("cross", "linalg.cross")
def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    x, y = np.moveaxis(array(a), axis, -1), np.moveaxis(array(b), axis, -1)
    if x.shape[-1] == y.shape[-1] == 2:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    if not x.shape[-1] == y.shape[-1] == 3:
        raise _mismatch(x, y)
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)


@implements("linalg.multi_dot")
def multi_dot(arrays: Any) -> Any:
    xs = [array(x) for x in arrays]
    labels = [[k, k + 1] for k in range(len(xs))]
    labels[0], labels[-1] = labels[0][-xs[0].ndim :], labels[-1][: xs[-1].ndim]
    if any(x.shape[-1] != y.shape[0] for x, y in pairwise(xs)):
        raise _mismatch(*xs)
    return summed(list(zip(xs, labels, strict=True)), labels[0][:-1] + labels[-1][1:])


implements("vdot")(lambda a, b: matmul(array(a).ravel(), array(b).ravel()))
implements("outer", "linalg.outer")(lambda a, b: array(a).reshape(-1, 1) * array(b).ravel())
implements("trace")(lambda a, *args, **kwargs: np.sum(np.diagonal(a, *args, **kwargs), -1))
implements("linalg.trace")(lambda x, offset=0: np.trace(x, offset, -2, -1))
