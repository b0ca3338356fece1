"""Writes a Turn: the rows of the lanes' passes become a vector for each column, or the reverse."""

from __future__ import annotations

from math import prod

from engine.compiler import tuning
from engine.compiler.cpu import masks, native
from engine.compiler.cpu.access import Accessor
from engine.compiler.cpu.builder import I8, I64, POINTER, VOID, Register
from engine.compiler.cpu.instructions import type_of
from engine.compiler.cpu.products import kernel
from engine.compiler.cpu.regions import Turn
from engine.compiler.cpu.varying import flat
from engine.compiler.ir.form import INT, OPEN, Buffer, Index, Literal, Var
from engine.compiler.ir.products import Access, Copy


def write_turn(k: Accessor, s: Turn) -> None:
    first = flat(s.buffer, [*s.row, *(Index() for _ in s.copy.shape)])
    size, step, start = prod(s.copy.shape), k.step(first), k.element(s.buffer, first)
    assert step
    rows = k.constant(I64, k.width) if k.mask is None else k.lanes_running()
    if s.is_short:
        for line in range(0, k.width * size * s.copy.dtype.itemsize, tuning.ALIGNMENT):
            masks.prefetch(start.at(I8, line + tuning.READ_AHEAD), s.back)
        _in_registers(k, s, start, rows)
        return
    if not s.back and step == size:  # the processor reads ahead well only in one straight line
        with k.loop(rows * (size * s.copy.dtype.itemsize), tuning.ALIGNMENT) as at:
            k.emit(I8, f"load volatile i8, {start.at(I8, at)}")
    lane, entry = Var(INT, 0, k.width - 1), Var(INT, 0, size - 1)
    numbers = Buffer((OPEN,), s.copy.dtype)
    sides = [
        (Access(numbers, (Index.of(entry) * k.width + lane,)), k.address(s.copy)),
        (Access(numbers, (Index.of(lane) * step + entry,)), start),
    ]
    (out, target), (source, origin) = sides[::-1] if s.back else sides
    copy = Copy(((lane, Var(INT, 1, k.width)), (entry, Literal(size, INT))), out, (source,))
    k.call(VOID, k.argument(kernel(copy)).to(POINTER), target, origin, rows)


def _in_registers(k: Accessor, s: Turn, start: Register, rows: Register) -> None:
    """Short rows that touch are one stretch of memory, which perfect shuffles transpose."""
    size, lanes = prod(s.copy.shape), min(native.host().lanes(s.copy.dtype.itemsize), k.width)
    type, columns = type_of(s.copy.dtype, lanes), [Index(offset=n) for n in range(size)]
    whole = [k.read(s.copy, column) for column in columns] if s.back else []
    parts = []
    for first in range(0, k.width, lanes):
        offsets = range(first * size, (first + lanes) * size, lanes)
        places = [
            (start.at(type, at), k.mask and masks.below(rows * size - at, lanes)) for at in offsets
        ]
        if s.back:
            vectors = _shuffled([x.shuffle(x, range(first, first + lanes)) for x in whole], True)
            for (place, mask), x in zip(places, vectors, strict=True):
                masks.store(place, x, mask)
        else:
            parts.append(_shuffled([masks.load(at, type, mask) for at, mask in places], False))
    for column, pieces in zip(columns, zip(*parts, strict=True), strict=False):
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = tuple(x.shuffle(y, range(2 * x.type.lanes)) for x, y in pairs)
        k.write(s.copy, column, pieces[0])


def _shuffled(vectors: list[Register], back: bool) -> list[Register]:
    """Riffle the two halves together once for each doubling of the lanes, or undo that."""
    lanes = vectors[0].type.lanes
    count = lanes * len(vectors)
    order = [n // 2 + n % 2 * count // 2 for n in range(count)]
    order = sorted(range(count), key=order.__getitem__) if back else order

    def pick(wanted: list[int]) -> Register:
        x, y = (
            wanted[0] // lanes,
            next((n // lanes for n in wanted if n // lanes != wanted[0] // lanes), 0),
        )
        return vectors[x].shuffle(
            vectors[y], [n % lanes + lanes * (n // lanes != x) for n in wanted]
        )

    for _ in range(lanes.bit_length() - 1):
        vectors = [pick(order[at : at + lanes]) for at in range(0, count, lanes)]
    return vectors
