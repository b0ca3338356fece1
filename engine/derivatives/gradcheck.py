"""gradcheck: holds the derivatives that the rules give against finite differences."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from engine import tracing
from engine.arrays.array import values
from engine.backward import topological
from engine.derivatives import probes
from engine.derivatives.differences import Array, Curve, Estimate, steps
from engine.derivatives.params import Params
from engine.derivatives.probes import is_single, restoring, rounding
from engine.derivatives.report import Report, Row
from engine.derivatives.structure import Structure
from engine.derivatives.sweep import Paths
from engine.functions import dot, floats
from engine.value import Value

WORK = 100_000  # inputs checked one by one, times edges in the graph: a few seconds
FEWEST, MOST = 3, 100  # inputs checked one by one
OUTSIDE_DOMAIN = (ArithmeticError, ValueError, IndexError)


def gradcheck(
    f: Callable[..., Any],
    *arguments: Any,
    order: int = 2,
    rtol: float = 1e-6,
    samples: int | None = None,
    seed: int = 0,
) -> Report:
    """Check the derivatives of `f`, up to `order`, at `arguments` or by `Params`.

    The report is true unless a derivative is off by more than `rtol` and than rounding explains.
    Of many inputs or outputs, `samples` are checked one by one (by default, fewer as `f` grows),
    and then all at once in a random mix. Parameters and their `.grad` are left as they were.

    >>> bool(gradcheck(lambda x, y: x * y.exp(), 2, 3))
    True
    """
    if tracing.is_tracing():
        raise tracing.refusal("calls gradcheck while tracing. Write gradcheck(jit(f), ...).")
    if order not in (1, 2) or not 0 < rtol < 1 or (samples is not None and samples < 1):
        raise ValueError("gradcheck needs order 1 or 2, rtol between 0 and 1, and samples from 1")
    if len(arguments) == 1 and hasattr(arguments[0], "parameters"):
        arguments = (Params(arguments[0]),)
    if len(arguments) == 1 and isinstance(arguments[0], Params):
        call, leaves = f, arguments[0].leaves()
    else:
        parts = [Structure(x, "gradcheck takes") for x in arguments]
        for part in parts:
            part.refuse_derived()
        arrays = [
            [
                values(floats(x), name)
                for x, name in zip(part.arrays, part.names(whole), strict=True)
            ]
            for part, whole in zip(parts, _argument_names(f, len(parts)), strict=True)
        ]
        leaves = [leaf for own in arrays for array in own for leaf in array.flat]

        def call() -> Any:
            pairs = zip(parts, arrays, strict=True)
            return f(*[part.filled(array.copy() for array in own) for part, own in pairs])

    if not leaves:
        raise ValueError("gradcheck needs a point to check at, or Params([...]) with some Values")
    with restoring(leaves), np.errstate(all="ignore"):
        return _Check(call, leaves, rtol, samples, np.random.default_rng(seed)).report(order)


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    names = []
    with suppress(ValueError):  # some built-in functions have no signature
        parameters = inspect.signature(f).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names[:count] + [f"x{k}" if count > 1 else "x" for k in range(len(names), count)]


@dataclass(frozen=True)
class _Mix:
    """A weighted sum of some inputs or outputs: usually just one of them."""

    name: str
    places: Sequence[int]
    weights: Sequence[float] = (1.0,)

    def of(self, entries: Any) -> Any:
        chosen = [entries[k] for k in self.places]
        return chosen[0] if len(chosen) == 1 else dot(self.weights, chosen)


class _Check:
    """One run of gradcheck. Second derivatives are checked as the slopes of first derivatives."""

    def __init__(
        self, call: Callable[[], Any], leaves: list[Value], rtol: float, limit: int | None, rng: Any
    ) -> None:
        self.call, self.leaves, self.rtol, self.rng = call, leaves, rtol, rng
        self.single = any(map(is_single, leaves))
        self.notes: list[str] = []
        returned = self.run()
        self.demand_repeatable(returned, self.run())
        everything = dot([1.0] * returned.size, returned.flat)
        nodes = topological(everything) if isinstance(everything, Value) else []
        self.on_a_kink = sorted({str(node.op) for node in nodes if probes.on_a_kink(node)})
        affordable = WORK // max(sum(len(node.parents) for node in nodes), len(leaves))
        count = limit or min(max(affordable, FEWEST), MOST)

        def output(k: int) -> str:
            place = ",".join(map(str, np.unravel_index(k, returned.shape)))
            return f"f[{place}]" if place else "f"

        def input(k: int) -> str:
            return leaves[k].label or f"parameter[{k}]"

        self.inputs = self.sample("inputs", len(leaves), count, input)
        first = self.sample("outputs", returned.size, count, output)
        second = limit or max(min(affordable, 3 * MOST) // len(self.inputs), 1)
        self.outputs = {1: first, 2: first}
        if len(first) > second + 1:
            self.outputs[2] = self.sample("outputs", returned.size, second, output, " twice")

    def sample(
        self, what: str, total: int, count: int, name: Callable[[int], str], how: str = ""
    ) -> list[_Mix]:
        if total <= count + 1:
            return [_Mix(name(k), [k]) for k in range(total)]
        self.notes.append(
            f"Sampled {count} of {total:,} {what} to differentiate{how}, and (all {what}) is a "
            "random mix of them all. Set samples= for more."
        )
        chosen = sorted(self.rng.choice(total, count, replace=False).tolist())
        weights = self.rng.choice([-1.0, -0.5, 0.5, 1.0], total).tolist()
        return [*(_Mix(name(k), [k]) for k in chosen), _Mix(f"(all {what})", range(total), weights)]

    def run(self) -> Array:
        returned = Structure(self.call(), "the function must return", stack=True)
        arrays = [np.asarray(y, dtype=object) for y in returned.arrays]
        return arrays[0] if len(arrays) == 1 else np.concatenate([[], *arrays], None)

    def demand_repeatable(self, first: Array, second: Array) -> None:
        if not first.size:
            raise ValueError("gradcheck needs a function that returns at least one number")
        leaves = set(self.leaves)
        for x, y in zip(first.flat, second.flat, strict=True):
            gap = abs(floats(x) - floats(y))
            if gap > 0 and gap > 100 * rounding(x, self.single):
                raise ValueError(
                    f"the function gave {floats(x)} and then {floats(y)} at the same point. "
                    "Draw its random numbers outside it, and let it change nothing"
                )
            is_stale = x is y and isinstance(x, Value) and x not in leaves
            if is_stale and Paths([x], self.leaves).nodes:
                raise ValueError(
                    "the function returns a Value that was computed before it was called, so it "
                    "cannot follow the parameters. Compute the result inside the function"
                )

    def slopes(self, roots: Sequence[Any], symbolic: bool = False) -> list[list[Any]]:
        """Return each root's slope along each of the chosen inputs."""
        rows = [probes.by_sweep(root, self.leaves, symbolic) for root in roots]
        return [[mix.of(row) for mix in self.inputs] for row in rows]

    def roots(self, order: int, symbolic: bool = False) -> list[Any]:
        """Return the quantities whose slopes are the derivatives of this order."""
        returned = self.run().ravel()
        outputs = [mix.of(returned) for mix in self.outputs[order]]
        return outputs if order == 1 else [x for row in self.slopes(outputs, symbolic) for x in row]

    def move(self, mix: _Mix, start: Sequence[float], distance: float) -> float:
        """Set inputs to `start` plus a distance along `mix`. Return that distance, as rounded."""
        for k, x, weight in zip(mix.places, start, mix.weights, strict=True):
            self.leaves[k]._data = x + distance * weight
        return self.leaves[mix.places[0]]._data - start[0] if len(start) == 1 else distance

    def curve(self, order: int, mix: _Mix, centre: Array, noise: Array, claimed: Array) -> Curve:
        start = [self.leaves[k]._data for k in mix.places]
        size = max(filter(math.isfinite, map(abs, start)), default=0.0)
        single = any(is_single(self.leaves[k]) for k in mix.places)
        grain = max(math.ulp(size) * 2**29, 2.0**-149) if single else math.ulp(size)
        steep = np.max(abs(claimed), initial=1.0, where=np.isfinite(claimed))
        ladder = steps([max(size, 1.0), size or 1.0, 1.0, 1 / steep], 2 * grain)
        errors: list[Exception] = []

        @cache
        def at(distance: float) -> tuple[float, Array]:
            try:
                return self.move(mix, start, distance), floats(self.roots(order))
            except OUTSIDE_DOMAIN as error:
                errors[:] = [error]
                return distance, np.full_like(centre, math.nan)
            finally:
                for k, x in zip(mix.places, start, strict=True):
                    self.leaves[k]._data = x

        if all(np.isnan(at(h)[1]).all() for h in (ladder[0], -ladder[0], min(ladder))) and errors:
            errors[0].add_note(f"gradcheck moved {mix.name}. Pass it only inputs that can vary.")
            raise errors[0]
        return Curve(at, ladder, centre, noise, Estimate(claimed, self.rtol * abs(claimed)))

    def rows(self, order: int) -> list[tuple[Row, _Mix]]:
        """Check each derivative of one order. Return its row and the input that was moved."""
        roots = self.roots(order, symbolic=order == 2)
        centre, found = floats(roots), probes.by_backward(roots, self.leaves)
        claimed = np.array([[mix.of(row) for mix in self.inputs] for row in found])
        noise = np.array([rounding(root, self.single) for root in roots])
        steepest = np.max(abs(claimed), axis=1, initial=0.0, where=np.isfinite(claimed))
        names = [f"∂{mix.name}/" for mix in self.outputs[order]]
        if order == 2:
            names = [f"∂²{name[1:]}∂{mix.name} " for name in names for mix in self.inputs]
        rows, refuted = [], False
        for column, mix in enumerate(self.inputs):
            curve = self.curve(order, mix, centre, noise, claimed[:, column])
            numeric, verdicts = curve.judge(self.rtol, steepest)
            for k, verdict in enumerate(verdicts.tolist()):
                row = Row(
                    f"{names[k]}∂{mix.name}",
                    order,
                    *(float(claimed[k, column]), float(numeric.slope[k])),
                    verdict if math.isfinite(centre[k]) else ("undefined", "kink")[order - 1],
                )
                if row.verdict == "wrong" and not refuted:
                    refuted = not row.error <= numeric.error[k] + self.doubt(roots[k], column)
                    row = row if refuted else replace(row, verdict="unclear")
                rows.append((row, mix))
        return rows

    def doubt(self, root: Any, column: int) -> float:
        """Return how far rounding may have moved an analytic slope, as for sin(x) / x near 0."""
        try:
            return 4 * rounding(self.slopes([root], symbolic=True)[0][column], self.single)
        except TypeError:  # a rule that takes only floats
            return 0.0

    def beside(self, order: int, kinked: list[_Mix]) -> Iterator[Row]:
        """A kink must not hide a wrong rule, so look for one a little to each side."""
        places = sorted({k for mix in kinked for k in mix.places})
        start = [self.leaves[k]._data for k in places]
        nudge = np.maximum(np.abs(start), 1) * self.rng.uniform(1e-3, 2e-3, len(places))
        for side, sign in (("above", 1), ("below", -1)):
            with restoring(self.leaves), suppress(*OUTSIDE_DOMAIN):
                self.move(_Mix(side, places, nudge.tolist()), start, sign)
                wrong = [row for row, _ in self.rows(order) if row.verdict == "wrong"]
                yield from (replace(row, name=f"{row.name}, {side} the kink") for row in wrong)

    def check(self, order: int) -> list[Row]:
        rows = self.rows(order)
        kinked = {id(mix): mix for row, mix in rows if row.verdict == "kink"}
        wrong = any(row.verdict == "wrong" for row, _ in rows)
        if wrong and self.on_a_kink:
            self.notes.append(
                f"Inside f, {' and '.join(self.on_a_kink)} met a kink, where a convention stands "
                "in for the slope. If a point nearby passes, that is the cause, and not a rule."
            )
        beside = self.beside(order, list(kinked.values())) if kinked and not wrong else ()
        return [*(row for row, _ in rows), *beside]

    def report(self, order: int) -> Report:
        first = Report(tuple(self.check(1)), tuple(self.notes))
        if order == 1:
            return first
        if not first:
            return replace(first, notes=(*first.notes, "Second derivatives were not checked."))
        try:
            return Report((*first.rows, *self.check(2)), tuple(self.notes))
        except TypeError as error:
            note = f"Second derivatives cannot be taken (order=1 leaves them out): {error}"
            return replace(first, notes=(*first.notes, note), finished=False)
