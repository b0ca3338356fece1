"""`fit` and `predict`: any model and any loss, through the compiler."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import engine
from nn import modes
from nn.hidden import used_by
from nn.layers.options import generator, whole
from nn.module import Memo, Module
from nn.objective import Loss, Model, Objective, Validation
from nn.optimizers import Adam, Optimizer
from nn.parts import search
from nn.progress import epochs_bar
from nn.tables import column_names, require_columns, require_finite, rows, samples, table
from nn.uncompiled import Shapes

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
    """Return a float array with the model's outputs, in eval mode, in a row for each row of `X`."""
    memo = _memo(model)
    require_columns(X, "X", getattr(model, "fitted_columns", []))
    array = table(X, "X")
    data, shape = rows(X, array), array.shape[1:]
    fast, shapes = _kept(memo, None, lambda: (_numbers(model), Shapes()))
    try:
        with modes.within("predict"):
            result: NDArray[Any] | None = shapes.outputs(model, data, shape)
            if result is None:
                result = _stacked(fast.map(data))
                shapes.note(shape, result.dtype)
    except (ValueError, TypeError) as error:
        if array.ndim == 1:
            error.add_note("X is flat, so each number is a sample. For one sample, pass [x].")
        raise
    return result[:, None] if result.ndim == 1 else result


def _stacked(outputs: Any) -> NDArray[Any]:
    if isinstance(outputs, (tuple, list, dict)):
        raise TypeError(
            f"predict gives one array, and this model returns a {type(outputs).__name__} of parts "
            "that do not form one. Pick a part, as in predict(lambda x: model(x)[0], X)."
        )
    return np.asarray(outputs)


def _numbers(model: Model) -> Any:
    def outputs(x: Any) -> Any:
        return engine.floats(model(x))

    return engine.jit(outputs)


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
    clip_norm: float | None = None,
) -> History:
    """Train `model` on the mean of `loss(model(x), y)` over each batch, and return the History.

    The loss defaults to `cross_entropy` for several outputs and one target, and otherwise to
    `mse`; the optimizer to `Adam`. With `validation=(X, y)`, training stops after `patience`
    epochs without a lower validation loss, and the best weights come back. `schedule(epoch)`
    gives the learning rate, for epochs from 0. `callback(epoch, history)` follows each epoch and
    may return True to stop. A NaN or inf raises FloatingPointError and leaves finite weights.
    `clip_norm` scales down each step's gradient that is longer. The model is left in eval mode.
    """
    for name, count, least in (("epochs", epochs, 0), ("batch_size", batch_size, 1)):
        whole(name, count, least)
    if isinstance(seed, Real):
        whole("seed", seed, 0)
    if patience is not None:
        whole("patience", patience, 1)
        if validation is None:
            raise ValueError("patience needs validation=(X, y), to tell when to stop")
    if not (clip_norm is None or (isinstance(clip_norm, Real) and float(clip_norm) > 0)):
        raise ValueError(f"clip_norm must be a number above 0, not {clip_norm!r}")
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
    objective = _kept(memo, key, lambda: Objective(model, loss))
    descent = engine.Descent(objective.compiled, optimizer.compiled)
    data = rows(X, inputs), rows(y, targets)
    history, best, check = History(), None, None
    with _training(model, optimizer) as train:
        with modes.within("fit"):
            dtype = descent.prepare(*data)
        objective.targets(targets)
        if validation is not None:
            check = Validation(objective, validation, inputs.shape[1:], dtype)
            require_columns(validation[0], "the validation X", columns)
            require_columns(validation[1], "the validation y", column_names(y))
        shuffler = _shuffler(optimizer, seed) if shuffle else None
        with epochs_bar(progress, epochs, len(inputs), batch_size, history) as report:
            for epoch in range(epochs):
                if schedule is not None:
                    optimizer.lr = schedule(epoch)
                order = shuffler.permutation(len(inputs)) if shuffler else np.arange(len(inputs))
                try:
                    with modes.within("fit"):
                        losses = descent.run(
                            *data, order=order, batch_size=batch_size, lr=optimizer.lr,
                            report=report, clip_norm=clip_norm,
                        )  # fmt: skip
                except engine.NonFinite as error:
                    raise _diverged(error, epoch) from None
                except (ValueError, IndexError):
                    # The compiled steps check the rows as they read them, and undo their work.
                    require_finite(inputs, "X", X, dtype)
                    require_finite(targets, "y", y, dtype)
                    raise
                if columns not in ([], fitted) and hasattr(model, "__dict__"):
                    vars(model)["fitted_columns"] = fitted = columns
                history.loss.append(float(losses.mean()))
                history.lr.append(optimizer.lr)
                if check is not None and _is_best(model, check, history) and patience is not None:
                    best = _checkpoint(model, optimizer)
                answer = callback is not None and callback(epoch, history)
                if epoch + 1 < epochs and (reason := _reason_to_stop(answer, patience, history)):
                    history.stopped = reason
                    break
                train()
    if best is not None:
        best()
    return history


def _modules(model: Any, optimizer: Optimizer) -> list[Module]:
    """Return the model, or the modules that a function uses, apart from frozen ones."""
    model = getattr(model, "__self__", model)
    if isinstance(model, Module):
        return [model]
    found = [x for _, x in used_by(model) if isinstance(x, Module)]
    trained = set(optimizer.params) if found else set()
    return [x for x in found if not (held := x.parameters()) or not trained.isdisjoint(held)]


@contextmanager
def _training(model: Model, optimizer: Optimizer) -> Iterator[Callable[[], None]]:
    """Hold the model in training mode. What this yields undoes a callback's `eval()`."""
    modules = _modules(model, optimizer)

    def train() -> None:
        for module in modules:
            if not module.training:
                module.train()

    for module in modules:
        module.train()
    try:
        yield train
    finally:
        for module in modules:
            module.eval()


def _shuffler(optimizer: Optimizer, seed: int | None) -> np.random.Generator:
    """A seed starts the orders anew. Without one they go on from this optimizer's last fit."""
    if seed is not None or optimizer.shuffler is None:
        optimizer.shuffler = generator(seed)
    return optimizer.shuffler


def _checkpoint(model: Model, optimizer: Optimizer) -> Callable[[], None]:
    """Return a function that brings back the weights, and state such as running means."""
    weights = optimizer.compiled.checkpoint()
    held = [x for module in _modules(model, optimizer) for _, x in search(module, leaves=False)]
    arrays = [x for x in held if type(x) is np.ndarray and x.dtype != object and x.flags.writeable]
    copies = [array.copy() for array in arrays]

    def restore() -> None:
        weights()
        for array, copy in zip(arrays, copies, strict=True):
            array[...] = copy

    return restore


def _diverged(error: Any, epoch: int) -> FloatingPointError:
    return FloatingPointError(
        f"{error} in step {error.step + 1} of epoch {epoch + 1}, so training stopped with the "
        "weights from before that step. Try a lower learning rate or clip_norm, or scale the "
        "data; first_nonfinite finds the op in an eager run."
    )


def _is_best(model: Model, check: Validation, history: History) -> bool:
    """Add this epoch's figures to the history, and say whether its loss is the lowest yet."""
    loss = check.mean_loss()
    is_best = loss < min((x for x in history.val_loss if x == x), default=math.inf)
    history.val_loss.append(loss)
    if is_best:
        history.best_epoch = len(history.val_loss)
    if check.correct is not None:
        outputs = predict(model, check.X).reshape(len(check.labels), -1)
        history.val_accuracy.append(float(np.mean(check.correct(outputs, check.labels))))
    return is_best


def _reason_to_stop(answer: Any, patience: int | None, history: History) -> str | None:
    if isinstance(answer, (bool, np.bool_)) and answer:
        return "the callback returned True"
    if patience is not None and len(history.loss) - (history.best_epoch or 0) >= patience:
        return f"val_loss has not fallen since epoch {history.best_epoch or 1}"
    return None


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
