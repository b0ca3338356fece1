"""Traced: the stand-in for one number or Value, and Python's arithmetic on it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from engine import ops
from engine.arithmetic import Arithmetic
from engine.compiler.capture.signature import EXACT
from engine.compiler.capture.stand_ins.checks import (
    DIVISIONS,
    raise_as_numpy,
    raise_as_python,
    require_exact,
    require_within,
)
from engine.compiler.capture.tape.kinds import (
    DATA,
    FROM_DATA,
    NO_CAUSES,
    PYTHON,
    TINY,
    Causes,
    Kind,
    is_modest,
    promoted,
)
from engine.compiler.capture.tape.tape import active, current
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS, LOGIC, literal
from engine.compiler.ir.form import BOOL, F64, INT, MOST, Atom, DType, Literal, Var
from engine.op import NUMBERS, Op
from engine.tracing import TraceError
from engine.value import Value

_WHOLE = {
    ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.MAXIMUM, ops.MINIMUM, ops.WHERE, ops.DETACH,
    integers.QUOTIENT, integers.REMAINDER, integers.BIT_AND, integers.BIT_OR, integers.BIT_XOR,
    integers.SHIFT_LEFT, integers.SHIFT_RIGHT,
}  # fmt: skip
_ON_BOOLS = {integers.BIT_AND: ops.AND, integers.BIT_OR: ops.OR}
_ON_MASKS = {ops.ADD: ops.OR, ops.MAXIMUM: ops.OR, ops.MUL: ops.AND, ops.MINIMUM: ops.AND}

_WHOLE_OF_WHOLE = {*_WHOLE, *DIVISIONS, ops.POW, ops.POWER}
_WRAPPING = {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, integers.SHIFT_LEFT}
# Integers are computed in 64 bits with a sign, and these read that sign.
_SIGNED = {
    ops.LESS, ops.AT_MOST, ops.ABS, ops.MAXIMUM, ops.MINIMUM, integers.SHIFT_RIGHT,
    *DIVISIONS.values(),
}  # fmt: skip

_U64 = Kind(np.dtype(np.uint64))
BRANCHES = (
    "branches on a traced value where jit cannot rewrite the code: in a library, a generator that "
    "`next` advances, a dict or set comprehension's `if`, a `match` that binds names, or a "
    "function whose source is not to be had. Write plain `for` and `if` statements, in a file or a "
    "notebook's cell; or write where(x > 0, a, b) instead of `a if x > 0 else b`, and "
    "maximum(a, b) instead of max."
)
FLOAT = (
    "needs the plain number of a traced value, in a library or in a function whose source is not "
    "to be had. Use NumPy's or the engine's function there, such as np.exp(x) for math.exp(x)."
)
COMPLEX = "computes with complex numbers. Keep their real and imaginary parts apart."
COUNTS = (
    "uses a traced number as a size or as an index that jit cannot follow, and compiled code needs "
    "fixed shapes. Take sizes from len(x), an integer argument or a variable outside the function. "
    "For x[mask], write np.where(mask, x, np.nan), and np.nanmedian or its kin."
)
_HUGE = (
    "computes with an unsigned integer past 2**63, such as a difference that has wrapped round "
    "below zero. Convert the integers first, as with x.astype(int)."
)
_MAY_WRAP = (
    "computes {{0}} from a number that a traced branch or loop leaves as np.{0}, where that wraps "
    "round, or as a wider integer. Give it one type on every way there, as with int(x)."
)
_LOOKS_UP = (
    "uses a traced number as a key, to change a dict or set or to search a large one. "
    "Keep the entries in a list or an array, and index that."
)


def binary(function: Callable[..., Any], flipped: bool = False) -> Callable[[Any, Any], Any]:
    """Make an operator's method, from its function of two numbers."""

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (*_NUMBERS, complex, np.ndarray, Operators)):
            # A NumPy number takes a list for an array, except that `*` repeats the list.
            is_python = type(self) is Traced and (self.kind.weak or function is _MULTIPLY)
            if is_python or not isinstance(other, (list, tuple, range)):
                return NotImplemented
        return current().each(function, *((other, self) if flipped else (self, other)))

    return method


def both(function: Callable[..., Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return binary(function), binary(function, flipped=True)


def wrap(atom: Atom, kind: Kind, causes: Causes) -> Any:
    """Return a stand-in, or the plain number if that is known."""
    if isinstance(atom, Literal) and not kind.is_value:
        return atom.value if kind.weak else kind.dtype.type(atom.value)
    return Traced(atom, kind, causes)


def is_number(kind: type) -> bool:
    """Say whether things of a type are single numbers, Values, or stand-ins for them."""
    return kind is Traced or issubclass(kind, (Value, *NUMBERS))


def are_numbers(items: Iterable[Any]) -> bool:
    return all(map(is_number, set(map(type, items))))


def lifted(x: Any) -> Any:
    """Return the stand-in for a Value, and any other number as it is."""
    return current().externals.value(x) if issubclass(type(x), Value) else x


def kind_of(x: Any) -> Kind:
    """Return the kind of a stand-in or of a plain number."""
    if type(x) is Traced:
        return x.kind
    if isinstance(x, np.generic) and x.dtype.kind in "biuf":
        odd = x.dtype.kind == "f" and x.dtype.itemsize not in (4, 8)
        return Kind(F64 if odd else x.dtype, known=is_modest(x))
    if not isinstance(x, _NUMBERS):
        raise TypeError(f"expected a real number or a Value, not a {type(x).__name__}")
    small = isinstance(x, int) and abs(x) < 2**63
    kind = PYTHON[bool if type(x) is bool else int if small else float]
    return kind._replace(known=TINY if small and x in range(128) else is_modest(x))


def causes_of(*things: Any) -> Causes:
    return NO_CAUSES.union(*(getattr(x, "causes", ()) for x in things))


def atom_of(x: Any, dtype: DType) -> Atom:
    """Return a stand-in or a plain number as an atom of `dtype`."""
    if _is_odd(dtype):
        _require_fit(x, dtype)
    if type(x) is not Traced:
        return literal(float(x) if dtype.kind == "f" or isinstance(x, np.floating) else x, dtype)
    tape, atom = current(), x.atom
    tape.reach(x.region, bool(tape.sealed) and x.kind.is_value)
    if atom.dtype.kind == "f" and dtype.kind in "iu":
        # As in NumPy on x86, a NaN must not become 0, which would pass for an index.
        is_tame = tape.builder.let(ops.LESS, atom, literal(np.inf, atom.dtype))
        atom = tape.builder.let(ops.WHERE, is_tame, atom, literal(-np.inf, atom.dtype))
        if dtype.itemsize < 4:  # NumPy wraps these round from int32
            atom = tape.builder.convert(atom, np.dtype(np.int32))
    return atom if atom.dtype == dtype else tape.builder.convert(atom, dtype)


def _is_odd(dtype: DType) -> bool:
    """Say whether a type of integer is another than the one that they are computed in."""
    return dtype.kind in "iu" and dtype != INT


def _require_fit(x: Any, dtype: DType) -> None:
    """NumPy wraps its own integers round, but refuses one of Python's that a type cannot hold."""
    if type(x) is int:
        dtype.type(x)
    elif type(x) is Traced and x.kind.ways == [PYTHON[int]]:
        problem = f"Python integer {{0}} out of bounds for {dtype}"
        require_within(atom_of(x, INT), dtype, OverflowError, problem)


def _require_signed(x: Any) -> None:
    if kind_of(x).dtype == _U64.dtype:
        require_within(atom_of(x, INT), _U64.dtype, TraceError, _HUGE)


def require(holds: Any, kind: type[BaseException], problem: str) -> None:
    """Have each call raise an error, unless a condition holds."""
    current().check(atom_of(holds, BOOL), kind, problem)


def cast(x: Any, kind: Kind) -> Any:
    if kind.weak and kind.dtype == INT:
        _require_signed(x)
    out = wrap(atom_of(x, kind.dtype), kind, causes_of(x))
    if type(x) is Traced and type(out) is Traced:
        out.op, out.parents = x.op, x.parents
    return out


def as_python(x: Any) -> Any:
    """Return one of NumPy's numbers as Python's own, as `item` does. A Value stays one."""
    if type(x) is not Traced:
        return x.item() if isinstance(x, np.generic) else x
    return x if x.kind.is_value else cast(x, x.kind.python)


def operate(op: Op, *inputs: Any) -> Any:
    """Return `op` of stand-ins and plain numbers, in the type that the plain run would have."""
    if op is ops.COPY:
        return inputs[0]
    conditions = len(inputs) if op in LOGIC else int(op is ops.WHERE)
    kinds = [kind_of(x) for x in inputs[conditions:] or inputs]
    kind = promoted(kinds)
    if kind.dtype.kind != "f":
        op = DIVISIONS.get(op, op)
        if op in (ops.POW, ops.POWER) and kind_of(inputs[1]).dtype.kind != "f":
            return _whole_power(inputs[0], inputs[1], kind)
        is_mask = kind.dtype == BOOL and not kind.weak
        if op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT) or (op is ops.ABS and is_mask):
            return inputs[0]
        if op is ops.SIGN:
            return cast(operate(ops.WHERE, inputs[0] < 0, -1, inputs[0] > 0), kind)
    if op in _WHOLE_OF_WHOLE and _U64 in kinds and any(type(x) is int and x > MOST for x in inputs):
        current().refuse(_HUGE, FROM_DATA)
    if kind.dtype == BOOL and (op in _ON_BOOLS or (op in _ON_MASKS and not kind.weak)):
        op, conditions = (_ON_BOOLS | _ON_MASKS)[op], 2
    elif kind.dtype == BOOL and op in (ops.SUB, ops.NEG) and not kind.weak:
        raise TypeError("NumPy has no `-` for bools: use `^` or `~` instead")
    elif kind.dtype == BOOL and op not in (ops.WHERE, ops.DETACH, integers.BIT_XOR):
        kind = Kind(INT if kind.weak else np.dtype(np.int8), kind.weak)
    whole = kind.dtype.kind != "f" and (op in _WHOLE or op in COMPARISONS)
    keeps_types = kind.dtype.kind == "f" and op in _WHOLE_OF_WHOLE
    kind = kind if whole or keeps_types else kind.real
    dtype = INT if whole else kind.dtype
    atoms = [atom_of(x, BOOL if k < conditions else dtype) for k, x in enumerate(inputs)]
    tape = current()
    if op in COMPARISONS or op in LOGIC:
        kind = Kind(BOOL, kind.weak or kind.is_value).or_else(Kind(BOOL, k.weak) for k in kind.ways)
    elif kind.weak and not kind.is_value:
        raise_as_python(op, atoms, causes_of(*inputs))
    out = tape.builder.let(op, *atoms)
    if whole:
        _check_whole(op, inputs, out, kind)
    if tape.handlers and kind.dtype.kind == "f" and not (kind.weak or kind.is_value):
        raise_as_numpy(out, atoms)
    if whole and kind.weak and kind.dtype == INT and isinstance(out, Var):
        out.low, out.high = max(out.low, -EXACT), min(out.high, EXACT)
    result = wrap(tape.builder.convert(out, kind.dtype), kind, causes_of(*inputs))
    if type(result) is Traced:
        result.op, result.parents = op, inputs
    return result


def _check_whole(op: Op, inputs: Sequence[Any], out: Atom, kind: Kind) -> None:
    """Raise where `out`, wrapped round to its kind, may not be what NumPy gives."""
    for x in inputs:
        if op in _SIGNED:
            _require_signed(x)
        if _is_odd(kind.dtype) and not kind.others and op is not ops.WHERE:
            _require_fit(x, kind.dtype)
    if kind.others and op in _WRAPPING:
        for dtype in sorted(filter(_is_odd, {way.dtype for way in kind.ways})):
            require_within(out, dtype, TraceError, _MAY_WRAP.format(dtype))


def _whole_power(x: Any, n: Any, kind: Kind) -> Any:
    if type(n) is not Traced and n >= 0:
        half = _whole_power(x, n // 2, kind) if n > 1 else cast(1, kind)
        return half * half * x if n % 2 else half * half
    if not kind.weak:
        require(n >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    power = operate(ops.POW, cast(x, kind.real), n)
    if type(n) is not Traced:
        return power
    problem = "raises an integer to a negative power, which gives a float. Write 2.0**n for 2**n."
    if (positive := n >= 0) is not True and n.causes and DATA not in n.causes:
        current().refuse(problem, n.causes)
    require(positive, TraceError, problem)
    is_small = type(x) is not Traced and n.atom.high * math.log2(abs(x) or 1) < 53
    if not is_small:
        require_exact(atom_of(power, F64), 2**53, causes_of(x, n))
    return cast(cast(power, Kind(INT)), kind)


_MULTIPLY = partial(operate, ops.MUL)


def power(x: Any, y: Any) -> Any:
    return operate(ops.POW if type(y) is Traced else ops.POWER, x, y)


def _bitwise(op: Op) -> Callable[[Any, Any], Any]:
    def function(x: Any, y: Any) -> Any:
        kind = promoted([kind_of(x), kind_of(y)])
        if kind.dtype.kind == "f":
            raise TypeError(f"{op.symbol} takes bools or integers below 2**63, not floats")
        if op in (integers.SHIFT_LEFT, integers.SHIFT_RIGHT):
            require(y >= 0, ValueError, "negative shift count")
            if op is integers.SHIFT_LEFT and kind.weak:
                require_exact(atom_of(x * 2.0 ** operate(ops.MINIMUM, y, 63), F64), EXACT)
            elif op is integers.SHIFT_LEFT:
                x = operate(ops.WHERE, y > 63, False, x)
            y = operate(ops.MINIMUM, y, 63)
        return operate(op, x, y)

    return function


def invert(x: Any) -> Any:
    kind = kind_of(x)
    is_mask = kind.dtype == BOOL and not kind.weak
    if any((k.dtype == BOOL and not k.weak) != is_mask for k in kind.others):
        refuse_types(x, "Write `not x` for `~x`.")
    if is_mask:
        return operate(integers.NOT, x)
    return _bitwise(integers.BIT_XOR)(x, ~kind.type(0) if kind.dtype.kind == "u" else -1)


def refuse_types(x: Traced, advice: str) -> NoReturn:
    names = " or ".join(sorted(f"{'' if k.weak else 'np.'}{k.type.__name__}" for k in x.kind.ways))
    problem = f"needs the type of a number that a traced branch or loop leaves as {names}. {advice}"
    current().refuse(problem, x.causes - {DATA} or x.causes)


class Operators(Arithmetic):
    """The operators that single stand-ins and arrays of them share."""

    __slots__ = ()
    causes: Causes

    __add__, __radd__ = both(partial(operate, ops.ADD))
    __sub__, __rsub__ = both(partial(operate, ops.SUB))
    __mul__, __rmul__ = both(_MULTIPLY)
    __truediv__, __rtruediv__ = both(partial(operate, ops.DIV))
    __floordiv__, __rfloordiv__ = both(partial(operate, ops.FLOOR_DIVIDE))
    __mod__, __rmod__ = both(partial(operate, ops.MOD))
    __pow__, __rpow__ = both(power)
    __lt__, __gt__ = both(partial(operate, ops.LESS))
    __le__, __ge__ = both(partial(operate, ops.AT_MOST))
    __eq__, __ne__ = binary(partial(operate, ops.EQUAL)), binary(partial(operate, ops.UNEQUAL))
    __and__, __rand__ = both(_bitwise(integers.BIT_AND))
    __or__, __ror__ = both(_bitwise(integers.BIT_OR))
    __xor__, __rxor__ = both(_bitwise(integers.BIT_XOR))
    __lshift__, __rlshift__ = both(_bitwise(integers.SHIFT_LEFT))
    __rshift__, __rrshift__ = both(_bitwise(integers.SHIFT_RIGHT))

    def __invert__(self) -> Any:
        return current().each(invert, self)

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        return current().apply(op, inputs)

    def detach(self) -> Any:
        return current().apply(ops.DETACH, [self])

    def _refuse(self, problem: str) -> NoReturn:
        current().refuse(problem, self.causes)

    def __bool__(self) -> bool:
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("engine.arrays")
        self._refuse(COUNTS if is_ours else BRANCHES)

    def __float__(self) -> float:
        self._refuse(FLOAT)

    def __index__(self) -> int:
        self._refuse(COUNTS)

    def __hash__(self) -> int:
        self._refuse(_LOOKS_UP)

    def __format__(self, spec: str) -> str:
        tape = active()
        return tape.placeholder(self, lambda x: format(x, spec)) if tape else "<traced>"

    def __repr__(self) -> str:
        return format(self)

    def __reduce__(self) -> NoReturn:
        self._refuse(FLOAT)


class Traced(Operators):
    """A number or a Value. To `isinstance` it is what it stands for."""

    __slots__ = ("atom", "causes", "kind", "label", "op", "parents", "region")

    def __init__(self, atom: Atom, kind: Kind, causes: Causes) -> None:
        self.atom, self.kind, self.causes = atom, kind._replace(known=False), causes
        self.region, self.label = current().region, ""
        self.op: Op | None = None
        self.parents: Sequence[Any] = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Value if self.kind.is_value else self.kind.type

    def __getattr__(self, name: str) -> Any:
        """Offer what the plain thing has, such as a method that a user has added to Value."""
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name in _PROPERTIES:
            return _PROPERTIES[name](self)
        if name in _METHODS:
            return partial(_METHODS[name], self)
        if self.kind.is_value:
            found = getattr(Value, name)
            return found.__get__(self) if hasattr(found, "__get__") else found
        return getattr(current().array(self), name)

    def __copy__(self, *_: Any) -> Traced:
        return self

    __deepcopy__ = __copy__


_NUMBERS = (Traced, Value, float, int, np.bool_, np.integer, np.floating, Real)
_PROPERTIES: dict[str, Callable[[Traced], Any]] = {
    "data": lambda x: current().number(x),
    "real": operator.pos,
    "dtype": lambda x: x.kind.dtype,
    "shape": lambda x: (),
    "ndim": lambda x: 0,
    "size": lambda x: 1,
}
_METHODS: dict[str, Callable[..., Any]] = {
    "item": as_python,
    "is_integer": lambda x: x == operate(ops.FLOOR, x),
    "astype": lambda x, dtype: current().array(x).astype(dtype)[()],
}
