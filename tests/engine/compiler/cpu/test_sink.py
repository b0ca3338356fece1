import math

import numpy as np
import pytest

from engine import hessian, jacobian, jit
from engine.compiler import pipeline
from engine.compiler.ir.form import Let, Loop

T = np.linspace(0.1, 3, 41)


def curve(p):
    return p[0] * np.exp(-(((T - p[1]) / p[2]) ** 2)) + np.sin(p[1] * T) * p[-1]


def misfit(p):
    return sum(math.log(1 + y * y) if t > 1 else y for t, y in zip(T, curve(p), strict=True))


def powers(p):
    """A short loop of the user's own, with a number and an array that outlive the long one."""
    out = np.zeros(9)
    for k in range(9):
        scale, row = p[k % 4] + k, np.zeros(len(T))
        for i in range(len(T)):
            row[i] = math.exp(T[i] * p[0]) * scale
        out[k] = row[k] * row.sum() - scale
    return out


def exps(block, times=1):
    loops = (exps(it.body, times * it.count.high) for it in block if isinstance(it, Loop))
    return sum(loops) + times * sum(isinstance(it, Let) and it.op.name == "exp" for it in block)


@pytest.mark.parametrize("inputs", [4, 11])
@pytest.mark.parametrize("f", [jacobian(curve), hessian(lambda p: np.sum(curve(p) ** 2)), powers])
def test_directions_share_the_slow_functions(f, inputs):
    programs, p = [], np.linspace(0.5, 1.5, inputs)
    pipeline.observers.append(lambda name, program: programs.append(program))
    np.testing.assert_allclose(jit(f)(p), f(p), 1e-11, 1e-13)
    assert 0 < exps(programs[-1].body) <= 2 * len(T)


def test_a_branch_in_the_long_loop_keeps_its_meaning():
    p = np.array([0.5, 1.0, 1.5])
    step, slopes = 1e-5 * np.eye(3), jit(jacobian(misfit))
    expected = [(slopes(p + h) - slopes(p - h)) / 2e-5 for h in step]
    np.testing.assert_allclose(jit(hessian(misfit))(p), expected, 1e-6)
