"""The compiler's intermediate form: statements that each fill a run of numbered slots.

A slot holds one number, or, from ROWS up, one number for each row of a batch. An operand is a
float (a literal), an int (one slot, for every element) or an array with a slot for each element.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import ops
from engine.op import Op

ROWS = 1 << 40
NOBODY = -1  # the thread of work that is not divided, and so is left to the caller
ALIGNMENT = 16  # elements. Vector code may run over the end of an array up to a multiple of this.
Slots = NDArray[np.int64]
Operand = Any  # float | int | Slots


def round_up(count: int, unit: int = ALIGNMENT) -> int:
    """Return the first multiple of `unit` from `count` up."""
    return count + -count % unit


def row_pitch(columns: int) -> int:
    """Return how far apart a matrix's rows lie: in whole vectors, and not all in one cache set."""
    pitch = round_up(columns)
    return pitch + ALIGNMENT * (pitch % 256 == 0)


def cut(count: int, parts: int) -> list[slice]:
    """Cut `range(count)` into at most `parts` slices, each starting on a whole vector."""
    parts = max(1, min(parts, count // ALIGNMENT))
    cuts = [round_up(count * k // parts - ALIGNMENT // 2 + 1) for k in range(parts)]
    return [slice(start, stop) for start, stop in pairwise([*cuts, count])]


def varies(operand: Operand) -> bool:
    """Say whether an operand differs from row to row."""
    if type(operand) is np.ndarray:
        return bool(operand.flat[0] >= ROWS)
    return type(operand) is int and operand >= ROWS


@dataclass(eq=False, slots=True)
class Statement:
    """Fills `size` slots from `start`, reading the statements in `needs`."""

    start: int = field(init=False, default=0)
    size: int = field(init=False, default=0)
    needs: Sequence[Statement] = field(init=False, default=(), repr=False)
    thread: int = field(init=False, default=NOBODY)

    @property
    def slots(self) -> Slots:
        """The slots that it fills."""
        return np.arange(self.start, self.start + self.size)

    @property
    def out(self) -> Operand:
        """Its result as an operand."""
        return self.start if self.size == 1 else self.slots

    @property
    def varies(self) -> bool:
        """Whether its result differs from row to row."""
        return self.start >= ROWS


@dataclass(eq=False, slots=True)
class Given(Statement):
    """Slots that are filled from outside. `places` leaves out the padding between matrix rows.

    The role "columns" is a copy of some of an argument that only products read. It lies row by
    row, as the caller has it, and its `contents` is the first of the argument's slots.
    """

    role: str
    places: Slots  # offsets from start
    contents: Any = None  # for each place: a constant's number, or which captured parameter


@dataclass(eq=False, slots=True)
class Map(Statement):
    """out[i] = op(operands[0][i], operands[1][i], ...)"""

    op: Op
    operands: Sequence[Operand]


@dataclass(eq=False, slots=True)
class Reduce(Statement):
    """out[i] = the sum or the peak of the next `lengths[i]` terms."""

    peak: bool
    terms: Slots
    lengths: Slots


@dataclass(eq=False, slots=True)
class Across(Statement):
    """out[i] = the sum of terms[i] over the rows."""

    terms: Slots


@dataclass(eq=False, slots=True)
class Product(Statement):
    """out[places[i, j]] = the sum over k of left[i, k] * right[k, j].

    When the factors vary and the result does not, it sums over the rows too. If the slot `alarm`
    is set, it leaves out the terms where `mask`, shaped like `left`, is zero.
    """

    left: Slots
    right: Slots
    places: Slots
    mask: Slots | None = None
    alarm: int = 0


@dataclass(eq=False, slots=True)
class Take(Statement):
    """out[i] = table[columns[i], index[i]]"""

    index: Slots
    table: Slots
    columns: Slots


@dataclass(eq=False, slots=True)
class Put(Statement):
    """The transpose of a Take: out, shaped like its table, sums the terms by where each points."""

    take: Take
    terms: Slots


class Program:
    """Statements in an order in which they can run."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.thread = NOBODY  # of the statements that are added next
        self._owners: tuple[list[Statement], list[Statement]] = ([], [])
        self._known: dict[Any, Operand] = {}

    @property
    def slot_counts(self) -> list[int]:
        """How many slots are shared by all rows, and how many vary."""
        return [len(owners) for owners in self._owners]

    def owner(self, slot: int) -> Statement:
        """Return the statement that fills a slot."""
        return self._owners[1][slot - ROWS] if slot >= ROWS else self._owners[0][slot]

    def by_owner(self, slots: Slots) -> Iterator[tuple[Statement, Any]]:
        """Yield each statement that fills some of `slots`, and where those are in `slots.flat`."""
        first = self.owner(int(slots.min()))
        if slots.max() < first.start + first.size:
            yield first, slice(None)
            return
        order = np.argsort(slots, axis=None, kind="stable")
        ordered, done = slots.ravel()[order], 0
        while done < len(order):
            owner = self.owner(int(ordered[done]))
            stop = int(ordered.searchsorted(owner.start + owner.size))
            yield owner, np.sort(order[done:stop])
            done = stop

    def owners(self, operands: Sequence[Operand]) -> list[Statement]:
        """List the statements that fill some operands."""
        found = []
        for operand in operands:
            if type(operand) is int:
                found.append(self.owner(operand))
            elif type(operand) is np.ndarray and operand.size:
                found += [owner for owner, _ in self.by_owner(operand)]
        return found

    def add(self, statement: Any, size: int, varying: bool, reads: Sequence[Operand] = ()) -> Any:
        """Give a statement its slots and append it."""
        return self._append(statement, size, varying, self.owners(reads))

    def _append(self, statement: Any, size: int, varying: bool, needs: list[Statement]) -> Any:
        owners = self._owners[varying]
        statement.start, statement.size = len(owners) + ROWS * varying, size
        statement.needs, statement.thread = tuple(needs), self.thread
        owners += [statement] * size
        self.statements.append(statement)
        return statement

    def given(self, role: str, size: int, varying: bool = False, contents: Any = None) -> Given:
        """Add slots that are filled from outside."""
        return self.add(Given(role, np.arange(size), contents), size, varying)  # type: ignore[no-any-return]

    def map(self, op: Op, *operands: Operand, varying: bool = False) -> Operand:
        """Return `op` of each element of `operands`."""
        size = 1
        key: list[Any] = [id(op), varying]
        for operand in operands:
            if type(operand) is np.ndarray:
                size = len(operand)
                key.append(operand.tobytes())
            else:
                key.append(operand if type(operand) is int else operand.hex())
        known = self._known.get(tuple(key))
        if known is None:
            varying = varying or any(map(varies, operands))
            known = self.add(Map(op, operands), size, varying, operands).out
            self._known[tuple(key)] = known
        return known

    def scalar(self, op: Op, operands: Sequence[Operand]) -> int:
        """Return `op` of single slots and literals. It is `map` without the search for a twin."""
        shared, by_row = self._owners
        needs = [by_row[x - ROWS] if x >= ROWS else shared[x] for x in operands if type(x) is int]
        statement, varying = Map(op, operands), any([s.start >= ROWS for s in needs])
        return self._append(statement, 1, varying, needs).start  # type: ignore[no-any-return]

    def reduce(self, terms: Slots, lengths: Slots, peak: bool = False) -> Operand:
        """Return the sum or peak of each run of terms."""
        terms = self.level(terms)
        return self.add(Reduce(peak, terms, lengths), len(lengths), varies(terms), [terms]).out

    def total(self, terms: Slots) -> int:
        """Return the sum of all the terms."""
        return self.reduce(terms.ravel(), np.array([terms.size]))  # type: ignore[no-any-return]

    def across(self, terms: Operand) -> Operand:
        """Return the sums over the rows."""
        terms = np.atleast_1d(self.varying(terms))
        return self.add(Across(terms), len(terms), False, [terms]).out

    def spread(self, operand: Operand, size: int) -> Slots:
        """Return an operand as an array of `size` slots."""
        if type(operand) is float:
            key = operand.hex()
            if key not in self._known:
                self._known[key] = self.given("constant", 1, contents=np.array([operand])).start
            operand = self._known[key]
        return np.full(size, operand) if type(operand) is int else operand

    def varying(self, operand: Operand) -> Operand:
        """Return an operand with a copy for each row."""
        return operand if varies(operand) else self.map(ops.COPY, single(operand), varying=True)

    def level(self, slots: Slots) -> Slots:
        """Make all of `slots` vary, if some do."""
        shared = slots < ROWS
        if shared.all() or not shared.any():
            return slots
        distinct, which = np.unique(slots[shared], return_inverse=True)
        slots = slots.copy()
        slots[shared] = np.atleast_1d(self.varying(distinct))[which]
        return slots

    def needed(self, results: Sequence[Operand], done: Any = ()) -> list[Statement]:
        """List, in order, the statements that `results` need, apart from those in `done`."""
        live = set(self.owners(results))
        for statement in reversed(self.statements):
            if statement in live and statement not in done:
                live.update(statement.needs)
        return [s for s in self.statements if s in live and s not in done]


def single(operand: Operand) -> Operand:
    """Return an array that repeats one slot as that slot."""
    if type(operand) is np.ndarray and operand[0] == operand[-1] and (operand == operand[0]).all():
        return int(operand[0])
    return operand


def is_all_of(operand: Operand, statement: Statement) -> bool:
    """Say whether an operand is exactly a statement's slots, in order."""
    if type(operand) is not np.ndarray:
        return statement.size == 1 and type(operand) is int and operand == statement.start
    if operand.shape != (statement.size,) or operand[0] != statement.start:
        return False
    return bool((operand == statement.slots).all())
