"""The form that every reader returns: float32 rows of 784 pixels in 0..1, and integer labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 28
PIXELS = SIDE * SIDE
MOST_DIGITS = 1_000_000
BLOCK = 512  # rows handled at a time, so that nothing but the result is large

Pixels = NDArray[np.float32]
Labels = NDArray[np.int64]
Digits = tuple[Pixels, Labels | None]
Place = Callable[[int], str]  # names a row in an error


def numbered(row: int) -> str:
    return f"digit {row + 1}"


def check_count(count: int) -> None:
    if count == 0:
        raise ValueError("it holds no digits")
    if count > MOST_DIGITS:
        raise ValueError(f"it holds more than the limit of {MOST_DIGITS:,} digits")


def check_images(shape: tuple[int, ...]) -> None:
    if [side for side in shape[1:] if side != 1] not in ([SIDE, SIDE], [PIXELS]):
        raise ValueError(f"its shape is {shape}, which is not that of 28×28 images")
    check_count(shape[0])


def check_labels(shape: tuple[int, ...], images: int) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(f"its shape is {shape}, which is not that of a list of labels")
    if shape[0] != images:
        raise ValueError(f"it holds {shape[0]:,} labels for {images:,} images")


def as_labels(numbers: NDArray[Any], place: Place = numbered) -> Labels:
    """Return `numbers` as integers, if each is a digit."""
    for row in np.flatnonzero(~np.isin(numbers, range(10)))[:1].tolist():
        raise ValueError(f"{place(row)} has the label {numbers[row]:g}, not a digit from 0 to 9")
    return numbers.astype(np.int64)


def rescale(pixels: Pixels, place: Place = numbered) -> Pixels:
    """Bring rows that run from 0 to 255, or already from 0 to 1, into 0..1, in place."""
    low, high = pixels.min(axis=1), pixels.max(axis=1)
    for row in np.flatnonzero(~((low >= 0) & (high <= 255)))[:1].tolist():
        pixel = high[row] if low[row] >= 0 else low[row]
        raise ValueError(f"{place(row)} has the pixel {pixel:g}, outside both 0..255 and 0..1")
    if high.max() <= 1.0001:
        return np.minimum(pixels, 1, out=pixels)
    for row in np.flatnonzero(high < 16).tolist():
        if (pixels[row] % 1).any():
            raise ValueError(
                f"{place(row)} has fractions for pixels, as on a scale of 0..1, but "
                f"{place(int(high.argmax()))} has the pixel {high.max():g}. "
                "Put all the pixels on one scale, 0..1 or 0..255"
            )
    return np.divide(pixels, 255, out=pixels)
