"""Formulas, made by running an op and its rule on names instead of numbers."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from engine import ops
from engine.arithmetic import Arithmetic
from engine.op import Op
from engine.visual.text import figure

LONGEST = 48
LONGEST_CHOICE = 32
MOST_INPUTS = 4096
_LABEL, _LOGIC, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(8)
_BINDING = {
    **dict.fromkeys((ops.AND, ops.OR), _LOGIC),
    **dict.fromkeys((ops.LESS, ops.AT_MOST, ops.EQUAL, ops.UNEQUAL), _COMPARISON),
    **dict.fromkeys((ops.ADD, ops.SUB), _SUM),
    **dict.fromkeys((ops.MUL, ops.DIV), _PRODUCT),
    **dict.fromkeys((ops.POW, ops.POWER), _POWER),
}
_NAME = re.compile(r"[^\W\d]\w*(\.\w+|\[[\w, ]*\]|'|′)*")


def operand(name: str) -> str:
    """Put a label in brackets unless it reads as one name: `pred - y` squared is `(pred - y)²`."""
    return name if _NAME.fullmatch(name) and name[-1] not in "²³" else f"({name})"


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
        number = op.forward(*(term.number for term in terms))
        return type(self)(text[: LONGEST + 1], number, binding)

    def within(self, binding: int) -> str:
        """The text, in brackets if it would fall apart at `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"

    def __bool__(self) -> bool:
        raise TypeError("a rule that branches has no single formula")


class _Decided(Term):
    """A Term whose formulas keep, of each `where`, only the side that its numbers choose."""

    __slots__ = ()

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        if op is ops.WHERE:
            return inputs[1 if _term(inputs[0]).number else 2]
        return super().apply(op, inputs)


def named(name: str, number: float) -> Term:
    """Make the term for a node."""
    return Term(name, number, _ATOM if operand(name) == name else _LABEL)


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
        texts = [term.within(_LOGIC) if "," in term.text else term.text for term in terms]
        if op is ops.WHERE and texts[0] in ("0", "1"):  # an eager comparison gives a plain bool
            texts[0] = str(texts[0] == "1")
        return f"{op.name}({', '.join(texts)})", _ATOM
    (left, right), binding = terms, _BINDING[op]
    if binding == _POWER:
        exponent = {"2": "²", "3": "³"}.get(right.text, f"^{right.within(_ATOM)}")
        return left.within(_ATOM) + exponent, _POWER
    first = left.within(binding + 1 if binding < _SUM else binding)
    return f"{first} {op.symbol} {right.within(binding + 1)}", binding


def expression(op: Op, inputs: Sequence[Term | float]) -> str:
    """Write what a node computes, such as `x × 6`."""
    terms = [_term(x) for x in inputs]
    if op in (ops.MUL, ops.DOT):  # written out, as x² would hide one of two edges
        pairs = zip(terms, terms[len(terms) // 2 :], strict=False)
        return " + ".join(f"{a.within(_SIGN)} × {b.within(_SIGN)}" for a, b in pairs)
    return _written(op, terms)[0]


def slopes(op: Op, out: Term, inputs: Sequence[Term | float]) -> list[str | None]:
    """Write the local derivative for each input, or None where it has no short formula."""
    terms = [out, *inputs]
    try:
        texts = _slopes(op, terms)
        if any("where(" in text and len(text) > LONGEST_CHOICE for text in texts):
            twins = {x: _Decided(x.text, x.number, x.binding) for x in terms if type(x) is Term}
            texts = _slopes(op, [twins[x] if type(x) is Term else x for x in terms])
    except Exception:  # a user's rule may do anything to a float that a name cannot do
        return [None] * len(inputs)
    return [text if 0 < len(text) <= LONGEST else None for text in texts]


def _slopes(op: Op, terms: Sequence[Term | float]) -> list[str]:
    return ["" if x is None else _term(x).text for x in op.rule(1.0, *terms)]
