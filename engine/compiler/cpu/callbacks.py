"""Writes the statements that go back to Python: a Call, and a Check that fails."""

from __future__ import annotations

import traceback
from collections.abc import Sequence

import numpy as np

from engine.compiler.cpu.builder import Register
from engine.compiler.cpu.instructions import stored
from engine.compiler.cpu.kernel import Kernel
from engine.compiler.cpu.workspace import Workspace, array_at, words_at
from engine.compiler.ir.form import Call, Check


def write_failure(k: Kernel, s: Check, shown: Sequence[Register]) -> None:
    """End the run with the error of a Check."""
    error, dtypes = s.error, [x.dtype for x in s.shown]

    def fail(workspace: Workspace, words: int) -> None:
        raise error(*(array_at(words + 8 * n, (), dtype).item() for n, dtype in enumerate(dtypes)))

    k.ask(fail, *(x.to(stored(x.type)) for x in shown), leave=False)
    k.leave()


def write_call(k: Kernel, s: Call) -> None:
    buffers = (*s.inputs, *s.outputs)

    def fill(addresses: Sequence[int]) -> None:
        arrays = [array_at(at, b.shape, b.dtype) for at, b in zip(addresses, buffers, strict=True)]
        with np.errstate(all="ignore"):
            results = s.function(*arrays[: len(s.inputs)])
            for array, result in zip(arrays[len(s.inputs) :], results, strict=True):
                array[...] = result

    def call(workspace: Workspace, words: int) -> None:
        try:
            fill(words_at(words, len(buffers)))
        except BaseException as error:  # whose frames would outlive the memory of their arrays
            traceback.clear_frames(error.__traceback__)
            raise

    k.ask(call, *map(k.address, buffers))
