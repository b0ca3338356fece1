"""Cuts a long program into kernels, and marks the loops that must look for Ctrl-C.

LLVM's time grows faster than a function's length, and a kernel that it has met costs nothing.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil, prod

from engine.compiler import tuning
from engine.compiler.cpu import costs
from engine.compiler.cpu.memory import assigned
from engine.compiler.cpu.regions import Fork, Lanes, Part, Range, Region, Turn
from engine.compiler.ir.form import Block, Branch, Buffer, Call, Literal, Loop, New, Statement, Var
from engine.compiler.ir.products import Nest


def watch(block: Block, lanes: Lanes | None = None) -> tuple[Block, float]:
    """Return the block with its long loops marked, and the most work that it leaves uncounted."""
    result: Block = []
    total = 0.0
    for s in block:
        most = costs.work(s)
        if isinstance(s, Loop):
            body, each = watch(s.body, lanes)
            s = replace(s, body=body) if isinstance(s, Range) else _as_range(s, body)
            width = lanes.width if lanes and s.side_by_side else 1
            most, cost = (each + 2) * max(s.count.high, 0) / width, int(min(each + 2, tuning.FUEL))
            # To count the most that it may do, where it mostly does less, would look too often.
            unsure = most > tuning.BRIEF and (s.running or not isinstance(s.count, Literal))
            apart = s.running or (lanes and s.count in lanes.varying)
            if most > tuning.UNWATCHED or (unsure and apart):
                s.burns, most = cost, 1
            elif unsure:
                s.prepays, most = ceil(cost / width), 1
        elif isinstance(s, Branch):
            (then, a), (otherwise, b) = (watch(side, lanes) for side in s.blocks())
            s, most = Branch(s.condition, then, otherwise), a + b
        elif isinstance(s, Region):
            body, most = watch(s.body, s if isinstance(s, Lanes) else lanes)
            s = replace(s, body=body)
        elif isinstance(s, Nest):
            most *= s.work / max(prod(costs.likely(count) for _, count in s.axes), 1)
        result.append(s)
        total += most
    return result, total


def _as_range(loop: Loop, body: Block) -> Range:
    return Range(loop.index, loop.count, body, loop.running, loop.backwards)


def cut(block: Block, top: bool = True) -> tuple[Block, int]:
    """Return the block, as Parts if it is long, and how many statements are left in its kernel."""
    sized = [_cut_within(s, top) for s in block]
    size = sum(n for _, n in sized)
    nests = sum(isinstance(s, (Region, Nest, Loop)) for s in block)
    if size <= tuning.LONGEST_KERNEL and nests <= tuning.MOST_NESTS:
        return [s for s, _ in sized], size
    if size <= tuning.LONGEST_KERNEL and not top:
        return [s for s, _ in sized], size
    parts: list[Part] = []
    room = -1
    for s, n in sized:
        alone = isinstance(s, (Fork, Nest)) or (top and isinstance(s, (Region, Loop)))
        # Starting a buffer takes no code, so it does not stop equal nests from being equal kernels.
        bare = bool(parts) and room == tuning.LONGEST_KERNEL
        if n > room or (alone and not bare):
            parts.append(Part([]))
            room = tuning.LONGEST_KERNEL
        parts[-1].body.append(s)
        room = -1 if alone else room - n
    return list(parts), 3


def _cut_within(s: Statement, top: bool) -> tuple[Statement, int]:
    if isinstance(s, Branch):
        (then, a), (otherwise, b) = (cut(side, top) for side in s.blocks())
        return Branch(s.condition, then, otherwise), a + b + 1
    if isinstance(s, (Loop, Region)):
        body, size = cut(s.body, top and not isinstance(s, Lanes))
        return replace(s, body=body), 5 if isinstance(s, Fork) else size + 5
    return s, 0 if isinstance(s, New) and s.fill is None else 5 if isinstance(s, Nest) else 1


def crossing(block: Block) -> set[Var | Buffer]:
    """Return what more than one kernel touches, and so must be in memory."""
    first: dict[object, Statement | None] = {}
    found: set[Var | Buffer] = set()

    def visit(block: Block, kernel: Statement | None) -> None:
        for s in block:
            for x in (*assigned(s), *s.uses(), *s.reads(), *s.writes()):
                if isinstance(x, (Var, Buffer)) and first.setdefault(x, kernel) is not kernel:
                    found.add(x)
            if isinstance(s, (Nest, Call, Fork)) or (isinstance(s, Turn) and not s.is_short):
                found.update(s.reads(), s.writes())
            if isinstance(s, Turn):
                found.add(s.buffer)
            if isinstance(s, Fork):
                first[s.piece] = first[s.pieces] = s
            for inner in s.blocks():
                visit(inner, s if isinstance(s, (Part, Fork)) else kernel)

    visit(block, None)
    return found
