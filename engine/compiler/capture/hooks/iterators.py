"""What rewritten code calls in place of `list`, `zip`, `map`, their kin and `itertools`."""

from __future__ import annotations

import itertools
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from engine import ops
from engine.compiler.capture.flow.loops import collect
from engine.compiler.capture.flow.scopes import truth
from engine.compiler.capture.flow.sequences import (
    Clause,
    Cursor,
    Filter,
    Generated,
    Sequence,
    TracedRange,
    Yield,
    sequence_of,
)
from engine.compiler.capture.hooks import prelude
from engine.compiler.capture.hooks.access import fresh, item
from engine.compiler.capture.hooks.substitutes import DECLINED, Function, instead_of
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import alike
from engine.compiler.capture.stand_ins.scalars import Traced, as_python, operate, require
from engine.compiler.capture.tape.tape import current, in_python
from engine.compiler.ir.form import MOST


def listed(items: Any = ()) -> Any:
    """Return `list(items)`."""
    tape, kind = current(), type(items)
    if kind is TracedList:
        return items.copy()
    if kind is Clause:
        return tape.call(prelude.listed, items)
    if kind in (Cursor, TracedArray, TracedRange, Selection, Label):
        sequence = sequence_of(items)
        assert sequence is not None
        return collect(sequence)
    return DECLINED


instead_of(list)(listed)
instead_of(tuple)(lambda items: DECLINED if (made := listed(items)) is DECLINED else tuple(made))


def _sequences(*iterables: Any) -> list[Sequence] | None:
    """Take all the iterables as Sequences, or none."""
    cursors = [id(x) for x in iterables if type(x) is Cursor]
    others = [sequence_of(x) for x in iterables if type(x) is not Cursor]
    if None in others or len(set(cursors)) < len(cursors) or not iterables:
        return None
    return [x.take() if type(x) is Cursor else others.pop(0) for x in iterables]  # type: ignore[misc]


def _is_generated(x: Any) -> bool:
    return type(x) is Clause and type(x.iterable) is Generated


def _shortest(parts: list[Sequence]) -> Any:
    lengths = [part.length() for part in parts if part.length() is not MOST] or [MOST]
    return reduce(lambda a, b: a if alike([a], [b]) else operate(ops.MINIMUM, a, b), lengths)


@instead_of(zip, always=True)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    places = [k for k, x in enumerate(iterables) if _is_generated(x)]
    others = [x for x in iterables if not _is_generated(x)]
    if len(places) == 1 and not strict and (rows := _zip(*others)) is not DECLINED:
        rest = rows.take()
        return in_python(prelude.beside)(iterables[places[0]], *places, rest.length(), rest.item)
    if (parts := _sequences(*iterables)) is None:
        return DECLINED
    for part in parts[1:] if strict else ():
        equal = part.length() == parts[0].length()
        if equal is False:
            raise ValueError("zip() was given arguments of different lengths")
        require(equal, ValueError, "zip() was given different lengths")
    site = next((part.site for part in parts if part.site), None)
    length = partial(_shortest, parts)
    return Cursor(Sequence(length, lambda i: tuple(part.item(i) for part in parts), site=site))


@instead_of(enumerate, always=True)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if _is_generated(iterable):
        return current().call(prelude.numbered, iterable, start)
    if (parts := _sequences(iterable)) is None:
        return DECLINED
    return Cursor(parts[0]._replace(item=lambda i: (i + start, parts[0].item(i))))


@instead_of(reversed, always=True)
def _reversed(items: Any) -> Any:
    if type(items) is Cursor or (whole := sequence_of(items)) is None:
        return DECLINED
    count = whole.length()
    return Cursor(whole._replace(length=lambda: count, item=lambda i: whole.item(_back(count, i))))


def _back(count: Any, i: Any) -> Any:
    k = count - 1 - i
    if type(k) is Traced:
        k.atom.low = max(k.atom.low, 0)  # type: ignore[misc]
    return k


@instead_of(map, always=True)
def _map(function: Function, *iterables: Any) -> Any:
    if (rows := _zip(*iterables)) is DECLINED:
        return map(current().callee(function), *iterables)
    whole, call = rows.take(), current().callee(function)
    return Cursor(whole._replace(item=lambda i: call(*whole.item(i))))


@instead_of(filter, always=True)
def _filter(function: Function | None, items: Any) -> Any:
    test = current().callee(function or bool)
    return fresh(Clause(items, lambda x: Filter(truth(test(x)), lambda: Yield(x))))


@instead_of(itertools.count, always=True)
def _count(start: Any = 0, step: Any = 1) -> Any:
    return Cursor(Sequence(lambda: MOST, lambda i: start + step * i))


@instead_of(itertools.repeat, always=True)
def _repeat(x: Any, times: Any = MOST) -> Any:
    count = times if times is MOST else TracedRange(0, times).length
    return Cursor(Sequence(lambda: count, lambda i: x))


@instead_of(itertools.starmap, always=True)
def _starmap(function: Function, rows: Any) -> Any:
    call = current().callee(function)
    return fresh(Clause(rows, lambda row: Yield(call(*row))))


instead_of(itertools.chain, always=True)(lambda *parts: current().call(prelude.chained, parts))
instead_of(itertools.chain.from_iterable, always=True)(in_python(prelude.chained))
instead_of(itertools.takewhile)(in_python(prelude.while_true))
instead_of(itertools.pairwise, always=True)(in_python(prelude.neighbours))
instead_of(np.ndenumerate, always=True)(in_python(prelude.with_positions))


@instead_of(itertools.islice, always=True)
def _islice(items: Any, *ends: Any) -> Any:
    is_followed = _is_generated(items) or isinstance(items, (list, tuple, np.ndarray))
    if not is_followed or not set(map(type, ends)) <= {int, type(None)}:
        return DECLINED
    itertools.islice((), *ends)  # checks them
    return current().call(prelude.some_of, items, range(*slice(*ends).indices(MOST)))


@instead_of(itertools.accumulate, always=True)
def _accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Any:
    return current().call(prelude.running, items, func or operator.add, initial)


def _as_it_is_now(items: Any) -> Any:
    """Copy what may change, as `product` and its kin do before they give anything."""
    if isinstance(items, list):
        return item(items, slice(None))
    return fresh(items.copy()) if isinstance(items, np.ndarray) and items.ndim == 1 else items


def _choices(choose: Function, items: Any, *args: Any, **kwargs: Any) -> Any:
    """Go over the choices of positions, which are a table of integers."""
    if type(items) is Cursor or (whole := sequence_of(_as_it_is_now(items))) is None:
        return DECLINED
    picks = np.array(list(choose(range(whole.length().__index__()), *args, **kwargs)), np.int64)
    columns = [np.ascontiguousarray(column) for column in picks.T] if len(picks) else []

    def choice(i: Any) -> tuple[Any, ...]:
        return tuple(whole.item(as_python(item(column, i))) for column in columns)

    return Cursor(Sequence(lambda: len(picks), choice))


for _name in ("combinations", "permutations", "combinations_with_replacement"):
    instead_of(getattr(itertools, _name), always=True)(partial(_choices, getattr(itertools, _name)))


@instead_of(itertools.product, always=True)
def _product(*iterables: Any, repeat: int = 1) -> Any:
    if not iterables or any(type(x) is Cursor or sequence_of(x) is None for x in iterables):
        return DECLINED

    def step(chosen: tuple[Any, ...], rest: tuple[Any, ...]) -> Any:
        return Clause(rest[0], lambda x: step((*chosen, x), rest[1:])) if rest else Yield(chosen)

    return fresh(step((), tuple(map(_as_it_is_now, iterables)) * repeat))


@instead_of(np.ndindex, always=True)
def _ndindex(*shape: Any) -> Any:
    return _product(*map(range, shape[0] if shape and type(shape[0]) is tuple else shape))
