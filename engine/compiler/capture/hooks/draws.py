"""Random numbers.

From a generator outside the function, each call takes one key. A draw is then a hash of that key,
the row, the place in the code and each loop's index: fresh every time, and yet a pure function.
A generator made inside gives its own numbers. For a loop, they are drawn beforehand as a table.
"""

from __future__ import annotations

import copy
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from engine import ops
from engine.compiler.capture.guards.effects import excused
from engine.compiler.capture.hooks.access import fresh, holds_stand_ins
from engine.compiler.capture.hooks.variates import NUMPY_RULES, PYTHON_RULES
from engine.compiler.capture.stand_ins import whole
from engine.compiler.capture.stand_ins.arrays import result
from engine.compiler.capture.stand_ins.memory import Storage, flat_index, index_of
from engine.compiler.capture.stand_ins.scalars import COUNTS, Traced, as_python, operate
from engine.compiler.capture.tape.kinds import FROM_DATA, PYTHON
from engine.compiler.capture.tape.places import Attribute
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import Tape
from engine.compiler.ir import integers
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import F64, INT, OPEN, Atom, Buffer, Index
from engine.op import accepts

GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
MOST_DRAWN = 200_000_000  # beforehand, from a generator made inside
_ADVICE = {
    "seed": (
        "to reseed it, which compiled code would not do again. For the same numbers at each call, "
        "draw from rng = np.random.default_rng(seed), made inside the function."
    ),
    "shuffle": "to change something in place. Write x = x[rng.permutation(len(x))] instead.",
}


def next_key(generator: Any) -> int:
    """Take 62 bits from the user's generator."""
    if isinstance(generator, random.Random):
        return generator.getrandbits(62)
    draw = generator.integers if isinstance(generator, np.random.Generator) else generator.randint
    return int(draw(0, 2**62, dtype=np.int64))


def _twin(generator: Any) -> Any:
    """Copy a generator, without first seeding the copy from the system as `deepcopy` would."""
    if isinstance(generator, random.Random):
        (python := random.Random(0)).setstate(generator.getstate())
        return python
    if isinstance(generator, np.random.RandomState):
        (legacy := excused(np.random.RandomState, 0)).set_state(generator.get_state())
        return legacy
    bits = type(generator.bit_generator)(0)
    bits.state = generator.bit_generator.state
    return np.random.Generator(bits)


class _Call:
    """A call of any method of a generator that gives numbers, to be made again with another."""

    def __init__(
        self, tape: Tape, method: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.tape, self.name, self.count = tape, method.__name__, len(args)
        given = {k: tape.see(x) for k, x in (*enumerate(args), *kwargs.items())}
        self.kind = next(kind for kind in GENERATORS if isinstance(method.__self__, kind))
        if self.name == "shuffle" or "out" in kwargs or not hasattr(self.kind, self.name):
            raise NotImplementedError
        self.traced = {k: tape.array(x) for k, x in given.items() if holds_stand_ins(x)}
        self.known = {k: copy.copy(x) for k, x in given.items() if k not in self.traced}
        self.lists = {k for k in self.traced if isinstance(given[k], list)}
        self.first = self._trial(method.__self__)
        for k in (k for k, x in self.traced.items() if x.dtype.kind in "iu"):
            other = self._trial(method.__self__, k)  # to see whether it sets the size
            if other is None or np.shape(other) != np.shape(self.first):
                tape.refuse(COUNTS, self.traced[k].causes or FROM_DATA)
        self.sample = np.asarray(None if type(self.first) is tuple else self.first)
        is_flat = self.sample.dtype.kind in "biu"  # so that no gradient is lost
        has_values = any(x.dtype == object for x in self.traced.values())
        if self.sample.dtype.kind not in "biuf" or (has_values and not is_flat):
            raise NotImplementedError
        if is_flat and np.any(abs(self.sample * 1.0) > 2.0**40):
            raise NotImplementedError

    def _trial(self, generator: Any, doubled: Any = None) -> Any:
        """Draw with harmless numbers for the traced ones. Return None if they will not do."""
        numbers = [
            np.full(x.shape, 1 + (k == doubled) if x.dtype.kind in "biu" else 1 / max(x.size, 1))
            for k, x in self.traced.items()
        ]
        try:
            return self(_twin(generator), *numbers)
        except ValueError:
            if not numbers:
                raise
            return None

    def __call__(self, generator: Any, *numbers: Any) -> Any:
        pairs = zip(self.traced, numbers, strict=True)
        given: dict[Any, Any] = {k: x.tolist() if k in self.lists else x[()] for k, x in pairs}
        given |= self.known
        args = [given.pop(k) for k in range(self.count)]
        return getattr(generator, self.name)(*args, **given)

    def like(self, numbers: Any) -> Any:
        """Return some numbers in the type that the method gives."""
        found = self.tape.array(numbers).astype(self.sample.dtype)
        return found.tolist() if type(self.first) is list else found[()]


def _seeded(kind: type, seed: int) -> Any:
    return kind(seed if kind is random.Random else np.random.PCG64(seed))


class _Keyed:
    """Standard numbers from a generator outside the function."""

    advice = (
        "for something other than numbers, or with Values, which would get no gradient. Draw "
        "indices, or draw standard numbers and scale them, or pass it floats(x)."
    )

    def __init__(self, tape: Tape, key: Buffer, row: Buffer) -> None:
        self.tape, self.key, self.row, self.sites = tape, key, row, 0

    def _mixed(self, state: Atom, position: Atom) -> Atom:
        """Go `position` steps along the SplitMix64 sequence that starts at `state`."""
        let = self.tape.builder.let
        z = let(ops.ADD, state, let(ops.MUL, position, literal(0x9E3779B97F4A7C15, INT)))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            z = let(integers.BIT_XOR, z, let(integers.SHIFT_IN_ZEROS, z, literal(shift, INT)))
            z = let(ops.MUL, z, literal(factor, INT))
        return z

    def _share(self, bits: Atom, drop: int, width: int) -> Traced:
        let = self.tape.builder.let
        rest = let(integers.SHIFT_LEFT, bits, literal(drop, INT))
        top = let(integers.SHIFT_IN_ZEROS, rest, literal(64 - width, INT))
        return Traced(self.tape.builder.convert(top, F64), PYTHON[float], FROM_DATA) * 2.0**-width  # type: ignore[no-any-return]

    def __call__(self, family: str, shape: Sequence[int]) -> Any:
        builder, self.sites = self.tape.builder, self.sites + 1
        state = self._mixed(builder.load(self.key), literal(self.sites, INT))
        loops = [region.index for region in self.tape.region.stack() if region.index]
        for position in (builder.load(self.row), *loops):
            state = self._mixed(state, position)

        def number(index: Sequence[Index]) -> Any:
            bits = self._mixed(state, builder.atom(flat_index(index, shape))) if shape else state
            if family in ("uniform", "integers"):
                return self._share(bits, 0, 53)
            if family == "exponential":
                return -operate(ops.LOG1P, -self._share(bits, 0, 53))
            radius = operate(ops.SQRT, -2 * operate(ops.LOG, 1 - self._share(bits, 0, 38)))
            return radius * operate(ops.COS, 2 * math.pi * self._share(bits, 38, 26))

        return result(whole.generate(tuple(shape), number)) if shape else number(())

    def other(self, call: _Call) -> Any:
        """Draw with any method, which each call asks of a generator that the key seeds."""

        def draw(seed: Any, *numbers: Any) -> list[Any]:
            return [call(_seeded(call.kind, int(seed * 2**53)), *numbers)]

        inputs = [self("uniform", ()), *map(self.tape.number, call.traced.values())]
        outputs = [(call.sample.shape, call.sample.dtype)]
        return call.like(self.tape.routine(draw, inputs, outputs, None)[0])


class _Site(NamedTuple):
    """A place in the code that draws `size` numbers, inside some branches and loops."""

    region: Region
    around: list[Region]
    family: str
    size: int
    draw: Callable[[Any], Any]

    @property
    def most(self) -> int:
        return self.size * math.prod(x.index.high + 1 for x in self.around if x.index)


def _standard_numbers(family: str, count: int, generator: Any) -> Any:
    if isinstance(generator, random.Random):
        draw = generator.random if family == "uniform" else generator.gauss
        return np.array([draw() for _ in range(count)])
    return getattr(generator, "random" if family == "uniform" else f"standard_{family}")(count)


def _replayed(sites: Sequence[_Site], generator: Any, depth: int = 0) -> Iterator[Any]:
    """Make the draws of some sites in the order in which their loops come to them."""
    for loops, group in groupby(sites, lambda site: site.around[depth : depth + 1]):
        members = list(group)
        for _ in range(loops[0].index.high + 1 if loops and loops[0].index else 0):
            yield from _replayed(members, generator, depth + 1)
        yield from () if loops else (np.ravel(site.draw(generator)) for site in members)


class _Drawn:
    """The numbers of a generator made inside, as a table.

    Those of one family are the same whoever takes them. A mix needs loops of known lengths.
    """

    advice = (
        "where compiled code cannot tell which of its numbers come next. Draw whole arrays ahead "
        "of the loop or branch, or make the generator outside the function."
    )

    def __init__(self, tape: Tape, generator: Any) -> None:
        self.tape, self.generator, self.birth = tape, generator, tape.birth(generator)
        self.start, self.position = _twin(generator), 0
        self.table = Storage(Buffer((OPEN,), F64, "draws"), PYTHON[float])
        self.table.region = tape.root
        self.sites: list[_Site] = []
        with tape.at(self.birth):
            tape.born(self)

    def _family(self) -> str:
        """Name the one family of all the sites that have not been undone, if there is one."""
        self.sites = [x for x in self.sites if not any(r.abandoned for r in x.region.stack())]
        families = {site.family for site in self.sites} or {"uniform"}
        return families.pop() if len(families) == 1 else ""

    def numbers(self, generator: Any, count: int) -> Any:
        if family := self._family():
            return _standard_numbers(family, count, generator)
        return np.concatenate([np.zeros(0), *_replayed(self.sites, generator)])

    def __call__(self, family: str, shape: Sequence[int], draw: Any = None) -> Any:
        if family not in ("uniform", "normal", "exponential") and draw is None:
            raise NotImplementedError
        tape, size = self.tape, math.prod(shape)
        around = [x for x in tape.region.stack()[self.birth.home().depth + 1 :] if x.causes]
        draw = draw or partial(_standard_numbers, family, size)
        self.sites.append(_Site(tape.region, around, family, size, draw))
        is_known = self._family() or all(x.is_counted for site in self.sites for x in site.around)
        if not is_known or self.sites[-1].most > MOST_DRAWN:
            self.sites.pop()
            raise NotImplementedError
        self.table.causes |= tape.causes(self.birth.home())
        first = index_of(self.position)
        tape.touch(Attribute(self, "position"))
        self.position += size
        if not shape:
            return self.table.load([first])
        flat = whole.generate((size,), lambda index: self.table.load([first + index[0]]))
        return result(whole.reshaped(flat, tuple(shape)))

    def other(self, call: _Call) -> Any:
        """Draw with any method, if all that it is given is known."""
        if call.traced:
            raise NotImplementedError
        return call.like(self("", call.sample.shape, call))

    def finish(self) -> Any:
        self._family()
        numbers = self.numbers(_twin(self.start), sum(site.most for site in self.sites))
        numbers = numbers if numbers.size else np.zeros(1)
        self.table.buffer.shape = numbers.shape
        return numbers


class Draws:
    """The generators that one trace draws from."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.row = Buffer((), INT, "row")
        self.keyed: dict[Any, _Keyed] = {}
        self.drawn: dict[Any, _Drawn] = {}
        self.tables: list[_Drawn] = []
        self.count = 0  # of the calls that have been traced

    def draw(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a generator's method."""
        tape, generator, name = self.tape, method.__self__, method.__name__
        self.count += 1
        rule = (PYTHON_RULES if isinstance(generator, random.Random) else NUMPY_RULES).get(name)
        shared = generator is random.random.__self__ or generator is np.random.rand.__self__  # type: ignore[attr-defined]
        if shared or tape.is_outside(generator):
            if generator not in self.keyed:
                self.keyed[generator] = _Keyed(tape, Buffer((), INT, "key"), self.row)
            return self._by_rule(rule, self.keyed[generator], method, FROM_DATA, args, kwargs)
        causes = tape.causes(tape.birth(generator))
        # To pick from a list needs only its length, whatever it holds.
        picks = isinstance(generator, random.Random) and name in ("choice", "choices", "sample")
        if not (causes or holds_stand_ins((args[picks:], kwargs))) and self.catch_up(generator):
            return fresh(method(*args, **kwargs))
        if generator not in self.drawn:
            self.drawn[generator] = _Drawn(tape, generator)
            self.tables.append(self.drawn[generator])
        base = self.drawn[generator]
        return self._by_rule(rule, base, method, causes | base.table.causes, args, kwargs)

    def catch_up(self, generator: Any) -> bool:
        """Move a generator past what its table gave, if it is known how much that is."""
        self.tape.changing(generator)
        if (base := self.drawn.get(generator)) and type(base.position) is int:
            base.numbers(generator, base.position)
            del self.drawn[generator]
        return generator not in self.drawn

    def _by_rule(
        self, rule: Any, base: Any, method: Any, causes: Any, args: Any, kwargs: Any
    ) -> Any:
        with suppress(NotImplementedError):
            if rule and accepts(rule, 1 + len(args), kwargs):
                return fresh(as_python(rule(base, *args, **kwargs)))
        with suppress(NotImplementedError):
            return fresh(as_python(base.other(_Call(self.tape, method, args, kwargs))))
        advice = _ADVICE.get(method.__name__, base.advice)
        self.tape.refuse(f"calls the generator's `{method.__name__}` {advice}", causes or FROM_DATA)
