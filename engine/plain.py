"""The ways between a Value and plain numbers. No gradient follows them, so a trace must know."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from engine import ops, tracing
from engine.arithmetic import Arithmetic, infix
from engine.op import NUMBERS, Op, Operand
from engine.tracing import recorder, recorders
from engine.unordered import refuse_if_numpy_asks, refuse_if_numpy_cleans


def number(x: Any) -> float:
    """Return `x` as a float, if it is a real number."""
    if isinstance(x, Operand):
        if recorder():
            raise tracing.refusal("makes a Value of a traced number. Write constant(x), or use x.")
    elif isinstance(x, NUMBERS):
        return float(x)
    elif type(x) is np.ndarray and x.ndim == 0:
        return number(x.item())
    advice = ""
    if isinstance(x, Plain):
        advice = ". Use its .data, or the Value itself"
    elif isinstance(x, (list, tuple, np.ndarray)):
        advice = ". values(...) makes an array of Values"
    raise TypeError(f"a Value holds one real number, not a {type(x).__name__}{advice}")


def _comparison(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make one of `< <= > >= == !=`, which give a bool and no node."""
    general, orders = infix(op, flipped), op in (ops.LESS, ops.AT_MOST)

    def method(self: Plain, other: Any) -> Any:
        if recorder() or not isinstance(other, (Plain, *NUMBERS)):
            return general(self, other)
        x, y = self._data, other._data if isinstance(other, Plain) else float(other)
        if orders and (x != x or y != y):
            refuse_if_numpy_asks()
        return bool(op.forward(y, x) if flipped else op.forward(x, y))

    return method


class Plain(Arithmetic):
    """A Value's `data` and `grad`, its comparisons and its conversions."""

    __slots__ = ()
    _data: float
    _grad: float

    @property
    def data(self) -> float:
        """The number."""
        return tracer.number(self) if recorders and (tracer := recorder()) else self._data

    @data.setter
    def data(self, x: float) -> None:
        if recorders and recorder():
            raise tracing.refusal(tracing.WRITES)
        self._data = x if type(x) is float else number(x)  # type: ignore[misc]

    @property
    def grad(self) -> float:
        """The slope of the last `backward()`. Leaves add theirs up."""
        if recorders and recorder():
            raise tracing.refusal(tracing.READS)
        return self._grad

    @grad.setter
    def grad(self, x: float) -> None:
        if recorders and recorder():
            raise tracing.refusal(tracing.WRITES)
        self._grad = x if type(x) is float else 0.0 if x is None else number(x)  # type: ignore[misc]

    __lt__, __gt__ = _comparison(ops.LESS), _comparison(ops.LESS, flipped=True)
    __le__, __ge__ = _comparison(ops.AT_MOST), _comparison(ops.AT_MOST, flipped=True)
    __eq__, __ne__ = _comparison(ops.EQUAL), _comparison(ops.UNEQUAL)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self.data)

    def __floor__(self) -> int:
        return math.floor(self.data)

    def __ceil__(self) -> int:
        return math.ceil(self.data)

    def __round__(self, digits: Any = None) -> Any:
        return round(self.data, digits)

    def __float__(self) -> float:
        problem = (
            "turns a Value into a float, which would drop its gradient. Write v.exp() or np.exp(v) "
            "instead of math.exp(v), and store Values in np.zeros(n, dtype=object). Or wrap the "
            "function in jit, where these keep their gradient. Read v.data to get just the number."
        )
        if recorder():
            raise tracing.refusal(
                "passes a Value to code that jit cannot follow, and that wants a float. Use "
                "NumPy's function of that name, or read v.data to get just the number."
            )
        raise TypeError(f"{tracing.users_line()} {problem}{tracing.library_call()}")

    def __int__(self) -> int:
        raise TypeError(  # NumPy asks for this too, to store a Value in an array of integers
            f"{tracing.users_line()} turns a Value into an integer, which would drop its gradient. "
            "For an index write int(v.data), and store Values in np.zeros(n, dtype=object)."
        )

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    @property
    def __array_interface__(self) -> Any:
        """NumPy looks for this on each item of a list, which is all that we see of some calls."""
        if not math.isfinite(self._data):
            refuse_if_numpy_cleans()
        raise AttributeError("__array_interface__")
