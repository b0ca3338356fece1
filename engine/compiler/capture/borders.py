"""Where the form meets Python: stand-ins for what comes in, and buffers for what goes out."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from engine.compiler.capture.flow.scopes import MARK
from engine.compiler.capture.hooks.access import STAND_INS, holds_stand_ins, see
from engine.compiler.capture.signature import EXACT, Fixed, Nest, Signature, Slot, is_extended
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray, view_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import Storage, View
from engine.compiler.capture.stand_ins.patterns import SHORT, Numbers, Row, parts
from engine.compiler.capture.stand_ins.scalars import Traced, causes_of, is_number
from engine.compiler.capture.tape.kinds import FROM_DATA, OUTSIDE, Causes, Kind
from engine.compiler.capture.tape.tape import IN_PLACE
from engine.compiler.capture.tracer import Tracer, as_list
from engine.compiler.ir.form import F64, Buffer, Var
from engine.derivatives.params import Order
from engine.structures import opened
from engine.value import Value
from engine.watching.likeness import ABSENT

_MANY = 64  # a longer list of Values is one result, whose items get no gradients of their own
_RETURN = "Return numbers, Values, arrays, or lists, tuples, dicts and dataclasses of them."


def stand_in(tape: Tracer, slot: Slot, buffer: Buffer, causes: Causes = FROM_DATA) -> Any:
    """Return what the function is given for a piece, whose numbers are in `buffer`."""
    if slot.is_value:
        kind = Kind(slot.dtype, slot.dtype == F64, OUTSIDE)
    else:
        kind = Kind(slot.dtype, slot.element in (float, int, bool))
    view = View(Storage(buffer, kind, causes, IN_PLACE), buffer.shape)
    if slot.by_columns:
        view.storage.order = list(range(len(slot.shape)))[::-1]  # of the Array of its leaves
        view = TracedArray(view).T.view_
    if slot.lists:
        return _lists(tape, as_list(view, slot.lists, slot.element is np.ndarray), slot.lists)
    made = TracedArray(view) if slot.element is np.ndarray else view.load(())
    if slot.element in (np.ndarray, Value):
        tape.passed[id(made)] = made
    return made


def _lists(tape: Tracer, x: Any, lists: Sequence[type]) -> Any:
    """Spell out tuples, and lists that are short."""
    if not lists:
        return x
    if lists[0] is tuple or len(x) < SHORT:
        made = lists[0]([_lists(tape, item, lists[1:]) for item in x])
    else:
        made, x.promote = x, lambda: tape.refuse(IN_PLACE, FROM_DATA)
    tape.passed[id(made)] = made
    return made


def protect(tape: Tracer, x: Any) -> None:
    """Note the containers among the arguments, which are copies: changing one would be in vain."""
    if not tape.is_outside(x) and not issubclass(type(x), STAND_INS) and (found := opened(x)):
        tape.passed[id(x)] = x
        for item in found[1]:
            protect(tape, item)


class Results:
    """Fills a buffer with each piece of what the function returns or leaves behind."""

    def __init__(self, tape: Tracer) -> None:
        self.tape = tape
        self.buffers: list[Buffer] = []
        self.sources: list[Var | Buffer | None] = []

    def _slot(self, x: Any, element: type, lists: tuple[type, ...] = ()) -> Slot:
        tape = self.tape
        view = None if type(x) is Traced else view_of(x)
        kind = x.kind if view is None else view.storage.kind
        shape = () if view is None else view.shape
        if causes := causes_of(*shape):
            tape.refuse("returns something whose length depends on the data. " + _RETURN, causes)
        buffer = Buffer(shape, kind.dtype, "result")
        source: Var | Buffer | None
        out = View(Storage(buffer, kind), shape)
        if view is None:
            out.store((), x)
            source = x.atom if isinstance(x.atom, Var) else None
        else:
            whole.assign(out, view)
            source = view.storage.buffer if view.is_whole() else None
        self.buffers.append(buffer)
        self.sources.append(source)
        return Slot(element, kind.dtype, shape, kind.is_value, lists)

    def pack(self, x: Any, is_effect: bool = False, depth: int = 0) -> Signature:
        """Return the signature of `x`. In an effect, what holds no stand-in is kept as it is."""
        tape, x = self.tape, see(x)
        kind = type(x)
        is_container = kind in (list, dict, tuple, np.ndarray) or is_number(kind)
        if is_effect and not self._is_traced(x) and (not is_container or self._holds_leaves(x)):
            return Fixed(x)
        if kind is Label:
            x.refuse()
        if isinstance(x, Enum) or (is_number(kind) and is_extended(x)):
            return Fixed(x)
        if issubclass(kind, Value):
            x, kind = tape.externals.value(x), Traced
        if kind is Traced:
            return self._slot(x, x.__class__)
        if is_number(kind) and not (kind is int and abs(x) > EXACT):
            plain = kind in (bool, int) or isinstance(x, np.generic)
            return self._slot(x if plain else float(x), kind if plain else float)
        if kind is TracedArray or (isinstance(x, np.ndarray) and x.dtype.kind in "biufO"):
            return self._slot(x, np.ndarray)
        if kind is TracedList and (slot := self._rows(x)):
            return slot
        kinds = {_element(item) for item in x} if kind is list and len(x) > _MANY else set()
        if len(kinds) == 1 and (element := kinds.pop()):
            return self._slot(x, element, (list,))
        if isinstance(x, str) and MARK.search(str.__str__(x)):
            len(x)
        is_plain = x is None or x is ABSENT or isinstance(x, (str, bytes, int, type, Order))
        if is_plain or (tape.is_outside(x) and (is_extended(x) or not opened(x))):
            return Fixed(x)
        found = opened(list(x)) if kind is TracedList else parts(x)
        if found is None or depth > 50:
            if not issubclass(kind, (*STAND_INS, FunctionType, GeneratorType)) and is_effect:
                return Fixed(x)
            verb = "keeps" if is_effect else "returns"
            name = "generator" if hasattr(kind, "__next__") else x.__class__.__name__
            if hasattr(x, "refuse"):
                x.refuse()
            tape.refuse(f"compiles a function that {verb} a {name}. {_RETURN}", FROM_DATA)
        return Nest(found[0], tuple([self.pack(item, is_effect, depth + 1) for item in found[1]]))

    def _rows(self, x: TracedList) -> Slot | None:
        pattern, lists = x.pattern(), [list]
        while isinstance(pattern, Row):
            pattern, lists = pattern.item, [*lists, list]
        if not isinstance(pattern, Numbers):
            return None
        element = Value if pattern.kind.is_value else pattern.kind.type
        return self._slot(x, element if pattern.shape is None else np.ndarray, tuple(lists))

    def _is_traced(self, x: Any, depth: int = 6) -> bool:
        """Say whether `x` is or holds a stand-in."""
        x = self.tape.see(x)
        if issubclass(type(x), STAND_INS) or (isinstance(x, str) and MARK.search(str.__str__(x))):
            return True
        if isinstance(x, np.ndarray):
            return x.dtype == object and any(type(item) is Traced for item in np.asarray(x).flat)
        if type(x) is FunctionType and not self.tape.is_outside(x):
            cells = [getattr(cell, "cell_contents", None) for cell in x.__closure__ or ()]
            return depth > 0 and any(self._is_traced(item, depth - 1) for item in cells)
        found = depth and not is_number(type(x)) and not self.tape.is_outside(x) and parts(x)
        return any(self._is_traced(item, depth - 1) for item in found[1]) if found else False

    def _holds_leaves(self, x: Any) -> bool:
        return self.tape.is_outside(x) or holds_stand_ins(x)


def _element(x: Any) -> type | None:
    return x.__class__ if type(x) in (Traced, float, int, bool) else None
