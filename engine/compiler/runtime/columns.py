"""Reads the arguments of `map`, `mean` and training as columns, with an entry for each row."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from engine.compiler import tuning
from engine.compiler.capture.signature import (
    EXACT,
    SHORT,
    Fixed,
    Nest,
    Signature,
    Slot,
    pack,
    readable,
)
from engine.compiler.ir.form import BOOL, F64, INT, DType
from engine.structures import opened
from engine.value import Value

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class Uneven(Exception):
    """The rows differ in more than their numbers."""


def row_count(args: Sequence[Any]) -> int:
    """Return how many rows each argument has."""
    if not args:
        raise TypeError("map and mean need a positional argument with rows")
    for position, x in enumerate(args, 1):
        if type(x) is np.ndarray and x.ndim:
            continue
        if not hasattr(x, "__len__") or isinstance(x, (str, dict)) or getattr(x, "ndim", 1) == 0:
            raise TypeError(
                f"positional argument {position} has no rows. Pass it by keyword to share it"
            )
    counts = [len(x) for x in args]
    if len(set(counts)) > 1:
        raise ValueError(f"the arguments must have as many rows as each other, not {counts}")
    return counts[0]


def iterable(x: Any) -> Any:
    """Return something that gives the rows of `x`. A DataFrame itself would give its labels."""
    return np.asarray(x) if hasattr(x, "__array__") and not isinstance(x, np.ndarray) else x


def is_dense(column: Any) -> bool:
    """Say whether a few of a column's rows have so few zeros that to look for them is a waste."""
    sample = column[:: len(column) // 16 + 1]
    if sample.dtype.hasobject:
        return False
    return bool(np.count_nonzero(sample) > (1 - tuning.FEW_ZEROS) * sample.size)


def split(x: Any, columns: list[Any]) -> Signature:
    """Return the signature of a row of `x`, and append a column for each Slot of it."""
    if type(x) is np.ndarray and x.dtype.kind in "fiub":
        columns.append(x)
        return _row_slot(x.dtype, x.shape[1:])
    x = iterable(x)
    if not isinstance(x, np.ndarray):
        return _shared(x if type(x) is list else list(x), columns)
    if x.dtype.kind in "OUS" and x.size and not isinstance(x.item(0), (Value, *_NUMBERS)):
        return _shared(list(x), columns)
    whole = pack(x, columns)
    assert isinstance(whole, Slot)
    return _row_slot(whole.dtype, x.shape[1:], whole.is_value)


@lru_cache(maxsize=256)
def _row_slot(dtype: DType, shape: tuple[int, ...], is_value: bool = False) -> Slot:
    dtype = readable(dtype)
    return Slot(np.ndarray if shape else Value if is_value else dtype.type, dtype, shape, is_value)


def _shared(rows: list[Any], columns: list[Any]) -> Signature:
    kinds = set(map(type, rows))
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return _numbers(rows, kinds, columns)
    if kinds in ({list}, {tuple}) and (slot := _sequences(rows, columns)):
        return slot
    if not callable(rows[0]) and (first := opened(rows[0])) is not None:
        parts = [opened(row) for row in rows]
        alike = [p[1] for p in parts if p and p[0] == first[0] and len(p[1]) == len(first[1])]
        if len(alike) < len(rows):
            raise Uneven
        places = zip(*alike, strict=True)
        return Nest(first[0], tuple([_shared(list(place), columns) for place in places]))
    pieces: list[Any] = []
    signature, *others = {pack(row, pieces) for row in rows}
    if others:
        raise Uneven
    if not isinstance(signature, Fixed):
        columns.append(np.array(pieces, object if getattr(signature, "is_value", 0) else None))
    return signature


def _numbers(rows: list[Any], kinds: set[type], columns: list[Any]) -> Slot:
    if kinds == {int} and max(-min(rows), max(rows)) > EXACT:
        raise Uneven
    if len(kinds) == 1 and kinds != {bool}:
        slot = pack(rows[0], [])
    elif kinds and all(issubclass(kind, (bool, np.bool_)) for kind in kinds):
        slot = Slot(bool, BOOL)
    else:
        whole = kinds and not any(issubclass(kind, (float, np.floating)) for kind in kinds)
        slot = Slot(int, INT) if whole else Slot(float, F64)
        if int in kinds and any(type(x) is int and abs(x) > 2**53 for x in rows):
            raise Uneven
    if not isinstance(slot, Slot):
        raise Uneven
    columns.append(np.array(rows, slot.dtype))
    return slot


def _sequences(rows: list[Any], columns: list[Any]) -> Slot | None:
    """Return one Slot for lists of like things. A few unlike ones each keep their own."""
    width = len(rows[0])
    if len(set(map(len, rows))) > 1:
        raise Uneven
    flat, found = list(chain.from_iterable(rows)), list[Any]()
    if not flat or (width <= SHORT and len(set(map(type, flat))) > 1):
        return None
    try:
        item = _shared(flat, found)
    except Uneven:
        return None
    if not isinstance(item, Slot):
        return None
    columns.append(found[0].reshape(len(rows), width, *item.shape))
    return item._replace(shape=(width, *item.shape), lists=(type(rows[0]), *item.lists))
