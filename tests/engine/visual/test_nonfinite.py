import math

import pytest

import nn
from engine import Value, softmax, sqrt, where
from engine.visual import draw, first_nonfinite


def test_a_finite_graph_gives_none(used_twice):
    assert first_nonfinite(used_twice[2]) is None


def test_it_names_the_first_op_its_inputs_and_the_labels_near_it():
    bad = Value(3.0, "a") / (Value(2.0, "b") - 2)
    loss = (bad * 0).exp()
    loss.label = "loss"
    found = first_nonfinite(loss + Value(-1.0, "later").log())
    assert found.node is bad
    assert (found.phase, found.op.name, found.inputs) == ("forward", "div", (3, 0))
    assert (found.value, found.labels) == (math.inf, ("a", "b", "loss"))
    assert str(found).splitlines() == [
        "inf arose in the forward pass, in div: v2 = a ÷ v1 = 3 ÷ 0.",
        "It comes from a, b.",
        "It goes into loss.",
    ]


def test_a_leaf_that_was_nan_from_the_start_is_blamed():
    found = first_nonfinite(Value(math.nan, "x") * 2)
    assert found.op is None
    assert str(found).splitlines() == [
        "NaN was there before the forward pass, in the input x.",
        "It is first used in mul: out = x × 2 = NaN × 2.",
    ]


@pytest.mark.parametrize("constants", [True, False])
def test_a_nan_in_the_data_is_named_by_its_place_and_marked(constants, shown):
    sample = [0.5] * 400
    sample[300] = math.nan
    loss = nn.cross_entropy(nn.MLP(400, [8, 3], seed=0)(sample), 1)
    assert str(first_nonfinite(loss)).splitlines() == [
        "NaN was there before the forward pass, in input 300 (counting from 0).",
        "It is first used in dot: v1 = dot of 400 pairs, as entry 300, times w1[0,300].",
    ]
    picture = draw(loss, constants=constants, max_nodes=8)
    [marked] = [n for n in shown(picture) if "NaN starts here," in n]
    assert marked[0] == ("400 constants" if constants else "layer of 8 neurons")
    assert "at entry 300" in marked


def test_the_picture_marks_where_a_gradient_breaks(shown):
    y = sqrt(Value(0.0, "x")) ** 2
    assert "starts here" not in draw(y).source
    y.backward()
    assert [node[1] for node in shown(draw(y)) if "starts here" in node] == ["= sqrt(x)"]


def test_a_mask_that_did_no_harm_is_not_blamed():
    share, _ = softmax([Value(1.0), Value(2.0) - math.inf])
    assert first_nonfinite((share - 2).log()).op.name == "log"


def test_it_runs_its_own_backward_pass():
    x = Value(0.0, "x")
    found = first_nonfinite(sqrt(x) ** 2)
    assert (found.phase, found.op.name) == ("backward", "sqrt")
    assert found.parent is x
    assert "It sends NaN to x: upstream 0 × local inf." in str(found)


def test_a_total_that_overflows_is_found():
    x = Value(0.0, "x")
    assert "makes the total overflow" in str(first_nonfinite(x * 1e308 + x * 1e308))


def test_the_gradient_of_a_constant_does_not_count():
    assert first_nonfinite(0.0 ** Value(0.5)) is None


def test_a_harmless_nan_is_called_so_and_hides_no_later_one():
    x = Value(0.0, "x")
    masked = where(x > 1, sqrt(x - 1), 3 * x)
    assert str(first_nonfinite(masked)).endswith("finite all the same. So is every gradient.")
    assert "But inf arose in the backward pass" in str(first_nonfinite(masked + sqrt(x)))


def test_it_looks_through_a_compiled_call_with_several_outputs(two_outputs):
    a, b = two_outputs(Value(1.0, "x"))
    assert first_nonfinite(a * b) is None
    story = str(first_nonfinite((a - 2) * 1e308 - b))
    assert "It sends inf to x." in story
    assert story.endswith("without jit to look inside.")
