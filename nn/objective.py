"""What `fit` measures: a model and its loss as one compiled function, and its validation data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import engine
from nn import modes
from nn.losses import cross_entropy, mse
from nn.tables import require_finite, rows, samples

Model = Callable[[Any], Any]
Loss = Callable[[Any, Any], Any]


class _Seen(engine.Unwatched):
    """What tracing found out: how many outputs the model has, and if the targets are labels."""

    outputs, classes = 0, False


@engine.watched
def _note(seen: _Seen, outputs: int, classes: bool) -> None:
    seen.outputs, seen.classes = outputs, classes


class Objective:
    """The loss of one sample, compiled for training and, as a plain number, for scoring."""

    def __init__(self, model: Model, loss: Loss | None) -> None:
        self._loss = loss.func if isinstance(loss, partial) else loss
        self._seen = seen = _Seen()
        is_default, is_cross_entropy = loss is None, self._loss is cross_entropy

        def sample_loss(x: Any, y: Any) -> Any:
            output = model(x)
            # A loss of the user's own may take any structure, such as a VAE's three results.
            outputs = np.size(output) if is_default or counts else 0
            classes = is_cross_entropy or (is_default and outputs > 1 and np.size(y) == 1)
            _note(seen, outputs, classes)
            if classes and outputs > 1 and np.shape(y) == (1,):
                y = y[0]  # labels in a table of one column
            return (loss or (cross_entropy if classes else mse))(output, y)

        def score(x: Any, y: Any) -> Any:
            return engine.floats(sample_loss(x, y))

        counts = hasattr(self._loss, "check_targets")
        self.compiled, self.score = engine.jit(sample_loss), engine.jit(score)

    @property
    def loss(self) -> Any:
        """The loss that was given, or else the one that tracing chose."""
        return self._loss or (cross_entropy if self._seen.classes else mse)

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        """Check targets as the traced loss wants them checked, and return them."""
        if self._seen.classes and self._seen.outputs > 1 and y.shape[1:] == (1,):
            y = y[:, 0]
        if hasattr(self.loss, "check_targets"):
            numbers = y if y.dtype == np.float32 else y.astype(float, copy=False)
            self.loss.check_targets(numbers, self._seen.outputs)
        return y


class Validation:
    """Data that is checked before training starts, and scored in eval mode after each epoch."""

    def __init__(self, objective: Objective, data: Any, shape: tuple[int, ...], dtype: Any) -> None:
        if not isinstance(data, (tuple, list)) or len(data) != 2:
            raise TypeError("validation must be a pair (X, y)")
        inputs, targets = samples(data[0], data[1], "the validation ")
        require_finite(inputs, "the validation X", data[0], dtype)
        require_finite(targets, "the validation y", data[1], dtype)
        if inputs.shape[1:] != shape:
            raise ValueError(f"rows of the validation X have shape {inputs.shape[1:]}, not {shape}")
        self.X, self.y = rows(data[0], inputs), rows(data[1], targets)
        self.score, self.correct = objective.score, getattr(objective.loss, "correct", None)
        try:
            self.labels = objective.targets(targets)
            self.mean_loss()  # finds an index that is out of range before any weight changes
        except (ValueError, IndexError) as error:
            error.add_note("This is in the validation data.")
            raise

    def mean_loss(self) -> float:
        """Return the mean loss over all the rows."""
        with modes.within("validation"):
            return float(np.asarray(self.score.mean(self.X, self.y)).item())
