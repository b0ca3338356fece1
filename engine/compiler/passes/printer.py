"""Prints a scheduled Program, for `explain()` and for whoever works on the compiler."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from engine.compiler.passes.program import Across, Map, Product, Reduce, Take, varies
from engine.compiler.passes.schedule import Group, is_line


def describe(groups: Sequence[Group]) -> list[str]:
    """Return a line for each kernel, with neighbouring runs of scalar code as one."""
    lines = []
    for scalar, run in groupby(groups, key=is_line):
        if scalar:
            distinct = dict.fromkeys(s for group in run for s in group)  # some are computed twice
            names = Counter(s.op.name for s in distinct if isinstance(s, Map))
            counts = ", ".join(f"{count:,} {name}" for name, count in names.most_common())
            lines.append(f"straight-line code: {counts}")
        else:
            lines += map(_line, run)
    return lines


def _line(group: Group) -> str:
    first = group[0]
    if isinstance(first, Map):
        names = ", ".join(s.op.name for s in group if isinstance(s, Map))
        return f"loop of {first.size:,}: {names}"
    if isinstance(first, Product):
        (m, k), n = first.left.shape, first.right.shape[1]
        summed = ", summed over the rows" if varies(first.left) and not first.varies else ""
        return f"matrix product: {m}×{k} by {k}×{n}{summed}"
    if isinstance(first, Reduce):
        what = "maximum" if first.peak else "sum"
        return f"{what} of {first.terms.size:,} terms into {first.size:,}"
    if isinstance(first, Across):
        return f"sum of {first.size:,} over the rows"
    if isinstance(first, Take):
        return f"take {first.size:,} from a table of {first.table.shape[1]:,}"
    return f"add into a table of {first.size:,}"
