"""Neural networks, written as scalar code on Values."""

from nn.digits import load_mnist, read_digit_image, read_digits
from nn.fitting import History, fit, predict
from nn.layers import MLP, Embedding, Layer, Neuron, Sequential
from nn.losses import binary_cross_entropy, cross_entropy, hinge, mse, softmax
from nn.module import Module
from nn.optimizers import SGD, Adam, Optimizer
from nn.plots import plot_boundary, plot_loss
from nn.weights import load, save

__all__ = [  # noqa: RUF022
    "Module", "Neuron", "Layer", "MLP", "Embedding", "Sequential",
    "mse", "cross_entropy", "binary_cross_entropy", "hinge", "softmax",
    "Optimizer", "SGD", "Adam", "fit", "predict", "History",
    "save", "load", "plot_loss", "plot_boundary",
    "load_mnist", "read_digits", "read_digit_image",
]  # fmt: skip
