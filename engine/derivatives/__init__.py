"""Derivatives of whole functions, and checks of them."""

from engine.derivatives.eager import is_nested
from engine.derivatives.functions import (
    grad,
    gradient,
    hessian,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from engine.derivatives.params import Gradients, Params

__all__ = [
    "Gradients", "Params", "grad", "gradient", "hessian", "is_nested", "jacobian", "jvp",
    "value_and_grad", "vjp",
]  # fmt: skip
