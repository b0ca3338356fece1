"""Derivatives by any structure, and what they return, eager and compiled."""

import inspect
import sys
from collections import namedtuple
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

import engine
from engine import (
    Params,
    Value,
    floats,
    grad,
    gradcheck,
    gradient,
    hessian,
    jacobian,
    jit,
    jvp,
    primitive,
    value_and_grad,
    values,
    vjp,
)  # fmt: skip
from engine.derivatives import is_nested

both = pytest.mark.parametrize("run", [lambda f: f, jit], ids=["eager", "jit"])
Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    name: str = "spring"


@dataclass
class Hidden:
    side: float
    area: float = field(init=False)

    def __post_init__(self):
        self.area = self.side**2


@dataclass
class Extra:
    side: float
    __post_init__ = Hidden.__post_init__


@dataclass
class Overwritten(Extra):
    area: float = 0.0


@dataclass(frozen=True)
class Frozen:
    side: float
    area: float = 0.0

    def __post_init__(self):
        object.__setattr__(self, "area", self.side**2)


@dataclass
class Square:
    side: float
    area = property(lambda self: self.side**2)

    def __post_init__(self):
        self.side, self.name = float(self.side), "square"


@pytest.mark.parametrize("take", [grad, lambda f: jit(grad(f)), lambda f: partial(gradcheck, f)])
def test_a_derived_field_is_refused_and_a_property_works(take):
    derivative = take(lambda p: p[0].area)
    for kind in (Hidden, Extra, Overwritten, Frozen):
        with pytest.raises(TypeError, match=rf"{kind.__name__}\.area .*@property"):
            derivative([kind(3.0)])
    found = derivative([Square(3)])
    assert found == [Square(6)] if isinstance(found, list) else found


def network(p):
    ((W, b),) = p["layers"]
    return p["gain"] * np.sum(W @ [1, 2] + b)


def parameters():
    return {"layers": [(np.eye(2), np.ones(2))], "gain": 2.0}


@both
def test_a_gradient_has_the_structure_of_its_argument(run):
    slopes = run(grad(network))(parameters())
    np.testing.assert_equal(slopes, {"layers": [([[2, 4], [2, 4]], [2, 2])], "gain": 5})
    assert (type(slopes["layers"][0]), type(slopes["gain"])) == (tuple, float)
    assert run(grad(lambda p: p.x * p.y))(Point(2.0, 3.0)) == Point(3, 2)
    assert run(grad(lambda p: p[0] * p[1]))((2.0, 3.0)) == (3, 2)
    ragged = run(grad(lambda p: p[0] * p[1][1]))([2.0, [1.0, 3.0]])
    np.testing.assert_equal(ragged, [3, [0, 2]])
    spring = run(grad(lambda s: s.stiffness * s.rest.sum()))(Spring(2.0, np.ones(2)))
    assert (spring.stiffness, spring.rest.tolist(), spring.name) == (2, [2, 2], "spring")


@both
def test_argnums_picks_arguments(run):
    def f(a, b, c):
        return a * b * c**2

    assert run(grad(f, argnums=(0, 2)))(2.0, 3.0, 4.0) == (48, 48)
    assert run(grad(f, argnums=-2))(2.0, 3.0, 4.0) == 32
    assert run(hessian(f, argnums=(0, 2)))(2.0, 3.0, 4.0) == ((0, 24), (24, 12))


@both
def test_aux_comes_back_as_numbers_unless_it_depends_on_an_outside_value(run):
    w = Value(5)

    def f(x):
        return x @ x, {"twice": 2 * x, "scaled": w * x[0], "note": "fine"}

    (y, aux), slopes = run(value_and_grad(f, has_aux=True))(np.array([1.0, 2.0]))
    assert (y, slopes.tolist(), aux["twice"].dtype, aux["note"]) == (5, [2, 4], float, "fine")
    aux["scaled"].backward()
    assert w.grad == 1
    assert run(grad(lambda x: (x * x, x + 1), has_aux=True))(3.0) == (6, 4)


@both
def test_jvp_and_vjp_agree_with_the_jacobian(run):
    def f(x):
        return np.cumprod(np.sin(x))[1:]

    x, v = np.array([0.3, 0.9, 1.4]), np.array([1.0, -2.0, 0.5])
    table = jacobian(f)(x)
    np.testing.assert_allclose(run(lambda x, v: jvp(f, x, v))(x, v)[1], table @ v)
    np.testing.assert_allclose(run(lambda x, g: vjp(f, x)[1](g))(x, v[1:]), v[1:] @ table)


def test_a_direction_is_matched_by_key_and_checked():
    x = {"a": 2.0, "b": 3.0}
    assert jvp(lambda p: p["a"] * p["b"], x, {"b": 1.0, "a": 0.0}) == (6, 2)
    assert jvp(lambda p: p[0] * p[1], (2, 3), [1, 0]) == (6, 3)
    with pytest.raises(ValueError, match="direction must be like"):
        jvp(lambda p: p["a"], x, {"a": 1.0, "c": 1.0})
    with pytest.raises(ValueError, match=r"must have shape \(2,\), not \(\)"):
        jvp(np.sin, [1, 2], 1.0)


def test_gradcheck_takes_structures_and_names_their_parts():
    report = gradcheck(network, parameters())
    assert report and "∂f/∂p['layers'][0][1][0]" in [row.name for row in report.rows]
    assert gradcheck(lambda s: {"force": s.stiffness * s.rest, "k": s.stiffness}, Spring(2, [1, 2]))


@both
def test_a_derivative_that_depends_on_an_outside_value_is_a_value(run):
    w = Value(2)

    def loss():
        return grad(lambda t: w * t * t)(1.0) ** 2 + w

    run(loss)().backward()
    assert w.grad == 17
    assert gradcheck(run(loss), Params(w))


@both
@pytest.mark.parametrize(
    "slope",
    [
        lambda f: grad(f)(1.0),
        lambda f: value_and_grad(f)(1.0)[1],
        lambda f: gradient(f, 1.0)[0],
        lambda f: jacobian(lambda t: [f(t) * k for k in range(9)])(1.0)[1],
        lambda f: hessian(f)(1.0),
        lambda f: jvp(f, 1.0, 1.0)[1],
        lambda f: vjp(f, 1.0)[1](1.0),
    ],
)
def test_no_kind_of_derivative_drops_an_outside_gradient(run, slope):
    w = Value(3)
    run(lambda: slope(lambda t: w * w * t * t))().backward()
    assert w.grad == 12


def test_values_as_directions_and_seeds_keep_their_gradient():
    v = Value(2)
    (jvp(lambda t: t**3, 2.0, v)[1] + vjp(lambda t: t**2, 2.0)[1](v)).backward()
    assert v.grad == 16


def test_a_rule_that_needs_floats_serves_beside_an_outside_value():
    w, cube = Value(2), primitive("cube", lambda x: x**3, lambda g, out, x: g * 3 * float(x) ** 2)
    grad(lambda t: w * cube(t))(2.0).backward()
    assert w.grad == 12


def test_gradcheck_fails_a_loss_whose_backward_misses_a_path():
    w = Value(2)
    assert not gradcheck(lambda: gradient(lambda: w**3, Params(w))[w] + w, Params(w))


@both
def test_a_gradient_by_params_is_numbers_except_inside_another_derivative(run):
    w = values([2.0])

    def slope():
        return gradient(lambda: w[0] ** 3, Params(w))[w][0]

    assert not isinstance(run(slope)(), Value)
    assert run(lambda: gradient(slope, Params(w))[w])().tolist() == [12]


def test_floats_keeps_a_structure_that_is_no_array():
    np.testing.assert_equal(floats({"a": (Value(1), values([2, 3]))}), {"a": (1, [2, 3])})


def test_derivatives_in_a_loop_under_another_take_linear_work():
    def calls(steps):
        def simulate(x):
            v = 0.0
            for _ in range(steps):
                v -= 0.01 * grad(engine.cos)(x)
                x = x + 0.01 * v
            return x

        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            grad(simulate)(1.0)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(80) < 2.1 * calls(40)


def test_an_interrupt_at_any_moment_leaves_nothing_behind_and_is_not_swallowed():
    def interrupted(moment):
        def tick(frame, event, _):
            nonlocal moment
            is_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
            if is_call and (moment := moment - 1) == 0:
                raise KeyboardInterrupt

        sys.setprofile(tick)
        try:
            hessian(lambda x: x[0] ** 3)([2.0])
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        assert moment > 0
        return False

    moment = 1
    while interrupted(moment):
        assert not is_nested()
        moment += 3
    assert moment > 100 and type(grad(engine.exp)(0)) is float
