"""Sequential: one step after another."""

from collections.abc import Iterator
from reprlib import recursive_repr
from typing import Any

from nn.module import Module
from nn.parts import function_name


class Sequential(Module):
    """Modules and functions, each given what the one before it returned."""

    def __init__(self, *layers: Any) -> None:
        if len(layers) == 1 and isinstance(layers[0], (list, tuple)):
            layers = tuple(layers[0])
        for layer in layers:
            if not callable(layer) or (isinstance(layer, type) and issubclass(layer, Module)):
                raise TypeError(f"Sequential takes modules and functions, not {layer!r}")
        self.layers = list(layers)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    @recursive_repr()
    def _arguments(self) -> str:
        return ", ".join(map(function_name, getattr(self, "layers", ())))
