"""The functions that take whole sequences, and `primitive`, which adds an op."""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from engine import ops, tracing
from engine.op import Op, Operand, accepts, ieee, tighten
from engine.value import Value, number


def _listed(xs: Iterable[Any], name: str) -> list[Any]:
    if isinstance(xs, list):
        return xs
    if isinstance(xs, np.ndarray):
        if xs.ndim != 1:
            raise ValueError(f"{name} takes a flat sequence, not an array of shape {xs.shape}")
        return list(xs.tolist())
    return list(xs)


def dot(xs: Iterable[Any], ys: Iterable[Any]) -> Any:
    """Return the sum of the products of two equally long sequences, as a single node."""
    left, right = _listed(xs, "dot"), _listed(ys, "dot")
    if len(left) != len(right):
        raise ValueError(f"dot needs equal lengths, not {len(left)} and {len(right)}")
    both = [*left, *right]
    if both and all(map(isinstance, both, repeat(Value))):
        return both[0].apply(ops.DOT, both)  # the usual case, with no loop in Python
    return ops.DOT(*both) if both else 0.0


def logsumexp(xs: Iterable[Any]) -> Any:
    """Return log(sum(exp(x))) without overflow."""
    terms = _listed(xs, "logsumexp")
    return ops.LOGSUMEXP(*terms) if terms else -np.inf


def softmax(xs: Iterable[Any]) -> list[Any]:
    """Return each exp(x) as a share of their sum, without overflow."""
    terms = _listed(xs, "softmax")
    return ops.probabilities(terms) if terms else []


def take(table: Any, index: Any) -> Any:
    """Return the element or row `table[index]`, for an index from 0 up that may be traced."""
    if isinstance(index, (list, tuple, np.ndarray)) and np.ndim(index):
        return tighten(np.array([take(table, i) for i in index], dtype=object))
    if isinstance(index, Value) and not tracing.is_tracing():
        index = index.data
    if not isinstance(index, Operand):
        return table[ops.position(number(index), len(table))]
    if len(table) == 0:
        raise IndexError("take cannot pick from an empty table")
    first = table[0]
    if not isinstance(first, (list, tuple, np.ndarray)):
        return ops.TAKE(index, *table)
    if any(len(row) != len(first) for row in table):
        raise ValueError("take needs rows of one length when its index is traced")
    row = [take(column, index) for column in zip(*table, strict=True)]
    if isinstance(first, np.ndarray):
        return np.array(row, dtype=object)
    return tuple(row) if isinstance(first, tuple) else row


def floats(x: Any) -> Any:
    """Return the plain number in a Value, or a float array for a list or array of Values.

    Unlike `.data` it may be traced, so a compiled function can return numbers.
    """
    if isinstance(x, Value):
        return ops.DETACH(x).as_number() if tracing.is_tracing() else x.data
    if isinstance(x, Operand):  # in a primitive's rule that is being compiled
        return ops.DETACH(x)
    if isinstance(x, (list, tuple, np.ndarray)):
        with np.errstate(all="ignore"):
            return tighten(np.frompyfunc(floats, 1, 1)(np.asanyarray(x, dtype=object)))
    return number(x)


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

    >>> cube = primitive("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)
    >>> cube(Value(2.0)).data
    8.0
    """
    if not (isinstance(name, str) and callable(forward) and callable(rule)):
        raise TypeError("primitive takes a name, a forward function and a rule, in that order")
    return Op(name, name, _Forward(forward), _Rule(name, rule))
