"""Small operations on pictures held as 2-D arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def brightest_nearby(picture: Array, radius: int) -> Array:
    """Return the maximum of each square of side 2·radius + 1 that lies wholly in `picture`."""
    for _ in range(2):
        covered = 1
        while step := min(covered, 2 * radius + 1 - covered):
            picture = np.maximum(picture[:-step], picture[step:])
            covered += step
        picture = picture.T
    return picture


def close(padded: Array, radius: int) -> Array:
    """Paint over dark marks narrower than 2·radius. This uses up a margin of 2·radius."""
    return -brightest_nearby(-brightest_nearby(padded, radius), radius)


def thicken(picture: Array, radius: int) -> Array:
    """Widen bright strokes by `radius` on every side, as a round pen would."""
    for step in range(radius):
        wide = np.pad(picture, 2)
        if step % 2:
            picture = brightest_nearby(wide, 1)
        else:
            beside = [wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]]
            picture = np.max([wide[1:-1, 1:-1], *beside], axis=0)
    return picture


def stroke_width(picture: Array) -> float:
    """Return the mean width of bright strokes: twice their area over the length of their edges."""
    return float(2 * picture.sum() / np.hypot(*np.gradient(np.pad(picture, 2))).sum())


def cells(picture: Array, side: int) -> Array:
    """Cut `picture` into squares, padded with zeros. Axes 2 and 3 run within a square."""
    whole = np.pad(picture, [(0, -length % side) for length in picture.shape])
    return whole.reshape(len(whole) // side, side, -1, side).swapaxes(1, 2)


def patches(mask: Array) -> list[Array]:
    """Return the (row, column) pairs of each connected patch of `mask`."""
    left = {(row, column) for row, column in np.argwhere(mask).tolist()}
    found = []
    while left:
        patch = [left.pop()]
        for row, column in patch:
            touching = left & {(row + i, column + j) for i in (-1, 0, 1) for j in (-1, 0, 1)}
            left -= touching
            patch += touching
        found.append(np.array(patch))
    return found


def bounds(mask: Array) -> tuple[slice, slice]:
    """Return the smallest box around what is set in `mask`."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def border(picture: Array) -> Array:
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
