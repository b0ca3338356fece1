"""`callee(f)` is what rewritten code calls in place of `f`. Its hooks are gathered here too."""

from __future__ import annotations

import contextlib
import logging
import sys
import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from inspect import isgeneratorfunction
from types import BuiltinMethodType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from engine.compiler.capture.flow import branches, scopes, sequences
from engine.compiler.capture.flow.loops import FOREVER
from engine.compiler.capture.flow.scopes import with_numbers
from engine.compiler.capture.guards.origins import is_library
from engine.compiler.capture.hooks import access, control, makers, operators, prelude  # noqa: F401
from engine.compiler.capture.hooks.access import STAND_INS, fresh, holds_stand_ins, is_users
from engine.compiler.capture.hooks.draws import GENERATORS
from engine.compiler.capture.hooks.foreign import call_foreign
from engine.compiler.capture.hooks.substitutes import DECLINED, SUBSTITUTES
from engine.compiler.capture.rewriting.functions import is_rewritten, rewritten
from engine.compiler.capture.stand_ins import list_methods
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.scalars import Traced, require
from engine.compiler.capture.stand_ins.stacking import seen
from engine.compiler.capture.tape.kinds import PYTHON
from engine.compiler.capture.tape.tape import Tape, active, current
from engine.tracing import TraceError
from engine.value import Value
from engine.watching.likeness import from_class

Function = Callable[..., Any]
_PLAIN_PYTHON = prelude.__name__, list_methods.__name__
# These look at their caller's frame, or only at the types of what they are given.
_AS_THEY_ARE = {
    super, locals, globals, vars, eval, exec, dir, breakpoint, print, issubclass,
    slice, sys._getframe,
}  # fmt: skip


def callee(function: Any) -> Any:
    """Return what to call in place of `function`."""
    kind = type(function)
    if (kind is FunctionType and is_rewritten(function)) or (tape := active()) is None:
        return function
    if kind is Label:
        return lambda *args, **kwargs: branches.switch(
            function, lambda option: tape.call(option, *args, **kwargs)
        )
    if function is warnings.warn:
        return partial(_warn, tape) if tape.causes() else function
    if function is np.random.seed:  # unlike its kin, it is no method of the global generator
        function, kind = np.random.rand.__self__.seed, MethodType  # type: ignore[attr-defined]
    if kind in (MethodType, BuiltinMethodType) and (bound := _method(tape, function)):
        return bound
    if kind in (FunctionType, BuiltinMethodType, type(np.sum)) or issubclass(kind, type):
        if function in _AS_THEY_ARE:
            return function
        if function in SUBSTITUTES:
            return partial(_substituted, tape, function)
    if is_users(function) or (kind is FunctionType and function.__module__ in _PLAIN_PYTHON):
        if copy := rewritten(function, HOOKS):
            return partial(_generator, copy) if isgeneratorfunction(copy) else copy
    elif kind is FunctionType and str(function.__module__).startswith("numpy.polynomial."):
        return partial(_followed, tape, function)
    elif str(kind.__module__).startswith("numpy.polynomial."):
        evaluate = from_class(kind, "__call__")
        return partial(rewritten(evaluate, HOOKS) or evaluate, function)
    elif kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    elif kind is np.vectorize and not function.signature and not function.excluded:
        return partial(_vectorized, tape, function)
    elif function is contextlib.suppress:
        return control.suppressing
    elif issubclass(kind, type) and not is_library(function) and kind.__call__ is type.__call__:
        return partial(_construct, tape, function)
    elif issubclass(kind, STAND_INS):
        return function
    elif method := access.own_method(function, "__call__"):
        return partial(callee(method), function)
    return partial(call_foreign, tape, function)


def _method(tape: Tape, function: Any) -> Function | None:
    owner, name = function.__self__, function.__name__
    if issubclass(type(owner), GENERATORS):
        if name == "shuffle" and tape.is_local(owner):
            return partial(call_foreign, tape, function)
        return partial(tape.draws.draw, function)
    if isinstance(owner, logging.Logger):
        return function  # type: ignore[no-any-return]
    if type(owner) is list and name in ("append", "insert", "pop", "remove"):
        return partial(access.resize, owner, name)
    if type(owner) is list and name in _LIST_METHODS:
        return partial(_LIST_METHODS[name], owner)
    if type(owner) is dict and name == "get":
        return partial(_get, tape, owner)
    if type(owner) is deque and name == "append":
        tape.sightings[id(owner)] -= 1
    inner = function.__func__ if type(function) is MethodType else None
    if is_users(inner) or (type(inner) is FunctionType and is_rewritten(inner)):
        return partial(callee(inner), owner)
    return None


def _get(tape: Tape, table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if type(key) is not Label and access.can_search(table, key):
        return tape.call(prelude.looked_up, table, key, default)
    return call_foreign(tape, table.get, key, default)


def _sort(items: list[Any], **options: Any) -> None:
    access.Items(items)[:] = list(callee(sorted)(items, **options))


def _count(items: list[Any], x: Any) -> Any:
    is_traced = holds_stand_ins((x, items))
    return current().call(list_methods.count, items, x) if is_traced else items.count(x)


def _index(items: list[Any], x: Any, *ends: Any) -> Any:
    is_traced = not ends and type(x) in (*access.SIMPLE, Label) and holds_stand_ins((x, items))
    return current().call(list_methods.index, items, x) if is_traced else items.index(x, *ends)


def _extend(items: list[Any], more: Any) -> None:
    operators.binary("iadd", items, more)


_LIST_METHODS: dict[str, Function] = {
    "extend": _extend,
    "sort": _sort,
    "count": _count,
    "index": _index,
}


def _substituted(tape: Tape, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    out = SUBSTITUTES[function](*map(seen, args), **kwargs)  # nothing has read a `*rows` yet
    return call_foreign(tape, function, *args, **kwargs) if out is DECLINED else out


def _followed(tape: Tape, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Compile a library's plain Python, which would otherwise take traced arrays apart."""
    copy = rewritten(function, HOOKS) if holds_stand_ins((args, kwargs)) else None
    return copy(*args, **kwargs) if copy else call_foreign(tape, function, *args, **kwargs)


def _warn(tape: Tape, message: Any, category: Any = None, *_: Any, **__: Any) -> None:
    """Have each call that comes this far warn, with its own numbers in the message."""
    frame = sys._getframe(1)
    module, known = frame.f_globals["__name__"], frame.f_globals.get("__warningregistry__", {})
    where = frame.f_code.co_filename, frame.f_lineno, module, known
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    numbers, make = with_numbers(UserWarning(str.__str__(str(message))))

    def warn(_: Any, *shown: Any) -> list[Any]:
        warnings.warn_explicit(str(make(*(x.item() for x in shown))), category, *where)
        return [np.ones((), bool)]

    # As it is given the indices of the loops, and is checked, it is neither moved nor dropped.
    loops = [Traced(r.index, PYTHON[int], r.causes) for r in tape.region.stack() if r.index]
    (done,) = tape.routine(warn, [sum(loops), *numbers], [((), bool)], None)
    require(done[()], TraceError, "could not warn.")
    tape.warns = True


def _generator(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return fresh(function(*args, **kwargs))


def _vectorized(tape: Tape, function: np.vectorize, *args: Any) -> Any:
    if not holds_stand_ins(args):
        return call_foreign(tape, function, *args)
    return tape.call(prelude.vectorized, function.pyfunc, args, function.otypes)


def _construct(tape: Tape, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    start = from_class(kind, "__init__")
    if type(start) is not FunctionType or issubclass(kind, Value):
        return call_foreign(tape, kind, *args, **kwargs)
    new: Function = kind.__new__
    made = new(kind) if new is object.__new__ else new(kind, *args, **kwargs)
    if isinstance(made, kind):
        # A dataclass's `__init__` has no source, so it is handed the rewritten method to call.
        finish, own = access.own_method(made, "__post_init__"), getattr(fresh(made), "__dict__", {})
        if finish:
            own["__post_init__"] = partial(callee(finish), made)
        try:
            callee(start)(made, *args, **kwargs)
        finally:
            own.pop("__post_init__", None)
    return made


_HOMES = {
    access: "see peek fresh attribute item flat_item Attributes Items",
    operators: "binary unary compare",
    control: "branch both either choose chain loop mapped clause generated listed spread searching "
    "own assigning assign returned shown catching handling Managed",
    scopes: "truth negation",
    sequences: "Filter Yield",
}
HOOKS = SimpleNamespace(
    callee=callee,
    FOREVER=FOREVER,
    **{name: getattr(home, name) for home, names in _HOMES.items() for name in names.split()},
)
