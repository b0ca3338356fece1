"""Spares the cycle collector searches that cannot find anything. It always stays on."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 10_000  # young collections between two deeper ones, in place of 10


@contextmanager
def young_collections_only() -> Iterator[None]:
    """Run a block that makes many objects which all stay alive, such as weights or a trace."""
    young, usual, *_ = gc.get_threshold()
    if usual >= RARELY:
        yield
        return
    try:
        gc.set_threshold(young, RARELY)
        yield
    finally:
        gc.set_threshold(gc.get_threshold()[0], usual)
