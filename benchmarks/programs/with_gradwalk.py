"""The programs as they stand, under `jit(value_and_grad(...))`."""

from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.contenders import Trial
from benchmarks.programs import loops
from engine import grad, jit, jvp, value_and_grad


def programs(name: str, arguments: Any, settings: Any, curvature: bool = False) -> Trial:
    """With `curvature`, multiply the Hessian by the point instead."""
    module = loops if hasattr(loops, name) else import_module("benchmarks.programs.arrays")
    f = partial(getattr(module, name), **settings)
    fast = jit(lambda x: jvp(grad(f), x, x)) if curvature else jit(value_and_grad(f))
    return Trial(partial(fast, *arguments))
