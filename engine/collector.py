"""Spares the cycle collector searches that cannot find anything. It always stays on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 1000  # middle collections between two full ones, in place of 10


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Run a block that makes many objects which all stay alive, such as weights or a trace."""
    young, middle, usual = gc.get_threshold()
    if usual >= RARELY:
        yield
        return
    try:
        gc.set_threshold(young, middle, RARELY)
        yield
    finally:
        gc.set_threshold(*gc.get_threshold()[:2], usual)
