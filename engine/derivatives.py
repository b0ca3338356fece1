"""Derivatives of whole functions: gradient, grad, value_and_grad, jacobian and hessian."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import ops, tracing
from engine.forward_mode import slopes_of
from engine.functions import floats
from engine.storage import values
from engine.value import Value

_HIDDEN_PATHS = (
    "takes a gradient by Params in a compiled function that was passed Values. The compiled code "
    "could not see where they repeat or depend on the Params. Pass floats(x), or write "
    "gradient(f, x), or take the gradient outside: gradient(lambda: jit(f)(x), Params(...))."
)
_NUMPY_LACKS_METHOD = (
    r"of type (float|int)\w* which has no callable|'(float|int)' object has no .*'(arctan2|hypot)'"
)
_MIXED_ARRAY = (
    "NumPy's functions fail where plain numbers are mixed with Values, as after np.clip or "
    "np.maximum. The engine's take both: write engine.log(x) instead of np.log(x), and so on."
)


class _Nesting(threading.local):
    depth = 0  # derivatives that this thread is inside of
    symbolic = False  # whether one of them will be differentiated again


nesting = _Nesting()


@contextmanager
def nested(depth: int, symbolic: bool) -> Iterator[None]:
    """Run a block as if inside `depth` derivatives."""
    before = nesting.depth, nesting.symbolic
    nesting.depth, nesting.symbolic = depth, symbolic
    try:
        yield
    finally:
        nesting.depth, nesting.symbolic = before


class Params:
    """The things to differentiate by: Values, lists or arrays of them, or modules."""

    def __init__(self, items: Any) -> None:
        alone = isinstance(items, (Value, np.ndarray)) or hasattr(items, "parameters")
        self.items: list[Any] = [items] if alone else list(items)

    def leaves(self) -> list[Value]:
        """List every Value, each once."""
        return list(dict.fromkeys(x for item in self.items for x in _members(item).flat))


def _members(item: Any) -> NDArray[Any]:
    """Return the Values of one item of Params, as an array of the item's shape."""
    if hasattr(item, "parameters"):
        item = list(item.parameters())
    array = np.asarray(item, dtype=object)
    for x in array.flat:
        if not isinstance(x, Value):
            raise TypeError(
                "Params takes Values, rectangular lists or arrays of them, or modules, not a "
                f"{type(x).__name__}. values(...) makes Values from numbers"
            )
    return array


class Gradients:
    """The result of `gradient(f, Params(...))`: index it by what you put into Params."""

    def __init__(self, slopes: Mapping[Value, Any]) -> None:
        self.slopes = slopes

    def __getitem__(self, item: Any) -> Any:
        members = _members(item)
        if any(x not in self.slopes for x in members.flat):
            raise KeyError("this gradient was not taken by that Value: add it to Params")
        return _shaped([self.slopes[x] for x in members.flat], members.shape)

    def __repr__(self) -> str:
        return f"Gradients(of {len(self.slopes)} values)"


def _shaped(entries: Any, shape: tuple[int, ...]) -> Any:
    """Return one entry bare, numbers as a float array, and Values as an object array."""
    array = np.array(entries).reshape(shape)
    return array if shape else array.item()


def _variables(argument: Any) -> NDArray[Any]:
    """Make new nodes for an argument, so that no other use of the same Value is counted."""
    if isinstance(argument, Mapping):
        raise TypeError(
            "a derivative is taken by a number, a list or an array, not a dict. Pass its values "
            "as a list, or keep Values in it and write gradient(f, Params(d.values()))"
        )
    array = np.asarray(argument)
    if array.dtype != object and not tracing.is_tracing():
        return values(array)
    fresh = [ops.COPY(_as_value(x)) for x in array.ravel().tolist()]
    if tracing.is_tracing():
        return fresh[0].gather(fresh, array.shape) if fresh else array
    return np.array(fresh, dtype=object).reshape(array.shape)


def _holds_values(argument: Any) -> bool:
    if isinstance(argument, np.ndarray):
        return argument.dtype == object and any(map(_holds_values, argument.flat))
    if isinstance(argument, (list, tuple)):
        return any(map(_holds_values, argument))
    return isinstance(argument, Value) and not argument.stands_for_number


def _differentiate(
    call: Callable[[], Any], inputs: list[Value], given_values: bool, scalar: bool
) -> tuple[Any, NDArray[Any]]:
    """Return `call()` and its slopes, with one more axis than it has, along `inputs`."""
    again = given_values or nesting.depth > 0
    with nested(nesting.depth + 1, again):
        try:
            returned = call()
        except (TypeError, AttributeError) as error:
            if re.search(_NUMPY_LACKS_METHOD, str(error)):
                error.add_note(_MIXED_ARRAY)
            raise
    outputs = np.asarray(returned, dtype=object)
    if scalar and outputs.size != 1:
        raise ValueError(
            f"a gradient needs a function with one result, and this one returned shape "
            f"{outputs.shape}. Sum the results, or use jacobian"
        )
    if scalar:
        outputs = outputs.reshape(())
    roots = [x if isinstance(x, Value) else _constant_result(x) for x in outputs.flat]
    slopes = slopes_of(roots, inputs, symbolic=again or tracing.is_tracing())
    if again or tracing.is_tracing():
        finish = _as_value if again else floats
        roots, slopes = list(map(finish, roots)), [list(map(finish, row)) for row in slopes]
    else:
        roots = list(map(floats, roots))
    return _shaped(roots, outputs.shape), np.array(slopes).reshape(*outputs.shape, len(inputs))


def _constant_result(x: Any) -> float:
    try:
        return float(floats(x))
    except TypeError:
        raise TypeError(f"the function must return numbers or Values, not {x!r}") from None


def _as_value(x: Any) -> Any:
    return x if _holds_values(x) else Value(x)


def _by_arguments(
    f: Callable[..., Any], arguments: Sequence[Any], scalar: bool, rest: Iterable[Any] = ()
) -> tuple[Any, list[Any]]:
    """Return `f(*arguments)` and its derivative by each. `rest` is what else `f` was given."""
    arrays = [_variables(argument) for argument in arguments]
    out, slopes = _differentiate(
        lambda: f(*[array if array.ndim else array.item() for array in arrays]),
        [x for array in arrays for x in array.flat],
        any(map(_holds_values, [*arguments, *rest])),
        scalar,
    )
    parts = np.split(slopes, np.cumsum([array.size for array in arrays])[:-1], axis=-1)
    return out, [
        _shaped(part, slopes.shape[:-1] + array.shape)
        for part, array in zip(parts, arrays, strict=True)
    ]


def gradient(f: Callable[..., Any], *arguments: Any) -> Any:
    """Return the gradient of `f` at `arguments`: a tuple with one entry for each.

    Given `Params`, call `f` with no arguments and return `Gradients`. No `.grad` is touched.

    >>> gradient(lambda x, y: x**2 + y**2, 2, 2)
    (4.0, 4.0)
    """
    if not arguments:
        raise TypeError("gradient needs the point to differentiate at, or Params([...])")
    if len(arguments) == 1 and isinstance(arguments[0], Params):
        if tracing.is_given_values():
            raise tracing.refusal(_HIDDEN_PATHS)
        leaves = arguments[0].leaves()
        _, slopes = _differentiate(f, leaves, given_values=False, scalar=True)
        return Gradients(dict(zip(leaves, slopes.tolist(), strict=True)))
    return tuple(_by_arguments(f, arguments, scalar=True)[1])


def _by_first(f: Callable[..., Any], scalar: bool, with_value: bool) -> Callable[..., Any]:
    if not callable(f):
        raise TypeError(f"expected a function to differentiate, not a {type(f).__name__}")

    @wraps(f, updated=())
    def derivative(x: Any, /, *rest: Any, **keywords: Any) -> Any:
        others = [*rest, *keywords.values()]
        out, (slope,) = _by_arguments(lambda x: f(x, *rest, **keywords), [x], scalar, others)
        return (out, slope) if with_value else slope

    return derivative


def value_and_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gives `f` and its gradient by its first argument."""
    return _by_first(f, scalar=True, with_value=True)


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gives the gradient of `f` by its first argument."""
    return _by_first(f, scalar=True, with_value=False)


def jacobian(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gives a row of slopes, by the first argument, for each output."""
    return _by_first(f, scalar=False, with_value=False)


def hessian(f: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that gives the second derivatives of `f` by its first argument."""
    return jacobian(grad(f))
