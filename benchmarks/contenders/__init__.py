"""One module for each library, with one function for each job that the library can do.

A job takes a problem's inputs as keywords, sets everything up, and returns a Trial.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Trial(NamedTuple):
    """`run` is timed. `read` is not: it puts a result into the layout that all contenders share."""

    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda result: result


def batches(X: Any, y: Any, size: int, shuffle: bool) -> Iterator[tuple[Any, Any]]:
    """Yield one epoch's batches, as views unless they are shuffled."""
    order = np.random.default_rng(0).permutation(len(X)) if shuffle else None
    for start in range(0, len(X), size):
        rows = slice(start, start + size) if order is None else order[start : start + size]
        yield X[rows], y[rows]


def flat(layers: Any) -> Any:
    """Return (weights, biases) pairs as one array: by layer, by neuron, weights and then bias."""
    return np.concatenate([np.column_stack(layer).ravel() for layer in layers])


def from_columns(table: Any) -> tuple[Any, Any]:
    """Split a table with a column for each point into values and gradients."""
    table = np.asarray(table)
    return table[0], table[1:].T
