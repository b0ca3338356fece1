"""The memory of one run, the way into machine code from Python, and the way back."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler import tuning
from engine.compiler.cpu import builtin, hints, native
from engine.compiler.cpu.builder import I32, I64, POINTER, VOID, Code, Register, Source, Variable
from engine.compiler.cpu.builtin import DATA_FIELD, data_of, python
from engine.compiler.cpu.kernel import ADDRESS, CAPACITY, LENGTH, Handler, Word
from engine.compiler.cpu.memory import Place, aligned
from engine.compiler.ir.form import OPEN, Buffer


@dataclass(eq=False)
class MachineCode:
    """A program that is ready to run, given memory."""

    code: int
    table: int
    shared_bytes: int
    private_bytes: int
    handlers: Sequence[Handler]
    homes: dict[Buffer, Place]  # of the buffers that grow, or are read after a run
    forks: bool
    brief: bool
    kept_alive: object


def address_of(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, several times sooner."""
    return ctypes.c_size_t.from_address(id(array) + DATA_FIELD).value


def words_at(address: int, count: int) -> Any:
    return (ctypes.c_int64 * count).from_address(address)


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memoryview(memory))


def room(size: int) -> NDArray[np.uint8]:
    memory = np.empty(size + tuning.ALIGNMENT, np.uint8)
    return memory[-address_of(memory) % tuning.ALIGNMENT :][:size]


@cache
def _entry() -> Source:
    """A built-in function. Its `self` is the shared memory, and its arguments are the externals."""
    code = builtin.method()
    memory, arrays, count = code.parameters
    shared = data_of(memory)
    word = [shared.at(I64, int(word)) for word in Word]
    with code.loop(count) as k:
        word[Word.EXTERNALS].at(I64, k).store(data_of(arrays.at(I64, k).load(POINTER)))
    is_long, thread, result = (
        word[Word.LONG].load(I64).differs(0),
        Variable(shared),
        Variable(memory),
    )
    with code.when(is_long):
        thread.value = python(code, POINTER, "PyEval_SaveThread")
    root, private, table = (word[k].load(POINTER) for k in (Word.CODE, Word.PRIVATE, Word.TABLE))
    code.call(VOID, root, shared, private, table, count.like(0), count.like(1))
    with code.when(is_long):
        python(code, VOID, "PyEval_RestoreThread", thread.value)
    with code.when(shared.load(I64).differs(0)):
        shared.store(count.like(0))
        python(code, VOID, "PyErr_Restore", *(w.load(POINTER) for w in word[Word.ERROR :][:3]))
        result.value = Register(code, POINTER, "null")
    python(code, VOID, "Py_IncRef", result.value)
    return code.finish(result.value)


@cache
def _ask() -> Source:
    """Calls `serve(number, words)` from any thread. An exception waits in shared memory."""
    code = Code(POINTER, I64, POINTER)
    shared, number, words = code.parameters
    word = [shared.at(I64, int(word)) for word in Word]
    state = python(code, I32, "PyGILState_Ensure")
    with code.when(shared.load(I64).equals(0)):
        given = [python(code, POINTER, "PyLong_FromLongLong", x) for x in (number, words.to(I64))]
        both = python(code, POINTER, "PyTuple_New", number.like(2))
        for position, x in enumerate(given):
            python(code, I32, "PyTuple_SetItem", both, number.like(position), x)
        serve = word[Word.SERVE].load(POINTER)
        result = python(code, POINTER, "PyObject_CallObject", serve, both)
        with code.when(result.to(I64).equals(0) & shared.load(I64).equals(0)):
            python(code, VOID, "PyErr_Fetch", *word[Word.ERROR :][:3])
            shared.store(number.like(1))
        python(code, VOID, "PyErr_Clear")
        for x in (both, result):
            python(code, VOID, "Py_DecRef", x)
    python(code, VOID, "PyGILState_Release", state)
    return code.finish()


def door_sources() -> list[Source]:
    """Return what every run needs, so that it can be compiled beside the first program."""
    return [_entry(), _ask()]


@cache
def _way_back() -> native.Function:
    return native.compiled(door_sources())[_ask()]


class Workspace:
    """Memory for one run at a time. `enter(*arrays)` runs the code, and checks nothing."""

    def __init__(self, machine: MachineCode, threads: int) -> None:
        self.machine, self.threads = machine, threads
        pieces = threads if machine.forks else 1
        start, stride = aligned(machine.shared_bytes), aligned(machine.private_bytes)
        self.memory = room(start + pieces * stride)
        self.grown: dict[int, NDArray[np.uint8]] = {}  # by the address of a buffer's record
        self._views: list[NDArray[Any]] = []
        bases = [start + piece * stride for piece in range(pieces)]
        words = self.memory.view(np.int64)
        for base in bases:
            words[base // 8 :][: hints.FIRST] = tuning.FUEL, 0
        for buffer, home in machine.homes.items():
            for base in bases if home.private else [0]:
                self.memory[base + home.offset :][: home.size * (OPEN in buffer.shape)] = 0
        make, ask = builtin.binder(_entry()), _way_back().address
        me = weakref.proxy(self)  # with no cycle, the memory goes as soon as its owner does
        self._serve = lambda number, words: machine.handlers[number](me, words)
        private = address_of(self.memory) + start
        header = 0, pieces, private, stride, ask, id(self._serve), machine.code, machine.table
        words[: Word.ERROR] = *header, not machine.brief
        self.enter = make(self.memory, None)

    def standalone(self) -> Callable[..., object]:
        """Return `enter` as a function that keeps this workspace alive."""
        return builtin.binder(_entry())(self.memory, self)

    def grow(self, buffer: Buffer, size: int, filled: bool, words: int) -> None:
        """Lengthen a buffer with entries of `size` bytes, given its record and a position."""
        address, last = words_at(words, 2)
        record, size = words_at(address, 3), max(size, 1)
        others = sum(len(memory) for key, memory in list(self.grown.items()) if key != address)
        most = (tuning.GROWTH_LIMIT - others) // size
        if last >= most:
            raise MemoryError(
                f"a loop needs more than {tuning.GROWTH_LIMIT / 2**30:g} GiB for what its backward "
                f"pass or its lists keep: {buffer.name or 'one list'} reached {last + 1:,} "
                "entries. Check that the loop ends, or make fewer passes in one call."
            )
        capacity = min(max(last + 1, 2 * record[CAPACITY], 4096 // size), most)
        memory, old = room(capacity * size), self.grown.get(address, self.memory[:0])
        memory[: len(old)] = old
        self.grown[address] = memory
        record[ADDRESS], record[CAPACITY] = address_of(memory), capacity
        if not filled:
            record[LENGTH] = capacity

    def views(self, buffers: Sequence[Buffer]) -> list[NDArray[Any]]:
        """Return the kept buffers as the last run left them. One that grows may end in rubbish."""
        views = self._views or [*map(self._view, buffers)]
        if not self._views and not any(OPEN in buffer.shape for buffer in buffers):
            self._views = views
        return views

    def _view(self, buffer: Buffer) -> NDArray[Any]:
        if OPEN in buffer.shape:
            memory = self.grown.get(self._record(buffer), self.memory)
            return np.ndarray((self.length(buffer), *buffer.shape[1:]), buffer.dtype, memory)
        offset = self.machine.homes[buffer].offset
        return np.ndarray(buffer.shape, buffer.dtype, self.memory, offset)

    def length(self, buffer: Buffer) -> int:
        """Count the entries of a shared buffer that grows."""
        return int(words_at(self._record(buffer), 3)[LENGTH])

    def _record(self, buffer: Buffer) -> int:
        return address_of(self.memory) + self.machine.homes[buffer].offset
