"""Splits arguments into a signature, which selects a trace, and the numbers that it is run on."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from types import MethodType
from typing import Any

import numpy as np

from engine import tracing
from engine.compiler.trace import Traced
from engine.op import NUMBERS
from engine.value import Value

NUMBER, VALUE = ("number",), ("value",)
PLAIN = {float, int, np.float64, np.float32, np.int64, np.int32, np.uint8}
_BY_VALUE = (str, bytes, bool, type(None), range, Enum, MethodType, frozenset, np.dtype)


class Fixed:
    """An argument that is no number, such as a model. Each one gets a trace of its own."""

    def __init__(self, thing: Any, by_value: bool = False) -> None:
        self.thing = thing
        by_value = (by_value and not isinstance(thing, Value)) or isinstance(thing, _BY_VALUE)
        self.key = (type(thing), thing) if by_value else id(thing)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.key == other.key


class Values(list[Value]):
    """A chunk of arguments that are Values."""


def array_signature(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Hashable:
    """Return the signature of an array. One of bools is a mask, with arithmetic of its own."""
    return ("mask" if dtype.kind == "b" else "array", shape)


def flatten(x: Any, chunks: list[Any]) -> Hashable:
    """Return the signature of `x`, and append its numbers, arrays and lists of them to `chunks`."""
    kind: Any = type(x)
    if kind is np.ndarray and x.dtype.kind in "fiub":
        chunks.append(x)
        return array_signature(x.shape, x.dtype)
    if kind in PLAIN or (kind is not bool and isinstance(x, NUMBERS)):
        chunks.append(x if kind in PLAIN else float(x))
        return NUMBER
    if isinstance(x, Value):
        chunks.append(Values([x]))
        return VALUE
    if isinstance(x, (list, tuple)):
        kind = kind if hasattr(kind, "_fields") else list if isinstance(x, list) else tuple
        kinds = set(map(type, x))
        if kinds <= PLAIN:
            chunks.append(x)
            return ("numbers", kind, len(x))
        if all(issubclass(k, Value) for k in kinds):
            chunks.append(Values(x))
            return ("values", kind, len(x))
        return ("sequence", kind, *[flatten(item, chunks) for item in x])
    if kind is dict:
        return (
            "dict",
            tuple([Fixed(key, by_value=True) for key in x]),
            *[flatten(item, chunks) for item in x.values()],
        )
    if isinstance(x, (complex, np.complexfloating, np.ma.MaskedArray, np.matrix)):
        raise TypeError(f"jit takes real numbers and plain arrays, not a {kind.__name__}")
    if hasattr(x, "to_numpy"):
        raise tracing.refusal(
            f"passes a {kind.__name__}, whose labels and methods jit cannot follow. "
            "Pass its .to_numpy() instead."
        )
    if hasattr(x, "__array__") and not isinstance(x, type):
        array = np.asarray(x)
        if array.dtype.kind in "fiub":
            return flatten(array, chunks)
        if array.dtype != object:
            raise TypeError(f"jit takes arrays of real numbers or Values, not of {array.dtype}")
        return ("objects", array.shape, flatten(array.ravel().tolist(), chunks))
    return Fixed(x)


def rebuild(signature: Any, stand_ins: Callable[[int, bool], list[Any]]) -> Any:
    """Make an argument that has `signature`, from `stand_ins(count, is_value)`."""
    if isinstance(signature, Fixed):
        return signature.thing
    form, *details = signature
    if form in ("number", "value"):
        return stand_ins(1, form == "value")[0]
    if form == "array":
        return Traced.gather(stand_ins(math.prod(details[0]), False), details[0])
    if form == "mask":
        return rebuild(("array", *details), stand_ins) != 0
    if form == "objects":
        return Traced.gather(rebuild(details[1], stand_ins), details[0])
    if form in ("numbers", "values"):
        items = list(stand_ins(details[1], form == "values"))
    else:
        items = [rebuild(item, stand_ins) for item in details[1:]]
    if form == "dict":
        return {key.thing: item for key, item in zip(details[0], items, strict=True)}
    return getattr(details[0], "_make", details[0])(items)


def fixed_in(signature: Any) -> Iterator[Any]:
    """Yield the arguments in a signature that are no numbers."""
    if isinstance(signature, Fixed):
        yield signature.thing
    elif isinstance(signature, tuple):
        for part in signature:
            yield from fixed_in(part)


def contents(x: Any) -> list[Any]:
    """List what is in a rebuilt argument, to tell afterwards whether the function changed it."""
    if isinstance(x, np.ndarray):
        return list(x.flat)
    if isinstance(x, (list, tuple, dict)):
        items = x.values() if isinstance(x, dict) else x
        return [inner for item in items for inner in contents(item)]
    return [x]
