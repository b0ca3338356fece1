"""Runs a loop's first and last passes apart, where only they wrap round or meet a boundary.

for j in range(n):                  y[0] = x[n - 1]
    y[j] = x[(j - 1) % n]     ->    for j in range(n - 1): y[j + 1] = x[j]
"""

from __future__ import annotations

from dataclasses import replace

from engine import ops
from engine.compiler import tuning
from engine.compiler.ir import integers
from engine.compiler.ir.builder import COMPARISONS, Builder
from engine.compiler.ir.form import INT, Atom, Block, Index, Let, Literal, Loop, Program, walk
from engine.compiler.ir.rewriting import Rewriter, with_blocks


def split_edges(program: Program) -> Program:
    """The passes that simplify then find, from the narrower bounds, that nothing wraps."""
    return replace(program, body=_block(program.body))


def _block(block: Block) -> Block:
    builder = Builder()
    for it in block:
        if not isinstance(it, Loop) or (edges := _edges(it)) == (0, 0):
            builder.add(with_blocks(it, _block))
            continue
        count = it.count.high
        spans = [range(edges[0]), range(edges[0], count - edges[1]), range(count - edges[1], count)]
        for span in filter(None, spans[::-1] if it.backwards else spans):
            with builder.loop(len(span), backwards=it.backwards) as i:
                Rewriter({it.index: Index.of(i) + span.start}, builder=builder).extend(it.body)
    return builder.block


def _edges(loop: Loop) -> tuple[int, int]:
    """Count the passes at each end of an innermost loop in which some integer test differs."""
    count, first, last = loop.count.high, 0, 0
    if loop.running or not isinstance(loop.count, Literal) or count < tuning.SHORTEST_STRIP:
        return 0, 0
    body = list(walk(loop.body))
    if len(body) > tuning.SMALL_BODY or any(isinstance(it, Loop) for it in body):
        return 0, 0
    sums: dict[Atom, Index] = {loop.index: Index.of(loop.index)}
    for it in body:
        if not isinstance(it, Let) or not all(x in sums or _is_whole(x) for x in it.inputs):
            continue
        x, y = (sums.get(x) or Index.of(x) for x in (it.inputs[0], it.inputs[-1]))
        if it.op in (ops.ADD, ops.SUB):
            sums[it.out] = x + y if it.op is ops.ADD else x - y
        elif it.op in COMPARISONS or it.op is integers.REMAINDER:
            test = integers.QUOTIENT if it.op is integers.REMAINDER else it.op
            near = tuning.WIDEST_EDGE
            results = [
                test.forward(*(at.offset + at.stride(loop.index) * j for at in (x, y)))
                for j in (*range(near), count // 2, *range(count - near, count))
            ]
            differs = [k for k, result in enumerate(results) if result != results[near]]
            if 0 < len(differs) < near:
                first = max([first, *(k + 1 for k in differs if k < near)])
                last = max([last, *(len(results) - k for k in differs if k > near)])
    return first, last


def _is_whole(x: Atom) -> bool:
    return isinstance(x, Literal) and x.dtype == INT
