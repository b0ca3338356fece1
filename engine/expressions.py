"""Where in its source the running expression of a frame lies."""

import sys
from functools import lru_cache
from itertools import islice
from types import CodeType

Expression = tuple[CodeType, int]  # by the offset of its instruction


def running_expression() -> Expression:
    """Return the expression that has called into NumPy or the engine."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("numpy.", "engine.")):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


@lru_cache(maxsize=256)
def span(code: CodeType, offset: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the line and the column at which an expression starts, and at which it ends."""
    first, last, start, end = next(islice(code.co_positions(), offset // 2, None))
    return (first or 0, start or 0), (last or 0, end or sys.maxsize)


def is_inside(inner: Expression, outer: Expression) -> bool:
    """Say whether one expression is a part of another."""
    if inner[0] is not outer[0]:
        return False
    (start, end), (outer_start, outer_end) = span(*inner), span(*outer)
    return outer_start <= start and end <= outer_end
