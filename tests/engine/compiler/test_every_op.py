"""Every op, compiled against eager: as one call, as a long loop and through map."""

import itertools
from math import inf, nan

import numpy as np
import pytest

from engine import Leaves, floats, jit, logsumexp, take, value_and_grad, values
from engine.op import BUILT_IN

POINTS = [0.0, -0.0, 1.0, -1.0, 0.375, -0.75, 2.0, -2.5, inf, -inf, nan]
FEW = [0.0, -0.0, 0.375, -2.5, inf, nan]
PAIRS = {"add", "sub", "mul", "div", "pow", "arctan2", "hypot", "maximum", "minimum"}
PAIRS |= {"less", "at_most", "equal", "unequal", "and", "or"}
PAIRS |= {"fmod", "mod", "floor_divide", "copysign", "nextafter", "like", "nearest_rest"}
EXPONENTS = [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5]
OF_MANY = {"logsumexp": logsumexp, "largest": np.max, "smallest": np.min}
SUMS = {"dot", *OF_MANY}  # in which the order, and so the sign of a zero, is free
TOLERANCES = {"float64": (1e-13, 1e-15), "float32": (5e-5, 2e-7)}


def cases():
    for name, op in BUILT_IN.items():
        if name == "power":
            for n in EXPONENTS:
                yield f"power {n}", lambda x, n=n: x**n, [POINTS]
        elif name == "take":
            yield name, lambda i, *table: take(table, i), [[0.0, 1.0], FEW, FEW]
        elif name in OF_MANY:
            yield name, lambda *xs, f=OF_MANY[name]: f(np.stack(xs)), [POINTS] * 2
        elif name == "where":
            yield name, op, [[0.0, -0.0, 2.0, nan], FEW, FEW]
        elif name == "fma":
            yield name, op, [FEW, FEW, FEW]
        elif name == "dot":
            yield name, op, [FEW, [1.0, inf], FEW, [0.0, 2.0]]
        elif name != "peak":  # which only the eager logsumexp uses
            yield name, op, [POINTS] * (2 if name in PAIRS else 1)


def outcome(results, leaves):
    leaves.zero_grad()
    sum(y * -1.5 for y in results).backward()
    return floats(list(results)), leaves.grad


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("name", "op", "axes"), [pytest.param(*c, id=c[0]) for c in cases()])
def test_compiled_results_and_gradients_are_the_eager_ones(name, op, axes, dtype):
    if (name, dtype) == ("nextafter", "float32"):
        pytest.skip("eager arithmetic takes a step of float64")
    points = np.array(list(itertools.product(*axes)) * (4 if len(axes) == 1 else 1))
    table = values(points, dtype=dtype)
    leaves = Leaves(table.flat)
    one = values(1.0, dtype=dtype).item()

    def f(x):
        return op(*x) * one  # a Value even for a comparison, and in the parameters' precision

    results, slopes = outcome([f(x) for x in table], leaves)
    if dtype == "float32":
        ways = {"loop": outcome(jit(lambda: [f(x) for x in table])(), leaves)}
    else:
        single = jit(f)
        mapped, gradients = map(floats, jit(value_and_grad(f)).map(points))
        ways = {"one call": outcome([single(x) for x in table], leaves)}
        ways["map of value_and_grad"] = mapped, -1.5 * gradients.ravel()
    zeros = (results == 0) & (name not in SUMS)
    for way, (actual, actual_slopes) in ways.items():
        np.testing.assert_allclose(actual, results, *TOLERANCES[dtype], err_msg=way)
        np.testing.assert_allclose(actual_slopes, slopes, *TOLERANCES[dtype], err_msg=way)
        np.testing.assert_equal(np.signbit(actual[zeros]), np.signbit(results[zeros]), way)
