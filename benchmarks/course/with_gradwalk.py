"""gradwalk: `fit`, or the user's own loop over a compiled loss."""

from functools import partial
from typing import Any

from safetensors.numpy import save_file

import engine
import nn
from benchmarks.contenders import Trial, batches
from benchmarks.course.by_hand import respell, whole_batch
from benchmarks.course.ours import LOSSES, NETWORKS


def course(
    network: str, sizes: Any, weights: Any, X: Any, y: Any, batch: int, epochs: int, lr: float,
    spelling: str = "",
) -> Trial:  # fmt: skip
    save_file(weights, "start.safetensors")
    model = nn.load("start.safetensors", into=NETWORKS[network](**sizes))
    if spelling not in ("", "batches"):
        respell(model, spelling)
    optimizer = nn.Adam(model.parameters(), lr)
    if spelling != "batches":
        options: Any = {"shuffle": False, "progress": False}
        run = partial(nn.fit, model, X, y, LOSSES[network], optimizer, epochs, batch, **options)
        return Trial(run, lambda history: history.loss[-1])
    fast = engine.jit(partial(whole_batch, model))

    def epoch() -> float:
        total = 0.0
        for xb, yb in batches(X, y, batch, shuffle=False):
            loss = fast(xb, yb)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.data
        return total * batch / len(X)

    return Trial(epoch)
