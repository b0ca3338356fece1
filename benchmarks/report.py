"""Show outcomes as Markdown tables and as a chart."""

import os
import platform
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.race import Outcome
from benchmarks.rows import Entry

COLOURS = {"target met": "#1a7f37", "floor met": "#0969da", "BELOW FLOOR": "#cf222e"}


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
    return show(outcome.least(entry, figure)) if entry and entry in outcome.runs else "–"


def summary(outcomes: list[Outcome]) -> str:
    """One line for each row: us against the best peer."""

    def line(outcome: Outcome) -> list[str]:
        row, peer, figure = outcome.row, outcome.best_peer, partial(_figure, outcome)
        rival = f"{peer.name}, {seconds(row.scale * outcome.least(peer))}" if peer else "–"
        ratios = map(times, (outcome.ratio, row.floor, row.target))
        pairs = (f"{figure(row.ours, f)} / {figure(peer, f)}" for f in ("first", "memory"))
        return [row.name, row.work, figure(row.ours), rival, *ratios, verdict(outcome), *pairs]

    heads = "row|work|gradwalk|best peer|ratio|floor|target|verdict"
    return _table(f"{heads}|first call, ours / peer's|peak memory", map(line, outcomes))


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
    libraries = sorted({"numpy", *(entry.library for o in outcomes for entry in o.runs)})
    versions = ", ".join(f"{library} {version(library)}" for library in libraries)
    machine = f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}. Python {platform.python_version()}, {versions}."


def chart(outcomes: list[Outcome], path: Path) -> None:
    """Draw each ratio as a bar from 1×, with the row's floor and target."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [(o, o.ratio, o.best_peer.name) for o in outcomes if o.ratio and o.best_peer]
    figure = Figure(figsize=(9, 1.3 + 0.25 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for y, (outcome, ratio, _) in enumerate(shown):
        colour = COLOURS.get(verdict(outcome), "#8c959f")
        axes.barh(y, ratio - 1, left=1, height=0.6, color=colour, alpha=0.75)
    for goal, marker in (("floor", "|"), ("target", "D")):
        goals = [getattr(outcome.row, goal) or float("nan") for outcome, _, _ in shown]
        size = 11 if goal == "floor" else 4
        axes.plot(goals, range(len(shown)), f"k{marker}", markersize=size, label=goal)
    for label, colour in {**COLOURS, "no floor": "#8c959f"}.items():
        axes.plot([], [], "s", color=colour, alpha=0.75, label=label.lower())
    axes.axvline(1, color="#57606a", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_formatter(lambda x, _: times(x) if x >= 1 else f"1/{1 / x:g}")
    axes.set(xlabel="gradwalk's speed, as a multiple of the best peer's", ylim=(len(shown), -1))
    axes.set_yticks(range(len(shown)), [outcome.row.name for outcome, _, _ in shown])
    notes = [f"{times(r)} {peer}{'' if o.agrees else ' (results differ)'}" for o, r, peer in shown]
    axes.secondary_yaxis("right").set_ticks(range(len(shown)), notes)
    axes.grid(color="#eaeef2")
    axes.set_axisbelow(True)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gradwalk"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
