"""What gradcheck found, as a truth value, a text table and an HTML table."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from html import escape

SHOWN = 24  # rows in a printed table
HEADINGS = ("derivative", "analytic", "numeric", "error", "verdict")
VERDICTS = {  # gravest first
    "wrong": "the rules and the finite differences disagree.",
    "undefined": "the function is NaN or infinite here, so choose another point.",
    "kink": "the slope differs on the two sides, so any value here is a convention.",
    "unclear": "rounding hides this slope, so it is neither confirmed nor refuted.",
    "ok": "",
}
FAILURES = ("wrong", "undefined")


@dataclass(frozen=True)
class Row:
    """One derivative, by the rules and by finite differences."""

    name: str
    order: int
    analytic: float
    numeric: float
    verdict: str

    @property
    def error(self) -> float:
        """The distance between the two."""
        return abs(self.analytic - self.numeric)

    def cells(self) -> tuple[str, ...]:
        """Return the row's text under each heading."""
        numbers = (f"{self.analytic + 0:.10g}", f"{self.numeric + 0:.10g}", f"{self.error:.1e}")
        return (self.name, *numbers, self.verdict)


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `gradcheck`: true if it passed, and a table when printed."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()  # what was sampled or left out
    finished: bool = True  # false if the rules could not be differentiated again

    @property
    def failures(self) -> list[Row]:
        """The rows that fail the check."""
        return [row for row in self.rows if row.verdict in FAILURES]

    @property
    def kinks(self) -> list[Row]:
        """The rows where no derivative exists. They do not fail the check."""
        return [row for row in self.rows if row.verdict == "kink"]

    def __bool__(self) -> bool:
        return self.finished and not self.failures

    def _parts(self) -> tuple[str, list[Row], list[str]]:
        """Return the headline, the rows to show and the lines to put below them."""
        counts = Counter(row.verdict for row in self.rows)
        present = [verdict for verdict in VERDICTS if counts[verdict]]
        tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in present)
        notes = [f"{verdict}: {VERDICTS[verdict]}" for verdict in present if VERDICTS[verdict]]
        rows = list(self.rows)
        if len(rows) > SHOWN:
            rows.sort(key=lambda row: (present.index(row.verdict), row.order, -row.error))
            notes.append(f"These are {SHOWN} of the {len(rows):,} in .rows, gravest first.")
        headline = f"gradcheck {'passed' if self else 'failed'}: {tally}"
        return headline, rows[:SHOWN], [*notes, *self.notes]

    def __repr__(self) -> str:
        headline, rows, notes = self._parts()
        table = [HEADINGS, *(row.cells() for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map("{:{}{}}".format, cells, "<>>><", widths)) for cells in table]
        return "\n".join([headline, *map(str.rstrip, lines), *notes])

    def _repr_html_(self) -> str:
        headline, rows, notes = self._parts()
        lines = ["<tr>" + "".join(f"<th>{heading}</th>" for heading in HEADINGS) + "</tr>"]
        for row in rows:
            style = ' style="color:#d33;font-weight:bold"' if row.verdict in FAILURES else ""
            cells = "".join(f"<td>{escape(cell)}</td>" for cell in row.cells())
            lines.append(f"<tr{style}>{cells}</tr>")
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{headline}</b></p>'
            f"<table>{''.join(lines)}</table><p>{'<br>'.join(map(escape, notes))}</p></div>"
        )
