"""Whether this thread is in `fit`, its validation or `predict`, for layers and losses to ask."""

from contextvars import ContextVar
from typing import Literal

from engine import watched

Task = Literal["fit", "validation", "predict"]

_task: ContextVar[Task | None] = ContextVar("task", default=None)


class within:
    """Run a block as part of `task`. A generator would take a tenth of `predict` for one row."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __enter__(self) -> None:
        self.token = _task.set(self.task)

    def __exit__(self, *_: object) -> None:
        _task.reset(self.token)


@watched
def is_predicting() -> bool:
    """Say whether every module is in eval mode for now, even one that only a function knows."""
    return _task.get() in ("validation", "predict")


@watched
def is_fitting() -> bool:
    """Say whether a loss is one of a batch whose mean `fit` takes."""
    return _task.get() in ("fit", "validation")
