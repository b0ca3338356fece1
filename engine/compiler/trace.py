"""Runs a function on stand-ins for its arguments, and records every op that it applies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from engine import ops, tracing
from engine.arithmetic import infix
from engine.op import BUILT_IN, Op
from engine.tracing import TraceError
from engine.value import Value, births, constant

NODE_LIMIT = 10_000_000

ESCAPED = (
    "uses a value that was stored away while jit traced a function. It was a stand-in and holds no "
    "number. Return the value from that function instead."
)
_INDEXES = (
    "uses a traced value as an index or a count, so the compiled code would keep this call's "
    "number for ever. Write take(table, i) instead of table[i], and keep counts out of the "
    "arguments: use len(x), or a variable outside the function."
)
_ROUNDS = (
    "rounds or divides a traced value as a whole number, which the engine has no op for. "
    "Compute that outside the function and pass it as an argument."
)


class Traced(Value):
    """A stand-in for a Value: a node with an op and parents, and no number."""

    __slots__ = ()

    def _refuse(self, problem: str) -> NoReturn:
        raise tracing.refusal(problem if tracing.is_tracing() else ESCAPED)

    @property
    def _data(self) -> float:  # type: ignore[override]
        self._refuse(tracing.READS)

    _grad = _data

    def __index__(self) -> int:
        self._refuse(_INDEXES)

    def _round(self, *_: Any) -> NoReturn:
        self._refuse(_ROUNDS)

    __round__ = __floor__ = __ceil__ = __trunc__ = _round
    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _round

    def __repr__(self) -> str:
        return f"Traced({self.op or 'argument'})"

    def __reduce__(self) -> NoReturn:
        self._refuse(tracing.READS)

    def __copy__(self, *_: Any) -> Traced:
        return self

    __deepcopy__ = __copy__

    def as_number(self) -> Traced:
        """Mark this new node as one that the eager run would have as a plain float."""
        self.__class__ = TracedNumber
        return self

    @staticmethod
    def gather(nodes: Sequence[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Arrange nodes as an array whose comparisons can be traced."""
        return np.fromiter(nodes, object, len(nodes)).reshape(shape).view(TracedArray)


class TracedNumber(Traced):
    """A stand-in for a plain number."""

    __slots__ = ()
    stands_for_number = True

    def become(self, value: Value) -> None:
        """Finish `Value(self)`."""
        value.__class__ = Traced
        tape: Any = tracing.recorders[get_ident()]
        tape.add(value, ops.COPY, (self,))


class TracedCondition(TracedNumber):
    """A stand-in for a bool."""

    __slots__ = ()
    __and__ = __rand__ = infix(ops.AND)
    __or__ = __ror__ = infix(ops.OR)

    def __invert__(self) -> NoReturn:
        self._refuse("applies ~ to a condition, which Python turns into -1 or -2. Write c == 0.")


_ELEMENTWISE: dict[np.ufunc, Callable[..., Any]] = {
    np.less: ops.LESS,
    np.less_equal: ops.AT_MOST,
    np.greater: lambda x, y: ops.LESS(y, x),
    np.greater_equal: lambda x, y: ops.AT_MOST(y, x),
    np.equal: ops.EQUAL,
    np.not_equal: ops.UNEQUAL,
    np.logical_and: ops.AND,
    np.logical_or: ops.OR,
    np.logical_not: lambda x: ops.EQUAL(x, 0),
    np.invert: lambda x: ops.EQUAL(x, 0),
    np.maximum: ops.MAXIMUM,
    np.minimum: ops.MINIMUM,
    np.sign: ops.SIGN,
    np.arctan2: ops.ARCTAN2,
    np.hypot: ops.HYPOT,
    **{getattr(np, name): BUILT_IN[name] for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")},
}


class TracedArray(np.ndarray[Any, Any]):
    """An array of stand-ins. On a plain object array, NumPy would branch on each comparison."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def bare(x: Any) -> Any:
            return x.view(np.ndarray) if isinstance(x, TracedArray) else x

        if "out" in options:
            options["out"] = tuple(map(bare, options["out"]))
        if ufunc in _ELEMENTWISE:
            ufunc = np.frompyfunc(_ELEMENTWISE[ufunc], ufunc.nin, 1)
        result = getattr(ufunc, method)(*map(bare, inputs), **options)
        return result.view(TracedArray) if type(result) is np.ndarray else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return ops.WHERE(*args)
        if function is np.clip and len(args) == 3 and not any(x is None for x in args):
            return ops.MINIMUM(ops.MAXIMUM(args[0], args[1]), args[2])
        return super().__array_function__(function, types, args, options)


_CONDITIONS = {ops.LESS, ops.AT_MOST, ops.EQUAL, ops.UNEQUAL, ops.AND, ops.OR}
_RECORDED = set(BUILT_IN.values()) - {ops.LOGSUMEXP}


class Tape:
    """The nodes that one run of a function made, in the order that it made them."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.started = next(births)
        self.refused: TraceError | None = None
        self._size = 0
        self._wrapped: dict[Op, Op] = {}

    def reserve(self, count: int) -> None:
        """Refuse if `count` more nodes would be too many."""
        if self._size + count > NODE_LIMIT:
            raise tracing.refusal(
                f"takes the trace past its limit of {NODE_LIMIT:,} operations. Trace the work for "
                "one sample, and run it over all of them with .map or .mean."
            )

    def add(self, node: Any, op: Op | None, parents: tuple[Value, ...]) -> Any:
        """Fill in a new node and append it."""
        self._size += 1 + len(parents) // 8  # an input of a long dot costs far less than a node
        if self._size > NODE_LIMIT:
            self.reserve(0)
        node.op = op
        node._parents = parents
        node._born = next(births)
        self.nodes.append(node)
        return node

    def argument(self, is_value: bool) -> Any:
        """Make the stand-in for one number or Value that is passed in."""
        return self.add(object.__new__(Traced if is_value else TracedNumber), None, ())

    def __call__(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Record `op` of `inputs`."""
        if op not in _RECORDED:
            if op is ops.LOGSUMEXP:
                return op.forward(*inputs)
            op, inputs = self._opened(op, inputs)
        kind: type[Traced] = TracedNumber
        parents = []
        for x in inputs:
            if not isinstance(x, Value):
                x = constant(x)
            elif not x.stands_for_number:
                kind = Traced
            parents.append(x)
        node = object.__new__(TracedCondition if op in _CONDITIONS else kind)
        return self.add(node, op, tuple(parents))

    def _opened(self, op: Op, inputs: Sequence[Any]) -> tuple[Op, Sequence[Any]]:
        """Trace a primitive's forward function, and attach its own rule to the result."""
        try:
            out = op.forward(*inputs)
        except TypeError as error:
            raise tracing.refusal(
                f"uses the primitive {op.name!r}, which cannot be compiled because its forward "
                f"function is not made of the engine's ops: {error}"
            ) from error
        if op not in self._wrapped:
            self._wrapped[op] = Op(
                op.name,
                op.symbol,
                lambda out, *inputs: out,
                lambda g, out, _, *inputs: (None, *op.rule(g, out, *inputs)),
            )
        return self._wrapped[op], (out, *inputs)


@contextmanager
def recording() -> Iterator[Tape]:
    """Send every op that this thread applies to a new tape."""
    tape = Tape()
    try:
        tracing.recorders[get_ident()] = tape
        yield tape
    except (IndexError, ValueError):
        if tape.refused is None:  # otherwise NumPy has swapped our error for one of its own
            raise
    finally:
        tracing.recorders.pop(get_ident(), None)
        refused, tape.refused = tape.refused, None
    if refused is not None:  # the function caught it, and took a path that the eager run does not
        raise refused
