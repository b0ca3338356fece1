"""Refuse functions that take in something new at each call: random numbers, the time, a file.

Most functions are traced at full speed, between two looks at the generators that they could move.
A profile hook runs only if the function can reach a library that is not known to be pure.
"""

from __future__ import annotations

import gc
import io
import random
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from types import FrameType, GeneratorType
from typing import Any, TypeVar

import numpy as np

from engine.compiler.guards.captures import Captures
from engine.compiler.guards.origins import REPORTERS, library
from engine.compiler.guards.reads import VARIABLES, steps
from engine.compiler.guards.streams import Stream, advances, draws, streams
from engine.tracing import TraceError, refusal, users_line
from engine.watching.facts import ABSENT, stored

T = TypeVar("T")

_PURE = REPORTERS | {
    "engine", "builtins", "numpy", "math", "cmath", "operator", "_operator", "functools",
    "itertools", "collections", "_collections", "typing", "types", "dataclasses", "enum", "abc",
    "numbers", "fractions", "decimal", "copy", "contextlib", "bisect", "heapq", "array",
    "_contextvars", "weakref",
}  # fmt: skip
_IMPURE = re.compile(
    r"open|input|eval|exec|random|load.*|fromfile|genfromtxt|fromregex|memmap|nan_to_num|isscalar"
)
# These give a wrong answer for a stand-in, where the rest of NumPy raises.
_FOOLED = {
    "nan_to_num": "calls NumPy's nan_to_num, which skips traced values. Write where(x == x, x, 0).",
    "isscalar": "calls NumPy's isscalar, which is false of a traced number. Write np.ndim(x) == 0.",
}
_CLOCKS = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)?"
    r"|time\.(localtime|gmtime|ctime|asctime|strftime)|\w+\.(now|utcnow|today)|(posix|nt)\.times"
)
_ENTROPY = re.compile(r"(posix|nt)\.(urandom|getrandom)|_uuid\..*")
_TORCH = re.compile(r"torch\..*\.(rand\w*|normal|bernoulli|multinomial|poisson)")
_FILES = re.compile(r"(posix|nt)\.(read|listdir|scandir)|numpy.*\.fromfile")
_WRITING = re.compile(r"[bt]?[wax][bt+]*")

_CLOCK = (
    "reads the clock, so the compiled code would keep this call's time for ever. "
    "Read it outside the function and pass it as an argument."
)
_INPUT = (
    "reads {}, so the compiled code would keep this call's contents for ever. "
    "Read it outside the function and pass the numbers as an argument."
)
_UNSEEDED = draws("the system's randomness")


def checked(captures: Captures, run: Callable[[], T]) -> T:
    """Return `run()`, which traces a function, or refuse what compiled code could not repeat.

    If a generator moved, `run` is called once more, slowly, to find the line that moved it.
    """
    sources = streams(captures.streams)
    generators = {
        thing.gi_frame: name for thing, name in captures.streams if isinstance(thing, GeneratorType)
    }
    suspect = any(
        package not in _PURE or (package in ("builtins", "numpy") and _IMPURE.fullmatch(name))
        for package, name in captures.borrowed
    )
    first = partial(_Calls(generators).over, run) if suspect or generators else run
    # An iterator may have nothing left for a second run.
    iterators = [source for source in sources if hasattr(source.thing, "__next__")]
    result = _Lines(iterators).over(first) if iterators else first()
    if moved := [source for source in sources if source.moved()]:
        result = _Lines(moved).over(run)
    for source in moved:
        if not source.shared:  # it is drawn from only now and then
            raise refusal(source.problem)
    return result


class _Hook:
    """Watches this thread while a function runs, and stops it at its first offence."""

    error: TraceError | None = None

    def install(self) -> Callable[[], None]:
        """Start watching, and return the way to stop."""
        raise NotImplementedError

    def over(self, run: Callable[[], T]) -> T:
        restore = self.install()
        try:
            result = run()
        except Exception as error:
            if self.error is None or error is self.error:
                raise
        finally:
            restore()
        if self.error:  # the function caught it
            raise self.error from None
        return result

    def refuse(self, place: str, problem: str) -> None:
        self.error = TraceError(f"{place} {problem}")
        raise self.error


class _Calls(_Hook):
    """Looks at each call for clocks, files, the system's randomness and captured generators."""

    def __init__(self, generators: dict[Any, str]) -> None:
        self.generators = generators

    def install(self) -> Callable[[], None]:
        before: Any = sys.getprofile()
        sys.setprofile(self.event)
        # A cProfile.Profile is not a function, and goes back in by its own method.
        return getattr(before, "enable", lambda: sys.setprofile(before))

    def event(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "call":
            if frame in self.generators:
                problem = advances(self.generators[frame])
            elif frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
                problem = _UNSEEDED
            elif frame.f_code.co_name == "raw_input":  # what a notebook puts in input's place
                problem = _INPUT.format("input()")
            elif _is_fooled(frame):
                problem = _FOOLED[frame.f_code.co_name]
            else:
                return
            frame = frame.f_back or frame
        elif event == "c_call" and library(frame.f_globals) != "engine":
            problem = _offence(called, frame)
        else:
            return
        if problem and not _excused(frame):
            self.refuse(users_line(frame), problem)


def _is_fooled(frame: FrameType) -> bool:
    """Say whether the user's code is asking one of NumPy's functions about a stand-in in vain."""
    name = frame.f_code.co_name
    if name not in _FOOLED or library(frame.f_globals) != "numpy":
        return False
    if frame.f_back is None or library(frame.f_back.f_globals) not in (None, "engine"):
        return False
    x = frame.f_locals[frame.f_code.co_varnames[0]]
    entries = [x] if name == "isscalar" else np.asarray(x).flat
    return any(getattr(entry, "stands_for_number", False) for entry in entries)


def _offence(called: Any, frame: FrameType) -> str:
    """Say what is wrong with calling a built-in function from `frame`, if anything."""
    owner = getattr(called, "__self__", None)
    if isinstance(owner, io.IOBase):
        return _INPUT.format("a file") if called.__name__.startswith("read") else ""
    name = called.__qualname__
    if getattr(called, "__module__", None):
        name = f"{called.__module__}.{name}"
    if name == "builtins.input":
        return _INPUT.format("input()")
    if called is io.open:
        writes = any(type(x) is str and _WRITING.fullmatch(x) for x in _operands(frame))
        return "" if writes else _INPUT.format("a file")
    if _FILES.fullmatch(name):
        return _INPUT.format("a file")
    if _TORCH.fullmatch(name):
        return draws("`torch`")
    if _ENTROPY.fullmatch(name):
        return "" if _seeds_random_state(frame.f_back) else _UNSEEDED
    return _CLOCK if _CLOCKS.fullmatch(name) and not isinstance(owner, dict) else ""


def _seeds_random_state(frame: FrameType | None) -> bool:
    """Say whether `frame` is in `RandomState(seed)`, which fetches entropy only to discard it."""
    if frame is None:
        return False
    operands = list(_operands(frame))
    kind = getattr(sys.modules.get("numpy.random"), "RandomState", ABSENT)
    call = next(step for step in steps(frame.f_code) if step.offset >= frame.f_lasti)
    found = [k for k, x in enumerate(operands) if x is kind]
    return bool(found and call.arg) and all(x is not None for x in operands[found[0] :])


def _excused(frame: FrameType | None) -> bool:
    """Say whether `frame` runs on behalf of an import, of logging, of the collector or the like."""
    callbacks = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    while frame and frame.f_code is not _Hook.over.__code__:
        package = library(frame.f_globals)
        if package in REPORTERS or package in ("threading", "llvmlite", "weakref"):
            return True
        if frame.f_code in callbacks or frame.f_code.co_name == "__del__":
            return True
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _operands(frame: FrameType, offset: int | None = None) -> Iterator[Any]:
    """Give the constants, variables and dotted names on the lines of a frame's current step."""
    offset = frame.f_lasti if offset is None else offset
    first, last, *_ = next(islice(frame.f_code.co_positions(), max(offset, 0) // 2, None))
    scope, thing = {**frame.f_globals, **frame.f_locals}, ABSENT
    for op, arg, _, _, line in steps(frame.f_code):
        if not (first or 0) <= line <= (last or 0):
            continue
        if op in VARIABLES:
            thing = scope.get(arg, ABSENT)
        elif op == "LOAD_ATTR":
            thing = stored(thing, arg)
        else:
            thing = arg if op == "LOAD_CONST" else ABSENT
        yield thing


class _Lines(_Hook):
    """Looks after each line for the one that moves a stream."""

    def __init__(self, sources: list[Stream]) -> None:
        self.sources = sources
        self.last: tuple[FrameType, int] | None = None
        self.place = users_line()
        self.alone = False  # whether no other thread was there to draw

    def install(self) -> Callable[[], None]:
        before = sys.gettrace()
        sys.settrace(self.event)
        return lambda: sys.settrace(before)

    def over(self, run: Callable[[], T]) -> T:
        try:
            return super().over(run)
        finally:
            self.last = None  # a frame, which leads back to this object

    def event(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "call" and (library(frame.f_globals) == "engine" or _excused(frame)):
            return None
        was_alone, self.alone = self.alone, len(sys._current_frames()) == 1
        for source in self.sources:
            if source.moved() and (source.held or (was_alone and self.alone) or self.names(source)):
                self.refuse(self.place, source.problem)
        running = (frame.f_back if event == "return" else None) or frame
        if library(running.f_globals) != "engine":
            self.last, self.place = (running, running.f_lasti), users_line(running)
        return self.event

    def names(self, source: Stream) -> bool:
        """Say whether the last line names a global generator. If not, another thread moved it."""
        things = list(_operands(*self.last)) if self.last else []
        things += [getattr(x, "__self__", None) for x in things if callable(x)]
        return any(x is source.thing for x in things)
