"""Spares the cycle collector searches that cannot find anything. It always stays on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from engine.forking import in_child

RARELY = 10_000  # young collections between two deeper ones, in place of 10


_usual: list[int] = []  # the user's setting, while ours is in force


def _restore() -> None:
    with suppress(IndexError):
        gc.set_threshold(gc.get_threshold()[0], _usual.pop())


in_child(_restore)  # the thread that would restore it may not be in the child


@contextmanager
def young_collections_only() -> Iterator[None]:
    """Run a block that makes many objects which all stay alive, such as weights or a trace."""
    young, usual, *_ = gc.get_threshold()
    if usual >= RARELY:
        yield
        return
    try:
        _usual.append(usual)
        gc.set_threshold(young, RARELY)
        yield
    finally:
        _restore()
