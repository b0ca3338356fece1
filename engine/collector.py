"""Spares the cycle collector searches that cannot find anything. It always stays on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from engine.forking import in_child

RARELY = 1_000_000  # new objects between two collections, in place of some hundreds

_usual: list[int] = []  # the user's setting, while ours is in force


def _restore() -> None:
    with suppress(IndexError):
        gc.set_threshold(_usual.pop())


in_child(_restore)  # the thread that would restore it may not be in the child


@contextmanager
def collections_put_off() -> Iterator[None]:
    """Run a block that makes many objects which all stay alive, such as weights or a trace."""
    usual = gc.get_threshold()[0]
    if not (0 < usual < RARELY and gc.isenabled()):
        yield
        return
    try:
        _usual.append(usual)
        gc.set_threshold(RARELY)
        yield
        if gc.get_count()[0] > 10 * usual:
            gc.collect(1)  # one search, where they would have had one in each young generation
    finally:
        _restore()
