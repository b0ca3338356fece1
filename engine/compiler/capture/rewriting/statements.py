"""Rewrites a function's statements. Each block of a branch or a loop becomes a function.

if x > 0:           def then(): nonlocal y; y = x
    y = x           def otherwise(): pass
                    _gw.branch(x > 0, then, otherwise)
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from engine.compiler.capture.rewriting import exits, generators
from engine.compiler.capture.rewriting.expressions import (
    OPERATORS,
    ROOTED,
    Expressions,
    hook,
    later,
    load,
    parameters,
)
from engine.compiler.capture.rewriting.names import (
    COMPREHENSIONS,
    SCOPES,
    Liveness,
    assigned,
    blocks,
    contains,
    own_nodes,
)
from engine.compiler.capture.rewriting.source import parse

BLOCK = "_gw_block"
_SEES_ITS_FRAME = {"locals", "eval", "exec"}


def _store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def _made(name: str) -> ast.stmt:
    return ast.Expr(hook("fresh", load(name)))


def define(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """Return `def name(arguments): body`, with whatever other fields this Python has."""
    node = parse(f"def {name}(): pass").body[0]
    assert isinstance(node, ast.FunctionDef)
    node.args, node.body = arguments, body
    return node


def _declared(nodes: Sequence[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


class _BoolsByValue(ast.NodeTransformer):
    """`case True` asks for the very object, so a stand-in would fail it in silence."""

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        number = ast.MatchValue(ast.Constant(int(bool(node.value))))
        return node if node.value is None else ast.MatchClass(load("bool"), [number], [], [])


class Statements(Expressions):
    """Rewrites one function, and in turn those that it defines."""

    def function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        if generators.can_push(node):
            node.body = generators.both_ways(node)
        body, nodes = node.body, own_nodes(node.body)
        self.globals, self.outer = _declared(nodes, ast.Global), _declared(nodes, ast.Nonlocal)
        inner = own_nodes([x for x in nodes if isinstance(x, SCOPES)], stop=())
        shared = _declared(inner, ast.Nonlocal) | self.outer
        bound = {x.target.id for x in nodes if isinstance(x, ast.NamedExpr)}
        self.rooted = (*ROOTED, ast.NamedExpr) if bound & self.globals else ROOTED
        shared |= bound
        finals = [x for part in nodes if isinstance(part, ast.Try) for x in part.finalbody]
        self.has_flow = not (
            any(isinstance(x, (ast.Yield, ast.YieldFrom)) for x in nodes)
            or any(getattr(x, "id", "") in _SEES_ITS_FRAME for x in nodes)
            or contains(finals, ast.Return, ast.Break, ast.Continue)
        )
        if self.has_flow:
            body = exits.lowered(body)
            self.wanted = Liveness(body, self.outer).wanted
        own = sorted(map(self.mangled, assigned(body) - self.globals - self.outer))
        start: list[ast.stmt] = self._declarations(self.outer)
        if own:  # never run, but it makes them this function's own
            binding = ast.Assign(list(map(_store, own)), ast.Constant(None))
            start.append(ast.If(ast.Constant(False), [binding], []))
        start += [_made(node.args.kwarg.arg)] if node.args.kwarg else []
        if shared:
            given = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
            start.append(ast.Expr(hook("own", self._cells(shared & {*own, *given}))))
        node.body = [ast.copy_location(x, body[0]) for x in start] + self.block(body)
        return node

    def _declarations(self, variables: set[str]) -> list[ast.stmt]:
        pairs = ((ast.Global, self.globals), (ast.Nonlocal, variables - self.globals))
        return [kind(sorted(map(self.mangled, names))) for kind, names in pairs if names]

    def _cells(self, names: set[str]) -> ast.Lambda:
        return later(ast.Tuple([load(self.mangled(name)) for name in sorted(names)], ast.Load()))

    def block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for node in block:
            inner = [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]
            heads: Sequence[ast.AST] = inner if blocks(node) else [node]
            names = assigned(heads) if self.outer or self.globals else set()
            notes = [hook("assigning", self._cells(names & self.outer))] * bool(names & self.outer)
            notes += [
                hook("assigning", later(ast.Constant(None)), self.mangled(x))
                for x in names & self.globals
            ]
            new = self.visit(node)
            parts = [*map(ast.Expr, notes), *(new if isinstance(new, list) else [new])]
            out += [ast.copy_location(part, node) for part in parts]
        return out or [ast.Pass()]

    def _enclosed(self, name: str, block: list[ast.stmt], *given: str) -> ast.FunctionDef:
        declarations = self._declarations(assigned(block))
        return define(BLOCK + name, parameters(*given), declarations + self.block(block))

    def _dead(self, node: ast.stmt) -> tuple[str, ...]:
        return tuple(sorted(map(self.mangled, assigned([node]) - self.wanted[node])))

    def _plain(self, node: ast.AST) -> Any:
        """Rewrite a statement's parts, and leave it as it is."""
        for name, field in ast.iter_fields(node):
            if isinstance(field, list) and field and isinstance(field[0], ast.stmt):
                setattr(node, name, self.block(field))
            elif isinstance(field, list):
                setattr(node, name, [self.visit(x) if isinstance(x, ast.AST) else x for x in field])
            elif isinstance(field, ast.AST) and not isinstance(field, ast.pattern):
                setattr(node, name, self.visit(field))
        return node

    visit_With = visit_Match = visit_TryStar = _plain

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = hook("Managed", node.context_expr)
        return node

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.pattern = _BoolsByValue().visit(node.pattern)
        return self._plain(node)

    def visit_If(self, node: ast.If) -> Any:
        if not self.has_flow:
            return self._plain(node)
        dead, test = self._dead(node), self.test(node.test)
        sides = [self._enclosed("_then", node.body), self._enclosed("_else", node.orelse)]
        return [*sides, ast.Expr(hook("branch", test, *(load(x.name) for x in sides), dead))]

    def visit_For(self, node: ast.For | ast.While) -> Any:
        if not self.has_flow:
            if isinstance(node, ast.For):
                node.iter = ast.Call(load("iter"), [node.iter], [])
            return self._plain(node)
        dead, stop = self._dead(node), "".join(node.stop)  # type: ignore[union-attr]
        nests, body = contains(node.body, ast.For, ast.While, *COMPREHENSIONS), node.body
        items = hook("FOREVER").func
        if isinstance(node, ast.For):
            items = self.visit(node.iter)
            body = [ast.copy_location(ast.Assign([node.target], load("_gw_item")), node), *body]
        function = self._enclosed("_pass", body, "_gw_item")
        return [function, ast.Expr(hook("loop", items, load(function.name), dead, stop, nests))]

    visit_While = visit_For

    def visit_Try(self, node: ast.Try) -> ast.Try:
        kinds = [
            self.visit(copy.deepcopy(x.type)) if x.type else load("BaseException")
            for x in node.handlers
        ]
        self._plain(node)
        caught = ast.withitem(hook("catching", later(ast.Tuple(kinds, ast.Load()))))
        node.body = [ast.copy_location(ast.With([caught], node.body), node)]
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        self._plain(node)
        node.body.insert(0, ast.copy_location(ast.Expr(hook("handling")), node))
        return node

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        rests = [x.value for x in own_nodes(node.targets) if isinstance(x, ast.Starred)]
        is_kept = all(isinstance(target, ast.Name) for target in node.targets)
        is_passed_on = is_kept and isinstance(node.value, (ast.Call, ast.IfExp))
        node.value = self.raw(node.value) if is_passed_on else self.visit(node.value)
        node.targets = list(map(self.visit, node.targets))
        return [node, *(_made(x.id) for x in rests if isinstance(x, ast.Name))]

    def visit_Return(self, node: ast.Return) -> ast.Return:
        self.generic_visit(node)
        return ast.Return(hook("returned", node.value)) if self.has_flow else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, steps = node.target, []
        for field in ("value", "slice") if not isinstance(target, ast.Name) else ():
            if hasattr(target, field):  # which is evaluated once
                part = self.visit(getattr(target, field))
                steps.append(ast.Assign([_store(f"_gw_{field}")], part))
                setattr(target, field, load(f"_gw_{field}"))
        old = copy.deepcopy(target)
        old.ctx = ast.Load()
        name = "i" + OPERATORS[type(node.op)]
        new = hook("binary", name, self.visit(old), self.visit(node.value))
        return [*steps, ast.Assign([self.visit(target)], new)]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        node.decorator_list = [hook("callee", self.visit(x)) for x in node.decorator_list]
        node.args.defaults = list(map(self.visit, node.args.defaults))
        given = [*node.args.posonlyargs, *node.args.args]
        function = Statements(self.owner, given[0].arg if given else None).function(node)
        return [function, _made(node.name)]

    def _unchanged(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_arg = visit_TypeAlias = _unchanged

    def visit_Global(self, node: ast.AST) -> ast.Pass:
        return ast.Pass()

    visit_Nonlocal = visit_Global
