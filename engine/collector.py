"""Spares the cycle collector searches that cannot find anything. It always stays on."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from engine.forking import in_child

RARELY = 1_000_000  # new objects between two collections, in place of some hundreds
_FEW = 300  # new objects, which cost less to search than it costs to put that off
_AS_USUAL = nullcontext()

_usual: list[int] = []  # the user's setting, while ours is in force
_spared = 0  # objects that have grown old without a search


def _restore() -> None:
    with suppress(IndexError):
        gc.set_threshold(_usual.pop())


in_child(_restore)  # the thread that would restore it may not be in the child


def _spare(count: int) -> bool:
    """Move all young objects to the oldest generation at once, and say whether that was allowed.

    It puts the next full search off too, so it is done for a process's first million alone.
    """
    global _spared
    if _spared + count > RARELY or gc.get_freeze_count():  # the user's must stay frozen
        return False
    _spared += count
    gc.freeze()
    gc.unfreeze()
    return True


@contextmanager
def _rarely() -> Iterator[int]:
    """Raise the threshold for a block. It is given the user's setting, or 0 if that stays."""
    usual = gc.get_threshold()[0]
    if not (0 < usual < RARELY and gc.isenabled()):
        yield 0
        return
    try:
        _usual.append(usual)
        gc.set_threshold(RARELY)
        yield usual
    finally:
        _restore()


def making(count: int) -> AbstractContextManager[object]:
    """Run a block that makes so many short-lived objects, which searches would only make old."""
    return _rarely() if count > _FEW else _AS_USUAL


@contextmanager
def collections_put_off(lasting: bool = False) -> Iterator[None]:
    """Run a block that makes many objects, which mostly stay alive, or all do if `lasting`."""
    with _rarely() as usual:
        yield
        count = gc.get_count()[0]
        if usual and not (lasting and _spare(count)) and count > 10 * usual:
            gc.collect(1)  # one search, where they would have had one in each young generation
