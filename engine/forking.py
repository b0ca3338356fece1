"""Locks and caches that a forked child can use, whatever the parent's other threads were doing."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def in_child(function: Callable[[], None]) -> None:
    """Call `function` in each forked child, where the system can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def lasting_lock() -> threading.RLock:
    """Return a lock for the whole process, which a fork waits for."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class cached_property(Generic[T]):
    """That of `functools`, without the lock that it holds for a whole class in Python 3.11."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self.make, self.__doc__ = make, make.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.make.__name__, self.make(instance))  # type: ignore[no-any-return]
