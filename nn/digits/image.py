"""Turning a picture of one digit into a row like MNIST's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from nn.digits.files import reading
from nn.digits.form import PIXELS, SIDE, Pixels
from nn.digits.ink import find_ink
from nn.digits.morphology import Array, bounds, stroke_width, thicken

if TYPE_CHECKING:
    from PIL.Image import Image

ORIENTATION = 0x0112
WORKING_SIDE = 1024
BOX = 20  # MNIST fits each digit into a square of this side
STROKE = 2.2  # and this is how wide its strokes are, in those pixels


def read_digit_image(path: str | os.PathLike[str]) -> Pixels:
    """Return the one digit in a PNG or JPEG file as a float32 row of 784 pixels in 0..1.

    As in MNIST, it is light on black, fits a box of 20×20, and has its centre of mass in the
    middle. The picture may have any size and either dark or light strokes. This needs Pillow.
    """
    with reading(Path(path).expanduser()) as stream:
        return _centred(_fitted(find_ink(_grey(_decode(stream)))))


def _decode(stream: IO[bytes]) -> Image:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError as error:
        raise ImportError("read_digit_image needs Pillow: pip install pillow") from error
    try:
        picture = Image.open(stream, formats=["PNG", "JPEG"])
        picture.draft("L", (WORKING_SIDE, WORKING_SIDE))
        picture.load()
        exif = picture.getexif()
        for tag in set(exif) - {ORIENTATION}:  # a faulty tag would fail when written back
            del exif[tag]
        ImageOps.exif_transpose(picture, in_place=True)
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG or JPEG picture") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"it is too large: {error}") from None
    except SyntaxError as error:
        raise OSError(error) from None
    return picture


def _grey(picture: Image) -> Array:
    """Return the picture's tones in 0..1, at no more than about the working size."""
    factor = -(-max(picture.size) // WORKING_SIDE)
    if picture.mode.startswith("I"):  # 16 bits, which a conversion to 8 would clip
        tones = np.asarray(picture.convert("F").reduce(factor))
        return np.asarray(tones / max(tones.max(), 1))
    if not picture.has_transparency_data:
        return np.asarray(picture.convert("L").reduce(factor), np.float32) / 255
    layers = np.asarray(picture.convert("RGBA").reduce(factor).convert("LA"), np.float32) / 255
    tones, opacity = layers[..., 0], layers[..., 1]
    visible = opacity > opacity.max() / 2
    if not visible.any() or not _is_sheet(tones, visible):
        return 1 - opacity
    return np.where(visible, tones, np.median(tones[visible]))


def _is_sheet(tones: Array, visible: Array) -> bool:
    """Say whether the opaque part is paper with a digit on it, rather than the digit itself."""
    enclosed = np.ones_like(visible)
    for turns in range(4):
        enclosed &= np.rot90(np.maximum.accumulate(np.rot90(visible, turns)), -turns)
    return bool(visible.sum() > 0.98 * enclosed.sum() and np.ptp(tones[visible]) > 0.15)


def _fitted(ink: Array) -> Array:
    """Scale the digit to fit the box, with thin strokes widened to MNIST's."""
    ink = ink[bounds(ink)]
    ink = _resized(ink, min(8, -(-10 * BOX // max(ink.shape))) * max(ink.shape))
    lacking = (STROKE * max(ink.shape) - BOX * stroke_width(ink)) / (BOX - STROKE)
    ink = thicken(ink, round(lacking / 2))
    small = _resized(ink[bounds(ink > 0.2 * ink.max())], BOX)
    return np.asarray(np.clip(small / np.quantile(small[small > 0], 0.9), 0, 1))


def _resized(ink: Array, longer_side: int) -> Array:
    from PIL import Image

    height, width = (max(1, round(side * longer_side / max(ink.shape))) for side in ink.shape)
    picture = Image.fromarray(ink.astype(np.float32))
    return np.asarray(picture.resize((width, height), Image.Resampling.HAMMING))


def _centred(digit: Array) -> Pixels:
    """Place the digit so that its centre of mass is at pixel (14, 14), as far as it fits."""
    margins = []
    for side, places in zip(digit.shape, np.indices(digit.shape), strict=True):
        before = round(SIDE / 2 - np.average(places, weights=digit))
        before = min(max(before, 0), SIDE - side)
        margins.append((before, SIDE - side - before))
    return np.pad(digit, margins).astype(np.float32).reshape(PIXELS)
