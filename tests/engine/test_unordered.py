"""NumPy never loses a NaN among Values that it compares for itself."""

from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest

from engine import Array, Value, floats

NUMBERS = [2.0, nan, 1.0]
USES = [
    np.max, np.min, np.sort, np.median, np.argmax, np.argsort, np.ptp, np.amax,
    lambda x: np.max(x),
    lambda x, larger=np.maximum: larger(x, 1.5),
    lambda x: np.clip(x, 0, 1.5),
    lambda x: np.maximum(x, 1.5),
    lambda x: 1 + np.fmin(
        1.5, x
    ),
    lambda x: np.minimum.accumulate(x),
    lambda x: np.asanyarray(x).max(),
    lambda x: np.asanyarray(x).argmin(),
]  # fmt: skip


@pytest.mark.parametrize("container", [list, np.array])
@pytest.mark.parametrize("use", USES)
def test_a_nan_is_refused_and_the_advice_works(use, container):
    x = container([Value(number) for number in NUMBERS])
    with pytest.raises(TypeError, match=r"test_unordered\.py:\d+ .*NaN.*Array\("):
        use(x)
    np.testing.assert_array_equal(floats(use(Array(x))), use(NUMBERS))


def test_sorting_in_place_is_refused_for_an_array_and_not_for_a_list():
    held = SimpleNamespace(items=[Value(number) for number in NUMBERS])
    array = np.array(held.items)
    with pytest.raises(TypeError, match=r"NaN.*Array\("):
        array.sort()
    held.items.sort()
    np.testing.assert_array_equal(floats(held.items), sorted(NUMBERS))


@pytest.mark.parametrize("bad", [nan, inf])
def test_nan_to_num_refuses_a_list_that_it_would_not_clean(bad):
    rows = [[Value(1), Value(bad)]]
    with pytest.raises(TypeError, match=r"test_unordered\.py:\d+ .*nan_to_num.*Array\("):
        np.nan_to_num(rows, posinf=0)
    assert floats(np.nan_to_num(Array(rows), posinf=0)).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "use",
    [
        max, min, sorted, np.nanmax, np.nanmedian,
        lambda x: [x[1] < 1, x[1] >= x[0], 1 <= x[1] <= 2, x[1] == x[1], x[1] != x[1]],
        lambda x: np.array(x) > 1.5,
        lambda x: np.maximum(max(x), 0),
        lambda x: np.vectorize(lambda v: v > 1)(x),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:invalid value")
def test_other_comparisons_are_as_on_floats(use):
    found = use([Value(number) for number in NUMBERS])
    np.testing.assert_array_equal(floats(found), use(NUMBERS))
