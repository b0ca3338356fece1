"""Writes a Fork: a kernel for its pieces, the call that shares them out, and their totals."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from engine.compiler.cpu import native, threads
from engine.compiler.cpu.access import Accessor
from engine.compiler.cpu.builder import I8, POINTER, Register, Type
from engine.compiler.cpu.instructions import identity, instruction, stored, type_of
from engine.compiler.cpu.kernel import Kernel, Word
from engine.compiler.cpu.regions import Fork
from engine.compiler.ir.form import Buffer


def write_fork(k: Accessor, fork: Fork) -> None:
    k.plan.forks = True
    life = k.plan.lives.of[fork]
    child = k.child(life)
    child.forked = True
    copies = {total: k.plan.place(k.plan.row_bytes(total), True, life) for total in fork.totals}
    for total, copy in copies.items():  # the first piece, and the seams, use the total itself
        own = (child.piece > 0) & (child.piece < child.pieces)
        start = own.select(child.pointer(copy), child.address(total))
        with child.when(own):
            fill(child, total, start, child.value(identity(fork.totals[total], total.dtype)))
        child.move(total, start)
    child.define(fork.piece, child.piece)
    child.define(fork.pieces, child.pieces)
    child.block(fork.body)

    wanted, most = k.value(fork.count) // k.argument(fork.share), k.word(Word.THREADS)
    pieces = (wanted < 1).select(1, (wanted < most).select(wanted, most))
    job = k.argument([child.invocation()])
    k.invoke(k.argument([threads.sharing_out(k.plan)]).to(POINTER), job, pieces)
    if fork.seam:
        with k.loop(pieces * 2, start=pieces) as piece:
            k.invoke(job.to(POINTER), piece, pieces)
    if copies:
        merger = k.child(life)
        with merger.loop(merger.pieces, start=1) as piece:
            for total, copy in copies.items():
                theirs = merger.pointer(copy).at(I8, piece * merger.word(Word.STRIDE))
                _merge(merger, fork, total, theirs)
        k.invoke(k.argument([merger.invocation()]).to(POINTER), pieces, pieces)


def _each(
    k: Kernel, buffer: Buffer, count: int, do: Callable[[Type, Register | int], None]
) -> None:
    """Go through `count` elements by vectors, and through those left over one by one."""
    one = stored(type_of(buffer.dtype))
    wide = one.times(native.host().lanes(one.size))
    whole = count - count % wide.lanes
    if whole:
        with k.loop(whole, wide.lanes) as i:
            do(wide, i)
    if whole < count:
        do(one.times(count - whole), whole)


def fill(k: Kernel, buffer: Buffer, start: Register, x: Register) -> None:
    """Fill a buffer, or one entry along its OPEN axis."""
    x = x.to(stored(x.type))
    count = k.plan.row_bytes(buffer) // buffer.dtype.itemsize
    _each(k, buffer, count, lambda type, i: start.at(type, i).store(x.spread(type.lanes)))


def _merge(k: Kernel, fork: Fork, total: Buffer, theirs: Register) -> None:
    def merge(type: Type, i: Register | int) -> None:
        ours = k.address(total).at(type, i)
        both = [at.load(type).to(type_of(total.dtype)) for at in (ours, theirs.at(type, i))]
        ours.store(instruction(fork.totals[total], both, total.dtype, total.dtype).to(type))

    _each(k, total, prod(total.shape), merge)
