"""Pools small families that apply one op at one depth, as near the edges of a grid.

a = u0 - u1;  b = v0 - u2;  c = 7 - v1;  ...     before: each from other families, so each alone
[a, b, c, ...] = [u0, v0, 7, ...] - [u1, u2, v1, ...]     after

The loop has to gather its inputs, and it saves compiling every member on its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from engine import ops
from engine.compiler.passes.graph import LEAST_LOOP, Graph

LARGE_POOL = 48


def pool(graph: Graph, families: list[list[int]]) -> list[list[int]]:
    """Return `families` with some of them joined, still with inputs first."""
    depths = Counter([graph.depths[graph.family[x]] for members in families for x in members])
    if max(depths.values(), default=0) < LARGE_POOL:
        return families
    alike: dict[Hashable, list[int]] = {}
    for members in families:
        op, inputs = graph.op[members[0]], graph.inputs[members[0]]
        if len(members) < LEAST_LOOP and op is not ops.TAKE:
            family = graph.family[members[0]]
            kinds = graph.kinds[family], graph.kind(inputs[0]), graph.kind(inputs[-1])
            key = (
                id(op),
                graph.depths[family],
                inputs[1] if op is ops.POWER else 0,
                *map(int, kinds),
            )
            alike.setdefault(key, []).extend(members)
    sizes = list(map(len, alike.values()))
    if 2 * sum(size for size in sizes if size >= LARGE_POOL) <= sum(sizes):
        return families  # a few loops amid straight-line code would only break it up

    pools = [sorted(members) for members in alike.values() if len(members) >= LEAST_LOOP]
    pooled = {graph.family[node] for members in pools for node in members}
    loops = pools + [members for members in families if graph.family[members[0]] not in pooled]
    loops.sort(key=lambda members: graph.depths[graph.family[members[0]]])
    # Keep the order of the trace where possible: it holds few numbers in registers at a time.
    turn: dict[int, int] = {}
    for members in loops:
        own = graph.families(members)
        sources = graph.families([x for node in members for x in graph.inputs[node]])
        turn.update(dict.fromkeys(own, max(*own, *(turn.get(family, 0) for family in sources))))
    return sorted(loops, key=lambda members: turn[graph.family[members[0]]])
