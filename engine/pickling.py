"""Lets pickle and deepcopy walk a graph of any depth without recursion."""

import threading
import weakref
from typing import Any

from engine.backward import topological


class _Progress:
    """How far one pickler has come. Its memo keeps this alive, through the lists it was handed."""

    def __init__(self) -> None:
        self.listed: set[Any] = set()
        self.waiting: set[Any] = set()  # listed, and not yet written


class _Ancestors(list[Any]):
    """Nodes in an order that has each one's parents written before it."""

    progress: _Progress

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


_thread = threading.local()


def ancestors(node: Any) -> list[Any] | None:
    """List what must be written before `node`, unless an earlier list already covers it."""
    progress = _thread.progress() if hasattr(_thread, "progress") else None
    if progress and node in progress.waiting:
        progress.waiting.remove(node)
        return None
    if not progress or node in progress.listed:  # no pickler asks twice, so this is another one
        progress = _Progress()
        _thread.progress = weakref.ref(progress)
    earlier = _Ancestors(topological(node, progress.listed)[:-1])
    earlier.progress = progress
    progress.listed.add(node)
    progress.waiting.update(earlier)
    return earlier
