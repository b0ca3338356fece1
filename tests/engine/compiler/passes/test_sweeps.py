"""What derivatives cost, and how they treat taps, Calls and gradients that are absent."""

import numpy as np
import pytest
from interpreter import run

from engine import ops
from engine.compiler.ir.builder import Builder, Term, literal
from engine.compiler.ir.form import (
    F64,
    INT,
    Buffer,
    Call,
    Index,
    Let,
    Loop,
    Program,
    Record,
    Sweep,
    walk,
)
from engine.compiler.passes.careful import Careful
from engine.compiler.pipeline import optimize
from engine.op import Op


def differentiated(write, size, forward=False):
    """Return the program (x, y, slopes) of the total that `write(builder, x, y)` adds up."""
    builder = Builder()
    x, y = Buffer((size,), F64, "x"), Buffer((), F64, "y")
    slopes, ones = Buffer(() if forward else (size,), F64), (size,) if forward else ()
    with builder.into([]) as body:
        tapped = write(builder, x, y) or []
    builder.add(record := Record(body))
    ends = (builder.new(ones, F64, 1.0), slopes)[:: 1 if forward else -1]
    taps = [(it, Buffer(getattr(it, "shape", ()), F64)) for it in tapped]
    builder.add(Sweep(record, [(x, ends[0])], [(y, ends[1])], forward, taps))
    return Program([x, y, slopes, *(tap for _, tap in taps)], builder.block)


def outcome(program, x, **options):
    arrays = [np.array(x, float), *(np.zeros(it.shape) for it in program.externals[1:])]
    return run(optimize(program, **options), arrays), *arrays[1:]


def each(formula):
    def write(builder, x, y):
        with builder.loop(x.shape[0]) as i:
            builder.store(y, (), formula(Term(builder, builder.load(x, [i]))).atom, ops.ADD)

    return write


def uses(program, op):
    return sum(isinstance(it, Let) and it.op is op for it in walk(optimize(program).body))


def pairs(builder, x, y):
    with builder.loop(x.shape[0]) as i, builder.loop(i) as j:
        gap = Term(builder, builder.load(x, [i])) - Term(builder, builder.load(x, [j]))
        state = builder.new((), F64, 1.0)
        with builder.loop(8):
            builder.store(state, (), ops.TANH(gap * Term(builder, builder.load(state))).atom)
        builder.store(y, (), builder.load(state), ops.ADD)


@pytest.mark.parametrize("forward", [False, True])
def test_a_sum_and_its_derivative_are_one_loop(forward):
    assert uses(differentiated(pairs, 30, forward), ops.TANH) == 1


def test_independent_passes_share_no_tape():
    small, large = (outcome(differentiated(pairs, n), np.ones(n))[0].peak for n in (10, 20))
    assert large <= small + 10 * 8


def test_a_lookup_costs_the_same_in_any_table():
    def lookups(builder, x, y):
        with builder.loop(20):
            at = builder.convert(builder.load(x, [0]), INT)
            builder.store(y, (), builder.let(ops.SIN, builder.load(x, [at])), ops.ADD)

    steps = [
        outcome(differentiated(lookups, n), np.ones(n), checked=False)[0].steps for n in (50, 5000)
    ]
    assert steps[0] == steps[1]


def test_a_side_not_taken_asks_for_care_and_then_sends_nothing():
    program = differentiated(each(lambda x: ops.WHERE(x > 0, ops.SQRT(x), 0.0)), 2)
    with pytest.raises(Careful):
        outcome(program, [-1, 4])
    assert outcome(program, [-1, 4], careful=True)[2].tolist() == [0, 0.25]
    assert np.isnan(outcome(program, [-1, 4], checked=False)[2][0])


def test_a_true_zero_times_an_infinite_slope_stays_nan():
    program = differentiated(each(lambda x: ops.SQRT(x) ** 2), 2)
    np.testing.assert_equal(outcome(program, [0, 4], careful=True)[2], [np.nan, 1])


class Rule:
    def __init__(self, function):
        self.function = function

    def __call__(self, g, out, x):
        return (self.function(g, x),)


def test_a_rule_that_is_not_linear_runs_once_for_each_use_and_never_on_nothing():
    odd = Op("odd", "odd", lambda x: x, Rule(lambda g, x: ops.MINIMUM(g, 1.0) + 10))
    program = differentiated(each(lambda x: ops.WHERE(x > 0, 3 * odd(x) + 3 * odd(x), 0.0)), 2)
    assert outcome(program, [-1, 1])[2].tolist() == [0, 22]


def test_a_linear_rule_needs_no_guards():
    double = Op("double", "double", lambda x: 2 * x, Rule(lambda g, x: g * x + g))
    assert uses(differentiated(each(lambda x: ops.SIN(double(x))), 50), ops.WHERE) == 0


def test_taps_get_the_whole_gradient():
    def write(builder, x, y):
        constant = builder.let(ops.DETACH, builder.load(x, [0]))
        powers = builder.new((3,), F64)
        builder.store(powers, [0], constant)
        with builder.loop(2) as i:
            doubled = 2 * Term(builder, builder.load(powers, [i]))
            builder.store(powers, [Index.of(i) + 1], doubled.atom)
        builder.store(y, (), builder.let(ops.MUL, builder.load(powers, [2]), constant))
        return [constant, powers]

    *_, by_constant, by_powers = outcome(differentiated(write, 1), [3])
    assert (by_constant, by_powers.tolist()) == (24, [12, 6, 3])


@pytest.mark.parametrize("forward", [False, True])
def test_a_call_may_overwrite_what_an_earlier_one_gave(forward):
    def transpose(inputs, outputs, seeds):
        builder = Builder()
        gradient = builder.new((1,), F64)
        product = builder.let(ops.MUL, builder.load(seeds[0], [0]), builder.load(outputs[0], [0]))
        builder.store(gradient, [0], product)
        return builder.block, [gradient]

    def write(builder, x, y):
        given, made = builder.new((1,), F64), builder.new((1,), F64)
        builder.copy(given, x)
        with builder.loop(2):
            builder.add(Call("exp", lambda x: [np.exp(x)], (given,), (made,), transpose))
            builder.copy(given, made)
        builder.store(y, (), builder.load(made, [0]))

    slope = outcome(differentiated(write, 1, forward), [0.5])[2]
    np.testing.assert_allclose(slope, np.exp(np.exp(0.5) + 0.5), rtol=1e-12)


def test_a_loop_that_counts_down_may_stop_early():
    def write(builder, x, y):
        running, state = builder.new((), np.dtype(bool), True), builder.new((), F64, 1.0)
        with builder.loop(9, running, backwards=True) as i:
            product = Term(builder, builder.load(state)) * Term(builder, builder.load(x, [i]))
            builder.store(state, (), product.atom)
            builder.store(running, (), builder.let(ops.LESS, product.atom, literal(50, F64)))
        builder.store(y, (), builder.load(state))

    _, value, slopes = outcome(differentiated(write, 9), range(9))
    assert (value, slopes.tolist()) == (56, [0, 0, 0, 0, 0, 0, 0, 8, 7])


def test_the_directions_of_a_jacobian_stay_a_loop():
    builder, x, y = Builder(), Buffer((5,), F64), Buffer((), F64)
    slopes = Buffer((5,), F64)
    with builder.into([]) as body:
        pairs(builder, x, y)
    builder.add(record := Record(body))
    with builder.loop(5) as k:
        unit, found = builder.new((5,), F64, -0.0), builder.new((), F64, 0.0)
        builder.store(unit, [k], literal(1, F64))
        builder.add(Sweep(record, [(x, unit)], [(y, found)], forward=True))
        builder.store(slopes, [k], builder.load(found))
    body = optimize(Program([x, y, slopes], builder.block)).body
    assert sum(isinstance(it, Loop) for it in body) <= 2


def test_a_thing_that_is_named_twice_gets_its_gradient_twice():
    def write(builder, x, y):
        sine = builder.let(ops.SIN, builder.load(x, [0]))
        builder.store(y, (), (3 * Term(builder, sine)).atom)
        return [sine, sine]

    program = differentiated(write, 1)
    sweep, again = program.body[-1], Buffer((1,), F64)
    sweep.inputs = [*sweep.inputs, (program.externals[0], again)]
    program.externals.append(again)
    assert [x.item() for x in outcome(program, [0])[2:]] == [3, 3, 3, 3]
