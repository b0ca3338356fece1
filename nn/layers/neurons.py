"""Neurons, layers and networks of them, with their activations and first weights."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import engine
from engine import Leaves, Value, dot, values
from nn.layers.options import Seed, generator, limited, whole
from nn.layers.samples import flat
from nn.layers.sequential import Sequential
from nn.module import Module
from nn.parts import function_name

Function = Callable[[Any], Any]
Activation = str | Function | None

ACTIVATIONS: dict[str, Function | None] = {
    "relu": engine.relu,
    "tanh": engine.tanh,
    "sigmoid": engine.sigmoid,
    "softplus": engine.softplus,
    "none": None,
    "linear": None,
}


def _activation(choice: Activation) -> Function | None:
    name = choice.lower() if isinstance(choice, str) else None
    if choice is engine.softmax or name == "softmax":
        raise ValueError(
            "softmax takes a whole layer's outputs, so it cannot be a neuron's activation. "
            "cross_entropy applies it for you; for probabilities write softmax(model(x))."
        )
    if name in ACTIVATIONS:
        return ACTIVATIONS[name]
    if isinstance(choice, str) or not (choice is None or callable(choice)):
        raise ValueError(
            f"an activation is a function or one of {', '.join(ACTIVATIONS)}, not {choice!r}"
        )
    return choice


def _first_weights(
    nin: int, nout: int, activation: Function | None, init: str | None, seed: Seed
) -> NDArray[Any]:
    nout, nin = shape = limited(whole("nout", nout), whole("nin", nin))
    if init is None:
        init = "he" if activation in (engine.relu, engine.softplus) else "xavier"
    rng = generator(seed)
    match str(init).lower():
        case "he":
            return rng.normal(0.0, math.sqrt(2 / nin), shape)
        case "xavier":
            return rng.uniform(-1.0, 1.0, shape) * math.sqrt(6 / (nin + nout))
        case "uniform":
            return rng.uniform(-1.0, 1.0, shape) / math.sqrt(nin)
        case "micrograd":
            return rng.uniform(-1.0, 1.0, shape)
    raise ValueError(f"init must be he, xavier, uniform or micrograd, not {init!r}")


class Neuron(Module):
    """`activation(dot(w, x) + b)`. With `nonlin=False` it has no activation.

    `init` is "he" (the default for relu and softplus), "xavier" (for the rest), "uniform" or
    "micrograd" (from -1 to 1, unscaled). Without a `seed`, the weights follow `random.seed`.
    """

    activation: Function | None

    def __init__(
        self,
        nin: int,
        nonlin: bool = True,
        *,
        activation: Activation = "relu",
        init: str | None = None,
        seed: Seed = None,
        dtype: DTypeLike = "float64",
    ) -> None:
        function = _chosen(nonlin, activation)
        weights = values(_first_weights(nin, 1, function, init, seed)[0], "w", dtype)
        self._wire(weights, values(0.0, "b", dtype).item(), function)

    def _wire(self, weights: NDArray[Any], bias: Value, activation: Function | None) -> "Neuron":
        self.w = Leaves(weights)
        self.b = bias
        self.activation = activation
        return self

    @property
    def nonlin(self) -> bool:
        """Whether there is an activation. Switching it on gives relu."""
        return self.activation is not None

    @nonlin.setter
    def nonlin(self, on: bool) -> None:
        self.activation = (getattr(self, "activation", None) or engine.relu) if on else None

    def __call__(self, x: Any) -> Any:
        if not (isinstance(x, list) and len(x) and isinstance(x[-1], Value)):
            x = flat(x)
        if len(x) != len(self.w):
            raise ValueError(f"a neuron with {len(self.w)} weights was given {len(x)} inputs")
        total = dot(self.w, x) + self.b
        return total if self.activation is None else self.activation(total)

    def _arguments(self) -> str:
        return f"{len(self.w)}, {function_name(getattr(self, 'activation', None))}"


def _chosen(nonlin: bool, activation: Activation) -> Function | None:
    if isinstance(nonlin, str) or callable(nonlin):
        raise TypeError(f"nonlin is True or False. Write activation={nonlin!r} to choose one.")
    return _activation(activation) if nonlin else None


class Layer(Module):
    """`nout` neurons that read the same inputs. It returns a list, or one neuron's bare Value.

    The options are those of `Neuron`. `label` follows the w and b that name weights in pictures.
    """

    def __init__(
        self,
        nin: int,
        nout: int,
        nonlin: bool = True,
        *,
        activation: Activation = "relu",
        init: str | None = None,
        seed: Seed = None,
        dtype: DTypeLike = "float64",
        label: str = "",
    ) -> None:
        function = _chosen(nonlin, activation)
        weights = values(_first_weights(nin, nout, function, init, seed), f"w{label}", dtype)
        biases = values(np.zeros(nout), f"b{label}", dtype)
        self.neurons = [
            Neuron.__new__(Neuron)._wire(w, b, function)
            for w, b in zip(weights, biases, strict=True)
        ]

    def __call__(self, x: Any) -> Any:
        x = flat(x)
        outputs = [neuron(x) for neuron in self.neurons]
        return outputs[0] if len(outputs) == 1 else outputs

    def _arguments(self) -> str:
        neurons = getattr(self, "neurons", ())
        if not neurons or not all(isinstance(neuron, Neuron) for neuron in neurons):
            return ""
        names = dict.fromkeys(function_name(getattr(n, "activation", None)) for n in neurons)
        return f"{len(neurons[0].w)} -> {len(neurons)}, {'/'.join(names)}"


class MLP(Sequential):
    """Layers of the sizes in `nouts`. The last has the activation `output`, by default none.

    >>> model = MLP(2, [16, 1], activation="tanh", seed=0)
    >>> model
    MLP(Layer(2 -> 16, tanh), Layer(16 -> 1, none))
    >>> len(model.parameters())
    65
    """

    def __init__(
        self,
        nin: int,
        nouts: Iterable[int],
        activation: Activation = "relu",
        *,
        output: Activation = None,
        init: str | None = None,
        seed: Seed = None,
        dtype: DTypeLike = "float64",
    ) -> None:
        sizes = [nin, *nouts] if isinstance(nouts, Iterable) else []
        if len(sizes) < 2:
            raise ValueError(f"nouts lists each layer's size, such as [16, 1], not {nouts!r}")
        functions = [_activation(activation)] * (len(sizes) - 2) + [_activation(output)]
        rng = generator(seed)
        self.layers = [
            Layer(*pair, activation=f, init=init, seed=rng, dtype=dtype, label=str(k + 1))
            for k, (pair, f) in enumerate(zip(pairwise(sizes), functions, strict=True))
        ]
