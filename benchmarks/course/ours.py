"""The networks as a newcomer to gradwalk would write them: for one sample, with `nn`'s layers."""

from functools import partial
from typing import Any

import numpy as np

import nn
from engine import grad, relu, tanh

TOKENS, HEADS, LATENT, VISCOSITY = 27, 4, 20, 0.01


def _options() -> dict[str, Any]:
    return {"seed": np.random.default_rng(0), "dtype": "float32"}


def lenet() -> nn.Sequential:
    o = _options()
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2, **o), relu, nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5, **o), relu, nn.MaxPool2d(2), np.ravel,
        nn.Linear(400, 120, **o), relu, nn.Linear(120, 84, **o), relu, nn.Linear(84, 10, **o),
    )  # fmt: skip


def convnet() -> nn.Sequential:
    o = _options()
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False, **o), nn.BatchNorm2d(32, **o),
        relu, nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1, bias=False, **o), nn.BatchNorm2d(64, **o),
        relu, nn.MaxPool2d(2), np.ravel, nn.Linear(64 * 7 * 7, 10, **o),
    )  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self, kind: Any, width: int, context: int) -> None:
        o = _options()
        self.letters = nn.Embedding(TOKENS, 32, **o)
        self.core = kind(32, width, **o)
        self.head = nn.Linear(width, TOKENS, **o)

    def __call__(self, tokens: Any) -> Any:
        outputs, _ = self.core(self.letters(tokens))
        return self.head(outputs)


class Block(nn.Module):
    def __init__(self, width: int, **o: Any) -> None:
        self.first, self.second = nn.LayerNorm(width, **o), nn.LayerNorm(width, **o)
        self.attention = nn.MultiheadAttention(width, HEADS, **o)
        self.up, self.down = nn.Linear(width, 4 * width, **o), nn.Linear(4 * width, width, **o)

    def __call__(self, x: Any) -> Any:
        h = self.first(x)
        x = x + self.attention(h, h, h, is_causal=True)[0]
        return x + self.down(relu(self.up(self.second(x))))


class Transformer(nn.Module):
    def __init__(self, layers: int, width: int, context: int) -> None:
        o = _options()
        self.letters = nn.Embedding(TOKENS, width, **o)
        self.places = nn.Embedding(context, width, **o)
        self.blocks = [Block(width, **o) for _ in range(layers)]
        self.last, self.head = nn.LayerNorm(width, **o), nn.Linear(width, TOKENS, **o)

    def __call__(self, tokens: Any) -> Any:
        x = self.letters(tokens) + self.places.weight[: len(tokens)]
        for block in self.blocks:
            x = block(x)
        return self.head(self.last(x))


def makemore() -> nn.Sequential:
    o = _options()
    return nn.Sequential(
        nn.Embedding(TOKENS, 10, **o), np.ravel, nn.Linear(30, 200, bias=False, **o),
        nn.BatchNorm1d(200, **o), tanh, nn.Linear(200, TOKENS, **o),
    )  # fmt: skip


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        o = _options()
        self.encode, self.code = nn.Linear(784, 400, **o), nn.Linear(400, 2 * LATENT, **o)
        self.decode, self.draw = nn.Linear(LATENT, 400, **o), nn.Linear(400, 784, **o)
        self.rng = np.random.default_rng(1)

    def __call__(self, x: Any) -> Any:
        mean, log_variance = np.split(self.code(relu(self.encode(x))), 2)
        z = mean + np.exp(log_variance / 2) * self.rng.standard_normal(LATENT)
        return self.draw(relu(self.decode(z))), mean, log_variance


def evidence(output: Any, x: Any) -> Any:
    logits, mean, log_variance = output
    divergence = (mean**2 + np.exp(log_variance) - 1 - log_variance).sum() / 2
    return 784 * nn.binary_cross_entropy(logits, x) + divergence


class Burgers(nn.Module):
    """Returns the left side of Burgers' equation, u_t + u u_x - ν u_xx, at a point (x, t)."""

    def __init__(self) -> None:
        o = _options()
        self.net = nn.Sequential(
            nn.Linear(2, 32, **o), tanh, nn.Linear(32, 32, **o), tanh,
            nn.Linear(32, 32, **o), tanh, nn.Linear(32, 1, **o),
        )  # fmt: skip

    def u(self, x: Any, t: Any) -> Any:
        return self.net([x, t])[0]

    def __call__(self, point: Any) -> Any:
        x, t = point
        u_x, u_t = grad(self.u, argnums=(0, 1))(x, t)
        return u_t + self.u(x, t) * u_x - VISCOSITY * grad(grad(self.u))(x, t)


def each_step(logits: Any, labels: Any) -> Any:
    pairs = zip(logits, labels, strict=True)
    return sum(nn.cross_entropy(row, label) for row, label in pairs) / len(labels)


NETWORKS: dict[str, Any] = {
    "lenet": lenet,
    "convnet": convnet,
    "rnn": partial(Recurrent, nn.RNN),
    "gru": partial(Recurrent, nn.GRU),
    "lstm": partial(Recurrent, nn.LSTM),
    "transformer": Transformer,
    "bigram": lambda: nn.Embedding(TOKENS, TOKENS, **_options()),
    "makemore": makemore,
    "vae": Autoencoder,
    "pinn": Burgers,
}
LOSSES: dict[str, Any] = {
    **dict.fromkeys(("lenet", "convnet", "bigram", "makemore"), nn.cross_entropy),
    **dict.fromkeys(("rnn", "gru", "lstm", "transformer"), each_step),
    "vae": evidence,
    "pinn": nn.mse,
}
