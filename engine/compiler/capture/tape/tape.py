"""The Tape: the form so far, and the regions that are open."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from engine import tracing
from engine.compiler.capture.tape.aliases import Aliases
from engine.compiler.capture.tape.kinds import DATA, FROM_DATA, Causes
from engine.compiler.capture.tape.places import Place
from engine.compiler.capture.tape.regions import Again, Lessons, Plan, Region
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import Atom, Buffer, Check, Literal, Statement, Var
from engine.tracing import TraceError
from engine.watching.likeness import ABSENT

T = TypeVar("T")
LIMIT = 2_000_000  # statements. LLVM takes about a minute for so many.
_MOST_ATTEMPTS = 100
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydev")

ESCAPED = (
    "uses a value that was stored away while jit traced a function. It was a stand-in and holds no "
    "number. Return the value from that function instead."
)
_ALIASED = (
    "changes an array or a container in place, or uses one after such a change, where a traced "
    "branch or loop decides whether two names mean the same one. Work on a .copy(), or make the "
    "change inside the branch that picks it."
)
_OUTLIVES = (
    "stores a Value into an array or a list that is older than the derivative being taken. Make "
    "that inside the differentiated function, or store floats(x) to keep only the number."
)
_FINAL = (
    "takes a derivative of a function that both stores into an older array and advances an older "
    "iterator or generator. Take the items or the random numbers first, and pass them in."
)
IN_PLACE = (
    "changes an argument in place, which the compiled code would not repeat. "
    "Write x = x + d instead of x += d, or work on a copy and return it."
)
HIDDEN = (
    "takes a gradient by Params through a Value that was passed or computed earlier, so the "
    "compiled code cannot see how that depends on them. Compute it inside the function, pass "
    "floats(x), or take the gradient outside: gradient(lambda: jit(f)(x), Params(...))."
)


class _Counting(Builder):
    count = 0

    def add(self, statement: Statement) -> None:
        self.count += 1
        if self.count > LIMIT:
            raise tracing.refusal(too_long(self.count))
        self.block.append(statement)


def too_long(count: int) -> str:
    return (
        f"takes the trace to {count:,} operations, past its limit of {LIMIT:,}. Trace the work for "
        "one sample and run it with .map or .mean, or work on whole arrays."
    )


class Tape(tracing.Recorder):
    """The state of one run of a function. `Tracer` adds what needs the stand-ins."""

    externals: Any
    draws: Any
    primitives: Any
    List: Any  # the class TracedList

    def __init__(self, lessons: Lessons, is_outside: Callable[[Any], bool]) -> None:
        self.lessons, self.is_outside = lessons, is_outside
        self.root = self.region = Region(None)
        self.builder = _Counting(self.root.block)
        self.aliases, self.plan = Aliases(), Plan()
        self.refused: TraceError | None = None
        self.again: Again | None = None  # until it arrives, in case sourceless code swallows it
        self.is_void = False  # whether it is bound to be run again
        self.raises = False  # whether the form holds one of the user's own errors
        self.warns = False  # or one of the user's warnings
        self.sealed = 0  # Values from regions above this depth may not be used
        self.promoted: dict[int, Any] = {}  # by identity, the stand-ins of real lists and arrays
        self.lent: dict[int, tuple[Callable[[], None], Any]] = {}  # what precedes their change
        self.spent: dict[int, tuple[Any, Causes]] = {}  # iterators that were drained too far
        self.consumer: Any = None  # the Scope of the loop that the running generator feeds
        self.origins: dict[int, Any] = {}  # of the stand-ins that lists have handed out
        self.consulted: set[object] = set()  # attributes that were read before any assignment
        self.passed: dict[int, Any] = {}  # the containers, arrays and Values among the arguments
        self.homes: dict[Hashable, tuple[Buffer, Any, Place]] = {}  # cells, and what each holds
        self.shares: list[tuple[list[Any], Causes]] = []  # what was put into lists
        self.repeats: dict[tuple[Any, ...], tuple[Any, Causes]] = {}  # lists with an item twice
        self.handlers: list[tuple[Callable[[], Any], str]] = []  # what each `try` catches
        self.formatted: list[tuple[Any, Callable[[Any], str]]] = []  # the numbers put into text
        self.sightings: Counter[int] = Counter()  # of each list from outside, other than to append
        self.notes: dict[Hashable, str] = {}
        self._unsettled = ""  # the line of a store out of a derivative, which asked to begin again
        self._births: dict[int, tuple[Region, Any]] = {}

    def each(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Return `function` of numbers, or apply it element by element to arrays."""
        raise NotImplementedError

    def listed(self, array: Any) -> Any:
        """Return `array.tolist()`."""
        raise NotImplementedError

    def table(self, items: Any, causes: Causes) -> Any:
        """Return a real list or tuple as a stand-in that a traced index can read."""
        raise NotImplementedError

    def callee(self, function: Any) -> Any:
        """Return what rewritten code calls in place of a function."""
        raise NotImplementedError

    def see(self, x: Any) -> Any:
        """Return the stand-in that has taken over from a real list or array, or else `x`."""
        raise NotImplementedError

    @contextmanager
    def at(self, region: Region) -> Iterator[Region]:
        """Write into a region: a new one, or an outer one, ahead of all that is open inside it."""
        outer, self.region = self.region, region
        try:
            with self.builder.into(region.block):
                yield region
        finally:
            self.region = outer

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Trace a region. If that fails, undo it."""
        try:
            with self.at(region):
                yield region
                if self.again:
                    raise self.again
        except BaseException:
            region.undo()
            region.open, region.abandoned = False, True
            raise

    def join(self, region: Region) -> None:
        """Make a region part of the current one."""
        self.builder.block += region.block
        region.joined = True

    def attempt(self, trace: Callable[[], T], trial: Hashable = None) -> T:
        """Return `trace()`, which is undone and begun again as often as it asks to be.

        A `trial` is also run again after an error. If it cannot be undone, it is not tried again.
        """
        for _ in range(_MOST_ATTEMPTS):
            region, mark, homes = Region(self.region), self.aliases.mark(), dict(self.homes)
            met, count = dict(self.plan.met), self.builder.count
            try:
                with self.inside(region):
                    result = trace()
            except BaseException as error:
                self.aliases.rewind(mark)
                self.homes, self.plan.met, self.builder.count = homes, met, count
                is_again = isinstance(error, Again) and error.region is region
                is_failure = isinstance(error, Exception) and not isinstance(error, TraceError)
                if region.is_final and (is_again or (trial and is_failure)):
                    self.refuse(_FINAL, frozenset({trial}) if trial else FROM_DATA)
                if not (is_again and isinstance(error, Again)):
                    raise
                self.again = None
                if error.fix:
                    error.fix()
            else:
                self.join(region)
                return result
        if self._unsettled:
            self.refused = TraceError(f"{self._unsettled} {_OUTLIVES}")
            raise self.refused
        raise tracing.refusal("changes things in a branch or a loop that jit cannot keep track of.")

    def restart(self, region: Region, fix: Callable[[], None] | None = None) -> NoReturn:
        self.again = Again(region, fix)
        raise self.again

    def ahead(self, birth: Region, fix: Callable[[], None]) -> None:
        """Run `fix` in the region `birth`, and trace again whatever has been opened since."""
        if birth is self.region:
            return fix()
        inner, *rest = self.region.stack()[birth.depth + 1 :]
        self._unsettled = tracing.users_line() if any(r.fence for r in (inner, *rest)) else ""
        if inner.causes or inner.index or inner.fence:  # `birth` is itself the attempt
            with self.at(birth):
                fix()
            self.restart(birth)
        self.restart(inner, fix)

    def born(self, thing: T) -> T:
        """Note that a mutable thing has just been made."""
        if id(thing) not in self._births:
            keep: Any = thing
            if isinstance(thing, np.ndarray):  # which may be large, and is soon dropped
                key = id(thing)
                keep = weakref.ref(thing, lambda _: self._births.pop(key))
            self._births[id(thing)] = self.region, keep
        return thing

    def is_known(self, thing: Any) -> bool:
        return id(thing) in self._births

    def birth(self, thing: Any) -> Region:
        """Return the innermost open region that a thing is known to be no older than."""
        region = self._births.get(id(thing), (self.root,))[0]
        while region.parent and (region.joined or not region.open):
            region = region.parent
        return region

    def is_fresh(self, thing: Any) -> bool:
        """Say whether a change to a thing needs no undoing and concerns no one else."""
        return self.birth(thing) is self.region and self.is_local(thing)

    def is_local(self, thing: Any) -> bool:
        return id(thing) not in self.passed and not self.is_outside(thing)

    def touch(self, place: Place, *old: Any) -> None:
        """Note that a place is about to change, or has changed from `old`."""
        if id(place.owner) in self.passed:
            self.refuse(IN_PLACE, FROM_DATA)
        self.wrote(place.owner)
        birth = None if self.is_outside(place.owner) else self.birth(place.owner)
        for region in self.region.stack()[birth.depth + 1 if birth else 0 :]:
            if place.name not in region.before:
                old = old or (place.get(),)
                region.before[place.name] = place, old[0]

    def changing(self, thing: Any, is_watched: bool = False) -> None:
        """Note a change that the tape cannot undo or repeat. Guards do so for what `is_watched`."""
        birth = self.birth(thing)
        causes = self.causes(birth) if is_watched or self.is_local(thing) else FROM_DATA
        if causes:
            problem = f"changes a {type(thing).__name__}, which compiled code would not do again."
            self.refuse(
                f"{problem} Assign to items, array elements and attributes instead.", causes
            )
        for region in self.region.stack()[birth.depth + 1 :]:
            region.is_final = True

    def removed(self, place: Place) -> None:
        """Note that a dict has lost a key. Undoing that would put the key last."""
        entries = (region.before.get(place.name) for region in self.region.stack()[1:])
        if any(entry and entry[1] is not ABSENT for entry in entries):
            self.changing(place.owner, is_watched=True)

    def consult(self, place: Place) -> None:
        """Note that a place is read, in case it still holds what it did before the call."""
        if place.name not in self.root.before:
            self.consulted.add(place.name)

    def keep_as_state(self, place: Place) -> None:
        """Have the next run take what a place outside holds as an argument and as a result.

        This run goes on only to find the other such places, as a run for each would be slow. It
        has read them as constants, so what else it would teach is dropped.
        """
        if place.name not in self.lessons.state:
            self.lessons.state[place.name] = place
            if not self.is_void:
                known = self.lessons
                self.lessons = replace(known, concrete={**known.concrete}, lent={*known.lent})
            self.is_void = True

    def remember(self, error: TraceError) -> None:
        if not _is_debugger_looking():
            self.refused = error

    def used(self, thing: Any) -> None:
        if not self.aliases.use(thing):
            self.conflict(self.aliases.causes[id(thing)])

    def wrote(self, thing: Any) -> None:
        self.used(thing)
        for memory, causes in self.repeats.values():
            if id(memory) in self.aliases.of([thing]):
                self.conflict(causes)
        if not all(map(self.is_local, self.aliases.write(thing))):
            self.conflict(self.aliases.causes[id(thing)])

    def conflict(self, causes: Causes) -> NoReturn:
        """Unrolling may yet tell two things apart. The outermost loops are the last to go."""
        new = causes - {DATA} - self.lessons.concrete.keys()
        if DATA in causes and DATA in self.causes():
            new = frozenset()
        for region in self.region.stack():
            new = new - region.causes or new
        self.refuse(_ALIASED, new or causes)

    def reach(self, region: Region, is_value: bool) -> None:
        """Refuse a stand-in from `region`, unless the form can use it here."""
        home = region.home()
        if not home.open or (home.depth == 0 and home is not self.root):
            self.refuse(ESCAPED, home.causes or FROM_DATA)
        if is_value and home.depth < self.sealed:
            self.refuse(HIDDEN, FROM_DATA)

    def causes(self, since: Region | None = None) -> Causes:
        """Return what decides whether the current region runs, given that `since` does."""
        regions = self.region.stack()[since.depth + 1 if since else 0 :]
        return frozenset().union(*(region.causes for region in regions))

    def loops_since(self, thing: Any) -> Causes:
        """Return the causes of the loops that have begun since a thing was made."""
        regions = self.region.stack()[self.birth(thing).depth + 1 :]
        return frozenset().union(*(region.causes for region in regions if region.index))

    def refuse(self, problem: str, causes: Causes) -> NoReturn:
        """Trace again without the `causes` of a problem or, where data is one, raise TraceError."""
        new = causes - self.lessons.concrete.keys()
        if DATA not in causes and new and not _is_debugger_looking():
            reason = f"{tracing.users_line()} {problem.partition('. ')[0].rstrip('.')}"
            self.lessons.concrete.update(dict.fromkeys(new, reason))
            self.restart(self.root)
        raise tracing.refusal(problem)

    def placeholder(self, x: Any, show: Callable[[Any], str]) -> str:
        """Return a mark in place of `show(x)`, which an error's message fills in later."""
        self.formatted.append((x, show))
        return f"<traced #{len(self.formatted) - 1}>"

    def catcher(self, kind: type[BaseException]) -> str | None:
        """Return the line of a `try` around this point that would catch such an error."""
        lines = (line for kinds, line in self.handlers[::-1] if issubclass(kind, kinds()))
        return next(lines, None)

    def check(
        self,
        condition: Atom,
        kind: type[BaseException],
        error: Callable[..., BaseException] | str,
        shown: Sequence[Atom] = (),
        out: Var | None = None,
    ) -> None:
        """Have a call raise `error(*shown)`, or `kind` with that text, unless `condition` holds."""
        if isinstance(condition, Literal) and condition.value and out is None:
            return
        line = tracing.users_line()
        if kind is not TraceError and (catcher := self.catcher(kind)):
            kind, error = TraceError, (
                f"raises {kind.__name__} in this call, and compiled code cannot go on in the "
                f"handler at {catcher}. Test for the case with `if` instead of `try`."
            )  # fmt: skip
        if isinstance(error, str):
            error = partial(_error, kind, error, line)
        self.builder.add(Check(condition, error, tuple(shown), out))


def _is_debugger_looking() -> bool:
    """Say whether a debugger, and not the traced function, has made the current call."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_DEBUGGERS) or module == "engine.compiler.capture.capture":
            return module.startswith(_DEBUGGERS)
    return False


def _error(kind: type[BaseException], text: str, line: str, *shown: Any) -> BaseException:
    if kind is TraceError:
        return TraceError(f"{line} {text.format(*shown)}")
    error = kind(text.format(*shown))
    error.add_note(f"Raised by compiled code, at {line.rstrip(',')}")
    return error


def active() -> Tape | None:
    """Return this thread's tape. A rewritten function may outlive it, or run in another thread."""
    return cast("Tape | None", tracing.recorders.get(get_ident()))


def current() -> Tape:
    """Return this thread's tape, for a stand-in that needs one."""
    if (tape := tracing.recorders.get(get_ident())) is None:
        raise tracing.refusal(ESCAPED)
    return cast(Tape, tape)


def in_python(function: Callable[..., Any], *first: Any) -> Any:
    """Return what calls a function of ours rewritten, so that its loops and branches compile."""
    return lambda *args, **kwargs: current().call(function, *first, *args, **kwargs)
