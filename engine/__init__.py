"""Scalar reverse-mode autodiff: run it, look at it, compile it."""

from engine import ops
from engine.derivatives import Gradients, Params, grad, gradient, hessian, jacobian, value_and_grad
from engine.functions import dot, floats, logsumexp, primitive, softmax, take
from engine.leaves import Leaves
from engine.storage import values
from engine.tracing import TraceError, is_tracing
from engine.value import Value, constant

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
    "TraceError", "is_tracing",
]  # fmt: skip
