"""Watch: remember some of a program's state, and tell quickly whether it has changed."""

from __future__ import annotations

import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from functools import partial
from keyword import iskeyword
from types import CellType, ModuleType
from typing import Any

import numpy as np

from engine.leaves import Leaves
from engine.value import Value
from engine.watching.facts import (
    ABSENT,
    FIELDS,
    SCALARS,
    Fact,
    compile_checker,
    first_broken,
    from_class,
    inside,
    recheck_leaves,
    stored,
)

CONTAINERS = (list, dict, set, deque, np.ndarray, bytearray, array.array)

_SHORT = 8  # a list up to this long is tested entry by entry
_COPIED = 2048  # bytes up to which copying an array beats asking for its buffer
_STRICT = (object.__eq__, str.__eq__)  # with these, what is equal will do
_PLAIN_LOOKUPS = [kind.__getattribute__ for kind in (object, ModuleType, list, dict)]


class Unwatched:
    """A base for caches. What they hold can change no result, so `jit` does not look inside."""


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
        self._facts: dict[Hashable, Fact] = {}
        self._leaves: dict[int, Fact] = {}
        self._edits = Leaves.edits[0]

    def attribute(self, owner: Any, name: str, what: str = "an attribute") -> Any:
        """Watch and return what `owner` itself stores as `name`, or ABSENT. No property is run."""
        if isinstance(owner, type):
            return self._item(vars(owner), name, what, id(owner))
        found, kind = stored(owner, name), type(owner)
        inherited = from_class(kind, name)
        direct = isinstance(inherited, FIELDS) or (
            not hasattr(type(inherited), "__set__")
            and from_class(kind, "__getattribute__") in _PLAIN_LOOKUPS
        )
        if found is ABSENT and not isinstance(inherited, FIELDS) and hasattr(owner, "__dict__"):
            self._note((id(owner), ".", name), what, "{1} not in {0}.__dict__", owner, name)
        elif found is not ABSENT and direct and _can_spell(name):
            self._keep((id(owner), ".", name), what, "{1}." + name, found, owner)
        else:
            self._keep((id(owner), ".", name), what, "stored({1}, {2})", found, owner, name)
        return found

    def kind(self, owner: Any, what: str = "an object") -> None:
        """Watch which class `owner` has."""
        self._keep((id(owner), "type"), f"the class of {what}", "type({1})", type(owner), owner)

    def names(self, owner: Any, what: str = "an object", ignoring: Set[str] = frozenset()) -> None:
        """Watch which attributes `owner` has in its `__dict__`, and in which order."""
        exact = "{0} == [name for name in {1}.__dict__ if name not in {2}]"
        names = [name for name in vars(owner) if name not in ignoring]
        key, what = (id(owner), "names", len(ignoring)), f"the set of attributes of {what}"
        quick = "{0} == [*{1}.__dict__] or " + exact
        self._note(key, what, exact, names, owner, ignoring, quick=quick)

    def item(self, mapping: Mapping[Any, Any], key: Any, what: str = "an item") -> Any:
        """Watch and return `mapping[key]`, or ABSENT."""
        return self._item(mapping, key, what, id(mapping))

    def cell(self, cell: CellType, what: str = "a variable") -> Any:
        """Watch and return a closure's variable, or ABSENT."""
        found = inside(cell)
        source = "inside({1})" if found is ABSENT else "{1}.cell_contents"
        self._keep(id(cell), what, source, found, cell)
        return found

    def reading(self, read: Callable[[], Any], what: str = "a reading") -> Any:
        """Watch and return the result of `read()`."""
        found = read()
        self._keep((id(read), "()"), what, "{1}()", found, read)
        return found

    def contents(self, container: Any, what: str = "a container") -> Iterable[tuple[Any, Any]]:
        """Watch all that a container holds. Return the (key, entry) pairs still worth a look.

        Nested lists of nothing but Values are watched to the bottom. In a long list of numbers,
        the checker takes an equal number of another type for no change.
        """
        if isinstance(container, Leaves):
            operands = (list(container), container)
            fact = Fact(what, operands, "identical({0}, {1})", "{0} == {1}")
            self._leaves.setdefault(id(container), fact)
            return ()
        if isinstance(container, np.ndarray):
            return self._array(container, what)
        if isinstance(container, (bytearray, array.array)):
            self._note(id(container), what, "{0} == bytes({1})", bytes(container), container)
            return ()
        if isinstance(container, dict):
            keys, entries = list(container), list(dict.values(container))
            values = "[*{1}.values()]" if type(container) is dict else "[*dict.values({1})]"
            pairs = [("key", key) for key in keys] * self._row(container, "[*{1}]", keys, what)
            if self._row(container, values, entries, what):
                pairs += dict.items(container)
            return pairs
        for base in (list, set, deque):
            if isinstance(container, base):
                entries = list(vars(base)["__iter__"](container))
                view = "{1}" if type(container) is list else f"[*{base.__name__}.__iter__({{1}})]"
                return enumerate(entries) if self._row(container, view, entries, what) else ()
        raise TypeError(f"cannot watch the contents of a {type(container).__name__}")

    def checker(self) -> Callable[[], bool]:
        """Return a fast function that says whether all that is recorded so far still holds."""
        facts = list(self._facts.values())
        if self._leaves:
            seen = [self._edits]
            again = partial(recheck_leaves, list(self._leaves.values()), seen)
            test = "{0}[0] == {1}[0] or {2}()"
            facts.append(Fact("", (Leaves.edits, seen, again), test, test))
        return compile_checker(facts)

    def change(self) -> str | None:
        """Describe the first change, or return None if there is none."""
        fact = first_broken([*self._facts.values(), *self._leaves.values()])
        return f"{fact.what} changed" if fact else None

    def _note(self, key: Hashable, what: str, test: str, *operands: Any, quick: str = "") -> None:
        if key not in self._facts:
            self._facts[key] = Fact(what, operands, test, quick or test)

    def _keep(self, key: Hashable, what: str, source: str, found: Any, *operands: Any) -> None:
        test = source + " is {0}"
        if found is not ABSENT and isinstance(found, SCALARS):
            test += f" or same({{0}}, {source})"
        self._note(key, what, test, found, *operands)

    def _item(self, mapping: Mapping[Any, Any], key: Any, what: str, owner: int) -> Any:
        if key not in mapping:
            self._note((owner, "[]", key), what, "{1} not in {0}", mapping, key)
            return ABSENT
        # Indexing a defaultdict would put back a key that has gone.
        source = "{1}.get({2}, ABSENT)" if hasattr(mapping, "__missing__") else "{1}[{2}]"
        found = mapping[key]
        self._keep((owner, "[]", key), what, source, found, mapping, key)
        return found

    def _row(self, container: Any, view: str, entries: list[Any], what: str) -> bool:
        """Watch the list `view` of a container. Say whether its entries need watching too.

        Comparing two lists is by far the quickest test, as it skips entries that are identical.
        """
        key, kinds = (id(container), view), set(map(type, entries))
        equal = "{0} == " + view
        if (table := _table(entries, kinds)) is not None:
            self._note(key, what, f"same_table({{0}}, {view})", table, container, quick=equal)
            return False
        exact = f"identical({{0}}, {view})"
        numbers = {kind for kind in kinds if issubclass(kind, (float, int, np.number))}
        strict = all(from_class(kind, "__eq__") in _STRICT for kind in kinds - numbers)
        if strict and not numbers:
            self._note(key, what, exact, entries, container, quick=equal)
        elif view == "{1}" and len(entries) <= _SHORT:
            tests = "".join(f" and {{1}}[{k}] is {{0}}[{k}]" for k in range(len(entries)))
            quick = f"len({{1}}) == {len(entries)}{tests} or {exact}"
            self._note(key, what, exact, entries, container, quick=quick)
        elif view == "{1}" and strict:
            zeros = [k for k, x in enumerate(entries) if x == 0]  # equal, whatever their signs
            quick = equal + " and identical({2}, [*map({1}.__getitem__, {3})])" * bool(zeros)
            saved = [entries[k] for k in zeros]
            self._note(key, what, exact, entries, container, saved, zeros, quick=quick)
        else:
            self._note(key, what, exact, entries, container)
        return not all(issubclass(kind, (float, int, str, np.number)) for kind in kinds)

    def _array(self, live: Any, what: str) -> Iterable[tuple[Any, Any]]:
        plain = np.asarray(live)
        view = "{1}" if plain is live else "asarray({1})"
        if plain.flags.f_contiguous and not plain.flags.c_contiguous:
            plain, view = plain.T, view + ".T"
        saved: Any = plain.tobytes()
        if plain.nbytes > _COPIED and plain.flags.c_contiguous and plain.dtype.kind in "biufcO":
            saved = bytearray(saved)  # compares itself with any buffer, without a copy
        else:
            view += ".tobytes()"
        # An object array's bytes are addresses, which mean something only while the objects live.
        held = plain.copy() if plain.dtype.hasobject else None
        test = f"{{1}}.shape == {{2}} and {{1}}.dtype is {{3}} and ({{0}} == {view}) is True"
        self._note(id(live), what, test, saved, live, live.shape, live.dtype, held)
        if plain.dtype != object or _only_values(set(map(type, plain.flat))):
            return ()
        return enumerate(np.asarray(live).flat)


def _can_spell(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def _only_values(kinds: Iterable[type]) -> bool:
    return all(issubclass(kind, Value) for kind in kinds)


def _table(entries: list[Any], kinds: set[type], depth: int = 3) -> list[Any] | None:
    """Copy nested lists of Values. Return None if they hold anything else, or nest too deep."""
    if not _only_values(kinds - {list}) or (list in kinds and not depth):
        return None
    copy = list(entries)
    for k, entry in enumerate(copy if list in kinds else ()):
        if type(entry) is list:
            copy[k] = _table(entry, set(map(type, entry)), depth - 1)
            if copy[k] is None:
                return None
    return copy
