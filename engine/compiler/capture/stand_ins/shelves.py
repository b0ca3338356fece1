"""A Shelf is memory for things that fit a Pattern, with leading axes if it holds many.

One is behind each variable that a branch merges or a loop carries, and behind each TracedList.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.externals import base_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.memory import Storage, View, alike, nest
from engine.compiler.capture.stand_ins.patterns import (
    Group,
    Maybe,
    Misfit,
    Numbers,
    OneOf,
    Optional,
    Pattern,
    Row,
    Same,
    describe,
    is_traced_list,
    parts,
)
from engine.compiler.capture.stand_ins.scalars import are_numbers, is_number, kind_of, lifted
from engine.compiler.capture.tape.kinds import NO_CAUSES, Causes
from engine.compiler.capture.tape.places import is_same
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import Index
from engine.structures import Container
from engine.watching.likeness import ABSENT

At = tuple[Index, ...]


class Shelf:
    """Holds `thing` at every position. Its subclasses hold what may differ."""

    has_twins = False  # whether one object may stand at two positions
    is_mixed = False  # whether its numbers were of several types
    is_passed = False  # whether it holds arguments, whose identity a call does not pass on

    def __init__(self, thing: Any = None) -> None:
        self.thing = thing

    def get(self, at: At, causes: Causes) -> Any:
        return self.thing

    def put(self, at: At, x: Any) -> None:
        if not is_same(self.thing, x):
            raise Misfit(f"{self.thing!r:.40} or {x!r:.40}")

    def pattern(self) -> Pattern:
        return Same(self.thing)

    def views(self) -> list[View]:
        """List all the memory."""
        return []


class NumberShelf(Shelf):
    """Holds numbers or, if there is a `shape`, arrays."""

    def __init__(self, view: View, shape: tuple[int, ...] | None = None) -> None:
        self.view, self.shape = view, shape

    def get(self, at: At, causes: Causes) -> Any:
        part = self.view.part(at, causes | self.view.causes)
        return part.load(()) if self.shape is None else TracedArray(part)

    def put(self, at: At, x: Any) -> None:
        if self.shape is None and is_number(type(x)):
            self.view.storage.admit(kind_of(x := lifted(x)))
            return self.view.store(at, x)
        if self.shape is None or not isinstance(x, np.ndarray) or not alike(x.shape, self.shape):
            raise Misfit("things of different shapes")
        source = view_of(x)
        self.view.storage.admit(source.storage.kind)
        whole.assign(self.view.part(at, NO_CAUSES), source)

    def pattern(self) -> Pattern:
        return Numbers(self.view.storage.kind, self.shape)

    def views(self) -> list[View]:
        return [self.view]


class GroupShelf(Shelf):
    """Holds containers that have the same keys. What it gives is a copy."""

    def __init__(self, container: Container, items: Sequence[Shelf]) -> None:
        self.container, self.items = container, items

    def get(self, at: At, causes: Causes) -> Any:
        tape = current()
        made = tape.born(self.container.fill([shelf.get(at, causes) for shelf in self.items]))
        if at and not isinstance(made, tuple):
            tape.aliases.link([made], [self, *storages(self)], causes or tape.causes())
        return made

    def put(self, at: At, x: Any) -> None:
        found = (Container(list), list(x)) if is_traced_list(x) else parts(x)
        if found is None or (found[0], len(found[1])) != (self.container, len(self.items)):
            raise Misfit("things of different structures")
        for shelf, item in zip(self.items, found[1], strict=True):
            shelf.put(at, current().see(item))

    def pattern(self) -> Pattern:
        return Group(self.container, tuple(shelf.pattern() for shelf in self.items))

    def views(self) -> list[View]:
        return [view for shelf in self.items for view in shelf.views()]


class OptionalShelf(Shelf):
    """Holds something or nothing, and which."""

    def __init__(self, missing: Any, present: Shelf, item: Shelf) -> None:
        self.missing, self.present, self.item = missing, present, item

    def get(self, at: At, causes: Causes) -> Any:
        return Maybe(self.present.get(at, causes), self.item.get(at, causes), self.missing)

    def put(self, at: At, x: Any) -> None:
        is_maybe = type(x) is Maybe and x.missing is self.missing
        self.present.put(at, x.present if is_maybe else x is not self.missing)
        if x is not self.missing:
            self.item.put(at, x.value if is_maybe else x)

    def pattern(self) -> Pattern:
        return Optional(self.missing, self.item.pattern())

    def views(self) -> list[View]:
        return self.present.views() + self.item.views()


class LabelShelf(Shelf):
    """Holds each thing as its place among the `options`."""

    def __init__(self, options: Sequence[Any], codes: Shelf) -> None:
        self.options, self.codes = options, codes

    def get(self, at: At, causes: Causes) -> Any:
        if len(self.options) == 1:
            return self.options[0]
        return Label(self.options, self.codes.get(at, causes))

    def put(self, at: At, x: Any) -> None:
        self.codes.put(at, x.mapped(self._code) if type(x) is Label else self._code(x))

    def _code(self, x: Any) -> int:
        for code, option in enumerate(self.options):
            if is_same(option, x):
                return code
        raise Misfit(f"{self.options[0]!r:.40} or {x!r:.40}")

    def pattern(self) -> Pattern:
        return OneOf(tuple(self.options))

    def views(self) -> list[View]:
        return self.codes.views()


class RowShelf(Shelf):
    """Holds lists, along one more axis. Their `lengths` may differ, if they are only read."""

    def __init__(self, item: Shelf, length: int, lengths: Shelf | None = None) -> None:
        self.item, self.length, self.lengths = item, length, lengths
        self.promote: Callable[[], None] | None = None  # for a table, what lets it be changed

    def get(self, at: At, causes: Causes) -> Any:
        length = self.lengths.get(at, causes) if self.lengths else self.length
        return current().List(self.item, at, length, causes, self.promote)

    def put(self, at: At, x: Any) -> None:
        is_traced = is_traced_list(x)
        length = x.length if is_traced else len(x) if isinstance(x, list) else None
        if length is None or not alike((length,), (self.length,)):
            raise Misfit("lists of different lengths")
        if numbers := numbers_of(self.item):
            source, target = view_of(x), numbers.part(at, NO_CAUSES).first(self.length, NO_CAUSES)
            if not alike(source.shape, target.shape):
                raise Misfit("lists of different shapes")
            # A real list's numbers are Python's own, which an array's never are.
            kind = source.storage.kind if is_traced else _innermost(describe(x, rows=True)).kind
            numbers.storage.admit(kind)
            whole.assign(target, source)
        elif is_traced:
            with nest((self.length,)) as (k,):
                self.item.put((*at, k), x.shelf.get((*x.at, k), x.causes))
        else:
            for n, item in enumerate(x):
                self.item.put((*at, Index.of(n)), current().see(item))

    def pattern(self) -> Pattern:
        if self.lengths:
            raise Misfit("lists of different lengths")
        return Row(self.length, self.item.pattern())

    def views(self) -> list[View]:
        return self.item.views()


def numbers_of(shelf: Shelf) -> View | None:
    """Return the numbers inside nested lists of one length."""
    while isinstance(shelf, RowShelf) and not shelf.lengths:
        shelf = shelf.item
    return shelf.view if isinstance(shelf, NumberShelf) else None


def _innermost(pattern: Pattern) -> Numbers:
    while isinstance(pattern, Row):
        pattern = pattern.item
    if not isinstance(pattern, Numbers):
        raise Misfit("lists of different things")
    return pattern


def allocate(pattern: Pattern, axes: tuple[int, ...] = (), fill: Any = None) -> Shelf:
    """Make a Shelf for things that fit `pattern`."""
    match pattern:
        case Numbers(kind, shape):
            storage = Storage.new((*axes, *(shape or ())), kind, fill)
            storage.adapts |= shape is None
            return NumberShelf(View(storage, storage.buffer.shape), shape)
        case Group(container, items):
            return GroupShelf(container, [allocate(item, axes, fill) for item in items])
        case Row(length, item):
            return RowShelf(allocate(item, (*axes, length), fill), length)
        case OneOf(options):
            codes = allocate(Numbers(kind_of(0)), axes, None if axes else 0)
            codes.views()[0].storage.span = 0, len(options) - 1
            return LabelShelf(options, codes)
        case Optional(missing, item):
            present = allocate(Numbers(kind_of(True)), axes)
            return OptionalShelf(missing, present, allocate(item, axes, None if axes else 0))
    return Shelf(pattern.thing)


def storages(shelf: Shelf) -> list[Any]:
    return [view.storage.identity for view in shelf.views()]


def _value(x: Any) -> Any:
    return _value(x.value) if type(x) is Maybe else x


def mutables(x: Any, depth: int = 0) -> Iterator[Any]:
    """Yield each thing in `x` that can be changed in place, by the identity that Aliases knows."""
    x = current().see(_value(x))
    if type(x) is TracedArray:
        yield x.view_.storage.identity
    elif is_traced_list(x):
        yield from (*storages(x.shelf), x)  # the list itself changes with its length
    elif isinstance(x, np.ndarray):
        yield base_of(x)
    elif depth < 8 and not is_number(type(x)) and (found := parts(x)):
        if not isinstance(x, tuple):
            yield x
        if not are_numbers(found[1]):
            for item in found[1]:
                yield from mutables(item, depth + 1)


def shared(pattern: Pattern, x: Any) -> list[list[Any]]:
    """List the mutable things of `x` for each part of a Pattern that is copied."""
    x = _value(x)
    match pattern:
        case Optional(missing, item):
            return shared(item, None if x is missing else x)
        case Group(_, items):
            found = parts(x) if x is not ABSENT else None
            pairs = zip(items, found[1] if found else [None] * len(items), strict=True)
            own = [] if isinstance(x, tuple) else [x] if found else list(mutables(x))
            return [own, *(part for item, y in pairs for part in shared(item, y))]
        case Row() | Numbers(_, tuple()):
            return [list(mutables(x))]
    return []
