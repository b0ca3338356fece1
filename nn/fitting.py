"""`fit` and `predict`: any model and any loss, through the compiler."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import engine
from nn.losses import cross_entropy, mse
from nn.module import Memo, Module
from nn.optimizers import Adam, Optimizer
from nn.progress import bar
from nn.tables import column_names, require_columns, require_finite, samples, table

Model = Callable[[Any], Any]
Loss = Callable[[Any, Any], Any]
_MOST_KEPT = 8  # compiled functions for one model


@dataclass
class History:
    """One entry for each epoch. The `val_` lists need validation data; accuracy, a classifier."""

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    val_accuracy: list[float] = field(default_factory=list)
    lr: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # counted from 1: the one with the lowest val_loss
    stopped: str | None = None  # why training ended before its last epoch, if it did


def _memo(model: Model) -> Memo:
    if not callable(model):
        raise TypeError(
            f"a model must be callable on one sample, and {type(model).__name__} is not"
        )
    return model._memo if isinstance(model, Module) else Memo()


def _kept(memo: Memo, key: Any, make: Callable[[], Any]) -> Any:
    """Return `make()`, which a Module keeps so that it is not traced again."""
    kept = memo.compiled
    if key not in kept:
        if len(kept) >= _MOST_KEPT:
            del kept[next(iter(kept))]
        kept[key] = make()
    return kept[key]


def predict(model: Model, X: Any) -> NDArray[Any]:
    """Return a float array with the model's outputs in a row for each row of `X`."""

    def outputs(x: Any) -> Any:
        return engine.floats(np.atleast_1d(np.asarray(model(x), dtype=object)))

    memo = _memo(model)
    require_columns(X, "X", getattr(model, "fitted_columns", []))
    rows = table(X, "X")
    try:
        result: NDArray[Any] = _kept(memo, None, lambda: engine.jit(outputs)).map(rows)
    except (ValueError, TypeError) as error:
        if rows.ndim == 1:
            error.add_note("X is flat, so each number is a sample. For one sample, pass [x].")
        raise
    return result


class _Objective:
    """A model and its loss as one compiled function of a sample."""

    def __init__(self, model: Model, loss: Loss | None) -> None:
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
            loss.check_targets(y.astype(float, copy=False), outputs)
        return y


def fit(
    model: Model,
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
    if isinstance(seed, Real):
        _require_count("seed", seed, 0)
    if patience is not None:
        _require_count("patience", patience, 1)
        if validation is None:
            raise ValueError("patience needs validation=(X, y), to tell when to stop")
    for name, function in (("loss", loss), ("schedule", schedule), ("callback", callback)):
        if not (function is None or callable(function)):
            raise TypeError(f"{name} must be a function, not {function!r}")
    memo, optimizer = _memo(model), _optimizer(model, optimizer)

    inputs, targets = samples(X, y)
    columns, fitted = column_names(X), getattr(model, "fitted_columns", [])
    if sorted(columns) == sorted(fitted):  # other columns are a new task; these are a slip
        require_columns(X, "X", fitted)
    # Each look-up of a method makes a new object, and other losses need not be hashable.
    key = loss if isinstance(loss, MethodType) else id(loss), inputs.shape[1:], targets.shape[1:]
    objective = _kept(memo, key, lambda: _Objective(model, loss))
    descent = engine.Descent(objective.compiled, optimizer.compiled)
    dtype = descent.trace(inputs, targets).dtype
    objective.targets(targets)
    check = None
    if validation is not None:
        check = _Validation(model, objective, validation, inputs.shape[1:], dtype)
        require_columns(validation[0], "the validation X", column_names(X))
        require_columns(validation[1], "the validation y", column_names(y))

    history, best = History(), None
    if shuffle:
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
                require_finite(inputs, "X", X, dtype)
                require_finite(targets, "y", y, dtype)
                raise
            if columns not in ([], fitted) and hasattr(model, "__dict__"):
                vars(model)["fitted_columns"] = fitted = columns
            history.loss.append(float(losses.mean()))
            history.lr.append(optimizer.lr)
            if check is not None and check.is_best(history) and patience is not None:
                best = optimizer.compiled.checkpoint()
            stop = callback is not None and callback(epoch, history)
            if epoch + 1 == epochs:
                break
            if isinstance(stop, (bool, np.bool_)) and stop:
                history.stopped = "the callback returned True"
                break
            if patience is not None and epoch + 1 - (history.best_epoch or 0) >= patience:
                history.stopped = f"val_loss has not fallen since epoch {history.best_epoch or 1}"
                break
    if best is not None:
        best()
    return history


def _optimizer(model: Model, optimizer: Optimizer | None) -> Optimizer:
    if optimizer is None:
        if not hasattr(model, "parameters"):
            raise TypeError("the model has no parameters(), so pass optimizer=nn.Adam(its Values)")
        return Adam(model.parameters())
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be like nn.SGD(model.parameters()), not {optimizer!r}")
    if type(optimizer).step is not Optimizer.step:
        raise TypeError(
            f"{type(optimizer).__name__} overrides step(), which fit would never call. "
            "Put the rule in update(), or write a training loop of your own."
        )
    if not hasattr(optimizer, "compiled"):
        raise TypeError(
            f"{type(optimizer).__name__}.__init__ must call super().__init__(params, lr)"
        )
    return optimizer


def _require_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


class _Validation:
    def __init__(
        self, model: Model, objective: _Objective, data: Any, shape: tuple[int, ...], dtype: Any
    ) -> None:
        if not isinstance(data, (tuple, list)) or len(data) != 2:
            raise TypeError("validation must be a pair (X, y)")
        self.model, self.loss, self.compiled = model, objective.seen[-1][0], objective.compiled
        self.X, self.y = samples(data[0], data[1], "the validation ")
        require_finite(self.X, "the validation X", data[0], dtype)
        require_finite(self.y, "the validation y", data[1], dtype)
        if self.X.shape[1:] != shape:
            raise ValueError(f"rows of the validation X have shape {self.X.shape[1:]}, not {shape}")
        try:
            self.labels = objective.targets(self.y)
            self.mean_loss()  # finds an index that is out of range before any weight changes
        except (ValueError, IndexError) as error:
            error.add_note("This is in the validation data.")
            raise

    def mean_loss(self) -> float:
        return float(engine.floats(np.ravel(self.compiled.mean(self.X, self.y))).item())

    def is_best(self, history: History) -> bool:
        """Add this epoch's figures to the history, and say whether its loss is the lowest yet."""
        loss = self.mean_loss()
        is_best = loss < min((x for x in history.val_loss if x == x), default=math.inf)
        history.val_loss.append(loss)
        if is_best:
            history.best_epoch = len(history.val_loss)
        if hasattr(self.loss, "correct"):
            outputs = predict(self.model, self.X).reshape(len(self.X), -1)
            history.val_accuracy.append(float(np.mean(self.loss.correct(outputs, self.labels))))
        return bool(is_best)


@contextmanager
def _bar(shown: bool, epochs: int, steps: int, batch_size: int, history: History) -> Iterator[Any]:
    """Yield the function that moves one bar on, given the losses of some more rows."""
    if not shown:
        yield None
        return

    def note(loss: float, epoch: int) -> None:
        lists = {"loss": [loss], "val_loss": history.val_loss, "val_accuracy": history.val_accuracy}
        figures = {name: entries[-1] for name, entries in lists.items() if entries}
        meter.set_description_str(f"epoch {min(epoch, epochs)}/{epochs}", False)
        meter.set_postfix(figures, refresh=False)

    def report(losses: NDArray[Any]) -> None:
        note(losses.mean(), len(history.loss) + 1)
        meter.update(math.ceil(len(losses) / batch_size))

    with bar(total=epochs * steps, unit="step") as meter:
        yield report
        if history.loss:
            note(history.loss[-1], len(history.loss))
        if history.stopped:
            meter.set_postfix_str(f"{meter.postfix}, stopped early: {history.stopped}", False)
            meter.ncols = 0  # the figures without the bar, so that no terminal cuts the reason off
