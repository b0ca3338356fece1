"""What the core knows of tracing: whether this thread is doing it, and how to refuse."""

import linecache
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from threading import get_ident
from types import FrameType
from typing import Any, Protocol

from engine.forking import in_child
from engine.op import Op


class Linearized(Protocol):
    """A function that has run once, ready to be differentiated. Its lists hold arrays."""

    def pull(self, seeds: Sequence[Any]) -> list[Any]:
        """Return each input's gradient, given a seed for each output."""

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        """Return each output's tangent, given one for each input."""

    def jacobians(self) -> list[list[Any]]:
        """Return, for each output and each input, slopes of the two shapes joined."""


class Recorder(Protocol):
    """Does the work of Values and of their arrays while a function is traced.

    Where it takes an array, it takes whatever `array` does. It returns stand-ins.
    """

    def remember(self, error: "TraceError") -> None:
        """Note a refusal, so that the traced function cannot catch it and go on."""

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Record `op` of numbers and Values, or element by element of arrays."""

    def number(self, x: Any) -> Any:
        """Return the plain numbers of a Value or an array, with no gradient."""

    def leaf(self, x: Any, dtype: Any = None) -> Any:
        """Return a number or an array as new Values, which depend on nothing."""

    def array(self, x: Any) -> Any:
        """Return any array or nest of lists as a stand-in array, and one number as a 0-d one."""

    def zeros(self, shape: Sequence[int], dtype: Any, filled: bool = True) -> Any:
        """Return an array to store into. It widens to Values when it is given one."""

    def reduce(self, op: Op, x: Any, axes: Sequence[int]) -> Any:
        """Combine along axes by ADD, or by MAXIMUM or MINIMUM, which send no gradient."""

    def contract(self, x: Any, y: Any, labels: Sequence[Sequence[int]]) -> Any:
        """Return `np.einsum(x, labels[0], y, labels[1], labels[2])`."""

    def add_at(self, target: Any, index: Any, x: Any) -> None:
        """Do `np.add.at(target, index, x)`."""

    def diagonal(self, x: Any, axes: Sequence[int]) -> Any:
        """Return the view in which each axis of `x` follows the one that `axes` names for it."""

    def roll(self, x: Any, steps: Any, axis: int) -> Any:
        """Return `np.roll(x, steps, axis)`."""

    def windows(self, x: Any, shape: Sequence[int], axes: Sequence[int]) -> Any:
        """Return `sliding_window_view(x, shape, axes)`."""

    def broadcast(self, x: Any, shape: Sequence[int]) -> Any:
        """Return `np.broadcast_to(x, shape)`."""

    def routine(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Any],
        outputs: Sequence[tuple[tuple[int, ...], Any]],
        rule: Callable[..., Sequence[Any]] | None,
    ) -> list[Any]:
        """Have each call run `function` on plain arrays, giving these shapes and dtypes.

        `rule(seeds, outputs, inputs)` is array code that returns each input's gradient or None.
        """

    def is_repeated(self) -> bool:
        """Say whether what is traced now runs in a loop, or for each of some rows."""

    def batch_mean(self, x: Any) -> Any:
        """Return the mean over the rows of the batch."""

    def batch_size(self) -> Any:
        """Return the number of rows in the batch, as a float."""

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function so that its own branches, loops and stores are compiled."""

    def linearize(
        self, run: Callable[..., tuple[Sequence[Any], Any]], inputs: Sequence[Any], own: bool
    ) -> tuple[list[Any], Any, Linearized]:
        """Call `run(*inputs)`, which returns outputs to differentiate and anything else.

        If `own`, it is given new Values for each array. If not, they are arrays of leaves that it
        reads for itself. Return the two as they are seen from outside, and the derivative.
        """


# By thread. Nearly always empty, so the eager path pays for one truth test.
recorders: dict[int, Recorder] = {}

_HERE = Path(__file__).parent
_STANDARD = Path(linecache.__file__).parent  # sysconfig may name it through a link
_BUILT_IN = (f"{_HERE}{os.sep}", f"{_STANDARD}{os.sep}", "<frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_LISTED = " docs/arrays.md lists the functions that work."


class TraceError(TypeError):
    """A function did something that compiled code could not repeat faithfully."""


def is_tracing() -> bool:
    """Say whether `jit` is tracing a function in this thread."""
    return bool(recorders) and get_ident() in recorders


def recorder() -> Recorder | None:
    """Return what is tracing in this thread, if anything is."""
    return recorders.get(get_ident()) if recorders else None


def _forget_other_threads() -> None:
    """In a forked child, a new thread may get the identity of one that was tracing."""
    for thread in recorders.keys() - {get_ident()}:
        del recorders[thread]


in_child(_forget_other_threads)


def _is_a_librarys(frame: FrameType) -> bool:
    """A package that is installed from its own folder can say so, with `__library__ = True`."""
    package = sys.modules.get(str(frame.f_globals.get("__name__")).partition(".")[0])
    is_declared = "__library__" in getattr(package, "__dict__", ())
    file = frame.f_code.co_filename
    return is_declared or file.startswith(_BUILT_IN) or bool(_INSTALLED.search(file))


def users_line(frame: FrameType | None = None) -> str:
    """Name the innermost running line that belongs to no library, as `file.py:12`."""
    frame = frame or sys._getframe(1)
    while frame.f_back and _is_a_librarys(frame):
        frame = frame.f_back
    path, line = Path(frame.f_code.co_filename), frame.f_lineno
    if path.parent.name.startswith("ipykernel_"):  # a notebook's cell, whose file name says nothing
        return f"Line {line} of a cell, `{linecache.getline(str(path), line).strip()}`,"
    return f"{path.name}:{line}"


def library_call(frame: FrameType | None = None) -> str:
    """Return a sentence that names the function of NumPy or SciPy that the user's line is in."""
    frame, name = frame or sys._getframe(1), ""
    while frame.f_back and _is_a_librarys(frame):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
        if module.startswith(("numpy.", "scipy.")) and not re.search(r"<|\b_[a-z]", function):
            name = f"{module.partition('._')[0]}.{function}"
        frame = frame.f_back
    return name and f" This happened in {name}.{_LISTED}"


def refusal(problem: str, frame: FrameType | None = None) -> TraceError:
    """Make the error for something that the user's current line does, or did in `frame`."""
    inside = library_call(frame)
    problem = problem.removesuffix(_LISTED) if inside else problem
    error = TraceError(f"{users_line(frame)} {problem}{inside}")
    if is_tracing():
        recorders[get_ident()].remember(error)
    return error


def never_traced(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """Mark a method that writes to Values, which compiled code would not repeat."""

    @wraps(method)
    def checked(self: Any) -> None:
        if is_tracing():
            raise refusal(WRITES)
        method(self)

    return checked


READS = (
    "reads a gradient or copies weights while tracing, so the compiled code would keep this call's "
    "numbers for ever. Use the values themselves, or gradient(f, x)."
)
WRITES = (
    "changes the data or grad of a value while tracing, which the compiled code would not repeat. "
    "Return the result, then call backward() and update the weights outside the function."
)
