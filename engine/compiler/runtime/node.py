"""Runs a Function. Where it gives Values, the call is one node of their graph."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.arrays.storage import Places, aligned_zeros
from engine.backward import Shares
from engine.compiler.capture.signature import Slot
from engine.compiler.ir.form import Buffer
from engine.compiler.passes.careful import Careful
from engine.compiler.runtime.function import Function
from engine.compiler.runtime.pieces import members, numbers, stored_at
from engine.forking import lasting_lock
from engine.joint import Joint, joined
from engine.value import Value, constant

Arrays = list[NDArray[Any]]
_delivering = lasting_lock()  # compiled code adds to the gradients without the GIL


def run(function: Function, slots: Sequence[Slot], pieces: Sequence[Any], rows: int = 0) -> Arrays:
    """Return the outputs for a piece for each input: arrays of numbers, or of Values."""
    if not function.seeded:
        outputs, inputs = function.blanks(rows), map(numbers, slots, pieces)
        function.code.run(
            [*inputs, *function.weights, *function.constants.values(), *outputs], outputs
        )
        return outputs
    stored, parents = {}, []
    for k in function.passed:
        if found := _Stored.of(pieces[k]):
            stored[k] = found
        else:
            parents += members(pieces[k])
    call = CompiledCall(function, list(map(numbers, slots, pieces, repeat(True))), stored)
    made, done = call.values(parents), 0
    outputs = []
    for k, output in enumerate(call.outputs):
        if k in function.seeded:
            objects = np.fromiter(made[done : (done := done + output.size)], object, output.size)
            outputs.append(objects.reshape(output.shape))
        else:
            outputs.append(output.copy())
    return outputs


class _Stored(NamedTuple):
    """Leaves that were passed as an array. They get their gradients with no work for each."""

    leaves: NDArray[Any]
    places: Places

    @staticmethod
    def of(piece: Any) -> _Stored | None:
        places = stored_at(piece)
        return _Stored(piece.view(np.ndarray).flatten(), places) if places else None

    def receive(self, gradient: NDArray[Any]) -> None:
        for store, which, index in self.places.groups:
            np.add.at(store.grad, index, gradient.ravel()[which])
            store.reached = True


class _Weights:
    """The weights as a call saw them. Their memory serves another call once they are dropped."""

    __slots__ = ("arrays", "spare")

    def __init__(self, function: Function) -> None:
        self.spare = function.spare
        try:
            self.arrays = self.spare.pop()
        except IndexError:
            self.arrays = [
                aligned_zeros(w.size, w.dtype).reshape(w.shape) for w in function.weights
            ]

    def __del__(self) -> None:
        if len(self.spare) < 2:
            self.spare.append(self.arrays)


class CompiledCall(Joint):
    """The op of one call. It holds its own copy of all that the call read, and the workspace."""

    function: Function
    inputs: Arrays
    weights: _Weights
    stored: dict[int, _Stored]  # by input
    outputs: Arrays
    arrays: Arrays  # for the externals up to the seeds
    paused: Any  # None until the code for both ways has run

    def __init__(
        self, function: Function, inputs: Arrays, stored: dict[int, _Stored],
        weights: _Weights | None = None,
    ) -> None:  # fmt: skip
        source, outputs = weights.arrays if weights else function.weights, function.blanks()
        weights = weights or _Weights(function)
        arrays = [*inputs, *weights.arrays, *function.constants.values(), *outputs]
        if function.expects_backward:
            paused = function.both_ways.run([*arrays, *source, *function.unused], outputs)
        else:
            for copy, array in zip(weights.arrays, source, strict=True):
                copy[...] = array
            paused = function.code.run(arrays, outputs)
        arrays += weights.arrays
        vars(self).update(  # an Op is frozen, which makes assigning slow
            function=function, inputs=inputs, weights=weights, stored=stored, outputs=outputs,
            arrays=arrays, paused=paused, name=function.title, symbol=function.title,
        )  # fmt: skip

    def values(self, parents: Sequence[Value]) -> list[Value]:
        """Make a Value for each number of the seeded outputs."""
        made = []
        for k in self.function.seeded:
            made += self.outputs[k].ravel().tolist()
        return joined(self, parents, made)

    def send(self, node: Any, g: Any) -> Shares:
        function = self.function
        if function.passed or not function.is_one_value:
            return super().send(node, g)
        vars(self)["gradients"] = [g + 0.0]  # a loss, whose every step in training comes this way
        self._sweep([np.array(g + 0.0, self.outputs[function.seeded[0]].dtype)], deliver=True)
        return (), ()

    def pull(self, seeds: NDArray[Any], deliver: bool) -> list[float | None]:
        """Return each parent's share. The hidden leaves get theirs here if `deliver`."""
        function, by_output = self.function, _split(seeds, self._seeded())
        passed, held, taps = self._sweep(by_output, deliver)
        if deliver and taps:
            whole = dict(zip(function.seeded, by_output, strict=True))
            whole.update(zip(function.sources, taps, strict=True))
            self.gradients = (np.concatenate(list(whole.values()), None) + 0.0).tolist()
        if deliver and not passed:
            return []
        for k, gradient in zip(function.passed, passed, strict=True):
            if deliver and k in self.stored:
                with _delivering:
                    self.stored[k].receive(gradient)
        shares: Any = self._loose(passed)
        if not deliver:
            shares = np.append(shares, self._hidden(passed, held))
        unreached = (shares == 0) & np.signbit(shares)
        return np.where(unreached, np.array(None), shares).tolist()  # type: ignore[no-any-return]

    def _sweep(self, seeds: Arrays, deliver: bool) -> tuple[Arrays, Arrays, Arrays]:
        function, code = self.function, self.function.both_ways
        if self.paused is None:
            self.paused = code.run([*self.arrays, *function.unused], self.outputs)
        try:
            return self._resume(seeds, deliver)
        except Careful:
            pass
        self.paused = code.version(careful=True).run([*self.arrays, *function.unused])
        passed, held, taps = self._resume(seeds, deliver)
        code.learn([*passed, *held, *taps])
        return passed, held, taps

    def _resume(self, seeds: Arrays, deliver: bool) -> tuple[Arrays, Arrays, Arrays]:
        """Return the gradients of the passed inputs, those of the Stores, and the taps."""
        function = self.function
        passed = [_nothing(function.inputs[k]) for k in function.passed]
        held = function.gradients if deliver else list(map(_nothing, function.stores.values()))
        taps = list(map(_nothing, function.taps.values()))
        with _delivering:
            self.paused.resume([*self.arrays, *seeds, *passed, *held, *taps])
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
        return (*(x for each in self.stored.values() for x in each.leaves), *self.function.leaves)

    def hidden_numbers(self) -> list[float]:
        """Their numbers, as the call saw them."""
        passed = [self.inputs[k] for k in self.function.passed]
        return self._hidden(passed, self.weights.arrays).tolist()  # type: ignore[no-any-return]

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


def _split(flat: NDArray[Any], like: Arrays) -> Arrays:
    arrays, done = [], 0
    for array in like:
        part = flat[done : (done := done + array.size)]
        arrays.append(part.astype(array.dtype).reshape(array.shape))
    return arrays


def _nothing(buffer: Buffer) -> NDArray[Any]:
    """Return a gradient that nothing has reached yet."""
    return np.full(buffer.shape, -0.0, buffer.dtype)
