"""The table from NumPy's and SciPy's functions to ours. The modules beside it fill it in."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter, index
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from engine import tracing

F = TypeVar("F", bound=Callable[..., Any])

UFUNCS: dict[str, Callable[..., Any]] = {}  # by name, so that SciPy need not be imported
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
NAMES: list[str] = []  # of FUNCTIONS, below `np`


def implements(*names: str) -> Callable[[F], F]:
    """Enter a function for some of NumPy's, where this release of NumPy has them."""

    def enter(function: F) -> F:
        for name in names:
            NAMES.append(name)
            with suppress(AttributeError):
                FUNCTIONS[attrgetter(name)(np)] = function
        return function

    return enter


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Return the axes that an `axis` argument means, counted from 0."""
    if axis is None:
        return tuple(range(ndim))
    return tuple(normalize_axis_tuple(whole_numbers(axis), ndim))


def whole_numbers(x: Any) -> tuple[int, ...]:
    """Return one integer or several, such as a shape, as a tuple."""
    several = isinstance(x, (list, tuple, range)) or getattr(x, "ndim", 0) > 0
    return tuple(map(index, x if several else [x]))


def unsupported(what: str, advice: str = "") -> TypeError:
    """Make the error for a function, or a use of one, that is not in the table."""
    advice = advice or "docs/arrays.md lists the functions that work."
    if tracing.is_tracing():
        return tracing.refusal(f"calls {what}, which jit cannot compile. {advice}")
    return TypeError(
        f"{what} does not take Values. {advice} If no gradient is needed, pass it floats(x)."
    )
