"""Value: a number that remembers how it was made."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from engine import ops, pickling, tracing
from engine.arithmetic import Arithmetic, infix
from engine.backward import NO_GRADIENT, backward
from engine.habits import Habits
from engine.op import NUMBERS, Op, Operand
from engine.tracing import recorder, recorders
from engine.unordered import refuse_if_numpy_asks

births = count()
_new = object.__new__


def _operator(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make one of `+ - * / **`: `Value.apply` written out, as these are most nodes."""
    forward, general = op.forward, infix(op, flipped)

    def method(left: Any, right: Any) -> Any:
        if recorders:
            return general(left, right)
        if not isinstance(right, Value):
            if not isinstance(right, NUMBERS):
                return NotImplemented
            data, right = float(right), _new(Constant)
            right._data, right._grad = data, NO_GRADIENT
        if flipped:
            left, right = right, left
        x, y = left._data, right._data
        node = _new(Value)
        node._data = out = forward(x, y)
        node._grad = NO_GRADIENT
        node.op = op
        node._parents = (left, right)
        node._saved = (out, x, y)
        node._born = next(births)
        return node

    return method


def _comparison(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make one of `< <= > >= == !=`, which give a bool and no node."""
    general, orders = infix(op, flipped), op in (ops.LESS, ops.AT_MOST)

    def method(self: Value, other: Any) -> Any:
        if recorder() or not isinstance(other, (Value, *NUMBERS)):
            return general(self, other)
        x, y = self._data, other._data if isinstance(other, Value) else float(other)
        if orders and (x != x or y != y):
            refuse_if_numpy_asks()
        return bool(op.forward(y, x) if flipped else op.forward(x, y))

    return method


class Value(Arithmetic, Habits):
    """A float, its gradient, and the op and parents that made it.

    >>> x = Value(7.0, label="x")
    >>> y = (x + 2) * 6 / 2
    >>> y.backward()
    >>> y.data, x.grad
    (27.0, 3.0)
    """

    __slots__ = (  # noqa: RUF023
        "_data", "_grad", "_label", "op", "_parents", "_saved", "_born", "_store", "_index",
        "__dict__",
    )  # fmt: skip

    _data: float
    _grad: float
    _label: str
    op: Op | None  # None for a leaf
    _parents: tuple[Value, ...]
    _saved: tuple[float, ...]  # the result and inputs as they were: `data` may be assigned later
    _born: int
    _store: Any  # where a leaf's numbers live once it has moved into a buffer
    _index: int

    def __init__(self, data: Any, _children: Any = "", _op: str = "", label: str = "") -> None:
        """Make a leaf: `Value(data)` or `Value(data, label)`. `Habits` explains the rest."""
        self._grad = NO_GRADIENT
        self._label = label or _children
        self.op = None
        self._parents = ()
        self._born = next(births)
        if type(data) is float and type(_children) is str:
            self._data = data
        elif isinstance(_children, str):
            self._data = number(data)
        else:
            self._made_by_hand(lambda: number(data), _children, _op, label)

    @property
    def data(self) -> float:
        """The number."""
        return tracer.number(self) if recorders and (tracer := recorder()) else self._data

    @data.setter
    def data(self, x: float) -> None:
        if recorders and recorder():
            raise tracing.refusal(tracing.WRITES)
        self._data = x if type(x) is float else number(x)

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
        self._grad = x if type(x) is float else number(x)

    @property
    def parents(self) -> tuple[Value, ...]:
        """The inputs of this node's op, in order: `x * x` has two."""
        return self._parents

    @property
    def label(self) -> str:
        """A name for pictures and messages."""
        return getattr(self, "_label", "")

    @label.setter
    def label(self, text: str) -> None:
        self._label = text

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Make the node for `op` of `inputs`."""
        if recorders and (tracer := recorder()):
            return tracer.apply(op, inputs)
        parents, data = [], []
        for x in inputs:
            parent = x if isinstance(x, Value) else constant(x)
            parents.append(parent)
            data.append(parent._data)
        return result(op, tuple(parents), (op.forward(*data), *data))

    def backward(self) -> None:
        """Compute the slope of this value with respect to everything that it was made from."""
        if recorder():
            raise tracing.refusal(tracing.WRITES)
        backward(self)

    def detach(self) -> Value:
        """Return the same number as a Value through which no gradient flows."""
        return ops.DETACH(self) if recorder() else Value(self._data, self.label)

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, flipped=True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, flipped=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, flipped=True)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _operator(ops.DIV, flipped=True)
    _to_the_number = _operator(ops.POWER)
    __lt__, __gt__ = _comparison(ops.LESS), _comparison(ops.LESS, flipped=True)
    __le__, __ge__ = _comparison(ops.AT_MOST), _comparison(ops.AT_MOST, flipped=True)
    __eq__, __ne__ = _comparison(ops.EQUAL), _comparison(ops.UNEQUAL)
    __hash__ = object.__hash__

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int or type(exponent) is float:
            return self._to_the_number(float(exponent))
        return super().__pow__(exponent)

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
        raise TypeError(f"{tracing.users_line()} {problem}")

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = f", label={self.label!r}" if self.label else ""
        return f"Value(data={self._data!r}, grad={self._grad!r}{label})"

    def __reduce__(self) -> tuple[Any, ...]:
        slots = {"_data": self._data, "_label": self.label}
        if self.grad is not NO_GRADIENT:
            slots["_grad"] = self._grad
        if self.op is None:
            return (
                (constant if type(self) is Constant else type(self)),
                (0.0,),
                (vars(self) or None, slots),
            )
        recipe = (pickling.ancestors(self), self.op, self._parents, self._saved)
        return _unpickle, recipe, (vars(self) or None, slots)


class Constant(Value):
    """A plain number that took part in an op. It never changes."""

    __slots__ = ()
    op, _parents = None, ()
    data = property(lambda self: self._data)


def constant(x: Any) -> Value:
    """Make the leaf that stands for a plain number."""
    if recorders and isinstance(x, Operand) and (tracer := recorder()):
        return tracer.leaf(x)  # type: ignore[no-any-return]
    node = _new(Constant)
    node._data, node._grad = float(x), NO_GRADIENT
    return node


def result(op: Op, parents: tuple[Value, ...], saved: tuple[float, ...]) -> Value:
    """Make an interior node from `saved`, which is its result followed by its inputs."""
    node = _new(Value)
    node._data = saved[0]
    node._grad = NO_GRADIENT
    node.op = op
    node._parents = parents
    node._saved = saved
    node._born = next(births)
    return node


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
    if isinstance(x, Value):
        advice = ". Use its .data, or the Value itself"
    elif isinstance(x, (list, tuple, np.ndarray)):
        advice = ". values(...) makes an array of Values"
    raise TypeError(f"a Value holds one real number, not a {type(x).__name__}{advice}")


def _unpickle(ancestors: object, op: Op, parents: tuple[Value, ...], saved: Any) -> Value:
    return result(op, parents, saved)
