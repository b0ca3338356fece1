"""What a `for` goes over, as a length and a way from an index, which may be traced, to an item."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from engine import ops
from engine.compiler.capture.stand_ins import indexing
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray, result
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import index_of, integer
from engine.compiler.capture.stand_ins.scalars import Traced, as_python, atom_of, causes_of, operate
from engine.compiler.capture.stand_ins.takeover import lend
from engine.compiler.capture.tape.kinds import FROM_DATA
from engine.compiler.capture.tape.places import Attribute
from engine.compiler.capture.tape.tape import active, current
from engine.compiler.ir.form import INT, Var

VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()), deque)
SPENT = "uses an iterator inside or after a traced loop that goes over it. Use an index."


class Sequence(NamedTuple):
    """`length` is a function, as a list may grow while it is gone over."""

    length: Callable[[], Any]
    item: Callable[[Any], Any]
    counts: bool = False  # whether its items cost nothing to find, as those of a range
    site: Any = None  # the code that computes its items
    nests: bool = False  # whether that code has loops of its own


def sequence_of(x: Any) -> Sequence | None:
    """Return `x` as a Sequence, or None if it can only be asked for its next item."""
    kind = type(x)
    if kind is Cursor:
        return x.take()  # type: ignore[no-any-return]
    if kind is TracedRange:
        return Sequence(lambda: x.length, x.item, counts=True)
    if kind is range:
        return sequence_of(TracedRange(x.start, x.stop, x.step))
    if kind is Selection:
        return sequence_of(x.packed())
    if kind is Label:
        return sequence_of(x.mapped(list))
    if issubclass(kind, VIEWS):  # whose items may be replaced while the loop runs
        count = len(x)
        return Sequence(
            lambda: count,
            lambda i: _item(list(x), i) if type(i) is Traced else next(islice(x, i, None)),
        )
    is_column = str(kind.__module__).startswith("pandas") and hasattr(kind, "tolist")
    is_text = kind is np.ndarray and x.dtype.kind == "U"
    if kind in (str, dict, set, frozenset) or is_column or is_text:
        return sequence_of(list(x))
    plain = (list, tuple, np.ndarray)
    is_plain = issubclass(kind, plain) and any(kind.__iter__ is base.__iter__ for base in plain)
    if not (is_plain or kind in (TracedArray, TracedList) or issubclass(kind, np.ndarray)):
        return None
    tape = current()
    return Sequence(lambda: length(tape.see(x)), lambda i: _item(tape.see(x), i))


def length(x: Any) -> Any:
    """Return `len(x)`, which may be traced."""
    kind = type(x)
    if kind is Selection:
        return x.shape[0]
    if kind in (TracedList, TracedRange):
        return x.length
    return x.length() if kind is TracedArray else x.mapped(len) if kind is Label else len(x)


def _item(x: Any, i: Any) -> Any:
    if type(i) is not Traced:
        return x[i]
    if type(x) is TracedArray:
        return _row(x, i)
    if isinstance(x, np.ndarray):
        return lend(x, partial(_row, i=i), i.causes)
    return (x if type(x) is TracedList else current().table(x, i.causes)).item(i)


def _row(array: TracedArray, i: Traced) -> Any:
    return result(array.view_.part([index_of(i)], array.causes | i.causes))


class TracedRange:
    """A range whose ends may be traced."""

    def __init__(self, *ends: Any) -> None:
        start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
        for x in (start, stop):
            if type(x) is Traced and x.kind.dtype.kind == "f":
                raise TypeError(f"'{x.__class__.__name__}' cannot be interpreted as an integer")
        self.start, self.stop = as_python(start), as_python(stop)
        self.step = range(0, 0, step).step
        ahead = self.stop - self.start if self.step > 0 else self.start - self.stop
        count = ahead if abs(self.step) == 1 else (ahead + abs(self.step) - 1) // abs(self.step)
        if type(count) is not Traced:
            self.length: Any = max(count, 0)
        else:
            self.length = count if count.atom.low >= 0 else operate(ops.MAXIMUM, count, 0)
        self.causes = causes_of(start, stop)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def item(self, i: Any) -> Any:
        if type(self.start) is int and (self.start, self.step) == (0, 1):
            return i
        x = self.start + self.step * i
        if type(i) is Traced is type(x) and isinstance(x.atom, Var) and x.atom is not i.atom:
            end = atom_of(self.stop, INT)
            if self.step > 0:
                x.atom.high = max(x.atom.low, min(x.atom.high, end.high - 1))
            else:
                x.atom.low = min(x.atom.high, max(x.atom.low, end.low + 1))
        return x

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return list(self)[key]
        index = indexing.position(key, self.length)
        return self.start + self.step * integer(index, causes_of(key, self.length))


class Cursor:
    """An iterator over a Sequence, such as `zip` gives. A loop can take it whole."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self.position: int | None = 0  # None once a loop or another iterator has it
        current().born(self)

    def _move(self, position: int | None) -> int:
        tape, old = active(), self.position
        if tape and not tape.is_fresh(self):
            if (causes := tape.causes(tape.birth(self))) or old is None:
                tape.refuse("advances an iterator from outside a loop or branch.", causes)
            tape.touch(Attribute(self, "position"))
        if old is None:
            current().refuse("uses an iterator again after a loop. Make a list of it.", FROM_DATA)
        self.position = position
        return old

    def take(self) -> Sequence:
        """Hand over the items that are left."""
        done, whole = self._move(None), self.sequence
        if not done:
            return whole
        return whole._replace(
            length=lambda: whole.length() - done, item=lambda i: whole.item(i + done)
        )

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        if self.position is not None and self.position >= self.sequence.length().__index__():
            raise StopIteration
        return self.sequence.item(self._move((self.position or 0) + 1))


class Clause:
    """A comprehension's `for`. `step(item)` gives a Clause, a Filter, or a Yield."""

    def __init__(self, iterable: Any, step: Callable[[Any], Any]) -> None:
        self.iterable, self.step = iterable, step
        self.site = (iterable.push.func if type(iterable) is Generated else step).__code__
        self.items: Iterator[Any] | None = None  # once it has been used as a plain iterator

    def __iter__(self) -> Clause:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Any:
        if name not in ("send", "throw", "close"):
            raise AttributeError(f"'generator' object has no attribute {name!r}")
        if tape := active():
            if id(self) in tape.spent:
                tape.refuse(SPENT, tape.spent[id(self)][1])
            tape.changing(self)
        self.items = self.items or _flattened(self)
        return getattr(self.items, name)


class Generated:
    """A call of a generator function. `push(emit)` runs it, until `emit(item)` is true."""

    def __init__(self, pull: partial[Any], push: partial[Any]) -> None:
        self.pull, self.push = pull, push

    def __iter__(self) -> Any:
        return self.pull()


class Filter(NamedTuple):
    """A comprehension's `if`."""

    condition: Any
    rest: Callable[[], Any]


class Yield(NamedTuple):
    """A comprehension's item."""

    item: Any


def _flattened(node: Any) -> Iterator[Any]:
    if type(node) is Yield:
        yield node.item
    elif type(node) is Filter:
        yield from _flattened(node.rest()) if node.condition else ()
    else:
        for item in node.iterable:
            yield from _flattened(node.step(item))
