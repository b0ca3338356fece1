"""Under `jit` numbers have the types, and arrays the aliases, that NumPy gives them."""

import numpy as np
import pytest

from engine import TraceError, floats, jit, values

SINGLES, WEIGHTS = np.array([1.5, 2.5], np.float32), values(np.ones((2, 3)))


def same(f, *args):
    assert repr(jit(f)(*args)) == repr(f(*args))


def whole_or_not(x):
    return 2.5 if x > 0 else 1


def sum_of_some(x):
    total = 0
    while x > 0:
        total, x = total + x, x - 1
    return total


@pytest.mark.parametrize(
    "f",
    [
        lambda x: isinstance(whole_or_not(x), int),
        lambda x: isinstance(whole_or_not(x) * 2 + 1, float),
        lambda x: type(whole_or_not(x)) is float,
        lambda x: isinstance(sum_of_some(x), float),
        lambda x: ~(np.True_ if x > 0 else True),
        lambda x: ~((np.exp(x) if x > 0 else x) > 0),
    ],
)
def test_a_type_that_depends_on_the_data_cannot_be_asked_for(f):
    with pytest.raises(TraceError, match=r"test_types.py:\d+ needs the type of a number"):
        jit(f)(-1.0)


def test_what_every_type_would_answer_is_answered():
    def f(x):
        y, total = whole_or_not(x), 0
        for k in range(100):
            total += k * x
        return isinstance(y, (int, float)), type(y / 2), type(float(y)), type(total), ~(y > 1)

    same(f, -1.0)


def test_a_type_that_depends_on_the_pass_is_the_plain_one():
    def f(x):
        last, count = 0, 0
        for _ in range(20):
            count += isinstance(last, int)
            last = 0.5
        return count * x

    same(f, 1.0)


@pytest.mark.parametrize("big", [1_700_000_030.0, 1_700_000_030, 1e300, 1e-60])
def test_a_constant_that_float32_cannot_hold_is_not_rounded_to_it(big):
    w = values(SINGLES, dtype="float32")

    def stored(x):
        a = np.full(2, big * 1.0)
        a[0] = w[0] * x
        return a[1]

    assert jit(lambda x: big if x[0] > 0 else x[0])(SINGLES) == big
    assert jit(lambda x: big if x > 0 else w[0])(1.0).data == big
    assert jit(stored)(1.0).data == big


@pytest.mark.parametrize(
    "f",
    [
        lambda s, v: (np.exp(s), np.maximum(s, 0), np.clip(s, 0, 1), np.add(s, 1), np.real(s)),
        lambda s, v: (~(np.exp(s) > 1), (np.sqrt(s) * v).dtype.name),
        lambda s, v: (np.array([v[0], 0.1]), np.array([v.astype(np.uint8)[0], 1])),
        lambda s, v: (np.einsum("i->", v.astype(np.int32)), 5 ** (2 * v).astype(np.uint8)),
    ],
)
def test_results_have_numpys_types(f):
    same(f, 0.25, SINGLES)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x * 2,
        lambda x: x.T * 2,
        lambda x: np.exp(0 * x.T) + x[:, 0],
        lambda x: x.T + x.T.copy(),
        lambda x: np.array(x.T),
        lambda x: x.T.astype(int),
        lambda x: x.copy("F"),
        lambda x: np.ones((2, 3)),
        lambda x: floats(WEIGHTS) * x,
    ],
)
@pytest.mark.parametrize(
    "part", [np.ravel, lambda a: a.T.ravel(), lambda a: a.reshape(-1), lambda a: a.flat[:]]
)
def test_a_store_reaches_the_whole_just_where_numpy_gives_a_view(make, part):
    def f(x):
        a = make(x)
        part(a)[1] = x[1, 2] * 10
        return a

    same(f, np.arange(6.0).reshape(2, 3))


def test_floats_is_a_copy_and_data_is_not():
    w = values([1.0, 2.0])

    def copies(x):
        y = x * 2
        floats(y)[0] = floats(w)[0] = 9
        return y

    def halves(x):
        y = x * w
        y.data[0] *= 0.5
        return y

    same(copies, np.ones(2))
    with pytest.raises(TraceError, match="changes the data"):
        jit(halves)(1.0)
    with pytest.raises(TraceError, match="reads a gradient"):
        jit(lambda w: w.grad)(w)


@pytest.mark.parametrize("f", [lambda x: 1j * x, lambda x: x * (1j * SINGLES)])
def test_complex_numbers_are_refused(f):
    with pytest.raises(TraceError, match="complex numbers"):
        jit(f)(1.0)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x[1:][np.abs(np.diff(x > 0))].sum(),
        lambda x, n: np.square(x > 0) + np.square(x > 1),
        lambda x, n: x[np.clip(7, 0, n)],
        lambda x, n: x[np.fmod(x.astype(int), 3)],
        lambda x, n: np.fmod(x.astype(np.int8), -n),
        lambda x, n: np.r_[x.astype(np.float32), n / 2],
    ],
)
def test_masks_and_integers_keep_their_types_beside_plain_numbers(f):
    x = np.array([1.0, -2, -7, 4, 5])
    np.testing.assert_array_equal(jit(f)(x, 3), f(x, 3), strict=True)
