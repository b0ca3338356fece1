import math

from engine import Value, sqrt, where
from engine.visual import first_nonfinite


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
    assert str(found) == "NaN was there before the forward pass, in the input x."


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
    assert "It sends inf to x." in str(first_nonfinite((a - 2) * 1e308 - b))
