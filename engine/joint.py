"""A node with many inputs and many outputs, such as a compiled call or a matrix's factors.

A Hub stands between the inputs and the outputs. Its gradient is a list of (output, gradient).
Each output sends it a list of one, and `+=` joins them. A Hub with one output is that output.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.backward import NO_GRADIENT, Shares
from engine.collector import making
from engine.op import Op, Operand
from engine.value import Value, births, result


class Joint(Op):
    """The op of one call. A subclass says how gradients go back through it."""

    results: Sequence[float]
    gradients: Any = None  # of the outputs, from the last `backward()`

    __setattr__, __delattr__ = object.__setattr__, object.__delattr__  # other ops are frozen

    def __init__(self, name: str) -> None:
        self.name = self.symbol = name  # type: ignore[misc]

    def pull(self, seeds: NDArray[np.float64], deliver: bool) -> Sequence[float | None]:
        """Return each parent's gradient, given each output's, which is -0.0 where it has none.

        Those of the hidden leaves follow. If `deliver`, add them to the leaves instead.
        """
        raise NotImplementedError

    def pull_values(
        self, seeds: Sequence[Any], outputs: Sequence[Any], inputs: Sequence[Any]
    ) -> Sequence[Any]:
        """Do the same on Values, and None for no seed, so that it can be differentiated again."""
        raise TypeError(f"{self} has only a first derivative")

    def hidden(self) -> tuple[Value, ...]:
        """Return the leaves that it also read, which `backward()` need not visit one by one."""
        return ()

    def stores(self) -> Iterable[Any]:
        """Return the Stores in which those live."""
        return ()

    def pull_stores(self, g: Any) -> tuple[Sequence[float | None], Iterable[tuple[Any, Any]]]:
        """Return the parents' shares, and the hidden leaves' in arrays laid out as their Stores."""
        return self.pull(self._seeds(g), deliver=False), ()

    def hidden_numbers(self) -> Sequence[float]:
        """Return their numbers as the call saw them."""
        return [leaf._data for leaf in self.hidden()]

    def gate(self, *inputs: Any) -> list[bool]:
        return [True] * len(inputs)

    def rule(self, g: Any, out: Any, *inputs: Any) -> Sequence[Any]:
        parts = g if isinstance(g, list) else [(0, g)]
        if not isinstance(out, Operand) and not any(isinstance(x, Operand) for _, x in parts):
            return self.pull(self._seeds(g), deliver=False)
        seeds: list[Any] = [None] * len(self.results)
        for k, x in parts:
            seeds[k] = x if seeds[k] is None else seeds[k] + x
        return self.pull_values(seeds, self._outputs(out), inputs)

    def send(self, node: Any, g: Any) -> Shares:
        seeds = self._seeds(g)
        self.gradients = (seeds + 0.0).data  # which hands out Python's floats
        return node._parents, self.pull(seeds, deliver=True)[: len(node._parents)]

    def _seeds(self, g: Any) -> NDArray[np.float64]:
        if not isinstance(g, list):
            return np.array([g + 0.0])
        seeds = np.full(len(self.results), -0.0)
        positions, gradients = zip(*g, strict=True)
        np.add.at(seeds, list(positions), np.add(gradients, 0.0))
        return seeds

    def _outputs(self, hub: Any) -> Sequence[Any]:
        if not isinstance(hub, Value):
            return self.results
        if len(self.results) == 1:
            return [hub]
        return Output.all_of(hub, self.results)


def _cut_off(g: Any, out: Any) -> Any:
    raise TypeError(
        "no gradient goes back through a copy of a compiled or matrix function's result. "
        "Call the function again, or use the copy's .detach()"
    )


OUTPUT = Op("output", "output", lambda k: k, lambda g, out, k: ([(int(k), g)],))
COPIED = Op("copied", "copied", float, _cut_off)


class _Part(Value):
    """A node whose `.grad` is kept by a Joint, which alone knows how its outputs use each other."""

    __slots__ = ()

    @property
    def _joint(self) -> Any:
        return self.op

    @property
    def _grad(self) -> float:
        gradients = self._joint.gradients
        return NO_GRADIENT if gradients is None else gradients[self._index]

    @_grad.setter
    def _grad(self, g: float) -> None:
        joint = self._joint
        if joint.gradients is None:
            joint.gradients = [NO_GRADIENT] * len(joint.results)
        joint.gradients[self._index] = g

    def __reduce__(self) -> tuple[Any, ...]:
        return result, (COPIED, (), (self._data,)), (None, {"_label": self.label})


class Hub(_Part):
    """The node of the call. Beside several outputs it has no number of its own, and shows 0."""

    __slots__ = ("_seen",)
    op: Joint

    def __init__(self, op: Joint, parents: tuple[Value, ...]) -> None:
        self._data = op.results[0] if len(op.results) == 1 else 0.0
        self._index = 0
        self.op = op
        self._parents = parents
        self._seen = [parent._data for parent in parents] if parents else []
        self._born = next(births)

    @property
    def parents(self) -> tuple[Value, ...]:
        """The Values that were passed, then the hidden ones."""
        return self._parents + self.op.hidden()

    @property
    def _saved(self) -> tuple[float, ...]:  # type: ignore[override]
        return (self._data, *self._seen, *self.op.hidden_numbers())


class Output(_Part):
    """One of several results. In place of its parent's number it saves its own position."""

    __slots__ = ()
    op = OUTPUT

    @staticmethod
    def all_of(hub: Value, numbers: Sequence[float]) -> list[Output]:
        """Make one for each number. A layer's activations are thousands, so each holds little."""
        with making(len(numbers)):
            made = list(map(object.__new__, repeat(Output, len(numbers))))
            parents, born = (hub,), next(births)
            for k, node in enumerate(made):
                node._data, node._index = numbers[k], k
                node._parents, node._born = parents, born
        return made

    @property
    def _saved(self) -> tuple[float, ...]:  # type: ignore[override]
        return self._joint.results[self._index], self._index

    @property
    def _joint(self) -> Any:
        return self._parents[0].op


def joined(op: Joint, parents: Iterable[Value], numbers: Any) -> list[Value]:
    """Return a Value for each of `numbers`, which `op` computed from `parents`."""
    op.results = numbers.ravel().tolist() if isinstance(numbers, np.ndarray) else list(numbers)
    return list(op._outputs(Hub(op, tuple(parents))))
