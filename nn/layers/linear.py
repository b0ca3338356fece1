"""Layers that are one matrix: multiplied by, or looked up in."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from engine import is_tracing, take, values
from nn.layers.options import Seed, Standard, generator, limited, uniform, whole
from nn.layers.samples import shaped
from nn.module import Module
from nn.tables import require_unmasked


def linear(x: Any, weight: Any, bias: Any) -> Any:
    """Return `x @ weight.T + bias`, where there may be no bias."""
    return x @ weight.T if bias is None else x @ weight.T + bias


class Linear(Standard):
    """`x @ weight.T + bias`, along the last axis.

    >>> Linear(3, 2)([1, 2, 3]).shape
    (2,)
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True,
        *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self.in_features = whole("in_features", in_features)
        self.out_features = whole("out_features", out_features)
        rng, bound = generator(seed), in_features**-0.5
        self.weight = uniform(rng, bound, (out_features, in_features), "w", dtype)
        self.bias = uniform(rng, bound, (out_features,), "b", dtype) if bias else None

    def __call__(self, x: Any) -> Any:
        return linear(shaped(self, x, ..., self.in_features), self.weight, self.bias)


class Embedding(Module):
    """A table `weight` of `count` vectors, drawn from the standard normal distribution.

    An index, which may be traced, gives its vector. A sequence of them gives one row for each.
    """

    def __init__(
        self, count: int, width: int, *, seed: Seed = None, dtype: DTypeLike = "float64"
    ) -> None:
        shape = limited(whole("count", count), whole("width", width))
        self.weight = values(generator(seed).standard_normal(shape), "embedding", dtype)

    def __call__(self, index: Any) -> Any:
        if not is_tracing():
            require_unmasked(index, "the index")
        return take(self.weight, index)

    def _arguments(self) -> str:
        return " × ".join(map(str, np.shape(getattr(self, "weight", 0))))
