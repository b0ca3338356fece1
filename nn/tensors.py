"""A model's weights as named arrays, under the names that PyTorch would give them."""

from itertools import chain
from typing import Any

from nn.layers import Layer, Neuron, Sequential
from nn.module import Module
from nn.parts import Named, Part, Tensor, attributes, search


def is_dense(module: Any) -> bool:
    """Say whether `module` is a Layer of plain neurons that have one number of inputs."""
    neurons = getattr(module, "neurons", ()) if isinstance(module, Layer) else ()
    return set(map(type, neurons)) == {Neuron} and len({len(n.w) for n in neurons}) == 1


def _as_in_pytorch(module: Part) -> Named:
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
    memo = model._memo
    leaves = memo.watched_leaves() if type(model).parameters is Module.parameters else None
    if leaves is not None and memo.tensors is not None:
        return memo.tensors  # type: ignore[no-any-return]
    table = _named(model)
    # The watch is over the leaves alone, so a table that holds anything else could go stale.
    if leaves is not None and len(leaves) == sum(len(x.entries) for x in table.values()):
        memo.tensors = table
    return table


def _named(model: Module) -> dict[str, Tensor]:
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
