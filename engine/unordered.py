"""Stops NumPy from overlooking a NaN among Values.

NumPy hands us no call whose Values are in a list or a plain array of objects. It compares them in
pairs, and a NaN, which loses every comparison, drops out of the result.
"""

import ast
import linecache
import sys
from functools import lru_cache
from inspect import getattr_static
from types import CodeType, FrameType

from engine.expressions import span
from engine.tracing import users_line

# These run in C, in some versions of NumPy or in all, so
# no frame of NumPy's shows that they are running.
_WITHOUT_A_FRAME = {
    "maximum", "minimum", "fmax", "fmin", "clip", "argmax", "argmin", "argsort", "argpartition",
    "partition", "searchsorted", "lexsort", "max", "min", "amax", "amin", "sort",
}  # fmt: skip
_UFUNC_METHODS = ("reduce", "accumulate", "outer", "at", "reduceat")


class UnorderedError(TypeError):
    """NumPy's own code was about to lose a NaN."""


def refuse_if_numpy_asks() -> None:
    """Raise if it is NumPy that asked for the comparison which calls this."""
    frame = sys._getframe(2)
    inside = str(frame.f_globals.get("__name__")).startswith("numpy.")
    if inside or _called_name(frame) in _WITHOUT_A_FRAME:
        raise UnorderedError(
            f"{users_line(frame)} has NumPy compare Values of which one is NaN. In a list or a "
            "plain array of objects, NumPy would lose the NaN. Pass Array(...) of them instead."
        )


def refuse_if_numpy_cleans() -> None:
    """Raise if `np.nan_to_num` is reading a list. It replaces nothing among objects."""
    frame = sys._getframe(2)
    if frame.f_code.co_name == "nan_to_num" and frame.f_globals["__name__"].startswith("numpy."):
        raise UnorderedError(
            f"{users_line(frame)} gives np.nan_to_num a list of Values, in which it would leave "
            "each NaN and inf. Pass Array(...) of them instead."
        )


def _called_name(frame: FrameType) -> str | None:
    """Return `maximum` if `frame` is calling `np.maximum`, an alias of it, or its `reduce`."""
    function = _called(frame.f_code, frame.f_lasti)
    if isinstance(function, ast.Attribute) and function.attr in _UFUNC_METHODS:
        function = function.value
    if isinstance(function, ast.Name):
        found = _named(function, frame)
        return getattr(found, "__name__", None) if type(found).__module__ == "numpy" else None
    if not isinstance(function, ast.Attribute) or isinstance(_named(function.value, frame), list):
        return None
    return function.attr


def _named(name: ast.expr, frame: FrameType) -> object:
    """Return what `a` or `a.b` stands for, where that is known without running anything."""
    if isinstance(name, ast.Name):
        return frame.f_locals.get(name.id, frame.f_globals.get(name.id))
    if isinstance(name, ast.Attribute):
        return getattr_static(_named(name.value, frame), name.attr, None)
    return None


@lru_cache(maxsize=256)
def _called(code: CodeType, offset: int) -> ast.expr | None:
    """Return the `f` of `f(...)`, if that is the source at this place."""
    (first, start), (last, end) = span(code, offset)
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    try:
        call = ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if not isinstance(call, ast.Call) or any(option.arg == "key" for option in call.keywords):
        return None  # only Python's own functions take a key
    return call.func
