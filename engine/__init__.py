"""Scalar reverse-mode autodiff: run it, look at it, compile it."""

import importlib
from typing import TYPE_CHECKING, Any

from engine import ops
from engine.checking.gradcheck import gradcheck
from engine.derivatives import Gradients, Params, grad, gradient, hessian, jacobian, value_and_grad
from engine.functions import dot, floats, logsumexp, primitive, softmax, take
from engine.leaves import Leaves
from engine.storage import values
from engine.tracing import TraceError, is_tracing
from engine.value import Value, constant
from engine.watching.watch import Unwatched, Watch

if TYPE_CHECKING:
    from engine.compiler.descent import Descent, NonFinite
    from engine.compiler.jit import jit
    from engine.compiler.kernels.threads import get_threads, set_threads
    from engine.compiler.update import Update
    from engine.visual import draw, first_nonfinite, walk

exp, expm1, log, log1p, sqrt = ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P, ops.SQRT
sin, cos, tan = ops.SIN, ops.COS, ops.TAN
arcsin, arccos, arctan, arctan2 = ops.ARCSIN, ops.ARCCOS, ops.ARCTAN, ops.ARCTAN2
sinh, cosh, tanh, erf = ops.SINH, ops.COSH, ops.TANH, ops.ERF
sigmoid, softplus, relu, hypot = ops.SIGMOID, ops.SOFTPLUS, ops.RELU, ops.HYPOT
maximum, minimum, where = ops.MAXIMUM, ops.MINIMUM, ops.WHERE

__all__ = [  # noqa: RUF022
    "Value", "values", "constant", "Leaves", "floats", "primitive",
    "exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arctan",
    "arctan2", "sinh", "cosh", "tanh", "erf", "sigmoid", "softplus", "relu", "hypot",
    "maximum", "minimum", "where", "dot", "logsumexp", "softmax", "take",
    "gradient", "grad", "value_and_grad", "jacobian", "hessian", "Params", "Gradients",
    "gradcheck", "jit", "TraceError", "is_tracing", "set_threads", "get_threads",
    "Update", "Descent", "NonFinite", "Watch", "Unwatched",
    "draw", "walk", "first_nonfinite",
]  # fmt: skip

# LLVM and Graphviz load when one of these is first used.
_LAZY = {
    "jit": "compiler.jit",
    "Update": "compiler.update",
    "Descent": "compiler.descent",
    "NonFinite": "compiler.descent",
    "set_threads": "compiler.kernels.threads",
    "get_threads": "compiler.kernels.threads",
    "draw": "visual",
    "walk": "visual",
    "first_nonfinite": "visual",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"engine.{_LAZY[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
