"""Which attributes of the objects reached so far the code reached so far can read."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from engine.compiler.capture.guards import foreign
from engine.compiler.capture.guards.origins import is_library, package_of
from engine.compiler.capture.guards.reads import WHOLE, Reads, Route, Uses
from engine.watching.likeness import ABSENT, FIELDS, from_class, stored
from engine.watching.watch import Watch

CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Python calls special methods without their being named. These few seldom bear on a result.
_ONLY_IF_NAMED = {
    *CONSTRUCTORS, "__repr__", "__str__", "__format__", "__del__", "__dir__", "__eq__",
    "__init_subclass__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__",
    "__replace__", "__annotate__", "__annotate_func__",
}  # fmt: skip


class Owner(NamedTuple):
    """Something with attributes. `depth` counts the objects of libraries on the way to it."""

    thing: Any
    path: str
    depth: int = 0
    whole: bool = False  # whether code that is not read, a library's, may use any attribute


class Class:
    """What the search needs to know of a class, for each of its instances."""

    def __init__(self, kind: type) -> None:
        self.package = package_of(kind)
        self.own = [base for base in kind.__mro__ if not is_library(base)]
        self.names = {name for base in self.own for name in vars(base) if type(name) is str}
        self.slots = {
            name
            for base in kind.__mro__
            if "__slots__" in vars(base)
            for name, x in vars(base).items()
            if isinstance(x, FIELDS) and not is_special(name)
        }
        shows_dict = from_class(kind, "__dict__") is not ABSENT
        self.has_dict = (kind.__dictoffset__ and shows_dict) or issubclass(kind, threading.local)
        self.plain = len(self.own) == len(kind.__mro__) - 1  # built on nothing but `object`
        self.reads_itself = foreign.reads_itself(kind)


class Attributes:
    """The objects that have attributes, and the names that code mentions. Both only grow."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.classes: dict[type, Class] = {}
        self.owners: list[Owner] = []
        self.added: set[tuple[type, bool]] = set()
        self.uses: Uses = defaultdict(set)
        self.optional: set[str] = set()
        self.variables: set[str] = set()  # whose attributes some code uses
        self.prefixes: tuple[str, ...] = ()
        self.any_attribute = self.catches = False
        self.news: set[str] = set()  # names that the searched owners have yet to be searched for
        self.searched = self.closed = 0

    def about(self, kind: type) -> Class:
        """Describe a class, whose own attributes are searched from now on."""
        if kind not in self.classes:
            about = self.classes[kind] = Class(kind)
            for base in about.own:
                self.add_class(base, about.reads_itself)
        return self.classes[kind]

    def add_class(self, kind: type, whole: bool = False) -> None:
        """Search the attributes of a class itself."""
        if (kind, whole) not in self.added:
            self.added.add((kind, whole))
            self.owners.append(Owner(kind, kind.__name__, 0, whole))

    def mention(self, name: str, routes: Iterable[Route] = (WHOLE,)) -> None:
        """Look for attributes called `name` from now on."""
        if not self.uses[name].issuperset(routes):
            self.uses[name].update(routes)
            self.news.add(name)

    def absorb(self, code: Reads) -> None:
        """Take in what more code reads."""
        for name, routes in code.attributes.items():
            self.mention(name, routes)
        self.optional |= code.optional
        self.variables |= code.owners
        self.catches |= code.catches
        if added := code.prefixes.difference(self.prefixes):
            self.prefixes, self.searched = (*self.prefixes, *added), 0
        if code.any_attribute and not self.any_attribute:
            self.any_attribute, self.searched = True, 0

    def search(self) -> Iterator[tuple[Owner, str, Iterable[Route]]]:
        """Yield more attributes to follow, each with the routes by which it is used."""
        news, self.news = self.news, set()
        for owner in self.owners[: self.searched] if news else ():
            yield from self._search(owner, news, first=False)
        while self.searched < len(self.owners):
            self.searched += 1
            yield from self._search(self.owners[self.searched - 1], self.uses.keys(), first=True)

    def _search(self, owner: Owner, wanted: Any, first: bool) -> Iterator[Any]:
        thing, kind = owner.thing, type(owner.thing)
        is_class = issubclass(kind, type)
        if is_class or issubclass(kind, ModuleType):
            held: Any = vars(thing).keys()
            self._mention_prefixed(held)
            if is_library(thing):
                for name in sorted(held & wanted):
                    if not is_special(name) and foreign.bears(thing, name):
                        yield owner, name, self.uses[name]
                return
        else:
            about = self.classes.get(kind) or self.about(kind)
            held = vars(thing).keys() if about.has_dict else frozenset()
            held = held | about.slots if about.slots else held
            self._mention_prefixed(held)
        everything = first and self._is_open(owner)
        for name in list(held) if everything or (first and is_class) else sorted(held & wanted):
            if type(name) is not str:
                continue
            x = stored(thing, name)
            if is_class and (isinstance(x, FIELDS) or name == "_abc_impl"):
                continue
            if is_special(name):
                implied = is_class and name not in _ONLY_IF_NAMED and _is_method(x)
            else:
                implied = everything and not (owner.whole and x is ABSENT)  # a cache to come
            if implied or name in wanted:
                yield owner, name, (WHOLE,) if implied else self.uses[name]
        if first and kind is ModuleType and "__getattr__" in held:
            yield owner, "__getattr__", (WHOLE,)

    def _mention_prefixed(self, names: Iterable[Any]) -> None:
        for name in list(names) if self.prefixes else ():
            if type(name) is str and name.startswith(self.prefixes):
                self.mention(name)

    def _is_open(self, owner: Owner) -> bool:
        return owner.whole or (self.any_attribute and not foreign.is_closed(type(owner.thing)))

    def close(self) -> None:
        """Watch for the attributes that would matter if an owner came to have them."""
        mentioned = {name for name in self.uses if not is_special(name)}
        optional = mentioned if self.catches else mentioned & self.optional
        inherited: defaultdict[type, set[str]] = defaultdict(set)  # what each class could hide
        for about in self.classes.values():
            for base in about.own:
                inherited[base] |= about.names & mentioned
        computes_names = self.any_attribute or self.prefixes
        missed: dict[type, set[str]] = {}
        for thing, path, *_ in self.owners[self.closed :]:
            kind, what = type(thing), f"the attributes of {path}"
            if issubclass(kind, (type, ModuleType)):
                if is_library(thing):
                    continue
                if computes_names and issubclass(kind, type):
                    self.watch.names(thing, path, ignoring={"__slotnames__", "__annotations__"})
                else:
                    self.watch.lacks(thing, optional | inherited[thing], what)
            elif (about := self.classes[kind]).has_dict and not foreign.is_closed(kind):
                is_function = about.package and callable(thing)
                if is_function and getattr(thing, "__name__", "") not in self.variables:
                    continue  # no code has it by name, and uses an attribute of it
                if computes_names and kind is not FunctionType and not about.reads_itself:
                    self.watch.names(thing, path)
                    continue
                if kind not in missed:
                    shadowing = {x for x in about.names & mentioned if not _intercepts(kind, x)}
                    falls_back = "__getattr__" in about.names
                    missed[kind] = mentioned if falls_back else shadowing | optional
                self.watch.lacks(thing, missed[kind], what)
        self.closed = len(self.owners)


def is_special(name: Any) -> bool:
    """Say whether a name is one of Python's own, like `__name__`."""
    return not isinstance(name, str) or name[:2] == "__" == name[-2:]


def _is_method(thing: Any) -> bool:
    return callable(thing) or isinstance(thing, (classmethod, property))


def _intercepts(kind: type, name: str) -> bool:
    return hasattr(type(from_class(kind, name)), "__set__")
