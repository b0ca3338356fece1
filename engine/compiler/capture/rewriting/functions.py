"""Compiles a rewritten tree into a function with the original's variables, file and lines."""

from __future__ import annotations

import ast
import pickle
import warnings
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from engine.compiler.capture.guards.effects import excused
from engine.compiler.capture.rewriting import source
from engine.compiler.capture.rewriting.expressions import HOOKS, parameters
from engine.compiler.capture.rewriting.names import children
from engine.compiler.capture.rewriting.statements import BLOCK, Statements, define

_codes: WeakKeyDictionary[CodeType, dict[str, CodeType | None]] = WeakKeyDictionary()


def _named(code: CodeType, name: str) -> CodeType:
    """Give the functions that hold a function's blocks that function's name, for tracebacks."""
    name = name if code.co_name.startswith(BLOCK) else code.co_name
    constants = tuple(_named(x, name) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(co_name=name, co_consts=constants)


def _locate(node: Any, start: tuple[int, int], end: tuple[int, int]) -> None:
    """Give each new node the place in the source of the node around it."""
    if "lineno" in node._attributes:
        if hasattr(node, "lineno"):
            start = node.lineno, node.col_offset
            end = max(start, (node.end_lineno or 0, node.end_col_offset or 0))
        is_hook = type(node) is ast.Attribute and getattr(node.value, "id", None) == HOOKS
        node.lineno, node.col_offset = start
        node.end_lineno, node.end_col_offset = start if is_hook else end  # or that line is blamed
    for child in children(node):
        _locate(child, start, end)


def _rewrite(function: FunctionType) -> CodeType | None:
    code = function.__code__
    if (found := source.definition(function)) is None:
        return None
    original, owner = pickle.loads(pickle.dumps(found))  # a deep copy, and the quickest
    given = original.args
    given.defaults, given.kw_defaults = [], [None] * len(given.kwonlyargs)
    for argument in ast.walk(given):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    body = original.body
    body = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
    node = ast.copy_location(define(BLOCK, given, body), original)
    first = [x.arg for x in (*given.posonlyargs, *given.args)]
    node = Statements(owner, first[0] if first else None).function(node)
    outer = define("outer", parameters(HOOKS, *code.co_freevars), [node])
    module = ast.Module([outer], [])
    _locate(outer, (1, 0), (1, 0))
    with warnings.catch_warnings(action="ignore"):
        made = compile(module, code.co_filename, "exec", source.LAZY_ANNOTATIONS, dont_inherit=True)
    for _ in range(2):
        made = next(x for x in made.co_consts if isinstance(x, CodeType))
    return _named(made, code.co_name)


def is_rewritten(function: FunctionType) -> bool:
    return HOOKS in function.__code__.co_freevars


def rewritten(function: FunctionType, hooks: object) -> FunctionType | None:
    """Return a copy of `function` that calls `hooks`, or None if its source is not to be had."""
    code = function.__code__
    known = _codes.setdefault(code, {})  # equal code may come from another file
    if known.get(code.co_filename) is None:
        known[code.co_filename] = excused(_rewrite, function)
    if (new := known[code.co_filename]) is None:
        return None
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells.get(name, CellType(hooks)) for name in new.co_freevars)
    made = FunctionType(
        new, function.__globals__, function.__name__, function.__defaults__, closure
    )
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made
