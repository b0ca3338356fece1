"""The methods of an array, in terms of NumPy's functions, for Arrays and for traced arrays."""

from typing import Any

import numpy as np

from engine.op import Arrays


def _method(function: Any) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return Arrays.function(function, (self, *args), kwargs)

    method.__doc__ = f"Return `np.{function.__name__}` of this array."
    return method


class Methods:
    """Sends NumPy's functions, and the methods that share their names, to the table."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return Arrays.ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Arrays.function(function, args, kwargs)

    def __matmul__(self, other: Any) -> Any:
        return Arrays.ufunc(np.matmul, "__call__", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return Arrays.ufunc(np.matmul, "__call__", other, self)

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    any, all, cumsum, cumprod = map(_method, (np.any, np.all, np.cumsum, np.cumprod))
    argsort, searchsorted, nonzero = map(_method, (np.argsort, np.searchsorted, np.nonzero))
    dot, trace, diagonal, round = map(_method, (np.dot, np.trace, np.diagonal, np.round))
    take, repeat, squeeze, swapaxes = map(_method, (np.take, np.repeat, np.squeeze, np.swapaxes))
    argpartition = _method(np.argpartition)
    conj = conjugate = _method(np.real)
    mT = property(_method(np.matrix_transpose))

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """Return the elements, held between two bounds."""
        return Arrays.function(np.clip, (self, min, max), {"out": out})

    def flatten(self, order: str = "C") -> Any:
        """Return a copy with one axis."""
        return Arrays.function(np.ravel, (self, order), {}).copy()

    def compress(self, condition: Any, axis: Any = None) -> Any:
        """Return the slices that `condition` picks."""
        return Arrays.function(np.compress, (condition, self, axis), {})

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        """Partition in place."""
        self[...] = Arrays.function(np.partition, (self, *args), kwargs)

    def fill(self: Any, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = Arrays.function(np.sort, (self, *args), kwargs)
