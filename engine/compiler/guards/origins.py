"""Whose code is this: the user's, which is read for what it depends on, or a library's?"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

# These report to the outside. What they keep, and the clocks that they read, reach no result.
REPORTERS = frozenset({
    "logging", "warnings", "traceback", "linecache", "tqdm", "rich", "loguru", "structlog",
    "matplotlib", "IPython", "ipykernel", "debugpy", "pdb", "bdb", "pytest", "_pytest", "unittest",
})  # fmt: skip

_KNOWN = REPORTERS | {"numpy", "scipy", "pandas", "llvmlite"}
_LARGE = 50  # loaded modules: an installed package with more is a library, unless it is built on us
_IMMUTABLE = 1 << 8  # in the flags of a class written in C
_ENGINE = f"{Path(__file__).parents[2]}{os.sep}"
_STANDARD = sysconfig.get_path("stdlib") + os.sep


def library(namespace: Mapping[str, Any]) -> str | None:
    """Name the library that a module's globals belong to. None for the user's code, and `nn`."""
    return _library(str(namespace.get("__name__")), str(namespace.get("__file__") or ""))


def library_of_class(kind: type) -> str | None:
    """Name the library that defines a class, or None."""
    name = str(kind.__module__)
    if kind.__flags__ & _IMMUTABLE:
        return name.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    if name in ("builtins", "types", "abc") and kind.__name__ not in namespace:
        return None  # made by exec or make_dataclass, which leave no better name
    return library(namespace)


def is_nn(module: Any) -> bool:
    """Say whether a module's name is in `nn`, whose code is read like the user's."""
    return str(module).partition(".")[0] == "nn"


def is_library_name(module: str) -> bool:
    """Say whether a module, loaded or not, is known by its name to be a library."""
    package = module.partition(".")[0]
    return package in _KNOWN or package in sys.stdlib_module_names


@lru_cache(maxsize=4096)
def _library(module: str, file: str) -> str | None:
    package = module.partition(".")[0]
    if file.startswith(_ENGINE):
        return "engine"
    if package == "__main__" or is_nn(module):
        return None
    if {"site-packages", "dist-packages"}.intersection(Path(file).parts):
        return package if package in _KNOWN or _is_large(package) else None
    standard = not file or file.startswith(_STANDARD) or "lib-dynload" in file
    return package if package in _KNOWN or (standard and is_library_name(package)) else None


@lru_cache(maxsize=256)
def _is_large(package: str) -> bool:
    modules = [m for name, m in sys.modules.copy().items() if name.partition(".")[0] == package]
    ours = {id(sys.modules[name]) for name in ("engine", "nn") if name in sys.modules}
    ours.update(id(x) for x in vars(sys.modules["engine"]).values() if callable(x))
    return len(modules) > _LARGE and all(
        ours.isdisjoint(map(id, list(getattr(m, "__dict__", {}).values()))) for m in modules
    )
