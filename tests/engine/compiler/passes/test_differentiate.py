"""Derivatives of random forms, against finite differences through the interpreter."""

import numpy as np
import pytest
from interpreter import run
from random_forms import SIZE, function, vector

from engine import ops
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.form import F64, Buffer, Pause, Program, Record, Sweep
from engine.compiler.passes.careful import Careful
from engine.compiler.pipeline import optimize


def results(program, *inputs):
    """Optimize and run as the runtime does. Externals past `inputs` start at zero."""
    for careful in (False, True):
        arrays = [x.copy() for x in inputs]
        arrays += [np.zeros(x.shape) for x in program.externals[len(inputs) :]]
        try:
            run(optimize(program, careful), arrays)
            return arrays[len(inputs) :]
        except Careful:
            assert not careful


def differences(write, at):
    """Return the value and the Jacobian of what `write(builder, x, y)` computes."""
    builder, x, y = Builder(), vector("x"), vector("y")
    write(builder, x, y)
    program = Program([x, y], builder.block)
    if any(isinstance(it, Sweep) for it in program.body):
        program = optimize(program, careful=True)

    def value(point):
        run(program, [point.copy(), out := np.zeros(SIZE)])
        return out

    def slopes(h):
        return np.array([(value(at + d) - value(at - d)) / (2 * h) for d in h * np.eye(SIZE)]).T

    return value(at), slopes(1e-6)


def record(builder, write, source):
    x, y = builder.new((SIZE,), F64), builder.new((SIZE,), F64)
    builder.copy(x, source)
    with builder.into([]) as body:
        write(builder, x, y)
    builder.add(recorded := Record(body))
    return recorded, x, y


def sweep(builder, recorded, x, y, given, filled, forward):
    ends = (given, filled) if forward else (filled, given)
    builder.add(Sweep(recorded, [(x, ends[0])], [(y, ends[1])], forward))


def check_derivative(write, seed, forward, many):
    at, direction = np.random.default_rng(seed).uniform(-1, 1, (2, SIZE))
    value, jacobian = differences(write, at)
    jacobian = jacobian.T if forward else jacobian
    builder, point, given, out = Builder(), vector("point"), vector("given"), vector("out")
    recorded, x, y = record(builder, write, point)
    builder.copy(out, y)
    if many:
        slopes = Buffer((SIZE, SIZE), F64, "slopes")
        if seed % 2:
            builder.add(Pause())
        with builder.loop(SIZE) as i:
            builder.copy(x, given)  # what the Record read is overwritten
            unit, row = builder.new((SIZE,), F64, -0.0), builder.new((SIZE,), F64, 0.0)
            builder.store(unit, [i], builder.convert(builder.atom(1), F64))
            sweep(builder, recorded, x, y, unit, row, forward)
            with builder.loop(SIZE) as k:
                builder.store(slopes, [i, k], builder.load(row, [k]))
    else:
        slopes, jacobian = vector("slopes"), direction @ jacobian
        sweep(builder, recorded, x, y, given, slopes, forward)
    found = results(Program([point, given, out, slopes], builder.block), at, direction)
    np.testing.assert_allclose(found[0], value, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(found[1], jacobian, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("seed", range(16))
def test_first_derivatives_of_random_forms(seed, forward, many):
    check_derivative(lambda builder, x, y: function(builder, seed, x, y), seed, forward, many)


@pytest.mark.parametrize("outer", [False, True])
@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("seed", range(100, 104))
def test_second_derivatives_of_random_forms(seed, inner, outer):
    def derivative(builder, x, y):
        recorded, a, b = record(builder, lambda *args: function(args[0], seed, *args[1:]), x)
        given = builder.new((SIZE,), F64)
        builder.copy(given, x)
        with builder.loop(SIZE) as i:
            builder.store(y, [i], builder.let(ops.SIN, builder.load(b, [i])))
        sweep(builder, recorded, a, b, given, y, inner)

    check_derivative(derivative, seed, outer, many=False)
