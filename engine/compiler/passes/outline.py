"""Decides what becomes a matrix product, what a loop, and what stays a single node."""

from __future__ import annotations

from engine import ops
from engine.compiler.passes.align import align
from engine.compiler.passes.graph import LEAST_LOOP, REDUCTIONS
from engine.compiler.passes.pool import pool
from engine.compiler.passes.products import Block, find_products
from engine.compiler.passes.simplify import Simplified

NEAR_LOOP = 6  # a small family is a loop too if a large one feeds it within this many steps

Item = Block | list[int] | int


def outline(traced: Simplified, batched: bool) -> list[Item]:
    """List the work for one call or, if `batched`, for a batch of rows, with inputs first."""
    graph = traced.graph
    work: list[Item] = []
    nearness = [0] * len(graph.kinds)
    for members in align(graph, pool(graph, graph.live_families(traced.outputs))):
        op, family = graph.op[members[0]], graph.family[members[0]]
        size = len(members)
        if op in REDUCTIONS:
            size = sum(len(graph.inputs[node]) for node in members) // (1 + (op is ops.DOT))
        if size >= LEAST_LOOP:
            nearness[family] = NEAR_LOOP
        elif size > 1:
            sources = graph.families(graph.inputs[members[0]])
            nearness[family] = max(nearness[source] for source in sources) - 1
        if op is ops.DOT:
            blocks, members = find_products(graph, members, batched)
            work += blocks
        if members and (nearness[family] > 0 or op is ops.TAKE):
            work.append(members)
        else:
            work += members
    return work
