"""Streams: random generators and iterators, and how to tell that one has moved on."""

from __future__ import annotations

import gc
import io
import itertools
import random
import sys
from collections.abc import Iterable
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np
import numpy.random  # NumPy loads it on demand, which would be too late for the search

from engine.compiler.capture.guards.attributes import Owner
from engine.watching.likeness import alike


def draws(source: str) -> str:
    """Word the refusal of random numbers."""
    return (
        f"draws from {source} in a way that compiled code cannot repeat, so it would keep this "
        "call's random numbers for ever. Draw them outside the function and pass them as an "
        "argument."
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
        self.position = position(thing)

    def moved(self) -> bool:
        """Say whether it has moved since the last look."""
        before, self.position = self.position, position(self.thing)
        if type(before) is tuple:  # Python's 625 integers
            return bool(before != self.position)
        return not alike(before, self.position)


def is_random(thing: Any) -> bool:
    """Say whether something is a generator of random numbers."""
    modules = {str(base.__module__) for base in type(thing).__mro__}
    numpys = any(x.startswith("numpy.random") for x in modules)
    return numpys or issubclass(type(thing), random.Random)


def is_iterator(thing: Any) -> bool:
    return hasattr(type(thing), "__next__")


def is_opaque(thing: Any) -> bool:
    """Say whether something is an iterator whose moves nothing shows."""
    if not is_iterator(thing) or isinstance(thing, (GeneratorType, io.IOBase)):
        return False
    if type(thing).__dictoffset__ or position(thing) is not None:
        return False
    replays = type(thing).__module__ == "itertools" and type(thing).__name__ in ("cycle", "_tee")
    parts = gc.get_referents(thing)
    parts += [x for part in parts if type(part) is tuple for x in part]
    return replays or not any(map(is_iterator, parts))


def shared_streams() -> list[Stream]:
    """Note the positions of the global generators."""
    return [
        Stream(module, draws(f"the global `{module.__name__}`"), shared=True)
        for module in (random, np.random)
    ]


def streams(reached: Iterable[Owner]) -> list[Stream]:
    """Note the positions of the generators and iterators among some objects."""
    found = []
    for thing, path, *_ in reached:
        if is_iterator(thing):
            found.append(Stream(thing, advances(path)))
        elif is_random(thing) and not is_global(thing):
            found.append(Stream(thing, draws(f"the generator `{path}`")))
    return [stream for stream in found if stream.position is not None]


def is_global(thing: Any) -> bool:
    """Say whether this is the generator behind the functions of `random` or `np.random`."""
    functions: Any = (random.random, np.random.get_state)
    return any(function.__self__ is thing for function in functions)


def position(thing: Any) -> Any:
    """Return something that stays alike for as long as `thing` stays where it is, or None."""
    if thing is random or isinstance(thing, random.Random):
        return None if isinstance(thing, random.SystemRandom) else thing.getstate()
    if isinstance(thing, io.IOBase):
        return _place_in_file(thing)
    if not is_iterator(thing):
        if hasattr(thing, "get_state"):
            return thing.get_state(legacy=False)
        bits = getattr(thing, "bit_generator", thing)
        seeds = getattr(bits, "seed_seq", bits)
        return [getattr(bits, "state", 0), getattr(seeds, "n_children_spawned", 0)]
    if isinstance(thing, (itertools.count, itertools.repeat)):
        return repr(thing)
    if isinstance(thing, np.flatiter):
        return thing.index
    return length_hint(thing) if hasattr(type(thing), "__length_hint__") else None


def _place_in_file(file: io.IOBase) -> Any:
    if file.closed or not (file.readable() and file.seekable()) or file in (sys.stdout, sys.stderr):
        return None
    try:
        return file.tell()
    except OSError:  # a text file that `next` is reading
        return object()
