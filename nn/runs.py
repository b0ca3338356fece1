"""What a file holds of a training run: the model's mode, and an optimizer's state and settings."""

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from nn import state
from nn.module import Module
from nn.optimizers import Optimizer
from nn.parts import search
from nn.state import Arrays
from nn.tensors import dotted, in_order, tensors


def capture(model: Module, optimizer: Optimizer | None, arrays: Arrays) -> dict[str, Any]:
    """Return the run in a form that JSON takes. Its arrays are added to `arrays`."""
    is_mixed = len({module._training for module in model._memo.modules(model)}) > 1
    named = _modules(model) if is_mixed else {}
    run: dict[str, Any] = {
        "training": model._training,
        "unlike": [name for name, module in named.items() if module._training != model._training],
    }
    if optimizer is not None:
        run["identity"] = _identity(model, optimizer)
        run["steps"], run["optimizer.state"] = optimizer.compiled.steps, optimizer.compiled.state
        run["settings"] = state.capture(_settings(optimizer), arrays)
    return {name: state.encoded(item, name, arrays) for name, item in run.items()}


def decoded(run: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """Undo `capture`, and take its arrays out of `arrays`."""
    run = state.decoded(run, arrays)
    return {**run, "settings": state.decoded(run.get("settings", {}), arrays)}


def resuming(model: Module, optimizer: Optimizer | None, run: dict[str, Any]) -> Callable[[], None]:
    """Return the function that takes up the saved run, or say why it cannot be."""
    if optimizer is not None:
        own = _identity(model, optimizer)
        if "identity" not in run:
            raise ValueError(
                "it holds no optimizer. Write it with save(model, path, optimizer=...)"
            )
        (kind, places), (own_kind, own_places) = run["identity"], own
        if kind != own_kind:
            raise ValueError(f"its optimizer is {kind}, but this one is {own_kind}")
        if places != own_places:
            raise ValueError(
                "its optimizer trains other weights than this one, or in another order"
            )
        settings = _settings(optimizer)
        restore = state.restoring(settings, run["settings"])

    def resume() -> None:
        if "training" in run:
            for name, module in _modules(model).items():
                module.training = run["training"] != (name in run["unlike"])
        if optimizer is not None:
            restore()
            vars(optimizer).update(vars(settings.optimizer))
            optimizer.compiled.steps = run["steps"]
            optimizer.compiled.state = run["optimizer.state"]

    return resume


def _modules(model: Module) -> dict[str, Module]:
    found = search(model, leaves=False)
    return {dotted(route): item for route, item in found if isinstance(item, Module)}


def _settings(optimizer: Optimizer) -> SimpleNamespace:
    kept = {name: x for name, x in vars(optimizer).items() if name not in ("params", "compiled")}
    return SimpleNamespace(optimizer=SimpleNamespace(**kept))


def _identity(model: Module, optimizer: Optimizer) -> tuple[str, int]:
    """Return the optimizer's kind, and a checksum of which of the model's weights it trains."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be like nn.SGD(model.parameters()), not {optimizer!r}")
    known = {id(leaf): k for k, leaf in enumerate(in_order(tensors(model)))}
    places = np.array([known.get(id(leaf), -1) for leaf in optimizer.params], "<i8")
    if (places < 0).any():
        raise ValueError(
            "the optimizer trains Values that are not in the model. Build it from this model's "
            "parameters, and keep any further weights in the model's attributes"
        )
    kept = ", ".join(optimizer.state) or "no state"
    return f"{type(optimizer).__name__} ({kept})", zlib.crc32(places.tobytes())
