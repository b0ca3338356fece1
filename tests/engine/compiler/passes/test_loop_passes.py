"""Each pass over loops keeps the meaning of random programs."""

import numpy as np
import pytest
from interpreter import run
from loop_programs import random_program

from engine.compiler import tuning
from engine.compiler.cpu.passes.distribute import distribute
from engine.compiler.cpu.passes.divide import divide
from engine.compiler.cpu.passes.interchange import interchange
from engine.compiler.cpu.passes.layouts import choose_layouts
from engine.compiler.cpu.passes.packing import pack
from engine.compiler.ir.checker import check
from engine.compiler.ir.printer import show
from engine.compiler.passes.dependence import Footprint
from engine.compiler.passes.fuse import fuse
from engine.compiler.passes.products import find_products
from engine.compiler.runtime.executable import Executable


def work(seed):
    touches = Footprint(random_program(seed)[0].body).touches.values()
    return sum(touch.times for each in touches for touch in each)


SMALL = [seed for seed in range(80) if work(seed) < 6000]  # as the interpreter is slow
PASSES = [fuse, find_products, distribute, choose_layouts, interchange, divide, pack, fuse]


@pytest.fixture
def eager_to_act(monkeypatch):
    """Treat tiny arrays as if they were large."""
    small = dict(SMALLEST_PRODUCT=2, FIRST_CACHE=64, SECOND_CACHE=4096, WORTH_DIVIDING=60)
    for name, value in small.items():
        monkeypatch.setattr(tuning, name, value)


def results(program, arrays, run=run):
    arrays = [array.copy() for array in arrays]
    run(program, arrays)
    return np.concatenate([array.ravel() for array in arrays])


@pytest.mark.parametrize("threads", [2], indirect=True)
@pytest.mark.parametrize("seed", SMALL)
def test_random_programs_keep_their_results(eager_to_act, threads, seed):
    program, arrays = random_program(seed)
    expected = results(program, arrays)
    for step in PASSES:
        old, before = program, show(program)
        program = step(program)
        check(program)
        assert show(old) == before, f"{step.__name__} changed its input"
        if step is fuse or step is distribute:
            np.testing.assert_allclose(
                results(program, arrays), expected, 1e-4, 1e-5, err_msg=step.__name__
            )
    if seed % 4 == 0:
        native = results(program, arrays, lambda program, arrays: Executable(program).run(arrays))
        np.testing.assert_allclose(native, expected, 1e-4, 1e-5)
