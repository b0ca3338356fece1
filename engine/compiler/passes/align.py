"""Splits and orders families so that member i of one loop reads member i of another.

s[0:570] = d[0:570]**2;  r[0:190] = s[0::3] + s[1::3] + s[2::3]       before
r[0:190] = dx[0:190]**2 + dy[0:190]**2 + dz[0:190]**2                 after

Loops that line up like this can be fused. A backward pass, made in reverse, lines up again too.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from engine.compiler.passes.graph import LEAST_LOOP, Graph

MOST_PARTS = 8

Part = list[int]


def align(graph: Graph, families: list[Part]) -> list[Part]:
    """Return parts of `families` that cover them, still with inputs first."""
    if max(map(len, families), default=0) < LEAST_LOOP:
        return families
    return _follow_inputs(graph, _follow_users(graph, families))


def _columns(graph: Graph, members: Part) -> Iterator[tuple[int, ...]]:
    """Yield the inputs of a loop in which no two members share a node."""
    if len(members) >= LEAST_LOOP and graph.is_elementwise(members):
        for column in zip(*map(graph.inputs.__getitem__, members), strict=True):
            if graph.inputs[column[0]] and len(set(column)) == len(column):
                yield column


def _follow_users(graph: Graph, families: list[Part]) -> list[Part]:
    """Split a family that equal, smaller loops share out among themselves."""
    wishes: dict[int, dict[tuple[int, ...], None]] = {}
    result: list[Part] = []
    for members in reversed(families):
        parts = [members]
        columns = wishes.pop(graph.family[members[0]], None)
        if columns and graph.is_elementwise(members):
            size = min(map(len, columns))
            sets = {frozenset(column): column for column in columns if len(column) == size}
            covers = len(members) == size * len(sets) and set(chain(*sets)) == set(members)
            if covers and 1 < len(sets) <= MOST_PARTS:
                parts = [list(column) for column in sets.values()]
        for part in parts:
            for column in _columns(graph, part):
                wishes.setdefault(graph.family[column[0]], {})[column] = None
        result += reversed(parts)
    return result[::-1]


def _follow_inputs(graph: Graph, families: list[Part]) -> list[Part]:
    """Give a loop the parts and the order of an input that it reads in full."""
    part_of: dict[int, int] = {}
    result: list[Part] = []
    for members in families:
        parts = [members]
        for column in _columns(graph, members):
            sources = [result[k] for k in sorted({part_of.get(node, 0) for node in column})]
            user = dict(zip(column, members, strict=True))
            whole = sum(map(len, sources)) == len(column) and user.keys() == set(chain(*sources))
            if whole and (parts[0] is members or len(sources) > len(parts)):
                parts = [[user[node] for node in source] for source in sources]
        for part in parts:
            if len(part) >= LEAST_LOOP:
                part_of.update(dict.fromkeys(part, len(result)))
            result.append(part)
    return result
