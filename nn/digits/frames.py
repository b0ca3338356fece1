"""Finding a digit inside a form's box or a plot's axes, whose lines are not its strokes."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from nn.digits.ink import FAINTEST, TOUCHING, Array, bounds, find_ink

MOST_TILT = 12  # degrees
MOST_FRAMES = 3  # inside each other


def find_digit(grey: Array, frames: int = MOST_FRAMES) -> Array:
    """Return the strokes of the digit in a picture, from inside its frame if it has one."""
    if not frames or min(grey.shape) < 32 or not (frame := _frame(grey)):
        return find_ink(grey)
    inside, is_box = frame
    with suppress(ValueError):
        if inside.std() > FAINTEST / 4:
            digit = find_digit(inside, frames - 1)
            if len(digit[bounds(digit)]) > len(inside) / 8:
                return digit
    if is_box:
        raise ValueError("it shows no digit inside its frame, or more than one. Crop it to a digit")
    return find_ink(grey)


def _frame(grey: Array) -> tuple[Array, bool] | None:
    """Return what is in a frame, and whether that is a box of fine lines, which no digit is."""
    if (tilt := _tilt(_edges(grey))) != 0:
        grey = ndimage.rotate(grey, tilt, reshape=False, order=1, mode="nearest")
    pieces, _ = ndimage.label(_edges(grey), TOUCHING)
    boxes = ndimage.find_objects(pieces)
    if not boxes:
        return None
    largest = int(np.argmax([grey[box].size for box in boxes]))
    lines, grey = pieces[boxes[largest]] == largest + 1, grey[boxes[largest]]
    if min(lines.shape) < max(24, max(lines.shape) / 6):
        return None
    across, upright = _straight(lines), _straight(lines.T)
    if not across or len(upright) < min(len(across), 3):  # ruled paper has too few uprights
        return None
    top = across[0].stop if len(across) > 1 else 0
    rows = slice(top, across[-1].start)
    ends = [line.start for line in upright[1:]] or [lines.shape[1]]
    # Of a row of boxes, take the one with the most in it.
    cells = [(rows, slice(line.stop, end)) for line, end in zip(upright, ends, strict=False)]
    cell = max(cells, key=lambda cell: np.sum(abs(np.diff(grey[cell]))))
    height, width = grey[cell].shape
    if height < max(16, len(lines) / 2) or width < height / 4:
        return None
    fine = max(line.stop - line.start for line in across + upright) < 7 + 0.06 * max(height, width)
    if fine and len(across) > 1 and len(upright) > 1:
        return grey[cell], width > 0.7 * height
    # The straight strokes of a 4 or a 6 are no axes: they go on inwards, further than ticks do.
    ticks = 1 + min(height, width) // 12
    return None if lines[cell][ticks:-ticks, ticks:-ticks].any() else (grey[cell], False)


def _edges(grey: Array) -> Array:
    """Mark where the tone changes sharply, widely enough to join the two sides of a fine line."""
    slope = ndimage.morphological_gradient(ndimage.uniform_filter(grey, 2), 3)
    return np.asarray(slope > max(2 * FAINTEST, 4 * np.median(slope), slope.max() / 8))


def _tilt(edges: Array) -> float:
    """Return the turn that lines the most edges up with rows and columns."""
    y, x = np.argwhere(edges)[:: 1 + edges.sum() // 5_000].T - np.reshape(edges.shape, (2, 1)) / 2

    def sharpness(degrees: float) -> float:
        turned = (x + 1j * y) * np.exp(-1j * np.radians(degrees))
        places = (np.round(part + sum(edges.shape)) // 2 for part in (turned.real, turned.imag))
        return float(sum((np.bincount(part.astype(int)) ** 2).sum() for part in places))

    return float(max(sorted(np.arange(-MOST_TILT, MOST_TILT + 0.1, 0.5), key=abs), key=sharpness))


def _straight(lines: Array) -> list[slice]:
    """Return the rows of each long straight line."""
    reach = 1 + len(lines) // 100  # a line in a photo is never quite straight
    filled = ndimage.maximum_filter1d(lines, 2 * reach + 1, axis=0).mean(axis=1)
    long = filled > max(0.65, 0.9 * filled.max())
    return [rows for (rows,) in ndimage.find_objects(ndimage.label(long)[0])]
