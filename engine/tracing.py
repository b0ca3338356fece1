"""What the core knows of tracing: whether this thread is doing it, and how to refuse."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from threading import get_ident
from types import FrameType
from typing import Any, Protocol

from engine.op import Op


class Recorder(Protocol):
    """Takes the place of `Value.apply` while a function is traced."""

    refused: "TraceError | None"
    given_values: bool  # whether any argument of the function is a Value

    def __call__(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Record `op` of `inputs` and return the node."""


# By thread. Nearly always empty, so the eager path pays for one truth test.
recorders: dict[int, Recorder] = {}

_HERE = Path(__file__).parent
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (_HERE, _HERE.with_name("nn"), *map(sysconfig.get_path, ("stdlib", "purelib")))
)


class TraceError(TypeError):
    """A function did something that compiled code could not repeat faithfully."""


def is_tracing() -> bool:
    """Say whether `jit` is tracing a function in this thread."""
    return bool(recorders) and get_ident() in recorders


def is_given_values() -> bool:
    """Say whether this thread is tracing a function that was passed Values."""
    return is_tracing() and recorders[get_ident()].given_values


def users_line(frame: FrameType | None = None) -> str:
    """Name the innermost running line that belongs to no library, as `file.py:12`."""
    frame = frame or sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith((*_LIBRARIES, "<frozen")):
        frame = frame.f_back
    path, line = Path(frame.f_code.co_filename), frame.f_lineno
    if path.parent.name.startswith("ipykernel_"):  # a notebook's cell, whose file name says nothing
        return f"Line {line} of a cell, `{linecache.getline(str(path), line).strip()}`,"
    return f"{path.name}:{line}"


def refusal(problem: str, frame: FrameType | None = None) -> TraceError:
    """Make the error for something that the user's current line does, or did in `frame`."""
    error = TraceError(f"{users_line(frame)} {problem}")
    if is_tracing():
        recorders[get_ident()].refused = error
    return error


BRANCHES = (
    "branches on a traced value, so the compiled code would keep this call's branch for ever. "
    "Write where(x > 0, a, b) instead of `a if x > 0 else b`, and maximum(a, b) instead of max."
)
READS = (
    "reads the data or grad of a traced value, so the compiled code would keep this call's number "
    "for ever. Use the value itself, v.detach() to stop its gradient, or gradient(f, x)."
)
WRITES = (
    "changes the data or grad of a value while tracing, which the compiled code would not repeat. "
    "Return the result, then call backward() and update the weights outside the function."
)
