"""Numbers and users' labels as text that stays text in a terminal, in HTML and in Graphviz."""

import html
import math
import re
import sys
from collections.abc import Sequence

DIGITS = 4
LONGEST_LABEL = 500
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_PLAIN = dict(
    zip("−×÷²³≤≠∂→…", ("-", "*", "/", "^2", "^3", "<=", "!=", "d", "->", "..."), strict=True)
)


def figure(x: float) -> str:
    """Write a number to four significant digits.

    >>> figure(2 / 3), figure(-1.5e-7), figure(-0.0), figure(math.nan)
    ('0.6667', '-1.5e-7', '0', 'NaN')
    """
    if math.isnan(x):
        return "NaN"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{float(x) + 0.0:.{DIGITS}g}")


def counted(count: int, noun: str) -> str:
    """Write `1 edge` or `1,200 edges`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(label: object) -> str:
    """Spell out the control characters that XML forbids, and cut an endless label short."""
    text = str(label).replace("\r\n", "\n")
    if len(text) > LONGEST_LABEL:
        text = text[:LONGEST_LABEL] + "…"
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def in_terminal(text: str) -> str:
    """Respell what standard output cannot encode, such as ∂ in a pipe on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    plain = {ord(sign): _PLAIN[sign] for sign in _PLAIN if not sign.encode(encoding, "ignore")}
    return text.translate(plain).encode(encoding, "backslashreplace").decode(encoding)


def in_html(text: str) -> str:
    """Escape text for an HTML element."""
    return html.escape(text).replace("\n", "<br/>")


def in_dot(text: str) -> str:
    """Escape text for one of Graphviz's HTML-like labels, which also give backslashes a meaning."""
    return in_html(text.replace("\\", "\\\\")).replace("]", "&#93;")


def columns(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> str:
    """Line up a table for a terminal."""
    cells = [[in_terminal(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pads = [str.rjust if right else str.ljust for right in to_right]
    return "\n".join(
        "  ".join(pad(cell, n) for pad, cell, n in zip(pads, row, widths, strict=True)).rstrip()
        for row in cells
    )
