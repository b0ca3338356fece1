"""Strings the threads' calls together, so that they meet only where one needs another's result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from engine.compiler.kernels.call import Call, sequence
from engine.compiler.kernels.threads import side_by_side
from engine.compiler.passes.program import NOBODY, Statement


class Task(NamedTuple):
    """Some calls for one thread, and the statements whose memory they touch."""

    thread: int
    calls: Sequence[Call]
    reads: Iterable[Statement] = ()
    writes: Iterable[Statement] = ()


class _Phase:
    """Tasks that can run side by side."""

    def __init__(self) -> None:
        self.jobs: dict[int, list[Call]] = defaultdict(list)
        self.readers: dict[Statement, set[int]] = defaultdict(set)
        self.writers: dict[Statement, int] = {}

    def clashes(self, task: Task) -> bool:
        threads = {self.writers[s] for s in (*task.reads, *task.writes) if s in self.writers}
        return bool(threads.union(*(self.readers[s] for s in task.writes)) - {task.thread})

    def add(self, task: Task) -> None:
        self.jobs[task.thread] += task.calls
        self.writers.update(dict.fromkeys(task.writes, task.thread))
        for statement in task.reads:
            self.readers[statement].add(task.thread)

    def call(self) -> Call:
        return side_by_side([self.jobs[k] for k in range(max(self.jobs, default=-1) + 1)])


def together(tasks: Iterable[Task]) -> Call:
    """Return the call that has the effect of running `tasks` in order."""
    calls: list[Call] = []
    phase = _Phase()
    for task in tasks:
        if phase.jobs and phase.clashes(task):
            calls.append(phase.call())
            phase = _Phase()
        if task.thread == NOBODY:
            calls += task.calls  # ahead of the open phase, of which it needs nothing
        else:
            phase.add(task)
    return sequence([*calls, phase.call()])
