"""Turns the body for one row into loops over the rows, and leaves outside what they share.

s = exp(w)                 s = exp(w)
h = s * x                  for r: h[r] = s * x[r]; total += h[r]
m = batch_mean(h)    ->    m = total / count
y = h - m                  for r: y[r] = h[r] - m
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from engine import ops, tracing
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    F64,
    INT,
    OPEN,
    Atom,
    BatchMean,
    Block,
    Buffer,
    Index,
    Let,
    Literal,
    Load,
    New,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import Place, Rewriter, View, defined
from engine.compiler.passes.names import is_built_in, reached

Thing = Var | Buffer | Record
Given = Mapping[Buffer, Buffer | View]
_ONE = Literal(1, INT)


def part(buffer: Buffer, *leading: Index) -> View:
    """Return `buffer[*leading]`."""
    return View(buffer, lambda index: (*leading, *index))


def load(builder: Builder, view: View, index: Sequence[Index | int] = ()) -> Var:
    """Return `view[index]`."""
    return builder.load(view.buffer, view.locate(tuple(map(Index.of, index))))


def copy(
    builder: Builder, target: Buffer | View, source: Buffer | View, like: Buffer, add: bool = False
) -> None:
    """`target[...] = source`, or `+=`, where both have the shape of `like`."""
    target, source = (x if isinstance(x, View) else part(x) for x in (target, source))
    with builder.nest(like.shape) as index:
        number = load(builder, source, index)
        place, converted = target.locate(tuple(index)), builder.convert(number, target.buffer.dtype)
        builder.store(target.buffer, place, converted, ops.ADD if add else None)


def divide(builder: Builder, target: Buffer, total: Buffer, count: Atom) -> None:
    """`target[...] = total / count`."""
    divisor = builder.convert(count, total.dtype)
    with builder.nest(total.shape) as index:
        mean = builder.let(ops.DIV, builder.load(total, index), divisor)
        builder.store(target, index, builder.convert(mean, target.dtype))


class _Step:
    """A statement at the top of the body, and all that it touches at any depth."""

    __slots__ = ("has_own_rule", "makes", "needs", "statement", "whole")

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.needs: list[Thing] = []
        self.makes: list[Thing] = []
        self.whole: list[Buffer] = []  # those that it names otherwise than by an index
        self.has_own_rule = False  # which may not be linear, so rows cannot share one use of it
        for it in walk([statement]):
            self.has_own_rule |= isinstance(it, Let) and not is_built_in(it.op)
            self.needs += [x for x in it.uses() if isinstance(x, Var)]
            self.needs += it.reads()
            self.makes += it.writes()
            if (out := defined(it)) is not None:
                self.makes.append(out)
            if isinstance(it, (Let, Load, Store, New)):
                continue
            self.whole += [*it.reads(), *it.writes()]
            if isinstance(it, Record):
                self.makes.append(it)
            elif isinstance(it, Sweep):  # it stays with its Record
                paired = [buffer for buffer, _ in (*it.inputs, *it.outputs)]
                self.whole += paired
                self.needs += paired
                self.makes.append(it.record)


@dataclass
class _Stage:
    """What runs between two means over the batch."""

    steps: list[_Step] = field(default_factory=list)
    reads: Sequence[Buffer] = ()  # at its end: the source of the mean, or else the results
    mean: Buffer | None = None
    touched: dict[Thing, None] = field(default_factory=dict)  # by the steps that vary, or read


@dataclass
class Batch:
    """How a driver goes over its rows."""

    each: Callable[[], AbstractContextManager[Place]]  # opens the loops, and gives the row
    enter: Callable[[Place], Given]  # where that row's arguments are
    leave: Callable[[Place, Sequence[View]], None]  # takes its results
    count: Atom = _ONE


class Rows:
    """A body that fills `results`, in which the buffers `given` differ from row to row.

    Each row adds a zero of its own to what is `tapped`. The zeros' gradient is then that thing's.
    """

    def __init__(
        self,
        body: Block,
        given: Iterable[Buffer],
        results: Sequence[Buffer],
        tapped: Collection[Thing] = (),
    ) -> None:
        self.size = Buffer((), F64, "rows")  # how many there are
        self.stages = _stages(body, results, self.size)
        self.has_means = len(self.stages) > 1
        self.from_means = _spread(
            self.stages, [self.size, *(s.mean for s in self.stages if s.mean)], False
        )
        steps = [step for stage in self.stages for step in stage.steps]
        own_rules = [step for step in steps if step.has_own_rule]
        self.varying = _spread(self.stages, [*given, *tapped, *own_rules], overwritten=True)
        self.tapped = {x: step for step in steps for x in step.makes if x in tapped}  # made last by
        self.whole = {buffer for step in steps for buffer in step.whole}
        for stage in self.stages:
            things = (x for s in stage.steps if s in self.varying for x in (*s.needs, *s.makes))
            stage.touched = dict.fromkeys([*things, *stage.reads])
        self.last = {x: k for k, stage in enumerate(self.stages) for x in stage.touched}
        started = [s.buffer for step in steps if isinstance(s := step.statement, New)]
        self.row_bytes = sum(
            abs(math.prod(b.shape)) * b.dtype.itemsize for b in started if b in self.varying
        )

    def is_once(self, result: Buffer) -> bool:
        """Say whether a result belongs to the batch as a whole."""
        return result in self.from_means and result not in self.varying


class RowWriter(Rewriter):
    """Writes the loops of some Rows. Afterwards `buffer` finds what did not vary."""

    def __init__(
        self, rows: Rows, builder: Builder, batch: Batch, shared: Given | None = None
    ) -> None:
        super().__init__(buffers=shared, builder=builder)
        self.rows, self.batch = rows, batch
        self.kept: dict[Thing, Buffer] = {}  # for every row, what a later stage needs
        self.zeros = {x: _for_all(builder, x, batch.count.high, -0.0) for x in rows.tapped}
        size = self.buffers[rows.size] = builder.new((), F64, name="rows")
        builder.store(size, (), builder.convert(batch.count, F64))
        for number, stage in enumerate(rows.stages):
            self.extend([step.statement for step in stage.steps if step not in rows.varying])
            self._stage(number, stage)

    def _stage(self, number: int, stage: _Stage) -> None:
        builder, rows, batch, kept = self.builder, self.rows, self.batch, self.kept
        steps = [step for step in stage.steps if step in rows.varying]
        later = dict.fromkeys(x for step in steps for x in step.makes if rows.last[x] > number)
        earlier = {x for x in stage.touched if x in kept}
        kept |= {x: _for_all(builder, x, batch.count.high) for x in later if x not in kept}
        total = builder.new(stage.mean.shape, F64, 0.0, "total") if stage.mean else None
        with batch.each() as row:
            given = batch.enter(row)
            for x in stage.touched:
                if isinstance(x, Buffer) and x in given:
                    self._open(x, given[x], filled=True)
                elif x in earlier or (x in later and isinstance(x, Buffer)):
                    self._open(x, part(kept[x], *row), filled=x in earlier)
            for step in steps:
                self.statement(step.statement)
                for x in [x for x, last in rows.tapped.items() if last is step]:
                    self._add(x, part(self.zeros[x], *row))
            for x in later:
                if isinstance(x, Var):
                    builder.store(kept[x], row, self.atom(x))
                elif isinstance(x, Buffer) and x in rows.whole:
                    copy(builder, part(kept[x], *row), self.buffer(x), x)
            found = [self.buffers.get(x, x) for x in stage.reads]
            if total:
                copy(builder, total, found[0], total, add=True)
            else:
                batch.leave(row, [x if isinstance(x, View) else part(x) for x in found])
        if stage.mean and total:
            mean = self.buffers[stage.mean] = builder.new(total.shape, stage.mean.dtype)
            divide(builder, mean, total, batch.count)

    def _add(self, thing: Thing, more: View) -> None:
        builder = self.builder
        if isinstance(thing, Var):
            self.values[thing] = builder.let(ops.ADD, self.atom(thing), load(builder, more))
        elif isinstance(thing, Buffer):
            copy(builder, self.buffers[thing], more, thing, add=True)

    def _open(self, thing: Thing, where: Buffer | View, filled: bool) -> None:
        """Have the statements that follow find one row's `thing` in `where`."""
        builder = self.builder
        if isinstance(thing, Var) and isinstance(where, View):
            var = self.values[thing] = load(builder, where)
            var.low, var.high = thing.low, thing.high
        elif isinstance(thing, Buffer):
            self.given.add(thing)
            self.buffers[thing] = where
            if thing in self.rows.whole and isinstance(where, View):
                own = self.buffers[thing] = builder.new(thing.shape, thing.dtype, name=thing.name)
                if filled:
                    copy(builder, own, where, thing)


def _stages(body: Block, results: Sequence[Buffer], size: Buffer) -> list[_Stage]:
    stages, unstarted = [_Stage()], dict.fromkeys(results)

    def add(statement: Statement) -> None:
        step = _Step(statement)
        for result in step.makes:
            if isinstance(result, Buffer) and result in unstarted:
                del unstarted[result]
                add(New(result))
        stages[-1].steps.append(step)

    for statement in body:
        if not isinstance(statement, BatchMean):
            add(statement)
            continue
        mean, builder = size, Builder()
        if not statement.counts:
            # The mean gets a buffer of its own, as a row may go on to store into `out`.
            mean = Buffer(statement.out.shape, statement.out.dtype)
            stages[-1].reads, stages[-1].mean = [statement.source], mean
            stages.append(_Stage())
        builder.copy(statement.out, mean)
        for each in builder.block:
            add(each)
    stages[-1].steps += [_Step(New(result)) for result in unstarted]
    stages[-1].reads = results
    return stages


def _spread(stages: Sequence[_Stage], start: Iterable[object], overwritten: bool) -> set[object]:
    """Return the things and the steps that `start` has a bearing on.

    With `overwritten`, that includes a buffer which such a step reads and the same stage then
    changes, as the change could not be made ahead of all the rows.
    """
    edges: dict[object, list[object]] = defaultdict(list)
    for stage in stages:
        changed_later: set[Thing] = set()
        for step in reversed(stage.steps):
            for thing in (*step.needs, *step.makes):
                edges[thing].append(step)
            edges[step] += step.makes
            if overwritten:
                edges[step] += [thing for thing in step.needs if thing in changed_later]
                changed_later.update(step.makes)
    return reached(start, edges.__getitem__)


def _for_all(builder: Builder, thing: Thing, capacity: int, fill: float | None = None) -> Buffer:
    if isinstance(thing, Record) or (isinstance(thing, Buffer) and OPEN in thing.shape):
        raise tracing.refusal(
            "calls batch_mean while a derivative is being taken, or a list of unknown length is "
            "being built, for each row. Take the mean before that, or after it."
        )
    return builder.new((capacity, *getattr(thing, "shape", ())), thing.dtype, fill)
