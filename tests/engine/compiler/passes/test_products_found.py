"""What the passes over loops make of the programs that they are meant for."""

import itertools
from contextlib import ExitStack

import numpy as np
import pytest
from interpreter import run

from engine import ops
from engine.compiler.cpu.passes.distribute import distribute
from engine.compiler.cpu.passes.divide import divide
from engine.compiler.cpu.passes.layouts import choose_layouts
from engine.compiler.cpu.passes.packing import pack
from engine.compiler.ir.builder import Builder
from engine.compiler.ir.checker import check
from engine.compiler.ir.form import F32, F64, Buffer, Loop, New, Program, Store, walk
from engine.compiler.ir.products import Copy, Product
from engine.compiler.passes.dependence import sharing
from engine.compiler.passes.fuse import fuse
from engine.compiler.passes.products import find_products


def through(program, *passes):
    for step in passes:
        program = step(program)
        check(program)
    return program


def every(program, kind):
    return [it for it in walk(program.body) if isinstance(it, kind)]


def lengths(product):
    return sorted(count.high for _, count in product.axes)


def assert_same_results(*programs):
    outcomes = []
    for program in programs:
        rng = np.random.default_rng(0)
        arrays = [np.array(rng.normal(size=x.shape), x.dtype) for x in program.externals]
        run(program, arrays)
        outcomes.append(np.concatenate([array.ravel() for array in arrays]))
    np.testing.assert_allclose(*outcomes, rtol=1e-5, atol=1e-6)


def multiply(b, out, at, left, i, right, j):
    b.store(out, at, b.let(ops.MUL, b.load(left, i), b.load(right, j)), ops.ADD)


def test_what_passes_share_is_sorted_by_buffer():
    b = Builder()
    own, total, window, state = (Buffer(shape, F64) for shape in [(32,), (), (11,), ()])
    with b.loop(8) as i, b.loop(4) as k:
        private = b.new((), F64, 1.0)
        x = b.load(private)
        b.store(own, [b.index(i) * 4 + k], x)
        b.store(total, [], x, ops.ADD)
        b.store(window, [b.index(i) + k], x, ops.ADD)
        b.store(state, [], b.let(ops.MUL, b.load(state), x))
    found = sharing(b.block[0])
    assert (found.private, found.apart, found.carried) == ({private}, {own}, {state})
    assert (set(found.totals), found.same) == ({total, window}, {total})


def test_a_formula_on_arrays_becomes_one_loop_with_no_array_of_its_own():
    b, x, y = Builder(), Buffer((50,), F64), Buffer((), F64)
    square, step, wave = (b.new((n,), F64) for n in (50, 49, 49))
    with b.loop(50) as i:
        b.store(square, [i], b.let(ops.MUL, *[b.load(x, [i])] * 2))
    with b.loop(49) as i:
        b.store(step, [i], b.let(ops.SUB, b.load(square, [b.index(i) + 1]), b.load(square, [i])))
    with b.loop(49) as i:
        b.store(wave, [i], b.let(ops.SIN, b.load(step, [i])))
    for _ in range(2):
        with b.loop(49) as i:
            b.store(y, [], b.load(wave, [i]), ops.ADD)
    program = Program([x, y], b.block)
    fused = through(program, fuse)
    assert len(every(fused, Loop)) == 1
    assert all(new.buffer.shape == () for new in every(fused, New))
    assert_same_results(program, fused)


def test_a_copy_is_kept_if_its_source_changes_before_it_is_read():
    b, x = Builder(), Buffer((6,), F64)
    old = b.new((6,), F64)
    b.copy(old, x)
    with b.loop(6) as i:
        b.store(x, [i], b.load(old, [b.index(i) * -1 + 5]))
    program = Program([x], b.block)
    assert_same_results(program, through(program, fuse))


@pytest.mark.parametrize("order", list(itertools.permutations("ijk")), ids="".join)
def test_three_loops_in_any_order_are_one_product(order):
    b, sizes = Builder(), {"i": 6, "j": 7, "k": 8}
    x, w, y = (Buffer(shape, F64) for shape in [(6, 8), (8, 7), (6, 7)])
    with ExitStack() as stack:
        at = {name: stack.enter_context(b.loop(sizes[name])) for name in order}
        multiply(b, y, [at["i"], at["j"]], x, [at["i"], at["k"]], w, [at["k"], at["j"]])
    program = Program([x, w, y], b.block)
    found = through(program, find_products, distribute)
    assert [lengths(it) for it in found.body] == [[6, 7, 8]]
    assert_same_results(program, found)


def neurons(rows, inputs, outputs):
    """`[tanh(sum(w * x)) for each neuron]` for each row, with weights of another type."""
    b = Builder()
    x, w, y = (
        Buffer((rows, inputs), F64),
        Buffer((outputs, inputs), F32),
        Buffer((rows, outputs), F32),
    )
    with b.loop(rows) as r, b.loop(outputs) as j:
        total = b.new((), F32, 0.0)
        with b.loop(inputs) as k:
            term = b.let(ops.MUL, b.convert(b.load(x, [r, k]), F32), b.load(w, [j, k]))
            b.store(total, [], term, ops.ADD)
        b.store(y, [r, j], b.let(ops.TANH, b.load(total)))
    return Program([x, w, y], b.block)


def test_a_list_of_neurons_is_a_product_and_a_loop():
    program = neurons(5, 9, 8)
    found = through(program, find_products, distribute, choose_layouts, pack)
    (product,) = every(found, Product)
    assert lengths(product) == [5, 8, 9]
    assert product.fresh
    assert {source.buffer.dtype for source in product.sources} == {F32}
    assert every(found, Copy)
    assert_same_results(program, found)


def test_many_rows_go_through_in_tiles():
    found = through(neurons(10**6, 100, 50), find_products, distribute)
    assert max(np.prod(new.buffer.shape) for new in every(found, New)) <= 2**18


def test_tiny_matrices_are_left_to_the_loop_over_rows():
    program = neurons(1000, 3, 3)
    assert through(program, find_products, distribute) is program


def test_products_outside_a_recurrence_leave_its_loop():
    b, (rows, steps, width) = Builder(), (4, 5, 8)
    x, y = Buffer((rows, steps, width), F64), Buffer((rows, width), F64)
    w, u, g = (Buffer((width, width), F64) for _ in range(3))
    with b.loop(rows) as r:
        h = b.new((width,), F64, 0.0)
        with b.loop(steps) as t:
            a = b.new((width,), F64, 0.0)
            with b.nest((width, width)) as (j, k):
                multiply(b, a, [j], u, [k, j], h, [k])
                multiply(b, a, [j], w, [k, j], x, [r, t, k])
            with b.nest((width, width)) as (j, k):
                multiply(b, g, [k, j], a, [j], x, [r, t, k])
            with b.loop(width) as j:
                b.store(h, [j], b.let(ops.TANH, b.load(a, [j])))
        with b.loop(width) as j:
            b.store(y, [r, j], b.load(h, [j]))
    program = Program([x, y, w, u, g], b.block)
    found = through(program, find_products, distribute)
    assert [lengths(it) for it in found.body if isinstance(it, Product)] == [[4, 5, 8, 8]] * 2
    assert [lengths(it) for it in every(found, Product)][1] == [4, 8, 8]
    assert_same_results(program, found)


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
def test_a_gradient_goes_to_the_optimizer_in_blocks(threads):
    b = Builder()
    x, d, w = (Buffer(shape, F32) for shape in [(32, 600), (32, 128), (600, 128)])
    g = b.new(w.shape, F32, 0.0)
    with b.nest((32, 128, 600)) as (r, j, k):
        multiply(b, g, [k, j], x, [r, k], d, [r, j])
    b.copy(w, g, ops.ADD)
    found = through(Program([x, d, w], b.block), find_products, distribute, divide)
    assert max(np.prod(new.buffer.shape) for new in every(found, New)) < 600 * 128 / 8
    assert [store.buffer for store in every(found, Store)] == [w]
