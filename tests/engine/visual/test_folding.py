import math
import random
from graphlib import TopologicalSorter

import pytest

from engine import Value, dot, logsumexp, values
from engine.op import Op
from engine.value import result
from engine.visual import draw, drawing
from engine.visual.folding import fold, members
from engine.visual.graph import Graph

both_spellings = pytest.mark.parametrize("by_dot", [True, False])


def titles(nodes):
    return [node[0] for node in nodes]


@both_spellings
def test_a_small_network_folds_by_neuron(network, shown, by_dot):
    [y] = network([3, 4, 4, 1], by_dot)([Value(k, f"in{k}") for k in range(3)])
    picture = draw(y)
    assert sorted(titles(shown(picture))) == ["in0", "in1", "in2", *["neuron"] * 9]
    assert ["neuron", "tanh, 4 inputs", "5 parameters", "data", f"{y.data:.4g}"] in [
        node[:5] for node in shown(picture)
    ]
    assert "Folded by neuron" in picture.source


@both_spellings
def test_a_large_network_folds_by_layer_and_says_what_it_hid(network, shown, by_dot):
    outputs = network([78, 32, 10], by_dot)([Value(0.5) for _ in range(78)])
    picture = draw(logsumexp(outputs) - outputs[3])
    nodes = shown(picture)
    assert len(nodes) == 5
    assert "78 inputs" in titles(nodes)
    assert ["layer of 32 neurons", "tanh, 78 inputs", "2,528 parameters"] in [n[:3] for n in nodes]
    assert ["320 edges"] in shown(picture, "edge")
    assert ("3,062 of 3,064 nodes" if by_dot else "8,694 of 8,696 nodes") in picture.source


def test_a_batch_shows_each_layer_once(network, shown):
    model = network([2, 8, 1])
    loss = sum((model([k, 1.0])[0] - k) ** 2 for k in range(30))
    nodes = [node[:3] for node in shown(draw(loss))]
    assert ["layer of 8 neurons", "tanh, 2 inputs", "run 30 times"] in nodes
    assert ["power", "30 times", "data"] in nodes
    assert len(nodes) == 5


def test_a_long_chain_folds_by_depth(shown):
    y = Value(1.0)
    for _ in range(5000):
        y = y.sin()
    nodes = shown(draw(y))
    assert ["4,994 earlier results", "4,994 sin"] in [node[:2] for node in nodes]
    assert len(nodes) == 7


def test_the_parameters_of_one_wide_node_share_a_box(shown):
    op = Op("loss", "loss", None, lambda g, out, *weights: [g] * len(weights))
    y = result(op, tuple(values([1.0] * 20_000)), (5.0, *[1.0] * 20_000))
    y.backward()
    assert shown(draw(y)) == [
        ["20,000 parameters", "data", "1", "grad", "1"],
        ["out", "= loss of 20,000 values", "data", "5", "grad", "1"],
    ]


def test_a_nan_inside_a_fold_is_marked(shown):
    y = (dot(values([1.0] * 50 + [math.inf]), [1.0] * 51) + Value(0.0)).tanh()
    assert "holds NaN or inf" in shown(draw(y))[0]


def test_max_nodes_unfolds(network, shown):
    [y] = network([3, 4, 4, 1])([Value(k) for k in range(3)])
    assert len(shown(draw(y, max_nodes=100))) == 3 + 41 + 27


def test_a_graph_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(drawing, "MOST_EDGES", 3)
    with pytest.raises(ValueError, match="up to 3 edges, and this one has 4"):
        draw(Value(1.0) * 2 + 3)


@pytest.mark.parametrize("seed", range(40))
def test_a_fold_keeps_every_node_once_fits_and_has_no_cycle(seed):
    rng = random.Random(seed)
    nodes = [Value(0.1), Value(0.2)]
    for _ in range(rng.choice([5, 20, 100])):
        a, b = nodes[-1], rng.choice(nodes)
        w = values([0.1, 0.2, 0.3])
        made = [a + b, a * b, a.tanh(), a + 1, dot(w[:2], [a, b]) + w[2], w[0] * a + w[1] * b]
        nodes.append(rng.choice(made))
    graph, most = Graph(sum(rng.sample(nodes, 3)) + nodes[-1], "draw"), rng.choice([12, 30, 60])
    diagram = fold(graph, most)
    assert len(diagram.boxes) <= most
    box_of = {node: box for box in diagram.boxes for node in members(box)}
    assert len(box_of) == sum(len(members(box)) for box in diagram.boxes)
    assert all(node in box_of for node in graph.results)
    order = TopologicalSorter()
    for arrow in diagram.arrows:
        order.add(id(arrow.target), id(arrow.source))
    drawn = set(order.static_order())
    assert drawn == set(map(id, diagram.boxes)) or len(diagram.boxes) == 1


def test_the_caption_promises_only_the_numbers_that_are_there(network, shown):
    def caption(y):
        return " ".join(shown(draw(y), "graph")[0])

    (out,) = network([20, 4, 1])([0.5] * 20)
    assert "local derivative" not in caption(out)
    assert "A bare number on an arrow" in caption(out.exp())
    assert "On each arrow" in caption(Value(1.0).exp())


def test_a_labelled_neuron_goes_by_its_label(network, shown):
    (out,) = network([20, 4, 1])([0.5] * 20)
    out.label = "answer"
    assert "answer (neuron)" in [lines[0] for lines in shown(draw(out))]


def test_a_folded_picture_leaves_constants_out_too(network, shown):
    (out,) = network([20, 4, 1])([0.5] * 20)
    titles = [lines[0] for lines in shown(draw(out * 3, constants=False))]
    assert sorted(titles) == ["neuron"] * 5 + ["out"]
