"""What a function changes outside itself. The trace undoes it, and each call does it again.

A place that held numbers becomes state: one more argument and one more result. Anything else that
is assigned or appended is only a result, and the guards go on watching what it replaced.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from engine.compiler.capture.borders import Results, stand_in
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.signature import Nest, Signature, Slot, pack, slots, unpack
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import TracedArray
from engine.compiler.capture.stand_ins.takeover import OUTER_VALUES, Memory
from engine.compiler.capture.tape.kinds import FROM_DATA
from engine.compiler.capture.tape.places import Attribute, Contents, Item, Place, Variable, is_same
from engine.compiler.capture.tracer import Tracer
from engine.compiler.ir.form import Buffer, Load, walk
from engine.structures import Container


def _holds_numbers(x: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(slots(pack(x, [])))
    return False


def _place(owner: Any, key: Any) -> Place:
    if key is not None or isinstance(owner, dict):
        return Item(owner, key) if isinstance(owner, dict) else Attribute(owner, key)
    if isinstance(owner, np.ndarray):
        return Memory(owner)
    return Contents(owner) if isinstance(owner, (list, deque, set)) else Variable(owner)


class State:
    """The places outside that one run of a function reads as arguments, or changes."""

    def __init__(self, tape: Tracer, captures: Captures) -> None:
        self.tape, self.captures = tape, captures
        lessons = tape.lessons
        self.places = [
            p for p in lessons.state.values() if ("state", p.name) not in lessons.concrete
        ]
        self.signatures = {place.name: pack(place.get(), []) for place in self.places}
        self.buffers: dict[Hashable, list[Buffer]] = {}
        self.pairs: list[tuple[Buffer, Buffer]] = []
        self.commits: list[Callable[[Any], None]] = []
        self.unread: set[Hashable] = set()
        self.assigned: list[Place] = []
        self.unwatched: list[tuple[Any, Any]] = []  # the owners and keys that need no guard

    def enter(self) -> None:
        """Put stand-ins in the places that are state."""
        for place in self.places:
            self._enter(place)

    def _enter(self, place: Place) -> None:
        tape, buffers = self.tape, self.buffers.setdefault(place.name, [])

        def make(slot: Slot) -> Any:
            buffers.append(Buffer(slot.shape, slot.dtype, "state"))
            is_count = slot.element is int and not slot.lists
            causes = frozenset({("state", place.name)}) if is_count else FROM_DATA
            return stand_in(tape, slot, buffers[-1], causes)

        x = unpack(self.signatures[place.name], make)
        if isinstance(place, Memory):
            view = whole.duplicate(x.view_)
            view.storage.identity = place.owner
            tape.promoted[id(place.owner)] = view, place.owner
        else:
            tape.touch(place)
            place.set(x)

    def _note_hidden_writes(self) -> None:
        """Add what code that is not rewritten has changed."""
        tape = self.tape
        for owner, key, old in self.captures.writes():
            place = _place(owner, key)
            if isinstance(place, Memory):
                new = owner.copy()
                owner[...] = old
                if owner.dtype == object:
                    tape.refuse(OUTER_VALUES, FROM_DATA)
                self.commits.append(lambda _, owner=owner, new=new: np.copyto(owner, new))  # type: ignore[misc]
            elif place.name not in tape.root.before:
                old = tuple(old) if isinstance(place, Contents) else old
                tape.root.before[place.name] = place, old
                tape.sightings[id(owner)] += 1

    def undo(self) -> None:
        """Leave no stand-in behind, whatever has happened."""
        with suppress(Exception):
            self._note_hidden_writes()
        self.tape.root.undo()

    def leave(self, results: Results) -> Signature:
        """Return the signature of all that each call is to commit."""
        tape, signatures = self.tape, []
        self._note_hidden_writes()
        signatures += [results.pack(None) for _ in self.commits]
        state = {place.name: (place, ()) for place in self.places}
        for name, (place, old) in (tape.root.before | state).items():
            if not tape.is_outside(place.owner):
                continue
            new: Any = self._final(place)
            may_append = isinstance(place, Contents) and not isinstance(place.owner, set)
            may_be_state = ("state", name) not in tape.lessons.concrete
            if name in state and isinstance(place, Memory) and not new.view_.storage.is_changed:
                self.unwatched.append((place.owner, place.key))
                continue
            if name in state:
                signatures.append(self._result(place, new, results))
            elif may_append and len(new) > len(old) and is_same(old, new[: len(old)]):
                signatures.append(results.pack(new[len(old) :], is_effect=True))
                self.commits.append(place.owner.extend)
                if type(place.owner) in (list, deque) and tape.sightings[id(place.owner)] <= 0:
                    self.unwatched.append((place.owner, None))
                continue
            elif may_be_state and _holds_numbers(old) and not is_same(old, new):
                tape.keep_as_state(place)
                continue
            else:
                signatures.append(results.pack(new, is_effect=True))
            self.commits.append(place.set)
            self.assigned.append(place)
        self._find_unread(results)
        return Nest(Container(tuple), tuple(signatures))

    def release(self) -> None:
        """Drop the guards that this run does not need. Another run may read more, and need them."""
        for owner, key in self.unwatched:
            self.captures.release(owner, key)

    def _final(self, place: Place) -> Any:
        if isinstance(place, Memory):
            return TracedArray(self.tape.promoted[id(place.owner)][0])
        owner = self.tape.see(place.owner)
        return place.get() if owner is place.owner else owner

    def _result(self, place: Place, new: Any, results: Results) -> Signature:
        first = len(results.buffers)
        if isinstance(place, Memory):
            new = self.tape.number(new).astype(place.owner.dtype)
        signature = results.pack(new, is_effect=True)
        ins, outs = self.buffers[place.name], results.buffers[first:]
        if [(b.shape, b.dtype.kind) for b in ins] == [(b.shape, b.dtype.kind) for b in outs]:
            self.pairs += zip(ins, outs, strict=True)
        self.unwatched.append((place.owner, place.key))
        return signature

    def _find_unread(self, results: Results) -> None:
        """State that is only written is not passed: a Value there would chain call to call."""
        body = self.tape.root.block
        if not self.places:
            return
        statements = list(walk(body))
        used = {id(atom) for statement in statements for atom in statement.uses()}
        read = {
            b for s in statements if not isinstance(s, Load) or id(s.out) in used for b in s.reads()
        }
        self.unread = {name for name, buffers in self.buffers.items() if read.isdisjoint(buffers)}
        gone = {buffer for name in self.unread for buffer in self.buffers[name]}
        for block in (body, *(inner for s in statements for inner in s.blocks())):
            block[:] = [s for s in block if not (isinstance(s, Load) and s.buffer in gone)]
        self.pairs = [pair for pair in self.pairs if pair[0] not in gone]

    def arguments(self) -> list[Buffer]:
        return [
            b for name, buffers in self.buffers.items() if name not in self.unread for b in buffers
        ]

    def only_notes(self) -> bool:
        """Say whether all its effects are attributes that it sets and no later call reads."""
        ignored = self.unread | ({p.name for p in self.assigned} - {p.name for p in self.places})
        return len(self.assigned) == len(self.commits) and all(
            type(p) is Attribute and p.name in ignored - self.tape.consulted for p in self.assigned
        )

    def arrays(self) -> list[Any]:
        """List the arrays that it changes in place."""
        return [place.owner for place in self.places if isinstance(place, Memory)]

    def reader(self) -> Callable[[], list[Any]]:
        """Return what fetches the state for a call. Of what is unread, only the signature."""
        places = [(place, place.name in self.unread) for place in self.places]
        return lambda: [
            frozenset({pack(p.get(), [])}) if unread else p.get() for p, unread in places
        ]

    def committer(self) -> Callable[[Any], None] | None:
        commits = self.commits

        def commit(effects: Any) -> None:
            for function, x in zip(commits, effects, strict=True):
                function(x)

        return commit if commits else None
