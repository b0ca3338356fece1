"""Scalar reverse-mode autodiff: run it, look at it, compile it."""

import importlib
from typing import TYPE_CHECKING, Any

from engine import ops
from engine.arrays import dispatch  # noqa: F401
from engine.arrays.array import Array, values
from engine.arrays.leaves import Leaves
from engine.collector import collections_put_off
from engine.derivatives import (
    Gradients,
    Params,
    grad,
    gradient,
    hessian,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from engine.functions import (
    batch_mean,
    batch_size,
    dot,
    floats,
    logsumexp,
    maximum,
    minimum,
    primitive,
    softmax,
    take,
)
from engine.tracing import TraceError, is_tracing
from engine.value import Value, constant
from engine.watching.watch import Watch
from engine.watching.watched import Unwatched, watched

if TYPE_CHECKING:
    from engine.compiler.cpu.threads import get_threads, set_threads
    from engine.compiler.jit import jit
    from engine.compiler.runtime.descent import Descent
    from engine.compiler.runtime.stretches import NonFinite
    from engine.compiler.runtime.update import Update
    from engine.derivatives.gradcheck import gradcheck
    from engine.visual import draw, first_nonfinite, walk

exp, expm1, log, log1p, sqrt = ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P, ops.SQRT
sin, cos, tan = ops.SIN, ops.COS, ops.TAN
arcsin, arccos, arctan, arctan2 = ops.ARCSIN, ops.ARCCOS, ops.ARCTAN, ops.ARCTAN2
sinh, cosh, tanh, erf = ops.SINH, ops.COSH, ops.TANH, ops.ERF
sigmoid, softplus, relu, hypot = ops.SIGMOID, ops.SOFTPLUS, ops.RELU, ops.HYPOT
where = ops.WHERE

__all__ = [  # noqa: RUF022
    "Value", "values", "Array", "batch_mean", "batch_size", "jvp", "vjp",
    "constant", "Leaves", "floats", "primitive",
    "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
    "arctan2", "sinh", "cosh", "tanh", "erf", "sigmoid", "softplus", "relu", "hypot",
    "maximum", "minimum", "where", "dot", "logsumexp", "softmax", "take",
    "gradient", "grad", "value_and_grad", "jacobian", "hessian", "Params", "Gradients",
    "gradcheck", "jit", "TraceError", "is_tracing", "set_threads", "get_threads",
    "Update", "Descent", "NonFinite", "Watch", "Unwatched", "watched",
    "draw", "walk", "first_nonfinite",
]  # fmt: skip

# These load when they are first used, and with them LLVM and Graphviz.
_LAZY = {
    "jit": "compiler.jit",
    "Update": "compiler.runtime.update",
    "Descent": "compiler.runtime.descent",
    "NonFinite": "compiler.runtime.stretches",
    "set_threads": "compiler.cpu.threads",
    "get_threads": "compiler.cpu.threads",
    "gradcheck": "derivatives.gradcheck",
    "draw": "visual",
    "walk": "visual",
    "first_nonfinite": "visual",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    with collections_put_off(lasting=True):
        globals()[name] = getattr(importlib.import_module(f"engine.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
