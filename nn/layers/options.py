"""What layers share when they are built: checked options, seeds and first weights."""

import inspect
import math
import random
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from engine import is_tracing, values
from nn.module import Module

Seed = int | np.random.Generator | None
Pair = int | tuple[int, int]

MOST_WEIGHTS = 20_000_000  # in one layer. Each is a Python object, so this many take 3 GB.


def generator(seed: Seed) -> np.random.Generator:
    """Return the generator for `seed`. Without one, it follows `random.seed`."""
    if seed is None and is_tracing():
        raise TypeError(
            "a layer that is made during a call is a new one each time, which training and eval() "
            "never reach. Make it in __init__, and keep it in an attribute."
        )
    return np.random.default_rng(random.getrandbits(128) if seed is None else seed)


class _Unseeded(np.random.Generator):
    """Its deep copies draw their own numbers, so a stack of copies of one block drops out apart."""

    def __deepcopy__(self, memo: Any) -> np.random.Generator:
        return self.spawn(1)[0]


def noise(seed: Seed) -> np.random.Generator:
    """Return the generator for a layer to keep."""
    return _Unseeded(generator(seed).bit_generator) if seed is None else generator(seed)


def whole(name: str, size: Any, least: int = 1) -> int:
    """Check a size."""
    if not isinstance(size, Integral) or int(size) < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {size!r}")
    return int(size)


def pair(name: str, size: Any, least: int = 1) -> tuple[int, int]:
    """Check a size that is one number for both axes of a picture, or one for each."""
    sizes = size if isinstance(size, (tuple, list)) and len(size) == 2 else (size, size)
    return whole(name, sizes[0], least), whole(name, sizes[1], least)


def share(name: str, x: Any) -> float:
    """Check a number from 0 to 1."""
    if not isinstance(x, Real) or not 0 <= float(x) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {x!r}")
    return float(x)


def limited(*shape: int) -> tuple[int, ...]:
    """Check the shape of some weights before they are made."""
    if (count := math.prod(shape)) > MOST_WEIGHTS:
        raise ValueError(f"a layer holds at most {MOST_WEIGHTS:,} weights, not {count:,}")
    return shape


def uniform(
    rng: np.random.Generator, bound: float, shape: tuple[int, ...], label: str, dtype: DTypeLike
) -> NDArray[Any]:
    """Return new weights from -bound to bound."""
    return values(rng.uniform(-bound, bound, limited(*shape)), label, dtype)


class Standard(Module):
    """A layer as PyTorch has it. It keeps each option in an attribute of the same name."""

    only_for_training: ClassVar[tuple[str, ...]] = ()  # options that change no prediction

    def options(self) -> dict[str, Any]:
        """Return the arguments that would build a layer like this one."""
        found = {name: getattr(self, name) for name in self._defaults()}
        if "bias" in found and not isinstance(found["bias"], bool):
            found["bias"] = found["bias"] is not None
        return found

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        built_in = next(base for base in cls.__mro__ if base.__module__.startswith("nn."))
        arguments = inspect.signature(built_in).parameters.values()
        return {x.name: x.default for x in arguments if x.name not in ("seed", "dtype")}

    def _arguments(self) -> str:
        defaults, shown = self._defaults(), []
        for name, option in self.options().items():
            if defaults[name] is inspect.Parameter.empty:
                shown.append(repr(option))
            elif option not in (defaults[name], (defaults[name],) * 2):
                shown.append(f"{name}={option!r}")
        return ", ".join(shown)
