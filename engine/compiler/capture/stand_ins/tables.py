"""Real lists under a traced index, as tables to read."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import partial
from itertools import accumulate, chain
from types import MethodType, NoneType
from typing import Any

import numpy as np

from engine.arrays.leaves import Leaves
from engine.compiler.capture.stand_ins.arrays import TracedArray
from engine.compiler.capture.stand_ins.externals import Externals, base_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import View, index_of
from engine.compiler.capture.stand_ins.patterns import MOST_OPTIONS, SHORT, Misfit, Pattern, parts
from engine.compiler.capture.stand_ins.scalars import Operators, Traced, are_numbers, is_number
from engine.compiler.capture.stand_ins.shelves import (
    At,
    GroupShelf,
    LabelShelf,
    NumberShelf,
    OptionalShelf,
    RowShelf,
    Shelf,
    mutables,
)
from engine.compiler.capture.stand_ins.stacking import as_view, read_only, seen, stacked
from engine.compiler.capture.stand_ins.takeover import take_over_list
from engine.compiler.capture.tape.kinds import DATA, Causes
from engine.compiler.capture.tape.places import is_same
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import current
from engine.watching.likeness import ABSENT, from_class

_PYTHON = {float, int, bool}


def _shelve(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> Shelf:
    """Return a Shelf to read `items` from, which lie in C order along `shape`."""
    shelf, kinds = _shelf_for(items, shape, externals), set(map(type, items))
    shelf.is_mixed, shelf.is_passed = len(kinds) > 1, id(items[0]) in current().passed
    distinct = items.distinct() if type(items) is Leaves and items.located else set(map(id, items))
    shelf.has_twins = kinds <= _PYTHON or len(distinct) < len(items)
    if shelf.is_mixed and any(type(x) is np.float32 or _is_huge(x) for x in items):
        raise Misfit("numbers that no one type holds")
    return shelf


def _is_huge(x: Any) -> bool:
    return type(x) is int and abs(x) > 2**53


def _shelf_for(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> Shelf:
    tape, first, kinds = current(), items[0], set(map(type, items))
    if not all(map(is_number, kinds)):
        items = list(map(seen, items))
        first, kinds = items[0], set(map(type, items))
    if is_same(first, items[-1]) and all(is_same(first, x) for x in items):
        return Shelf(first)
    if all(map(is_number, kinds)):
        view = read_only(stacked(items, shape, externals))
        if kinds <= _PYTHON:
            view.storage.kind = view.storage.kind._replace(weak=True)
        return NumberShelf(view)
    if kinds <= {str, np.str_} or (len(kinds) == 1 and isinstance(first, Enum)):
        codes = {option: code for code, option in enumerate(dict.fromkeys(items))}
        return LabelShelf(list(codes), _shelve([codes[x] for x in items], shape, externals))
    if NoneType in kinds:
        filler = next(x for x in items if x is not None)
        present = _shelve([x is not None for x in items], shape, externals)
        filled = _shelve([filler if x is None else x for x in items], shape, externals)
        return OptionalShelf(None, present, filled)
    if all(isinstance(x, np.ndarray) for x in items):
        if len(shapes := {tuple(map(int, x.shape)) for x in items}) > 1:
            return _Ragged(items, shape, externals)
        view = read_only(stacked(items, shape, externals))
        sources = [source for x in items for source in mutables(x)]
        return NumberShelf(_linked(view, sources), shapes.pop())
    if all(isinstance(x, list) for x in items) or (kinds == {tuple} and len(first) >= SHORT):
        return _rows(items, shape, externals)
    opened = [parts(x) for x in items]
    forms = {found and (found[0], len(found[1])) for found in opened}
    is_uneven = kinds <= {set, frozenset} or (kinds in ({tuple}, {dict}) and len(forms) > 1)
    if is_uneven and all(map(tape.is_outside, items)):  # as a graph's lists of neighbours may be
        return LabelShelf(items, _shelve(range(len(items)), shape, externals))
    if None in opened or len(kinds) > 1:
        raise Misfit(f"{first!r:.40} or {items[-1]!r:.40}")
    if not isinstance(first, (tuple, dict)):
        return _Objects(items, shape, externals)
    if len(forms) > 1:
        raise Misfit(f"{type(first).__name__}s of different sizes")
    columns = zip(*(row for _, row in filter(None, opened)), strict=True)
    assert opened[0] is not None
    shelf = GroupShelf(opened[0][0], [_shelve(column, shape, externals) for column in columns])
    if isinstance(first, dict):
        tape.aliases.link([shelf], items, tape.causes())
    return shelf


def _linked(view: View, sources: list[Any]) -> View:
    """Note that a table goes stale when one of the things that it was copied from changes."""
    tape = current()
    changing = [x for x in sources if tape.is_local(x) or id(x) in tape.promoted]
    tape.aliases.link([view.storage], changing, tape.causes())
    return view


def _rows(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> Shelf:
    lengths = list(map(len, items))
    longest = max(lengths)
    if not longest:
        return RowShelf(Shelf(), 0)
    if min(lengths) == longest and all(type(x) is TracedList for x in items):
        view = read_only(stacked(items, shape, externals))
        _linked(view, [source for x in items for source in mutables(x)])
        return _like(items[0].pattern(), view, longest)
    filler = [items[lengths.index(longest)][0]]
    rows = (
        x if n == longest else [*x, *filler * (longest - n)]
        for x, n in zip(items, lengths, strict=True)
    )
    are_leaves = all(type(x) is Leaves for x in items)
    entries = Leaves.joined([*rows]) if are_leaves else list(chain.from_iterable(rows))
    item = _shelve(entries, (*shape, longest), externals)
    ragged = _shelve(lengths, shape, externals) if min(lengths) < longest else None
    for view in item.views():
        _linked(view, list(items))
    return RowShelf(item, longest, ragged)


def _like(pattern: Any, view: View, length: int) -> Shelf:
    if hasattr(pattern, "length"):
        return RowShelf(_like(pattern.item, view, pattern.length), length)
    if not hasattr(pattern, "kind"):
        raise Misfit("lists of containers")
    return RowShelf(NumberShelf(view, pattern.shape), length)


class _Ragged(Shelf):
    """Arrays of plain numbers that differ in length alone. They lie end to end."""

    def __init__(self, items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> None:
        kinds = {(x.dtype, x.ndim, tuple(map(int, x.shape[1:]))) for x in items}
        are_plain = set(map(type, items)) <= {np.ndarray, TracedArray}
        if len(kinds) > 1 or not are_plain or items[0].dtype.kind not in "biuf":
            raise Misfit("arrays of different shapes")
        lengths = list(map(len, items))
        self.starts = _shelve([0, *accumulate(lengths[:-1])], shape, externals)
        self.lengths = _shelve(lengths, shape, externals)
        # With the longest once more, the greatest start and length together are within bounds.
        view = as_view(np.concatenate([*items, max(items, key=len)]), externals)
        self.view = _linked(read_only(view), [source for x in items for source in mutables(x)])

    def get(self, at: At, causes: Causes) -> Any:
        start, length = self.starts.get(at, causes), self.lengths.get(at, causes)
        return TracedArray(self.view.first(length, causes | self.view.causes, index_of(start)))

    def put(self, at: At, x: Any) -> None:
        raise Misfit("arrays of different shapes")

    def pattern(self) -> Pattern:
        raise Misfit("arrays of different shapes")

    def views(self) -> list[View]:
        return [self.view]


class _Objects(Shelf):
    """Objects of one class. Each attribute becomes a table when it is first read."""

    def __init__(self, items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> None:
        self.items, self.shape, self.externals = items, shape, externals

    def get(self, at: At, causes: Causes) -> Any:
        return Pick(self, at, causes)

    def pattern(self) -> Pattern:
        raise Misfit("one of several objects")

    def attribute(self, name: str) -> Shelf:
        column = [getattr(x, name) for x in self.items]
        return _table(column, self.shape, self.externals, (id(self), name), self)


class Pick:
    """One of several objects of a class, by a traced index. `isinstance` takes it for one."""

    __slots__ = ("_where",)

    def __init__(self, *where: Any) -> None:
        object.__setattr__(self, "_where", where)
        current().born(self)

    def __getattribute__(self, name: str) -> Any:
        objects, at, causes = object.__getattribute__(self, "_where")
        kind = type(objects.items[0])
        if name in ("__class__", "causes"):
            return kind if name == "__class__" else causes
        found = from_class(kind, name)
        if not any(name in getattr(x, "__dict__", ()) for x in objects.items):
            if type(found) is property and found.fget:
                return current().call(found.fget, self)
            if hasattr(found, "__code__"):
                return MethodType(found, self)
        if len(has := {hasattr(x, name) for x in objects.items}) == 1 and not has.pop():
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        try:
            return objects.attribute(name).get(at, causes)
        except (Misfit, AttributeError) as misfit:
            current().refuse(f"picks objects whose `{name}` differs in kind: {misfit}.", causes)

    def __setattr__(self, name: str, x: Any) -> None:
        current().refuse("changes an object that it picked by a traced index.", self.causes)


def _forwarded(name: str) -> Any:
    def method(self: Pick, *args: Any, **kwargs: Any) -> Any:
        found = from_class(self.__class__, name)
        if not hasattr(found, "__code__") or name in ("__hash__", "__eq__", "__bool__"):
            if name == "__bool__" and ABSENT is found is from_class(self.__class__, "__len__"):
                return True
            problem = f"uses {name} of an object that it picked by a traced index."
            current().refuse(problem, self.causes)
        return current().call(found, self, *args, **kwargs)

    return method


for _name in (
    *("call", "getitem", "setitem", "len", "iter", "hash", "eq", "bool"),
    *("neg", "add", "sub", "mul", "truediv", "matmul"),
):
    setattr(Pick, f"__{_name}__", _forwarded(f"__{_name}__"))


def _youngest(x: Any, depth: int = 4) -> Region:
    """Return the innermost region that any stand-in in `x` needs."""
    tape = current()
    x = tape.see(x)
    if isinstance(x, Operators) or type(x) is TracedList:
        return x.region.home() if type(x) is Traced else tape.region
    if isinstance(x, np.ndarray):
        return tape.region if x.dtype == object and not tape.is_outside(base_of(x)) else tape.root
    if type(x) in (Pick, Label) or not depth:
        return tape.region
    if tape.is_outside(x) or not isinstance(x, (list, tuple, dict)):
        return tape.root
    items = list(x.values()) if isinstance(x, dict) else x
    if all(kind in _PYTHON for kind in set(map(type, items))):
        return tape.root
    return max((_youngest(item, depth - 1) for item in items), key=lambda region: region.depth)


def _table(items: Sequence[Any], shape: tuple[int, ...], externals: Externals, *key: Any) -> Shelf:
    """Shelve items as far out as they allow, so that a loop does not do so at each pass."""
    tape = current()
    fence = next((r for r in tape.region.stack()[::-1] if r.fence), tape.root)
    region = max(_youngest(items), fence, key=lambda region: region.depth)
    tape.reach(region, False)
    cached = region.cache.get(key[0])
    is_flat = are_numbers(items)
    if cached and (is_flat or tape.is_outside(items[0])) and is_same(cached[0], tuple(items)):
        return cached[1]  # type: ignore[no-any-return]
    with tape.at(region):
        shelf = _shelve(items, shape, externals)
    region.cache[key[0]] = tuple(items), shelf, key
    return shelf


def table(items: Sequence[Any], externals: Externals, causes: Causes) -> TracedList:
    """Return a real list or tuple as a stand-in that a traced index can read."""
    tape = current()
    is_few = 0 < len(items) < SHORT and not isinstance(items[0], (list, tuple, str, Operators))
    if is_few and not is_number(type(items[0])) and DATA not in causes and tape.is_outside(items):
        tape.refuse("picks one of a few layers or arrays, which are best left in place.", causes)
    is_choice = DATA in causes and 0 < len(items) <= MOST_OPTIONS
    try:
        if is_choice and all(callable(x) and type(x) not in (Pick, Label) for x in items):
            codes = _shelve(range(len(items)), (len(items),), externals)
            shelf: Shelf = LabelShelf(list(items), codes)
        else:
            shelf = _table(items, (len(items),), externals, id(items), items) if items else Shelf()
    except Misfit as misfit:
        tape.refuse(f"picks from a list by a traced index, and its items differ: {misfit}.", causes)
    inner = shelf
    while isinstance(inner, RowShelf):
        inner.promote, inner = partial(take_over_list, items, causes), inner.item
    return TracedList(shelf, (), len(items), causes, partial(take_over_list, items, causes))
