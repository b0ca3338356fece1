"""Has loops add their results straight into the sums that want them.

for i: f[i] = force(i);  for a: total[a] = sum(f[i] for i in pairs[a])     before
total[:] = 0;  for i: total[first[i]] += force(i)                          after

With a row in each lane no two lanes meet in one sum, and the terms need never wait in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.compiler.passes.program import Map, Program, Reduce, Slots, Statement
from engine.compiler.passes.schedule import Group

MOST_SUMS = 2  # that one term may go into
LEAST_TERMS = 128  # fewer stay in the cache anyway
LEAST_BODY = 8  # statements. A shorter loop would wait for each sum before adding to it again.
UNWANTED = -1


@dataclass
class Scatters:
    """Sums that loops fill. For each term of a loop's statement: the slots that it is added to."""

    sums: dict[Statement, Statement] = field(default_factory=dict)  # and each one's first maker
    targets: dict[Statement, list[Slots]] = field(default_factory=dict)


def find_scatters(program: Program, passes: Sequence[Sequence[Group]]) -> Scatters:
    """Find the sums whose terms all come from long loops of the same pass and thread."""
    found = Scatters()
    for groups in passes:
        loops = [g for g in groups if isinstance(g[0], Map) and g[0].size > 1]
        order = {s: k for k, g in enumerate(loops) if len(g) >= LEAST_BODY for s in g}
        for total, *_ in groups:
            if not isinstance(total, Reduce) or total.peak or not total.varies:
                continue
            if not all(s in order and s.thread == total.thread for s in total.needs):
                continue
            targets = _targets(program, total)
            counts = [len(x) for x in targets.values()]
            adds = sum(x.size for x in targets.values())
            if max(counts) <= MOST_SUMS and max(LEAST_TERMS, 0.75 * adds) <= total.terms.size:
                found.sums[total] = min(total.needs, key=order.__getitem__)
                for maker, rows in targets.items():
                    found.targets.setdefault(maker, []).extend(rows)
    return found


def _targets(program: Program, total: Reduce) -> dict[Statement, Slots]:
    """Return each maker's targets: a row for its terms' first sums, one for their second..."""
    wanted_by, targets = np.repeat(total.slots, total.lengths), {}
    for maker, part in program.by_owner(total.terms):
        order = np.argsort(total.terms[part], kind="stable")
        terms = total.terms[part][order] - maker.start
        rank = np.minimum(np.arange(len(terms)) - np.searchsorted(terms, terms), MOST_SUMS)
        targets[maker] = np.full((rank.max() + 1, maker.size), UNWANTED)
        targets[maker][rank, terms] = wanted_by[part][order]
    return targets
