"""Gives a generator function a second body, which hands each item to the loop that wants it.

def halves(x):          def push(emit, x):
    while True:             while True:
        x /= 2                  x /= 2
        yield x                 if emit(x): return

The loops and branches of that one compile as any function's do.
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from engine.compiler.capture.rewriting.names import blocks, contains, own_nodes
from engine.compiler.capture.rewriting.source import parse

_YIELDS = (ast.Yield, ast.YieldFrom)
_PULL = "_gw_block_pull"


def can_push(function: ast.FunctionDef) -> bool:
    """Say whether it yields, only as statements, and in no `try` or `with`."""
    nodes = own_nodes(function.body)
    found = {x for x in nodes if isinstance(x, _YIELDS)}
    if not found or function.name == _PULL:
        return False
    alone = {x.value for x in nodes if isinstance(x, ast.Expr)}
    guards = [x for x in nodes if isinstance(x, (ast.Try, ast.TryStar, ast.With))]
    return found <= alone and not contains(guards, *_YIELDS)


def _parsed(text: str, at: ast.AST) -> list[Any]:
    block = parse(text).body
    for node in own_nodes(block, stop=()):
        ast.copy_location(node, at)
    return block


def _emit(block: list[ast.stmt]) -> None:
    for k, node in enumerate(block):
        if isinstance(node, ast.Expr) and isinstance(node.value, _YIELDS):
            (loop,) = _parsed("for _gw_each in _:\n if _gw_emit(_gw_each): return", node)
            (test,), given = loop.body, node.value.value or ast.Constant(None)
            if isinstance(node.value, ast.Yield):
                block[k], test.test.args = test, [given]
            else:
                block[k], loop.iter = loop, given
        else:
            for inner in blocks(node):
                _emit(inner)


def both_ways(function: ast.FunctionDef) -> list[ast.stmt]:
    """Return a body that makes the generator from two functions: one yields and one pushes."""
    given = function.args
    arguments = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    names = "".join(f"{x.arg}, " for x in arguments if x)
    pull, push, result = _parsed(
        f"def {_PULL}({names}): pass\n"
        f"def _gw_block_push({names}_gw_emit): pass\n"
        f"return _gw.generated({_PULL}, _gw_block_push, {names})",
        function.body[0],
    )
    pull.body, push.body = function.body, copy.deepcopy(function.body)
    _emit(push.body)
    return [pull, push, result]
