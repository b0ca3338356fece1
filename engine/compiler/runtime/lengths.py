"""Lets one trace serve an argument whose length keeps changing, such as a word or a prefix.

The argument is padded to a power of two, and its length is passed beside it. A function that needs
that length as a shape goes back to a trace for each.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine import ops
from engine.compiler import tuning
from engine.compiler.capture.flow.stretching import Stretch
from engine.compiler.capture.tape.tape import current

Way = Callable[..., Any]


def _room(length: int) -> int:
    return max(tuning.LEAST_ROOM, 1 << (length - 1).bit_length())


def _length(x: Any) -> int:
    """Return the length of a list of Python's numbers or of an array of numbers, or else 0."""
    if type(x) is list:
        return len(x) if x and type(x[0]) in (int, float) else 0
    return len(x) if type(x) is np.ndarray and x.ndim and not x.dtype.hasobject else 0


def lengths_for(room: int) -> tuple[int, int]:
    """Return the least and the greatest length that is padded to `room`."""
    return 1 if room == tuning.LEAST_ROOM else room // 2 + 1, room


def padded(x: Any, more: int) -> Any:
    """Repeat the last entry."""
    if type(x) is list:
        return x + x[-1:] * more
    return x.take(np.arange(len(x) + more), 0, mode="clip")


def _shortened(
    function: Way, positions: Sequence[int], n: Any, /, *args: Any, **kwargs: Any
) -> Any:
    room = len(args[positions[0]])
    n = ops.MAXIMUM(ops.MINIMUM(n, room), 1) if type(n) is not int else n
    cut = [Stretch(0, 1, room).cut(x, n) if k in positions else x for k, x in enumerate(args)]
    return current().call(function, *cut, **kwargs)


class Lengths:
    """The lengths that each argument of one function has had."""

    def __init__(self, function: Way) -> None:
        self.function, self.is_hopeless = function, False
        self.seen: defaultdict[tuple[int, int], set[int]] = defaultdict(set)  # by place and room
        self.positions: tuple[int, ...] = ()
        self.shortened: Way = function

    def padded(self, args: Sequence[Any]) -> list[Any] | None:
        """Return the arguments for `shortened`, if it is to be called."""
        if self.is_hopeless:
            return None
        if not self.positions:
            self._note(args)
        lengths = {_length(args[k]) if k < len(args) else 0 for k in self.positions}
        if len(lengths) != 1 or not (n := lengths.pop()):
            return None
        longer, more = [n, *args], _room(n) - n
        for k in self.positions:
            longer[k + 1] = padded(args[k], more)
        return longer

    def _note(self, args: Sequence[Any]) -> None:
        varying, length = [], 0
        for k, x in enumerate(args):
            if n := _length(x):
                (seen := self.seen[k, _room(n)]).add(n)
                varying += [(k, n)] * (len(seen) > 1)
                # An array's second length is often just that of a last, short batch.
                if len(seen) > (1 if type(x) is list else tuning.FEW_LENGTHS):
                    length = n
        if length:
            self.positions = tuple(k for k, n in varying if n == length)
            self.shortened = partial(_shortened, self.function, self.positions)
