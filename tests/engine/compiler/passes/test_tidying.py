"""The passes that tidy up: each keeps every result, and does what it is there for."""

import math

import numpy as np
import pytest
from interpreter import run
from random_forms import SIZE, function, vector

from engine import ops
from engine.compiler.ir.builder import Builder, Term
from engine.compiler.ir.checker import Malformed, check
from engine.compiler.ir.form import (
    F64,
    Branch,
    Buffer,
    Index,
    Let,
    Load,
    Loop,
    New,
    Program,
    Store,
    walk,
)
from engine.compiler.ir.printer import show
from engine.compiler.passes.accumulate import accumulate
from engine.compiler.passes.choose import choose
from engine.compiler.passes.copies import skip_copies, write_in_place
from engine.compiler.passes.dependence import sharing
from engine.compiler.passes.prune import prune
from engine.compiler.passes.share import share
from engine.compiler.passes.twins import merge_twins
from engine.compiler.passes.unroll import split, unroll
from engine.compiler.pipeline import optimize

PASSES = [share, prune, accumulate, choose, unroll, split, skip_copies, write_in_place, merge_twins]
AWKWARD = [0.0, -0.0, 1.5, math.inf, -math.inf, math.nan]


def count(program, kind):
    return sum(isinstance(it, kind) for it in walk(program.body))


def start(size=SIZE):
    builder, x, y = Builder(), Buffer((size,), F64, "x"), Buffer((size,), F64, "y")
    return builder, x, y, Program([x, y], builder.block)


@pytest.mark.parametrize("seed", range(40))
def test_each_pass_keeps_the_results_and_leaves_its_input_alone(seed):
    builder, x, y, program = start()
    function(builder, seed, x, y)
    at = np.random.default_rng(seed).uniform(-1, 1, SIZE)
    run(program, expected := [at.copy(), np.zeros(SIZE)])
    for step in [*np.random.default_rng(seed).permutation(PASSES), optimize]:
        text, changed = show(program), step(program)
        assert show(program) == text
        check(program := changed)
        run(program, actual := [at.copy(), np.zeros(SIZE)])
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, err_msg=step.__name__)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 0 - x,
        lambda x: -0.0 - x,
        lambda x: x + 0,
        lambda x: x - 0,
        lambda x: x * 0,
        lambda x: x - x,
        lambda x: x / x,
        lambda x: -x * 3 + -x / 4,
        lambda x: x**2 * x**1 * -1,
        lambda x: ops.WHERE(x == x, 1.0, x),
        lambda x: ops.WHERE(x > 1, x + 2, x),
        lambda x: ops.WHERE(x < 1, x, x - 2),
    ],
)
def test_folding_changes_no_zero_infinity_or_nan(formula):
    builder, x, y, program = start(len(AWKWARD))
    with builder.loop(len(AWKWARD)) as i:
        builder.store(y, [i], formula(Term(builder, builder.load(x, [i]))).atom)
    run(program, [np.array(AWKWARD), expected := np.zeros(len(AWKWARD))])
    run(share(program), [np.array(AWKWARD), actual := np.zeros(len(AWKWARD))])
    assert list(map(repr, actual)) == list(map(repr, expected))


def test_a_number_is_computed_once_and_outside_its_loop():
    builder, x, y, program = start(50)
    with builder.loop(50) as i:
        first, second = (ops.EXP(Term(builder, builder.load(x, [0]))) for _ in range(2))
        builder.store(y, [i], (first * second).atom)
    assert show(prune(share(program))).splitlines()[1:] == [
        "    v0 = x[0]",
        "    v1 = exp(v0)",
        "    v2 = v1 * v1",
        "    for i0 in range(50):",
        "        y[i0] = v2",
    ]


def test_a_total_that_is_only_added_to_frees_its_loop():
    builder, x, y, program = start(50)
    with builder.loop(50) as i:
        total, term = Term(builder, builder.load(y, [0])), Term(builder, builder.load(x, [i]))
        builder.store(y, [0], (total + term - term * term).atom)
    assert not sharing(program.body[0]).independent
    assert sharing(prune(accumulate(program)).body[0]).independent


@pytest.mark.parametrize("gap", range(1, 12))
def test_passes_that_store_to_several_parts_are_apart_unless_those_overlap(gap):
    b, out = Builder(), Buffer((40,), F64)
    with b.loop(8) as i:
        for part in range(3):
            b.store(out, [Index.of(i) + part * gap], b.convert(i, F64))
    assert sharing(b.block[-1]).independent == (gap >= 8)


def test_a_recurrence_that_nothing_reads_is_dropped():
    builder, x, y, program = start()
    state = builder.new((), F64, 1.0)
    with builder.loop(50):
        builder.store(state, (), builder.let(ops.SIN, builder.load(state)))
    builder.store(y, [0], builder.load(x, [0]))
    assert [type(it) for it in prune(program).body] == [Load, Store]


def test_a_tiny_branch_and_a_tiny_array_leave_only_numbers():
    builder, x, y, program = start()
    scaled, sign = builder.new((SIZE,), F64), builder.new((), F64, 1.0)
    with builder.when((Term(builder, builder.load(x, [0])) < 0).atom):
        builder.store(sign, (), builder.let(ops.NEG, builder.load(sign)))
    with builder.loop(SIZE) as i:
        builder.store(scaled, [i], builder.let(ops.MUL, builder.load(x, [i]), builder.load(sign)))
    builder.copy(y, scaled)
    assert count(optimize(program), (Branch, Loop, New)) == 0


def test_a_result_is_written_where_it_belongs():
    builder, x, y, program = start(50)
    own, made = builder.new((50,), F64), builder.new((50,), F64)
    builder.copy(own, x)
    with builder.loop(50) as i:
        builder.store(made, [i], builder.let(ops.SIN, builder.load(own, [i])))
    builder.copy(y, made)
    program = write_in_place(program)
    assert (count(program, New), count(program, Loop)) == (0, 1)


def test_a_long_block_needs_no_deep_stack():
    builder, x, y, program = start()
    value = Term(builder, builder.load(x, [0]))
    for _ in range(1500):
        value = ops.SIN(value) + 0.1
    builder.store(y, [0], value.atom)
    assert count(optimize(program), Let) == 3000


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda b, x, inner: b.store(x, [0], inner), "not in scope"),
        (lambda b, x, inner: b.load(x, [0, 0]), "shape"),
        (lambda b, x, inner: b.store(x, [0], b.atom(1)), "holds float64"),
        (lambda b, x, inner: b.load(vector("z"), [0]), "z is not in scope"),
        (lambda b, x, inner: b.add(b.block[0]), "defined twice"),
    ],
)
def test_the_checker_names_each_fault(fault, message):
    builder, x, _, program = start()
    with builder.loop(SIZE) as i:
        inner = builder.load(x, [i])
    check(program)
    fault(builder, x, inner)
    with pytest.raises(Malformed, match=message):
        check(program)


@pytest.mark.parametrize("apart", ["", "fill", "read", "place", "sum", "later"])
def test_buffers_are_merged_only_if_nothing_could_tell_them_apart(apart):
    builder, x, y, program = start()
    a, b = (builder.new((SIZE,), F64, fill) for fill in (1.0, 2.0 if apart == "fill" else 1.0))
    with builder.loop(SIZE - 1) as i:
        number = builder.load(x, (i,))
        builder.store(a, (i,), number)
        if apart == "read":
            builder.store(y, (i,), builder.load(b, (i,)))
        place = Index.of(i) + (apart == "place")
        builder.store(b, (place,), number, ops.ADD if apart == "sum" else None)
    if apart == "later":
        builder.store(a, (0,), builder.load(x, (1,)))
    with builder.loop(SIZE) as i:
        product = builder.let(ops.MUL, builder.load(a, (i,)), builder.load(b, (i,)))
        builder.store(y, (i,), product, ops.ADD)
    check(merged := merge_twins(program))
    assert count(merged, New) == (2 if apart else 1)
    run(program, expected := [np.arange(SIZE) + 3.0, np.zeros(SIZE)])
    run(merged, actual := [np.arange(SIZE) + 3.0, np.zeros(SIZE)])
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("nests", "loops_left"), [(10, 0), (400, 800)])
def test_tiny_loops_stay_where_spelling_them_all_out_would_take_long_to_compile(nests, loops_left):
    builder, x, y, program = start(6)
    for _ in range(nests):
        with builder.loop(6) as i, builder.loop(6) as j:
            builder.store(y, [Index.of(i)], builder.load(x, [Index.of(j)]), ops.ADD)
    changed = unroll(program)
    run(changed, arrays := [np.arange(6.0), np.zeros(6)])
    assert (count(changed, Loop), arrays[1].tolist()) == (loops_left, [15 * nests] * 6)
