import numpy as np
import pytest
from interpreter import run

from engine import ops
from engine.compiler.ir import integers
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.checker import check
from engine.compiler.ir.form import F64, INT, Branch, Buffer, Index, Let, Loop, Program, walk
from engine.compiler.passes.edges import split_edges
from engine.compiler.passes.prune import prune
from engine.compiler.passes.share import share


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("reach", [-2, -1, 1, 3])
def test_the_middle_of_a_ring_has_no_wrapping_and_no_branch(reach, backwards):
    b, x = Builder(), Buffer((40,), F64)
    with b.loop(40, backwards=backwards) as j:
        around = b.let(integers.REMAINDER, b.atom(Index.of(j) + reach), literal(40, INT))
        with b.when(b.let(ops.LESS, literal(0, INT), j)):
            b.store(x, [j], b.load(x, [around]), ops.ADD)
    before = Program([x], b.block)
    check(after := prune(share(split_edges(before))))
    results = [np.arange(40.0), np.arange(40.0)]
    for program, result in zip((before, after), results, strict=True):
        run(program, [result])
    assert results[0].tolist() == results[1].tolist()
    (middle,) = [it for it in after.body if isinstance(it, Loop) and it.count.high > 30]
    assert not any(isinstance(it, Branch) for it in walk(middle.body))
    assert all(it.op is not integers.REMAINDER for it in middle.body if isinstance(it, Let))
