"""The traces of one function, each kept for as long as the state that it rests on holds."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from engine import tracing
from engine.compiler.arguments import flatten
from engine.compiler.traces import Key, Trace
from engine.derivatives import nesting

MOST_TRACES = 128
MOST_UNSETTLED = 3


class TraceCache:
    """A trace for each signature that a function was lately called with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.count = 0  # of all the traces made
        self.kept: OrderedDict[Key, Trace] = OrderedDict()

    def get(self, positional: tuple[Any, ...], kwargs: dict[str, Any], chunks: list[Any]) -> Trace:
        """Return the trace for these arguments, making it if there is none that still holds."""
        keywords = tuple([(name, flatten(x, chunks)) for name, x in kwargs.items()])
        key = positional, keywords, nesting.depth > 0
        old = self.kept.get(key)
        if old is not None and not old.unsettled and old.unchanged():
            return old
        new = Trace(self.function, key)
        self.count += 1
        # Filling a cache or making weights on first use settles down. Counting calls never does.
        if new.unsettled and old is not None:
            new.unsettled += old.unsettled
        if new.unsettled >= MOST_UNSETTLED:
            raise tracing.refusal(
                f"compiles a function that both reads and changes state ({new.captures.change()}), "
                "which the compiled code would not repeat. Pass it in, and return the new state."
            )
        self.kept[key] = new
        if len(self.kept) > MOST_TRACES:
            self.kept.popitem(last=False)
        return new

    def settled(self, *arguments: Any) -> Trace:
        """Return a trace that holds for more than one call."""
        trace = self.get(*arguments)
        while trace.unsettled:
            trace = self.get(*arguments)
        return trace
