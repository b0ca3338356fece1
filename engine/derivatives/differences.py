"""Slopes from finite differences, each with a bound on its error, and what they say of a rule.

No one step suits every function: a long step sees the curve bend, and a short one sees rounding.
So steps of many lengths are tried, and each estimate judges its own error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CENTRAL, LEFT, RIGHT = (1, -1, 2, -2), (-1, -2, -4, -8), (1, 2, 4, 8)  # in steps
SHARP = 1e-2  # an estimate with a larger relative error shows little


@dataclass(frozen=True)
class Estimate:
    """A slope for each output, give or take an error. Where there is none, the error is inf."""

    slope: Array
    error: Array

    def overlaps(self, other: Estimate) -> Array:
        """Say where both could be right."""
        return np.isfinite(other.slope) & (
            abs(self.slope - other.slope) <= self.error + other.error
        )

    def within(self, fraction: float) -> Array:
        """Say where the error is at most that fraction of the slope."""
        return self.error <= fraction * abs(self.slope)

    def replaced(self, mask: Array, other: Estimate) -> Estimate:
        """Return `other` where `mask` holds, and this elsewhere."""
        return Estimate(
            np.where(mask, other.slope, self.slope), np.where(mask, other.error, self.error)
        )


def steps(scales: Iterable[float], shortest: float) -> list[float]:
    """List powers of eight below each scale, starting with the likeliest for the first scale."""
    tops = [math.frexp(scale)[1] // 3 - 1 for scale in scales]
    ladder = {8.0**k for top in tops for k in range(top - 14, top + 1)}
    likeliest = [8.0 ** (tops[0] - k) for k in (4, 3, 5)]
    return [h for h in dict.fromkeys([*likeliest, *sorted(ladder)[::-1]]) if h >= shortest]


@dataclass(frozen=True)
class Curve:
    """Some outputs as one input moves, and the slopes that the rules claim for them."""

    at: Callable[[float], tuple[float, Array]]  # how far the input really moved, and the outputs
    steps: Sequence[float]
    centre: Array
    noise: Array  # how far rounding may have moved each output
    claimed: Estimate

    def _difference(self, step: float, stencil: Sequence[int]) -> tuple[Array, Array]:
        """Return the slope of a polynomial through five points, and how unsure the outputs are."""
        moves, outputs = zip((0.0, self.centre), *(self.at(k * step) for k in stencil), strict=True)
        places, table = np.array(moves)[:, None] / step, np.array(outputs)
        # Outputs that stood still may have lost their change inside a primitive, as in exp(x) - 1.
        lost = np.fmin(4 * step * abs(self.claimed.slope), math.ulp(1.0))
        lost = np.where((table == self.centre).all(axis=0), lost, 0.0)
        noise = self.noise + np.spacing(abs(table)).max(axis=0) + lost
        terms, factor = [], 1.0
        for k in range(1, len(places)):  # Newton's divided differences
            table = np.diff(table, axis=0) / (places[k:] - places[:-k])
            terms.append(table[0] * factor)
            factor *= -places[k, 0]
        doubt = 2 * (abs(terms[-1]) + abs(terms[-2])) + 4 * noise
        slope = sum(terms) / step
        return np.where(np.isfinite(slope), slope, math.nan), doubt

    def _best(self, stencil: Sequence[int]) -> Estimate:
        """Go from short steps to long ones, while they sharpen the slope and do not move it."""
        best, floor = _unknown(self.centre), np.zeros_like(self.centre)
        for step in sorted(self.steps):
            slope, doubt = self._difference(step, stencil)
            floor = np.fmax(floor, np.where(np.isnan(slope), 0, doubt))  # less would be luck
            new = Estimate(slope, np.where(np.isnan(slope), math.inf, floor / step))
            fits = np.isnan(best.slope) | best.overlaps(new)
            best = best.replaced(fits & (new.error < best.error), new)
        return best

    def judge(self, rtol: float, steepest: Array) -> tuple[Estimate, Array]:
        """Return the numeric slopes and verdicts. `steepest` is each output's, by any input."""
        claimed, found = self.claimed, _unknown(self.centre)
        settled = np.zeros(self.centre.shape, bool)
        for step in self.steps:
            slope, doubt = self._difference(step, CENTRAL)
            new = Estimate(slope, doubt / step)
            sharp = new.within(rtol) | (new.error <= rtol * steepest)
            if step == self.steps[0]:
                flat = (self.at(step)[1] == self.centre) & (slope == 0)
                sharp |= flat & (claimed.slope == 0)
            confirmed = ~settled & sharp & new.overlaps(claimed)
            found, settled = found.replaced(confirmed, new), settled | confirmed
            if settled.all():
                return found, np.full(settled.shape, "ok")
        found = found.replaced(~settled, self._best(CENTRAL))
        agrees, kink = found.overlaps(claimed), np.zeros_like(settled)
        if not (settled | found.within(rtol)).all():
            left, right = self._best(LEFT), self._best(RIGHT)
            kink = (np.isfinite(left.slope) | np.isfinite(right.slope)) & ~left.overlaps(right)
            # At a jump or a vertical tangent both sides agree, but no step is short enough.
            rough = found.error * min(self.steps) > 100 * (
                self.noise + abs(np.spacing(self.centre))
            )
            steep = (abs(found.slope) > abs(claimed.slope)) | np.isinf(claimed.slope)
            kink |= rough & steep & ~agrees & np.isfinite(found.slope) & ~found.within(SHARP)
        sharp = found.within(SHARP) | (found.error <= SHARP * steepest) | (claimed.slope == 0)
        verdicts = np.select(
            [settled, kink, np.isnan(found.slope), ~agrees, sharp],
            ["ok", "kink", "unclear", "wrong", "ok"],
            "unclear",
        )
        return found, verdicts


def _unknown(model: Array) -> Estimate:
    return Estimate(np.full_like(model, math.nan), np.full_like(model, math.inf))
