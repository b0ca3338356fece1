"""Refuse functions that take in something new at each call: random numbers, the time, a file.

Most functions are traced at full speed, between two looks at the generators that they could move.
Calls are looked at only if the function can reach a library that is not known to be pure.
"""

from __future__ import annotations

import builtins
import gc
import io
import linecache
import math
import random
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType, FunctionType, GeneratorType
from typing import Any, TypeVar

from engine.compiler.capture.guards import streams
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.guards.origins import REPORTERS, library, package_of
from engine.compiler.capture.guards.reads import reads
from engine.tracing import TraceError, users_line
from engine.watching.watched import reader

T = TypeVar("T")

_PURE = REPORTERS | {
    "engine", "builtins", "numpy", "math", "cmath", "operator", "_operator", "functools",
    "_functools", "itertools", "collections", "_collections", "typing", "types", "dataclasses",
    "enum", "abc", "numbers", "fractions", "decimal", "copy", "contextlib", "bisect", "heapq",
    "array", "_contextvars", "weakref", "reprlib", "random", "_random", "_thread",
}  # fmt: skip
_IMPURE = re.compile(
    r"open|input|raw_input|eval|exec|load.*|fromfile|genfromtxt|fromregex|memmap|NpzFile|generator"
    r"|default_rng|seed|RandomState|\w*Random|SeedSequence|PCG64.*|MT19937|Philox|SFC64"
)
_CLOCKS = re.compile(
    r"time\.(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)?"
    r"|time\.(localtime|gmtime|ctime|asctime|strftime)|\w+\.(now|utcnow|today)|(posix|nt)\.times"
)
_ENTROPY = re.compile(r"(posix|nt)\.(urandom|getrandom)|_uuid\..*")
_TORCH = re.compile(r"torch\..*\.(rand\w*|normal|bernoulli|multinomial|poisson|dropout)")
_FILES = re.compile(
    r"(posix|nt)\.(open|read|listdir|scandir|l?stat|access|getcwd|system|_path_(is|l?exists).*)"
    r"|_?io\.open|numpy.*\.fromfile|_posixsubprocess\..*|_winapi\.CreateProcess"
)
_CONNECTIONS = re.compile(r"sqlite3|_?socket|_?ssl|_?dbm|mmap|_queue")
_HANDOVERS = re.compile(r"threading\.start|(concurrent|multiprocessing)\.(submit|.*map.*|apply.*)")
_SEEDED = re.compile(r"RandomState\(\s*(?:seed\s*=\s*)?([\w.]+)")
# What runs on their behalf is no part of the function.
_EXCUSED = REPORTERS | {"threading", "llvmlite", "weakref", "inspect"}
_OURS = (
    "engine.watching", "engine.compiler.capture.guards", "engine.compiler.capture.flow.progress",
    "engine.tracing",
)  # fmt: skip

_CLOCK = (
    "reads the clock, so the compiled code would keep this call's time for ever. "
    "Read it outside the function and pass it as an argument."
)
_INPUT = (
    "uses {}, which the compiled code would not do again. "
    "Do that outside the function, and pass what you read as an argument."
)
_ELSEWHERE = (
    "hands work to another thread or process, which the compiled code would not do again. "
    "Do the work in the function itself, or outside it."
)
_UNSEEDED = streams.draws("the system's randomness")


def checked(captures: Captures, run: Callable[[], T]) -> T:
    """Return `run()`, which traces a function, or refuse what compiled code could not repeat.

    If a generator moved, `run` is called once more, slowly, to find the line that moved it.
    """
    for thing, path, depth, _ in captures.borrowed:
        if not depth and streams.is_opaque(thing):
            raise TraceError(f"{_mention(captures, path)} {streams.advances(path)}")
    things = [owner.thing for owner in captures.borrowed]
    unknown = any(_package(x) not in _PURE for x in things)
    suspect = unknown or any(_IMPURE.fullmatch(_name(x)) for x in things)
    sources = streams.streams(captures.borrowed)
    # If it can reach neither a global generator nor a library that might, a draw is not its own.
    if unknown or any(map(streams.is_global, things)):
        sources += streams.shared_streams()
    # An iterator may have nothing left for a second run.
    iterators = [source for source in sources if streams.is_iterator(source.thing)]
    result = _Observer(captures, suspect, iterators).over(run)
    if moved := [source for source in sources if source.moved()]:
        result = _Observer(captures, False, moved).over(run)
    # A shared one that stays still now was moved by an import or another thread, or else seeded.
    seeds = any(_name(x) in ("seed", "set_state", "setstate") for x, *_ in captures.borrowed)
    for source in moved:
        if seeds or not source.shared or source.moved():
            raise TraceError(f"{_mention(captures, source.problem)} {source.problem}")
    return result


def _package(thing: Any) -> str | None:
    """Name the library that something comes from, also if it is a function written in C."""
    is_compiled = callable(thing) and not isinstance(thing, (type, FunctionType))
    module = getattr(thing, "__module__", None) if is_compiled else None
    return module.partition(".")[0] if type(module) is str else package_of(thing)


def _name(thing: Any) -> str:
    if callable(thing):
        return str(getattr(thing, "__name__", ""))
    shows_moves = streams.is_random(thing) and not isinstance(thing, random.SystemRandom)
    return "" if shows_moves else type(thing).__name__


def _mention(captures: Captures, text: str) -> str:
    """Name the first line that has a variable quoted in `text`, or else the caller's line."""
    for name in reversed(re.findall(r"\w+", text.split("`")[1] if "`" in text else text)):
        for function in captures.functions:
            code, found = function.__code__, reads(function)
            if name in found.variables or name in found.attributes:
                return f"{Path(code.co_filename).name}:{found.lines.get(name, code.co_firstlineno)}"
    return users_line()


class _Observer:
    """Watches this thread while a function runs, and stops it at its first offence."""

    def __init__(self, captures: Captures, calls: bool, sources: list[streams.Stream]) -> None:
        self.captures, self.calls, self.sources = captures, calls, sources
        self.error: TraceError | None = None
        self.place = ""
        self.generators = {
            x.gi_frame: path for x, path, *_ in captures.borrowed if isinstance(x, GeneratorType)
        }

    def over(self, run: Callable[[], T]) -> T:
        try:
            with self.hooks():
                result = run()
        except Exception as error:
            if self.error is None or error is self.error:
                raise
        if self.error:  # the function caught it
            raise self.error from None
        return result

    @contextmanager
    def hooks(self) -> Iterator[None]:
        profiler: Any = sys.getprofile()
        lines = bool(self.sources) and sys.gettrace() is None  # a debugger keeps its place
        token = reader.set(self.captures.read)
        try:
            if lines:
                sys.settrace(self.line)
            if self.calls:
                sys.setprofile(self.call)
            yield
        finally:
            if self.calls:
                # A cProfile.Profile is not a function, and goes back in by its own method.
                getattr(profiler, "enable", lambda: sys.setprofile(profiler))()
            if lines:
                sys.settrace(None)
            reader.reset(token)

    def refuse(self, place: str, problem: str) -> None:
        self.error = TraceError(f"{place} {problem}")
        raise self.error

    def line(self, frame: FrameType, event: str, _: Any) -> Any:
        """Look after each of the user's lines for a stream that has moved."""
        if event == "call" and (library(frame.f_globals) or not _is_the_functions(frame)):
            return None
        for source in self.sources:
            if source.moved() and self.place:
                self.refuse(self.place, source.problem)
        self.place = users_line((frame.f_back if event == "return" else None) or frame)
        return self.line

    def call(self, frame: FrameType, event: str, called: Any) -> None:
        """Look at each call for clocks, files, the system's randomness and captured generators."""
        if event == "c_call":
            problem = _offence(called, frame)
        elif event != "call" or frame.f_globals.get("__name__", "").startswith("engine."):
            return
        elif frame in self.generators:
            problem, frame = streams.advances(self.generators[frame]), frame.f_back or frame
        elif frame.f_code is random.Random.seed.__code__ and frame.f_locals["a"] is None:
            problem = _UNSEEDED
        elif frame.f_code.co_name == "raw_input":  # what a notebook puts in input's place
            problem, frame = _INPUT.format("input()"), frame.f_back or frame
        elif _HANDOVERS.fullmatch(f"{library(frame.f_globals)}.{frame.f_code.co_name}"):
            problem, frame = _ELSEWHERE, frame.f_back or frame
        else:
            return
        if problem and _is_the_functions(frame):
            self.refuse(users_line(frame), problem)


def _offence(called: Any, frame: FrameType) -> str:
    """Say what is wrong with calling a built-in function from `frame`, if anything."""
    owner = getattr(called, "__self__", None)
    if type(owner) in (list, dict, set, str, tuple) or owner is math:
        return ""
    if owner is builtins:
        return _INPUT.format("input()") if called.__name__ == "input" else ""
    if isinstance(owner, io.IOBase) and not isinstance(owner, (io.StringIO, io.BytesIO)):
        return _INPUT.format("a file") if called.__name__.startswith("read") else ""
    if _CONNECTIONS.fullmatch(str(type(owner).__module__)):
        return _INPUT.format("a connection")
    name = called.__qualname__
    if getattr(called, "__module__", None):
        name = f"{called.__module__}.{name}"
    if _FILES.fullmatch(name):
        return _INPUT.format("a file")
    if _TORCH.fullmatch(name):
        return streams.draws("`torch`")
    if _ENTROPY.fullmatch(name):
        return "" if _seeds_random_state(frame.f_back) else _UNSEEDED
    return _CLOCK if _CLOCKS.fullmatch(name) else ""


def _seeds_random_state(frame: FrameType | None) -> bool:
    """Say whether `frame` is in `RandomState(seed)`, which fetches entropy only to discard it."""
    while frame:
        if seed := _SEEDED.search(linecache.getline(frame.f_code.co_filename, frame.f_lineno)):
            with suppress(Exception):
                return eval(seed[1], frame.f_globals, dict(frame.f_locals)) is not None
        frame = frame.f_back if library(frame.f_globals) == "engine" else None
    return False


def _is_the_functions(frame: FrameType | None) -> bool:
    """Say whether `frame` runs for the function: not for an import, logging or the collector."""
    callbacks = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    while frame and frame.f_code is not _Observer.over.__code__:
        code, package = frame.f_code, library(frame.f_globals)
        if package in _EXCUSED or code in callbacks or code.co_name == "__del__":
            return False
        if code.co_filename.startswith("<frozen importlib"):
            return False
        if package == "engine" and frame.f_globals["__name__"].startswith(_OURS):
            return False
        frame = frame.f_back
    return True


def excused(function: Callable[..., T], *args: Any) -> T:
    """Call a function whose reading of the clock or of the system's randomness has no effect."""
    hook = sys.getprofile()
    if not isinstance(getattr(hook, "__self__", None), _Observer):
        return function(*args)
    try:
        sys.setprofile(None)
        return function(*args)
    finally:
        sys.setprofile(hook)
