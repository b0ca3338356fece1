"""Handwritten digits, from the files in which people hold them."""

import os
from pathlib import Path

from nn.digits.files import reading
from nn.digits.form import Pixels
from nn.digits.loading import load_mnist, read_digits

__all__ = ["load_mnist", "read_digit_image", "read_digits"]


def read_digit_image(path: str | os.PathLike[str]) -> Pixels:
    """Return the one digit in a PNG or JPEG file as a float32 row of 784 pixels in 0..1.

    As in MNIST, it is light on black, fits a box of 20×20, and has its centre of mass in the
    middle. The picture may have any size and either dark or light strokes.
    """
    try:
        from nn.digits.image import read_picture
    except ImportError as error:
        advice = "read_digit_image needs Pillow and SciPy: pip install pillow scipy"
        raise ImportError(advice) from error
    with reading(Path(path).expanduser()) as stream:
        return read_picture(stream)
