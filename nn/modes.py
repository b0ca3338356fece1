"""Whether this thread is in `fit`, its validation or `predict`, for layers and losses to ask."""

from contextvars import ContextVar
from typing import Literal

from engine import is_tracing, watched

Task = Literal["fit", "validation", "predict"]

_task: ContextVar[Task | None] = ContextVar("task", default=None)
# A task that compiled code begins itself is the same at each call, so `jit` must not watch it.
_traced_task: ContextVar[Task | None] = ContextVar("traced_task", default=None)


class within:
    """Run a block as part of `task`. A generator would take a tenth of `predict` for one row."""

    def __init__(self, task: Task) -> None:
        self.task, self.holder = task, _traced_task if is_tracing() else _task

    def __enter__(self) -> None:
        self.token = self.holder.set(self.task)

    def __exit__(self, *_: object) -> None:
        self.holder.reset(self.token)


def is_predicting() -> bool:
    """Say whether every module is in eval mode for now, even one that only a function knows."""
    return _traced_task.get() == "predict" or _is_caller_predicting()


@watched
def _is_caller_predicting() -> bool:
    return _task.get() in ("validation", "predict")


@watched
def is_fitting() -> bool:
    """Say whether a loss is one of a batch whose mean `fit` takes."""
    return _task.get() in ("fit", "validation")
