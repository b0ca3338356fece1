"""Programs in NumPy and SciPy. Each takes parameters, then data."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln


def rosenbrock(x: Any) -> Any:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def counts(p: Any, X: Any, y: Any) -> Any:
    """The negative log-likelihood of a negative-binomial regression."""
    mean, r = np.exp(X @ p[:-1]), np.exp(p[-1])
    ways = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
    return -np.sum(ways + r * np.log(r / (r + mean)) + y * np.log(mean / (r + mean)))


def tracking(p: Any, observations: Any) -> Any:
    """The same for a Kalman filter that follows a point in a plane."""
    F, H = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    Q, R = np.diag(np.exp(p[:4])), np.diag(np.exp(p[4:]))
    x, P, loss = np.zeros(4), np.eye(4), 0.0
    for y in observations:
        x, P = F @ x, F @ P @ F.T + Q
        error, S = y - H @ x, H @ P @ H.T + R
        gain = np.linalg.solve(S, H @ P).T
        x, P = x + gain @ error, P - gain @ H @ P
        loss += 0.5 * (np.linalg.slogdet(S)[1] + error @ np.linalg.solve(S, error))
    return loss


def process(p: Any, x: Any, y: Any) -> Any:
    """The same for a Gaussian process with a squared-exponential kernel."""
    height, length, noise = np.exp(p)
    K = height * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * np.eye(len(x))
    L = np.linalg.cholesky(K)
    white = solve_triangular(L, y, lower=True)
    return 0.5 * white @ white + np.sum(np.log(np.diag(L)))


def solved(p: Any, x: Any, y: Any) -> Any:
    """That process again, as its textbook formula has it."""
    height, length, noise = np.exp(p)
    K = height * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise * np.eye(len(x))
    return 0.5 * (y @ np.linalg.solve(K, y) + np.linalg.slogdet(K)[1])
