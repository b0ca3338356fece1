"""Shows a bar while a loop takes long to unroll, so that nobody waits in silence."""

from __future__ import annotations

import sys
import time
from typing import Any

from engine import tracing

_PATIENCE = 1.0  # seconds


class Progress:
    """Of one loop. `total` is None if the number of its passes is not known."""

    def __init__(self, total: int | None) -> None:
        self.total, self.started = total, time.perf_counter()
        self.bar: Any = None

    def reach(self, done: int) -> None:
        if self.bar is None and time.perf_counter() - self.started > _PATIENCE:
            from tqdm import tqdm

            title = f"jit is unrolling the loop at {tracing.users_line().rstrip(',')}"
            stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr  # red in a notebook
            self.bar = tqdm(desc=title, total=self.total, leave=False, file=stream)
        if self.bar is not None:
            self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
