"""A network on plain Values, with its layer spelled in each of the ways that people write one."""

from typing import Any

import numpy as np

import nn
from engine import Value


def generator(W: Any, b: Any, xs: Any) -> Any:
    return [sum(w * x for w, x in zip(W[j], xs, strict=True)) + b[j] for j in range(len(b))]


def flipped(W: Any, b: Any, xs: Any) -> Any:
    return [sum((x * w for w, x in zip(W[j], xs, strict=True)), b[j]) for j in range(len(b))]


def loops(W: Any, b: Any, xs: Any) -> Any:
    out = [0.0] * len(b)
    for j in range(len(b)):
        for i in range(len(xs)):
            out[j] += W[j][i] * xs[i]
        out[j] += b[j]
    return out


def swapped(W: Any, b: Any, xs: Any) -> Any:
    out = list(b)
    for i in range(len(xs)):
        for j in range(len(b)):
            out[j] += xs[i] * W[j][i]
    return out


def matmul(W: Any, b: Any, xs: Any) -> Any:
    return np.array(W) @ np.array(xs) + np.array(b)


SPELLINGS = {f.__name__: f for f in (generator, flipped, loops, swapped, matmul)}


class Network(nn.Module):
    def __init__(self, layers: Any, spelling: str) -> None:
        self.weights = [[[Value(w) for w in row] for row in W.tolist()] for W, _ in layers]
        self.biases = [[Value(b) for b in biases.tolist()] for _, biases in layers]
        self.layer = SPELLINGS[spelling]

    def __call__(self, x: Any) -> Any:
        for W, b in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = [a.relu() for a in self.layer(W, b, x)]
        return self.layer(self.weights[-1], self.biases[-1], x)
