"""Turning a picture of one digit into a row like MNIST's."""

from contextlib import suppress
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from scipy import ndimage

from nn.digits.form import PIXELS, SIDE, Pixels
from nn.digits.frames import find_digit
from nn.digits.ink import Array, bounds

ORIENTATION = 0x0112
WORKING_SIDE = 1024
BOX = 20  # MNIST fits each digit into a square of this side
STROKE = 2.2  # and this is how wide its strokes are, in those pixels


def read_picture(stream: IO[bytes]) -> Pixels:
    """Return the one digit in a PNG or JPEG as a row of pixels."""
    return _centred(_fitted(find_digit(_grey(_decode(stream)))))


def _decode(stream: IO[bytes]) -> Image.Image:
    try:
        picture = Image.open(stream, formats=["PNG", "JPEG"])
        picture.draft("L", (WORKING_SIDE, WORKING_SIDE))
        picture.load()
        exif = picture.getexif()
        for tag in set(exif) - {ORIENTATION}:  # a faulty tag would fail when written back
            del exif[tag]
        with suppress(IndexError):  # an orientation without a value
            ImageOps.exif_transpose(picture, in_place=True)
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG or JPEG picture") from None
    except Image.DecompressionBombError as error:
        raise ValueError(f"it is too large: {error}") from None
    except SyntaxError as error:
        raise OSError(error) from None
    return picture


def _grey(picture: Image.Image) -> Array:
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
    # A stroke's mean width is twice its area over the length of its edges.
    stroke = 2 * ink.sum() / np.hypot(*np.gradient(np.pad(ink, 2))).sum()
    radius = round((STROKE * max(ink.shape) - BOX * stroke) / (BOX - STROKE) / 2)
    ink = np.pad(ink, max(radius, 0))
    for step in range(radius):  # crosses and squares in turn make a nearly round pen
        pen = ndimage.generate_binary_structure(2, 1 + step % 2)
        ink = ndimage.grey_dilation(ink, footprint=pen)
    small = _resized(ink[bounds(ink > 0.2 * ink.max())], BOX)
    return np.asarray(np.clip(small / np.quantile(small[small > 0], 0.9), 0, 1))


def _resized(ink: Array, longer_side: int) -> Array:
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
