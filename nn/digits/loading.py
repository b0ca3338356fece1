"""load_mnist and read_digits: choosing the files, and the reader for each."""

import os
from pathlib import Path

import numpy as np

from nn.digits import folders
from nn.digits.download import cache, download_mnist
from nn.digits.form import Digits
from nn.digits.idx import is_idx, read_idx
from nn.digits.npz import is_npz, read_npz
from nn.digits.table import read_table

TRAINING_DIGITS, TEST_DIGITS = 60_000, 10_000


def load_mnist(
    path: str | os.PathLike[str] | None = None, download: bool = False
) -> tuple[Digits, Digits]:
    """Return `(X, y), (X_test, y_test)`: float32 rows of 784 pixels in 0..1, and integer labels.

    `path` is a folder with IDX, npz or CSV files in it or below it, or one file that holds both
    sets. Without it, the cache is read. With `download`, MNIST is fetched if it is not there.
    `y_test` is None where the test set is a CSV file without labels, as Kaggle's is.
    """
    place = cache() if path is None else Path(path).expanduser()
    if download and (path is None or _lacks_mnist(place)):
        download_mnist(place)
    files = [place] if place.is_file() else _find(place, download)
    sets = [digits for file in files for digits in _read_sets(file, need_labels=True)]
    pixels, labels = sets[0]
    if labels is None:
        raise ValueError(f"{files[0]} has no labels to train on. read_digits reads it without")
    if len(sets) == 2:
        return sets[0], sets[1]
    if len(pixels) != TRAINING_DIGITS + TEST_DIGITS:
        raise ValueError(
            f"{files[0]} holds one set of {len(pixels):,} digits. Read it with read_digits, "
            "or give load_mnist a folder with a training set and a test set"
        )
    train, test = slice(TRAINING_DIGITS), slice(TRAINING_DIGITS, None)
    return (pixels[train], labels[train]), (pixels[test], labels[test])


def read_digits(path: str | os.PathLike[str]) -> Digits:
    """Return `X, y` for all the digits in one IDX, npz or CSV file; `y` is None without labels.

    The labels of IDX images come from the file beside them. Training digits precede test digits.
    """
    file = Path(path).expanduser()
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder. Give one file, or use load_mnist")
    sets = _read_sets(file)
    if len(sets) == 1:
        return sets[0]
    pixels, labels = zip(*sets, strict=True)
    return np.concatenate(pixels), np.concatenate(labels)


def _search(folder: Path, download: bool) -> list[Path]:
    # Whoever asks for a download wants MNIST itself, not a lookalike in some other subfolder.
    only = {"mnist", "raw"} if download else None
    return list(dict.fromkeys(folders.find_sets(folder, only) or ()))


def _lacks_mnist(place: Path) -> bool:
    if place.is_file():
        return False
    files = _search(place, download=True)
    return not files or any(_is_unlabelled_idx(file) for file in files)


def _is_unlabelled_idx(file: Path) -> bool:
    return not is_npz(file) and is_idx(file) and folders.labels_beside(file) is None


def _find(folder: Path, download: bool) -> list[Path]:
    if files := _search(folder, download):
        return files
    problem = (
        "does not hold both a training set and a test set" if folder.exists() else "is missing"
    )
    raise FileNotFoundError(
        f"{folder} {problem}. load_mnist looks for train-images-idx3-ubyte and "
        "t10k-images-idx3-ubyte with their labels, mnist.npz, or train.csv and test.csv. "
        "Pass download=True to fetch MNIST"
    )


def _read_sets(file: Path, need_labels: bool = False) -> list[Digits]:
    if is_npz(file):
        return read_npz(file)
    if not is_idx(file):
        return [read_table(file)]
    labels = folders.labels_beside(file)
    if need_labels and labels is None:
        raise FileNotFoundError(f"{file} has no file of labels (…-labels-idx1-ubyte) beside it")
    return [read_idx(file, labels)]
