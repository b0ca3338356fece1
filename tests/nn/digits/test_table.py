import csv
import io
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nn.digits import form, read_digits

NAMES = [f"pixel{k}" for k in range(784)]


def text(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


@pytest.fixture
def rows(images, labels):
    """A table as Kaggle's: a header, and the label first."""
    return [["label", *NAMES], *np.column_stack([labels, images.reshape(-1, 784)]).tolist()]


@pytest.fixture
def read(save):
    return lambda data: read_digits(save({"digits.csv": data}))


@settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(data=st.data())
def test_every_mix_of_forms_reads_the_same(data, rows, read, check, monkeypatch):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    monkeypatch.setattr(form, "BLOCK", 5)
    separator, label = pick(",", ";", "\t", "|"), pick("first", "last", None)
    spell = pick(str, float, lambda p: p / 255, lambda p: f"{p / 255:.9E}".replace(".", ","))
    if separator == "," and "," in str(spell(1)):
        separator = ";"
    table = [[pick("label", "Class", "Ziffer"), *NAMES]]
    table += [[row[0], *map(spell, row[1:])] for row in rows[1:]]
    table = [{"first": row, "last": row[1:] + row[:1], None: row[1:]}[label] for row in table]
    if pick(False, True):
        table = [[k or "", *row] for k, row in enumerate(table)]
    table = table[pick(0, 1) :]
    table.insert(pick(0, 1, 5), pick([], [""] * 785))
    margin = pick([], ["", ""])
    table = pick([], [["Digits, 2024"], []]) + [margin + row + margin for row in table]
    quoting, end = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick("\n", "\r\n", "\r")
    written = text(table, delimiter=separator, quoting=quoting, lineterminator=end)
    check(read(pick("", "\ufeff") + written), labelled=label is not None)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("header", [0, None])
@pytest.mark.parametrize("columns", [slice(None), slice(1, None), [*range(1, 785), 0]])
def test_a_trip_through_pandas_loses_no_digit_or_is_refused(
    index, header, columns, rows, read, check
):
    pandas = pytest.importorskip("pandas")
    bare = text(np.array(rows[1:])[:, columns])
    written = pandas.read_csv(io.StringIO(bare), header=header).to_csv(index=index)
    if header is None:
        check(read(written), labelled=columns != slice(1, None))
        return
    for damaged in (written, re.sub(r"(\.\d*[1-9])0+\b", r"\1", written)):  # and through Excel
        with pytest.raises(ValueError, match=r"line 1 is a digit .* header=None"):
            read(damaged)


def test_named_pixels_are_put_in_order_and_other_columns_left_out(rows, read, check):
    order = np.argsort(rows[0])
    table = [["id", *np.array(rows[0])[order], "note"]]
    table += [["a7", *np.array(row)[order], 'two\nlines, "quoted"'] for row in rows[1:]]
    check(read(text(table)))


def test_a_column_of_words_is_not_a_label(rows, read, check):
    table = [[*row[1:], "checked"] for row in rows]
    check(read(text(table)), labelled=False)


def test_labels_from_arff_lose_their_quotes(rows, read, check):
    check(read(text([[*NAMES, "class"]] + [[*row[1:], f"b'{row[0]}'"] for row in rows[1:]])))


def test_joined_files_may_repeat_their_header(rows, read, check):
    check(read(text(rows[:5] + rows[:1] + rows[5:])))


def test_numpys_savetxt_is_read(rows, tmp_path, check):
    np.savetxt(tmp_path / "digits.txt", rows[1:], header=" ".join(rows[0]), footer="the end")
    check(read_digits(tmp_path / "digits.txt"))


def test_a_long_run_of_zeros_does_not_hide_the_labels_column(rows, read):
    zero, five = ([*row[1:], row[0]] for row in (rows[2], rows[1]))
    assert read(text([zero] * 600 + [five]))[1].tolist() == [0] * 600 + [5]
    with pytest.raises(ValueError, match="first column or in the last"):
        read(text([zero] * 3))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("row", [1, 7])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (0, "", ", column 1 is empty"),
        (0, 77, " has the label 77"),
        (0, 2.5, " has the label 2.5"),
        (300, "n/a", ", column 301 holds 'n/a'"),
        (300, "nan", " has the pixel nan"),
        (300, 256, " has the pixel 256"),
        (300, -1, " has the pixel -1"),
        (784, "", ".* (column 785 is empty|784 columns)"),
    ],
)
def test_a_bad_cell_is_named_by_its_line(header, row, column, cell, message, rows, read):
    rows[row][column] = cell
    with pytest.raises(ValueError, match=f"digits.csv: line {row + header}{message}"):
        read(text(rows[not header :]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: text(rows)[:-100], "line 13 has 7.. columns"),
        (lambda rows: text([*rows, [*rows[1], 0]]), "line 14 has 786 columns"),
        (lambda rows: text([rows[1][:50], *rows[2:]]), "line 1 has 50 columns"),
        (lambda rows: text(row[:256] for row in rows), "names 255 pixels"),
        (lambda rows: text(row[:-1] for row in rows[1:]), "a column is missing"),
        (lambda rows: text([*rows, [1] + [0.5] * 784]), "line 14 has fractions"),
        (lambda rows: text(rows[:1]), "no digits"),
        (lambda rows: text(rows).encode("utf-16"), "CSV UTF-8"),
        (lambda rows: "ImageId,Label\n1,0\n", "no row of 784 pixels"),
        (lambda rows: "0," * 100_000, "limit of 100,000 characters"),
    ],
)
def test_a_bad_table_names_the_cause(spoil, message, rows, read):
    with pytest.raises(ValueError, match=message):
        read(spoil(rows))
