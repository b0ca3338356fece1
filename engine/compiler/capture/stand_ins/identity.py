"""Which thing a stand-in is, where a list has handed it out: for `is`, `id`, labels and types."""

from __future__ import annotations

from typing import Any, NamedTuple

from engine.compiler.capture.stand_ins.memory import integer
from engine.compiler.capture.stand_ins.shelves import At, Shelf
from engine.compiler.capture.tape.kinds import DATA, Causes
from engine.compiler.capture.tape.tape import current


class Origin(NamedTuple):
    """Where on which Shelf a stand-in lay. It is kept, so that no other thing gets its id."""

    thing: Any
    shelf: Shelf
    at: At
    causes: Causes  # of the position


def origin_of(x: Any) -> Origin | None:
    return current().origins.get(id(x))


def need_the_very(x: Any) -> None:
    """Trace again with the real thing, if `x` stands for any of several."""
    if (origin := origin_of(x)) and origin.causes:
        problem = "asks which item of a list it has, where the index is traced. Compare indices."
        current().refuse(problem, origin.causes - {DATA} or origin.causes)


def are_one(x: Any, y: Any) -> Any:
    """Return `x is y` for two things that are not the same stand-in."""
    first, second = origin_of(x), origin_of(y)
    if first and second and first.shelf is second.shelf and not first.shelf.has_twins:
        same: Any = True
        for a, b in zip(first.at, second.at, strict=True):
            same = same & (integer(a - b, first.causes | second.causes) == 0)
        return same
    need_the_very(x)
    need_the_very(y)
    return False
