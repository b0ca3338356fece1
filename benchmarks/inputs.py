"""Each problem's data and starting weights, made once so that all contenders get the same."""

import random
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.programs.inputs import program  # noqa: F401

Inputs = dict[str, Any]


class NotGiven(Exception):
    """A problem needs a folder that the command line did not name."""


class Folders(NamedTuple):
    data: Path | None
    fashion: Path | None

    def find(self, option: str, name: str = "") -> Path:
        folder: Path | None = getattr(self, option)
        if folder is None:
            raise NotGiven(f"needs --{option}")
        return folder / name


def weights(widths: tuple[int, ...], dtype: str) -> list[tuple[Any, Any]]:
    """Return each layer's weights, as (outputs, inputs), and its biases."""
    rng = np.random.default_rng(0)
    return [
        (rng.normal(0, n**-0.5, (m, n)).astype(dtype), rng.normal(0, 0.01, m).astype(dtype))
        for n, m in pairwise(widths)
    ]


def network(folders: Folders, widths: tuple[int, ...]) -> Inputs:
    return {"layers": weights(widths, "float32")}


def digits(
    folders: Folders,
    hidden: tuple[int, ...] = (128,),
    batch: int = 64,
    pictures: str = "mnist",
    rows: int = 60_000,
    dtype: str = "float32",
    adam: bool = False,
    shuffle: bool = False,
) -> Inputs:
    """One epoch of whole batches. `pictures` is "mnist", "fashion" or "standardised"."""
    import nn

    folder = folders.find("fashion") if pictures == "fashion" else folders.find("data", "mnist")
    (X, y), _ = nn.load_mnist(folder)
    assert y is not None
    rows -= rows % batch
    X, y = X[:rows].astype(dtype), y[:rows].astype(np.int64)
    if pictures == "standardised":
        X = (X - X.mean()) / X.std()
    # Steps so gentle that rounding errors do not grow, or no two contenders would agree.
    lr = 0.001 if adam else min(0.02, 0.001 * batch)
    layers = weights((X.shape[1], *hidden, 10), dtype)
    return dict(layers=layers, X=X, y=y, batch=batch, lr=lr, adam=adam, shuffle=shuffle)


def unlabelled(folders: Folders, rows: int) -> Inputs:
    problem = digits(folders, batch=1, rows=rows)
    return {"layers": problem["layers"], "X": problem["X"]}


def quadrants(folders: Folders) -> Inputs:
    """100 points in the plane, labelled by the sign of x times y."""
    X = np.random.default_rng(0).normal(size=(100, 2))
    return {"layers": weights((2, 16, 16, 1), "float64"), "X": X, "y": np.sign(X.prod(axis=1))}


def points(folders: Folders, model: str, size: int, rows: int | None = None) -> Inputs:
    """One point for a scalar model, or `rows` of them. `size` counts steps, atoms or inputs."""
    settings = {}
    if model == "lennard_jones":
        centre = 1.2 * np.array(list(product(range(4), repeat=3))[:size]).ravel()
    elif model == "rosenbrock":
        centre = np.linspace(-1, 2, size)
    else:
        centre, settings = np.array([1.1, 0.4, 0.9, 0.25, 6.0, 1.5]), {"steps": size}
    X = np.random.default_rng(0).normal(centre, 0.03, (rows or 1, len(centre)))
    return {"model": model, "settings": settings, "x": X if rows else X[0]}


def formula(folders: Folders, model: str, n: int, summed: bool, rows: int | None = None) -> Inputs:
    """The same for one of `formulas`, or for the sum of the squares of its `n` results."""
    X = np.random.default_rng(0).normal(1, 0.03, (rows or 1, 6))
    return {"model": model, "settings": {"n": n, "summed": summed}, "x": X if rows else X[0]}


def names(folders: Folders) -> Inputs:
    """The transformer demo's first 1,000 names and its starting weights."""
    from demos import names as demo
    from engine import floats

    rng = random.Random(42)
    alphabet, examples = demo.prepare(demo.read_words(folders.find("data", "names.txt")), rng)
    model = demo.Transformer(len(alphabet) + 1, rng)
    tables = ["letters", "positions", "output", "query", "key", "value", "merge", "up", "down"]
    start = {name: floats(getattr(model, name)) for name in tables}
    return {"weights": start, "examples": examples[:1000]}


def course(folders: Folders, **settings: Any) -> Inputs:
    """Some training steps of a network from a first course."""
    from benchmarks.course.inputs import make

    return make(folders.find("data"), **settings)
