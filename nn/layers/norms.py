"""Layers that shift and scale to mean 0 and variance 1, and then by weights of their own."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine import batch_mean, batch_size, floats, is_tracing, values
from nn.layers.options import Seed, Standard, limited, share, whole
from nn.layers.samples import array, shaped

_ALONE = (
    "batch norm in training mode needs a batch of two or more rows. Call model.eval() to use its "
    "running statistics on one sample. To train, use nn.fit, or the .mean or .map of a jit, with "
    "a batch size that leaves no row alone at the end."
)


class LayerNorm(Standard):
    """Normalises over the last axes of one sample, whose sizes are `normalized_shape`."""

    def __init__(
        self, normalized_shape: int | tuple[int, ...], eps: float = 1e-5,
        elementwise_affine: bool = True, bias: bool = True,
        *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        shape = limited(*(whole("normalized_shape", n) for n in np.ravel(normalized_shape)))
        self.normalized_shape, self.eps = shape, share("eps", eps)
        self.elementwise_affine = affine = bool(elementwise_affine)
        self.weight = values(np.ones(shape), "gain", dtype) if affine else None
        self.bias = values(np.zeros(shape), "b", dtype) if affine and bias else None

    def __call__(self, x: Any) -> Any:
        x = shaped(self, x, ..., *self.normalized_shape)
        axes = tuple(range(x.ndim - len(self.normalized_shape), x.ndim))
        centred = x - x.mean(axis=axes, keepdims=True)
        variance = (centred * centred).mean(axis=axes, keepdims=True)
        y = centred * (1 / np.sqrt(variance + self.eps))
        y = y if self.weight is None else y * self.weight
        return y if self.bias is None else y + self.bias


class _BatchNorm(Standard):
    only_for_training = ("momentum",)

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1,
        affine: bool = True, track_running_stats: bool = True,
        *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        (self.num_features,) = shape = limited(whole("num_features", num_features))
        self.eps = share("eps", eps)
        self.momentum = None if momentum is None else share("momentum", momentum)
        self.affine, self.track_running_stats = bool(affine), bool(track_running_stats)
        self.weight: Any = values(np.ones(shape), "gain", dtype) if affine else None
        self.bias: Any = values(np.zeros(shape), "b", dtype) if affine else None
        if track_running_stats:
            self.running_mean, self.running_var = np.zeros(shape, dtype), np.ones(shape, dtype)
            self.num_batches_tracked = np.zeros(())

    def _normalised(self, x: Any) -> Any:
        """Normalise each channel, which is the first axis, over the other axes and the batch."""
        axes, column = tuple(range(1, x.ndim)), (-1,) + (1,) * (x.ndim - 1)
        if self.training or not self.track_running_stats:
            if batch_size() < 2:
                raise ValueError(_ALONE)
            mean = batch_mean(x.mean(axis=axes) if axes else x)
            squares = (x - mean.reshape(column)) ** 2
            variance = batch_mean(squares.mean(axis=axes) if axes else squares)
            if self.track_running_stats:
                self._track(floats(mean), floats(variance), batch_size() * (x.size // len(x)))
        else:
            mean, variance = self.running_mean, self.running_var
            if is_tracing():
                # An array that is assigned to is read at each call, so no epoch makes a new trace.
                for statistic in (mean, variance, self.num_batches_tracked):
                    statistic[...] = statistic
        scale = (self.weight if self.affine else 1) / np.sqrt(variance + self.eps)
        y = (x - mean.reshape(column)) * scale.reshape(column)
        return y + self.bias.reshape(column) if self.affine else y

    def _track(self, mean: Any, variance: Any, count: Any) -> None:
        """Move the running statistics. What comes from `batch_mean` is written once a batch."""
        self.num_batches_tracked[...] += batch_mean(1.0)
        rate = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean[...] += rate * (mean - self.running_mean)
        self.running_var[...] += rate * (variance * count / (count - 1) - self.running_var)


class BatchNorm1d(_BatchNorm):
    """Normalises each feature over the batch. A sample is (features,) or (features, length)."""

    def __call__(self, x: Any) -> Any:
        x = array(x)
        has_length = x.ndim > 1 and (len(x) == self.num_features or x.ndim > 2)
        wanted = (self.num_features, "length") if has_length else (self.num_features,)
        return self._normalised(shaped(self, x, *wanted))


class BatchNorm2d(_BatchNorm):
    """Normalises each channel over the batch. A sample is (channels, height, width)."""

    def __call__(self, x: Any) -> Any:
        return self._normalised(shaped(self, x, self.num_features, "height", "width"))
