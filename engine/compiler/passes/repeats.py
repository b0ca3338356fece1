"""Finds where straight-line code repeats itself, as the steps of a simulation do.

x1 = x0 + h*f(x0);  x2 = x1 + h*f(x1);  ...  x100 = x99 + h*f(x99)     before
x = x0;  100 times: x = x + h*f(x)                                     after

LLVM then compiles one step instead of a hundred, and what a step hands on stays in registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from engine import ops
from engine.compiler.passes.program import ROWS, Statement
from engine.op import Op

LONGEST_LINE = 500  # LLVM's time grows faster than a block's length
LONGEST_STEP = 1000  # a longer one is cut into lines, and hands everything on through memory
LONGEST_PERIOD = 20_000
LEAST_STEPS = 3
_ROUND = {0.0, 0.5, 1.0, -1.0, 2.0}
_PROBE = 24
_NEAR = 32  # statements, within which twins must read alike
_LETTERS = 1_000_000  # fewer than Unicode has


def stays_in_code(op: Op, literal: float) -> bool:
    """Say whether a literal is worth writing into shared code, as that is simpler for it."""
    return literal in _ROUND or op is ops.POWER


class Feed(NamedTuple):
    """Where one operand of a statement comes from, in each step."""

    operands: Sequence[Any]  # by step: slots or literals
    maker: int | None = None  # the statement of a step that has it in a register, if one does
    carried: bool = False  # whether that is the step before. The first then reads its slot.


class Repeat(list[Any]):
    """Steps of `period` statements, alike but for where their numbers are."""

    def __init__(self, statements: list[Any], period: int, reaches: list[Any]) -> None:
        """For each statement and operand, `reaches` says how far back it was made."""
        super().__init__(statements)
        self.period, self.steps = period, len(statements) // period
        self.piece = period if period <= LONGEST_STEP else LONGEST_LINE
        self.reads: set[int] = set()  # the slots that must be in memory
        self.feeds: list[list[Feed]] = []
        for place in range(period):
            operands = zip(*[s.operands for s in self[place::period]], strict=True)
            columns = zip(operands, zip(*reaches[place::period], strict=True), strict=True)
            self.feeds.append([self._feed(place, *column) for column in columns])

    def _feed(self, place: int, operands: Sequence[Any], reaches: Sequence[int]) -> Feed:
        if type(operands[0]) is float:
            return Feed(operands)
        first, reach = reaches[0], reaches[-1]
        if reaches[1:].count(reach) == self.steps - 1:
            if first == reach <= place % self.piece:
                return Feed(operands, place - reach)
            from_step_before = first > place and place < reach <= place + self.period
            if from_step_before and self.piece == self.period:
                self.reads.add(operands[0])
                return Feed(operands, place - reach + self.period, carried=True)
        self.reads.update(operands)
        return Feed(operands)


def cut_line(line: list[Any]) -> Iterator[list[Statement]]:
    """Yield the pieces of a line of scalar statements, in order."""
    # A short repeat may be part of a longer step, which would be lost if it were cut out.
    least = min(max(len(line) // 4, 200), 1000)
    for start in range(0, len(line), _LETTERS):
        yield from _cut(line[start : start + _LETTERS], least)


def _cut(line: list[Any], least: int) -> Iterator[list[Statement]]:
    text, reaches = _spelled(line) if len(line) >= least else ("", [])
    done = at = 0
    while at < len(text):
        period = _period(text, at, least)
        if not period:
            at += _PROBE
            continue
        while at > done and text[at - 1] == text[at - 1 + period]:
            at -= 1
        start, step = at, text[at : at + period]
        while text.startswith(step, at):
            at += period
        yield from _pieces(line[done:start])
        yield Repeat(line[start:at], period, reaches[start:at])
        done = at
    yield from _pieces(line[done:])


def _spelled(line: list[Any]) -> tuple[str, list[Any]]:
    """Return a letter for the form of each statement, and how far back its operands were made."""
    letters: dict[Any, str] = {}
    made: dict[int, int] = {}
    text, reaches = [], []
    for index, s in enumerate(line):
        form, reach = [s.op], []
        for x in s.operands:
            if type(x) is float:
                form.append(x.hex() if stays_in_code(s.op, x) else "")
                reach.append(0)
            else:
                back = index - made.get(x, -ROWS)
                form.append(back if back <= _NEAR else -(x >= ROWS))
                reach.append(back)
        made[s.start] = index
        key = tuple(form)
        text.append(letters.get(key) or letters.setdefault(key, chr(len(letters))))
        reaches.append(tuple(reach))
    return "".join(text), reaches


def _period(text: str, at: int, least: int) -> int:
    """Return the shortest stretch from `at` that repeats for at least `least` letters, or 0."""
    probe, found = text[at : at + _PROBE], at
    for _ in range(64):
        found = text.find(probe, found + 1, at + LONGEST_PERIOD)
        if found < 0:
            break
        period = found - at
        more = max((LEAST_STEPS - 1) * period, least - period)
        if text.startswith(text[at : at + more], found):
            return period
    return 0


def _pieces(line: list[Statement]) -> Iterator[list[Statement]]:
    for start in range(0, len(line), LONGEST_LINE):
        yield line[start : start + LONGEST_LINE]
