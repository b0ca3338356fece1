"""From a Program to machine code: schedule it, write its kernels, place its memory, link."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

import numpy as np

from engine.compiler import tuning
from engine.compiler.cpu import hints, native, parts
from engine.compiler.cpu.builder import Source
from engine.compiler.cpu.growth import reserve
from engine.compiler.cpu.kernel import Invocation, Plan, Word
from engine.compiler.cpu.memory import FOREVER, Lifetimes, Place, aligned, arrange, assigned
from engine.compiler.cpu.regions import Fork, Lanes, Part, Range, Turn
from engine.compiler.cpu.schedule import schedule
from engine.compiler.cpu.statements import Writer
from engine.compiler.cpu.threads import worker_source
from engine.compiler.cpu.varying import flat
from engine.compiler.cpu.workspace import MachineCode, address_of, door_sources
from engine.compiler.ir.form import (
    OPEN,
    Block,
    Buffer,
    Index,
    Load,
    New,
    Program,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.products import Prefetch


def lower(program: Program, kept: Collection[Buffer] = ()) -> MachineCode:
    """Compile a program with no Pause. The `kept` buffers can be read after a run."""
    body, most_work = parts.watch(schedule(reserve(program.body)))
    root = Part(parts.cut(body)[0])
    plan = Plan(Lifetimes([root]), {buffer: k for k, buffer in enumerate(program.externals)})
    plan.lives.of.update(dict.fromkeys(kept, FOREVER))
    _survey(plan, root.body, parts.crossing(root.body) | set(kept))
    # Numbers that cross between kernels come first, so that code can know their offsets.
    words = Word.EXTERNALS + len(plan.externals), hints.FIRST + plan.has_hints * tuning.MOST_HINTS
    shared, private = _arrange(plan.places, *(aligned(8 * count) for count in words))
    plan.places.clear()
    writer = Writer(plan, plan.lives.of[root])
    writer.block(root.body)
    shared, private = _arrange(plan.places, shared, private, plan.forks * tuning.GAP)
    needed_next = [*door_sources(), worker_source()] if plan.forks else door_sources()
    code, table, alive = _link(writer.invocation(), needed_next)
    growing = [buffer for buffer in plan.fills if plan.grows(buffer)]
    homes = {buffer: plan.homes[buffer] for buffer in (*kept, *growing)}
    counted = any(isinstance(s, Range) and (s.burns or s.prepays) for s in walk(body))
    brief = most_work < tuning.BRIEF and not (plan.forks or counted)
    return MachineCode(code, table, shared, private, plan.handlers, homes, plan.forks, brief, alive)


def _arrange(places: list[Place], shared: int, private: int, gap: int = 0) -> tuple[int, int]:
    shared = arrange((place for place in places if not place.private), shared, gap)
    return shared, arrange((place for place in places if place.private), private) + gap


def _survey(plan: Plan, block: Block, crossing: set[Var | Buffer]) -> None:
    """Note what varies, house the Vars that cross, and find the buffers that need no memory."""
    forked = {s for fork in walk(block) if isinstance(fork, Fork) for s in walk(fork.body)}
    for s in walk(block):
        if isinstance(s, Lanes):
            plan.lanes.update(dict.fromkeys(s.varying, s.width))
            plan.steps.update(s.steps)
        elif isinstance(s, Prefetch):
            plan.has_hints = True
        elif isinstance(s, New):
            plan.fills[s.buffer] = s.fill
            if s.buffer not in crossing and OPEN not in s.buffer.shape:
                plan.registers[s.buffer] = {} if s.buffer.shape else {Index(): None}
        elif isinstance(s, Turn) and s.copy in plan.registers:
            plan.registers[s.copy] |= {Index(offset=n): None for n in range(prod(s.copy.shape))}
        elif isinstance(s, (Load, Store)) and s.buffer in plan.registers:
            if any(axis.terms for axis in s.index):
                del plan.registers[s.buffer]
            else:
                plan.registers[s.buffer][flat(s.buffer, s.index)] = None
        for var in assigned(s):
            if var in crossing:
                plan.house(var, private=s in forked or isinstance(s, Fork))


def _link(root: Invocation, beside: list[Source]) -> tuple[int, int, object]:
    """Compile a tree of calls. Return the root's code and table, and what must stay alive."""
    words: list[int | Source] = []
    inner: list[int] = []  # the words that point to other words

    def lay_out(call: Invocation) -> int:
        start = len(words)
        words.extend([0] * len(call.table))
        for at, x in enumerate(call.table, start):
            if isinstance(x, list):
                tables = [lay_out(callee) for callee in x]
                words[at] = len(words)
                inner.extend([at, *range(len(words) + 1, len(words) + 2 * len(x), 2)])
                for callee, table in zip(x, tables, strict=True):
                    words.extend([callee.source, table])
            else:
                words[at] = x.offset if isinstance(x, Place) else x
        return start

    lay_out(root)
    kernels = [root.source, *(x for x in words if isinstance(x, Source))]
    functions = native.compiled([*beside, *kernels])
    numbers = [functions[x].address if isinstance(x, Source) else x for x in words]
    tables = np.array([*numbers, 0], np.int64)
    tables[inner] = address_of(tables) + 8 * tables[inner]
    return functions[root.source].address, address_of(tables), (functions, tables)
