"""Where the objects of libraries keep their state, as their code is not read to find out."""

from __future__ import annotations

import builtins
import gc
import io
import marshal
import operator
import os
import random
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache, partial
from types import (
    BuiltinMethodType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from engine.compiler.guards.origins import REPORTERS, library_of_class
from engine.derivatives import Params
from engine.op import BUILT_IN, Op
from engine.watching.facts import ABSENT, inside, stored
from engine.watching.watch import Watch

Parts = Iterator[tuple[Any, str]]

BUILT_IN_NAMES = frozenset(
    name
    for name, x in vars(builtins).items()
    if name in ("open", "input") or getattr(x, "__module__", "") == "builtins"
)

_CACHE = type(cache(len))
_VIEWS: Any = (MappingProxyType, type({}.keys()), type({}.values()), type({}.items()), np.ufunc)
_FIXED: dict[Any, tuple[str, ...]] = {
    (MethodType,): ("__func__", "__self__"),
    (MethodWrapperType,): ("__self__",),
    (staticmethod, classmethod): ("__func__",),
    (property,): ("fget", "fset"),
    (partial,): ("func", "args", "keywords"),
    (slice,): ("start", "stop", "step"),
    (np.void, np.flatiter): ("base",),
}
_PANDAS = (
    "_mgr", "blocks", "axes", "values", "_mgr_locs", "_name", "_attrs", "_ndarray", "_data",
    "_mask", "_pa_array", "_dtype", "obj",
)  # fmt: skip
_CLOSED = REPORTERS | {
    "engine", "pandas", "random", "io", "_io", "os", "pathlib", "typing", "tempfile",
    "threading", "multiprocessing", "concurrent", "asyncio",
}  # fmt: skip
# Their classes leave the attributes of an instance to the user's own code.
_BYSTANDERS = {"builtins", "abc", "typing", "types", "argparse", "_thread", "engine"}


def origin(thing: Any) -> tuple[str, str]:
    """Name a library's object, or its built-in function: ("time", "perf_counter")."""
    if type(thing) is BuiltinMethodType and isinstance(thing.__self__, ModuleType):
        return thing.__self__.__name__.partition(".")[0], thing.__name__
    module = getattr(thing, "__module__", None) if _is_compiled(type(thing)) else None
    package = str(module or type(thing).__module__)
    name = "random" if package.startswith("numpy.random") else type(thing).__name__
    return package.partition(".")[0], thing.__name__ if module and name != "random" else name


def is_stream(thing: Any) -> bool:
    """Say whether using `thing` moves it on: a generator of random numbers, or an iterator."""
    kind = type(thing)
    if issubclass(kind, random.Random) or any(map(_is_numpy_random, kind.__mro__)):
        return True
    return any("__next__" in vars(base) and library_of_class(base) for base in kind.__mro__)


def is_thread_local(kind: type) -> bool:
    """Say whether instances have one `__dict__` for each thread."""
    return issubclass(kind, threading.local)


def is_open(kind: type) -> bool:
    """Say whether to search the attributes of a library's object."""
    wrapper = kind in (_CACHE, partial, np.ufunc, staticmethod, classmethod) or _is_compiled(kind)
    if wrapper or library_of_class(kind) in _CLOSED or _is_numpy_random(kind):
        return False
    return bool(kind.__dictoffset__) or is_thread_local(kind) or hasattr(kind, "__slots__")


def reads_itself(kind: type) -> bool:
    """Say whether a library's methods may read any attribute of an instance."""
    return any(
        package not in _BYSTANDERS and package not in _CLOSED and base.__name__ != "ABC"
        for base in kind.__mro__
        if (package := library_of_class(base)) and base.__module__ != "collections.abc"
    )


def reads_by_name(thing: Any) -> bool:
    """Say whether `thing` gets attributes whose names no bytecode shows."""
    getters = (operator.attrgetter, operator.methodcaller)
    return type(thing) in getters or thing is getattr or thing is vars


def is_setting(module: ModuleType, name: str) -> bool:
    """Say whether a library's global is one that users set, or is a way to one."""
    thing = vars(module).get(name)
    if module.__name__ == "sys":
        return name == "argv"
    return thing is os.getenv or isinstance(thing, (ModuleType, type(os.environ), float, Params))


def function_parts(function: FunctionType, package: str, path: str) -> Parts:
    """Find what a library's function wraps."""
    if function is os.getenv:
        yield os.environ, "os.environ"
    if package not in REPORTERS:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            yield inside(cell), name
    yield stored(function, "__wrapped__"), path


def parts(thing: Any, path: str, watch: Watch) -> Parts:
    """Watch and find the state that is not in an object's entries or ordinary attributes."""
    kind = type(thing)
    package = str(kind.__module__).partition(".")[0]
    for kinds, names in _FIXED.items():
        if issubclass(kind, kinds):
            yield from ((getattr(thing, name), path) for name in names)
    if str(kind.__module__).startswith("engine.compiler"):
        yield getattr(thing, "__wrapped__", None), path
    elif issubclass(kind, Op):
        if BUILT_IN.get(thing.name) is not thing:
            yield from ((part, thing.name) for part in (thing.forward, thing.rule, thing.gate))
    elif package == "engine" and callable(thing):
        yield from ((part, path) for part in getattr(thing, "__dict__", {}).values())
    elif kind is Params:
        yield watch.attribute(thing, "items", path), path
    elif kind is type(os.environ):
        yield stored(thing, "_data"), "os.environ"
    elif kind is _CACHE:
        yield from _cache_parts(thing, path, watch)
    elif kind is ContextVar:
        yield watch.reading(partial(thing.get, ABSENT), path), path
    elif issubclass(kind, weakref.ref):
        yield watch.reading(thing, path), path
    elif kind in weakref.ProxyTypes:
        yield thing.__init__.__self__, path
    elif issubclass(kind, defaultdict):
        yield watch.attribute(thing, "default_factory", path), path
    elif kind is memoryview or (package == "torch" and hasattr(kind, "tolist")):
        watch.reading(lambda: marshal.dumps(thing.tolist(), 2), path)
    elif any(library_of_class(base) == "pandas" for base in kind.__mro__):
        for name in _PANDAS:
            if _keeps(thing, name):
                yield watch.attribute(thing, name, path), path
    elif issubclass(kind, _VIEWS) or _wraps_iterators(thing):
        yield from ((part, path) for part in gc.get_referents(thing) if not _is_own(part, thing))
    elif kind is BuiltinMethodType or _is_compiled(kind):
        owner = getattr(thing, "__self__", None)
        if not isinstance(owner, ModuleType):
            yield owner, path


def _is_own(part: Any, thing: Any) -> bool:
    return part is type(thing) or part is getattr(thing, "__dict__", None)


def _is_compiled(kind: type) -> bool:
    return kind.__name__ in ("cython_function_or_method", "_ArrayFunctionDispatcher")


def _is_numpy_random(kind: type) -> bool:
    return str(kind.__module__).startswith("numpy.random")


def _wraps_iterators(thing: Any) -> bool:
    simple = hasattr(type(thing), "__length_hint__") or isinstance(
        thing, (GeneratorType, io.IOBase)
    )
    return not simple and hasattr(type(thing), "__next__") and not type(thing).__dictoffset__


def _keeps(thing: Any, name: str) -> bool:
    """Say whether `name` is stored in `thing`, and not worked out anew each time."""
    found = stored(thing, name)
    return found is not ABSENT and found is stored(thing, name)


def _cache_parts(wrapper: Any, path: str, watch: Watch) -> Parts:
    """Watch what an lru_cache remembers. New entries matter only as the first it ever gets."""
    yield wrapper.__wrapped__, path
    what, size = f"the cache of {path}", wrapper.cache_info().currsize
    for part in gc.get_referents(wrapper):
        if _is_own(part, wrapper) or isinstance(part, type):
            continue
        if type(part) is dict and len(part) == size and _is_cache(part, wrapper):
            if not part:
                watch.contents(part, what)
            yield from ((watch.item(part, key, what), f"{path}()") for key in list(part))
        else:
            yield part, f"{path}()"


def _is_cache(table: dict[Any, Any], wrapper: Any) -> bool:
    """Tell the cache from a dict that it holds as a result, which a bounded cache shows too."""
    bounded = wrapper.cache_info().maxsize is not None
    return not bounded or all(type(x).__name__ == "_lru_list_elem" for x in table.values())
