"""`callee(f)` is what rewritten code calls in place of `f`. Its hooks are gathered here too."""

from __future__ import annotations

import contextlib
import logging
import random
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from engine import tracing
from engine.compiler.capture.flow import branches, loops
from engine.compiler.capture.flow.scopes import Scope, negation, truth, with_numbers
from engine.compiler.capture.flow.sequences import (
    Clause,
    Cursor,
    Filter,
    Generated,
    Yield,
    sequence_of,
)
from engine.compiler.capture.hooks import access, iterators, makers, operators, prelude  # noqa: F401
from engine.compiler.capture.hooks.access import STAND_INS, fresh, holds_stand_ins, is_users
from engine.compiler.capture.hooks.draws import GENERATORS
from engine.compiler.capture.hooks.foreign import call_foreign
from engine.compiler.capture.hooks.substitutes import DECLINED, SUBSTITUTES
from engine.compiler.capture.rewriting.functions import is_rewritten, rewritten
from engine.compiler.capture.stand_ins import list_methods
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.patterns import Maybe
from engine.compiler.capture.stand_ins.scalars import Traced, atom_of
from engine.compiler.capture.tape.kinds import PYTHON
from engine.compiler.capture.tape.places import Item, Variable
from engine.compiler.capture.tape.regions import Again
from engine.compiler.capture.tape.tape import Tape, active, current
from engine.compiler.ir.form import BOOL
from engine.tracing import TraceError
from engine.value import Value
from engine.watching.likeness import ABSENT, from_class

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
    if kind is FunctionType and (is_users(function) or function.__module__ in _PLAIN_PYTHON):
        if copy := rewritten(function, HOOKS):
            return partial(_generator, copy) if copy.__code__.co_flags & 0x20 else copy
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
        return _suppressing
    elif issubclass(kind, type) and is_users(function) and kind.__call__ is type.__call__:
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
        draws: Any = tape.draws  # type: ignore[attr-defined]
        skip = isinstance(owner, random.Random) and name in ("choice", "choices", "sample")

        def draw(*args: Any, **kwargs: Any) -> Any:
            # To pick from a list needs only its length, whatever it holds.
            is_plain = not holds_stand_ins((args[skip:], kwargs))
            return fresh(draws.draw(function, is_plain, *args, **kwargs))

        return draw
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
    if type(inner) is FunctionType and (is_rewritten(inner) or is_users(inner)):
        return partial(callee(inner), owner)
    return None


def _get(tape: Tape, table: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if type(key) is not Label and access.can_search(table, key):
        return tape.call(prelude.looked_up, table, key, default)
    return call_foreign(tape, table.get, key, default)


def _sort(items: list[Any], **options: Any) -> None:
    access.Items(items)[:] = list(callee(sorted)(items, **options))


_LIST_METHODS: dict[str, Function] = {
    "extend": lambda items, more: operators.binary("iadd", items, more) and None,
    "sort": _sort,
    "count": lambda items, x: (
        current().call(list_methods.count, items, x)
        if holds_stand_ins((x, items))
        else items.count(x)
    ),
    "index": lambda items, x, *ends: (
        current().call(list_methods.index, items, x)
        if not ends and type(x) in (*access.SIMPLE, Label) and holds_stand_ins((x, items))
        else items.index(x, *ends)
    ),
}


def _substituted(tape: Tape, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    out = SUBSTITUTES[function](*args, **kwargs)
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
    tape.check(atom_of(done[()], BOOL), TraceError, "could not warn.")


def generated(pull: FunctionType, push: FunctionType, *args: Any) -> Any:
    """Return the generator `pull(*args)`, in a form that a loop can take whole."""
    if active() is None:
        return pull(*args)
    return clause(Generated(partial(pull, *args), partial(push, *args)), lambda x: Yield(x))


def _generator(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return fresh(function(*args, **kwargs))


def _vectorized(tape: Tape, function: np.vectorize, *args: Any) -> Any:
    if not holds_stand_ins(args):
        return call_foreign(tape, function, *args)
    arrays = np.broadcast_arrays(*map(tape.array, args))
    return tape.call(prelude.vectorized, function.pyfunc, arrays, function.otypes)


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


@contextlib.contextmanager
def catching(kinds: Callable[[], Any]) -> Iterator[None]:
    """Run the body of a `try`, so that what only a call can raise knows of its handlers."""
    handlers = tape.handlers if (tape := active()) else []
    handlers.append((kinds, tracing.users_line().rstrip(",")))
    try:
        yield
    finally:
        handlers.pop()


@contextlib.contextmanager
def _suppressing(*kinds: type[BaseException]) -> Iterator[None]:
    try:
        with catching(lambda: kinds):
            yield
    except kinds:
        handling()


class Managed:
    """A context manager whose methods are called as any others are."""

    def __init__(self, manager: Any) -> None:
        if not hasattr(type(manager), "__exit__"):
            raise TypeError(f"a {manager.__class__.__name__} is no context manager")
        self.manager = manager

    def __enter__(self) -> Any:
        return callee(self.manager.__enter__)()

    def __exit__(self, *error: Any) -> Any:
        return callee(self.manager.__exit__)(*error)


def handling() -> None:
    """Start an `except` block, unless the error is the tracer's own."""
    if active() and isinstance(sys.exception(), (Again, TraceError)):
        raise


def branch(condition: Any, then: Function, otherwise: Function, dead: tuple[str, ...]) -> None:
    if type(condition) is bool:
        (then if condition else otherwise)()
    else:
        branches.branch(condition, then, otherwise, Scope(dead, then, otherwise))


def loop(items: Any, body: Function, dead: tuple[str, ...], stop: str, nests: bool) -> None:
    scope = Scope(dead, body)
    flag = scope.variables.get(stop)
    if active():
        return loops.loop(items, body, scope, flag, body.__code__, nests)
    for item in iter(int, 1) if items is loops.FOREVER else items:
        if not (flag and flag.get()):
            body(item)
        if flag and flag.get():
            break
    return None


def repeat(_: None, *rest: Any) -> None:
    loop(loops.FOREVER, *rest)


def mapped(items: Any, step: Function, nests: bool) -> Any:
    """Return the generator `step(x) for x in items`."""
    if active() is None:
        return map(step, items)
    if (sequence := sequence_of(items)) is None:
        return clause(items, lambda x: Yield(step(x)))
    item = sequence.item
    return Cursor(sequence._replace(item=lambda i: step(item(i)), site=step.__code__, nests=nests))


def clause(items: Any, step: Function) -> Clause:
    return fresh(Clause(items, step))  # type: ignore[no-any-return]


def listed(items: Any) -> Any:
    return (
        iterators.listed(items)
        if active() and isinstance(items, (Cursor, Clause))
        else fresh(list(items))
    )


def own(variables: FunctionType) -> None:
    """Note the birth of the variables that inner functions assign to."""
    for cell in variables.__closure__ or ():
        fresh(cell)


def assigning(variables: FunctionType, name: str = "") -> None:
    """Note that a function is about to assign to variables that are not its own."""
    if tape := active():
        cells = map(Variable, variables.__closure__ or ())
        for place in [Item(variables.__globals__, name)] if name else cells:
            tape.touch(place)


def assign(variable: FunctionType, x: Any) -> Any:
    """Do `name := x`, given `lambda: name`."""
    assigning(variable)
    variable.__closure__[0].cell_contents = x  # type: ignore[index]
    return x


def returned(x: Any) -> Any:
    """Return a function's result, which is set on every way through it."""
    return x.value if type(x) is Maybe and x.missing is ABSENT else x


def shown(x: Any) -> Any:
    """Return what an f-string is to format."""
    return current().array(x)[()] if issubclass(type(x), Value) and active() else x


HOOKS = SimpleNamespace(
    see=access.see, peek=access.peek, fresh=fresh, attribute=access.attribute, item=access.item,
    Attributes=access.Attributes, Items=access.Items, binary=operators.binary,
    compare=operators.compare, chain=operators.chain, both=operators.both, either=operators.either,
    choose=operators.choose, truth=truth, negation=negation, callee=callee, catching=catching,
    handling=handling, branch=branch, loop=loop, repeat=repeat, mapped=mapped, clause=clause,
    Filter=Filter, Yield=Yield, listed=listed, own=own, assigning=assigning, shown=shown,
    searching=lambda function: prelude.first if function is next else function,
    unary=operators.unary, Managed=Managed, generated=generated, assign=assign,
    returned=returned, spread=lambda items: access.see(fresh(callee(list)(items))),
    flat_item=access.flat_item,
)  # fmt: skip
