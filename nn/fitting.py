"""`fit` and `predict`: any model and any loss, through the compiler."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

import engine
from nn.losses import cross_entropy, mse
from nn.module import Module
from nn.optimizers import Adam, Optimizer
from nn.tables import require_finite, samples, table

Loss = Callable[[Any, Any], Any]
_MOST_KEPT = 8  # compiled functions for one model


@dataclass
class History:
    """One entry for each epoch. The `val_` lists need validation data, and accuracy a classifier."""

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # counted from 1: the one with the lowest val_loss


def _kept(model: Any, key: Any, make: Callable[[], Any]) -> Any:
    """Return `make()`, which a Module keeps so that it is not traced again."""
    kept = model._memo.compiled if isinstance(model, Module) else {}
    if key not in kept:
        if len(kept) >= _MOST_KEPT:
            del kept[next(iter(kept))]
        kept[key] = make()
    return kept[key]


def predict(model: Callable[[Any], Any], X: Any) -> NDArray[Any]:
    """Return a float array with the model's outputs in a row for each row of `X`."""

    def outputs(x: Any) -> Any:
        return engine.floats(np.atleast_1d(np.asarray(model(x), dtype=object)))

    return _kept(model, None, lambda: engine.jit(outputs)).map(table(X, "X"))  # type: ignore[no-any-return]


class _Objective:
    """A model and its loss as one compiled function of a sample."""

    def __init__(self, model: Module, loss: Loss | None) -> None:
        self.given = loss
        self.seen: list[tuple[Loss, int]] = []
        note = self.seen

        def sample_loss(x: Any, y: Any) -> Any:
            output = model(x)
            outputs = np.size(np.asarray(output, dtype=object))
            chosen = loss or (cross_entropy if outputs > 1 and np.size(y) == 1 else mse)
            if chosen is cross_entropy and np.shape(y) == (1,) and outputs > 1:
                y = y[0]  # labels in a table of one column
            note.append((chosen, outputs))
            return chosen(output, y)

        self.compiled = engine.jit(sample_loss)

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Check targets as the traced loss wants them checked, and return them."""
        loss, outputs = self.seen[-1]
        if loss is cross_entropy and y.shape[1:] == (1,) and outputs > 1:
            y = y[:, 0]
        if hasattr(loss, "check_targets"):
            loss.check_targets(y.astype(float), outputs)
        return y


def fit(
    model: Module,
    X: Any,
    y: Any,
    loss: Loss | None = None,
    optimizer: Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    *,
    shuffle: bool = True,
    seed: int | None = None,
    progress: bool = True,
    validation: tuple[Any, Any] | None = None,
    patience: int | None = None,
    schedule: Callable[[int], float] | None = None,
    callback: Callable[[int, History], Any] | None = None,
) -> History:
    """Train `model` on the mean of `loss(model(x), y)` over each batch, and return the History.

    The loss defaults to `cross_entropy` for several outputs and one target, and otherwise to
    `mse`; the optimizer to `Adam`. With `validation=(X, y)`, training stops after `patience`
    epochs without a lower validation loss, and the best weights come back. `schedule(epoch)`
    gives the learning rate, for epochs from 0. `callback(epoch, history)` follows each epoch and
    may return True to stop. A NaN or inf raises FloatingPointError and leaves finite weights.
    """
    for name, count, least in (("epochs", epochs, 0), ("batch_size", batch_size, 1)):
        _require_count(name, count, least)
    if patience is not None:
        _require_count("patience", patience, 1)
        if validation is None:
            raise ValueError("patience needs validation=(X, y), to tell when to stop")
    if not (loss is None or callable(loss)):
        raise TypeError(f"loss must be a function such as nn.mse, not {loss!r}")
    optimizer = Adam(model.parameters()) if optimizer is None else optimizer
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be like nn.SGD(model.parameters()), not {optimizer!r}")

    inputs, targets = samples(X, y)
    objective = _kept(model, (id(loss), targets.shape[1:]), lambda: _Objective(model, loss))
    descent = engine.Descent(objective.compiled, optimizer.compiled)
    dtype = descent.trace(inputs, targets).dtype
    objective.targets(targets)
    check = None if validation is None else _Validation(model, objective, validation, inputs)

    history, best = History(), None
    generator = np.random.default_rng(random.getrandbits(128) if seed is None else seed)
    steps = math.ceil(len(inputs) / batch_size)
    with _bar(progress, epochs, steps, batch_size, history) as report:
        for epoch in range(epochs):
            if schedule is not None:
                optimizer.lr = schedule(epoch)
            order = generator.permutation(len(inputs)) if shuffle else np.arange(len(inputs))
            try:
                losses = descent.run(
                    inputs,
                    targets,
                    order=order,
                    batch_size=batch_size,
                    lr=optimizer.lr,
                    report=report,
                )
            except engine.NonFinite as error:
                raise FloatingPointError(
                    f"{error} in step {error.step + 1} of epoch {epoch + 1}, so training stopped "
                    "with the weights from before that step. Try a lower learning rate, or scale "
                    "the data; first_nonfinite finds the op in an eager run."
                ) from None
            except (ValueError, IndexError):
                # The compiled steps check the rows as they read them, and have undone their work.
                require_finite(X, "X", dtype)
                require_finite(y, "y", dtype)
                raise
            history.loss.append(float(losses.mean()))
            history.lr.append(optimizer.lr)
            if check is not None and check.is_best(history) and patience is not None:
                best = optimizer.compiled.checkpoint()
            stop = callback is not None and callback(epoch, history)
            tired = patience is not None and epoch + 1 - (history.best_epoch or 0) >= patience
            if tired or (isinstance(stop, (bool, np.bool_)) and stop):
                break
    if best is not None:
        best()
    return history


def _require_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


class _Validation:
    def __init__(self, model: Module, objective: _Objective, data: Any, inputs: Any) -> None:
        if not isinstance(data, (tuple, list)) or len(data) != 2:
            raise TypeError("validation must be a pair (X, y)")
        self.model, self.loss = model, objective.seen[-1][0]
        self.X, y = samples(*data, names=("the validation X", "the validation y"))
        require_finite(data[0], "the validation X")
        if self.X.shape[1:] != inputs.shape[1:]:
            raise ValueError(
                f"rows of the validation X have shape {self.X.shape[1:]}, not {inputs.shape[1:]}"
            )
        self.y, self.compiled = objective.targets(y), objective.compiled

    def is_best(self, history: History) -> bool:
        """Add this epoch's figures to the history, and say whether its loss is the lowest yet."""
        loss = engine.floats(np.ravel(self.compiled.mean(self.X, self.y))).item()
        is_best = loss < min((x for x in history.val_loss if x == x), default=math.inf)
        history.val_loss.append(loss)
        if is_best:
            history.best_epoch = len(history.val_loss)
        if hasattr(self.loss, "correct"):
            outputs = predict(self.model, self.X).reshape(len(self.X), -1)
            history.val_accuracy.append(float(np.mean(self.loss.correct(outputs, self.y))))
        return bool(is_best)


@contextmanager
def _bar(shown: bool, epochs: int, steps: int, batch_size: int, history: History) -> Iterator[Any]:
    """Yield the function that moves one text bar on, given the losses of some more rows."""
    if not shown:
        yield None
        return
    from tqdm import tqdm

    def note(loss: float) -> None:
        figures = {"loss": loss}
        for name in ("val_loss", "val_accuracy"):
            figures |= {name: x for x in getattr(history, name)[-1:]}
        bar.set_description_str(f"epoch {min(len(history.loss) + 1, epochs)}/{epochs}", False)
        bar.set_postfix(figures, refresh=False)

    def report(losses: NDArray[Any]) -> None:
        note(losses.mean())
        bar.update(math.ceil(len(losses) / batch_size))

    with tqdm(total=epochs * steps, unit="step") as bar:
        yield report
        if history.loss:
            note(history.loss[-1])
            bar.set_description_str(f"epoch {len(history.loss)}/{epochs}", False)
