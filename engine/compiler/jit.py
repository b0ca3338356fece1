"""`jit`: the same function, from native code."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.rewriting.source import adopt, portable
from engine.compiler.capture.signature import Fixed
from engine.compiler.runtime.dispatch import Dispatcher
from engine.compiler.runtime.explain import explain
from engine.compiler.runtime.traces import MOST_TRACES, Traces


class Jit:
    """A function that is traced once for each kind of arguments, and compiled."""

    # As a slot, `__call__` can be a shortcut itself, with no method in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., Any], traces: Traces | None = None, owner: Fixed | None = None
    ) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, me = function, weakref.ref(self)

        def offer(way: str, shortcut: Callable[..., Any]) -> None:
            if (compiled := me()) is not None:
                setattr(compiled, "__call__" if way == "call" else f"_{way}", shortcut)

        traces = traces or Traces(getattr(function, "__name__", type(function).__name__))
        general = self._general = Dispatcher(function, traces, owner, offer)
        self.__call__, self._map, self._mean = general.call, general.map, general.mean
        self._bound: Jit | None = None  # as a method of the object that used it last

    @property
    def trace_count(self) -> int:
        """How many times the function has been traced."""
        return self._general.traces.count

    def map(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each row of the positional arguments, and stack the results."""
        return self._map(*args, **kwargs)

    def mean(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each row of the positional arguments, and average the results."""
        return self._mean(*args, **kwargs)

    def explain(self, form: bool = False) -> str:
        """Describe the traces made so far: the loops and matrix products found, the time spent.

        With `form`, print every statement, as traced and as compiled.
        """
        return explain(self._general.traces, form)

    def _compile_derivative(self, derivative: Callable[..., Any], kind: Hashable) -> Jit:
        """Make `grad(jit(f))` mean `jit(grad(f))`. Written in a loop, it still compiles once."""
        traces, key = self._general.traces, (kind, self._general.owner)
        if (found := traces.derivatives.get(key)) is None:
            found = Jit(derivative)
            traces.derivatives = dict([*traces.derivatives.items(), (key, found)][-MOST_TRACES:])
        return found

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        bound = self._bound
        if bound is None or getattr(bound.__wrapped__, "__self__", None) is not instance:
            method = MethodType(self.__wrapped__, instance)
            bound = self._bound = Jit(method, self._general.traces, Fixed(method))
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        # As a decorator it has taken its function's name, by which pickle would look for that.
        if self.__module__ != "__main__" and getattr(module, name, 0) is self:
            return name
        if self._general.owner is not None:
            method = self._general.owner.thing
            return getattr, (method.__self__, method.__name__)
        return _unpickled, (self.__wrapped__, portable(Captures(self.__wrapped__).functions))

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _unpickled(function: Callable[..., Any], sources: list[str]) -> Jit:
    adopt(sources)  # a notebook's cells are in no file that this process could read
    return Jit(function)


def jit(function: Callable[..., Any]) -> Jit:
    """Compile a function of numbers, arrays and Values. `jit(f)` means `f`, or raises TraceError.

    >>> from engine import value_and_grad
    >>> jit(value_and_grad(lambda x: x * x))(3.0)
    (9.0, 6.0)
    """
    return function if isinstance(function, Jit) else Jit(function)
