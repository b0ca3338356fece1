"""A model's weights as named arrays, under the names that PyTorch would give them."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from engine import Leaves
from nn.layers import Layer, Neuron, Sequential
from nn.module import Module
from nn.parts import (
    Named,
    Route,
    Tensor,
    all_leaves,
    attributes,
    contents,
    has_attributes,
    is_leaf,
    search,
)


def is_dense(module: Any) -> bool:
    """Say whether `module` is a Layer of plain neurons that have one number of inputs."""
    neurons = getattr(module, "neurons", ()) if isinstance(module, Layer) else ()
    return set(map(type, neurons)) == {Neuron} and len({len(n.w) for n in neurons}) == 1


def as_in_pytorch(module: Any) -> Named:
    """Return what `module` holds, with a Layer's neurons as a matrix and its steps by number."""
    if not isinstance(module, (Layer, Sequential)):
        yield from contents(module)
        return
    named = attributes(module)
    if is_dense(module) and (neurons := named["neurons"]):
        rows, biases = [neuron.w for neuron in neurons], [neuron.b for neuron in neurons]
        yield "weight", Tensor((len(rows), len(rows[0])), Leaves.joined(rows), rows)
        yield "bias", Tensor((len(biases),), biases, list(filter(is_leaf, biases)))
    elif isinstance(module, Sequential) and isinstance(named.get("layers"), (list, tuple)):
        slot = 0
        for layer in named.pop("layers"):
            yield slot, layer
            # In PyTorch an activation is a step of its own.
            slot += 2 if is_dense(layer) and layer.neurons[0].nonlin else 1
    yield from named.items()


def dotted(route: Route) -> str:
    """Return the name that a file gives to what is at `route`."""
    return ".".join(map(str, route))


def tensors(model: Module) -> dict[str, Tensor]:
    """Name every leaf in `model`: those in attributes, and any more that `parameters` lists."""
    memo = model._memo
    leaves = memo.watched_leaves() if type(model).parameters is Module.parameters else None
    if leaves is not None and "tensors" in memo.found:
        return memo.found["tensors"]  # type: ignore[no-any-return]
    table = _named(model, as_in_pytorch)
    # The watch is over the leaves alone, so a table that holds anything else could go stale.
    if leaves is not None and len(leaves) == sum(len(x.entries) for x in table.values()):
        memo.found["tensors"] = table
    return table


def tensors_of_version_1(model: Module) -> dict[str, Tensor]:
    """Name the leaves as format version 1 does, which does not look into dataclasses."""

    def inside(item: Any) -> Named:
        return () if has_attributes(item) and not isinstance(item, Module) else as_in_pytorch(item)

    return _named(model, inside)


def _named(model: Module, inside: Callable[[Any], Named]) -> dict[str, Tensor]:
    found = list(search(model, inside))
    named = [(dotted(route), part) for route, part in found if isinstance(part, Tensor)]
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


def first_name(model: Module, name: str, table: dict[str, Tensor]) -> str:
    """Return the name in `table` of weights that the model also holds under `name`, if it does."""
    item: Any = model
    for key in name.split("."):
        item = {str(k): x for k, x in as_in_pytorch(item)}.get(key)
    holding = (k for k, tensor in table.items() if tensor.holders and tensor.holders[0] is item)
    return next(holding, name)


def in_order(table: dict[str, Tensor]) -> list[Any]:
    """List all the weights, in an order that depends on their names alone."""
    return list(chain.from_iterable(table[name].entries for name in sorted(table)))


def ties(model: Module) -> list[list[int]]:
    """Pair the place of each tied weight with that of its first use, and a fixed one's with -1."""
    table = tensors(model)
    if table is model._memo.found.get("tensors"):  # which holds each leaf once, and nothing else
        return []
    entries = in_order(table)
    if all_leaves(entries) and len(set(entries)) == len(entries):
        return []
    first: dict[Any, int] = {}
    pairs = [[k, first.setdefault(x, k) if is_leaf(x) else -1] for k, x in enumerate(entries)]
    return [pair for pair in pairs if pair[0] != pair[1]]


def tie(model: Module, pairs: list[list[int]]) -> None:
    """Give a model of built-in modules, just built and loaded, the `ties` of the saved one."""
    table = tensors(model)
    entries = in_order(table)
    new = {entries[k]: entries[first] if first >= 0 else entries[k].data for k, first in pairs}
    for module in [x for _, x in search(model) if isinstance(x, Module)]:
        for name, held in attributes(module).items():
            if is_leaf(held):
                setattr(module, name, new.get(held, held))
            elif isinstance(held, (list, np.ndarray)):
                for k, entry in list(contents(held)):
                    if is_leaf(entry) and entry in new:
                        (held if isinstance(held, list) else held.flat)[k] = new[entry]
