"""Layers that slide a window over a picture of shape (channels, height, width)."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from nn.layers.options import Pair, Seed, Standard, generator, pair, uniform, whole
from nn.layers.samples import shaped

Two = tuple[int, int]
Margins = tuple[Two, Two]  # above and below, left and right

_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def padded(x: Any, margins: Margins, **how: Any) -> Any:
    """Return the picture with margins around it."""
    return x if margins == ((0, 0), (0, 0)) else np.pad(x, ((0, 0), *margins), **how)


def windows(x: Any, size: Two, stride: Two, dilation: Two = (1, 1)) -> Any:
    """Return a view of shape (channels, windows down, windows across, *size)."""
    span = _span(size, dilation)
    if x.shape[1] < span[0] or x.shape[2] < span[1]:
        raise ValueError(f"a window of shape {span} does not fit a picture of shape {x.shape}")
    every = sliding_window_view(x, span, axis=(1, 2))  # type: ignore[call-overload,unused-ignore]
    return every[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def _span(size: Two, dilation: Two) -> Two:
    return dilation[0] * (size[0] - 1) + 1, dilation[1] * (size[1] - 1) + 1


class Conv2d(Standard):
    """Each output channel is a weighted sum over a window of the input channels, plus a bias.

    >>> Conv2d(1, 4, 3, padding=1)(np.ones((1, 5, 5))).shape
    (4, 5, 5)
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Pair, stride: Pair = 1,
        padding: Pair | str = 0, dilation: Pair = 1, groups: int = 1, bias: bool = True,
        padding_mode: str = "zeros", *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self.in_channels = whole("in_channels", in_channels)
        self.out_channels = whole("out_channels", out_channels)
        self.kernel_size, self.stride = pair("kernel_size", kernel_size), pair("stride", stride)
        self.padding = padding if padding in ("same", "valid") else pair("padding", padding, 0)
        self.dilation, self.groups = pair("dilation", dilation), whole("groups", groups)
        self.padding_mode = padding_mode
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide {in_channels} and {out_channels}")
        if padding == "same" and self.stride != (1, 1):
            raise ValueError(f"padding='same' needs a stride of 1, not {stride}")
        if padding_mode not in _MODES:
            raise ValueError(f"padding_mode is one of {', '.join(_MODES)}, not {padding_mode!r}")
        kernel = (in_channels // groups, *self.kernel_size)
        rng, bound = generator(seed), math.prod(kernel) ** -0.5
        self.weight = uniform(rng, bound, (out_channels, *kernel), "kernel", dtype)
        self.bias = uniform(rng, bound, (out_channels,), "b", dtype) if bias else None

    def __call__(self, x: Any) -> Any:
        x = shaped(self, x, self.in_channels, "height", "width")
        x = padded(x, self._margins(), mode=_MODES[self.padding_mode])
        patches = windows(x, self.kernel_size, self.stride, self.dilation)
        patches, kernels = (
            a.reshape(self.groups, -1, *a.shape[1:]) for a in (patches, self.weight)
        )
        y = np.einsum("gchwij,gocij->gohw", patches, kernels).reshape(-1, *patches.shape[2:4])
        return y if self.bias is None else y + self.bias[:, None, None]

    def _margins(self) -> Margins:
        if self.padding == "same":
            down, across = _span(self.kernel_size, self.dilation)
            return ((down - 1) // 2, down // 2), ((across - 1) // 2, across // 2)
        down, across = (0, 0) if isinstance(self.padding, str) else self.padding
        return (down, down), (across, across)


class _Pool(Standard):
    def _set(self, size: Pair, stride: Pair | None, padding: Pair, ceil_mode: bool) -> None:
        self.kernel_size = pair("kernel_size", size)
        self.stride = self.kernel_size if stride is None else pair("stride", stride)
        self.padding, self.ceil_mode = pair("padding", padding, 0), bool(ceil_mode)
        if any(2 * p > k for p, k in zip(self.padding, self.kernel_size, strict=True)):
            raise ValueError(f"padding {padding} must be at most half of kernel_size {size}")

    def _margin(self, x: Any, axis: int, span: Two) -> Two:
        """With `ceil_mode`, add enough for a last window that starts in the picture."""
        size, before, stride = x.shape[1 + axis], self.padding[axis], self.stride[axis]
        lacking = (span[axis] - size - 2 * before) % stride
        last = size + 2 * before + lacking - span[axis]
        return before, before + (lacking if self.ceil_mode and last < size + before else 0)


class MaxPool2d(_Pool):
    """The largest entry of each window, in each channel."""

    def __init__(
        self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1,
        *, ceil_mode: bool = False, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self._set(kernel_size, stride, padding, ceil_mode)
        self.dilation = pair("dilation", dilation)

    def __call__(self, x: Any) -> Any:
        x = shaped(self, x, "channels", "height", "width")
        x = x * 1.0 if x.dtype.kind in "biu" else x  # integers have no -inf
        span = _span(self.kernel_size, self.dilation)
        x = padded(x, (self._margin(x, 0, span), self._margin(x, 1, span)), constant_values=-np.inf)
        patches = windows(x, self.kernel_size, self.stride, self.dilation)
        return _first_largest(_first_largest(patches))


def _first_largest(x: Any) -> Any:
    """Return the largest entry along the last axis. Unlike `max`, a tie goes to the first alone."""
    best = x[..., 0]
    for k in range(1, x.shape[-1]):
        entry = x[..., k]
        best = np.where((entry > best) | np.isnan(entry), entry, best)
    return best


class AvgPool2d(_Pool):
    """The mean of each window, in each channel."""

    def __init__(
        self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0,
        ceil_mode: bool = False, count_include_pad: bool = True,
        *, seed: Seed = None, dtype: DTypeLike = "float64",
    ) -> None:  # fmt: skip
        self._set(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = bool(count_include_pad)

    def __call__(self, x: Any) -> Any:
        x, size = shaped(self, x, "channels", "height", "width"), self.kernel_size
        margins = self._margin(x, 0, size), self._margin(x, 1, size)
        patches = windows(padded(x, margins), size, self.stride)
        if self.count_include_pad and not self.ceil_mode:
            return patches.mean(axis=(3, 4))
        # Windows at the edge have fewer entries that count.
        down, across = self.padding if self.count_include_pad else (0, 0)
        counted = np.ones((1, x.shape[1] + 2 * down, x.shape[2] + 2 * across), np.float32)
        (top, bottom), (left, right) = margins
        counted = padded(counted, ((top - down, bottom - down), (left - across, right - across)))
        return patches.sum(axis=(3, 4)) / windows(counted, size, self.stride).sum(axis=(3, 4))
