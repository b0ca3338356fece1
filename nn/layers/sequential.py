"""Sequential: one step after another."""

from collections.abc import Iterator
from copy import copy
from reprlib import recursive_repr
from typing import Any, Self

from nn.module import Module
from nn.parts import function_name


def _step(layer: Any) -> Any:
    if not callable(layer) or (isinstance(layer, type) and issubclass(layer, Module)):
        raise TypeError(f"Sequential takes modules and functions, not {layer!r}")
    return layer


class Sequential(Module):
    """Modules and functions, each given what the one before it returned."""

    def __init__(self, *layers: Any) -> None:
        if len(layers) == 1 and isinstance(layers[0], (list, tuple)):
            layers = tuple(layers[0])
        self.layers = [_step(layer) for layer in layers]

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        """Return a step or, for a slice, a like model that shares just those steps."""
        if not isinstance(index, slice):
            return self.layers[index]
        part = copy(self)
        part.layers = self.layers[index]
        return part

    def __setitem__(self, index: int, layer: Any) -> None:
        self.layers[index] = _step(layer)

    def append(self, layer: Any) -> Self:
        """Add a last step."""
        self.layers.append(_step(layer))
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    @recursive_repr()
    def _arguments(self) -> str:
        return ", ".join(map(function_name, getattr(self, "layers", ())))
