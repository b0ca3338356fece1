"""Show outcomes as Markdown tables."""

import os
import platform
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version

from benchmarks.race import Outcome
from benchmarks.rows import US, Entry


def seconds(time: float) -> str:
    scale, unit = (1, "s") if time >= 0.9995 else (1e3, "ms") if time >= 9.995e-4 else (1e6, "µs")
    return f"{time * scale:.3g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{float(f'{ratio:.3g}'):g}×"


def verdict(outcome: Outcome) -> str:
    row, ratio = outcome.row, outcome.ratio
    if outcome.skipped:
        return outcome.skipped
    if not outcome.agrees:
        return "RESULTS DIFFER"
    if row.ours in outcome.failures:
        return "DID NOT RUN"
    if ratio is None or row.floor is None:
        return ""
    if ratio < row.floor:
        return "BELOW FLOOR"
    return "target met" if row.target and ratio >= row.target else "floor met"


def _table(heads: str, lines: Iterable[list[str]]) -> str:
    cells = [heads.split("|"), ["---"] * len(heads.split("|")), *lines]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in cells)


def _figure(outcome: Outcome, entry: Entry | None, figure: str = "") -> str:
    show: Callable[[float], str] = megabytes if figure == "memory" else seconds
    return show(outcome.usual(entry, figure)) if entry and entry in outcome.runs else "–"


def summary(outcomes: list[Outcome]) -> str:
    """One line for each row: us against the best peer."""

    def line(outcome: Outcome) -> list[str]:
        row, peer, figure = outcome.row, outcome.best_peer, partial(_figure, outcome)
        rival = f"{peer.name}, {seconds(row.scale * outcome.usual(peer))}" if peer else "–"
        spread = " to ".join(times(f(outcome.ratios, default=None)) for f in (min, max))
        ratio = f"{times(outcome.ratio)} ({spread})".replace("× to", " to") if peer else "–"
        pairs = (f"{figure(row.ours, f)} / {figure(peer, f)}" for f in ("first", "memory"))
        return [row.name, row.work, figure(row.ours), rival, ratio, *pairs]

    heads = "row|work|gradwalk|best peer|ratio (range)|first call, ours / peer's|peak memory"
    return _table(heads, map(line, outcomes))


def details(outcomes: list[Outcome]) -> str:
    """One line for each contender in each row."""
    lines = []
    for outcome in outcomes:
        for entry in {**outcome.runs, **outcome.failures}:
            figures = [_figure(outcome, entry, f) for f in ("importing", "first", "warm", "memory")]
            if entry in outcome.failures:
                note = f"did not run: {outcome.failures[entry]}"
            else:
                difference = outcome.difference(entry)
                note = "" if difference is None else f"{difference:.0e}"
            lines.append([outcome.row.name, entry.name, *figures, note])
    return _table("row|contender|import|first call|warm|peak memory|results differ by", lines)


def setting(outcomes: list[Outcome]) -> str:
    libraries = sorted({"numpy", *(entry.library for o in outcomes for entry in o.runs)} - {US})
    versions = ", ".join(f"{library} {version(library)}" for library in libraries)
    machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}. Python {platform.python_version()}, {versions}."
