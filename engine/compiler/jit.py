"""`jit`: the same function, from native code."""

from __future__ import annotations

import functools
import sys
import weakref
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
from engine.compiler.trace_cache import TraceCache
from engine.derivatives import nesting


def _call(traces: TraceCache, owner: weakref.ref[Jit], /, *args: Any, **kwargs: Any) -> Any:
    """Return what the function returns, and have the next call try this one's shortcut."""
    if _must_run_eagerly():
        return traces.function(*args, **kwargs)
    chunks: list[Any] = []
    trace = traces.get(tuple([flatten(x, chunks) for x in args]), kwargs, chunks)
    plan = trace.plan(OneCall, get_threads())
    if (compiled := owner()) is not None:
        general = functools.partial(_call, traces, owner)
        compiled.__call__ = plan.shortcut(general) if plan.is_used and plan.shortcut else general
    return plan(chunks)


class Jit:
    """A function that is traced once for each set of argument shapes, and compiled."""

    # As a slot, `__call__` can be the shortcut itself, with no method in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"jit takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._traces = function, TraceCache(function)
        self.__call__ = functools.partial(_call, self._traces, weakref.ref(self))

    @property
    def trace_count(self) -> int:
        """How many times the function has been traced."""
        return self._traces.count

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
            trace = self._traces.get(row_signatures(columns), kwargs, chunks)
            if not trace.unsettled or count == 1:
                return plan_for_rows(trace, columns, mean)(columns, chunks, mean)
        # Rows of different lengths, or of Values: each is a call of its own.
        rows = zip(*(np.asarray(x) if hasattr(x, "__array__") else x for x in args), strict=True)
        return (average if mean else stack)([self(*row, **kwargs) for row in rows])

    def explain(self) -> str:
        """Describe the traces made so far: the loops and matrix products found, the time spent."""
        name = getattr(self, "__name__", type(self.__wrapped__).__name__)
        lines = [f"jit({name}): {self.trace_count} trace{'s' * (self.trace_count != 1)} made"]
        for trace in list(self._traces.kept.values()):
            lines += [
                "",
                f"{trace.operations:,} operations on {len(trace.parameters):,} parameters, in "
                f"{trace.dtype}; tracing took {trace.tracing_seconds:.3f} s and compiling "
                f"{trace.compiling_seconds:.3f} s",
            ]
            teams = {(batched, masked): team for batched, masked, team in sorted(trace.passes_made)}
            for (batched, masked), (threads, _) in teams.items():
                passes = trace.passes(batched, masked)  # undivided, as the user wrote it
                how = "for each row" if batched else "for one call"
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
