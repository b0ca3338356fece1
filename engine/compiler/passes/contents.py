"""What is known of one buffer's numbers at some point of a block."""

from __future__ import annotations

from engine.compiler.ir.form import Atom, Literal, Var
from engine.compiler.ir.rewriting import Place

Moving = tuple[frozenset[tuple[Var, int]], ...]


class Contents:
    """Places that differ only in their offsets are apart. Any others may be the same."""

    __slots__ = ("changed", "fill", "moving", "places")

    def __init__(self, changed: bool, fill: Literal | None = None) -> None:
        self.changed = changed  # so that what was known in outer blocks no longer holds
        self.fill = fill  # of the places that have not been written, while those are all alike
        self.moving: Moving | None = None
        self.places: dict[Moving, dict[tuple[int, ...], Atom | None]] = {}

    def get(self, index: Place) -> Atom | None:
        moving = tuple([at.terms for at in index])
        fill = self.fill if self.moving in (None, moving) else None
        group = self.places.get(moving)
        return fill if group is None else group.get(tuple([at.offset for at in index]), fill)

    def note(self, index: Place, x: Atom | None) -> None:
        group = self.places.setdefault(tuple([at.terms for at in index]), {})
        group[tuple([at.offset for at in index])] = x

    def write(self, index: Place, x: Atom | None) -> None:
        moving = tuple([at.terms for at in index])
        if self.moving not in (None, moving):
            self.fill = None
        self.changed, self.moving, self.places = True, moving, {moving: self.places.get(moving, {})}
        self.note(index, x)
