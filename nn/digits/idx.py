"""Reading IDX, MNIST's own format: two zero bytes, a type, a rank, the sizes, then the bytes."""

import struct
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nn.digits import form
from nn.digits.files import starts_with, unpacked

UNSIGNED_BYTES = 8


def is_idx(path: Path) -> bool:
    with unpacked(path) as stream:
        return starts_with(stream, b"\0\0")


def read_idx(images: Path, labels: Path | None) -> form.Digits:
    """Return the digits in a file of images and, if there is one, its file of labels."""
    with unpacked(images) as stream:
        shape = _read_shape(stream)
        if len(shape) == 1:
            raise ValueError("it holds only labels. Give the file of images")
        form.check_images(shape)
        pixels = np.empty((shape[0], form.PIXELS), np.float32)
        _fill(pixels, stream)
        pixels /= 255
    if labels is None:
        return pixels, None
    with unpacked(labels) as stream:
        form.check_labels(_read_shape(stream), len(pixels))
        numbers = np.empty(len(pixels), np.uint8)
        _fill(numbers, stream)
        return pixels, form.as_labels(numbers)


def _read_shape(stream: IO[bytes]) -> tuple[int, ...]:
    try:
        zeros, kind, rank = struct.unpack(">HBB", stream.read(4))
        if zeros or kind != UNSIGNED_BYTES:
            start = f"{zeros:04x}{kind:02x}"
            raise ValueError(
                f"it starts with {start}, but IDX of unsigned bytes starts with 000008"
            )
        return struct.unpack(f">{rank}I", stream.read(4 * rank))
    except struct.error:
        raise ValueError("it is cut off inside its header") from None


def _fill(rows: NDArray[Any], stream: IO[bytes]) -> None:
    for start in range(0, len(rows), form.BLOCK):
        block = rows[start : start + form.BLOCK]
        data = stream.read(block.size)
        if len(data) < block.size:
            whole = start + len(data) // rows[0].size
            raise ValueError(f"it is cut off after {whole:,} of its {len(rows):,} digits")
        block[:] = np.frombuffer(data, np.uint8).reshape(block.shape)
    if stream.read(1):  # reaching the end also makes gzip verify its checksum
        raise ValueError(f"it goes on after the {len(rows):,} digits that its header declares")
