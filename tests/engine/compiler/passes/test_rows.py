"""The loops over rows, against the same statements on whole arrays."""

import random
from contextlib import contextmanager

import numpy as np
import pytest
from interpreter import run

from engine import ops
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.checker import check
from engine.compiler.ir.form import F64, INT, BatchMean, Buffer, Call, Index, Literal, Program
from engine.compiler.passes.rows import Batch, Rows, RowWriter, copy, part

COUNT = 4


def over_rows(body, x, w, y):
    builder, columns, results = Builder(), Buffer((COUNT, 3), F64), Buffer((COUNT, 3), F64)

    @contextmanager
    def each():
        with builder.loop(COUNT) as row:
            yield (Index.of(row),)

    def leave(row, found):
        copy(builder, part(results, *row), found[0], y)

    batch = Batch(each, lambda row: {x: part(columns, *row)}, leave, Literal(COUNT, INT))
    RowWriter(Rows(body, [x], [y]), builder, batch)
    return Program([columns, w, results], builder.block)


@pytest.mark.parametrize("seed", range(60))
def test_random_bodies_with_stores_calls_and_means(seed):
    choose, generator, builder = random.Random(seed), np.random.default_rng(seed), Builder()
    x, w, y = (Buffer((3,), F64) for _ in range(3))
    X, W = generator.normal(size=(COUNT, 3)), generator.normal(size=3)
    arrays = {x: X, w: np.tile(W, (COUNT, 1))}
    numbers = {builder.load(w, [0]): arrays[w][:, 0]}
    for _ in range(14):
        source, number = choose.choice(list(arrays)), choose.choice(list(numbers))
        kind, own = choose.randrange(6), list(arrays)[2:]
        if kind == 0:
            numbers[builder.load(source, [1])] = arrays[source][:, 1].copy()
            continue
        target = choose.choice(own) if own and kind == 1 else builder.new((3,), F64, 0.5)
        if kind == 2:
            builder.add(BatchMean(target, source))
            arrays[target] = np.tile(arrays[source].mean(axis=0), (COUNT, 1))
        elif kind == 3:
            builder.add(Call("flip", lambda a: [a[::-1]], (source,), (target,)))
            arrays[target] = arrays[source][:, ::-1].copy()
        else:
            with builder.loop(3) as i:
                product = builder.let(ops.MUL, builder.load(source, [i]), number)
                builder.store(target, [i], product, ops.ADD)
            arrays[target] = arrays.get(target, 0.5) + arrays[source] * numbers[number][:, None]
    builder.copy(y, x)
    for buffer in arrays:
        builder.copy(y, buffer, ops.ADD)
    program, found = over_rows(builder.block, x, w, y), np.empty((COUNT, 3))
    check(program)
    run(program, [X, W, found])
    np.testing.assert_allclose(found, X + sum(arrays.values()), rtol=1e-9, atol=1e-12)


def test_what_the_rows_share_is_computed_once():
    builder, (x, w, y) = Builder(), (Buffer((3,), F64) for _ in range(3))
    first = builder.load(x, [0])
    scale = builder.let(ops.EXP, builder.load(w, [0]))
    builder.store(y, [0], builder.let(ops.MUL, first, scale))
    *_, exponential, loop = over_rows(builder.block, x, w, y).body
    assert exponential.op is ops.EXP and loop.count.value == COUNT
