"""What a piece of code can read: which variables, attributes and modules.

A code object lists every name that it uses. Its source, where that can be had, narrows this down:
it tells the attribute in `a.b` from a global `b`, and `d["k"]` from any use of `d`.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from engine.compiler.capture.rewriting.source import definition

Route = tuple[tuple[str, Any], ...]  # `a["k"].b` uses `a` by the route (("[", "k"), (".", "b"))
Uses = defaultdict[str, set[Route]]
WHOLE: Route = ()
TESTED: Route = (("isinstance", None),)

_BY_NAME = {"getattr", "hasattr", "setattr"}
_ANY_ATTRIBUTE = {
    "__dict__", "__getattribute__", "attrgetter", "methodcaller", "asdict", "astuple", "getmembers",
    "getattr_static", "__getstate__", "__match_args__", "dumps", "deepcopy", "format_map",
}  # fmt: skip
_EVALUATORS = {"eval", "exec"}
_ANY_VARIABLE = {"globals", "locals", *_EVALUATORS}
_CATCHERS = {"AttributeError", "Exception", "BaseException"}
_IMPORTERS = {"import_module", "__import__", "modules"}
_DERIVED = {"__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__", "__init__", "__repr__"}


@dataclass
class Reads:
    """The names that some code mentions, together with the code nested in it."""

    globals: set[str] = field(default_factory=set)
    variables: Uses = field(default_factory=lambda: defaultdict(set))  # of every scope
    attributes: Uses = field(default_factory=lambda: defaultdict(set))
    optional: set[str] = field(default_factory=set)  # attributes that it can do without
    imports: set[str] = field(default_factory=set)  # relative ones start with dots
    owners: set[str] = field(default_factory=set)  # variables whose attributes it uses
    prefixes: set[str] = field(default_factory=set)  # of attributes, as in f"layer{i}"
    lines: dict[str, int] = field(default_factory=dict)  # where each name first stands
    any_attribute: bool = False
    any_variable: bool = False
    catches: bool = False  # the error from an attribute that is missing


_known: WeakKeyDictionary[CodeType, dict[str, Reads]] = WeakKeyDictionary()


def reads(function: FunctionType) -> Reads:
    """Find what a function's own code can read."""
    code = function.__code__
    by_file = _known.setdefault(code, {})  # codes from two files may be equal
    if code.co_filename not in by_file:
        by_file[code.co_filename] = _reads(code, definition(function))
    return by_file[code.co_filename]


def _reads(code: CodeType, source: Any) -> Reads:
    parts = list(_nested(code))
    names = {name for part in parts for name in part.co_names}
    texts = {x for part in parts for x in part.co_consts if isinstance(x, str)}
    found = _from_source(source[0], parts, names) if source else _from_names(parts, names)
    found.any_variable = not _ANY_VARIABLE.isdisjoint(found.globals) or "__globals__" in names
    found.any_attribute |= not _ANY_ATTRIBUTE.isdisjoint(names)
    found.any_attribute |= not found.globals.isdisjoint({"vars", "dir", *_EVALUATORS})
    dotted = (k for k, routes in found.variables.items() for x in routes if x and x[0][0] == ".")
    found.owners = set(dotted if source and _BY_NAME.isdisjoint(names) else found.variables)
    found.catches |= not _CATCHERS.isdisjoint(names)
    if not _IMPORTERS.isdisjoint(names):
        found.imports |= {x for x in texts if x.replace(".", "_").isidentifier()}
        found.imports |= names & {"__name__"}
    if not names.isdisjoint({"__class__", "replace"}):
        _constructs(found)
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for x in code.co_consts:
        if isinstance(x, CodeType):
            yield from _nested(x)


def _given(code: CodeType) -> set[str]:
    return {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_freevars}


def _constructs(found: Reads) -> None:
    """Note that the code may make an instance of a class that it does not name."""
    for name in ("__new__", "__init__", "__post_init__"):
        found.attributes[name].add(WHOLE)


def _from_names(parts: list[CodeType], names: set[str]) -> Reads:
    """Take every name for a global, an attribute and a module."""
    code = parts[0]
    found = Reads(optional=set(names), any_attribute=not _BY_NAME.isdisjoint(names))
    found.globals = {name for part in parts for name in set(part.co_names) - _given(part)}
    if code.co_filename == "<string>" and code.co_name in _DERIVED and "other" in code.co_varnames:
        found.globals = set()  # a dataclass comparing its fields
    elif code.co_filename != "<string>" or code.co_name not in _DERIVED:
        found.imports = {dots + name for name in names for dots in ("", ".", "..")}
    for name in (*names, *code.co_varnames, *code.co_freevars):
        found.variables[name].add(WHOLE)
    tuples = [x for part in parts for x in part.co_consts if type(x) is tuple]
    matched = {x for row in tuples for x in row if type(x) is str}  # as in `case Point(x=0)`
    for name in (*names, *matched, "__eq__"):
        found.attributes[name].add(WHOLE)
    if "type" in names:
        _constructs(found)
    return found


def _from_source(node: Any, parts: list[CodeType], names: set[str]) -> Reads:
    reader = _Reader()
    reader.each(node.body if isinstance(node.body, list) else [node.body])
    found = reader.found
    unknown = names - {*found.variables, *found.attributes, *reader.others}
    for name in unknown:  # private names, which the compiler renames
        found.variables[name].add(WHOLE)
        found.attributes[name].add(WHOLE)
    for part in parts:
        own = {*part.co_varnames, *part.co_cellvars} - reader.targets | _given(part)
        found.globals |= found.variables.keys() & set(part.co_names) - own
    return found


class _Reader:
    """Collects the names in some statements, each with the route by which it is used."""

    def __init__(self) -> None:
        self.found = Reads()
        self.others: set[str] = set()  # names that are neither variables nor attributes
        self.targets: set[str] = set()  # of comprehensions
        self.hidden: frozenset[str] = frozenset()  # by the comprehensions around this point

    def visit(self, node: Any, route: Route = WHOLE) -> None:
        found = self.found
        match node:
            case ast.Name(name):
                if name not in self.hidden:
                    self.note(found.variables, name, node, route)
                found.any_attribute |= name in _BY_NAME
            case ast.Attribute(ast.Call(ast.Name("super")) as owner, "__init__" | "__new__"):
                self.others.add(node.attr)  # a class is searched together with its bases
                self.visit(owner)
            case ast.Attribute(ast.Call(ast.Name("type")) as owner, "__name__"):
                self.others.add(node.attr)  # which is no attribute of any other object
                self.visit(owner, TESTED)
            case ast.Attribute(owner, name, context):
                self.note(found.attributes, name, node, route)
                found.optional |= set() if isinstance(context, ast.Load) else {name}
                self.visit(owner, ((".", name), *route))
            case ast.Subscript(owner, ast.Constant(key)):
                self.visit(owner, (("[", key), *route))
            case ast.Call(ast.Attribute(owner, "get") as get, [ast.Constant(key), *rest], []):
                self.note(found.attributes, "get", get, WHOLE)
                self.visit(owner, (("[", key),))
                self.each(rest)
            case ast.Call(
                ast.Name(name) as function, [owner, ast.Constant(str(text)), *rest], []
            ) if name in _BY_NAME:
                self.note(found.variables, name, function, WHOLE)
                found.attributes[text].add(WHOLE)
                found.optional.add(text)
                self.each([owner, *rest])
            case ast.Call(
                ast.Name(name) as function,
                [owner, ast.JoinedStr([ast.Constant(str(text)), *_]) as built, *rest],
            ) if name in _BY_NAME:
                self.note(found.variables, name, function, WHOLE)
                found.prefixes.add(text)
                self.each([owner, built, *rest])
            case ast.Call(ast.Name("isinstance" | "issubclass") as function, [x, kinds], []):
                self.each([function, x])
                for kind in kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]:
                    self.visit(kind, TESTED)
            case ast.Call(ast.Name("type") as function, [x], []):
                self.each([function, x])
                if not route:
                    _constructs(found)
            case ast.Compare(left, operators, rights):
                sides, equal = [left, *rights], (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
                plain = any(isinstance(x, ast.Constant) for x in sides) and len(sides) == 2
                if not plain and any(isinstance(x, equal) for x in operators):
                    found.attributes["__eq__"].add(WHOLE)
                for side in sides:
                    self.visit(side, TESTED if _calls_type(side) else WHOLE)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                self.comprehension(node)
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                self.imports(node, aliases)
            case _:
                found.catches |= isinstance(node, ast.ExceptHandler) and node.type is None
                found.any_attribute |= isinstance(node, ast.MatchClass)
                self.others.add(getattr(node, "name", ""))
                self.each(ast.iter_child_nodes(node))

    def each(self, nodes: Any) -> None:
        for node in nodes:
            self.visit(node)

    def note(self, uses: Uses, name: str, node: ast.expr, route: Route) -> None:
        uses[name].add(route)
        self.found.lines.setdefault(name, node.lineno)

    def comprehension(self, node: Any) -> None:
        self.visit(node.generators[0].iter)
        targets = [x for loop in node.generators for x in ast.walk(loop.target)]
        bound = {x.id for x in targets if isinstance(x, ast.Name) and type(x.ctx) is ast.Store}
        before, self.hidden = self.hidden, self.hidden | bound
        self.targets |= bound
        self.each(ast.iter_child_nodes(node))
        self.hidden = before

    def imports(self, node: Any, aliases: list[ast.alias]) -> None:
        for alias in aliases:
            module = alias.name
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                self.found.attributes[alias.name].add(WHOLE)
                self.found.optional.add(alias.name)
            self.found.imports.add(module)
            self.others |= {module.lstrip("."), *module.split("."), alias.asname or ""}


def _calls_type(node: Any) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "type"
