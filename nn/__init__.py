"""Neural networks, written as scalar code on Values."""

from nn.layers import MLP, Embedding, Layer, Neuron, Sequential
from nn.losses import binary_cross_entropy, cross_entropy, hinge, mse, softmax
from nn.module import Module

__all__ = [  # noqa: RUF022
    "Module", "Neuron", "Layer", "MLP", "Embedding", "Sequential",
    "mse", "cross_entropy", "binary_cross_entropy", "hinge", "softmax",
]  # fmt: skip
