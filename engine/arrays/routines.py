"""Runs a function of plain arrays, such as LAPACK's, as one step with a rule of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.arrays.array import as_array, elements, floats
from engine.joint import Joint, joined
from engine.tracing import recorder

Rule = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Sequence[Any]]


def routine(
    name: str,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Any],
    outputs: Sequence[tuple[tuple[int, ...], Any]],
    rule: Rule | None = None,
) -> list[Any]:
    """Return `function(*inputs)`: arrays with the shapes and dtypes in `outputs`.

    `rule(seeds, outputs, inputs)` is array code that returns each input's gradient.
    """
    if tracer := recorder():
        return tracer.routine(function, inputs, outputs, rule)
    varying = [x.dtype == object for x in inputs]
    data = [np.asarray(floats(x)) if x.dtype == object else x.copy() for x in inputs]
    results = [np.asarray(x) for x in function(*data)]
    if rule is None or not any(varying):
        return results
    parents = [node for x in inputs if x.dtype == object for node in elements(x)]
    op = _Routine(name, rule, data, varying, results)
    return _cut(joined(op, parents, np.concatenate(results, axis=None)), results)


def _cut(flat: Any, likes: Sequence[NDArray[Any]]) -> list[Any]:
    """Return arrays with the shapes of `likes`. They are Arrays if there is a Value in `flat`."""
    whole = np.asarray(flat)
    whole = as_array(whole) if whole.dtype == object else whole
    ends = np.cumsum([x.size for x in likes]).tolist()
    return [whole[end - x.size : end].reshape(x.shape) for x, end in zip(likes, ends, strict=True)]


class _Routine(Joint):
    def __init__(
        self, name: str, rule: Rule, inputs: list[Any], varying: list[bool], outputs: list[Any]
    ) -> None:
        super().__init__(name)
        self.array_rule, self.inputs, self.varying, self.outputs = rule, inputs, varying, outputs

    def _shares(self, seeds: Any, outputs: list[Any], inputs: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            shares = self.array_rule(_cut(seeds, self.outputs), outputs, inputs)
        wanted = [share for share, varies in zip(shares, self.varying, strict=True) if varies]
        return [x for share in wanted for x in np.asarray(share).ravel().tolist()]

    def pull(self, seeds: NDArray[np.float64], deliver: bool) -> list[Any]:
        return self._shares(seeds, self.outputs, self.inputs)

    def pull_values(
        self, seeds: Sequence[Any], outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> list[Any]:
        pairs = list(zip(self.inputs, self.varying, strict=True))
        given = iter(_cut(inputs, [x for x, varies in pairs if varies]))
        arrays = [next(given) if varies else x for x, varies in pairs]
        seeds = [0.0 if seed is None else seed for seed in seeds]
        return self._shares(seeds, _cut(outputs, self.outputs), arrays)
