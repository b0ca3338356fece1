"""Losses of one sample: each takes a model's output and the target.

Two optional attributes of a loss serve `fit`, and a user's own loss may have them too:
`check_targets(y, outputs)` raises ValueError unless every row of `y` suits a model with that many
outputs, and `correct(outputs, y)` says which rows were classified correctly.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from engine import batch_mean, is_tracing, logsumexp, relu, softmax, softplus, take, where
from nn import modes
from nn.layers.samples import array
from nn.targets import (
    check_binary,
    check_class_shapes,
    check_classes,
    check_signs,
    check_width,
    sign_is_correct,
    top_is_correct,
)

__all__ = ["binary_cross_entropy", "cross_entropy", "hinge", "mse", "softmax"]

Check = Callable[[NDArray[Any], int], None]
Loss = TypeVar("Loss", bound=Callable[..., Any])


def _pair(output: Any, target: Any, check: Check | None = None) -> tuple[Any, Any]:
    """Return the output and the target as two flat arrays, or as two numbers."""
    y, t = array(output, "an output"), array(target, "a target")
    if (y.shape or (1,)) != (t.shape or (1,)):
        raise ValueError(f"the output has shape {y.shape} but the target has shape {t.shape}")
    if not y.size:
        raise ValueError("a loss needs at least one output and one target")
    if check and t.dtype.kind != "O":
        check(t[None], y.size)
    is_single = not (y.ndim and t.ndim) if is_tracing() else y.size == 1  # a size may be traced
    y, t = _real(y.reshape(-1)), _real(t.reshape(-1))
    return (y[0], t[0]) if is_single else (y, t)


def _real(x: Any) -> Any:
    return x.astype(float) if x.dtype.kind in "biu" else x  # small integers would wrap around


def _mean(terms: Any) -> Any:
    mean = terms.mean() if np.ndim(terms) else terms
    return float(mean) if not is_tracing() and isinstance(mean, np.floating) else mean


def _require_scores(loss: str, outputs: Any) -> None:
    """Refuse probabilities: a loss that squashes them again trains, but badly."""
    first, last = (outputs[0], outputs[-1]) if np.ndim(outputs) else (outputs, outputs)
    made_by = _squashed_by(first)
    if made_by and _squashed_by(last):
        raise ValueError(
            f"{loss} takes raw scores (logits), but was given the output of {made_by}. Take "
            f"that {made_by} out of the model, and apply it only when you want probabilities."
        )


def _op_name(x: Any) -> str | None:
    return getattr(getattr(x, "op", None), "name", None)


def _squashed_by(output: Any) -> str | None:
    """Recognise sigmoid(z), SciPy's expit(z), 1 / (1 + exp(-z)), and exp(z) / total."""
    op = _op_name(output)
    if op in ("sigmoid", "expit"):
        return op
    if op != "div" or len(output.parents) != 2:
        return None
    above, below = map(_op_name, output.parents)
    if above == "exp":
        return "softmax" if below in ("add", None) else None  # a traced sum tells no op
    terms = output.parents[1].parents if below == "add" else ()
    is_sigmoid = above is None and "exp" in map(_op_name, terms)
    return "sigmoid" if is_sigmoid else None


def _times(share: Any, loss: Any) -> Any:
    """Return share × loss, which is 0 for no share of an infinite loss."""
    void = (share == 0) & (loss == math.inf)
    return share * (where(void, 0.0, loss) if is_tracing() or np.any(void) else loss)


def _for_fit(**attributes: Callable[..., Any]) -> Callable[[Loss], Loss]:
    def attach(loss: Loss) -> Loss:
        vars(loss).update(attributes)
        return loss

    return attach


@_for_fit(check_targets=check_width)
def mse(output: Any, target: Any) -> Any:
    """Return the squared error, averaged over the outputs.

    >>> mse([1.0, 2.0], [1.0, 4.0])
    2.0
    """
    y, t = _pair(output, target)
    error = y - t
    return _mean(error * error)


@_for_fit(check_targets=check_classes, correct=top_is_correct)
def cross_entropy(
    output: Any, target: Any, weight: Any = None, label_smoothing: float = 0.0
) -> Any:
    """Return -log(softmax(output)[target]), for logits and a class index or probabilities.

    `weight` has a factor for each class. Under `fit`, a batch's losses are then divided by its
    labels' total weight. `label_smoothing` spreads that share of the target over all classes.

    >>> cross_entropy([0, 800], 0)
    800.0
    """
    logits, target = _real(array(output, "an output")), array(target, "a target")
    check_class_shapes(logits.shape, target.shape)
    if target.dtype.kind != "O" and (target.ndim or not is_tracing()):  # `take` checks a label
        check_classes(target[None], len(logits))
    _require_scores("cross_entropy", logits)
    weight = _class_weights(weight, label_smoothing, len(logits))
    if target.ndim:
        shares = (1 - label_smoothing) * target + label_smoothing / len(logits)
        return _mean(_expected_surprise(logits, shares if weight is None else shares * weight))
    label = target[()] * 1  # a bool is a label too
    loss = _surprise(logits, label)
    if weight is not None:
        loss = _times(take(weight, label), loss)
    if label_smoothing:
        even = np.ones(len(logits), np.float32) if weight is None else weight
        spread = _expected_surprise(logits, even) / len(logits)
        loss = _times(1 - label_smoothing, loss) + label_smoothing * spread
    if weight is not None and modes.is_fitting():
        usual = batch_mean(take(weight, label))
        loss = loss / where(usual == 0, 1.0, usual)
    return _mean(loss)


def _class_weights(weight: Any, label_smoothing: float, classes: int) -> Any:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    if weight is None:
        return None
    weight = _real(array(weight, "weight"))
    if weight.shape != (classes,):
        raise ValueError(f"weight has shape {weight.shape} but the output has shape {(classes,)}")
    return weight


def _surprise(logits: Any, label: Any) -> Any:
    """Return logsumexp(logits) - logits[label], without subtracting two numbers that are alike."""
    chosen, is_label = take(logits, label), np.arange(len(logits)) == label
    others = where(is_label, -math.inf, logits) if is_tracing() else logits[~is_label]
    return softplus(logsumexp(others) - chosen)


def _expected_surprise(logits: Any, shares: Any) -> Any:
    with np.errstate(invalid="ignore"):
        surprises = where(logits == math.inf, 0.0, logsumexp(logits) - logits)
    return _times(shares, surprises).sum()


@_for_fit(check_targets=check_binary, correct=sign_is_correct)
def binary_cross_entropy(output: Any, target: Any) -> Any:
    """Return the cross-entropy of sigmoid(logit) and a target from 0 to 1, averaged over logits."""
    z, t = _pair(output, target, check_binary)
    _require_scores("binary_cross_entropy", z)
    return _mean(_times(t, softplus(-z)) + _times(1 - t, softplus(z)))


@_for_fit(check_targets=check_signs, correct=sign_is_correct)
def hinge(output: Any, target: Any) -> Any:
    """Return max(0, 1 - target * score) for a target of -1 or +1, averaged over the scores."""
    z, t = _pair(output, target, check_signs)
    _require_scores("hinge", z)
    return _mean(relu(1 - t * z))
