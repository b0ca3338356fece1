"""Captures: all the state that a function can read, found before it is traced.

The search starts at the function, and follows the variables that its bytecode names. From an
object it follows only attributes whose names some reached code mentions. New code brings new
names, so the search goes round until it finds nothing more.
"""

from __future__ import annotations

import builtins
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import Any

from engine.compiler.guards import foreign
from engine.compiler.guards.attributes import ATOMS, Attributes, inputs, is_special
from engine.compiler.guards.origins import is_library_name, is_nn, library
from engine.compiler.guards.reads import Reads, Use, reads
from engine.derivatives import Params
from engine.value import Value
from engine.watching.facts import ABSENT, inside
from engine.watching.watch import CONTAINERS, Unwatched, Watch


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


class _Search:
    def __init__(self) -> None:
        self.watch = Watch()
        self.streams: list[tuple[Any, str]] = []
        self.borrowed: set[tuple[str, str]] = set()
        self.seen: dict[int, Any] = {}
        self.pending: deque[tuple[Any, str]] = deque()
        self.attributes = Attributes(self.watch, self.borrowed)

    def finish(self) -> None:
        while True:
            while self.pending:
                self.visit(*self.pending.popleft())
            if not (found := self.attributes.search()):
                return
            for thing, uses, path in found:
                self.follow(thing, uses, path)

    def reach(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if (
            kind not in ATOMS
            and not issubclass(kind, (Value, Unwatched))
            and id(thing) not in self.seen
        ):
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

    def visit(self, thing: Any, path: str) -> None:
        kind = type(thing)
        if thing is Params or kind is Params:
            self.attributes.mention("parameters")
        if kind is FunctionType:
            self.visit_function(thing, path)
        elif issubclass(kind, ModuleType):
            self.attributes.add(thing, thing.__name__)
        elif issubclass(kind, type):
            self.attributes.add_class(thing)
        else:
            self.visit_object(thing, path)

    def visit_object(self, thing: Any, path: str) -> None:
        kind = type(thing)
        about = self.attributes.about(kind)
        if not about.library:
            self.watch.kind(thing, path)
        if about.own or about.open:
            self.attributes.add(thing, path)
        if about.plain and not about.library:
            return
        if issubclass(kind, CONTAINERS):
            for key, entry in self.watch.contents(thing, path):
                self.reach(entry, f"{path}[{key if type(key) in ATOMS else ...!r}]")
        elif issubclass(kind, (tuple, frozenset)):
            entries = (tuple if issubclass(kind, tuple) else frozenset).__iter__(thing)
            for index, entry in enumerate(entries):
                self.reach(entry, f"{path}[{index}]")
        if foreign.is_stream(thing):
            self.streams.append((thing, path))
        if about.library:
            self.borrowed.add(foreign.origin(thing))
        for part, where in foreign.parts(thing, path, self.watch):
            self.reach(part, where)
        if foreign.reads_by_name(thing):
            self.attributes.absorb(Reads(any_attribute=True))
        if kind is classmethod:
            self.attributes.absorb(Reads(constructs=True))

    def visit_function(self, function: FunctionType, path: str) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        package = library(function.__globals__)
        if package and package != "types":  # where make_dataclass puts the methods that it writes
            self.borrowed.add((package, function.__name__))
            for part, where in foreign.function_parts(function, package, path):
                self.reach(part, where)
            return
        name = function.__name__
        found = reads(self.watch.attribute(function, "__code__", f"the code of {name}"))
        self.attributes.add(function, name)
        self.attributes.absorb(found, ours=is_nn(function.__module__))
        for variable, cell in cells.items():
            uses = inputs(inside(cell), found.variables.get(variable), found.any_variable)
            if uses and variable != "__class__":
                self.follow(self.watch.cell(cell, variable), uses, variable)
        self.visit_defaults(function, found)
        self.visit_globals(function, found)
        for module in found.imports:
            self.visit_import(module, function.__globals__)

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
            self.follow(x, inputs(x, found.variables.get(name), found.any_variable), name)

    def visit_globals(self, function: FunctionType, found: Reads) -> None:
        namespace = function.__globals__
        names = list(found.globals)
        if found.any_variable:
            names += [name for name in list(namespace) if not is_special(name)]
            self.watch.reading(namespace.__len__, "the set of global variables")
        for name in names:
            thing = namespace.get(name, ABSENT)
            if uses := inputs(thing, found.globals.get(name), found.any_variable):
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
