"""Kernels and calls to them.

Every kernel is `kernel(workspace, arguments, rows)`. Sizes and addresses are arguments rather
than part of the code, so one compiled kernel serves many statements and many programs. A plan is
a tree of calls: a kernel that is given calls as arguments runs them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.compiler.kernels import native
from engine.compiler.kernels.builder import I32, I64, POINTER, VOID, Code, Register, Source, Type

DATA_FIELD = object.__basicsize__  # NumPy keeps an array's address right after the object's header
_SIGNATURE = (None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
RELEASING, HOLDING = ctypes.CFUNCTYPE(*_SIGNATURE), ctypes.PYFUNCTYPE(*_SIGNATURE)  # the GIL


def address_of(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, several times sooner."""
    return ctypes.c_size_t.from_address(id(array) + DATA_FIELD).value


@dataclass(frozen=True, eq=False)
class Call:
    """A kernel and its arguments: ints, arrays (their address) and calls (code and arguments)."""

    source: Source
    arguments: Sequence[Any]

    def tree(self) -> Iterator[Call]:
        """Yield this call and all below it."""
        yield self
        for argument in self.arguments:
            if isinstance(argument, Call):
                yield from argument.tree()


class Kernel(Code):
    """A function with the kernels' signature, which reads its arguments in order."""

    def __init__(self) -> None:
        super().__init__(POINTER, POINTER, I64)
        self.workspace, self.table, self.rows = self.parameters
        self.given: list[Any] = []

    def argument(self, value: Any = None) -> Register:
        """Read the next argument. `value` is what `self.as_call()` will pass for it."""
        self.given.append(value)
        return self.table.at(I64, len(self.given) - 1).load(I64)

    def arguments(self, count: int) -> list[Register]:
        """Read the next arguments."""
        return [self.argument() for _ in range(count)]

    def pointer(self, array: Any = None) -> Register:
        """Read the next argument, which is the address of an array."""
        return self.argument(array).to(POINTER)

    def place(self, type: Type, address: Any = None) -> Register:
        """Read the next argument, which counts elements from the start of the workspace."""
        return self.workspace.at(type, self.argument(address))

    def origin(self) -> Register:
        """Read the next argument, which says whether addresses count from 0 or the workspace."""
        return self.argument().equals(0).select(self.workspace, Register(self, POINTER, "null"))

    def cell(self, index: Any) -> Register:
        """Point to a 64-bit cell of the workspace."""
        return self.workspace.at(I64, index)

    def look_up(self, table: Register, index: Any) -> Register:
        """Read an entry of a table made by `address_table`."""
        return table.at(I32, index).load(I32).to(I64)

    def least(self, x: Register, y: Any) -> Register:
        """Return the smaller of two integers."""
        return self.intrinsic("smin", x, y)

    def prefetch(self, pointer: Register) -> None:
        """Start to bring a line of memory into the cache. Any address will do."""
        self.call(VOID, "llvm.prefetch.p0", pointer, *(self.constant(I32, x) for x in (0, 2, 1)))

    def run(self, entry: Register, rows: Register, workspace: Register | None = None) -> None:
        """Run the call whose two words start at `entry`."""
        code, table = entry.load(POINTER), entry.at(I64, 1).load(POINTER)
        self.call(VOID, code, workspace or self.workspace, table, rows)

    def callee(self) -> Register:
        """Point to the next argument, which is a call."""
        self.given += [None, None]
        return self.table.at(I64, len(self.given) - 2)

    def as_call(self) -> Call:
        """Finish the kernel, as a call with the values that were given for its arguments."""
        return Call(self.finish(), self.given)


def address_table(addresses: Any) -> Any:
    """Pack addresses in the workspace for `Kernel.look_up`."""
    return np.ascontiguousarray(addresses, dtype=np.int32)


@cache
def _sequence() -> Source:
    k = Kernel()
    count, first = k.argument(), k.callee()
    with k.loop(count) as i:
        k.run(first.at(I64, 2 * i), k.rows)
    return k.finish()


def _steps(call: Call) -> Sequence[Call]:
    """Return the calls in a sequence, or any other call alone."""
    return call.arguments[1:] if call.source is _sequence() else [call]


def sequence(calls: Sequence[Call]) -> Call:
    """Return the call that makes `calls` one after another."""
    flat = [step for call in calls for step in _steps(call)]
    return flat[0] if len(flat) == 1 else Call(_sequence(), [len(flat), *flat])


class Linked:
    """A tree of calls as machine code and one table of arguments, ready to run."""

    def __init__(self, root: Call) -> None:
        calls = list(dict.fromkeys(root.tree()))
        self.functions = native.compiled(dict.fromkeys(call.source for call in calls))
        sizes = [sum(1 + isinstance(x, Call) for x in call.arguments) for call in calls]
        self._words = np.zeros(sum(sizes) + 1, np.int64)
        starts = self._words.ctypes.data + 8 * np.cumsum([0, *sizes])
        table_of = dict(zip(calls, starts.tolist(), strict=False))
        self._arrays, words = [], []
        for call in calls:
            for x in call.arguments:
                if isinstance(x, Call):
                    words += [self.functions[x.source].address, table_of[x]]
                elif isinstance(x, np.ndarray):
                    self._arrays.append(x)
                    words.append(address_of(x))
                else:
                    words.append(x)
        self._words[:-1] = words
        self.code, self.table = self.functions[root.source].address, table_of[root]
        self.releasing, self.holding = RELEASING(self.code), HOLDING(self.code)
