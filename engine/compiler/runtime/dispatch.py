"""Finds the trace for each call of a compiled function, and the driver to run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from engine import tracing
from engine.compiler.capture.signature import Fixed, pack, stored_slot
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import BatchMean
from engine.compiler.runtime import batch, looping
from engine.compiler.runtime.call import alone, call
from engine.compiler.runtime.columns import Uneven, iterable, row_count, split
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.lengths import Lengths
from engine.compiler.runtime.shortcut import Way, shortcut
from engine.compiler.runtime.traces import Key, Traced, Traces
from engine.derivatives import is_nested


class Dispatcher:
    """The general path of `call`, `map` and `mean`. It offers a shortcut for the next time."""

    def __init__(
        self, function: Way, traces: Traces, owner: Fixed | None, offer: Callable[[str, Way], None]
    ) -> None:
        self.function, self.traces, self.owner, self.offer = function, traces, owner, offer
        self.lengths = Lengths(function)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := tracing.recorder()) is not None:
            return recorder.call(self.function, *args, **kwargs)
        longer = self.lengths.padded(args)
        padded = longer and self._padded(longer, kwargs)
        traced, pieces = padded or self._traced(self.function, args, kwargs, self.owner)
        function = traced.make(alone)
        driver = partial(self._one_call, traced, function)
        returned = driver(pieces, args, kwargs)
        positions = self.lengths.positions if padded else ()
        if bind := _shortened("call", traced, function, pieces, positions):
            self.offer("call", bind(self.call, driver))
        return returned

    def _one_call(
        self, traced: Traced, function: Function, pieces: list[Any], args: Any, kwargs: Any
    ) -> Any:
        try:
            return call(traced, function, pieces)
        except Exception as error:
            if _skipped_effects(traced, error):
                with suppress(Exception):
                    self.function(*args, **kwargs)  # which does all that comes before the error
            raise

    def _traced(
        self, function: Way, args: Sequence[Any], kwargs: dict[str, Any], owner: Fixed | None
    ) -> tuple[Traced, list[Any]]:
        key, pieces = _key(args, kwargs, owner, by_rows=False)
        return self.traces.get(function, key, pieces), pieces

    def _padded(self, longer: list[Any], kwargs: dict[str, Any]) -> tuple[Traced, list[Any]] | None:
        """Return a trace that serves arguments of many lengths, if the function allows that."""
        lengths, function = self.lengths, self.lengths.shortened
        try:
            traced, pieces = self._traced(function, longer, kwargs, Fixed(function))
        except Exception:  # which the trace for this very length raises too, if it is the user's
            lengths.is_hopeless = True
            return None
        lengths.is_hopeless = 0 in traced.trace.fixed
        return traced, pieces

    def map(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._over_rows(args, kwargs, mean=False)

    def mean(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._over_rows(args, kwargs, mean=True)

    def for_rows(
        self, args: Sequence[Any], kwargs: dict[str, Any], implicit: bool = True
    ) -> tuple[Traced, list[Any]]:
        """Return the trace of one row, and the pieces with whole columns first."""
        key, pieces = _key(args, kwargs, self.owner, by_rows=True)
        return self.traces.settled(self.function, key, pieces, implicit), pieces

    def _over_rows(self, args: tuple[Any, ...], kwargs: dict[str, Any], mean: bool) -> Any:
        count = row_count(args)
        if mean and not count:
            raise ValueError("mean needs at least one row")
        if tracing.is_tracing():
            return _traced_loop(self.function, args, kwargs, mean)
        try:
            traced, pieces = self.for_rows(args, kwargs)
        except Uneven:
            pass
        except tracing.TraceError:
            # A call of its own can take a shape from an integer, or settle state that has changed.
            if not count:
                raise
        else:
            if not batch.must_take_turns(traced):
                plan = traced.make(batch.Plan, mean)
                way, function = "mean" if mean else "map", plan.function(traced, count)
                driver = partial(self._batch, traced, plan, function)
                returned = driver(pieces, args, kwargs)
                if bind := _shortened(way, traced, function, pieces):
                    self.offer(way, bind(getattr(self, way), driver))
                return returned
        return looping.over_rows(self.call, [iterable(x) for x in args], kwargs, mean)

    def _batch(
        self, traced: Traced, plan: batch.Plan, function: Function, pieces: list[Any], args: Any,
        kwargs: Any,
    ) -> Any:  # fmt: skip
        try:
            return plan.run(traced, function, pieces, len(args[0]))
        except Exception as error:
            if not _skipped_effects(traced, error):
                raise
        return looping.over_rows(self.call, [iterable(x) for x in args], kwargs, plan.mean)


def _key(
    args: Sequence[Any], kwargs: dict[str, Any], owner: Fixed | None, by_rows: bool
) -> tuple[Key, list[Any]]:
    pieces: list[Any] = []
    given = tuple([split(x, pieces) if by_rows else pack(x, pieces, True) for x in args])
    columns = len(pieces) if by_rows else 0
    shared = tuple([pack(x, pieces, True) for x in kwargs.values()]) if kwargs else ()
    return Key(given, tuple(kwargs), shared, columns, owner, is_nested()), pieces


def _shortened(
    way: str, traced: Traced, function: Function, pieces: list[Any], padded: tuple[int, ...] = ()
) -> Callable[[Way, Way], Way] | None:
    """Return the shortcut, which is worth making only for a function that is used again."""
    function.calls += 1
    if function.calls < 2 or not all(stored_slot(pieces[k]) for k in function.passed):
        return None
    has_values = function.passed or function.seeded
    is_plain = not (has_values or traced.trace.implicit or traced.trace.commit)
    return traced.make(shortcut, function, function.code.usual if is_plain else None, way, padded)


def _skipped_effects(traced: Traced, error: Exception) -> bool:
    """Say whether the function's own error has ended a run, whose effects come only at its end."""
    is_ours = isinstance(error, (tracing.TraceError, MemoryError))
    return traced.trace.commit is not None and not is_ours and not traced.has_batch


def _traced_loop(function: Way, args: Sequence[Any], kwargs: Any, mean: bool) -> Any:
    """Inside another compiled function, the rows are a loop like any other, and no batch."""
    top = current().root.block
    before = len(top)
    returned = looping.over_rows(function, list(map(iterable, args)), kwargs, mean)
    if any(isinstance(statement, BatchMean) for statement in top[before:]):
        raise tracing.refusal(
            "calls map or mean of a function that uses batch_mean, inside another compiled "
            "function. Call it from outside, or use model.eval()."
        )
    return returned
