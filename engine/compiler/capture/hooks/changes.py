"""Finds out what a call of code that is not rewritten has changed, and tells the tape."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from engine.compiler.capture.flow.sequences import Clause, Cursor
from engine.compiler.capture.guards.insides import readers
from engine.compiler.capture.hooks.access import INERT, STAND_INS, fresh_inside, is_users
from engine.compiler.capture.hooks.draws import GENERATORS
from engine.compiler.capture.rewriting.functions import is_rewritten
from engine.compiler.capture.stand_ins.externals import base_of
from engine.compiler.capture.tape.kinds import FROM_DATA
from engine.compiler.capture.tape.places import Attribute, Contents, Item, Place, Variable, is_same
from engine.compiler.capture.tape.tape import Tape
from engine.value import Value
from engine.watching.likeness import ABSENT, alike, stored

_MOVED = (
    "hands on a generator, after a traced branch or loop has drawn from it. Use two generators."
)
_DEEPEST = 3  # attributes and items, through which a user's sourceless function is followed


def call_watched(tape: Tape, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function, and compare all that it was given with what that was before."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    given = [x for x in (owner, function, *args, *kwargs.values()) if type(x) not in INERT]
    local = list(filter(tape.is_local, given))
    for x in local:
        _hand_on(tape, x)
    if tape.region is not tape.root and any(map(_leads_to_users, given)):
        before = _Snapshot(tape, given, _DEEPEST)  # what is new may hold what is older
    else:
        older = [x for x in given if not tape.is_fresh(x) or type(x) in (tuple, FunctionType)]
        before = _Snapshot(tape, older, int(is_users(function) or "setattr" in str(name)))
    if isinstance(owner, OrderedDict) and name == "move_to_end":
        tape.changing(owner)
    try:
        return function(*args, **kwargs)
    finally:
        for x in local:
            if not isinstance(x, (list, tuple, type, *STAND_INS)):
                fresh_inside(vars(x) if type(x).__dictoffset__ and hasattr(x, "__dict__") else x)
        before.report()


def _hand_on(tape: Tape, x: Any) -> None:
    """Get a generator or an iterator ready to be advanced, which cannot be undone."""
    if isinstance(x, GENERATORS) and not tape.draws.catch_up(x):
        tape.refuse(_MOVED, tape.draws.drawn[x].table.causes or FROM_DATA)
    if hasattr(type(x), "__next__") and type(x) not in (Cursor, Clause):
        tape.changing(x)


class _Snapshot:
    """What some things hold: in places, which the tape can put back, and inside libraries."""

    def __init__(self, tape: Tape, things: list[Any], depth: int) -> None:
        self.tape, self.things, self.depth = tape, things, depth
        self.places = {place.name: (place, place.get()) for place in self._places()}
        held = [*things, *(x for _, x in self.places.values())]
        self.readings = [
            (thing, read, read())
            for x in (held if tape.region is not tape.root else ())
            if not tape.is_fresh(thing := base_of(x) if type(x) is np.ndarray else x)
            for read in readers(x)
        ]

    def _places(self) -> list[Place]:
        return [place for x in self.things for place in _places(x, self.depth)]

    def report(self) -> None:
        tape, owners = self.tape, set(map(id, self.things))
        added = {p.name: (p, ABSENT) for p in self._places() if id(p.owner) in owners}
        for place, old in (added | self.places).values():
            if not is_same(old, place.get()):
                tape.touch(place, old)
                tape.sightings[id(place.owner)] += bool(self.depth)  # it may have read it too
                if type(place) is Item and place.get() is ABSENT:
                    tape.removed(place)
        for thing, read, old in self.readings:
            if not alike(old, read()):
                tape.changing(thing, is_watched=True)


def _places(x: Any, depth: int) -> Iterator[Place]:
    """Yield the places that code which is given `x` could well change."""
    kind = type(x)
    if kind in INERT or issubclass(kind, (*STAND_INS, Value, type, ModuleType)):
        return
    found: list[Place] = []
    if _is_sourceless(x):
        found = list(map(Variable, x.__closure__ or ()))
        found += [Item(x.__globals__, k) for k in x.__code__.co_names if k in x.__globals__]
    elif kind is FunctionType:
        yield from _places(stored(x, "__wrapped__"), depth) if depth else ()
    elif issubclass(kind, (list, set, deque)):
        yield Contents(x)
    elif issubclass(kind, dict):
        found = [Item(x, key) for key in x]
    elif depth and hasattr(x, "__dict__"):
        found = [Attribute(x, name) for name in vars(x)]
    yield from found
    if depth:
        for inner in x if kind is tuple else [place.get() for place in found]:
            yield from _places(inner, depth - 1)


def _is_sourceless(x: Any) -> bool:
    return is_users(x) and not is_rewritten(x)


def _leads_to_users(x: Any) -> bool:
    """Say whether this is or wraps a function of the user's that is not rewritten."""
    return any(map(_is_sourceless, (x, stored(x, "__wrapped__"), stored(x, "func"))))
