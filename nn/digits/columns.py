"""Telling which columns of a table are the pixels, the label and a row number."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nn.digits.form import PIXELS

NUMBER = re.compile(r"[+-]?\d*[.,]?\d+(e[+-]?\d+)?", re.IGNORECASE)
LABEL = re.compile(r"labels?|class(es)?|targets?|digits?|y")
ROW_NUMBER = re.compile(r"|#|no\.?|nr\.?|unnamed: .*|level_0|index|row.*|(image|sample)?[ _]?id")


class Columns(NamedTuple):
    """Which columns to read. If `named`, they are the pixels in order, then the label if any."""

    used: list[int]
    named: bool


def count_numbers(cells: list[str]) -> int:
    return sum(NUMBER.fullmatch(cell.strip(" '")) is not None for cell in cells)


def is_header(cells: list[str]) -> bool:
    """Say whether `cells` are names, be they words or the 0, 1, 2, ... that pandas writes."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * count_numbers(filled) < len(filled) or set(filled) >= set(map(str, range(1, PIXELS)))


def was_renamed(cells: list[str]) -> bool:
    """Say whether pandas took a digit for a header, and renamed its 0, 0, 0 to 0, 0.1, 0.2."""
    zeros = [cell.partition(".")[2].rpartition(".")[2] for cell in cells if cell.startswith("0.")]
    counted = [str(k) for k in range(1, 10)]
    # Excel then shortens 0.10 to 0.1, so not all of them differ.
    distinct = len(set(zeros)) > max(PIXELS / 4, 0.85 * len(zeros))
    return distinct and [x for x in zeros if x in counted][:9] == counted


def from_rows(rows: list[list[str]]) -> Columns:
    """Return the columns of a table without a header, leaving out empty margins."""
    filled = [[k for k, cell in enumerate(cells) if cell.strip()] for cells in rows]
    # Only the first row sets the width, so that a longer row further down is the one reported.
    start, stop = min(row[0] for row in filled), min(len(rows[0]), max(r[-1] for r in filled) + 1)
    return Columns(list(range(start, stop)), False)


def from_header(header: list[str], below: list[list[str]]) -> Columns:
    """Return the columns that a header names. Columns beside the pixels and label are left out."""
    names = {k: name.strip(" '#").lower() for k, name in enumerate(header)}
    labels = [k for k, name in names.items() if LABEL.fullmatch(name)]
    if len(labels) > 1:
        raise ValueError(f"both {header[labels[0]]!r} and {header[labels[1]]!r} could be the label")
    rest = [k for k, name in names.items() if k not in labels and not ROW_NUMBER.fullmatch(name)]
    families = defaultdict(list)
    for k in rest:
        families[re.sub(r"\d+", "0", names[k])].append(k)
    pixels: list[int] = max(families.values(), key=len, default=[])
    numbers = {k: tuple(map(int, re.findall(r"\d+", names[k]))) for k in pixels}
    if len(pixels) == len(set(numbers.values())) == PIXELS:
        others = [k for k in rest if k not in numbers]
        others = [k for k in others if count_numbers([c for row in below for c in row[k : k + 1]])]
        if not labels and len(others) > 1:
            raise ValueError(
                f"both {header[others[0]]!r} and {header[others[1]]!r} could be the label. "
                "Call the label's column 'label'"
            )
        if labels or not count_numbers([names[k] for k in others]):
            return Columns(sorted(pixels, key=numbers.__getitem__) + (labels or others), True)
    if len(rest) == PIXELS and not _looks_short(len(pixels), len(rest)):
        return Columns(rest + labels, True)
    if labels or len(rest) <= PIXELS:
        count = len(pixels) if 2 * len(pixels) > len(rest) else len(rest)
        raise ValueError(f"its header names {count} pixels, but a digit has {PIXELS}")
    return Columns(rest, False)


def _looks_short(alike: int, count: int) -> bool:
    """Say whether nearly all names are alike, so that the odd ones are probably not pixels."""
    return count / 2 < alike < count


def from_numbers(table: NDArray[Any]) -> tuple[int, int | None]:
    """Return the first pixel's column and the label's, in a table whose columns have no names.

    A label is nearly always 1 to 9, and a corner pixel nearly never. Row numbers all differ.
    """
    rows, width = table.shape
    spare = width - PIXELS
    if spare == 0:
        for edge, inner in ((0, 1), (-1, -2)):
            if rows > 3 and _like_labels(table[:, edge]) > 0.5 and not table[:, inner].any():
                raise ValueError(f"it has a label and {PIXELS - 1} pixels, so a column is missing")
        return 0, None
    start = spare - 1
    if not all(_all_differ(table[:, k]) for k in range(start)):
        raise ValueError(
            f"it has {width} columns: more than {PIXELS} pixels, a label and a row number"
        )
    counts_rows = rows > 10 and _all_differ(table[:, start])
    first, last = _like_labels(table[:, start]), _like_labels(table[:, -1])
    if counts_rows:
        return (start, width - 1) if last > 0.5 else (spare, None)
    if _outweighs(first, last):
        return spare, start
    if _outweighs(last, first):
        return start, width - 1
    raise ValueError(
        "the label could be in the first column or in the last. "
        "Add a header that calls the label's column 'label'"
    )


def _like_labels(column: NDArray[Any]) -> float:
    return float(np.isin(column, range(1, 10)).mean())


def _all_differ(column: NDArray[Any]) -> bool:
    return len(np.unique(column)) == len(column)


def _outweighs(share: float, other: float) -> bool:
    return share > 0 if other == 0 else share > 0.5 and other < share / 2
