"""Runs a Function. Where it gives Values, the call is one node of their graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from math import copysign
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.arrays.array import as_they_are
from engine.arrays.places import Places
from engine.arrays.storage import Store, aligned_zeros
from engine.backward import Shares
from engine.compiler.capture.signature import Slot, stored_at
from engine.compiler.ir.form import Buffer
from engine.compiler.passes.careful import Careful
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.pieces import members, numbers
from engine.forking import lasting_lock
from engine.joint import Hub, Joint, joined
from engine.value import Value, constant

Arrays = list[NDArray[Any]]
_COPIED = repeat(True)
_delivering = lasting_lock()  # compiled code adds to the gradients without the GIL


def run(function: Function, slots: Sequence[Slot], pieces: Sequence[Any], rows: int = 0) -> Arrays:
    """Return the outputs for a piece for each input: arrays of numbers, or of Values."""
    if not function.seeded:
        outputs = function.blanks(rows)
        arrays = [*map(numbers, slots, pieces), *function.captured_arrays, *outputs]
        function.code.run(arrays, outputs)
        return outputs
    call, made = record(function, slots, pieces)
    values = iter(made)
    return [
        np.fromiter(values, object, x.size).reshape(x.shape) if k in function.seeded else x.copy()
        for k, x in enumerate(call.outputs)
    ]


def record(
    function: Function, slots: Sequence[Slot], pieces: Sequence[Any]
) -> tuple[CompiledCall, list[Value]]:
    """Run a function that gives Values. Return its op, and a Value for each seeded number."""
    stored, parents = {}, []
    for k in function.passed:
        if places := stored_at(pieces[k]):
            stored[k] = _Stored(as_they_are(pieces[k]), places, slots[k].by_columns)
        else:
            parents += members(pieces[k])
    call = CompiledCall(function, [*map(numbers, slots, pieces, _COPIED)], stored, function.weights)
    return call, call.values(parents)


class _Stored(NamedTuple):
    """Leaves that were passed as an array. They get their gradients with no work for each."""

    leaves: NDArray[Any]
    places: Places
    by_columns: bool

    def in_order(self) -> Iterable[Value]:
        """Return the leaves in the order of the input's numbers."""
        return self.leaves.ravel("F" if self.by_columns else "C")

    def parts(self, gradient: NDArray[Any]) -> list[tuple[Store, Any, Any]]:
        """Split the input's gradient into (Store, places there, numbers)."""
        flat = (gradient.T if self.by_columns else gradient).ravel()
        return [(store, index, flat[which]) for store, which, index in self.places.groups]

    def receive(self, gradient: NDArray[Any]) -> None:
        view = self.places.view("grad", self.leaves.shape)
        if view is not None and view.flags.forc:  # so no leaf is there twice
            view += gradient.T if self.by_columns else gradient
        else:
            for store, index, part in self.parts(gradient):
                np.add.at(store.grad, index, part)
        for store in self.places.stores:
            store.reached = True


class CompiledCall(Joint):
    """The op of one call. It holds its own copy of all that the call read, and its outputs.

    It also holds the workspace, which a loss gives up after `backward()`, to run again for another.
    """

    paused: Any = None

    def __init__(
        self, function: Function, inputs: Arrays, stored: dict[int, _Stored], weights: Arrays
    ) -> None:
        super().__init__(function.title)
        self.function, self.inputs, self.stored = function, inputs, stored
        try:
            self.weights, self.outputs, self.own = function.spare.pop()
        except IndexError:
            self.weights = [aligned_zeros(w.size, w.dtype).reshape(w.shape) for w in weights]
            self.outputs = function.blanks()
            self.own = [*self.weights, *function.constants.values(), *self.outputs]
        if function.expects_backward:
            arrays = [*inputs, *self.own, *weights, *function.unused]
            self.paused = function.both_ways.run(arrays, self.outputs)
        else:
            for copy, array in zip(self.weights, weights, strict=True):
                copy[...] = array
            function.code.run([*inputs, *self.own], self.outputs)

    def __del__(self) -> None:
        if hasattr(self, "own") and len(spare := self.function.spare) < 2:
            spare.append((self.weights, self.outputs, self.own))

    def values(self, parents: Sequence[Value]) -> list[Value]:
        """Make a Value for each number of the seeded outputs."""
        if self.function.is_one_value:  # a loss, whose every step in training comes this way
            self.results = [self.outputs[self.function.seeded[0]].item()]
            return [Hub(self, tuple(parents))]
        return joined(self, parents, _flat(self._seeded()))

    def send(self, node: Any, g: Any) -> Shares:
        function = self.function
        if not function.is_one_value:
            return super().send(node, g)
        self.gradients = [g + 0.0]
        seed = np.array(g + 0.0, self.outputs[function.seeded[0]].dtype)
        shares = self._shares([seed], deliver=True)
        self.paused = None  # so the next step finds the workspace free, and in the caches
        return node._parents, shares

    def pull(self, seeds: NDArray[Any], deliver: bool) -> list[float | None]:
        """Return each parent's share. The hidden leaves get theirs here if `deliver`."""
        return self._shares(_split(seeds, self._seeded()), deliver)

    def _shares(self, by_output: Arrays, deliver: bool) -> list[float | None]:
        function = self.function
        passed, held, taps = self._sweep(by_output, deliver)
        if deliver and taps:
            whole = dict(zip(function.seeded, by_output, strict=True))
            whole.update(zip(function.sources, taps, strict=True))
            self.gradients = (_flat(list(whole.values())) + 0.0).data
        if deliver and self.stored:
            with _delivering:
                for k, gradient in zip(function.passed, passed, strict=True):
                    if k in self.stored:
                        self.stored[k].receive(gradient)
        if deliver and len(passed) == len(self.stored):
            return []
        shares: Any = self._loose(passed)
        if not deliver:
            shares = np.append(shares, self._hidden(passed, held))
        return _listed(shares)

    def pull_stores(self, g: Any) -> tuple[list[float | None], list[tuple[Store, Any]]]:
        """Return the parents' shares, and the hidden leaves' in arrays laid out as their Stores."""
        function = self.function
        passed, held, _ = self._sweep(_split(self._seeds(g), self._seeded()), deliver=False)
        hidden = [(store, x.ravel()) for store, x in zip(function.stores, held, strict=True)]
        for k, gradient in zip(function.passed, passed, strict=True):
            for store, index, part in self.stored[k].parts(gradient) if k in self.stored else ():
                hidden.append((store, np.bincount(index, part, store.data.size)))
        return _listed(self._loose(passed)), hidden

    def _sweep(self, seeds: Arrays, deliver: bool) -> tuple[Arrays, Arrays, Arrays]:
        function, paused = self.function, self.paused
        arrays = [*self.inputs, *self.own, *self.weights]
        if paused is None:
            function.expects_backward = True
            paused = self.paused = function.both_ways.run(arrays + function.unused, self.outputs)
        try:
            return self._resume(paused, arrays + seeds, deliver)
        except Careful:
            code = function.both_ways
        paused = self.paused = code.version(careful=True).run(arrays + function.unused)
        passed, held, taps = self._resume(paused, arrays + seeds, deliver)
        code.learn([*passed, *held, *taps])
        return passed, held, taps

    def _resume(self, paused: Any, arrays: Arrays, deliver: bool) -> tuple[Arrays, Arrays, Arrays]:
        """Return the gradients of the passed inputs, those of the Stores, and the taps."""
        function = self.function
        passed = [_blank(function.inputs[k]) for k in function.passed] if function.passed else []
        held = function.gradients if deliver else list(map(_nothing, function.stores.values()))
        taps = list(map(_nothing, function.taps.values())) if function.sources else []
        with _delivering:
            paused.resume([*arrays, *passed, *held, *taps])
        for store in function.stores if deliver else ():
            store.reached = True
        return passed, held, taps

    def pull_values(self, seeds: Sequence[Any], outputs: Any, inputs: Sequence[Any]) -> list[Any]:
        """Return each input's share as a result of another compiled call."""
        function, count = self.function, len(inputs) - len(self.hidden())
        given = [*inputs[:count], *(0.0 if seed is None else seed for seed in seeds)]
        parents = [x if isinstance(x, Value) else constant(x) for x in given]
        flat = np.array([seed._data for seed in parents[count:]]) + 0.0
        flat[[seed is None for seed in seeds]] = -0.0
        arrays = [*self.inputs, *_split(flat, self._seeded())]
        call = CompiledCall(function.derivative, arrays, self.stored, self.weights)
        ends = np.cumsum([output.size for output in call.outputs])
        shares = np.split(np.fromiter(call.values(parents), object), ends)
        passed, held = shares[: len(function.passed)], shares[len(function.passed) :]
        return [*self._loose(passed), *self._hidden(passed, held)]

    def hidden(self) -> tuple[Value, ...]:
        """The leaves that were passed in arrays, then those that the function captured."""
        if not self.stored:
            return self.function.leaves
        passed = chain.from_iterable(each.in_order() for each in self.stored.values())
        return (*passed, *self.function.leaves)

    def stores(self) -> list[Store]:
        """The Stores in which those live."""
        return [*self.function.stores, *(s for x in self.stored.values() for s in x.places.stores)]

    def hidden_numbers(self) -> list[float]:
        """Their numbers, as the call saw them."""
        passed = [self.inputs[k] for k in self.function.passed]
        return self._hidden(passed, self.weights).tolist()  # type: ignore[no-any-return]

    def _seeded(self) -> Arrays:
        return [self.outputs[k] for k in self.function.seeded]

    def _loose(self, passed: Arrays) -> NDArray[Any]:
        """From an array for each passed input, take an entry for each parent."""
        pairs = zip(self.function.passed, passed, strict=True)
        return _flat([array for k, array in pairs if k not in self.stored])

    def _hidden(self, passed: Arrays, held: Arrays) -> NDArray[Any]:
        """From those and an array for each Store, take an entry for each hidden leaf."""
        pairs = zip(self.function.passed, passed, strict=True)
        stored = [array for k, array in pairs if k in self.stored]
        return _flat([*stored, _flat(held)[self.function.positions]])


def _flat(arrays: Arrays) -> NDArray[Any]:
    return np.concatenate([np.empty(0), *arrays], None)


def _listed(shares: NDArray[Any]) -> list[float | None]:
    """A share of -0.0 is one that nothing has reached."""
    return [x if x or copysign(1, x) > 0 else None for x in shares.tolist()]


def _split(flat: NDArray[Any], like: Arrays) -> Arrays:
    arrays, done = [], 0
    for array in like:
        part = flat[done : (done := done + array.size)]
        arrays.append(part.astype(array.dtype).reshape(array.shape))
    return arrays


def _blank(buffer: Buffer) -> NDArray[Any]:
    return np.empty(buffer.shape, buffer.dtype)


def _nothing(buffer: Buffer) -> NDArray[Any]:
    """Return a gradient that nothing has reached yet."""
    (gradient := _blank(buffer)).fill(-0.0)  # a third of np.full's time
    return gradient
