"""Calls code that is not rewritten: built-in functions, libraries, and functions with no source."""

from __future__ import annotations

import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from engine.arrays.dispatch import apply_function, apply_ufunc, replacement
from engine.arrays.distributions import distribution_method
from engine.compiler.capture.flow.sequences import Clause, Cursor, TracedRange, sequence_of
from engine.compiler.capture.guards.insides import readers
from engine.compiler.capture.guards.origins import REPORTERS, package_of
from engine.compiler.capture.hooks.access import (
    SIMPLE,
    STAND_INS,
    fresh,
    fresh_inside,
    holds_stand_ins,
    is_users,
    peek,
    writable,
)
from engine.compiler.capture.hooks.draws import GENERATORS
from engine.compiler.capture.hooks.substitutes import checked_math
from engine.compiler.capture.rewriting.functions import is_rewritten
from engine.compiler.capture.stand_ins.externals import base_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.scalars import BRANCHES, COMPLEX, FLOAT, Traced, cast
from engine.compiler.capture.stand_ins.stacking import is_number
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, Causes, Kind
from engine.compiler.capture.tape.places import Attribute, Contents, Item, Place, Variable, is_same
from engine.compiler.capture.tape.tape import Tape
from engine.value import Value
from engine.watching.likeness import ABSENT, alike, stored
from engine.watching.watched import watched

_OPAQUE = (
    "calls {}, which needs the plain numbers of traced values. Call it outside the compiled "
    "function and pass in what it gives, or do its work in plain Python or NumPy."
)
_MOVED = (
    "hands on a generator, after a traced branch or loop has drawn from it. Use two generators."
)
_DISPATCHER = type(np.sum)
# NumPy's functions and methods that store into their first argument.
_STORES = {"at", "copyto", "fill", "fill_diagonal", "put", "put_along_axis", "putmask", "place"}
_STORING_METHODS = _STORES | {"sort", "partition"}
_GIVE_PYTHONS = {"item", "tolist", "size", "real"}  # numbers. The rest give NumPy's.
_OF_COLUMNS: dict[str, Callable[[Any], Any]] = {  # pandas' own would ask for plain numbers
    "mean": np.nanmean,
    "var": partial(np.nanvar, ddof=1),
    "std": partial(np.nanstd, ddof=1),
}


def deep(tape: Tape, x: Any, depth: int = 3) -> Any:
    """Return `x` with the stand-ins in it that have taken over from real lists and arrays."""
    x = peek(x)
    kind = type(x)
    if kind not in (list, tuple, dict) or not depth or not (tape.promoted or tape.aliases.links):
        return x
    items = list(x.values()) if kind is dict else x
    if all(map(is_number, set(map(type, items)))):
        return x
    seen = [deep(tape, item, depth - 1) for item in items]
    if all(a is b for a, b in zip(seen, items, strict=True)):
        return x
    return dict(zip(x, seen, strict=True)) if kind is dict else kind(seen)


def _causes(x: Any, depth: int = 4) -> Causes:
    if issubclass(type(x), Value) or type(x) in (Cursor, Clause):
        return FROM_DATA
    if issubclass(type(x), STAND_INS):
        return getattr(x, "causes", FROM_DATA)
    if isinstance(x, np.ndarray):
        return FROM_DATA if x.dtype == object else NO_CAUSES
    items = x.values() if isinstance(x, dict) else x if isinstance(x, (list, tuple)) else ()
    return NO_CAUSES.union(*(_causes(item, depth - 1) for item in items if depth))


def _name(function: Any) -> str:
    module = (getattr(function, "__module__", None) or "").partition("._")[0]
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    name = name or type(function).__name__
    return f"{module}.{name}" if module not in ("", "builtins", "__main__") else name


def call_foreign(tape: Tape, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as it is, and see to it that nothing it does goes unnoticed."""
    owner = getattr(function, "__self__", None)
    is_container = isinstance(owner, (list, dict, set, deque))
    if args and type(args[0]) is Label and _is_pure(function) and not holds_stand_ins(args[1:]):
        return args[0].mapped(lambda option: function(option, *args[1:], **kwargs))
    if not is_container:
        args, kwargs = deep(tape, args), deep(tape, kwargs)
    is_traced = not is_container and holds_stand_ins((args, kwargs))
    is_ours = package_of(function) == "engine"
    try:
        if _is_numpys(function, owner):
            result = _call_numpy(tape, function, owner, is_traced, args, kwargs)
            is_python = type(result) is Traced and result.__class__ in (bool, int, float)
            if is_python and function.__name__ not in _GIVE_PYTHONS:
                return cast(result, Kind(result.kind.dtype))
            return fresh(result)
        if is_traced and (ours := replacement(function)):
            is_math = getattr(function, "__module__", "") == "math"
            return checked_math(ours, *args) if is_math else ours(*args, **kwargs)
        if (ours := distribution_method(function)) and (
            is_traced or holds_stand_ins([getattr(owner, name, ()) for name in ("args", "kwds")])
        ):
            return ours(*args, **kwargs)
        if hasattr(type(owner), "iloc") and function.__name__ in _OF_COLUMNS:
            column: Any = owner
            if column.ndim == 1 and not (args or kwargs) and holds_stand_ins(column.to_numpy()):
                return _OF_COLUMNS[function.__name__](tape.array(column.to_numpy()))
        if is_ours:
            return fresh(function(*args, **kwargs))
        result = _watched(tape, function, owner, args, kwargs)
        if _reads_a_setting(function, args, kwargs, result):
            watched(function)(*args, **kwargs)
        if _name(function).endswith("DataFrame.itertuples"):
            return Cursor(sequence_of(fresh(list(result))))  # type: ignore[arg-type]
        return fresh(result)
    except (TypeError, AttributeError, ValueError, IndexError, RuntimeError) as error:
        if tape.again:  # NumPy puts errors of its own in place of others
            raise tape.again from None
        is_opaque = is_traced and "." in _name(function) and not (is_ours or is_users(function))
        is_solver = package_of(function) == "scipy"  # which is given a function, and no stand-in
        is_inside = any(x in str(tape.refused) for x in (FLOAT, BRANCHES, COMPLEX))
        if (is_opaque or is_solver) and is_inside:
            tape.refuse(_OPAQUE.format(_name(function)), FROM_DATA)
        if tape.refused and tape.refused is not error:
            raise tape.refused from None
        is_sourceless = type(function) is FunctionType and is_users(function)
        is_about_types = isinstance(error, (TypeError, AttributeError))
        is_about_types |= is_opaque and bool(re.search(r"object|\btype\b", str(error)))
        if not (is_traced and is_about_types) or tape.refused or is_ours or is_sourceless:
            raise
        problem = f"calls {_name(function)}, which cannot take traced values: {error}"
    tape.refuse(problem, _causes((args, kwargs)))


def _reads_a_setting(function: Any, args: Any, kwargs: Any, result: Any) -> bool:
    """Say whether a library was asked for something by name, or with no argument at all."""
    owner = getattr(function, "__self__", None)
    if not isinstance(owner, (ModuleType, NoneType)) or isinstance(function, type):
        return False
    if package_of(owner or function) in (None, "builtins", *REPORTERS):
        return False
    if {*map(type, args), *map(type, kwargs.values())} - {str}:
        return False
    is_getter = getattr(function, "__name__", "").lstrip("_").startswith("get")
    is_answer = is_getter or isinstance(result, (int, float, str))
    return is_answer and alike(result, function(*args, **kwargs))


def _is_pure(function: Any) -> bool:
    """Say whether a function only looks a string up."""
    is_method = isinstance(getattr(function, "__self__", None), (dict, list, tuple, str))
    return function is ord or (is_method and function.__name__ in ("get", "index", "find", "count"))


def _is_numpys(function: Any, owner: Any) -> bool:
    return isinstance(function, (np.ufunc, _DISPATCHER)) or (
        issubclass(type(owner), (np.ufunc, np.ndarray))
        and hasattr(owner, getattr(function, "__name__", ""))
    )


def _call_numpy(
    tape: Tape, function: Any, owner: Any, is_traced: bool, args: Any, kwargs: Any
) -> Any:
    name, is_method = function.__name__, issubclass(type(owner), np.ndarray)
    if isinstance(function, np.ufunc) and len(args) == function.nin + 1 == function.nargs:
        *args, kwargs["out"] = args
    if (out := kwargs.get("out")) is not None:
        given = [*[owner] * is_method, *args]
        kwargs["out"] = writable(tape, out[0] if type(out) is tuple else out, *given)
        is_traced = is_traced or holds_stand_ins(kwargs["out"])
    if is_method and name in _STORING_METHODS:
        return getattr(writable(tape, owner, *args[-1:] or [0]), name)(*args, **kwargs)
    if is_method:
        owner = tape.see(owner)
        is_numeric = owner.dtype != object or (owner.size and holds_stand_ins(owner.flat[0], 0))
        lifts = is_numeric and (
            is_traced or (owner.dtype == object and name not in ("tolist", "item"))
        )
        return getattr(tape.array(owner) if lifts else owner, name)(*args, **kwargs)
    if name in _STORES and args:
        args = (writable(tape, args[0], *args[1:]), *args[1:])
    if not is_traced and not holds_stand_ins((args, kwargs), depth=8):
        return function(*args, **kwargs)
    args = [tape.call(list, x) if type(x) in (Cursor, TracedRange) else x for x in args]
    if isinstance(function, _DISPATCHER):
        if name in ("stack", "vstack") and type(args[0]) is TracedList and len(args) == 1:
            return _stacked(tape.array(args[0]).copy(), name, **kwargs)
        return apply_function(function, tuple(args), kwargs)
    if isinstance(function, np.ufunc):
        return apply_ufunc(function, "__call__", *args, **kwargs)
    return apply_ufunc(owner, name, *args, **kwargs)


def _stacked(array: Any, name: str, axis: int = 0) -> Any:
    """Stack a list that a loop has filled, whose items already lie side by side."""
    if name == "vstack":
        return (
            array.reshape(-1, *array.shape[2:]) if array.ndim > 2 else array.reshape(len(array), -1)
        )
    return np.moveaxis(array, 0, axis)


def _places(x: Any, depth: int) -> Iterator[Place]:
    """Yield the places that code which is given `x` could well change."""
    kind = type(x)
    if (kind in SIMPLE and kind not in (tuple, FunctionType)) or issubclass(
        kind, (*STAND_INS, Value, type, ModuleType)
    ):
        return
    found: list[Place] = []
    if kind is FunctionType:
        if is_users(x) and not is_rewritten(x):
            found = list(map(Variable, x.__closure__ or ()))
            found += [Item(x.__globals__, k) for k in x.__code__.co_names if k in x.__globals__]
        elif depth:
            yield from _places(stored(x, "__wrapped__"), depth)
    elif issubclass(kind, (list, set, deque)):
        found = [Contents(x)]
    elif issubclass(kind, dict):
        found = [Item(x, key) for key in x]
    elif kind is not tuple and hasattr(x, "__dict__") and depth:
        found = [Attribute(x, name) for name in vars(x)]
    yield from found
    if depth:
        for inner in (
            x if kind is tuple else (place.get() for place in found if type(place) is not Contents)
        ):
            yield from _places(inner, depth - 1)


def _leads_to_users(x: Any) -> bool:
    """Say whether this is or wraps a function of the user's that is not rewritten."""
    for inner in (x, stored(x, "__wrapped__"), stored(x, "func")):
        if type(inner) is FunctionType and is_users(inner) and not is_rewritten(inner):
            return True
    return False


def _watched(tape: Tape, function: Any, owner: Any, args: Any, kwargs: Any) -> Any:
    """Call a function, and then tell the tape what it has changed of all that it was given."""
    given = all_given = [
        x
        for x in (owner, function, *args, *kwargs.values())
        if type(x) not in SIMPLE or type(x) in (tuple, FunctionType)
    ]
    for x in filter(tape.is_local, given):
        if isinstance(x, GENERATORS) and not tape.draws.catch_up(x):  # type: ignore[attr-defined]
            tape.refuse(_MOVED, tape.draws.drawn[x].table.causes or FROM_DATA)  # type: ignore[attr-defined]
        if hasattr(type(x), "__next__") and type(x) not in (Cursor, Clause):
            tape.changing(x)
    filled = [
        x for x in given if tape.is_local(x) and not isinstance(x, (list, tuple, type, *STAND_INS))
    ]
    given = [x for x in given if not tape.is_fresh(x) or type(x) in (tuple, FunctionType)]
    is_sourceless = type(function) is FunctionType and is_users(function)
    depth = int(is_sourceless or "setattr" in _name(function))
    depth = 3 if tape.region is not tape.root and any(map(_leads_to_users, all_given)) else depth
    given = all_given if depth == 3 else given  # what is new may hold what is older
    before = [(place, place.get()) for x in given for place in _places(x, depth)]
    keys = [
        (x, {*(x if isinstance(x, dict) else vars(x))})
        for x in given
        if isinstance(x, dict) or (depth and hasattr(x, "__dict__") and not isinstance(x, type))
    ]
    things = [*given, *(old for _, old in before)] if tape.region is not tape.root else []
    readings = [
        (thing, read, read())
        for x in things
        if not tape.is_fresh(thing := base_of(x) if type(x) is np.ndarray else x)
        for read in readers(x)
    ]
    if isinstance(owner, OrderedDict) and function.__name__ == "move_to_end":
        tape.changing(owner)
    try:
        return function(*args, **kwargs)
    finally:
        for x in filled:
            fresh_inside(vars(x) if type(x).__dictoffset__ and hasattr(x, "__dict__") else x)
        for x, names in keys:
            kind: Callable[[Any, Any], Place] = Item if isinstance(x, dict) else Attribute
            before += [
                (kind(x, k), ABSENT) for k in (x if kind is Item else vars(x)) if k not in names
            ]
        for place, old in before:
            if not is_same(old, place.get()):
                tape.touch(place, old)
                tape.sightings[id(place.owner)] += bool(depth)  # it may have read it too
                if type(place) is Item and place.get() is ABSENT:
                    tape.removed(place)
        for thing, read, old in readings:
            if not alike(old, read()):
                tape.changing(thing, is_watched=True)
