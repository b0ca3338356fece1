"""Machine code as a built-in function, which Python enters five times sooner than one of ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from numpy.typing import NDArray

from engine.compiler.cpu import native
from engine.compiler.cpu.builder import I8, I64, POINTER, Code, Register, Source
from engine.compiler.cpu.symbols import c_function

DATA_FIELD = object.__basicsize__  # NumPy's C interface has an array's address after its header
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def method() -> Code:
    """Begin a function of `self`, the address of the arguments, and their count."""
    return Code(POINTER, POINTER, I64)


def data_of(array: Register) -> Register:
    """Return the address of a NumPy array's numbers."""
    return array.at(I8, DATA_FIELD).load(POINTER)


def python(code: Code, returns: Any, name: str, *arguments: Register) -> Register:
    """Call a function of Python's C interface."""
    return code.call(returns, c_function(name), *arguments)


@cache
def binder(source: Source) -> Callable[[NDArray[Any], object], Callable[..., Any]]:
    """Return what makes a `method` a built-in function, given `self` and a thing to keep alive."""
    function = native.compiled([source])[source]
    definition = _MethodDef(b"run", function.address, _METH_FASTCALL, None)
    # Python reads the definition even while it frees a function at shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, function)))
    anything = ctypes.py_object
    signature = ctypes.PYFUNCTYPE(anything, ctypes.c_void_p, anything, anything)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda memory, kept: make(ctypes.addressof(definition), memory, kept)
