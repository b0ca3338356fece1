"""Lists whose length a loop or a branch changes."""

import numpy as np
import pytest

from engine import TraceError, grad, jit

SERIES = np.sin(np.arange(300.0))


def keeps_the_last(h, x):
    h.append(x)
    return h[-5:]


def keeps_the_first(h, x):
    h.insert(0, x)
    return h[:12]


def deletes_the_rest(h, x):
    h.append(x)
    del h[:-5]
    return h


def starts_again(h, x):
    if len(h) == 7:
        h.clear()
    h.append(x)
    return h


@pytest.mark.parametrize("slide", [keeps_the_last, keeps_the_first, deletes_the_rest, starts_again])
def test_a_sliding_window_stays_a_loop(slide):
    def f(p):
        h, total = [], 0
        for x in SERIES:
            h = slide(h, x * p)
            total += sum(h) * h[0] + len(h)
        return total

    slope = jit(grad(f))
    assert jit(f)(0.7) == pytest.approx(f(0.7), 1e-12)
    assert slope(0.7) == pytest.approx((f(0.8) - f(0.6)) / 0.2, 1e-9)
    assert "unrolled" not in slope.explain()


def test_the_list_that_a_window_began_as_has_its_first_append():
    def f(p):
        h = first = [p] * 5
        for x in SERIES[:40]:
            h = keeps_the_last(h, x * p)
        return first, h

    np.testing.assert_allclose(np.concatenate(jit(f)(0.7)), np.concatenate(f(0.7)), 1e-15)


def test_an_item_that_the_data_picks_is_taken_out():
    def f(p):
        left, scores = list(range(6)), SERIES[:6] * p
        left.remove(int(scores.argmax()))
        more = [1.0, 2.0, 3.0]
        return more.pop(int(scores[:3].argmin())), sum(left), more[-1]

    for p in (1.0, -1.0):
        assert jit(f)(p) == f(p)


def test_slices_with_steps_are_deleted():
    def f(p):
        h = [x * p for x in SERIES]
        del h[3:200:7], h[50:10:-3]
        return h

    assert jit(f)(0.7) == f(0.7)


@pytest.mark.parametrize("change", [lambda h: h.append(1.0), lambda h: h.pop()])
@pytest.mark.parametrize("changed", [0, 1])
def test_a_list_that_a_branch_picked_cannot_change_its_length_unseen(change, changed):
    def f(p):
        a, b = [x * p for x in SERIES], [x + p for x in SERIES]
        h = a if p > 0 else b
        change(a if changed else h)
        return len(h if changed else a)

    with pytest.raises(TraceError, match="whether two names mean the same one"):
        jit(f)(0.7)
