"""Writes a repeated call out as a few lines of Python.

A small function runs in less time than it takes to work out a signature and to rebuild a result.
The shortcut tests for its own signature directly. Whatever else it meets takes the general path.
With plain numbers in and out it enters the machine code itself, and otherwise it calls a driver.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from engine.compiler.capture.signature import (
    EXACT,
    Fixed,
    Nest,
    Signature,
    Slot,
    slots,
    stored_slot,
)
from engine.compiler.ir.form import INT, OPEN, Buffer
from engine.compiler.passes.careful import Careful
from engine.compiler.runtime import lengths
from engine.compiler.runtime.batch import Plan
from engine.compiler.runtime.executable import Executable
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.pieces import result, stacked
from engine.compiler.runtime.traces import Traced
from engine.derivatives import is_nested
from engine.tracing import recorders
from engine.watching.likeness import ABSENT

Way = Callable[..., Any]

_TEMPLATE = """
def bind(general, driver):
    def shortcut({parameters}/, *more, **kwargs):
        if not (more or {other_keywords} or recorders):
            {keywords}
            if {tests} and unchanged():
                {body}
        return general(*given({args}*more), **kwargs)
    return shortcut
"""
_DIRECT = """
                try:
                    run, {kit} = kit = free.pop()
                except IndexError:  # another call has it
                    return general({args}**kwargs)
                try:
                    {lines}
                    run({arrays})
                    return {result}
                except Careful:
                    pass
                finally:
                    free.append(kit)
"""


def _given(*args: Any) -> list[Any]:
    return [x for x in args if x is not ABSENT]


class _Unsuited(Exception):
    """Only the general path can make this call."""


def shortcut(
    traced: Traced,
    function: Function,
    executable: Executable | None,
    way: str,
    padded: tuple[int, ...],
) -> Callable[[Way, Way], Way] | None:
    """Return what makes, from the general path and a driver, a function that tries the shortcut.

    The driver takes the pieces, the arguments and the keywords. With an `executable`, it is idle.
    The arguments at the positions `padded` are lengthened, and the trace takes their length first.
    """
    if not traced.key.args:
        return None
    try:
        return _Writer(traced, function).finish(executable, way, padded)
    except _Unsuited:
        return None


class _Writer:
    def __init__(self, traced: Traced, function: Function) -> None:
        self.traced, self.function = traced, function
        self.tests: list[str] = []
        self.lines: list[str] = []
        self.pieces: list[str] = []
        self.arrays: list[str] = []  # an expression for each external
        self.kit: list[Any] = []  # what only one call at a time may use
        self.names: dict[str, Any] = {}

    def name(self, thing: Any) -> str:
        self.names[name := f"g{len(self.names)}"] = thing
        return name

    def own(self, thing: Any) -> str:
        self.kit.append(thing)
        return f"k{len(self.kit) - 1}"

    def cell(self, dtype: np.dtype[Any]) -> str:
        """Pass a cell, and return the way to its number. A memoryview is the quickest."""
        array = np.zeros(1, dtype)
        self.arrays.append(self.own(array.reshape(())))
        return f"{self.own(array.data)}[0]"

    def argument(self, x: str, signature: Signature, is_column: bool, pad: bool = False) -> None:
        """Test and pass `x`. A column, and a thing to `pad`, have `count` entries."""
        if isinstance(signature, Fixed) and not is_column:
            self.tests.append(f"{x} is {self.name(signature.thing)}")
            return
        if isinstance(signature, Nest) and not is_column:
            kind, keys, _ = signature.container
            if kind not in (tuple, list, dict) or not all(type(key) is str for key in keys):
                raise _Unsuited
            self.tests += [f"type({x}) is {kind.__name__}", f"len({x}) == {len(signature.items)}"]
            self.tests += [f"tuple({x}) == {self.name(keys)}"] * (kind is dict)
            for k, item in enumerate(signature.items):
                self.argument(f"{x}[{self.name(keys[k]) if keys else k}]", item, False)
            return
        if not isinstance(signature, Slot):
            raise _Unsuited
        element, dtype, shape, is_value, lists, _ = signature
        if is_value and not is_column:
            self.tests.append(f"{self.name(stored_slot)}({x}) == {self.name(signature)}")
            self.pieces.append(x)
            self.arrays.append(x)
            return
        if is_value or (lists and (is_column or len(shape) > 1 or element not in (float, int))):
            raise _Unsuited
        piece = f"padded({x}, {shape[0]} - count)" if pad else x
        given = ("count", *shape[pad:]) if is_column or pad else shape
        self.pieces.append(piece)
        if is_column or element is np.ndarray:
            if element not in (np.ndarray, dtype.type):
                raise _Unsuited
            axes = "".join(f"{n}, " for n in given)
            self.tests += [f"type({x}) is ndarray", f"{x}.shape == ({axes})"]
            kind = self.name(dtype)
            self.tests += [f"({x}.dtype is {kind} or {x}.dtype == {kind})", f"{x}.flags.carray"]
            self.arrays.append(piece)
        elif lists:
            self.tests += [f"type({x}) is {lists[0].__name__}", f"len({x}) == {given[0]}"]
            self.tests.append(f"{self.name({element}.issuperset)}(map(type, {x}))")
            self.tests += [f"{-EXACT} <= min({x}) and max({x}) <= {EXACT}"] * (element is int)
            self.arrays.append(self.own(np.zeros(shape, dtype)))
            self.lines.append(f"{self.arrays[-1]}[:] = {piece}")
        else:
            self.tests.append(f"type({x}) is {self.name(element)}")
            if (fixed := self.traced.trace.fixed.get(len(self.arrays))) is not None:
                self.tests.append(f"{x} == {fixed}")
            elif element is int:
                self.tests.append(f"{-EXACT} <= {x} <= {EXACT}")
            self.lines.append(f"{self.cell(dtype)} = {x}")

    def counted(self, x: str, fewest: int, most: int) -> None:
        """Take `count` from the length of `x`."""
        self.tests.append(f"(type({x}) is ndarray and {x}.ndim or type({x}) is list)")
        self.tests.append(f"{fewest} <= (count := len({x})) <= {most}")

    def fresh(self, buffer: Buffer) -> str:
        axes = "".join("count, " if n == OPEN else f"{n}, " for n in buffer.shape)
        self.arrays.append(f"r{len(self.arrays)}")
        self.lines.append(f"{self.arrays[-1]} = empty(({axes}), {self.name(buffer.dtype)})")
        return self.arrays[-1]

    def result(self, signature: Signature, outputs: list[Buffer], stacks: bool) -> str:
        """Pass the first of `outputs` and drop them, and return the expression for a result."""
        if isinstance(signature, Nest) and signature.container.kind is tuple:
            return f"({''.join(f'{self.result(x, outputs, stacks)}, ' for x in signature.items)})"
        if isinstance(signature, Slot) and not signature.lists:
            buffer = outputs.pop(0)
            if stacks or signature.element is np.ndarray:
                return self.fresh(buffer)
            number = self.cell(buffer.dtype)
            return number if signature.element in (float, int, bool) else f"{self.arrays[-1]}[()]"
        arrays = "".join(f"{self.fresh(outputs.pop(0))}, " for _ in slots(signature))
        build = self.name(stacked if stacks else result)
        return f"{build}({self.name(signature)}, iter(({arrays})))"

    def direct(self, executable: Executable, way: str, args: str) -> str:
        traced, function = self.traced, self.function
        if traced.key.rows:
            self.lines.append(f"{self.cell(INT)} = count")
        self.arrays += map(self.name, function.captured_arrays)
        returns = traced.make(Plan, True).result if way == "mean" else traced.result
        returned = self.result(returns, list(function.outputs), stacks=way == "map")
        self.names["free"] = [(executable.entry(), *self.kit)]
        return _DIRECT.format(
            args=args,
            kit="".join(f"k{k}, " for k in range(len(self.kit))),
            lines="; ".join(self.lines),
            arrays=", ".join(self.arrays),
            result=returned,
        )

    def finish(
        self, executable: Executable | None, way: str, padded: tuple[int, ...]
    ) -> Callable[[Way, Way], Way]:
        key, function = self.traced.key, self.function
        names = [f"x{k}" for k in range(len(key.args) + len(key.kwargs))]
        if key.rows:
            self.counted("x0", *function.rows)
        elif padded:
            names[0], first = "count", key.args[padded[0] + 1]
            if not all(isinstance(key.args[k + 1], Slot) for k in padded):
                raise _Unsuited
            self.counted(names[padded[0] + 1], *lengths.lengths_for(slots(first)[0].shape[0]))
        for k, signature in enumerate((*key.args, *key.kwargs)):
            self.argument(names[k], signature, key.rows > 0 and k < len(key.args), k - 1 in padded)
        if function.stores or not executable:
            self.tests.append(f"is_nested() is {key.nested}")
        positional, keywords = names[bool(padded) : len(key.args)], names[len(key.args) :]
        args, pieces = "".join(f"{name}, " for name in positional), ", ".join(self.pieces)
        if executable:
            body = self.direct(executable, way, args)
        elif self.traced.trace.implicit:
            body = f"if add_implicit(pieces := [{pieces}]): return driver(pieces, ({args}), kwargs)"
        else:
            body = f"return driver([{pieces}], ({args}), kwargs)"
        source = _TEMPLATE.format(
            parameters=args.replace(",", "=ABSENT,"),
            other_keywords=f"tuple(kwargs) != {self.name(key.names)}" if keywords else "kwargs",
            keywords=f"{', '.join(keywords)}, = kwargs.values()" if keywords else "",
            tests=" and ".join(self.tests),
            body=body,
            args=args,
        )
        namespace: dict[str, Any] = self.names | {
            "ndarray": np.ndarray, "empty": np.empty, "recorders": recorders, "Careful": Careful,
            "is_nested": is_nested, "unchanged": self.traced.unchanged,
            "add_implicit": self.traced.add_implicit, "padded": lengths.padded,
            "ABSENT": ABSENT, "given": _given,
        }  # fmt: skip
        # Under the engine's folder, so that no message takes it for the user's line.
        exec(compile(source, Path(__file__).with_name("<shortcut>"), "exec"), namespace)
        return namespace.pop("bind")  # type: ignore[no-any-return]
