"""Watch: remember some of a program's state, and tell quickly whether it has changed."""

from __future__ import annotations

import array
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from functools import lru_cache, partial
from keyword import iskeyword
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from engine.arrays.array import Array, places_of
from engine.arrays.leaves import Leaves
from engine.arrays.seal import seal_of
from engine.value import Value
from engine.watching import probes
from engine.watching.facts import Fact, all_of
from engine.watching.likeness import (
    ABSENT,
    FIELDS,
    SCALARS,
    copied,
    from_class,
    inside,
    same,
    same_rows,
    stored,
)

CONTAINERS = (list, dict, set, deque, np.ndarray, bytearray, array.array)

_SHORT = 8  # up to this many entries are tested one by one, or its square if == cannot tell
_FEW = 4  # and up to this many absent names
_COPIED = 2048  # bytes up to which copying an array beats asking for its buffer
_NUMBERS = (float, int, np.number, np.bool_)
_STRICT = (object.__eq__, str.__eq__)  # with these, what is equal will do
_PLAIN_LOOKUPS = [kind.__getattribute__ for kind in (object, ModuleType, list, dict)]
# The checker gathers these two. In the second, {2} says that all entries were Values.
_ROW, _LEAVES = "identical({0}, {1})", "same_rows([{0}], [{1}]) if {2} else identical({0}, [*{1}])"


class Place(NamedTuple):
    """An attribute or an item and what it held. The key of a cell, or of all contents, is None."""

    owner: Any
    key: Any
    old: Any


class Watch:
    """A record of attributes, items and contents. Each takes a description, `what`, for messages.

    Things are compared by identity, except that numbers and strings may be replaced by equal ones.

    >>> settings, watch = {"rate": 0.1}, Watch()
    >>> watch.item(settings, "rate", "the rate")
    0.1
    >>> unchanged = watch.checker()
    >>> settings["rate"] = 0.2
    >>> unchanged(), watch.change()
    (False, 'the rate changed')
    """

    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[Place, Fact]] = {}
        self._readings: dict[Hashable, Fact] = {}
        # These become facts only when asked for, as some of their keys may be forgotten by then.
        self._dicts: dict[int, tuple[Any, dict[Any, Any], str]] = {}
        self._names: dict[int, tuple[Any, list[str], str]] = {}
        self._absent: list[tuple[Any, Set[Any], str, str]] = []
        self._forgotten: defaultdict[int, set[Any]] = defaultdict(set)
        self._edits = Leaves.edits[0]

    def attribute(self, owner: Any, name: str, what: str = "an attribute") -> Any:
        """Watch and return what `owner` itself stores as `name`, or ABSENT. No property is run."""
        place = Place(owner, name, found := stored(owner, name))
        is_global = type(owner) is ModuleType and not name.startswith("__")
        if is_global or issubclass(type(owner), type):
            self._keep(".", place, _item(vars(owner), name, found, what))
        elif type(owner) is FunctionType and name == "__code__":
            fact = _is(found, "{1}.__code__", what, owner)
            self._keep(".", place, fact._replace(probes=partial(probes.code, owner, found)))
        elif found is not ABSENT and _is_direct(type(owner), name):  # type: ignore[arg-type]
            self._keep(".", place, _is(found, "{1}." + name, what, owner))
        else:
            self._keep(".", place, _is(found, "stored({1}, {2})", what, owner, name))
        return found

    def item(self, mapping: Mapping[Any, Any], key: Any, what: str = "an item") -> Any:
        """Watch and return `mapping[key]`, or ABSENT."""
        found = mapping.get(key, ABSENT)
        self._keep("[]", Place(mapping, key, found), _item(mapping, key, found, what))
        return found

    def cell(self, cell: CellType, what: str = "a variable") -> Any:
        """Watch and return a closure's variable, or ABSENT."""
        found = inside(cell)
        source = "inside({1})" if found is ABSENT else "{1}.cell_contents"
        self._keep("*", Place(cell, None, found), _is(found, source, what, cell))
        return found

    def kind(self, owner: Any, what: str = "an object") -> None:
        """Watch which class `owner` has."""
        fact = _is(type(owner), "type({1})", f"the class of {what}", owner)
        self._keep(".", Place(owner, "__class__", type(owner)), fact)

    def names(self, owner: Any, what: str = "an object", ignoring: Set[str] = frozenset()) -> None:
        """Watch which attributes `owner` has in its `__dict__`, and in which order."""
        self._names.setdefault(id(owner), (owner, [*vars(owner)], f"the attributes of {what}"))
        if ignoring:
            self._forgotten[id(owner)] |= ignoring

    def lacks(self, owner: Any, names: Set[str], what: str = "an object") -> None:
        """Watch that `owner` gains none of these attributes, or a plain dict none of these keys."""
        holder = owner if type(owner) is dict else vars(owner)
        if missing := {name for name in names if name not in holder}:
            self._absent.append((owner, missing, "" if holder is owner else ".__dict__", what))

    def reading(self, read: Callable[[], Any], what: str = "a reading") -> Any:
        """Watch and return `read()`. Lists, tuples, dicts and arrays count for what they hold."""
        found = read()
        fact = Fact(what, "(x := {1}()) is {0} or alike({0}, x)", (copied(found), read))
        self._readings.setdefault(id(read), fact)
        return found

    def contents(self, container: Any, what: str = "a container") -> Iterable[tuple[Any, Any]]:
        """Watch all that a container holds. Return the (key, entry) pairs still worth a look.

        In a long list of numbers, the checker takes an equal one of another type for no change.
        """
        saved: Any
        if isinstance(container, dict):
            saved = dict(dict.items(container))
            saved = {key: saved[key] for key in container if key in saved}  # in its own order
            self._dicts.setdefault(id(container), (container, saved, what))
            keys = [("key", key) for key in saved] if _leads_on(saved) else []
            return [*keys, *saved.items()] if _leads_on(saved.values()) else keys
        entries: Any = ()
        if isinstance(container, np.ndarray):
            are_leaves = (
                type(container) is Array and container.dtype == object and places_of(container)
            )
            saved, fact = _array(container, what)
            entries = saved.ravel().tolist() if saved.dtype == object and not are_leaves else ()
        elif isinstance(container, (bytearray, array.array)):
            saved = container[:]
            fact = Fact(what, "{0} == bytes({1})", (bytes(saved), container))
        elif isinstance(container, Leaves):
            fact = Fact(what, _LEAVES, (saved := list(container), container, container.located))
        elif bases := [base for base in (list, set, deque) if isinstance(container, base)]:
            saved = entries = list(vars(bases[0])["__iter__"](container))
            view = "{1}" if type(container) is list else f"[*{bases[0].__name__}.__iter__({{1}})]"
            fact = _row(saved, view, what, container)
        else:
            raise TypeError(f"cannot watch the contents of a {type(container).__name__}")
        self._keep("*", Place(container, None, saved), fact)
        return enumerate(entries) if _leads_on(entries) else ()

    def forget(self, owner: Any, key: Any = None) -> None:
        """Stop watching an attribute or an item; with no key, a cell or a container's contents."""
        for way in (".", "[]", "*"):
            self._places.pop((id(owner), way, key), None)
        self._forgotten[id(owner)].add(key)
        if key is None and None not in self._dicts.get(id(owner), (None, ()))[1]:
            self._dicts.pop(id(owner), None)

    def checker(self) -> Callable[[], bool]:
        """Return a fast function that says whether all that is recorded so far still holds."""
        return all_of(self.facts())

    def facts(self) -> list[Fact]:
        """List what the checker tests."""
        facts: list[Fact] = []
        rows: dict[str, list[Any]] = {_ROW: [], _LEAVES: []}
        for fact in self._facts():
            if fact.test in rows:
                rows[fact.test].append(fact.operands[:2])
            else:
                facts.append(fact)
        if rows[_ROW]:
            facts.append(Fact("", "same_rows({0}, {1})", _columns(rows[_ROW])))
        if rows[_LEAVES]:
            operands = Leaves.edits, [self._edits], _others_edited, *_columns(rows[_LEAVES])
            facts.append(Fact("", "{0} == {1} or {2}({1}, {3}, {4})", operands))
        return facts

    def change(self) -> str | None:
        """Describe the first change, or return None if there is none."""
        return next((f"{fact.what} changed" for fact in self._facts() if not fact.holds()), None)

    def changes(self) -> list[Place]:
        """List the places that no longer hold what they did."""
        found = [place for place, fact in self._places.values() if not fact.holds()]
        for mapping, saved, _ in self._dicts.values():
            for key in {**saved, **dict.fromkeys(mapping)}:
                if not same(old := saved.get(key, ABSENT), dict.get(mapping, key, ABSENT)):
                    found.append(Place(mapping, key, old))
        for owner, names, _ in self._names.values():
            found += [Place(owner, name, ABSENT) for name in vars(owner) if name not in names]
        for owner, missing, view, _ in self._absent:
            holder = vars(owner) if view else owner
            found += [Place(owner, name, ABSENT) for name in missing if name in holder]
        places = {(id(place.owner), place.key): place for place in found}
        return [x for x in places.values() if x.key not in self._forgotten.get(id(x.owner), ())]

    def _keep(self, way: str, place: Place, fact: Fact) -> None:
        self._places.setdefault((id(place.owner), way, place.key), (place, fact))

    def _facts(self) -> Iterator[Fact]:
        yield from (fact for _, fact in self._places.values())
        for mapping, saved, what in self._dicts.values():
            forgotten = self._forgotten.get(id(mapping), set())
            if type(mapping) is dict and [*map(type, saved)] in ([], [str]) and not forgotten:
                yield Fact(what, "len({1}) == {0}", (len(saved), mapping))  # its item is next
            else:
                yield _keys(saved, "{1}", what, mapping, forgotten)
            if type(mapping) is dict and len(saved) <= _SHORT:
                yield from (_item(mapping, k, saved[k], what) for k in saved if k not in forgotten)
            elif forgotten:
                kept = [x for key, x in saved.items() if key not in forgotten]
                view = "[x for k, x in dict.items({1}) if k not in {2}]"
                yield _row(kept, view, what, mapping, forgotten)
            else:
                view = "[*{1}.values()]" if type(mapping) is dict else "[*map(*{2})]"
                entries = (dict.get, [mapping] * len(saved), [*saved])
                yield _row([*saved.values()], view, what, mapping, entries)
        for owner, names, what in self._names.values():
            yield _keys(names, "{1}.__dict__", what, owner, self._forgotten.get(id(owner), set()))
        for owner, missing, view, what in self._absent:
            left = missing - self._forgotten.get(id(owner), set())
            if view and not isinstance(owner, threading.local):  # which has one for each thread
                if left and not issubclass(type(owner), (type, ModuleType)):
                    yield _is(vars(owner), "{1}.__dict__", what, owner)
                owner, view = vars(owner), ""
            quick = list if view else partial(probes.items, owner, left)
            if len(left) > _FEW:
                yield Fact(what, f"{{0}}{view}.keys().isdisjoint({{1}})", (owner, left), quick)
            elif left:
                tests = (f"{{{k + 1}}} not in {{0}}{view}" for k in range(len(left)))
                yield Fact(what, " and ".join(tests), (owner, *left), quick)
        yield from self._readings.values()


@lru_cache(maxsize=4096)
def _is_direct(kind: type, name: str) -> bool:
    """Say whether `instance.name`, the quickest way to read it, would run no code."""
    inherited = from_class(kind, name)
    plain = from_class(kind, "__getattribute__") in _PLAIN_LOOKUPS
    direct = isinstance(inherited, FIELDS) or (plain and not hasattr(type(inherited), "__set__"))
    return direct and name.isascii() and name.isidentifier() and not iskeyword(name)


def _is(found: Any, source: str, what: str, *operands: Any) -> Fact:
    equal = f" or same({{0}}, {source})" if issubclass(type(found), SCALARS) else ""
    return Fact(what, f"{source} is {{0}}{equal}", (found, *operands))


def _item(mapping: Mapping[Any, Any], key: Any, found: Any, what: str) -> Fact:
    quick = partial(probes.items, mapping, [key], found)
    if found is ABSENT:
        return Fact(what, "{1} not in {0}", (mapping, key), quick)
    # Indexing a defaultdict would put back a key that has gone.
    source = "{1}.get({2}, ABSENT)" if hasattr(mapping, "__missing__") else "{1}[{2}]"
    return _is(found, source, what, mapping, key)._replace(probes=quick)


def _keys(saved: Iterable[Any], source: str, what: str, owner: Any, forgotten: set[Any]) -> Fact:
    view = f"[k for k in {source} if k not in {{2}}]" if forgotten else f"[*{source}]"
    return _row([key for key in saved if key not in forgotten], view, what, owner, forgotten)


def _row(saved: list[Any], view: str, what: str, *operands: Any) -> Fact:
    """State that the list `view` has the entries of `saved`, by the quickest test that can tell."""
    kinds = set(map(type, saved))
    loose = {kind for kind in kinds if from_class(kind, "__eq__") not in _STRICT}
    numbers = {kind for kind in loose if issubclass(kind, _NUMBERS)}
    comparable = all(issubclass(kind, Value) for kind in loose - numbers)
    test = f"identical({{0}}, (x := {view}))"
    if not loose:
        test = "{0} == " + view
    elif view == "{1}" and comparable and not numbers:
        test = _ROW
    elif view == "{1}" and len(saved) <= (_SHORT if comparable else _SHORT**2):
        count, operands = len(operands) + 1, (*operands, *saved)
        each = "".join(f" and x[{k}] is {{{count + k}}}" for k in range(len(saved)))
        test = f"len(x := {{1}}) == {len(saved)}{each} or {test}"
    elif comparable and len(saved) > _SHORT:
        zeros = [k for k, x in enumerate(saved) if type(x) in numbers and x == 0]  # have signs
        count, operands = len(operands), (*operands, [saved[k] for k in zeros], zeros)
        signs = f"identical({{{count + 1}}}, [*map(x.__getitem__, {{{count + 2}}})])"
        test = f"same_rows([{{0}}], [x := {view}]) and {signs}"
    return Fact(what, test, (saved, *operands))


def _array(live: Any, what: str) -> tuple[Any, Fact]:
    """Copy an array, and state that it has the same bytes. An object array's are addresses."""
    plain = np.asarray(live)
    view = "{1}" if plain is live else "asarray({1})"
    flipped = plain.flags.f_contiguous and not plain.flags.c_contiguous
    if flipped:
        plain, view = plain.T, view + ".T"
    # A bytearray compares itself with any buffer, without a copy.
    large = plain.nbytes > _COPIED and plain.flags.c_contiguous and plain.dtype.kind in "biufcO"
    memory = bytearray(plain.data) if large else plain.tobytes()
    known = live._known if type(live) is Array else None
    if plain.dtype.kind in "biufc":
        saved = np.frombuffer(memory, plain.dtype).reshape(plain.shape)
    elif large and known and known.addresses == memory:  # which is just such a copy
        memory, saved = known.addresses, known.leaves.reshape(plain.shape)
    else:
        saved = plain.copy()  # which keeps objects alive, so that no other takes their address
    if not large:
        view = f"tobytes({view if flipped else '{1}'})"
    test = f"{{1}}.dtype is {{3}} and ({{0}} == {view}) is True"
    operands: tuple[Any, ...] = (memory, live, live.shape, live.dtype, saved)
    saved = saved.T if flipped else saved
    quick: Any = partial(probes.array, live, saved, memory)
    if (seal := seal_of(live)) is not None:
        test, quick = f"({{5}}() and {{1}}.strides == {{6}} or {test})", list
        operands += seal.holds, live.strides
    return saved, Fact(what, "{1}.shape == {2} and " + test, operands, quick)


def _leads_on(entries: Iterable[Any]) -> bool:
    return not all(issubclass(kind, (*_NUMBERS, str, Value)) for kind in set(map(type, entries)))


def _columns(pairs: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [old for old, _ in pairs], [new for _, new in pairs]


def _others_edited(seen: list[int], old: list[Any], new: list[Any]) -> bool:
    """Some Leaves were edited. If these were not, accept the new count of edits."""
    edits = Leaves.edits[0]
    if intact := same_rows(old, new):
        seen[0] = edits
    return intact
