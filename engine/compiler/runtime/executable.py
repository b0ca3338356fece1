"""A Program that can be run: on arrays, from any thread, and in two parts if it has a Pause."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.cpu.lowering import lower
from engine.compiler.cpu.threads import get_threads
from engine.compiler.cpu.workspace import Workspace
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import (
    INT,
    OPEN,
    Block,
    Buffer,
    Load,
    New,
    Pause,
    Program,
    Store,
    Var,
    walk,
)  # fmt: skip
from engine.compiler.ir.rewriting import defined
from engine.forking import cached_property

Arrays = Sequence[NDArray[Any]]


class Executable:
    """Machine code for a program, with a workspace for each run that is under way."""

    def __init__(self, program: Program) -> None:
        self.externals = program.externals
        before, self._kept, self._after = _split(program.body)
        self._buffers = [new.buffer for new in self._kept]
        self._machine = lower(Program(program.externals, before), self._buffers)
        written = {buffer for s in walk(before) for buffer in s.writes()}
        self._wanted = [(b.shape, b.dtype, b in written) for b in program.externals]
        self._free: list[Workspace] = []

    def run(self, arrays: Arrays) -> Paused | None:
        """Run on an array for each external, up to the Pause or the end.

        The caller answers for their types, shapes and C order. Only a first run checks them.
        """
        try:
            workspace = self._free.pop()
        except IndexError:
            self._check(arrays)
            workspace = self._workspace()
        if self._machine.forks and workspace.threads != get_threads():
            workspace = self._workspace()
        workspace.enter(*arrays)  # if it raises, the workspace goes, with all that it has grown
        if self._after is not None:
            return Paused(self, workspace)
        self._free.append(workspace)
        return None

    def entry(self) -> Callable[..., object]:
        """Return `run(*arrays)` as a built-in function with a workspace of its own.

        It checks nothing, takes one call at a time, and cannot be resumed.
        """
        # The number of threads may change, and what a failed run has grown must not be kept.
        if self._machine.forks or any(OPEN in x.shape for x in self._machine.homes):
            return lambda *arrays: self.run(arrays)
        return self._workspace().standalone()

    def _workspace(self) -> Workspace:
        return Workspace(self._machine, get_threads() if self._machine.forks else 1)

    def _check(self, arrays: Arrays) -> None:
        for array, (shape, dtype, written) in zip(arrays, self._wanted, strict=True):
            fits = isinstance(array, np.ndarray) and array.dtype == dtype
            if fits and array.shape != shape:
                fits = array.ndim > 0 and (OPEN, *array.shape[1:]) == shape
            if not (fits and (array.flags.carray if written else array.flags.c_contiguous)):
                raise ValueError(
                    f"compiled code needs {'a writable' if written else 'an'} array of {dtype} "
                    f"with shape {shape} in C order, not {array!r}"
                )

    @cached_property
    def _rest(self) -> tuple[Executable, list[Buffer]]:
        """What follows the Pause, and the kept buffers whose length it must be told."""
        assert self._after is not None
        written = {buffer for s in walk(self._after) for buffer in s.writes()}
        builder, externals, lengths, growing = Builder(), [*self.externals], [], []
        for new in self._kept:
            buffer = new.buffer
            if OPEN in buffer.shape and (new.fill is not None or buffer in written):
                # It may go on growing, so it starts again from a copy.
                growing.append(buffer)
                lengths.append(Buffer((), INT))
                buffer = Buffer(buffer.shape, buffer.dtype)
                builder.add(new)
                with (
                    builder.loop(builder.load(lengths[-1])) as i,
                    builder.nest(buffer.shape[1:]) as at,
                ):
                    builder.store(new.buffer, [i, *at], builder.load(buffer, [i, *at]))
            externals.append(buffer)
        return Executable(Program(externals + lengths, builder.block + self._after)), growing


class Paused:
    """A run that has reached its Pause. It holds the workspace for as long as it lives."""

    __slots__ = ("_executable", "_workspace")

    def __init__(self, executable: Executable, workspace: Workspace) -> None:
        self._executable, self._workspace = executable, workspace

    def resume(self, arrays: Arrays) -> Paused | None:
        """Run what follows the Pause, any number of times."""
        workspace, (rest, growing) = self._workspace, self._executable._rest
        arrays = [*arrays, *workspace.views(self._executable._buffers)]
        for buffer in growing:
            arrays.append(np.array(workspace.length(buffer)))
        return rest.run(arrays)

    def __del__(self) -> None:
        if len(self._executable._free) < 4:  # many paused runs at once are no reason to keep them
            self._executable._free.append(self._workspace)


def _split(block: Block) -> tuple[Block, list[New], Block | None]:
    """Return what comes before the Pause, the buffers that outlive it, and what comes after."""
    at = next((k for k, s in enumerate(block) if isinstance(s, Pause)), None)
    if at is None:
        return block, [], None
    before, after = block[:at], block[at + 1 :]
    needed = {x for s in walk(after) for x in (*s.uses(), *s.reads(), *s.writes())}
    touched = {x for s in walk(before) if not isinstance(s, New) for x in s.writes()}
    first: Block = []
    rest: Block = []
    kept: list[New] = []
    for s in before:
        first.append(s)
        if isinstance(s, New) and s.buffer in needed:
            if s.buffer in touched or s.fill is not None:
                kept.append(s)
            else:
                rest.append(s)
        elif isinstance(var := defined(s), Var) and var in needed:
            kept.append(New(cell := Buffer((), var.dtype)))
            first += [kept[-1], Store(cell, (), var)]
            rest.append(Load(var, cell, ()))
    return first, kept, rest + after
