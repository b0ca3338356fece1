"""Some built-in functions in plain Python. Rewritten, their loops and branches compile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import StatisticsError
from typing import Any

import numpy as np

from engine.arrays.array import floats
from engine.arrays.basis import array

_NOTHING: Any = object()


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for x in items:
        start = start + x
    return start


def careful_total(items: Iterable[Any], /) -> Any:
    """Keep what each addition rounds away, and add that at the end."""
    so_far, lost = 0.0, 0.0
    for x in items:
        a, b = floats(so_far), floats(float(x))
        share = (a + b) - a
        lost = lost + ((a - ((a + b) - share)) + (b - share))
        so_far = so_far + float(x)
    return so_far + (lost if lost == lost else 0.0)


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for x in items:
        start = start * x
    return start


def fold(function: Callable[[Any, Any], Any], items: Iterable[Any], start: Any = _NOTHING) -> Any:
    if start is _NOTHING:
        items = list(items)
        if len(items) == 0:
            raise TypeError("reduce() of empty iterable with no initial value")
        start, items = items[0], items[1:]
    for x in items:
        start = function(start, x)
    return start


def running(items: Any, function: Callable[[Any, Any], Any], so_far: Any) -> Iterator[Any]:
    if so_far is not None:
        yield so_far
    for x in items:
        so_far = x if so_far is None else function(so_far, x)
        yield so_far


def neighbours(items: Iterable[Any]) -> Iterator[Any]:
    last = None
    for x in items:
        if last is not None:
            yield last[0], x
        last = (x,)


def average(items: Iterable[Any], weights: Iterable[Any] | None = None) -> Any:
    items = list(items)
    if len(items) == 0:
        raise StatisticsError("a mean needs at least one number")
    if weights is None:
        return careful_total(items) / len(items)
    weights = list(weights)
    products = [x * weight for x, weight in zip(items, weights, strict=True)]
    return careful_total(products) / careful_total(weights)


def statistic(function: Callable[..., Any], least: int, items: Iterable[Any]) -> Any:
    items = list(items)
    if len(items) < least:
        raise StatisticsError("there are too few numbers")
    return float(function(items))


def listed(items: Iterable[Any]) -> list[Any]:
    out: list[Any] = []
    for x in items:
        out.append(x)
    return out


def numbered(items: Iterable[Any], start: int) -> Iterator[Any]:
    for x in items:
        yield start, x
        start = start + 1


def beside(items: Iterable[Any], place: int, count: Any, row: Any) -> Iterator[Any]:
    """Zip with `row(i)`. As `zip` does, take one item too many only from the first iterable."""
    if place == 0 or count > 0:
        for i, x in enumerate(items):
            if place == 0 and i >= count:
                return
            others = row(i)
            yield *others[:place], x, *others[place:]
            if place > 0 and i + 1 >= count:
                return


def chained(parts: Iterable[Iterable[Any]]) -> Iterator[Any]:
    for part in parts:
        yield from part


def with_positions(x: Any) -> Iterator[Any]:
    x = np.asarray(x)
    for index in np.ndindex(x.shape):
        yield index, x[index]


def some_of(items: Iterable[Any], part: range) -> Iterator[Any]:
    for i, x in zip(range(max(part.start, part.stop)), items, strict=False):
        if i >= part.start and (i - part.start) % part.step == 0:
            yield x


def while_true(test: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for x in items:
        if not test(x):
            return
        yield x


def extreme(
    beats: Callable[[Any, Any], Any], *args: Any, key: Any = None, default: Any = _NOTHING
) -> Any:
    """As `max` and `min` do, keep the first of equals."""
    items = args if len(args) > 1 else args[0]
    items = items if isinstance(items, (list, tuple, np.ndarray)) else list(items)
    if len(items) == 0:
        if default is _NOTHING:
            raise ValueError("max or min of an empty sequence")
        return default
    best = items[0]
    score = best if key is None else key(best)
    for i in range(1, len(items)):
        x = items[i]
        rival = x if key is None else key(x)
        if beats(rival, score):
            best, score = x, rival
    return score if key is None else best


def vectorized(function: Callable[..., Any], inputs: Sequence[Any], types: str | None) -> Any:
    arrays = np.broadcast_arrays(*[array(x) for x in inputs])
    columns = [x.ravel().tolist() for x in arrays]
    found = np.array([function(*row) for row in zip(*columns, strict=True)])
    parts = [found] if found.ndim == 1 else list(found.T)
    parts = [x.astype(types[k]) if types else x for k, x in enumerate(parts)]
    parts = [x.reshape(arrays[0].shape) for x in parts]
    return parts[0] if found.ndim == 1 else tuple(parts)


def first(items: Iterable[Any], default: Any = _NOTHING) -> Any:
    for x in items:
        return x
    if default is _NOTHING:
        raise StopIteration
    return default


def some(items: Iterable[Any]) -> bool:
    for x in items:  # noqa: SIM110
        if x:
            return True
    return False


def every(items: Iterable[Any]) -> bool:
    for x in items:  # noqa: SIM110
        if not x:
            return False
    return True


def looked_up(table: dict[Any, Any], key: Any, default: Any = _NOTHING) -> Any:
    keys, place = list(table), -1
    for i in range(len(keys)):
        if keys[i] == key:
            place = i
    if place >= 0:
        return list(table.values())[place]
    if default is _NOTHING:
        raise KeyError(key)
    return default


def contains(items: Iterable[Any], x: Any) -> bool:
    return some(item == x for item in items)


def compare(test: Callable[[Any, Any], Any], xs: Sequence[Any], ys: Sequence[Any]) -> Any:
    for x, y in zip(xs, ys, strict=False):
        if x != y:
            return test(x, y)
    return test(len(xs), len(ys))


def ordered(items: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(items)
    keys = items if key is None else [key(x) for x in items]
    if len(items) > 32 and not isinstance(keys[0], (tuple, list)):
        order = np.argsort(np.array(keys)[:: -1 if reverse else 1], kind="stable")
        order = len(items) - 1 - order[::-1] if reverse else order
    else:  # each item's place is the number of those that go before it
        order = np.zeros(len(items), int)
        for i in range(len(items)):
            place = 0
            for j in range(len(items)):
                a, b = (keys[i], keys[j]) if reverse else (keys[j], keys[i])
                if a < b or (j < i and not b < a):
                    place += 1
            order[place] = i
    return [items[i] for i in order]


def bisect(right: bool, items: Sequence[Any], x: Any, lo: int = 0, hi: Any = None) -> int:
    hi = len(items) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        if x < items[middle] if right else not items[middle] < x:
            hi = middle
        else:
            lo = middle + 1
    return lo


def is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    gap = abs(a - b)
    return a == b or (gap < np.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))
