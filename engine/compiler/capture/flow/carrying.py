"""Keeps a loop as a loop: traces its body on a symbolic index until it knows what that carries.

The first attempt carries nothing, and shows which places change. The next has memory for those,
and may show more of them, or wider kinds. The attempt that shows nothing new is the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import chain, product
from typing import Any

from engine.compiler.capture.flow.scopes import Holder, Scope, defer, negation
from engine.compiler.capture.flow.stretching import Stretch, stretch_of
from engine.compiler.capture.stand_ins.labels import Label
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import Storage, birth, index_of, integer
from engine.compiler.capture.stand_ins.patterns import (
    Maybe,
    Misfit,
    Numbers,
    Optional,
    Pattern,
    Same,
    Unusable,
    join,
    settled,
)
from engine.compiler.capture.stand_ins.scalars import Traced, atom_of, causes_of, kind_of
from engine.compiler.capture.stand_ins.shelves import allocate, mutables, shared
from engine.compiler.capture.tape.kinds import Causes
from engine.compiler.capture.tape.places import Contents, Place, Variable
from engine.compiler.capture.tape.regions import Region
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import BOOL, INT, MOST, Index, Literal, Loop, Var
from engine.tracing import TraceError, users_line
from engine.watching.likeness import ABSENT

LONGEST = 2**42  # passes, which no loop lives to make


class Peel(Exception):
    """The first pass differs from the rest, as when None or a number turns into an array."""


def _is_int(x: Any) -> bool:
    return type(x) is int or (type(x) is Traced and x.__class__ is int)


class Kept:
    """`for i in range(count): body(i)`, until the variable `stop` is true."""

    def __init__(
        self,
        count: Any,
        body: Callable[[Traced], None],
        scope: Scope,
        stop: Variable | None,
        site: Hashable,
        done: int,
        may_peel: bool,
    ) -> None:
        self.count, self.body, self.scope, self.stop = count, body, scope, stop
        self.may_peel, self.plan = may_peel, current().plan.next(site)
        self.causes: Causes = causes_of(count, stop and stop.get()) | {site}
        # What it cannot carry from this pass on, it may from a later one.
        self.start: Causes = frozenset({(site, done)}) if self.causes == {site} else self.causes
        self.places: dict[Hashable, Place] = {}
        self.steps: dict[Hashable, int] = {}  # of integers that grow evenly, and need no memory
        self.patterns: dict[Hashable, Pattern] = {}
        self.stretches: dict[Hashable, Stretch] = {}
        self.lost: dict[Hashable, Unusable] = {}
        self.sources: dict[Hashable, Causes] = {}  # what each is computed from
        for name, pattern in self.plan.carried.items():
            place = scope.variables[name]
            try:
                self.patterns[place.name] = settled(join(pattern, Same(place.get())))
                self.places[place.name] = place
            except Misfit:
                pass

    def trace(self) -> None:
        tape = current()
        outer, tape.plan = tape.plan, self.plan
        try:
            tape.attempt(self._attempt)
        finally:
            tape.plan = outer

    def _attempt(self) -> None:
        tape, attempt = current(), self.scope.watch(current().region)
        self.plan.met = {}
        for name in [k for k, place in self.places.items() if id(place.owner) in tape.promoted]:
            del self.places[name]  # a list that a stand-in has taken over from since
            self.patterns.pop(name, None)
        entry = {name: tape.see(place.get()) for name, place in self.places.items()}
        for name, place in self.places.items():
            attempt.before.setdefault(name, (place, place.get()))
        holders = {name: Holder(self.places[name], p) for name, p in self.patterns.items()}
        for name, holder in holders.items():
            holder.put(self._padded(name, entry[name]))
            for x in chain(*shared(holder.pattern, entry[name])):
                tape.used(x)
        going = atom_of(negation(self.stop.get()) if self.stop else True, BOOL)
        count = atom_of(self.count, INT)
        line = users_line().rstrip(",")
        index = Var(INT, 0, max(min(count.high, LONGEST) - 1, 0), line)
        region = Region(attempt, self.causes, index)
        region.is_counted = type(self.count) is int and self.stop is None
        homes, shares, tape.homes = tape.homes, len(tape.shares), {}
        with tape.inside(region):
            heads, mark = self._enter(entry, holders, index), tape.aliases.mark()
            self.scope.watch(region)
            try:
                self._run(Traced(index, kind_of(0), self.causes), region)
            finally:  # a store may have widened an array
                for name, holder in holders.items():
                    self.patterns[name] = settled(holder.shelf.pattern())
            if self._learn(region, entry, heads):
                tape.restart(attempt)
            finals = {name: tape.see(self.places[name].get()) for name in holders}
            aliases = self._aliases(holders, entry, heads, finals, region, mark, shares)
            self._hand_on(holders, {k: self._padded(k, x) for k, x in finals.items()}, heads)
            stopped = self.stop.get() if self.stop else False
            running = None
            if stopped is not False or going != Literal(True, BOOL):
                with tape.at(attempt):
                    running = tape.builder.new((), BOOL)
                    tape.builder.store(running, (), going)
                tape.builder.store(running, (), atom_of(negation(stopped), BOOL))
                self.causes |= causes_of(stopped)
            passes = self._passes(running, index, attempt) if running and self.steps else None
        region.undo()
        region.open = False
        tape.builder.add(Loop(index, count, region.block, running))
        tape.homes = {name: home for name, home in homes.items() if name not in self.places}
        if running and self.stop:
            self.stop.set(negation(Traced(tape.builder.load(running), kind_of(True), self.causes)))
        done = self.count if passes is None else passes.load(())
        self._leave(entry, holders, finals, aliases, done)

    def _padded(self, name: Hashable, x: Any) -> Any:
        return self.stretches[name].padded(x) if name in self.stretches else x

    def _cut(self, name: Hashable, x: Any, passes: Any) -> Any:
        return self.stretches[name].cut(x, passes) if name in self.stretches else x

    def _run(self, i: Traced, region: Region) -> None:
        try:
            self.body(i)
        except Exception as error:
            is_sure = type(self.count) is not Traced or isinstance(error, (TraceError, MemoryError))
            if is_sure or current().refused:
                raise
            defer(error)  # only a call that makes a pass raises it
            region.undo()

    def _passes(self, running: Any, index: Var, attempt: Region) -> Storage:
        """Count the passes of a loop that may stop early."""
        tape = current()
        with tape.at(attempt):
            passes = Storage.new((), kind_of(0), 0)
        passes.store((), integer(Index.of(index) + 1, self.causes))
        passes.span = 0, index.high + 1
        return passes

    def _enter(
        self, entry: dict[Hashable, Any], holders: dict[Hashable, Holder], index: Var
    ) -> Any:
        """Give each place what it holds at the start of any pass."""
        tape, heads, copies, sources = current(), {}, [], []
        for name, place in self.places.items():
            causes = self.causes | self.sources.get(name, frozenset()) | causes_of(entry[name])
            if name in self.steps:
                head = integer(index_of(entry[name]) + Index.of(index) * self.steps[name], causes)
            elif name in holders:
                passes = Traced(index, kind_of(0), self.causes)
                head = self._cut(name, holders[name].get(causes), passes)
                copies += shared(self.patterns[name], head)
                sources += shared(self.patterns[name], entry[name])
            else:
                head = (self.lost[name],) if isinstance(place, Contents) else self.lost[name]
            place.set(head)
            heads[name] = head
        tape.aliases.merge(copies, [sources], self.causes)
        if self.stop:
            self.stop.set(False)
        return heads

    def _learn(
        self, region: Region, entry: dict[Hashable, Any], heads: dict[Hashable, Any]
    ) -> bool:
        """Widen what is carried to fit the end of the pass, and say whether anything was new."""
        tape, is_new = current(), False
        changed = {name: place for name, (place, _) in region.changes().items()}
        for name, place in (changed | self.places).items():
            is_flag = self.stop and name == self.stop.name
            if is_flag or name in self.scope.dead or name in self.lost:
                continue
            final = tape.see(place.get())
            first = entry[name] if name in self.places else tape.see(region.before[name][1])
            if type(first) is TracedList and (was := region.before.get(first.its_length.name)):
                first = TracedList(first.shelf, first.at, was[1])  # as before the pass appended
            self.sources[name] = causes_of(final) if type(final) in (Traced, Label) else frozenset()
            if name not in self.patterns and _is_int(first) and _is_int(final):
                step = index_of(final) - index_of(heads.get(name, first))
                if not step.terms and self.steps.setdefault(name, step.offset) == step.offset:
                    is_new |= name not in self.places
                    self.places[name] = place
                    continue
            self.places[name] = place
            self.steps.pop(name, None)
            old = self.patterns.pop(name, None)
            try:
                self.patterns[name] = self._widened(place, old, final, first)
            except Misfit as misfit:
                self._lose(place, first, misfit)
            is_new |= self.patterns.get(name) != old or name in self.lost
        self.plan.carried = {
            self.scope.names[name]: pattern
            for name, pattern in self.patterns.items()
            if name in self.scope.names and isinstance(pattern, Numbers)
            if name not in self.stretches
        }
        return is_new

    def _widened(self, place: Place, old: Pattern | None, final: Any, first: Any) -> Pattern:
        index, stretch = current().region.index, self.stretches.pop(place.name, None)
        assert index is not None
        if stretch and not stretch.fits(final, index):
            raise Misfit("something whose length changes unevenly")
        if not (old or self.may_peel) and isinstance(place, Variable):
            stretch = stretch_of(first, final, index, self.count)
        if stretch:
            first, final = stretch.padded(first), stretch.padded(final)
        pattern = settled(join(old or Same(first), Same(final)))
        if stretch:
            self.stretches[place.name] = stretch
        if isinstance(pattern, Optional):
            if first is None and self.may_peel:
                raise Peel
            if pattern.missing is ABSENT and not isinstance(place, Variable):
                raise Misfit("something or nothing")
        return pattern

    def _lose(self, place: Place, first: Any, misfit: Misfit) -> None:
        tape = current()
        if self.may_peel and first is not ABSENT:
            raise Peel
        problem = (
            f"uses what the loop at {users_line()} changes from pass to pass, as {misfit}. "
            "A compiled loop needs the same shapes and structure in each."
        )
        if not isinstance(place, Variable) or tape.is_outside(place.owner):
            tape.refuse(problem, self.start)
        self.lost[place.name] = Unusable(problem, self.start)

    def _aliases(
        self,
        holders: dict[Hashable, Holder],
        entry: dict[Hashable, Any],
        heads: dict[Hashable, Any],
        finals: dict[Hashable, Any],
        region: Region,
        mark: int,
        shares: int,
    ) -> list[list[list[Any]]]:
        """Refuse copies that a change in place would set apart. Return what each may really be."""
        tape, aliases = current(), current().aliases
        copies, firsts, lasts = (
            [part for name in holders for part in shared(self.patterns[name], things[name])]
            for things in (heads, entry, finals)
        )
        ours = {id(x) for part in copies for x in part}

        def is_older(x: Any) -> bool:
            return id(x) not in ours and birth(x).depth < region.depth

        for x in filter(is_older, aliases.spoiled(mark)):  # the next pass would use it again
            tape.conflict(aliases.causes[id(x)] | self.causes)
        for x in chain(*lasts):
            tape.used(x)
        others, twins = aliases.after_passes(copies, lasts)
        for k, own in enumerate(copies):
            older = filter(is_older, (others[k] | aliases.of(firsts[k])).values())
            for a, b in product(own, [*older, *(x for j in twins[k] for x in copies[j])]):
                changes_it = aliases.was_changed(a, mark) and aliases.was_used(b, mark)
                if changes_it or (aliases.was_written(b, mark) and aliases.was_used(a, mark)):
                    tape.conflict(self.causes)
        for memory, causes in tape.repeats.values():
            heirs = [x for k, own in enumerate(copies) if id(memory) in others[k] for x in own]
            if any(aliases.was_changed(x, mark) for x in [memory] * is_older(memory) + heirs):
                tape.conflict(causes)
        for held, causes in tape.shares[shares:]:
            if any((is_older(x) or id(x) in ours) and aliases.was_changed(x, mark) for x in held):
                tape.conflict(causes)
        tokens: list[Any] = [tape.born([]) for _ in copies]  # each for all that a part may end as
        for k, token in enumerate(tokens):
            ends = [*others[k].values(), *(tokens[j] for j in twins[k])]
            aliases.pair([token], ends, self.causes)
        ways = [[[token] for token in tokens]]
        return ways + [firsts] * (type(self.count) is Traced or bool(self.stop))

    def _hand_on(
        self, holders: dict[Hashable, Holder], finals: dict[Hashable, Any], heads: Any
    ) -> None:
        """Store all that the next pass needs, at once: `a, b = b, a` must not lose either."""
        ours = {id(view.storage) for holder in holders.values() for view in holder.shelf.views()}
        ready = dict(finals)
        for name, x in finals.items():
            is_moved = x is not heads[name] or isinstance(x, (tuple, dict)) or type(x) is list
            if is_moved and not ours.isdisjoint(map(id, mutables(x))):
                shelf = allocate(self.patterns[name])
                shelf.put((), x)
                ready[name] = shelf.get((), self.causes)
        for name, holder in holders.items():
            if ready[name] is not heads[name]:
                holder.renew()
            holder.put(ready[name])

    def _leave(
        self,
        entry: dict[Hashable, Any],
        holders: dict[Hashable, Holder],
        finals: dict[Hashable, Any],
        ways: list[list[list[Any]]],
        done: Any,
    ) -> None:
        tape, copies = current(), {}
        for holder in holders.values():
            holder.renew()
        for name, place in self.places.items():
            causes = self.causes | self.sources.get(name, frozenset()) | causes_of(entry[name])
            if name in self.steps:
                place.set(entry[name] + self.steps[name] * done)
            elif name in holders:
                x = self._cut(name, holders[name].get(causes), done)
                copies[name] = shared(self.patterns[name], x)
                always = type(self.count) is int and self.count != MOST and not self.stop
                if type(x) is Maybe and always and type(finals[name]) is not Maybe:
                    x = x.missing if finals[name] is x.missing else x.value
                if always and type(x) is Traced is type(finals[name]):
                    x.kind = x.kind.or_else(finals[name].kind.ways)
                place.set(x)
            else:
                place.set(self.lost[name])
        tape.aliases.merge([part for name in holders for part in copies[name]], ways, self.causes)
