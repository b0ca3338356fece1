"""Losses of one sample: each takes a model's output and the target.

Two optional attributes of a loss serve `fit`, and a user's own loss may have them too:
`check_targets(y, outputs)` raises ValueError unless every row of `y` suits a model with that many
outputs, and `correct(outputs, y)` says which rows were classified correctly.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from engine import Value, logsumexp, ops, relu, softmax, softplus, take, where
from nn.tables import require_unmasked

__all__ = ["binary_cross_entropy", "cross_entropy", "hinge", "mse", "softmax"]

Array = NDArray[Any]
Shape = tuple[int, ...]
Check = Callable[[Array, int], None]
Loss = TypeVar("Loss", bound=Callable[..., Any])

_SCALARS = (Value, float, int, np.bool_, Real)
_ROUNDING = 0.02  # how far from 1 probabilities may add up: [0.33, 0.33, 0.33] is meant well


def _flat(x: Any) -> tuple[Shape, list[Any]]:
    if isinstance(x, _SCALARS):
        return (), [x if isinstance(x, Value) else float(x)]
    require_unmasked(x, "an output or a target")
    array = np.asarray(x, dtype=object)
    entries = array.ravel().tolist()
    for entry in entries:
        if not isinstance(entry, _SCALARS):
            raise TypeError(f"outputs and targets are numbers or Values, not {entry!r}")
    if not entries:
        raise ValueError("a loss needs at least one output and one target")
    return array.shape, [v if isinstance(v, Value) else float(v) for v in entries]


def _check_numbers(check: Check, shape: Shape, targets: list[Any], outputs: int) -> None:
    if not any(isinstance(target, Value) for target in targets):
        check(np.array(targets, dtype=float).reshape(1, *shape), outputs)


def _pairs(output: Any, target: Any, check: Check | None = None) -> list[tuple[Any, Any]]:
    (shape, outputs), (target_shape, targets) = _flat(output), _flat(target)
    if (shape or (1,)) != (target_shape or (1,)):
        raise ValueError(f"the output has shape {shape} but the target has shape {target_shape}")
    if check:
        _check_numbers(check, target_shape, targets, len(outputs))
    return list(zip(outputs, targets, strict=True))


def _require_scores(loss: str, outputs: list[Any]) -> None:
    """Refuse probabilities: a loss that squashes them again trains, but badly."""
    if made_by := _squashed_by(outputs[0]):  # noqa: SIM102
        if all(map(_squashed_by, outputs)):
            raise ValueError(
                f"{loss} takes raw scores (logits), but was given the output of {made_by}. Take "
                f"that {made_by} out of the model, and apply it only when you want probabilities."
            )


def _squashed_by(output: Any) -> str | None:
    """Recognise sigmoid(z), 1 / (1 + exp(-z)), and exp(z) / total."""
    op = getattr(output, "op", None)
    if op is ops.SIGMOID:
        return "sigmoid"
    if op is not ops.DIV or len(output.parents) != 2:
        return None
    above, below = output.parents
    if below.op is ops.ADD and any(term.op is ops.EXP for term in below.parents):
        return "softmax" if above.op is ops.EXP else "sigmoid" if above.op is None else None
    return None


def _times(share: Any, loss: Any) -> Any:
    """Return share × loss, which is 0 for no share of an infinite loss."""
    void = (share == 0) & (loss == math.inf)
    return share * (loss if void is False else where(void, 0.0, loss))


def _mean(terms: list[Any]) -> Any:
    return terms[0] if len(terms) == 1 else sum(terms[1:], terms[0]) / len(terms)


def _require(fine: Array, y: Array, need: str, advice: str = "") -> None:
    if not fine.all():
        place = tuple(np.argwhere(~fine)[0])
        row = f" (row {place[0]})" if len(y) > 1 else ""
        raise ValueError(f"{need}, not {y[place]:g}{row}{advice}")


def _check_width(y: Array, outputs: int) -> None:
    if math.prod(y.shape[1:]) != outputs:
        raise ValueError(
            f"the model has {outputs} output(s) but each target has shape {y.shape[1:]}. "
            "For class labels use cross_entropy."
        )


def _check_classes(y: Array, outputs: int) -> None:
    _check_class_shapes((outputs,), y.shape[1:])
    if y.ndim == 1:
        fine = (y >= 0) & (y < outputs) & (y == np.floor(y))
        _require(fine, y, f"a class label must be a whole number from 0 to {outputs - 1}")
    else:
        _require((y >= 0) & (y <= 1), y, "a target's probabilities must be from 0 to 1")
        totals = y.sum(axis=1)
        _require(abs(totals - 1) <= _ROUNDING, totals, "a target's probabilities must add up to 1")


def _check_class_shapes(shape: Shape, target_shape: Shape) -> None:
    if len(shape) != 1 or shape == (1,):
        raise ValueError(
            f"cross_entropy needs one logit for each of two or more classes, not shape {shape}. "
            "For a single logit use binary_cross_entropy."
        )
    if target_shape not in ((), shape):
        raise ValueError(
            f"the output has shape {shape} but the target has shape {target_shape}. Give one bare "
            f"class label (np.ravel(y) for a column of them) or {shape[0]} probabilities."
        )


def _check_binary(y: Array, outputs: int) -> None:
    _check_width(y, outputs)
    advice = ". For labels -1 and +1 use hinge, or (y + 1) / 2."
    _require((y >= 0) & (y <= 1), y, "binary_cross_entropy needs targets from 0 to 1", advice)


def _check_signs(y: Array, outputs: int) -> None:
    _check_width(y, outputs)
    advice = ". For labels 0 and 1 use 2 * y - 1, or binary_cross_entropy."
    _require(abs(y) == 1, y, "hinge needs targets of -1 or +1", advice)


def _top_is_correct(outputs: Array, y: Array) -> Array:
    labels = y if y.ndim == 1 else y.argmax(axis=1)
    return np.asarray((outputs.argmax(axis=1) == labels) & ~np.isnan(outputs).any(axis=1))


def _sign_is_correct(outputs: Array, y: Array) -> Array:
    positive = y.reshape(outputs.shape) > 0.5
    return np.asarray(np.where(positive, outputs > 0, outputs <= 0).all(axis=1))


def _for_fit(**attributes: Callable[..., Any]) -> Callable[[Loss], Loss]:
    def attach(loss: Loss) -> Loss:
        vars(loss).update(attributes)
        return loss

    return attach


@_for_fit(check_targets=_check_width)
def mse(output: Any, target: Any) -> Any:
    """Return the squared error, averaged over the outputs.

    >>> mse([1.0, 2.0], [1.0, 4.0])
    2.0
    """
    errors = [y - t for y, t in _pairs(output, target)]
    return _mean([error * error for error in errors])


@_for_fit(check_targets=_check_classes, correct=_top_is_correct)
def cross_entropy(output: Any, target: Any) -> Any:
    """Return -log(softmax(output)[target]), for logits and a class index or probabilities.

    >>> cross_entropy([0, 800], 0)
    800.0
    """
    (shape, logits), (target_shape, targets) = _flat(output), _flat(target)
    _check_class_shapes(shape, target_shape)
    _check_numbers(_check_classes, target_shape, targets, len(logits))
    _require_scores("cross_entropy", logits)
    if target_shape:
        total = logsumexp(logits)
        surprises = [where(z == math.inf, 0.0, total - z) for z in logits]
        return sum(map(_times, targets, surprises))
    # This is logsumexp(logits) - logits[label], without subtracting two numbers that are alike.
    label = targets[0]
    if isinstance(label, Value):
        others = [where(label == k, -math.inf, z) for k, z in enumerate(logits)]
    else:
        others = [z for k, z in enumerate(logits) if k != label]
    return softplus(logsumexp(others) - take(logits, label))


@_for_fit(check_targets=_check_binary, correct=_sign_is_correct)
def binary_cross_entropy(output: Any, target: Any) -> Any:
    """Return the cross-entropy of sigmoid(logit) and a target from 0 to 1, averaged over logits."""
    pairs = _pairs(output, target, _check_binary)
    _require_scores("binary_cross_entropy", [z for z, _ in pairs])
    return _mean([_times(t, softplus(-z)) + _times(1 - t, softplus(z)) for z, t in pairs])


@_for_fit(check_targets=_check_signs, correct=_sign_is_correct)
def hinge(output: Any, target: Any) -> Any:
    """Return max(0, 1 - target * score) for a target of -1 or +1, averaged over the scores."""
    pairs = _pairs(output, target, _check_signs)
    _require_scores("hinge", [z for z, _ in pairs])
    return _mean([relu(1 - t * z) for z, t in pairs])
