"""Layers that read a sequence of shape (steps, features) one step at a time."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from engine import relu, sigmoid, tanh, watched
from nn.layers.dropout import dropout
from nn.layers.linear import linear
from nn.layers.options import Seed, Standard, limited, noise, share, uniform, whole
from nn.layers.samples import shaped

_TENSORS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class _Recurrent(Standard):
    """Stacks layers and directions. A subclass says what one step does."""

    only_for_training = ("dropout",)
    _gates: ClassVar[int]

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, bias: bool = True,
        batch_first: bool = False, dropout: float = 0.0, bidirectional: bool = False,
        *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self.input_size = whole("input_size", input_size)
        self.hidden_size = whole("hidden_size", hidden_size)
        self.num_layers, self.bias = whole("num_layers", num_layers), bool(bias)
        self.batch_first = bool(batch_first)  # one sample has no batch axis, so it changes nothing
        self.dropout, self.bidirectional = share("dropout", dropout), bool(bidirectional)
        self.rng, self.dtype = noise(seed), np.dtype(dtype)
        rows, ways = self._gates * hidden_size, 2 if bidirectional else 1
        limited(num_layers, ways, rows, hidden_size)
        for layer in range(num_layers):
            inputs = ways * hidden_size if layer else input_size
            shapes = [(rows, inputs), (rows, hidden_size), (rows,), (rows,)]
            for way in range(ways):
                for name, shape in zip(_names(layer, way)[: 4 if bias else 2], shapes):  # noqa: B905
                    setattr(self, name, uniform(self.rng, hidden_size**-0.5, shape, name, dtype))

    @watched
    def _weights(self, layer: int, way: int) -> tuple[Any, ...]:
        return tuple(getattr(self, name, None) for name in _names(layer, way))

    def _step(self, from_input: Any, from_hidden: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the next state, whose first part is the output."""
        raise NotImplementedError

    def _run(self, x: Any, start: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the last layer's outputs, and each part of the state of all layers at the end."""
        x = shaped(self, x, "steps", self.input_size)
        ways = 2 if self.bidirectional else 1
        shape = (self.num_layers * ways, self.hidden_size)
        first = [
            np.zeros(shape, self.dtype) if s is None else shaped(self, s, *shape, name="a state")
            for s in start
        ]
        ends = []
        for layer in range(self.num_layers):
            if layer and self.training:
                x = dropout(x, self.dropout, self.rng)
            k = layer * ways
            y, end = self._read(x, tuple([s[k] for s in first]), *self._weights(layer, 0))
            ends.append(end)
            if self.bidirectional:
                state = tuple([s[k + 1] for s in first])
                backwards, end = self._read(x[::-1], state, *self._weights(layer, 1))
                ends.append(end)
                y = np.concatenate([y, backwards[::-1]], axis=1)
            x = y
        return x, *[np.stack([end[part] for end in ends]) for part in range(len(start))]

    def _read(self, x: Any, state: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any) -> Any:
        outputs = []
        for from_input in linear(x, w_ih, b_ih):
            state = self._step(from_input, linear(state[0], w_hh, b_hh), state)
            outputs.append(state[0])
        return np.stack(outputs), state


def _names(layer: int, way: int) -> list[str]:
    return [f"{tensor}_l{layer}{'_reverse' * way}" for tensor in _TENSORS]


class RNN(_Recurrent):
    """`h = tanh(W x + U h + b)` at each step. A call returns every step's h, and the last.

    >>> outputs, h = RNN(2, 3)(np.ones((5, 2)))
    >>> outputs.shape, h.shape
    ((5, 3), (1, 3))
    """

    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, nonlinearity: str = "tanh",
        bias: bool = True, batch_first: bool = False, dropout: float = 0.0,
        bidirectional: bool = False, *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is tanh or relu, not {nonlinearity!r}")
        self.nonlinearity = nonlinearity
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *options, seed=seed, dtype=dtype)

    def __call__(self, x: Any, hx: Any = None) -> Any:
        return self._run(x, (hx,))

    def _step(self, from_input: Any, from_hidden: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        squash = tanh if self.nonlinearity == "tanh" else relu
        return (squash(from_input + from_hidden),)


class GRU(_Recurrent):
    """A gate chooses between the old h and a new one. It returns every step's h, and the last."""

    _gates = 3

    def __call__(self, x: Any, hx: Any = None) -> Any:
        return self._run(x, (hx,))

    def _step(self, from_input: Any, from_hidden: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (x_reset, x_keep, x_new), (h,) = np.split(from_input, 3), state
        h_reset, h_keep, h_new = np.split(from_hidden, 3)
        new = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return (new + sigmoid(x_keep + h_keep) * (h - new),)


class LSTM(_Recurrent):
    """Gates write to a cell c and read h from it. It returns every h, and the last (h, c)."""

    _gates = 4

    def __call__(self, x: Any, hx: Any = None) -> Any:
        if not (hx is None or (isinstance(hx, (tuple, list)) and len(hx) == 2)):
            raise TypeError("an LSTM's state is a pair (h, c)")
        outputs, h, c = self._run(x, (None, None) if hx is None else (hx[0], hx[1]))
        return outputs, (h, c)

    def _step(self, from_input: Any, from_hidden: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        write, keep, new, read = np.split(from_input + from_hidden, 4)
        c = sigmoid(keep) * state[1] + sigmoid(write) * tanh(new)
        return sigmoid(read) * tanh(c), c
