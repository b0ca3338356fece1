"""Reading Keras's mnist.npz: a zip of the arrays x_train, y_train, x_test and y_test."""

import tokenize
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from nn.digits import form
from nn.digits.files import ZIP, reading, starts_with


def is_npz(path: Path) -> bool:
    with reading(path) as stream:
        if not starts_with(stream, ZIP):
            return False
        with zipfile.ZipFile(stream) as archive:
            return any(name.endswith(".npy") for name in archive.namelist())


def read_npz(path: Path) -> list[form.Digits]:
    """Return each set in the file: the training set and the test set, or a lone `x` and `y`."""
    with reading(path) as stream, zipfile.ZipFile(stream) as archive:
        names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        keras = names.keys() >= {"x_train", "y_train", "x_test", "y_test"}
        if not keras and "x" not in names:
            raise ValueError(
                f"it holds {list(names)}, not x_train, y_train, x_test and y_test, nor x and y"
            )
        parts = ["_train", "_test"] if keras else [""]
        return [_read_set(archive, names[f"x{part}"], names.get(f"y{part}")) for part in parts]


def _read_set(archive: zipfile.ZipFile, images: str, labels: str | None) -> form.Digits:
    array = _read_array(archive, images, form.check_images)
    pixels = np.ascontiguousarray(array, np.float32).reshape(len(array), form.PIXELS)
    form.rescale(pixels, lambda row: f"{images}: {form.numbered(row)}")
    if labels is None:
        return pixels, None
    numbers = _read_array(archive, labels, partial(form.check_labels, images=len(pixels)))
    return pixels, form.as_labels(numbers.ravel(), lambda row: f"{labels}: {form.numbered(row)}")


def _read_array(
    archive: zipfile.ZipFile, name: str, check: Callable[[tuple[int, ...]], None]
) -> NDArray[Any]:
    """Read an array once its header has passed `check`, so a false size allocates nothing."""
    with archive.open(name) as stream:
        try:
            first = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if dtype.kind not in "biuf":
                raise ValueError(f"it holds {dtype}, not numbers")
            check(shape)
            stream.seek(0)
            array = npy.read_array(stream, allow_pickle=False)
            if stream.read(1):
                raise ValueError("it is longer than its header declares")
            return array
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise ValueError(f"{name}: {error}") from None
