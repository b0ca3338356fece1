"""Python's operators, which reach users' own methods and take over arrays that they store into."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from engine.compiler.capture.flow.branches import branch
from engine.compiler.capture.flow.scopes import Scope, negation, truth
from engine.compiler.capture.hooks import prelude
from engine.compiler.capture.hooks.access import (
    SIMPLE,
    fresh,
    holds_stand_ins,
    own_method,
    see,
    unwrapped,
    writable,
)
from engine.compiler.capture.stand_ins import list_methods
from engine.compiler.capture.stand_ins.identity import are_one, need_the_very, origin_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.patterns import Maybe
from engine.compiler.capture.stand_ins.scalars import Operators, Traced
from engine.compiler.capture.stand_ins.tables import Pick
from engine.compiler.capture.tape.tape import active, current
from engine.compiler.ir.form import BOOL

_NUMBERS = frozenset({float, int, bool, Traced})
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
    for a, method, b in ((x, f"__{name}__", y), (x, f"__{plain}__", y), (y, mirror, x))[
        not in_place :
    ]:
        if found := own_method(a, method):
            if (
                a is y
                and not isinstance(x, (float, int, Operators))
                and not own_method(x, f"__{plain}__")
            ):
                break
            if (result := tape.call(found, a, b)) is not NotImplemented:
                return see(result)
    if in_place and type(x) is list and plain == "add":
        tape.sightings[id(x)] -= 1
        tape.call(list_methods.extend, x, y)
        return tape.see(x)
    if in_place and issubclass(type(x), np.ndarray):
        x = writable(tape, x, y)
    elif in_place and issubclass(type(x), (list, dict, set)):
        return tape.call(_FUNCTIONS[name], x, y)
    if plain == "pow" and type(x) is np.ndarray and isinstance(y, Operators):
        x = tape.array(x)  # or NumPy 2.0 would ask the exponent for an integer
    x, y = _lifted(x), _lifted(y)
    return see(fresh(_FUNCTIONS[name](x, y)))


def _lifted(x: Any) -> Any:
    is_objects = issubclass(type(x), np.ndarray) and x.dtype == object and x.size
    return current().array(x) if is_objects and holds_stand_ins(x.flat[0], 0) else x


def compare(name: str, x: Any, y: Any) -> Any:
    """Return `x < y` for the name "lt", and so on."""
    if name in ("is", "is not"):
        same = _is(x, y)
        return same if name == "is" else negation(same)
    if name in ("in", "not in"):
        found = _contains(y, x)
        return found if name == "in" else negation(found)
    is_pair = isinstance(x, (list, tuple)) and isinstance(y, type(x) if type(x) is tuple else list)
    if is_pair and (tape := active()) and holds_stand_ins((x, y)):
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
    if any(z is None or type(z) in (bool, object) for z in (x, y)):
        return False
    if origin_of(x) and origin_of(y) and Label not in (type(x), type(y)):
        return are_one(x, y)
    for a, b in ((x, y), (y, x)):
        need_the_very(a)
        is_picked = type(a) in (Pick, Label)
        if is_picked or id(b) in tape.aliases.links.get(id(a), ()):
            problem = "asks whether two things are one, which depends on a traced branch or loop."
            tape.refuse(problem, a.causes if is_picked else tape.aliases.causes[id(a)])
    return False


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
    if (
        tape
        and is_listed
        and (type(x) in SIMPLE or holds_stand_ins(x))
        and holds_stand_ins((x, container))
    ):
        items = container.ravel() if isinstance(container, np.ndarray) else container
        return tape.call(
            prelude.contains, list(items) if isinstance(items, (set, frozenset, dict)) else items, x
        )
    return x in container


def both(first: Any, rest: Callable[[], Any]) -> Any:
    """Return `first and rest()`."""
    return branch(first, rest, lambda: _if_traced(first, False), Scope())


def either(first: Any, rest: Callable[[], Any]) -> Any:
    """Return `first or rest()`."""
    return branch(first, lambda: _if_traced(first, True), rest, Scope())


def _if_traced(x: Any, known: bool) -> Any:
    return known if type(x) is Traced and x.__class__ is bool else x


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Return `then() if condition else otherwise()`."""
    return see(branch(condition, then, otherwise, Scope()))


def chain(
    x: Any, names: tuple[str, ...], first: Callable[[], Any], *rest: Callable[[], Any]
) -> Any:
    """Return `x < first() <= ...`."""
    y = first()
    result = compare(names[0], x, y)
    return both(result, lambda: chain(y, names[1:], *rest)) if rest else result
