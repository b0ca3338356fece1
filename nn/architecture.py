"""A model of built-in modules as plain data, from which it can be built again."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import engine
from nn import layers
from nn.layers import MLP, Embedding, Layer, Neuron, Sequential
from nn.layers.options import Standard
from nn.parts import attributes
from nn.tensors import is_dense, tensors

Plan = dict[str, Any]

# Saved files use these names, so none may ever be dropped.
_IN_ENGINE = (
    "relu tanh sigmoid softplus softmax exp expm1 log log1p sqrt erf "
    "sin cos tan arcsin arccos arctan sinh cosh"
)
_FUNCTIONS: dict[str, Callable[[Any], Any] | None] = {
    **{name: getattr(engine, name) for name in _IN_ENGINE.split()},
    "ravel": np.ravel,
    "none": None,
}
_CHAINS = {"MLP": MLP, "Sequential": Sequential}
_STANDARD = {n: kind for n in layers.__all__ if issubclass(kind := getattr(layers, n), Standard)}


def describe(model: Any) -> Plan | None:
    """Return the plan of `model`, or None if any part of it is the user's own code."""
    kind = type(model)
    if kind in _CHAINS.values():
        steps = [describe(layer) for layer in model.layers]
        return {"module": kind.__name__, "layers": steps} if all(steps) else None
    if kind in _STANDARD.values():
        return _standard_plan(model)
    if kind is Embedding and np.ndim(model.weight) == 2:
        count, width = np.shape(model.weight)
        return {"module": "Embedding", "count": count, "width": width}
    if kind is Neuron or (kind is Layer and is_dense(model)):
        neurons = [model] if kind is Neuron else model.neurons
        activations = {id(neuron.activation): neuron.activation for neuron in neurons}
        name, *others = set(map(_name, activations.values()))
        sizes = {"nin": len(neurons[0].w), "nout": len(neurons)}
        plan = {"module": kind.__name__, **sizes, "activation": name}
        return plan if name and not others else None
    return {"function": name} if (name := _name(model)) else None


def _standard_plan(layer: Standard) -> Plan | None:
    """Describe a layer by its options, unless a user has given it parts of their own."""
    held = attributes(layer)
    if any(callable(x) and type(x) is not layers.Linear for x in held.values()):
        return None
    weights = [tensor.read() for tensor in tensors(layer).values()]
    statistics = [held["running_mean"]] if "running_mean" in held else []
    options = {**layer.options(), "dtype": np.result_type(np.float32, *weights, *statistics).name}
    count = sum(array.size for array in weights)
    return {"module": type(layer).__name__, "options": options, "weights": count}


def _name(function: Any) -> str | None:
    return next((name for name, known in _FUNCTIONS.items() if known is function), None)


def size(plan: Plan) -> int:
    """Count the weights that `build` would make."""
    match plan:
        case {"module": "MLP" | "Sequential", "layers": list(steps)}:
            return sum(map(size, steps))
        case {"module": "Embedding", "count": int(count), "width": int(width)}:
            return abs(count * width)
        case {"module": "Layer" | "Neuron", "nin": int(nin), "nout": int(nout)}:
            return abs((nin + 1) * nout)
        case {"module": str(name), "options": dict(), "weights": int(count)} if name in _STANDARD:
            return abs(count)
        case {"function": str(), **rest} if not rest:
            return 0
    raise ValueError(f"unknown part {plan!r:.80}")


def functions(plan: Plan) -> list[str]:
    """Name the activations, functions and pools in `plan`, in order."""
    if plan.get("module") in ("MLP", "Sequential"):
        return [name for layer in plan["layers"] for name in functions(layer)]
    has_no_weights = plan.get("weights") == 0 and plan.get("module") != "Dropout"
    default = plan.get("module") if has_no_weights else "none"
    name = str(plan.get("function", plan.get("activation", default)))
    return [] if name in ("none", "ravel") else [name]


def build(plan: Plan, dtype: DTypeLike, label: str = "") -> Any:
    """Make a model that follows `plan`. Its own seed leaves the user's `random` undisturbed."""
    if "function" in plan:
        return _FUNCTIONS[plan["function"]]
    if plan["module"] in _CHAINS:
        model: Sequential = Sequential.__new__(_CHAINS[plan["module"]])
        steps = [build(layer, dtype, str(k + 1)) for k, layer in enumerate(plan["layers"])]
        Sequential.__init__(model, steps)
        return model
    if plan["module"] in _STANDARD:
        return _STANDARD[plan["module"]](**plan["options"], seed=0)
    if plan["module"] == "Embedding":
        return Embedding(plan["count"], plan["width"], seed=0, dtype=dtype)
    function = _FUNCTIONS[plan["activation"]]
    if plan["module"] == "Neuron":
        return Neuron(plan["nin"], activation=function, seed=0, dtype=dtype)
    return Layer(plan["nin"], plan["nout"], activation=function, seed=0, dtype=dtype, label=label)
