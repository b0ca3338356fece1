"""What `map` and `mean` mean: a call for each row, in plain Python that can itself be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.arrays.array import as_array
from engine.structures import opened
from engine.tracing import recorder


def _keeping_loops(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have a function's loops stay loops when it is traced, as those of a user's do."""

    def call(*args: Any) -> Any:
        tracer = recorder()
        return tracer.call(function, *args) if tracer else function(*args)

    return call


@_keeping_loops
def over_rows(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], mean: bool
) -> Any:
    """Call the function on each row, and stack or average each of its outputs."""
    results = [function(*row, **kwargs) for row in zip(*args, strict=True)]
    return _combine(results, _average if mean else _stack) if len(results) else np.empty(0)


@_keeping_loops
def _combine(results: Sequence[Any], merge: Callable[[Sequence[Any]], Any]) -> Any:
    first = results[0]
    if first is None or isinstance(first, (str, bytes)):
        return first
    parts = None if _is_rectangular(first) else opened(first)
    if parts is None:
        return merge(results)
    container, items = parts
    return container.fill([_combine(_column(results, k), merge) for k in range(len(items))])


@_keeping_loops
def _column(results: Sequence[Any], k: int) -> list[Any]:
    return [_items(result)[k] for result in results]


def _items(x: Any) -> Sequence[Any]:
    parts = opened(x)
    if parts is None:
        raise ValueError("map and mean need results of one structure")
    return parts[1]


def _is_rectangular(x: Any) -> bool:
    if not isinstance(x, list):
        return x is not None and not isinstance(x, (str, np.ndarray)) and opened(x) is None
    return all(_is_rectangular(item) and np.shape(item) == np.shape(x[0]) for item in x)


@_keeping_loops
def _stack(results: Sequence[Any]) -> Any:
    _require_one_shape(results, "map")
    return _with_values(np.array(results))


@_keeping_loops
def _average(results: Sequence[Any]) -> Any:
    _require_one_shape(results, "mean")
    if isinstance(results[0], list):
        return _average([np.array(result) for result in results]).tolist()
    return sum(result * 1.0 for result in results) / len(results)


@_keeping_loops
def _require_one_shape(results: Sequence[Any], name: str) -> None:
    shape = np.shape(results[0])
    for result in results:
        if np.shape(result) != shape:
            raise ValueError(
                f"{name} needs results of one shape, not {shape} and {np.shape(result)}"
            )


def _with_values(array: Any) -> Any:
    return as_array(array) if type(array) is np.ndarray and array.dtype == object else array
