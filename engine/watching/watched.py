"""The two ways in which code tells `jit` what its results depend on."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from engine import tracing
from engine.watching.likeness import recorded_by

P = ParamSpec("P")
T = TypeVar("T")

# Takes a call that `watched` hands it, makes it, and has it repeated before each compiled call.
reader: ContextVar[Callable[[partial[Any]], Any]] = ContextVar("reader")


class Unwatched:
    """A base for caches. What they hold can change no result, so `jit` does not look inside."""


def watched(function: Callable[P, T]) -> Callable[P, T]:
    """Have `jit` watch what a function returns, in place of all that its code could read.

    The function is never traced. It runs as plain Python before each compiled call, with the
    arguments that it had, and a different result makes a new trace.
    """

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if not tracing.is_tracing():
            return function(*args, **kwargs)
        reading = partial(function, *args, **kwargs)
        result: T = recorded_by(None, reader.get(partial.__call__), reading)
        return result

    return wraps(function)(call)


def is_watched(function: Any) -> bool:
    """Say whether `watched` made a function."""
    return function.__globals__ is globals()
