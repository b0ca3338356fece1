"""Formulas, made by running an op and its rule on names instead of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from engine import ops
from engine.arithmetic import Arithmetic
from engine.op import Op
from engine.visual.text import figure

LONGEST = 48
MOST_INPUTS = 4096
_LOGIC, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(7)
_BINDING = {
    **dict.fromkeys((ops.AND, ops.OR), _LOGIC),
    **dict.fromkeys((ops.LESS, ops.AT_MOST, ops.EQUAL, ops.UNEQUAL), _COMPARISON),
    **dict.fromkeys((ops.ADD, ops.SUB), _SUM),
    **dict.fromkeys((ops.MUL, ops.DIV), _PRODUCT),
    **dict.fromkeys((ops.POW, ops.POWER), _POWER),
}


class Term(Arithmetic):
    """A piece of a formula, the number that it stands for, and how tightly it binds."""

    __slots__ = ("binding", "number", "text")

    def __init__(self, text: str, number: float, binding: int = _ATOM) -> None:
        self.text, self.number, self.binding = text, number, binding

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        """Write `op` of `inputs`, leaving out factors and exponents of one."""
        if op in (ops.MUL, ops.DIV, ops.POWER) and _is_one(inputs[1]):
            return inputs[0]
        if op is ops.MUL and _is_one(inputs[0]):
            return inputs[1]
        terms = [_term(x) for x in inputs]
        text, binding = _written(op, terms)
        if op is ops.WHERE and len(text) > LONGEST * 2 // 3:
            return inputs[1 if terms[0].number else 2]
        return Term(text[: LONGEST + 1], op.forward(*(term.number for term in terms)), binding)

    def within(self, binding: int) -> str:
        """The text, in brackets if it would fall apart at `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"

    def __bool__(self) -> bool:
        raise TypeError("a rule that branches has no single formula")


def _is_one(x: Any) -> bool:
    return not isinstance(x, Term) and x == 1


def _term(x: Any) -> Term:
    return x if isinstance(x, Term) else Term(figure(x), float(x), _SIGN if x < 0 else _ATOM)


def _written(op: Op, terms: Sequence[Term]) -> tuple[str, int]:
    if op is ops.NEG:
        return f"−{terms[0].within(_POWER)}", _SIGN
    if op is ops.MUL and terms[0] is terms[1]:
        return f"{terms[0].within(_ATOM)}²", _POWER
    if op not in _BINDING:
        return f"{op.name}({', '.join(term.text for term in terms)})", _ATOM
    (left, right), binding = terms, _BINDING[op]
    if binding == _POWER:
        exponent = {"2": "²", "3": "³"}.get(right.text, f"^{right.within(_ATOM)}")
        return left.within(_ATOM) + exponent, _POWER
    return f"{left.within(binding)} {op.symbol} {right.within(binding + 1)}", binding


def expression(op: Op, inputs: Sequence[Term | float]) -> str:
    """Write what a node computes, such as `x × 6`."""
    terms = [_term(x) for x in inputs]
    if op in (ops.MUL, ops.DOT):  # written out, as x² would hide one of two edges
        pairs = zip(terms, terms[len(terms) // 2 :], strict=False)
        return " + ".join(f"{left.text} × {right.text}" for left, right in pairs)
    return _written(op, terms)[0]


def slopes(op: Op, out: Term, inputs: Sequence[Term | float]) -> list[str | None]:
    """Write the local derivative for each input, or None where it has no short formula."""
    try:
        texts = [x if x is None else _term(x).text for x in op.rule(1.0, out, *inputs)]
    except Exception:  # a user's rule may do anything to a float that a name cannot do
        return [None] * len(inputs)
    return [text if text and len(text) <= LONGEST else None for text in texts]
