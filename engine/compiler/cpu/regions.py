"""The statements that scheduling adds to the form: kernels, vector lanes and threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from engine.compiler.ir.form import INT, Atom, Block, Buffer, Index, Literal, Loop, Statement, Var
from engine.op import Op

ZERO = Literal(0, INT)


@dataclass(eq=False, slots=True)
class Region(Statement):
    """What its body defines lives on after it."""

    body: Block

    def blocks(self) -> Sequence[Block]:
        return (self.body,)


@dataclass(eq=False, slots=True)
class Part(Region):
    """Statements that are a kernel of their own."""


@dataclass(eq=False, slots=True)
class Lanes(Region):
    """Statements that run in every lane of a vector. One loop in them is `side_by_side`."""

    width: int
    varying: set[Var | Buffer]  # what differs between the lanes
    steps: dict[Var, int]  # those of them that grow evenly from one lane to the next


@dataclass(eq=False, slots=True)
class Fork(Region):
    """Runs `body` for each `piece` below `pieces`, at once: one for each `share` of `count`.

    Each piece combines into `totals` of its own. With a `seam`, that many passes at the end of
    each piece wait: the body then runs again for as many further pieces, one at a time.
    """

    piece: Var
    pieces: Var
    count: Atom
    share: int
    totals: dict[Buffer, Op] = field(default_factory=dict)
    seam: int = 0

    def uses(self) -> Sequence[Atom]:
        return (self.count,)

    def writes(self) -> Sequence[Buffer]:
        return list(self.totals)


@dataclass(eq=False, slots=True)
class Range(Loop):
    """`for index in range(first, count)`"""

    first: Atom = ZERO
    side_by_side: bool = False  # each lane takes a pass
    whole: bool = False  # and the passes fill the last vector
    burns: int = 0  # the work of a pass, if the loop may be long enough to need Ctrl-C
    prepays: int = 0  # or that, if it is counted for all the passes before the first

    def uses(self) -> Sequence[Atom]:
        return self.first, self.count


@dataclass(eq=False, slots=True)
class Turn(Statement):
    """`copy[...] = buffer[row]`, or `back`, for the lanes of a pass: a matrix is transposed."""

    copy: Buffer
    buffer: Buffer
    row: tuple[Index, ...]
    is_short: bool  # few floats, and each pass's row follows the last one's
    back: bool = False

    def uses(self) -> Sequence[Atom]:
        return [var for axis in self.row for var, _ in axis.terms]

    def reads(self) -> Sequence[Buffer]:
        return (self.copy if self.back else self.buffer,)

    def writes(self) -> Sequence[Buffer]:
        return (self.buffer if self.back else self.copy,)


@dataclass(eq=False, slots=True)
class Reserve(Statement):
    """Lengthens a growing buffer until its first axis has the position `last`."""

    buffer: Buffer
    last: Index

    def uses(self) -> Sequence[Atom]:
        return [var for var, _ in self.last.terms]

    def writes(self) -> Sequence[Buffer]:
        return (self.buffer,)
