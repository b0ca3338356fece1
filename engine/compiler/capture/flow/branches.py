"""A branch on a traced condition: trace each side from the same state, then merge what differs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from engine import ops
from engine.compiler.capture.flow.scopes import Holder, Scope, defer, truth
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.patterns import (
    MOST_OPTIONS,
    Misfit,
    Numbers,
    OneOf,
    Pattern,
    Same,
    Unusable,
    describe,
    join,
    settled,
)
from engine.compiler.capture.stand_ins.scalars import Traced, atom_of, causes_of
from engine.compiler.capture.stand_ins.shelves import shared
from engine.compiler.capture.stand_ins.takeover import take_over_list
from engine.compiler.capture.tape.kinds import FROM_DATA, Causes
from engine.compiler.capture.tape.places import Contents, Item, Place, Variable
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import BOOL, Branch
from engine.tracing import TraceError, users_line
from engine.watching.likeness import ABSENT

Side = Callable[[], Any]
_DEEPEST = 160  # regions
_RECURSES = (
    "recurses to a depth that depends on the data, which compiled code cannot. Write it as a loop."
)


def branch(condition: Any, then: Side, otherwise: Side, scope: Scope) -> Any:
    """Return `then() if condition else otherwise()`."""
    condition = truth(condition)
    if type(condition) is bool:
        return then() if condition else otherwise()
    tape = current()
    if tape.region.depth > _DEEPEST:
        tape.refuse(_RECURSES, condition.causes)
    try:
        value, error = tape.attempt(lambda: _both(condition, then, otherwise, scope))
    except RecursionError:
        tape.refuse(_RECURSES, condition.causes)
    if error:
        raise error
    return value


def switch(label: Label, then: Callable[[Any], Any], first: int = 0) -> Any:
    """Return `then(label)`, from a branch for each thing that it may be."""
    if len(label.options) > MOST_OPTIONS:
        label.refuse()
    here = partial(then, label.options[first])
    if first == len(label.options) - 1:
        return here()
    return branch(label.code == first, here, partial(switch, label, then, first + 1), Scope())


class _Side:
    """One side, traced and undone again."""

    def __init__(self, run: Side, causes: Causes, scope: Scope, last: bool) -> None:
        """If it is the `last` hope of going on, its error is kept to be raised."""
        tape = current()
        self.region = scope.watch(Region(tape.region, causes))
        self.value, self.error, homes = None, None, tape.homes
        tape.homes, mark = dict(homes), tape.aliases.mark()
        with tape.inside(self.region):
            try:
                self.value = run()
            except (TraceError, RecursionError, MemoryError):
                raise
            except Exception as error:
                if tape.refused:
                    raise tape.refused from error
                self.error = error
                if not last:
                    defer(error)
        self.changes, self.homes, tape.homes = self.region.changes(), tape.homes, homes
        self.aliases = tape.aliases.rewind(mark)
        self.region.undo()

    def redo(self) -> None:
        tape = current()
        tape.homes = self.homes
        tape.aliases.replay(self.aliases)
        for place, x in self.changes.values():
            place.set(x)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Go on at the side's end."""
        tape = current()
        homes, mark = tape.homes, tape.aliases.mark()
        self.redo()
        try:
            with tape.at(self.region):
                yield
        finally:
            self.region.undo()
            tape.homes, self.aliases = homes, tape.aliases.rewind(mark)

    def final(self, place: Place | None) -> Any:
        return current().see(self.value if place is None else place.get())

    def pattern(self, place: Place | None) -> Pattern:
        """Describe what the side leaves, as far as only it can see that."""
        x = self.final(place)
        return settled(Same(x)) if place is None or place.name in self.changes else Same(x)


def _both(condition: Traced, then: Side, otherwise: Side, scope: Scope) -> tuple[Any, Any]:
    tape, causes = current(), condition.causes or FROM_DATA  # as what LAPACK finds of a constant
    scope.watch(tape.region)
    first = _Side(then, causes, scope, last=False)
    second = _Side(otherwise, causes, scope, last=first.error is not None)
    blocks = [first.region.block, second.region.block]
    if first.error or second.error:  # the other side simply goes on
        survivor, failed = (second, first) if first.error else (first, second)
        blocks = [failed.region.block, []] if first.error else [[], failed.region.block]
        tape.builder.add(Branch(atom_of(condition, BOOL), *blocks))
        failed.region.open = False
        survivor.redo()
        tape.join(survivor.region)
        return survivor.value, survivor.error

    changed = {name: place for side in (first, second) for name, (place, _) in side.changes.items()}
    places: dict[Hashable, Place | None] = {k: p for k, p in changed.items() if k not in scope.dead}
    merges = [_Merge(place, first, second, causes) for place in (*places.values(), None)]
    tape.builder.add(Branch(atom_of(condition, BOOL), *blocks))
    first.region.open = second.region.open = False
    tape.homes = {k: x for k, x in first.homes.items() if second.homes.get(k) is x}
    tape.aliases.replay(first.aliases + second.aliases)
    *merged, value = [merge.result() for merge in merges]
    held = [merge for merge in merges if merge.copies]
    ways = [[part for merge in held for part in merge.sources[k]] for k in (0, 1)]
    tape.aliases.merge([part for merge in held for part in merge.copies], ways, causes)
    for place, x in zip(places.values(), merged, strict=True):
        assert place is not None
        place.set(x)
    return value, None


class _Merge:
    """What a place, or else the expression, holds after the branch."""

    def __init__(self, place: Place | None, first: _Side, second: _Side, causes: Causes) -> None:
        sides = first, second
        self.place, self.causes, self.sources = place, causes, []
        self.holder: Holder | None = None
        self.copies: list[list[Any]] = []
        self.may_lack = False
        try:
            with first.resumed():
                pattern = first.pattern(place)
            with second.resumed():
                pattern = settled(join(pattern, second.pattern(place)))
            if not isinstance(place, Variable) and getattr(pattern, "missing", None) is ABSENT:
                self.may_lack = True
                raise Misfit("something or nothing")
            self.holder = Holder(place, pattern)
            for side in sides:
                with side.resumed():
                    x = side.final(place)
                    self.holder.put(x)
                    self.sources.append(shared(pattern, x))
                    for source in chain(*self.sources[-1]):
                        current().used(source)
                    self.causes |= causes_of(x) if type(x) in (Traced, Label) else frozenset()
        except Misfit as misfit:
            self.holder = None
            self.problem = (
                f"uses what the traced branch at {users_line()} leaves as {misfit}. Compiled "
                "code needs both sides to give the same shapes and structure. Finish the work that "
                "differs inside each side, as in `a(x) if c else b(x)`. Start a sum of arrays "
                "from np.zeros(shape), not 0."
            )
            if isinstance(place, Contents):
                self.problem = (
                    f"uses a {type(place.owner).__name__} that the traced branch at {users_line()} "
                    "changes in length or structure. Only a list whose items are alike, such as "
                    "numbers, can grow or shrink there."
                )
                self._take_over(place, sides)

    def _take_over(self, place: Contents, sides: tuple[_Side, ...]) -> None:
        """A list whose length depends on the branch can still be a stand-in."""
        for side in sides:
            with side.resumed():
                items = place.get()
                if type(place.owner) is list and items and current().is_local(place.owner):
                    try:
                        is_numeric = not isinstance(describe(items[-1], rows=True), (Same, OneOf))
                    except Misfit:
                        return
                    if is_numeric:
                        take_over_list(place.owner, self.causes, items[-1])

    def result(self) -> Any:
        tape = current()
        if self.holder is None:
            lost = Unusable(self.problem, self.causes)
            is_key = isinstance(self.place, Item) and self.may_lack
            if self.place is None or is_key or tape.is_outside(self.place.owner):
                tape.refuse(lost.problem, lost.causes)
            return (lost,) if isinstance(self.place, Contents) else lost
        x = self.holder.get(self.causes)
        if isinstance(self.holder.pattern, Numbers) and type(x) is Traced and not x.kind.is_value:
            x.op = x.op or ops.WHERE  # which tells a slice that this end may have been clipped
        self.copies = shared(self.holder.pattern, x)
        return x
