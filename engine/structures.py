"""Takes tuples, lists, dicts and dataclasses apart, and puts others together in their likeness."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple


class Container(NamedTuple):
    """All of a container but its items."""

    kind: Any
    keys: tuple[Hashable, ...] = ()  # a dict's, or the names of an object's attributes
    default: Any = None  # a defaultdict's factory

    def fill(self, items: Sequence[Any]) -> Any:
        """Make one that holds `items`."""
        kind = self.kind
        if issubclass(kind, (list, tuple)):
            return getattr(kind, "_make", kind)(items)
        if issubclass(kind, dict):
            made = kind(self.default) if issubclass(kind, defaultdict) else kind.__new__(kind)
            put = kind.__setitem__
        else:
            made, put = object.__new__(kind), object.__setattr__  # as it may be frozen
        for key, item in zip(self.keys, items, strict=True):
            put(made, key, item)
        return made


def opened(x: Any) -> tuple[Container, Sequence[Any]] | None:
    """Return a container and its items, or None for anything else."""
    kind = type(x)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return Container(kind), x
    if issubclass(kind, (list, tuple)):
        return Container(list if issubclass(kind, list) else tuple), x
    if issubclass(kind, dict):
        factory = x.default_factory if issubclass(kind, defaultdict) else None
        return Container(kind, tuple(x), factory), list(x.values())
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(x) if hasattr(x, field.name)]
        names = tuple(dict.fromkeys([*fields, *getattr(x, "__dict__", ())]))
        return Container(kind, names), [getattr(x, name) for name in names]
    return None


def mapped(function: Callable[..., Any], x: Any, *alike: Any) -> Any:
    """Return a structure like `x`, with `function` of each of its ends and those of `alike`."""
    if (parts := opened(x)) is None:
        return function(x, *alike)
    others: list[Iterable[Any]] = []
    for other in alike:
        theirs = opened(other)
        if theirs is None or (theirs[0].keys, len(theirs[1])) != (parts[0].keys, len(parts[1])):
            raise ValueError(f"expected a structure like {x!r:.80}, not {other!r:.80}")
        others.append(theirs[1])
    return parts[0].fill([mapped(function, *row) for row in zip(parts[1], *others, strict=True)])
