"""PyTorch, eager, with its fused optimizers."""

from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from benchmarks.contenders import Trial, batches, flat


def _new_mlp(layers: Any, device: str = "cpu") -> Any:
    modules: list[Any] = []
    for W, _ in layers:
        dtype = getattr(torch, W.dtype.name)
        linear = torch.nn.Linear(W.shape[1], len(W), device=device, dtype=dtype)
        modules += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*modules[:-1])


def _mlp(layers: Any) -> Any:
    model = _new_mlp(layers)
    for linear, (W, b) in zip(model[::2], layers, strict=True):
        linear.load_state_dict({"weight": torch.from_numpy(W), "bias": torch.from_numpy(b)})
    return model


def _weights(model: Any) -> Any:
    return flat([(layer.weight.detach(), layer.bias.detach()) for layer in model[::2]])


def fit(layers: Any, X: Any, y: Any, batch: int, lr: float, adam: bool, shuffle: bool) -> Trial:
    torch.set_flush_denormal(True)
    model, X, y = _mlp(layers), torch.from_numpy(X), torch.from_numpy(y)
    optimizer = (torch.optim.Adam if adam else torch.optim.SGD)(model.parameters(), lr, fused=True)

    def epoch() -> float:
        total = 0.0
        for xb, yb in batches(X, y, batch, shuffle):
            loss: Any = torch.nn.functional.cross_entropy(model(xb), yb)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item()
        return total * batch / len(X)

    return Trial(epoch)


loop = fit


def predict(layers: Any, X: Any) -> Trial:
    torch.set_grad_enabled(False)
    return Trial(partial(_mlp(layers), torch.from_numpy(X)), torch.Tensor.numpy)


def build(layers: Any) -> Trial:
    return Trial(partial(_new_mlp, layers), lambda model: len(_weights(model)))


def _load(layers: Any) -> Any:
    model = _new_mlp(layers, device="meta")
    model.load_state_dict(load_file("model.safetensors"), assign=True)
    return model


def save(layers: Any) -> Trial:
    model = _mlp(layers)
    return Trial(
        lambda: save_file(model.state_dict(), "model.safetensors"),
        lambda _: _weights(_load(layers)),
    )


def load(layers: Any) -> Trial:
    save(layers).run()
    return Trial(partial(_load, layers), _weights)
