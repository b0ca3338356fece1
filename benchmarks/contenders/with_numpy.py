"""NumPy, with the backward pass written by hand and the updates made in place."""

from itertools import count
from typing import Any

import numpy as np

from benchmarks.contenders import Trial, batches


def _transposed(layers: Any) -> Any:
    return [(W.T.copy(), b) for W, b in layers]


def _activations(layers: Any, x: Any) -> list[Any]:
    seen = [x]
    for W, b in layers:
        x = seen[-1] @ W
        x += b
        seen.append(np.maximum(x, 0, out=x) if len(seen) < len(layers) else x)
    return seen


def _loss_and_slopes(layers: Any, x: Any, y: Any, scale: float) -> tuple[float, list[Any]]:
    """Return the mean loss, and `scale` times its slope by each weight matrix and bias."""
    *seen, logits = _activations(layers, x)
    rows = np.arange(len(y))
    g = np.exp(logits - logits.max(axis=1, keepdims=True))
    g /= g.sum(axis=1, keepdims=True)
    loss = -float(np.log(g[rows, y]).sum()) / len(y)
    g[rows, y] -= 1
    g *= scale / len(y)
    slopes: list[Any] = []
    for i in reversed(range(len(layers))):
        slopes[:0] = seen[i].T @ g, g.sum(axis=0)
        if i:
            g = g @ layers[i][0].T
            g *= seen[i] > 0
    return loss, slopes


def _adam_step(g: Any, m: Any, v: Any, t: int, lr: float) -> None:
    """Overwrite the slope `g` with the step to take."""
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    g *= g
    g *= 0.001
    v += g
    root = (1 - 0.999**t) ** 0.5
    np.sqrt(v, out=g)
    g += 1e-8 * root
    np.divide(m, g, out=g)
    g *= lr * root / (1 - 0.9**t)


def fit(layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool) -> Trial:
    layers, clock = _transposed(layers), count(1)
    state = [(p, np.zeros_like(p), np.zeros_like(p)) for layer in layers for p in layer]

    def epoch() -> float:
        total = 0.0
        for (xb, yb), t in zip(batches(X, y, batch, shuffle), clock, strict=False):
            loss, slopes = _loss_and_slopes(layers, xb, yb, scale=1 if adam else lr)
            total += loss
            for (p, m, v), g in zip(state, slopes, strict=True):
                if adam:
                    _adam_step(g, m, v, t, lr)
                p -= g
        return total * batch / len(X)

    return Trial(epoch)


def predict(layers: Any, X: Any) -> Trial:
    layers = _transposed(layers)
    return Trial(lambda: _activations(layers, X)[-1])
