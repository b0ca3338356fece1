"""The evals that are one formula each, in plain Python."""

import math
from typing import Any

import numpy as np

from engine import logsumexp, sigmoid


def determinant(A: Any, columns: Any) -> Any:
    """Expand by minors, in the last rows of `A` and the given columns."""
    row = len(A) - len(columns)
    if len(columns) == 1:
        return A[row, columns[0]]
    total, sign, others = 0.0, 1.0, columns[1:].copy()
    for j in range(len(columns)):
        if j > 0:
            others[j - 1] = columns[j - 1]
        total += sign * A[row, columns[j]] * determinant(A, others)
        sign = -sign
    return total


def mixture(p: Any, x: Any, m: float, gamma: float) -> Any:
    """The log posterior of a Gaussian mixture, with a Wishart prior on its precisions."""
    (n, d), k = x.shape, len(p["alpha"])
    Q = np.zeros((k, d, d))
    columns, rows = np.triu_indices(d, 1)
    Q[:, rows, columns] = p["l"]
    Q[:, range(d), range(d)] = np.exp(p["q"])
    whitened = np.einsum("kij,nkj->nki", Q, x[:, None] - p["mu"])
    scores = p["alpha"] + p["q"].sum(axis=1) - 0.5 * (whitened**2).sum(axis=2)
    likelihood = logsumexp(scores, axis=1).sum() - n * logsumexp(p["alpha"])
    freedom = d + m + 1
    volume = sum(math.lgamma((freedom - j) / 2) for j in range(d))
    volume += d * (d - 1) / 4 * math.log(math.pi)
    prior = k * (freedom * d * math.log(gamma / math.sqrt(2)) - volume)
    prior += m * p["q"].sum() - gamma**2 / 2 * (Q**2).sum()
    return likelihood + prior - n * d / 2 * math.log(2 * math.pi)


def clusters(centroids: Any, points: Any) -> Any:
    total = 0.0
    for point in points:
        nearest = np.argmin(((point - centroids) ** 2).sum(axis=1))
        total += ((point - centroids[nearest]) ** 2).sum()
    return total


def least_squares(x: Any, n: int) -> Any:
    """How far a polynomial is from the sign function, at `n` points."""
    total = 0.0
    for i in range(n):
        t = -1 + i * 2 / (n - 1)
        residual, power = np.sign(t), 1.0
        for coefficient in x:
            residual -= coefficient * power
            power *= t
        total += residual**2
    return total / 2


def soft_maximum(x: Any) -> Any:
    top = x.max()
    return top + np.log(np.exp(x - top).sum())


def memory(p: Any, state: Any, sequence: Any) -> Any:
    """The loss of an LSTM whose matrices are diagonal."""
    width = sequence.shape[1]
    layers, (scale_in, scale_out, shift) = p[0].reshape(-1, 2, 4, width), p[1]
    hidden, cell, total = state[0::2].copy(), state[1::2].copy(), 0.0
    for t in range(len(sequence) - 1):
        x = sequence[t] * scale_in
        for k, (w, b) in enumerate(layers):
            kept = sigmoid(x * w[0] + b[0]) * cell[k]
            cell[k] = kept + sigmoid(hidden[k] * w[1] + b[1]) * np.tanh(hidden[k] * w[3] + b[3])
            x = hidden[k] = sigmoid(x * w[2] + b[2]) * np.tanh(cell[k])
        y = x * scale_out + shift
        total += (sequence[t + 1] * (y - np.log(np.exp(y).sum() + 2))).sum()
    return -total / (width * (len(sequence) - 1))


def chain(x: Any, steps: int) -> Any:
    """Integrate a chain in which each entry feeds the next, to the time 2."""

    def slope(y: Any) -> Any:
        return np.concatenate([x[:1], x[1:] * y[:-1]])

    y, h = np.zeros(len(x)), 2 / steps
    for _ in range(steps):
        a = slope(y)
        b = slope(y + h / 2 * a)
        c = slope(y + h / 2 * b)
        y = y + h / 6 * (a + 2 * b + 2 * c + slope(y + h * c))
    return y
