"""What rewritten code calls in place of Python's branches, loops, `try`, `with` and `:=`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

from engine import tracing
from engine.compiler.capture.flow import branches, loops
from engine.compiler.capture.flow.scopes import Scope, unwrapped
from engine.compiler.capture.flow.sequences import Clause, Cursor, Generated, Yield, sequence_of
from engine.compiler.capture.hooks import iterators, prelude
from engine.compiler.capture.hooks.access import fresh, see
from engine.compiler.capture.hooks.operators import compare
from engine.compiler.capture.stand_ins.patterns import Maybe
from engine.compiler.capture.stand_ins.scalars import Traced
from engine.compiler.capture.tape.places import Item, Variable
from engine.compiler.capture.tape.regions import Again
from engine.compiler.capture.tape.tape import active, current
from engine.tracing import TraceError
from engine.value import Value
from engine.watching.likeness import ABSENT

Function = Callable[..., Any]


def _callee(function: Function) -> Any:
    return tape.callee(function) if (tape := active()) else function


def branch(condition: Any, then: Function, otherwise: Function, dead: tuple[str, ...]) -> None:
    if type(condition) is bool:
        (then if condition else otherwise)()
    else:
        branches.branch(condition, then, otherwise, Scope(dead, then, otherwise))


def both(first: Any, rest: Callable[[], Any]) -> Any:
    """Return `first and rest()`."""
    return branches.branch(first, rest, lambda: _if_traced(first, False), Scope())


def either(first: Any, rest: Callable[[], Any]) -> Any:
    """Return `first or rest()`."""
    return branches.branch(first, lambda: _if_traced(see(first), True), rest, Scope())


def _if_traced(x: Any, known: bool) -> Any:
    return known if type(x) is Traced and x.__class__ is bool else x


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Return `then() if condition else otherwise()`."""
    x = branches.branch(condition, then, otherwise, Scope())
    return unwrapped(x) if type(x) is Maybe and x.missing is not None else x


def chain(
    x: Any, names: tuple[str, ...], first: Callable[[], Any], *rest: Callable[[], Any]
) -> Any:
    """Return `x < first() <= ...`."""
    y = first()
    result = compare(names[0], x, y)
    return both(result, lambda: chain(y, names[1:], *rest)) if rest else result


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


def generated(pull: FunctionType, push: FunctionType, *args: Any) -> Any:
    """Return the generator `pull(*args)`, in a form that a loop can take whole."""
    if active() is None:
        return pull(*args)
    return clause(Generated(partial(pull, *args), partial(push, *args)), lambda x: Yield(x))


def listed(items: Any) -> Any:
    is_ours = active() and type(items) in (Cursor, Clause)
    return iterators.listed(items) if is_ours else fresh(list(items))


def spread(items: Any) -> Any:
    """Return `[*items]`."""
    return see(fresh(_callee(list)(items)))


def searching(function: Function) -> Function:
    """Return what to call for `next` of a generator expression, which nobody can ask again."""
    return prelude.first if function is next else function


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
def suppressing(*kinds: type[BaseException]) -> Iterator[None]:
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
        return _callee(self.manager.__enter__)()

    def __exit__(self, *error: Any) -> Any:
        return _callee(self.manager.__exit__)(*error)


def handling() -> None:
    """Start an `except` block, unless the error is the tracer's own."""
    if active() and isinstance(sys.exception(), (Again, TraceError)):
        raise
