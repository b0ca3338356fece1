"""Each program's arguments, at its usual size or at `scale` times that."""

import math
from typing import Any

import numpy as np


def program(folders: Any, name: str, scale: float = 1) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def times(n: int, dimensions: int = 1) -> int:
        return round(n * math.pow(scale, 1 / dimensions))

    def walk(*shape: int) -> Any:
        return rng.normal(size=shape).cumsum(axis=0)

    def bodies(n: int) -> Any:
        side = int(np.ceil(n ** (1 / 3)))
        lattice = 1.1 * np.indices((side,) * 3).reshape(3, -1).T[:n]
        return rng.permutation(lattice + rng.normal(0, 0.05, lattice.shape))

    def grouped(n: int) -> Any:
        columns = rng.integers(0, 3000, n), rng.normal(size=n), 1.0 * rng.integers(0, 2, n)
        return rng.normal(size=(3000, 2)), *columns

    def counted(n: int) -> Any:
        return rng.normal(0, 0.2, 9), rng.normal(size=(n, 8)), 1.0 * rng.poisson(3, n)

    makers: dict[str, Any] = {
        "oscillator": lambda: ([0.3, 1.0, 0.2, 0.5, 1.2],),
        "kalman": lambda: ([0.9, 0.3, 0.1, 1.0], walk(times(10_000))),
        "markov": lambda: (rng.normal(size=(9, 8)), rng.normal(size=times(10_000))),
        "heat": lambda: (rng.random((100, 100)),),
        "pairs": lambda: (bodies(times(1000, 2)),),
        "kepler": lambda: ([0.6, 1.3], rng.random(times(10_000))),
        "adaptive": lambda: ([1.5, 4.0], rng.uniform(0.1, 3, times(10_000))),
        "warping": lambda: (walk(times(500, 2)), walk(times(500, 2))),
        "groups": lambda: grouped(times(200_000)),
        "barrier": lambda: ([100.0, 0.03, 0.2],),
        "rosenbrock": lambda: (rng.normal(size=times(1_000_000)),),
        "counts": lambda: counted(times(10_000)),
        "tracking": lambda: (rng.normal(0, 0.3, 6), walk(times(1000), 2)),
        "process": lambda: ([0.1, -0.5, -2.0], rng.uniform(0, 9, 300), rng.normal(size=300)),
    }
    makers["solved"] = makers["process"]
    settings = {
        "oscillator": {"steps": times(200_000)},
        "heat": {"steps": times(200)},
        "barrier": {"paths": times(100_000)},
    }
    arguments = list(map(np.array, makers[name]()))
    return {"name": name, "arguments": arguments, "settings": settings.get(name, {})}
