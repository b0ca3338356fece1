"""Finds the state in the objects of libraries, whose code is never read to find out."""

from __future__ import annotations

import gc
import os
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from engine.compiler.capture.guards.origins import IN_C, REPORTERS, is_library, package_of
from engine.watching.likeness import ABSENT, inside, stored
from engine.watching.watch import CONTAINERS, Watch

# Their objects hold nothing that a result depends on, except where the user's code names it.
_CLOSED = REPORTERS | {
    "random", "_random", "io", "_io", "pathlib", "typing", "tempfile", "threading", "_thread",
    "multiprocessing", "concurrent", "asyncio", "_contextvars", "re", "llvmlite",
}  # fmt: skip
# Their classes leave the attributes of an instance to the user's own code.
_BYSTANDERS = {"builtins", "abc", "_abc", "types", "argparse", "enum", "numbers", "engine"}
_CACHE = type(cache(len))


def is_closed(kind: type) -> bool:
    """Say whether a library's object is to be searched only for the names that code mentions."""
    return package_of(kind) in _CLOSED or str(kind.__module__).startswith("numpy.random")


def reads_itself(kind: type) -> bool:
    """Say whether a library's methods may read any attribute of an instance."""
    return not is_closed(kind) and any(
        package not in _BYSTANDERS and package not in _CLOSED
        for base in kind.__mro__
        if (package := package_of(base)) and base.__module__ != "collections.abc"
    )


def is_scenery(thing: Any, depth: int) -> bool:
    """Say whether this is part of the figure around a widget, which changes at each drawing."""
    return depth > 1 and package_of(thing) == "matplotlib"


def bears(owner: Any, name: str) -> bool:
    """Say whether to follow an attribute of a library's module or class."""
    if isinstance(owner, type):  # only what the user has added
        thing = vars(owner)[name]
        parts = gc.get_referents(thing) if isinstance(thing, (property, classmethod)) else [thing]
        return any(not is_library(x) for x in parts) or type(thing) in (float, int, staticmethod)
    return name == "argv" if owner is sys else package_of(owner) not in REPORTERS


def wrapped(function: FunctionType, path: str) -> Iterator[tuple[Any, str]]:
    """Find what a library's function was made from."""
    if function is os.getenv:
        yield os.environ, "os.environ"
    if package_of(function) not in REPORTERS:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        yield from ((inside(cell), name) for name, cell in cells if name != "__class__")
    yield stored(function, "__wrapped__"), path


def holds_numbers(thing: Any, path: str, watch: Watch) -> bool:
    """Watch a table, a tensor or a buffer by the numbers that it shows. Say if it is one."""
    kind = type(thing)
    if issubclass(kind, (*CONTAINERS, type)) or is_closed(kind):
        return False
    if hasattr(kind, "__array__") and any(package_of(x) == "pandas" for x in kind.__mro__):
        read: partial[Any] = partial(_columns, thing)
    else:
        read = partial(_tensor if hasattr(kind, "__dlpack__") else _bytes, thing)
    with suppress(TypeError, ValueError, RuntimeError):
        watch.reading(read, path)
        return True
    return False


def _columns(table: Any) -> list[Any]:
    labels = [_Itself(axis) for axis in getattr(table, "axes", ())]
    if table.ndim == 1:
        return [labels, getattr(table, "name", None), np.asarray(table)]
    if len(set(table.dtypes)) == 1:
        return [labels, table.attrs, table.to_numpy()]
    return [labels, table.attrs, [np.asarray(column) for _, column in table.items()]]


class _Itself:
    """Equal to another that holds the same object."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: Any) -> bool:
        return self.thing is other.thing


def _tensor(tensor: Any) -> Any:
    return np.asarray(tensor.detach().cpu() if hasattr(tensor, "detach") else tensor)


def _bytes(buffer: Any) -> bytes:
    return memoryview(buffer).tobytes()


def parts(thing: Any, path: str, watch: Watch) -> Iterator[Any]:
    """Find what an object holds apart from its entries and its attributes."""
    kind = type(thing)
    if kind is ContextVar:
        yield watch.reading(partial(thing.get, ABSENT), path)
    elif issubclass(kind, weakref.ref):
        yield watch.reading(thing, path)
    elif kind in weakref.ProxyTypes:
        with suppress(ReferenceError, AttributeError):
            yield thing.__init__.__self__
    elif issubclass(kind, defaultdict):
        yield watch.attribute(thing, "default_factory", path)
    elif kind is np.flatiter:
        yield thing.base
    elif kind is _CACHE and is_library(thing.__wrapped__):
        return
    elif _hides_parts(kind):  # type: ignore[arg-type]
        own = getattr(thing, "__dict__", None) if kind.__dictoffset__ else None
        for part in gc.get_referents(thing):
            if part is not kind and part is not own and not is_namespace(part):
                yield part


@lru_cache(maxsize=1024)
def _hides_parts(kind: type) -> bool:
    """Say whether a class is built on one in C, as methods, partials and dicts' views are."""
    if issubclass(kind, (*CONTAINERS, tuple, frozenset, GeneratorType)) or is_closed(kind):
        return False
    in_c = [base for base in kind.__mro__[:-1] if base.__flags__ & IN_C]
    return any(base.__name__ not in ("SimpleNamespace", "Generic", "_local") for base in in_c)


def is_namespace(part: Any) -> bool:
    """Say whether something is a module, or the globals of one."""
    if type(part) is not dict:
        return isinstance(part, ModuleType)
    name = part.get("__name__")
    return type(name) is str and getattr(sys.modules.get(name), "__dict__", None) is part
