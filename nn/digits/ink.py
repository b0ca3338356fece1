"""Separating the strokes of one digit from its paper, shadows, ruled lines and specks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nn.digits.morphology import Array, border, bounds, brightest_nearby, cells, close, patches

GRID = 96  # strokes are joined on a grid with at most this many cells to a side
FAINTEST = 0.03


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
    return digit


def _span(digit: Array) -> float:
    """Return the digit's longer side as a share of the picture's."""
    return float(max(digit[bounds(digit)].shape) / max(digit.shape)) if digit.any() else 0.0


def _is_solid(digit: Array, share: float) -> bool:
    """Say whether there are no strokes, or a filled square with `share` of the digit's size."""
    radius = round(share * _span(digit) * max(digit.shape) / 2)
    return not digit.any() or not brightest_nearby(np.pad(digit, radius) < 0.3, radius).all()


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
    darkness = _darkness(grey, close(np.pad(grey, 2 * radius, "edge"), radius))
    digit = _digit(_without_ruled_lines(darkness))
    if _span(digit) < 0.75:
        return digit
    # The picture is cropped to the digit, so what is dark at its edge is no table or shadow.
    return _digit(_darkness(grey, close(np.pad(grey, 2 * radius, "symmetric"), radius)))


def _darkness(grey: Array, paper: Array) -> Array:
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
    squares = cells(darkness, step)
    peaks, weights = squares.max(axis=(2, 3)), (squares**2).sum(axis=(2, 3))
    # A speck may be darker than the pen, so the pen's tone is taken from many cells.
    pen = np.sort(peaks[peaks > peaks.max() / 5])[::-1][: max(peaks.shape) // 4 + 1][-1]
    kept = np.zeros_like(peaks, bool)
    kept[*_main_mark(patches(peaks > 0.4 * pen), weights).T] = True
    near = brightest_nearby(np.pad(kept, 1), 1)
    ink = darkness * _enlarged(near, step, darkness)
    full = np.quantile(ink[ink > 0.4 * pen], 0.6)
    return np.asarray(np.clip((ink / full - 0.15) / 0.85, 0, 1))


def _main_mark(marks: list[Array], weights: Array) -> Array:
    """Return the cells of the heaviest mark, with those of strokes that were drawn apart."""

    def weight(mark: Array) -> float:
        at_edge = (mark == 0).any() or (mark + 1 == weights.shape).any()
        return float(weights[*mark.T].sum()) / (4 if at_edge else 1)

    digit, *others = sorted(marks, key=weight, reverse=True)[:20]
    others = [m for m in others if weight(m) > weight(digit) / 25 and _size(m) > _size(digit) / 7]
    while others:
        gaps = [_gap(mark, digit) for mark in others]
        if min(gaps) > 0.4 * _size(digit):
            break
        digit = np.concatenate([digit, others.pop(gaps.index(min(gaps)))])
    return digit


def _size(mark: Array) -> int:
    return int(np.ptp(mark, axis=0).max()) + 1


def _gap(one: Array, other: Array) -> int:
    return int(np.max([one.min(axis=0) - other.max(axis=0), other.min(axis=0) - one.max(axis=0)]))


def _enlarged(coarse: Array, step: int, like: Array) -> Array:
    return coarse.repeat(step, axis=0).repeat(step, axis=1)[: like.shape[0], : like.shape[1]]
