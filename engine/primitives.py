"""`primitive`: an op of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

from engine.op import Op, Operand, accepts, ieee
from engine.plain import number


class _Forward:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *inputs: Any) -> Any:
        out = ieee(self.function, *inputs)
        return out if any(isinstance(x, Operand) for x in inputs) else number(out)


class _Rule:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function

    def __call__(self, g: Any, out: Any, *inputs: Any) -> Sequence[Any]:
        try:
            shares: Sequence[Any] = ieee(self.function, g, out, *inputs)
        except TypeError:
            if accepts(self.function, 2 + len(inputs)):
                raise
            raise TypeError(
                f"the rule of {self.name} must take {2 + len(inputs)} arguments: the result's "
                "gradient, the result, and each input, as in `lambda g, out, x: ...`"
            ) from None
        if shares is None:
            raise ValueError(
                f"the rule of {self.name} returned nothing. To send no gradient, return (None,)"
            )
        if not isinstance(shares, (tuple, list)):
            shares = (shares,)
        if len(shares) != len(inputs):
            raise ValueError(
                f"the rule of {self.name} must return one contribution for each of its "
                f"{len(inputs)} inputs, not {len(shares)}"
            )
        if any(isinstance(x, Operand) for x in (g, out, *inputs)):
            return shares
        return [None if share is None else number(share) for share in shares]


def primitive(name: str, forward: Callable[..., Any], rule: Callable[..., Any]) -> Op:
    """Add an op. `rule(g, out, *inputs)` returns each input's share of the gradient `g`.

    >>> from engine import Value
    >>> cube = primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    >>> cube(Value(2.0)).data
    8.0
    """
    if not (isinstance(name, str) and callable(forward) and callable(rule)):
        raise TypeError("primitive takes a name, a forward function and a rule, in that order")
    return Op(name, name, _Forward(forward), _Rule(name, rule))
