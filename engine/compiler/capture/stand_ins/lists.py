"""TracedList: the stand-in for a list."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from copy import deepcopy
from functools import partial, reduce
from typing import Any

import numpy as np

from engine.compiler.capture.stand_ins import list_methods
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.identity import Origin
from engine.compiler.capture.stand_ins.indexing import position, span
from engine.compiler.capture.stand_ins.memory import View, birth, index_of, integer, most, nest
from engine.compiler.capture.stand_ins.patterns import (
    SHORT,
    Group,
    Maybe,
    Misfit,
    Numbers,
    Pattern,
    Row,
    describe,
    join,
    parts,
)
from engine.compiler.capture.stand_ins.scalars import Traced, causes_of
from engine.compiler.capture.stand_ins.shelves import (
    At,
    GroupShelf,
    NumberShelf,
    Shelf,
    allocate,
    mutables,
    numbers_of,
    storages,
)
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, Causes
from engine.compiler.capture.tape.places import Attribute
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import current, in_python
from engine.compiler.ir.form import OPEN, Index


@MutableSequence.register  # for `match`
class TracedList:
    """The stand-in for a list: the things at `at` on a Shelf. To `isinstance` it is a list."""

    def __init__(
        self,
        shelf: Shelf,
        at: At,
        length: Any,
        causes: Causes = NO_CAUSES,
        promote: Callable[[], None] | None = None,
    ) -> None:
        self.shelf, self.at, self.length, self._causes = shelf, at, length, causes
        self.promote, self.region = promote, current().region
        self.its_length = Attribute(self, "length")
        self.lent: list[Any] = []  # the lists and arrays that it has handed out
        self.places: dict[Index, dict[int, Any]] = {}  # where those lie, and those it was given
        current().born(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def causes(self) -> Causes:
        return self._causes | causes_of(self.length, *self.shelf.views())

    def pattern(self) -> Pattern:
        return self.shelf.pattern()

    def as_view(self) -> View:
        """Return the array of its numbers."""
        shelf = self.shelf
        if numbers := numbers_of(shelf):
            return numbers.part(self.at, self._causes).first(self.length, self._causes)
        if not isinstance(shelf, GroupShelf) or not issubclass(shelf.container.kind, (list, tuple)):
            return view_of(list(self))
        view = view_of([TracedList(x, self.at, self.length, self._causes) for x in shelf.items])
        return TracedArray(view).transpose(1, 0, *range(2, len(view.shape))).view_

    def item(self, i: Any) -> Any:
        """Return the item at an index that is known to be in range."""
        return self._lend(index_of(i), causes_of(i))

    def _lend(self, index: Index, causes: Causes, key: Index | None = None) -> Any:
        if self.at:
            current().reach(self.region, False)
        x = self.shelf.get((*self.at, index), self._causes | causes)
        if type(self.shelf) is not Shelf:
            causes |= self._causes if self.at else NO_CAUSES
            current().origins[id(x)] = Origin(x, self.shelf, (*self.at, index), causes)
        self.lent += _borrowed(x) if self.shelf.views() else ()
        if type(x) in (TracedArray, TracedList):
            self.places.setdefault(key or index, {})[id(x)] = x
        return x

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            return self._lend(position(key, self.length), causes_of(key), _place(key))
        start, step, length = span(key, self.length)
        if type(length) is int and length < SHORT:
            return current().born([self._lend(start + k * step, NO_CAUSES) for k in range(length)])
        out = self._copied(start, step, length, causes_of(key.start, key.stop) | self._causes)
        if not (isinstance(self.shelf, NumberShelf) and self.shelf.shape is None):  # it is shallow
            current().aliases.link(storages(out.shelf), storages(self.shelf), out.causes)
        return out

    def _copied(self, start: Index, step: int, length: Any, causes: Causes) -> TracedList:
        """Return a new list with copies of some items."""
        out = TracedList(allocate(self.pattern(), (most(length),)), (), length, causes)
        with nest((length,)) as (k,):
            out.shelf.put((k,), self.shelf.get((*self.at, start + k * step), self.causes))
        return out

    def copy(self) -> Any:
        return self[:]

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Any:
        if not numbers_of(self.shelf):
            return [deepcopy(x, memo) for x in self]
        return self._copied(Index(), 1, self.length, self._causes)

    def store(self, index: Index, x: Any, causes: Causes, key: Index | None = None) -> None:
        tape = current()
        if self.promote:
            self.promote()
        causes |= self._causes | tape.causes(self.region.home())
        try:
            self.shelf.put((*self.at, index), x)
        except Misfit as misfit:
            tape.refuse(f"puts {misfit} into one list, in a loop or by a traced index.", causes)
        for view in self.shelf.views():
            view.storage.causes |= causes
        if isinstance(self.shelf, GroupShelf):  # whose items are copies, because of these
            self._causes |= causes
        if held := list(mutables(x)):
            tape.aliases.link(storages(self.shelf), held, causes)
            tape.shares.append((held, causes))
            self._note_repeats(key or index, x)

    def __setitem__(self, key: Any, x: Any) -> None:
        tape = current()
        if type(key) is slice:
            items = list(x)
            if len(indices := range(len(self))[key]) != len(items):
                tape.refuse("changes the length of a list through a slice.", self.causes)
            for i, item in zip(indices, items, strict=True):
                self[i] = item
            return
        index = position(key, self.length)
        self._take_back()
        self.store(index, x, causes_of(key), _place(key))
        if not list(mutables(x)):
            for storage in storages(self.shelf):
                tape.wrote(storage)

    def _take_back(self) -> None:
        """Before an item is replaced, give each that was handed out numbers of its own."""
        tape = current()

        def home(x: Any) -> Region:
            return (x.view_ if type(x) is TracedArray else x).region.home()

        def copy_out(region: Region) -> None:
            for x in [x for x in self.lent if home(x) is region]:
                shelf = allocate(describe(x))
                shelf.put((), x)
                vars(x).update(vars(shelf.get((), x.causes)))
                tape.aliases.link(storages(shelf), storages(self.shelf), self.causes | causes)
            self.lent = [x for x in self.lent if home(x) is not region]

        causes = tape.causes()
        for region in tape.region.stack():
            if any(home(x) is region for x in self.lent):
                tape.ahead(region, partial(copy_out, region))
        self.lent.clear()

    def _note_repeats(self, key: Any, x: Any) -> None:
        """Note where a row now stands twice, so that no change to one misses the other."""
        tape, place = current(), next((k for k, held in self.places.items() if id(x) in held), None)
        if not isinstance(x, (list, np.ndarray)):
            return
        in_loop = _recurs(x, tape.region.stack()[self.region.home().depth + 1 :])
        for memory in storages(self.shelf):
            tape.repeats.pop((id(memory), self.at, key), None)  # as the second half of a swap does
            if in_loop or place not in (None, key):
                where = id(memory), self.at, None if in_loop else place
                tape.repeats[where] = memory, self.causes | tape.causes()
        self.places[key] = {id(x): x}

    def _resize(self, step: int) -> None:
        current().touch(self.its_length)
        self.length += step

    def _require_own(self) -> None:
        """A table is first taken over. A row of another list cannot change its length."""
        if self.promote:
            self.promote()
        if self.at or self.promote:
            problem = "changes the length of a list that it picked by a traced index."
            current().refuse(problem, self.causes or FROM_DATA)

    def append(self, x: Any) -> None:
        self._require_own()
        index = index_of(self.length)
        for view in self.shelf.views():
            buffer, needed = view.storage.buffer, most(self.length + 1)
            room = OPEN if OPEN in (needed, buffer.shape[0]) else max(needed, buffer.shape[0])
            buffer.shape = view.shape = (room, *buffer.shape[1:])
            view.storage.in_use = lambda: self.length
        self.store(index, x, causes_of(self.length))
        self._resize(1)

    extend, remove = in_python(list_methods.extend), in_python(list_methods.remove)
    index, count = in_python(list_methods.index), in_python(list_methods.count)
    sort, reverse = (in_python(list_methods.reorder, order) for order in (sorted, reversed))

    def pop(self, i: Any = -1) -> Any:
        self._require_own()
        x = self[i]
        self._take_back()
        if type(i) is not int or i != -1:
            self._shift(list_methods.close_gap, i)
        self._resize(-1)
        return x

    def __delitem__(self, key: Any) -> None:
        if type(key) is not slice:
            return self.pop(key)  # type: ignore[no-any-return]
        start, step, count = span(key, self.length)
        first = integer(start, causes_of(key.start, self.length))
        current().call(list_methods.delete, self, first, step - (step > 0), count)

    def clear(self) -> None:
        self._require_own()
        self._take_back()
        self._resize(-self.length)

    def insert(self, i: Any, x: Any) -> None:
        self._shift(list_methods.insert, i, x)

    def _shift(self, function: Callable[..., None], *args: Any) -> None:
        """Move items along. Each stands twice only for a moment."""
        tape, repeats = current(), dict(current().repeats)
        tape.call(function, self, *args)
        tape.repeats = {(*key[:2], None): entry for key, entry in repeats.items()}

    def __iadd__(self, items: Any) -> TracedList:
        self.extend(items)
        return self

    def __add__(self, other: Any) -> Any:
        return self._joined(self, other) if isinstance(other, list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return self._joined(other, self) if isinstance(other, list) else NotImplemented

    def _joined(self, first: Any, second: Any) -> Any:
        try:
            reduce(join, [pattern for x in (first, second) for pattern in _item_patterns(x)])
        except Misfit:  # only a real list holds things of different kinds
            return current().born([*first, *second])
        return current().call(list_methods.joined, first, second)

    def __mul__(self, count: Any) -> Any:
        return list(self) * count

    __rmul__ = __mul__

    def __eq__(self, other: object) -> Any:
        return list(self) == other

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return TracedArray(self.as_view()).__array__(dtype)

    __array_function__ = TracedArray.__array_function__

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"'list' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return "[<traced>, ...]"


def _borrowed(x: Any) -> list[Any]:
    """List the arrays and lists in an item, which are views of its Shelf."""
    if type(x) in (TracedArray, TracedList):
        return [x]
    if type(x) is Maybe:
        return _borrowed(x.value)
    found = None if current().is_outside(x) else parts(x)
    return [view for item in found[1] for view in _borrowed(item)] if found else []


def _recurs(x: Any, regions: Sequence[Region]) -> bool:
    """Say whether two passes of the innermost loop may come upon the same array or list."""
    loop = next((region for region in regions[::-1] if region.index), None)
    at = x.view_.origin if type(x) is TracedArray else x.at if type(x) is TracedList else ()
    if loop is None or any(var is loop.index for index in at for var, _ in index.terms):
        return False
    return birth(next(mutables(x), x)).depth < loop.depth


def _place(key: Any) -> Index:
    """Return an index as it was written. Unlike a checked one, that is the same each time."""
    return index_of(key if type(key) is Traced else key.__index__())


def _item_patterns(items: Any) -> list[Pattern]:
    if type(items) is TracedList:
        return [items.pattern()]
    patterns = [describe(x, rows=True) for x in items]
    if not all(isinstance(pattern, (Numbers, Row, Group)) for pattern in patterns):
        raise Misfit("things that hold no numbers")
    return patterns
