"""The before and after that opens each pass, and the results that a pass must not change."""

import math
import random
from itertools import combinations

import numpy as np
import pytest

from engine import (
    Leaves,
    Value,
    arctan2,
    dot,
    floats,
    jit,
    maximum,
    minimum,
    ops,
    primitive,
    relu,
    sin,
    tanh,
    value_and_grad,
    values,
)
from engine.compiler.passes import printer
from engine.compiler.passes.align import align
from engine.compiler.passes.divide import ALONE, divide
from engine.compiler.passes.graph import Graph, Kind
from engine.compiler.passes.outline import outline
from engine.compiler.passes.pool import pool
from engine.compiler.passes.products import find_products
from engine.compiler.passes.program import Given, Program
from engine.compiler.passes.repeats import Repeat
from engine.compiler.passes.reroll import reroll
from engine.compiler.passes.schedule import schedule


def trace(f, *arguments):
    fast = jit(f)
    fast(*arguments)
    (made,) = fast._traces.kept.values()
    return made


def test_graph_shares_equal_nodes_and_puts_nodes_of_one_shape_in_a_family():
    graph = Graph()
    (x0, x1), (w0, w1) = graph.leaves(Kind.ROW, 2), graph.leaves(Kind.PARAMETER, 2)
    a, b, c = (graph.add(ops.MUL, pair) for pair in [(x0, w0), (w1, x1), (w0, x0)])
    assert c == a != b
    assert graph.family[a] == graph.family[b] != graph.family[graph.add(ops.MUL, (x0, x1))]


def test_simplify_sees_a_chain_of_sums_as_a_dot_product():
    w0, w1, b = values([1, 2, 3])
    traced = trace(lambda x0, x1: 0 + w0 * x0 + x1 * w1 + b, 4.0, 5.0).traced
    graph, node = traced.graph, dict(zip(traced.parameters, traced.parameter_nodes, strict=True))
    (x0,), (x1,) = (argument.nodes for argument in traced.arguments)
    (y,) = traced.outputs
    assert graph.op[y] is ops.ADD
    assert set(graph.inputs[y]) == {graph.add(ops.DOT, (node[w0], node[w1], x0, x1)), node[b]}


def test_reroll_makes_one_statement_of_a_large_family():
    traced = trace(lambda h, b: h + b, np.ones(128), np.ones(128)).traced
    h, b, loop = reroll(
        traced, False, divide(traced.graph, outline(traced, False), ALONE)
    ).program.statements
    assert isinstance(h, Given) and isinstance(b, Given)
    assert (loop.op, loop.size) == (ops.ADD, 128)
    np.testing.assert_array_equal(loop.operands, [h.slots, b.slots])


def test_align_splits_a_family_as_its_users_read_it():
    graph = Graph()
    s = [graph.add(ops.MUL, (d, d)) for d in graph.leaves(Kind.ROW, 570)]
    pairs = [graph.add(ops.ADD, pair) for pair in zip(s[0::3], s[1::3], strict=True)]
    r = [graph.add(ops.ADD, pair) for pair in zip(pairs, s[2::3], strict=True)]
    *squares, first, second = align(graph, graph.live_families(r))
    assert sorted(squares) == [s[0::3], s[1::3], s[2::3]]
    assert (first, second) == (pairs, r)


def test_pool_joins_small_families_of_one_op_and_depth():
    graph = Graph()
    x = graph.leaves(Kind.ROW, 1)[0]
    powers = [graph.add(ops.POWER, (x, graph.constant(n + 2.0))) for n in range(60)]
    differences = [graph.add(ops.SUB, (power, x)) for power in powers]
    differences += [graph.add(ops.SUB, (x, power)) for power in powers]
    families = graph.live_families(differences)
    assert len(families) == 180
    assert pool(graph, families) == [*([power] for power in powers), differences]


def test_products_finds_a_matrix_product_among_dots():
    graph = Graph()
    u, v, x, y = (tuple(graph.leaves(kind, 3)) for kind in [Kind.PARAMETER] * 2 + [Kind.ROW] * 2)
    dots = [graph.add(ops.DOT, w + a) for a in (x, y) for w in (u, v)]
    (block,), rest = find_products(graph, dots, batched=False)
    np.testing.assert_array_equal(block.left, [x, y])
    np.testing.assert_array_equal(block.right.T, [u, v])
    assert (block.out.ravel().tolist(), rest) == (dots, [])


def test_differentiate_appends_an_ops_rule_as_a_loop():
    passes = trace(tanh, values(np.ones(20))).passes(batched=False, masked=False)
    assert printer.describe(passes.forward) == ["loop of 20: tanh"]
    assert printer.describe(passes.backward) == ["loop of 20: mul, sub, mul"]


def test_schedule_fuses_loops_only_where_each_element_reads_its_own():
    program = Program()
    h, b = (program.given("argument", 20).slots for _ in range(2))
    r = program.map(ops.RELU, program.map(ops.ADD, h, b))
    program.map(ops.NEG, r[::-1])
    groups = schedule(program, program.statements)
    assert printer.describe(groups) == ["loop of 20: add, relu", "loop of 20: neg"]


def test_repeats_compiles_the_steps_of_a_simulation_once():
    def simulate(x):
        for step in range(1000):
            x = x + (0.01 + step / 1e6) * tanh(x)
        return x

    groups = trace(simulate, 0.5).passes(batched=False, masked=False).forward
    (repeat,) = (group for group in groups if isinstance(group, Repeat))
    assert repeat.period == 3 and repeat.steps >= 998
    assert len(repeat.reads) <= 2  # the state stays in a register
    assert jit(simulate)(0.5) == pytest.approx(simulate(0.5), rel=1e-12)


def test_a_step_too_long_for_one_kernel_is_cut_into_pieces_that_all_steps_share():
    functions = random.Random(0).choices(
        [sin, tanh, abs, lambda x: 0.9 * x, lambda x: x + 0.1], k=1300
    )

    def simulate(x):
        for _ in range(5):
            y = x
            for f in functions:
                y = f(y)
            x = x + y
        return x

    groups = trace(simulate, 0.5).passes(batched=False, masked=False).forward
    (repeat,) = (group for group in groups if isinstance(group, Repeat))
    assert repeat.piece < repeat.period and repeat.steps >= 4
    assert jit(simulate).map([0.5, -2.0]) == pytest.approx(
        [simulate(0.5), simulate(-2.0)], rel=1e-9
    )


def test_the_last_step_may_read_its_own_state_where_the_others_read_data():
    def simulate(x, y, measured):
        x = sin(x)
        for step in range(10):
            z = x = sin(x + y)
            for _ in range(18):
                z = sin(z) + 0.1
            y = z - (measured[step] if step < 9 else x)
        return y

    arguments = 0.3, 0.2, np.linspace(1, 2, 10)
    assert jit(simulate)(*arguments) == pytest.approx(simulate(*arguments), rel=1e-12)


def test_a_product_that_is_computed_again_has_one_value():
    def shortfall(a, b):
        z = best = maximum(a * b, a)
        for _ in range(200):
            z = sin(z) + 0.1
        return z, best - a * b

    _, gaps = jit(shortfall).map(*np.random.default_rng(0).random((2, 50)) + 1)
    assert not gaps.any()


def test_lines_adds_up_a_path_while_it_is_made():
    def loss(x):
        path = [x := tanh(x) + 0.1 for _ in range(300)]
        return sum((y - 1) ** 2 for y in path)

    assert len(trace(loss, 0.5).passes(batched=False, masked=False).stored) < 20
    assert jit(loss)(0.5) == pytest.approx(loss(0.5), rel=1e-12)


def test_scatter_adds_forces_straight_into_their_sums():
    def energy(x):
        return sum(1 / (1 + (a - b) ** 2) ** 3 for a, b in combinations(x, 2))

    f, X = value_and_grad(energy), np.random.default_rng(0).normal(size=(19, 20))
    scatters, stored = trace(f, X[0]).passes(batched=True, masked=False).scattering
    assert len(scatters.sums) == 2 and max(s.size for s in stored) < 190
    expected = np.array([np.hstack(f(x)) for x in X])
    np.testing.assert_allclose(np.column_stack(jit(f).map(X)), expected, atol=1e-12)


SIGNED_ZEROS = {
    "a difference from zero": lambda x: arctan2(0 - x, -1),
    "a sum of negated terms": lambda x: 1 / sum(-term for term in [x, x * x]),
}


@pytest.mark.parametrize("name", SIGNED_ZEROS)
def test_a_zero_keeps_its_sign_where_the_result_depends_on_it(name):
    f = SIGNED_ZEROS[name]
    assert f(Value(0.0)).data in (math.pi, math.inf)
    assert jit(f)(Value(0.0)).data == f(Value(0.0)).data


clipped = primitive("clipped", lambda x: x, lambda g, out, x: maximum(minimum(g, 1), -1))


@pytest.mark.parametrize("uses", ["two in one call", "one in each row"])
def test_a_rule_that_clips_its_gradient_clips_each_use_on_its_own(uses):
    w, xs = Value(1.0), np.array([30.0, 50.0])

    def f(x):
        return clipped(w) * x

    if uses == "two in one call":
        jit(lambda xs: f(xs[0]) + f(xs[1]))(xs).backward()
    else:
        jit(f).mean(xs).backward()
    compiled, w.grad = w.grad, 0.0
    (f(xs[0]) + f(xs[1])).backward()
    assert compiled == w.grad == 2.0


def test_a_layer_used_twice_gets_the_gradient_of_both_uses():
    generator = np.random.default_rng(0)
    W, X = values(generator.normal(size=(20, 20)) / 4), generator.normal(size=(5, 20))
    leaves = Leaves(W.flat)

    def f(x):
        hidden = [relu(dot(row, x)) for row in W]
        return sum(tanh(dot(column, hidden)) for column in W.T)

    outcomes = []
    for y in (jit(f).mean(X), sum(map(f, X)) / 5):
        leaves.zero_grad()
        y.backward()
        outcomes.append(np.append(leaves.grad, floats(y)))
    np.testing.assert_allclose(*outcomes, rtol=1e-11)


@pytest.mark.parametrize("f", [lambda a, b: a * a - b * b, lambda a, b: a**2 - b**2])
def test_a_difference_of_equal_products_is_exactly_zero(f):
    x = np.linspace(0.1, 0.9, 20)
    assert jit(f)(0.1, 0.1) == 0
    assert not jit(f)(x, x).any()
    assert not jit(f).map(x, x).any()
