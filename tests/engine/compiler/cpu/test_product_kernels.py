"""The kernels of products and copies against NumPy, on random shapes and layouts."""

import ctypes
import random

import numpy as np
import pytest

from engine.compiler.cpu import native
from engine.compiler.cpu.products import kernel
from engine.compiler.ir.form import BOOL, F32, F64, INT, Buffer, Index, Literal, Var
from engine.compiler.ir.products import Access, Copy, Product

LENGTHS = [1, 2, 3, 5, 7, 8, 13, 16, 17, 32, 40, 70]


def call(nest, arrays, counts):
    source = kernel(nest)
    function = native.compiled([source])[source]
    given = [counts[index] for index, count in nest.axes if isinstance(count, Var)]
    given += [x.value for x in nest.arguments() if isinstance(x, Literal)]
    words = [array.ctypes.data for array in arrays] + given
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(function.address)(*words)


def axes_of(rng, lengths):
    """Return axes, some with a count that is known only later, and how far each really goes."""
    axes, counts = [], {}
    for n in lengths:
        index, later = Var(INT, 0, n - 1), rng.random() < 0.25
        axes.append((index, Var(INT, 0, n) if later else Literal(n, INT)))
        counts[index] = rng.choice([n, rng.randint(0, n)]) if later else n
    return tuple(axes), counts


def access_of(rng, positions, dtype):
    shape = tuple(position.high + 1 + rng.choice([0, 0, 3, 16]) for position in positions)
    return Access(Buffer(shape, dtype), tuple(positions))


def places(access, counts):
    grids = dict(zip(counts, np.indices(tuple(counts.values())), strict=True))
    zero = np.zeros(tuple(counts.values()), int)
    return tuple(sum((grids[v] * k for v, k in axis.terms), zero) for axis in access.index)


def compare(nest, counts, arrays):
    expected = arrays[0].copy()
    sources = [x[places(a, counts)] for x, a in zip(arrays[1:], nest.sources, strict=True)]
    if not nest.combine:
        moving = {index: n if index in nest.out.vars else 1 for index, n in counts.items()}
        expected[places(nest.out, moving)] = 0
    with np.errstate(invalid="ignore"):
        np.add.at(expected, places(nest.out, counts), np.prod(sources, axis=0, dtype=float))
    call(nest, arrays, counts)
    np.testing.assert_array_equal(arrays[0], expected)


def whole_numbers(nest, seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(0, 5, x.buffer.shape).astype(x.buffer.dtype) for x in nest.accesses]


@pytest.mark.parametrize("processor", ["host", "avx2"], indirect=True)
@pytest.mark.parametrize("seed", range(40))
def test_a_product_with_any_axes_is_right(processor, seed):
    rng = random.Random(seed)
    lengths = [rng.choice(LENGTHS[:7]) for _ in range(rng.randint(1, 3))] + [rng.choice(LENGTHS)]
    axes, counts = axes_of(rng, lengths)
    roles = [rng.choice(["ol", "or", "lr", "olr", "ol", "or", "lr", "l", "o"]) for _ in axes]
    dtype, accesses, overlaps = rng.choice([F32, F64]), [], False
    for name in "olr":
        own = [Index.of(i) for (i, _), role in zip(axes, roles, strict=True) if name in role]
        if rng.random() < 0.15:
            rng.shuffle(own)
        if len(own) > 1 and rng.random() < 0.3:  # a sliding window
            own[-2:] = [own[-2] + own[-1]]
            overlaps |= name == "o"
        accesses.append(access_of(rng, own or [Index()], dtype))
    fresh = not overlaps and rng.random() < 0.5
    product = Product(axes, accesses[0], tuple(accesses[1:]), fresh)
    compare(product, counts, whole_numbers(product, seed))


@pytest.mark.parametrize("processor", ["host", "avx2"], indirect=True)
@pytest.mark.parametrize("seed", range(16))
def test_skipping_zeros_changes_nothing_even_beside_infinities(processor, seed):
    rng = random.Random(seed)
    axes, counts = axes_of(rng, [rng.choice([4, 21, 50]), rng.choice([16, 64, 150]), 5 + seed * 3])
    i, k, j = (Index.of(index) for index, _ in axes)
    dtype = rng.choice([F32, F64])
    out, left, right = (access_of(rng, x, dtype) for x in ([i, j], rng.sample([i, k], 2), [k, j]))
    product = Product(
        axes, out, (left, right), fresh=rng.random() < 0.5, sparse=Literal(seed % 4 != 0, BOOL)
    )
    arrays = whole_numbers(product, seed)
    arrays[1][np.random.default_rng(seed).random(arrays[1].shape) < 0.9] = 0
    if seed % 4 == 0:
        arrays[2][3, 2] = np.inf
    if seed % 4 == 1:
        arrays[1][2, 3] = np.nan
    assert "cttz" in kernel(product).text
    compare(product, counts, arrays)


@pytest.mark.parametrize("processor", ["host", "avx2"], indirect=True)
@pytest.mark.parametrize("seed", range(20))
def test_a_copy_turns_and_converts(processor, seed):
    rng = random.Random(seed)
    axes, counts = axes_of(rng, [rng.choice(LENGTHS) for _ in range(rng.randint(1, 3))])
    positions = [Index.of(index) for index, _ in axes]
    old = np.dtype(rng.choice(["float32", "float64", "uint8", "int64", "bool"]))
    source = access_of(rng, rng.sample(positions, len(positions)), old)
    out = access_of(rng, positions, rng.choice([F32, F64]))
    copy = Copy(axes, out, (source,), adds=rng.random() < 0.3)
    compare(copy, counts, whole_numbers(copy, seed))


@pytest.mark.parametrize("processor", ["host", "avx2"], indirect=True)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("seed", range(3))
def test_a_copy_turns_any_type(processor, dtype, seed):
    rng = random.Random(seed)
    axes, counts = axes_of(rng, [rng.choice(LENGTHS) for _ in range(2)])
    positions = [Index.of(index) for index, _ in axes]
    out, source = (access_of(rng, order, np.dtype(dtype)) for order in (positions, positions[::-1]))
    copy = Copy(axes, out, (source,))
    compare(copy, counts, whole_numbers(copy, seed))
