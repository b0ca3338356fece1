"""Finds the matrix products in a family of dot products.

dot(u, x)  dot(v, x)  dot(u, y)  dot(v, y)     before
[x, y] @ [u, v]ᵀ                               after
"""

from dataclasses import dataclass

import numpy as np

from engine.compiler.passes.graph import Graph, Kind
from engine.compiler.passes.program import Slots

Vector = tuple[int, ...]


@dataclass(eq=False)
class Block:
    """Graph nodes with `out = left @ right`. The right factor is the one that changes less."""

    left: Slots
    right: Slots
    out: Slots


def find_products(graph: Graph, dots: list[int], batched: bool) -> tuple[list[Block], list[int]]:
    """Split dots into matrix products and those that are better left as they are."""
    first = graph.inputs[dots[0]]
    kinds = graph.kind(first[0]), graph.kind(first[-1])
    if batched and kinds[0] is Kind.ROW:
        return [], dots

    numbers: dict[Vector, int] = {}
    partners: dict[int, dict[int, int]] = {}
    for dot in dots:
        inputs = graph.inputs[dot]
        half = len(inputs) // 2
        column, row = (numbers.setdefault(v, len(numbers)) for v in (inputs[:half], inputs[half:]))
        partners.setdefault(column, {})[row] = dot
    blocks: dict[Vector, list[int]] = {}
    for column, rows in partners.items():
        blocks.setdefault(tuple(sorted(rows)), []).append(column)

    vectors = list(numbers)
    # Each product is a call of its own, which a crowd of small ones would not repay.
    least_work = 256 if kinds[0] is kinds[1] or len(blocks) > 8 else 8
    weighs = kinds[0] is not Kind.CONSTANT or graph.op[first[-1]] is None  # or else is a long sum
    least_dots = 1 if batched and kinds[1] is Kind.ROW and weighs else 2
    found, rest = [], []
    for shared, columns in blocks.items():
        out = [[partners[column][row] for column in columns] for row in shared]
        count = len(shared) * len(columns)
        if count >= least_dots and count * len(vectors[columns[0]]) >= least_work:
            left = np.array([vectors[row] for row in shared])
            right = np.array([vectors[column] for column in columns]).T
            found.append(Block(left, right, np.array(out)))
        else:
            rest += [dot for line in out for dot in line]
    return found, sorted(rest)
