"""An optimizer's scalar rule, compiled into a loop over the weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine import ops, tracing
from engine.arrays.leaves import Leaves
from engine.arrays.storage import Store, aligned_zeros
from engine.compiler.capture.signature import Slot
from engine.compiler.ir.builder import Builder, literal
from engine.compiler.ir.form import BOOL, F64, INT, Atom, Buffer, DType, Index, Let, Program, walk
from engine.compiler.ir.printer import show
from engine.compiler.ir.rewriting import Place, View
from engine.compiler.passes.rows import Batch, Rows, RowWriter, load, part
from engine.compiler.runtime.batch import row_cell
from engine.compiler.runtime.code import Code
from engine.compiler.runtime.function import like, shaped
from engine.compiler.runtime.pieces import numbers
from engine.compiler.runtime.traces import Key, Traced, Traces
from engine.value import Value

Arrays = list[NDArray[Any]]
_FLOAT = Slot(float, F64)
_reached = attrgetter("reached")


class Update:
    """Applies `rule(weight, gradient, lr, step, *state)` to each of some leaves.

    The rule is scalar code that returns the new weight, followed by the new state if it has any.
    `step` counts from 1, and `states` numbers for each leaf start at 0. `steps` counts those taken.
    """

    def __init__(self, rule: Callable[..., Any], leaves: Iterable[Value], states: int = 0) -> None:
        self.rule, self.leaves, self.states, self.steps = rule, Leaves(leaves), states, 0
        self.places = self.leaves.places
        self.masks: dict[Store, NDArray[Any]] = {}  # of the Stores that hold other leaves too
        self.kept: dict[Store, Arrays] = {}  # the state, laid out as the weights are
        for store, _, index in self.places.groups:
            size, dtype = store.data.size, store.data.dtype
            self.kept[store] = [aligned_zeros(size, dtype) for _ in range(states)]
            mask = np.zeros(size, bool)
            mask[index] = True
            if not mask.all():
                self.masks[store] = mask
        self._unshared = [store for store in self.kept if store not in self.masks]
        self._traces = Traces(getattr(rule, "__name__", "rule"))
        self._applying: _Applying | None = None

    @property
    def state(self) -> NDArray[Any]:
        """A copy of the state, with a column for each leaf. Assign to it to set it."""
        dtype = np.result_type(np.float32, *(store.data.dtype for store in self.kept))
        state = np.empty((self.states, len(self.leaves)), dtype)
        for store, which, index in self.places.groups:
            for row, array in zip(state, self.kept[store], strict=True):
                row[which] = array[index]
        return state

    @state.setter
    def state(self, state: ArrayLike) -> None:
        state, shape = np.asarray(state, dtype=float), (self.states, len(self.leaves))
        if state.shape != shape:
            raise ValueError(f"the state must have shape {shape}, not {state.shape}")
        for store, which, index in self.places.groups:
            for row, array in zip(state, self.kept[store], strict=True):
                array[index] = row[which]

    def apply(self, lr: float) -> None:
        """Take one step with the gradients that the leaves hold."""
        if tracing.is_tracing():
            raise tracing.refusal(tracing.WRITES)
        # A gradient may be written through a view, which leaves no mark.
        is_marked = any(map(_reached, self.kept))
        if not is_marked and not any(run.grad_bytes.any() for run in self.places.runs):
            raise ValueError(
                "no gradient has reached any of the optimizer's parameters, so a step would do "
                "nothing. Call backward() first, on a loss that uses them. After loading or "
                "making a new model, make a new optimizer for its parameters."
            )
        if self._applying is None or not self._applying.rule.unchanged():
            self._applying = _Applying(Rule(self))
        self._applying(lr, self.steps + 1)
        self.steps += 1
        for store in self._unshared:
            store.reached = False

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that puts the weights and the state back as they are now."""
        arrays = [run.data for run in self.places.runs]
        arrays += [array for state in self.kept.values() for array in state]
        copies, steps = [array.copy() for array in arrays], self.steps

        def restore() -> None:
            self.steps = steps
            for array, copy in zip(arrays, copies, strict=True):
                array[:] = copy

        return restore

    def traced(self, dtype: DType) -> Traced:
        """Trace the rule for weights of one type, unless nothing that it read has changed."""
        number, values = Slot(Value, dtype, is_value=True), np.array([Value(0.0)], object)
        args = (number, number, _FLOAT, _FLOAT, *[number] * self.states)
        columns = [values, values, np.zeros(1), np.ones(1), *[values] * self.states]
        traced = self._traces.settled(self.rule, Key(args, rows=len(args)), columns, False)
        trace, count = traced.trace, sum(int(np.prod(slot.shape)) for slot in traced.results)
        if trace.stores or any(slot.is_value for slot in traced.slots[len(args) :]):
            raise tracing.refusal(
                "uses an update rule that reads a Value. A rule sees one weight at a time, and "
                "may read only its arguments and plain numbers."
            )
        if trace.commit is not None or traced.make(_rows).has_means:
            raise tracing.refusal(
                "uses an update rule that assigns to something outside it, or calls batch_mean. "
                "A rule sees one weight at a time: return what it keeps as its state."
            )
        if count != 1 + self.states:
            raise ValueError(
                f"an update rule with {self.states} numbers of state must return "
                f"{1 + self.states} numbers, the weight first, not {count}"
            )
        return traced

    def __reduce__(self) -> tuple[Any, ...]:
        # The rule is often a method of the object that holds this one, so it must come later.
        saved = self.rule, self.leaves, self.states, self.steps, self.state
        return object.__new__, (Update,), saved

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        Update.__init__(self, *saved[:3])
        self.steps, self.state = saved[3:]


def _rows(traced: Traced) -> Rows:
    trace = traced.trace
    weight, gradient, _, _, *state = trace.arguments[: traced.key.rows]
    given = [weight, gradient, *state, *([trace.row] if trace.row else [])]
    return Rows(trace.body, given, trace.results)


def _text(traced: Traced) -> Hashable:
    """Return something equal for traces that make the same code."""
    trace = traced.trace
    externals = [*trace.arguments, *trace.constants, *trace.results]
    named = (s.op if isinstance(s, Let) else getattr(s, "error", 0) for s in walk(trace.body))
    return show(Program(externals, trace.body)), *named


class Rule:
    """An Update's rule as it is now. It writes the loops over the weights, for any driver."""

    def __init__(self, update: Update) -> None:
        self.update = update
        dtypes = dict.fromkeys(store.data.dtype for store in update.kept)
        self.traces = {dtype: update.traced(dtype) for dtype in dtypes}
        self._checks = [traced.unchanged for traced in self.traces.values()]
        self.draws = any(traced.trace.implicit for traced in self.traces.values())
        self.masks = {s: Buffer(s.shape[::-1], BOOL, "trained") for s in update.masks}
        self.state = {
            store: [Buffer(store.shape[::-1], store.data.dtype, "state") for _ in arrays]
            for store, arrays in update.kept.items()
        }

    def unchanged(self) -> bool:
        for check in self._checks:  # noqa: SIM110
            if not check():
                return False
        return True

    def key(self) -> Hashable:
        """Return something equal for rules that write the same loops."""
        texts = tuple([traced.make(_text) for traced in self.traces.values()])
        return texts, tuple(self.state), tuple(self.masks), self.update.states

    def externals(self) -> list[Buffer]:
        """List what the loops need beside the weights and their gradients."""
        buffers = [*self.masks.values(), *(x for state in self.state.values() for x in state)]
        for traced in self.traces.values():
            buffers += [*traced.trace.arguments[traced.key.rows :], *traced.trace.constants]
        return buffers

    def arrays(self) -> Arrays:
        """Return an array for each of `externals`, with new random keys."""
        update = self.update
        arrays = [shaped(mask, store) for store, mask in update.masks.items()]
        arrays += [shaped(x, store) for store, state in update.kept.items() for x in state]
        for traced in self.traces.values():
            pieces: list[Any] = []
            traced.add_implicit(pieces)
            arrays += map(numbers, traced.slots[traced.key.rows :], pieces)
            arrays += traced.trace.constants.values()
        return arrays

    def emit(
        self,
        builder: Builder,
        weights: Mapping[Store, Buffer],
        gradients: Mapping[Store, Buffer],
        lr: Atom,
        step: Atom,
        read: Callable[[Atom], Atom] | None = None,
    ) -> None:
        """Write one step. With `read`, each gradient goes through that, and spoils its weight
        if it is not finite, whatever the rule would have made of it."""
        cells = [builder.new((), F64, name=name) for name in ("lr", "step")]
        for cell, number in zip(cells, (lr, step), strict=True):
            builder.store(cell, (), builder.convert(number, F64))
        total, done = sum(store.data.size for store in self.state), 0
        for store in self.state:
            first = Index.of(step) * total + done if self.draws else Index()
            self._over(builder, store, weights[store], gradients[store], cells, first, read)
            done += store.data.size

    def _over(
        self, builder: Builder, store: Store, weights: Buffer, gradients: Buffer,
        cells: Sequence[Buffer], first: Index, read: Callable[[Atom], Atom] | None,
    ) -> None:  # fmt: skip
        traced, targets = self.traces[weights.dtype], [weights, *self.state[store]]
        weight, gradient, lr, step, *state = traced.trace.arguments[: traced.key.rows]

        @contextmanager
        def each() -> Iterator[Place]:
            with builder.nest(weights.shape) as index:
                yield tuple(index)

        def enter(index: Place) -> dict[Buffer, Buffer | View]:
            number, cell = builder.load(gradients, index), builder.new((), weights.dtype)
            builder.store(cell, (), read(number) if read else number)
            flat = Index()
            for length, axis in zip(weights.shape, index, strict=True):
                flat = flat * length + axis
            views = {x: part(t, *index) for x, t in zip([weight, *state], targets, strict=True)}
            return row_cell(builder, traced, first + flat) | views | {gradient: cell}

        def leave(index: Place, results: Sequence[View]) -> None:
            pairs = zip(results, traced.results, strict=True)
            found = [load(builder, x, at) for x, slot in pairs for at in np.ndindex(slot.shape)]
            new = [builder.convert(x, weights.dtype) for x in found]
            if read:
                number = builder.load(gradients, index)
                zero = builder.let(ops.SUB, number, number)  # or NaN
                one = builder.let(ops.SUB, literal(1, number.dtype), zero)
                new[0] = builder.let(ops.MUL, new[0], one)
            for target, x in zip(targets, new, strict=True):
                if store in self.masks:
                    trained = builder.load(self.masks[store], index)
                    x = builder.let(ops.WHERE, trained, x, builder.load(target, index))
                builder.store(target, index, x)

        shared = {lr: cells[0], step: cells[1]}
        RowWriter(traced.make(_rows), builder, Batch(each, enter, leave), shared)


class _Applying:
    """One step on the Stores' own gradients."""

    def __init__(self, rule: Rule) -> None:
        builder, lr, step = Builder(), Buffer((), F64, "lr"), Buffer((), INT, "step")
        weights = {s: Buffer(s.shape[::-1], s.data.dtype, s.label) for s in rule.state}
        gradients = {store: like(buffer, "gradient") for store, buffer in weights.items()}
        rule.emit(builder, weights, gradients, builder.load(lr), builder.load(step))
        externals = [lr, step, *weights.values(), *gradients.values(), *rule.externals()]
        self.rule, self.code = rule, Code(Program(externals, builder.block), checked=False)
        cells = np.zeros(1), np.zeros(1, INT)
        self.cells: Any = [cell.data for cell in cells]  # a memoryview takes a number soonest
        self.own = [cell.reshape(()) for cell in cells]
        self.own += [shaped(getattr(s, field), s) for field in ("data", "grad") for s in weights]
        self.arrays = [] if rule.draws else [*self.own, *rule.arrays()]

    def __call__(self, lr: float, step: int) -> None:
        self.cells[0][0], self.cells[1][0] = lr, step
        self.code.usual.run(self.arrays or [*self.own, *self.rule.arrays()])
