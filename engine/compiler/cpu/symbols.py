"""The C functions that generated code may call, each taken from one known library."""

from __future__ import annotations

import ctypes
import sys
from functools import cache

# Our own names for them begin so, and leave those of LLVM's other users in this process alone.
PREFIX = "gradwalk_"
# What LLVM calls by itself, where a processor has no instruction for it.
IMPLIED = [name + end for name in ("floor", "ceil", "trunc", "rint", "fma") for end in ("", "f")]


@cache
def _library(name: str) -> ctypes.CDLL:
    if name == "python":
        return ctypes.pythonapi
    if sys.platform == "win32":
        return ctypes.CDLL("kernel32" if name == "system" else "ucrtbase")
    return ctypes.CDLL(None)


@cache
def address(name: str) -> int | None:
    """Return where a function of Python, of the system or of the C library is, if there is one."""
    home = "python" if name.startswith("Py") else "system" if name[0].isupper() else "c"
    function = getattr(_library(home), name, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def required(name: str) -> int:
    """Return where a function is. A call of one that is missing would end Python."""
    if (found := address(name)) is None:
        raise ValueError(f"the C library here has no function {name}")
    return found


def c_function(name: str) -> str:
    """Return the name under which code calls a function."""
    required(name)
    return PREFIX + name
