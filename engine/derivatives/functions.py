"""grad and its kin, for arguments and results of any structure, eager and traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from engine.derivatives import eager
from engine.derivatives.params import Gradients, Order, Params
from engine.derivatives.stored import stored_slopes
from engine.derivatives.structure import Structure
from engine.tracing import Linearized, recorder
from engine.value import Value

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _call(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    return tracer.call(f, *args, **kwargs) if (tracer := recorder()) else f(*args, **kwargs)


class _Run:
    """A call of `f(x)`, ready to be differentiated. Unless `own`, `f` reads the leaves `x`."""

    linearized: Linearized

    def __init__(
        self, f: Function, x: Any, has_aux: bool = False, stack: bool = False, own: bool = True
    ) -> None:
        self.x = Structure(x, "a derivative is taken by")
        if x is None or isinstance(x, str):
            raise TypeError(f"a derivative is taken by numbers, not by {x!r}")
        self.x.refuse_derived()

        def run(*arrays: Any) -> tuple[list[Any], Any]:
            y, aux = f(self.x.filled(arrays)), None
            if has_aux:
                if not isinstance(y, (tuple, list)) or len(y) != 2:
                    raise TypeError("with has_aux=True the function must return a pair (y, aux)")
                y, aux = y
            self.y = Structure(y, "the function must return", stack)
            if not self.y.arrays:
                raise TypeError(f"the function must return numbers or Values, not {y!r}")
            return self.y.arrays, aux

        linearize = tracer.linearize if (tracer := recorder()) else eager.linearize
        found = linearize(partial(eager.nested, run), self.x.arrays, own)
        self.outputs, self.aux, self.linearized = found

    def value_and_gradient(self) -> tuple[Any, Any]:
        first, *others = self.outputs
        if others or first.size != 1:
            raise ValueError(
                "a gradient needs a function with one result, and this one returned shape "
                f"{(len(self.outputs),) if others else first.shape}. Sum the results, or use "
                "jacobian. To return more beside it, pass has_aux=True"
            )
        return first.item(), self.x.filled(self.linearized.pull([1.0]))


def gradient(f: Function, *arguments: Any) -> Any:
    """Return the gradient of `f` at `arguments`: a tuple with one entry for each.

    Given `Params`, call `f` with no arguments and return `Gradients`. No `.grad` is touched.

    >>> gradient(lambda x, y: x**2 + y**2, 2, 2)
    (4.0, 4.0)
    """
    if not arguments:
        raise TypeError("gradient needs the point to differentiate at, or Params([...])")
    if len(arguments) > 1 or not isinstance(arguments[0], Params):
        return grad(f, argnums=range(len(arguments)))(*arguments)
    if not (recorder() or eager.is_nested()) and (order := arguments[0].stored_order()):
        if isinstance(y := eager.advised(eager.nested, f), Value):
            return Gradients(order, stored_slopes(y, order))
        f = partial(lambda y: y, y)
    leaves = arguments[0].leaves()
    run = _Run(lambda _: _call(f), np.fromiter(leaves, object), own=False)
    return Gradients(Order(leaves), run.value_and_gradient()[1])


def _derivative(
    f: Function, argnums: Argnums, has_aux: bool, finish: Function, stack: bool = False
) -> Function:
    """Return the function that calls `finish` with a run of `f` by the chosen arguments."""
    if not callable(f):
        raise TypeError(f"expected a function to differentiate, not a {type(f).__name__}")
    several = isinstance(argnums, Sequence)
    wanted = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)

    @wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= k < len(args) for k in wanted):
            raise TypeError(f"argnums={argnums} needs more positional arguments than {len(args)}")
        places = [k % len(args) for k in wanted]
        if len(set(places)) < len(places):
            raise ValueError(f"argnums={argnums} names an argument twice")

        def call(x: Any) -> Any:
            chosen = dict(zip(places, x if several else [x], strict=True))
            return _call(f, *[chosen.get(k, arg) for k, arg in enumerate(args)], **kwargs)

        x = tuple(args[k] for k in places) if several else args[places[0]]
        return finish(_Run(call, x, has_aux, stack and Structure(x, "expected").is_array))

    if also_compile := getattr(type(f), "_compile_derivative", None):  # `f` is from `jit`
        derivative = also_compile(f, derivative, (finish.__code__, wanted, several, has_aux))
    return derivative


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives `f` and its gradient: `((y, aux), gradient)` with `has_aux`."""

    def finish(run: _Run) -> Any:
        y, slopes = run.value_and_gradient()
        return (y, run.aux) if has_aux else y, slopes

    return _derivative(f, argnums, has_aux, finish)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `f`, in the structure of its first argument.

    `argnums` picks another argument or, as a tuple, several. With `has_aux`, `f` returns
    `(y, aux)` and this gives `(gradient, aux)`.
    """

    def finish(run: _Run) -> Any:
        _, slopes = run.value_and_gradient()
        return (slopes, run.aux) if has_aux else slopes

    return _derivative(f, argnums, has_aux, finish)


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives a row of slopes, by the first argument, for each output."""

    def finish(run: _Run) -> Any:
        rows = run.y.holding(map(run.x.filled, run.linearized.jacobians()))
        return (rows, run.aux) if has_aux else rows

    return _derivative(f, argnums, has_aux, finish, stack=True)


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the second derivatives of `f` by its first argument."""
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)


def jvp(f: Function, x: Any, v: Any) -> tuple[Any, Any]:
    """Return `f(x)` and its slope along `v`. `jvp(grad(f), x, v)[1]` is the Hessian times `v`."""
    run = _Run(partial(_call, f), x)
    tangents = run.linearized.push(run.x.matched(v, "the direction"))
    return run.y.filled(run.outputs), run.y.filled(tangents)


def vjp(f: Function, x: Any) -> tuple[Any, Function]:
    """Return `f(x)`, and a function from a gradient of that to the gradient by `x`."""
    run = _Run(partial(_call, f), x)

    def pull(g: Any) -> Any:
        return run.x.filled(run.linearized.pull(run.y.matched(g, "the gradient")))

    return run.y.filled(run.outputs), pull
