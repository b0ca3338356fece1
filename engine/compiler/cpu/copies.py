"""The kernel of a Copy. Where the two buffers lie along different axes, it turns squares round."""

from __future__ import annotations

from contextlib import ExitStack
from functools import lru_cache

from engine.compiler.cpu import masks, native
from engine.compiler.cpu.blocking import Dimension, dimensions
from engine.compiler.cpu.builder import I64, POINTER, Code, Register, Source, Variable
from engine.compiler.cpu.instructions import convert, stored, type_of
from engine.compiler.ir.form import DType
from engine.compiler.ir.products import Nest

OUT, SOURCE = range(2)


def kernel(nest: Nest) -> Source:
    types = nest.out.buffer.dtype, nest.sources[0].buffer.dtype
    lanes = native.host().lanes(types[0].itemsize)
    return _copy(tuple(dimensions(nest)), *types, nest.combine is not None, lanes)


@lru_cache(maxsize=256)
def _copy(axes: tuple[Dimension, ...], new: DType, old: DType, adds: bool, lanes: int) -> Source:
    code = Code(POINTER, POINTER, *(I64 for x in axes if x.argument is not None))
    out, source = code.parameters[:2]
    across, down = (next((x for x in axes if x.steps[k] == 1), None) for k in (SOURCE, OUT))
    lanes = lanes if across and down else 1
    if across and down and across is not down:
        lanes = min(lanes, max(1 << (min(across.most, down.most) - 1).bit_length(), 4))
    new_type, old_type = stored(type_of(new, lanes)), stored(type_of(old, lanes))
    inner = [x for x in axes if lanes > 1 and (x is across or x is down)]
    outer = sorted((x for x in axes if all(x is not y for y in inner)), key=lambda x: -x.steps[OUT])
    left: dict[int, Register] = {}  # along each inner axis, how many passes remain

    def live(x: Dimension | None) -> Register | None:
        uneven = x and id(x) in left and (x.argument is not None or x.most % lanes)
        return masks.below(left[id(x)], lanes) if uneven else None

    def read(place: Register, mask: Register | None) -> Register:
        x = masks.load(place, old_type, mask)
        return convert(x.differs(0) if old.kind == "b" else x, old, new).to(new_type)

    def write(place: Register, x: Register, mask: Register | None) -> None:
        masks.store(place, masks.load(place, new_type, mask) + x if adds else x, mask)

    with ExitStack() as loops:
        for x in outer + sorted(inner, key=lambda x: x is down):
            count = code.parameters[2 + x.argument] if x.argument is not None else x.most
            is_inner = any(x is y for y in inner)
            at = loops.enter_context(code.loop(count, lanes if is_inner else 1))
            out, source = (
                out.at(new_type, at * x.steps[OUT]),
                source.at(old_type, at * x.steps[SOURCE]),
            )
            left |= {id(x): count - at} if is_inner else {}
        reading, writing = live(across), live(down)
        if len(inner) < 2:
            write(out, read(source, reading), writing)
        else:
            assert across and down

            def row(k: int, x: Dimension, mask: Register | None) -> Register | int:
                """Rows past the end repeat the last."""
                return masks.least(left[id(x)] - 1, k) if mask else k

            places = [
                source.at(old_type, row(k, down, writing) * down.steps[SOURCE])
                for k in range(lanes)
            ]
            for k, column in enumerate(_turned([read(place, reading) for place in places])):
                with code.when(left[id(across)] > k) if reading else ExitStack():
                    write(out.at(new_type, k * across.steps[OUT]), column, writing)
    return code.finish()


def _turned(rows: list[Register]) -> list[Register]:
    """Transpose a square, by shuffling its halves together as often as its side can be halved.

    It stays a loop, as LLVM would spend long looking for shortcuts through a chain of shuffles.
    """
    size, half = len(rows), len(rows) // 2
    picks = [k // 2 + k % 2 * size for k in range(size)]
    square = [Variable(row) for row in rows]
    with rows[0].code.loop(size.bit_length() - 1):
        old = [row.value for row in square]
        for k, row in enumerate(square):
            row.value = old[k // 2].shuffle(old[k // 2 + half], [at + k % 2 * half for at in picks])
    return [row.value for row in square]
