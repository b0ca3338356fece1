"""Streams: random generators and iterators, and how to tell that one has moved on."""

from __future__ import annotations

import io
import pickle
import random
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from operator import length_hint
from types import GeneratorType
from typing import Any


def draws(source: str) -> str:
    """Word the refusal of random numbers."""
    return (
        f"draws from {source}, so the compiled code would keep this call's random numbers for "
        "ever. Draw them outside the function and pass them as an argument."
    )


def advances(name: str) -> str:
    """Word the refusal of an iterator."""
    return (
        f"advances the iterator `{name}`, so the compiled code would keep this call's item for "
        "ever. Take the item outside the function and pass it as an argument."
    )


class Stream:
    """Something that moves on when used. A `shared` one is there for every thread to use."""

    def __init__(self, thing: Any, problem: str, shared: bool = False) -> None:
        self.thing, self.problem, self.shared = thing, problem, shared
        self.held = not shared  # whether the function has it in a variable of its own
        self.position = _position(thing)

    def moved(self) -> bool:
        """Say whether it has moved since the last look."""
        before, self.position = self.position, _position(self.thing)
        return bool(before != self.position)


def streams(captured: Iterable[tuple[Any, str]]) -> list[Stream]:
    """Note the positions of the global generators, and of the captured streams."""
    import numpy.random  # here, as NumPy loads it only on demand

    shared = {
        id(thing): Stream(thing, draws(f"the global `{module}`"), shared=True)
        for thing, module in [
            (random.getstate.__self__, "random"),  # type: ignore[attr-defined]
            (numpy.random.get_state.__self__, "numpy.random"),  # type: ignore[attr-defined]
        ]
    }
    found = list(shared.values())
    for thing, name in captured:
        if id(thing) in shared:
            shared[id(thing)].held = True
        elif hasattr(thing, "__next__"):
            found.append(Stream(thing, advances(name)))
        else:
            found.append(Stream(thing, draws(f"the generator `{name}`")))
    return [stream for stream in found if stream.position is not None]


def _position(thing: Any) -> Any:
    """Return something that compares equal for as long as `thing` stays where it is."""
    if isinstance(thing, random.Random):
        return None if isinstance(thing, random.SystemRandom) else random.Random.getstate(thing)
    if isinstance(thing, GeneratorType):
        return None  # it shows no position, but can be seen to run
    if isinstance(thing, io.IOBase):
        return _place_in_file(thing)
    if not hasattr(thing, "__next__"):
        return _numpy_state(thing)
    if (left := length_hint(thing, sys.maxsize)) != sys.maxsize and not hasattr(thing, "index"):
        return left
    with suppress(TypeError), warnings.catch_warnings(action="ignore"):
        return _outline(thing.__reduce__())
    return [getattr(thing, name, None) for name in ("index", "iterindex", "line_num")]


def _numpy_state(thing: Any) -> bytes:
    if hasattr(thing, "get_state"):
        return pickle.dumps(thing.get_state(legacy=False))
    bits = getattr(thing, "bit_generator", thing)
    seeds = getattr(bits, "seed_seq", bits)
    return pickle.dumps((getattr(bits, "state", 0), getattr(seeds, "n_children_spawned", 0)))


def _place_in_file(file: io.IOBase) -> Any:
    if file.closed or file.writable() or not file.seekable():
        return None
    try:
        return file.tell()
    except OSError:  # a text file that `next` is reading
        return object()


def _outline(state: Any) -> Any:
    """Make what an iterator would pickle safe to compare: its counters, and which objects."""
    if type(state) is tuple:
        return [_outline(part) for part in state]
    if hasattr(type(state), "__length_hint__"):
        return length_hint(state)
    return state if isinstance(state, (int, float)) else id(state)
