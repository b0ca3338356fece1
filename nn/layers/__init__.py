"""The built-in layers. Each is ordinary code for one sample, as your own module would be."""

from nn.layers.attention import MultiheadAttention
from nn.layers.dropout import Dropout
from nn.layers.images import AvgPool2d, Conv2d, MaxPool2d
from nn.layers.linear import Embedding, Linear
from nn.layers.neurons import MLP, Layer, Neuron
from nn.layers.norms import BatchNorm1d, BatchNorm2d, LayerNorm
from nn.layers.recurrent import GRU, LSTM, RNN
from nn.layers.sequential import Sequential

__all__ = [  # noqa: RUF022
    "Neuron", "Layer", "MLP", "Sequential", "Linear", "Embedding", "Dropout",
    "Conv2d", "MaxPool2d", "AvgPool2d", "LayerNorm", "BatchNorm1d", "BatchNorm2d",
    "RNN", "GRU", "LSTM", "MultiheadAttention",
]  # fmt: skip
