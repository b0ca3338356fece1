"""The Tracer: a Tape that does the engine's work on stand-ins. It is the core's `Recorder`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from threading import get_ident
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from engine import ops, tracing
from engine.compiler.capture.derivatives import linearize
from engine.compiler.capture.hooks import calls, prelude
from engine.compiler.capture.hooks.access import holds_stand_ins, see, writable
from engine.compiler.capture.hooks.draws import Draws
from engine.compiler.capture.primitives import Primitives
from engine.compiler.capture.rewriting.functions import is_rewritten, rewritten
from engine.compiler.capture.stand_ins import indexing, tables, whole
from engine.compiler.capture.stand_ins.arrays import Selection, TracedArray, result, view_of
from engine.compiler.capture.stand_ins.externals import Externals, base_of, detached, part_of
from engine.compiler.capture.stand_ins.lists import TracedList
from engine.compiler.capture.stand_ins.memory import Storage, View
from engine.compiler.capture.stand_ins.patterns import SHORT
from engine.compiler.capture.stand_ins.scalars import (
    Traced,
    are_numbers,
    as_python,
    atom_of,
    causes_of,
    is_number,
    lifted,
    operate,
)
from engine.compiler.capture.stand_ins.shelves import NumberShelf, RowShelf, Shelf
from engine.compiler.capture.stand_ins.stacking import as_view
from engine.compiler.capture.tape.kinds import FROM_DATA, OUTSIDE, PYTHON, Causes, Kind
from engine.compiler.capture.tape.regions import Lessons
from engine.compiler.capture.tape.tape import Tape
from engine.compiler.ir.form import F32, F64, BatchMean, Block, Buffer, Call, Let, New, Var
from engine.op import BUILT_IN, Op
from engine.tracing import Linearized
from engine.value import Value

_UNEVEN = (
    "takes a mean over the batch inside a branch or a derivative, where the rows do not move in "
    "step. Take it outside."
)


def as_list(view: View, lists: Sequence[type], is_array: bool = False) -> Any:
    """Return the first axes of a View as lists or tuples. What is left is a number or an array."""
    shelf: Shelf = NumberShelf(view, view.shape[len(lists) :] if is_array else None)
    for n in view.shape[len(lists) - 1 : 0 : -1]:
        shelf = RowShelf(shelf, n)
    return TracedList(shelf, (), view.shape[0], view.causes)


class Tracer(Tape):
    """See `tracing.Recorder` for what each method does."""

    has_rows, List = False, TracedList

    def __init__(self, lessons: Lessons, is_outside: Callable[[Any], bool]) -> None:
        super().__init__(lessons, is_outside)
        self.externals: Externals = Externals(self)
        self.draws, self.primitives = Draws(self), Primitives(self)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Have this thread's Values go through this tape."""
        outer = tracing.recorders.get(get_ident())
        try:
            tracing.recorders[get_ident()] = self
            yield
        finally:
            tracing.recorders.pop(get_ident(), None)
            if outer is not None:
                tracing.recorders[get_ident()] = outer

    def see(self, x: Any) -> Any:
        if not self.promoted:
            return x
        if type(x) is list and id(x) in self.promoted:
            return self.promoted[id(x)][0]
        if issubclass(type(x), np.ndarray) and id(base_of(x)) in self.promoted:
            return TracedArray(part_of(self.promoted[id(base_of(x))][0], x))
        return x

    def each(self, function: Callable[..., Any], *inputs: Any) -> Any:
        ready, has_arrays = [], False
        for x in inputs:
            kind = type(x)
            if kind is Selection:
                return Selection.each(function, inputs)
            if issubclass(kind, Value):
                x = self.externals.value(x)
            elif not is_number(kind):
                x, has_arrays = as_view(see(x), self.externals), True
            ready.append(x)
        return result(whole.elementwise(function, ready)) if has_arrays else function(*ready)

    def apply(self, op: Op, inputs: Sequence[Any]) -> Any:
        if not holds_stand_ins(inputs):
            arrays = [np.asarray(x, float) for x in inputs]
            return np.vectorize(op.forward, otypes=[float])(*arrays)[()]
        if BUILT_IN.get(op.name) is op:
            return self.each(partial(operate, op), *inputs)
        one, site = partial(self.primitives.apply, op), ("primitive", op.name)
        if are_numbers(inputs):
            return self.each(one, *inputs)
        if site in self.lessons.concrete:
            return self.call(prelude.vectorized, one, inputs, None)
        mark, draws = self.aliases.mark(), self.draws.count
        found = self.each(one, *inputs)  # which traces it once, for all the elements
        if self.draws.count != draws or self.aliases.last_write >= mark:
            self.refuse("uses a primitive that draws numbers or changes state.", frozenset({site}))
        return found

    def number(self, x: Any) -> Any:
        if is_number(type(x)):
            x = lifted(x)
            if type(x) is not Traced or not x.kind.is_value:
                return x
            cut = self.builder.let(ops.DETACH, atom_of(x, F64))
            return Traced(cut, PYTHON[float], x.causes)
        if not holds_stand_ins(x := self.see(x)):
            return np.asarray(x)
        view = as_view(x, self.externals)
        if not view.storage.kind.is_value:
            return TracedArray(view)
        numbers = detached(view, Kind(view.kind.dtype))
        numbers.storage.frozen = tracing.WRITES if view.storage.frozen else ""
        return TracedArray(numbers)

    def leaf(self, x: Any, dtype: Any = None) -> Any:
        kind = Kind(F32, False, OUTSIDE) if dtype == F32 else Kind(F64, True, OUTSIDE)
        if not is_number(type(x)):
            return TracedArray(detached(as_view(x, self.externals), kind))
        x, out = lifted(x), Var(kind.dtype)
        self.builder.add(Let(out, ops.DETACH, (atom_of(x, kind.dtype),)))
        return Traced(out, kind, getattr(x, "causes", FROM_DATA))

    def array(self, x: Any) -> TracedArray:
        return x if type(x) is TracedArray else TracedArray(as_view(see(x), self.externals))

    def listed(self, array: TracedArray) -> Any:
        kind = array.kind if array.kind.is_value else array.kind.python
        view = whole.generate(array.shape, lambda index: whole.element(array.view_, index))
        view = whole.copied(view, kind) if kind.dtype != view.storage.kind.dtype else view
        view.storage.kind, view.storage.adapts = kind, True
        made = as_list(view, [list] * array.ndim)
        is_short = array.ndim == 1 and type(made.length) is int and made.length < SHORT
        return self.born(list(made)) if is_short else made

    def table(self, items: Any, causes: Causes) -> TracedList:
        return tables.table(items, self.externals, causes)

    def zeros(self, shape: Sequence[int], dtype: Any, filled: bool = True) -> TracedArray:
        dtype = np.dtype(dtype)  # the zeros of a float64 array may yet turn out to be float32's
        kind = Kind(F64, True, known=True) if dtype.kind == "O" else Kind(dtype, known=dtype != F32)
        return TracedArray(View.new(shape, kind, 0 if filled else None))

    def reduce(self, op: Op, x: Any, axes: Sequence[int]) -> Any:
        view = view_of(x)
        if op is not ops.ADD:
            view = view_of(self.number(TracedArray(view)))
        return result(whole.reduce(op, view, normalize_axis_tuple(tuple(axes), len(view.shape))))

    def contract(self, x: Any, y: Any, labels: Sequence[Sequence[int]]) -> Any:
        return result(whole.contract(view_of(x), view_of(y), labels))

    def add_at(self, target: Any, index: Any, x: Any) -> None:
        writable(self, target, self.array(x)).put_at(index, x, ops.ADD)

    def diagonal(self, x: Any, axes: Sequence[int]) -> TracedArray:
        return TracedArray(whole.diagonal(view_of(x), axes))

    def roll(self, x: Any, steps: Any, axis: int) -> TracedArray:
        return TracedArray(indexing.rolled(view_of(x), steps, axis))

    def windows(self, x: Any, shape: Sequence[int], axes: Sequence[int]) -> TracedArray:
        return TracedArray(whole.windows(view_of(x), shape, axes))

    def broadcast(self, x: Any, shape: Sequence[Any]) -> TracedArray:
        if any(type(n) is not Traced and n < 0 for n in shape):
            raise ValueError("negative dimensions are not allowed")
        return TracedArray(whole.broadcast(view_of(x), tuple(shape)))

    def _packed(self, x: Any) -> View:
        """Return an array as the whole of a buffer, which no caller provides."""
        view = view_of(x)
        if tuple(map(int, view.shape)) and view.is_whole():
            view.storage.reach()
            return view
        return whole.duplicate(view)

    def routine(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[Any],
        outputs: Sequence[tuple[tuple[int, ...], Any]],
        rule: Callable[..., Sequence[Any]] | None,
    ) -> list[Any]:
        views = list(map(self._packed, inputs))
        given = [view.storage for view in views]
        levels = frozenset().union(*(x.kind.levels for x in given if rule))
        weak = bool(levels) and all(x.kind.weak for x in given if x.kind.is_value)
        made = []
        for shape, dtype in ((shape, np.dtype(dtype)) for shape, dtype in outputs):
            kind = Kind(dtype, weak, levels) if dtype.kind == "f" else Kind(dtype)
            made.append(Storage.new(shape, kind))
            made[-1].causes = causes_of(*views)
        buffers = tuple(x.buffer for x in given), tuple(x.buffer for x in made)
        name, transpose = (
            getattr(function, "__name__", "routine"),
            rule and partial(_transposed, rule),
        )
        self.builder.add(Call(name, function, *buffers, transpose))
        return [TracedArray(View(x, x.buffer.shape)) for x in made]

    def is_repeated(self) -> bool:
        return self.has_rows or any(region.index for region in self.region.stack())

    def batch_size(self) -> Any:
        return self.batch_mean(0.0, counts=True)

    def batch_mean(self, x: Any, counts: bool = False) -> Any:
        regions = self.region.stack()
        if any(region.fence or region.causes for region in regions):
            self.refuse(_UNEVEN, self.causes() if not any(r.fence for r in regions) else FROM_DATA)
        view = view_of(x)
        source = self._packed(TracedArray(whole.copied(view, view.kind.real)))
        mean = View.new(source.shape, source.storage.kind)
        mean.storage.causes = FROM_DATA
        self.builder.add(BatchMean(mean.storage.buffer, source.storage.buffer, counts))
        if counts:
            return as_python(mean.load(()))
        return mean.load(()) if is_number(type(x)) else TracedArray(mean)

    def callee(self, function: Any) -> Any:
        return calls.callee(function)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_plain = type(function) is FunctionType and not is_rewritten(function)
        if is_plain and function.__globals__.get("__name__", "").startswith(_WITH_LOOPS):
            function = rewritten(function, calls.HOOKS) or function  # type: ignore[arg-type]
        return see(calls.callee(function)(*args, **kwargs))

    def linearize(
        self, run: Callable[..., tuple[Sequence[Any], Any]], inputs: Sequence[Any], own: bool
    ) -> tuple[list[Any], Any, Linearized]:
        return linearize(self, run, inputs, own)


# The engine's own code is rewritten only where it asks to be.
_WITH_LOOPS = ("engine.arrays.", "engine.compiler.", "engine.functions")


def _transposed(
    rule: Callable[..., Sequence[Any]],
    inputs: Sequence[Buffer],
    outputs: Sequence[Buffer],
    seeds: Sequence[Any],
) -> tuple[Block, list[Buffer | None]]:
    """Trace a routine's rule. That is done only when asked for, as rules call routines in turn."""
    tracer = Tracer(Lessons(copies=True), lambda thing: False)

    def arrays(buffers: Sequence[Any]) -> list[Any]:
        return [
            b and TracedArray(View(Storage(b, Kind(b.dtype), FROM_DATA), b.shape)) for b in buffers
        ]

    with tracer.tracing():
        found: list[Buffer | None] = [None] * len(inputs)
        shares = tracer.attempt(lambda: rule(arrays(seeds), arrays(outputs), arrays(inputs)))
        for k, (buffer, share) in enumerate(zip(inputs, shares, strict=True)):
            if share is not None:
                out = View.new(buffer.shape, Kind(buffer.dtype))
                whole.assign(out, view_of(share))
                found[k] = out.storage.buffer
    block: Block = []
    with tracer.builder.into(block):
        for buffer, table in tracer.externals.constants.items():
            tracer.builder.add(New(buffer))
            tracer.builder.add(Call("table", lambda table=table: [table], (), (buffer,)))
    return block + tracer.root.block, found
