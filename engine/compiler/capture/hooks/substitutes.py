"""What rewritten code calls in place of built-in functions."""

from __future__ import annotations

import bisect
import copy
import dataclasses
import functools
import math
import operator
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from engine import ops
from engine.compiler.capture.flow.branches import switch
from engine.compiler.capture.flow.scopes import truth
from engine.compiler.capture.flow.sequences import TracedRange, length
from engine.compiler.capture.hooks import prelude
from engine.compiler.capture.hooks.access import (
    SIMPLE,
    STAND_INS,
    Attributes,
    Text,
    attribute,
    fresh,
    holds_stand_ins,
    item,
    own_method,
    peek,
)
from engine.compiler.capture.hooks.operators import binary, compare, unary
from engine.compiler.capture.signature import EXACT
from engine.compiler.capture.stand_ins.arrays import Selection
from engine.compiler.capture.stand_ins.identity import need_the_very, origin_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.patterns import Unusable
from engine.compiler.capture.stand_ins.patterns import parts as parts_of
from engine.compiler.capture.stand_ins.scalars import (
    Traced,
    as_python,
    cast,
    is_number,
    kind_of,
    operate,
    refuse_types,
    require,
)
from engine.compiler.capture.tape.kinds import FROM_DATA, PYTHON
from engine.compiler.capture.tape.places import Attribute
from engine.compiler.capture.tape.tape import current, in_python
from engine.compiler.ir.form import F64
from engine.value import Value, constant
from engine.watching.likeness import stored

Function = Callable[..., Any]
SUBSTITUTES: dict[Any, Function] = {}
_A_VALUE = constant(0.0)
_ONE_TYPE = "Give it one type on every way there, as with float(x)."
DECLINED: Any = object()  # from a substitute: the real function will do


def instead_of(*originals: Any, always: bool = False) -> Callable[[Function], Function]:
    """Register a substitute. Unless `always`, it serves only where a stand-in or Value is given."""

    def register(function: Function) -> Function:
        def substitute(*args: Any, **kwargs: Any) -> Any:
            wanted = always or holds_stand_ins(args) or "key" in kwargs or holds_stand_ins(kwargs)
            wanted = wanted or any(isinstance(x, Iterator) for x in args)  # it may give stand-ins
            return function(*args, **kwargs) if wanted else DECLINED

        SUBSTITUTES.update(dict.fromkeys(originals, substitute))
        return function

    return register


def _value(data: Any, _children: Any = "", _op: str = "", label: str = "") -> Any:
    is_leaf = type(data) is Traced and (isinstance(_children, str) or not _children)
    return current().leaf(data) if is_leaf else DECLINED


for _original, _function in (
    (sum, in_python(prelude.total)),
    (math.fsum, in_python(prelude.careful_total)),
    (math.prod, in_python(prelude.product)),
    (functools.reduce, in_python(prelude.fold)),
    (max, in_python(prelude.extreme, partial(compare, "gt"))),
    (min, in_python(prelude.extreme, partial(compare, "lt"))),
    (statistics.fmean, in_python(prelude.average)),
    (statistics.mean, in_python(prelude.average)),
    (statistics.median, in_python(prelude.statistic, np.median, 1)),
    (statistics.pvariance, in_python(prelude.statistic, np.var, 1)),
    (statistics.pstdev, in_python(prelude.statistic, np.std, 1)),
    (statistics.variance, in_python(prelude.statistic, partial(np.var, ddof=1), 2)),
    (statistics.stdev, in_python(prelude.statistic, partial(np.std, ddof=1), 2)),
    (any, in_python(prelude.some)),
    (all, in_python(prelude.every)),
    (sorted, in_python(prelude.ordered)),
    (bisect.bisect_left, in_python(prelude.bisect, False)),
    (bisect.bisect_right, in_python(prelude.bisect, True)),
    (math.isclose, in_python(prelude.is_close)),
    (divmod, lambda x, y: (x // y, x % y)),
    (bool, truth),
    (operator.getitem, item),
    (range, TracedRange),
    (Value, _value),
    (constant, lambda x: current().leaf(x)),
):
    instead_of(_original)(_function)
for _name in ("add", "sub", "mul", "truediv", "matmul"):
    instead_of(getattr(operator, _name))(partial(binary, _name))


def single(x: Any) -> Any:
    """Return a Value, or an array of one element, as a Traced."""
    if isinstance(x, np.ndarray) and x.size != 1:
        raise TypeError("only an array of one element can be converted to a Python number")
    return x if type(x) is Traced else current().array(x).reshape(())[()]


@instead_of(float)
def as_float(x: Any) -> Any:
    """As a Value keeps its gradient, it stays a Value."""
    x = single(x)
    return x if x.kind.is_value else cast(x, PYTHON[float])


def _as_int(op: Any, x: Any) -> Any:
    tape, x = current(), single(x)
    if x.kind.dtype.kind == "f":
        x = operate(op, tape.number(x))
        require(x == x, ValueError, "cannot convert float NaN to integer")
        problem = "cannot convert a float that is infinite or past 2**62 to an integer"
        require(abs(x) <= float(EXACT), OverflowError, problem)
    x = cast(x, PYTHON[int])
    if type(x) is Traced:
        x.atom.low, x.atom.high = max(x.atom.low, -EXACT), min(x.atom.high, EXACT)  # type: ignore[misc]
    return x


instead_of(int, math.trunc)(partial(_as_int, ops.TRUNC))
instead_of(math.floor)(partial(_as_int, ops.FLOOR))
instead_of(math.ceil)(partial(_as_int, ops.CEIL))


@instead_of(round)
def _round(x: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _as_int(ops.RINT, x)
    tape = current()
    x = tape.number(x if is_number(type(x)) else single(x))
    if (kind := kind_of(x)).dtype.kind != "f" or not kind.weak:
        return cast(np.round(single(x), ndigits), kind)
    # Python rounds a float's exact decimal expansion, which scaling by ten would disturb.
    (out,) = tape.routine(lambda x, n: [round(float(x), int(n))], [x, ndigits], [((), F64)], None)
    return as_python(single(out))


@instead_of(copy.deepcopy, always=True)
def _deepcopy(x: Any, memo: Any = None) -> Any:
    """Copy the stand-ins that have taken over from arrays and lists, however deep those lie."""
    memo, pending, met = {} if memo is None else memo, [x], {}
    while pending:
        if id(thing := pending.pop()) not in met and not is_number(type(thing)):
            met[id(thing)] = thing
            if (seen := peek(thing)) is not thing:
                memo[id(thing)] = copy.deepcopy(seen, memo)
            elif found := parts_of(list(thing) if type(thing) is deque else thing):
                pending += found[1]
    return fresh(copy.deepcopy(x, memo))


def _taken_apart(take: Function, x: Any, **options: Any) -> Any:
    return fresh(take(_deepcopy(x), **options))


instead_of(dataclasses.asdict, always=True)(partial(_taken_apart, dataclasses.asdict))
instead_of(dataclasses.astuple, always=True)(partial(_taken_apart, dataclasses.astuple))


@instead_of(math.factorial)
def _factorial(n: Any) -> Any:
    problem = "takes the factorial of a traced integer, for which math.gamma(n + 1) compiles."
    current().refuse(problem, n.causes)


@instead_of(np.dot)
def _dot(x: Any, y: Any, **options: Any) -> Any:
    is_product = Selection in (type(x), type(y)) and {np.ndim(x), np.ndim(y)} <= {1, 2}
    return x @ y if is_product and not options else DECLINED


def checked_math(function: Function, *args: Any) -> Any:
    """Call one of `math`'s functions, which gives Python's floats and may raise what `try` sees."""
    tape = current()
    numbers = [as_float(x) if holds_stand_ins(x, 0) and np.ndim(x) == 0 else x for x in args]
    out = function(*numbers)
    if type(out) is not Traced or out.kind.is_value:
        return out
    out = as_python(out)
    kinds = [kind for kind in (ValueError, OverflowError) if tape.catcher(kind)]
    if kinds and out.kind.dtype == F64:
        given = functools.reduce(operator.and_, [abs(x) < np.inf for x in numbers])
        fine = operate(ops.WHERE, given, abs(out) < np.inf, True)
        require(fine, kinds[0], "math domain error")
    return out


@instead_of(len, always=True)
def _len(x: Any) -> Any:
    method = own_method(x, "__len__")
    return current().call(method, x) if method else length(x)


instead_of(abs, always=True)(partial(unary, "abs"))


@instead_of(str, repr)
def _text(x: Any, *_: Any) -> Any:
    """A Value's text holds its number, which changes."""
    return format(current().array(x)[()]) if issubclass(type(x), Value) else DECLINED


@instead_of(np.nditer, always=True)
def _nditer(*args: Any, **kwargs: Any) -> Any:
    if "write" in str(kwargs.get("op_flags", args[2:3])):
        problem = "stores through np.nditer. Write `for i in np.ndindex(a.shape): a[i] = ...`."
        current().refuse(problem, FROM_DATA)
    return DECLINED


def _settle_type(x: Any) -> None:
    if (origin := origin_of(x)) and origin.shelf.is_mixed:
        need_the_very(x)


@instead_of(isinstance, always=True)
def _isinstance(x: Any, kinds: Any) -> Any:
    if type(x) is Label:
        return x.mapped(lambda option: isinstance(option, kinds))
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    if type(x) is Traced and any(isinstance(z, kinds) for z in (0, 0.0, np.float64(0), _A_VALUE)):
        _settle_type(x)
    if type(x) is Traced and len({issubclass(k.type, kinds) for k in x.kind.ways}) > 1:
        refuse_types(x, _ONE_TYPE)
    return isinstance(x, kinds)


@instead_of(callable, always=True)
def _callable(x: Any) -> Any:
    return x.mapped(callable) if type(x) is Label else callable(x)


@instead_of(id, always=True)
def _id(x: Any) -> int:
    if type(x) is Label:
        x.refuse()
    need_the_very(x)
    return id(x)


@instead_of(hasattr, always=True)
def _hasattr(owner: Any, name: str) -> Any:
    if type(owner) is Label:
        return owner.mapped(lambda option: _hasattr(option, name))
    current().consult(Attribute(owner, name))
    if type(owner) not in SIMPLE and type(found := stored(owner, name)) is Unusable:
        current().refuse(found.problem, found.causes)
    return hasattr(owner, name)


@instead_of(type, always=True)
def _type(*args: Any) -> Any:
    if len(args) != 1:
        return DECLINED
    x, kind = args[0], type(args[0])
    if kind is Label:
        return switch(x, type) if len(set(map(type, x.options))) > 1 else x.__class__
    _settle_type(x)
    if kind is Traced and x.kind.others:
        refuse_types(x, _ONE_TYPE)
    return x.__class__ if issubclass(kind, STAND_INS) else str if kind is Text else kind


@instead_of(getattr, always=True)
def _getattr(owner: Any, name: str, *default: Any) -> Any:
    return attribute(owner, name) if not default or _hasattr(owner, name) else default[0]


@instead_of(setattr, always=True)
def _setattr(owner: Any, name: str, x: Any) -> None:
    Attributes(owner)[name] = x
