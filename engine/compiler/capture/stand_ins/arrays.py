"""TracedArray: the stand-in for a NumPy array, of numbers or of Values."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from engine.arrays.methods import Methods
from engine.arrays.table import unsupported
from engine.compiler.capture.stand_ins import indexing, whole
from engine.compiler.capture.stand_ins.memory import (
    Shape,
    Storage,
    View,
    alike,
    index_of,
    most,
    nest,
)
from engine.compiler.capture.stand_ins.scalars import (
    Operators,
    Traced,
    as_python,
    atom_of,
    is_number,
    kind_of,
    lifted,
    require,
)
from engine.compiler.capture.tape.kinds import FROM_DATA, Causes, Kind
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import BOOL, F64, DType
from engine.op import Op
from engine.tracing import READS, WRITES, TraceError

_MASKED = (
    "selects x[mask], whose length depends on the data, and compiled code needs fixed shapes. "
    "Write np.where(mask, x, 0) instead."
)


def view_of(x: Any) -> View:
    """Return any array, nest of lists or single number as a View."""
    return (x if type(x) is TracedArray else current().array(x)).view_


def result(view: View) -> Any:
    """Return an array or, as NumPy does for no axes, a number."""
    return TracedArray(view) if view.shape else whole.element(view, ())


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        new = getattr(self, f"__{name}__")(other)
        old, kind = (getattr(x, "array", x).kind for x in (self, new))
        if not np.can_cast(kind.dtype, old.dtype, "same_kind"):
            raise TypeError(f"cannot cast {kind.dtype} into an array of {old.dtype} in place")
        self[...] = new
        return self

    return method


class _Mutable(Operators):
    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("sub"), _in_place("mul")
    __itruediv__, __ipow__ = _in_place("truediv"), _in_place("pow")
    __ifloordiv__, __imod__ = _in_place("floordiv"), _in_place("mod")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")
    __ilshift__, __irshift__, __imatmul__ = map(_in_place, ("lshift", "rshift", "matmul"))


class TracedArray(Methods, _Mutable):
    """An array. To `isinstance` it is an ndarray."""

    def __init__(self, view: View) -> None:
        self.view_ = view

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def causes(self) -> Causes:  # type: ignore[override]
        return self.view_.causes

    @property
    def kind(self) -> Kind:
        return self.view_.kind

    @property
    def dtype(self) -> DType:
        return np.dtype(object) if self.kind.is_value else self.kind.dtype

    @property
    def shape(self) -> Shape:
        return self.view_.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def data(self) -> Any:
        numbers = current().number(self)
        if self.kind.is_value:
            numbers.view_.storage.frozen = WRITES
        return numbers

    @property
    def grad(self) -> NoReturn:
        current().refuse(READS, FROM_DATA)

    @property
    def real(self) -> TracedArray:
        return self

    @property
    def flat(self) -> TracedArray:
        return TracedArray(whole.reshaped(self.view_, (self.size,)))

    def length(self) -> Any:
        """Return `len(self)`, which may be traced."""
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __len__(self) -> int:
        return operator.index(self.length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """Come apart into single stand-ins, for code that is not rewritten."""
        is_unsafe = sys._getframe(1).f_code.co_name == "squareform"  # it miscounts references
        if is_unsafe or (dtype is not None and np.dtype(dtype) != object):
            float(self)
        entries = np.empty([int(n) for n in self.shape], object)
        for index in np.ndindex(entries.shape):
            entries[index] = self[index]
        return entries

    def _key(self, key: Any) -> list[Any]:
        """Return a key's entries, with Views for its arrays."""
        entries: list[Any] = []
        given, axis = list(map(_entry, _entries(key))), 0
        ranks = [len(x.shape) if _is_mask(x) else x is not None and x is not ... for x in given]
        for entry, rank in zip(given, ranks, strict=True):
            if _is_mask(entry):
                _require_fit(entry.shape, self.shape[axis:])
            entries += map(view_of, entry.nonzero()) if type(entry) is np.ndarray else [entry]
            axis += self.ndim - sum(ranks) if entry is ... else rank
        return entries

    def __getitem__(self, key: Any) -> Any:
        entries = self._key(key)
        if _is_mask(entries[0] if entries else None) and any(map(_narrows, entries[1:])):
            whole_axes = [slice(None)] * len(view_of(key[0]).shape)
            if not any(isinstance(entry, View) for entry in entries[1:]):
                return self[(*whole_axes, *key[1:])][key[0]]
        mask, entries = _mask(entries)
        if mask is not None:
            return Selection(self.copy(), whole.copied(mask))
        if any(isinstance(entry, View) for entry in entries):
            return TracedArray(indexing.gather(self.view_, entries))
        view = indexing.sliced(self.view_, entries)
        if view.shape and any(isinstance(x, np.ndarray) for x in _entries(key)):
            view = whole.copied(view)  # as for any array in a key, though these have no axes
        return TracedArray(view) if any(x is Ellipsis for x in entries) else result(view)

    def __setitem__(self, key: Any, x: Any) -> None:
        self.put_at(key, x)

    def put_at(self, key: Any, x: Any, combine: Op | None = None) -> None:
        """Do `self[key] = x`, or add `x` there once for each time that a place is named."""
        tape, (mask, entries), view = current(), _mask(self._key(key)), self.view_
        if key is ... and not combine and type(x) is TracedArray and view.is_same(x.view_):
            return None
        if mask is not None:
            if type(x) is Selection and alike(x.array.shape, self.shape):
                x = x.under(mask)
            elif np.ndim(x) > self.ndim - len(mask.shape):
                return self.put_at(np.nonzero(TracedArray(mask)), x, combine)
            return self._put_where(mask, x, combine)
        is_fancy = any(isinstance(entry, View) for entry in entries)
        is_single = is_number(type(x)) and not is_fancy
        source = lifted(x) if is_single else view_of(x)
        view.storage.admit(kind_of(source) if is_single else source.storage.kind)
        if is_fancy:
            indexing.scatter(view, entries, source, combine)
        else:
            target = indexing.sliced(view, entries)
            view.storage.causes |= target.causes
            if is_single:
                with nest(target.shape) as index:
                    target.store(index, source, combine)
            else:
                whole.assign(target, source, combine)
        tape.wrote(view.storage.identity)

    def _put_where(self, mask: View, x: Any, combine: Op | None) -> None:
        tape, view, source = current(), self.view_, view_of(x)
        source = whole.copied(source, source.storage.kind)
        view.storage.admit(source.storage.kind)
        source, mask = whole.broadcast(source, self.shape), whole.copied(mask)
        view.storage.causes |= mask.causes
        with nest(self.shape) as index:
            chosen = mask.load(index[: len(mask.shape)])
            with tape.builder.when(atom_of(chosen, BOOL)):
                view.store(index, source.load(index), combine)
        tape.wrote(view.storage.identity)

    def fill(self, x: Any) -> None:
        self[...] = x

    def reshape(self, *shape: Any, order: str = "C") -> TracedArray:
        is_packed = len(shape) == 1 and isinstance(shape[0], (tuple, list))
        lengths = list(shape[0] if is_packed else shape)
        if _is_fortran(order):
            return self.T.reshape(lengths[::-1]).T
        for axis, n in enumerate(lengths):
            if type(n) is not Traced and n == -1:
                kept = int(axis > 0 and Traced in map(type, self.shape[:1]))  # rows, if traced
                kept *= alike(lengths[:1], self.shape[:1])
                size = math.prod(self.shape[kept:])
                others = math.prod(lengths[kept:axis] + lengths[axis + 1 :])
                lengths[axis] = size // max(int(others), 1) if others != 1 else size
        view = self.view_ if whole.can_view(self.view_, lengths) else whole.copied(self.view_)
        return TracedArray(whole.reshaped(view, tuple(lengths)))

    def ravel(self, order: str = "C") -> TracedArray:
        source = self.T if _is_fortran(order) else self
        return (source if whole.is_contiguous(source.view_) else source.copy()).reshape(-1)

    def transpose(self, *axes: Any) -> TracedArray:
        view, given = self.view_, axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if given is None else normalize_axis_tuple(given, self.ndim)
        if len(order) != self.ndim:
            raise ValueError("axes don't match array")
        shape, steps = [view.shape[a] for a in order], [view.steps[a] for a in order]
        return TracedArray(View(view.memory, tuple(shape), view.origin, steps, view.causes))

    @property
    def T(self) -> TracedArray:
        return self.transpose()

    def astype(self, dtype: Any, copy: bool = True) -> TracedArray:
        kind, dtype = self.kind, np.dtype(dtype)
        if dtype.kind not in "biufO":
            raise TypeError(f"compiled code has real numbers only, not {dtype}")
        if dtype.kind == "O" or (dtype == F64 and kind.is_value):
            new = kind
        else:
            new = Kind(dtype, levels=kind.levels if dtype.kind == "f" else frozenset())
        if new == kind and not copy:
            return self
        made = whole.copied(self.view_, new)
        if made.storage.frozen:  # the copy is put off, and still has this one's memory
            made.storage.order = self.view_.storage.order
            return TracedArray(made)
        return TracedArray(whole.laid_out(made, [self.view_]))

    def copy(self, order: str = "C") -> TracedArray:
        if order != "C":
            return self.T.copy().T if order == "F" else self.astype(object)
        return TracedArray(whole.copied(self.view_))

    def __copy__(self, *_: Any) -> TracedArray:
        return self.copy("K")

    __deepcopy__ = __copy__

    def item(self, *index: Any) -> Any:
        if not index and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        x = self[index] if len(index) > 1 else self.flat[index[0] if index else 0]
        return as_python(x)

    def tolist(self) -> Any:
        return current().listed(self) if self.shape else self.item()


def _is_fortran(order: str) -> bool:
    if order not in ("C", "F"):
        raise unsupported(f"reshape or ravel with order={order!r}", "Write 'C' or 'F'.")
    return order == "F"


def _entries(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _entry(x: Any) -> Any:
    """Return an array of a key as a View, or as a plain array if it is a mask that is known."""
    is_known = type(x) is list and x and all(type(item) in (bool, np.bool_) for item in x)
    x = np.asarray(x) if is_known or hasattr(type(x), "to_numpy") else x
    is_array = isinstance(x, (np.ndarray, list, tuple, range, bool, np.bool_))
    if not is_array or (type(x) is np.ndarray and _is_mask(x)):
        return x
    view = view_of(np.zeros(0, int) if type(x) is list and not x else x)
    return view if view.shape or _is_mask(view) else whole.element(view, ())


def _is_mask(x: Any) -> bool:
    kind = x.storage.kind if isinstance(x, View) else x.kind if type(x) is Traced else None
    return x.dtype == BOOL if type(x) is np.ndarray else kind is not None and kind.dtype == BOOL


def _narrows(x: Any) -> bool:
    return x is not Ellipsis and not (type(x) is slice and x == slice(None))


def _mask(entries: list[Any]) -> tuple[View | None, list[Any]]:
    """Return the traced mask that is all of a key, or else a key with positions for masks."""
    if not any(map(_is_mask, entries)):
        return None, entries
    if _is_mask(entries[0]) and not any(map(_narrows, entries[1:])):
        return entries[0], entries
    parts = [map(view_of, np.nonzero(TracedArray(x))) if _is_mask(x) else [x] for x in entries]
    return None, [x for part in parts for x in part]


def _require_fit(mask: Shape, shape: Shape) -> None:
    if len(mask) > len(shape):
        raise IndexError(f"too many indices for an array with {len(shape)} axes")
    for own, n in zip(mask, shape, strict=False):
        if (own == n) is False:
            raise IndexError(f"a mask of shape {mask} does not fit shape {shape}")
        require(own == n, IndexError, "a mask does not fit its array")


class Selection(_Mutable):
    """`array[mask]`. Element by element it is computed with, and stored, in the array's shape.

    For anything else its elements are packed into an array whose length is traced.
    """

    def __init__(self, array: TracedArray, mask: View) -> None:
        self.array, self.mask, self.causes = array, mask, array.causes | mask.causes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def packed(self) -> TracedArray:
        tape, view, rank = current(), self.array.view_, len(self.mask.shape)
        room, rest = math.prod(map(most, self.mask.shape)), view.shape[rank:]
        out, count = Storage.new((room, *rest), self.array.kind), Storage.new((), kind_of(0), 0)
        out.causes, out.frozen, count.causes = self.causes, _MASKED, self.causes
        with nest(self.mask.shape) as at, tape.builder.when(atom_of(self.mask.load(at), BOOL)):
            count.span = 0, room - 1
            done = count.load(())
            with nest(rest) as inner:
                out.store([index_of(done), *inner], view.load([*at, *inner]))
            count.store((), done + 1)
        count.span = 0, room
        tape.aliases.link([out], [view.storage], self.causes)  # a view of it misses later changes
        return TracedArray(View(out, (count.load(()), *rest)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.packed(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.packed()[key]

    def __matmul__(self, other: Any) -> Any:
        if type(other) is Selection and self.array.ndim == other.array.ndim == 1:
            return (self.packed() * other.packed()).sum()
        return self.packed() @ other

    def dot(self, other: Any) -> Any:
        return current().call(np.dot, self, other)

    def __setitem__(self, key: Any, x: Any) -> None:
        if key is not ...:
            self.refuse()
        self.array[TracedArray(self.mask)] = x

    def refuse(self, *_: Any) -> Any:
        current().refuse(_MASKED, self.causes)

    __len__ = __iter__ = __array__ = refuse

    def under(self, mask: View) -> TracedArray:
        """Return the whole array, once a call has checked that `mask` selects the same."""
        if not mask.is_same(self.mask):
            if not alike(mask.shape, self.mask.shape):
                self.refuse()
            with nest(mask.shape) as index:
                require(mask.load(index) == self.mask.load(index), TraceError, _MASKED)
        return self.array

    @staticmethod
    def each(function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Apply a function to all the elements. No gradient goes to those that are left out."""
        first = next(x for x in inputs if type(x) is Selection)
        others = {x.array.ndim for x in inputs if type(x) is Selection} - {first.array.ndim}
        ranks = {np.ndim(x) for x in inputs if type(x) is not Selection}
        if others or max(ranks, default=0) > first.array.ndim - len(first.mask.shape):
            return current().each(function, *map(current().array, inputs))
        arrays = [x.under(first.mask) if type(x) is Selection else x for x in inputs]
        return Selection(current().each(function, *arrays), first.mask)
