"""Captures: all the state that a function can read, found before it is traced.

The search starts at the function, and follows the variables that its code names. From an object
it follows only attributes whose names some reached code mentions. New code brings new names, so
the search goes round until it finds nothing more. It never enters a library's code.
"""

from __future__ import annotations

import builtins
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from types import FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from engine.arrays.array import Array
from engine.compiler.capture.guards import foreign
from engine.compiler.capture.guards.attributes import CONSTRUCTORS, Attributes, Owner, is_special
from engine.compiler.capture.guards.origins import is_library, package_of
from engine.compiler.capture.guards.reads import TESTED, WHOLE, Reads, Route, reads
from engine.derivatives import Params
from engine.op import BUILT_IN, Op
from engine.value import Value
from engine.watching.facts import Fact
from engine.watching.likeness import ABSENT, stored
from engine.watching.watch import CONTAINERS, Place, Watch
from engine.watching.watched import Unwatched, is_watched

_ATOMS = {float, int, bool, complex, str, bytes, NoneType, range, object}
_GETTERS = (operator.attrgetter, operator.methodcaller)
Way = tuple[int, Any]  # a place, by its owner's id and its key


class Captures:
    """The state that `function` and `extras` can read, as it is now."""

    def __init__(self, function: Callable[..., Any], extras: Iterable[Any] = ()) -> None:
        self.functions: list[FunctionType] = []  # the user's
        self.borrowed: list[Owner] = []  # all that it reaches of libraries
        self._watch = Watch()
        self._attributes = Attributes(self._watch)
        self._outside: dict[int, Any] = {}
        self._seen: set[tuple[int, bool]] = set()
        self._pending: deque[Owner] = deque()
        self._ways: defaultdict[int, set[Way | None]] = defaultdict(set)  # to each container
        self._leads: defaultdict[Way, list[Any]] = defaultdict(list)  # and the reverse
        self._readings: dict[Any, partial[Any]] = {}
        self._reach(function, getattr(function, "__name__", "self"))
        for extra in extras:
            self._reach(extra, f"<{type(extra).__name__} argument>")
        # Any number may turn out to be a Value, with methods that the user has added.
        for kind in (*Value.__mro__[:-1], Array):
            self._attributes.add_class(kind)
        self._finish()

    def is_outside(self, thing: Any) -> bool:
        """Say whether something, or the memory of an array, was there before the call."""
        if isinstance(thing, np.ndarray):
            thing = _memory(thing)
        if type(thing) is dict and foreign.is_namespace(thing):
            return True
        if isinstance(thing, type) and "<locals>" not in thing.__qualname__:
            return True
        return id(thing) in self._outside or isinstance(thing, ModuleType)

    def release(self, owner: Any, key: Any) -> None:
        """Stop watching a place, and the containers that only it led to."""
        pending = [(owner, key)]
        if isinstance(owner, ModuleType):
            pending.append((vars(owner), key))
        elif type(owner) is dict and foreign.is_namespace(owner):
            pending.append((sys.modules[owner["__name__"]], key))
        while pending:
            owner, key = pending.pop()
            self._watch.forget(owner, key)
            for container in self._leads.pop((id(owner), key), ()):
                self._ways[id(container)].discard((id(owner), key))
                if not self._ways[id(container)]:
                    pending.append((container, None))
                    keys = container if isinstance(container, dict) else ()
                    pending += [(container, k) for k in keys]

    def facts(self) -> list[Fact]:
        """List what is true for as long as all is as it was."""
        return self._watch.facts()

    def change(self) -> str | None:
        """Describe the first change, if there is one."""
        return self._watch.change()

    def writes(self) -> list[Place]:
        """List the places that have changed, each with what it held."""
        return self._watch.changes()

    def read(self, call: partial[Any]) -> Any:
        """Make the call of a `watched` function, and watch its result."""
        key = call.func, *map(id, call.args), *((k, id(x)) for k, x in call.keywords.items())
        what = f"{getattr(call.func, '__qualname__', 'a function')}()"
        result = self._watch.reading(self._readings.setdefault(key, call), what)
        self._reach(result, what)
        self._finish()
        return result

    def _finish(self) -> None:
        attributes = self._attributes
        while self._pending or attributes.news or attributes.searched < len(attributes.owners):
            while self._pending:
                self._visit(*self._pending.popleft()[:3])
            for owner, name, routes in attributes.search():
                path = f"{owner.path}.{name}"
                thing = self._watch.attribute(owner.thing, name, path)
                depth = owner.depth + owner.whole
                self._follow(thing, routes, path, (id(owner.thing), name), depth)
        attributes.close()

    def _reach(self, thing: Any, path: str, way: Way | None = None, depth: int = 0) -> None:
        kind = type(thing)
        if kind in _ATOMS or issubclass(kind, (np.number, np.bool_)):
            return
        if issubclass(kind, CONTAINERS):
            self._ways[id(thing)].add(way)
            if way:
                self._leads[way].append(thing)
        if (id(thing), depth > 0) not in self._seen:
            self._seen.add((id(thing), depth > 0))
            self._outside[id(thing)] = thing
            self._pending.append(Owner(thing, path if len(path) < 100 else "…" + path[-60:], depth))

    def _follow(
        self, thing: Any, routes: Iterable[Route], path: str, way: Way | None, depth: int = 0
    ) -> None:
        """Reach `thing`, or of a dict, a module or a library's object just what `routes` pick."""
        if type(thing) in _ATOMS:
            return
        for route in routes:
            part, where, last = thing, path, way
            for how, key in route:
                if how == "[" and type(part) is dict:
                    where, take = f"{where}[{key!r}]", self._watch.item
                elif how == "." and self._is_field(part, key):
                    where, take = f"{where}.{key}", self._watch.attribute  # type: ignore[assignment]
                else:
                    break
                self._outside[id(part)] = part
                part, last = take(part, key, where), (id(part), key)
            if not (route == TESTED and type(part) is type):
                self._reach(part, where, last, depth)

    def _is_field(self, thing: Any, name: str) -> bool:
        if issubclass(type(thing), ModuleType):
            return name in vars(thing) and (not is_library(thing) or foreign.bears(thing, name))
        if issubclass(type(thing), (type, *CONTAINERS)):
            return False
        about = self._attributes.about(type(thing))
        return about.reads_itself and not about.own and stored(thing, name) is not ABSENT

    def _visit(self, thing: Any, path: str, depth: int) -> None:
        kind, attributes = type(thing), self._attributes
        if thing is Params or kind is Params:
            attributes.mention("parameters")
        if kind is FunctionType:
            self._visit_function(thing, path)
        elif kind is MethodType:
            self._reach(thing.__func__, path)
            lent = package_of(thing.__func__) not in (None, "engine", "builtins")
            self._reach(thing.__self__, path, None, depth + lent)
        elif issubclass(kind, ModuleType):
            attributes.owners.append(Owner(thing, thing.__name__))
            self.borrowed += [Owner(thing, path)] * is_library(thing)
        elif issubclass(kind, type):
            if not issubclass(thing, Unwatched):
                self._visit_class(thing, path)
        elif issubclass(kind, Value):
            attributes.about(kind)
        elif not (issubclass(kind, Unwatched) or _is_built_in(thing)):
            self._visit_object(thing, path, depth)

    def _visit_class(self, kind: type, path: str) -> None:
        """Visit a class that the code holds, and so may call."""
        about = self._attributes.about(kind)
        self._attributes.about(type(kind))
        if about.package:
            self.borrowed.append(Owner(kind, path))
            self._attributes.add_class(kind)
        for base in about.own:
            for name in vars(base).keys() & CONSTRUCTORS:
                where = f"{base.__name__}.{name}"
                self._reach(self._watch.attribute(base, name, where), where)

    def _visit_object(self, thing: Any, path: str, depth: int) -> None:
        kind, attributes, watch = type(thing), self._attributes, self._watch
        about = attributes.about(kind)
        self._outside[id(kind)] = kind
        if about.package:
            self.borrowed.append(Owner(thing, path, depth))
        else:
            watch.kind(thing, path)
        if about.package == "engine" and (inner := stored(thing, "__wrapped__")) is not ABSENT:
            self._reach(inner, path)  # a compiled function
            return
        if not about.plain and foreign.holds_numbers(thing, path, watch):
            return
        if about.has_dict:
            self._outside[id(vars(thing))] = vars(thing)
        for base in about.own if depth else ():  # a library may call any of its methods
            attributes.add_class(base, whole=True)
        ours = about.package == "engine"
        if (about.has_dict or about.slots) and not (ours and issubclass(kind, CONTAINERS)):
            whole = about.reads_itself or bool(depth and about.own)
            if ours:
                for name, part in list(getattr(thing, "__dict__", {}).items()):
                    self._reach(part, f"{path}.{name}")
            elif not foreign.is_scenery(thing, depth):
                attributes.owners.append(Owner(thing, path, depth, whole))
        if not about.plain:
            self._visit_parts(thing, path, depth)

    def _visit_parts(self, thing: Any, path: str, depth: int) -> None:
        kind = type(thing)
        if issubclass(kind, CONTAINERS):
            if issubclass(kind, np.ndarray):
                self._outside[id(_memory(thing))] = _memory(thing)
            for key, entry in self._watch.contents(thing, path):
                key = key if type(key) in _ATOMS else ...
                way = id(thing), key if issubclass(kind, dict) else None
                self._reach(entry, f"{path}[{key!r}]", way, depth)
        elif issubclass(kind, (tuple, frozenset)):
            entries = (tuple if issubclass(kind, tuple) else frozenset).__iter__(thing)
            for index, entry in enumerate(entries):
                self._reach(entry, f"{path}[{index}]", None, depth)
        for part in foreign.parts(thing, path, self._watch):
            self._reach(part, path, None, depth)
        if kind in _GETTERS or thing is getattr or thing is vars:
            self._attributes.absorb(Reads(any_attribute=True))
        for name in CONSTRUCTORS if kind is classmethod else ():
            self._attributes.mention(name)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        if is_watched(function):
            return
        if is_library(function):
            self.borrowed.append(Owner(function, path))
            for part, where in foreign.wrapped(function, path):
                self._reach(part, where)
            return
        name, code, namespace = function.__name__, function.__code__, function.__globals__
        self._watch.attribute(function, "__code__", f"the code of {name}")
        found = reads(function)
        self.functions.append(function)
        self._outside[id(namespace)] = namespace
        self._attributes.absorb(found)
        self._attributes.owners.append(Owner(function, name))

        def follow(thing: Any, variable: str, way: Way | None) -> None:
            routes = found.variables.get(variable, ())
            self._follow(thing, [WHOLE] if found.any_variable else routes, variable, way)

        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._outside[id(cell)] = cell
            if variable != "__class__":
                follow(self._watch.cell(cell, variable), variable, (id(cell), None))
        for variable, default in self._defaults(function).items():
            follow(default, variable, None)
        names = set(found.globals)
        if found.any_variable:
            names |= {name for name in list(namespace) if not is_special(name)}
            self._watch.reading(namespace.__len__, "the set of global variables")
        for variable in sorted(names):
            if (thing := self._watch.item(namespace, variable, variable)) is not ABSENT:
                follow(thing, variable, (id(namespace), variable))
            elif (thing := vars(builtins).get(variable, ABSENT)) is not ABSENT:
                if callable(thing) and is_library(thing):
                    self.borrowed.append(Owner(thing, variable))
                else:
                    follow(self._watch.item(vars(builtins), variable, variable), variable, None)
        self._visit_imports(found.imports, namespace)

    def _defaults(self, function: FunctionType) -> dict[str, Any]:
        code, what = function.__code__, f"a default of {function.__name__}"
        defaults: dict[str, Any] = {}
        if function.__defaults__:
            last_first = reversed(self._watch.attribute(function, "__defaults__", what))
            names = reversed(code.co_varnames[: code.co_argcount])
            defaults.update(zip(names, last_first, strict=False))
        if function.__kwdefaults__:
            keywords = self._watch.attribute(function, "__kwdefaults__", what)
            defaults.update({name: self._watch.item(keywords, name, what) for name in keywords})
        return defaults

    def _visit_imports(self, names: Iterable[str], namespace: Mapping[str, Any]) -> None:
        modules = set()
        for name in names:
            with suppress(ImportError):
                name = namespace.get(name, name) if name == "__name__" else name
                name = resolve_name(name, namespace.get("__package__"))
                modules.add(name)
                while name in sys.modules and "." in name:  # a guess at a name leads no further
                    modules.add(name := name.rpartition(".")[0])
        self._watch.lacks(sys.modules, modules, "the set of imported modules")
        for name in sorted(modules & sys.modules.keys()):
            self._reach(self._watch.item(sys.modules, name, f"the module {name}"), name)


def _memory(array: Any) -> Any:
    """Return what an array is in the end a view of."""
    while True:
        base = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
        if base is None:
            return array
        array = base


def _is_built_in(thing: Any) -> bool:
    return isinstance(thing, Op) and BUILT_IN.get(thing.name) is thing
