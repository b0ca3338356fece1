"""Decides how to trace a loop: as a loop, or pass by pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import closing
from functools import partial
from itertools import count as counting
from types import FunctionType
from typing import Any

from engine import tracing
from engine.compiler.capture.flow.branches import branch
from engine.compiler.capture.flow.carrying import Kept, Peel
from engine.compiler.capture.flow.progress import Progress
from engine.compiler.capture.flow.scopes import MARK, Scope, negation
from engine.compiler.capture.flow.sequences import (
    Clause,
    Cursor,
    Filter,
    Generated,
    Sequence,
    Yield,
    sequence_of,
)
from engine.compiler.capture.guards.origins import is_library
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import alike, index_of, most
from engine.compiler.capture.stand_ins.patterns import SHORT, Misfit, describe, settled
from engine.compiler.capture.stand_ins.scalars import Traced, causes_of, require
from engine.compiler.capture.stand_ins.shelves import allocate
from engine.compiler.capture.tape.kinds import DATA, FROM_DATA
from engine.compiler.capture.tape.places import Attribute, Contents, Variable
from engine.compiler.capture.tape.tape import LIMIT, current
from engine.compiler.ir.form import MOST
from engine.tracing import TraceError
from engine.watching.likeness import from_class

Body = Callable[[Any], None]
FOREVER = Sequence(lambda: MOST, lambda i: None)  # what a `while` goes over
_RESIZES = "changes the length of the list that it goes over. Write while i < len(items)."
_OVERRUNS = (
    "leaves a loop when the data says so, but its iterator changes something with each item. "
    "Loop over a range, or over a generator function that has no `try` or `with`."
)
_PEELS = 2
_LONGEST_START = 128  # passes that are unrolled before the last try to keep the rest
_MOST_OPEN_PASSES = 2000  # unrolled, over an iterator that may have no end
_LONG_PASS = 150  # statements, which take LLVM several milliseconds each time


class _Loop:
    def __init__(self, body: Body, scope: Scope, stop: Variable | None, site: Hashable) -> None:
        self.tape, self.body, self.scope, self.stop, self.site = current(), body, scope, stop, site
        self.reason = "it goes over an iterator that has no length and no index"

    def stopped(self) -> Any:
        return self.stop.get() if self.stop else False

    def one_pass(self, item: Callable[[], Any]) -> None:
        if self.stopped() is False:
            self.body(item())
        else:
            branch(negation(self.stopped()), lambda: self.body(item()), lambda: None, self.scope)

    def over(self, sequence: Sequence, nests: bool, peels: int = _PEELS) -> None:
        tape, done, total = self.tape, 0, sequence.length()
        if not _is_worth_keeping(sequence, nests) and self._is_small(sequence):
            return None
        self.site = self.site, sequence.site, tracing.users_line()
        while self.site not in tape.lessons.concrete and self.stopped() is not True:
            is_known = type(total) is not Traced
            least = total if is_known else total.atom.low  # passes that every call makes
            if is_known and done >= total:
                return None
            if reason := tape.lessons.concrete.get((self.site, done)):
                self.reason = reason
            else:
                try:
                    return self._keep(sequence, total, done, may_peel=done < min(peels, least))
                except Peel:
                    self.one_pass(partial(sequence.item, done))
                    done += 1
                    continue
                except (MemoryError, RecursionError):
                    raise
                except Exception as error:
                    if not is_known or (total == MOST and type(self.stopped()) is Traced):
                        self._give_up(error, causes_of(total, self.stopped()))
                    tape.refused, self.reason = None, str(error).partition(". ")[0].rstrip(".")
            later = 4 * max(done, 2)  # by when a window may have filled, or a dict have its keys
            if not (is_known and peels and later <= min(_LONGEST_START, total // 2)):
                break
            while done < later and self.stopped() is not True and _is_as_long(sequence, total):
                self.one_pass(partial(sequence.item, done))
                done += 1
            if done < later:
                break
        self.reason = tape.lessons.concrete.get(self.site, self.reason)
        return self.unroll(self._items(sequence, done), total)

    def _is_small(self, sequence: Sequence) -> bool:
        """Unroll a short loop, unless it only counts and its first pass turns out to be long."""
        tape, items = self.tape, self._items(sequence, 0)

        def first_pass() -> None:
            self.scope.watch(tape.region)
            before = tape.builder.count
            self.one_pass(lambda: sequence.item(0))
            if tape.builder.count - before > _LONG_PASS:
                raise Peel

        trial = "first pass", self.site
        may_try = self.stopped() is not True and trial not in tape.lessons.concrete
        if sequence.counts and sequence.length() >= 3 and may_try:
            try:
                tape.attempt(first_pass, trial)
            except Peel:
                return False
            except TraceError:
                raise
            except Exception:  # which is to leave behind what it has done
                pass
            else:
                next(items)
        self.reason = ""
        self.unroll(items, None)
        return True

    def _keep(self, sequence: Sequence, total: Any, done: int, may_peel: bool) -> None:
        def body(i: Traced) -> None:
            before = sequence.length()
            self.body(sequence.item(i + done if done else i))
            if not _is_as_long(sequence, before):
                if type(before) is int:
                    raise tracing.refusal(_RESIZES)
                require(sequence.length() == before, TraceError, _RESIZES)

        count = total if total is MOST or not done else total - done
        Kept(count, body, self.scope, self.stop, self.site, done, may_peel).trace()

    def _give_up(self, error: Exception, causes: Any) -> None:
        """A loop of unknown length cannot be unrolled, unless its length can be made known."""
        if DATA not in causes and causes - self.tape.lessons.concrete.keys():
            self.tape.refuse(f"loops where {error}", causes)
        raise error

    def _items(self, sequence: Sequence, done: int) -> Iterator[Callable[[], Any]]:
        for i in counting(done):
            if i >= sequence.length().__index__():
                return
            if sequence is FOREVER and type(self.stopped()) is Traced:
                if self.site in self.tape.lessons.concrete:
                    problem = "loops for as long as the data asks, and cannot stay a loop"
                    self.tape.refuse(f"{problem}: {self.reason}.", self.stopped().causes)
                self._keep(sequence, MOST, 0, may_peel=False)
                return
            yield lambda: sequence.item(i)  # noqa: B023

    def unroll(self, items: Iterator[Callable[[], Any]], total: Any) -> None:
        """Trace pass after pass, and refuse early what is bound to be too long."""
        tape, first = self.tape, self.tape.builder.count
        is_open = total is None or total is MOST
        total = total if type(total) is int and not self.stop else None
        with closing(Progress(total)) as progress:
            for done in counting(1):
                mark = tape.aliases.mark()
                if self.stopped() is True or (item := next(items, None)) is None:
                    return
                if is_open and type(self.stopped()) is Traced and tape.aliases.last_write >= mark:
                    tape.refuse(_OVERRUNS, self.stopped().causes)
                self.one_pass(item)
                if done == SHORT and self.reason and tape.builder.count > first:
                    line = tracing.users_line().rstrip(",")
                    tape.notes[line] = f"the loop at {line} is unrolled: {self.reason}"
                if done % 16 == 0:
                    self._foresee((tape.builder.count - first) * (total or 0) // done)
                    progress.reach(done)
                if done == _MOST_OPEN_PASSES and is_open and type(self.stopped()) is Traced:
                    problem = "leaves a loop when the data says so, and that cannot stay a loop"
                    tape.refuse(f"{problem}: {self.reason}. Loop over a range.", FROM_DATA)

    def _foresee(self, needed: int) -> None:
        if needed > LIMIT:
            raise tracing.refusal(
                f"has a loop that would take the trace to {needed:,} operations, past its limit of "
                f"{LIMIT:,}. It is unrolled because {self.reason}. Change that, and it stays one "
                "loop; or trace a single pass, and run it with .map or .mean."
            )


def _is_as_long(sequence: Sequence, length: Any) -> bool:
    return alike((sequence.length(),), (length,))


def _is_worth_keeping(sequence: Sequence, nests: bool) -> bool:
    """A short loop is kept only as part of a nest, which may be a product or a convolution."""
    total = sequence.length()
    if type(total) is Traced or total >= SHORT:
        return True
    depth = sum(region.index is not None for region in current().region.stack())
    return total >= 3 and sequence.counts and (nests or sequence.nests or depth >= 2)


def loop(
    iterable: Any, body: Body, scope: Scope, stop: Variable | None, site: Any, nests: bool
) -> None:
    """Do `for item in iterable: body(item)`, until the variable `stop` is true."""
    tape = current()
    is_unused = type(iterable) is Clause and iterable.items is None
    if is_unused and iterable.site not in tape.lessons.concrete:
        return _drain(iterable, body, scope, stop)
    if type(iterable) is Generated:
        return _push(iterable, body, scope, stop)
    sequence = iterable if type(iterable) is Sequence else sequence_of(iterable)
    if sequence is not None:
        return _Loop(body, scope, stop, site).over(sequence, nests)
    method = from_class(type(iterable), "__iter__")
    is_own = type(method) is FunctionType and not is_library(method)
    iterator = tape.call(method if is_own else iter, iterable)
    if is_own and type(iterator) in (Clause, Cursor):
        return loop(iterator, body, scope, stop, site, nests)
    items = (lambda item=item: item for item in iterator)
    _Loop(body, scope, stop, site).unroll(items, None)
    if stop and type(stop.get()) is Traced:
        tape.spent[id(iterator)] = iterator, stop.get().causes
    return None


def _drain(clause: Clause, body: Body, scope: Scope, stop: Variable | None) -> None:
    """Take a generator whole. If it is used again, a new trace takes one item at a time."""
    tape, spent = current(), (clause, frozenset({clause.site}))
    if causes := tape.loops_since(clause):
        tape.refuse("advances an iterator from outside a loop.", causes)
    tape.touch(Attribute(clause, "items"))
    clause.items, tape.spent[id(clause)] = (x for x in range(0)), spent
    try:
        _drive(clause, body, scope, stop)
    finally:
        del tape.spent[id(clause)]
    if stop and stop.get() is not False:
        tape.spent[id(clause)] = spent


def _push(source: Generated, body: Body, scope: Scope, stop: Variable | None) -> None:
    """Run a generator function with `body` in place of each `yield`."""
    tape = current()
    outer = tape.consumer

    def emit(x: Any) -> Any:
        tape.consumer = outer
        try:
            if stop:
                stop.set(False)
            body(x)
        finally:
            tape.consumer = scope
        return stop.get() if stop else False

    def run() -> None:
        tape.consumer = scope
        try:
            source.push(emit)
        finally:
            tape.consumer = outer

    branch(negation(stop.get()) if stop else True, run, lambda: None, scope)


def _drive(node: Any, body: Body, scope: Scope, stop: Variable | None) -> None:
    """Run the clauses of a comprehension as the loops and branches that they stand for."""
    if type(node) is Yield:
        body(node.item)
    elif type(node) is Filter:
        branch(node.condition, lambda: _drive(node.rest(), body, scope, stop), lambda: None, scope)
    else:
        step, site = node.step, node.step.__code__
        loop(node.iterable, lambda x: _drive(step(x), body, scope, stop), scope, stop, site, False)


def collect(sequence: Sequence) -> Any:
    """Return `list(sequence)`. Kept as a loop, each pass fills its own place on a Shelf."""
    tape, total = current(), sequence.length()
    items: list[Any] = tape.born([])
    shelves: list[TracedList] = []

    def body(pair: tuple[Any, Any]) -> None:
        i, x = pair[0], tape.see(pair[1])
        if type(i) is not Traced:
            tape.touch(Contents(items))
            return items.append(x)
        assert tape.region.parent is not None
        try:
            if issubclass(type(x), str) and MARK.search(x):
                raise Misfit("texts that hold numbers")
            pattern = settled(describe(x, rows=True))
        except Misfit as misfit:
            raise tracing.refusal(f"makes a list of {misfit}.") from None
        with tape.at(tape.region.parent):
            shelves[:] = [TracedList(allocate(pattern, (most(total),)), (), total)]
        return shelves[0].store(index_of(i), x, i.causes)

    numbered = sequence._replace(item=lambda i: (i, sequence.item(i)))
    _Loop(body, Scope(), None, "list").over(numbered, False, peels=0)
    return items if items or not shelves or not shelves[0].region.home().open else shelves[0]
