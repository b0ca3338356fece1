"""Separating the strokes of one digit from its paper, shadows, ruled lines and specks."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[Any]

GRID = 96  # strokes are joined on a grid with at most this many cells to a side
FAINTEST = 0.03
TOUCHING = np.ones((3, 3))


def find_ink(grey: Array) -> Array:
    """Return the digit in a picture with tones in 0..1: 1 on its strokes and 0 elsewhere."""
    contrast = _local_contrast(grey)
    if (abs(contrast) > abs(contrast).max() / 2).mean() > 0.18:
        digit = _in_close_up(grey)
    else:
        digit = _on_paper(1 - grey if (contrast**3).sum() > 0 else grey)
    if _is_solid(digit, 0.33) or (border(digit).any() and _span(digit) < 0.9):
        # That may be a shadow, or a whole sheet on a table, with the pen's line yet to be found.
        others = (_on_paper(tones) for tones in (grey, 1 - grey))
        digit = next(filter(_is_pen_line, others), digit)
    if _is_solid(digit, 0.5):
        raise ValueError("it shows no digit: no stroke stands out from the background")
    height, width = digit[bounds(digit)].shape
    if width > 3 * height:
        raise ValueError("it shows no digit: its only mark is a flat line")
    return digit


def bounds(mask: Array) -> tuple[slice, slice]:
    """Return the smallest box around what is set in `mask`."""
    rows, columns = ndimage.find_objects((mask != 0).astype(np.uint8))[0]
    return rows, columns


def border(picture: Array) -> Array:
    """Return the pixels along a picture's four edges."""
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


def _span(digit: Array) -> float:
    """Return the digit's longer side as a share of the picture's."""
    return float(max(digit[bounds(digit)].shape) / max(digit.shape)) if digit.any() else 0.0


def _is_solid(digit: Array, share: float) -> bool:
    """Say whether there are no strokes, or a filled square with `share` of the digit's size."""
    radius = round(share * _span(digit) * max(digit.shape) / 2)
    solid = ndimage.minimum_filter(digit >= 0.3, 2 * radius + 1, mode="constant")
    return not digit.any() or bool(solid.any())


def _is_pen_line(digit: Array) -> bool:
    long = _span(digit) > max(0.08, 16 / max(digit.shape))
    return long and not border(digit).any() and not _is_solid(digit, 0.25)


def _local_contrast(grey: Array) -> Array:
    """Return how much lighter each pixel is than most of those around it."""
    step = -(-max(grey.shape) // 48)
    coarse = np.pad(grey[::step, ::step], 12, "symmetric")
    usual = np.median(sliding_window_view(coarse, (25, 25)), axis=(2, 3))
    return np.asarray(grey - _enlarged(usual, step, grey))


def _in_close_up(grey: Array) -> Array:
    """Find strokes that fill much of the frame. The paper is what lies along most of its edge."""
    dark, light = np.quantile(grey, [0.02, 0.98])
    if (border(grey) < (dark + light) / 2).mean() > 0.5:
        grey, light = 1 - grey, 1 - dark
    return _digit(_darkness(grey, light))


def _on_paper(grey: Array) -> Array:
    """Find dark strokes, by comparing the picture with one in which they are painted over."""
    radius = max(grey.shape) // 6 + 1
    darkness = _darkness(grey, _painted_over(grey, radius, "edge"))
    digit = _digit(_without_ruled_lines(darkness))
    if _span(digit) < 0.75:
        return digit
    # The picture is cropped to the digit, so what is dark at its edge is no table or shadow.
    return _digit(_darkness(grey, _painted_over(grey, radius, "symmetric")))


def _painted_over(grey: Array, radius: int, beyond: Any) -> Array:
    closed = ndimage.grey_closing(np.pad(grey, 2 * radius, beyond), 2 * radius + 1)
    return np.asarray(closed[2 * radius : -2 * radius, 2 * radius : -2 * radius])


def _darkness(grey: Array, paper: Array | float) -> Array:
    """Return the share of the light that is missing, less what the paper's grain explains."""
    missing = (paper - grey) / (paper + 0.25)
    low, usual = np.quantile(missing, [0.05, 0.25])
    grain = 3 * (usual - low)
    darkness = np.maximum(missing - usual - grain, 0)
    clear = np.count_nonzero(darkness > max(grain, FAINTEST))
    return np.asarray(darkness * (clear > min(10, darkness.size // 100)))


def _without_ruled_lines(darkness: Array) -> Array:
    """Erase straight lines across the whole picture, if they are faint or there are several."""
    for axis in (0, 1):
        lines = np.quantile(darkness, 0.2, axis=axis, keepdims=True)
        dark = lines.ravel() > darkness.max() / 2
        if np.count_nonzero(np.diff(dark, prepend=False, append=False)) not in (2, 4):
            darkness = np.maximum(darkness - lines, 0)
    return darkness


def _digit(darkness: Array) -> Array:
    """Keep the heaviest mark and those near it, scaled so that a stroke's middle is 1."""
    if darkness.max() < FAINTEST:
        return np.zeros_like(darkness)
    step = -(-max(darkness.shape) // GRID)
    whole = np.pad(darkness, [(0, -length % step) for length in darkness.shape])
    squares = whole.reshape(len(whole) // step, step, -1, step)
    peaks, weights = squares.max(axis=(1, 3)), (squares**2).sum(axis=(1, 3))
    # A speck may be darker than the pen, so the pen's tone is taken from many cells.
    pen = np.sort(peaks[peaks > peaks.max() / 5])[::-1][: max(peaks.shape) // 4 + 1][-1]
    kept = np.zeros_like(peaks, bool)
    patches = ndimage.value_indices(ndimage.label(peaks > 0.4 * pen, TOUCHING)[0], ignore_value=0)
    kept[*_main_mark(list(map(np.transpose, patches.values())), weights).T] = True
    near = ndimage.maximum_filter(kept, 3)
    ink = darkness * _enlarged(near, step, darkness)
    full = np.quantile(ink[ink > 0.4 * pen], 0.6)
    return np.asarray(np.clip((ink / full - 0.15) / 0.85, 0, 1))


def _main_mark(marks: list[Array], weights: Array) -> Array:
    """Return the cells of the heaviest mark, with those of strokes that were drawn apart."""

    def at_edge(mark: Array) -> bool:
        return bool((mark == 0).any() or (mark + 1 == weights.shape).any())

    def weight(mark: Array) -> float:
        return float(weights[*mark.T].sum()) / (4 if at_edge(mark) else 1)

    digit, *others = sorted(marks, key=weight, reverse=True)[:20]
    others = [m for m in others if weight(m) > weight(digit) / 25 and _size(m) > _size(digit) / 7]
    rivals = [m for m in others if weight(m) > weight(digit) / 3 and not at_edge(m)]
    if not at_edge(digit) and any(_side_by_side(mark, digit) for mark in rivals):
        raise ValueError("it shows more than one digit. Crop it to one")
    while others:
        gaps = [_gap(mark, digit) for mark in others]
        if min(gaps) > 0.4 * _size(digit):
            break
        digit = np.concatenate([digit, others.pop(gaps.index(min(gaps)))])
    return digit


def _side_by_side(one: Array, other: Array) -> bool:
    """Say whether two marks are about as tall as each other, with paper between them."""
    low, high = sorted(np.ptp(mark[:, 0]) for mark in (one, other))
    apart = max(one[:, 1].min() - other[:, 1].max(), other[:, 1].min() - one[:, 1].max())
    return bool(low > 0.7 * high and low > 0.7 * _size(other) and apart > 1)


def _size(mark: Array) -> int:
    return int(np.ptp(mark, axis=0).max()) + 1


def _gap(one: Array, other: Array) -> int:
    return int(np.max([one.min(axis=0) - other.max(axis=0), other.min(axis=0) - one.max(axis=0)]))


def _enlarged(coarse: Array, step: int, like: Array) -> Array:
    return coarse.repeat(step, axis=0).repeat(step, axis=1)[: like.shape[0], : like.shape[1]]
