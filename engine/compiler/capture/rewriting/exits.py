"""Turns `return`, `break` and `continue` into flags, so that every block runs to its end.

for x in xs:                for x in xs:  # until stop
    if x < 0: break             if x < 0: stop = skip = True
    total += x                  else: total += x
"""

from __future__ import annotations

import ast
import copy
from itertools import count
from typing import NamedTuple

from engine.compiler.capture.rewriting.names import blocks, contains

RESULT, RETURNED = "_gw_result", "_gw_returned"
_EXITS = (ast.Return, ast.Break, ast.Continue)


class _Flags(NamedTuple):
    stop: str  # the loop is over
    skip: str  # this pass is


def _set(at: ast.AST, value: ast.expr | bool | None, *names: str) -> ast.stmt:
    value = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.copy_location(ast.Assign([ast.Name(x, ast.Store()) for x in names], value), at)


def _negated(test: ast.expr | str) -> ast.expr:
    operand = ast.Name(test, ast.Load()) if isinstance(test, str) else copy.deepcopy(test)
    return ast.UnaryOp(ast.Not(), operand)


def _unless(flag: str, block: list[ast.stmt]) -> list[ast.stmt]:
    return [ast.copy_location(ast.If(_negated(flag), block, []), block[0])] if block else []


def _leaves(node: ast.AST, *kinds: type) -> bool:
    """Say whether a statement has an exit of these kinds that leads out of it."""
    if isinstance(node, (ast.For, ast.While)):
        returns = ast.Return in kinds and contains(node.body, ast.Return)
        return returns or any(_leaves(x, *kinds) for x in node.orelse)
    return isinstance(node, kinds) or any(_leaves(x, *kinds) for part in blocks(node) for x in part)


def _always_leaves(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, _EXITS)


def _test_of(pattern: ast.pattern, subject: ast.expr, written: ast.expr) -> ast.expr | None:
    if isinstance(pattern, ast.MatchValue):
        return ast.Compare(copy.deepcopy(subject), [ast.Eq()], [pattern.value])
    if isinstance(pattern, ast.MatchSingleton):
        return ast.Compare(copy.deepcopy(subject), [ast.Is()], [ast.Constant(pattern.value)])
    if isinstance(pattern, ast.MatchOr):
        tests = [test for part in pattern.patterns if (test := _test_of(part, subject, written))]
        return ast.BoolOp(ast.Or(), tests) if len(tests) == len(pattern.patterns) else None
    if isinstance(pattern, ast.MatchSequence) and isinstance(written, ast.Tuple):
        tests = [
            test
            for k, (part, item) in enumerate(zip(pattern.patterns, written.elts, strict=False))
            if not isinstance(item, ast.Starred)
            and (test := _test_of(part, ast.Subscript(subject, ast.Constant(k), ast.Load()), item))
        ]
        is_whole = len(tests) == len(pattern.patterns) == len(written.elts) > 1
        return ast.BoolOp(ast.And(), tests) if is_whole else None
    is_wildcard = isinstance(pattern, ast.MatchAs) and not pattern.name
    return ast.Constant(True) if is_wildcard else None


class _Lowering:
    def __init__(self) -> None:
        self.numbers = count()

    def block(self, block: list[ast.stmt], loops: list[_Flags]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for k, node in enumerate(block):
            rest = block[k + 1 :]
            if isinstance(node, ast.Assert):
                message = [node.msg] if node.msg else []
                error = ast.Call(ast.Name("AssertionError", ast.Load()), message, [])
                failure = ast.copy_location(ast.Raise(error), node)
                body: list[ast.stmt] = [failure if __debug__ else ast.Pass()]
                node = ast.copy_location(ast.If(_negated(node.test), body, []), node)
            if isinstance(node, ast.Match) and (ifs := self._as_ifs(node)):
                return out + self.block([*ifs, *rest], loops)
            if isinstance(node, _EXITS):
                return out + self._exit(node, loops)
            if isinstance(node, ast.If) and any(map(_always_leaves, (node.body, node.orelse))):
                (node.orelse if _always_leaves(node.body) else node.body).extend(rest)
                rest = []
            if isinstance(node, ast.While) and getattr(node.test, "value", 0) is True:
                breaks = any(_leaves(x, ast.Break) for x in node.body)
                rest = [] if _leaves(node, ast.Return) and not breaks else rest
            leaves = _leaves(node, *_EXITS)
            out += self._statement(node, loops)
            if leaves or not rest:
                return out + _unless(loops[-1].skip if loops else RETURNED, self.block(rest, loops))
        return out

    def _as_ifs(self, node: ast.Match) -> list[ast.stmt] | None:
        """Spell a `match` on plain values as a chain of `if`s."""
        subject = f"_gw_subject{next(self.numbers)}"
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            test = _test_of(case.pattern, ast.Name(subject, ast.Load()), node.subject)
            if test is None:
                return None
            test = ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test
            chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
        return [_set(node, node.subject, subject), *chain]

    def _exit(self, node: ast.stmt, loops: list[_Flags]) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            flags = [name for loop in loops for name in loop]
            return [_set(node, node.value, RESULT), _set(node, True, RETURNED, *flags)]
        return [_set(node, True, *loops[-1][isinstance(node, ast.Continue) :])]

    def _statement(self, node: ast.stmt, loops: list[_Flags]) -> list[ast.stmt]:
        if isinstance(node, (ast.For, ast.While)):
            return self._loop(node, loops)
        guarded = isinstance(node, ast.Try) and any(_leaves(x, *_EXITS) for x in node.body)
        for inner in blocks(node):
            inner[:] = self.block(inner, loops)
        if guarded and isinstance(node, ast.Try):
            node.orelse = _unless(loops[-1].skip if loops else RETURNED, node.orelse)
        return [node]

    def _loop(self, node: ast.For | ast.While, loops: list[_Flags]) -> list[ast.stmt]:
        number = next(self.numbers)
        flags, done = _Flags(f"_gw_stop{number}", f"_gw_skip{number}"), f"_gw_done{number}"
        breaks = any(_leaves(x, ast.Break, ast.Return) for x in node.body)
        skips = any(_leaves(x, *_EXITS) for x in node.body)
        orelse, node.orelse = self.block(node.orelse, loops), []
        node.body = [_set(node, False, flags.skip)] * skips + self.block(node.body, [*loops, flags])
        before = [_set(node, False, flags.stop)] * breaks
        node.stop = [flags.stop] * breaks  # type: ignore[union-attr]
        if isinstance(node, ast.While):
            again = _set(node.test, _negated(node.test), done)
            if breaks:  # as the loop has not stopped yet, the flag is false at the start of a pass
                node.body.insert(0, _set(node, False, flags.stop))
                test = ast.Name(flags.stop, ast.Load())
                again = ast.copy_location(ast.If(test, [_set(node, True, done)], [again]), node)
            before.append(_set(node.test, _negated(node.test), done))
            node.body.append(again)
            node.test, node.stop = _negated(done), [done]  # type: ignore[attr-defined]
        return [*before, node, *(_unless(flags.stop, orelse) if breaks else orelse)]


def lowered(body: list[ast.stmt]) -> list[ast.stmt]:
    """Return a function's body with one `return`. A loop's `stop` lists the flag that ends it."""
    last = ast.copy_location(ast.Return(None), body[-1])
    end = ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), body[-1])
    return [_set(body[0], False, RETURNED), *_Lowering().block([*body, last], []), end]
