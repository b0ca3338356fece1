"""Lets a stand-in take over from a real list or array that a traced loop or index changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import tracing
from engine.arrays.array import require_plain
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray
from engine.compiler.capture.stand_ins.externals import Externals, base_of, in_memory_order
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import COPY, View, require_native
from engine.compiler.capture.stand_ins.patterns import Misfit, Unusable, describe, join
from engine.compiler.capture.stand_ins.scalars import are_numbers
from engine.compiler.capture.stand_ins.shelves import RowShelf, allocate, mutables, storages
from engine.compiler.capture.stand_ins.stacking import as_view
from engine.compiler.capture.tape.kinds import FROM_DATA, Causes, Kind
from engine.compiler.capture.tape.places import Contents, Place
from engine.compiler.capture.tape.tape import IN_PLACE, current
from engine.compiler.ir.form import F64
from engine.watching.likeness import ABSENT

OUTER_VALUES = "stores into an array of Values from outside the function."
_TAKEN = Unusable(
    "hands a list that a compiled loop has changed to code that jit cannot rewrite.", FROM_DATA
)


def take_over_list(real: Any, causes: Causes, example: Any = ABSENT) -> None:
    """Have a TracedList stand for a real list from its birth on, with room for `example`."""
    tape = current()
    if id(real) in tape.passed:
        tape.refuse(IN_PLACE, FROM_DATA)
    if type(real) is not list or (tape.is_outside(real) and not _is_state(real)):
        tape.refuse("changes a list from outside the function in a loop or a branch.", causes)
    try:
        extra = [] if example is ABSENT else [describe(example, rows=True)]
    except Misfit as misfit:
        tape.refuse(f"puts {misfit} into a list, in a loop or by a traced index.", causes)

    def fix() -> None:
        try:
            row: Any = describe(real, rows=True) if real else None
            if row and not hasattr(row, "item"):
                raise Misfit("things of different kinds")
            shelf = allocate(reduce(join, extra + ([row.item] if row else [])), (len(real),))
            if real:
                RowShelf(shelf, len(real)).put((), real)
        except Misfit as misfit:
            problem = f"keeps {misfit} in one list, in a loop or by a traced index."
            tape.refuse(f"{problem} Start a sum of arrays from np.zeros(shape), not 0.", causes)
        _hand_over(real, TracedList(shelf, (), len(real)), causes, set())

    tape.ahead(tape.birth(real), fix)


def _is_state(real: list[Any]) -> bool:
    return Contents(real).name in current().lessons.state


def _hand_over(real: list[Any], traced: TracedList, causes: Causes, met: set[int]) -> None:
    tape = current()
    for k, item in enumerate(() if are_numbers(real) else real):
        if id(item) in met and any(True for _ in mutables(item)):
            for memory in storages(traced.shelf):
                tape.repeats[id(memory), (), None] = memory, causes
        met.add(id(item))
        own = isinstance(traced.shelf, RowShelf) and type(item) is list and tape.is_local(item)
        if own and tape.see(item) is item and tape.birth(item) is tape.region:
            _hand_over(item, traced.item(k), causes, met)
        else:
            tape.aliases.link(storages(traced.shelf), list(mutables(item)), causes)
    tape.touch(Contents(real))
    real[:] = [_TAKEN]
    tape.promoted[id(real)] = traced, real


def take_over_array(array: NDArray[Any], new: Kind, externals: Externals, causes: Causes) -> None:
    """Have a Storage stand for the memory of a real array from its birth on."""
    require_plain(array)
    tape, base = current(), base_of(array)
    ordered = in_memory_order(base)
    if ordered is None or base.dtype != array.dtype or not array.flags.writeable:
        tape.refuse("stores a traced value into an array that jit cannot follow.", causes)
    if base.dtype != object:
        require_native(base.dtype.newbyteorder("="))
    if tape.is_outside(base):
        if base.dtype == object:
            tape.refuse(OUTER_VALUES, FROM_DATA)
        tape.keep_as_state(Memory(base))
        if tape.is_void:  # so any numbers will do
            with tape.at(tape.root):
                view = View.new(ordered.shape, Kind(base.dtype))
            view.storage.identity, view.storage.causes = base, FROM_DATA
            tape.promoted[id(base)] = view, base
            return

    def fix() -> None:
        first = np.asarray(ordered)
        if first.dtype == object:
            first = np.frompyfunc(lambda x: 0.0 if x is None else x, 1, 1)(first, out=first.copy())
            if set(map(type, first.flat)) <= {int, float}:  # as in np.zeros(n, object)
                first = first.astype(float)
        source = as_view(first, externals)
        storage = source.storage
        storage.adapts = base.dtype == object or base.dtype == F64
        kind = storage.wider(new) if storage.adapts else storage.kind
        if storage.kind.known:  # one number fills it
            view = View.new(first.shape, kind, first.flat[0])
        else:
            view = whole.duplicate(source, kind)
        view.storage.identity, view.storage.adapts = base, storage.adapts
        tape.promoted[id(base)] = view, base
        if base.dtype.kind == "f":  # code that jit cannot rewrite must not read the old numbers
            base.fill(np.nan)

    tape.ahead(tape.birth(base), fix)


def lend(array: NDArray[Any], pick: Callable[[TracedArray], Any], causes: Causes) -> Any:
    """Return a part of a real array that a traced index picks.

    It is read from a copy. A change to the part or to the array would set the two apart, so the
    function is then traced again, and the array is taken over first.
    """
    tape, base = current(), base_of(array)
    site = tracing.users_line(), base.shape, base.dtype, tape.is_outside(base)
    if site in tape.lessons.lent and not tape.is_outside(base):
        take_over_array(array, Kind(F64, True, known=True), tape.externals, causes)
    source = tape.array(array)
    storage, part = source.view_.storage, pick(source)

    def learn() -> None:
        if tape.is_outside(base):
            take_over_array(array, storage.kind, tape.externals, causes)
        tape.lessons.lent.add(site)
        tape.restart(tape.root)

    is_copy = storage.identity is not base and storage.frozen in ("", COPY)
    if is_copy and type(part) is TracedArray and part.view_.storage is storage:
        storage.before_change = learn
        tape.lent[id(base)] = learn, base
    return part


class Memory(Place):
    """The numbers in an array from outside."""

    def get(self) -> Any:
        return in_memory_order(self.owner)

    def set(self, x: Any) -> None:
        self.get()[...] = x
