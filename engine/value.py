"""Value: a number that remembers how it was made.

While `jit` traces a function, `recorder()` makes the nodes instead. Otherwise it is None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from engine import ops, pickling
from engine.arithmetic import infix
from engine.backward import NO_GRADIENT, backward
from engine.habits import Habits
from engine.op import NUMBERS, Op, Operand
from engine.plain import Plain, number
from engine.tracing import never_traced, recorder, recorders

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


class Value(Plain, Habits):
    """A float, its gradient, and the op and parents that made it.

    >>> x = Value(7.0, label="x")
    >>> y = (x + 2) * 6 / 2
    >>> y.backward()
    >>> y.data, x.grad
    (27.0, 3.0)
    """

    __slots__ = (  # noqa: RUF023
        "_data", "_grad", "_label", "op", "_parents", "_saved", "_born", "_index", "__dict__",
    )  # fmt: skip

    _data: float  # `Plain` shows these two as `data` and `grad`
    _grad: float
    _label: str
    op: Op | None  # None for a leaf
    _parents: tuple[Value, ...]
    _saved: tuple[float, ...]  # the result and inputs as they were: `data` may be assigned later
    _born: int
    _store: Any  # these two say where a leaf's numbers live, once they have moved into a buffer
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

    @never_traced
    def backward(self) -> None:
        """Compute the slope of this value with respect to everything that it was made from."""
        backward(self)

    def detach(self) -> Value:
        """Return the same number as a Value through which no gradient flows."""
        if recorder():
            return ops.DETACH(self)  # type: ignore[no-any-return]
        node = result(ops.DETACH, (constant(self._data),), (self._data, self._data))
        node._label = self.label  # it is no leaf, or a module that keeps it would train it
        return node

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, flipped=True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, flipped=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, flipped=True)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _operator(ops.DIV, flipped=True)
    _to_the_number = _operator(ops.POWER)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int or type(exponent) is float:
            return self._to_the_number(float(exponent))
        return super().__pow__(exponent)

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


def _unpickle(ancestors: object, op: Op, parents: tuple[Value, ...], saved: Any) -> Value:
    return result(op, parents, saved)
