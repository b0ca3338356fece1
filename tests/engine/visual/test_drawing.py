import os
import subprocess
import sys

import graphviz
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine import Value, primitive, values, where
from engine.visual import draw, walk
from engine.visual import picture as rendering
from engine.visual.drawing import BROKEN, NEGATIVE, POSITIVE


def test_nodes_show_label_formula_data_and_gradient(used_twice, shown):
    y = used_twice[2]
    y.backward()
    nodes = shown(draw(y))
    assert ["x", "input", "data", "1", "grad", "21"] in nodes
    assert ["h", "= 3 × x", "data", "3", "grad", "7"] in nodes
    assert ["3"] in nodes


def test_numbers_keep_significant_digits(shown):
    y = Value(1.23456e-9) * Value(98765432.0)
    assert {node[3] for node in shown(draw(y))} == {"1.235e-9", "9.877e7", "0.1219"}


def test_a_square_has_two_edges_each_with_its_local_derivative(shown):
    x = Value(3.0, label="x")
    assert shown(draw(x * x), "edge") == [["x =", "3"], ["x =", "3"]]


@pytest.mark.parametrize("leaf", [lambda: Value(2.0, "a"), lambda: values(2.0, "a").item()])
def test_a_gradient_not_yet_computed_differs_from_zero(leaf, shown):
    y = leaf() * 0
    assert [node[-1] for node in shown(draw(y)) if node[0] == "a"] == ["not yet"]
    y.backward()
    assert [node[-1] for node in shown(draw(y)) if node[0] == "a"] == ["0"]


def test_a_branch_not_taken_has_no_gradient(shown):
    y = where(Value(1.0), Value(2.0, "a"), Value(3.0, "b"))
    y.backward()
    grads = {node[0]: node[-1] for node in shown(draw(y))}
    assert (grads["a"], grads["b"]) == ("1", "none")


def test_inputs_parameters_and_constants_are_told_apart(shown):
    y = values([2.0], "w")[0] * Value(3.0, "x") + 4
    assert {("w[0]", "parameter"), ("x", "input"), ("4",)} < {tuple(n[:2]) for n in shown(draw(y))}


def test_fill_follows_the_gradients_sign_and_marks_nan():
    y = Value(1.0, "up") - Value(2.0, "down") + Value(-1.0, "bad").sqrt()
    y.backward()
    for name, (_, fill) in {"up": POSITIVE, "down": NEGATIVE, "bad": BROKEN}.items():
        [line] = [line for line in draw(y).body if f"<b>{name} " in line]
        assert f'fillcolor="{fill}"' in line


def test_data_assigned_after_the_forward_pass_is_shown_beside_what_was_used(shown):
    b = Value(5.0, "b")
    y = Value(2.0) * b
    b.data = 100
    assert ["b", "input, now 100", "data", "5", "grad", "not yet"] in shown(draw(y))


def test_made_up_names_avoid_the_users_labels(shown):
    y = (Value(1.0, "v1") + Value(2.0, "out")).exp() * Value(3.0, "x1") * Value(4.0)
    names = [node[0] for node in shown(draw(y))]
    assert len(set(names)) == len(names) == 8


def test_a_lone_leaf_is_drawn(shown):
    assert shown(draw(Value(2.0))) == [["x1", "input", "data", "2", "grad", "not yet"]]


def test_labels_appear_as_typed(label, shown):
    x = Value(3.0, label)
    lines = label.split("\n")
    assert shown(draw(x * x))[0][:-5] == lines
    assert shown(draw(x * x), "edge")[0][:-1] == f"{label} =".split("\n")


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(text=st.text(st.sampled_from("\n\r\t\0 \\<>&;#\"'[]{}|Nlé\ud800\uffff-")))
def test_any_label_or_op_name_gives_a_well_formed_picture(text, shown):
    op = primitive(text, lambda x: 2 * x, lambda g, out, x: 2 * g)
    assert [node[-3] for node in shown(draw(op(Value(3.0, text))))] == ["3", "6"]


def test_a_compiled_calls_hub_shows_no_made_up_number(two_outputs, shown):
    a, b = two_outputs(Value(1.0, "x"))
    y = a * b
    y.backward()
    nodes = shown(draw(y))
    assert ["x", "input", "data", "1", "grad", "20"] in nodes
    assert ["v1", "= pair(x)", "data", "several", "grad", "several"] in nodes


def test_it_renders_with_nothing_on_path_quietly_and_the_same_on_every_run(tmp_path):
    program = (
        "from engine import Value; from engine.visual import draw\n"
        "y = sum((Value(k) * Value(2) + Value(1)).tanh() for k in range(5)); y.backward()\n"
        "import sys; draw(y, max_nodes=20).save_as(sys.argv[1])"
    )
    for seed in "12":
        env = os.environ | {"PATH": "", "PYTHONHASHSEED": seed}
        env["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-c", program, tmp_path / f"{seed}.svg"]
        assert subprocess.run(command, env=env, capture_output=True, check=True).stderr == b""
    assert b"neuron" in (tmp_path / "1.svg").read_bytes() == (tmp_path / "2.svg").read_bytes()


@pytest.mark.parametrize(
    ("name", "start"),
    [("y.svg", b"<?xml"), ("y.PNG", b"\x89PNG"), ("y.pdf", b"%PDF"), ("y.jpg", b"\xff\xd8")],
)
def test_save_as_and_render_write_each_format(name, start, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    picture = draw(Value(1.0) + 2)
    assert picture.save_as(tmp_path / name).read_bytes().startswith(start)
    picture.render(outfile=tmp_path / f"again.{name}", cleanup=True)
    assert (tmp_path / f"again.{name}").read_bytes().startswith(start)


def test_it_is_a_digraph_that_can_be_added_to(shown):
    picture = draw(Value(1.0) + 2)
    picture.node("note", "mine")
    assert isinstance(picture, graphviz.Digraph)
    assert ["mine"] in shown(picture.copy())


def test_notebooks_get_svg_and_an_image_that_needs_no_trust(monkeypatch):
    formatters = pytest.importorskip("IPython.core.formatters")
    monkeypatch.setenv("PATH", "")
    bundle, _ = formatters.DisplayFormatter().format(draw(Value(1.0) + 2))
    assert "<svg" in bundle["image/svg+xml"]
    assert 'src="data:image/svg+xml;base64,' in bundle["text/html"]


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(TypeError, match=r"draw takes one Value.*not a list"):
        draw([Value(1.0)])
    with pytest.raises(ValueError, match="max_nodes"):
        draw(Value(1.0), max_nodes=0)
    with pytest.raises(ValueError, match="direction"):
        draw(Value(1.0), direction="up")
    with pytest.raises(ValueError, match=r"'y\.txt'.*\.svg"):
        draw(Value(1.0)).save_as(tmp_path / "y.txt")


def test_constants_can_be_left_out_and_then_take_no_room(shown):
    y = (Value(7.0, "x") + 2) * 6 / 2
    picture = draw(y, constants=False, max_nodes=4)
    assert [lines[0] for lines in shown(picture)] == ["x", "v1", "v2", "out"]
    assert [lines[-1] for lines in shown(picture, "edge")] == ["1", "6", "0.5"]
    y.backward()
    assert draw(y, constants=False)._repr_html_() in walk(y, constants=False)._repr_html_()


def test_a_pygraphviz_that_cannot_load_counts_as_missing(monkeypatch, tmp_path):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('libgobject-2.0.so.0')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pygraphviz", raising=False)
    monkeypatch.setattr(rendering, "_bundled", rendering._bundled.__wrapped__)
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = draw(Value(1.0, "bare").exp())
    assert "bare" in picture.save_as(tmp_path / "y.dot").read_text(encoding="utf-8")
    with pytest.raises(RuntimeError, match="apt-get install graphviz"):
        picture.save_as(tmp_path / "y.svg")


def test_without_pygraphviz_it_asks_the_dot_program_or_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setattr(rendering, "_bundled", rendering._bundled.__wrapped__)
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = draw(Value(1.0, "θ").exp())
    with pytest.raises(RuntimeError, match=r"pip install pygraphviz.*put `dot` on PATH"):
        picture.save_as(tmp_path / "y.svg")
    assert not (tmp_path / "y.svg").exists()
    if os.name == "nt":
        pytest.skip("the stand-in for dot is a shell script")
    (tmp_path / "dot").write_text('#!/bin/sh\necho "$@"\nexec /bin/cat\n')
    (tmp_path / "dot").chmod(0o755)
    assert picture.pipe("png", encoding="utf-8") == f"-Kdot -Tpng\n{picture.source}"
