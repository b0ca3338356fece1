"""micrograd's habits: `_prev`, `_op`, `_backward()`, and an op made of a Value and a closure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from engine import ops, tracing
from engine.op import Op, Operand

_SPELLED = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/", ops.RELU: "ReLU"}
_ADVICE = "Write it as primitive(name, forward, rule), which serves everywhere."


class ByHand(Op):
    """The op of one node, whose closure adds to its parents' `.grad`."""

    node: Any
    closure: Callable[[], Any] | None

    def __init__(self, name: str, node: Any, closure: Callable[[], Any] | None = None) -> None:
        vars(self).update(name=name, symbol=name, node=node, closure=closure)

    def rule(self, g: Any, out: Any, *inputs: Any) -> list[Any]:
        """Run the closure on blank gradients, and take what it adds to them."""
        if isinstance(out, Operand):
            raise TypeError(f"{self}, made with _backward, has only a first derivative. {_ADVICE}")
        if isinstance(g, Operand):
            return [None if x is None else g * x for x in self.rule(1.0, out, *inputs)]
        if self.closure is None:
            raise TypeError(f"the Value made for {self} was never given its _backward. {_ADVICE}")
        node = self.node
        before = {x: (x._data, x._grad) for x in (node, *node._parents)}
        try:
            for x, data in zip((node, *node._parents), (out, *inputs), strict=True):
                x._data, x._grad = data, 0.0
            node._grad = g
            self.closure()
            added = {x: x._grad for x in node._parents}
            return [added.pop(x, None) for x in node._parents]
        finally:
            for x, (data, grad) in before.items():
                x._data, x._grad = data, grad


def _refuse_to_freeze(weights: Any, on: bool) -> None:
    if not on:
        raise TypeError("every Value has a gradient. To freeze it, leave it out of the optimizer.")


requires_grad = property(lambda weights: True, _refuse_to_freeze)


class Habits:
    """What notebooks that were written for micrograd expect of a Value."""

    __slots__ = ()
    op: Op | None
    requires_grad = requires_grad

    def _made_by_hand(
        self: Any, data: Callable[[], float], parents: Iterable[Any], name: str, label: str
    ) -> None:
        """Finish `Value(data, parents, name)`."""
        parents = tuple(parents) if isinstance(parents, Iterable) else (parents,)
        if parents and tracing.is_tracing():
            raise tracing.refusal(f"makes an op from a Value and its _backward. {_ADVICE}")
        if not all(isinstance(x, Habits) for x in parents):
            raise TypeError(f"a label is a string, and parents are Values: got {parents!r:.80}")
        self._data, self._label = data(), label
        if parents:
            self.op, self._parents = ByHand(str(name) or "op", self), parents
            self._saved = (self._data, *(x._data for x in parents))

    @property
    def _prev(self: Any) -> set[Any]:
        return set(self.parents[:1] if self.op is ops.POWER else self.parents)

    @property
    def _op(self: Any) -> str:
        if self.op is ops.POWER:
            return f"**{self._saved[2]:g}"
        return "" if self.op is None else _SPELLED.get(self.op, self.op.name)

    @property
    def _backward(self: Any) -> Callable[[], None]:
        """Adds this node's `.grad`, times each local slope, to its parents' `.grad`."""
        op = self.op

        def step() -> None:
            for parent, share in zip(*op.send(self, self.grad), strict=True) if op else ():
                if share is not None:
                    parent._grad += share

        return step

    @_backward.setter
    def _backward(self: Any, closure: Callable[[], Any]) -> None:
        if self.op is None:
            raise TypeError("a leaf passes nothing back: write Value(data, parents, name) first")
        self.op = ByHand(self.op.name, self, closure)
