"""Which targets each loss accepts, and which rows count as classified correctly."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import is_tracing

Array = NDArray[Any]
Shape = tuple[int, ...]

_ROUNDING = 0.02  # how far from 1 probabilities may add up: [0.33, 0.33, 0.33] is meant well


def _require(fine: Array, y: Array, need: str, advice: str = "") -> None:
    if not fine.all():
        if is_tracing():
            raise ValueError(need + advice)
        place = tuple(np.argwhere(~fine)[0])
        row = f" (row {place[0]})" if len(y) > 1 else ""
        raise ValueError(f"{need}, not {y[place]:g}{row}{advice}")


def check_width(y: Array, outputs: int) -> None:
    if math.prod(y.shape[1:]) != outputs:
        raise ValueError(
            f"the model has {outputs} output(s) but each target has shape {y.shape[1:]}. "
            "For class labels use cross_entropy."
        )


def check_classes(y: Array, outputs: int) -> None:
    check_class_shapes((outputs,), y.shape[1:])
    if y.ndim == 1:
        fine = (y >= 0) & (y < outputs) & (y == np.floor(y))
        _require(fine, y, f"a class label must be a whole number from 0 to {outputs - 1}")
    else:
        _require((y >= 0) & (y <= 1), y, "a target's probabilities must be from 0 to 1")
        totals = y.sum(axis=1)
        _require(abs(totals - 1) <= _ROUNDING, totals, "a target's probabilities must add up to 1")


def check_class_shapes(shape: Shape, target_shape: Shape) -> None:
    if len(shape) > 1:
        raise ValueError(
            f"cross_entropy needs one logit for each class, not shape {shape}. For a sequence, "
            "take sum(cross_entropy(z, t) for z, t in zip(output, target)) / len(target)."
        )
    if shape in ((), (1,)):
        raise ValueError(
            f"cross_entropy needs one logit for each of two or more classes, not shape {shape}. "
            "For a single logit use binary_cross_entropy."
        )
    if target_shape not in ((), shape):
        raise ValueError(
            f"the output has shape {shape} but the target has shape {target_shape}. Give one bare "
            f"class label (np.ravel(y) for a column of them) or {shape[0]} probabilities."
        )


def check_binary(y: Array, outputs: int) -> None:
    check_width(y, outputs)
    advice = ". For labels -1 and +1 use hinge, or (y + 1) / 2."
    _require((y >= 0) & (y <= 1), y, "binary_cross_entropy needs targets from 0 to 1", advice)


def check_signs(y: Array, outputs: int) -> None:
    check_width(y, outputs)
    advice = ". For labels 0 and 1 use 2 * y - 1, or binary_cross_entropy."
    _require(abs(y) == 1, y, "hinge needs targets of -1 or +1", advice)


def top_is_correct(outputs: Array, y: Array) -> Array:
    labels = y if y.ndim == 1 else y.argmax(axis=1)
    return np.asarray((outputs.argmax(axis=1) == labels) & ~np.isnan(outputs).any(axis=1))


def sign_is_correct(outputs: Array, y: Array) -> Array:
    positive = y.reshape(outputs.shape) > 0.5
    return np.asarray(np.where(positive, outputs > 0, outputs <= 0).all(axis=1))
