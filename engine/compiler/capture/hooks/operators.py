"""Python's operators, which reach users' own methods and take over arrays that they store into."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from functools import partial, reduce
from typing import Any

import numpy as np

from engine.arrays.array import require_plain
from engine.compiler.capture.flow.branches import switch
from engine.compiler.capture.flow.scopes import negation, truth, unwrapped
from engine.compiler.capture.hooks import prelude
from engine.compiler.capture.hooks.access import (
    SIMPLE,
    STAND_INS,
    fresh,
    holds_stand_ins,
    own_method,
    see,
    writable,
)
from engine.compiler.capture.stand_ins import list_methods
from engine.compiler.capture.stand_ins.identity import are_one, need_the_very, origin_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import alike
from engine.compiler.capture.stand_ins.patterns import Maybe, is_traced_list, parts
from engine.compiler.capture.stand_ins.scalars import Operators, Traced, is_number, require
from engine.compiler.capture.stand_ins.shelves import mutables
from engine.compiler.capture.stand_ins.tables import Pick
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES
from engine.compiler.capture.tape.tape import IN_PLACE, active, current
from engine.compiler.ir.form import BOOL
from engine.tracing import TraceError
from engine.value import Value

_NUMBERS = frozenset({float, int, bool, Traced})
_TWINS = (
    "asks with `is` whether an argument is something that holds the same numbers, and compiled "
    "code is given only the numbers. Compare indices, or pass None or a flag for that case."
)
_MISSING = (
    "computes with a Series or a DataFrame that has missing values, which pandas would skip and "
    "compiled code would not. Use its .dropna() or .fillna(...) outside the function."
)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    name[2:-2]: getattr(operator, name) for name in dir(operator) if name.startswith("__")
}


def binary(name: str, x: Any, y: Any) -> Any:
    """Return `x + y` for the name "add", `x += y` for "iadd", and so on."""
    if (type(x) in _NUMBERS and type(y) in _NUMBERS) or (tape := active()) is None:
        return _FUNCTIONS[name](x, y)
    in_place = name[0] == "i"
    plain = name[in_place:]
    mirror = f"__{_MIRRORED.get(plain, 'r' + plain)}__"
    ways = (x, f"__{name}__", y), (x, f"__{plain}__", y), (y, mirror, x)
    for a, method, b in ways[not in_place :]:
        if found := own_method(a, method):
            goes_first = isinstance(x, (float, int, Operators)) or own_method(x, f"__{plain}__")
            if a is y and not goes_first:  # a library's method of `x` is yet to be asked
                break
            if (result := tape.call(found, a, b)) is not NotImplemented:
                return see(result)
    if in_place and type(x) is list and plain == "add":
        tape.sightings[id(x)] -= 1
        tape.call(list_methods.extend, x, y)
        return tape.see(x)
    if in_place and issubclass(type(x), np.ndarray):
        x = writable(tape, x, y)
    elif in_place and hasattr(type(x), f"__{name}__") and not issubclass(type(x), STAND_INS):
        return tape.call(_FUNCTIONS[name], x, _for_pandas(y, x))
    if type(x) is np.matrix and isinstance(y, Operators):
        require_plain(x)
    if plain == "pow" and type(x) is np.ndarray and isinstance(y, Operators):
        x = tape.array(x)  # or NumPy 2.0 would ask the exponent for an integer
    x, y = _for_pandas(_lifted(x), y), _for_pandas(_lifted(y), x)
    return see(fresh(_FUNCTIONS[name](x, y)))


def unary(name: str, x: Any) -> Any:
    """Return `-x` for the name "neg", and so on."""
    if (method := own_method(x, f"__{name}__")) and (tape := active()):
        return see(tape.call(method, x))
    return fresh(getattr(operator, name)(x))


def _lifted(x: Any) -> Any:
    is_objects = issubclass(type(x), np.ndarray) and x.dtype == object and x.size
    return current().array(x) if is_objects and holds_stand_ins(x.item(0), 0) else x


def _for_pandas(x: Any, other: Any) -> Any:
    """A Series or a DataFrame cannot hold a traced array, so it gets a stand-in for each entry."""
    if not (hasattr(type(other), "iloc") and isinstance(x, Operators)):
        return x
    if np.any(other.isna()):
        current().refuse(_MISSING, FROM_DATA)
    whole = current().array(x)
    entries = np.fromiter((whole[index] for index in np.ndindex(whole.shape)), object)
    return entries.reshape(whole.shape) if whole.shape else np.tile(entries, other.shape)


def compare(name: str, x: Any, y: Any) -> Any:
    """Return `x < y` for the name "lt", and so on."""
    if name in ("is", "is not") or Maybe in (type(x), type(y)):
        same = _is(x, y)
        return same if name in ("is", "eq") else negation(same)
    if name in ("in", "not in"):
        found = _contains(y, x)
        return found if name == "in" else negation(found)
    is_pair = isinstance(x, (list, tuple)) and isinstance(y, type(x) if type(x) is tuple else list)
    # The search also refuses what has been changed under another name, even in a dict.
    if (is_pair or type(x) is dict) and (tape := active()) and holds_stand_ins((x, y)) and is_pair:
        return tape.call(prelude.compare, partial(compare, name), x, y)
    return binary(name, x, y)


def _is(x: Any, y: Any) -> Any:
    if x is y or (tape := active()) is None:
        return x is y
    for a, b in ((x, y), (y, x)):
        if type(a) is Maybe:
            return negation(a.present) if b is None and a.missing is None else _is(unwrapped(a), b)
        if type(a) is Traced and type(b) is bool and a.kind.dtype == BOOL and a.kind.weak:
            return a == b
        if type(a) is Traced and a.__class__ is int and isinstance(b, Enum):  # an IntEnum's
            return a == b
        if type(a) is Label and (b is None or a.__class__ not in (str, np.str_)):
            return switch(a, partial(_is, b))
    if any(z is None or type(z) in (bool, object) for z in (x, y)):
        return False
    if origin_of(x) and origin_of(y) and Label not in (type(x), type(y)):
        same = are_one(x, y)
        return _tell_apart(x, y, same) if not isinstance(x, Value) else same
    for a, b in ((x, y), (y, x)):
        need_the_very(a)
        is_picked = type(a) in (Pick, Label)
        own, other = (z if is_picked else next(mutables(z), z) for z in (a, b))
        # What a loop carries may be anything of its class in a later pass.
        is_carried = tape.aliases.causes.get(id(own), NO_CAUSES) & tape.causes()
        may_be = id(other) in tape.aliases.of([own]) or (is_carried and a.__class__ is b.__class__)
        if is_picked or (may_be and own is not other):
            problem = "asks whether two things are one, which depends on a traced branch or loop."
            tape.refuse(problem, a.causes if is_picked else tape.aliases.causes[id(own)])
    return _tell_apart(x, y, False)


def _tell_apart(x: Any, y: Any, same: Any) -> Any:
    """Return `same`. As arguments are copies, only their numbers can show that they are two."""
    tape, passed = current(), [_is_passed(x), _is_passed(y)]
    may_be_one = all(passed) or (any(passed) and (tape.is_outside(x) or tape.is_outside(y)))
    if may_be_one and same is not True:
        require(same | _differ(x, y), TraceError, _TWINS)
    return same


def _is_passed(x: Any) -> bool:
    origin, tape = origin_of(x), current()
    views = origin.shelf.views() if origin and isinstance(x, (list, np.ndarray, Value)) else ()
    is_item = bool(origin and origin.shelf.is_passed) or any(
        view.storage.frozen is IN_PLACE for view in views
    )
    return is_item or id(x) in tape.passed


def _differ(x: Any, y: Any) -> Any:
    if all(is_number(type(z)) or isinstance(z, np.ndarray) or is_traced_list(z) for z in (x, y)):
        x, y = (current().number(current().array(z)) for z in (x, y))
        return not alike(x.shape, y.shape) or np.any((x < y) | (x > y))
    if Pick in (type(x), type(y)) and x.__class__ is y.__class__:
        origin: Any = origin_of(x if type(x) is Pick else y)
        names = parts(origin.shelf.items[0])[0].keys  # type: ignore[index]
        x, y = ([getattr(z, str(name)) for name in names] for z in (x, y))
    first, second = (parts(list(z) if type(z) is TracedList else z) for z in (x, y))
    if not (first and second):
        return x != y if isinstance(x, str) else x is not y and Pick not in (type(x), type(y))
    unlike = (first[0], len(first[1])) != (second[0], len(second[1]))
    return unlike or reduce(operator.or_, map(_differ, first[1], second[1]), False)


def _contains(container: Any, x: Any) -> Any:
    tape = active()
    if tape and (method := own_method(container, "__contains__")):
        return truth(tape.call(method, container, x))
    if type(x) is Label and not holds_stand_ins(list(container)):
        return x.mapped(lambda option: option in container)
    if type(x) is Traced and x.kind.is_value and isinstance(container, (set, frozenset, dict)):
        need_the_very(x)  # a Value is found by its identity
        return False
    is_whole = type(x) is Traced and x.kind.dtype.kind != "f"
    if tape and is_whole and isinstance(container, range) and container.step == 1:
        return (x >= container.start) & (x < container.stop)
    is_listed = isinstance(container, (list, tuple, range, np.ndarray)) or type(x) is Traced
    is_comparable = type(x) in SIMPLE or (tape and holds_stand_ins(x))
    if tape and is_listed and is_comparable and holds_stand_ins((x, container)):
        items = container.ravel() if isinstance(container, np.ndarray) else container
        items = list(items) if isinstance(items, (set, frozenset, dict)) else items
        return tape.call(prelude.contains, items, x)
    return x in container
