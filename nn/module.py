"""Module: anything that keeps parameters in its attributes."""

from collections import deque
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from engine import Leaves, Value, constant, values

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

    def parameters(self) -> Leaves:
        """List the leaves in this module's attributes, each once, in the order of assignment.

        The search enters lists, tuples, dicts, object arrays and other modules. A module that
        overrides this method is asked instead of searched.
        """
        asked = _asked.get() | {id(self)}
        found: list[Value] = []
        seen = set(asked)
        pending = list(reversed(contents(self)))
        while pending:
            item = pending.pop()
            if isinstance(item, Value):
                if is_leaf(item):
                    found.append(item)
            elif isinstance(item, _HOLDERS) and id(item) not in seen:
                seen.add(id(item))
                if isinstance(item, Module) and type(item).parameters is not Module.parameters:
                    found += _ask(item, asked)
                elif all_leaves(inside := contents(item)):
                    found += inside
                else:
                    pending += reversed(inside)
        return Leaves(dict.fromkeys(found))

    def zero_grad(self) -> None:
        """Set every parameter's gradient to zero."""
        Leaves(self.parameters()).zero_grad()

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
    state: Any = object.__getstate__(module)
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
