"""Rewrites expressions as calls of hooks.

a[i] if x > 0 else f(x)
_gw.choose(_gw.see(x) > 0, lambda: _gw.item(a, i), lambda: _gw.callee(f)(x))
"""

from __future__ import annotations

import ast
from typing import Any

from engine.compiler.capture.rewriting.names import COMPREHENSIONS, assigned, contains, read

HOOKS = "_gw"
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.Lt: "lt",
    ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne", ast.In: "in",
    ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
}  # fmt: skip
# In a lambda these would mean something else, so an expression that has one stays as it is.
ROOTED: tuple[type, ...] = (ast.Yield, ast.YieldFrom, ast.Await)
_SEARCH = ["next", ast.GeneratorExp]  # of which nobody can ask a second item


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def hook(name: str, *arguments: Any) -> ast.Call:
    """Return a call of a hook. An argument that is no node becomes a constant."""
    nodes = [x if isinstance(x, ast.AST) else ast.Constant(x) for x in arguments]
    return ast.Call(ast.Attribute(load(HOOKS), name, ast.Load()), nodes, [])  # type: ignore[arg-type]


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def later(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(parameters(*names), body)


def _binds_late(node: ast.GeneratorExp | ast.ListComp) -> bool:
    """Say whether a lambda may read a comprehension's variable after that has moved on."""
    calls = [x for x in ast.walk(node) if isinstance(x, ast.Call)]
    sorts = [x for x in calls if getattr(x.func, "id", "") in ("min", "max", "sorted")]
    keys: list[ast.AST] = [k.value for x in sorts for k in x.keywords if k.arg == "key"]
    # As in grad(lambda x: ...)(y).
    keys += [part for x in calls if isinstance(x.func, ast.Call) for part in ast.walk(x.func)]
    late = [x for x in ast.walk(node) if isinstance(x, ast.Lambda) and x not in keys]
    return any(read(x) & assigned(clause.target for clause in node.generators) for x in late)


class Expressions(ast.NodeTransformer):
    """`owner` is the class that the code stands in, and `first` its function's first parameter."""

    def __init__(self, owner: str, first: str | None) -> None:
        self.owner, self.first = owner.lstrip("_"), first
        self.rooted = ROOTED

    def visit(self, node: ast.AST) -> Any:
        new = super().visit(node)
        return ast.copy_location(new, node) if isinstance(new, ast.expr) else new

    def mangled(self, name: str) -> str:
        is_private = self.owner and name.startswith("__") and not name.endswith("__")
        return f"_{self.owner}{name}" if is_private else name

    def raw(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression whose result may be None or not, and is only kept or tested."""
        new: ast.expr = self.visit(node)
        match new:
            case ast.Call(ast.Attribute(attr="see") as hooked) if not isinstance(
                node, ast.JoinedStr
            ):
                hooked.attr = "peek"
        return new

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrite an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and not contains([node], *self.rooted):
            return ast.copy_location(self._chain(node.op, list(map(self.test, node.values))), node)
        return ast.copy_location(hook("truth", self.raw(node)), node)

    def _chain(self, op: ast.AST, values: list[ast.expr]) -> ast.expr:
        first, *rest = values
        name = "both" if isinstance(op, ast.And) else "either"
        return hook(name, first, later(self._chain(op, rest))) if rest else first

    def visit_Name(self, node: ast.Name) -> ast.expr:
        node.id = self.mangled(node.id)
        is_read = isinstance(node.ctx, ast.Load) and not node.id.startswith(HOOKS)
        return hook("see", node) if is_read else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner, name = self.visit(node.value), self.mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return hook("see", hook("attribute", owner, name))
        return ast.Subscript(hook("Attributes", owner), ast.Constant(name), node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        match node:
            case ast.Subscript(ast.Attribute(array, "flat"), part, ast.Load()):
                return hook("flat_item", self.visit(array), self.visit(part))
        owner, key = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return hook("item", owner, key)
        return ast.Subscript(hook("Items", owner), key, node.ctx)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return hook("binary", OPERATORS[type(node.op)], *map(self.visit, (node.left, node.right)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return hook("negation", self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        name = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}[type(node.op)]
        return ast.copy_location(hook("unary", name, self.visit(node.operand)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if contains(node.values[1:], *self.rooted):
            return self.generic_visit(node)
        *tested, last = node.values
        rewrite = self.raw if isinstance(node.op, ast.Or) else self.visit
        return self._chain(node.op, [*map(rewrite, tested), self.visit(last)])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if contains([node.body, node.orelse], *self.rooted):
            return self.generic_visit(node)
        sides = later(self.raw(node.body)), later(self.raw(node.orelse))
        return hook("see", hook("choose", self.test(node.test), *sides))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 and contains(node.comparators, *self.rooted):
            return self.generic_visit(node)
        names = [OPERATORS[type(op)] for op in node.ops]
        is_none = names in (["eq"], ["ne"]) and ast.unparse(node.comparators[0]) == "None"
        rewrite = self.raw if is_none or names in (["is"], ["is not"]) else self.visit
        first, *rest = map(rewrite, [node.left, *node.comparators])
        if len(names) == 1:
            return hook("compare", names[0], first, rest[0])
        return hook("chain", first, tuple(names), *map(later, rest))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", "") == "super" and not node.args and self.first and self.owner:
            node.args = [load("__class__"), load(self.first)]
        is_search = [getattr(node.func, "id", ""), *map(type, node.args[:1])] == _SEARCH
        if getattr(getattr(node.func, "value", node.func), "id", "").startswith(HOOKS):
            node.args = list(map(self.raw, node.args))
            return node
        self.generic_visit(node)
        if is_search:
            node.func = ast.copy_location(hook("searching", node.func), node)
        node.func = ast.copy_location(hook("callee", node.func), node.func)
        return hook("see", node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if ast.NamedExpr in self.rooted:
            return self.generic_visit(node)
        variable = later(load(self.mangled(node.target.id)))
        return hook("see", hook("assign", variable, self.raw(node.value)))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        outer, self.rooted = self.rooted, (*ROOTED, ast.NamedExpr)  # `:=` binds its own variable
        self.generic_visit(node)
        self.rooted = outer
        return hook("fresh", node)

    def _display(self, node: ast.expr) -> ast.expr:
        self.generic_visit(node)
        is_made = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return hook("fresh", node) if is_made else node

    visit_Dict = visit_Set = visit_SetComp = visit_DictComp = _display

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = hook("shown", self.visit(part.value))
                if part.format_spec:
                    self.visit(part.format_spec)
        return hook("see", node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> ast.expr:
        clauses = node.generators
        if _binds_late(node) or contains([node], *self.rooted) or any(x.is_async for x in clauses):
            return self._display(node)
        nests = contains([node.elt], *COMPREHENSIONS)
        made = self.raw(node.elt) if isinstance(node.elt, ast.IfExp) else self.visit(node.elt)
        if len(clauses) == 1 and not clauses[0].ifs:
            made = hook("mapped", self.visit(clauses[0].iter), self._step(clauses[0], made), nests)
        else:
            made = hook("Yield", made)
            for clause in reversed(clauses):
                for test in reversed(clause.ifs):
                    made = hook("Filter", self.test(test), later(made))
                made = hook("clause", self.visit(clause.iter), self._step(clause, made))
        return hook("listed", made) if isinstance(node, ast.ListComp) else made

    visit_ListComp = visit_GeneratorExp

    def visit_List(self, node: ast.List) -> ast.expr:
        """Spell `[*xs, y]` as `list(xs) + [y]`, which need not take a long list apart."""
        stars = [k for k, part in enumerate(node.elts) if isinstance(part, ast.Starred)]
        if not stars or not isinstance(node.ctx, ast.Load):
            return self._display(node)
        made: ast.expr = hook("fresh", ast.List([], ast.Load()))
        for k, part in enumerate(node.elts):
            if isinstance(part, ast.Starred):
                more = hook("spread", self.visit(part.value))
            else:
                more = hook("fresh", ast.List([self.visit(part)], ast.Load()))
            made = hook("binary", "add", made, more) if k else more
        return made

    def _step(self, clause: ast.comprehension, body: ast.expr) -> ast.Lambda:
        target = self.visit(clause.target)
        if isinstance(target, ast.Name):
            return later(body, target.id)
        once = ast.comprehension(target, ast.Tuple([load("_gw_item")], ast.Load()), [], 0)
        only = ast.Subscript(ast.ListComp(body, [once]), ast.Constant(0), ast.Load())
        return later(only, "_gw_item")
