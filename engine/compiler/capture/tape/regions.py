"""A Region is a block that is being traced, with what Python held before it began."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from engine.compiler.capture.tape.kinds import NO_CAUSES, Causes
from engine.compiler.capture.tape.places import Place, is_same
from engine.compiler.ir.form import Block, Var


@dataclass(eq=False)
class Region:
    """A side of a branch, a loop's body, a Record, or an attempt at any of them."""

    parent: Region | None
    causes: Causes = NO_CAUSES  # of whether and how often it runs
    index: Var | None = None  # a loop's
    fence: bool = False  # whether no work on Values may move out of it
    block: Block = field(default_factory=list)
    before: dict[Hashable, tuple[Place, Any]] = field(default_factory=dict)
    cache: dict[Hashable, Any] = field(default_factory=dict)  # of what was written into it
    open: bool = True
    joined: bool = False  # whether it has become part of its parent
    abandoned: bool = False
    is_final: bool = False  # whether it has made a change that cannot be undone
    is_counted: bool = False  # whether it is a loop that makes every pass that `index` allows
    depth: int = 0

    def __post_init__(self) -> None:
        self.depth = self.parent.depth + 1 if self.parent else 0

    def home(self) -> Region:
        """Return the region that this one is now part of."""
        region = self
        while region.joined and region.parent:
            region = region.parent
        return region

    def stack(self) -> list[Region]:
        """List this region and those around it, outermost first."""
        regions = [self]
        while regions[-1].parent:
            regions.append(regions[-1].parent)
        return regions[::-1]

    def changes(self) -> dict[Hashable, tuple[Place, Any]]:
        """Return each place that holds something else now, with what it holds."""
        now = {name: (place, place.get()) for name, (place, _) in self.before.items()}
        return {name: x for name, x in now.items() if not is_same(self.before[name][1], x[1])}

    def undo(self) -> None:
        """Put back all that Python has changed since it began."""
        for name, (place, _) in self.changes().items():
            place.set(self.before[name][1])


class Again(BaseException):
    """Abandons the attempt that is `region`, which begins again once `fix` has run."""

    def __init__(self, region: Region, fix: Callable[[], None] | None = None) -> None:
        self.region, self.fix = region, fix


@dataclass
class Lessons:
    """What earlier runs of the function have taught, for the next run."""

    concrete: dict[Hashable, str] = field(default_factory=dict)  # causes to remove, and why
    state: dict[Hashable, Place] = field(default_factory=dict)  # read and written at each call
    lent: set[Hashable] = field(default_factory=set)  # lines that pick parts of arrays that change
    copies: bool = False  # whether it stores into copies of weights or arguments


@dataclass
class Plan:
    """What earlier attempts found that a loop carries, so outer loops need not find it anew."""

    carried: dict[str, Any] = field(default_factory=dict)  # a Pattern for each variable
    inner: dict[Hashable, Plan] = field(default_factory=dict)
    met: dict[Hashable, int] = field(default_factory=dict)  # loops so far in this attempt

    def next(self, site: Hashable) -> Plan:
        """Return the plan of the next loop at `site` inside this one."""
        self.met[site] = self.met.get(site, 0) + 1
        return self.inner.setdefault((site, self.met[site]), Plan())
