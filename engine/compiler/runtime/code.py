"""A program as native code, which turns careful when it has to."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.collector import collections_put_off
from engine.compiler.ir.form import Program
from engine.compiler.passes.careful import Careful
from engine.compiler.pipeline import optimize
from engine.compiler.runtime.executable import Arrays, Executable


class Code:
    """`usual` is the version that a run tries first."""

    def __init__(self, program: Program, checked: bool = True) -> None:
        self.program, self.checked = program, checked
        self.seconds = 0.0
        self.optimized: dict[bool, Program] = {}
        self._versions: dict[bool, Executable] = {}
        self.usual = self.version(careful=False)

    def version(self, careful: bool) -> Executable:
        """Return the ordinary code, or that which tells no gradient from a gradient of zero."""
        if careful not in self._versions:
            started = time.perf_counter()
            with collections_put_off():
                self.optimized[careful] = optimize(self.program, careful, self.checked)
                self._versions[careful] = Executable(self.optimized[careful])
            self.seconds += time.perf_counter() - started
        return self._versions[careful]

    def run(self, arrays: Arrays, outputs: Arrays) -> Any:
        """Fill `outputs`, which are among `arrays`. Return the handle of a Pause."""
        try:
            return self.usual.run(arrays)
        except Careful:
            pass
        paused = self.version(careful=True).run(arrays)
        self.learn(outputs)
        return paused

    def learn(self, found: Iterable[NDArray[Any]]) -> None:
        """Keep to the careful version if it `found` no NaN where the other one did."""
        if not any(np.isnan(array).any() for array in found):
            self.usual = self.version(careful=True)
