"""Finds the syntax tree of a function, if its source still compiles to the code that is running."""

from __future__ import annotations
import __future__

import ast
import inspect
import linecache
import os
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from engine.forking import lasting_lock

Definition = ast.FunctionDef | ast.Lambda
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_STARTED = time.time()
_parsing = lasting_lock()
_adopted: list[str] = []  # texts that came with pickled functions, which lose their file names


def portable(functions: Iterable[FunctionType]) -> list[str]:
    """Return the sources that another process could not find: those of scripts and cells."""
    ours = [f for f in functions if f.__module__ == "__main__" or "<locals>" in f.__qualname__]
    return sorted({found[2] for f in ours if (found := _search(f))})


def adopt(sources: Iterable[str]) -> None:
    """Take in what `portable` returned in another process."""
    _adopted.extend(text for text in sources if text not in _adopted)


def _texts(function: FunctionType) -> Iterator[str]:
    name = function.__code__.co_filename
    if lines := linecache.getlines(name, function.__globals__):
        yield "".join(lines)
    with suppress(OSError, TypeError):  # this looks at the file afresh, and at a prompt's history
        if not name.startswith("<") or (not lines and name not in ("<stdin>",)):
            yield "".join(inspect.findsource(function.__code__)[0])
    yield "".join(linecache.getlines(str(function.__globals__.get("__file__"))))
    yield from _adopted


@lru_cache(maxsize=64)
def _parsed(text: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return parse(text)
    return None


def parse(text: str) -> ast.Module:
    """Parse in one thread at a time: in Python 3.11, two at once may raise SystemError."""
    with _parsing:
        return ast.parse(text)


@lru_cache(maxsize=64)
def _compiled(text: str, statement: int | None, flags: int) -> list[CodeType]:
    """List all the code in a text, or in one statement of it, as a notebook compiles that alone."""
    tree = _parsed(text)
    assert tree is not None
    part = tree if statement is None else ast.Module([tree.body[statement]], [])
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        codes = [compile(part, "", "exec", flags, dont_inherit=True)]
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, CodeType)]
        return codes
    return []


def _essence(code: CodeType) -> tuple[object, ...]:
    constants = [_essence(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, names, constants, list(map(type, constants)), code.co_firstlineno


def _is_instrumented(code: CodeType) -> bool:
    """Say whether a tool such as pytest has changed the code, from a file that is as it was."""
    inner = [x for x in code.co_consts if isinstance(x, CodeType)]
    if any(name[0] == "@" for name in code.co_names) or any(map(_is_instrumented, inner)):
        with suppress(OSError):
            return os.path.getmtime(code.co_filename) < _STARTED
    return False


def _candidates(node: ast.AST, code: CodeType, owner: str) -> Iterator[tuple[Definition, str]]:
    """Yield the definitions that start on the code's first line, each with the class around it."""
    for child in ast.iter_child_nodes(node):
        line, heads = code.co_firstlineno, (child, *getattr(child, "decorator_list", ()))
        first = min(getattr(head, "lineno", 0) for head in heads)
        if not first <= line <= (getattr(child, "end_lineno", None) or line):
            continue
        name = getattr(child, "name", "<lambda>")
        if isinstance(child, Definition) and (first, name) == (line, code.co_name):
            yield child, owner
        yield from _candidates(child, code, name if isinstance(child, ast.ClassDef) else owner)


def _covers(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and (c or d)]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def definition(function: FunctionType) -> tuple[Definition, str] | None:
    """Return a function's tree, which is shared, and the name of the class that it stands in."""
    return found[:2] if (found := _search(function)) else None


def _search(function: FunctionType) -> tuple[Definition, str, str] | None:
    code = function.__code__
    flags = code.co_flags & LAZY_ANNOTATIONS
    for text in _texts(function):
        if (tree := _parsed(text)) is None:
            continue
        found = list(_candidates(tree, code, ""))
        found = [pair for pair in found if len(found) == 1 or _covers(pair[0], code)]
        if not found:
            continue
        line = code.co_firstlineno
        statement = next(k for k, node in enumerate(tree.body) if (node.end_lineno or 0) >= line)
        for part in (None, statement):
            twins = (x for x in _compiled(text, part, flags) if x.co_firstlineno == line)
            if any(_essence(twin) == _essence(code) for twin in twins) or _is_instrumented(code):
                return *found[-1], text
    return None
