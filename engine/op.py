"""What an op is: one record that says how to compute a result and how to pass its gradient back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np

NUMBERS = (float, int, np.bool_, Real)
BUILT_IN: dict[str, Op] = {}


class Operand:
    """Something other than a number that ops apply to: a Value, a name in a formula, a loop."""

    __slots__ = ()

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Return `op` of `inputs`, one of which is `self`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A function of scalars together with its derivative.

    `rule(g, out, *inputs)` turns the result's gradient `g` into a contribution for each input, or
    None for an input that never gets one. Rules use only the engine's arithmetic, so one rule
    serves floats, Values, formulas and compiled loops.

    `gate(*inputs)` belongs to ops that choose. It says which inputs were chosen. The others get
    nothing, which differs from getting zero: zero times an infinite slope would be NaN.
    """

    name: str
    symbol: str
    forward: Callable[..., Any]
    rule: Callable[..., Sequence[Any]]
    gate: Callable[..., Sequence[Any]] | None = None

    def __call__(self, *inputs: Any) -> Any:
        """Apply the op to numbers, to operands, or element by element to arrays of either."""
        try:
            for x in inputs:
                if type(x) is not float:
                    break
            else:
                return self.forward(*inputs)
            operand = None
            for x in inputs:
                if isinstance(x, Operand):
                    operand = x
                elif not isinstance(x, NUMBERS):
                    return self._each(inputs)
            if operand is None:
                return self.forward(*map(float, inputs))
            return operand.apply(self, inputs)
        except TypeError:
            if accepts(self.rule, 2 + len(inputs)):
                raise
            names = ", ".join(list(signature(self.rule).parameters)[2:])
            raise TypeError(f"the inputs of {self} are ({names}): got {len(inputs)}") from None

    def _each(self, inputs: Sequence[Any]) -> Any:
        arrays = [np.asanyarray(x) for x in inputs]
        for x, array in zip(inputs, arrays, strict=True):
            alone = array.dtype == object and array.ndim == 0 and array.item() is x
            if array.dtype.kind not in "biufO" or (alone and not isinstance(x, Operand)):
                raise TypeError(f"{self.name} takes numbers, Values or arrays of them, not {x!r}")
        with np.errstate(all="ignore"):
            return tighten(np.frompyfunc(self, len(arrays), 1)(*arrays))

    def contributions(self, g: Any, out: Any, *inputs: Any) -> Sequence[Any]:
        """Run the rule, with IEEE's inf and NaN where Python's floats would raise."""
        return ieee(self.rule, g, out, *inputs)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: Any) -> Any:
        if BUILT_IN.get(self.name) is self:
            return _built_in, (self.name,)
        return object.__reduce_ex__(self, protocol)


def _built_in(name: str) -> Op:
    return BUILT_IN[name]


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Say whether `function` can be called with `count` arguments."""
    try:
        signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def ieee(function: Callable[..., Any], *inputs: Any) -> Any:
    """Call `function`; if Python's floats raise or turn complex, call it again on NumPy's."""
    try:
        result = function(*inputs)
        if complex not in map(type, result if isinstance(result, (tuple, list)) else [result]):
            return result
    except ArithmeticError:
        pass
    with np.errstate(all="ignore"):
        result = function(*(np.float64(x) if type(x) is float else x for x in inputs))
    if isinstance(result, (tuple, list)):
        return [float(x) if isinstance(x, np.floating) else x for x in result]
    return result


def tighten(array: Any) -> Any:
    """Turn an object array that holds only numbers into a float array."""
    if isinstance(array, np.ndarray) and not any(isinstance(x, Operand) for x in array.flat):
        return np.asarray(array, dtype=float)
    return array
