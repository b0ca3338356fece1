"""Data and starting weights for the course's networks."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _letters(data: Path) -> Any:
    """Return the names as one run of tokens, with 0 between them."""
    text = ".".join(["", *(data / "names.txt").read_text().lower().split(), ""])
    return np.array([0 if letter == "." else ord(letter) - 96 for letter in text])


def _data(data: Path, network: str, rows: int, context: int) -> tuple[Any, Any]:
    import nn

    if network == "pinn":
        points = np.random.default_rng(0).uniform(-1, 1, (rows, 2)).astype(np.float32)
        return points, np.sin(np.pi * points[:, 0])
    if network in ("lenet", "convnet", "vae"):
        (X, y), _ = nn.load_mnist(data / "mnist")
        assert y is not None
        return (
            (X[:rows], X[:rows])
            if network == "vae"
            else (X[:rows].reshape(-1, 1, 28, 28), y[:rows])
        )
    letters = _letters(data)
    if network == "bigram":
        return letters[:-1], letters[1:]
    if network == "makemore":
        windows = sliding_window_view(letters, 4)[:rows]
        return windows[:, :3].copy(), windows[:, 3].copy()
    windows = sliding_window_view(letters, context + 1)[:: context // 4][:rows]
    return windows[:, :-1].copy(), windows[:, 1:].copy()


def make(data: Path, network: str, batch: int, steps: int, **sizes: int) -> dict[str, Any]:
    """Return a problem. A batch of 0 is all the rows, `steps` times."""
    from safetensors.numpy import load_file

    import nn
    from benchmarks.course.ours import NETWORKS

    X, y = _data(data, network, batch * steps, sizes.get("context", 0))
    nn.save(NETWORKS[network](**sizes), "start.safetensors")
    return dict(
        network=network, sizes=sizes, weights=load_file("start.safetensors"), X=X, y=y,
        batch=batch or len(X), epochs=1 if batch else steps, lr=1e-3 if batch else 0.1,
    )  # fmt: skip
