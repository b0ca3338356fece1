"""The traces of one function, each used for as long as what it rests on holds."""

from __future__ import annotations

import copy
import os
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from engine import tracing
from engine.compiler.capture.capture import capture
from engine.compiler.capture.signature import Fixed, Nest, Signature, Slot, ends, pack, slots
from engine.compiler.capture.trace import Trace
from engine.compiler.ir.form import BatchMean, Buffer, New
from engine.compiler.runtime.checker import checker
from engine.compiler.runtime.columns import is_dense
from engine.compiler.runtime.pieces import first_row, result
from engine.forking import cached_property
from engine.structures import Container
from engine.value import Value
from engine.watching.likeness import ABSENT

T = TypeVar("T")
MOST_TRACES = 128
MOST_STATES = 8  # traces for the same arguments, each of which a call may have to try
MOST_PROGRAMS = 24  # made from one trace
WARN_AT_STATES, WARN_AT_ARGUMENTS = 10, 100  # new traces, for either cause
MOST_UNSETTLED = 3
_PASSED_AND_CHANGED = (
    "passes an array that the compiled function also changes under another name. Pass a .copy()."
)


class Key(NamedTuple):
    """What selects a trace, apart from the state that the function reads."""

    args: tuple[Signature, ...]
    names: tuple[str, ...] = ()
    kwargs: tuple[Signature, ...] = ()
    rows: int = 0  # how many of the pieces are columns, of which a row is meant
    owner: Fixed | None = None  # a method, with its object
    nested: bool = False  # inside a derivative, where `gradient(f, Params(...))` gives Values

    def signature(self) -> Signature:
        kwargs = Nest(Container(dict, self.names), self.kwargs)
        return Nest(Container(tuple), (Nest(Container(tuple), self.args), kwargs))


class Traced:
    """A Trace, and what has been made from it."""

    def __init__(self, function: Callable[..., Any], key: Key, pieces: Sequence[Any]) -> None:
        started, signature = time.perf_counter(), key.signature()
        self.key, self.slots = key, slots(signature)
        rows = [first_row(*pair) for pair in zip(self.slots[: key.rows], pieces, strict=False)]
        self.trace: Trace = capture(function, signature, [*rows, *pieces[key.rows :]], key.rows)
        self.dense = list(map(is_dense, pieces[: key.rows]))  # which bears on speed alone
        self.slots += slots(self.trace.hidden) if self.trace.hidden else []
        self.results = slots(self.trace.returns)
        self.passed = [k for k, slot in enumerate(self.slots) if slot.is_value]
        self.seeded = [k for k, slot in enumerate(self.results) if slot.is_value]
        # Of a single output, the whole gradient is the seed.
        tapped = enumerate(self.trace.sources if len(self.seeded) > 1 else ())
        self.sources = {k: x for k, x in tapped if x is not None and k in self.seeded}
        assert isinstance(self.trace.returns, Nest)
        self.result, self.effects = self.trace.returns.items
        is_value = isinstance(x := self.result, Slot) and x.element is Value and not x.lists
        self.is_loss = is_value and self.trace.commit is None  # it gives one Value, and that is all
        self.has_batch = any(isinstance(statement, BatchMean) for statement in self.trace.body)
        self.seconds = time.perf_counter() - started
        self.made: dict[Hashable, Any] = {}

    @cached_property
    def unchanged(self) -> Callable[[], bool]:
        """Says whether the trace holds for the next call."""
        return checker(self.trace.facts())

    @cached_property
    def constants(self) -> dict[Buffer, Any]:
        """Those for a call. A captured array may be edited before the call's backward pass."""
        found = self.trace.constants
        return {buffer: x.copy() for buffer, x in found.items()} if self.seeded else found

    def make(self, build: Callable[..., T], *how: Hashable) -> T:
        """Return `build(self, *how)`, which is called once."""
        made: T = self.made.get((build, how), ABSENT)
        return self.keep((build, how), build(self, *how)) if made is ABSENT else made

    def keep(self, key: Hashable, made: T) -> T:
        self.made = dict([*self.made.items(), (key, made)][-MOST_PROGRAMS:])
        return made

    def commit(self, effects: Iterable[Any]) -> None:
        """Change what the function changes, given the outputs that follow its result."""
        if self.trace.commit is not None:
            self.trace.commit(result(self.effects, iter(effects)))

    def without_effects(self) -> Traced:
        """Return the same for a call that changes nothing."""
        trace, quiet = self.trace, copy.copy(self)
        count = len(trace.results) - trace.effects
        quiet.effects = Nest(Container(tuple), ())
        quiet.trace = own = copy.copy(trace)
        own.body, own.commit = [*map(New, trace.results[count:]), *trace.body], None
        own.results, own.sources = trace.results[:count], trace.sources[:count]
        own.effects, own.state = 0, []
        own.returns = Nest(Container(tuple), (self.result, quiet.effects))
        quiet.results, quiet.seeded = self.results[:count], [k for k in self.seeded if k < count]
        quiet.sources, quiet.made = {}, {}
        return quiet

    def columns(self, length: int) -> list[Buffer]:
        """Return a buffer of `length` rows for each argument of which a row is meant."""
        pairs = zip(self.trace.arguments, self.dense, strict=False)
        return [Buffer((length, *x.shape), x.dtype, x.name, dense) for x, dense in pairs]

    def suits(self, pieces: Sequence[Any]) -> bool:
        """Say whether the integers that it holds only for are these."""
        return all(pieces[k] == n for k, n in self.trace.fixed.items())

    def add_implicit(self, pieces: list[Any]) -> bool:
        """Append what else a call reads, unless that has changed its type or shape."""
        if self.trace.implicit is None:
            return True
        more: list[Any] = []
        if pack(self.trace.implicit(), more) != self.trace.hidden:
            return False
        for array in self.trace.overwritten:
            for x in pieces:
                if isinstance(x, np.ndarray) and np.may_share_memory(x, array):
                    raise tracing.refusal(_PASSED_AND_CHANGED)
        pieces += more
        return True


class Traces:
    """The latest traces of a function, or of a method for any of its objects."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count = 0  # of all that were made
        self.kept: list[Traced] = []  # the oldest first
        self.derivatives: dict[Hashable, Any] = {}  # of the function, each compiled as a whole
        self._by_key: dict[Key, tuple[Traced, ...]] = {}  # the last used first
        self._changes, self._warned = 0, False

    def get(
        self, function: Callable[..., Any], key: Key, pieces: list[Any], implicit: bool = True
    ) -> Traced:
        """Return a trace that holds for this call. Append its `implicit` arguments to `pieces`."""
        candidates = self._by_key.get(key, ())
        for traced in candidates:
            holds = (not traced.trace.fixed or traced.suits(pieces)) and traced.unchanged()
            if holds and (not implicit or traced.add_implicit(pieces)):
                if traced is not candidates[0]:
                    self._by_key[key] = (traced, *(t for t in candidates if t is not traced))
                return traced
        stale = [traced for traced in candidates if traced.suits(pieces)]
        self._warn(key, stale)
        traced = Traced(function, key, pieces)
        self._add(traced, stale[MOST_STATES - 1 :])
        if implicit and not traced.add_implicit(pieces):
            raise _unsettled(traced)
        return traced

    def settled(
        self, function: Callable[..., Any], key: Key, pieces: list[Any], implicit: bool = True
    ) -> Traced:
        """Return a trace that holds for more than one call. The first may have made weights."""
        given = len(pieces)
        for _ in range(MOST_UNSETTLED):
            count, traced = self.count, self.get(function, key, pieces, implicit)
            if count == self.count or traced.unchanged():
                return traced
            del pieces[given:]
        raise _unsettled(traced)

    def _add(self, traced: Traced, surplus: Sequence[Traced]) -> None:
        self.count += 1
        kept = [*(old for old in self.kept if old not in surplus), traced][-MOST_TRACES:]
        # Other threads may be reading, so nothing is changed in place.
        by_key: dict[Key, tuple[Traced, ...]] = {}
        for each in kept:
            by_key[each.key] = (each, *by_key.get(each.key, ()))
        self.kept, self._by_key = kept, by_key

    def _warn(self, key: Key, stale: Sequence[Traced]) -> None:
        self._changes += bool(stale)
        if self._warned:
            return
        if stale and self._changes >= WARN_AT_STATES:
            change = stale[0].trace.change() or "state that it assigns changes its type or shape"
            cause = f"{change}. Pass what changes as an argument"
        elif not stale and self.count >= WARN_AT_ARGUMENTS and self.kept:
            cause = _difference(self.kept[-1].key, key)
        else:
            return
        self._warned = True
        message = f"jit({self.name}) has been traced {self.count} times, which is slow: {cause}."
        warnings.warn(message, RuntimeWarning, stacklevel=_users_level())


def _difference(old: Key, new: Key) -> str:
    for before, now in zip(ends(old.signature()), ends(new.signature()), strict=False):
        if isinstance(before, Slot) and isinstance(now, Slot) and before.shape != now.shape:
            return f"a shape keeps changing, now from {before.shape} to {now.shape}. Pad the data"
        if before != now and isinstance(now, Fixed):
            return f"it is passed a new {type(now.thing).__name__} each time. Pass numbers instead"
    if old.owner != new.owner:
        return "each object has traces of its own. Pass its numbers to a function instead"
    if old == new:
        return "an integer argument that sets a shape keeps changing. Pad the data"
    return "the types or lengths of its arguments keep changing. Pad the data"


def _users_level() -> int:
    engine = os.path.dirname(tracing.__file__) + os.sep
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(engine):
        level, frame = level + 1, frame.f_back
    return level


def _unsettled(traced: Traced) -> Exception:
    change = traced.trace.change() or "its type or shape changes"
    return tracing.refusal(
        f"compiles a function that both reads and changes state ({change}), which the compiled "
        "code would not repeat. Pass it in, and return the new state."
    )
