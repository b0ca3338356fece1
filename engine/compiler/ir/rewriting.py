"""Copies blocks, with other things in place of some Vars and buffers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    Atom,
    Block,
    Branch,
    Buffer,
    Index,
    Let,
    Load,
    Loop,
    New,
    Record,
    Statement,
    Store,
    Sweep,
    Var,
)
from engine.compiler.ir.products import Access, Nest, Product

Place = tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class View:
    """Part of `buffer`. `locate` turns an index into the part into one into the whole."""

    buffer: Buffer
    locate: Callable[[Place], Place]


def defined(statement: Statement) -> Var | None:
    """Return the Var that a statement gives to the rest of its block."""
    return getattr(statement, "out", None) if not statement.writes() else None


def with_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """Return a loop or a branch with each block changed, and any other statement as it is."""
    if isinstance(statement, Loop):
        return replace(statement, body=change(statement.body))
    if isinstance(statement, Branch):
        return Branch(statement.condition, change(statement.then), change(statement.otherwise))
    return statement


def in_every_block(body: Block, change: Callable[[Block], Block]) -> Block:
    """Change each block, the innermost first. Sweeps follow their Records, which it must keep."""
    records: dict[Record, Record] = {}

    def statement(it: Statement) -> Statement:
        if isinstance(it, Record):
            return records.setdefault(it, Record(block(it.body)))
        if isinstance(it, Sweep):
            return replace(it, record=records.get(it.record, it.record))
        return with_blocks(it, block)

    def block(old: Block) -> Block:
        return change([statement(it) for it in old])

    return block(body)


class Rewriter:
    """Copies statements into `builder`. A subclass overrides `statement` to change some.

    With `fresh`, all that the copy defines is new, so it can stand beside the original. A buffer
    in `buffers` loses its New, unless that fills it; a View serves only Loads and Stores.
    """

    def __init__(
        self,
        values: Mapping[Var, Atom | Index] | None = None,
        buffers: Mapping[Buffer, Buffer | View] | None = None,
        fresh: bool = True,
        builder: Builder | None = None,
    ) -> None:
        self.values: dict[Var, Atom | Index] = dict(values or {})
        self.buffers: dict[Buffer, Buffer | View] = dict(buffers or {})
        self.given = set(self.buffers)
        self.records: dict[Record, Record] = {}
        self.fresh, self.builder = fresh, builder or Builder()

    def block(self, block: Sequence[Statement]) -> Block:
        """Return a copy of a block."""
        with self.builder.into([]) as copy:
            self.extend(block)
        return copy

    def extend(self, block: Sequence[Statement]) -> None:
        for statement in block:
            self.statement(statement)

    def atom(self, x: Atom) -> Atom:
        new = self.values.get(x, x) if isinstance(x, Var) else x
        return self.builder.atom(new) if isinstance(new, Index) else new

    def buffer(self, buffer: Buffer) -> Buffer:
        new = self.buffers.get(buffer, buffer)
        assert isinstance(new, Buffer), "only Loads and Stores can use a View"
        return new

    def place(self, buffer: Buffer, index: Place) -> tuple[Buffer, Place]:
        new = self.buffers.get(buffer, buffer)
        index = tuple([axis.replace(self.values) for axis in index])
        return (new.buffer, new.locate(index)) if isinstance(new, View) else (new, index)

    def define(self, var: Var) -> Var:
        if not self.fresh:
            return var
        new = self.values[var] = Var(var.dtype, var.low, var.high, var.line)
        return new

    def statement(self, old: Statement) -> None:
        add = self.builder.add
        if isinstance(old, Let):
            inputs = tuple([self.atom(x) for x in old.inputs])
            add(Let(self.define(old.out), old.op, inputs))
        elif isinstance(old, Load):
            place = self.place(old.buffer, old.index)
            add(Load(self.define(old.out), *place))
        elif isinstance(old, Store):
            add(Store(*self.place(old.buffer, old.index), self.atom(old.value), old.combine))
        elif isinstance(old, New):
            self.start(old)
        elif isinstance(old, Loop):
            count, index = self.atom(old.count), self.define(old.index)
            running = old.running and self.buffer(old.running)
            add(Loop(index, count, self.block(old.body), running, old.backwards))
        elif isinstance(old, Branch):
            add(Branch(self.atom(old.condition), self.block(old.then), self.block(old.otherwise)))
        elif isinstance(old, Nest):
            axes = tuple([(index, self.atom(count)) for index, count in old.axes])
            out, *sources = [Access(*self.place(x.buffer, x.index)) for x in old.accesses]
            new = replace(old, axes=axes, out=out, sources=tuple(sources))
            if isinstance(new, Product) and new.sparse:
                new.sparse = self.atom(new.sparse)
            add(new)
        elif isinstance(old, Record):
            self.records[old] = Record(self.block(old.body))
            add(self.records[old])
        else:
            add(self._by_fields(old))

    def start(self, old: New) -> None:
        buffer = old.buffer
        if buffer not in self.given:
            if self.fresh:
                self.buffers[buffer] = Buffer(buffer.shape, buffer.dtype, buffer.name)
            self.builder.add(New(self.buffer(buffer), old.fill))
        elif old.fill is not None:
            new = self.buffers[buffer]
            with self.builder.nest(buffer.shape) as index:
                if isinstance(new, View):
                    self.builder.store(new.buffer, new.locate(tuple(index)), old.fill)
                else:
                    self.builder.store(new, index, old.fill)

    def _by_fields(self, old: Any) -> Any:
        """Copy any other dataclass. A Var in a field is one that it defines, unless it uses it."""
        used = set(old.uses())

        def copy(x: Any) -> Any:
            if isinstance(x, Var):
                return self.atom(x) if x in used or x in self.values else x
            if isinstance(x, Index):
                return x.replace(self.values)
            if isinstance(x, Buffer):
                return self.buffer(x)
            if isinstance(x, Record):
                return self.records.get(x, x)
            if type(x) in (tuple, list):
                return type(x)(map(copy, x))
            if hasattr(x, "__dataclass_fields__") and type(x).__module__ == type(old).__module__:
                return replace(x, **{f.name: copy(getattr(x, f.name)) for f in fields(x)})
            return x

        new = copy(old)
        if (out := defined(old)) is not None:
            new.out = self.define(out)
        return new


def clone(
    block: Sequence[Statement],
    values: Mapping[Var, Atom | Index] | None = None,
    buffers: Mapping[Buffer, Buffer | View] | None = None,
    fresh: bool = True,
) -> Block:
    """Return a copy of `block` with these substitutions. See `Rewriter`."""
    return Rewriter(values, buffers, fresh).block(block)
