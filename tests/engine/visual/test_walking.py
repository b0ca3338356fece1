import html
import io
import math
import random
import sys

import numpy as np
import pytest

import engine
from engine import Value, primitive, values, where
from engine.visual import draw, first_nonfinite, walk, walking


def test_a_node_used_twice_waits_for_all_its_contributions(used_twice):
    x, h, y = used_twice
    steps = walk(y, constants=False)
    assert [(s.upstream, s.local, s.contribution, s.total, s.waiting) for s in steps[1:]] == [
        (1, 1, 1, 1, 2),
        (1, 3, 3, 4, 1),
        (1, 3, 3, 7, 0),
        (7, 3, 21, 21, 0),
    ]
    assert steps[-1].node is h
    assert steps[-1].parent is x
    assert len(walk(y)) == len(steps) + 1


def test_it_prints_as_a_table():
    x = Value(3.0, "x")
    assert str(walk(x * x)).splitlines() == [
        "step  node         parent  rule  upstream  × local  = contribution  total",
        "   1  out = x × x  x       x            1        3               3      3"
        "  waits for 1 more",
        "   2  out = x × x  x       x            1        3               3      6  complete",
    ]


@pytest.mark.parametrize("look", [draw, walk, first_nonfinite])
def test_looking_changes_no_gradient(look, used_twice):
    x, h, y = used_twice
    x.grad = 5.0
    repr(look(y))
    assert (x.grad, h.grad, y.grad) == (5, 0, 0)


def test_totals_are_of_this_pass_and_its_forward_numbers():
    a, b = Value(2.0), Value(5.0)
    y = a * b
    y.backward()
    b.data = 100
    assert [step.total for step in walk(y)] == [5, 2]


@pytest.mark.parametrize("seed", range(25))
def test_last_totals_are_backwards_gradients(seed):
    rng = random.Random(seed)
    nodes = [Value(0.3), *values([0.7, -0.4])]
    for _ in range(20):
        a, b = nodes[-1], rng.choice(nodes)
        made = [a + b, a * b, a / (1 + b**2), a.tanh(), where(a > b, a, b), engine.maximum(a, b)]
        nodes.append(rng.choice(made))
    steps = walk(nodes[-1])
    nodes[-1].backward()
    for step in steps:
        assert step.upstream == step.node.grad
        assert step.contribution == pytest.approx(step.upstream * step.local, rel=1e-12)
        assert step.waiting or step.total == step.parent.grad
    finished = {step.parent for step in steps if not step.waiting}
    assert all(node in finished for node in nodes[:-1] if node.grad)


@pytest.mark.parametrize(
    ("f", "formulas"),
    [
        (lambda x, y: x - y, ["1", "-1"]),
        (lambda x, y: x / y, ["1 ÷ y", "−(1 ÷ y) × out"]),
        (lambda x, y: x**2, ["2 × x"]),
        (lambda x, y: x**-1.5, ["-1.5 × x^(-2.5)"]),
        (lambda x, y: x**y, ["y × x^(y − 1)", "out × log(x)"]),
        (lambda x, y: x.tanh(), ["1 − out²"]),
        (lambda x, y: x.sigmoid(), ["out × (1 − out)"]),
        (lambda x, y: x.relu(), ["where(out ≤ 0, 0, 1)"]),
        (lambda x, y: engine.dot([x], [y]), ["y", "x"]),
        (lambda x, y: primitive("c", abs, lambda g, out, x: 3 * g * x * x)(x), ["3 × x × x"]),
    ],
)
def test_formulas_come_from_the_rules(f, formulas):
    assert [step.formula for step in walk(f(Value(2.0, "x"), Value(3.0, "y")))] == formulas


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, out, x: g * math.cos(x),
        lambda g, out, x: g * math.cos(2) if x > 0 else 0.0,
        lambda g, out, x: np.array([g]) @ np.cos(np.array([x], float)),
    ],
)
def test_a_rule_that_needs_floats_keeps_its_numbers_without_a_formula(rule):
    [step] = walk(primitive("mine", math.sin, rule)(Value(2.0, "x")))
    assert (step.formula, step.local) == ("∂out/∂x", pytest.approx(math.cos(2)))


def test_it_passes_through_a_compiled_call_with_several_outputs(two_outputs):
    a, b = two_outputs(Value(1.0, "x"))
    steps = walk(a * b)
    assert (steps[-1].total, steps[-1].local) == (20, None)
    assert repr(steps[-1]) == "v1 → x: several × several = 20, total 20"
    assert "output 1 of v1" in steps._repr_html_()


def test_an_op_made_with_a_closure_is_drawn_and_walked(shown):
    x = Value(3.0, "x")
    y = Value(27.0, (x,), "cube")
    assert ["out", "= cube(x)", "data", "27", "grad", "not yet"] in shown(draw(y))

    def send_back():
        x.grad += 3 * x.data**2 * y.grad

    y._backward = send_back
    [_, step] = walk(2 * y, constants=False)
    assert (step.formula, step.local, step.total, x.grad) == ("∂v1/∂x", 27, 54, 0)
    assert shown(draw(y), "edge") == [["27"]]


def test_without_scripts_there_is_an_image_and_a_table_of_labels_as_typed(label):
    static, script = walk(Value(3.0, label).exp())._repr_html_().split("<script>")
    assert '<img alt="The graph of the computation"' in static
    assert ">" + html.escape(label).replace("\n", "<br/>") + "</td>" in static
    assert script.count("</script>") == 1
    assert "<!--" not in script


def test_a_large_walk_keeps_every_step_but_shows_its_ends(network, monkeypatch):
    steps = walk(sum(network([30, 20])([Value(0.1) for _ in range(30)])))
    assert len(steps) == 20 * (60 + 2 + 1 + 2)
    assert len(str(steps).splitlines()) == 42
    assert "1,260 more steps" in steps._repr_html_()
    monkeypatch.setattr(walking, "MOST_STEPPED_EDGES", 1000)
    assert "The stepper takes up to 1,000 edges" in steps._repr_html_()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_it_prints_into_a_pipe_that_is_not_unicode(encoding, monkeypatch):
    mine = primitive("mine", math.sin, lambda g, out, x: g * math.cos(x))
    y = (1 - mine(Value(2.0, "θ")).relu()).sqrt() * math.nan
    pipe = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    print(walk(y), list(walk(y)), first_nonfinite((Value(1.0) - 1).log()))
    text = pipe.buffer.getvalue().decode(encoding)
    assert all(part in text for part in ("1 - v2", "v2 <= 0", r"dv1/d\u03b8", "out -> v4"))


def test_a_leaf_has_no_steps():
    assert len(walk(Value(1.0))) == 0


def test_bad_arguments_are_named(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match=r"walk takes one Value.*not a float"):
        walk(1.0)
    with pytest.raises(ValueError, match=r"end 'y\.svg' in \.html"):
        walk(Value(1.0)).save_as(tmp_path / "y.svg")
    monkeypatch.setattr(walking, "MOST_EDGES", 1)
    with pytest.raises(ValueError, match="walk takes a graph of up to 1 edges"):
        walk(Value(1.0) + 1)
