"""Module: anything that keeps parameters in its attributes."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from operator import is_
from typing import Any, Self

import numpy as np

from engine import Leaves, Unwatched, Value, Watch, constant, is_tracing, values

_STORED = type(values([0.0])[0])
_CONSTANT = type(constant(0.0))
_SEQUENCES = (list, tuple, deque)

# The modules whose parameters() is running. An override may lead back to one of them.
_asked: ContextVar[frozenset[int]] = ContextVar("asked", default=frozenset())


class Module:
    """A model or a part of one. Keep Values and other modules in attributes, and define `__call__`.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope, self.offset = Value(2.0), Value(1.0)
    ...     def __call__(self, x):
    ...         return self.slope * x + self.offset
    >>> Line().parameters().data
    array([2., 1.])
    """

    __slots__ = ("__dict__", "__weakref__", "_memo")

    _memo: "Memo"

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, as subclasses need not call __init__
        object.__setattr__(module, "_memo", Memo())
        return module

    def parameters(self) -> Leaves:
        """List the leaves in this module's attributes, each once, in the order of assignment.

        The search enters lists, tuples, dicts, object arrays and other modules. A module that
        overrides this method is asked instead of searched.
        """
        return _search(self)[0] if is_tracing() else Leaves(self._memo.parameters(self))

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        ours = type(self).parameters is Module.parameters and not is_tracing()
        (self._memo.parameters(self) if ours else Leaves(self.parameters())).zero_grad()

    def __getstate__(self) -> Any:
        state: Any = object.__getstate__(self)
        if not isinstance(state, tuple):
            return state
        slots = {name: x for name, x in state[1].items() if name != "_memo"}
        return (state[0], slots) if slots else state[0]

    def _arguments(self) -> str:
        return ""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments()})"

    def __str__(self) -> str:
        from nn import summary  # It looks into the built-in modules, which need this class first.

        return summary.text(self) if type(self).__repr__ is Module.__repr__ else repr(self)

    def _repr_html_(self) -> str:
        from nn import summary

        return summary.html(self)


_HOLDERS = (*_SEQUENCES, Module, np.ndarray, Mapping)


class Memo(Unwatched):
    """What has been worked out about one module: its parameters and its compiled functions."""

    def __init__(self) -> None:
        self.compiled: dict[Any, Any] = {}
        self._leaves = Leaves()
        self._unchanged: Callable[[], bool] | None = None
        self._misses = 0

    def parameters(self, module: Module) -> Leaves:
        """Return the module's leaves, searching again only if something on the way has changed."""
        if self._unchanged is not None and self._unchanged():
            self._misses = 0
            return self._leaves
        found, holders = _search(module)
        if len(found) != len(self._leaves) or not all(map(is_, found, self._leaves)):
            self._leaves = found
        self._misses += 1
        # Watching costs more than searching, so it is wasted on a module that keeps changing.
        self._unchanged = _watching(holders) if holders and self._misses < 3 else None
        return self._leaves


def _search(module: Module) -> tuple[Leaves, list[Any]]:
    """Return a module's leaves, and what holds them. The latter is empty if an override had a say."""
    asked = _asked.get() | {id(module)}
    found: list[Value] = []
    seen, holders, overridden = set(asked), [module], len(asked) > 1
    pending = list(reversed(contents(module)))
    while pending:
        item = pending.pop()
        if isinstance(item, Value):
            if is_leaf(item):
                found.append(item)
        elif isinstance(item, _HOLDERS) and id(item) not in seen:
            seen.add(id(item))
            holders.append(item)
            if isinstance(item, Module) and type(item).parameters is not Module.parameters:
                found += _ask(item, asked)
                overridden = True
            elif all_leaves(inside := contents(item)):
                found += inside
            else:
                pending += reversed(inside)
    return Leaves(dict.fromkeys(found)), [] if overridden else holders


def _watching(holders: list[Any]) -> Callable[[], bool] | None:
    watch = Watch()
    for holder in holders:
        if isinstance(holder, Module):
            watch.names(holder)
            for name in attributes(holder):
                watch.attribute(holder, name)
        elif isinstance(holder, (list, dict, deque)) or getattr(holder, "dtype", None) == "O":
            watch.contents(holder)
        elif isinstance(holder, Mapping):
            return None
    return watch.checker()


def _ask(module: Module, asked: frozenset[int]) -> list[Value]:
    token = _asked.set(asked | {id(module)})
    try:
        return list(module.parameters())
    finally:
        _asked.reset(token)


def is_leaf(item: Any) -> bool:
    """Say whether `item` is a Value that can be trained."""
    return isinstance(item, Value) and item.op is None and type(item) is not _CONSTANT


def all_leaves(items: Collection[Any]) -> bool:
    """Say whether every item is a leaf, with no Python loop over those that `values` made."""
    return set(map(type, items)) <= {_STORED} or all(map(is_leaf, items))


def attributes(module: Module) -> dict[str, Any]:
    """Return a module's attributes by name, those in `__slots__` too."""
    state = Module.__getstate__(module)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def contents(holder: Any) -> Any:
    """Return what a module or container holds, as a sequence. Anything else holds nothing."""
    if isinstance(holder, _SEQUENCES):
        return holder
    if isinstance(holder, Module):
        return list(attributes(holder).values())
    if isinstance(holder, np.ndarray):
        return list(holder.flat) if holder.dtype == object else []
    return list(holder.values()) if isinstance(holder, Mapping) else []
