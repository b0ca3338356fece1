"""Reading and changing items and attributes, so that the tape knows of every change."""

from __future__ import annotations

import gc
from collections import Counter, deque
from contextlib import suppress
from functools import cached_property, partial
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any, TypeGuard

import numpy as np

from engine.compiler.capture.flow.branches import switch
from engine.compiler.capture.flow.scopes import MARK, unwrapped
from engine.compiler.capture.flow.sequences import SPENT, VIEWS, Clause, Cursor, TracedRange
from engine.compiler.capture.guards.origins import is_library, package_of
from engine.compiler.capture.hooks import prelude
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray, view_of
from engine.compiler.capture.stand_ins.externals import base_of
from engine.compiler.capture.stand_ins.identity import need_the_very
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.patterns import MOST_OPTIONS, SHORT, Maybe, Unusable
from engine.compiler.capture.stand_ins.scalars import (
    Operators,
    Traced,
    are_numbers,
    causes_of,
    is_number,
    kind_of,
)
from engine.compiler.capture.stand_ins.stacking import seen
from engine.compiler.capture.stand_ins.tables import Pick
from engine.compiler.capture.stand_ins.takeover import lend, take_over_array, take_over_list
from engine.compiler.capture.tape.kinds import DATA, FROM_DATA, NO_CAUSES
from engine.compiler.capture.tape.places import Attribute, Contents, Item
from engine.compiler.capture.tape.tape import Tape, active, current
from engine.tracing import WRITES
from engine.value import Value
from engine.watching.likeness import ABSENT, from_class
from engine.watching.watched import watched

SIMPLE = frozenset(
    {float, int, bool, type(None), Traced, TracedArray, TracedList, FunctionType, ModuleType, tuple}
)
INERT = SIMPLE - {tuple, FunctionType}  # these hold nothing of Python's that can change
_NEVER_STALE = SIMPLE - {TracedList}
STAND_INS = (Operators, TracedList, TracedRange, Cursor, Clause, Pick, Label, Maybe)
_ATOMS = {float, int, bool, str, np.float64, np.int64, Traced}
_CLOSED = (type, FunctionType, ModuleType, CellType, GeneratorType)
_MOST_KEYS = 1000
_TEXT = "uses text that holds a traced number, whose digits are not known. Return the number."


class Text(str):
    """Text with a traced number in it. It can be printed, logged or raised, but not looked into."""

    __slots__ = ()

    def _refuse(self, *_: Any) -> Any:
        tape = current()
        tape.refuse(_TEXT, causes_of(*(tape.formatted[int(k)][0] for k in MARK.findall(self))))

    __len__ = __hash__ = __iter__ = __getitem__ = __contains__ = __float__ = __int__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    startswith = endswith = find = index = count = isdigit = _refuse
    split = encode = _refuse  # type: ignore[assignment]


def holds_stand_ins(x: Any, depth: int = 4) -> bool:
    """Say whether `x` is or holds a stand-in or a Value, so that Python alone cannot work on it."""
    kind = type(x)
    if issubclass(kind, (*STAND_INS, Value)):
        return True
    if issubclass(kind, np.ndarray):
        return bool(x.dtype == object and any(holds_stand_ins(y, 0) for y in np.asarray(x).flat))
    if kind is slice:
        return Traced in map(type, (x.start, x.stop, x.step))
    if not depth or not issubclass(kind, (list, tuple, dict, *VIEWS)):
        return False
    items = list(x.values()) if isinstance(x, dict) else x
    if set(map(type, items)) <= {float, int, bool, str}:
        return False
    return any(holds_stand_ins(seen(item), depth - 1) for item in items)


def peek(x: Any) -> Any:
    """Return what rewritten code is to work with, in place of what it has just read."""
    kind = type(x)
    if kind in _NEVER_STALE or (tape := active()) is None:
        return x
    if kind is str:
        return Text(x) if tape.formatted and MARK.search(x) else x
    if kind in (list, deque, set):
        tape.sightings[id(x)] += 1
        if id(x) not in tape.promoted and type(first := next(iter(x), None)) is Unusable:
            x = first
    if id(x) in tape.spent:
        tape.refuse(SPENT, tape.spent[id(x)][1])
    if type(x) is Unusable:
        tape.refuse(x.problem, x.causes)
    return seen(x)


def see(x: Any) -> Any:
    """The same, where what may be missing must be there."""
    if type(x) in _NEVER_STALE:
        return x
    return see(unwrapped(x)) if type(x) is Maybe else peek(x)


def fresh(x: Any, depth: int = 6) -> Any:
    """Note that `x`, and whatever in it is not yet known, may have just been made."""
    kind = type(x)
    if kind in INERT or (tape := active()) is None:
        return x
    thing = base_of(x) if issubclass(kind, np.ndarray) else x
    if is_number(kind) or kind is str or tape.is_known(thing) or tape.is_outside(thing):
        return x
    if kind is not tuple:
        tape.born(thing)
    return fresh_inside(x, depth)


def fresh_inside(x: Any, depth: int = 6) -> Any:
    """The same for what `x` holds, where code that is not rewritten has filled it."""
    kind = type(x)
    if depth and not issubclass(kind, (*_CLOSED, np.ndarray)) and package_of(kind) != "engine":
        held = gc.get_referents(x)
        for part in () if set(map(type, held)) <= _ATOMS else held:
            if not issubclass(type(part), _CLOSED):
                fresh(part, depth - 1)
    return x


def own_method(x: Any, name: str) -> Any:
    """Return the method that a user's class defines as `name`, or None."""
    kind = type(x)
    if kind in SIMPLE or issubclass(kind, (*STAND_INS, Value)):
        return None
    found = from_class(kind, name)
    return found if is_users(found) else None


def is_users(x: Any) -> TypeGuard[FunctionType]:
    """Say whether this is a function that no library has defined."""
    return type(x) is FunctionType and not is_library(x)


def attribute(owner: Any, name: str) -> Any:
    """Return `owner.name`."""
    kind = type(owner)
    if kind is Traced and name == "label":
        need_the_very(owner)
    if kind is Traced and name == "value" and owner.__class__ is int:  # an IntEnum's
        return owner
    if kind is Label:
        if all(type(x) in (str, np.str_) for x in owner.options):
            method = getattr(str, name)
            return lambda *args: owner.mapped(lambda option: method(option, *args))
        if type(owner.options[0]) is dict and name in ("keys", "values", "items"):
            return lambda: owner.mapped(lambda option: list(getattr(option, name)()))
        return switch(owner, lambda option: attribute(option, name))
    if kind not in SIMPLE and kind is not Pick and (tape := active()):
        tape.consult(Attribute(owner, name))
        found = from_class(kind, name)
        if type(found) is property and is_users(found.fget):
            return tape.call(found.fget, owner)
        if type(found) is cached_property and name not in vars(owner):
            x = tape.call(found.func, owner)
            tape.touch(Attribute(owner, name))
            vars(owner)[name] = x
            return x
        if type(found) is GetSetDescriptorType and _is_setting(tape, owner, name):
            return watched(getattr)(owner, name)
        if name == "flat" and kind is np.ndarray and owner.flags.c_contiguous:
            return owner.reshape(-1)
        if method := own_method(owner, "__getattr__"):
            try:
                return from_class(kind, "__getattribute__")(owner, name)
            except AttributeError:
                return tape.call(method, owner, name)
    return getattr(owner, name)


def _is_setting(tape: Tape, owner: Any, name: str) -> bool:
    """Say whether this is a number or a string that a library's object keeps in C."""
    is_foreign = package_of(owner) not in (None, "builtins", "numpy") and tape.is_outside(owner)
    return is_foreign and isinstance(getattr(owner, name), (int, float, str))


def _is_same_array(old: Any, new: Any) -> bool:
    """After `a.b += 1` on an array, Python assigns the very array that is there."""
    return type(old) is type(new) is TracedArray and old.view_.is_same(new.view_)


class Attributes:
    """`Attributes(owner)[name]` is `owner.name`, as a place to assign to."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __setitem__(self, name: str, x: Any) -> None:
        tape, owner = active(), self.owner
        kind, is_label = type(owner), name == "label" and isinstance(owner, Operators)
        if tape is None or kind is Pick or issubclass(kind, Value) or is_label:
            return setattr(owner, name, x)
        if kind is Label:
            owner.refuse()
        if isinstance(owner, Operators):
            tape.refuse(WRITES, FROM_DATA)
        found = from_class(kind, name)
        place = Item(vars(owner), name) if kind is ModuleType else Attribute(owner, name)
        if method := own_method(owner, "__setattr__"):
            before = place.get()
            tape.call(method, owner, name, x)
            if place.get() is not before:
                tape.touch(place, before)
        elif type(found) is property and found.fset:
            tape.call(found.fset, owner, x)
        elif hasattr(type(found), "__set__") and type(found) is not MemberDescriptorType:
            tape.changing(owner)
            setattr(owner, name, x)
        elif not _is_same_array(tape.see(place.get()), x):
            tape.touch(place)
            setattr(owner, name, x)
        return None

    def __delitem__(self, name: str) -> None:
        if tape := active():
            tape.touch(Attribute(self.owner, name))
        delattr(self.owner, name)


def item(owner: Any, key: Any) -> Any:
    """Return `owner[key]`."""
    kind = type(owner)
    if kind in (TracedArray, TracedList) or (tape := active()) is None:
        return see(owner[key])
    if kind is Traced and (owner.kind.is_value or not owner.kind.weak):
        return tape.array(owner).copy()[key]  # NumPy's numbers take `x[..., None]`
    if method := own_method(owner, "__getitem__"):
        return see(tape.call(method, owner, key))
    if type(key) is not int and holds_stand_ins(key):
        if issubclass(kind, np.ndarray):
            if owner.dtype.kind == "U" and owner.ndim == 1 and type(key) is Traced:
                return item(owner.tolist(), key)
            return lend(owner, lambda array: array[key], causes_of(key))
        if type(key) is Label and DATA in key.causes and len(key.options) <= MOST_OPTIONS:
            return see(switch(key, partial(item, owner)))
        if type(key) is Label and kind is dict:
            return see(key.mapped(owner.__getitem__))
        if can_search(owner, key):
            return tape.call(prelude.looked_up, owner, key)
        if issubclass(kind, (list, tuple, deque)) or (kind is str and type(key) is Traced):
            return see(tape.table(owner, causes_of(key, getattr(key, "start", 0)))[key])
        if owner is np.r_ or owner is np.c_:
            parts = key if type(key) is tuple else (key,)
            if not any(isinstance(x, (str, slice)) for x in parts):
                return _glued(tape, owner, parts)
        if kind is range:
            return TracedRange(owner.start, owner.stop, owner.step)[key]
    if hasattr(kind, "__missing__") and not isinstance(owner, Counter) and key not in owner:
        tape.touch(Item(owner, key))
        return see(fresh(owner[key]))
    return see(owner[key] if type(key) in (int, str) else fresh(owner[key]))


def _glued(tape: Tape, glue: Any, parts: tuple[Any, ...]) -> Any:
    """Return `np.r_[parts]` or `np.c_[parts]`, to which Python's numbers add no width."""
    arrays = [np.atleast_1d(tape.array(x)) for x in parts]
    whole = np.concatenate(arrays) if glue is np.r_ else np.column_stack(arrays)
    pairs = zip(parts, arrays, strict=True)
    kinds = [x.__class__() if x.__class__ in (int, float) else y.dtype for x, y in pairs]
    return whole.astype(np.result_type(*kinds), copy=False)


def flat_item(owner: Any, key: Any) -> Any:
    """Return `owner.flat[key]`, which for an array is never a view."""
    x = item(see(attribute(owner, "flat")), key)
    return fresh(x.copy()) if isinstance(owner, np.ndarray) and isinstance(x, np.ndarray) else x


def can_search(table: Any, key: Any) -> bool:
    """Say whether to compare a traced key with each of a dict's. A Value is found by identity."""
    is_small = type(table) is dict and len(table) <= _MOST_KEYS
    entries = key if type(key) is tuple else (key,)
    if not (is_small and holds_stand_ins(key)) or any(isinstance(x, Value) for x in entries):
        return False
    return DATA in causes_of(*entries) or not current().catcher(KeyError)


def writable(tape: Tape, array: Any, *given: Any) -> Any:
    """Return a real array if a store of `given` can go straight into it, or else its stand-in."""
    if type(array := tape.see(array)) in (TracedArray, Selection):
        return array
    base, is_plain = base_of(array), not holds_stand_ins(given)
    if id(base) in tape.lent:
        tape.lent[id(base)][0]()
    x = given[-1]
    is_numeric = isinstance(x, (np.ndarray, list)) or is_number(type(x))
    holds_objects = array.dtype.kind not in ("biufO" if is_numeric else "biuf")
    if holds_objects or (is_plain and tape.is_fresh(base)):
        tape.changing(base)
        tape.wrote(base)
        return array
    with tape.builder.into([]):
        is_single = is_number(type(x)) and not issubclass(type(x), Value)
        kind = kind_of(x) if is_single else view_of(getattr(x, "array", x)).storage.kind
    take_over_array(array, kind, tape.externals, tape.causes(tape.birth(base)) | causes_of(*given))
    return tape.see(array)


def resize(real: list[Any], name: str, *args: Any) -> Any:
    """Call a list's `append`, `insert`, `pop` or `remove`."""
    tape, grows = current(), name in ("append", "insert")
    tape.sightings[id(real)] -= name == "append"
    deciders = [*args, *real] if name == "remove" else args[: len(args) - grows]
    if causes := causes_of(*deciders) | (tape.loops_since(real) if grows else NO_CAUSES):
        take_over_list(real, causes, args[-1] if grows else ABSENT)
    if (owner := tape.see(real)) is real:
        tape.touch(Contents(real))
    return getattr(owner, name)(*args)


class Items:
    """`Items(owner)[key]` is `owner[key]`, as a place to assign to."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def _ready(self, key: Any, x: Any) -> Any:
        tape, owner = active(), self.owner
        kind = type(owner)
        if tape is None or issubclass(kind, STAND_INS):
            return owner
        if issubclass(kind, np.ndarray):
            return writable(tape, owner, key, x)
        if issubclass(kind, dict):
            tape.touch(Item(owner, key))
        elif issubclass(kind, (list, deque)):
            loops = tape.loops_since(owner) if len(owner) >= SHORT and kind is list else NO_CAUSES
            if holds_stand_ins(key) or loops:
                if tape.is_outside(owner) and owner and are_numbers(owner):
                    tape.keep_as_state(Contents(owner))
                example = ABSENT if type(key) is slice else x
                take_over_list(owner, causes_of(key) | loops, example)
                return tape.see(owner)
            tape.touch(Contents(owner))
        else:
            tape.changing(owner)
        return owner

    def __setitem__(self, key: Any, x: Any) -> None:
        if type(key) is Label:
            switch(key, lambda option: self.__setitem__(option, x))
        elif (tape := active()) and (method := own_method(self.owner, "__setitem__")):
            tape.call(method, self.owner, key, x)
        elif not (tape and type(x) is TracedArray and self._has(key, x)):
            self._ready(key, x)[key] = x

    def _has(self, key: Any, x: TracedArray) -> bool:
        if type(self.owner) in (list, dict) and not holds_stand_ins(key):
            with suppress(LookupError):
                return _is_same_array(current().see(self.owner[key]), x)
        return False

    def __delitem__(self, key: Any) -> None:
        del self._ready(key, ABSENT)[key]
        if isinstance(self.owner, dict) and (tape := active()):
            tape.removed(Item(self.owner, key))
