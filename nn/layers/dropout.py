"""Dropout: noise while training, and nothing afterwards."""

from typing import Any

from numpy.typing import DTypeLike

from nn.layers.options import Seed, Standard, noise, share
from nn.layers.samples import array


def dropout(x: Any, p: float, rng: Any) -> Any:
    """Zero each entry with probability `p`, and scale up the rest so that the mean stays."""
    if p == 0:
        return x
    kept = rng.random(x.shape) >= p
    return x * kept * (1 / (1 - p) if p < 1 else 0.0)


class Dropout(Standard):
    """In training mode, zeroes each entry with probability `p`. `rng` draws them."""

    only_for_training = ("p",)

    def __init__(self, p: float = 0.5, *, seed: Seed = None, dtype: DTypeLike = "float64") -> None:
        self.p, self.rng = share("p", p), noise(seed)

    def __call__(self, x: Any) -> Any:
        return dropout(array(x), self.p if self.training else 0, self.rng)
