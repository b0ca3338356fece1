"""The places where Python keeps things, each of which a trace can read, set and put back."""

from __future__ import annotations

from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from engine.watching.likeness import ABSENT, from_class, inside, stored


class Place:
    """Something that `owner` holds under `key`. It holds ABSENT while it is not there."""

    def __init__(self, owner: Any, key: Any = None) -> None:
        self.owner, self.key = owner, key
        self.name: object = (id(owner), type(self), key)

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, x: Any) -> None:
        raise NotImplementedError


class Variable(Place):
    """A closure's cell."""

    def get(self) -> Any:
        return inside(self.owner)

    def set(self, x: Any) -> None:
        self.owner.cell_contents = x
        if x is ABSENT:
            del self.owner.cell_contents


class Item(Place):
    """An entry of a dict, such as a global variable."""

    def get(self) -> Any:
        return dict.get(self.owner, self.key, ABSENT)

    def set(self, x: Any) -> None:
        if x is not ABSENT:
            self.owner[self.key] = x
        elif self.key in self.owner:
            del self.owner[self.key]


class Attribute(Place):
    """What an object or a class itself stores. No property is run."""

    def get(self) -> Any:
        if isinstance(self.owner, type):
            return vars(self.owner).get(self.key, ABSENT)
        return stored(self.owner, self.key)

    def set(self, x: Any) -> None:
        owner = self.owner
        base: Any = type if isinstance(owner, type) else object
        if base is object and type(from_class(type(owner), self.key)) is not MemberDescriptorType:
            Item(vars(owner), self.key).set(x)
        elif x is not ABSENT:
            base.__setattr__(owner, self.key, x)
        else:
            with suppress(AttributeError):
                base.__delattr__(owner, self.key)


class Contents(Place):
    """All that a list, a deque or a set holds, as a tuple."""

    def get(self) -> Any:
        return tuple(self.owner)

    def set(self, x: Any) -> None:
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(x)


def is_same(old: Any, new: Any) -> bool:
    """Say whether no program could tell two things apart, short of `is` on numbers and tuples."""
    kind = type(old)
    if old is new or kind is not type(new):
        return old is new
    if kind is tuple:
        return len(old) == len(new) and all(map(is_same, old, new))
    return kind in (bool, int, float, str) and repr(old) == repr(new)
