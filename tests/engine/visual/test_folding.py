import math
import random
import re
from functools import reduce
from graphlib import TopologicalSorter

import numpy as np
import pytest

import nn
from engine import Value, dot, logsumexp, maximum, softmax, values
from engine.op import Op
from engine.value import result
from engine.visual import draw
from engine.visual.folding import diagrams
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
    assert "sum of 30" in titles(nodes)
    assert len(nodes) == 5


def test_a_long_chain_shows_its_end(shown):
    y = Value(1.0)
    for _ in range(5000):
        y = y.sin()
    nodes = shown(draw(y))
    assert ["4,989 results", "sin"] in [node[:2] for node in nodes]
    assert len(nodes) == 13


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


rng = np.random.default_rng(0)


def weights(*shape):
    return values(rng.normal(size=shape) / 3)


def linear(rows, x):
    return np.array([dot(row, x) for row in rows])


def softmax_by_hand(logits, label):
    powers = [z.exp() for z in logits]
    return -(powers[label] / sum(powers)).log()


def classifier(loss, samples):
    model = nn.MLP(40, [24, 10], seed=0)
    return sum(loss(model(x)) for x in rng.normal(size=(samples, 40))) / samples


def with_weight_decay():
    model = nn.MLP(2, [8, 8, 1], seed=0)
    margins = [(1 - model(x)).relu() for x in rng.normal(size=(9, 2))]
    return sum(margins) / 9 + 1e-4 * sum(p * p for p in model.parameters())


def convolution():
    image, kernels = np.pad(rng.normal(size=(6, 6)), 1), weights(3, 9)
    maps = np.array(
        [[linear(kernels, image[i : i + 3, j : j + 3].ravel()) for j in range(6)] for i in range(6)]
    )
    windows = maps.reshape(3, 2, 3, 2, 3).transpose(0, 2, 4, 1, 3).reshape(27, 4)
    return softmax_by_hand(linear(weights(4, 27), [reduce(maximum, w) for w in windows]), 1)


def recurrence():
    cell, out, h, loss = weights(4, 6), weights(3, 4), [0.0] * 4, 0
    for x in rng.normal(size=(20, 2)):
        h = np.tanh(linear(cell, [*x, *h]))
        loss -= softmax(linear(out, h))[0].log()
    return loss


def attention():
    tokens = weights(4, 3)
    for _ in range(2):
        gain, (q, k, v) = weights(3), weights(3, 3, 3)
        normed = [gain * (x - x.mean()) / (x.var() + 1e-5) ** 0.5 for x in tokens]
        qs, ks, vs = (np.array([linear(m, x) for x in normed]) for m in (q, k, v))
        shares = [softmax(linear(ks[: t + 1], qs[t])) for t in range(4)]
        tokens = [x + linear(vs[: len(s)].T, s) for x, s in zip(tokens, shares, strict=True)]
    return sum(nn.cross_entropy(list(x), 0) for x in tokens)


def simulation():
    rate, y, loss = Value(0.5), Value(1.0), 0
    for seen in rng.normal(size=50):
        y = y + 0.1 * rate * y.sin()
        loss += (y - seen) ** 2
    return loss


LOSSES = {
    "mse": lambda: classifier(lambda out: nn.mse(out, np.zeros(10)), 1),
    "batch": lambda: classifier(lambda out: nn.cross_entropy(out, 3), 8),
    "softmax": lambda: classifier(lambda out: softmax_by_hand(out, 3), 2),
    **{f.__name__: f for f in (with_weight_decay, convolution, recurrence, attention, simulation)},
}


@pytest.mark.parametrize("name", LOSSES)
def test_an_ordinary_loss_has_text_of_9_px_in_a_column_of_900(name, shown):
    loss = LOSSES[name]()
    loss.backward()
    picture = draw(loss)
    (width, height), svg = picture.size(), picture.pipe("svg", encoding="utf-8")
    smallest = min(map(float, re.findall(r'font-size="([\d.]+)"', svg)))
    assert smallest * 900 / width >= 9
    assert height <= 2000
    assert len(shown(picture)) >= 4


def test_a_layer_stays_whole_when_the_loss_singles_out_one_output(shown):
    assert "layer of 10 neurons" in titles(shown(draw(LOSSES["batch"]())))


def test_calls_with_several_outputs_fold_together(two_outputs, shown):
    y = sum(a * b for a, b in (two_outputs(Value(k)) for k in range(40)))
    assert ["pair", "40 times", "data", "several", "grad", "several"] in shown(draw(y))


def test_a_loop_over_the_same_weights_is_one_box(shown):
    assert ["loop of 20 passes", "tanh layer of 6 to 4", "24 parameters"] in [
        node[:3] for node in shown(draw(recurrence()))
    ]


def test_the_captions_advice_works(network, shown):
    [y] = network([3, 4, 4, 1])([Value(k) for k in range(3)])
    advised = int(re.search(r"max_nodes=(\d+)", draw(y).source)[1])
    assert "Folded" not in draw(y, max_nodes=advised).source
    assert "Folded" in draw(y, max_nodes=advised - 1).source


def test_a_wide_graph_is_turned_unless_it_is_given_a_direction():
    y = reduce(lambda y, _: y.sin(), range(12), Value(1.0))
    assert "rankdir=TB" in draw(y).source
    assert "rankdir=LR" in draw(y, direction="LR").source
    assert "Folded" not in draw(y).source + draw(y, direction="LR").source


@pytest.mark.parametrize("seed", range(40))
def test_each_fold_keeps_every_node_fits_and_has_no_cycle(seed):
    rng = random.Random(seed)
    nodes = [Value(0.1), Value(0.2)]
    for _ in range(rng.choice([5, 20, 100])):
        a, b = nodes[-1], rng.choice(nodes)
        w = values([0.1, 0.2, 0.3])
        made = [a + b, a * b, a.tanh(), a + 1, dot(w[:2], [a, b]) + w[2], w[0] * a + w[1] * b]
        nodes.append(rng.choice(made))
    graph, most = Graph(sum(rng.sample(nodes, 3)) + nodes[-1], "draw"), rng.choice([12, 30, 60])
    folds = list(diagrams(graph, most))
    assert len(folds) > 1
    for diagram in folds:
        assert len(diagram.boxes) <= most
        assert diagram.box_of.keys() == graph.data.keys()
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
