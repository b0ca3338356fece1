import _thread
import os
import runpy
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import ops
from engine.compiler import tuning
from engine.compiler.cpu import native
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import (
    BOOL,
    F32,
    F64,
    INT,
    LEAST,
    MOST,
    OPEN,
    Buffer,
    Call,
    Check,
    Pause,
    Program,
)  # fmt: skip
from engine.compiler.runtime.executable import Executable

two_threads = pytest.mark.parametrize("threads", [2], indirect=True)


def each(compute, *arrays, dtype=None):
    """Run `compute(builder, *numbers)` on each row. Only the last are left for one at a time."""
    b, count = Builder(), len(arrays[0])
    inputs = [Buffer(array.shape, array.dtype) for array in arrays]
    out = Buffer((2, count), np.dtype(dtype or arrays[0].dtype))
    for row, running in enumerate([None, b.new((), BOOL, True)]):  # in lanes, and not
        with b.loop(count, running) as i:
            b.store(out, [row, i], compute(b, *(b.load(x, [i]) for x in inputs)))
    result = np.empty(out.shape, out.dtype)
    Executable(Program([*inputs, out], b.block)).run([*arrays, result])
    np.testing.assert_array_equal(*result)
    return result[0].tolist()


def sum_of_sines():
    """Return an Executable, and a function that runs it on as many rows as it is given."""
    b, x, count, total = Builder(), Buffer((OPEN,), F64), Buffer((), INT), Buffer((), F64)
    with b.loop(b.load(count)) as i:
        b.store(total, (), b.let(ops.SIN, b.load(x, [i])), ops.ADD)
    executable = Executable(Program([x, count, total], b.block))

    def run(rows):
        executable.run([rows, np.array(len(rows)), total := np.zeros(())])
        return total.item()

    return run


@pytest.mark.parametrize("op", [integers.QUOTIENT, integers.REMAINDER, integers.SHIFT_RIGHT])
def test_integers_divide_and_shift_as_in_python_and_never_trap(op):
    numbers = [LEAST, -7, -2, -1, 0, 1, 3, 64, MOST]
    x, y = np.array([(x, y) for x in numbers for y in numbers]).T.copy()
    expected = [
        literal(op.forward(a, b), INT).value for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    assert each(lambda b, x, y: b.let(op, x, y), x, y) == expected


def test_floats_become_integers_by_saturating():
    x = np.array([np.nan, np.inf, -1e300, -2.9, 2.9] * 4)
    assert each(lambda b, x: b.convert(x, INT), x, dtype=INT) == [0, MOST, LEAST, -2, 2] * 4


def test_unsigned_numbers_convert_and_compare_as_such():
    x = np.array([2**64 - 1, 5] * 8, np.uint64)
    assert each(lambda b, x: b.convert(x, F64), x, dtype=F64) == [2.0**64, 5] * 8
    assert each(lambda b, x, y: b.let(ops.MAXIMUM, x, y), x, x[::-1].copy()) == [2**64 - 1] * 16


@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_difference_of_equal_products_is_zero(dtype):
    x = np.random.default_rng(0).random(40).astype(dtype)

    def subtracted(b, x, y):
        return b.let(ops.SUB, b.let(ops.MUL, x, x), b.let(ops.POWER, y, literal(2, dtype)))

    def from_a_shared_one(b, x):
        shared = b.load(b.new((), dtype, 0.1))
        return subtracted(b, x, shared)

    assert each(from_a_shared_one, np.full(40, 0.1, dtype)) == [0] * 40
    assert each(subtracted, x, x) == [0] * 40


@two_threads
@pytest.mark.parametrize("where", [3, 99_990])
def test_a_failed_check_shows_the_numbers_of_its_pass_and_the_next_run_works(threads, where):
    b, x = Builder(), Buffer((100_000,), F32)
    with b.loop(100_000) as i:
        number = b.load(x, [i])
        b.add(
            Check(b.let(ops.LESS, b.let(ops.EXP, number), literal(2, F32)), IndexError, (i, number))
        )
    executable, array = Executable(Program([x], b.block)), np.zeros(100_000, F32)
    array[where] = 2.5
    with pytest.raises(IndexError) as caught:
        executable.run([array])
    assert caught.value.args == (where, 2.5)
    executable.run([array * 0])


def test_a_call_runs_python_and_passes_on_its_exception():
    b, x, y = Builder(), Buffer((2, 2), F64), Buffer((2, 2), F64)
    b.add(Call("inverse", lambda x: [np.linalg.inv(x)], (x,), (y,)))
    executable, inverse = Executable(Program([x, y], b.block)), np.empty((2, 2))
    executable.run([np.diag([2.0, 4.0]), inverse])
    assert inverse.tolist() == [[0.5, 0], [0, 0.25]]
    with pytest.raises(np.linalg.LinAlgError):
        executable.run([np.zeros((2, 2)), inverse])


@pytest.mark.parametrize("array", [np.zeros(4), np.zeros(3, F32), np.zeros(6)[::2], [0.0] * 3])
def test_a_first_run_refuses_an_array_that_does_not_fit(array):
    with pytest.raises(ValueError, match=r"array of float64 with shape \(3,\)"):
        Executable(Program([Buffer((3,), F64)], [])).run([array])


def test_each_paused_run_resumes_with_its_own_numbers_any_number_of_times():
    b, count, total = Builder(), Buffer((), INT), Buffer((), INT)
    n, tape, ones = b.load(count), b.new((OPEN,), INT), b.new((OPEN,), INT, 1)
    with b.loop(n) as i:
        b.store(tape, [i], i)
    b.store(ones, [2], literal(5, INT))
    b.add(Pause())
    with b.loop(n, backwards=True) as i:
        b.store(total, (), b.let(ops.MUL, b.load(tape, [i]), b.load(ones, [i])), ops.ADD)
    executable = Executable(Program([count, total], b.block))
    paused = {n: executable.run([np.array(n), np.array(0)]) for n in (5000, 10, 0)}
    for n in [*paused] * 2:
        paused[n].resume([np.array(-1), result := np.array(0)])
        assert result == sum(range(n)) + 8 * bool(n)


def test_a_loop_that_keeps_too_much_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(tuning, "GROWTH_LIMIT", 2**20)
    b = Builder()
    tape = b.new((OPEN,), INT, name="the loop at model.py:7")
    with b.loop(MOST, b.new((), BOOL, True)) as i:
        b.store(tape, [i], i)
    with pytest.raises(MemoryError, match=r"backward pass.*model.py:7 reached 131,073 entries"):
        Executable(Program([], b.block)).run([])


def test_temporaries_that_are_never_alive_together_share_memory():
    b, x = Builder(), Buffer((10_000,), F64)
    last = x
    for _ in range(20):
        b.copy(new := b.new(x.shape, F64), last)
        last = new
    b.copy(x, last, ops.ADD)
    executable = Executable(Program([x], b.block))
    executable.run([array := np.arange(10_000.0)])
    assert (array == 2 * np.arange(10_000)).all()
    assert executable._machine.shared_bytes < 2.1 * array.nbytes
    assert len(executable._machine.kept_alive[0]) <= 8, "equal nests are one kernel"


@two_threads
@pytest.mark.parametrize("endless", [0, 63], ids=["in the caller", "in a worker"])
def test_ctrl_c_stops_an_endless_loop(threads, endless):
    b, counts, out = Builder(), Buffer((64,), INT), Buffer((64,), F64)
    with b.loop(64) as row, b.loop(b.load(counts, [row])):
        b.store(out, [row], b.let(ops.SIN, b.load(out, [row])))
    executable = Executable(Program([counts, out], b.block))
    arrays = [np.full(64, 100_000), np.ones(64)]
    executable.run(arrays)
    arrays[0][endless] = MOST
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        executable.run(arrays)


@two_threads
def test_python_threads_share_an_executable_and_results_repeat(threads):
    run, rows = sum_of_sines(), np.random.default_rng(0).random((8, 50_000))
    alone = [*map(run, rows)]
    np.testing.assert_allclose(alone, np.sin(rows).sum(axis=1), rtol=1e-12)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(run, [*rows] * 20)] == alone * 20
    time.sleep(0.05)  # and the worker falls asleep
    assert run(rows[0]) == alone[0]
    assert [run(rows[0, :n]) for n in (0, 1)] == [0, pytest.approx(np.sin(rows[0, 0]))]


@two_threads
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_workers_of_its_own(threads):
    run, rows = sum_of_sines(), np.linspace(0, 1, 100_000)
    expected = run(rows)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        os._exit(0 if run(rows) == expected and threading.active_count() == 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


@two_threads
@pytest.mark.skipif(sys.platform == "win32", reason="there llvmlite emits ELF for any target")
@pytest.mark.parametrize("processor", ["avx2"], indirect=True)  # whose vectors are as wide
def test_kernels_compile_for_arm(threads, processor, monkeypatch):
    sources, compiled = {}, native.compiled
    monkeypatch.setattr(
        native, "compiled", lambda new: sources.update(compiled(new)) or compiled(new)
    )
    sum_of_sines()(np.ones(3))
    native.llvm.initialize_all_targets()
    native.llvm.initialize_all_asmprinters()
    apple = native.Processor("arm64-apple-darwin", "apple-m1", "")
    monkeypatch.setattr(native, "host", lambda: apple)
    code = native._object_code({f"f{k}": x for k, x in enumerate(sources)})
    assert code[:8].hex() == "cffaedfe0c000001"  # 64-bit Mach-O, for ARM
    assert len(sources) >= 4 and f"_f{len(sources) - 1}\0".encode() in code


@pytest.mark.parametrize("processor", ["x86-64"], indirect=True)
@pytest.mark.parametrize("op", [ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT])
def test_a_processor_that_cannot_round_finds_the_c_library(processor, op):
    x = np.arange(-8, 8) / 2
    assert each(lambda b, x: b.let(op, x), x) == [*map(op.forward, x.tolist())]


def test_a_missing_llvmlite_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    with pytest.raises(ImportError, match="compiling needs llvmlite"):
        runpy.run_path(native.__file__)
