"""The methods of random generators, each as a formula in standard random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.arrays.basis import array, demand, numbers
from engine.arrays.basis import cast as converted
from engine.arrays.table import whole_numbers
from engine.compiler.capture.hooks.access import holds_stand_ins, item
from engine.compiler.capture.stand_ins.scalars import cast
from engine.compiler.capture.tape.kinds import PYTHON
from engine.compiler.capture.tape.tape import current
from engine.compiler.ir.form import F64

_MOST_TRIALS = 100  # of a binomial draw, to be made one by one
Base = Callable[[str, Any], Any]  # from "uniform" or "normal", and a size, to standard numbers


def _size(size: Any, *parameters: Any) -> tuple[int, ...]:
    shape = () if size is None else whole_numbers(size)
    common = np.broadcast_shapes(shape, *map(np.shape, parameters))
    if size is not None and common != shape:
        raise ValueError(f"parameters of shape {common} do not fit the size {shape}")
    return common


def _wide(dtype: type, *parameters: Any) -> list[Any]:
    """Convert parameters as a generator does, so that their difference cannot wrap round."""
    return [x if x.__class__ in (int, dtype) else converted(x, dtype)[()] for x in parameters]


def _whole_numbers(base: Base, low: Any, high: Any, size: Any, endpoint: int = 0) -> Any:
    low, high = _wide(int, 0, low) if high is None else _wide(int, low, high)
    high = high + endpoint
    share = base("integers", _size(size, low, high))
    demand(np.all(low < high), "low >= high")
    demand(np.all(high * 1.0 - low <= 2**53), "compiled code draws from at most 2**53 integers")
    offset = share * (high - low)
    return low + (offset.astype(np.int64) if np.ndim(offset) else cast(offset, PYTHON[int]))


def _weighted(base: Base, weights: Any, count: Any, size: Any) -> Any:
    demand(weights.ndim == 1 and weights.size == count, "there must be a weight for each choice")
    ends = np.cumsum(weights)
    spots = base("integers", _size(size)) * ends[-1]
    demand((ends[-1] > 0) & (ends[-1] < np.inf), "the total weight must be finite and above 0")
    return np.sum(np.expand_dims(spots, -1) >= ends[:-1], axis=-1)


def _permutation(base: Base, x: Any) -> Any:
    order = np.argsort(base("integers", (int(x) if np.ndim(x) == 0 else len(x),)))
    return order if np.ndim(x) == 0 else array(x)[order]


def _choice(base: Base, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    count = a if np.ndim(a) == 0 else len(a)
    if not replace:
        if not (p is None and type(size) is int and 0 <= size <= count):
            raise NotImplementedError
        return _permutation(base, a)[:size]
    if p is None:
        picks = _whole_numbers(base, 0, count, size)
    else:
        picks = _weighted(base, p := numbers(p), count, size)
        demand(np.all(p >= 0), "probabilities are not non-negative")
        demand(abs(np.sum(p) - 1) < 1e-3, "probabilities do not sum to 1")
    if size is None and np.ndim(a) == 1 and not holds_stand_ins(a):  # they may be strings
        return item(np.asarray(a), picks)
    return picks if np.ndim(a) == 0 else array(a)[picks]


def _choices(base: Base, population: Any, weights: Any = None, *, k: int = 1) -> Any:
    if weights is None:
        picks = _whole_numbers(base, 0, len(population), k)
    else:
        picks = _weighted(base, numbers(weights), len(population), k)
    return current().call(_picked, population, picks)


def _picked(population: Any, picks: Any) -> Any:
    return [population[i] for i in picks]


def _standard(family: str) -> Callable[..., Any]:
    def draw(base: Base, size: Any = None, dtype: Any = F64) -> Any:
        if np.dtype(dtype) == F64:
            return base(family, _size(size))
        x = base("integers" if family == "uniform" else "rounded", _size(size))
        return array(x).astype(dtype)[()]

    return draw


def _spread(scale: Any) -> Any:
    """Return a scale, which NumPy takes only from 0 up."""
    demand(np.logical_not(np.any(np.less(scale, 0))), "scale < 0")
    return scale


def _normal(base: Base, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return loc + _spread(scale) * base("normal", _size(size, loc, scale))


def _uniform(base: Base, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = _wide(float, low, high)
    return low + (high - low) * base("uniform", _size(size, low, high))


def _integers(base: Base, low: Any, high: Any = None, size: Any = None, endpoint: int = 0) -> Any:
    return _whole_numbers(base, low, high, size, endpoint)


def _randrange(base: Base, start: Any, stop: Any = None, step: int = 1) -> Any:
    start, stop = _wide(int, 0, start) if stop is None else _wide(int, start, stop)
    return start + step * _whole_numbers(base, 0, -((start - stop) // step), None)


def _exponential(base: Base, scale: Any = 1.0, size: Any = None) -> Any:
    return _spread(scale) * base("exponential", _size(size, scale))


def _bernoulli(base: Base, n: Any, p: Any, size: Any = None) -> Any:
    if type(n) is not int or not 0 <= n <= _MOST_TRIALS:
        raise NotImplementedError
    demand(np.all(np.greater_equal(p, 0) & np.less_equal(p, 1)), "p must be from 0 to 1")
    return np.sum(base("integers", (n, *_size(size, p))) < p, axis=0)


# The families "integers" and "rounded" are uniform and normal numbers that only a key can give.
PYTHON_RULES: dict[str, Callable[..., Any]] = {
    "random": lambda base: base("uniform", ()),
    "uniform": lambda base, a, b: _uniform(base, a, b),
    "gauss": lambda base, mu=0.0, sigma=1.0: mu + sigma * base("normal", _size(None, mu, sigma)),
    "normalvariate": lambda base, mu=0.0, sigma=1.0: mu + sigma * base("rounded", ()),
    "lognormvariate": lambda base, mu, sigma: np.exp(mu + sigma * base("rounded", ())),
    "expovariate": lambda base, lambd=1.0: -np.log1p(-base("uniform", ())) / lambd,
    "randint": lambda base, a, b: _whole_numbers(base, a, b + 1, None),
    "randrange": _randrange,
    "choice": lambda base, items: _choices(base, items)[0],
    "choices": _choices,
}
NUMPY_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("random", "random_sample"), _standard("uniform")),
    "standard_normal": _standard("normal"),
    "rand": lambda base, *size: base("uniform", _size(size)),
    "randn": lambda base, *size: base("normal", _size(size)),
    "normal": _normal,
    "uniform": _uniform,
    "exponential": _exponential,
    "lognormal": lambda base, mean=0.0, sigma=1.0, size=None: np.exp(
        _normal(base, mean, sigma, size)
    ),
    "binomial": _bernoulli,
    "randint": lambda base, low, high=None, size=None: _whole_numbers(base, low, high, size),
    "integers": _integers,
    "choice": _choice,
    "permutation": _permutation,
}
