"""Which arrays and containers may be one and the same in the plain run.

After `y = a if c else b`, `y` is a copy. That is right until one of the three is changed in place.
The others are then stale, and using a stale one is refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product, takewhile
from typing import Any

from engine.compiler.capture.tape.kinds import Causes

Parts = Sequence[Sequence[Any]]  # the mutable things in each part of something
Changes = list[tuple[dict[int, Any], int, Any]]


class Aliases:
    """Things are known by identity. Every change is logged, so that an attempt can be undone."""

    def __init__(self) -> None:
        self.links: dict[int, dict[int, Any]] = {}  # each thing's possible aliases, and itself
        self.causes: dict[int, Causes] = {}
        self.stale: dict[int, bool] = {}
        self.used: dict[int, int] = {}  # when last
        self.written: dict[int, int] = {}
        self._log: list[tuple[int, dict[int, Any], int, Any]] = []
        self._things: dict[int, Any] = {}  # that have been stale
        self._time, self.last_write = 0, -1

    def _set(self, table: dict[int, Any], thing: Any, entry: Any) -> None:
        self._log.append((self._time, table, id(thing), table.get(id(thing))))
        table[id(thing)] = entry

    def mark(self) -> int:
        """Return the time, for `rewind`, `was_used` and `was_written`."""
        self._time += 1
        return self._time

    def rewind(self, mark: int) -> Changes:
        """Undo all since `mark`, and return it for `replay`."""
        undone: dict[tuple[int, int], tuple[dict[int, Any], int, Any]] = {}
        while self._log and self._log[-1][0] >= mark:
            _, table, key, old = self._log.pop()
            undone.setdefault((id(table), key), (table, key, table[key]))
            if old is None:
                del table[key]
            else:
                table[key] = old
        return list(undone.values())

    def replay(self, changes: Changes) -> None:
        """Add what one side of a branch did to what holds now."""
        for table, key, entry in changes:
            self._log.append((self._time, table, key, table.get(key)))
            table[key] = table[key] | entry if key in table else entry

    def of(self, things: Iterable[Any]) -> dict[int, Any]:
        """Return some things and all that they may be, by identity."""
        found = {}
        for thing in things:
            found[id(thing)] = thing
            found.update(self.links.get(id(thing), ()))
        return found

    def link(self, copies: Iterable[Any], sources: Iterable[Any], causes: Causes) -> None:
        """Note that each of `copies` may really be any of `sources`."""
        sources = list(sources)
        self.used.update(dict.fromkeys(map(id, sources), self._time))
        self.pair(copies, list(self.of(sources).values()), causes)

    def merge(self, copies: Parts, ways: Iterable[Parts], causes: Causes) -> None:
        """Link each copy to its source on each way. Two copies are linked only if they may be one
        on the same way: after `if c: a, b = b, a`, they are still two arrays."""
        pairs: list[tuple[Sequence[Any], Sequence[Any]]] = []
        for sources in ways:
            taken: dict[int, list[Any]] = {}
            for own, part in zip(copies, sources, strict=True):
                pairs.append((own, list(self.of(part).values())))
                pairs += [(own, list(taken[key])) for key in self.of(part) if key in taken]
                for x in part:
                    taken.setdefault(id(x), []).extend(own)
                    self.used[id(x)] = self._time
        for own, others in pairs:
            self.pair(own, [x for x in others if all(x is not y for y in own)], causes)

    def after_passes(
        self, heads: Parts, lasts: Parts
    ) -> tuple[list[dict[int, Any]], list[set[int]]]:
        """Say what each part that a loop carries may be, after any number of passes.

        A pass begins with the copies `heads` and ends with `lasts`. Return for each part the other
        things, and the earlier parts, that it may be.
        """
        ours = {id(x): k for k, part in enumerate(heads) for x in part}
        reached = [self.of(part) for part in lasts]
        takers, enders = defaultdict(set), defaultdict(set)  # of each head, and of each thing
        for k, part in enumerate(lasts):
            for key in reached[k].keys() & ours.keys():
                takers[ours[key]].add(k)
            for x in part:
                enders[id(x)].add(k)
        others = [{key: x for key, x in found.items() if key not in ours} for found in reached]
        pending = list(takers)
        while pending:
            for k in takers[j := pending.pop()]:
                if others[j].keys() - others[k].keys():
                    others[k] |= others[j]
                    pending.append(k)
        twins: list[set[int]] = [set() for _ in lasts]
        pairs = [(j, k) for k, found in enumerate(reached) for key in found for j in enders[key]]
        while pairs:
            j, k = sorted(pairs.pop())
            if j != k and j not in twins[k]:
                twins[k].add(j)
                pairs += product(takers[j], takers[k])
        return others, twins

    def pair(self, copies: Iterable[Any], others: Sequence[Any], causes: Causes) -> None:
        """Link each of `copies` to just these `others`."""
        for copy in copies if others else ():
            for thing, more in ((copy, others), *((other, [copy]) for other in others)):
                self._set(self.links, thing, self.of([thing]) | {id(x): x for x in more})
                self._set(self.causes, thing, causes | self.causes.get(id(thing), causes))

    def renew(self, thing: Any) -> None:
        """Note that a copy has been filled afresh."""
        for other in self.of([thing]).values():
            kept = {k: x for k, x in self.of([other]).items() if id(thing) not in (k, id(other))}
            self._set(self.links, other, kept)
        self._set(self.stale, thing, False)

    def use(self, thing: Any) -> bool:
        """Note a use, and say whether it is sound."""
        self.used[id(thing)] = self._time
        return not self.stale.get(id(thing))

    def write(self, thing: Any) -> list[Any]:
        """Note a change in place, and return what it makes stale."""
        others = [x for x in self.of([thing]).values() if x is not thing]
        for other in others:
            self._set(self.stale, other, True)
            self._things[id(other)] = other
        self.written[id(thing)] = self.last_write = self._time
        return others

    def spoiled(self, mark: int) -> list[Any]:
        """List what has been used since `mark`, and has gone stale."""
        recent = takewhile(lambda entry: entry[0] >= mark, reversed(self._log))
        keys = dict.fromkeys(key for _, table, key, _ in recent if table is self.stale)
        return [self._things[k] for k in keys if self.stale.get(k) and self.used.get(k, -1) >= mark]

    def was_used(self, thing: Any, mark: int) -> bool:
        return self.used.get(id(thing), -1) >= mark

    def was_written(self, thing: Any, mark: int) -> bool:
        return self.written.get(id(thing), -1) >= mark

    def was_changed(self, thing: Any, mark: int) -> bool:
        """Say whether it, or something that it may be, has been changed in place."""
        return any(self.was_written(x, mark) for x in self.of([thing]).values())
