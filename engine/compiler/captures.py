"""Captures: all the state that a function can read, found before it is traced.

The search starts at the function, and follows the variables that its bytecode names. From an
object it follows only attributes whose names some reached code mentions. New code brings new
names, so the search goes round until it finds nothing more.
"""

from __future__ import annotations

import builtins
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import resolve_name
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from engine.compiler import foreign
from engine.compiler.origins import is_library_name, library, library_of_class
from engine.compiler.reads import READ, Reads, Use, Uses, reads
from engine.derivatives import Params
from engine.value import Value
from engine.watch import ABSENT, CONTAINERS, FIELDS, Watch, from_class, inside, stored

_ATOMS = {float, int, bool, complex, str, bytes, NoneType, range, object}
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Python calls special methods without their being named. These few play no part in a result.
_ONLY_IF_NAMED = {
    *_CONSTRUCTORS, "__repr__", "__str__", "__format__", "__del__", "__dir__", "__eq__",
    "__init_subclass__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__",
    "__replace__", "__annotate__", "__annotate_func__",
}  # fmt: skip


class Captures:
    """The state that `function` and `extras` can read, as it is now.

    `unchanged()` says quickly whether it is all still so, and `change()` says what is not.
    State that the code only writes, such as a count of calls, is left out.
    """

    def __init__(self, function: Callable[..., Any], extras: Iterable[Any] = ()) -> None:
        search = _Search()
        search.reach(function, getattr(function, "__name__", "self"))
        for extra in extras:
            search.reach(extra, f"<{type(extra).__name__} argument>")
        search.finish()
        self.unchanged = search.watch.checker()
        self.change = search.watch.change
        self.streams = search.streams  # generators of numbers, iterators and files, with names
        self.borrowed = search.borrowed  # (library, name) for each thing that a library provides


class _Class:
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
            if isinstance(x, FIELDS) and not _is_special(name)
        }
        self.overridable = {
            name
            for name in self.names
            if kind.__dictoffset__ and not _is_special(name)
            if not hasattr(type(from_class(kind, name)), "__set__")
        }
        self.open = foreign.is_open(kind)
        self.reads_itself = foreign.reads_itself(kind)


class _Search:
    def __init__(self) -> None:
        self.watch = Watch()
        self.streams: list[tuple[Any, str]] = []
        self.borrowed: set[tuple[str, str]] = set()
        self.seen: dict[int, Any] = {}
        self.pending: deque[tuple[Any, str]] = deque()
        self.classes: dict[type, _Class] = {}
        self.owners: list[tuple[Any, str]] = []
        self.attributes: Uses = defaultdict(set)
        self.optional: set[str] = set()
        self.any_attribute = False
        self.news: set[str] = set()  # attributes that the owners have not been searched for
        self.all_new = False

    def finish(self) -> None:
        searched = 0
        while self.pending or self.news or self.all_new or searched < len(self.owners):
            if self.pending:
                self.visit(*self.pending.popleft())
            elif searched < len(self.owners):
                searched += 1
                self.search(*self.owners[searched - 1], None)
            else:
                news = None if self.all_new else self.news
                self.news, self.all_new = set(), False
                for owner, path in self.owners[:searched]:
                    self.search(owner, path, news)

    def reach(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if kind not in _ATOMS and not issubclass(kind, Value) and id(thing) not in self.seen:
            self.seen[id(thing)] = thing
            self.pending.append((thing, path if len(path) < 100 else "…" + path[-60:]))

    def follow(self, thing: Any, uses: Iterable[Use], path: str) -> None:
        """Reach `thing`, or of a dict just the items that `uses` pick."""
        for use in uses:
            part, where = thing, path
            for key in use.keys:
                if type(part) is not dict:
                    break
                where += f"[{key!r}]"
                part = self.watch.item(part, key, where)
            self.reach(part, where)

    def mention(self, name: str, uses: Iterable[Use] = (READ,)) -> None:
        if not self.attributes[name].issuperset(uses):
            self.attributes[name].update(uses)
            self.news.add(name)

    def about(self, kind: type) -> _Class:
        if kind not in self.classes:
            self.classes[kind] = _Class(kind)
            if self.classes[kind].own:
                self.owners.append((kind, kind.__name__))
        return self.classes[kind]

    def visit(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if thing is Params or kind is Params:
            self.mention("parameters")
        if kind is FunctionType:
            self.visit_function(thing, path)
        elif issubclass(kind, ModuleType):
            self.owners.append((thing, thing.__name__))
        elif issubclass(kind, type):
            self.visit_class(thing)
        else:
            self.visit_object(thing, path)

    def visit_class(self, kind: type) -> None:
        about = self.about(kind)
        self.about(type(kind))
        if about.library:
            self.borrowed.add((about.library, kind.__name__))
        for name in about.names.intersection(_CONSTRUCTORS):
            self.class_attribute(kind, name, {READ})

    def visit_object(self, thing: Any, path: str) -> None:
        kind = type(thing)
        about = self.about(kind)
        if issubclass(kind, CONTAINERS):
            for key, entry in self.watch.contents(thing, path):
                self.reach(entry, f"{path}[{key if type(key) in _ATOMS else ...!r}]")
        elif issubclass(kind, (tuple, frozenset)):
            entries = (tuple if issubclass(kind, tuple) else frozenset).__iter__(thing)
            for index, entry in enumerate(entries):
                self.reach(entry, f"{path}[{index}]")
        if foreign.is_stream(thing):
            self.streams.append((thing, path))
        if about.library:
            self.borrowed.add(foreign.origin(thing))
        else:
            self.watch.kind(thing, path)
        for part, where in foreign.parts(thing, path, self.watch):
            self.reach(part, where)
        if foreign.reads_by_name(thing):
            self.any_attribute = self.all_new = True
        if about.own or about.open:
            self.owners.append((thing, path))

    def visit_function(self, function: FunctionType, path: str) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if package := library(function.__globals__):
            self.borrowed.add((package, function.__name__))
            for part, where in foreign.function_parts(function, package, path):
                self.reach(part, where)
            return
        name = function.__name__
        found = reads(self.watch.attribute(function, "__code__", f"the code of {name}"))
        self.owners.append((function, name))
        self.absorb(found, compares=function.__globals__.get("__package__") != "nn")
        for variable, cell in cells.items():
            uses = _inputs(inside(cell), found.variables.get(variable), found.any_variable)
            if uses and variable != "__class__":
                self.follow(self.watch.cell(cell, variable), uses, variable)
        self.visit_defaults(function, found)
        self.visit_globals(function, found)
        for module in found.imports:
            self.visit_import(module, function.__globals__)

    def absorb(self, found: Reads, compares: bool) -> None:
        for name, uses in found.attributes.items():
            self.mention(name, uses)
        self.news |= found.optional - self.optional
        self.optional |= found.optional
        if found.any_attribute and not self.any_attribute:
            self.any_attribute = self.all_new = True
        if found.compares and compares:
            self.mention("__eq__")
        for name in _CONSTRUCTORS * found.constructs:
            self.mention(name)

    def visit_defaults(self, function: FunctionType, found: Reads) -> None:
        code, what = function.__code__, f"a default of {function.__name__}"
        defaults: dict[str, Any] = {}
        if function.__defaults__:
            last_first = reversed(self.watch.attribute(function, "__defaults__", what))
            names = reversed(code.co_varnames[: code.co_argcount])
            defaults.update(zip(names, last_first, strict=False))
        if function.__kwdefaults__:
            keywords = self.watch.attribute(function, "__kwdefaults__", what)
            defaults.update({name: self.watch.item(keywords, name, what) for name in keywords})
        for name, x in defaults.items():
            self.follow(x, _inputs(x, found.variables.get(name), found.any_variable), name)

    def visit_globals(self, function: FunctionType, found: Reads) -> None:
        namespace = function.__globals__
        names = list(found.globals)
        if found.any_variable:
            names += [name for name in list(namespace) if not _is_special(name)]
            self.watch.reading(namespace.__len__, "the set of global variables")
        for name in names:
            thing = namespace.get(name, ABSENT)
            if uses := _inputs(thing, found.globals.get(name), found.any_variable):
                if self.watch.item(namespace, name, name) is ABSENT:
                    thing = vars(builtins).get(name, ABSENT)
                    if name in foreign.BUILT_IN_NAMES:
                        self.borrowed.add(("builtins", name))
                        continue
                    self.watch.item(vars(builtins), name, name)
                self.follow(thing, uses, name)

    def visit_import(self, name: str, namespace: Mapping[str, Any]) -> None:
        if name == "__name__":
            name = namespace.get(name, name)
        with suppress(ImportError):
            name = resolve_name(name, namespace.get("__package__"))
        while name:
            module = sys.modules.get(name)
            if module is None and is_library_name(name):
                self.borrowed.add((name.partition(".")[0], name.rpartition(".")[2]))
            else:
                self.reach(self.watch.item(sys.modules, name, f"the module {name}"), name)
            name = name.rpartition(".")[0]

    def search(self, owner: Any, path: str, news: set[str] | None) -> None:
        """Follow those attributes of `owner` that are wanted: all such, or only some new ones."""
        kind = type(owner)
        if issubclass(kind, type):
            return self.search_class(owner, news)
        namespace = vars(owner) if kind.__dictoffset__ or foreign.is_thread_local(kind) else {}
        if issubclass(kind, ModuleType) and (package := library(namespace)):
            return self.search_library(owner, package, news)
        about = self.about(kind)
        everything = self.any_attribute or about.reads_itself
        if everything and news is None and kind is not FunctionType and kind.__dictoffset__:
            self.watch.names(owner, path)
        names = {*namespace, *about.slots, *about.overridable, *self.optional}
        for name in sorted(names if news is None else names & news, key=str):
            present = name in namespace or name in about.slots
            implied = present and (name == "__getattr__" or (everything and not _is_special(name)))
            uses = _inputs(stored(owner, name), self.attributes.get(name), implied)
            if uses and (name in about.slots or not isinstance(from_class(kind, name), FIELDS)):
                where = f"{path}.{name}"
                self.follow(self.watch.attribute(owner, name, where), uses, where)

    def search_class(self, kind: type, news: set[str] | None) -> None:
        about = self.classes[kind]
        names = about.names | self.optional
        for name in sorted(names if news is None else names & news):
            thing = from_class(kind, name)
            if _is_special(name):
                implied = name not in _ONLY_IF_NAMED and hasattr(type(thing), "__get__")
            else:
                implied = (self.any_attribute or about.reads_itself) and name != "_abc_impl"
            uses = _inputs(thing, self.attributes.get(name), implied)
            if uses and not isinstance(thing, FIELDS):
                self.class_attribute(kind, name, uses)

    def class_attribute(self, kind: type, name: str, uses: set[Use]) -> None:
        for base in self.classes[kind].own:  # every one, as super() may reach past the first
            where = f"{base.__name__}.{name}"
            self.follow(self.watch.attribute(base, name, where), uses, where)

    def search_library(self, module: ModuleType, package: str, news: set[str] | None) -> None:
        namespace = vars(module)
        for name in list(self.attributes if news is None else news):
            if name in namespace or (package, name) == ("numpy", "random"):  # loaded on first use
                self.borrowed.add((package, name))
                thing, where = namespace.get(name), f"{module.__name__}.{name}"
                if thing is Params or foreign.is_setting(module, name):
                    if not callable(thing):
                        self.watch.item(namespace, name, where)
                    self.reach(thing, where)
        if self.any_attribute:
            self.borrowed.add((package, ""))


def _is_special(name: Any) -> bool:
    return not isinstance(name, str) or name[:2] == "__" == name[-2:]


def _inputs(thing: Any, uses: set[Use] | None, implied: bool) -> set[Use]:
    """Return the uses of `thing` through which it can reach a result."""
    if uses:
        uses = {use for use in uses if not (use.writes and _is_log(thing, use.keys))}
    return {READ} if implied else uses or set()


def _is_log(thing: Any, keys: tuple[Any, ...]) -> bool:
    """Say whether writing to `thing[keys[0]][keys[1]]...` runs none of the user's code."""
    for key in keys:
        if type(thing) not in (dict, defaultdict):
            return False
        thing = thing.get(key, ABSENT)
    kind = type(thing)
    plain = kind in _ATOMS or issubclass(kind, (*CONTAINERS, tuple, np.number, Value))
    return plain and library_of_class(kind) is not None
