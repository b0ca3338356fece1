"""A model's parts and their numbers of parameters, as a table in text or HTML."""

from html import escape
from itertools import groupby
from typing import Any

from nn.parts import Part, Route, Tensor, contents, function_name, search

Row = tuple[str, str, str]

_MOST_ROWS = 30
_MOST_ALIKE = 4  # a longer run of equal parts becomes one row
_WIDEST = 60


def text(model: Part) -> str:
    """Return the table for a terminal."""
    head, *body, total = rows = _rows(model)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    lines = [head, rule, *body, *([rule] if body else []), total]
    return "\n".join(f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:>{widths[2]}}" for a, b, c in lines)


def html(model: Part) -> str:
    """Return the table for a notebook. It has no colours, so it suits any theme."""
    head, *body, total = _rows(model)
    lines = "".join(_html_row(row, "td") for row in body) + _html_row(total, "th")
    return f"<table><thead>{_html_row(head, 'th')}</thead><tbody>{lines}</tbody></table>"


def _html_row(row: Row, tag: str) -> str:
    cells = zip(row, ("left", "left", "right"), strict=True)
    inner = (f'<{tag} style="text-align: {side}">{escape(cell)}</{tag}>' for cell, side in cells)
    return f"<tr>{''.join(inner)}</tr>"


def _rows(model: Part) -> list[Row]:
    found = search(model, lambda x: () if isinstance(x, Part) and x is not model else contents(x))
    parts = [(route, x) for route, x in found if route and (isinstance(x, Tensor) or callable(x))]
    body: list[Row] = []
    for (_, kind, count), run in groupby(parts, lambda p: (p[0][0], _kind(p[1]), _count(p[1]))):
        names = [_name(route) for route, _ in run]
        if len(names) > _MOST_ALIKE:
            span = f"{names[0]} to {names[-1]}"
            body.append((span, f"{len(names)} × {kind}", f"{len(names) * count:,}"))
        else:
            body += [(name, kind, f"{count:,}") for name in names]
    if len(body) > _MOST_ROWS:
        body[_MOST_ROWS - 1 :] = [(f"{len(body) - _MOST_ROWS + 1:,} more", "", "")]
    return [
        (type(model).__name__, "kind", "parameters"),
        *body,
        ("total", "", f"{_count(model):,}"),
    ]


def _name(route: Route) -> str:
    return _short(route[0] + "".join(f"[{key!r}]" for key in route[1:]))


def _kind(part: Any) -> str:
    if isinstance(part, Tensor):
        return f"{' × '.join(map(str, part.shape))} Values" if part.shape else "Value"
    return _short(function_name(part))


def _count(part: Any) -> int:
    if isinstance(part, Part):
        return len(set(part.parameters()))
    return len(set(part.entries)) if isinstance(part, Tensor) else 0


def _short(cell: str) -> str:
    line = " ".join(cell.split())
    return line if len(line) <= _WIDEST else line[: _WIDEST - 3] + "..."
