"""Reading a CSV file with one digit to a row."""

import csv
import io
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO

import numpy as np

from nn.digits import columns, form
from nn.digits.files import unpacked
from nn.digits.form import PIXELS

SEPARATORS = ",;\t| "
MOST_TITLE_LINES = 1_000
MOST_LINES = 3 * form.MOST_DIGITS
MOST_CHARACTERS = 100_000  # in a line
SAMPLE = 50  # rows that show which columns are in use
MOST_COLUMNS = PIXELS + 4  # where they have no names

Row = tuple[int, list[str]]  # a line's number and its cells


def read_table(path: Path) -> form.Digits:
    """Return the digits in a CSV file, with their labels if it has a column of them."""
    with (
        unpacked(path) as stream,
        io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text,
    ):
        rows = _rows(_lines(text))
        top = list(islice(rows, SAMPLE))
        (line, first), below = top[0], [cells for _, cells in top[1:]]
        if columns.was_renamed(first):
            raise ValueError(
                f"line {line} is a digit that pandas took for a header and renamed to 0, 0.1, 0.2. "
                "Read the original with pandas.read_csv(path, header=None), and save it again"
            )
        if columns.is_header(first):
            used, named = columns.from_header(first, below)
        else:
            used, named = columns.from_rows([first, *below])
        if not PIXELS <= len(used) <= MOST_COLUMNS:
            raise ValueError(
                f"line {line} has {len(used)} columns, not {PIXELS} pixels and a label"
            )
        rows = chain(top, rows)
        if columns.is_header(top[0][1]):
            rows = (row for row in rows if row[1] != first)  # joined files repeat their header
        table, lines = _parse(_select(rows, used, first), used)

        def place(row: int) -> str:
            return f"line {lines[row]}"

        start, label = 0, PIXELS if len(used) > PIXELS else None
        if not named:
            start, label = columns.from_numbers(table)
        labels = None if label is None else form.as_labels(table[:, label], place)
        return form.rescale(_close_up(table, start), place), labels


def _lines(text: IO[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MOST_CHARACTERS + 1), ""), 1):
        if "\0" in line:
            raise ValueError("it is not IDX, npz or UTF-8 text. Save a table as 'CSV UTF-8'")
        if len(line) > MOST_CHARACTERS:
            raise ValueError(f"line {number} is over the limit of {MOST_CHARACTERS:,} characters")
        if number > MOST_LINES:
            raise ValueError(f"it is over the limit of {MOST_LINES:,} lines")
        yield number, line


def _rows(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    """Yield the rows that are not empty, from the first that is too wide to be a title."""
    for first, line in islice(lines, MOST_TITLE_LINES):  # noqa: B007
        separator, cells = _split(line)
        if len(cells) > PIXELS // 4 or len(cells) == columns.count_numbers(cells) >= 10:
            break
    else:
        raise ValueError(f"it is not IDX or npz, and as CSV it has no row of {PIXELS} pixels")
    rest = (text for _, text in lines)
    line = line.removeprefix("# ")  # as numpy.savetxt marks its header
    reader = csv.reader(chain([line], rest), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and (reader.line_num == 1 or not _is_comment(cells)):
                yield first + reader.line_num - 1, cells
    except csv.Error as error:
        raise ValueError(f"a quote before line {first + reader.line_num} is not closed") from error


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[PIXELS // 4 :])


def _split(line: str) -> tuple[str, list[str]]:
    """Return a line's separator, and its cells that are not empty."""
    # Commas come last, since they may be decimal commas. Spaces may follow any separator.
    wide = [separator for separator in ";\t|," if line.count(separator) > PIXELS // 4]
    separator = wide[0] if wide else max(SEPARATORS, key=line.count)
    return separator, [cell for part in line.split(separator) if (cell := part.strip('" \n'))]


def _select(rows: Iterator[Row], used: list[int], first: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the used cells of each row as plain numbers with semicolons between them."""
    pick, needed = itemgetter(*used), max(used) + 1
    width = max(needed, *(k + 1 for k, cell in enumerate(first) if cell.strip()))
    for line, cells in rows:
        if len(cells) < needed or any(map(str.strip, cells[width:])):
            raise ValueError(f"line {line} has {len(cells)} columns, where {width} are expected")
        text = ";".join(pick(cells))
        if text.count(";") >= len(used):
            raise ValueError(f"line {line} has a semicolon inside a cell")
        # Tables made from OpenML's ARFF file spell a label '5' or b'5'.
        yield line, text.replace(",", ".").replace("b'", "").replace("'", "").replace("\n", " ")


def _parse(rows: Iterator[tuple[int, str]], used: list[int]) -> tuple[form.Pixels, "array[int]"]:
    """Return the numbers in all the rows, and the line that each row came from."""
    numbers, lines = bytearray(), array("L")
    while block := dict(islice(rows, form.BLOCK)):
        lines.extend(block)
        form.check_count(len(lines))
        try:
            numbers += _numbers(list(block.values())).data
        except ValueError:
            line, text = next(row for row in block.items() if not _is_numeric(row[1]))
            cells = zip(used, text.split(";"), strict=True)
            column, cell = next(pair for pair in cells if not _is_numeric(f"0;{pair[1]}"))
            problem = f"holds {cell[:40]!r}, which is not a number" if cell.strip() else "is empty"
            raise ValueError(f"line {line}, column {column + 1} {problem}") from None
    form.check_count(len(lines))
    return np.frombuffer(numbers, np.float32).reshape(len(lines), len(used)), lines


def _numbers(rows: list[str]) -> form.Pixels:
    return np.loadtxt(rows, np.float32, delimiter=";", comments=None, ndmin=2)


def _is_numeric(row: str) -> bool:
    try:
        _numbers([row])
    except ValueError:
        return False
    return True


def _close_up(table: form.Pixels, start: int) -> form.Pixels:
    """Return the pixels from column `start` on as contiguous rows, in `table`'s own memory."""
    pixels = table.reshape(-1)[: len(table) * PIXELS].reshape(-1, PIXELS)
    for row in range(0, len(table), form.BLOCK):
        pixels[row : row + form.BLOCK] = table[row : row + form.BLOCK, start : start + PIXELS]
    return pixels
