"""Which attributes of the objects reached so far the code reached so far can read."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from engine.compiler.guards import foreign
from engine.compiler.guards.origins import is_nn, library, library_of_class
from engine.compiler.guards.reads import READ, Reads, Use, Uses
from engine.derivatives import Params
from engine.storage import Parameter
from engine.value import Value
from engine.watching.facts import ABSENT, FIELDS, from_class, stored
from engine.watching.watch import CONTAINERS, Watch

ATOMS = {float, int, bool, complex, str, bytes, NoneType, range, object}
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Python calls special methods without their being named. These few seldom bear on a result.
_ONLY_IF_NAMED = {
    *_CONSTRUCTORS, "__repr__", "__str__", "__format__", "__del__", "__dir__", "__eq__",
    "__init_subclass__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__",
    "__replace__", "__annotate__", "__annotate_func__",
}  # fmt: skip


class Class:
    """What the search needs to know of a class, for each of its instances."""

    def __init__(self, kind: type) -> None:
        self.library = library_of_class(kind)
        self.own = [base for base in kind.__mro__ if not library_of_class(base)]
        self.names = {name for base in self.own for name in vars(base)}
        self.slots = {
            name
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for name, x in vars(base).items()
            if isinstance(x, FIELDS) and not is_special(name)
        }
        self.has_dict = bool(kind.__dictoffset__) or foreign.is_thread_local(kind)
        self.overridable = {
            name
            for name in self.names
            if not (is_special(name) or _intercepts(from_class(kind, name)))
        }
        self.plain = len(self.own) == len(kind.__mro__) - 1  # built on nothing but `object`
        self.open = foreign.is_open(kind)
        self.reads_itself = foreign.reads_itself(kind)
        self.ours = any(is_nn(base.__module__) for base in self.own)


class Attributes:
    """The objects that have attributes, and the names that code mentions. Both only grow."""

    def __init__(self, watch: Watch, borrowed: set[tuple[str, str]]) -> None:
        self.watch, self.borrowed = watch, borrowed
        self.classes: dict[type, Class] = {}
        self.owners: list[tuple[Any, str]] = []
        self.uses: Uses = defaultdict(set)
        self.optional: set[str] = set()
        self.stores: set[str] = set()
        self.written: set[str] = set()  # assigned or added to, by the user's code
        self.any_attribute = False
        self.seeks_leaves = False  # whether `nn` looks through the attributes of its objects
        self.news: set[str] = set()  # names that the searched owners have yet to be searched for
        self.missed: dict[tuple[type, bool], list[str]] = {}
        self.searched = self.swept = 0
        self.found: list[tuple[Any, set[Use], str]] = []

    def about(self, kind: type) -> Class:
        """Describe a class, whose own attributes are searched from now on."""
        if kind not in self.classes:
            self.classes[kind] = Class(kind)
            if self.classes[kind].own:
                self.add(kind, kind.__name__)
        return self.classes[kind]

    def add(self, owner: Any, path: str) -> None:
        """Search `owner` from now on."""
        self.owners.append((owner, path))

    def add_class(self, kind: type) -> None:
        """Search a class that the code holds, and so may call."""
        about = self.about(kind)
        self.about(type(kind))
        if about.library:
            self.borrowed.add((about.library, kind.__name__))
        for name in about.names.intersection(_CONSTRUCTORS):
            self._take_from_class(kind, name, {READ})

    def mention(self, name: str, uses: Iterable[Use] = (READ,)) -> None:
        """Look for attributes called `name` from now on."""
        if not self.uses[name].issuperset(uses):
            self.uses[name].update(uses)
            self.news.add(name)

    def absorb(self, code: Reads, ours: bool = False) -> None:
        """Take in what more code reads. Of `nn`'s code we know that it only looks for leaves."""
        for name, uses in code.attributes.items():
            self.mention(name, uses)
        self.news |= (code.optional - self.optional) | (code.stores - self.stores)
        self.optional |= code.optional
        self.stores |= code.stores
        if ours:
            self.seeks_leaves |= code.any_attribute
            return
        self.written |= code.stores
        self.written.update(k for k, uses in code.attributes.items() if any(x.writes for x in uses))
        if code.any_attribute and not self.any_attribute:
            self.any_attribute, self.searched = True, 0
        for name in _CONSTRUCTORS * code.constructs + ("__eq__",) * code.compares:
            self.mention(name)

    def search(self) -> list[tuple[Any, set[Use], str]]:
        """Watch more attributes, and return each with its uses and path. None are left if empty."""
        news, self.news, self.missed = self.news, set(), {}
        for owner, path in self.owners[: self.searched] if news else ():
            self._search(owner, path, news)
        while self.searched < len(self.owners):
            self._search(*self.owners[self.searched], None)
            self.searched += 1
        if self.seeks_leaves and not self.found:  # last, when it is known which are logs
            for owner, path in self.owners[self.swept :]:
                self._sweep(owner, path)
            self.swept = len(self.owners)
        found, self.found = self.found, []
        return found

    def _take(self, owner: Any, name: str, uses: set[Use], path: str) -> None:
        path = f"{path}.{name}"
        self.found.append((self.watch.attribute(owner, name, path), uses, path))

    def _take_from_class(self, kind: type, name: str, uses: set[Use]) -> None:
        for base in self.classes[kind].own:  # every one, as super() may reach past the first
            if not (name in _CONSTRUCTORS and is_nn(base.__module__)):  # which read no state
                self._take(base, name, uses, base.__name__)

    def _search(self, owner: Any, path: str, news: set[str] | None) -> None:
        kind = type(owner)
        if issubclass(kind, type):
            return self._search_class(owner, news)
        about = self.about(kind)
        namespace = vars(owner) if about.has_dict else {}
        if issubclass(kind, ModuleType) and (package := library(namespace)):
            return self._search_library(owner, package, news)
        everything = self.any_attribute or about.reads_itself
        everything &= not (kind is ModuleType and is_nn(owner.__name__))  # nothing there but code
        wanted = self.uses.keys() if news is None else news
        names = {*namespace, *about.slots}
        if not (everything and news is None):
            names = {name for name in names if name in wanted or name == "__getattr__"}
        for name in sorted(names, key=str):
            implied = name == "__getattr__" or (everything and not is_special(name))
            if uses := inputs(stored(owner, name), self.uses.get(name), implied):
                self._take(owner, name, uses, path)
        if about.has_dict:
            if everything and kind is not FunctionType:
                self.watch.names(owner, path)
            for name in self._missed(kind, news):
                if name not in namespace:
                    self._take(owner, name, {READ}, path)

    def _missed(self, kind: type, news: set[str] | None) -> list[str]:
        """List the names that would matter if an instance came to have them."""
        if (key := (kind, news is None)) not in self.missed:
            about = self.classes[kind]
            names = set(self.uses if news is None else news)
            if "__getattr__" not in about.names:
                names &= about.overridable | self.optional
            self.missed[key] = [
                name
                for name in sorted(names)
                if not (is_special(name) or _intercepts(inherited := from_class(kind, name)))
                and inputs(inherited, self.uses.get(name), implied=False)
            ]
        return self.missed[key]

    def _search_class(self, kind: type, news: set[str] | None) -> None:
        about = self.classes[kind]
        names = about.names | self.optional
        for name in sorted(names if news is None else names & news):
            thing = from_class(kind, name)
            if is_special(name):
                implied = name not in _ONLY_IF_NAMED and callable(thing)
            else:
                implied = self.any_attribute or about.reads_itself
                implied |= name in self.stores and _intercepts(thing)
            uses = inputs(thing, self.uses.get(name), implied)
            if uses and not isinstance(thing, FIELDS):
                self._take_from_class(kind, name, uses)

    def _search_library(self, module: ModuleType, package: str, news: set[str] | None) -> None:
        namespace = vars(module)
        for name in list(self.uses if news is None else news):
            if name in namespace or (package, name) == ("numpy", "random"):  # loaded on first use
                self.borrowed.add((package, name))
                thing, path = namespace.get(name), f"{module.__name__}.{name}"
                if thing is Params or foreign.is_setting(module, name):
                    if not callable(thing):
                        self.watch.item(namespace, name, path)
                    self.found.append((thing, {READ}, path))

    def _sweep(self, owner: Any, path: str) -> None:
        """Take every attribute of one of `nn`'s objects that could hold a leaf."""
        about = self.classes.get(type(owner))
        if not (about and about.ours):
            return
        logs = {name for name in self.written if not _holds_leaves(stored(owner, name))}
        self.watch.names(owner, path, ignoring=logs)
        for name in sorted({*vars(owner), *about.slots} - logs):
            if type(stored(owner, name)) not in ATOMS:
                self._take(owner, name, {READ}, path)
            elif name not in self.uses:
                self.watch.reading(partial(_is_atom, owner, name), f"{path}.{name}")


def is_special(name: Any) -> bool:
    """Say whether a name is one of Python's own, like `__name__`."""
    return not isinstance(name, str) or name[:2] == "__" == name[-2:]


def inputs(thing: Any, uses: set[Use] | None, implied: bool) -> set[Use]:
    """Return the uses of `thing` through which it can reach a result: any, if that is implied."""
    if implied:
        return {READ}
    return {use for use in uses or () if not (use.writes and _is_log(thing, use.keys))}


def _is_log(thing: Any, keys: tuple[Any, ...]) -> bool:
    """Say whether writing to `thing[keys[0]][keys[1]]...` runs none of the user's code."""
    for key in keys:
        if type(thing) not in (dict, defaultdict):
            return False
        thing = thing.get(key, ABSENT)
    kind = type(thing)
    plain = kind in ATOMS or issubclass(kind, (*CONTAINERS, tuple, np.number, Value))
    return plain and library_of_class(kind) is not None


def _holds_leaves(thing: Any) -> bool:
    """Say whether `thing` has parameters in it, as opposed to results that were put aside."""
    pending, seen = [thing], set()
    while pending:
        kind = type(thing := pending.pop())
        if kind in (Value, Parameter) and thing.op is None:
            return True
        if any(is_nn(base.__module__) for base in kind.__mro__):
            return True
        if id(thing) not in seen:
            seen.add(id(thing))
            if isinstance(thing, np.ndarray):
                pending += thing.flat if thing.dtype == object else ()
            elif isinstance(thing, (list, tuple, deque, dict)):
                pending += thing.values() if isinstance(thing, dict) else thing
    return False


def _intercepts(thing: Any) -> bool:
    return hasattr(type(thing), "__set__")


def _is_atom(owner: Any, name: str) -> bool:
    return type(stored(owner, name)) in ATOMS
