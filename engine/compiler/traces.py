"""One trace of a function: its graph, the state that it rests on, and the code made from it."""

from __future__ import annotations

import operator
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from engine import tracing
from engine.collector import young_collections_only
from engine.compiler.arguments import contents, fixed_in, rebuild
from engine.compiler.guards import effects
from engine.compiler.guards.captures import Captures
from engine.compiler.kernels import native
from engine.compiler.outputs import Outputs
from engine.compiler.passes.divide import ALONE, Team, useful_threads
from engine.compiler.passes.graph import Kind
from engine.compiler.passes.outline import Item, outline
from engine.compiler.passes.pipeline import Passes
from engine.compiler.passes.simplify import simplify
from engine.compiler.trace import Tape, recording
from engine.derivatives import nested
from engine.storage import Places

T = TypeVar("T")
MOST_PLANS = 24

# Signatures of the positional and of the keyword arguments, and whether inside a derivative.
Key = tuple[tuple[Hashable, ...], tuple[tuple[str, Hashable], ...], bool]


class Trace:
    """A function traced for one signature."""

    @young_collections_only()
    def __init__(self, function: Callable[..., Any], key: Key) -> None:
        started = time.perf_counter()
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.key = key
        self.captures = Captures(function, tuple(fixed_in(key)))
        self.unchanged = self.captures.unchanged
        tape, stand_ins, self.outputs = effects.checked(self.captures, lambda: _run(function, key))
        # A function that changed its own state, say by making its weights, holds for this call.
        self.unsettled = int(not self.unchanged())  # how many traces in a row did
        self.traced = simplify(tape, stand_ins, self.outputs.nodes, keep_new=self.unsettled > 0)
        self.operations = sum(node.op is not None for node in tape.nodes)
        self.outputs.nodes = []
        self.parameters = tuple(self.traced.parameters)
        self.places = Places(self.parameters)
        dtypes = {store.data.dtype for store in self.places.stores}
        self.dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(float)
        self._outlines: dict[bool, list[Item]] = {}
        self.passes_made: dict[tuple[bool, bool, Team], Passes] = {}
        self.choices: dict[Hashable, Any] = {}  # which plan suits which rows
        self._plans: OrderedDict[Hashable, Any] = OrderedDict()
        self.tracing_seconds = time.perf_counter() - started
        self.compiling_seconds = 0.0

    def passes(self, batched: bool, masked: bool, rows: int = 1, most: Team = ALONE) -> Passes:
        """Return the function as loops, for as many threads as `rows` at a time keep busy."""
        if batched not in self._outlines:
            self._outlines[batched] = self.timed(outline, self.traced, batched)
        work, lanes = self._outlines[batched], native.host().lanes(self.dtype.itemsize)
        threads = min(most.threads, useful_threads(work, rows, lanes))
        key = (
            batched,
            masked and self.outputs.seeded.size > 0,
            most._replace(threads=threads) if threads > 1 else ALONE,
        )
        if key not in self.passes_made:
            self.passes_made[key] = self.timed(Passes, self.traced, work, self.outputs.seeded, *key)
        return self.passes_made[key]

    def plan(self, kind: Callable[..., T], *key: Any) -> T:
        """Return `kind(self, *key)`, made once."""
        plan: T | None = self._plans.get((kind, key))
        if plan is None:
            plan = self._plans[kind, key] = self.timed(kind, self, *key)
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
        return plan

    def timed(self, make: Callable[..., T], *arguments: Any) -> T:
        """Return `make(*arguments)`, and count its time as compiling."""
        before, started = self.compiling_seconds, time.perf_counter()
        with young_collections_only():
            made = make(*arguments)
        self.compiling_seconds = before + time.perf_counter() - started
        return made


def _run(function: Callable[..., Any], key: Key) -> tuple[Tape, Any, Outputs]:
    positional, keywords, in_derivative = key
    stand_ins: list[tuple[list[Any], Kind]] = []

    def maker(kind: Kind) -> Callable[[int, bool], list[Any]]:
        def make(count: int, is_value: bool) -> list[Any]:
            tape.reserve(count)
            stand_ins.append(([tape.argument(is_value) for _ in range(count)], kind))
            return stand_ins[-1][0]

        return make

    with recording() as tape, nested(int(in_derivative), False):
        args = [rebuild(signature, maker(Kind.ROW)) for signature in positional]
        kwargs = {name: rebuild(signature, maker(Kind.SHARED)) for name, signature in keywords}
        before = contents([args, kwargs])
        outputs = Outputs(function(*args, **kwargs))
        after = contents([args, kwargs])
    if len(before) != len(after) or not all(map(operator.is_, before, after)):
        raise tracing.refusal(
            "compiles a function that changes an argument in place, which the compiled code would "
            "not repeat. Write x = x + d instead of x += d, or work on a copy and return it."
        )
    return tape, stand_ins, outputs
