"""Runs a function once on Values, and then takes any derivative of it from its graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from traceback import walk_tb
from typing import Any

import numpy as np

from engine import ops
from engine.arrays.array import as_array, elements, floats, holds_values, require_plain, values
from engine.arrays.seal import unsealed
from engine.derivatives.sweep import Paths
from engine.op import BUILT_IN
from engine.structures import mapped
from engine.tracing import library_call
from engine.value import Value, births

_UNSEEN = (
    r"dtype\('O'\)|object arrays|ObjectDType|type '?object\b(?! ')|: object\b|no callable"
    r"|(not supported for the input|available for this) type|'float' object|attribute 'dtype'"
)
_ADVICE = (
    "If this code was given Values: NumPy does not tell the engine of those in a list or in "
    "np.array([...]). Write engine.Array([...]) instead. Or wrap the function in jit, which sees "
    "them all, and also compiles SciPy's logsumexp, softmax and triangular solvers."
)
_nested: ContextVar[bool] = ContextVar("nested", default=False)


def is_nested() -> bool:
    """Say whether a derivative is being taken around this point."""
    return _nested.get()


def nested(function: Callable[..., Any], *args: Any) -> Any:
    """Call the function of a derivative. The mark is on a copy, so no interrupt can leave it on."""
    context = copy_context()
    context.run(_nested.set, True)
    return context.run(function, *args)


def _variables(x: Any) -> Any:
    """Make new nodes for an argument, so that no other use of the same Value is counted."""
    if not holds_values(x):
        require_plain(x)
        unsealed(leaves := values(x))  # it stands for an array that can be stored into
        return leaves
    array = as_array(x)
    return as_array(np.fromiter(map(ops.COPY, elements(array)), object)).reshape(array.shape)


def advised(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function, and add advice to an error that Values in NumPy may have caused."""
    try:
        return function(*args)
    except (TypeError, AttributeError, ValueError, RuntimeError) as error:
        if re.search(_UNSEEN, str(error)):
            *_, (frame, _) = walk_tb(error.__traceback__)
            error.add_note(_ADVICE + library_call(frame))
        raise


def linearize(
    run: Callable[..., tuple[Sequence[Any], Any]], inputs: Sequence[Any], own: bool
) -> tuple[list[Any], Any, Graph]:
    """See `tracing.Recorder.linearize`."""
    start = next(births) + 1 if own else 0
    arrays = [_variables(x) if own else as_array(x) for x in inputs]
    outputs, aux = advised(run, *[array.copy() for array in arrays])
    keep = any(map(holds_values, inputs)) if own else is_nested()
    graph = Graph(arrays, [as_array(y) for y in outputs], start, keep)
    results = [y.copy() if graph.keep else np.asarray(floats(y)) for y in graph.outputs]
    return results, aux if graph.keep else _released(aux, start), graph


def _released(aux: Any, start: int) -> Any:
    """Turn into numbers what is a Value only because a derivative was being taken."""

    def members(x: Any) -> list[Value]:
        return list(np.asarray(x).flat) if holds_values(x) else []

    nodes: list[Value] = []
    mapped(lambda x: nodes.extend(members(x)), aux)
    live = Paths(nodes, [], start).live
    return mapped(lambda x: floats(x) if members(x) and live.isdisjoint(members(x)) else x, aux)


def _flat(given: Sequence[Any], likes: Sequence[Any]) -> list[Any]:
    arrays = [np.asarray(x, object) if holds_values(x) else floats(x) for x in given]
    pairs = zip(arrays, likes, strict=True)
    return [x for array, like in pairs for x in np.broadcast_to(array, like.shape).ravel().tolist()]


def _cut(table: Any, likes: Sequence[Any]) -> list[Any]:
    """Split the last axis of an array into the shapes of `likes`."""
    ends = np.cumsum([x.size for x in likes], dtype=int).tolist()
    pairs = zip(likes, ends, strict=True)
    return [table[..., k - x.size : k].reshape(table.shape[:-1] + x.shape) for x, k in pairs]


class Graph:
    """The nodes from some inputs to some outputs. It is a `tracing.Linearized`."""

    def __init__(self, inputs: list[Any], outputs: list[Any], start: int, keep: bool) -> None:
        self.inputs, self.outputs, self.start = inputs, outputs, start
        self.leaves = [x for array in inputs for x in elements(array)]
        self.roots = [y for array in outputs for y in elements(array)]
        self.enlivened = keep and not start
        self.paths = self._paths(self.roots)
        self.keep = keep or bool(self.paths.live)  # whether results are Values

    def _paths(self, roots: Sequence[Value]) -> Paths:
        paths = Paths(roots, self.leaves, self.start)
        if self.enlivened:
            paths.enliven()
        return paths

    def _array(self, slopes: Sequence[Any], seeds: Sequence[Any] = ()) -> Any:
        objects = np.fromiter(slopes, object, len(slopes))
        return as_array(objects) if self.keep or holds_values(seeds) else floats(slopes)

    def pull(self, seeds: Sequence[Any]) -> list[Any]:
        slopes = self.paths.slopes(zip(self.roots, _flat(seeds, self.outputs), strict=True))
        return _cut(self._array(slopes, seeds), self.inputs)

    def _transposed(self) -> tuple[list[Any], Paths]:
        """A gradient is linear in its seeds, so its slopes by those are the forward derivative."""
        start = next(births)
        seeds = [Value(1.0) for _ in self.roots]
        slopes = self.paths.slopes(zip(self.roots, seeds, strict=True))
        return slopes, Paths(slopes, seeds, start)

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        slopes, paths = self._transposed()
        found = paths.slopes(zip(slopes, _flat(tangents, self.inputs), strict=True))
        return _cut(self._array(found, tangents), self.outputs)

    def jacobians(self) -> list[list[Any]]:
        shape = len(self.leaves), len(self.roots)
        if self._is_tall():
            slopes, paths = self._transposed()
            table = self._array([x for s in slopes for x in paths.slopes([(s, 1.0)])])
            table = table.reshape(shape)
        else:
            table = self._array(
                [x for y in self.roots for x in self._paths([y]).slopes([(y, 1.0)])]
            )
            table = table.reshape(shape[::-1]).T
        bands = [np.moveaxis(band, 0, -1) for band in _cut(table, self.outputs)]
        return [[block.copy() for block in _cut(band, self.inputs)] for band in bands]

    def _is_tall(self) -> bool:
        """Say whether a sweep for each input is less work than one for each output."""
        roots, nodes = self.roots, self.paths.nodes
        if not self.leaves or len(roots) <= 2 * (len(self.leaves) + 1):
            return False
        sample = roots[len(roots) // 8 :: len(roots) // 4]
        by_rows = sum(len(self._paths([y]).nodes) for y in sample) * len(roots) / len(sample)
        is_ours = {node.op for node in nodes} <= set(BUILT_IN.values())  # others may need floats
        return is_ours and by_rows >= (len(self.leaves) + 2) * len(nodes)
