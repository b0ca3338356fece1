"""Reads the state in an array or a library's object, to tell whether a call has changed it."""

from __future__ import annotations

import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from engine.compiler.capture.guards import streams
from engine.compiler.capture.guards.foreign import reads_itself
from engine.compiler.capture.guards.origins import package_of
from engine.watching.likeness import stored


def readers(x: Any, depth: int = 3) -> Iterator[Callable[[], Any]]:
    """Yield functions whose results change when `x` does. Caches do not count."""
    kind = type(x)
    if package_of(kind) == "engine" or issubclass(kind, (type, FunctionType, ModuleType)):
        return
    if streams.is_random(x):
        yield partial(streams.position, x)
    elif issubclass(kind, (bytearray, array.array)) or hasattr(kind, "__array__"):
        yield partial(_entries, x)
    elif kind is list and depth < 3:
        yield x.__len__
    elif depth and reads_itself(kind):
        for name, part in list(getattr(x, "__dict__", {}).items()):
            if "cache" not in name and part is not None:
                yield partial(stored, x, name)
                yield from readers(part, depth - 1)


def _entries(x: Any) -> Any:
    with suppress(TypeError, ValueError, RuntimeError):
        entries = np.asarray(x)
        return entries.shape, entries.dtype.hasobject or entries.tobytes()
    return None
