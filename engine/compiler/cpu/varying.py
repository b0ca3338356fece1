"""Finds what differs between the passes of a loop, were they to run side by side in lanes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from engine.compiler.cpu.regions import Turn
from engine.compiler.ir.builder import as_sum
from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Check,
    Index,
    Let,
    Literal,
    Load,
    Loop,
    New,
    Statement,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.passes.names import reached


def flat(buffer: Buffer, index: Sequence[Index]) -> Index:
    """Return a position counted in elements from the buffer's start."""
    position = index[0] if index else Index()
    for length, axis in zip(buffer.shape[1:], index[1:], strict=True):
        position = position * length + axis
    return position


def inside(buffer: Buffer, index: tuple[Index, ...]) -> bool:
    """Say whether a place is in its buffer whatever the Vars hold."""
    return all(at.low >= 0 and at.high < n for at, n in zip(index, buffer.shape, strict=True))


def step_of(position: Index, varying: Set[object], steps: Mapping[Var, int]) -> int | None:
    """Return how far a position moves from one lane to the next, if it moves evenly."""
    if any(var in varying and var not in steps for var, _ in position.terms):
        return None
    return sum(stride * steps.get(var, 0) for var, stride in position.terms)


def varying_in(loop: Loop) -> set[Var | Buffer]:
    """Return the Vars and the private buffers that depend on the index.

    A buffer does if what is stored does, or where, or whether. The index of an inner loop never
    does: the lanes go through it together, and one that has no such pass sits it out.
    """
    follows: dict[object, list[object]] = defaultdict(list)
    depth: dict[Buffer, int] = {}

    def visit(block: Block, regions: list[Statement]) -> None:
        cause: object
        for s in block:
            if isinstance(s, New):
                depth[s.buffer] = len(regions)
            elif isinstance(s, Store):
                if s.buffer in depth:
                    for cause in (*s.uses(), *regions[depth[s.buffer] :]):
                        follows[cause].append(s.buffer)
            elif isinstance(s, Turn):
                follows[loop.index].append(s.copy)
            elif isinstance(s, Check):
                if s.out:
                    follows[s.shown[0]].append(s.out)
            else:
                for cause in (*s.uses(), *s.reads()):
                    if not isinstance(cause, Literal):
                        follows[cause].append(s.out if isinstance(s, (Let, Load)) else s)
                for inner in s.blocks():
                    visit(inner, [*regions, s])

    visit(loop.body, [])
    found: set[object] = reached([loop.index], follows.__getitem__)
    return {thing for thing in found if isinstance(thing, (Var, Buffer))}


def steps_in(loop: Loop, varying: Set[Var | Buffer]) -> dict[Var, int]:
    """Return the integers that are a multiple of the index, plus something the lanes share."""
    steps = {loop.index: 1}
    for s in walk(loop.body):
        if isinstance(s, Check) and s.out and s.shown[0] in steps:
            steps[s.out] = steps[s.shown[0]]  # type: ignore[index]
        elif isinstance(s, Let) and s.out.dtype == INT and s.out in varying:
            total = as_sum(s.op, s.inputs, {})
            if total and (step := step_of(total, varying, steps)) and abs(step) < 2**31:
                steps[s.out] = step
    return steps
