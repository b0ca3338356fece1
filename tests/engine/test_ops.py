import itertools
import math
import pickle

import numpy as np
import pytest

from engine import Value, floats, grad, hessian, values
from engine.op import BUILT_IN

A, B, C = 0.3, 0.8, -0.6
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.5, 1e-320, 1e308, -1e308, math.inf, -math.inf, math.nan]
# For each op: the leading and trailing inputs that cannot vary, around points for the others.
POINTS = {
    **dict.fromkeys(["log", "log2", "log10", "sqrt"], (((), (A,), ()), ((), (7.0,), ()))),
    "arccosh": [((), (1.4,), ())],
    "pow": [((), (A, C), ()), ((), (2.0, 3.0), ())],
    "power": [((), (A,), (-1.5,)), *(((), (C,), (n,)) for n in (0.0, 1.0, 2.0, 3.0))],
    "fma": [((), (A, B, C), ())],
    "where": [((condition,), (A, B), ()) for condition in (0.0, 1.0)],
    "take": [((index,), (A, B, C), ()) for index in (0.0, 2.0)],
    **dict.fromkeys(
        ["dot", "logsumexp", "peak", "largest", "smallest"], (((), (A, B, C, 1.1), ()),)
    ),
}
PAIRS = {"add", "sub", "mul", "div", "arctan2", "hypot", "maximum", "minimum"}
PAIRS |= {"less", "at_most", "equal", "unequal", "and", "or"}
PAIRS |= {"fmod", "mod", "floor_divide", "copysign", "nextafter", "nearest_rest"}
STOPS_THE_GRADIENT = {"detach", "peak"}
each_op = pytest.mark.parametrize("name", BUILT_IN)


def cases(name):
    """Yield the op as a function of a vector, and a point at which it is smooth."""
    if name == "like":  # its two inputs are the same number
        yield lambda x: BUILT_IN[name](x[0], x[0]), np.array([A])
        return
    usual = [(A, B), (B, C)] if name in PAIRS else [(A,), (C,)]
    for before, point, after in POINTS.get(name, [((), point, ()) for point in usual]):
        yield lambda x, a=before, b=after: BUILT_IN[name](*a, *x, *b), np.array(point)


def central(name, f, x, step=1e-5):
    slopes = np.array([(f(x + h) - f(x - h)) / (2 * step) for h in np.eye(len(x)) * step])
    return pytest.approx(slopes * (name not in STOPS_THE_GRADIENT), rel=1e-7, abs=1e-9)


@each_op
def test_backward_matches_central_differences(name):
    for f, point in cases(name):
        x = values(point)
        y = f(x) * -1.7  # a rule must use its incoming gradient
        y.backward()
        assert y.data == f(point) * -1.7
        assert np.array([leaf.grad for leaf in x]) / -1.7 == central(name, f, point)
        assert grad(f)(point) == central(name, f, point)


@each_op
def test_second_derivatives_match_central_differences(name):
    for f, point in cases(name):

        def g(x, f=f):
            return (f(x) + 1) ** 2  # so that the incoming gradient varies too

        assert hessian(g)(point) == central(name, grad(g), point)


@each_op
def test_special_numbers_give_floats_and_never_an_exception(name):
    arity = {"where": 3, "fma": 3, "take": 2, "like": 2}.get(name) or min(
        len(next(cases(name))[1]), 2
    )
    for inputs in itertools.product(SPECIAL, repeat=2 if name == "power" else arity):
        f = (lambda x: BUILT_IN[name](1, *x)) if name == "take" else lambda x: BUILT_IN[name](*x)
        x = values(inputs)
        y = f(x)
        y.backward()
        assert type(y.data) is float
        if arity < 3:
            np.testing.assert_equal(grad(f)(list(inputs)) + 0.0, [leaf.grad for leaf in x])
            assert hessian(f)(list(inputs)).dtype == float


@pytest.mark.parametrize(
    "name", [name for name in BUILT_IN if isinstance(getattr(np, name, None), np.ufunc)]
)
def test_results_are_numpys(name):
    reference = getattr(np, name)
    inputs = np.array(list(itertools.product(SPECIAL, repeat=reference.nin))).T.copy()
    with np.errstate(all="ignore"):
        expected = reference(*inputs)
    for given in (inputs, values(inputs)):
        np.testing.assert_allclose(floats(BUILT_IN[name](*given)), expected, rtol=1e-14)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "softplus"])
def test_an_array_of_floats_gives_what_each_float_gives(name):
    op = BUILT_IN[name]
    np.testing.assert_allclose(op(SPECIAL), [op(x) for x in SPECIAL], rtol=1e-15)


def test_ops_apply_to_numbers_and_to_arrays_element_by_element():
    hypot = BUILT_IN["hypot"]
    assert type(hypot(3, np.int8(4))) is float
    table = hypot([[3], [0]], [4, 0])
    assert (table.dtype, table.tolist()) == (float, [[5, 3], [4, 0]])
    assert [y.data for y in hypot([3, 0], Value(4))] == [5, 4]


@pytest.mark.parametrize("x", ["1", None, 1j, ["a"], [None], {}])
def test_an_op_refuses_what_is_no_number(x):
    with pytest.raises(TypeError, match="exp takes numbers"):
        BUILT_IN["exp"](x)


def test_built_in_ops_keep_their_identity_through_pickle():
    assert all(pickle.loads(pickle.dumps(op)) is op for op in BUILT_IN.values())
