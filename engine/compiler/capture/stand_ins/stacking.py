"""Makes one array of numbers, Values, stand-ins and arrays, as `np.array` does."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.arrays.array import places_of, require_plain
from engine.arrays.leaves import Leaves
from engine.arrays.places import Places, even_shape, regularity
from engine.arrays.storage import Parameter
from engine.compiler.capture.stand_ins import indexing, whole
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray, view_of
from engine.compiler.capture.stand_ins.externals import Externals, base_of, strided
from engine.compiler.capture.stand_ins.memory import COPY, Flat, Storage, View, alike
from engine.compiler.capture.stand_ins.scalars import COMPLEX, Traced, causes_of, is_number, kind_of
from engine.compiler.capture.tape.kinds import joined
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import Index
from engine.tracing import refusal
from engine.value import Constant, Value

_NESTS = (list, tuple, range, deque)
_SHARED = (
    "stores into an array that it picked from a list by a traced index. "
    "Keep those arrays as the rows of one, and index that."
)


def seen(x: Any) -> Any:
    """Return what stands for `x`, unless `x` may have been changed under another name."""
    tape = current()
    if tape.aliases.links:
        tape.used(base_of(x) if issubclass(type(x), np.ndarray) else x)
    return tape.see(x)


def as_view(x: Any, externals: Externals) -> View:
    """Return anything that NumPy would take for an array."""
    x = current().see(x)
    kind = type(x)
    if kind is TracedArray:
        return x.view_  # type: ignore[no-any-return]
    if kind is Selection:
        return x.packed().view_  # type: ignore[no-any-return]
    if hasattr(kind, "as_view"):
        return x.as_view()  # type: ignore[no-any-return]
    if issubclass(kind, _NESTS) or is_number(kind):
        return stacked([x], (), externals)
    require_plain(x)
    array = x if issubclass(kind, np.ndarray) else np.asarray(x)
    if array.dtype.kind in "biuf":
        return externals.numbers(np.asarray(array))
    if array.dtype.kind == "c":
        raise refusal(COMPLEX)
    if array.dtype != object or (array.ndim == 0 and array.item() is x):
        raise TypeError(f"expected real numbers, Values or arrays of them, not {x!r:.80}")
    if array.size and (places := places_of(array)) and len(places.stores) == 1:
        return externals.leaves(places.stores[0], places.index.reshape(array.shape), array)
    return stacked(np.asarray(array).ravel().tolist(), array.shape, externals)


def stacked(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> View:
    """Return `items`, in C order, as an array with `shape` ahead of their own."""
    kinds = set(map(type, items))
    while items and not all(map(is_number, kinds)):
        items = list(map(seen, items))
        if not all(issubclass(type(x), _NESTS) for x in items):
            return _arrays(items, shape, externals)
        if len(lengths := set(map(len, items))) > 1:
            raise ValueError(f"an array needs rows of one length, not {sorted(lengths)}")
        items, shape = list(chain.from_iterable(items)), (*shape, *lengths)
        kinds = set(map(type, items))
    if not any(kind is Traced or issubclass(kind, Value) for kind in kinds):
        numbers = np.array(items)
        view = externals.numbers(
            (numbers.astype(float) if numbers.dtype == object else numbers).reshape(shape)
        )
        if not shape and not isinstance(items[0], np.generic):
            view.storage.kind = kind_of(items[0])
        return view
    are_values = not kinds & {Traced, Constant} and all(issubclass(k, Value) for k in kinds)
    if are_values and shape and (kinds == {Parameter} or all(x.op is None for x in items)):
        places = (
            items._places[0] if type(items) is Leaves and items.located else Places(items, shape)
        )
        if len(places.stores) == 1:
            return externals.leaves(places.stores[0], places.index.reshape(shape), items)
    return _mixed(items, shape, externals)


def _mixed(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> View:
    """Fill a new array: with a loop for each Store or the like, and a store for each stand-in."""
    groups: dict[Any, list[int]] = {}
    for k, x in enumerate(items):
        if type(x) is Traced or len(items) <= 16 or type(x) is Constant:
            source: Any = Traced
        else:
            source = float if not isinstance(x, Value) else Value if x.op else Parameter
        groups.setdefault(source, []).append(k)
    singles = {k: items[k] for k in groups.pop(Traced, ())}
    singles = {
        k: externals.value(x) if issubclass(type(x), Value) else x for k, x in singles.items()
    }
    parts: list[tuple[NDArray[Any], View]] = []
    for source, members in groups.items():
        chosen, where = [items[k] for k in members], np.array(members)
        if source is Parameter:
            places = Places(chosen)
            for store, which, at in places.groups:
                folded = even_shape(at, where[which]) or at.shape  # as a matrix among others
                view = externals.leaves(store, at.reshape(folded), chosen)
                parts.append((where[which].reshape(folded), view))
        else:
            view = externals.computed(chosen) if source is Value else as_view(chosen, externals)
            parts.append((where, view))
    kinds = [*map(kind_of, singles.values()), *(view.storage.kind for _, view in parts)]
    if not (all(k.weak for k in kinds) or any(k.is_value for k in kinds)):
        kinds = [k._replace(weak=False) for k in kinds]  # as Python's numbers are to np.array
    out = View(Storage.new(shape, reduce(joined, kinds)._replace(known=False)), shape)
    for k, x in singles.items():
        out.store([Index.of(int(i)) for i in np.unravel_index(k, shape)], x)
    for where, view in parts:
        if found := regularity(where):
            whole.assign(strided(out, where.shape, *found), view)
        else:
            index = [externals.numbers(i) for i in np.unravel_index(where, shape)]
            indexing.scatter(out, index, view)
    return out


def _arrays(items: Sequence[Any], shape: tuple[int, ...], externals: Externals) -> View:
    if all(issubclass(type(x), np.ndarray) for x in items):
        for x in items:
            require_plain(x)
        array = np.stack([np.asarray(x) for x in items])
        return as_view(array.reshape(*shape, *array.shape[1:]), externals)
    views = [view_of(x) for x in items]
    first = views[0]
    are_alike = all(alike(view.shape, first.shape) for view in views)
    known = {tuple(None if type(n) is Traced else n for n in view.shape) for view in views}
    if not are_alike and len(known) > 1:  # each call compares the lengths that are traced
        if causes := causes_of(*(n for view in views for n in view.shape)):
            current().refuse("stacks arrays whose lengths may differ.", causes)
        raise ValueError(f"an array needs rows of one shape, not {[v.shape for v in views][:8]}")
    if are_alike and len(views) > 4 and (moved := _shifts(views, shape, externals)):
        return moved
    kind = reduce(joined, [view.storage.kind for view in views])
    out = View(Storage.new((*shape, *first.shape), kind), (*shape, *first.shape))
    for index, view in zip(np.ndindex(shape), views, strict=True):
        whole.assign(indexing.sliced(out, index), view)
    return out


def _shifts(views: Sequence[View], shape: tuple[int, ...], externals: Externals) -> View | None:
    """Copy views that differ only in where they start, such as an array's rows, in one loop."""
    first = views[0]
    moves = [[a - b for a, b in zip(v.origin, first.origin, strict=False)] for v in views]
    same = all(v.memory is first.memory and v.steps == first.steps for v in views)
    if not same or isinstance(first.memory, Flat) or any(i.terms for row in moves for i in row):
        return None
    offsets = np.array([[i.offset for i in row] for row in moves]).T
    is_fixed = Traced not in map(type, first.shape)
    outer, steps = (_grid(offsets) if is_fixed else None) or (shape, [])
    tables = [
        externals.numbers(row.reshape(shape)) if row.any() and not steps else None
        for row in offsets
    ]

    def element(index: list[Index]) -> Traced:
        at = first.locate(index[len(outer) :])
        for i, step in zip(index, steps, strict=False):
            at = [position + i * k for position, k in zip(at, step, strict=True)]
        for axis, table in enumerate(tables):
            if table is not None:
                shift = table.load(index[: len(shape)]).atom
                shift.low, shift.high = int(offsets[axis].min()), int(offsets[axis].max())  # type: ignore[misc]
                at[axis] += shift
        return first.memory.load(at)

    copy = whole.generate((*outer, *first.shape), element)
    return whole.regular(whole.reshaped(copy, (*shape, *first.shape)))


def _grid(offsets: NDArray[Any]) -> tuple[tuple[int, ...], list[list[int]]] | None:
    """Return the counts and the steps of two nested loops that give these columns, if any do."""
    moves, total = np.diff(offsets), offsets.shape[1]
    inner = int(np.argmax([*(moves != moves[:, :1]).any(axis=0), True])) + 1
    across, down = moves[:, :1], offsets[:, [inner % total]]
    rows, columns = np.divmod(np.arange(total), inner)
    if total % inner or not np.array_equal(offsets, rows * down + columns * across):
        return None
    return (total // inner, inner), [down[:, 0].tolist(), across[:, 0].tolist()]


def read_only(view: View) -> View:
    """Return a View of a table, such that no store into the table can go unnoticed."""
    if view.storage.frozen in ("", COPY):
        view.storage.frozen = _SHARED
    return view
