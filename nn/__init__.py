"""Neural networks, written as scalar code on Values."""

import importlib
from typing import TYPE_CHECKING, Any

from nn.fitting import History, fit, predict
from nn.layers import (
    GRU,
    LSTM,
    MLP,
    RNN,
    AvgPool2d,
    BatchNorm1d,
    BatchNorm2d,
    Conv2d,
    Dropout,
    Embedding,
    Layer,
    LayerNorm,
    Linear,
    MaxPool2d,
    MultiheadAttention,
    Neuron,
    Sequential,
)  # fmt: skip
from nn.losses import binary_cross_entropy, cross_entropy, hinge, mse, softmax
from nn.module import Module
from nn.optimizers import SGD, Adam, AdamW, Optimizer
from nn.plots import plot_boundary, plot_loss
from nn.weights import load, save

if TYPE_CHECKING:
    from nn.digits import load_mnist, read_digit_image, read_digits

__all__ = [  # noqa: RUF022
    "Module", "Neuron", "Layer", "MLP", "Embedding", "Sequential", "Linear", "Dropout",
    "Conv2d", "MaxPool2d", "AvgPool2d", "LayerNorm", "BatchNorm1d", "BatchNorm2d",
    "RNN", "GRU", "LSTM", "MultiheadAttention",
    "mse", "cross_entropy", "binary_cross_entropy", "hinge", "softmax",
    "Optimizer", "SGD", "Adam", "AdamW", "fit", "predict", "History",
    "save", "load", "plot_loss", "plot_boundary",
    "load_mnist", "read_digits", "read_digit_image",
]  # fmt: skip

__library__ = True  # so that the engine's errors name the user's line, and none of ours


def __getattr__(name: str) -> Any:
    """Load the readers of digits, with their archive formats, when one is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'nn' has no attribute {name!r}")
    return getattr(importlib.import_module("nn.digits"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
