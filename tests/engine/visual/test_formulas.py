import math
import random
import re
from inspect import signature

import pytest

import engine
from engine import Value, ops, walk, where
from engine.op import BUILT_IN
from engine.special import polygamma
from engine.visual.graph import Graph

# Each label is true of its node, given these.
KNOWN = {"p": 0.9, "q": 0.3, "r": 0.5}
LABELS = [
    "p",
    "q",
    "r",
    "p - q",
    "p*q",
    "p/r",
    "-q",
    "q + r",
    "r²",
    "p − q × r",
    "exp(q) - 1",
]
SPELLING = {"−": "-", "×": "*", "÷": "/", "²": "**2", "³": "**3", "^": "**", "≤": "<=", "≠": "!="}


def evaluated(text, **names):
    for sign, python in (SPELLING | {" = ": " == "}).items():
        text = text.replace(sign, python)
    return eval(text, BUILT_IN | {"polygamma2": polygamma(2)} | KNOWN | names)


def leaf(rng):
    label = rng.choice(LABELS)
    return Value(evaluated(label), label) if rng.random() < 0.8 else rng.choice([-0.5, 2, 0.25])


def arity(op):
    if op in (ops.DOT, ops.LOGSUMEXP):
        return 4
    flat = op.rule is ops.no_gradient or op is ops.TAKE
    return 0 if flat else len(signature(op.rule).parameters) - 2


@pytest.mark.parametrize("op", [op for op in BUILT_IN.values() if arity(op) > 0], ids=str)
def test_a_shown_formula_evaluates_to_the_shown_number(op):
    rng, checked = random.Random(0), 0
    for _ in range(40):
        inputs = [leaf(rng) for _ in range(arity(op))]
        if op is ops.POWER:
            inputs[1] = rng.choice([2.0, 3.0, -1.5])
        y = op(*inputs)
        if not isinstance(y, Value) or not math.isfinite(y.data):
            continue
        graph = Graph(y, "draw")
        assert evaluated(graph.expression(y)) == pytest.approx(y.data, abs=1e-12)
        assert evaluated(graph.expression(y, numbers=True)) == pytest.approx(y.data, 0.01, 1e-3)
        for step in walk(y):
            if "∂" not in step.formula and math.isfinite(step.local):
                assert evaluated(step.formula, out=y.data) == pytest.approx(step.local, 1e-3, 1e-12)
        checked += 1
    assert checked


def test_a_label_that_is_an_expression_gets_brackets():
    assert re.search(r"\(pred - y\)² .* 2 × \(pred - y\)", str(walk(Value(3.0, "pred - y") ** 2)))


def test_a_choice_reads_as_one():
    x, y = Value(-1.0, "x"), Value(2.0, "y")
    assert "where(False, x, y)" in str(walk(where(x > 0, x, y)))
    assert [step.formula for step in walk(engine.maximum(x, y))] == ["0", "1"]
