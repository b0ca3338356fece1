"""Whose code is this: the user's, which is read for what it depends on, or a library's?"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

# These report to the outside. What they keep, and the clocks that they read, reach no result.
REPORTERS = frozenset({
    "logging", "warnings", "traceback", "linecache", "tqdm", "rich", "loguru", "structlog",
    "IPython", "ipykernel", "debugpy", "pdb", "bdb", "pytest", "_pytest", "unittest",
})  # fmt: skip

_KNOWN = REPORTERS | {"numpy", "scipy", "llvmlite"}
_LARGE = 60  # files: an installed package with more is a library, unless it is built on the engine
IN_C = 1 << 8  # in the flags of a class written in C
_ENGINE = Path(__file__).resolve().parents[3]


def is_library(thing: Any) -> bool:
    """Say whether the code of a function, class or module is to be neither read nor rewritten.

    That is so of the engine, the standard library and large installed packages.
    """
    return package_of(thing) is not None


def package_of(thing: Any) -> str | None:
    """Name the library that defines a function, a module, a class or an object's class."""
    kind = type(thing)
    if kind is MethodType:
        return package_of(thing.__func__)
    if kind is FunctionType:
        package = library(thing.__globals__)
        made_up = package == "types" and thing.__code__.co_filename == "<string>"
        return None if made_up else package  # as the methods from make_dataclass are
    if issubclass(kind, ModuleType):
        return library(object.__getattribute__(thing, "__dict__"))
    kind = thing if issubclass(kind, type) else kind
    name = str(getattr(kind, "__module__", "builtins"))
    if kind.__flags__ & IN_C:
        return name.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    if name in ("builtins", "types", "abc") and kind.__name__ not in namespace:
        return None  # made by exec or make_dataclass, which leave no better name
    return library(namespace)


def library(namespace: Mapping[str, Any]) -> str | None:
    """Name the library that a module's globals belong to. None for the user's code."""
    return _library(str(namespace.get("__name__")), str(namespace.get("__file__") or ""))


@lru_cache(maxsize=4096)
def _library(module: str, file: str) -> str | None:
    package = module.partition(".")[0]
    standard = package in sys.stdlib_module_names
    if package == "__main__":
        return None
    if not file.endswith((".py", ".pyc")):  # built in, compiled, or a namespace of packages
        return package if standard or package in _KNOWN or file.endswith((".so", ".pyd")) else None
    path = Path(file)
    if package == "engine" and path.resolve().is_relative_to(_ENGINE):
        return package
    for folder in path.parents:
        if folder.name in ("site-packages", "dist-packages"):
            return package if package in _KNOWN or _is_large(folder / package) else None
    if standard and path.resolve().is_relative_to(Path(os.__file__).resolve().parent):
        return package
    return package if package in ("numpy", "scipy", "pandas", "torch") else None


@lru_cache(maxsize=256)
def _is_large(folder: Path) -> bool:
    if next(islice(folder.rglob("*.py"), _LARGE, None), None) is None:
        return False
    engine = sys.modules["engine"]
    ours = {id(x) for x in list(vars(engine).values()) if callable(x) and _is_engines(x)}
    ours.add(id(engine))
    return all(
        ours.isdisjoint(map(id, list(object.__getattribute__(module, "__dict__").values())))
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] == folder.name and issubclass(type(module), ModuleType)
    )


def _is_engines(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("engine.")
