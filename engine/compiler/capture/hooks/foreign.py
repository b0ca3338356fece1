"""Calls code that is not rewritten: built-in functions, libraries, and functions with no source."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from types import ModuleType, NoneType
from typing import Any

import numpy as np

from engine.arrays.dispatch import apply_function, apply_ufunc, replacement
from engine.arrays.distributions import distribution_method
from engine.compiler.capture.flow.sequences import Clause, Cursor, TracedRange, sequence_of
from engine.compiler.capture.guards.origins import REPORTERS, is_library, package_of
from engine.compiler.capture.hooks.access import (
    STAND_INS,
    fresh,
    holds_stand_ins,
    is_users,
    peek,
    writable,
)
from engine.compiler.capture.hooks.changes import call_watched
from engine.compiler.capture.hooks.substitutes import checked_math
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.scalars import (
    BRANCHES,
    COMPLEX,
    FLOAT,
    Traced,
    are_numbers,
    cast,
)
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, Causes
from engine.compiler.capture.tape.tape import Tape
from engine.value import Value
from engine.watching.likeness import alike
from engine.watching.watched import watched

_OPAQUE = (
    "calls {}, which needs the plain numbers of traced values. Call it outside the compiled "
    "function and pass in what it gives, or do its work in plain Python or NumPy."
)
# Their C code trusts `astype`, and would read the addresses of stand-ins as integers.
_READS_RAW_MEMORY = "scipy.ndimage.distance_transform"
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
# Given a column, NumPy calls those methods, which skip NaN.
_SKIPPING_NAN: dict[Any, Any] = {np.mean: np.nanmean, np.var: np.nanvar, np.std: np.nanstd}


def deep(tape: Tape, x: Any, depth: int = 3) -> Any:
    """Return `x` with the stand-ins in it that have taken over from real lists and arrays."""
    x = peek(x)
    kind = type(x)
    if kind not in (list, tuple, dict) or not depth or not (tape.promoted or tape.aliases.links):
        return x
    items = list(x.values()) if kind is dict else x
    if are_numbers(items):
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
    try:
        return fresh(_call(tape, function, owner, is_traced, args, kwargs))
    except (TypeError, AttributeError, ValueError, IndexError, RuntimeError) as error:
        if not _is_about_stand_ins(tape, function, is_traced, error):
            raise
        problem = f"calls {_name(function)}, which cannot take traced values: {error}"
    tape.refuse(problem, _causes((args, kwargs)))


def _call(tape: Tape, function: Any, owner: Any, is_traced: bool, args: Any, kwargs: Any) -> Any:
    if any(function is f for f in _SKIPPING_NAN) and len(args) == 1 and _is_computed_column(*args):
        return _SKIPPING_NAN[function](tape.array(args[0].to_numpy()), **kwargs)
    if _is_numpys(function, owner):
        result = _call_numpy(tape, function, owner, is_traced, args, kwargs)
        is_python = type(result) is Traced and result.__class__ in (bool, int, float)
        is_numpys = is_python and function.__name__ not in _GIVE_PYTHONS
        return cast(result, result.kind.element) if is_numpys else result
    if is_traced and (ours := replacement(function)):
        is_math = getattr(function, "__module__", "") == "math"
        return checked_math(ours, *args) if is_math else ours(*args, **kwargs)
    if (ours := distribution_method(function)) and (
        is_traced or holds_stand_ins([getattr(owner, name, ()) for name in ("args", "kwds")])
    ):
        return ours(*args, **kwargs)
    if not (args or kwargs) and _is_computed_column(owner) and function.__name__ in _OF_COLUMNS:
        return _OF_COLUMNS[function.__name__](tape.array(owner.to_numpy()))
    if package_of(function) == "engine":
        return function(*args, **kwargs)
    if is_traced and _name(function).startswith(_READS_RAW_MEMORY):
        tape.refuse(_OPAQUE.format(_name(function)), FROM_DATA)
    result = call_watched(tape, function, args, kwargs)
    if _reads_a_setting(function, args, kwargs, result):
        watched(function)(*args, **kwargs)
    if _name(function).endswith("DataFrame.itertuples"):
        return Cursor(sequence_of(fresh(list(result))))  # type: ignore[arg-type]
    return result


def _is_computed_column(x: Any) -> bool:
    return hasattr(type(x), "iloc") and x.ndim == 1 and holds_stand_ins(x.to_numpy())


def _is_about_stand_ins(tape: Tape, function: Any, is_traced: bool, error: Exception) -> bool:
    """Judge a call's error. Raise what it hides: NumPy puts its own errors in place of others."""
    if tape.again:
        raise tape.again from None
    package = package_of(function)
    is_opaque = (
        is_traced and "." in _name(function) and package != "engine" and is_library(function)
    )
    is_inside = any(x in str(tape.refused) for x in (FLOAT, BRANCHES, COMPLEX))
    if is_inside and (is_opaque or package == "scipy"):  # a solver is given only a function
        tape.refuse(_OPAQUE.format(_name(function)), FROM_DATA)
    if tape.refused and tape.refused is not error:
        raise tape.refused from None
    if not is_traced or tape.refused or package == "engine" or is_users(function):
        return False
    names_a_type = is_opaque and bool(re.search(r"object|\btype\b", str(error)))
    return names_a_type or isinstance(error, (TypeError, AttributeError))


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
        is_numeric = owner.dtype != object or (owner.size and holds_stand_ins(owner.item(0), 0))
        computes = is_traced or (owner.dtype == object and name not in ("tolist", "item"))
        owner = tape.array(owner) if is_numeric and computes else owner
        return getattr(owner, name)(*args, **kwargs)
    if name in _STORES and args:
        args = (writable(tape, args[0], *args[1:]), *args[1:])
    if not is_traced and not holds_stand_ins((args, kwargs), depth=8):
        return function(*args, **kwargs)
    args = [tape.call(list, x) if type(x) in (Cursor, TracedRange) else x for x in args]
    if isinstance(function, _DISPATCHER):
        return apply_function(function, tuple(args), kwargs)
    if isinstance(function, np.ufunc):
        return apply_ufunc(function, "__call__", *args, **kwargs)
    return apply_ufunc(owner, name, *args, **kwargs)
