"""`jit`: the same function, from native code."""

from __future__ import annotations

import functools
import sys
from collections import OrderedDict
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.compiler.arguments import NUMBER, array_signature, flatten
from engine.compiler.kernels.threads import get_threads
from engine.compiler.many_rows import plan_for_rows
from engine.compiler.one_call import OneCall
from engine.compiler.outputs import average, stack
from engine.compiler.passes import printer
from engine.compiler.shortcut import MISSED, Shortcut, no_shortcut
from engine.compiler.traces import Key, Trace
from engine.derivatives import nesting

MOST_TRACES = 128
MOST_UNSETTLED = 3


class Jit:
    """A function that is traced once for each set of argument shapes, and compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self.trace_count = 0
        self._shortcut: Shortcut = no_shortcut
        self._traces: OrderedDict[Key, Trace] = OrderedDict()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return what the function returns."""
        if not kwargs and (result := self._shortcut(args)) is not MISSED:
            return result
        if _must_run_eagerly():
            return self.__wrapped__(*args, **kwargs)
        chunks: list[Any] = []
        trace = self.trace(tuple([flatten(x, chunks) for x in args]), kwargs, chunks)
        plan = trace.plan(OneCall, get_threads())
        result = plan(chunks)
        self._shortcut = plan.shortcut
        return result

    def map(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each row of the positional arguments, and stack the results."""
        return self._over_rows(args, kwargs, mean=False)

    def mean(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function on each row of the positional arguments, and average the results."""
        return self._over_rows(args, kwargs, mean=True)

    def _over_rows(self, args: tuple[Any, ...], kwargs: dict[str, Any], mean: bool) -> Any:
        count = row_count(args)
        if mean and not count:
            raise ValueError("mean needs at least one row")
        columns = None if _must_run_eagerly() else _numeric(args)
        if columns is not None:
            chunks: list[Any] = []
            trace = self.trace(row_signatures(columns), kwargs, chunks)
            if not trace.unsettled or count == 1:
                return plan_for_rows(trace, columns, mean)(columns, chunks, mean)
        # Rows of different lengths, or of Values: each is a call of its own.
        rows = zip(*(np.asarray(x) if hasattr(x, "__array__") else x for x in args), strict=True)
        return (average if mean else stack)([self(*row, **kwargs) for row in rows])

    def trace(
        self, positional: tuple[Any, ...], kwargs: dict[str, Any], chunks: list[Any]
    ) -> Trace:
        """Return the trace for these arguments, making it if there is none that still holds."""
        keywords = tuple([(name, flatten(x, chunks)) for name, x in kwargs.items()])
        key = positional, keywords, nesting.depth > 0
        old = self._traces.get(key)
        if old is not None and not old.unsettled and old.unchanged():
            return old
        new = Trace(self.__wrapped__, key)
        self.trace_count += 1
        # Filling a cache or making weights on first use settles down. Counting calls never does.
        if new.unsettled and old is not None:
            new.unsettled += old.unsettled
        if new.unsettled >= MOST_UNSETTLED:
            raise tracing.refusal(
                f"compiles a function that both reads and changes state ({new.captures.change()}), "
                "which the compiled code would not repeat. Pass it in, and return the new state."
            )
        self._traces[key] = new
        if len(self._traces) > MOST_TRACES:
            self._traces.popitem(last=False)
        return new

    def settled(self, *arguments: Any) -> Trace:
        """Return a trace that holds for more than one call."""
        trace = self.trace(*arguments)
        while trace.unsettled:
            trace = self.trace(*arguments)
        return trace

    def explain(self) -> str:
        """Describe the traces made so far: the loops and matrix products found, the time spent."""
        name = getattr(self, "__name__", type(self.__wrapped__).__name__)
        lines = [f"jit({name}): {self.trace_count} trace{'s' * (self.trace_count != 1)} made"]
        for trace in list(self._traces.values()):
            lines += [
                "",
                f"{trace.operations:,} operations on {len(trace.parameters):,} parameters, in "
                f"{trace.dtype}; tracing took {trace.tracing_seconds:.3f} s and compiling "
                f"{trace.compiling_seconds:.3f} s",
            ]
            for (batched, masked), threads in {
                k[:2]: k[2].threads for k in trace.passes_made
            }.items():
                passes, how = (
                    trace.passes(batched, masked),
                    "for each row" if batched else "for one call",
                )
                how += f", with products divided among {threads} threads" * (threads > 1)
                for title, groups in (("forward", passes.forward), ("backward", passes.backward)):
                    if groups:
                        lines.append(f"  {title}, {how}:")
                        lines += [f"    {line}" for line in printer.describe(groups)]
        return "\n".join(lines)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        # As a decorator it has taken its function's name, by which pickle would look for that.
        if (
            self.__module__ != "__main__"
            and getattr(sys.modules.get(self.__module__), name, 0) is self
        ):
            return name
        return Jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


class _Method:
    """A compiled method of one object, which is shared by all rows."""

    def __init__(self, compiled: Jit, instance: Any) -> None:
        self.__wrapped__ = MethodType(compiled.__wrapped__, instance)
        if "_for_methods" not in vars(compiled):
            vars(compiled)["_for_methods"] = Jit(lambda *args, _method, **kw: _method(*args, **kw))
        self._compiled: Jit = vars(compiled)["_for_methods"]
        self.explain = self._compiled.explain

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, _method=self.__wrapped__, **kwargs)

    def map(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.map(*args, _method=self.__wrapped__, **kwargs)

    def mean(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.mean(*args, _method=self.__wrapped__, **kwargs)


def jit(function: Callable[..., Any]) -> Jit:
    """Compile a function of numbers, arrays and Values. `jit(f)` means `f`, or raises TraceError.

    >>> from engine import value_and_grad
    >>> jit(value_and_grad(lambda x: x * x))(3.0)
    (9.0, 6.0)
    """
    return function if isinstance(function, Jit) else Jit(function)


def _must_run_eagerly() -> bool:
    """Inside another trace or a second derivative, the function's own graph is needed."""
    return nesting.symbolic or tracing.is_tracing()


def row_count(args: tuple[Any, ...]) -> int:
    """Return how many rows each argument has."""
    if not args:
        raise TypeError("map and mean need a positional argument with rows")
    for position, x in enumerate(args, 1):
        if not hasattr(x, "__len__") or isinstance(x, (str, dict)) or getattr(x, "ndim", 1) == 0:
            raise TypeError(
                f"positional argument {position} has no rows. Pass it by keyword to share it"
            )
    counts = [len(x) for x in args]
    if len(set(counts)) > 1:
        raise ValueError(f"the arguments must have as many rows as each other, not {counts}")
    return counts[0]


def row_signatures(columns: list[NDArray[Any]]) -> tuple[Any, ...]:
    """Return the signature of one row of each array."""
    return tuple([array_signature(x.shape[1:], x.dtype) if x.ndim > 1 else NUMBER for x in columns])


def _numeric(args: tuple[Any, ...]) -> list[NDArray[Any]] | None:
    columns = []
    for x in args:
        if type(x) is not np.ndarray:
            if isinstance(x, np.ma.MaskedArray):
                return None
            try:
                x = np.asarray(x)
            except ValueError:  # rows of different lengths
                return None
        if x.dtype.kind not in "fiub":
            return None
        columns.append(x)
    return columns
