"""Recover a predator-prey model from noisy counts, by differentiating through its simulation.

python demos/predator_prey.py [--out out/predator_prey.png]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize

from engine import hessian, jit, value_and_grad

Array = NDArray[np.float64]

NAMES = ["prey births", "predation", "predator deaths", "conversion", "prey at 0", "predators at 0"]
TRUTH = np.array([1.1, 0.4, 0.9, 0.25, 6.0, 1.5])
BOUNDS = np.array([(0.2, 2.0), (0.05, 1.0), (0.2, 2.0), (0.05, 1.0), (1.0, 10.0), (0.5, 5.0)])
DT, STEPS = 0.15, 100
EVERY = 4  # steps between two counts


def simulate(parameters: Any) -> list[tuple[Any, Any]]:
    """Return (prey, predators) at each step of the Lotka-Volterra equations, by Runge-Kutta."""
    births, predation, deaths, conversion, x, y = parameters

    def slope(x: Any, y: Any) -> tuple[Any, Any]:
        return births * x - predation * x * y, conversion * x * y - deaths * y

    path = [(x, y)]
    for _ in range(STEPS):
        x1, y1 = slope(x, y)
        x2, y2 = slope(x + DT / 2 * x1, y + DT / 2 * y1)
        x3, y3 = slope(x + DT / 2 * x2, y + DT / 2 * y2)
        x4, y4 = slope(x + DT * x3, y + DT * y3)
        x += DT / 6 * (x1 + 2 * x2 + 2 * x3 + x4)
        y += DT / 6 * (y1 + 2 * y2 + 2 * y3 + y4)
        path.append((x, y))
    return path


def misfit(parameters: Any, counts: Array) -> Any:
    """Return the sum of the squared differences between the simulation and the counts."""
    pairs = zip(simulate(parameters)[::EVERY], counts, strict=True)
    return sum((x - prey) ** 2 + (y - predators) ** 2 for (x, y), (prey, predators) in pairs)


def observe(parameters: Array, noise: float, rng: np.random.Generator) -> Array:
    return rng.normal(np.array(simulate(parameters)[::EVERY]), noise)


def fit(counts: Array, rng: np.random.Generator) -> Array:
    """Return the parameters that explain the counts best."""
    fast = jit(value_and_grad(misfit))
    # Cycles of the wrong length are local minima, so try many guesses and refine the best few.
    guesses = rng.uniform(BOUNDS[:, 0], BOUNDS[:, 1], size=(10_000, len(BOUNDS)))
    misfits, _ = fast.map(guesses, counts=counts)
    starts = guesses[np.argsort(misfits)[:8]]
    results = [minimize(fast, start, args=(counts,), jac=True, bounds=BOUNDS) for start in starts]
    return np.array(results[np.nanargmin([result.fun for result in results])].x)


def standard_errors(best: Array, counts: Array) -> Array:
    """The more sharply the misfit curves around its minimum, the better a parameter is known."""
    variance = misfit(best, counts) / (counts.size - best.size)
    covariance = 2 * variance * np.linalg.inv(hessian(misfit)(best, counts))
    return np.array(np.sqrt(np.diag(covariance)))


def plot(best: Array, counts: Array, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    times, fitted = DT * np.arange(STEPS + 1), np.array(simulate(best))
    for i, animal in enumerate(["prey", "predators"]):
        axes.plot(times[::EVERY], counts[:, i], f"oC{i}", label=f"{animal}, counted")
        axes.plot(times, fitted[:, i], f"C{i}", label=f"{animal}, fitted")
    axes.set(xlabel="time", ylabel="population", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fit a predator-prey model to noisy counts.")
    parser.add_argument("--out", type=Path, default=Path("out/predator_prey.png"), help="the plot")
    parser.add_argument("--seed", type=int, default=42)
    options = parser.parse_args(arguments)

    rng = np.random.default_rng(options.seed)
    counts = observe(TRUTH, noise=0.3, rng=rng)
    best = fit(counts, rng)
    errors = standard_errors(best, counts)

    print(f"{'':16} true   fitted")
    for name, true, fitted, error in zip(NAMES, TRUTH, best, errors, strict=True):
        print(f"{name:16} {true:.3f}  {fitted:.3f} ± {error:.3f}")
    plot(best, counts, options.out)
    print(f"The plot is in {options.out}")


if __name__ == "__main__":
    main()
