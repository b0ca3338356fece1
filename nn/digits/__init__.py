"""Handwritten digits, from the files in which people hold them."""

from nn.digits.image import read_digit_image
from nn.digits.loading import load_mnist, read_digits

__all__ = ["load_mnist", "read_digit_image", "read_digits"]
