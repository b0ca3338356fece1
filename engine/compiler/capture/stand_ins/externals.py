"""Brings what a function captured into the form: arrays of numbers, and Values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import ops, tracing
from engine.arrays.places import Places, regularity
from engine.arrays.storage import Parameter, Store
from engine.compiler.capture.signature import readable
from engine.compiler.capture.stand_ins import indexing, whole
from engine.compiler.capture.stand_ins.memory import COPY, Flat, Storage, View
from engine.compiler.capture.stand_ins.scalars import Traced, atom_of
from engine.compiler.capture.tape.kinds import FROM_DATA, NO_CAUSES, OUTSIDE, Kind, is_modest
from engine.compiler.capture.tape.tape import Tape, current
from engine.compiler.ir.builder import literal
from engine.compiler.ir.form import F64, Buffer, Index, Load, Var
from engine.value import Constant, Value, births

FEW = 16  # numbers, which stand in the code rather than in a table
_OTHER_THREAD = (
    "uses a Value that another thread computed while tracing, so the compiled code would keep "
    "this call's number for ever. Do the work in the function's own thread."
)
_WEIGHTS = (
    "stores into an array of weights, which the compiled code would not repeat. "
    "Work on a .copy(), or update the weights outside the function."
)


def base_of(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array that owns the memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def in_memory_order(base: NDArray[Any]) -> NDArray[Any] | None:
    """Return an array with its axes in the order of its memory, if that has no gaps."""
    if base.flags.c_contiguous:
        return base
    ordered = base.transpose(np.argsort(base.strides, kind="stable")[::-1].tolist())
    return ordered if ordered.flags.c_contiguous else None


def strided(view: View, shape: Sequence[int], offset: int, strides: Sequence[int]) -> View:
    """Return the view of another's elements, in C order, that has these strides."""
    flat = View(Flat(view), tuple(shape), [Index.of(offset)], [[k] for k in strides])
    probes = [Var(np.dtype("int64"), 0, max(n - 1, 0)) for n in shape]
    spots = [Index.of(var if n > 1 else 0) for var, n in zip(probes, shape, strict=True)]
    if 0 in shape or (index := Flat(view).split(flat.locate(spots)[0])) is None:
        return flat
    steps = [[axis.stride(var) for axis in view.locate(index)] for var in probes]
    origin = view.locate([Index.of(axis.offset) for axis in index])
    return View(view.memory, tuple(shape), origin, steps)


def part_of(view: View, array: NDArray[Any]) -> View:
    """Return the View for `array`, given that of its base in the order of memory."""
    size, start = array.itemsize, array.ctypes.data - base_of(array).ctypes.data
    return strided(view, array.shape, start // size, [k // size for k in array.strides])


class Externals:
    """The buffers that a call provides besides its arguments."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.started = tape, next(births)
        self.constants: dict[Buffer, NDArray[Any]] = {}
        self.stores: dict[Store, Buffer] = {}
        self.used: dict[Store, NDArray[Any]] = {}
        self.met: list[Iterable[Value]] = []
        self.results: dict[int, tuple[int, Value]] = {}  # captured Values that are no leaves
        self.results_buffer = Buffer((0,), F64, "captured")
        self._loose: list[tuple[Load, Value]] = []
        self._bases: dict[int, View] = {}

    def _outermost(self, buffer: Buffer, kind: Kind, frozen: str) -> View:
        storage = Storage(buffer, kind, FROM_DATA if kind.is_value else NO_CAUSES, frozen)
        storage.region = self.tape.root
        return View(storage, buffer.shape)

    def numbers(self, array: NDArray[Any]) -> View:
        """Return a View of an array of plain numbers."""
        base, kind = base_of(array), Kind(readable(array.dtype))
        if array.size <= FEW or _is_uniform(array):
            return self._written(array, kind)
        ordered = in_memory_order(base) if base.dtype == array.dtype == kind.dtype else None
        whole_base = ordered is not None and base.flags.aligned and base.size <= 16 * array.size
        if whole_base and self.tape.is_outside(base):  # the guards see to it that it stays so
            assert ordered is not None
            if id(base) not in self._bases:
                self._bases[id(base)] = self._table(np.asarray(ordered), kind)
            return part_of(self._bases[id(base)], array)
        distinct = array[tuple(slice(None if k else 1) for k in array.strides)]
        return whole.broadcast(self._table(distinct.astype(kind.dtype, "C"), kind), array.shape)

    def _table(self, array: NDArray[Any], kind: Kind) -> View:
        view = self._outermost(Buffer(array.shape, kind.dtype, "table"), kind, COPY)
        self.constants[view.storage.buffer] = array
        if kind.dtype.kind == "i":
            view.storage.span = int(array.min()), int(array.max())
        return view

    def _written(self, array: NDArray[Any], kind: Kind) -> View:
        uniform = _is_uniform(array)
        kind = kind._replace(known=uniform and kind.dtype == F64 and is_modest(array.flat[0]))
        storage = Storage.new(array.shape, kind, array.flat[0] if uniform else None)
        for index in () if uniform else np.ndindex(array.shape):
            storage.store([Index.of(i) for i in index], array[index])
        return View(storage, array.shape)

    def store(self, store: Store) -> View:
        """Return all of a Store, in the order of its memory."""
        if store not in self.stores:
            name = store.label or "weights"
            self.stores[store] = Buffer(store.shape[::-1], store.data.dtype, name)
            self.used[store] = np.zeros(store.data.size, bool)
        view = self._outermost(self.stores[store], Kind(store.data.dtype, False, OUTSIDE), _WEIGHTS)
        view.storage.order = list(range(len(store.shape)))[::-1]  # of the Array of its leaves
        return view

    def at(self, view: View, positions: NDArray[Any]) -> View:
        """Return the elements at some positions in C order."""
        if positions.size and (found := regularity(positions)):
            return strided(view, positions.shape, *found)
        index = np.unravel_index(positions, view.shape)
        return indexing.gather(view, [self.numbers(axis) for axis in index])

    def leaves(self, store: Store, positions: NDArray[Any], met: Iterable[Value]) -> View:
        view = self.store(store)
        self.met.append(met)
        self.used[store][positions] = True
        return self.at(view, positions)

    def _numbered(self, x: Value) -> int:
        if x._born > self.started:
            raise tracing.refusal(_OTHER_THREAD)
        self.tape.reach(self.tape.root, True)
        return self.results.setdefault(id(x), (len(self.results), x))[0]

    def computed(self, results: Sequence[Value]) -> View:
        """Return Values that were computed before the call. Each call passes their data in."""
        positions = np.array([self._numbered(x) for x in results])
        self.results_buffer.shape = (len(self.results),)
        view = self._outermost(self.results_buffer, Kind(F64, True, OUTSIDE), _WEIGHTS)
        return self.at(view, positions)

    def value(self, x: Value) -> Traced:
        """Return the stand-in for one Value."""
        if type(x) is Constant:
            return Traced(literal(x._data, F64), Kind(F64, True, OUTSIDE), NO_CAUSES)
        if x.op is not None:
            return self.computed([x]).load([Index()])
        if type(x) is Parameter:
            return self.leaves(x._store, np.array(x._index), (x,)).load(())
        # It gets a Store last, as it may yet turn out to be part of a table.
        load = Load(Var(F64), self.results_buffer, ())
        self.tape.builder.add(load)
        self._loose.append((load, x))
        return Traced(load.out, Kind(F64, False, OUTSIDE), FROM_DATA)

    def finish(self) -> None:
        """Give the loose leaves a Store, and point their loads to it."""
        if self._loose:
            Places([leaf for _, leaf in self._loose])
        for load, leaf in self._loose:
            store = leaf._store
            self.met.append((leaf,))
            load.buffer = self.store(store).storage.buffer
            index = np.unravel_index(leaf._index, load.buffer.shape)
            load.index = tuple(Index.of(int(i)) for i in index)
            self.used[store][leaf._index] = True


def _is_uniform(array: NDArray[Any]) -> bool:
    if not array.size or not array.flat[0] == array.flat[-1] == array.flat[array.size // 2]:
        return False
    signs = np.signbit(array) if array.flat[0] == 0 and array.dtype.kind == "f" else np.False_
    return bool((array == array.flat[0]).all()) and signs.any() == signs.all()


def detached(view: View, kind: Kind) -> View:
    """Return the numbers of a View, with no gradient, as another kind."""
    builder = current().builder

    def cut(x: Traced) -> Traced:
        return Traced(builder.let(ops.DETACH, atom_of(x, kind.dtype)), kind, x.causes)

    return whole.elementwise(cut, [view])
