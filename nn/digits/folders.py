"""Finding the files of a training set and a test set, in a folder or below it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

DEPTH = 4
MOST_FOLDERS = 10_000
IDX = re.compile(r".*(images-idx3|labels-idx1)-ubyte")
TRAIN, TEST = "train", "(t10k|test)"
# In order of preference: the names of the file that holds the training set and the test set.
FORMS = [
    (rf".*{TRAIN}-images-idx3-ubyte", rf".*{TEST}-images-idx3-ubyte"),
    (r".*mnist.*-npz",) * 2,
    (rf"(.*-)?{TRAIN}(-.*)?-csv", rf"(.*-)?{TEST}(-.*)?-csv"),
    (r"mnist-784-csv",) * 2,
]


def find_sets(folder: Path, only: set[str] | None = None) -> tuple[Path, Path] | None:
    """Return the files with the training and the test digits, which may be the same file.

    Files in `folder` itself come before those in subfolders. `only` names the subfolders to enter.
    """
    for depth in (0, DEPTH):
        files = _files(folder, depth, only)
        for patterns in FORMS:
            train, test = ([f for f in files if re.fullmatch(p, _name(f))] for p in patterns)
            if train and test:
                return _the_one(train), _the_one(test)
    return None


def labels_beside(images: Path) -> Path | None:
    """Return the IDX file of labels that belongs to an IDX file of images."""
    if "images" not in _name(images):
        return None
    name = _name(images).replace("images", "labels").replace("idx3", "idx1")
    return next((file for file in _files(home(images), 0) if _name(file) == name), None)


def home(file: Path) -> Path:
    """Return the folder of `file`, or the one above if that only wraps it under its own name."""
    folder = file.absolute().parent
    return folder.parent if _name(folder) == _name(file) else folder


def _name(path: Path) -> str:
    """Return a name without what varies in it: letter case, punctuation and packing."""
    return re.sub(r"[._ ]", "-", re.sub(r"(\.gz|\.zip)+$", "", path.name.lower()))


def _files(folder: Path, depth: int, only: set[str] | None = None) -> list[Path]:
    """Return files down to `depth`, packed ones first, since those carry a checksum."""
    found: list[Path] = []
    queue = [(folder, 0)]
    for parent, level in queue:
        if len(queue) > MOST_FOLDERS:
            raise ValueError(f"{folder} has over {MOST_FOLDERS:,} subfolders. Give a closer one")
        for path in _visible(parent):
            if not os.path.isdir(path):
                found.append(path)
            elif IDX.fullmatch(_name(path)) or _name(path).endswith("-csv"):
                found += [file for file in _visible(path) if _name(file) == _name(path)]
            elif level < depth and (only is None or _name(path) in only):
                queue.append((path, level + 1))
    return sorted(found, key=lambda file: (file.suffix != ".gz", len(file.parts), file))


def _visible(folder: Path) -> Iterator[Path]:
    if os.access(folder, os.R_OK):
        yield from (path for path in folder.iterdir() if not path.name.startswith("."))


def _the_one(files: list[Path]) -> Path:
    for other in files:
        if (home(other).resolve(), _name(other)) != (home(files[0]).resolve(), _name(files[0])):
            raise ValueError(
                f"both {files[0]} and {other} could be meant. "
                "Give a folder with one set of digits, or give each file to read_digits"
            )
    return files[0]
