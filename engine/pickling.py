"""Lets pickle and deepcopy walk a graph of any depth without recursion."""

import threading
import weakref
from typing import Any

from engine.backward import topological


class _Ancestors(list[Any]):
    """Nodes in an order that has each one's parents written before it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _Written(threading.local):
    """The nodes that the running pickler has been handed. Its memo keeps their lists alive."""

    def __init__(self) -> None:
        self.lists: weakref.WeakValueDictionary[int, _Ancestors] = weakref.WeakValueDictionary()

    def __contains__(self, node: object) -> bool:
        return id(node) in self.lists


_written = _Written()


def ancestors(node: Any) -> list[Any] | None:
    """List what must be written before `node`, unless an earlier list already covers it."""
    if node in _written:
        return None
    earlier = _Ancestors(topological(node, stop=_written)[:-1])
    for ancestor in earlier:
        _written.lists[id(ancestor)] = earlier
    return earlier
