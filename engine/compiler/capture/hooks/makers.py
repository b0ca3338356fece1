"""What rewritten code calls in place of NumPy's makers of arrays."""

from __future__ import annotations

import operator
from itertools import islice
from typing import Any

import numpy as np

from engine.arrays.basis import demand
from engine.compiler.capture.flow.sequences import Clause, Cursor, TracedRange
from engine.compiler.capture.guards.effects import excused
from engine.compiler.capture.hooks.access import fresh
from engine.compiler.capture.hooks.substitutes import DECLINED, instead_of
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.memory import integer, most
from engine.compiler.capture.stand_ins.scalars import Traced
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import OPEN


def _array(
    x: Any, dtype: Any = None, *, copy: bool = False, ndmin: int = 0, order: Any = None
) -> Any:
    if type(x) in (Cursor, Clause):
        raise TypeError("an array cannot be made of a generator: make a list of it first")
    is_new = not isinstance(x, np.ndarray)
    array = current().array(list(x) if type(x) is TracedRange else x)
    array = array.astype(array.dtype if dtype is None else dtype, copy=copy or is_new)
    return array.reshape((1,) * (ndmin - array.ndim) + array.shape)


instead_of(np.array, np.copy)(
    lambda x, dtype=None, copy=True, **rest: _array(x, dtype, copy=copy, **rest)
)
instead_of(np.asarray, np.asanyarray)(_array)


@instead_of(np.ascontiguousarray)
def _contiguous(x: Any, dtype: Any = None) -> Any:
    return _array(x, dtype, copy=not whole.is_contiguous(view_of(x)))


instead_of(np.asfortranarray)(lambda x, dtype=None: _contiguous(_array(x).T, dtype).T)


@instead_of(np.fromiter)
def _fromiter(items: Any, dtype: Any, count: int = -1) -> Any:
    call, count = current().call, operator.index(count)
    found = _array(call(list, items if count < 0 else call(islice, items, count)), dtype)
    demand(found.shape[0] >= count, f"np.fromiter is given fewer than {count} items")
    return found


@instead_of(np.random.RandomState, always=True)
def _random_state(seed: Any = None) -> Any:
    """Given a seed, it asks the system for another all the same, and throws that away."""
    return DECLINED if seed is None else fresh(excused(np.random.RandomState, seed))


@instead_of(np.finfo, always=True)
def _finfo(dtype: Any) -> Any:
    """NumPy's own fits ask for the precision of an array, whose elements may be Values."""
    return np.finfo(float) if isinstance(dtype, np.dtype) and dtype.kind == "O" else DECLINED


def _length(n: Any) -> Any:
    """A length may follow a loop's index, if that bounds it. Any other must be known."""
    is_bounded = type(n) is Traced and n.kind.dtype.kind == "i" and most(n) != OPEN
    return n if is_bounded and n.atom.low >= 0 else operator.index(n)


@instead_of(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    lengths = list(map(_length, shape if isinstance(shape, (tuple, list)) else [shape]))
    return current().broadcast(_array(fill_value, dtype), lengths).copy()


instead_of(np.zeros, np.empty)(lambda shape, dtype=float: _full(shape, 0, dtype))
instead_of(np.ones)(lambda shape, dtype=float: _full(shape, 1, dtype))


@instead_of(np.arange)
def _arange(*ends: Any, **options: Any) -> Any:
    if options or not all(isinstance(end, (int, np.integer)) for end in ends):
        return DECLINED
    numbers = TracedRange(*ends)
    shape = (_length(numbers.length),)
    return TracedArray(whole.generate(shape, lambda i: numbers.item(integer(i[0], numbers.causes))))


for _code in "?bhilqBHILQfd":
    instead_of(np.dtype(_code).type)(lambda x, dtype=_code: _array(x, dtype)[()])
