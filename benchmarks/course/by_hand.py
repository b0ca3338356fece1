"""The same networks with a layer written by hand. Each function puts that layer into a model."""

from typing import Any

import numpy as np

import nn
from benchmarks.course.ours import HEADS
from engine import sigmoid, tanh


class Loops(nn.Module):
    def __init__(self, layer: Any) -> None:
        self.weight, self.bias, self.padding = layer.weight, layer.bias, layer.padding[0]

    def __call__(self, x: Any) -> Any:
        p, (outputs, inputs, size, _) = self.padding, self.weight.shape
        x = np.pad(x, ((0, 0), (p, p), (p, p)))
        side = x.shape[1] - size + 1
        y = np.zeros((outputs, side, side), dtype=object)
        for o in range(outputs):
            for row in range(side):
                for column in range(side):
                    total = self.bias[o]
                    for c in range(inputs):
                        for i in range(size):
                            for j in range(size):
                                total += self.weight[o, c, i, j] * x[c, row + i, column + j]
                    y[o, row, column] = total
        return y


class Shifts(Loops):
    def __call__(self, x: Any) -> Any:
        p, size = self.padding, self.weight.shape[-1]
        x = np.pad(x, ((0, 0), (p, p), (p, p)))
        side = x.shape[1] - size + 1
        shifted = [x[:, i : i + side, j : j + side] for i in range(size) for j in range(size)]
        columns = np.stack(shifted, axis=1).reshape(-1, side * side)
        y = self.weight.reshape(len(self.weight), -1) @ columns + self.bias[:, None]
        return y.reshape(-1, side, side)


class Edges(Loops):
    def __call__(self, x: Any) -> Any:
        p, (outputs, inputs, size, _), n = self.padding, self.weight.shape, x.shape[1]
        side = n + 2 * p - size + 1
        y = np.zeros((outputs, side, side), dtype=object)
        for o in range(outputs):
            for row in range(side):
                for column in range(side):
                    total = self.bias[o]
                    for c in range(inputs):
                        for i in range(size):
                            for j in range(size):
                                a, b = row + i - p, column + j - p
                                if 0 <= a < n and 0 <= b < n:
                                    total += self.weight[o, c, i, j] * x[c, a, b]
                    y[o, row, column] = total
        return y


class Taps(Loops):
    def __call__(self, x: Any) -> Any:
        p, size = self.padding, self.weight.shape[-1]
        x = np.pad(x, ((0, 0), (p, p), (p, p)))
        side, y = x.shape[1] - size + 1, 0 if self.bias is None else self.bias[:, None, None]
        for i in range(size):
            for j in range(size):
                window = x[:, i : i + side, j : j + side]
                y = y + np.einsum("oc,chw->ohw", self.weight[:, :, i, j], window)
        return y


CONVOLUTIONS = {"loops": Loops, "shifts": Shifts, "edges": Edges, "taps": Taps}


class Memory(nn.Module):
    def __init__(self, layer: Any) -> None:
        self.W, self.U = layer.weight_ih_l0, layer.weight_hh_l0
        self.b, self.d = layer.bias_ih_l0, layer.bias_hh_l0

    def __call__(self, xs: Any) -> Any:
        n = self.U.shape[1]
        h, c, outputs = np.zeros(n), np.zeros(n), []
        for x in xs:
            z = self.W @ x + self.U @ h + self.b + self.d
            c = sigmoid(z[n : 2 * n]) * c + sigmoid(z[:n]) * tanh(z[2 * n : 3 * n])
            h = sigmoid(z[3 * n :]) * tanh(c)
            outputs.append(h)
        return np.array(outputs), (h, c)


class Heads(nn.Module):
    def __init__(self, layer: Any) -> None:
        self.W, self.b, self.out = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj

    def __call__(self, x: Any, *_: Any, is_causal: bool) -> Any:
        steps, width = x.shape
        q, k, v = (x @ self.W.T + self.b).reshape(steps, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1) / (width // HEADS) ** 0.5
        scores = np.where(np.tril(np.ones((steps, steps), bool)), scores, -np.inf)
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares = shares / shares.sum(axis=-1, keepdims=True)
        return self.out((shares @ v).transpose(1, 0, 2).reshape(steps, width)), None


def respell(model: Any, spelling: str) -> None:
    if kind := CONVOLUTIONS.get(spelling):
        model.layers = [kind(x) if isinstance(x, nn.Conv2d) else x for x in model.layers]
    elif spelling == "memory":
        model.core = Memory(model.core)
    else:
        for block in model.blocks:
            block.attention = Heads(block.attention)


def whole_batch(model: Any, X: Any, y: Any) -> Any:
    """Return the loss of the makemore network, written on whole batches as its lecture does."""
    table, _, hidden, norm, _, output = model
    h = table.weight[X].reshape(len(X), -1) @ hidden.weight.T
    h = norm.weight * (h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5) + norm.bias
    logits = np.tanh(h) @ output.weight.T + output.bias
    counts = np.exp(logits - logits.max(1, keepdims=True))
    shares = counts / counts.sum(1, keepdims=True)
    return -np.log(shares[np.arange(len(y)), y]).mean()
