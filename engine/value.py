"""Value: a number that remembers how it was made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from threading import get_ident
from typing import Any

import numpy as np

from engine import ops, pickling, tracing
from engine.arithmetic import Arithmetic, infix
from engine.backward import NO_GRADIENT, Closure, backward, closure, pair_closure
from engine.op import BUILT_IN, NUMBERS, Op
from engine.tracing import recorders

births = count()
comparisons = [0]  # lets a Watch tell lists of equal Values from lists of the same Values
_new = object.__new__
_PAIRS = (ops.ADD, ops.SUB, ops.MUL, ops.DIV)
_CLOSURES = {op: (pair_closure if op in _PAIRS else closure)(op) for op in BUILT_IN.values()}


def number(x: Any) -> float:
    """Return `x` as a float, if it is a real number."""
    if isinstance(x, NUMBERS):
        return float(x)
    if isinstance(x, np.ndarray) and x.ndim == 0:
        return number(x.item())
    advice = ""
    if isinstance(x, Value):
        advice = ". Use its .data, or the Value itself"
    elif isinstance(x, (list, tuple, np.ndarray)):
        advice = ". values(...) makes an array of Values"
    raise TypeError(f"a Value holds one real number, not a {type(x).__name__}{advice}")


def _field(slot: str, doc: str) -> Any:
    """Make `data` or `grad`: a float that stays a float, and that a trace may not touch."""

    def read(self: Value) -> Any:
        if recorders and get_ident() in recorders:
            raise tracing.refusal(tracing.READS)
        return getattr(self, slot)

    def write(self: Value, x: Any) -> None:
        if recorders and get_ident() in recorders:
            raise tracing.refusal(tracing.WRITES)
        setattr(self, slot, x if type(x) is float else number(x))

    return property(read, write, doc=doc)


def _operator(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make one of `+ - * /`: `Value.apply` written out for two inputs, as they are most nodes."""
    forward, send_back, general = op.forward, _CLOSURES[op], infix(op, flipped)

    def method(left: Any, right: Any) -> Any:
        if recorders:
            return general(left, right)
        if not isinstance(right, Value):
            if not isinstance(right, NUMBERS):
                return NotImplemented
            right = constant(right)
        if flipped:
            left, right = right, left
        x, y = left._data, right._data
        node = _new(Value)
        node._data = out = forward(x, y)
        node._grad = NO_GRADIENT
        node.op = op
        node._parents = (left, right)
        node._saved = (out, x, y)
        node._backward = send_back
        node._born = next(births)
        return node

    return method


def _comparison(op: Op, flipped: bool = False) -> Callable[[Any, Any], Any]:
    general = infix(op, flipped)

    def method(self: Value, other: Any) -> Any:
        comparisons[0] += 1
        if tracing.is_tracing() or not isinstance(other, (Value, *NUMBERS)):
            return general(self, other)
        x, y = self._data, other._data if isinstance(other, Value) else float(other)
        return bool(op.forward(y, x) if flipped else op.forward(x, y))

    return method


class Value(Arithmetic):
    """A float, its gradient, and the op and parents that made it.

    >>> x = Value(7.0, label="x")
    >>> y = (x + 2) * 6 / 2
    >>> y.backward()
    >>> y.data, x.grad
    (27.0, 3.0)
    """

    __slots__ = (  # noqa: RUF023
        "_data", "_grad", "_label", "op", "_parents", "_backward", "_born", "_saved",
        "_store", "_index",
    )  # fmt: skip

    stands_for_number = False  # true of a traced value where the eager run has a plain number
    op: Op | None  # None for a leaf
    _data: float
    _grad: float
    _label: str
    _parents: tuple[Value, ...]
    _backward: Closure
    _born: int
    _saved: tuple[float, ...]  # the result and inputs as they were: `data` may be assigned later
    _store: Any  # where a leaf's numbers live once it has moved into a buffer
    _index: int

    def __init__(self, data: Any, label: str = "") -> None:
        if not isinstance(label, str):
            raise TypeError(
                f"a label is a string, not a {type(label).__name__}. Value(data, parents) makes "
                "no new op: primitive(name, forward, rule) does."
            )
        if type(data) is not float:
            if recorders and getattr(data, "stands_for_number", False):
                data.become(self)
                return
            data = number(data)
        self._data = data
        self._grad = NO_GRADIENT
        self._label = label
        self.op = None
        self._parents = ()
        self._born = next(births)

    data: float = _field("_data", "The number.")
    grad: float = _field("_grad", "The slope of the last `backward()`; leaves add theirs up.")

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
        if recorders and (record := recorders.get(get_ident())):
            return record(op, inputs)
        parents, data = [], []
        for x in inputs:
            parent = x if isinstance(x, Value) else constant(x)
            parents.append(parent)
            data.append(parent._data)
        return result(op, tuple(parents), (op.forward(*data), *data))

    def backward(self) -> None:
        """Compute the slope of this value with respect to everything that it was made from."""
        if recorders and get_ident() in recorders:
            raise tracing.refusal(tracing.WRITES)
        backward(self)

    def detach(self) -> Value:
        """Return the same number as a Value through which no gradient flows."""
        return ops.DETACH(self) if tracing.is_tracing() else Value(self._data, self.label)

    __add__, __radd__ = _operator(ops.ADD), _operator(ops.ADD, flipped=True)
    __sub__, __rsub__ = _operator(ops.SUB), _operator(ops.SUB, flipped=True)
    __mul__, __rmul__ = _operator(ops.MUL), _operator(ops.MUL, flipped=True)
    __truediv__, __rtruediv__ = _operator(ops.DIV), _operator(ops.DIV, flipped=True)
    __lt__, __gt__ = _comparison(ops.LESS), _comparison(ops.LESS, flipped=True)
    __le__, __ge__ = _comparison(ops.AT_MOST), _comparison(ops.AT_MOST, flipped=True)
    __eq__, __ne__ = _comparison(ops.EQUAL), _comparison(ops.UNEQUAL)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if tracing.is_tracing():
            raise tracing.refusal(tracing.BRANCHES)
        return self._data != 0

    def __float__(self) -> float:
        problem = (
            "turns a Value into a float, which would drop its gradient. Write v.exp() instead of "
            "math.exp(v), so x.exp() for a Value x, and keep Values in arrays of dtype=object. "
            "Read v.data to get just the number."
        )
        if tracing.is_tracing():
            raise tracing.refusal(problem)
        raise TypeError(f"{tracing.users_line()} {problem}")

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = f", label={self.label!r}" if self.label else ""
        return f"Value(data={self._data!r}, grad={self._grad!r}{label})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_data": self.data, "_label": self.label}
        if self._grad is not NO_GRADIENT:
            state["_grad"] = self._grad
        if self.op is None:
            return type(self), (0.0,), (None, state)
        recipe = (pickling.ancestors(self), self.op, self._parents, self._saved)
        return _unpickle, recipe, (None, state)


class Constant(Value):
    """A plain number that took part in an op. It never changes."""

    __slots__ = ()
    data = property(lambda self: self._data)


def constant(x: Any) -> Value:
    """Make the leaf that stands for a plain number."""
    node = _new(Constant)
    node._data = float(x)
    node._grad = NO_GRADIENT
    node.op = None
    node._parents = ()
    return node


def result(op: Op, parents: tuple[Value, ...], saved: tuple[float, ...]) -> Value:
    """Make an interior node from `saved`, which is its result followed by its inputs."""
    node = _new(Value)
    node._data = saved[0]
    node._grad = NO_GRADIENT
    node.op = op
    node._parents = parents
    node._saved = saved
    node._backward = _CLOSURES.get(op) or closure(op)
    node._born = next(births)
    return node


def _unpickle(ancestors: object, op: Op, parents: tuple[Value, ...], saved: Any) -> Value:
    return result(op, parents, saved)
