"""The passes, in their order."""

from collections.abc import Callable
from functools import partial

from engine.compiler.cpu.passes.distribute import distribute
from engine.compiler.cpu.passes.divide import divide
from engine.compiler.cpu.passes.interchange import interchange
from engine.compiler.cpu.passes.layouts import choose_layouts
from engine.compiler.cpu.passes.packing import pack
from engine.compiler.cpu.passes.prefetch import prefetch
from engine.compiler.cpu.passes.sink import sink
from engine.compiler.cpu.passes.tabulate import tabulate
from engine.compiler.ir.form import Program
from engine.compiler.passes.accumulate import accumulate
from engine.compiler.passes.calls import share_calls
from engine.compiler.passes.careful import watch_for_nan
from engine.compiler.passes.choose import choose
from engine.compiler.passes.composites import open_composites
from engine.compiler.passes.copies import skip_copies, write_in_place
from engine.compiler.passes.differentiate import differentiate
from engine.compiler.passes.edges import split_edges
from engine.compiler.passes.fuse import fuse, fuse_records
from engine.compiler.passes.hoist import hoist_arrays
from engine.compiler.passes.products import find_products
from engine.compiler.passes.prune import prune
from engine.compiler.passes.rounding import keep_rounding
from engine.compiler.passes.share import share
from engine.compiler.passes.twins import merge_twins
from engine.compiler.passes.unroll import split, unroll
from engine.compiler.passes.windows import join_windows
from engine.compiler.passes.windows.padding import pad

Pass = Callable[[Program], Program]
TIDY: list[Pass] = [share, prune]
PREPARE: list[Pass] = [unroll, split, *TIDY, fuse_records, split, *TIDY, accumulate, prune]

# Each is called with a pass's name and its result. The tests put the checker here.
observers: list[Callable[[str, Program], None]] = []


def passes(careful: bool, checked: bool) -> list[Pass]:
    return [
        *([watch_for_nan] if checked and not careful else []),
        *TIDY, accumulate, choose, *TIDY,
        *([] if careful else [partial(pad, checked=checked)]),
        *TIDY, accumulate, prune, join_windows, hoist_arrays, *PREPARE,
        partial(differentiate, careful=careful, tidy=partial(run, PREPARE)), open_composites,
        unroll, split, *TIDY, skip_copies, share_calls,
        fuse, *TIDY, accumulate, prune,
        find_products, distribute, choose_layouts, interchange, sink, divide,
        partial(pack, watched=not checked), fuse, write_in_place, split_edges,
        unroll, split, *TIDY, merge_twins, tabulate, prune, keep_rounding, prefetch,
    ]  # fmt: skip


def optimize(program: Program, careful: bool = False, checked: bool = True) -> Program:
    """Return a program that does the same, ready for lowering. `program` is left as it is.

    Unless `careful`, a derivative that holds a NaN raises `Careful`. A caller that looks for NaN
    itself turns that off with `checked`.
    """
    return run(passes(careful, checked), program)


def run(steps: list[Pass], program: Program) -> Program:
    idle: set[Pass] = set()  # those that would find nothing to do
    for step in steps:
        if step in idle:
            continue
        before, program = program, step(program)
        if step in TIDY:
            idle = {step, *idle.intersection(TIDY)}
        else:
            idle = {step, *idle} if program is before else set()
        for observer in observers:
            observer(getattr(step, "func", step).__name__, program)
    return program
