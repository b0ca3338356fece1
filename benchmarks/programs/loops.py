"""Programs with loops and branches. Each takes parameters, then data."""

import math
import random
from typing import Any

import numpy as np


def oscillator(p: Any, steps: int = 200_000, dt: float = 0.001) -> Any:
    """A forced, damped Duffing oscillator, by semi-implicit Euler steps."""
    damping, stiffness, cubic, force, frequency = p
    x, v, energy = 1.0, 0.0, 0.0
    for step in range(steps):
        v += dt * (
            force * math.cos(frequency * step * dt) - damping * v - stiffness * x - cubic * x**3
        )
        x += dt * v
        energy += x * x
    return energy / steps


def kalman(p: Any, observations: Any) -> Any:
    """The negative log-likelihood of a series under a local linear trend."""
    F = np.array([[1.0, 1.0], [0.0, p[0]]])
    Q = np.array([[p[1] ** 2, 0.0], [0.0, p[2] ** 2]])
    mean, P, loss = np.zeros(2), np.eye(2), 0.0
    for y in observations:
        mean, P = F @ mean, F @ P @ F.T + Q
        error, variance = y - mean[0], P[0, 0] + p[3] ** 2
        gain = P[:, 0] / variance
        mean, P = mean + gain * error, P - np.outer(gain, P[0])
        loss += 0.5 * (math.log(variance) + error**2 / variance)
    return loss


def markov(logits: Any, observations: Any) -> Any:
    """The same under a hidden Markov model, whose last row holds the states' means."""
    T = np.exp(logits[:-1])
    T = T / T.sum(axis=1, keepdims=True)
    belief, loss = np.ones(len(T)) / len(T), 0.0
    for y in observations:
        belief = (belief @ T) * np.exp(-0.5 * (y - logits[-1]) ** 2)
        total = belief.sum()
        belief, loss = belief / total, loss - math.log(total)
    return loss


def heat(start: Any, steps: int = 200, rate: float = 0.2) -> Any:
    """Diffusion on a grid."""
    u, n = start, len(start)
    for _ in range(steps):
        new = np.zeros((n, n))
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new[i, j] = u[i, j] + rate * (around - 4 * u[i, j])
        u = new
    return np.sum(u**2)


def pairs(x: Any, cutoff: float = 2.5) -> Any:
    """Lennard-Jones energy with a cut-off."""
    energy = 0.0
    for i in range(len(x)):
        for j in range(i):
            r = math.sqrt(
                (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + (x[i, 2] - x[j, 2]) ** 2
            )
            if r < cutoff:
                energy += 4 * (r**-12 - r**-6)
    return energy


def kepler(p: Any, times: Any) -> Any:
    """Newton's method on Kepler's equation, at each time."""
    eccentricity, period = p
    total = 0.0
    for t in times:
        mean = anomaly = 2 * math.pi * t / period
        while abs(anomaly - eccentricity * math.sin(anomaly) - mean) > 1e-10:
            anomaly -= (anomaly - eccentricity * math.sin(anomaly) - mean) / (
                1 - eccentricity * math.cos(anomaly)
            )
        total += (1 - eccentricity * math.cos(anomaly)) ** 2
    return total


def adaptive(p: Any, starts: Any) -> Any:
    """Logistic growth from each start, by Heun's steps of a size that follows their error."""
    total = 0.0
    for y in starts:
        t, h = 0.0, 0.1
        while t < 2.0:
            h = min(h, 2.0 - t)
            first = p[0] * y * (1 - y / p[1])
            guess = y + h * first
            second = p[0] * guess * (1 - guess / p[1])
            if abs(h * (second - first) / 2) < 1e-2:
                t, y, h = t + h, y + h * (first + second) / 2, h * 1.3
            else:
                h /= 2
        total += y
    return total


def warping(a: Any, b: Any) -> Any:
    """The distance of two series under dynamic time warping."""
    n, m = len(a), len(b)
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            D[i, j] = (a[i - 1] - b[j - 1]) ** 2 + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[n, m]


def groups(p: Any, group: Any, x: Any, y: Any) -> Any:
    """Logistic regression with an intercept and a slope for each group."""
    loss = 0.0
    for g, feature, label in zip(group, x, y, strict=True):
        z = p[g, 0] + p[g, 1] * feature
        loss += math.log(1 + math.exp(z)) - label * z
    return loss


def barrier(p: Any, paths: int = 100_000, steps: int = 50) -> Any:
    """The price of an up-and-out call."""
    spot, rate, volatility = p
    dt, total = 1 / steps, 0.0
    for _ in range(paths):
        s, alive = spot, True
        for _ in range(steps):
            s *= math.exp(
                (rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * random.gauss(0, 1)
            )
            if s > 140:
                alive = False
                break
        if alive:
            total += max(s - 100, 0.0)
    return math.exp(-rate) * total / paths
