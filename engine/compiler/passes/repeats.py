"""Cuts straight-line code where it repeats itself, as the steps of a simulation do.

x1 = x0 + h*f(x0);  x2 = x1 + h*f(x1);  ...  x100 = x99 + h*f(x99)     before
100 calls of one kernel, each with its own addresses                   after

LLVM then compiles one step instead of a hundred, and the code stays in the processor's cache.
"""

from collections.abc import Iterator
from typing import Any

from engine.compiler.passes.program import Statement

LONGEST_LINE = 500  # LLVM's time grows faster than a block's length
SHORTEST_REPEAT = 250
LONGEST_PERIOD = 20_000
LEAST_REPEATS = 3
_PROBE = 24


class Repeat(list[Statement]):
    """Statements that have many twins. Their code must not depend on where their numbers are."""


def cut_line(line: list[Any]) -> Iterator[list[Statement]]:
    """Yield the pieces of a line of scalar statements, in order."""
    letters: dict[Any, str] = {}
    text = "".join([letters.setdefault(s.op, chr(len(letters))) for s in line])
    done = at = 0
    while at < len(text):
        period = _period(text, at)
        if not period:
            at += _PROBE
            continue
        yield from _pieces(line[done:at], list)
        unit = text[at : at + period * -(-SHORTEST_REPEAT // period)]
        while text.startswith(unit, at):
            yield from _pieces(line[at : at + len(unit)], Repeat)
            at += len(unit)
        done = at
    yield from _pieces(line[done:], list)


def _period(text: str, at: int) -> int:
    """Return the shortest stretch from `at` that comes several times in a row, or 0."""
    probe, found = text[at : at + _PROBE], at
    for _ in range(64):
        found = text.find(probe, found + 1, at + LONGEST_PERIOD)
        if found < 0:
            break
        more = (LEAST_REPEATS - 1) * max(found - at, 2 * SHORTEST_REPEAT)
        if text.startswith(text[at : at + more], found):
            return found - at
    return 0


def _pieces(line: list[Statement], kind: type[list[Statement]]) -> Iterator[list[Statement]]:
    for start in range(0, len(line), LONGEST_LINE):
        yield kind(line[start : start + LONGEST_LINE])
