"""Under `jit` NumPy's integers wrap round, and raise, where they do in NumPy."""

import math

import numpy as np
import pytest

from engine import TraceError, jit

PIXELS = np.array([200, 120, 9, 255, 0, 131, *range(3, 255, 3)], np.uint8)
LONG = np.arange(400.0)


def stored(a, key, x):
    out = a.copy()
    out[key] = x
    return out


def wrapping_total(a):
    total = 0
    for x in a:
        total += x
    return total


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: (a + a, a * a, a - a[::-1], -a, ~a, abs(a), np.sign(a), a**0, a**3, a << 70),
        lambda a: (a > 300, a == -1, a / 300, wrapping_total(a), (a > 9) // (a > -200)),
        lambda a: (a.reshape(9, 10).sum(0).max(), a.reshape(9, 10).sum(1).argmax()),
        lambda a: (a.cumsum().min(), a.sum() > -1, a.sum() // 7, a.mean()),
        lambda a: (LONG[a[0] :].sum(), LONG[a[0] : a[1]].sum()),
        lambda a: (LONG.take(a, mode="wrap"), np.unravel_index(a % 100, (2, 300))),
        lambda a: (np.bincount(a % 100, minlength=300), math.dist(a[1:3], a[4:6]) // 1),
        lambda a: (a.astype(np.uint8) * 1.7).astype(np.uint8),
    ],
)
def test_values_and_types_are_numpys(f, dtype):
    a = PIXELS.astype(dtype)
    for found, wanted in zip(jit(f)(a), f(a), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int32])
def test_bounds_and_lengths_need_not_fit_the_type(dtype):
    def f(a):  # NumPy 2.0 itself overflows here
        n = int(a[1])
        return np.clip(a, -300, 70_000), np.clip(a, -n, 999 * n), np.roll(LONG, a[0])

    a = PIXELS.astype(dtype)
    wanted = a, np.clip(a.astype(int), -120, 119_880).astype(dtype), np.roll(LONG, int(a[0]))
    for found, right in zip(jit(f)(a), wanted, strict=True):
        np.testing.assert_array_equal(found, right, strict=True)


def test_a_shift_may_empty_64_bits_and_a_mean_does_not_wrap_round():
    nanoseconds = np.full(8, 1_700_000_000 * 10**9 + 1)
    shifted, mean = jit(lambda a: (a << 64, a.mean()))(nanoseconds)
    assert (shifted.tolist(), mean) == ([0] * 8, 1.7e18)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a + 300,
        lambda a: a * -1,
        lambda a: np.maximum(a, 300),
        lambda a: a + 2 * int(a[0]),
        lambda a: np.uint8(2 * int(a[0])),
        lambda a: np.array([2 * int(a[0])], np.uint8),
        lambda a: stored(a, 0, 2 * int(a[0])),
        lambda a: stored(a, a > 9, 300),
        lambda a: stored(a, [0, 1], -1),
        lambda a: sum(1.0 * (a[0] * i) for i in range(0, 400, 2)),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_python_integer_must_fit_the_type_that_it_meets(f):
    for run in (f, jit(f)):
        with pytest.raises(OverflowError, match="out of bounds for uint8"):
            run(PIXELS)


def test_what_numpy_refuses_of_integers_is_refused():
    def add_in_place(a):
        out = a.copy()
        out += np.arange(len(a))
        return out

    for store in (lambda a: np.sqrt(a, out=a.copy()), lambda a: np.copyto(a.copy(), a / 2)):
        with pytest.raises(TypeError, match="cannot cast float64 into an array of uint8"):
            jit(store)(PIXELS)
    halves = jit(lambda a: np.divide(a, 2, out=a.copy(), casting="unsafe"))(PIXELS)
    assert (halves == PIXELS // 2).all()
    with pytest.raises(TypeError, match="cannot cast int64 into an array of uint8"):
        jit(add_in_place)(PIXELS)
    with pytest.raises(ValueError, match="negative integer powers"):
        jit(lambda a: a**-1)(np.arange(3))


@pytest.mark.parametrize(
    "f", [abs, int, lambda d: d > 0, lambda d: d // 2, lambda d: LONG[d], lambda d: d * 2**63]
)
def test_an_unsigned_difference_below_zero_is_not_taken_for_a_negative_number(f):
    with pytest.raises(TraceError, match=r"unsigned integer past 2\*\*63"):
        jit(lambda a: f(a[:2].sum() - a.sum()))(PIXELS)


def brightest(a):
    best = -1
    for x in a:
        if x > best:
            best = x
    return best


@pytest.mark.parametrize("pick", [brightest, lambda a: min(a[1], 100), lambda a: max(a[0], 1)])
def test_wrapping_round_that_depends_on_a_branch_is_refused(pick):
    assert jit(lambda a: pick(a) - 50)(PIXELS) == pick(PIXELS) - 50
    assert jit(lambda a: int(pick(a)) * 3)(PIXELS) == int(pick(PIXELS)) * 3
    with pytest.raises(TraceError, match=r"leaves as np\.uint8, where that wraps round"):
        jit(lambda a: pick(a) * 3)(PIXELS)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.astype(np.float16),
        lambda a: np.asarray(a / 2, np.float16),
        lambda a: np.full(3, a[0], np.float16),
        lambda a: stored(np.zeros(3, np.float16), 0, a[0] / 7),
        lambda a: a.astype(">i4"),
    ],
)
def test_a_type_with_no_instructions_is_refused(f):
    with pytest.raises(TraceError, match=r"makes an array of (float16|>i4)\. Use float32"):
        jit(f)(PIXELS)


def test_a_numpy_integer_repeats_a_list():
    def f(n):
        return [1.0, 2.0] * n, n * (0,), [1.0, 2.0] + n  # noqa: RUF005

    np.testing.assert_equal(jit(f)(np.int64(3)), f(np.int64(3)))
    with pytest.raises(TraceError, match="as a size"):
        jit(lambda labels: len([0] * (labels.max() + 1)))(PIXELS[:3])


@pytest.mark.parametrize("dtype", [int, np.int32])
@pytest.mark.parametrize("wild", [math.nan, math.inf, -math.inf])
def test_a_number_that_is_not_finite_converts_to_no_valid_index(dtype, wild):
    fast = jit(lambda x: LONG[x.astype(dtype)])
    assert fast(np.array([2.9, -1.5])).tolist() == [2, 399]
    with pytest.raises(IndexError):
        fast(np.array([2.9, wild]))
