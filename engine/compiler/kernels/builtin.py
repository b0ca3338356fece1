"""Makes a call into a built-in function, which Python enters five times sooner than ctypes does."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from engine.compiler.kernels import native
from engine.compiler.kernels.builder import I8, I64, POINTER, VOID, Code, Source
from engine.compiler.kernels.call import DATA_FIELD, Linked

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def entry() -> Source:
    """Its `self` is an array: Py_IncRef, a kernel, a workspace and a table. It returns `self`."""
    code = Code(POINTER, POINTER, I64)
    array = code.parameters[0]
    words = array.at(I8, DATA_FIELD).load(POINTER)
    keep, kernel, workspace, table = (words.at(I64, k).load(POINTER) for k in range(4))
    code.call(VOID, kernel, workspace, table, code.constant(I64, 1))
    code.call(VOID, keep, array)
    return code.finish(array)


@cache
def _definition() -> _MethodDef:
    (function,) = native.compiled([entry()]).values()
    definition = _MethodDef(b"run", function.address, _METH_FASTCALL, None)
    # Python reads the definition even while it frees a function at shutdown.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, function)))
    return definition


def as_builtin(linked: Linked, workspace: int) -> Callable[[], Any]:
    """Return a function that runs `linked` with the GIL. The caller keeps both of these alive."""
    keep = ctypes.cast(ctypes.pythonapi.Py_IncRef, ctypes.c_void_p).value
    words = np.array([keep, linked.code, workspace, linked.table], np.uint64)
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return make(ctypes.addressof(_definition()), words, None)  # type: ignore[no-any-return]
