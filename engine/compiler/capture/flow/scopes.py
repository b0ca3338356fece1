"""The variables that a branch or a loop may assign, and the memory that holds them across it."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable
from typing import Any

from engine import ops
from engine.compiler.capture.stand_ins.arrays import TracedArray
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import Storage, View
from engine.compiler.capture.stand_ins.patterns import Maybe, Numbers, Pattern
from engine.compiler.capture.stand_ins.scalars import Traced, as_python, atom_of, operate, require
from engine.compiler.capture.stand_ins.shelves import NumberShelf, Shelf, allocate
from engine.compiler.capture.tape.kinds import Causes
from engine.compiler.capture.tape.places import Place, Variable
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import active, current
from engine.compiler.ir import integers
from engine.compiler.ir.form import BOOL, Literal
from engine.tracing import TraceError
from engine.value import Value
from engine.watching.likeness import ABSENT

MARK = re.compile(r"<traced #(\d+)>", re.IGNORECASE)


class Scope:
    """The variables of some rewritten blocks. Nobody reads those in `dead` before setting them."""

    def __init__(self, dead: Collection[str] = (), *blocks: Callable[..., Any]) -> None:
        self.variables = {
            name: Variable(cell)
            for block in blocks
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
        }
        if (tape := active()) and (consumer := tape.consumer):
            self.variables |= {f"^{name}": place for name, place in consumer.variables.items()}
            dead = [*dead, *(f"^{consumer.names[name]}" for name in consumer.dead)]
        self.names = {place.name: name for name, place in self.variables.items()}
        self.dead = {self.variables[name].name for name in dead if name in self.variables}

    def watch(self, region: Region) -> Region:
        """Have a region remember what the variables hold now."""
        for place in self.variables.values():
            region.before.setdefault(place.name, (place, place.get()))
        return region


def unwrapped(x: Maybe) -> Any:
    """Return what is there. A call in which it is missing raises."""
    if x.missing is ABSENT:
        require(x.present, UnboundLocalError, "a variable is read before it is set")
    else:
        problem = "uses what is None in this call and a number in others. Test it with `is None`."
        require(x.present, TraceError, problem)
    return x.value


def truth(x: Any) -> Any:
    """Return `bool(x)`, which may be traced."""
    kind = type(x)
    if kind is bool or active() is None:
        return bool(x)
    if kind is TracedList:
        return x.length > 0
    if kind is Maybe:
        return x.present & truth(x.value) if x.missing is None else truth(unwrapped(x))
    if kind is Label:
        return x.mapped(bool)
    if kind is TracedArray:
        if x.size != 1:
            raise ValueError("the truth value of an array is ambiguous. Use a.any() or a.all()")
        return truth(x.flat[0])
    if kind is not Traced and not issubclass(kind, Value):
        return bool(x)
    x = x if kind is Traced and x.kind.dtype == BOOL else current().apply(ops.UNEQUAL, [x, 0])
    return as_python(x) if type(x) is Traced else bool(x)


def negation(x: Any) -> Any:
    """Return `not x`, which may be traced."""
    x = truth(x)
    return not x if type(x) is bool else operate(integers.NOT, x)


class Holder:
    """The Shelf for one place. A number stays in the cell that it is in, so that `total += x`
    is one addition to one cell, however many branches and loops are around it."""

    def __init__(self, place: Place | None, pattern: Pattern) -> None:
        tape = current()
        self.place, self.pattern = place, pattern
        self.name: Hashable = place and place.name
        self.is_number = bool(place) and isinstance(pattern, Numbers) and pattern.shape is None
        home = tape.homes.get(self.name) if self.is_number else None
        if home and isinstance(pattern, Numbers) and home[0].dtype == pattern.kind.dtype:
            self.shelf: Shelf = NumberShelf(View(Storage(home[0], pattern.kind), ()))
        else:
            self.shelf = allocate(pattern)

    def put(self, x: Any) -> None:
        home = current().homes.get(self.name) if self.is_number else None
        if not (home and home[1] is x and home[0] is self.shelf.views()[0].storage.buffer):
            self.shelf.put((), x)

    def renew(self) -> None:
        for view in self.shelf.views():
            current().aliases.renew(view.storage)

    def get(self, causes: Causes) -> Any:
        x = self.shelf.get((), causes)
        if self.is_number and self.place:
            current().homes[self.name] = self.shelf.views()[0].storage.buffer, x, self.place
        return x


def defer(error: Exception) -> None:
    """Have each call that comes this far raise `error`, with its own numbers in the message."""
    tape, (numbers, raised) = current(), with_numbers(error)
    shown = [atom_of(x, x.kind.dtype) for x in numbers]
    tape.check(Literal(False, BOOL), type(error), raised, shown)
    tape.raises = True


def with_numbers(error: Exception) -> tuple[list[Traced], Callable[..., BaseException]]:
    """Return the stand-ins in an error, and what copies it with real numbers in their places."""
    tape, fields = current(), (*error.args, *vars(error).values())
    marks = [int(k) for text in fields if isinstance(text, str) for k in MARK.findall(text)]
    numbers = [tape.formatted[k] for k in marks] + [(x, str) for x in fields]
    numbers = [(x, show) for x, show in numbers if type(x) is Traced and x.region.home().open]
    place = {id(x): k for k, (x, _) in enumerate(numbers)}
    formatted = {k: (place.get(id(tape.formatted[k][0])), tape.formatted[k][1]) for k in marks}

    def raised(*shown: Any) -> BaseException:
        def digits(mark: re.Match[str]) -> str:
            k, show = formatted[int(mark[1])]
            return "..." if k is None else show(shown[k])

        def real(x: Any) -> Any:
            if id(x) in place:
                return shown[place[id(x)]]
            is_stand_in = type(x).__module__.startswith("engine.compiler")
            return MARK.sub(digits, x) if isinstance(x, str) else "..." if is_stand_in else x

        new = type(error).__new__(type(error))
        vars(new).update({name: real(x) for name, x in vars(error).items()})
        new.args = tuple(map(real, error.args))
        new.__cause__ = error.__cause__
        return new.with_traceback(trace)

    trace = error.__traceback__
    return [x for x, _ in numbers], raised
