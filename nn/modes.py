"""Whether this thread is in `fit`, its validation or `predict`, for layers and losses to ask."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from engine import watched

Task = Literal["fit", "validation", "predict"]

_task: ContextVar[Task | None] = ContextVar("task", default=None)


@contextmanager
def within(task: Task) -> Iterator[None]:
    """Run a block as part of `task`."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)


@watched
def is_predicting() -> bool:
    """Say whether every module is in eval mode for now, even one that only a function knows."""
    return _task.get() in ("validation", "predict")


@watched
def is_fitting() -> bool:
    """Say whether a loss is one of a batch whose mean `fit` takes."""
    return _task.get() in ("fit", "validation")
