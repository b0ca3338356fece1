"""Mirror: a float array that reports each write, for numbers that no view can reach."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if isinstance(x, Mirror) else x


def _reporting(name: str) -> Any:
    def method(self: Mirror, *args: Any, **kwargs: Any) -> None:
        getattr(_plain(self), name)(*args, **kwargs)
        self.report()

    return method


class Mirror(np.ndarray):
    """Its views report too. Copies and results do not."""

    _whole: NDArray[Any] | None = None
    _write: Callable[[NDArray[Any]], None]

    @staticmethod
    def of(numbers: NDArray[Any], write: Callable[[NDArray[Any]], None]) -> Mirror:
        """Return `numbers` so that `write` gets all of them after each change."""
        mirror = numbers.view(Mirror)
        mirror._whole, mirror._write = numbers, write
        return mirror

    def report(self) -> None:
        if self._whole is not None:
            self._write(self._whole)

    def __array_finalize__(self, source: Any) -> None:
        whole = getattr(source, "_whole", None)
        if whole is not None and np.may_share_memory(_plain(self), whole):
            self._whole, self._write = whole, source._write

    def __array_ufunc__(self, *given: Any, **options: Any) -> Any:
        ufunc, method, inputs = given[0], given[1], given[2:]
        written = inputs[:1] if method == "at" else options.get("out", ())
        if "out" in options:
            options["out"] = tuple(map(_plain, written))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        for x in written:
            if isinstance(x, Mirror):
                x.report()
        return written[0] if "out" in options and len(written) == 1 else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        first = args[0] if args else next(iter(kwargs.values()))
        written = first if result is None else kwargs.get("out")  # None comes from copyto and put
        if isinstance(written, Mirror):
            written.report()
        return result

    __setitem__, fill, put, sort = map(_reporting, ("__setitem__", "fill", "put", "sort"))

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)
