"""What an op is: one record that says how to compute a result and how to pass its gradient back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from typing import Any, ClassVar

import numpy as np

NUMBERS = (float, int, np.bool_, Real)
BUILT_IN: dict[str, Op] = {}


class Operand:
    """Something other than a number that ops apply to: a Value, a name in a formula, a loop."""

    __slots__ = ()

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Return `op` of `inputs`, one of which is `self`."""
        raise NotImplementedError


class Arrays:
    """The way from scalars to `engine.arrays`, which builds on them and fills this in."""

    each: ClassVar[Callable[..., Any]]  # an op, element by element
    ufunc: ClassVar[Callable[..., Any]]
    function: ClassVar[Callable[..., Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A function of scalars together with its derivative.

    `rule(g, out, *inputs)` turns the result's gradient `g` into a contribution for each input, or
    None for an input that never gets one. Rules use only the engine's arithmetic, so one rule
    serves floats, Values, formulas and compiled loops.

    `gate(*inputs)` belongs to ops that choose. It says which inputs were chosen. The others get
    nothing, which differs from getting zero: zero times an infinite slope would be NaN.

    `native` names the C library's function for doubles. The compiler calls that, and where it
    knows an op in no other way, it runs `forward`, which must then be written with other ops.
    """

    name: str
    symbol: str
    forward: Callable[..., Any]
    rule: Callable[..., Sequence[Any]]
    gate: Callable[..., Sequence[Any]] | None = None
    native: str | None = None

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
                    return Arrays.each(self, inputs)
            if operand is None:
                return self.forward(*map(float, inputs))
            return operand.apply(self, inputs)
        except TypeError:
            if accepts(self.rule, 2 + len(inputs)):
                raise
            names = ", ".join(list(signature(self.rule).parameters)[2:])
            raise TypeError(f"the inputs of {self} are ({names}): got {len(inputs)}") from None

    def contributions(self, g: Any, out: Any, *inputs: Any) -> Sequence[Any]:
        """Run the rule, with IEEE's inf and NaN where Python's floats would raise."""
        return ieee(self.rule, g, out, *inputs)  # type: ignore[no-any-return]

    def shares(self, g: Any, out: Any, *inputs: Any) -> Sequence[Any]:
        """Return the contributions, with None for each input that the gate did not choose."""
        shares = self.contributions(g, out, *inputs)
        if self.gate is None:
            return shares
        return [x if chosen else None for x, chosen in zip(shares, self.gate(*inputs), strict=True)]

    def send(self, node: Any, g: Any) -> tuple[Sequence[Any], Sequence[Any]]:
        """Give one of this op's nodes its gradient, and return its parents and their shares."""
        node._grad = g
        return node._parents, self.shares(g, *node._saved)

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: Any) -> Any:
        if BUILT_IN.get(self.name) is self:
            return _built_in, (self.name,)
        return object.__reduce_ex__(self, protocol)


def _built_in(name: str) -> Op:
    return BUILT_IN[name]


def accepts(function: Callable[..., Any], count: int, keywords: Iterable[str] = ()) -> bool:
    """Say whether `function` can be called with `count` arguments, and some by name."""
    try:
        signature(function).bind(*range(count), **dict.fromkeys(keywords))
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
