"""The scalar programs, written once for every library that overloads Python's operators."""

from collections.abc import Callable
from functools import partial
from itertools import combinations, pairwise
from typing import Any

from benchmarks import formulas

DT = 0.1


def find(model: str, settings: Any, maths: Any) -> Callable[[Any], Any]:
    """Return a model as a function of its inputs alone. `maths` holds a library's functions."""
    if model not in formulas.ALL:
        return partial(globals()[model], **settings)
    results = partial(formulas.ALL[model], m=maths, n=settings["n"])
    return (lambda p: sum(y * y for y in results(p))) if settings["summed"] else results


def rosenbrock(x: Any) -> Any:
    """Seven operations for each input after the first."""
    return sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in pairwise(x))


def runge_kutta(rates: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """One step of the Lotka-Volterra equations."""
    a, b, c, d = rates

    def slope(x: Any, y: Any) -> tuple[Any, Any]:
        return a * x - b * x * y, d * x * y - c * y

    k1 = slope(x, y)
    k2 = slope(x + DT / 2 * k1[0], y + DT / 2 * k1[1])
    k3 = slope(x + DT / 2 * k2[0], y + DT / 2 * k2[1])
    k4 = slope(x + DT * k3[0], y + DT * k3[1])
    dx, dy = (p + 2 * q + 2 * r + s for p, q, r, s in zip(k1, k2, k3, k4, strict=True))
    return x + DT / 6 * dx, y + DT / 6 * dy


def trajectory(p: Any, steps: int = 100) -> list[Any]:
    """Both populations after each step, from four rates and the two populations at the start."""
    *rates, x, y = p
    path = []
    for _ in range(steps):
        x, y = runge_kutta(rates, x, y)
        path += [x, y]
    return path


def lotka_volterra(p: Any, steps: int = 100) -> Any:
    """The squared distance of the whole trajectory from 1."""
    return sum((population - 1) ** 2 for population in trajectory(p, steps))


def pair_energy(squared_distance: Any) -> Any:
    inverse = 1 / squared_distance
    sixth = inverse * inverse * inverse
    return 4 * (sixth * sixth - sixth)


def lennard_jones(x: Any) -> Any:
    """The energy of atoms, from three coordinates for each."""
    atoms = [x[i : i + 3] for i in range(0, len(x), 3)]
    return sum(
        pair_energy((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)
        for a, b in combinations(atoms, 2)
    )
