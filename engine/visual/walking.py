"""walk: the steps of a backward pass, to iterate over, print, show in a notebook or save."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from engine.value import Value
from engine.visual import stepper
from engine.visual.drawing import MOST_NODES, picture
from engine.visual.folding import diagrams
from engine.visual.graph import Graph, kind
from engine.visual.nonfinite import origin
from engine.visual.steps import Step, steps_of
from engine.visual.text import columns, counted, in_html

MOST_EDGES = 1_000_000
MOST_STEPPED_EDGES = 20_000
MOST_ROWS = 400
_HEADINGS = ("step", "node", "parent", "rule", "upstream", "× local", "= contribution", "total", "")
_TO_RIGHT = (True, False, False, False, True, True, True, True, False)


class Walk(Sequence[Step]):
    """The steps of one backward pass."""

    def __init__(self, graph: Graph, steps: list[Step], direction: str) -> None:
        self._graph, self._steps, self._direction = graph, steps, direction

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __repr__(self) -> str:
        return columns([_HEADINGS, *self._rows()], _TO_RIGHT)

    def save_as(self, path: str | os.PathLike[str]) -> Path:
        """Write the stepper as one HTML page that needs no other file and no network."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"a walk is saved as a page, so end {path.name!r} in .html")
        title = f"The backward pass of {self._graph.name(self._graph.root)}"
        path.write_text(stepper.page(title, self._repr_html_()), encoding="utf-8")
        return path

    def _repr_html_(self) -> str:
        graph, totals = self._graph, {step.parent: step.total for step in self}
        totals[graph.root] = 1.0
        diagram = next(diagrams(graph, MOST_NODES))
        if (edges := graph.shown_size[1]) <= MOST_STEPPED_EDGES:
            ending = stepper.script(graph, diagram, self._steps, _HEADINGS)
        else:
            ending = (
                f"<p>The stepper takes up to {MOST_STEPPED_EDGES:,} edges, and this graph has "
                f"{edges:,}. Walk a smaller expression to step through it, or iterate over this "
                "walk in Python.</p>"
            )
        marks = origin(graph, totals.get)
        image = picture(graph, diagram, totals.get, self._direction, marks)._repr_html_()
        head, body = _html_row("th", _HEADINGS), "".join(_html_row("td", r) for r in self._rows())
        return (
            '<div class="gradwalk tex2jax_ignore mathjax_ignore">'
            f"{image}<table><thead>{head}</thead><tbody>{body}</tbody></table>{ending}</div>"
        )

    def _rows(self) -> list[tuple[str, ...]]:
        if len(self) <= MOST_ROWS:
            return [self._row(k) for k in range(len(self))]
        gap = ("…", f"{counted(len(self) - 40, 'more step')}", *[""] * (len(_HEADINGS) - 2))
        return [*map(self._row, range(20)), gap, *map(self._row, range(len(self) - 20, len(self)))]

    def _row(self, index: int) -> tuple[str, ...]:
        graph, step = self._graph, self._steps[index]
        node = f"{graph.name(step.node)} = {graph.expression(step.node)}"
        note = "constant" if kind(step.parent) == "constant" else "complete"
        if step.waiting:
            note = f"waits for {step.waiting:,} more"
        return str(index + 1), node, graph.name(step.parent), step.formula, *step.figures(), note


def _html_row(tag: str, cells: Sequence[str]) -> str:
    sides = ("right" if right else "left" for right in _TO_RIGHT)
    row = (
        f'<{tag} style="text-align:{side};white-space:pre">{in_html(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    )
    return f"<tr>{''.join(row)}</tr>"


def walk(y: Value, *, constants: bool = True, direction: str = "LR") -> Walk:
    """Take the backward pass of `y` one edge at a time.

    `constants=False` leaves out plain numbers and the steps into them.
    `direction` is as for `draw`.

    >>> x = Value(3.0, label="x")
    >>> list(walk(x * x))
    [out → x: 1 × 3 = 3, total 3, out → x: 1 × 3 = 3, total 6]
    """
    graph = Graph(y, "walk", MOST_EDGES, constants)
    steps = [step for step in steps_of(graph) if graph.shows(step.parent)]
    return Walk(graph, steps, direction)
