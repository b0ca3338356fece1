"""A Pattern describes several Python things at once, so that one piece of memory can hold any.

After `y = (1.0, "a") if c else (x, "a")`, y fits Group(tuple, [Numbers(float), Same("a")]).
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from engine.arrays.storage import Parameter
from engine.compiler.capture.guards.origins import is_library
from engine.compiler.capture.signature import is_extended
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray
from engine.compiler.capture.stand_ins.externals import base_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.scalars import Operators, Traced, is_number, kind_of
from engine.compiler.capture.stand_ins.stacking import as_view
from engine.compiler.capture.tape.kinds import OUTSIDE, Causes, Kind, joined
from engine.compiler.capture.tape.places import is_same
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import F64
from engine.structures import Container, opened
from engine.value import Value
from engine.watching.likeness import ABSENT

SHORT = 8  # a shorter list or loop is spelled out
MOST_OPTIONS = 32  # of a OneOf, each of which may get a branch
_DEEPEST = 12


@dataclass(frozen=True, eq=False)
class Same:
    """One thing, which needs no memory."""

    thing: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and is_same(self.thing, other.thing)


@dataclass(frozen=True)
class Numbers:
    """A number or, with a shape, an array."""

    kind: Kind
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Group:
    """A container or an object, with a Pattern for each item."""

    container: Container
    items: tuple[Pattern, ...]


@dataclass(frozen=True)
class Row:
    """A list whose items all fit one Pattern."""

    length: int
    item: Pattern


@dataclass(frozen=True)
class Optional:
    """Something, or else `missing`: None, or a variable that is not set."""

    missing: Any
    item: Pattern


@dataclass(frozen=True, eq=False)
class OneOf:
    """One of some strings, members of an Enum, functions or models, which are never copied."""

    options: tuple[Any, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OneOf) and is_same(self.options, other.options)


Pattern = Same | Numbers | Group | Row | Optional | OneOf


class Maybe:
    """What fits an Optional: `value` if the traced `present` holds."""

    def __init__(self, present: Any, value: Any, missing: Any) -> None:
        self.present, self.value, self.missing = present, value, missing


class Unusable:
    """In a variable, in place of things that fit no one Pattern. Reading it is refused."""

    def __init__(self, problem: str, causes: Causes) -> None:
        self.problem, self.causes = problem, causes


class Misfit(Exception):
    """Two things fit no one Pattern."""


def is_traced_list(x: Any) -> bool:
    """Say whether this is a TracedList, which is built on all that asks."""
    return type(x) is current().List


def parts(x: Any) -> tuple[Container, Any] | None:
    """Open a container, or an object of a user's class."""
    kind = type(x)
    if isinstance(x, (Operators, Enum)) or is_traced_list(x) or is_extended(x):
        return None
    if (found := opened(x)) is not None:
        return found
    if kind.__module__ == "builtins" or kind in (Maybe, Unusable) or isinstance(x, (type, Value)):
        return None
    if (is_library(kind) and kind is not SimpleNamespace) or kind.__module__.startswith("engine."):
        return None
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    names = [*getattr(x, "__dict__", ()), *(n for n in slots if n[:2] != "__" and hasattr(x, n))]
    return Container(kind, tuple(names)), [getattr(x, name) for name in names]


def describe(x: Any, rows: bool = False) -> Pattern:
    """Return the narrowest Pattern that has room for other things like `x`.

    With `rows`, it is for the items of a list that can change: each of their numbers gets room.
    """
    x = current().see(x)
    kind = type(x)
    if kind is Selection:
        raise Misfit("an array whose length depends on the data")
    if kind is Maybe:
        return Optional(x.missing, describe(x.value, rows))
    if issubclass(kind, Value):
        dtype = x._store.data.dtype if kind is Parameter else F64
        return Numbers(Kind(dtype, x.op is not None or kind not in (Value, Parameter), OUTSIDE))
    if is_number(kind):
        return Numbers(kind_of(x))
    if is_traced_list(x):
        if type(x.length) is Traced:
            raise Misfit("a list whose length depends on the data")
        return Row(x.length, x.pattern())
    if kind is TracedArray or issubclass(kind, np.ndarray):
        with current().builder.into([]):
            view = as_view(x, current().externals)
        if Traced in map(type, view.shape):
            raise Misfit("an array whose length changes")
        return Numbers(view.kind._replace(known=view.storage.kind.known), view.shape)
    if kind is Label:
        return OneOf(tuple(x.options))
    if _is_option(x):
        return OneOf((x,))
    if (found := parts(x)) is None:
        return Same(x)
    container, items = found
    if kind is list and items and (rows or len(items) >= SHORT):
        is_plain = set(map(type, items)) in ({float}, {int}, {bool})
        with suppress(Misfit):
            few = [min(items), max(items)] if is_plain else items
            return Row(len(items), reduce(join, [describe(item, True) for item in few]))
    return Group(container, tuple(describe(item, True) if rows else Same(item) for item in items))


def _is_option(x: Any) -> bool:
    if type(x) in (str, np.str_):
        return "<traced" not in x
    if type(x).__module__.startswith("engine.compiler.capture"):
        return False
    return isinstance(x, Enum) or (callable(x) and (current().is_outside(x) or not parts(x)))


def join(first: Pattern, second: Pattern, depth: int = 0) -> Pattern:
    """Return a Pattern for all that fits either."""
    if first == second:
        return first
    if depth > _DEEPEST:
        raise Misfit("objects that nest too deeply")
    first, second = (
        _opened(p) if type(getattr(p, "thing", 0)) is Maybe else p for p in (first, second)
    )
    for missing in (ABSENT, None):
        rests = [_without(missing, pattern) for pattern in (first, second)]
        if rests[0] is not first or rests[1] is not second:
            present = [rest for rest in rests if rest is not None]
            inner = join(present[0], present[-1], depth + 1)
            return Optional(missing, _opened(inner))
    a, b = _opened(first), _opened(second)
    if isinstance(b, Row) and isinstance(a, Group):
        a, b = b, a
    match a, b:
        case Numbers(kind, shape), Numbers(other, same) if shape == same:
            return Numbers(joined(kind, other), shape)
        case OneOf(options), OneOf(more) if max(len(options), len(more)) <= MOST_OPTIONS:
            new = [x for x in more if not any(is_same(x, known) for known in options)]
            return OneOf((*options, *new))
        case Row(length, item), Row(same, more) if length == same:
            return Row(length, join(item, more, depth + 1))
        case Row(n, item), Group(Container(kind), items) if kind is list and len(items) == n:
            return Row(n, reduce(partial(join, depth=depth + 1), items, item))
        case Group(own, items), Group(same, more) if own == same and len(items) == len(more):
            return Group(own, tuple(map(partial(join, depth=depth + 1), items, more)))
    raise Misfit(f"{_named(a)} or {_named(b)}")


def _without(missing: Any, pattern: Pattern) -> Pattern | None:
    """Return what a Pattern holds when that is not `missing`."""
    if isinstance(pattern, Same) and pattern.thing is missing:
        return None
    return pattern.item if isinstance(pattern, Optional) and pattern.missing is missing else pattern


def _opened(pattern: Pattern) -> Pattern:
    return describe(pattern.thing) if isinstance(pattern, Same) else pattern


def settled(pattern: Pattern) -> Pattern:
    """Return a Pattern in which no Same is or holds a stand-in, so that it can leave a region."""
    if isinstance(pattern, Same) and not _lasts(pattern.thing):
        pattern = describe(pattern.thing)
        if isinstance(pattern, Same):
            raise Misfit(f"{_named(pattern)} that was made there")
    match pattern:
        case Numbers(kind, shape):
            return Numbers(kind._replace(known=False), shape)
        case Row(length, item):
            return Row(length, settled(item))
        case Group(container, items):
            return Group(container, tuple(map(settled, items)))
        case Optional(missing, item):
            return Optional(missing, settled(item))
        case OneOf(options) if not all(map(_lasts, options)):
            raise Misfit("a function that was made there")
    return pattern


def _lasts(x: Any) -> bool:
    """Say whether `x` is as good outside the current region as in it."""
    tape = current()
    if type(x) is tuple:
        return all(map(_lasts, x))
    if type(x) is Label:
        return _lasts(x.code)
    if type(x) is Maybe:
        return _lasts(x.present) and _lasts(x.value)
    x = x.array if type(x) is Selection else x
    owner = x.view_ if type(x) is TracedArray else x
    if isinstance(x, Operators) or is_traced_list(x):
        return bool(owner.region.home() is not tape.region)
    return tape.birth(base_of(x) if isinstance(x, np.ndarray) else x) is not tape.region


def _named(pattern: Pattern) -> str:
    match pattern:
        case Numbers(_, shape):
            return "a number" if shape is None else f"an array of shape {shape}"
        case Row(length, _):
            return f"a list of {length}"
        case Group(container, items):
            return f"a {container.kind.__name__} of {len(items)}"
        case Optional(_, item):
            return _named(item)
        case OneOf(options):
            return f"{options[0]!r:.40}"
        case Same(Unusable()):
            return "something unlike it"
    return f"{pattern.thing!r:.40}"
