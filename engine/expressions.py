"""Where in its source the running expression of a frame lies."""

import sys
from functools import lru_cache
from itertools import islice
from traceback import walk_stack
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


def is_being_used(expression: Expression) -> bool:
    """Say whether an expression is part of one that is running, here or in a caller."""
    code, (start, end) = expression[0], span(*expression)
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code is code)
    around = (span(code, frame.f_lasti) for frame in frames)
    return any(first <= start and end <= last for first, last in around)
