"""Does without a copy of a whole array, where one buffer can serve as both.

t = empty(n);  t[:] = f(x);  result[:] = t    ->    result[:] = f(x)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace
from math import copysign

from engine import ops
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    Block,
    Buffer,
    Check,
    Index,
    Literal,
    Load,
    Loop,
    New,
    Pause,
    Program,
    Statement,
    Store,
    walk,
)
from engine.compiler.ir.rewriting import clone, with_blocks
from engine.compiler.passes.dependence import touched


def skip_copies(program: Program) -> Program:
    """Have a new buffer be the one that it is copied from."""
    return _Skipper(outward=False).run(program)


def write_in_place(program: Program) -> Program:
    """Also have a new buffer be the one that it is copied to. That hides its fill from products."""
    state = touched(program.body)[0].intersection(program.externals)
    return _Skipper(outward=True, state=state).run(program)


def share_buffers(block: Block, kept: Set[Buffer]) -> Block:
    """Do as `skip_copies` does for one block, in which the `kept` buffers stay."""
    return _Skipper(outward=False, kept=kept).block(block)


def as_copy(it: Statement) -> tuple[Load, Store] | None:
    """Return the two statements of a nest that copies or adds one whole array to another."""
    indices, counts, body = [], [], [it]
    while len(body) == 1 and isinstance(loop := body[0], Loop) and loop.running is None:
        indices.append(Index.of(loop.index))
        counts.append(loop.count)
        body = loop.body
    if len(body) != 2 or type(load := body[0]) is not Load or type(store := body[1]) is not Store:
        return None
    shape = store.buffer.shape
    long = [(at, Literal(n, INT)) for at, n in zip(store.index, shape, strict=True) if n != 1]
    whole = len(long) == len(indices) and set(long) == set(zip(indices, counts, strict=True))
    same = store.value is load.out and load.index == store.index and load.buffer.shape == shape
    return (load, store) if whole and same and load.buffer is not store.buffer else None


class _Uses:
    """The positions in a block of the statements that read and that write each buffer."""

    def __init__(self, block: Block) -> None:
        self.reads: dict[Buffer, list[int]] = defaultdict(list)
        self.writes: dict[Buffer, list[int]] = defaultdict(list)
        self.replaced: set[Buffer] = set()  # written other than by adding
        self.starts: dict[Buffer, int] = {}
        self.checks: list[int] = []
        self.pauses: list[int] = []
        for at, outer in enumerate(block):
            for it in walk([outer]):
                if type(it) is New:
                    if it is outer:
                        self.starts[it.buffer] = at
                    continue
                for buffer in it.reads():
                    self.reads[buffer].append(at)
                for buffer in it.writes():
                    self.writes[buffer].append(at)
                    if getattr(it, "combine", None) is not ops.ADD:
                        self.replaced.add(buffer)
                if type(it) in (Check, Pause):
                    (self.checks if type(it) is Check else self.pauses).append(at)

    def of(self, buffer: Buffer) -> list[int]:
        return self.reads[buffer] + self.writes[buffer]


@dataclass
class _Skipper:
    outward: bool
    state: Set[Buffer] = frozenset()  # the caller's, which a run that fails must leave alone
    kept: Set[Buffer] = frozenset()
    changed: bool = False

    def run(self, program: Program) -> Program:
        body = self.block(program.body)
        return replace(program, body=body) if self.changed else program

    def block(self, block: Block) -> Block:
        block = [with_blocks(it, self.block) if it.blocks() else it for it in block]
        copies = [
            (at, copy) for at, it in enumerate(block) if it.blocks() and (copy := as_copy(it))
        ]
        if not copies:
            return block
        uses, names, parts = _Uses(block), dict[Buffer, Buffer](), [[it] for it in block]
        for at, (load, store) in copies:
            source, target = (names.get(x, x) for x in (load.buffer, store.buffer))
            if (pair := self._join(uses, at, source, target, store, parts)) is not None:
                gone, kept = pair
                names = {old: kept if new is gone else new for old, new in names.items()}
                names[gone], parts[at], self.changed = kept, [], True
                for positions in (uses.reads, uses.writes):
                    positions[kept] = [k for k in positions[kept] + positions[gone] if k != at]
                uses.replaced.update([kept] if gone in uses.replaced else [])
        if not names:
            return block
        return clone([it for part in parts for it in part], buffers=names, fresh=False)

    def _join(
        self,
        uses: _Uses,
        at: int,
        source: Buffer,
        target: Buffer,
        store: Store,
        parts: list[Block],
    ) -> tuple[Buffer, Buffer] | None:
        """Return the buffer that can go and the one that stays, and change their New in `parts`."""
        if source is target or store.combine not in (None, ops.ADD):
            return None
        if source in self.kept or target in self.kept:
            return None
        made, start = uses.starts.get(source), uses.starts.get(target)
        if any(pause > min(at, at if made is None else made) for pause in uses.pauses) and (
            max(uses.writes[target]) > at or start is None or store.combine
        ):
            return None  # what follows a Pause may run again, and finds other results
        is_last = made is not None and max(uses.of(source)) == at
        both_rest = max(uses.writes[target]) == at > max(uses.writes[source], default=-1)
        if start is not None and min(uses.of(target)) == at:
            fill = _fill(parts[start])
            if store.combine is None or _is_nothing(fill):
                if is_last or both_rest:
                    parts[start] = []
                    return target, source
            elif made is not None and fill is not None and _only_sums(uses, parts, source, at):
                parts[start], parts[made] = [], [New(source, fill)]
                return target, source
        if made is None or store.combine or not (is_last or both_rest):
            return None
        first = min(uses.of(source))
        between = [k for k in uses.of(target) if first <= k < at]
        checks = any(first <= k < at for k in uses.checks)
        if between == [first] and is_last and not checks and _copies(parts[first], target):
            parts[made], parts[first] = [], []  # it was only borrowed, and is now handed back
            return source, target
        if not self.outward or (start is not None and start > first) or between:
            return None
        if target in self.state and checks:
            return None
        builder = Builder()
        if (fill := _fill(parts[made])) is not None:
            with builder.nest(target.shape) as index:
                builder.store(target, index, fill)
        parts[made], parts[first] = [], builder.block + parts[first]
        return source, target


def _copies(part: Block, source: Buffer) -> bool:
    copy = as_copy(part[0]) if len(part) == 1 else None
    return copy is not None and copy[0].buffer is source and copy[1].combine is None


def _fill(part: Block) -> Literal | None:
    new = part[-1]
    assert isinstance(new, New)
    return new.fill


def _is_nothing(fill: Literal | None) -> bool:
    return fill is not None and fill.value == 0 and copysign(1, fill.value) < 0


def _only_sums(uses: _Uses, parts: list[Block], source: Buffer, at: int) -> bool:
    """Say whether a buffer starts from nothing, is only added to, and is read only at `at`."""
    sums = source not in uses.replaced and max(uses.of(source)) == at
    return sums and uses.reads[source] == [at] and _is_nothing(_fill(parts[uses.starts[source]]))
