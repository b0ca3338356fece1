"""What runs in lanes and on threads, and that moving it there changes no result."""

import os
import random

import numpy as np
import pytest
from interpreter import run

from engine import grad, jit, ops
from engine.compiler import tuning
from engine.compiler.cpu.regions import Fork, Lanes, Range, Turn
from engine.compiler.cpu.schedule import schedule
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import F64, INT, Buffer, Index, Let, Program, Var, walk
from engine.compiler.ir.products import Access, Product
from engine.compiler.runtime.executable import Executable


def scheduled(b, *externals):
    """Compare the machine code with the interpreter, and return all the scheduled statements."""
    program, numbers = Program(list(externals), b.block), np.random.default_rng(0)
    expected = [numbers.uniform(1, 2, x.shape) for x in externals]
    found = [array.copy() for array in expected]
    run(program, expected)
    Executable(program).run(found)
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-10, atol=1e-12)
    return list(walk(schedule(b.block)))


def in_lanes(statements):
    return [s for lanes in statements if isinstance(lanes, Lanes) for s in walk(lanes.body)]


@pytest.mark.parametrize("backwards", [False, True])
def test_slow_functions_of_the_time_and_of_the_results_leave_a_recurrence(backwards):
    b, path = Builder(), Buffer((1100,), F64)
    t, x, total = (Buffer((), F64) for _ in range(3))
    with b.loop(1100, backwards=backwards) as i:
        now = b.load(t)
        push = b.let(ops.COS, b.let(ops.MUL, now, b.load(path, [i])))
        new = b.let(ops.ADD, b.let(ops.TANH, b.load(x)), b.let(ops.ABS, push))
        b.store(x, (), new)
        b.store(total, (), b.let(ops.MUL, b.let(ops.LOG, new), now), ops.ADD)
        b.store(t, (), b.let(ops.ADD, now, literal(0.01, F64)))
    moved = {s.op for s in in_lanes(scheduled(b, path, t, x, total)) if isinstance(s, Let)}
    assert {ops.COS, ops.LOG} <= moved and ops.TANH not in moved


@pytest.mark.parametrize("contiguous", [0, 1])
def test_the_lanes_go_along_memory(contiguous):
    b, x, sums = Builder(), Buffer((48, 48), F64), Buffer((48,), F64)
    with b.loop(48) as i, b.loop(48) as j:
        b.store(sums, [i], b.load(x, [i, j] if contiguous else [j, i]), ops.ADD)
    (chosen,) = [s for s in scheduled(b, x, sums) if isinstance(s, Range) and s.side_by_side]
    assert chosen.index is (i, j)[contiguous]


@pytest.mark.parametrize("length", [3, 6, 21])
def test_rows_with_a_recurrence_are_turned_into_the_lanes(length):
    b, x, y = Builder(), Buffer((37, length), F64), Buffer((37, length), F64)
    with b.loop(37) as row:
        carried = b.new((), F64, 0)
        with b.loop(length) as k:
            b.store(
                carried, (), b.let(ops.SIN, b.let(ops.ADD, b.load(carried), b.load(x, [row, k])))
            )
            b.store(y, [row, k], b.load(carried))
    turns = [(s.buffer, s.back) for s in scheduled(b, x, y) if isinstance(s, Turn)]
    assert turns == [(x, False), (y, True)]


@pytest.mark.parametrize("threads", [3], indirect=True)
def test_a_stencil_adds_in_place_on_threads(threads, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_PIECE", 10)
    b, x, g = Builder(), Buffer((1001,), F64), Buffer((1003,), F64)
    with b.loop(1001) as i:
        for shift in range(3):
            b.store(g, [Index.of(i) + shift], b.load(x, [i]), ops.ADD)
    (fork,) = [s for s in scheduled(b, x, g) if isinstance(s, Fork)]
    assert fork.seam == 2 and not fork.totals


def test_a_huge_product_is_done_in_slices_so_that_ctrl_c_is_heard(monkeypatch):
    monkeypatch.setattr(tuning, "LONGEST_CALL", 100)
    b, (i, j, k) = Builder(), (Var(INT, 0, n - 1) for n in (150, 8, 5))
    out, left, right = (
        Access(Buffer((x.high + 1, y.high + 1), F64), (Index.of(x), Index.of(y)))
        for x, y in ((i, j), (i, k), (k, j))
    )
    axes = tuple((x, literal(x.high + 1, INT)) for x in (i, j, k))
    b.add(Product(axes, out, (left, right), fresh=True))
    loop, *_ = scheduled(b, out.buffer, left.buffer, right.buffer)
    assert loop.count.high == 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRADWALK_SEEDS", 8))))
def test_a_table_is_filled_along_a_wavefront_whatever_neighbours_it_uses(seed, monkeypatch):
    monkeypatch.setattr(tuning, "BAND", 4)
    monkeypatch.setattr(tuning, "WORTH_SKEWING", 100)
    b, choose = Builder(), random.Random(seed)
    table, by_row, by_column = Buffer((12, 33), F64), Buffer((10,), F64), Buffer((31,), F64)
    with b.loop(10, backwards=choose.random() < 0.5) as i:
        total = b.new((), F64, 0)
        with b.loop(31, backwards=choose.random() < 0.5) as j:
            near = [[Index.of(x) + choose.randrange(3) for x in (i, j)] for _ in range(4)]
            x = b.let(ops.SIN, b.let(ops.SUB, b.load(table, near[0]), b.load(table, near[1])))
            b.store(table, near[2], x)
            b.store(table, near[3], b.let(ops.MUL, x, x), ops.ADD)
            b.store(total, (), x, ops.ADD)
            b.store(by_column, [j], x, ops.ADD)
        b.store(by_row, [i], b.load(total))
    statements = scheduled(b, table, by_row, by_column)
    assert any(table in s.writes() for s in in_lanes(statements))


def test_a_row_is_not_written_back_whole_where_other_threads_may_have_parts_of_it():
    b, x, y = Builder(), Buffer((64,), F64), Buffer((64, 2), F64)
    with b.loop(2) as column, b.loop(64) as row:
        b.store(y, [row, column], b.let(ops.SIN, b.load(x, [row])), ops.ADD)
    statements = scheduled(b, x, y)
    assert in_lanes(statements) and not any(isinstance(s, Turn) for s in statements)


def test_rows_of_bools_are_turned_as_bytes():
    def peaks(x):
        y = np.zeros((8, 4, 7))
        for c in range(8):
            for k in range(7):
                for i in range(8):
                    for j in range(4):
                        y[i, j, k] = max(y[i, j, k], x[c, i, k] + j)
        return y.sum()

    x = np.random.default_rng(0).normal(size=(8, 8, 7))
    expected = sum((x == x.max(0)) & (x + j > 0) for j in range(4))
    np.testing.assert_array_equal(jit(grad(peaks))(x), expected)
