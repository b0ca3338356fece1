"""The evals in which a descent runs over a function that itself takes derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine import grad, jvp

Function = Callable[[Any], Any]
Mode = Callable[[Function], Function]


def forward(f: Function) -> Function:
    return lambda x: np.array([jvp(f, x, unit)[1] for unit in np.eye(len(x))])


MODES: dict[str, Mode] = {"f": forward, "r": grad}


def argmin(f: Function, x: Any, mode: Mode) -> Any:
    """Descend, with a rate that halves at each failure and doubles after ten successes."""
    height, slope, rate, successes = f(x), mode(f)(x), 1e-5, 0
    while np.linalg.norm(slope) > 1e-5:
        if successes == 10:
            rate, successes = 2 * rate, 0
        trial = x - rate * slope
        if np.linalg.norm(trial - x) <= 1e-5:
            break
        if (new := f(trial)) < height:
            x, height, slope, successes = trial, new, mode(f)(trial), successes + 1
        else:
            rate, successes = rate / 2, 0
    return x


def particle(w: Any, outer: Mode, inner: Mode) -> Any:
    """Place a charge so that a passing particle crosses the axis at the origin."""

    def miss(w: Any) -> Any:
        charges = np.array([[10, 10 - w[0]], [10, 0]])
        field = inner(lambda x: sum(1 / np.linalg.norm(x - charge) for charge in charges))
        x, v = np.array([0.0, 8.0]), np.array([0.75, 0.0])
        while x[1] + 0.1 * v[1] > 0:
            x, v = x + 0.1 * v, v - 0.1 * field(x)
        return (x[0] - x[1] / v[1] * v[0]) ** 2

    return argmin(miss, np.array([w]), outer)[0]


def saddle(start: Any, outer: Mode, inner: Mode) -> Any:
    def payoff(x: Any, y: Any) -> Any:
        return x @ x - y @ y

    def reply(x: Any, mode: Mode) -> Any:
        return argmin(lambda y: -payoff(x, y), start, mode)

    x = argmin(lambda x: payoff(x, reply(x, inner)), start, outer)
    return np.concatenate([x, reply(x, outer)])
