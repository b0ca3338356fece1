"""Splits arguments or results into a signature, which selects a trace, and pieces of numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from engine import tracing
from engine.arrays.array import Array, elements, places_of
from engine.arrays.places import Places
from engine.arrays.storage import Parameter
from engine.compiler.capture.guards.origins import is_library
from engine.compiler.ir.form import BOOL, F32, F64, INT, DType
from engine.structures import Container, opened
from engine.value import Value

SHORT = 16  # a longer list of arrays, or of ints mixed with floats, is one piece
EXACT = 2**62  # the largest of Python's integers that is passed as a number
_LARGE = 64  # fewer leaves are quicker to take one by one than to locate
_BY_VALUE = (str, bytes, int, type(None), range, Enum, MethodType, frozenset, np.dtype)
_PLAIN_ARITHMETIC = (None, np.ndarray.__array_ufunc__, Array.__array_ufunc__)


class Slot(NamedTuple):
    """A piece: a number, a Value or an array, or nested lists and tuples of equal ones."""

    element: type  # float, int, bool, one of NumPy's scalars, Value, or np.ndarray
    dtype: DType
    shape: tuple[int, ...] = ()
    is_value: bool = False
    lists: tuple[type, ...] = ()  # list or tuple, for each of the first axes
    by_columns: bool = False  # whether its buffer has the axes in reverse, as its leaves' Store has


class Fixed:
    """What is no number, such as a string or a model. Each one gets a trace of its own."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing
        self.key = (type(thing), thing) if isinstance(thing, _BY_VALUE) else id(thing)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.key == other.key


class Nest(NamedTuple):
    """A container of other signatures."""

    container: Container
    items: tuple[Signature, ...]


Signature = Slot | Fixed | Nest

_NUMBERS: dict[type, Slot] = {float: Slot(float, F64), int: Slot(int, INT)} | {
    kind: Slot(kind, np.dtype(kind)) for kind in {np.dtype(code).type for code in "?bhilqBHILfd"}
}
_VALUE = Slot(Value, F64, is_value=True)


def readable(dtype: DType) -> DType:
    """Return the type in which compiled code reads an array of `dtype`."""
    if dtype.kind == "f" and dtype.itemsize not in (4, 8):
        return F64
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_extended(x: Any) -> bool:
    """Say whether a user's class adds to a number or a container what a stand-in would lack."""
    if isinstance(x, dict):
        adds = bool(getattr(x, "__dict__", None))
    else:
        adds = isinstance(x, (float, list, tuple)) and not hasattr(x, "_fields")
    return adds and type(x) not in (float, list, tuple) and not is_library(type(x))


def stored_at(piece: Any) -> Places | None:
    """Return where the Values of a piece live, if it is an array of leaves in Stores."""
    if type(piece) is not Array:
        return None
    is_worth_it = piece._known or (piece.size >= _LARGE and type(piece.item(0)) is Parameter)
    return places_of(piece) if is_worth_it else None


def pack(x: Any, pieces: list[Any], is_argument: bool = False) -> Signature:
    """Return the signature of `x`, and append the part of it that fills each Slot to `pieces`."""
    if slot := (is_argument and stored_slot(x)) or _slot(x):
        pieces.append(x)
        return slot
    if is_extended(x):
        return Fixed(x)
    # A model that is a dataclass keeps its identity, and its weights stay where they are.
    if not callable(x) and (parts := opened(x)) is not None:
        return Nest(parts[0], tuple([pack(item, pieces, is_argument) for item in parts[1]]))
    if isinstance(x, (complex, np.complexfloating, np.ma.MaskedArray, np.matrix)):
        raise TypeError(f"jit takes real numbers and plain arrays, not a {type(x).__name__}")
    if hasattr(x, "to_numpy"):
        raise tracing.refusal(
            f"passes a {type(x).__name__}, whose labels and methods jit cannot follow. "
            "Pass its .to_numpy() instead."
        )
    if isinstance(x, (float, np.floating)):
        return pack(float(x), pieces)
    if hasattr(x, "__array__") and not is_library(type(x)):
        return Fixed(x)
    if getattr(type(x), "__array_ufunc__", None) not in _PLAIN_ARITHMETIC:
        raise tracing.refusal(
            f"passes a {type(x).__name__}, which has arithmetic of its own, as for units. "
            "Pass np.asarray of it instead."
        )
    if hasattr(x, "__array__") and not isinstance(x, (type, str)):
        array = np.asarray(x)
        if array.dtype == object and not any(isinstance(item, Value) for item in array.flat):
            array = array.astype(float)
        if _slot(array) is None:
            raise TypeError(f"jit takes arrays of real numbers or Values, not of {array.dtype}")
        return pack(array, pieces)
    return Fixed(x)


def _slot(x: Any) -> Slot | None:
    kind = type(x)
    if kind in _NUMBERS:
        return _NUMBERS[kind] if kind is not int or abs(x) <= EXACT else None
    if kind is np.ndarray and x.dtype.kind in "fiub":
        return _array_slot(x.dtype, x.shape)
    if isinstance(x, Value):
        return _value_slot([x])
    if kind is list or kind is tuple:
        item = _shared_slot(x) if x else None
        return item and Slot(*item[:2], (len(x), *item.shape), item.is_value, (kind, *item.lists))
    is_plain = isinstance(x, np.ndarray) and not isinstance(x, (np.ma.MaskedArray, np.matrix))
    if is_plain and x.dtype == object and any(isinstance(item, Value) for item in elements(x)):
        return Slot(np.ndarray, _value_slot(x).dtype, x.shape, is_value=True)
    return None


@lru_cache(maxsize=1024)
def _array_slot(dtype: DType, shape: tuple[int, ...]) -> Slot:
    return Slot(np.ndarray, readable(dtype), shape)


def stored_slot(x: Any) -> Slot | None:
    """Return the Slot of leaves that lie evenly in one Store, to be passed as they lie."""
    if not (places := stored_at(x)) or (data := places.view("data", x.shape)) is None:
        return None
    return Slot(np.ndarray, data.dtype, x.shape, True, (), data.flags.fnc)


def _value_slot(items: Any) -> Slot:
    """Return the Slot for each of some Values: float32 if all are leaves that are stored so."""
    first = items.item(0) if isinstance(items, np.ndarray) else items[0]
    if type(first) is not Parameter or first._store.data.dtype != F32:
        return _VALUE
    places = places_of(np.asanyarray(items, dtype=object))
    narrow = places and all(store.data.dtype == F32 for store in places.stores)
    return _VALUE._replace(dtype=F32) if narrow else _VALUE


def _shared_slot(items: list[Any] | tuple[Any, ...]) -> Slot | None:
    """Return the Slot that all of some items have."""
    kinds, long = set(map(type, items)), len(items) > SHORT
    if int in kinds and kinds <= {int, float}:
        if kinds == {int}:
            return _NUMBERS[int] if max(-min(items), max(items)) <= EXACT else None
        exact = long and all(abs(x) <= 2**53 for x in items if type(x) is int)
        return _NUMBERS[float] if exact else None
    if len(kinds) == 1 and (kind := next(iter(kinds))) in _NUMBERS:
        return _NUMBERS[kind]
    if kinds == {bool} and long:
        return Slot(bool, BOOL)
    if all(issubclass(kind, Value) for kind in kinds):
        return _value_slot(items)
    if (first := _slot(items[0])) is None or not (long or first.lists):
        return None
    return first if all(_slot(item) == first for item in items[1:]) else None


def unpack(signature: Signature, make: Callable[[Slot], Any]) -> Any:
    """Return what has `signature`, with `make(slot)` for each Slot in turn."""
    if isinstance(signature, Nest):
        return signature.container.fill([unpack(item, make) for item in signature.items])
    return signature.thing if isinstance(signature, Fixed) else make(signature)


def ends(signature: Signature) -> Iterator[Slot | Fixed]:
    """Yield all that is no container, in order."""
    if isinstance(signature, Nest):
        yield from (Fixed(key) for key in signature.container.keys if not isinstance(key, str))
        for item in signature.items:
            yield from ends(item)
    else:
        yield signature


def slots(signature: Signature) -> list[Slot]:
    """List the Slots, in the order of the pieces."""
    return [end for end in ends(signature) if isinstance(end, Slot)]
