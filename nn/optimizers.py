"""Optimizers: each is one scalar rule, which both `step()` and `fit` compile."""

import inspect
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

import engine
from engine import Leaves
from nn.module import Module, find_leaves
from nn.parts import Tensor, contents, is_computed, search


def _checked(name: str, x: Any, below: float = math.inf) -> float:
    if not isinstance(x, (float, Real)) or not 0 <= float(x) < below:
        limit = f" and below {below:g}" if below < math.inf else ""
        raise ValueError(f"{name} must be a finite number from 0 up{limit}, not {x!r}")
    return float(x)


def _leaves(params: Any) -> Leaves:
    if isinstance(params, Module):
        params = params.parameters()
    if isinstance(params, Leaves):
        return Leaves(params)
    given = params
    if isinstance(params, Iterable) and not isinstance(params, (str, bytes, Mapping, np.ndarray)):
        given = list(params)
    for _, item in search(given, lambda x: () if isinstance(x, Module) else contents(x)):
        if is_computed(item):
            raise TypeError(
                f"a parameter must be a leaf made by Value or values, not the result of {item.op}. "
                "Write values(a * 0.1), not values(a) * 0.1."
            )
        if not isinstance(item, (Tensor, Module, list, tuple)) and not _is_object_array(item):
            raise TypeError(
                "an optimizer takes Values, modules, or lists and arrays of them, such as "
                f"model.parameters(), not a {type(item).__name__}. For groups with settings of "
                "their own, make an optimizer for each."
            )
    return find_leaves([given])[0]


def _is_object_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == object


class Optimizer:
    """The base of optimizers. Name the numbers kept for each weight in `state`; write `update`.

    >>> class Sign(Optimizer):
    ...     def update(self, weight, gradient, lr, step):
    ...         return weight - lr * engine.where(gradient > 0, 1, -1)
    >>> w = engine.Value(1.0)
    >>> (w * w).backward()
    >>> Sign([w], lr=0.25).step()
    >>> w.data
    0.75
    """

    state: tuple[str, ...] = ()

    def __init__(self, params: Any, lr: float) -> None:
        self.params = _leaves(params)
        if not self.params:
            raise ValueError("an optimizer needs at least one parameter")
        if isinstance(self.state, str):
            raise TypeError(f"state is a tuple of names: write state = ({self.state!r},)")
        if type(self).update is Optimizer.update and type(self).step is Optimizer.step:
            raise TypeError(f"{type(self).__name__} must define update")
        arguments = ("weight", "gradient", "lr", "step", *map(str, self.state))
        try:
            inspect.signature(self.update).bind(*arguments)
        except TypeError:
            raise TypeError(
                f"{type(self).__name__} must define update(self, {', '.join(arguments)}), "
                "with one argument after `step` for each name in `state`"
            ) from None
        self.lr = lr
        self.shuffler: np.random.Generator | None = None  # of the last fit, for the next to go on
        self.compiled = engine.Update(self.update, self.params, len(self.state))

    @property
    def lr(self) -> float:
        """The learning rate. Assigning to it never compiles anything again."""
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self._lr = _checked("lr", lr)

    def update(self, weight: Any, gradient: Any, lr: Any, step: Any, *state: Any) -> Any:
        """Return the new weight, followed by the new state. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def step(self) -> None:
        """Move each parameter by its gradient."""
        self.compiled.apply(self._lr)

    def zero_grad(self) -> None:
        """Set each parameter's gradient to zero."""
        self.params.zero_grad()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.params):,} parameters, lr={self.lr:g})"


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay."""

    def __init__(
        self, params: Any, lr: float = 0.01, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        self.momentum = _checked("momentum", momentum)
        self.weight_decay = _checked("weight_decay", weight_decay)
        self.state = ("velocity",) if momentum else ()
        super().__init__(params, lr)

    def update(self, weight: Any, gradient: Any, lr: Any, step: Any, *state: Any) -> Any:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        if not state:
            if self.momentum:
                raise ValueError("this SGD was made without momentum: make a new one to add it")
            return weight - lr * gradient
        velocity = self.momentum * state[0] + gradient
        return weight - lr * velocity, velocity


class Adam(Optimizer):
    """Scales each weight's step by the running size of its gradient."""

    state = ("mean", "square")

    def __init__(
        self,
        params: Any,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.betas = tuple(_checked("each of betas", beta, below=1) for beta in betas)
        if len(self.betas) != 2:
            raise ValueError(f"betas must be two numbers, not {len(self.betas)}")
        self.eps = _checked("eps", eps)
        self.weight_decay = _checked("weight_decay", weight_decay)
        super().__init__(params, lr)

    def update(self, weight: Any, gradient: Any, lr: Any, step: Any, *state: Any) -> Any:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        return self._moved(weight, gradient, lr, step, *state)

    def _moved(self, weight: Any, gradient: Any, lr: Any, step: Any, mean: Any, square: Any) -> Any:
        first, second = self.betas
        mean = first * mean + (1 - first) * gradient
        square = second * square + (1 - second) * gradient * gradient
        # Both averages start at 0, and these factors make up for it.
        rate, scale = lr / (1 - first**step), (1 - second**step) ** -0.5
        return weight - rate * mean / (engine.sqrt(square) * scale + self.eps), mean, square


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the weight itself and so is not rescaled."""

    def __init__(
        self,
        params: Any,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def update(self, weight: Any, gradient: Any, lr: Any, step: Any, *state: Any) -> Any:
        return self._moved(weight * (1 - lr * self.weight_decay), gradient, lr, step, *state)
