"""Restates the commonest facts as calls of C functions, which machine code makes sooner.

Where all of a fact's probes give their results, the fact holds. They must be made in order, and
none after one that fails. They use only the C interfaces that Python and NumPy publish.
"""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterable
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.watching.likeness import ABSENT, SCALARS

_INT, _WORD = 2**32 - 1, -1


class Probe(NamedTuple):
    """A call and its result, as machine words."""

    function: str
    arguments: tuple[int, ...]
    result: int
    kept: Any  # what the addresses lead to
    bits: int  # those of the result that count


class _Header(ctypes.Structure):
    """The fields of an array that follow those of every object."""

    _fields_ = (
        ("data", ctypes.c_size_t), ("ndim", ctypes.c_int), ("shape", ctypes.c_size_t),
        ("strides", ctypes.c_size_t), ("base", ctypes.c_size_t), ("dtype", ctypes.c_size_t),
    )  # fmt: skip


def items(mapping: Any, keys: Iterable[Any], found: Any = ABSENT) -> list[Probe]:
    """State that each key leads to `found`. A number is left out, as an equal one would do."""
    if type(mapping) is MappingProxyType:  # as a class shows its dict
        (mapping,) = gc.get_referents(mapping)
    if type(mapping) is not dict or {*map(type, keys)} != {str} or issubclass(type(found), SCALARS):
        return []
    if found is ABSENT:
        return [_probe("PyDict_Contains", (mapping, key), 0, bits=_INT) for key in keys]
    return [_probe("PyDict_GetItemWithError", (mapping, key), id(found), found) for key in keys]


def code(function: FunctionType, found: Any) -> list[Probe]:
    """State that a function runs the code `found`."""
    return [_probe("PyFunction_GetCode", (function,), id(found), found)]


def array(live: NDArray[Any], saved: NDArray[Any], memory: bytes | bytearray) -> list[Probe]:
    """State that an array is laid out like its copy `saved`, and holds the bytes of `memory`.

    The header comes first: while that is as it was, the addresses in it are safe to read.
    """
    start, size = id(live) + object.__basicsize__, ctypes.sizeof(_Header)
    header = _Header.from_buffer_copy(ctypes.string_at(start, size))
    plain = np.asarray(live)
    if (plain.shape, plain.strides) != (saved.shape, saved.strides):
        return []
    if plain.dtype is not saved.dtype or not plain.flags.forc:
        return []
    shape, strides = (np.array(x, np.intp).tobytes() for x in (plain.shape, plain.strides))
    parts = [(start, bytes(header)), (header.shape, shape), (header.strides, strides)]
    return [_bytes(at, x, (live, saved)) for at, x in (*parts, (header.data, memory)) if x]


def _probe(
    function: str, objects: tuple[Any, ...], result: int, kept: Any = None, bits: int = _WORD
) -> Probe:
    return Probe(function, tuple(map(id, objects)), result, (objects, kept), bits)


def _bytes(address: int, expected: bytes | bytearray, kept: Any) -> Probe:
    held = np.frombuffer(expected, np.uint8)
    return Probe("memcmp", (address, held.ctypes.data, len(held)), 0, (held, kept), _INT)
