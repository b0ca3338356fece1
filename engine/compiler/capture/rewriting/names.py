"""Which variables a block sets, and which are still wanted after each branch and loop."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DRAINS = {
    "sum", "min", "max", "any", "all", "next", "list", "tuple", "set", "dict", "sorted", "fsum",
    "prod", "mean", "fmean", "reduce", "extend", "fromiter",
}  # fmt: skip
_NAMING = {*SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping}


def children(node: ast.AST) -> list[ast.AST]:
    """List what a node is made of. `ast.iter_child_nodes` would double the time of rewriting."""
    found: list[ast.AST] = []
    if type(node) is not ast.Name:
        for part in vars(node).values():
            if type(part) is list:
                found += [x for x in part if isinstance(x, ast.AST)]
            elif isinstance(part, ast.AST) and part._fields:
                found.append(part)
    return found


def own_nodes(nodes: Iterable[ast.AST], stop: tuple[type, ...] = SCOPES) -> list[ast.AST]:
    """List some nodes and all below them, without entering a function or a class."""
    found = list(nodes)
    for node in found:
        if type(node) not in stop:
            found += children(node)
    return found


def contains(nodes: Iterable[ast.AST], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in own_nodes(nodes))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the variables that some statements bind or delete."""
    found, all_nodes = set(), own_nodes(nodes)
    inner = {
        id(x) for n in all_nodes if isinstance(n, ast.comprehension) for x in ast.walk(n.target)
    }
    for node in all_nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in inner:
                found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif type(node) in _NAMING:
            found.add(getattr(node, "name", None) or getattr(node, "rest", None) or "")
    return found - {""}


def read(node: ast.AST) -> set[str]:
    """Return the variables that a node reads, at once or in a function that it defines."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names = set().union(*map(read, children(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    elif isinstance(node, COMPREHENSIONS):
        targets = assigned(clause.target for clause in node.generators)
        names = (names - targets) | read(node.generators[0].iter)
    elif isinstance(node, (ast.Lambda, ast.FunctionDef)):
        given = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        names = (names - given) | read(node.args)
    elif isinstance(node, ast.Nonlocal):
        names |= set(node.names)
    return names


def captured(body: Sequence[ast.stmt]) -> set[str]:
    """Return the variables that may be read at any later time, by a function or a generator."""
    nodes = own_nodes(body)
    calls = [x for x in nodes if isinstance(x, ast.Call)]
    drains = [x for x in calls if getattr(x.func, "id", getattr(x.func, "attr", "")) in _DRAINS]
    passed = {id(x) for call in drains for x in call.args}
    late = [
        n
        for n in nodes
        if isinstance(n, SCOPES) or (isinstance(n, ast.GeneratorExp) and id(n) not in passed)
    ]
    return set().union(*map(read, late))


class Liveness:
    """`wanted[node]` holds the variables that must come through an `if` or a loop."""

    def __init__(self, body: Sequence[ast.stmt], always: set[str]) -> None:
        self.wanted: dict[ast.AST, set[str]] = {}
        self._reads: dict[ast.AST, set[str]] = {}
        self._before(body, set(), always | captured(body))

    def _read(self, node: ast.AST) -> set[str]:
        if node not in self._reads:
            self._reads[node] = read(node)
        return self._reads[node]

    def _before(self, block: Sequence[ast.stmt], live: set[str], always: set[str]) -> set[str]:
        """Return what is wanted before a block, given what is after it."""
        for node in reversed(block):
            if isinstance(node, ast.If):
                self.wanted[node] = live | always
                sides = (self._before(side, live, always) for side in (node.body, node.orelse))
                live = self._read(node.test).union(*sides)
            elif isinstance(node, (ast.For, ast.While)):
                head = node.iter if isinstance(node, ast.For) else node.test
                target = [node.target] if isinstance(node, ast.For) else []
                live = live | (self._before(node.body, set(), always) - assigned(target))
                live = live.union(getattr(node, "stop", ()), *map(self._read, target))
                self.wanted[node] = live | always
                self._before(node.body, live, always)
                live = live | self._read(head)
            elif isinstance(node, (ast.Assign, ast.AugAssign, ast.FunctionDef)):
                targets = [node] if type(node) is ast.FunctionDef else getattr(node, "targets", [])
                live = (live - assigned(targets)) | self._read(node)
            else:  # an error may leave `try` or `with` at any point
                live = live | self._read(node)
                for inner in blocks(node):
                    self._before(inner, live, always | live if type(node) is ast.Try else always)
        return live


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """List the blocks of a statement, unless it starts a scope."""
    if isinstance(node, SCOPES):
        return []
    parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    fields = ("body", "orelse", "finalbody")
    return [block for part in parts for name in fields if (block := getattr(part, name, None))]
