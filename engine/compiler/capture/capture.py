"""Runs a function on stand-ins, as often as it takes, and returns its Trace."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from engine.collector import collections_put_off
from engine.compiler.capture.borders import Results, protect, stand_in
from engine.compiler.capture.flow.scopes import defer
from engine.compiler.capture.guards import effects
from engine.compiler.capture.guards.captures import Captures
from engine.compiler.capture.hooks.draws import next_key
from engine.compiler.capture.signature import Fixed, Nest, Signature, Slot, ends, pack, unpack
from engine.compiler.capture.state import State
from engine.compiler.capture.tape.regions import Again, Lessons
from engine.compiler.capture.trace import Trace
from engine.compiler.capture.tracer import Tracer
from engine.compiler.ir.form import Buffer
from engine.structures import Container
from engine.tracing import TraceError

_HERE = os.path.dirname(__file__) + os.sep


@collections_put_off()
def capture(
    function: Callable[..., Any], signature: Signature, pieces: Sequence[Any], rows: int = 0
) -> Trace:
    """Trace `function(*args, **kwargs)`. The first `rows` pieces are those of one row of many."""
    captures = Captures(function, [end.thing for end in ends(signature) if isinstance(end, Fixed)])
    lessons = Lessons()

    def run() -> Trace:
        while True:
            attempt = _Run(function, signature, captures, lessons)
            try:
                trace = attempt.trace(pieces, rows)
            except Again as again:
                if again.region.parent is not None and not attempt.tape.is_void:
                    raise
            except Exception:
                if not attempt.tape.is_void:
                    raise
            else:
                if not attempt.tape.is_void:
                    attempt.state.release()
                    return trace

    try:
        trace = effects.checked(captures, run)
    except Exception as error:
        error.__traceback__ = _users_frames(error.__traceback__)
        raise
    trace.facts, trace.change = captures.facts, captures.change
    return trace


def _users_frames(trace: TracebackType | None) -> TracebackType | None:
    """Leave the hooks between the user's own frames out of a traceback."""
    entries = []
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    ours = [entry.tb_frame.f_code.co_filename.startswith(_HERE) for entry in entries]
    last = max((k for k, is_ours in enumerate(ours) if not is_ours), default=0)
    for k, entry in reversed(list(enumerate(entries))):
        if k >= last or not ours[k]:
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


class _Run:
    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature,
        captures: Captures,
        lessons: Lessons,
    ) -> None:
        self.function, self.tape = function, Tracer(lessons, captures.is_outside)
        self.state = State(self.tape, captures)
        self.made = Trace(getattr(function, "__name__", type(function).__name__), signature)

    def trace(self, pieces: Sequence[Any], rows: int) -> Trace:
        tape, made = self.tape, self.made
        tape.has_rows = rows > 0
        with tape.tracing():
            try:
                args, kwargs = unpack(
                    made.signature, lambda slot: self._argument(slot, pieces, rows)
                )
                protect(tape, (*args, *kwargs.values()))
                self.state.enter()
                returned, results = self._call(args, kwargs), Results(tape)
                result = results.pack(returned)
                count = len(results.buffers)
                made.returns = Nest(Container(tuple), (result, self.state.leave(results)))
                tape.externals.finish()
            finally:
                self.state.undo()
        made.results, made.sources = results.buffers, results.sources
        made.effects = len(results.buffers) - count
        return self._finished()

    def _argument(self, slot: Slot, pieces: Sequence[Any], rows: int) -> Any:
        shape = slot.shape[::-1] if slot.by_columns else slot.shape
        position, buffer = len(self.made.arguments), Buffer(shape, slot.dtype, "argument")
        self.made.arguments.append(buffer)
        if slot.shape or slot.dtype.kind not in "iu" or position < rows:
            return stand_in(self.tape, slot, buffer)
        if ("argument", position) in self.tape.lessons.concrete:
            self.made.fixed[position] = int(pieces[position])
            return pieces[position]
        return stand_in(self.tape, slot, buffer, frozenset({("argument", position)}))

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        tape = self.tape
        try:
            returned = tape.call(self.function, *args, **kwargs)
        except Exception as error:
            if tape.again:
                raise tape.again from None
            if tape.refused and tape.refused is not error and not isinstance(error, TraceError):
                raise tape.refused from None  # NumPy puts errors of its own in place of others
            if not tape.raises or isinstance(error, (TraceError, MemoryError)):
                raise
            defer(error)  # a call may raise another error before it comes to this one
            return None
        if tape.again or tape.refused:  # it was caught, and a path taken that a plain run does not
            raise tape.again or tape.refused  # type: ignore[misc]
        return returned

    def _finished(self) -> Trace:
        tape, made, state = self.tape, self.made, self.state
        externals, draws = tape.externals, tape.draws
        made.body, made.notes = tape.root.block, list(tape.notes.values())
        made.stores, made.used, made.leaves = externals.stores, externals.used, externals.met
        made.constants = externals.constants | {x.table.buffer: x.finish() for x in draws.tables}
        made.commit, made.state = state.committer(), state.pairs
        made.overwritten, made.only_notes = state.arrays(), state.only_notes()
        made.viewed = [store for store in made.stores if tape.is_outside(store.data)]
        made.row, made.warns = draws.row if draws.keyed else None, tape.warns
        generators, read = list(draws.keyed), state.reader()
        captured = [x for _, x in externals.results.values()]

        def implicit(key: Callable[[Any], int] = next_key) -> dict[int, Any]:
            return dict(enumerate([*map(key, generators), *read(), *[captured] * bool(captured)]))

        if generators or state.places or captured:
            made.implicit, made.hidden = implicit, pack(implicit(lambda generator: 0), [])
            made.arguments += [base.key for base in draws.keyed.values()] + state.arguments()
            made.arguments += [externals.results_buffer] * bool(captured)
        return made
