"""Runs a function on stand-ins for its arguments, and records every op that it applies."""

from __future__ import annotations

import dis
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import get_ident
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from engine import ops, tracing
from engine.arithmetic import infix
from engine.compiler.arrays import TracedArray, numpy_problem
from engine.compiler.passes.graph import Nonlinear
from engine.forking import in_child
from engine.functions import floats
from engine.op import BUILT_IN, Op
from engine.storage import Parameter
from engine.tracing import TraceError
from engine.value import Constant, Value, births, constant

NODE_LIMIT = 10_000_000
_POWERS = {bytes([dis.opmap["BINARY_OP"], k]) for k in (8, 21)}  # ** and **=
_ENGINE = f"{Path(tracing.__file__).parent}{os.sep}"
_switching = threading.Lock()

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
_LOOKS_UP = (
    "puts a traced number into a dict or set, or looks it up there, where it would never be "
    "found. Write take(table, i) instead of table[i] or table.get(i), or where(i == 2, a, b)."
)
_OTHER_THREAD = (
    "uses a Value that another thread computed while tracing, so the compiled code would keep "
    "this call's number for ever. Do the work in the function's own thread."
)


class Traced(Value):
    """A stand-in for a Value: a node with an op and parents, and no number."""

    __slots__ = ()

    def _refuse(self, problem: str) -> NoReturn:
        raise tracing.refusal(problem if tracing.is_tracing() else ESCAPED)

    @property
    def _data(self) -> float:
        self._refuse(tracing.READS)

    @_data.setter
    def _data(self, x: float) -> None:
        self._refuse(tracing.WRITES)

    _grad = _data

    def __index__(self) -> int:
        frame = sys._getframe(1)
        if frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] in _POWERS:
            raise TypeError("not an index")  # NumPy before 2.3 asks this of every exponent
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


def _checked_hash(self: TracedNumber) -> int:
    if tracing.is_tracing() and not sys._getframe(1).f_code.co_filename.startswith(_ENGINE):
        self._refuse(_LOOKS_UP)
    return object.__hash__(self)


class TracedCondition(TracedNumber):
    """A stand-in for a bool."""

    __slots__ = ()
    stands_for_bool = True
    __and__ = __rand__ = infix(ops.AND)
    __or__ = __ror__ = infix(ops.OR)

    def __invert__(self) -> NoReturn:
        self._refuse("applies ~ to a condition, which Python turns into -1 or -2. Write c == 0.")


_CONDITIONS = {ops.LESS, ops.AT_MOST, ops.EQUAL, ops.UNEQUAL, ops.AND, ops.OR}
_TRUSTED = {Parameter, Constant, Traced, TracedNumber, TracedCondition}
_RECORDED = set(BUILT_IN.values()) - {ops.LOGSUMEXP}


class Tape:
    """The nodes that one run of a function made, in the order that it made them."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.started = next(births)
        self.refused: TraceError | None = None
        self.given_values = False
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
        self.given_values |= is_value
        return self.add(object.__new__(Traced if is_value else TracedNumber), None, ())

    def __call__(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Record `op` of `inputs`."""
        if op not in _RECORDED:
            if op is ops.LOGSUMEXP:
                return op.forward(*inputs)
            op, inputs = self._opened(op, inputs)
        if len(inputs) > 8 and Parameter in (kinds := set(map(type, inputs))) and kinds <= _TRUSTED:
            return self.add(object.__new__(Traced), op, tuple(inputs))  # no loop in Python
        kind: type[Traced] = TracedNumber
        parents = []
        for x in inputs:
            if not isinstance(x, Value):
                x = constant(x)
            elif not x.stands_for_number:
                kind = Traced
                if x.op is not None and type(x) is not Traced:
                    check_origin(x)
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
            g = self.add(object.__new__(TracedNumber), ops.COPY, (constant(1.0),))
            first = len(self.nodes)
            fault = self._try_rule(op, g, out, inputs)
            kind = Op if _is_linear(g, self.nodes[first:]) else Nonlinear

            def rule(g: Any, out: Any, _: Any, use: Any, *inputs: Any) -> Sequence[Any]:
                if fault:
                    raise TraceError(fault)
                return None, None, *op.rule(g, out, *inputs)

            self._wrapped[op] = kind(op.name, op.symbol, lambda out, *inputs: out, rule)
        use = len(self.nodes) if isinstance(self._wrapped[op], Nonlinear) else 0
        return self._wrapped[op], (out, float(use), *inputs)

    def _try_rule(self, op: Op, g: Any, out: Any, inputs: Sequence[Any]) -> str | None:
        """Run a rule once under the guards. Its refusal counts only if a gradient is needed."""
        refused = self.refused
        with suppress(Exception):  # any other error comes again when the rule is compiled
            op.rule(g, *map(floats, (out, *inputs)))
        fault, self.refused = self.refused, refused
        return None if fault is refused else str(fault)


def _is_linear(g: Value, nodes: list[Any]) -> bool:
    """Say whether some nodes only add up and scale `g`."""
    reached = {id(g)}
    for node in nodes:
        if at := [k for k, parent in enumerate(node._parents) if id(parent) in reached]:
            scales = {ops.MUL: len(at) == 1, ops.DIV: at == [0], ops.WHERE: 0 not in at}
            if not scales.get(node.op, node.op in (ops.ADD, ops.SUB, ops.NEG, ops.COPY)):
                return False
            reached.add(id(node))
    return True


def check_origin(x: Value) -> None:
    """Refuse a result that was computed since tracing began, and yet is not on the tape."""
    tape: Any = tracing.recorders.get(get_ident())
    if tape and x.op is not None and not isinstance(x, Traced) and x._born > tape.started:
        raise tracing.refusal(_OTHER_THREAD)


def _switch(tape: Tape | None) -> None:
    """Start or stop tracing in this thread."""
    with _switching:
        if tape is None:
            tracing.recorders.pop(get_ident(), None)
        else:
            tracing.recorders[get_ident()] = tape
        # The compiler's passes hash each node many times, so the check is on only while tracing.
        hashing = _checked_hash if tracing.recorders else object.__hash__
        TracedNumber.__hash__ = hashing  # type: ignore[assignment]


def _after_fork() -> None:
    """Forget the traces of other threads, which a child does not have."""
    global _switching
    _switching, mine = threading.Lock(), tracing.recorders.get(get_ident())
    tracing.recorders.clear()
    _switch(mine)  # type: ignore[arg-type]


in_child(_after_fork)


@contextmanager
def recording() -> Iterator[Tape]:
    """Send every op that this thread applies to a new tape."""
    tape = Tape()
    try:
        _switch(tape)
        yield tape
    except TraceError:
        raise
    except (IndexError, ValueError, TypeError) as error:
        if tape.refused is None:  # otherwise NumPy has swapped our error for one of its own
            if problem := numpy_problem(error):
                *_, (frame, _) = traceback.walk_tb(error.__traceback__)
                raise tracing.refusal(problem, frame) from error
            raise
    finally:
        _switch(None)
        refused, tape.refused = tape.refused, None
    if refused is not None:  # the function caught it, and took a path that the eager run does not
        raise refused
