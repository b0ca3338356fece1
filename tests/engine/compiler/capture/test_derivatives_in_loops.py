import numpy as np
import pytest

from engine import Value, grad, jit, sin

w = Value(2.0)
slope = grad(lambda t: sin(w * t))


def summed(times):
    return sum(slope(t) for t in times)


def stored(times):
    slopes = np.zeros(len(times))
    for k in range(len(times)):
        slopes[k] = slope(times[k])
    return slopes.sum()


@pytest.mark.parametrize("f", [summed, stored])
def test_a_loop_that_takes_a_derivative_stays_a_loop(f):
    times, compiled = np.linspace(0, 6, 60), jit(f)
    w.grad = 0
    (y := compiled(times)).backward()
    assert y.data == pytest.approx(np.sum(2 * np.cos(2 * times)))
    assert w.grad == pytest.approx(np.sum(np.cos(2 * times) - 2 * times * np.sin(2 * times)))
    assert "unrolled" not in str(compiled.explain())
