"""Turns the pieces of arguments into arrays for compiled code, and its arrays into results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.arrays.array import Array, as_array, floats
from engine.compiler.capture.signature import Fixed, Nest, Signature, Slot, stored_at, unpack
from engine.value import Value

_PYTHONS = (float, int, bool, Value)


def numbers(slot: Slot, piece: Any, copy: bool = False) -> NDArray[Any]:
    """Return a piece as compiled code reads it: in place if it can, unless `copy`."""
    if slot.is_value:
        piece = piece.data if stored_at(piece) else floats(piece)
        piece = piece.T if slot.by_columns else piece
    if copy:
        return np.array(piece, slot.dtype, order="C")
    array = np.asarray(piece, slot.dtype, "C")
    return array if array.flags.aligned else array.copy()


def members(piece: Any) -> list[Value]:
    """List the Values of a piece. A plain number among them becomes a constant."""
    return [piece] if isinstance(piece, Value) else as_array(piece).ravel().tolist()


def rebuilt(slot: Slot, array: NDArray[Any], depth: int = 0) -> Any:
    """Return the contents of an array in the types that `slot` names."""
    lists = slot.lists[depth:]
    if slot.element in _PYTHONS and tuple not in lists:
        return array.tolist()
    if lists:
        return lists[0]([rebuilt(slot, array[k, ...], depth + 1) for k in range(len(array))])
    return _typed(array) if slot.element is np.ndarray else array[()]


def first_row(slot: Slot, column: NDArray[Any]) -> Any:
    """Return what iterating gives first, or zeros like it if there are no rows."""
    rows = column[:1] if len(column) else np.zeros((1, *slot.shape))
    return rebuilt(slot, (rows if slot.is_value else numbers(slot, rows))[0, ...])


def result(signature: Signature, arrays: Iterator[NDArray[Any]]) -> Any:
    """Return what one call returns."""
    if type(signature) is Slot:
        return rebuilt(signature, next(arrays))
    return unpack(signature, lambda slot: rebuilt(slot, next(arrays)))


def stacked(signature: Signature, arrays: Iterator[NDArray[Any]]) -> Any:
    """Return what `map` returns: an array for each number, array or rectangular list."""
    if isinstance(signature, Slot):
        return _apart(next(arrays), signature.lists)
    if isinstance(signature, Fixed):
        return signature.thing
    items = [stacked(item, arrays) for item in signature.items]
    return np.stack(items, axis=1) if _list_shape(signature) else signature.container.fill(items)


def _typed(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(Array) if array.dtype.hasobject else array


def _apart(array: NDArray[Any], lists: Sequence[type]) -> Any:
    """A tuple holds several outputs, so it stays a tuple, and so do the lists around one."""
    if tuple not in lists:
        return _typed(array)
    return lists[0]([_apart(array[:, k], lists[1:]) for k in range(array.shape[1])])


def _list_shape(signature: Signature) -> tuple[int, ...] | None:
    """Return the shape of a number, or of a rectangular list of numbers of any types."""
    if isinstance(signature, Slot):
        is_list = signature.element is not np.ndarray and tuple not in signature.lists
        return signature.shape if is_list else None
    if not isinstance(signature, Nest) or signature.container.kind is not list:
        return None
    shape, *others = {_list_shape(item) for item in signature.items} or {None}
    return None if others or shape is None else (len(signature.items), *shape)
