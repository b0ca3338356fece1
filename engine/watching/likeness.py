"""Reads state without running anyone's code, and says whether two things are the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from numbers import Number
from operator import eq, is_
from threading import get_ident
from types import CellType, GetSetDescriptorType, MemberDescriptorType
from typing import Any, NoReturn

import numpy as np

from engine.op import Operand
from engine.tracing import recorders

ABSENT: Any = object()
SCALARS = (float, int, str, bytes, np.number, np.bool_, Number)
FIELDS = (MemberDescriptorType, GetSetDescriptorType)  # slots, and their like in built-in types


def from_class(kind: type, name: str) -> Any:
    """Return what a class or its bases define as `name`, unbound, or ABSENT."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def stored(owner: Any, name: str) -> Any:
    """Return what `owner` keeps as `name` in a slot or its `__dict__`, or ABSENT."""
    if issubclass(type(owner), type):
        return vars(owner).get(name, ABSENT)
    try:
        field = from_class(type(owner), name)
        if isinstance(field, FIELDS):
            return field.__get__(owner)
        return dict.get(vars(owner), name, ABSENT)
    except (AttributeError, TypeError):
        return ABSENT


def inside(cell: CellType) -> Any:
    """Return a cell's contents, or ABSENT."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def same(old: Any, new: Any) -> bool:
    """Say whether two things are one, or are numbers or strings that nothing could tell apart."""
    if old is new:
        return True
    if type(old) is not type(new) or not isinstance(old, SCALARS) or isinstance(old, Operand):
        return False
    return bool(old == new and old != 0) or repr(old) == repr(new)  # signed zeros, NaN


def identical(old: Sequence[Any], new: Sequence[Any]) -> bool:
    """Say whether two sequences have the same entries."""
    return len(old) == len(new) and (all(map(is_, old, new)) or all(map(same, old, new)))


def copied(x: Any) -> Any:
    """Copy a nest of lists, tuples, dicts and arrays, but nothing else that is in it."""
    if type(x) in (list, tuple):
        return type(x)(map(copied, x))
    if type(x) is dict:
        return {key: copied(item) for key, item in x.items()}
    return x.copy() if type(x) is np.ndarray else x


def alike(old: Any, new: Any) -> bool:
    """Say whether two results hold the same things."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, (list, tuple)):
        return len(old) == len(new) and all(map(alike, old, new))
    if isinstance(old, dict):
        return alike([*old.items()], [*new.items()])
    if isinstance(old, np.ndarray):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            return False
        return old.tobytes() == new.tobytes() or (
            old.dtype == object and alike([*old.flat], [*new.flat])
        )
    if isinstance(old, (*SCALARS, Operand)):
        return same(old, new)
    return isinstance(old, (Hashable, set)) and (old == new) is True


def recorded_by(recorder: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function with another recorder for this thread, or with none."""
    thread = get_ident()
    before = recorders.get(thread)
    try:
        if recorder:
            recorders[thread] = recorder
        elif before:
            del recorders[thread]
        return function(*args)
    finally:
        if before:
            recorders[thread] = before
        elif recorder and thread in recorders:
            del recorders[thread]


class _NoOps:
    """A recorder under which Values cannot be compared."""

    def apply(self, *_: Any) -> NoReturn:
        raise ValueError


_NO_OPS = _NoOps()


def same_rows(old: list[list[Any]], new: list[list[Any]]) -> bool:
    """Say whether lists of Values, numbers and things that equal only themselves are as they were.

    Comparing lists is twenty times quicker than any loop, as it skips entries that are identical.
    It would take an equal Value for the same one, so here a Value that is asked stops it.
    """
    try:
        if recorded_by(_NO_OPS, eq, old, new):
            return True
    except Exception:
        pass
    return all(map(identical, old, new))
