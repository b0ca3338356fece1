"""The Values that a compiled call returns, through which `backward()` runs compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from engine.backward import NO_GRADIENT
from engine.compiler.passes.program import Given
from engine.op import Op
from engine.value import Value, births, result

_ONLY_ONCE = (
    "a result that jit computed outside a nested derivative cannot be differentiated twice. "
    "Call the compiled function inside the function that is being differentiated."
)


class Seeds(float):
    """The gradients of several outputs, on their way to the one node that made them all."""

    parts: list[tuple[int, float]]

    @staticmethod
    def of(total: float, parts: list[tuple[int, float]]) -> Seeds:
        """Make the seeds for some (output, gradient) pairs."""
        seeds = Seeds(total)
        seeds.parts = parts
        return seeds

    def __add__(self, other: float) -> Seeds:
        self.parts += getattr(other, "parts", ())
        return Seeds.of(float(self) + float(other), self.parts)

    __radd__ = __add__


def _output_rule(g: Any, out: Any, index: Any) -> tuple[Seeds]:
    if isinstance(out, Value):
        raise TypeError(_ONLY_ONCE)
    return (Seeds.of(g, [(int(index), g)]),)


# The parent is the whole call, which has no one number. An output saves its own index instead.
OUTPUT = Op("output", "output", lambda index: index, _output_rule)


class Pullback(Op):
    """The op of one compiled call. It keeps the call's workspace until the graph is dropped."""

    plan: Any
    workspace: Any
    passed: list[tuple[Given | None, Sequence[Value]]]
    count = 1  # of outputs that are Values
    gate = None

    def __init__(self, plan: Any, workspace: Any, passed: Any) -> None:
        self.__dict__.update(plan=plan, workspace=workspace, passed=passed)

    def __del__(self) -> None:
        self.plan.release(self.workspace)

    @property
    def name(self) -> str:
        """What pictures call it."""
        return f"jit({self.plan.name})"

    symbol = name

    def sweep(self, seeds: Any, mask: Any, deliver: bool, wanted: list[Given]) -> list[Any]:
        """Run the backward pass, and return the gradients of `wanted`.

        If `deliver`, also add to the gradients of the captured parameters.
        """
        raise NotImplementedError

    def pull(self, g: float, deliver: bool) -> list[float]:
        """Return the gradient for each passed Value and, unless delivered, each parameter."""
        seeds: Any = g
        mask: Any = 1.0
        if isinstance(g, Seeds):
            index, parts = zip(*g.parts, strict=True)
            seeds = np.bincount(index, parts, self.count)
            mask = np.bincount(index, minlength=self.count).astype(float)
        parameters = [] if deliver else self.plan.passes.parameters
        wanted = [given for given, _ in self.passed if given] + parameters
        gradients = self.sweep(seeds, mask, deliver, wanted)
        if not wanted:
            return []
        return self._by_parent(gradients, parameters)

    def inputs(self) -> list[float]:
        """Return each parent's number as the call saw it."""
        plan = self.plan
        givens = [given for given, _ in self.passed if given] + plan.passes.parameters
        arrays = [self.workspace.numbers[plan.span(given)] for given in givens]
        return self._by_parent(arrays, plan.passes.parameters)

    def _by_parent(self, arrays: list[Any], parameters: list[Given]) -> list[float]:
        """List the arrays of the passed Values, then those of `parameters` without the padding."""
        captured = np.zeros(len(self.plan.parameters) if parameters else 0)
        for given in reversed(parameters):
            captured[given.contents] = arrays.pop()[given.places]
        return np.concatenate([*arrays, captured]).tolist()  # type: ignore[no-any-return]

    def rule(self, g: Any, out: Any, *inputs: Any) -> list[float]:
        """Return the gradient for each parent."""
        if isinstance(out, Value):
            raise TypeError(_ONLY_ONCE)
        return self.pull(g, deliver=False) or [0.0] * len(inputs)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("the graph of a compiled call cannot be copied: use its .data or .detach()")


def _send_back(node: Any) -> None:
    for parent, share in zip(node._parents, node.op.pull(node._grad, deliver=True), strict=True):
        parent._grad += share


class Compiled(Value):
    """The node of a compiled call. Its parameters are parents that `backward` need not visit."""

    __slots__ = ()
    op: Any
    _backward = staticmethod(_send_back)

    def __init__(self, pullback: Pullback, data: float) -> None:
        self._data = data
        self._grad = NO_GRADIENT
        self.op = pullback
        passed = pullback.passed
        self._parents = tuple([x for _, chunk in passed for x in chunk]) if passed else ()
        self._born = next(births)

    @property
    def parents(self) -> tuple[Value, ...]:
        """The Values that were passed, then those that the function captured."""
        return self._parents + self.op.plan.parameters  # type: ignore[no-any-return]

    @property
    def _saved(self) -> tuple[float, ...]:  # type: ignore[override]
        return (self._data, *self.op.inputs())


def with_values(pullback: Pullback, numbers: NDArray[Any], is_value: NDArray[Any]) -> NDArray[Any]:
    """Return `numbers` as objects, with the results of a compiled call where `is_value`."""
    chosen = numbers[..., is_value]
    data = chosen.ravel().tolist()
    pullback.count = len(data)
    if len(data) == 1:
        nodes: list[Value] = [Compiled(pullback, data[0])]
    else:
        call = Compiled(pullback, 0.0)
        nodes = [result(OUTPUT, (call,), (x, k)) for k, x in enumerate(data)]
    entries = numbers.astype(object)
    entries[..., is_value] = np.fromiter(nodes, object, len(nodes)).reshape(chosen.shape)
    return entries
