"""A model's weights as named arrays, under the names that PyTorch would give them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine import Leaves, floats
from nn.layers import Layer, Neuron, Sequential
from nn.module import Module, all_leaves, attributes, contents, is_leaf

Route = tuple[Any, ...]  # attribute names, indices and keys
Named = Iterable[tuple[Any, Any]]

_MOST_AXES = 32


@dataclass(eq=False)
class Tensor:
    """Weights in the order of an array. A layer's may include numbers that a user has fixed."""

    shape: tuple[int, ...]
    entries: list[Any]

    @cached_property
    def _free(self) -> list[bool] | None:
        return None if all_leaves(self.entries) else list(map(is_leaf, self.entries))

    @cached_property
    def _leaves(self) -> Leaves:
        return Leaves(compress(self.entries, self._free) if self._free else self.entries)

    def read(self) -> NDArray[Any]:
        """Return the numbers."""
        return np.reshape(floats(self.entries) if self._free else self._leaves.data, self.shape)

    def write(self, numbers: NDArray[Any]) -> None:
        """Set the entries that are leaves."""
        self._leaves.data = numbers.ravel()[self._free] if self._free else numbers


def search(model: Module, inside: Callable[[Module], Named]) -> Iterator[tuple[Route, Any]]:
    """Yield the route to each Tensor, module and function, given what is `inside` a module."""
    pending: list[tuple[Route, Any]] = [((), model)]
    seen: dict[int, Any] = {}
    while pending:
        route, item = pending.pop()
        if id(item) in seen:
            continue
        named: Named = ()
        if isinstance(item, Module):
            yield route, item
            named = inside(item)
        elif found := item if callable(item) else _tensor(item):
            yield route, found
        elif isinstance(item, Mapping):
            named = item.items()
        else:
            named = enumerate(contents(item))
        if not callable(item) or isinstance(item, Module):
            seen[id(item)] = item
        pending += reversed([((*route, key), part) for key, part in named])


def _tensor(item: Any, axes: int = _MOST_AXES) -> Tensor | None:
    """See a leaf, or a rectangular nest of lists and arrays of leaves, as one Tensor."""
    if isinstance(item, Tensor):
        return item
    if is_leaf(item):
        return Tensor((), [item])
    if isinstance(item, (Module, Mapping)) or not axes or not (entries := contents(item)):
        return None
    shape = item.shape if isinstance(item, np.ndarray) else (len(entries),)
    if all_leaves(entries):
        return Tensor(shape, list(entries))
    rows: list[Tensor] = []
    for entry in entries:
        row = _tensor(entry, axes - 1)
        if row is None or (rows and row.shape != rows[0].shape):
            return None
        rows.append(row)
    return Tensor(shape + rows[0].shape, list(chain.from_iterable(row.entries for row in rows)))


def is_dense(module: Any) -> bool:
    """Say whether `module` is a Layer of plain neurons that have one number of inputs."""
    neurons = getattr(module, "neurons", ()) if isinstance(module, Layer) else ()
    return set(map(type, neurons)) == {Neuron} and len({len(n.w) for n in neurons}) == 1


def _as_in_pytorch(module: Module) -> Named:
    named = dict(attributes(module))
    if is_dense(module) and (neurons := named.pop("neurons", None)):
        weights = list(chain.from_iterable(neuron.w for neuron in neurons))
        yield "weight", Tensor((len(neurons), len(neurons[0].w)), weights)
        yield "bias", Tensor((len(neurons),), [neuron.b for neuron in neurons])
        rest = [{k: v for k, v in vars(n).items() if k not in ("w", "b")} for n in neurons]
        yield "neurons", rest
    elif isinstance(module, Sequential) and isinstance(named.get("layers"), (list, tuple)):
        slot = 0
        for layer in named.pop("layers"):
            yield slot, layer
            # In PyTorch an activation is a step of its own.
            slot += 2 if is_dense(layer) and layer.neurons[0].nonlin else 1
    yield from named.items()


def tensors(model: Module) -> dict[str, Tensor]:
    """Name every leaf in `model`: those in attributes, and any more that `parameters` lists."""
    found = list(search(model, _as_in_pytorch))
    named = [(".".join(map(str, route)), part) for route, part in found if isinstance(part, Tensor)]
    kinds = {type(part) for _, part in found if isinstance(part, Module)}
    if any(kind.parameters is not Module.parameters for kind in kinds):
        covered = set(chain.from_iterable(tensor.entries for _, tensor in named))
        if rest := [leaf for leaf in dict.fromkeys(model.parameters()) if leaf not in covered]:
            named.append(("parameters", Tensor((len(rest),), rest)))
    table: dict[str, Tensor] = {}
    for name, tensor in named:
        if table.setdefault(name, tensor) is not tensor:
            raise ValueError(f"two of the model's weights are both named {name!r}; rename one")
    return table
