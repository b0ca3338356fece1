"""Lets a loop carry an array or a list of numbers whose length changes by the same at each pass.

It is kept with room for its greatest length, and each pass sees as much as is its own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from engine.compiler.capture.flow.sequences import length
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import Storage, View, index_of
from engine.compiler.capture.stand_ins.patterns import Misfit, Numbers, describe
from engine.compiler.capture.stand_ins.shelves import NumberShelf
from engine.compiler.capture.tape.kinds import NO_CAUSES
from engine.compiler.ir.form import MOST, Index, Var


class Stretch(NamedTuple):
    """The length before the first pass, what each pass adds, and the greatest length."""

    first: int
    step: int
    room: int

    def cut(self, x: Any, passes: Any) -> Any:
        """Return the part of a padded thing that is in use after some passes."""
        n = self.first + self.step * passes
        if type(x) is TracedList:
            return TracedList(x.shelf, x.at, n)
        return TracedArray(x.view_.first(n, NO_CAUSES))

    def padded(self, x: Any) -> Any:
        """Return a copy that fills the room."""
        source = view_of(x)
        shape = (self.room, *source.shape[1:])
        out = Storage.new(shape, source.storage.kind._replace(known=False), 0)
        whole.assign(View(out, source.shape), source)
        if isinstance(x, np.ndarray):
            return TracedArray(View(out, shape))
        out.kind = _number_of(x).kind
        return TracedList(NumberShelf(View(out, shape)), (), self.room)

    def fits(self, final: Any, index: Var) -> bool:
        """Say whether a pass ends with the length that the next one is to have."""
        wanted = Index.of(index) * self.step + self.first + self.step
        return _is_row(final) and index_of(length(final)) == wanted


def stretch_of(first: Any, final: Any, index: Var, count: Any) -> Stretch | None:
    """Guess from the first pass how a length changes."""
    if not (_is_row(first) and _is_row(final) and type(count) is int and count != MOST):
        return None
    start, end = length(first), index_of(length(final))
    if type(start) is not int or any(var is not index for var, _ in end.terms):
        return None
    step = end.offset - start
    last = start + step * count
    return Stretch(start, step, max(start, last)) if step and last >= 0 else None


def _number_of(items: Any) -> Numbers:
    item = (
        items.pattern() if type(items) is TracedList else getattr(describe(items, True), "item", 0)
    )
    if not isinstance(item, Numbers) or item.shape is not None:
        raise Misfit("a list that changes its length")
    return item


def _is_row(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim > 0
    try:
        return isinstance(x, list) and bool(_number_of(x))
    except Misfit:
        return False
